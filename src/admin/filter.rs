//! Sets and clears a table's row filter. Clocks and deletes stay as they are.

use cloudsync_error::Result;
use cloudsync_pg::condition::Condition;
use cloudsync_pg::{Lock, MemoryContext, Oid, Relation};

use crate::capture::triggers::{self, WrittenBy};
use crate::capture::{Backfill, FILTER_TRIGGER, bulk};
use crate::catalog::{CatalogChange, TableDefinition};
use crate::table::names;

/// Replaces the filter, and records the rows that the earlier one kept out and this one lets in.
pub fn set(name: &str, filter: Option<&str>) -> Result<()> {
    let (table, definition) = names::lock_synced(name, Lock::AccessExclusive)?;
    let root = table.id();
    let leaves = definition.leaves();
    let memory = MemoryContext::new();
    // ALTER TABLE refuses a table that this backend still has open. The lock stays.
    drop(table);

    // The earlier filter must be compiled now, since setting the new one drops its trigger.
    let compile = |&leaf: &Oid| {
        definition.filter.as_ref()?;
        let leaf = Relation::open(leaf, Lock::NoLock);
        leaf.as_owner(|| Condition::of_trigger(&leaf, FILTER_TRIGGER, &memory))
    };
    let earlier: Vec<_> = leaves.iter().map(compile).collect();
    triggers::set_filter(root, filter, WrittenBy::Caller)?;
    let filter = filter.map(str::to_owned);
    CatalogChange::begin()?
        .put_table(TableDefinition { filter, ..TableDefinition::clone(&definition) })?;

    let kinds =
        earlier.iter().map(|it| it.as_ref().map_or(Backfill::Missing, Backfill::FilterChanged));
    bulk::backfill(&Vec::from_iter(leaves.into_iter().zip(kinds))).map(drop)
}
