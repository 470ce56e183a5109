//! The one source of log entries in position order. Every download pulls from it, and stops when
//! it likes.
//!
//! It merges two parts of the log: the entries that are for everybody, and those that are filed
//! under scope values. A [`Route`] says whether it takes all of the latter, or only the reader's.

use std::cell::RefCell;
use std::rc::Rc;

use cloudsync_crdt::{Position, is_alive};
use cloudsync_error::Result;
use cloudsync_pg::Snapshot;

use super::shelf_merge::{Role, ScopedShelf, ShelfCursor, ShelfMerge};
use crate::log::{LogScan, Scanned, Stepping, StoredEntry};

/// The way that a call takes through the log. `scoping` chooses it.
#[derive(Clone)]
pub(super) struct Route<'s> {
    pub snapshot: &'s Snapshot,
    /// `None` for the plain walk, which meets every entry.
    pub shelves: Option<Rc<RefCell<ShelfMerge<'s>>>>,
    /// How many scope values have been looked up. Each is charged as one change.
    pub probes: u64,
    /// Whether it meets the entries that are for everybody.
    takes_unfiled: bool,
}

impl<'s> Route<'s> {
    pub fn plain(snapshot: &'s Snapshot) -> Self {
        Self { snapshot, shelves: None, probes: 0, takes_unfiled: true }
    }

    /// The entries on these shelves, and those that are for everybody. `budget` is the call's.
    pub fn by_shelves(
        snapshot: &'s Snapshot,
        shelves: &[ScopedShelf],
        span: Span,
        budget: u64,
    ) -> Result<Self> {
        let merge = ShelfMerge::new(snapshot, shelves, span.from, span.end(), budget)?;
        let probes = shelves.len() as u64;
        Ok(Self { shelves: Some(Rc::new(RefCell::new(merge))), probes, ..Self::plain(snapshot) })
    }

    /// The entries on these shelves, and no others.
    pub fn only(
        snapshot: &'s Snapshot,
        shelves: &[ScopedShelf],
        span: Span,
        budget: u64,
    ) -> Result<Self> {
        Ok(Self { takes_unfiled: false, ..Self::by_shelves(snapshot, shelves, span, budget)? })
    }
}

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

    pub fn end(self) -> Position {
        Position::end_of(self.until)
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

    /// Whether it is a note of its own, and so no row's clocks or tombstone.
    #[inline]
    pub fn is_only_a_note(&self) -> bool {
        self.stored.entry.note.is_some() && is_alive(self.stored.entry.cl)
    }

    /// The position of the first of its unread changes. It must have one.
    pub fn first_change(&self) -> Result<Position> {
        for clock in self.stored.entry.clocks() {
            let position = clock?.position;
            if position >= self.from {
                return Ok(position);
            }
        }
        Ok(self.stored.entry.position)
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

/// The entries that are filed under scope values.
enum Filed<'s> {
    All(LogScan<'s>),
    Chosen(ShelfCursor<'s>),
}

impl Filed<'_> {
    #[inline]
    fn next_position(&mut self) -> Option<Position> {
        match self {
            Self::All(scan) => scan.next_position(),
            Self::Chosen(cursor) => cursor.next_position(),
        }
    }

    #[inline]
    fn step(&mut self) -> Result<Scanned<'_>> {
        match self {
            Self::All(scan) => scan.step(),
            Self::Chosen(cursor) => cursor.step(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Unfiled,
    Filed,
}

/// What it takes to merge the filed entries with the others.
struct Merge<'s> {
    filed: Filed<'s>,
    /// The position that each part is on, or `None` at its end.
    filed_head: Option<Position>,
    unfiled_head: Option<Position>,
    /// The part whose head has been handed out, and which must move on before the next.
    used: Part,
}

impl Merge<'_> {
    /// Moves on to the next entry, which is then the head of the part `used`.
    #[inline]
    fn advance(&mut self, unfiled: &mut LogScan) -> Option<Position> {
        match self.used {
            Part::Unfiled => self.unfiled_head = unfiled.next_position(),
            Part::Filed => self.filed_head = self.filed.next_position(),
        }
        let is_filed_first = match (self.filed_head, self.unfiled_head) {
            (Some(filed), Some(unfiled)) => filed < unfiled,
            (filed, _) => filed.is_some(),
        };
        self.used = if is_filed_first { Part::Filed } else { Part::Unfiled };
        if is_filed_first { self.filed_head } else { self.unfiled_head }
    }
}

pub(super) struct Entries<'s> {
    unfiled: LogScan<'s>,
    /// `None` if the span has no filed entry to read, as in a database without scopes.
    merge: Option<Merge<'s>>,
    /// The span's start, until the first entry has come. Only that one can have changes before it.
    start: Option<Position>,
}

impl<'s> Entries<'s> {
    pub fn new(route: &Route<'s>, span: Span, mut stepping: Stepping, role: Role) -> Result<Self> {
        let snapshot = route.snapshot;
        let with_positions = stepping.max(Stepping::WithPositions);
        let filed = match route.shelves.clone() {
            Some(shelves) => {
                let cursor = ShelfCursor::new(shelves, snapshot, span.from, span.end(), role);
                Some(Filed::Chosen(cursor))
            }
            None => {
                LogScan::of_filed(snapshot, span.from, span.until, with_positions)?.map(Filed::All)
            }
        };
        let mut merge = None;
        if let Some(mut filed) = filed
            && let filed_head @ Some(_) = filed.next_position()
        {
            merge = Some(Merge { filed, filed_head, unfiled_head: None, used: Part::Unfiled });
            stepping = with_positions;
        }
        // No entry has version 0.
        let until = if route.takes_unfiled { span.until } else { 0 };
        let unfiled = LogScan::of_unfiled(snapshot, span.from, until, stepping)?;
        Ok(Self { unfiled, merge, start: Some(span.from) })
    }

    #[inline]
    pub fn pull(&mut self) -> Result<Next<'_>> {
        let scanned = match &mut self.merge {
            None => self.unfiled.step()?,
            Some(merge) => match (merge.advance(&mut self.unfiled), merge.used) {
                (None, _) => Scanned::End,
                (Some(_), Part::Unfiled) => self.unfiled.step()?,
                (Some(_), Part::Filed) => merge.filed.step()?,
            },
        };
        Ok(match scanned {
            Scanned::Entry(stored) => match self.start.take() {
                Some(start) => Next::Entry(Unread::starting_at(stored, start)?),
                None => Next::Entry(Unread::whole(stored)),
            },
            Scanned::Dead(position) => Next::Dead(position),
            Scanned::End => Next::End,
        })
    }

    /// Moves on by one entry, live or dead, and reads only its position, which costs far less.
    /// The stepping must not be plain, and the same scan cannot also [`pull`](Self::pull).
    #[inline]
    pub fn pull_position(&mut self) -> Option<Position> {
        match &mut self.merge {
            None => self.unfiled.next_position(),
            Some(merge) => merge.advance(&mut self.unfiled),
        }
    }
}
