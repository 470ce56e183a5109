//! Puts a recheck in the log. Its cost hardly depends on how many rows it will replay: it reads a
//! few upper pages of an index, to cut the older log into segments, and takes a version for each.

use cloudsync_crdt::{
    Control, ControlKind, LogKey, MembershipId, Position, Recheck, RecheckReason, RowBuckets,
    TableId,
};
use cloudsync_error::Result;
use cloudsync_pg::NumberLock;

use super::buckets;
use crate::catalog::{Catalog, Membership};
use crate::log::{self, Log, own_versions};
use crate::store::Private;

/// The number of the lock that shows a transaction which has logged a recheck.
const WRITING_RECHECKS: u32 = 0;

/// That is about as large as a version of `cloudsync_init`.
const PAGES_PER_SEGMENT: usize = 2;
/// Every device has a catch-up for every migration, so these must use up fewer versions.
const PAGES_PER_SEGMENT_OF_A_CATCH_UP: usize = 16;

/// Whether a recheck with a lower version than this transaction's may have yet to commit.
pub fn is_another_in_flight() -> Result<bool> {
    let table = Private::Memberships.read()?;
    Ok(NumberLock::is_another_at_work(&table.table, WRITING_RECHECKS))
}

/// Replaces any earlier recheck with the same reason. `boundaries` are where the index's pages start.
pub(super) fn put(
    logged_under: TableId,
    reason: RecheckReason,
    mut buckets: RowBuckets,
    boundaries: Vec<Position>,
) -> Result<()> {
    NumberLock::show_work(&Private::Memberships.read()?.table, WRITING_RECHECKS);
    let key_of = |kind| LogKey::of_control_entry(logged_under, kind, &[], &reason.pack());
    let (key, pages) = match reason {
        RecheckReason::Membership { id, .. } => {
            (key_of_membership(logged_under, id, &reason.pack()), PAGES_PER_SEGMENT)
        }
        RecheckReason::Order { .. } => (key_of(ControlKind::Order), PAGES_PER_SEGMENT),
        RecheckReason::CatchUp { .. } => {
            (key_of(ControlKind::CatchUp), PAGES_PER_SEGMENT_OF_A_CATCH_UP)
        }
    };
    buckets[buckets::OF_KIND] = Some(buckets::of_rechecks());
    let split_points = split_points_among(boundaries, pages);
    own_versions::take_after_gap(split_points.len() + 1)?;
    let control = Control::Recheck(Recheck { reason, split_points });
    Log::open()?.put_control_entry(&key, &control, buckets)
}

fn split_points_among(mut boundaries: Vec<Position>, pages: usize) -> Vec<Position> {
    boundaries.sort_unstable();
    boundaries.dedup();
    let step = boundaries.len().div_ceil(Recheck::MAX_SEGMENTS - 1).max(pages);
    boundaries.into_iter().skip(step - 1).step_by(step).collect()
}

pub(super) fn key_of_membership(notices: TableId, id: MembershipId, identity: &[u8]) -> LogKey {
    LogKey::of_control_entry(notices, ControlKind::Membership, &id.to_be_bytes(), identity)
}

/// Withdraws and replays a tracked table, or all of them, for one subject or role or for everybody.
pub fn order(table: Option<TableId>, subject: Option<&str>) -> Result<()> {
    let notices = Catalog::current()?.notices_table().id;
    let mut buckets = RowBuckets::default();
    buckets[buckets::OF_AUDIENCE] = Some(buckets::of_orders(notices, subject));
    let reason = RecheckReason::Order { table, subject: subject.map(str::as_bytes) };
    put(notices, reason, buckets, log::split_points_of_log()?)
}

/// Removes a membership's entries, whose images can no longer be read. Devices that had yet to
/// download one recheck its own table and those of its scope instead.
pub fn replace_those_of(membership: &Membership) -> Result<()> {
    let catalog = Catalog::current()?;
    let owner = membership.id.to_be_bytes();
    let bounds =
        LogKey::control_bounds(catalog.notices_table().id, ControlKind::Membership, &owner);
    if !Log::open()?.forget_between(bounds)? {
        return Ok(());
    }
    for table in catalog.tracked() {
        if table.has_scope_named(&membership.scope) || table.relation == Some(membership.relation) {
            order(Some(table.id), None)?;
        }
    }
    Ok(())
}

/// For when no table is tracked any more.
pub fn forget_orders() -> Result<()> {
    let bounds =
        LogKey::control_bounds(Catalog::current()?.notices_table().id, ControlKind::Order, &[]);
    Log::open()?.forget_between(bounds).map(drop)
}
