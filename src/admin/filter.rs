//! Sets and clears a table's row filter. Clocks and deletes stay as they are.

use crate::capture::FILTER_TRIGGER;
use crate::capture::triggers::{self, WrittenBy};
use crate::capture::{Backfill, bulk};
use crate::catalog::{CatalogChange, TableDefinition};
use crate::error::Result;
use crate::pg::Oid;
use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::query::condition::Condition;
use crate::pg::runtime::memory::Arena;
use crate::table::names;

pub fn set(name: &str, filter: Option<&str>) -> Result<()> {
    let (table, definition) = names::lock_synced(name, Lock::Exclusive)?;
    let (root, leaves, arena) = (table.id(), definition.leaves(), Arena::new());
    drop(table);
    let compile = |&leaf: &Oid| {
        definition.filter.as_ref()?;
        let leaf = Relation::open(leaf, Lock::Held);
        leaf.as_owner(|| Condition::of_trigger(&leaf, FILTER_TRIGGER, &arena))
    };
    let earlier: Vec<_> = leaves.iter().map(compile).collect();
    triggers::set_filter(root, filter, WrittenBy::Caller)?;
    let filter = filter.map(str::to_owned);
    CatalogChange::begin()?
        .put_table(TableDefinition { filter, ..TableDefinition::clone(&definition) })?;
    leaves.iter().zip(&earlier).try_for_each(|(&leaf, earlier)| {
        bulk::backfill(
            &Relation::open(leaf, Lock::Held),
            earlier.as_ref().map_or(Backfill::Missing, Backfill::FilterChanged),
        )
        .map(drop)
    })
}
