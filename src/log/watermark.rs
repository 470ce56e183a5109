//! Hands out versions, and finds the settled one, below which nothing can still commit.
//!
//! Under a lock held only for the moment, a writer takes the next number and inserts a row that
//! lists the lower versions still in flight. Any lower version that it does not list had ended by
//! then, so whoever sees the row also sees what became of that version. A reader therefore takes
//! the newest row that it sees, and stops below the first listed version that had not ended for it.
//! That needs no shared memory, so it works on a standby.
//!
//! Two things keep the lock short under many writers. One that finds it taken naps and tries again, and queues
//! only after a tenth of a second, since a queue of sleeping writers would never empty. And if many versions are
//! listed, it asks what has become of them while it does not hold the lock.

use std::cell::Cell;

use cloudsync_crdt::Position;
use cloudsync_error::{Error, Result};
use cloudsync_pg::{
    Compare, MemoryContext, NumberLock, Row, ScanSnapshot, Snapshot, TransactionId, TypedDatum,
    Wait, xact,
};

use super::epochs::{self, Epoch};
use super::times;
use crate::catalog::Catalog;
use crate::store::{Private, PrivateTable, PrivateWriter, Stored, VersionRow};

/// The writer of every such version deletes rows that no reader needs any more.
const PRUNE_EVERY: i64 = 64;
/// Bounds what one writer pays after a long transaction has held pruning back.
const MAX_PRUNED: usize = 2048;
/// A writer asks after no more versions in flight than this while all other writers wait for it.
const FEW_IN_FLIGHT: usize = 4;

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
        let memory = MemoryContext::new();
        let stored = VersionRow::of(row, &memory)?;
        let (listed, _) = stored.in_flight.as_chunks();
        Ok(Self {
            taken: Taken { version: stored.version, writer: row.inserter() },
            in_flight: listed.iter().map(|&bytes| i64::from_be_bytes(bytes)).collect(),
        })
    }
}

/// The highest row in `visibility`.
fn newest_in(table: &PrivateTable, visibility: ScanSnapshot) -> Result<Option<Newest>> {
    thread_local! {
        /// A scan copies all of an index page that its condition admits, which this keeps short.
        static LAST_FOUND: Cell<i64> = const { Cell::new(0) };
    }
    let mut scan = table.scan(visibility, &[("version", Compare::AtLeast)]).backward();
    // A restore or a new extension can leave the hint above every row.
    for lowest in [LAST_FOUND.get(), 0] {
        if let Some(row) = scan.seek(&[TypedDatum::from_i64(lowest)]).next_row() {
            let newest = Newest::read(row)?;
            LAST_FOUND.set(newest.taken.version);
            return Ok(Some(newest));
        }
    }
    Ok(None)
}

/// The highest version in `visibility` that is below `version`, or zero.
fn highest_below(table: &PrivateTable, visibility: ScanSnapshot, version: i64) -> Result<i64> {
    let mut scan = table.scan(visibility, &[("version", Compare::Below)]).backward();
    match scan.seek(&[TypedDatum::from_i64(version)]).next_row() {
        Some(row) => Ok(VersionRow::of(row, &MemoryContext::new())?.version),
        None => Ok(0),
    }
}

/// Takes the version that `choose` gives for the newest so far, and those in between, of which the caller uses
/// about `count`. Only the last gets a row, so the settled version never falls among them.
pub(super) fn take_versions(
    choose: impl FnOnce(i64) -> Option<i64>,
    count: i64,
) -> Result<Option<i64>> {
    let table = Private::Versions.write()?;
    let writer = table.writer();
    let is_updated = Catalog::cached()?.has_library_format();
    if is_updated {
        begin_epoch()?;
    }
    let (one_at_a_time, newest, earlier) = lock_newest(&table)?;
    // A number above every row that has not aborted was never served, so it can be used again.
    let previous = newest.as_ref().map_or(0, |newest| newest.taken.version);
    let Some(version) = choose(previous) else { return Ok(None) };
    if version > Position::MAX_VERSION {
        return Err(Error::over_limit(
            "db_version has reached what devices accept",
            "Move the data to a new tenant.",
        ));
    }
    let in_flight =
        newest.map_or(Vec::new(), |newest| Survey::of(&table, newest, &earlier).running);
    let mut pruned_below = 0;
    if version % PRUNE_EVERY < count {
        let lowest_in_flight = in_flight.first().map_or(version, |lowest| lowest.version);
        pruned_below = prune(&table, &writer, version, lowest_in_flight)?;
    }
    let listed: Vec<_> = in_flight.iter().flat_map(|taken| taken.version.to_be_bytes()).collect();
    writer.insert(VersionRow { version, pruned_below, in_flight: &listed }, &MemoryContext::new());
    drop(one_at_a_time);
    if is_updated {
        times::note(version)?;
    }
    Ok(Some(version))
}

/// Makes sure that the present epoch is on record when this transaction commits.
#[inline]
pub fn begin_epoch() -> Result<()> {
    if !epochs::needs_row()? {
        return Ok(());
    }
    let (epochs, table) = (Private::Epochs.write()?, Private::Versions.read()?);
    let _no_writer = NumberLock::take_briefly(&table.table, 0);
    epochs::insert(&epochs, epoch_to_begin(&epochs, &table)?)
}

/// It may have yet to be [begun](begin_epoch).
pub fn present_epoch() -> Result<Epoch> {
    if let Some(epoch) = epochs::begun()? {
        return Ok(epoch);
    }
    let (epochs, table) = (Private::Epochs.read()?, Private::Versions.read()?);
    let _no_writer = NumberLock::take_briefly(&table.table, 0);
    epoch_to_begin(&epochs, &table)
}

/// The caller keeps other writers from taking versions.
#[cold]
fn epoch_to_begin(epochs: &PrivateTable, table: &PrivateTable) -> Result<Epoch> {
    epochs::begun_or(epochs, |lowest| new_epoch(table, lowest))
}

fn new_epoch(table: &PrivateTable, lowest_number: i64) -> Result<Epoch> {
    let began = xact::now();
    let Some(Newest { taken, in_flight }) = newest_in(table, ScanSnapshot::Dirty)? else {
        return Ok(Epoch { number: lowest_number, intact: 0, began });
    };
    let mut epoch =
        Epoch { number: taken.version.max(lowest_number), intact: taken.version, began };
    let mut scan = table.scan(ScanSnapshot::Everything, &[("version", Compare::Equal)]);
    for version in in_flight.into_iter().chain([taken.version]) {
        // One that has not ended here may have committed in the history that is lost.
        let (mut has_committed, mut have_all_aborted) = (false, None);
        scan.seek(&[TypedDatum::from_i64(version)]);
        // An aborted version's number can have been taken again.
        while let Some(row) = scan.next_row() {
            has_committed |= row.has_committed() || xact::is_own(row.inserter());
            *have_all_aborted.get_or_insert(true) &= xact::did_abort(row.inserter());
        }
        if !has_committed && have_all_aborted != Some(true) {
            epoch.intact = highest_below(table, ScanSnapshot::Latest, version)?;
            break;
        }
    }
    Ok(epoch)
}

/// Keeps other writers from taking versions, and returns the newest row. If that lists many, it lets
/// them go on while it finds out what has become of those, and also returns what it has found.
fn lock_newest(table: &PrivateTable) -> Result<(NumberLock, Option<Newest>, Survey)> {
    let lock = NumberLock::take_briefly(&table.table, 0);
    match newest_in(table, ScanSnapshot::Dirty)? {
        Some(newest) if newest.in_flight.len() > FEW_IN_FLIGHT => {
            drop(lock);
            let survey = Survey::of(table, newest, &Survey::default());
            let lock = NumberLock::take_briefly(&table.table, 0);
            Ok((lock, newest_in(table, ScanSnapshot::Dirty)?, survey))
        }
        newest => Ok((lock, newest, Survey::default())),
    }
}

/// What has become of the newest version and of those that it lists, each lowest first.
///
/// A later survey may rely on it. To list a version that has ended since does no harm, and a committed one
/// stays so. It does not remember the aborted ones, since their numbers can be taken again.
#[derive(Default)]
struct Survey {
    /// A writer's lowest version stands for its others.
    running: Vec<Taken>,
    committed: Vec<i64>,
}

impl Survey {
    fn of(table: &PrivateTable, newest: Newest, earlier: &Survey) -> Self {
        let mut survey = Self::default();
        let mut scan = None;
        for version in newest.in_flight {
            if let Ok(index) = earlier.running.binary_search_by_key(&version, |it| it.version) {
                survey.running.push(earlier.running[index]);
            } else if earlier.committed.binary_search(&version).is_err() {
                let open_scan = || table.scan(ScanSnapshot::Dirty, &[("version", Compare::Equal)]);
                let scan = scan.get_or_insert_with(open_scan);
                if let Some(row) = scan.seek(&[TypedDatum::from_i64(version)]).next_row() {
                    let writer = row.inserter();
                    if xact::is_running(writer) {
                        survey.add_running(Taken { version, writer });
                    } else if row.has_committed() {
                        survey.committed.push(version);
                    }
                }
            }
        }
        if xact::is_running(newest.taken.writer) {
            survey.add_running(newest.taken);
        }
        survey
    }

    fn add_running(&mut self, taken: Taken) {
        // Whatever rolls back a subtransaction of this one also rolls back those that wrote after it.
        let is_own = xact::is_own(taken.writer);
        let stands_for_it =
            |lower: &Taken| lower.writer == taken.writer || (is_own && xact::is_own(lower.writer));
        if !self.running.iter().any(stands_for_it) {
            self.running.push(taken);
        }
    }
}

/// Deletes the rows below `lowest_in_flight`, but for the newest, which is the settled version.
/// Returns a version below which no row is left. It never waits.
///
/// It goes on upwards from where the last pruning ended. Deleted rows stay in the index for as long as
/// any transaction may see them, so a walk that passed them would get longer each time.
fn prune(
    table: &PrivateTable,
    writer: &PrivateWriter,
    version: i64,
    lowest_in_flight: i64,
) -> Result<i64> {
    let memory = MemoryContext::new();
    let start = last_pruned_below(table, version)?;
    let kept = highest_below(table, ScanSnapshot::Latest, lowest_in_flight)?;
    let bounds = [("version", Compare::AtLeast), ("version", Compare::Below)];
    let mut scan = table.scan(ScanSnapshot::Latest, &bounds);
    scan.seek(&[TypedDatum::from_i64(start), TypedDatum::from_i64(kept)]);
    let mut deleted = 0;
    while let Some(row) = scan.next_row() {
        let stored = VersionRow::of(row, &memory)?;
        // Another writer's pruning may yet be rolled back, so this one cannot vouch for the row.
        if deleted == MAX_PRUNED || writer.delete(row.found(), Wait::No).is_err() {
            return Ok(stored.version);
        }
        deleted += 1;
    }
    Ok(start.max(kept))
}

/// Where the last pruning before `version` ended, of those that have committed or are this
/// transaction's. It is never zero, which marks a row whose writer did not prune.
fn last_pruned_below(table: &PrivateTable, version: i64) -> Result<i64> {
    let memory = MemoryContext::new();
    let mut scan = table.scan(ScanSnapshot::Latest, &[("version", Compare::Below)]).backward();
    scan.seek(&[TypedDatum::from_i64(version)]);
    while let Some(row) = scan.next_row() {
        let pruned_below = VersionRow::of(row, &memory)?.pruned_below;
        if pruned_below > 0 {
            return Ok(pruned_below);
        }
    }
    Ok(1)
}

/// The settled version for a reader with this snapshot. The reader's own versions are not settled.
pub fn settled(snapshot: &Snapshot) -> Result<i64> {
    let table = Private::Versions.read()?;
    if snapshot.predates_rewrite_of(&table.table) {
        return Err(super::rewritten());
    }
    let of_others = (xact::top_xid() != 0).then(|| snapshot.without_own_writes());
    let visibility = ScanSnapshot::Of(of_others.as_ref().unwrap_or(snapshot));
    let Some(newest) = newest_in(&table, visibility)? else {
        return Ok(0);
    };
    if !newest.in_flight.is_empty() {
        let mut scan = table.scan(ScanSnapshot::Everything, &[("version", Compare::Equal)]);
        for version in newest.in_flight {
            // With no row, it has aborted and been vacuumed, or was in flight when a dump was taken.
            scan.seek(&[TypedDatum::from_i64(version)]);
            while let Some(writer) = scan.next_row().map(Row::inserter) {
                if xact::is_own(writer)
                    || (snapshot.precedes_end_of(writer) && !xact::did_abort(writer))
                {
                    return highest_below(&table, visibility, version);
                }
            }
        }
    }
    Ok(newest.taken.version)
}

/// The lowest version whose writer is still running.
pub fn lowest_in_flight() -> Result<Option<Taken>> {
    let table = Private::Versions.read()?;
    let Some(newest) = newest_in(&table, ScanSnapshot::Dirty)? else { return Ok(None) };
    Ok(Survey::of(&table, newest, &Survey::default()).running.first().copied())
}

/// The highest version that has committed by now, or that this transaction holds.
pub fn newest() -> Result<i64> {
    newest_of(ScanSnapshot::Latest)
}

pub fn newest_of(visibility: ScanSnapshot) -> Result<i64> {
    let newest = newest_in(&Private::Versions.read()?, visibility)?;
    Ok(newest.map_or(0, |newest| newest.taken.version))
}
