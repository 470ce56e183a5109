//! Reads a table's shape into its definition.

use super::refusals;
use crate::catalog::TableDefinition;
use crate::codec::Codec;
use crate::error::Result;
use crate::pg::Oid;
use crate::pg::catalogs::lookup;
use crate::pg::catalogs::relation::Relation;
use crate::store::required;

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
    refusals::check_shape(table, previous)?;
    let mut definition = TableDefinition {
        name: table.name(),
        columns: Vec::new(),
        key: Vec::new(),
        ..previous.clone()
    };
    let attributes = table.attributes();
    for attribute in attributes.iter().filter(|attribute| !attribute.is_generated) {
        let known = previous.columns.iter().find(|column| column.name == attribute.name);
        let mut column = known.cloned().unwrap_or_else(|| definition.new_column(&attribute.name));
        column.class = Codec::new(attribute.type_id, attribute.type_modifier).class().to_owned();
        definition.columns.push(column);
    }
    for number in required(table.primary_key())?.columns {
        let attribute = required(attributes.iter().find(|attribute| attribute.number == number))?;
        let id = required(definition.column_named(attribute.name.as_bytes()))?.id;
        definition.key.push(id);
    }
    Ok(definition)
}
