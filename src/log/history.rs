//! Reads and writes the history of one row.
//!
//! A live row's history is guarded by the lock on that row. Where there is no row to lock, writers
//! meet in the log itself: on the entries that both replace, or on slot 0 of a new history. A trigger that
//! loses reloads the history. An upload that loses has already written the table, so it rolls back and starts
//! again. A lock for each key would exhaust the lock table on large uploads.

use std::ops::RangeInclusive;

use cloudsync_crdt::{
    Bucket, ColumnId, Hint, History, LogKey, Name, NewEntry, Position, RowBuckets, RowLocation,
    TableId, is_alive,
};
use cloudsync_error::{Error, Result};
use cloudsync_pg::{
    Compare, Conflict, Found, IndexScan, MemoryContext, ScanSnapshot, Snapshot, Tid, TransactionId,
    TypedDatum, Wait, xact,
};

use super::scan::{Part, for_each_of_key};
use super::{StoredEntry, own_versions};
use crate::store::{LogRow, Private, PrivateTable, PrivateWriter, Stored};
use crate::typed::LazyBytes;

/// A row's history, and where its entries were when it was loaded.
#[derive(Default)]
pub struct RowLog {
    pub history: History,
    entries: Vec<Found>,
    /// Whether this transaction has stored any of them.
    pub has_own_entry: bool,
    /// That of all its entries.
    pub(super) buckets: RowBuckets,
    /// The control data that its tombstone had, with its buckets, if other data has taken its place.
    pub(super) replaced_control: Option<(Vec<u8>, RowBuckets)>,
}

impl RowLog {
    /// Moves the history to its row's present buckets. A tombstone without control data is for everybody.
    fn follow_row(&mut self, row: Option<RowLocation>) {
        if is_alive(self.history.cl()) {
            if let Some(control) = self.history.control.take() {
                self.replaced_control = Some((control, self.buckets));
            }
            self.move_to(row.map_or(self.buckets, |row| row.buckets));
        } else if self.history.control.is_none() {
            self.move_to(RowBuckets::default());
        }
    }

    pub(super) fn move_to(&mut self, buckets: RowBuckets) {
        if buckets != self.buckets {
            self.buckets = buckets;
            self.history.claim();
        }
    }
}

/// What a writer expects the log to have on a key. A wrong guess costs only time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    /// The first try skips the load. It must add an entry, whose slot then shows any history.
    NoHistory,
    Anything,
}

/// An entry that may stand in a writer's way.
struct Rival {
    tid: Tid,
    writer: TransactionId,
}

pub struct Log {
    /// Opened at the first load. An insert of a new key needs none.
    by_key: Option<IndexScan<'static>>,
    memory: MemoryContext,
    writer: PrivateWriter,
    table: PrivateTable,
}

#[inline]
fn to_row<'a>(key: &'a LogKey, entry: &'a NewEntry, buckets: &RowBuckets) -> LogRow<'a> {
    cloudsync_pg::check_for_interrupts();
    let texts = &entry.packed.texts;
    let [scope_1, scope_2, scope_3, scope_4] = buckets.map(|bucket| bucket.map(|bucket| bucket.0));
    LogRow {
        last_position: entry.position.0,
        slot: entry.slot,
        key: key.as_bytes(),
        clocks: &entry.packed.clocks,
        texts: (!texts.is_empty()).then_some(LazyBytes::New(texts)),
        scope_1,
        scope_2,
        scope_3,
        scope_4,
    }
}

impl Log {
    #[inline]
    pub fn open() -> Result<Self> {
        let table = Private::Log.write()?;
        Ok(Self { by_key: None, memory: MemoryContext::new(), writer: table.writer(), table })
    }

    /// What is committed now, under any isolation level, with this transaction's own writes.
    pub fn load(&mut self, key: &LogKey) -> Result<RowLog> {
        let open_scan = || self.table.scan(ScanSnapshot::Latest, &[("key", Compare::Equal)]);
        let scan = self.by_key.get_or_insert_with(open_scan);
        let mut row_log = RowLog::default();
        self.memory.reset();
        scan.seek(&[TypedDatum::from_bytes(key.as_bytes(), &self.memory)]);
        while let Some(row) = scan.next_row() {
            let columns = LogRow::of(row, &self.memory)?;
            let buckets = [columns.scope_1, columns.scope_2, columns.scope_3, columns.scope_4];
            row_log.buckets = buckets.map(|bucket| bucket.map(Bucket));
            let stored = StoredEntry::new(columns, &self.memory)?;
            row_log.history.load(stored.slot, &stored.entry, stored.texts())?;
            row_log.has_own_entry |= xact::is_own(row.inserter());
            cloudsync_host::push(&mut row_log.entries, row.found());
        }
        Ok(row_log)
    }

    /// Stores what has happened to a history. After a conflict nothing has been written, the other
    /// writer has ended, and the history must be loaded again. `row` must be given whenever the row
    /// has been written, or readers could look for its entries under values that it no longer has.
    pub fn save(
        &mut self,
        key: &LogKey,
        row_log: &mut RowLog,
        row: Option<RowLocation>,
    ) -> Result<Result<(), Conflict>> {
        row_log.follow_row(row);
        let outcome = self.store(key, row_log, row.map(|row| row.hint))?;
        if outcome.is_ok()
            && let Some((control, buckets)) = row_log.replaced_control.take()
        {
            self.keep_as_move_out(key, &control, buckets)?;
        }
        Ok(outcome)
    }

    #[inline]
    pub(super) fn store(
        &mut self,
        key: &LogKey,
        row_log: &RowLog,
        hint: Option<Hint>,
    ) -> Result<Result<(), Conflict>> {
        self.memory.reset();
        let buckets = &row_log.buckets;
        let mut first_reserved = None;
        let plan = row_log.history.plan(hint, |count| {
            let first = own_versions::reserve(count)?;
            first_reserved.get_or_insert(first);
            Ok::<_, Error>(first)
        })?;

        // Two writers of one history meet at its first entry, so only the first write can conflict.
        let mut additions = plan.add.iter();
        if row_log.entries.is_empty()
            && let Some(first) = additions.next()
            && self.insert_first(key, first, buckets).is_err()
        {
            return self.give_way(key, first_reserved);
        }
        for (number, (index, replacement)) in plan.replace.iter().enumerate() {
            let found = row_log.entries[*index];
            let outcome = match replacement {
                Some(entry) => self.writer.update(found, to_row(key, entry, buckets), &self.memory),
                None => self.writer.delete(found, Wait::Yes),
            };
            match outcome {
                Ok(()) => {}
                Err(Conflict) if number == 0 => return self.give_way(key, first_reserved),
                Err(Conflict) => {
                    return Err(Error::retry("another transaction is changing this row"));
                }
            }
        }
        for entry in additions {
            self.writer.insert(to_row(key, entry, buckets), &self.memory);
        }
        Ok(Ok(()))
    }

    /// Takes back this transaction's delete of a row that is there again. The history that the row had before
    /// the transaction returns to its old positions, so no device is sent anything. It leaves out the clocks
    /// that are not `wanted`, and with `as_move_out` still has those hear of the delete whom it was for.
    pub fn take_back_delete(
        &mut self,
        key: &LogKey,
        row: RowLocation,
        as_move_out: bool,
        wanted: impl FnMut(&Name) -> bool,
    ) -> Result<()> {
        let tombstone = self.load(key)?;
        let (mut history, mut loaded) = (History::default(), Ok(()));
        for_each_of_key(&Snapshot::latest().without_own_writes(), key, |stored| {
            loaded = loaded.and(history.load(stored.slot, &stored.entry, stored.texts()));
        })?;
        loaded?;
        history.retain(wanted);
        history.claim();
        self.forget(key)?;
        let plan = history.plan(Some(row.hint), own_versions::reserve)?;
        for entry in plan.replace.iter().filter_map(|(_, entry)| entry.as_ref()) {
            self.writer.insert(to_row(key, entry, &row.buckets), &self.memory);
        }
        match tombstone.history.control.filter(|_| as_move_out) {
            Some(control) => self.keep_as_move_out(key, &control, tombstone.buckets),
            None => Ok(()),
        }
    }

    /// Stores the history of a row that this database has just created, as [`save`](Self::save) would.
    /// It is a conflict if the key has a history.
    #[inline]
    pub fn start(
        &mut self,
        key: &LogKey,
        columns: impl ExactSizeIterator<Item = ColumnId> + Clone,
        row: RowLocation,
    ) -> Result<Result<(), Conflict>> {
        self.memory.reset();
        let first = own_versions::reserve(columns.len())?;
        let entry = NewEntry::of_new_row(columns, first, row.hint);
        match self.insert_first(key, &entry, &row.buckets) {
            Ok(()) => Ok(Ok(())),
            Err(Conflict) => self.give_way(key, Some(first)),
        }
    }

    /// Inserts slot 0 of a new history.
    #[inline]
    fn insert_first(
        &self,
        key: &LogKey,
        entry: &NewEntry,
        buckets: &RowBuckets,
    ) -> Result<(), Conflict> {
        // The index also counts an entry that a writer has withdrawn after losing this same race.
        let is_taken = |ours| self.rivals(key).iter().any(|rival| rival.tid != ours);
        self.writer.insert_new(to_row(key, entry, buckets), &self.memory, is_taken)
    }

    /// After a conflict, hands back the positions from `reserved` on and waits for the other writer.
    #[cold]
    fn give_way(&self, key: &LogKey, reserved: Option<Position>) -> Result<Result<(), Conflict>> {
        if let Some(first) = reserved {
            own_versions::release_from(first);
        }
        for Rival { writer, .. } in self.rivals(key) {
            if !xact::is_own(writer) && xact::is_running(writer) {
                xact::wait_for(writer);
            }
        }
        Ok(Err(Conflict))
    }

    /// A key's entries, uncommitted ones too.
    #[cold]
    fn rivals(&self, key: &LogKey) -> Vec<Rival> {
        let mut rivals = Vec::new();
        let mut rows =
            self.table.between(ScanSnapshot::LatestOrPending, "key", [key.as_bytes(); 2]);
        while let Some((row, _)) = rows.next_row() {
            if !row.is_withdrawn() {
                rivals.push(Rival { tid: row.tid(), writer: row.inserter() });
            }
        }
        rivals
    }

    /// Loads, changes and saves a history, starting over until no other writer is in the way.
    #[inline]
    pub fn change(
        &mut self,
        key: &LogKey,
        row: Option<RowLocation>,
        expect: Expect,
        mut change: impl FnMut(&mut History) -> Result<()>,
    ) -> Result<()> {
        self.change_row_log(key, row, expect, |row_log| change(&mut row_log.history))
    }

    /// The same, for a change that may give a tombstone its control data.
    #[inline]
    pub fn change_row_log(
        &mut self,
        key: &LogKey,
        row: Option<RowLocation>,
        mut expect: Expect,
        mut change: impl FnMut(&mut RowLog) -> Result<()>,
    ) -> Result<()> {
        loop {
            let mut row_log = match std::mem::replace(&mut expect, Expect::Anything) {
                Expect::NoHistory => RowLog::default(),
                Expect::Anything => self.load(key)?,
            };
            change(&mut row_log)?;
            if self.save(key, &mut row_log, row)?.is_ok() {
                return Ok(());
            }
        }
    }

    /// Visits the key of each of a table's histories once, in flat memory. `visit` may change them.
    pub fn for_each_key(
        &mut self,
        table: TableId,
        visit: impl FnMut(&mut Self, &LogKey) -> Result<()>,
    ) -> Result<()> {
        self.for_each_key_between(LogKey::table_bounds(table), visit)
    }

    pub fn has_history_of(&self, table: TableId) -> bool {
        self.count_entries_of(table, 1) > 0
    }

    /// It counts no further than `enough`.
    pub fn count_entries_of(&self, table: TableId, enough: usize) -> usize {
        let (start, end) = LogKey::table_bounds(table);
        let mut rows =
            self.table.between(ScanSnapshot::Latest, "key", [start.as_bytes(), end.as_bytes()]);
        (0..enough).take_while(|_| rows.next_row().is_some()).count()
    }

    /// The first thousand or so. Both bounds are exclusive.
    pub fn keys_between(&self, after: &LogKey, end: &LogKey) -> Result<Vec<LogKey>> {
        const BATCH: usize = 1024;
        // No key lies between `after` and this.
        let first = [after.as_bytes(), &[0]].concat();
        let mut rows = self.table.between(ScanSnapshot::Latest, "key", [&first, end.as_bytes()]);
        let mut keys = Vec::new();
        while let Some((row, _)) = rows.next_as::<LogRow>()?.filter(|_| keys.len() < BATCH) {
            keys.push(LogKey::from_bytes(row.key));
        }
        keys.dedup();
        Ok(keys)
    }

    pub fn for_each_key_between(
        &mut self,
        (mut after, end): (LogKey, LogKey),
        mut visit: impl FnMut(&mut Self, &LogKey) -> Result<()>,
    ) -> Result<()> {
        loop {
            let mut keys = self.keys_between(&after, &end)?;
            keys.iter().try_for_each(|key| visit(self, key))?;
            match keys.pop() {
                Some(last) => after = last,
                None => return Ok(()),
            }
        }
    }

    /// Visits the committed entries at those positions until `visit` returns false. That is given a way to
    /// delete the entry, which fails if another transaction is changing it.
    pub fn visit_to_remove(
        &self,
        part: Part,
        positions: RangeInclusive<Position>,
        mut visit: impl FnMut(&StoredEntry, &dyn Fn() -> bool) -> Result<bool>,
    ) -> Result<()> {
        let snapshot = Snapshot::latest();
        let (mut scan, mut memory) = (part.scan(&snapshot)?, MemoryContext::new());
        scan.seek(&[positions.start(), positions.end()].map(|bound| TypedDatum::from_i64(bound.0)));
        while let Some(row) = scan.next_row() {
            memory.reset();
            let remove = || self.writer.delete(row.found(), Wait::No).is_ok();
            if !visit(&StoredEntry::read(row, &memory)?, &remove)? {
                break;
            }
        }
        Ok(())
    }

    /// Stores an entry as it is and for everybody, in a history that no other transaction can be writing.
    pub fn import(&mut self, key: &LogKey, entry: &NewEntry) {
        self.memory.reset();
        self.writer.insert(to_row(key, entry, &RowBuckets::default()), &self.memory);
    }
}
