//! Reads the log under a snapshot.

use cloudsync_crdt::{LogKey, Position};
use cloudsync_error::{Result, required};
use cloudsync_pg::scan::ScanStep;
use cloudsync_pg::{Compare, IndexScan, Lock, MemoryContext, ScanSnapshot, Snapshot, TypedDatum};

use super::StoredEntry;
use crate::store::{IndexDescription, Private, log_index};

pub enum Scanned<'a> {
    Entry(StoredEntry<'a>),
    /// An entry that awaits VACUUM, with its position unless the scan is a plain one.
    Dead(Option<Position>),
    End,
}

/// How much a scan tells of the entries that await VACUUM.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stepping {
    /// It may pass any number of them within one step.
    Plain,
    /// The same, but those that it stops at come with their positions.
    WithPositions,
    /// It stops at each and gives its position, so that no step takes long.
    Short,
}

pub struct LogScan<'s> {
    scan: IndexScan<'s>,
    memory: MemoryContext,
}

impl<'s> LogScan<'s> {
    /// The entries that are for everybody. It starts at the one that holds `from`, or the next, and
    /// ends with version `until`.
    pub fn of_unbucketed(
        snapshot: &'s Snapshot,
        from: Position,
        until: i64,
        stepping: Stepping,
    ) -> Result<Self> {
        required(Self::by_position(&log_index::UNBUCKETED, snapshot, from, until, stepping)?)
    }

    /// The same for those that are in buckets. `None` if there cannot be any.
    pub fn of_bucketed(
        snapshot: &'s Snapshot,
        from: Position,
        until: i64,
        stepping: Stepping,
    ) -> Result<Option<Self>> {
        Self::by_position(&log_index::BUCKETED, snapshot, from, until, stepping)
    }

    fn by_position(
        index: &IndexDescription,
        snapshot: &'s Snapshot,
        from: Position,
        until: i64,
        stepping: Stepping,
    ) -> Result<Option<Self>> {
        let range = [("last_position", Compare::AtLeast), ("last_position", Compare::AtMost)];
        let log = Private::Log.open(Lock::AccessShare)?;
        let Some(mut scan) = log.scan_index(index, ScanSnapshot::Of(snapshot), &range) else {
            return Ok(None);
        };
        match stepping {
            Stepping::Plain => {}
            Stepping::WithPositions => scan = scan.report_keys(),
            Stepping::Short => scan = scan.report_keys().stop_at_every_entry(),
        }
        scan.seek(&[from, Position::end_of(until)].map(|bound| TypedDatum::from_i64(bound.0)));
        Ok(Some(Self { scan, memory: MemoryContext::new() }))
    }

    /// The entries of one row.
    pub fn of_key(snapshot: &'s Snapshot, key: &LogKey) -> Result<Self> {
        let mut scan = Private::Log
            .open(Lock::AccessShare)?
            .scan(ScanSnapshot::Of(snapshot), &[("key", Compare::Equal)]);
        let memory = MemoryContext::new();
        scan.seek(&[TypedDatum::from_bytes(key.as_bytes(), &memory)]);
        Ok(Self { scan, memory })
    }

    /// Reads only the index, and so also meets dead entries. The scan must not be a plain one. A
    /// [`step`](Self::step) that follows reads the same entry.
    #[inline]
    pub fn next_position(&mut self) -> Option<Position> {
        self.scan.next_entry().map(|entry| Position(entry.last_column))
    }

    #[inline]
    pub fn step(&mut self) -> Result<Scanned<'_>> {
        self.memory.reset();
        Ok(match self.scan.step() {
            ScanStep::Row(row) => Scanned::Entry(StoredEntry::read(row, &self.memory)?),
            ScanStep::Skipped(position) => Scanned::Dead(position.map(Position)),
            ScanStep::End => Scanned::End,
        })
    }
}
