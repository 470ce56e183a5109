//! Finds the log's entries by the scope values that they are filed under.
//!
//! These scans read the indexes alone and hold no place in them between calls, so that a reader can
//! follow thousands of values with one scan. An entry is fetched afterwards by its tuple id. That is
//! safe because whatever VACUUM lets take its place meanwhile is too new for the snapshot.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use cloudsync_crdt::{Position, Shelf, TableId};
use cloudsync_error::{Result, required};
use cloudsync_pg::{
    Compare, IndexScan, Lock, MemoryContext, ScanSnapshot, Snapshot, Tid, TidFetch, TypedDatum,
    btree,
};

use super::{Scanned, StoredEntry};
use crate::store::{IndexDescription, Private, log_index};

/// An entry, live or dead, that has not been read. They sort in the order of the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryPlace {
    pub position: Position,
    tid: Tid,
}

/// Reads the index of one of the four scopes that a table can have.
pub struct ShelfScan<'s> {
    scan: IndexScan<'s>,
}

impl<'s> ShelfScan<'s> {
    /// `scope` counts from 0.
    pub fn new(snapshot: &'s Snapshot, scope: usize) -> Result<Self> {
        let index = &log_index::BY_SCOPE[scope];
        let conditions = [
            (index.columns[0], Compare::Equal),
            ("last_position", Compare::AtLeast),
            ("last_position", Compare::AtMost),
        ];
        let scan = Private::Log.open(Lock::AccessShare)?.scan_index(
            index,
            ScanSnapshot::Of(snapshot),
            &conditions,
        );
        Ok(Self { scan: required(scan)?.report_keys() })
    }

    /// Adds about `wanted` of a shelf's entries to `places`, and returns where the next one is.
    pub fn read(
        &mut self,
        shelf: Shelf,
        positions: RangeInclusive<Position>,
        wanted: usize,
        places: &mut VecDeque<EntryPlace>,
    ) -> Option<Position> {
        self.scan
            .seek(&[shelf.0, positions.start().0, positions.end().0].map(TypedDatum::from_i64));
        loop {
            let entry = self.scan.next_entry()?;
            let position = Position(entry.last_column);
            // An entry that has been rewritten is there more than once, and must not be cut apart.
            if places.len() >= wanted && places.back().is_some_and(|last| last.position < position)
            {
                return Some(position);
            }
            places.push_back(EntryPlace { position, tid: entry.tid });
        }
    }
}

/// Reads a part of the log from its end.
pub struct BackwardScan<'s> {
    scan: IndexScan<'s>,
}

impl<'s> BackwardScan<'s> {
    /// `None` if the log cannot have any such entries.
    pub fn of_part(snapshot: &'s Snapshot, is_filed: bool) -> Result<Option<Self>> {
        let index = if is_filed { &log_index::FILED } else { &log_index::UNFILED };
        let range = [("last_position", Compare::AtLeast), ("last_position", Compare::AtMost)];
        let scan = Private::Log.open(Lock::AccessShare)?.scan_index(
            index,
            ScanSnapshot::Of(snapshot),
            &range,
        );
        Ok(scan.map(|scan| Self { scan: scan.report_keys().backward() }))
    }

    pub fn of_scope(snapshot: &'s Snapshot, scope: usize) -> Result<Self> {
        Ok(Self { scan: ShelfScan::new(snapshot, scope)?.scan.backward() })
    }

    /// The last first. A scan of a scope needs a shelf, and no other takes one.
    pub fn places(
        &mut self,
        shelf: Option<Shelf>,
        positions: RangeInclusive<Position>,
    ) -> impl Iterator<Item = EntryPlace> {
        let sought =
            shelf.map(|it| it.0).into_iter().chain([positions.start().0, positions.end().0]);
        self.scan.seek(&sought.map(TypedDatum::from_i64).collect::<Vec<_>>());
        std::iter::from_fn(|| self.scan.next_entry())
            .map(|entry| EntryPlace { position: Position(entry.last_column), tid: entry.tid })
    }
}

/// Lists the shelves of a table's first scope that are in use, with one probe each.
pub struct ShelfList<'s> {
    scan: IndexScan<'s>,
    rest: RangeInclusive<i64>,
}

impl<'s> ShelfList<'s> {
    pub fn new(snapshot: &'s Snapshot, table: TableId) -> Result<Self> {
        let conditions = [("scope_1", Compare::AtLeast), ("scope_1", Compare::AtMost)];
        let log = Private::Log.open(Lock::AccessShare)?;
        let scan = log.scan_index(&log_index::BY_SCOPE[0], ScanSnapshot::Of(snapshot), &conditions);
        let all = Shelf::all_of(table);
        Ok(Self { scan: required(scan)?.report_keys(), rest: all.start().0..=all.end().0 })
    }
}

impl Iterator for ShelfList<'_> {
    type Item = Shelf;

    fn next(&mut self) -> Option<Shelf> {
        self.scan.seek(&[*self.rest.start(), *self.rest.end()].map(TypedDatum::from_i64));
        let shelf = self.scan.next_entry()?.first_column;
        self.rest = shelf + 1..=*self.rest.end();
        Some(Shelf(shelf))
    }
}

pub struct EntryFetch<'s> {
    fetch: TidFetch<'s>,
    memory: MemoryContext,
}

impl<'s> EntryFetch<'s> {
    pub fn new(snapshot: &'s Snapshot) -> Result<Self> {
        let log = Private::Log.open(Lock::AccessShare)?;
        Ok(Self {
            fetch: TidFetch::new(&log.table, ScanSnapshot::Of(snapshot)),
            memory: MemoryContext::new(),
        })
    }

    #[inline]
    pub fn fetch(&mut self, place: EntryPlace) -> Result<Scanned<'_>> {
        cloudsync_pg::check_for_interrupts();
        self.memory.reset();
        Ok(match self.fetch.fetch(place.tid) {
            Some(row) => Scanned::Entry(StoredEntry::read(row, &self.memory)?),
            None => Scanned::Dead(Some(place.position)),
        })
    }
}

/// The first thing that `pick` makes of a shelf's live entries, in their order.
pub fn find_on_shelf<T>(
    snapshot: &Snapshot,
    scope: usize,
    shelf: Shelf,
    positions: RangeInclusive<Position>,
    mut pick: impl FnMut(&StoredEntry) -> Result<Option<T>>,
) -> Result<Option<T>> {
    const BATCH: usize = 8;
    let mut scan = ShelfScan::new(snapshot, scope)?;
    let mut places = VecDeque::new();
    let mut rest = Some(*positions.start());
    while let Some(from) = rest {
        rest = scan.read(shelf, from..=*positions.end(), BATCH, &mut places);
        if places.is_empty() {
            break;
        }
        let mut entries = EntryFetch::new(snapshot)?;
        for place in places.drain(..) {
            if let Scanned::Entry(stored) = entries.fetch(place)?
                && let Some(found) = pick(&stored)?
            {
                return Ok(Some(found));
            }
        }
    }
    Ok(None)
}

/// Positions that cut a shelf's entries into runs of a few hundred, in no order. Finding them reads
/// one page of the index for about 100,000 entries, and no entry.
pub fn dividers_of_shelf(scope: usize, shelf: Shelf) -> Result<Vec<Position>> {
    dividers_in(&log_index::BY_SCOPE[scope], Some(shelf.0))
}

/// The same for all of the log.
pub fn dividers_of_log() -> Result<Vec<Position>> {
    Ok([dividers_in(&log_index::UNFILED, None)?, dividers_in(&log_index::FILED, None)?].concat())
}

fn dividers_in(index: &IndexDescription, first_column: Option<i64>) -> Result<Vec<Position>> {
    let index = required(Private::Log.open(Lock::AccessShare)?.open_index(index))?;
    Ok(btree::page_boundaries(&index, first_column).into_iter().map(Position).collect())
}
