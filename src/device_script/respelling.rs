//! Gives the values that a device has from before 0.4.0 the forms in which they are sent now. No clock
//! moves, and a second run changes nothing.

use cloudsync_error::Result;
use cloudsync_pg::lookup::quote;
use cloudsync_pg::types::{self, Structure, structure_of, type_contains};

use super::{blocks_of, clocks_of, create_blocks_of, literal, setup};
use crate::catalog::{PENDING_LIST, TableDefinition};
use crate::table::{Column, Layout};

pub(super) fn statements(table: &TableDefinition) -> Result<String> {
    let Some(relation) = setup::open(table).filter(|_| !table.spells_keys_for_sqlite) else {
        return Ok(String::new());
    };
    let layout = Layout::of_synced(&relation)?;
    let name = literal::text(&table.name);
    let mut sql = String::new();
    for column in layout.key.iter().chain(&layout.columns) {
        let old = quote(&column.name);
        if let Some(new) = respelled(&old, column) {
            // If the app has inserted the key in its new spelling too, the server withdraws the old one.
            sql += &format!(
                "UPDATE OR IGNORE {} SET {old} = {new} WHERE {old} IS NOT {new};\n",
                quote(&table.name)
            );
        }
    }
    if layout.key.iter().any(|part| part.codec.is_zoned()) {
        sql += &respell_keys(&layout, &clocks_of(&table.name), "1");
        sql += &respell_keys(&layout, PENDING_LIST, &format!("tbl = {name}"));
        if table.has_blocks() {
            sql += &(create_blocks_of(&table.name)
                + &respell_keys(&layout, &blocks_of(&table.name), "1"));
        }
    }
    if sql.is_empty() {
        return Ok(sql);
    }
    Ok(format!("SELECT cloudsync_disable({name});\n{sql}SELECT cloudsync_enable({name});\n"))
}

fn lacks_minutes(time: &str) -> String {
    format!("typeof({time}) = 'text' AND {time} GLOB '*:*[+-][0-9][0-9]'")
}

fn with_minutes(time: &str) -> String {
    format!("CASE WHEN {} THEN {time} || ':00' ELSE {time} END", lacks_minutes(time))
}

/// `None` if the column's values are sent as they were.
fn respelled(old: &str, Column { codec, .. }: &Column) -> Option<String> {
    let contains = |wanted: &dyn Fn(_) -> bool| type_contains(codec.base_type(), &wanted);
    match codec.base_type() {
        _ if codec.is_zoned() => Some(with_minutes(old)),
        _ if codec.spells_as_postgres() => None,
        types::MONEYOID => Some(format!(
            "CASE WHEN {old} GLOB '*$*' THEN replace(replace({old}, '$', ''), ',', '') ELSE {old} END"
        )),
        types::FLOAT4OID => Some(with_shortest_digits(old)),
        // A composite value can also hold text that looks like a time.
        _ if contains(&|it| matches!(structure_of(it), Structure::Composite(_))) => None,
        _ if contains(&|it| it == types::TIMESTAMPTZOID) => {
            Some(format!("replace({old}, '+00\"', '+00:00\"')"))
        }
        _ => None,
    }
}

/// The double with the fewest digits that rounds to the same `real`. SQLite has no such type, and so rounds
/// by Veltkamp's splitting, with the factor 2^29 + 1.
fn with_shortest_digits(old: &str) -> String {
    let case = |digits| {
        let short = format!("CAST(printf('%.{digits}g', {old}) AS REAL)");
        format!(" WHEN {short} * 536870913.0 - ({short} * 536870913.0 - {short}) THEN {short}")
    };
    format!("CASE {old}{} ELSE {old} END", (6..=9).map(case).collect::<String>())
}

/// For a table whose column `pk` holds encoded keys.
fn respell_keys(layout: &Layout, holder: &str, condition: &str) -> String {
    let (mut parts, mut signs) = (Vec::new(), Vec::new());
    for (column, number) in layout.key.iter().zip(1..) {
        let part = format!("cloudsync_pk_decode(pk, {number})");
        signs.extend(column.codec.is_zoned().then(|| lacks_minutes(&part)));
        parts.push(if column.codec.is_zoned() { with_minutes(&part) } else { part });
    }
    let (parts, signs) = (parts.join(", "), signs.join(" OR "));
    format!(
        "UPDATE OR IGNORE {holder} SET pk = cloudsync_pk_encode({parts}) WHERE {condition} AND ({signs});\n"
    )
}
