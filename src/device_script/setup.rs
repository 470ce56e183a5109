//! The one script that sets up a new device.

use std::collections::BTreeSet;
use std::rc::Rc;

use cloudsync_error::Result;
use cloudsync_pg::lookup::{self, quote};
use cloudsync_pg::{Attribute, Lock, Relation, types};
use cloudsync_wire::{BLOCK_SEPARATOR, SENTINEL};

use super::defaults::{self, ColumnRole};
use super::schema::{self, sorted_tables};
use super::{
    Helper, blocks, clocks_of, create_blocks_of, greeting, key_of, literal, notices, pending,
    withdrawals,
};
use crate::catalog::{Algorithm, Catalog, ColumnDefinition, Kind, TableDefinition};
use crate::codec::Codec;
use crate::table::codec_of;

/// Tables, indexes and the calls that start syncing them.
pub fn script() -> Result<String> {
    let catalog = lock_tables()?;
    let mut script = create_tables(&catalog, |_| true)?
        + &start_syncing(&catalog, |_| true)
        + &helpers(&catalog);
    script += &accept_servers_hash(&catalog);
    if let Some(table) = catalog.synced().next() {
        script += &greeting::hello(&catalog, table, "0");
    }
    Ok(script)
}

/// Waiting for a lock can let a migration commit, so the catalog is read again with all of them.
pub(super) fn lock_tables() -> Result<Rc<Catalog>> {
    for table in Catalog::current()?.synced() {
        open(table);
    }
    Catalog::current()
}

/// Makes the wanted tables with their indexes.
pub(super) fn create_tables(
    catalog: &Catalog,
    is_wanted: impl Fn(&TableDefinition) -> bool,
) -> Result<String> {
    let mut tables = sorted_tables(catalog);
    let mut names: BTreeSet<_> = tables.iter().map(|it| it.name.to_ascii_lowercase()).collect();
    tables.retain(|table| is_wanted(table));
    let mut script = String::new();
    for table in &tables {
        cloudsync_pg::check_for_interrupts();
        let relation = open(table);
        script += &create_table(table, relation.as_ref())?;
        for columns in relation.map_or(Vec::new(), |it| referring_columns(table, &it)) {
            script += &create_index(table, &columns, &mut names);
        }
    }
    Ok(script)
}

pub(super) fn start_syncing(
    catalog: &Catalog,
    is_wanted: impl Fn(&TableDefinition) -> bool,
) -> String {
    let tables = sorted_tables(catalog).into_iter().filter(|table| is_wanted(table));
    tables.map(|table| call_init(table, catalog)).collect()
}

/// Block columns, and our own triggers and views, for all tables.
pub(super) fn helpers(catalog: &Catalog) -> String {
    let has_notices = catalog.notices_in(catalog.generation).is_some();
    let mut script = pending::common_part();
    if has_notices {
        script += &notices::common_part();
    }
    for table in sorted_tables(catalog).into_iter().filter(|table| table.kind == Kind::Table) {
        if table.has_blocks() {
            script += &blocks::turn_on(table);
            script += &create_blocks_of(&table.name);
        }
        script += &step_to_odd_versions(table);
        script += &pending::triggers(table);
        if needs_our_guards(table, catalog) {
            script += &forbid_changes(table);
        }
        if has_notices {
            script += &notices::undo_refusals(table);
            script += &withdrawals::triggers(table, &uuid_columns(table));
        }
    }
    script
}

/// `None` if the table was dropped while event triggers were off.
fn open(table: &TableDefinition) -> Option<Relation> {
    Relation::try_open(table.relation?, Lock::AccessShare)
}

fn uuid_columns(table: &TableDefinition) -> Vec<&str> {
    let is_uuid = |name: &&str| {
        let declared = table.relation.and_then(|relation| lookup::column_type(relation, name));
        declared.is_some_and(|declared| Codec::new(declared, -1).base_type() == types::UUIDOID)
    };
    table.columns.iter().map(|column| column.name.as_str()).filter(is_uuid).collect()
}

fn create_table(table: &TableDefinition, relation: Option<&Relation>) -> Result<String> {
    let attributes = relation.map_or(Vec::new(), Relation::attributes);
    schema::create_table(table, table.columns_in_device_order(), |column| {
        let attribute = attributes.iter().find(|attribute| attribute.name == column.name);
        let Some((relation, attribute)) = relation.zip(attribute) else { return Ok(String::new()) };
        let role =
            if table.key.contains(&column.id) { ColumnRole::InKey } else { ColumnRole::OutsideKey };
        collation_and_default(relation, attribute, &codec_of(column, attribute), role)
    })
}

fn collation_and_default(
    relation: &Relation,
    attribute: &Attribute,
    codec: &Codec,
    role: ColumnRole,
) -> Result<String> {
    // A key goes out as its creator spelled it, and a column that refers to it as the server does.
    let collation = match codec.base_type() {
        types::UUIDOID => " COLLATE NOCASE",
        types::BPCHAROID => " COLLATE RTRIM",
        _ => "",
    };
    let Some(default) = defaults::translate(relation, attribute.number, codec, role)? else {
        return Ok(collation.to_owned());
    };
    Ok(match role {
        ColumnRole::InKey => format!("{collation} DEFAULT ({default})"),
        // A row that a download creates must not take defaults for the columns that have yet to
        // arrive, or that the user may not read. The device's next `cloudsync_init` would record
        // them as its own writes. Asked about no table, this function tells only whether the device
        // is applying a payload.
        ColumnRole::OutsideKey => {
            format!("{collation} DEFAULT (CASE WHEN NOT cloudsync_is_sync('') THEN {default} END)")
        }
    })
}

/// The columns of each foreign key, where neither the primary key nor another of them has an index
/// that serves. The constraints themselves stay on the server, since rows arrive in any order.
fn referring_columns<'t>(
    table: &'t TableDefinition,
    relation: &Relation,
) -> Vec<Vec<&'t ColumnDefinition>> {
    let attributes = relation.attributes();
    let synced_column = |number: &_| {
        let attribute = attributes.iter().find(|attribute| attribute.number == *number)?;
        table.columns.iter().find(|column| column.name == attribute.name)
    };
    let mut wanted: Vec<Vec<_>> = Vec::new();
    for key in relation.foreign_keys() {
        wanted.push(key.columns.iter().filter_map(synced_column).collect());
    }
    // The longest come first, so that they can serve the others.
    wanted.sort_by_key(|columns| std::cmp::Reverse(columns.len()));
    let mut indexed = vec![table.key_columns().collect::<Vec<_>>()];
    for columns in wanted {
        if !indexed.iter().any(|index| index.starts_with(&columns)) {
            indexed.push(columns);
        }
    }
    indexed.split_off(1)
}

/// `taken` holds the names of tables and indexes in lower case, as they share one namespace.
fn create_index(
    table: &TableDefinition,
    columns: &[&ColumnDefinition],
    taken: &mut BTreeSet<String>,
) -> String {
    let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
    let stem = format!("{}_{}_fkey", table.name, names.join("_"));
    let mut name = stem.clone();
    let mut number = 0;
    while !taken.insert(name.to_ascii_lowercase()) {
        number += 1;
        name = format!("{stem}{number}");
    }
    let quoted: Vec<_> = names.into_iter().map(quote).collect();
    format!("CREATE INDEX {} ON {} ({});\n", quote(&name), quote(&table.name), quoted.join(", "))
}

fn call_init(table: &TableDefinition, catalog: &Catalog) -> String {
    let name = literal::text(&table.name);
    // The device's table can fail only this one of its checks. A boolean key is an integer there.
    let has_integer_key =
        table.key.len() == 1 && table.key_columns().all(|part| part.class == "integer");
    let flags = i32::from(has_integer_key);
    let algorithm = if needs_our_guards(table, catalog) { Algorithm::Cls } else { table.algorithm };
    format!("SELECT cloudsync_init({name}, '{}', {flags});\n", algorithm.name())
}

/// Has a device count a column's writes 1, 3, 5, as releases from 1.2 on do by themselves. A
/// correction comes one above the write, and would otherwise tie with an edit that is not sent yet.
///
/// The first edit to a column that a migration has added goes to 3. The value that the server gave to
/// every row has version 1, and may be yet to arrive.
fn step_to_odd_versions(table: &TableDefinition) -> String {
    let clocks = clocks_of(&table.name);
    format!(
        "CREATE TRIGGER {} AFTER UPDATE OF col_version ON {clocks}\n  \
         WHEN NEW.site_id = 0 AND NEW.col_version = OLD.col_version + 1\n    \
         AND (NEW.col_version % 2 = 0 OR OLD.db_version = 0)\n    \
         AND NEW.col_name <> '{SENTINEL}' AND instr(NEW.col_name, char({BLOCK_SEPARATOR})) = 0\n  \
         BEGIN UPDATE {clocks} SET col_version = col_version + 1 + col_version % 2\n    \
         WHERE pk = NEW.pk AND col_name = NEW.col_name; END;\n",
        Helper::StepsVersions.of(&table.name)
    )
}

/// A device pastes a grow-only table's name into its triggers without escaping it, and those
/// triggers would not let a notice withdraw a row.
fn needs_our_guards(table: &TableDefinition, catalog: &Catalog) -> bool {
    table.algorithm == Algorithm::Gos
        && (table.name.contains('\'') || catalog.notices_in(catalog.generation).is_some())
}

/// The triggers that keep a table grow-only, for one that the device does not know to be so.
fn forbid_changes(table: &TableDefinition) -> String {
    let trigger = |(helper, event): (Helper, _)| {
        format!(
            "CREATE TRIGGER {} BEFORE {event} ON {} WHEN NOT cloudsync_is_sync({}) AND NOT {}\n  \
             BEGIN SELECT RAISE(ABORT, 'the table is grow-only'); END;\n",
            helper.of(&table.name),
            quote(&table.name),
            literal::text(&table.name),
            pending::is_leaving(table, &key_of(table, "OLD")),
        )
    };
    [(Helper::ForbidsUpdates, "UPDATE"), (Helper::ForbidsDeletes, "DELETE")].map(trigger).concat()
}

/// Adds the server's hash to those that a device has had, as its latest, if it computes another one.
/// It does if it has any key's columns in another order.
pub(super) fn accept_servers_hash(catalog: &Catalog) -> String {
    if catalog.hash_in_device_order() == catalog.schema_hash {
        return String::new();
    }
    format!(
        "REPLACE INTO cloudsync_schema_versions (hash, seq)\n  \
         SELECT {}, max(seq) + 1 FROM cloudsync_schema_versions;\n",
        catalog.schema_hash.cast_signed()
    )
}
