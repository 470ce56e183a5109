//! Reads a table's shape into its definition.

use cloudsync_error::{Result, required};
use cloudsync_pg::ddl::Command;
use cloudsync_pg::{Lock, MemoryContext, Oid, Relation, lookup, settings};

use super::eligibility;
use crate::access::declare::{scopes, tracking};
use crate::catalog::{Catalog, ColumnDefinition, TableDefinition};
use crate::codec::Codec;
use crate::table::codec_of;

/// The leaves of a partitioned table, read without locking any.
pub fn partitions_of(root: Oid) -> Vec<Oid> {
    if !lookup::is_partitioned(root) {
        return Vec::new();
    }
    let mut leaves = lookup::partition_tree_unlocked(root);
    leaves.retain(|&id| !lookup::is_partitioned(id));
    leaves.sort_by_key(|id| id.to_u32());
    leaves
}

/// Returns `previous` with the name, columns and key that the table has now, or refuses the table.
/// A column keeps its id and settings if `previous` has one of the same name.
pub fn describe(table: &Relation, previous: &TableDefinition) -> Result<TableDefinition> {
    eligibility::check_shape(table, previous)?;
    let mut definition = TableDefinition {
        name: table.name(),
        columns: Vec::new(),
        server_only: Vec::new(),
        key: Vec::new(),
        ..previous.clone()
    };
    let attributes = table.attributes();
    let key = required(table.primary_key())?.columns;
    // With event triggers off, a column that stays on the server can be renamed unseen. Any column
    // that seems new may then be that one.
    let is_there = |name: &str| attributes.iter().any(|attribute| attribute.name == name);
    let may_hide_in_new = previous.server_only.iter().any(|column| !is_there(&column.name));
    for attribute in &attributes {
        if let Some(column) = previous.server_only_column(&attribute.name) {
            definition.server_only.push(column.clone());
            continue;
        }
        if attribute.is_generated {
            continue;
        }
        let known = previous.columns.iter().find(|column| column.name == attribute.name);
        let mut column = known.cloned().unwrap_or_else(|| definition.new_column(&attribute.name));
        if known.is_none() && may_hide_in_new && !key.contains(&attribute.number) {
            definition.server_only.push(column);
            continue;
        }
        // A class ends when the column is given a type that it is not for.
        column.is_sent_as_text &= Codec::new(attribute.type_id, -1).is_number();
        column.is_sent_as_json &= Codec::new(attribute.type_id, -1).is_array();
        let codec = codec_of(&column, attribute);
        column.class = codec.class().to_owned();
        // The catalog dates it. Devices keep their column's type if it is narrowed again.
        column.wide_since = column.wide_since.or(codec.is_wide().then_some(0));
        definition.columns.push(column);
    }
    for number in key {
        let attribute = required(attributes.iter().find(|attribute| attribute.number == number))?;
        let id = required(definition.column_named(attribute.name.as_bytes()))?.id;
        definition.key.push(id);
    }
    scopes::follow_columns(table, &mut definition)?;
    // A restore makes the policies one by one, and may have yet to load the log.
    let derives = !settings::is_like_a_restore() && Catalog::current()?.has_library_format();
    if derives {
        scopes::derive(table, &mut definition);
    }
    if derives || definition.tracking.is_some() {
        tracking::follow_columns(table, &mut definition);
    }
    Ok(definition)
}

/// Marks the columns that the command has just added, and that are NULL in every row.
pub fn mark_empty_columns(
    now: &mut TableDefinition,
    old: &TableDefinition,
    command: &Command,
) -> Result<()> {
    let (root, memory) =
        (Relation::open(required(now.relation)?, Lock::AccessShare), MemoryContext::new());
    for attribute in root.attributes().iter().filter(|it| command.added_columns.contains(&it.name))
    {
        let is_new =
            |it: &&mut ColumnDefinition| it.name == attribute.name && old.column(it.id).is_none();
        if let Some(column) = now.columns.iter_mut().find(is_new) {
            column.is_sparse =
                !attribute.not_null && root.default_of(attribute.number, &memory).is_none();
        }
    }
    Ok(())
}
