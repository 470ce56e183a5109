//! An upload's changes, grouped by row.
//!
//! An upload can hold millions of rows, so little is kept for each. Its changes stay where they
//! arrived, linked by their places, and are decoded again when the row's turn comes.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU32;
use std::rc::Rc;

use cloudsync_crdt::{BlockPosition, ColumnId, LogKey, Name, clock_limit, is_alive};
use cloudsync_error::{Error, Result, required};
use cloudsync_host as host;
use cloudsync_pg::{Lock, MemoryContext, Relation, report};
use cloudsync_wire::payload::Payload;
use cloudsync_wire::{BLOCK_SEPARATOR, Change, SENTINEL, Value, WireError, key};
use hashbrown::HashTable;

use super::incoming::{Incoming, IncomingRow};
use crate::catalog::{Algorithm, Catalog, Generation};
use crate::device::rejected_rows::RefusalReason;
use crate::table::{Layout, RowKey};
use crate::upload::origin::Origin;
use crate::upload::sender::Sender;

/// The changes as they arrived.
#[derive(Clone, Copy)]
pub enum Received<'p> {
    Payload(&'p Payload<'p>),
    Changes(&'p [Change<'p>]),
}

/// An offset into a payload's body, which is under 1 GB, or an index into a list of changes.
pub type ChangeOffset = u32;

impl<'p> Received<'p> {
    fn count(self) -> usize {
        match self {
            Self::Payload(payload) => payload.rows() as usize,
            Self::Changes(changes) => changes.len(),
        }
    }

    pub fn for_each(
        self,
        mut visit: impl FnMut(ChangeOffset, Result<Change<'p>, WireError>) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Payload(payload) => {
                let mut changes = payload.changes();
                loop {
                    let offset = changes.offset() as ChangeOffset;
                    let Some(change) = changes.next() else { return Ok(()) };
                    visit(offset, change)?;
                }
            }
            Self::Changes(changes) => {
                (0..).zip(changes).try_for_each(|(offset, &change)| visit(offset, Ok(change)))
            }
        }
    }

    fn at(self, offset: ChangeOffset) -> Result<Change<'p>> {
        match self {
            Self::Payload(payload) => Ok(payload.change_at(offset as usize)?),
            Self::Changes(changes) => Ok(changes[offset as usize]),
        }
    }

    fn key_at(self, offset: ChangeOffset) -> Result<&'p [u8]> {
        match self {
            Self::Payload(payload) => Ok(payload.key_at(offset as usize)?),
            Self::Changes(changes) => Ok(changes[offset as usize].key),
        }
    }

    /// A change's key, as a payload of the present version would hold it.
    fn spelling(self, key: &'p [u8]) -> Result<Cow<'p, [u8]>> {
        match self {
            Self::Payload(payload) if payload.version() == 1 => {
                Ok(key::encode(&key::decode_from_payload(key, 1)?)?.into())
            }
            _ => Ok(key.into()),
        }
    }
}

/// What becomes of the rows that cannot take effect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The first one's error fails the upload.
    AllOrNothing,
    /// They are refused, and the others take effect. That needs a device with notices.
    Partial {
        /// That of the device's schema.
        generation: Generation,
        /// The last of the device's transactions in which an earlier upload has had a delete refused.
        refused_deletes: Option<i64>,
    },
}

/// By index into the upload's rows.
pub type RefusedRows = BTreeMap<usize, RefusalReason>;

/// What becomes of a key that does not fit its table's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyCasts {
    /// Its error ends the attempt.
    Unguarded,
    /// Its error is caught, which takes a subtransaction for each key.
    Guarded,
}

impl KeyCasts {
    pub fn cast(
        self,
        layout: &Layout,
        parts: &[Value],
        memory: &MemoryContext,
    ) -> Result<Result<RowKey>> {
        let cast =
            || Ok(layout.key_from_parts(layout.cast_key(parts, memory)?.into_iter(), memory));
        if self == Self::Unguarded {
            return cast().map(Ok);
        }
        match report::subtransaction(cast) {
            Err(error) if !error.cause().depends_on_the_row() => Err(error),
            outcome => Ok(outcome),
        }
    }
}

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
    /// The tables and columns that have been dropped since the sender's schema.
    pub skipped: BTreeSet<String>,
    pub catalog: Rc<Catalog>,
    changes: Changes<'p>,
    /// Indexes into `rows`, by table and canonical key.
    by_key: HashTable<u32>,
    hasher: RandomState,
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
            rows: Vec::new(),
            origin: Origin::default(),
            sender,
            mode,
            key_casts,
            refused: BTreeMap::new(),
            read_only_tables: BTreeMap::new(),
            rows_with_high_clocks: BTreeSet::new(),
            dropped_deletes: BTreeSet::new(),
            skipped: BTreeSet::new(),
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

    pub fn is_partial(&self) -> bool {
        self.mode != Mode::AllOrNothing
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
        if by_key.try_reserve(1, hash_of).is_err() {
            host::out_of_memory(2 * by_key.capacity() * size_of::<u32>());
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
                PackedRow { table, first, last: first, turn: first, respelled, cl: 0 },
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
    ) {
        if !clock_limit::is_ordinary(change.cl.max(change.col_version)) {
            self.rows_with_high_clocks.insert(row);
        }
        let row = &mut self.rows[row];
        let layout = &self.tables[row.table()].1;
        let index = self.changes.links.len() as u32;
        host::push(&mut self.changes.links, Link { offset, column: column.unwrap_or(0), next: 0 });
        if row.first != index {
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
        loop {
            cloudsync_pg::check_for_interrupts();
            let link = &self.changes.links[index as usize];
            let change = self.changes.received.at(link.offset)?;
            first_key.get_or_insert(change.key);
            if causal_length(layout, &change) == row.cl {
                let stands_for_its_row = link.column == 0
                    && is_alive(change.cl)
                    && !change.column.eq_ignore_ascii_case(SENTINEL.as_bytes());
                let incoming = Incoming {
                    name: name_of(link.column, &change)?,
                    value: change.value,
                    version: if stands_for_its_row { row.cl } else { change.col_version },
                    author: self.catalog.author(change.site),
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
        Ok(IncomingRow { index: step.row(), table, key, spelled, cl: row.cl, changes })
    }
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
