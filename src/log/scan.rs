//! Reads the log under a snapshot.

use std::ops::{ControlFlow, RangeInclusive};

use cloudsync_crdt::{LogKey, Position};
use cloudsync_error::Result;
use cloudsync_pg::scan::ScanStep;
use cloudsync_pg::{Compare, IndexScan, MemoryContext, ScanSnapshot, Snapshot, TypedDatum};

use super::StoredEntry;
use crate::store::{Private, log_index};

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

/// Each part of the log has its own index by position.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// The entries that are for everybody.
    Unbucketed,
    Bucketed,
}

impl Part {
    /// It is yet to be given its lowest and its highest position.
    pub(super) fn scan(self, snapshot: &Snapshot) -> Result<IndexScan<'_>> {
        let index =
            if self == Self::Bucketed { &log_index::BUCKETED } else { &log_index::UNBUCKETED };
        let range = [("last_position", Compare::AtLeast), ("last_position", Compare::AtMost)];
        Ok(Private::Log.read()?.scan_index(index, ScanSnapshot::Of(snapshot), &range))
    }
}

pub struct LogScan<'s> {
    scan: IndexScan<'s>,
    memory: MemoryContext,
}

impl<'s> LogScan<'s> {
    /// It starts at the entry that holds the first of the positions, or at the next.
    pub fn of_part(
        snapshot: &'s Snapshot,
        part: Part,
        positions: RangeInclusive<Position>,
        stepping: Stepping,
    ) -> Result<Self> {
        let mut scan = part.scan(snapshot)?;
        match stepping {
            Stepping::Plain => {}
            Stepping::WithPositions => scan = scan.report_keys(),
            Stepping::Short => scan = scan.report_keys().stop_at_every_entry(),
        }
        scan.seek(&[positions.start(), positions.end()].map(|bound| TypedDatum::from_i64(bound.0)));
        Ok(Self { scan, memory: MemoryContext::new() })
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

/// Visits the entries that the snapshot sees between two keys, both exclusive, in the order of the keys.
pub fn visit_between(
    snapshot: &Snapshot,
    (after, end): (LogKey, LogKey),
    mut visit: impl FnMut(&StoredEntry) -> Result<ControlFlow<()>>,
) -> Result<()> {
    // No key lies between `after` and this.
    let first = [after.as_bytes(), &[0]].concat();
    let mut rows =
        Private::Log.read()?.between(ScanSnapshot::Of(snapshot), "key", [&first, end.as_bytes()]);
    while let Some((row, memory)) = rows.next_row() {
        if visit(&StoredEntry::read(row, memory)?)?.is_break() {
            break;
        }
    }
    Ok(())
}

pub fn has_any_between(snapshot: &Snapshot, bounds: (LogKey, LogKey)) -> Result<bool> {
    let mut has_any = false;
    visit_between(snapshot, bounds, |_| {
        has_any = true;
        Ok(ControlFlow::Break(()))
    })?;
    Ok(has_any)
}

/// Visits the entries of one row that the snapshot sees.
pub fn for_each_of_key(
    snapshot: &Snapshot,
    key: &LogKey,
    mut visit: impl FnMut(StoredEntry),
) -> Result<()> {
    let mut scan =
        Private::Log.read()?.scan(ScanSnapshot::Of(snapshot), &[("key", Compare::Equal)]);
    let mut memory = MemoryContext::new();
    scan.seek(&[TypedDatum::from_bytes(key.as_bytes(), &memory)]);
    while let Some(row) = scan.next_row() {
        memory.reset();
        visit(StoredEntry::read(row, &memory)?);
    }
    Ok(())
}
