//! Merges the entries that are filed under a reader's scope values into the order of the log.
//!
//! Each shelf is probed once, and again only if it holds more than a batch. The reader and those
//! that look ahead of it share the result.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};
use std::rc::Rc;

use cloudsync_crdt::{MAX_SCOPES, Position, Shelf};
use cloudsync_error::{Result, required};
use cloudsync_pg::Snapshot;

use crate::log::{EntryFetch, EntryPlace, Scanned, ShelfScan};

/// Bounds the memory that all batches take together, at 16 bytes each.
const MAX_BATCHED_PLACES: usize = 500_000;
const MIN_BATCH: usize = 4;
const MAX_BATCH: usize = 512;

/// A shelf, and which of its table's scopes it is of, counted from 0.
pub(super) type ScopedShelf = (usize, Shelf);

/// One shelf's entries.
struct Stream {
    shelf: ScopedShelf,
    batch: VecDeque<EntryPlace>,
    /// Where the next batch starts, if there is one.
    rest: Option<Position>,
}

/// Reads the streams' batches.
struct Prober<'s> {
    scans: [Option<ShelfScan<'s>>; MAX_SCOPES],
    end: Position,
    batch_size: usize,
}

impl Prober<'_> {
    fn next_of(&mut self, stream: &mut Stream) -> Option<EntryPlace> {
        if stream.batch.is_empty() {
            let (scope, shelf) = stream.shelf;
            let positions = stream.rest?..=self.end;
            let scan = self.scans[scope].as_mut().expect("each stream's scope has a scan");
            stream.rest = scan.read(shelf, positions, self.batch_size, &mut stream.batch);
        }
        stream.batch.pop_front()
    }
}

pub(super) struct ShelfMerge<'s> {
    prober: Prober<'s>,
    streams: Vec<Stream>,
    /// The next entry of each stream that has one, with the stream's index.
    heads: BinaryHeap<Reverse<(EntryPlace, usize)>>,
    /// What has been merged, from the entry that the reader is on.
    merged: VecDeque<EntryPlace>,
    /// How many entries came before those.
    forgotten: usize,
    last_merged: Option<EntryPlace>,
}

impl<'s> ShelfMerge<'s> {
    /// `budget` is how many changes the call may scan, and so also bounds how far this reads ahead.
    pub fn new(
        snapshot: &'s Snapshot,
        shelves: &[ScopedShelf],
        from: Position,
        end: Position,
        budget: u64,
    ) -> Result<Self> {
        let places = budget.min(MAX_BATCHED_PLACES as u64) as usize;
        let batch_size = (places / shelves.len().max(1)).clamp(MIN_BATCH, MAX_BATCH);
        let mut prober = Prober { scans: Default::default(), end, batch_size };
        let mut streams = Vec::new();
        let mut heads = BinaryHeap::new();
        for &(scope, shelf) in shelves {
            if prober.scans[scope].is_none() {
                prober.scans[scope] = Some(ShelfScan::new(snapshot, scope)?);
            }
            let mut stream =
                Stream { shelf: (scope, shelf), batch: VecDeque::new(), rest: Some(from) };
            if let Some(first) = prober.next_of(&mut stream) {
                heads.push(Reverse((first, streams.len())));
                streams.push(stream);
            }
        }
        let merged = VecDeque::new();
        Ok(Self { prober, streams, heads, merged, forgotten: 0, last_merged: None })
    }

    /// Those that have any entry between its bounds.
    pub fn shelves(&self) -> Vec<ScopedShelf> {
        self.streams.iter().map(|stream| stream.shelf).collect()
    }

    /// Returns false if no entry is left.
    fn merge_one(&mut self) -> bool {
        while let Some(mut head) = self.heads.peek_mut() {
            let Reverse((place, stream)) = *head;
            match self.prober.next_of(&mut self.streams[stream]) {
                Some(next) => *head = Reverse((next, stream)),
                None => drop(PeekMut::pop(head)),
            }
            // A row can be on one of the reader's shelves in each of its scopes.
            if self.last_merged.replace(place) != Some(place) {
                if self.merged.try_reserve(1).is_err() {
                    cloudsync_host::out_of_memory(2 * self.merged.len() * size_of::<EntryPlace>());
                }
                self.merged.push_back(place);
                return true;
            }
        }
        false
    }

    /// The entry that has `number` before it, which must not have been forgotten.
    fn at(&mut self, number: usize) -> Option<EntryPlace> {
        while number - self.forgotten >= self.merged.len() && self.merge_one() {}
        self.merged.get(number - self.forgotten).copied()
    }

    /// The number of the first entry at `position` or later.
    fn number_at(&mut self, position: Position) -> usize {
        let is_before = |place: &EntryPlace| place.position < position;
        while self.merged.back().is_none_or(is_before) && self.merge_one() {}
        self.forgotten + self.merged.partition_point(is_before)
    }
}

/// Which of a call's scans a cursor serves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// What it has passed is forgotten, so that memory stays flat.
    Reading,
    LookingAhead,
}

pub(super) struct ShelfCursor<'s> {
    merge: Rc<RefCell<ShelfMerge<'s>>>,
    role: Role,
    next: usize,
    end: Position,
    current: Option<EntryPlace>,
    snapshot: &'s Snapshot,
    /// Opened at the first entry. Most polls find none.
    fetch: Option<EntryFetch<'s>>,
}

impl<'s> ShelfCursor<'s> {
    pub fn new(
        merge: Rc<RefCell<ShelfMerge<'s>>>,
        snapshot: &'s Snapshot,
        from: Position,
        end: Position,
        role: Role,
    ) -> Self {
        let next = merge.borrow_mut().number_at(from);
        Self { merge, role, next, end, current: None, snapshot, fetch: None }
    }

    #[inline]
    pub fn next_position(&mut self) -> Option<Position> {
        let merge = &mut *self.merge.borrow_mut();
        // One that looks ahead may have fallen behind, and has no more use for what it has missed.
        self.next = self.next.max(merge.forgotten);
        if self.role == Role::Reading {
            let passed = (self.next - merge.forgotten).min(merge.merged.len());
            merge.merged.drain(..passed);
            merge.forgotten += passed;
        }
        self.current = merge.at(self.next).filter(|place| place.position <= self.end);
        self.next += 1;
        self.current.map(|place| place.position)
    }

    /// Reads the entry whose position was the last returned.
    #[inline]
    pub fn step(&mut self) -> Result<Scanned<'_>> {
        if self.fetch.is_none() {
            self.fetch = Some(EntryFetch::new(self.snapshot)?);
        }
        required(self.fetch.as_mut())?.fetch(required(self.current)?)
    }
}
