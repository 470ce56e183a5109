//! The one script that sets up a new device.

use std::collections::BTreeSet;
use std::rc::Rc;

use cloudsync_error::Result;
use cloudsync_pg::lookup::{self, quote};
use cloudsync_pg::scalar::{self, ScalarType};
use cloudsync_pg::{Attribute, Lock, MemoryContext, Relation, types};

use super::defaults::{self, ColumnRole};
use super::schema::{self, sorted};
use super::{
    Helper, blocks, create_blocks_of, greeting, healing, key_of, literal, notices, packs, pending,
    rechecks, withdrawals, writes,
};
use crate::access::scope::best_to_file_under;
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
    let mut tables = sorted(catalog.tables_to_set_up());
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
    let tables = sorted(catalog.tables_to_set_up()).into_iter().filter(|table| is_wanted(table));
    tables.map(call_init).collect()
}

/// Block columns, and our own triggers and views, for all tables.
pub(super) fn helpers(catalog: &Catalog) -> String {
    let has_notices = catalog.sets_up_notices();
    let mut script = pending::common_part();
    if has_notices {
        script += &notices::common_part();
        script += &rechecks::common_part();
        script += &healing::common_part();
        script += &packs::common_part();
    }
    for table in
        sorted(catalog.tables_to_set_up()).into_iter().filter(|table| table.kind == Kind::Table)
    {
        if table.has_blocks() {
            script += &blocks::turn_on(table);
            script += &create_blocks_of(&table.name);
        }
        script += &writes::triggers(table);
        script += &pending::triggers(table);
        if table.algorithm == Algorithm::Gos {
            script += &forbid_changes(table);
        }
        if has_notices {
            script += &notices::undo_refusals(table);
            script += &notices::renumber(table);
            let uuids = uuid_columns(table);
            script += &rechecks::triggers(table);
            script += &healing::trigger(table);
            script += &packs::triggers(table);
            script += &withdrawals::triggers(table, &uuids, &anchors_to_index(table, &uuids));
        }
    }
    script
}

/// `None` if the table was dropped while event triggers were off.
pub(super) fn open(table: &TableDefinition) -> Option<Relation> {
    Relation::try_open(table.relation?, Lock::AccessShare)
}

fn uuid_columns(table: &TableDefinition) -> Vec<&str> {
    let is_uuid = |name: &&str| {
        let declared = table.relation.and_then(|relation| lookup::column_type(relation, name));
        declared.is_some_and(|declared| Codec::new(declared, -1).base_type() == types::UUIDOID)
    };
    table.columns.iter().map(|column| column.name.as_str()).filter(is_uuid).collect()
}

/// The columns that the policies' branches choose rows by, but for flags and for those that have an index
/// anyway. No such index serves for a uuid, which is compared in a normal form.
fn anchors_to_index(table: &TableDefinition, uuids: &[&str]) -> Vec<String> {
    let Some(relation) = open(table).filter(|_| table.is_tracked()) else { return Vec::new() };
    let attributes = relation.attributes();
    let mut indexed = referring_columns(table, &relation);
    indexed.push(table.key_columns().collect());
    let mut anchors = BTreeSet::new();
    for numbers in relation.choosing_columns() {
        let columns = numbers.iter().filter_map(|&it| attributes.iter().find(|a| a.number == it));
        let best =
            best_to_file_under(columns).filter(|(_, hasher)| hasher.kind() != scalar::Kind::Bool);
        anchors.extend(best.map(|(attribute, _)| attribute.name.clone()));
    }
    anchors.retain(|name| {
        let has_index =
            indexed.iter().any(|index| index.first().is_some_and(|it| it.name == *name));
        table.columns.iter().any(|it| it.name == *name) && (uuids.contains(&&**name) || !has_index)
    });
    Vec::from_iter(anchors)
}

pub(super) fn create_table(table: &TableDefinition, relation: Option<&Relation>) -> Result<String> {
    let attributes = relation.map_or(Vec::new(), Relation::attributes);
    schema::create_table(table, table.columns_in_device_order(), |column| {
        let attribute = attributes.iter().find(|attribute| attribute.name == column.name);
        match relation.zip(attribute) {
            Some((relation, attribute)) => declare(table, column, relation, attribute),
            None => Ok(schema::type_of(table, column, table.class_in_script(column))),
        }
    })
}

/// A column's type, collation and default.
fn declare(
    table: &TableDefinition,
    column: &ColumnDefinition,
    relation: &Relation,
    attribute: &Attribute,
) -> Result<String> {
    let codec = codec_of(column, attribute);
    let role =
        if table.key.contains(&column.id) { ColumnRole::InKey } else { ColumnRole::OutsideKey };
    // SQLite keeps numbers in a column of this type, and the schema hash takes it for text.
    let class =
        if codec.base_type() == types::MONEYOID { "money" } else { table.class_in_script(column) };
    let mut sql = schema::type_of(table, column, class);
    // A key goes out as its creator spelled it, and a column that refers to it as the server does. A citext key
    // has no collation, since a notice must be able to remove one spelling and leave the other.
    let is_citext =
        ScalarType::of(attribute.type_id).is_some_and(|it| it.kind() == scalar::Kind::Citext);
    sql += match codec.base_type() {
        types::UUIDOID => " COLLATE NOCASE",
        types::BPCHAROID => " COLLATE RTRIM",
        _ if is_citext && role == ColumnRole::OutsideKey => " COLLATE NOCASE",
        _ => "",
    };
    let mut default = defaults::translate(relation, attribute.number, &codec, role)?;
    if default.is_none()
        && role == ColumnRole::OutsideKey
        && is_default_ambiguous(column, relation, attribute)
    {
        default = Some(writes::left_out());
    }
    Ok(match (default, role) {
        (None, _) => sql,
        (Some(default), ColumnRole::InKey) => format!("{sql} DEFAULT ({default})"),
        // A row that a download creates must not take defaults for the columns that have yet to
        // arrive, or that the user may not read. The device's next `cloudsync_init` would record
        // them as its own writes. Asked about no table, this function tells only whether the device
        // is applying a payload.
        (Some(default), ColumnRole::OutsideKey) => {
            format!("{sql} DEFAULT (CASE WHEN NOT cloudsync_is_sync('') THEN {default} END)")
        }
    })
}

/// Whether the server must hear that an INSERT has left the column out, since NULL is a value for it too.
fn is_default_ambiguous(
    column: &ColumnDefinition,
    relation: &Relation,
    attribute: &Attribute,
) -> bool {
    let has_default = relation.default_of(attribute.number, &MemoryContext::new()).is_some();
    has_default && !attribute.not_null && !column.is_block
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

pub(super) fn call_init(table: &TableDefinition) -> String {
    let name = literal::text(&table.name);
    // The device's table can fail only this one of its checks. A boolean key is an integer there.
    let has_integer_key =
        table.key.len() == 1 && table.key_columns().all(|part| part.class == "integer");
    let flags = i32::from(has_integer_key);
    format!("SELECT cloudsync_init({name}, 'cls', {flags});\n")
}

/// A device's own triggers for a grow-only table would not let ours withdraw a row or fill in a NULL, and
/// they have its name pasted in without escaping. So the device is told that the table is an ordinary one.
fn forbid_changes(table: &TableDefinition) -> String {
    let trigger = |(helper, event): (Helper, _)| {
        format!(
            "CREATE TRIGGER {} BEFORE {event} ON {} WHEN NOT cloudsync_is_sync({}) AND NOT {}\n  \
             AND NOT {} BEGIN SELECT RAISE(ABORT, 'the table is grow-only'); END;\n",
            helper.of(&table.name),
            quote(&table.name),
            literal::text(&table.name),
            pending::is_leaving(table, &key_of(table, "OLD")),
            writes::has_left_out(table, "OLD"),
        )
    };
    [(Helper::ForbidsUpdates, "UPDATE"), (Helper::ForbidsDeletes, "DELETE")].map(trigger).concat()
}

/// A device that the server has yet to hear of is served under the database's own hash. The device's
/// own stays its latest.
pub(super) fn accept_servers_hash(catalog: &Catalog) -> String {
    let hash = catalog.schema_hash.cast_signed();
    format!("INSERT OR IGNORE INTO cloudsync_schema_versions (hash, seq) VALUES ({hash}, 0);\n")
}
