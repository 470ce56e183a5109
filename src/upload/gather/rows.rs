//! An upload's changes, grouped by row.
//!
//! An upload can hold millions of rows, so little is kept for each. Its changes stay where they
//! arrived, linked by their places, and are decoded again when the row's turn comes.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU32;
use std::rc::Rc;

use cloudsync_crdt::{
    BlockPosition, ColumnId, DevicePosition, LogKey, Name, Resent, TableId, clock_limit, is_alive,
};
use cloudsync_error::{Error, Result, required};
use cloudsync_host as host;
use cloudsync_pg::{Lock, Relation};
use cloudsync_wire::{BLOCK_SEPARATOR, Change, SENTINEL};
use hashbrown::HashTable;

use super::incoming::{Incoming, IncomingRow};
use super::mode::{KeyCasts, Mode, PartialUpload};
use super::received::{ChangeOffset, Received};
use crate::catalog::{Algorithm, Catalog};
use crate::device::RejectionId;
use crate::device::rejected_rows::RefusalReason;
use crate::log::pruned;
use crate::table::{Layout, RowKey};
use crate::upload::origin::Origin;
use crate::upload::sender::Sender;

/// By index into the upload's rows.
pub type RefusedRows = BTreeMap<usize, RefusalReason>;

/// Stands for a column that is no longer synced. Its change is kept only to be refused.
pub const UNSYNCED_COLUMN: ColumnId = ColumnId::MAX;

struct Link {
    offset: ChangeOffset,
    /// Zero for the sentinel.
    column: ColumnId,
    /// The index of the row's next change, or zero after its last.
    next: u32,
}

pub struct PackedRow {
    table: u32,
    /// The indexes of its first and last change.
    first: u32,
    last: u32,
    /// The index of the change at which the row is written: its first, or its last that takes or
    /// frees a unique value.
    pub turn: u32,
    /// The number of its key among the respelled ones, from 1. `None` if its first change has the
    /// canonical key.
    respelled: Option<NonZeroU32>,
    pub cl: i64,
    /// Whether its changes spell its key in more than one way.
    pub has_several_spellings: bool,
}

impl PackedRow {
    pub fn table(&self) -> usize {
        self.table as usize
    }
}

/// Some of a row's changes, which one statement writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RowWrite {
    row: u32,
    /// The indexes of its first and last change.
    first: u32,
    last: u32,
}

impl RowWrite {
    /// An index into the upload's rows.
    pub fn row(self) -> usize {
        self.row as usize
    }
}

pub struct Upload<'p> {
    pub tables: Vec<(Relation, Rc<Layout>)>,
    /// For each of those, as it was before any history was read.
    pub floors: Vec<i64>,
    /// In the order of their first changes.
    pub rows: Vec<PackedRow>,
    pub origin: Origin,
    pub sender: Sender,
    pub mode: Mode,
    pub key_casts: KeyCasts,
    /// The rows that are refused before anything is written, as when a key does not fit its table's.
    pub refused: RefusedRows,
    /// Those that the role may not write at all, by index into `tables`.
    pub read_only_tables: BTreeMap<usize, Error>,
    /// Those with a clock that is no ordinary one.
    pub rows_with_high_clocks: BTreeSet<usize>,
    /// Deletes of unknown rows that are beyond their user's limit, and are passed over.
    pub dropped_deletes: BTreeSet<usize>,
    /// The rows that are written, but for a column that is no longer synced.
    pub partly_refused: RefusedRows,
    pub unsynced: Unsynced<'p>,
    /// The rejected rows that it tries again or overwrites. Their earlier changes have had no effect.
    pub retried: BTreeSet<RejectionId>,
    pub catalog: Rc<Catalog>,
    changes: Changes<'p>,
    /// Indexes into `rows`, by table and canonical key.
    by_key: HashTable<u32>,
    hasher: RandomState,
}

/// What is left of the changes to tables and columns that are no longer synced.
#[derive(Default)]
pub struct Unsynced<'p> {
    /// Their names, for a sender that cannot be told of a refusal.
    pub skipped: BTreeSet<String>,
    /// For any other, the changes to such tables.
    pub changes: Vec<(TableId, Change<'p>)>,
}

/// The changes, and what it takes to find a row's key among them.
struct Changes<'p> {
    received: Received<'p>,
    links: Vec<Link>,
    /// The canonical keys that differ from what was sent, end to end, and where each ends.
    respelled_keys: Vec<u8>,
    respelled_ends: Vec<usize>,
}

impl<'p> Changes<'p> {
    fn at(&self, link: &Link) -> Change<'p> {
        self.received.at(link.offset).expect("the change has been decoded before")
    }

    fn table_and_key(&self, row: &PackedRow) -> (usize, &[u8]) {
        let key = match row.respelled {
            Some(number) => {
                let number = number.get() as usize;
                &self.respelled_keys[self.respelled_ends[number - 1]..self.respelled_ends[number]]
            }
            None => {
                let offset = self.links[row.first as usize].offset;
                self.received.key_at(offset).expect("the change has been decoded before")
            }
        };
        (row.table(), key)
    }

    fn keep_respelled(&mut self, key: &[u8]) -> Option<NonZeroU32> {
        host::append(&mut self.respelled_keys, key);
        host::push(&mut self.respelled_ends, self.respelled_keys.len());
        NonZeroU32::new(self.respelled_ends.len() as u32 - 1)
    }
}

/// A grow-only table has none, since its rows have one life.
pub(super) fn floor_of(layout: &Layout) -> Result<i64> {
    if layout.table.algorithm == Algorithm::Gos { Ok(0) } else { pruned::floor_of(layout.table.id) }
}

fn causal_length(layout: &Layout, change: &Change) -> i64 {
    if layout.table.algorithm == Algorithm::Gos { 1 } else { change.cl }
}

impl<'p> Upload<'p> {
    pub fn new(
        received: Received<'p>,
        sender: Sender,
        mode: Mode,
        key_casts: KeyCasts,
    ) -> Result<Self> {
        Ok(Self {
            tables: Vec::new(),
            floors: Vec::new(),
            rows: Vec::new(),
            origin: Origin::default(),
            sender,
            mode,
            key_casts,
            refused: BTreeMap::new(),
            read_only_tables: BTreeMap::new(),
            rows_with_high_clocks: BTreeSet::new(),
            dropped_deletes: BTreeSet::new(),
            partly_refused: BTreeMap::new(),
            unsynced: Unsynced::default(),
            retried: BTreeSet::new(),
            catalog: Catalog::cached()?,
            changes: Changes {
                received,
                links: host::with_capacity(received.count()),
                respelled_keys: Vec::new(),
                respelled_ends: vec![0],
            },
            by_key: HashTable::new(),
            hasher: RandomState::new(),
        })
    }

    /// Fails if a history that the upload has found missing may have been pruned since it read the floors.
    pub fn check_floors(&self) -> Result<()> {
        for ((_, layout), &floor) in self.tables.iter().zip(&self.floors) {
            if floor_of(layout)? != floor {
                return Err(Error::retry("the log has been pruned during this upload"));
            }
        }
        Ok(())
    }

    pub fn is_partial(&self) -> bool {
        self.partial().is_some()
    }

    pub fn partial(&self) -> Option<&PartialUpload> {
        match &self.mode {
            Mode::Partial(partial) => Some(partial),
            Mode::AllOrNothing => None,
        }
    }

    /// The lock that the upload takes on a table's partitions.
    pub fn lock_on(&self, table: usize) -> Lock {
        if self.read_only_tables.contains_key(&table) {
            Lock::AccessShare
        } else {
            Lock::RowExclusive
        }
    }

    pub fn find_row(&self, table: usize, canonical_key: &[u8]) -> Option<usize> {
        let sought = (table, canonical_key);
        let is_it = |&row: &u32| self.changes.table_and_key(&self.rows[row as usize]) == sought;
        self.by_key.find(self.hasher.hash_one(sought), is_it).map(|&row| row as usize)
    }

    /// A new row's first change, which spells its key as `sent_key`, must be added next.
    pub fn find_or_add_row(
        &mut self,
        table: usize,
        canonical_key: &[u8],
        sent_key: &[u8],
    ) -> usize {
        let Self { rows, by_key, hasher, changes, .. } = self;
        let key_of = |row: u32| changes.table_and_key(&rows[row as usize]);
        let hash_of = |&row: &u32| hasher.hash_one(key_of(row));
        if by_key.len() == by_key.capacity() {
            // Growing in place would read the keys in the order of their hashes, and miss the cache for each.
            *by_key = HashTable::new();
            let capacity = 2 * rows.len() + 1;
            if by_key.try_reserve(capacity, hash_of).is_err() {
                host::out_of_memory(capacity * size_of::<u32>());
            }
            for row in 0..rows.len() as u32 {
                by_key.insert_unique(hash_of(&row), row, hash_of);
            }
        }
        let sought = (table, canonical_key);
        let entry = by_key.entry(hasher.hash_one(sought), |&row| key_of(row) == sought, hash_of);
        let row = *entry.or_insert(rows.len() as u32).get() as usize;
        if row == rows.len() {
            let is_as_sent = canonical_key == sent_key;
            let respelled = if is_as_sent { None } else { changes.keep_respelled(canonical_key) };
            let first = changes.links.len() as u32;
            let table = table as u32;
            host::push(
                rows,
                PackedRow {
                    table,
                    first,
                    last: first,
                    turn: first,
                    respelled,
                    cl: 0,
                    has_several_spellings: false,
                },
            );
        }
        row
    }

    /// Frees what [`find_row`](Self::find_row) needs, which finds nothing afterwards.
    pub fn forget_keys(&mut self) {
        self.by_key = HashTable::new();
    }

    /// `column` is the one that the change names, or `None` for the sentinel.
    pub fn add_change(
        &mut self,
        row: usize,
        offset: ChangeOffset,
        change: &Change,
        column: Option<ColumnId>,
        may_have_other_spelling: bool,
    ) {
        if !clock_limit::is_ordinary(change.cl.max(change.col_version)) {
            self.rows_with_high_clocks.insert(row);
        }
        let row = &mut self.rows[row];
        let layout = &self.tables[row.table()].1;
        let index = self.changes.links.len() as u32;
        host::push(&mut self.changes.links, Link { offset, column: column.unwrap_or(0), next: 0 });
        if row.first != index {
            let last = &self.changes.links[row.last as usize];
            row.has_several_spellings |=
                may_have_other_spelling && self.changes.at(last).key != change.key;
            self.changes.links[row.last as usize].next = index;
        }
        let named = column.and_then(|id| layout.index_of(id));
        if named.is_none_or(|named| layout.columns[named].is_constrained) {
            row.turn = index;
        }
        row.last = index;
        row.cl = row.cl.max(causal_length(layout, change));
    }

    pub fn whole_row(&self, index: usize) -> RowWrite {
        let PackedRow { first, last, .. } = self.rows[index];
        RowWrite { row: index as u32, first, last }
    }

    /// Each run of changes to one row, in the payload's order. As far as the payload shows it, that
    /// is the order in which the device wrote.
    pub fn edits(&self) -> Vec<RowWrite> {
        let mut edits = Vec::new();
        for (row, packed) in (0..).zip(&self.rows) {
            cloudsync_pg::check_for_interrupts();
            let mut edit = RowWrite { row, first: packed.first, last: packed.first };
            while edit.last != packed.last {
                let next = self.changes.links[edit.last as usize].next;
                if next != edit.last + 1 {
                    host::push(&mut edits, edit);
                    edit.first = next;
                }
                edit.last = next;
            }
            host::push(&mut edits, edit);
        }
        edits.sort_unstable_by_key(|edit| edit.first);
        edits
    }

    fn links_of(&self, row: usize) -> impl Iterator<Item = &Link> {
        let links = &self.changes.links;
        let next = |link: &&Link| (link.next != 0).then(|| &links[link.next as usize]);
        std::iter::successors(Some(&links[self.rows[row].first as usize]), next)
    }

    /// The column that each of a row's changes names. It is zero for the sentinel.
    pub fn columns_of(&self, row: usize) -> impl Iterator<Item = ColumnId> {
        self.links_of(row).map(|link| link.column)
    }

    /// A row's changes as they arrived.
    pub fn changes_of(&self, row: usize) -> impl Iterator<Item = Change<'p>> {
        self.links_of(row).map(|link| self.changes.at(link))
    }

    pub fn last_change_of(&self, row: usize) -> Change<'p> {
        self.changes.at(&self.changes.links[self.rows[row].last as usize])
    }

    pub fn log_key(&self, row: usize) -> LogKey {
        let (table, canonical) = self.changes.table_and_key(&self.rows[row]);
        LogKey::new(self.tables[table].1.table.id, canonical)
    }

    pub fn canonical_key(&self, row: usize) -> &[u8] {
        self.changes.table_and_key(&self.rows[row]).1
    }

    pub fn unpack(&self, step: RowWrite) -> Result<IncomingRow<'p>> {
        let row = &self.rows[step.row()];
        let (table, canonical) = self.changes.table_and_key(row);
        let layout = &self.tables[table].1;
        let mut first_key = None;
        let mut changes = Vec::with_capacity(layout.columns.len());
        let mut index = step.first;
        let (mut inserted_at, mut is_resent) = (None, false);
        loop {
            cloudsync_pg::check_for_interrupts();
            let link = &self.changes.links[index as usize];
            let change = self.changes.received.at(link.offset)?;
            first_key.get_or_insert(change.key);
            if causal_length(layout, &change) == row.cl && link.column != UNSYNCED_COLUMN {
                let resent = Resent::of(&change).filter(|_| self.is_partial());
                is_resent |= resent.is_some();
                if is_from_an_insert(&change) && resent != Some(Resent::Filler) {
                    inserted_at = inserted_at.max(Some(DevicePosition::of(&change)));
                }
                let stands_for_its_row = link.column == 0
                    && is_alive(change.cl)
                    && !change.column.eq_ignore_ascii_case(SENTINEL.as_bytes());
                let incoming = Incoming {
                    name: name_of(link.column, &change)?,
                    value: change.value,
                    version: if stands_for_its_row { row.cl } else { change.col_version },
                    author: self.catalog.author(change.site),
                    is_filler: resent == Some(Resent::Filler),
                };
                host::push(&mut changes, incoming);
            }
            if index == step.last {
                break;
            }
            index = link.next;
        }
        let key = RowKey {
            log_key: LogKey::new(layout.table.id, canonical),
            canonical: host::copy(canonical),
        };
        let spelled = self.changes.received.spelling(required(first_key)?)?;
        let is_retried = !self.retried.is_empty()
            && self
                .partial()
                .is_some_and(|it| self.retried.contains(&it.device.rejection_id(&key.log_key)));
        let is_new_insert = self
            .partial()
            .zip(inserted_at)
            .is_some_and(|(partial, position)| position > partial.acknowledged || is_retried);
        let intact =
            |it: &PartialUpload| if is_retried { it.intact_for_retries } else { it.intact };
        let is_partial = self.is_partial();
        Ok(IncomingRow {
            index: step.row(),
            table,
            key,
            spelled,
            cl: row.cl,
            is_new_insert,
            is_partial,
            resent_since: self.partial().filter(|_| is_resent).map(intact),
            floor: self.floors[table],
            changes,
        })
    }
}

/// Only an insert writes a live sentinel or version 1, or leaves a column of a first life at version 0.
pub fn is_from_an_insert(change: &Change) -> bool {
    let is_first_write = change.col_version == 1 || (change.col_version, change.cl) == (0, 1);
    let is_whole_column = || !change.column.contains(&BLOCK_SEPARATOR);
    is_alive(change.cl)
        && (is_first_write && is_whole_column() || change.column == SENTINEL.as_bytes())
}

/// For a change whose name has been checked.
fn name_of(column: ColumnId, change: &Change) -> Result<Name> {
    if column == 0 {
        return Ok(Name::Sentinel);
    }
    match change.column.splitn(2, |&byte| byte == BLOCK_SEPARATOR).nth(1) {
        Some(position) => Ok(Name::Block(column, required(BlockPosition::parse(position))?)),
        None => Ok(Name::Column(column)),
    }
}
