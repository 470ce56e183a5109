//! One attempt at an upload: takes its rows in order, and gathers new ones into multi-row inserts.

use cloudsync_crdt::{Verdict, is_alive};

use super::decide::{Decision, judge};
use super::focus::{Focus, Phase};
use super::order;
use super::target::{Merged, Shared, Target};
use super::upload::{IncomingRow, Upload};
use crate::capture::exempt::AppliedWrites;
use crate::error::{Error, Result};
use crate::log::{Log, RowLog};
use crate::pg::catalogs::relation::Lock;
use crate::pg::query::spi::{self, Spi};
use crate::pg::runtime::memory::Arena;
use crate::pg::storage::snapshot::{Snapshot, View};
use crate::pg::storage::xact;
use crate::table::{Located, MAX_PINNING_TABLES, RowFinder, Visibility};

const ROWS_PER_INSERT: usize = 64;
const MAX_PARAMETERS_PER_INSERT: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Batched,
    /// One statement per row, so that an error or a race is about that row.
    RowByRow,
    /// The same, with each row's AFTER triggers run at once, to learn whose trigger fails.
    Diagnose,
}

struct Table<'c> {
    target: Target<'c>,
    /// Finds rows before they are written, and holds on to their old values.
    finder: RowFinder<'static>,
    /// Made at the first tie or block.
    visibility: Option<Option<Visibility>>,
}

struct Applier<'c, 'p> {
    upload: &'c Upload<'p>,
    mode: Mode,
    tables: Vec<Table<'c>>,
    snapshot: &'c Snapshot,
    /// New rows of one table that write the same columns.
    pending: Vec<Merged<'p>>,
    pending_table: usize,
    /// How many rows in a row have had no history.
    new_in_a_row: usize,
    arena: Arena,
}

pub(super) fn apply(upload: &Upload, mode: Mode, focus: &mut Focus) -> Result<()> {
    let order = order::parents_first(upload, focus)?;
    let (spi, snapshot, applied, mut log) =
        (Spi::connect(), Snapshot::next(), AppliedWrites::begin(), Log::open()?);
    for rows in order.chunks(if mode == Mode::Diagnose { 1 } else { usize::MAX }) {
        spi::with_after_triggers_last(|queue| {
            let tables = upload.tables.iter().map(|(root, layout)| {
                let (target, finder) = (
                    Target::new(&spi, root, layout)?,
                    RowFinder::new(root, Lock::Write, View::Latest)?,
                );
                Ok(Table { target, finder, visibility: None })
            });
            let tables = tables.collect::<Result<_>>()?;
            let mut applier = Applier {
                upload,
                mode,
                tables,
                snapshot: &snapshot,
                pending: Vec::new(),
                pending_table: 0,
                new_in_a_row: 0,
                arena: Arena::new(),
            };
            let mut shared = Shared { log: &mut log, focus, applied: &applied, queue };
            rows.iter().try_for_each(|&row| {
                applier.apply_row(&upload.unpack(row as usize)?, &mut shared)
            })?;
            applier.flush(&mut shared)?;
            shared.focus.phase = Phase::AfterTriggers;
            Ok::<_, Error>(())
        })?;
    }
    Ok(())
}

impl<'c, 'p> Applier<'c, 'p> {
    fn batch_size(&self) -> usize {
        let width = self.pending.first().map_or(0, |row| row.writes.len())
            + self.upload.tables[self.pending_table].1.key.len();
        if self.mode == Mode::Batched {
            (MAX_PARAMETERS_PER_INSERT / width).clamp(1, ROWS_PER_INSERT)
        } else {
            1
        }
    }

    fn flush(&mut self, shared: &mut Shared) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        // A statement of any other size would need a plan of its own.
        let size = if self.pending.len() == self.batch_size() { self.pending.len() } else { 1 };
        let target = &mut self.tables[self.pending_table].target;
        self.pending.chunks_mut(size).try_for_each(|rows| target.insert(rows, shared))?;
        self.pending.clear();
        if self.upload.tables.len() > MAX_PINNING_TABLES {
            target.release_pins();
        }
        Ok(())
    }

    /// After a run of new rows, another that looks new is taken to have no history. A wrong guess
    /// ends as a lost race.
    fn skips_history_lookup(&self, row: &IncomingRow) -> bool {
        let columns = self.upload.tables[row.table].1.columns.len();
        self.mode == Mode::Batched
            && self.new_in_a_row >= ROWS_PER_INSERT
            && row.cl == 1
            && row.changes.iter().filter(|change| change.version == 1).count() == columns.max(1)
    }

    fn apply_row(&mut self, row: &IncomingRow<'p>, shared: &mut Shared) -> Result<()> {
        let layout = &self.upload.tables[row.table].1;
        loop {
            self.arena.reset();
            shared.focus.on_row(layout, &row.spelled);
            // The history is read first: a row that appears after that shows up as a lost race.
            let row_log = if self.skips_history_lookup(row) {
                RowLog::default()
            } else {
                shared.log.load(&row.key.log_key)?
            };
            self.new_in_a_row = if row_log.history.cl() == 0 { self.new_in_a_row + 1 } else { 0 };
            let meant = row.as_meant(layout, &row_log.history);
            if meant
                .changes
                .iter()
                .all(|change| judge(layout, &row_log.history, change, meant.cl) == Verdict::Loses)
            {
                return Ok(());
            }
            // Without a history there is hardly ever a row. If there is, the insert fails, and the
            // next attempt looks.
            let skips_row_lookup = row_log.history.cl() == 0
                && is_alive(row.cl)
                && self.mode == Mode::Batched
                && !layout.key_is_deferrable
                && layout.table.filter.is_none();
            let done = if skips_row_lookup
                || self.tables[row.table]
                    .finder
                    .by_key(&layout.decode_key(&row.key.canonical, &self.arena)?)
                    .is_none()
            {
                self.apply_to_absent(row, row_log, shared).map(|()| true)
            } else if self.pending.is_empty() {
                self.apply_to_existing(row, shared)
            } else {
                self.flush(shared).map(|()| false)
            };
            if self.upload.tables.len() > MAX_PINNING_TABLES {
                self.tables[row.table].finder.release_pins();
                self.tables[row.table].target.release_pins();
            }
            if done? {
                return Ok(());
            }
        }
    }

    fn apply_to_absent(
        &mut self,
        row: &IncomingRow<'p>,
        mut row_log: RowLog,
        shared: &mut Shared,
    ) -> Result<()> {
        let (layout, history) = (&self.upload.tables[row.table].1, &mut row_log.history);
        row.key.name_if_new(history, &row.spelled);
        history.claim();
        // A row that went unrecorded has left its text behind, which is not the next writer's.
        layout.columns.iter().for_each(|column| history.withhold_blocks(column.id));
        let mut decision =
            Decision { layout, history, existing: None, arena: &self.arena, writes: Vec::new() };
        if !decision.merge(row, |_| false, shared.focus)? {
            return Ok(());
        }
        let merged = Merged { key: row.key.clone(), writes: decision.writes, row_log };
        if !is_alive(merged.row_log.history.cl()) {
            return self.tables[row.table].target.delete(&merged, None, shared);
        }
        if self.pending_table != row.table
            || self.pending.first().is_some_and(|first| !first.columns().eq(merged.columns()))
        {
            self.flush(shared)?;
        }
        self.pending_table = row.table;
        self.pending.push(merged);
        if self.pending.len() == self.batch_size() { self.flush(shared) } else { Ok(()) }
    }

    /// Returns false if the row changed while this waited for its lock.
    fn apply_to_existing(&mut self, row: &IncomingRow<'p>, shared: &mut Shared) -> Result<bool> {
        let (root, layout) = &self.upload.tables[row.table];
        let Table { target, finder, visibility } = &mut self.tables[row.table];
        let parts = layout.decode_key(&row.key.canonical, &self.arena)?;
        let Ok(Some(existing)) = finder.lock_by_key(&parts) else { return Ok(false) };
        check_not_newer(self.snapshot, existing)?;

        let stored_key = existing.layout.key_of(existing.row, &self.arena);
        let mut row_log = shared.log.load(&row.key.log_key)?;
        // An equal key in another form, as citext allows, names this row unless it has a history.
        if stored_key != row.key {
            if row_log.history.cl() != 0 {
                return self.apply_to_absent(row, row_log, shared).map(|()| true);
            }
            row_log = shared.log.load(&stored_key.log_key)?;
        }
        stored_key.name_if_new(&mut row_log.history, &row.spelled);

        let (snapshot, mut is_shown) = (self.snapshot, None);
        let may_read = |index: usize| {
            let visibility =
                visibility.get_or_insert_with(|| Visibility::of(root, layout, snapshot, || 100.0));
            visibility.as_mut().is_some_and(|visibility| {
                visibility.columns[index]
                    && *is_shown
                        .get_or_insert_with(|| snapshot.activate(|| visibility.shows(existing)))
            })
        };
        let (cl_before, history) = (row_log.history.cl(), &mut row_log.history);
        let mut decision = Decision {
            layout,
            history,
            existing: Some(existing),
            arena: &self.arena,
            writes: Vec::new(),
        };
        if decision.merge(row, may_read, shared.focus)? {
            let mut merged = Merged { key: stored_key, writes: decision.writes, row_log };
            match is_alive(merged.row_log.history.cl()) {
                true => target.update(&mut merged, existing, cl_before, shared)?,
                false => target.delete(&merged, Some(existing), shared)?,
            }
        }
        Ok(true)
    }
}

/// A statement under an older snapshot would miss the row, which would look like a denial.
fn check_not_newer(snapshot: &Snapshot, Located { row, relation, .. }: Located) -> Result<()> {
    if xact::keeps_one_snapshot() && !xact::is_own(row.inserter()) && !snapshot.sees(relation, row)
    {
        return Err(Error::retry("could not serialize access due to concurrent update"));
    }
    Ok(())
}
