//! Reads a table's shape into its definition, and refuses what cannot be synced.

use cloudsync_crdt::ColumnId;
use cloudsync_wire::{BLOCK_SEPARATOR, SENTINEL};

use crate::catalog::{ColumnDefinition, TableDefinition};
use crate::codec::Codec;
use crate::error::{Error, Result, SqlState};
use crate::pg::Oid;
use crate::pg::catalogs::lookup;
use crate::pg::catalogs::relation::{AttNum, Attribute, Relation};

// The `init_flags` that each skip a check. sqlite-sync's 4 is for nullable keys, which cannot occur.
pub const ALLOW_INTEGER_KEY: i32 = 1;
pub const ALLOW_NOT_NULL_WITHOUT_DEFAULT: i32 = 2;
pub const ALLOW_KEY_OUT_OF_ORDER: i32 = 8;
pub const ALL_FLAGS: i32 = 15;

fn refuse(table: &Relation, why: &str, hint: &str) -> Error {
    let message = format!("table \"{}\" cannot be synced: {why}", table.name());
    Error::new(SqlState::ERRCODE_INVALID_TABLE_DEFINITION, message).hint(hint)
}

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

/// Refuses a table or partition whose rows are not kept in a logged heap.
pub fn check_storage(table: &Relation) -> Result<()> {
    if !table.is_heap_table() && !table.is_partitioned() {
        let message = format!("\"{}\" cannot be synced: it is not an ordinary table", table.name());
        return Err(Error::new(SqlState::ERRCODE_WRONG_OBJECT_TYPE, message)
            .hint("Only heap tables can be synced, partitioned or not."));
    }
    if !table.is_permanent() {
        let hint = "Its rows could vanish unrecorded. Keep it logged.";
        return Err(refuse(table, "it is temporary or unlogged", hint));
    }
    Ok(())
}

/// The checks that only `cloudsync_init` makes.
pub fn check_suitable(table: &Relation, definition: &TableDefinition) -> Result<()> {
    let skips = |flag| definition.flags & flag != 0;
    for attribute in table.attributes() {
        if attribute.is_generated {
            continue;
        }
        let Some(column) = definition.column_named(attribute.name.as_bytes()) else { continue };
        if definition.key == [column.id]
            && Codec::new(attribute.type_id, -1).is_integer()
            && !skips(ALLOW_INTEGER_KEY)
        {
            let hint = "Devices would pick the same numbers. Use a uuid or text key, or pass init_flags 1.";
            return Err(refuse(table, "its key is a single integer", hint));
        }
        let is_required =
            attribute.not_null && !attribute.has_default && !definition.key.contains(&column.id);
        if is_required && !skips(ALLOW_NOT_NULL_WITHOUT_DEFAULT) {
            let hint =
                "A row can arrive in parts. Give the column a default, or pass init_flags 2.";
            return Err(refuse(
                table,
                &format!("column \"{}\" is NOT NULL and has no default", column.name),
                hint,
            ));
        }
    }
    Ok(())
}

/// Returns `previous` with the name, columns and key that the table has now. A column keeps its id
/// and settings if `previous` has one of the same name.
pub fn describe(table: &Relation, previous: &TableDefinition) -> Result<TableDefinition> {
    check_storage(table)?;
    if table.is_partition() {
        return Err(refuse(
            table,
            "it is a partition",
            "Sync the partitioned table, and not its partitions.",
        ));
    }
    let index = table.primary_key().ok_or_else(|| {
        let hint = "A synced table needs one. To change it, drop and add it in one ALTER TABLE.";
        refuse(table, "it has no primary key", hint)
    })?;
    if !index.is_plain {
        return Err(refuse(
            table,
            "its primary key is not a plain B-tree",
            "Use an ordinary primary key.",
        ));
    }
    let mut definition =
        TableDefinition { name: table.name(), columns: Vec::new(), ..previous.clone() };
    let attributes = table.attributes();
    for attribute in attributes.iter().filter(|attribute| !attribute.is_generated) {
        add_column(&mut definition, previous, table, attribute, &index.columns)?;
    }
    let key = key_ids(&definition, &attributes, &index.columns);
    definition.key = key.ok_or_else(|| {
        refuse(table, "a key column is generated", "Use ordinary columns in the key.")
    })?;
    if !index.columns.is_sorted() && definition.flags & ALLOW_KEY_OUT_OF_ORDER == 0 {
        let hint = "Devices would swap the key's values. List the key's columns in the table's order, or pass init_flags 8.";
        return Err(refuse(table, "its primary key lists columns out of their order", hint));
    }
    Ok(definition)
}

/// Appends the column that `attribute` describes to `definition`.
fn add_column(
    definition: &mut TableDefinition,
    previous: &TableDefinition,
    table: &Relation,
    attribute: &Attribute,
    key: &[AttNum],
) -> Result<()> {
    let name = &attribute.name;
    let is_reserved =
        name.eq_ignore_ascii_case(SENTINEL) || name.as_bytes().contains(&BLOCK_SEPARATOR);
    if is_reserved || definition.column_named(name.as_bytes()).is_some() {
        let why = format!("devices could not tell column \"{name}\" from another name");
        return Err(refuse(table, &why, "Devices ignore the case of names. Rename the column."));
    }
    let codec = Codec::new(attribute.type_id, attribute.type_modifier);
    let mut column = match previous.columns.iter().find(|column| column.name == *name) {
        Some(known) => known.clone(),
        None => {
            definition.last_column_id += 1;
            ColumnDefinition {
                id: definition.last_column_id,
                name: name.clone(),
                ..Default::default()
            }
        }
    };
    column.class = codec.class().to_owned();
    if column.is_block && (!codec.is_plain_text() || key.contains(&attribute.number)) {
        let why = format!("block column \"{name}\" must stay text, and outside the key");
        return Err(refuse(table, &why, "Add a new column for the new purpose."));
    }
    definition.columns.push(column);
    Ok(())
}

/// Turns the key's attribute numbers into column ids. Returns `None` if one of them is generated.
fn key_ids(
    definition: &TableDefinition,
    attributes: &[Attribute],
    key: &[AttNum],
) -> Option<Vec<ColumnId>> {
    let mut ids = Vec::new();
    for &number in key {
        let attribute = attributes.iter().find(|attribute| attribute.number == number)?;
        if attribute.is_generated {
            return None;
        }
        ids.push(definition.column_named(attribute.name.as_bytes())?.id);
    }
    Some(ids)
}
