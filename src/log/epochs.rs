//! Each start of the server begins an epoch, since any start may be from an older state: a backup, a
//! standby that lagged, or commits that a crash has undone.
//!
//! The server cannot tell that by itself. But it knows how far its log was whole at each start, and a device
//! that was served anything later before that start has seen history that is lost.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};

use cloudsync_error::Result;
use cloudsync_pg::{Compare, MemoryContext, ScanSnapshot, Snapshot, TypedDatum, xact};

use crate::store::{EpochRow, Private, PrivateTable, Stored, for_each_row};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Epoch {
    /// The newest version when it began, or else one more than the last epoch's. An empty database's is zero.
    pub number: i64,
    /// No version up to this one was lost by its start. That is less than its number if a lower
    /// version had yet to commit.
    pub intact: i64,
    /// In seconds since 1970.
    pub began: i64,
}

impl From<&EpochRow> for Epoch {
    fn from(&EpochRow { number, intact, began, .. }: &EpochRow) -> Self {
        Self { number, intact, began }
    }
}

thread_local! {
    /// The present epoch and its run, once a row of it has committed.
    static BEGUN: Cell<Option<(i64, Epoch)>> = const { Cell::new(None) };
}

/// A dump that is restored into the same database has another table.
fn this_run() -> Result<i64> {
    let mut hasher = DefaultHasher::new();
    (xact::identity_of_run(), Private::Epochs.id()?.to_u32()).hash(&mut hasher);
    Ok(hasher.finish().cast_signed())
}

/// The highest row, and whether it has committed.
fn last(table: &PrivateTable, visibility: ScanSnapshot) -> Result<Option<(EpochRow, bool)>> {
    let mut scan = table.scan(visibility, &[("number", Compare::AtLeast)]).backward();
    let Some(row) = scan.seek(&[TypedDatum::from_i64(0)]).next_row() else { return Ok(None) };
    Ok(Some((EpochRow::of(row, &MemoryContext::new())?, !xact::is_own(row.inserter()))))
}

/// The present epoch, unless no transaction that has begun it has committed. On a standby it
/// is the primary's latest.
pub fn begun() -> Result<Option<Epoch>> {
    let last = || last(&Private::Epochs.read()?, ScanSnapshot::Latest);
    if xact::on_standby() {
        return Ok(Some(last()?.map_or(Epoch::default(), |(row, _)| Epoch::from(&row))));
    }
    let run = this_run()?;
    if BEGUN.get().is_none_or(|(known, _)| known != run) {
        let committed = last()?.filter(|(row, has_committed)| row.run == run && *has_committed);
        BEGUN.set(committed.map(|(row, _)| (run, Epoch::from(&row))));
    }
    Ok(BEGUN.get().map(|(_, epoch)| epoch))
}

/// Whether this transaction must add a row, so that the present epoch is on record once it commits.
pub(super) fn needs_row() -> Result<bool> {
    if begun()?.is_some() {
        return Ok(false);
    }
    let run = this_run()?;
    Ok(last(&Private::Epochs.read()?, ScanSnapshot::Latest)?.is_none_or(|(row, _)| row.run != run))
}

/// The present epoch as a running transaction has begun it, or else as `begin` describes it. That is given
/// the lowest number that it may have.
pub(super) fn begun_or(
    table: &PrivateTable,
    begin: impl FnOnce(i64) -> Result<Epoch>,
) -> Result<Epoch> {
    match last(table, ScanSnapshot::Dirty)? {
        Some((row, _)) if row.run == this_run()? => Ok(Epoch::from(&row)),
        last => begin(last.map_or(0, |(row, _)| row.number + 1)),
    }
}

fn own_id() -> i64 {
    xact::assign_id();
    xact::top_xid().cast_signed()
}

pub(super) fn insert(table: &PrivateTable, epoch: Epoch) -> Result<()> {
    let Epoch { number, intact, began } = epoch;
    let row =
        EpochRow { number, writer: own_id(), run: this_run()?, intact, began, went_back: false };
    table.writer().insert(row, &MemoryContext::new());
    Ok(())
}

/// The first that is later than the one with that number, of those that have committed.
pub fn after(number: i64) -> Result<Option<Epoch>> {
    let from = TypedDatum::from_i64(number + 1);
    let mut rows =
        Private::Epochs.read()?.find(ScanSnapshot::Latest, ("number", Compare::AtLeast), from);
    Ok(rows.next_as::<EpochRow>()?.map(|(row, _)| Epoch::from(&row)))
}

/// Notes that the epoch with that number has started from an older state.
pub fn note_going_back(number: i64) -> Result<()> {
    let table = Private::Epochs.write()?;
    let mut rows =
        table.find(ScanSnapshot::Latest, ("number", Compare::Equal), TypedDatum::from_i64(number));
    let mut copy = None;
    while let Some((row, _)) = rows.next_as::<EpochRow>()? {
        if row.went_back {
            return Ok(());
        }
        // This transaction may also have begun that epoch.
        copy = Some(EpochRow { writer: -own_id(), went_back: true, ..row });
    }
    copy.into_iter().for_each(|row| table.writer().insert(row, &MemoryContext::new()));
    Ok(())
}

/// When the last epoch began that is known to have started from an older state.
pub fn last_going_back(snapshot: &Snapshot) -> Result<Option<i64>> {
    let mut last = None;
    for_each_row::<EpochRow>(snapshot, |row| {
        last = last.max(row.went_back.then_some(row.began));
        Ok(())
    })?;
    Ok(last)
}
