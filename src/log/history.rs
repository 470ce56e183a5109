//! Reads and writes the history of one row.
//!
//! A live row's history is guarded by the lock on that row. Where there is no row to lock, writers
//! meet in the log itself: on the entries that both replace, or on slot 0 of a new history.

use cloudsync_crdt::{ColumnId, Hint, History, LogKey, NewEntry, Position, TableId};

use super::{KEY, SLOT, StoredEntry, own_versions};
use crate::error::{Error, Result};
use crate::pg::catalogs::relation::Lock;
use crate::pg::runtime::memory::Arena;
use crate::pg::storage::heap::{Conflict, Found, Wait, Writer};
use crate::pg::storage::row::Tid;
use crate::pg::storage::scan::{Compare, IndexScan};
use crate::pg::storage::snapshot::View;
use crate::pg::storage::xact::{self, TransactionId};
use crate::pg::values::field::Field;
use crate::store::{Private, PrivateTable, required};

/// A row's history, and where its entries were when it was loaded.
#[derive(Default)]
pub struct RowLog {
    pub history: History,
    entries: Vec<Found>,
}

/// What a writer expects the log to have on a key. A wrong guess costs only time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    /// The first try skips the load. It must add an entry, whose slot then shows any history.
    NoHistory,
    Anything,
}

pub struct Log {
    /// Opened at the first load. An insert of a new key needs none.
    by_key: Option<IndexScan<'static>>,
    arena: Arena,
    writer: Writer<5>,
    table: PrivateTable,
}

fn to_row<'a>(key: &LogKey, entry: &NewEntry, arena: &'a Arena) -> [Field<'a>; 5] {
    crate::pg::check_for_interrupts();
    let texts = &entry.packed.texts;
    [
        Field::from_i64(entry.position.0),
        Field::from_i32(entry.slot),
        Field::from_bytes(key.as_bytes(), arena),
        Field::from_bytes(&entry.packed.clocks, arena),
        if texts.is_empty() { Field::null() } else { Field::from_bytes(texts, arena) },
    ]
}

impl Log {
    #[inline]
    pub fn open() -> Result<Self> {
        let table = Private::Log.open(Lock::Write)?;
        Ok(Self { by_key: None, arena: Arena::new(), writer: table.writer(), table })
    }

    /// What is committed now, under any isolation level, with this transaction's own writes.
    pub fn load(&mut self, key: &LogKey) -> Result<RowLog> {
        let scan = match &mut self.by_key {
            Some(scan) => scan,
            none => none.insert(self.table.scan(KEY, View::Latest, &[(0, Compare::Equal)])?),
        };
        let mut row_log = RowLog::default();
        self.arena.reset();
        scan.seek(&[Field::from_bytes(key.as_bytes(), &self.arena)]);
        while let Some(row) = scan.next_row() {
            let stored = StoredEntry::read(row, &self.arena)?;
            row_log.history.load(required(row.get(SLOT).i32())?, &stored.entry, stored.texts())?;
            cloudsync_host::push(&mut row_log.entries, row.found());
        }
        Ok(row_log)
    }

    /// Stores what has happened to a history. After a conflict nothing has been written, the other
    /// writer has ended, and the history must be loaded again.
    pub fn save(
        &mut self,
        key: &LogKey,
        row_log: &RowLog,
        hint: Option<Hint>,
    ) -> Result<Result<(), Conflict>> {
        self.arena.reset();
        let mut first_reserved = None;
        let plan = row_log.history.plan(hint, |count| {
            own_versions::reserve(count).inspect(|&first| _ = first_reserved.get_or_insert(first))
        })?;
        let Self { writer, arena, .. } = &*self;
        let mut additions = plan.add.iter().map(|entry| to_row(key, entry, arena));
        // In the order of slots, so that two writers meet at the first.
        let mut outcomes = plan.replace.iter().map(|(index, replacement)| match replacement {
            Some(entry) => writer.update(row_log.entries[*index], to_row(key, entry, arena)),
            None => writer.delete(row_log.entries[*index], Wait::Yes),
        });
        let first = match row_log.entries.is_empty() {
            true => additions.next().map(|row| self.insert_first(key, row)),
            false => outcomes.next(),
        };
        if first == Some(Err(Conflict)) {
            return self.give_way(key, first_reserved);
        }
        outcomes
            .collect::<Result<(), _>>()
            .map_err(|Conflict| Error::retry("another transaction is changing this row"))?;
        additions.for_each(|row| writer.insert(row));
        Ok(Ok(()))
    }

    /// Stores the history of a row that this database has just created, as [`save`](Self::save) would.
    /// It is a conflict if the key has a history.
    #[inline]
    pub fn start(
        &mut self,
        key: &LogKey,
        columns: impl ExactSizeIterator<Item = ColumnId> + Clone,
        hint: Hint,
    ) -> Result<Result<(), Conflict>> {
        self.arena.reset();
        let first = own_versions::reserve(columns.len())?;
        let entry = NewEntry::of_new_row(columns, first, hint);
        match self.insert_first(key, to_row(key, &entry, &self.arena)) {
            Ok(()) => Ok(Ok(())),
            Err(Conflict) => self.give_way(key, Some(first)),
        }
    }

    #[inline]
    fn insert_first(&self, key: &LogKey, row: [Field; 5]) -> Result<(), Conflict> {
        // A writer that lost the race has withdrawn its entry, which the index still counts.
        self.writer.insert_new(row, |ours| {
            self.rivals(key).map_or(true, |rivals| rivals.iter().any(|&(tid, _)| tid != ours))
        })
    }

    /// After a conflict, hands back the positions from `reserved` on and waits for the other writer.
    #[cold]
    fn give_way(&self, key: &LogKey, reserved: Option<Position>) -> Result<Result<(), Conflict>> {
        reserved.inspect(|&first| own_versions::release_from(first));
        let writers = self.rivals(key)?.into_iter().map(|(_, writer)| writer);
        writers
            .filter(|&writer| !xact::is_own(writer) && xact::is_running(writer))
            .for_each(xact::wait_for);
        Ok(Err(Conflict))
    }

    /// A key's entries, uncommitted ones too, and who wrote each.
    #[cold]
    fn rivals(&self, key: &LogKey) -> Result<Vec<(Tid, TransactionId)>> {
        let (mut scan, mut rivals) =
            (self.table.scan(KEY, View::LatestOrPending, &[(0, Compare::Equal)])?, Vec::new());
        scan.seek(&[Field::from_bytes(key.as_bytes(), &self.arena)]);
        while let Some(row) = scan.next_row() {
            rivals.extend((!row.is_withdrawn()).then(|| (row.tid(), row.inserter())));
        }
        Ok(rivals)
    }

    /// Loads, changes and saves a history, starting over until no other writer is in the way.
    #[inline]
    pub fn change(
        &mut self,
        key: &LogKey,
        hint: Option<Hint>,
        mut expect: Expect,
        mut change: impl FnMut(&mut History) -> Result<()>,
    ) -> Result<()> {
        loop {
            let mut row_log = match std::mem::replace(&mut expect, Expect::Anything) {
                Expect::NoHistory => RowLog::default(),
                Expect::Anything => self.load(key)?,
            };
            change(&mut row_log.history)?;
            if self.save(key, &row_log, hint)?.is_ok() {
                return Ok(());
            }
        }
    }

    /// Visits the key of each of a table's histories once, in flat memory. `visit` may change them.
    pub fn for_each_key(
        &mut self,
        table: TableId,
        mut visit: impl FnMut(&mut Self, &LogKey) -> Result<()>,
    ) -> Result<()> {
        const BATCH: usize = 1024;
        let (mut after, end) = LogKey::table_bounds(table);
        let mut arena = Arena::new();
        loop {
            arena.reset();
            let mut scan =
                self.table.scan(KEY, View::Latest, &[(0, Compare::Above), (0, Compare::Below)])?;
            scan.seek(&[&after, &end].map(|bound| Field::from_bytes(bound.as_bytes(), &arena)));
            let mut keys = Vec::new();
            while let Some(row) = scan.next_row().filter(|_| keys.len() < BATCH) {
                keys.push(LogKey::from_bytes(required(row.get(KEY).bytes(&arena))?));
            }
            drop(scan);
            keys.dedup();
            keys.iter().try_for_each(|key| visit(self, key))?;
            match keys.pop() {
                Some(last) => after = last,
                None => return Ok(()),
            }
        }
    }

    /// Stores an entry as it is, for a history that no other transaction can be writing.
    pub fn import(&mut self, key: &LogKey, entry: &NewEntry) {
        self.arena.reset();
        self.writer.insert(to_row(key, entry, &self.arena));
    }
}
