//! Finds the log's entries by their buckets, which stand for scope values.
//!
//! These scans read the indexes alone and hold no place in them between calls, so that a reader can
//! follow thousands of values with one scan. An entry is fetched afterwards by its tuple id. That is
//! safe because whatever VACUUM lets take its place meanwhile is too new for the snapshot.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use cloudsync_crdt::{Bucket, Position, TableId};
use cloudsync_error::Result;
use cloudsync_pg::{
    Compare, IndexScan, Lock, MemoryContext, Relation, ScanSnapshot, Snapshot, Tid, TidFetch,
    TypedDatum, btree,
};

use super::scan::Part;
use super::{Scanned, StoredEntry};
use crate::store::{IndexDescription, Private, log_index};

/// An entry, live or dead, that has not been read. They sort in the order of the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryPointer {
    pub position: Position,
    tid: Tid,
}

/// Reads the index of one of the four scopes that a table can have.
pub struct BucketScan<'s> {
    scan: IndexScan<'s>,
}

impl<'s> BucketScan<'s> {
    /// `scope` counts from 0.
    pub fn new(snapshot: &'s Snapshot, scope: usize) -> Result<Self> {
        let index = &log_index::BY_SCOPE[scope];
        let conditions = [
            (index.columns[0], Compare::Equal),
            ("last_position", Compare::AtLeast),
            ("last_position", Compare::AtMost),
        ];
        Ok(Self {
            scan: Private::Log.read()?.scan(ScanSnapshot::Of(snapshot), &conditions).report_keys(),
        })
    }

    /// Adds about `wanted` of a bucket's entries to `pointers`, and returns where the next one is.
    pub fn read(
        &mut self,
        bucket: Bucket,
        positions: RangeInclusive<Position>,
        wanted: usize,
        pointers: &mut VecDeque<EntryPointer>,
    ) -> Option<Position> {
        self.scan
            .seek(&[bucket.0, positions.start().0, positions.end().0].map(TypedDatum::from_i64));
        loop {
            let entry = self.scan.next_entry()?;
            let position = Position(entry.last_column);
            // An entry that has been rewritten is there more than once, and must not be cut apart.
            if pointers.len() >= wanted
                && pointers.back().is_some_and(|last| last.position < position)
            {
                return Some(position);
            }
            pointers.push_back(EntryPointer { position, tid: entry.tid });
        }
    }
}

/// Reads a part of the log from its end.
pub struct BackwardScan<'s> {
    scan: IndexScan<'s>,
}

impl<'s> BackwardScan<'s> {
    pub fn of_part(snapshot: &'s Snapshot, part: Part) -> Result<Self> {
        Ok(Self { scan: part.scan(snapshot)?.report_keys().backward() })
    }

    pub fn of_scope(snapshot: &'s Snapshot, scope: usize) -> Result<Self> {
        Ok(Self { scan: BucketScan::new(snapshot, scope)?.scan.backward() })
    }

    /// The last first. A scan of a scope needs a bucket, and no other takes one.
    pub fn pointers(
        &mut self,
        bucket: Option<Bucket>,
        positions: RangeInclusive<Position>,
    ) -> impl Iterator<Item = EntryPointer> {
        let sought =
            bucket.map(|it| it.0).into_iter().chain([positions.start().0, positions.end().0]);
        self.scan.seek(&sought.map(TypedDatum::from_i64).collect::<Vec<_>>());
        std::iter::from_fn(|| self.scan.next_entry())
            .map(|entry| EntryPointer { position: Position(entry.last_column), tid: entry.tid })
    }
}

/// Lists the buckets of a table's first scope that are in use, with one probe each.
pub struct BucketList<'s> {
    scan: IndexScan<'s>,
    rest: RangeInclusive<i64>,
}

impl<'s> BucketList<'s> {
    pub fn new(snapshot: &'s Snapshot, table: TableId) -> Result<Self> {
        let conditions = [("scope_1", Compare::AtLeast), ("scope_1", Compare::AtMost)];
        let scan = Private::Log.read()?.scan(ScanSnapshot::Of(snapshot), &conditions);
        let all = Bucket::all_of(table);
        Ok(Self { scan: scan.report_keys(), rest: all.start().0..=all.end().0 })
    }
}

impl Iterator for BucketList<'_> {
    type Item = Bucket;

    fn next(&mut self) -> Option<Bucket> {
        self.scan.seek(&[*self.rest.start(), *self.rest.end()].map(TypedDatum::from_i64));
        let bucket = self.scan.next_entry()?.first_column;
        self.rest = bucket + 1..=*self.rest.end();
        Some(Bucket(bucket))
    }
}

pub struct EntryFetch<'s> {
    fetch: TidFetch<'s>,
    memory: MemoryContext,
}

impl<'s> EntryFetch<'s> {
    pub fn new(snapshot: &'s Snapshot) -> Result<Self> {
        let fetch = TidFetch::new(&Private::Log.read()?.table, ScanSnapshot::Of(snapshot));
        Ok(Self { fetch, memory: MemoryContext::new() })
    }

    #[inline]
    pub fn fetch(&mut self, pointer: EntryPointer) -> Result<Scanned<'_>> {
        cloudsync_pg::check_for_interrupts();
        self.memory.reset();
        Ok(match self.fetch.fetch(pointer.tid) {
            Some(row) => Scanned::Entry(StoredEntry::read(row, &self.memory)?),
            None => Scanned::Dead(Some(pointer.position)),
        })
    }
}

/// The first thing that `pick` makes of a bucket's live entries, in their order.
pub fn find_in_bucket<T>(
    snapshot: &Snapshot,
    scope: usize,
    bucket: Bucket,
    positions: RangeInclusive<Position>,
    mut pick: impl FnMut(&StoredEntry) -> Result<Option<T>>,
) -> Result<Option<T>> {
    const BATCH: usize = 8;
    let mut scan = BucketScan::new(snapshot, scope)?;
    let mut pointers = VecDeque::new();
    let mut rest = Some(*positions.start());
    while let Some(from) = rest {
        rest = scan.read(bucket, from..=*positions.end(), BATCH, &mut pointers);
        if pointers.is_empty() {
            break;
        }
        let mut entries = EntryFetch::new(snapshot)?;
        for pointer in pointers.drain(..) {
            if let Scanned::Entry(stored) = entries.fetch(pointer)?
                && let Some(found) = pick(&stored)?
            {
                return Ok(Some(found));
            }
        }
    }
    Ok(None)
}

/// Positions that cut a bucket's entries into runs of a few hundred, in no order. Finding them reads
/// one page of the index for about 100,000 entries, and no entry.
pub fn split_points_of_bucket(scope: usize, bucket: Bucket) -> Result<Vec<Position>> {
    split_points_in(&log_index::BY_SCOPE[scope], Some(bucket.0))
}

/// The same for the entries that are for everybody.
pub fn split_points_of_unbucketed() -> Result<Vec<Position>> {
    split_points_in(&log_index::UNBUCKETED, None)
}

/// The same for all of the log.
pub fn split_points_of_log() -> Result<Vec<Position>> {
    let mut points = split_points_of_unbucketed()?;
    points.extend(split_points_in(&log_index::BUCKETED, None)?);
    Ok(points)
}

/// About how many entries lie before each of the positions. It reads one page on each level of two indexes.
pub fn estimate_ranks<const N: usize>(positions: [Position; N]) -> Result<[f64; N]> {
    let log = Private::Log.read()?;
    let indexes = [log_index::UNBUCKETED, log_index::BUCKETED]
        .map(|index| Relation::open(log.id_of(&index), Lock::AccessShare));
    Ok(positions.map(|it| indexes.iter().map(|index| btree::estimate_rank(index, it.0)).sum()))
}

fn split_points_in(index: &IndexDescription, first_column: Option<i64>) -> Result<Vec<Position>> {
    let index = Relation::open(Private::Log.read()?.id_of(index), Lock::AccessShare);
    Ok(btree::page_boundaries(&index, first_column).into_iter().map(Position).collect())
}
