//! The one source of log entries in position order. Every download pulls from it, and stops when
//! it likes.
//!
//! It merges two parts of the log: the entries that are for everybody, and those that are in
//! buckets. An [`AccessPath`] says whether it takes all of the latter, or only the reader's.

use std::cell::RefCell;
use std::rc::Rc;

use cloudsync_crdt::{Position, is_alive};
use cloudsync_error::Result;
use cloudsync_pg::Snapshot;

use super::bucket_merge::{BucketCursor, BucketMerge, Role, ScopeBucket};
use crate::log::Part;
use crate::log::{LogScan, Scanned, Stepping, StoredEntry};

/// The way that a call takes through the log. `access_path::choose` or a replay chooses it.
#[derive(Clone)]
pub struct AccessPath<'s> {
    pub snapshot: &'s Snapshot,
    /// `None` for the plain walk, which meets every entry.
    pub buckets: Option<Rc<RefCell<BucketMerge<'s>>>>,
    /// How many scope values have been looked up. Each is charged as one change.
    pub probes: u64,
    /// Whether it meets the entries that are for everybody.
    pub takes_unbucketed: bool,
}

/// Probes are charged up to this share of a call's budget, so that the rest always gets it further.
pub const BUDGET_PER_PROBE: u64 = 4;

impl<'s> AccessPath<'s> {
    pub fn plain(snapshot: &'s Snapshot) -> Self {
        Self { snapshot, buckets: None, probes: 0, takes_unbucketed: true }
    }

    /// The entries in these buckets, and those that are for everybody. `budget` is the call's.
    pub fn by_buckets(
        snapshot: &'s Snapshot,
        buckets: &[ScopeBucket],
        span: Span,
        budget: u64,
    ) -> Result<Self> {
        let merge = BucketMerge::new(snapshot, buckets, span.from, span.end(), budget)?;
        let probes = (buckets.len() as u64).min(budget / BUDGET_PER_PROBE);
        Ok(Self { buckets: Some(Rc::new(RefCell::new(merge))), probes, ..Self::plain(snapshot) })
    }
}

/// A part of the log: from a change, through the end of a version.
#[derive(Debug, Clone, Copy)]
pub struct Span {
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
pub struct Unread<'a> {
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

    /// Whether it is a control entry, and so no row's clocks or tombstone.
    #[inline]
    pub fn is_control_entry(&self) -> bool {
        self.stored.entry.control.is_some() && is_alive(self.stored.entry.cl)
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

pub enum Next<'a> {
    Entry(Unread<'a>),
    /// An entry that awaits VACUUM. It has a position unless the stepping is plain.
    Dead(Option<Position>),
    End,
}

/// The entries that are in buckets.
enum Bucketed<'s> {
    All(LogScan<'s>),
    Chosen(BucketCursor<'s>),
}

impl Bucketed<'_> {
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

/// What it takes to merge the bucketed entries with the others.
struct Merge<'s> {
    bucketed: Bucketed<'s>,
    /// The position that each part is on, or `None` at its end.
    bucketed_head: Option<Position>,
    unbucketed_head: Option<Position>,
    /// The part whose head has been handed out, and which must move on before the next.
    used: Part,
}

impl Merge<'_> {
    /// Moves on to the next entry, which is then the head of the part `used`.
    #[inline]
    fn advance(&mut self, unbucketed: &mut LogScan) -> Option<Position> {
        match self.used {
            Part::Unbucketed => self.unbucketed_head = unbucketed.next_position(),
            Part::Bucketed => self.bucketed_head = self.bucketed.next_position(),
        }
        let is_bucketed_first = match (self.bucketed_head, self.unbucketed_head) {
            (Some(bucketed), Some(unbucketed)) => bucketed < unbucketed,
            (bucketed, _) => bucketed.is_some(),
        };
        self.used = if is_bucketed_first { Part::Bucketed } else { Part::Unbucketed };
        if is_bucketed_first { self.bucketed_head } else { self.unbucketed_head }
    }
}

pub struct Entries<'s> {
    unbucketed: LogScan<'s>,
    /// `None` if the span has no bucketed entry to read, as in a database without scopes.
    merge: Option<Merge<'s>>,
    /// The span's start, until the first entry has come. Only that one can have changes before it.
    start: Option<Position>,
}

impl<'s> Entries<'s> {
    pub fn new(
        path: &AccessPath<'s>,
        span: Span,
        mut stepping: Stepping,
        role: Role,
    ) -> Result<Self> {
        let snapshot = path.snapshot;
        let with_positions = stepping.max(Stepping::WithPositions);
        let Span { from, .. } = span;
        let mut bucketed = match path.buckets.clone() {
            Some(merge) => {
                Bucketed::Chosen(BucketCursor::new(merge, snapshot, from, span.end(), role))
            }
            None => Bucketed::All(LogScan::of_part(
                snapshot,
                Part::Bucketed,
                from..=span.end(),
                with_positions,
            )?),
        };
        let mut merge = None;
        if let bucketed_head @ Some(_) = bucketed.next_position() {
            merge = Some(Merge {
                bucketed,
                bucketed_head,
                unbucketed_head: None,
                used: Part::Unbucketed,
            });
            stepping = with_positions;
        }
        // No entry has position 0.
        let end = if path.takes_unbucketed { span.end() } else { Position(0) };
        let unbucketed = LogScan::of_part(snapshot, Part::Unbucketed, from..=end, stepping)?;
        Ok(Self { unbucketed, merge, start: Some(span.from) })
    }

    #[inline]
    pub fn pull(&mut self) -> Result<Next<'_>> {
        let scanned = match &mut self.merge {
            None => self.unbucketed.step()?,
            Some(merge) => match (merge.advance(&mut self.unbucketed), merge.used) {
                (None, _) => Scanned::End,
                (Some(_), Part::Unbucketed) => self.unbucketed.step()?,
                (Some(_), Part::Bucketed) => merge.bucketed.step()?,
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
            None => self.unbucketed.next_position(),
            Some(merge) => merge.advance(&mut self.unbucketed),
        }
    }
}
