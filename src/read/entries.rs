//! The one source of log entries in position order. Every download pulls from it, and stops when
//! it likes.

use cloudsync_crdt::Position;

use crate::error::Result;
use crate::log::{LogScan, Scanned, Stepping, StoredEntry};
use crate::pg::storage::snapshot::Snapshot;

/// A stretch of the log: from a change, through the end of a version.
#[derive(Debug, Clone, Copy)]
pub(super) struct Span {
    pub from: Position,
    pub until: i64,
}

impl Span {
    pub fn of_versions(first: i64, last: i64) -> Self {
        Self { from: Position::start_of(first), until: last }
    }

    pub fn is_empty(self) -> bool {
        self.from.version() > self.until
    }
}

/// An entry, less any changes that come before the span.
pub(super) struct Unread<'a> {
    pub stored: StoredEntry<'a>,
    /// Its changes before this position have been read by an earlier call.
    pub from: Position,
    /// How many it has from there on.
    pub changes: u64,
}

impl<'a> Unread<'a> {
    pub fn whole(stored: StoredEntry<'a>) -> Self {
        Self { changes: stored.entry.changes as u64, from: Position(0), stored }
    }

    fn starting_at(stored: StoredEntry<'a>, from: Position) -> Result<Self> {
        let mut changes = 0;
        for clock in stored.entry.clocks() {
            changes += u64::from(clock?.position >= from);
        }
        Ok(Self { stored, from, changes })
    }

    pub fn version(&self) -> i64 {
        self.stored.entry.position.version()
    }

    /// Where the next entry's changes start, at the earliest.
    pub fn end(&self) -> Position {
        self.stored.entry.position.plus(1)
    }
}

pub(super) enum Next<'a> {
    Entry(Unread<'a>),
    /// An entry that awaits VACUUM. It has a position unless the stepping is plain.
    Dead(Option<Position>),
    End,
}

pub(super) struct Entries<'s> {
    scan: LogScan<'s>,
    /// The span's start, until the first entry has come. Only that one can have changes before it.
    start: Option<Position>,
}

impl<'s> Entries<'s> {
    pub fn new(snapshot: &'s Snapshot, span: Span, stepping: Stepping) -> Result<Self> {
        let scan = LogScan::by_position(snapshot, span.from, span.until, stepping)?;
        Ok(Self { scan, start: Some(span.from) })
    }

    #[inline]
    pub fn pull(&mut self) -> Result<Next<'_>> {
        Ok(match self.scan.step()? {
            Scanned::Entry(stored) => match self.start.take() {
                Some(start) => Next::Entry(Unread::starting_at(stored, start)?),
                None => Next::Entry(Unread::whole(stored)),
            },
            Scanned::Dead(position) => Next::Dead(position),
            Scanned::End => Next::End,
        })
    }

    /// Moves on by one entry, live or dead, and reads only its position, which costs far less.
    /// The stepping must not be plain.
    #[inline]
    pub fn pull_position(&mut self) -> Option<Position> {
        self.scan.next_position()
    }
}
