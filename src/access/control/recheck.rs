//! Puts a recheck in the log. Its cost hardly depends on how many rows it will replay: it reads a
//! few upper pages of an index, to cut the older log into segments, and takes a version for each.
//!
//! An access replay that needs more than four segments is logged part by part, as the device gets through it.
//! An owner's recheck and a catch-up take up to 512 at once.

use std::ops::RangeInclusive;

use cloudsync_crdt::{
    AccessReplay, Bucket, Control, ControlKind, LogKey, Position, Recheck, RecheckReason,
    RowBuckets, TableId,
};
use cloudsync_error::Result;

use super::buckets;
use crate::catalog::Catalog;
use crate::device::DeviceId;
use crate::log::{self, Log, own_versions};

/// That is about as large as a version of `cloudsync_init`.
const PAGES_PER_SEGMENT: usize = 2;
const CHANGES_PER_PAGE: u64 = 1500;
/// Any request can cause an access replay, so each of its parts takes few versions.
const SEGMENTS_PER_PART: usize = 4;

/// Replaces any earlier recheck with that key. Returns the version of its entry.
pub(super) fn put(
    key: &LogKey,
    reason: RecheckReason,
    audience: Bucket,
    split_points: Vec<Position>,
) -> Result<i64> {
    let mut buckets = RowBuckets::default();
    buckets[buckets::OF_KIND] = Some(buckets::of_rechecks());
    buckets[buckets::OF_AUDIENCE] = Some(audience);
    let version = own_versions::take_after_gap(split_points.len() + 1)?;
    let control = Control::Recheck(Recheck { reason, split_points });
    Log::open()?.put_control_entry(key, &control, buckets)?;
    Ok(version)
}

/// Takes one in every so many of the positions at which an index's pages start.
fn one_in(pages: usize, mut boundaries: Vec<Position>) -> impl Iterator<Item = Position> {
    boundaries.sort_unstable();
    boundaries.dedup();
    boundaries.into_iter().skip(pages - 1).step_by(pages)
}

/// Segments have at least that many pages, and more if there would be too many.
pub(super) fn split_points_of_log(pages: usize) -> Result<Vec<Position>> {
    let boundaries = log::split_points_of_log()?;
    let pages = boundaries.len().div_ceil(Recheck::MAX_SEGMENTS - 1).max(pages);
    Ok(one_in(pages, boundaries).collect())
}

/// Logs the part of a batch's replay that starts at `from`, with segments of about a window each.
/// `boundaries` are where the pages of its access path start. Returns its versions, and where the next
/// part starts if one is needed.
pub fn put_access_replay(
    device: DeviceId,
    batch: i64,
    from: Position,
    mut boundaries: Vec<Position>,
    changes_per_window: u64,
) -> Result<(RangeInclusive<i64>, Option<Position>)> {
    boundaries.retain(|&boundary| boundary > from);
    let pages = ((changes_per_window / CHANGES_PER_PAGE) as usize).max(1);
    let mut points = one_in(pages, boundaries);
    let split_points = Vec::from_iter(points.by_ref().take(SEGMENTS_PER_PART - 1));
    let segments = split_points.len() as i64 + 1;
    let rest = points.next().map(|last| last.plus(1));
    let reason =
        RecheckReason::Access(AccessReplay { device: device.as_bytes(), batch, from, rest });
    let key = device.key_of_access_replay(batch, from);
    let version = put(&key, reason, buckets::of_device(Some(device)), split_points)?;
    Ok((version - segments..=version, rest))
}

fn key_of_order(reason: RecheckReason) -> Result<LogKey> {
    let notices = Catalog::current()?.notices_table().id;
    Ok(LogKey::of_control_entry(notices, ControlKind::Order, &[], &reason.pack()))
}

/// Rechecks a tracked table, or all of them, for one subject or role or for everybody.
pub fn order(table: Option<TableId>, subject: Option<&str>) -> Result<()> {
    let audience = buckets::of_orders(Catalog::current()?.notices_table().id, subject);
    let reason = RecheckReason::Order { table, subject: subject.map(str::as_bytes) };
    put(&key_of_order(reason)?, reason, audience, split_points_of_log(PAGES_PER_SEGMENT)?).map(drop)
}

/// Rechecks a table for everybody, unless this transaction has done so. Until the extension is updated
/// no device has a record, and each is rechecked when it gets one.
pub fn order_once(table: TableId) -> Result<()> {
    let key = key_of_order(RecheckReason::Order { table: Some(table), subject: None })?;
    if !Catalog::current()?.has_library_format() || Log::open()?.load(&key)?.has_own_entry {
        return Ok(());
    }
    order(Some(table), None)
}
