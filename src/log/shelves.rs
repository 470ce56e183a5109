//! Finds the log's entries by the scope values that they are filed under.
//!
//! These scans read the indexes alone and hold no place in them between calls, so that a reader can
//! follow thousands of values with one scan. An entry is fetched afterwards by its tuple id. That is
//! safe because whatever VACUUM lets take its place meanwhile is too new for the snapshot.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use cloudsync_crdt::{Position, Shelf, TableId};

use super::{Scanned, StoredEntry};
use crate::error::Result;
use crate::pg::catalogs::relation::Lock;
use crate::pg::runtime::memory::Arena;
use crate::pg::storage::row::Tid;
use crate::pg::storage::scan::{Compare, IndexScan, TidFetch};
use crate::pg::storage::snapshot::{Snapshot, View};
use crate::pg::values::field::Field;
use crate::store::{Private, log_index, required};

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
        let scan =
            Private::Log.open(Lock::Read)?.scan_index(index, View::Of(snapshot), &conditions);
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
        self.scan.seek(&[shelf.0, positions.start().0, positions.end().0].map(Field::from_i64));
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

/// Lists the shelves of a table's first scope that are in use, with one probe each.
pub struct ShelfList<'s> {
    scan: IndexScan<'s>,
    rest: RangeInclusive<i64>,
}

impl<'s> ShelfList<'s> {
    pub fn new(snapshot: &'s Snapshot, table: TableId) -> Result<Self> {
        let conditions = [("scope_1", Compare::AtLeast), ("scope_1", Compare::AtMost)];
        let log = Private::Log.open(Lock::Read)?;
        let scan = log.scan_index(&log_index::BY_SCOPE[0], View::Of(snapshot), &conditions);
        let all = Shelf::all_of(table);
        Ok(Self { scan: required(scan)?.report_keys(), rest: all.start().0..=all.end().0 })
    }
}

impl Iterator for ShelfList<'_> {
    type Item = Shelf;

    fn next(&mut self) -> Option<Shelf> {
        self.scan.seek(&[*self.rest.start(), *self.rest.end()].map(Field::from_i64));
        let shelf = self.scan.next_entry()?.first_column;
        self.rest = shelf + 1..=*self.rest.end();
        Some(Shelf(shelf))
    }
}

pub struct EntryFetch<'s> {
    fetch: TidFetch<'s>,
    arena: Arena,
}

impl<'s> EntryFetch<'s> {
    pub fn new(snapshot: &'s Snapshot) -> Result<Self> {
        let log = Private::Log.open(Lock::Read)?;
        Ok(Self { fetch: TidFetch::new(&log.table, View::Of(snapshot)), arena: Arena::new() })
    }

    #[inline]
    pub fn fetch(&mut self, place: EntryPlace) -> Result<Scanned<'_>> {
        crate::pg::check_for_interrupts();
        self.arena.reset();
        Ok(match self.fetch.fetch(place.tid) {
            Some(row) => Scanned::Entry(StoredEntry::read(row, &self.arena)?),
            None => Scanned::Dead(Some(place.position)),
        })
    }
}
