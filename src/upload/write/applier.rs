//! Takes an upload's rows in a given order, and gathers new ones into multi-row inserts.

use std::rc::Rc;

use cloudsync_crdt::{History, Verdict, is_alive};
use cloudsync_error::{Error, Result};
use cloudsync_pg::spi::{self, Spi, TriggerQueue};
use cloudsync_pg::{MemoryContext, Snapshot, xact};

use super::column_rules::Writing;
use super::decide::{Changed, RowMerge, judge};
use super::hold_back::{self, HeldBackRows};
use super::table_writer::{Merged, Shared, TableWriter};
use super::translations;
use crate::access::visibility::Visibility;
use crate::capture::exempt::AppliedWrites;
use crate::log::{Log, RowLog};
use crate::table::{Layout, Located, MAX_PINNING_TABLES, RowFinder};
use crate::upload::error_context::{ErrorContext, Running};
use crate::upload::gather::incoming::IncomingRow;
use crate::upload::gather::rows::{RowWrite, Upload};

const ROWS_PER_INSERT: usize = 64;
const MAX_PARAMETERS_PER_INSERT: usize = 1024;

/// How many rows the planner should expect a table's policies to be asked about.
const EXPECTED_POLICY_CHECKS: f64 = 100.0;

/// How an attempt trades speed for knowing which row an error is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Batching {
    /// New rows share INSERT statements, and lookups that will hardly find anything are skipped.
    Batched,
    /// Each row has its own statement, so that an error or a lost race is about that row.
    Unbatched,
}

/// What became of one try at applying a row.
#[derive(PartialEq, Eq)]
enum Try {
    Done,
    /// The table may have changed since the row was looked up, so the lookups must be repeated.
    LookAgain,
}

struct Table<'c> {
    writer: TableWriter<'c>,
    /// Finds rows before they are written, and holds on to their old values.
    finder: RowFinder<'static>,
    /// What the caller may read, worked out when a tie or a block first needs it. The inner `None`
    /// means that the caller may read nothing.
    visibility: Option<Option<Visibility>>,
}

struct Applier<'c, 'p> {
    upload: &'c Upload<'p>,
    batching: Batching,
    held_back: &'c mut HeldBackRows,
    tables: Vec<Table<'c>>,
    snapshot: &'c Snapshot,
    /// New rows that wait to be inserted together. They all write the same columns of one table.
    pending: Vec<Merged<'p>>,
    pending_table: usize,
    /// How many consecutive rows have had no history.
    new_in_a_row: usize,
    memory: MemoryContext,
}

/// Writes an upload's rows. After an error, the caller must roll back its subtransaction.
pub struct UploadWriter<'a, 'p> {
    pub upload: &'a Upload<'p>,
    pub context: &'a mut ErrorContext,
    pub held_back: HeldBackRows,
}

type WriteInto<'a> = &'a mut dyn FnMut(&[RowWrite], &TriggerQueue) -> Result<()>;

impl UploadWriter<'_, '_> {
    /// The AFTER triggers, and so the foreign key checks, run once all of the rows are written.
    pub fn as_one_statement(&mut self, writes: &[RowWrite], batching: Batching) -> Result<()> {
        self.with_applier(batching, |write| {
            spi::with_after_triggers_last(|queue| write(writes, queue))
        })
    }

    /// Each write's AFTER triggers run before the next write is taken from `writes`.
    pub fn as_separate_statements(
        &mut self,
        mut writes: impl Iterator<Item = RowWrite>,
    ) -> Result<()> {
        self.with_applier(Batching::Unbatched, |write| {
            writes.try_for_each(|one| spi::with_after_triggers_last(|queue| write(&[one], queue)))
        })
    }

    /// Runs `then` with the rows written and their AFTER triggers still to come, and undoes both.
    pub fn with_unchecked(
        &mut self,
        writes: &[RowWrite],
        then: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        spi::trial_without_after_triggers(|queue| {
            self.with_applier(Batching::Unbatched, |write| write(writes, queue))?;
            then(self)
        })
    }

    fn with_applier(
        &mut self,
        batching: Batching,
        work: impl FnOnce(WriteInto) -> Result<()>,
    ) -> Result<()> {
        let Self { upload, context, held_back } = self;
        let spi = Spi::connect();
        let snapshot = Snapshot::next();
        let applied = AppliedWrites::begin(upload.origin.author);
        let mut log = Log::open()?;
        let mut applier = Applier::new(upload, batching, held_back, &spi, &snapshot)?;
        work(&mut |writes, queue| {
            context.running = None;
            let mut shared = Shared { log: &mut log, context, applied: &applied, queue };
            for &write in writes.iter().filter(|it| !upload.dropped_deletes.contains(&it.row())) {
                let row = upload.unpack(write)?;
                while applier.try_row(&row, &mut shared)? == Try::LookAgain {}
            }
            applier.flush(&mut shared)?;
            shared.context.running = Some(Running::AfterTriggers);
            Ok(())
        })
    }
}

impl<'c, 'p> Applier<'c, 'p> {
    fn new(
        upload: &'c Upload<'p>,
        batching: Batching,
        held_back: &'c mut HeldBackRows,
        spi: &'c Spi,
        snapshot: &'c Snapshot,
    ) -> Result<Self> {
        let mut tables = Vec::new();
        for (index, (root, layout)) in upload.tables.iter().enumerate() {
            let lock = upload.lock_on(index);
            let writer = TableWriter::new(spi, root, layout, lock)?;
            let finder = RowFinder::of_latest(root, lock)?;
            tables.push(Table { writer, finder, visibility: None });
        }
        Ok(Self {
            upload,
            batching,
            held_back,
            tables,
            snapshot,
            pending: Vec::new(),
            pending_table: 0,
            new_in_a_row: 0,
            memory: MemoryContext::new(),
        })
    }

    fn layout(&self, table: usize) -> &'c Rc<Layout> {
        let (_, layout) = &self.upload.tables[table];
        layout
    }

    /// How many rows like the pending ones go into one INSERT.
    fn batch_size(&self) -> usize {
        if self.batching != Batching::Batched {
            return 1;
        }
        let written_columns = self.pending.first().map_or(0, |row| row.writes.len());
        let parameters_per_row = self.layout(self.pending_table).key.len() + written_columns;
        (MAX_PARAMETERS_PER_INSERT / parameters_per_row).clamp(1, ROWS_PER_INSERT)
    }

    /// Adds a new row to the pending ones, which are inserted first if they cannot share its statement.
    fn queue_insert(
        &mut self,
        table: usize,
        merged: Merged<'p>,
        shared: &mut Shared,
    ) -> Result<()> {
        let joins_pending = self.pending_table == table
            && self.pending.first().is_none_or(|first| first.columns().eq(merged.columns()));
        if !joins_pending {
            self.flush(shared)?;
        }
        self.pending_table = table;
        self.pending.push(merged);
        if self.pending.len() == self.batch_size() {
            self.flush(shared)?;
        }
        Ok(())
    }

    /// Inserts the pending rows.
    fn flush(&mut self, shared: &mut Shared) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        // A partial batch goes in row by row, since each size of statement needs a plan of its own.
        let size = if self.pending.len() == self.batch_size() { self.pending.len() } else { 1 };
        let writer = &mut self.tables[self.pending_table].writer;
        for rows in self.pending.chunks_mut(size) {
            writer.insert(rows, shared)?;
        }
        self.pending.clear();
        if self.upload.tables.len() > MAX_PINNING_TABLES {
            writer.release_pins();
        }
        Ok(())
    }

    /// After a run of new rows, another that looks new is assumed to have no history. If that is
    /// wrong, saving its history fails like a lost race, and the next attempt does look.
    fn skips_history_lookup(&self, row: &IncomingRow) -> bool {
        let columns = self.layout(row.table).columns.len();
        self.batching == Batching::Batched
            && self.new_in_a_row >= ROWS_PER_INSERT
            && row.cl == 1
            && row.changes.iter().filter(|change| change.version == 1).count() == columns.max(1)
    }

    /// A row without a history is hardly ever in the table. If it is, the insert fails, and the
    /// next attempt does look.
    fn skips_row_lookup(&self, row: &IncomingRow, history: &History) -> bool {
        let layout = self.layout(row.table);
        history.cl() == 0
            && is_alive(row.cl)
            && self.batching == Batching::Batched
            && !layout.key_is_deferrable
            && layout.table.filter.is_none()
    }

    fn is_in_table(&mut self, row: &IncomingRow) -> Result<bool> {
        let parts = self.layout(row.table).decode_key(&row.key.canonical, &self.memory)?;
        Ok(self.tables[row.table].finder.by_key(&parts).is_some())
    }

    fn load_history(&mut self, row: &IncomingRow, log: &mut Log) -> Result<RowLog> {
        let row_log = if self.skips_history_lookup(row) {
            RowLog::default()
        } else {
            log.load(&row.key.log_key)?
        };
        self.new_in_a_row = if row_log.history.cl() == 0 { self.new_in_a_row + 1 } else { 0 };
        Ok(row_log)
    }

    fn try_row(&mut self, row: &IncomingRow<'p>, shared: &mut Shared) -> Result<Try> {
        let layout = self.layout(row.table);
        self.memory.reset();
        shared.context.on_row(layout, &row.spelled);

        // The history is read before the table, so that a row which another transaction inserts
        // in between is noticed when the history is saved.
        let mut row_log = self.load_history(row, shared.log)?;
        if hold_back::holds(self.upload, row, &row_log.history, self.held_back)? {
            return Ok(Try::Done);
        } else if every_change_loses(layout, &row_log.history, row) {
            translations::settle_key(self.upload, row, &row.key, &mut row_log.history, shared.log)?;
            return Ok(Try::Done);
        }
        let is_absent = self.skips_row_lookup(row, &row_log.history) || !self.is_in_table(row)?;
        let outcome = if is_absent {
            self.apply_to_absent(row, row_log, shared).map(|()| Try::Done)
        } else if self.pending.is_empty() {
            self.apply_to_existing(row, shared)
        } else {
            // The pending rows come earlier in the upload, and their triggers may change this one.
            self.flush(shared).map(|()| Try::LookAgain)
        };
        if self.upload.tables.len() > MAX_PINNING_TABLES {
            self.tables[row.table].finder.release_pins();
            self.tables[row.table].writer.release_pins();
        }
        outcome
    }

    /// Merges the changes to a row that the table does not hold.
    fn apply_to_absent(
        &mut self,
        row: &IncomingRow<'p>,
        mut row_log: RowLog,
        shared: &mut Shared,
    ) -> Result<()> {
        let layout = self.layout(row.table);
        let history = &mut row_log.history;
        let (cl_before, proven_cl) = (history.cl(), history.proven_cl());
        translations::settle_key(self.upload, row, &row.key, history, shared.log)?;
        history.claim();
        // If an earlier row with this key was removed unrecorded, its blocks are still in the
        // history. Their text must not pass to whoever writes the key next.
        for column in &layout.columns {
            history.withhold_blocks(column.id);
        }
        let mut row_merge =
            RowMerge { layout, history, existing: None, memory: &self.memory, writes: Vec::new() };
        if row_merge.merge(row, |_| false, shared.context)? != Changed::Row {
            return Ok(());
        }
        let mut merged = Merged { key: row.key.clone(), writes: row_merge.writes, row_log };
        if is_renumbered(row, cl_before, &merged) {
            translations::renumber(self.upload, row, &merged.key, shared.log)?;
        }
        if !is_alive(merged.row_log.history.cl()) {
            if !is_alive(cl_before) && self.upload.tables[row.table].0.applies_policies() {
                merged.row_log.history.mark_delete_unproven(row.author(), proven_cl);
            }
            return self.tables[row.table].writer.delete(&mut merged, None, cl_before, shared);
        }
        let rules = &self.tables[row.table].writer.rules;
        rules.take_defaults(&mut merged.writes, &merged.row_log, Writing::Insert);
        self.queue_insert(row.table, merged, shared)
    }

    /// Locks a row of the table and merges the changes into it.
    fn apply_to_existing(&mut self, row: &IncomingRow<'p>, shared: &mut Shared) -> Result<Try> {
        let (root, layout) = &self.upload.tables[row.table];
        let Table { writer, finder, visibility } = &mut self.tables[row.table];
        let parts = layout.decode_key(&row.key.canonical, &self.memory)?;
        let Ok(Some(existing)) = finder.lock_by_key(&parts) else {
            // The row was changed or deleted while this waited for its lock.
            return Ok(Try::LookAgain);
        };
        check_not_newer(self.snapshot, existing)?;

        let stored_key = existing.layout.key_of(existing.row, &self.memory);
        let mut row_log = shared.log.load(&row.key.log_key)?;
        // Under a type such as citext, keys can be equal and yet differ in their bytes. The sent
        // key then means the stored row, unless it has a history of its own.
        if stored_key != row.key {
            if row_log.history.cl() != 0 {
                self.apply_to_absent(row, row_log, shared)?;
                return Ok(Try::Done);
            }
            row_log = shared.log.load(&stored_key.log_key)?;
        }
        translations::settle_key(self.upload, row, &stored_key, &mut row_log.history, shared.log)?;

        let snapshot = self.snapshot;
        // The policies are asked about the row at most once, and only if the merge needs to know.
        let mut is_shown = None;
        let mut may_read = |index: usize| {
            let visibility = visibility.get_or_insert_with(|| {
                Visibility::of(root, layout, snapshot, || EXPECTED_POLICY_CHECKS)
            });
            let Some(visibility) = visibility else { return false };
            if !visibility.columns[index] {
                return false;
            }
            *is_shown.get_or_insert_with(|| snapshot.activate(|| visibility.shows(existing)))
        };
        let cl_before = row_log.history.cl();
        let history = &mut row_log.history;
        let (memory, writes) = (&self.memory, Vec::new());
        let mut row_merge = RowMerge { layout, history, existing: Some(existing), memory, writes };
        let changed = row_merge.merge(row, &mut may_read, shared.context)?;
        let mut merged = Merged { key: stored_key, writes: row_merge.writes, row_log };
        if is_renumbered(row, cl_before, &merged) {
            translations::renumber(self.upload, row, &merged.key, shared.log)?;
        }
        match changed {
            // A higher version would beat other devices' edits, so it takes the right to write.
            Changed::HistoryAlone if writer.may_update(existing)? => {
                shared.save(&mut merged, Some(existing))?;
            }
            // Its device would keep a lost clock above ours.
            Changed::HistoryAlone if row.resent_since.is_some() => {
                let message =
                    "permission denied to update this row, which the device has sent again";
                return Err(Error::denied(message, "Let the role UPDATE the row."));
            }
            Changed::Nothing | Changed::HistoryAlone => {}
            Changed::Row if is_alive(merged.row_log.history.cl()) => {
                writer.update(&mut merged, existing, cl_before, may_read, shared)?;
            }
            Changed::Row => writer.delete(&mut merged, Some(existing), cl_before, shared)?,
        }
        Ok(Try::Done)
    }
}

fn is_renumbered(row: &IncomingRow, cl_before: i64, merged: &Merged) -> bool {
    ![cl_before, row.cl].contains(&merged.row_log.history.cl())
}

/// Whether the history alone shows that the row's changes have no effect.
fn every_change_loses(layout: &Layout, history: &History, row: &IncomingRow) -> bool {
    let meant = row.as_meant(layout, history);
    meant.changes.iter().all(|change| judge(layout, history, change, meant.cl) == Verdict::Loses)
}

/// Fails if the row is newer than the snapshot of a REPEATABLE READ or SERIALIZABLE transaction.
/// Our statement would miss such a row, and that would be mistaken for a denial by a policy.
fn check_not_newer(snapshot: &Snapshot, Located { row, relation, .. }: Located) -> Result<()> {
    if xact::isolation_uses_xact_snapshot()
        && !xact::is_own(row.inserter())
        && !snapshot.sees(relation, row)
    {
        return Err(Error::retry("could not serialize access due to concurrent update"));
    }
    Ok(())
}
