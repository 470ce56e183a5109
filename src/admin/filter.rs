//! Sets and clears a table's row filter. Clocks and deletes stay as they are.

use super::names;
use crate::capture::bulk::{self, Backfill};
use crate::capture::{FILTER_TRIGGER, triggers};
use crate::catalog::{CatalogChange, TableDefinition};
use crate::error::{Error, Result};
use crate::pg::Oid;
use crate::pg::condition::{self, Condition};
use crate::pg::memory::Arena;
use crate::pg::relation::{Lock, Relation};

/// Makes `filter` the condition that capture evaluates.
pub fn install(root: Oid, filter: Option<&str>) -> Result<()> {
    let rewrite = |filter| {
        condition::as_when_clause(&Relation::open(root, Lock::Held), filter).ok_or_else(|| {
            Error::bad_argument(
                "the filter is not one expression",
                "Give a condition on the table's columns.",
            )
        })
    };
    triggers::set_filter(root, filter.map(rewrite).transpose()?.as_deref())
}

pub fn set(name: &str, filter: Option<&str>) -> Result<()> {
    let (table, definition) = names::lock_synced(name, Lock::Exclusive)?;
    let (root, leaves, arena) = (table.id(), definition.leaves(), Arena::new());
    drop(table);
    let compile = |&leaf: &Oid| {
        let leaf = Relation::open(leaf, Lock::Held);
        leaf.as_owner(|| Condition::of_trigger(&leaf, FILTER_TRIGGER, &arena))
    };
    let earlier: Vec<_> = leaves.iter().map(compile).collect();
    install(root, filter)?;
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
