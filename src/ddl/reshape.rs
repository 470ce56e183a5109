//! Makes a table's log fit its new shape, after DDL has changed its columns, key or partitions.

use std::rc::Rc;

use cloudsync_error::{Result, required};
use cloudsync_pg::ddl::{Command, Conversion};
use cloudsync_pg::{Lock, Relation, acl, settings};

use super::{recording, reused_names};
use crate::access::control::{images, recheck};
use crate::access::declare::memberships;
use crate::capture::rewrite::Rewrite;
use crate::capture::triggers;
use crate::capture::{Backfill, buckets, bulk};
use crate::catalog::{CatalogChange, ScopeDefinition, TableDefinition};
use crate::log::Log;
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

/// When a table's history gets the buckets of its new definition.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Filing {
    Needless,
    Now,
    /// It is left to `cloudsync_maintain`. Until then readers do without the table's scopes.
    Later,
}

impl Filing {
    /// A policy's DDL keeps readers out, so it rewrites no more entries than this.
    const MOST_AT_ONCE: usize = 10_000;

    fn after(old: &TableDefinition, now: &TableDefinition, retyped: Retyped) -> Result<Self> {
        // A derived scope that has given its slot to another leaves nothing to clear up.
        let has_lost_a_scope = old.scopes.iter().any(|scope| {
            let is_replaced =
                |it: &ScopeDefinition| it.slot == scope.slot && it.column != scope.column;
            !now.scopes.contains(scope) && !now.scopes.iter().any(is_replaced)
        });
        if has_lost_a_scope || (!now.scopes.is_empty() && retyped != Retyped::Nothing) {
            return Ok(Self::Now);
        }
        // Old images lack a column that policies have come to read, and so are for more readers.
        let read = |table: &TableDefinition| table.tracking.clone().map(|it| it.read_by_policies);
        let reads_more = read(now).zip(read(old)).is_some_and(|(now, old)| !now.is_subset(&old));
        let is_like_a_restore = settings::is_like_a_restore();
        if old.scopes == now.scopes
            && !(reads_more && (is_like_a_restore || !now.scopes.is_empty()))
        {
            return Ok(Self::Needless);
        }
        let is_small = !is_like_a_restore
            && Log::open()?.count_entries_of(now.id, Self::MOST_AT_ONCE) < Self::MOST_AT_ONCE;
        Ok(if is_small { Self::Now } else { Self::Later })
    }
}

fn has_lost_image_columns(old: &TableDefinition, now: &TableDefinition) -> bool {
    let is_kept = |id| now.tracking.iter().any(|tracking| tracking.columns.contains_key(id));
    !old.tracking.iter().flat_map(|tracking| tracking.columns.keys()).all(is_kept)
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
    let filing = Filing::after(old, &now, retyped)?;
    now.is_unfiled = filing == Filing::Later || now.is_unfiled && filing == Filing::Needless;
    let now = change.put_table(now)?;
    let columns_went = old.columns.iter().any(|column| now.column(column.id).is_none());
    let values_came =
        now.columns.iter().any(|column| old.column(column.id).is_none() && !column.is_sparse);

    let mut detached = old.partitions.clone();
    detached.retain(|leaf| !now.partitions.contains(leaf));
    let root = || required(now.relation).map(|root| Relation::open(root, Lock::AccessShare));
    if old.scopes != now.scopes {
        memberships::check_scopes_of(&change.catalog, old)?;
    }
    // Move-outs name their rows by the keys that those had, and devices hold other scope values.
    let mut needs_recheck = rewrite.columns.iter().any(|&(id, _)| now.scope_on(id).is_some());
    let had_policies = old.tracking.iter().any(|it| !it.read_by_policies.is_empty());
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
            triggers::uninstall(leaf);
        }
    }

    if filing == Filing::Now {
        buckets::assign_to_table(&root()?)?;
    } else {
        if has_lost_image_columns(old, &now) || (had_policies && retyped >= Retyped::KeyCast) {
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
    let affects_all_rows = values_came || columns_went || retyped != Retyped::Nothing;
    if !affects_all_rows {
        // Only partitions that have just been attached can hold rows that the log lacks.
        leaves.retain(|leaf| now.partitions.contains(leaf) && !old.partitions.contains(leaf));
    }
    let kind = if retyped == Retyped::KeyComputed { Backfill::Rekeyed } else { Backfill::Missing };
    recording::start_capture(&leaves, kind)?;
    if needs_recheck && had_policies {
        recheck::order_once(now.id)?;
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
    now.is_unfiled = false;
    now.former_names.clear();
    now.last_versions.clear();
    let now = change.put_table(now)?;
    recording::start_capture(&now.leaves(), Backfill::New)?;
    Ok(())
}
