//! Finds the table that a function's argument names, and checks that the caller owns it.

use std::rc::Rc;

use cloudsync_error::{Error, Result, SqlState};
use cloudsync_pg::{Attribute, Lock, Oid, Relation, acl, lookup};

use crate::catalog::{Catalog, TableDefinition, settings};

/// Takes the name literally, as sqlite-sync does, and failing that as SQL would.
pub fn find_relation(catalog: &Catalog, name: &str) -> Option<Oid> {
    let in_schema = |schema: Option<&str>, name: &str| match schema {
        Some(schema) => lookup::relation_id(Some(lookup::schema_id(schema)?), name),
        None => lookup::relation_id(None, name),
    };
    let selected = catalog.setting(settings::SCHEMA);
    in_schema(selected, name).or_else(|| match lookup::split_name(name)?.as_slice() {
        [table] => in_schema(selected, table),
        [schema, table] => in_schema(Some(schema), table),
        _ => None,
    })
}

/// Finds a synced table by its bare name, whatever its schema, or else as `find_relation` does.
pub fn find_synced(catalog: &Catalog, name: &str) -> Option<Rc<TableDefinition>> {
    if let Some(table) = catalog.table_named(name.as_bytes()) {
        return Some(table.clone());
    }
    catalog.table_of(find_relation(catalog, name)?).cloned()
}

/// Takes the name as it is, and failing that without regard to case, as devices do.
pub fn find_column(table: &Relation, name: &str) -> Option<Attribute> {
    let attributes = table.attributes();
    let exact = attributes.iter().find(|attribute| attribute.name == name);
    exact.or_else(|| attributes.iter().find(|it| it.name.eq_ignore_ascii_case(name))).cloned()
}

pub fn require_column(table: &Relation, name: &str) -> Result<Attribute> {
    find_column(table, name).ok_or_else(|| {
        let message = format!("column \"{name}\" of table \"{}\" does not exist", table.name());
        Error::new(SqlState::ERRCODE_UNDEFINED_COLUMN, message)
            .hint("Pass the column's name without quotes of its own.")
    })
}

pub fn no_such_table(name: &str) -> Error {
    Error::new(SqlState::ERRCODE_UNDEFINED_TABLE, format!("table \"{name}\" does not exist"))
        .hint("Name it as schema.table, or select its schema with cloudsync_set_schema.")
}

pub fn not_synced(name: &str) -> Error {
    Error::wrong_state(
        format!("table \"{name}\" is not synced"),
        "Call cloudsync_init for it first.",
    )
}

pub fn require_owner(relation: Oid, name: &str) -> Result<()> {
    if acl::owns_relation(relation) {
        return Ok(());
    }
    Err(Error::denied(
        format!("must be owner of table \"{name}\""),
        "Call this as the table's owner.",
    ))
}

/// Locks a table and its partitions. Ownership is checked first, since even waiting for such a lock
/// keeps other sessions out.
pub fn lock_owned(relation: Oid, name: &str, lock: Lock) -> Result<Relation> {
    require_owner(relation, name)?;
    let table = Relation::try_open(relation, lock).ok_or_else(|| no_such_table(name))?;
    table.leaves(lock);
    Ok(table)
}

/// Locks a synced table of the caller's, and returns its definition as of then.
pub fn lock_synced(name: &str, lock: Lock) -> Result<(Relation, Rc<TableDefinition>)> {
    let relation = find_synced(&*Catalog::current()?, name).and_then(|table| table.relation);
    let table = lock_owned(relation.ok_or_else(|| not_synced(name))?, name, lock)?;
    let definition =
        Catalog::current()?.table_of(table.id()).cloned().ok_or_else(|| not_synced(name))?;
    Ok((table, definition))
}
