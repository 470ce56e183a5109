//! Reads the log in position order.

use cloudsync_crdt::Position;

use super::{POSITION, StoredEntry};
use crate::error::Result;
use crate::pg::field::Field;
use crate::pg::memory::Arena;
use crate::pg::relation::Lock;
use crate::pg::scan::{Compare, IndexScan, Step};
use crate::pg::snapshot::{Snapshot, View};
use crate::store::Private;

pub enum Scanned<'a> {
    Entry(StoredEntry<'a>),
    /// An entry that awaits VACUUM, with its version if the scan reports positions.
    Dead(Option<i64>),
    End,
}

pub struct LogScan<'s> {
    scan: IndexScan<'s>,
    arena: Arena,
}

impl<'s> LogScan<'s> {
    /// Starts at the entry that holds `from`, or the next, and ends with version `until`.
    pub fn new(
        snapshot: &'s Snapshot,
        from: Position,
        until: i64,
        reports_positions: bool,
    ) -> Result<Self> {
        let range = [(0, Compare::AtLeast), (0, Compare::AtMost)];
        let mut scan = Private::Log.open(Lock::Read)?.scan(POSITION, View::Of(snapshot), &range)?;
        if reports_positions {
            scan = scan.report_skipped();
        }
        scan.seek(&[from, Position::end_of(until)].map(|bound| Field::from_i64(bound.0)));
        Ok(Self { scan, arena: Arena::new() })
    }

    /// Reads only the index, and so also meets dead entries. The scan must report positions.
    #[inline]
    pub fn next_position(&mut self) -> Option<Position> {
        self.scan.next_key().map(Position)
    }

    #[inline]
    pub fn step(&mut self) -> Result<Scanned<'_>> {
        self.arena.reset();
        Ok(match self.scan.step() {
            Step::Row(row) => Scanned::Entry(StoredEntry::read(row, &self.arena)?),
            Step::Skipped(position) => {
                Scanned::Dead(position.map(|position| Position(position).version()))
            }
            Step::End => Scanned::End,
        })
    }
}
