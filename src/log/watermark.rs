//! Hands out versions, and finds the settled one, below which nothing can still commit.
//!
//! Under a lock held only for the moment, a writer takes the next number and inserts a row that
//! lists the lower versions still in flight. Any lower version that it does not list had ended by
//! then, so whoever sees the row also sees what became of that version. A reader therefore takes
//! the newest row that it sees, and stops below the first listed version that had not ended for it.

use std::cell::Cell;

use cloudsync_crdt::Position;

use crate::error::{Error, Result};
use crate::pg::catalogs::relation::Lock;
use crate::pg::runtime::memory::Arena;
use crate::pg::storage::heap::Wait;
use crate::pg::storage::row::Row;
use crate::pg::storage::scan::Compare;
use crate::pg::storage::snapshot::{Snapshot, View};
use crate::pg::storage::xact::{self, NumberLock, TransactionId};
use crate::pg::values::field::Field;
use crate::store::{Private, PrivateTable, PrivateWriter, Stored, VersionRow};

/// The writer of every such version deletes rows that no reader needs any more.
const PRUNE_EVERY: i64 = 64;
/// Bounds what one writer pays after a long transaction has held pruning back.
const MAX_PRUNED: usize = 2048;

/// A version, and the transaction that took it, which may be a subtransaction.
#[derive(Debug, Clone, Copy)]
pub struct Taken {
    pub version: i64,
    pub writer: TransactionId,
}

/// The newest version, and the lower ones that were in flight when it was taken.
struct Newest {
    taken: Taken,
    in_flight: Vec<i64>,
}

impl Newest {
    fn read(row: Row) -> Result<Self> {
        let arena = Arena::new();
        let stored = VersionRow::of(row, &arena)?;
        let (listed, _) = stored.in_flight.as_chunks();
        Ok(Self {
            taken: Taken { version: stored.version, writer: row.inserter() },
            in_flight: listed.iter().map(|&bytes| i64::from_be_bytes(bytes)).collect(),
        })
    }
}

/// The highest row in `view`.
fn newest_in(table: &PrivateTable, view: View) -> Result<Option<Newest>> {
    thread_local! {
        /// A scan copies all of an index page that its condition admits, which this keeps short.
        static LAST_FOUND: Cell<i64> = const { Cell::new(0) };
    }
    let mut scan = table.scan(view, &[("version", Compare::AtLeast)]).backward();
    // A restore or a new extension can leave the hint above every row.
    for lowest in [LAST_FOUND.get(), 0] {
        if let Some(row) = scan.seek(&[Field::from_i64(lowest)]).next_row() {
            let newest = Newest::read(row)?;
            LAST_FOUND.set(newest.taken.version);
            return Ok(Some(newest));
        }
    }
    Ok(None)
}

/// The highest version in `view` that is below `version`, or zero.
fn highest_below(table: &PrivateTable, view: View, version: i64) -> Result<i64> {
    let mut scan = table.scan(view, &[("version", Compare::Below)]).backward();
    match scan.seek(&[Field::from_i64(version)]).next_row() {
        Some(row) => Ok(VersionRow::of(row, &Arena::new())?.version),
        None => Ok(0),
    }
}

/// Takes the next version, or `floor` if that is higher, for the current subtransaction.
pub(super) fn take_version(floor: i64) -> Result<i64> {
    let table = Private::Versions.open(Lock::Write)?;
    let writer = table.writer();
    let _one_at_a_time = NumberLock::take(&table.table, 0);
    // A number above every row that has not aborted was never served, so it can be used again.
    let newest = newest_in(&table, View::Dirty)?;
    let version = newest.as_ref().map_or(1, |newest| newest.taken.version + 1).max(floor);
    if version > Position::MAX_VERSION {
        return Err(Error::over_limit(
            "db_version has reached what devices accept",
            "Move the data to a new tenant.",
        ));
    }
    let in_flight = newest.map_or(Vec::new(), |newest| still_in_flight(&table, newest));
    let mut pruned_below = 0;
    if version % PRUNE_EVERY == 0 {
        let lowest_in_flight = in_flight.first().map_or(version, |lowest| lowest.version);
        pruned_below = prune(&table, &writer, lowest_in_flight)?;
    }
    let listed: Vec<_> = in_flight.iter().flat_map(|taken| taken.version.to_be_bytes()).collect();
    writer.insert(VersionRow { version, pruned_below, in_flight: &listed }, &Arena::new());
    Ok(version)
}

/// Those of the newest version and its list whose writers are still running, lowest first. A writer's
/// lowest version stands for its others.
fn still_in_flight(table: &PrivateTable, newest: Newest) -> Vec<Taken> {
    let mut candidates = Vec::new();
    if !newest.in_flight.is_empty() {
        let mut scan = table.scan(View::Dirty, &[("version", Compare::Equal)]);
        for version in newest.in_flight {
            if let Some(row) = scan.seek(&[Field::from_i64(version)]).next_row() {
                candidates.push(Taken { version, writer: row.inserter() });
            }
        }
    }
    candidates.push(newest.taken);
    let mut running: Vec<Taken> = Vec::new();
    for taken in candidates {
        if xact::is_running(taken.writer)
            && running.iter().all(|listed| listed.writer != taken.writer)
        {
            running.push(taken);
        }
    }
    running
}

/// Deletes the rows below `lowest_in_flight`, but for the newest, which is the settled version.
/// Returns a version below which no row is left, or zero. It never waits.
fn prune(table: &PrivateTable, writer: &PrivateWriter, lowest_in_flight: i64) -> Result<i64> {
    let arena = Arena::new();
    let mut scan = table.scan(View::Latest, &[("version", Compare::Below)]).backward();
    let Some(kept) = scan.seek(&[Field::from_i64(lowest_in_flight)]).next_row() else {
        return Ok(0);
    };
    let kept = VersionRow::of(kept, &arena)?;
    let mut complete_below = kept.version;
    let mut pruned_earlier = kept.pruned_below;
    for _ in 0..MAX_PRUNED {
        let Some(row) = scan.next_row() else { return Ok(complete_below) };
        let stored = VersionRow::of(row, &arena)?;
        pruned_earlier = pruned_earlier.max(stored.pruned_below);
        // Another writer's pruning may yet be rolled back, so this one cannot vouch for the row.
        if writer.delete(row.found(), Wait::No).is_err() {
            complete_below = 0;
        }
        // Stopping here spares a walk through all the dead rows that await VACUUM.
        if stored.version <= pruned_earlier {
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
        let mut scan = table.scan(View::Everything, &[("version", Compare::Equal)]);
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
    Ok(newest.taken.version)
}

/// The lowest version whose writer is still running.
pub fn lowest_in_flight() -> Result<Option<Taken>> {
    let table = Private::Versions.open(Lock::Read)?;
    let Some(newest) = newest_in(&table, View::Dirty)? else { return Ok(None) };
    Ok(still_in_flight(&table, newest).first().copied())
}

/// The highest version that has committed by now, or that this transaction holds.
pub fn newest() -> Result<i64> {
    let newest = newest_in(&Private::Versions.open(Lock::Read)?, View::Latest)?;
    Ok(newest.map_or(0, |newest| newest.taken.version))
}
