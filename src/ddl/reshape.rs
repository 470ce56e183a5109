//! Makes a table's log fit its new shape, after DDL has changed its columns, key or partitions.

use std::rc::Rc;

use cloudsync_error::{Result, required};
use cloudsync_pg::ddl::{Command, Conversion};
use cloudsync_pg::{Lock, Relation, acl};

use super::{recording, reused_names};
use crate::access::declare::memberships;
use crate::access::record::{images, recheck};
use crate::capture::rewrite::Rewrite;
use crate::capture::triggers::{self, Purpose};
use crate::capture::{Backfill, buckets, bulk};
use crate::catalog::{CatalogChange, TableDefinition};
use crate::table::Layout;

/// What a command's retyping of columns means for a table's log, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retyped {
    Nothing,
    /// Blocks may no longer join to their column's text, or rows may have entered the filter or
    /// have other scope values.
    Values,
    /// A key column was cast, so histories may have to be stored under another form of their keys.
    KeyCast,
    /// A `USING` expression computed a key column, so keys may have passed between rows.
    KeyComputed,
}

impl Retyped {
    pub fn by(command: &Command, table: &TableDefinition) -> Self {
        let mut most = Self::Nothing;
        if command.recomputes && table.filter.is_some() {
            most = Self::Values;
        }
        for (name, conversion) in &command.retyped_columns {
            let Some(column) = table.column_named(name.as_bytes()) else { continue };
            if table.key.contains(&column.id) {
                let is_computed = *conversion == Conversion::Expression;
                most = most.max(if is_computed { Self::KeyComputed } else { Self::KeyCast });
            } else if column.is_block || table.scope_on(column.id).is_some() {
                most = most.max(Self::Values);
            }
        }
        most
    }
}

/// Stores a new definition, and makes the log fit it. `rewrite` has the values that have changed.
pub fn adjust(
    change: &mut CatalogChange,
    old: &Rc<TableDefinition>,
    mut now: TableDefinition,
    retyped: Retyped,
    mut rewrite: Rewrite,
) -> Result<()> {
    if now.key != old.key {
        return start_afresh(change, old, now);
    }
    reused_names::hand_over(old, &mut now, &mut rewrite)?;
    let now = change.put_table(now)?;
    let columns_went = old.columns.iter().any(|column| now.column(column.id).is_none());
    let columns_came = now.columns.iter().any(|column| old.column(column.id).is_none());

    let mut detached = old.partitions.clone();
    detached.retain(|leaf| !now.partitions.contains(leaf));
    let root = || required(now.relation).map(|root| Relation::open(root, Lock::AccessShare));
    if old.scopes != now.scopes {
        memberships::check_scopes_of(&change.catalog, old)?;
    }
    // Move-outs name their rows by the keys that those had, and devices hold other scope values.
    let mut needs_recheck = rewrite.columns.iter().any(|&(id, _)| now.scope_on(id).is_some());
    if retyped >= Retyped::KeyCast {
        needs_recheck |= bulk::rekey_histories(&root()?)? > 0 || retyped == Retyped::KeyComputed;
    }
    for leaf in detached.iter().filter_map(|&leaf| Relation::try_open(leaf, Lock::AccessShare)) {
        // DDL that has gone unfollowed may have left the leaf with other columns.
        if Layout::build(now.clone(), &leaf).is_ok() {
            bulk::record_parting(&leaf, &now, false)?;
        }
    }
    if retyped >= Retyped::KeyCast || !detached.is_empty() {
        bulk::record_vanished(&root()?)?;
    }
    for leaf in detached {
        // Only its owner can drop a table's triggers. Those that have to stay do nothing.
        let exists = Relation::try_open(leaf, Lock::AccessShare).is_some();
        if exists && acl::owns_relation(leaf) {
            triggers::uninstall(leaf, Purpose::Changes);
        }
    }

    if old.scopes != now.scopes || (!now.scopes.is_empty() && retyped != Retyped::Nothing) {
        buckets::assign_to_table(&root()?)?;
    } else {
        if old.tracking != now.tracking || (now.is_tracked() && retyped >= Retyped::KeyCast) {
            images::revise(&root()?, None)?;
        }
        // A backfill passes over the rows outside the filter, which may have a history all the same.
        let attached = now.partitions.iter().filter(|leaf| !old.partitions.contains(leaf));
        for &attached in attached.filter(|_| !now.scopes.is_empty()) {
            buckets::assign_to_rows(&Relation::open(attached, Lock::ShareRowExclusive))?;
        }
    }

    let mut leaves = now.leaves();
    if !rewrite.is_empty() {
        recording::start_capture(&leaves, Backfill::Rewritten(&rewrite))?;
    }
    let affects_all_rows = columns_came || columns_went || retyped != Retyped::Nothing;
    if !affects_all_rows {
        // Only partitions that have just been attached can hold rows that the log lacks.
        leaves.retain(|leaf| now.partitions.contains(leaf) && !old.partitions.contains(leaf));
    }
    let kind = if retyped == Retyped::KeyComputed { Backfill::Rekeyed } else { Backfill::Missing };
    recording::start_capture(&leaves, kind)?;
    if needs_recheck && now.is_tracked() {
        recheck::order(Some(now.id), None)?;
    }
    Ok(())
}

/// Syncs a table with a different key as a new table, since nothing links its old histories to the
/// new keys.
fn start_afresh(
    change: &mut CatalogChange,
    old: &Rc<TableDefinition>,
    mut now: TableDefinition,
) -> Result<()> {
    let rekeyed = TableDefinition { was_rekeyed: true, ..TableDefinition::clone(old) };
    recording::retire(change, &rekeyed)?;
    now.id = change.reserve_table_id()?;
    now.former_names.clear();
    now.last_versions.clear();
    let now = change.put_table(now)?;
    recording::start_capture(&now.leaves(), Backfill::New)?;
    Ok(())
}
