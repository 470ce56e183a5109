//! Merges the entries in a reader's buckets into the order of the log.
//!
//! Each bucket is probed once, and again only if it holds more than a batch. The reader and those
//! that look ahead of it share the result.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};
use std::rc::Rc;

use cloudsync_crdt::{Bucket, MAX_SCOPES, Position};
use cloudsync_error::{Result, required};
use cloudsync_pg::Snapshot;

use crate::log::{BucketScan, EntryFetch, EntryPointer, Scanned};

/// Bounds the memory that all batches take together, at 16 bytes each.
const MAX_BATCHED_POINTERS: usize = 500_000;
const MIN_BATCH: usize = 4;
const MAX_BATCH: usize = 512;

/// A bucket, and which of its table's scopes it is of, counted from 0.
pub type ScopeBucket = (usize, Bucket);

/// One bucket's entries.
struct BucketStream {
    bucket: ScopeBucket,
    batch: VecDeque<EntryPointer>,
    /// Where the next batch starts, if there is one.
    rest: Option<Position>,
}

/// Reads the streams' batches.
struct Prober<'s> {
    scans: [Option<BucketScan<'s>>; MAX_SCOPES],
    end: Position,
    batch_size: usize,
}

impl Prober<'_> {
    fn next_of(&mut self, stream: &mut BucketStream) -> Option<EntryPointer> {
        if stream.batch.is_empty() {
            let (scope, bucket) = stream.bucket;
            let positions = stream.rest?..=self.end;
            let scan = self.scans[scope].as_mut().expect("each stream's scope has a scan");
            stream.rest = scan.read(bucket, positions, self.batch_size, &mut stream.batch);
        }
        stream.batch.pop_front()
    }
}

pub struct BucketMerge<'s> {
    prober: Prober<'s>,
    streams: Vec<BucketStream>,
    /// The next entry of each stream that has one, with the stream's index.
    heads: BinaryHeap<Reverse<(EntryPointer, usize)>>,
    /// What has been merged, from the entry that the reader is on.
    merged: VecDeque<EntryPointer>,
    /// How many entries came before those.
    forgotten: usize,
    last_merged: Option<EntryPointer>,
}

impl<'s> BucketMerge<'s> {
    /// `budget` is how many changes the call may scan, and so also bounds how far this reads ahead.
    pub fn new(
        snapshot: &'s Snapshot,
        buckets: &[ScopeBucket],
        from: Position,
        end: Position,
        budget: u64,
    ) -> Result<Self> {
        let pointers = budget.min(MAX_BATCHED_POINTERS as u64) as usize;
        let batch_size = (pointers / buckets.len().max(1)).clamp(MIN_BATCH, MAX_BATCH);
        let mut prober = Prober { scans: Default::default(), end, batch_size };
        let mut streams = Vec::new();
        let mut heads = BinaryHeap::new();
        for &(scope, bucket) in buckets {
            if prober.scans[scope].is_none() {
                prober.scans[scope] = Some(BucketScan::new(snapshot, scope)?);
            }
            let mut stream =
                BucketStream { bucket: (scope, bucket), batch: VecDeque::new(), rest: Some(from) };
            if let Some(first) = prober.next_of(&mut stream) {
                heads.push(Reverse((first, streams.len())));
                streams.push(stream);
            }
        }
        let merged = VecDeque::new();
        Ok(Self { prober, streams, heads, merged, forgotten: 0, last_merged: None })
    }

    /// Those that have any entry between its bounds.
    pub fn buckets(&self) -> Vec<ScopeBucket> {
        self.streams.iter().map(|stream| stream.bucket).collect()
    }

    /// Returns false if no entry is left.
    fn merge_one(&mut self) -> bool {
        while let Some(mut head) = self.heads.peek_mut() {
            let Reverse((pointer, stream)) = *head;
            match self.prober.next_of(&mut self.streams[stream]) {
                Some(next) => *head = Reverse((next, stream)),
                None => drop(PeekMut::pop(head)),
            }
            // A row can be in one of the reader's buckets in each of its scopes.
            if self.last_merged.replace(pointer) != Some(pointer) {
                if self.merged.try_reserve(1).is_err() {
                    cloudsync_host::out_of_memory(
                        2 * self.merged.len() * size_of::<EntryPointer>(),
                    );
                }
                self.merged.push_back(pointer);
                return true;
            }
        }
        false
    }

    /// The entry that has `number` before it, which must not have been forgotten.
    fn at(&mut self, number: usize) -> Option<EntryPointer> {
        while number - self.forgotten >= self.merged.len() && self.merge_one() {}
        self.merged.get(number - self.forgotten).copied()
    }

    /// The number of the first entry at `position` or later.
    fn number_at(&mut self, position: Position) -> usize {
        let is_before = |pointer: &EntryPointer| pointer.position < position;
        while self.merged.back().is_none_or(is_before) && self.merge_one() {}
        self.forgotten + self.merged.partition_point(is_before)
    }
}

/// Which of a call's scans a cursor serves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// What it has passed is forgotten, so that memory stays flat.
    Reading,
    LookingAhead,
}

pub struct BucketCursor<'s> {
    merge: Rc<RefCell<BucketMerge<'s>>>,
    role: Role,
    next: usize,
    end: Position,
    current: Option<EntryPointer>,
    snapshot: &'s Snapshot,
    /// Opened at the first entry. Most polls find none.
    fetch: Option<EntryFetch<'s>>,
}

impl<'s> BucketCursor<'s> {
    pub fn new(
        merge: Rc<RefCell<BucketMerge<'s>>>,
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
        self.current = merge.at(self.next).filter(|pointer| pointer.position <= self.end);
        self.next += 1;
        self.current.map(|pointer| pointer.position)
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
