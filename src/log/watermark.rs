//! Hands out versions, and finds the settled one, below which nothing can still commit.
//!
//! Under a lock held only for the moment, a writer takes the next number and inserts a row that
//! lists the lower versions still in flight. Any lower version that it does not list had ended by
//! then, so whoever sees the row also sees what became of that version. A reader therefore takes
//! the newest row that it sees, and stops below the first listed version that had not ended for it.

use std::cell::Cell;

use cloudsync_crdt::Position;

use crate::error::{Error, Result};
use crate::pg::catalogs::relation::{AttNum, Lock};
use crate::pg::runtime::memory::Arena;
use crate::pg::storage::heap::{Wait, Writer};
use crate::pg::storage::row::Row;
use crate::pg::storage::scan::Compare;
use crate::pg::storage::snapshot::{Snapshot, View};
use crate::pg::storage::xact::{self, NumberLock, TransactionId};
use crate::pg::values::field::Field;
use crate::store::{Private, PrivateTable, required};

// The columns of cloudsync_private.versions.
const VERSION: AttNum = 1;
const PRUNED_BELOW: AttNum = 2;
const IN_FLIGHT: AttNum = 3;

/// The writer of every such version deletes rows that no reader needs any more.
const PRUNE_EVERY: i64 = 64;
/// Bounds what one writer pays after a long transaction has held pruning back.
const MAX_PRUNED: usize = 2048;

struct VersionRow {
    version: i64,
    in_flight: Vec<i64>,
    writer: TransactionId,
}

fn version_of(row: Row) -> Result<i64> {
    required(row.get(VERSION).i64())
}

impl VersionRow {
    fn read(row: Row) -> Result<Self> {
        let arena = Arena::new();
        let (listed, _) = required(row.get(IN_FLIGHT).bytes(&arena))?.as_chunks();
        let in_flight = listed.iter().map(|&bytes| i64::from_be_bytes(bytes)).collect();
        Ok(Self { version: version_of(row)?, in_flight, writer: row.inserter() })
    }
}

/// The highest row in `view`.
fn newest_in(table: &PrivateTable, view: View) -> Result<Option<VersionRow>> {
    thread_local! {
        /// A scan copies all of an index page that its condition admits, which this keeps short.
        static LAST_FOUND: Cell<i64> = const { Cell::new(0) };
    }
    let mut scan = table.scan(VERSION, view, &[(0, Compare::AtLeast)])?.backward();
    for lowest in [LAST_FOUND.get(), 0] {
        if let Some(row) = scan.seek(&[Field::from_i64(lowest)]).next_row() {
            LAST_FOUND.set(version_of(row)?);
            return VersionRow::read(row).map(Some);
        }
    }
    Ok(None)
}

/// The highest version in `view` that is below `version`, or zero.
fn highest_below(table: &PrivateTable, view: View, version: i64) -> Result<i64> {
    let mut scan = table.scan(VERSION, view, &[(0, Compare::Below)])?.backward();
    scan.seek(&[Field::from_i64(version)]).next_row().map_or(Ok(0), version_of)
}

/// Takes the next version, or `floor` if that is higher, for the current subtransaction.
pub(super) fn take_version(floor: i64) -> Result<i64> {
    let table = Private::Versions.open(Lock::Write)?;
    let writer = table.writer();
    let _one_at_a_time = NumberLock::take(&table.table, 0);
    // A number above every row that has not aborted was never served, so it can be used again.
    let newest = newest_in(&table, View::Dirty)?;
    let version = newest.as_ref().map_or(1, |newest| newest.version + 1).max(floor);
    if version > Position::MAX_VERSION {
        return Err(Error::over_limit(
            "db_version has reached what devices accept",
            "Move the data to a new tenant.",
        ));
    }
    let in_flight = newest.map_or(Ok(Vec::new()), |newest| still_in_flight(&table, newest))?;
    let pruned_below = match version % PRUNE_EVERY {
        0 => prune(&table, &writer, in_flight.first().map_or(version, |lowest| lowest.0))?,
        _ => 0,
    };
    let (arena, listed) =
        (Arena::new(), in_flight.iter().flat_map(|(version, _)| version.to_be_bytes()));
    let listed = Field::from_bytes(&listed.collect::<Vec<_>>(), &arena);
    writer.insert([Field::from_i64(version), Field::from_i64(pruned_below), listed]);
    Ok(version)
}

/// Those of a row and its list whose writers are still running, lowest first. A writer's lowest
/// version stands for its others.
fn still_in_flight(table: &PrivateTable, newest: VersionRow) -> Result<Vec<(i64, TransactionId)>> {
    let mut candidates = Vec::new();
    if !newest.in_flight.is_empty() {
        let mut scan = table.scan(VERSION, View::Dirty, &[(0, Compare::Equal)])?;
        for version in newest.in_flight {
            let row = scan.seek(&[Field::from_i64(version)]).next_row();
            candidates.extend(row.map(|row| (version, row.inserter())));
        }
    }
    candidates.push((newest.version, newest.writer));
    let mut running: Vec<(i64, TransactionId)> = Vec::new();
    for (version, writer) in candidates {
        if xact::is_running(writer) && running.iter().all(|&(_, listed)| listed != writer) {
            running.push((version, writer));
        }
    }
    Ok(running)
}

/// Deletes the rows below `lowest_in_flight`, but for the newest, which is the settled version.
/// Returns a version below which no row is left, or zero. It never waits.
fn prune(table: &PrivateTable, writer: &Writer<3>, lowest_in_flight: i64) -> Result<i64> {
    let mut scan = table.scan(VERSION, View::Latest, &[(0, Compare::Below)])?.backward();
    let Some(kept) = scan.seek(&[Field::from_i64(lowest_in_flight)]).next_row() else {
        return Ok(0);
    };
    let (mut complete_below, mut floor) =
        (version_of(kept)?, required(kept.get(PRUNED_BELOW).i64())?);
    for _ in 0..MAX_PRUNED {
        let Some(row) = scan.next_row() else { return Ok(complete_below) };
        floor = floor.max(required(row.get(PRUNED_BELOW).i64())?);
        if writer.delete(row.found(), Wait::No).is_err() {
            complete_below = 0;
        }
        // Stopping here spares a walk through all the dead rows that await VACUUM.
        if version_of(row)? <= floor {
            return Ok(complete_below);
        }
    }
    Ok(0)
}

/// The settled version for a reader with this snapshot. The reader's own versions are not settled.
pub fn settled(snapshot: &Snapshot) -> Result<i64> {
    let table = Private::Versions.open(Lock::Read)?;
    if snapshot.predates_rewrite_of(&table.table) {
        return Err(super::rewritten());
    }
    let of_others = (xact::top_id() != 0).then(|| snapshot.without_own_writes());
    let view = View::Of(of_others.as_ref().unwrap_or(snapshot));
    let Some(newest) = newest_in(&table, view)? else {
        return Ok(0);
    };
    if !newest.in_flight.is_empty() {
        let mut scan = table.scan(VERSION, View::Everything, &[(0, Compare::Equal)])?;
        for version in newest.in_flight {
            // With no row, it has aborted and been vacuumed, or was in flight when a dump was taken.
            scan.seek(&[Field::from_i64(version)]);
            while let Some(writer) = scan.next_row().map(Row::inserter) {
                if xact::is_own(writer)
                    || (snapshot.precedes_end_of(writer) && !xact::did_abort(writer))
                {
                    return highest_below(&table, view, version);
                }
            }
        }
    }
    Ok(newest.version)
}

/// The lowest version whose writer is still running, and that writer, which may be a subtransaction.
pub fn lowest_in_flight() -> Result<Option<(i64, TransactionId)>> {
    let table = Private::Versions.open(Lock::Read)?;
    let Some(newest) = newest_in(&table, View::Dirty)? else { return Ok(None) };
    Ok(still_in_flight(&table, newest)?.first().copied())
}

/// The highest version that has committed by now, or that this transaction holds.
pub fn newest() -> Result<i64> {
    let newest = newest_in(&Private::Versions.open(Lock::Read)?, View::Latest)?;
    Ok(newest.map_or(0, |row| row.version))
}
