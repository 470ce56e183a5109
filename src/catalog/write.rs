//! Writes the catalog's rows, and tells every backend that they have changed.

use cloudsync_error::{Error, Result};
use cloudsync_pg::{
    Compare, Conflict, MemoryContext, NumberLock, ScanSnapshot, TypedDatum, Wait, invalidation,
    xact,
};

use super::TableDefinition;
use crate::cache;
use crate::store::{Private, Stored, TableRow};
use crate::typed::{Regclass, WriteRecord};

/// Replaces the row that has this key, or deletes it if `row` is `None`. The key must be the table's
/// first column.
pub(super) fn try_put<'a, R: Stored + WriteRecord<'a>>(
    key: TypedDatum,
    row: Option<R>,
    wait: Wait,
    memory: &'a MemoryContext,
) -> Result<Result<(), Conflict>> {
    let table = R::TABLE.write()?;
    let writer = table.writer();
    let is_key = (R::COLUMNS[0].name, Compare::Equal);
    let existing = table.find(ScanSnapshot::Latest, is_key, key).next_row().map(|it| it.0.found());
    if let Some(existing) = existing
        && writer.delete(existing, wait).is_err()
    {
        return Ok(Err(Conflict));
    }
    Ok(row.map_or(Ok(()), |row| writer.insert_new(row, memory, |_| true)))
}

/// The same, waiting for any other writer of the row.
pub(super) fn put<'a, R: Stored + WriteRecord<'a>>(
    key: TypedDatum,
    row: Option<R>,
    memory: &'a MemoryContext,
) -> Result<()> {
    try_put(key, row, Wait::Yes, memory)?
        .map_err(|Conflict| Error::retry("another transaction has changed this setting"))
}

pub(super) fn store_table(table: &TableDefinition) -> Result<()> {
    let row = TableRow {
        id: table.id,
        relation: table.relation.map(Regclass),
        partitions: table.partitions.clone(),
        definition: &serde_json::to_string(table).expect("a definition has only string keys"),
    };
    put(TypedDatum::from_i32(table.id), Some(row), &MemoryContext::new())
}

/// Waits for any other transaction that is changing that part of a private table, and then keeps
/// others out until this one ends.
pub(super) fn lock_part(table: Private, part: u32) -> Result<()> {
    NumberLock::take(&table.write()?.table, part).keep_until_transaction_ends();
    Ok(())
}

/// Has this backend read the catalog again at once, and the others when this transaction commits.
pub fn announce() -> Result<()> {
    invalidation::announce(&Private::Tables.read()?.table);
    xact::command_counter_increment();
    cache::clear_all();
    Ok(())
}
