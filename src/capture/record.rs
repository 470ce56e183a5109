//! Turns the events of a table's triggers into transitions, and saves their results in the log.
//!
//! Events can arrive out of order: a user's trigger may fire first and write the same row, and a
//! deferrable key lets two rows share a key for a while. So whenever an event may be out of date,
//! the row is looked up, and the history is made to agree with the table as it is now.

use cloudsync_crdt::transition::{Cause, Effect, Filtered, NewRow, OldRow, Readers, Transition};
use cloudsync_crdt::{Clock, LogKey, Name, is_alive};
use cloudsync_error::Result;
use cloudsync_pg::condition::Condition;
use cloudsync_pg::{Lock, MemoryContext, Relation, Row};

use super::describe::{Describer, effect_between};
use super::returning::{self, Detail};
use super::rewrite::Rewrite;
use crate::access::control::images::{self, Removed};
use crate::log::{Expect, Log, pruned};
use crate::table::{Column, Layout, RowFinder, RowKey};

/// What a backfill takes the log to lack.
#[derive(Clone, Copy)]
pub enum Backfill<'a> {
    /// The log has nothing on these rows, or next to nothing.
    New,
    /// Any row or column may be missing.
    Missing,
    /// Keys may have passed from one row to another, so every column counts as written.
    Rekeyed,
    /// As `Missing`, and the rows that this earlier filter kept out are sent whole.
    FilterChanged(&'a Condition<'a>),
    /// The log has the rows, but DDL has changed these of their values.
    Rewritten(&'a Rewrite),
}

/// Records the writes to one relation.
pub struct Recorder<'a> {
    log: Log,
    relation: &'a Relation,
    rows: Describer<'a>,
    /// That of the tombstones which it leaves.
    pub detail: Detail,
}

impl<'a> Recorder<'a> {
    #[inline]
    pub fn new(
        relation: &'a Relation,
        layout: &'a Layout,
        filter: Option<&'a Condition<'a>>,
    ) -> Result<Self> {
        Ok(Self {
            log: Log::open()?,
            relation,
            rows: Describer { layout, filter },
            detail: Detail::WholeRow,
        })
    }

    #[inline]
    pub fn inserted(&mut self, new: Row, memory: &MemoryContext) -> Result<()> {
        let key = self.rows.layout.key_of(new, memory);
        self.with_current(new, &key, memory, |this, current| match current {
            Some(row) => this.record_insert(&key, row, Expect::NoHistory, memory),
            None => this.save_removal(&key, new, None),
        })
    }

    pub fn deleted(&mut self, old: Row, memory: &MemoryContext) -> Result<()> {
        let key = self.rows.layout.key_of(old, memory);
        self.save_removal(&key, old, Some(self.rows.old_row(old)))?;
        // Another row may have taken the key since, and its own event may have come first.
        self.with_current(old, &key, memory, |this, current| match current {
            Some(row) => this.record_insert(&key, row, Expect::Anything, memory),
            None => Ok(()),
        })
    }

    pub fn updated(&mut self, old: Row, new: Row, memory: &MemoryContext) -> Result<()> {
        let rows = self.rows;
        let key = rows.layout.key_of(new, memory);
        let has_same_key_bytes =
            rows.layout.key.iter().all(|part| old.same_value(new, part.number));
        if !has_same_key_bytes && rows.layout.key_of(old, memory) != key {
            return self.changed_key(old, new, &key, memory);
        }
        let effects: Vec<_> =
            rows.layout.columns.iter().map(|column| effect_between(old, new, column)).collect();
        let readers = rows.readers(old, new);
        // A column that stays on the server can still move the row into the filter.
        let may_enter_filter = rows.filter.is_some() && !rows.layout.table.server_only.is_empty();
        if readers == Readers::Same && !effects.contains(&Effect::Changed) && !may_enter_filter {
            return Ok(());
        }
        self.with_current(new, &key, memory, |this, current| {
            let Some(row) = current else { return this.save_removal(&key, new, None) };
            let new = rows.new_row(row, readers, |index, _| effects[index], memory)?;
            let transition = transition(&key, Cause::Statement, Some(rows.old_row(old)), Some(new));
            this.save(&key, row, &transition, Expect::Anything).map(drop)
        })
    }

    /// To peers it is a delete of one row and an insert of another.
    fn changed_key(
        &mut self,
        old: Row,
        new: Row,
        key: &RowKey,
        memory: &MemoryContext,
    ) -> Result<()> {
        self.deleted(old, memory)?;
        let rows = self.rows;
        self.with_current(new, key, memory, |this, current| {
            let Some(row) = current else { return this.save_removal(key, new, None) };
            let effect = |_, column: &Column| effect_between(old, row, column);
            let new = rows.new_row(row, Readers::MayDiffer, effect, memory)?;
            let expect = expectation(&new, Expect::NoHistory);
            let transition = transition(key, Cause::KeyChange, Some(rows.old_row(old)), Some(new));
            this.save(key, row, &transition, expect).map(drop)
        })
    }

    /// For a row that is about to go with all others.
    pub fn truncated(&mut self, row: Row, memory: &MemoryContext) -> Result<()> {
        self.save_removal(&self.rows.layout.key_of(row, memory), row, Some(self.rows.old_row(row)))
    }

    /// The same for a row of a partition that has been detached, which may never have been recorded.
    pub fn detached(&mut self, row: Row, memory: &MemoryContext) -> Result<()> {
        self.save_removal(&self.rows.layout.key_of(row, memory), row, None)
    }

    /// Moves a row's history to the buckets of its present scope values, and records nothing.
    pub fn rebucket(&mut self, row: Row, memory: &MemoryContext) -> Result<()> {
        let layout = self.rows.layout;
        let key = layout.key_of(row, memory);
        self.with_current(row, &key, memory, |this, current| {
            let row = current.map(|row| layout.location(row));
            this.log.change(&key.log_key, row, Expect::Anything, |_| Ok(()))
        })
    }

    /// Records what the log lacks of an existing row, and returns whether it lacked anything.
    pub fn backfill(&mut self, row: Row, kind: Backfill, memory: &MemoryContext) -> Result<bool> {
        if let Backfill::Rewritten(rewrite) = kind {
            return self.rewritten(row, rewrite, memory);
        }
        // The transition would change nothing, and this spares loading the history.
        let filtered = self.rows.filtered(row);
        if filtered == Filtered::Outside {
            return Ok(false);
        }
        let key = self.rows.layout.key_of(row, memory);
        let mut expect =
            if matches!(kind, Backfill::New) { Expect::NoHistory } else { Expect::Anything };
        if self.try_short_cut(&key, row, &mut expect)? {
            return Ok(true);
        }
        let cause =
            if matches!(kind, Backfill::Rekeyed) { Cause::Rekeying } else { Cause::Backfill };
        let old = match kind {
            Backfill::FilterChanged(earlier) => {
                Some(Describer { filter: Some(earlier), ..self.rows }.old_row(row))
            }
            _ => None,
        };
        let new =
            self.rows.new_row_as(row, filtered, Readers::Same, |_, _| Effect::None, memory)?;
        self.save(&key, row, &transition(&key, cause, old, Some(new)), expect)
    }

    fn rewritten(&mut self, row: Row, rewrite: &Rewrite, memory: &MemoryContext) -> Result<bool> {
        let layout = self.rows.layout;
        let mut effects = Vec::with_capacity(layout.columns.len());
        let mut readers = Readers::Same;
        for column in &layout.columns {
            let is_affected = rewrite.affects(column, row, memory);
            effects.push(if is_affected { Effect::Changed } else { Effect::None });
            if is_affected && layout.policy_columns.contains(&column.number) {
                readers = Readers::MayDiffer;
            }
        }
        if !effects.contains(&Effect::Changed) {
            return Ok(false);
        }
        let key = layout.key_of(row, memory);
        let new = self.rows.new_row(row, readers, |index, _| effects[index], memory)?;
        let cause = Cause::Rewrite { above: rewrite.above };
        self.save(&key, row, &transition(&key, cause, None, Some(new)), Expect::Anything)
    }

    /// Passes on the row that has `row`'s key now, if there is one.
    #[inline]
    fn with_current(
        &mut self,
        row: Row,
        key: &RowKey,
        memory: &MemoryContext,
        record: impl FnOnce(&mut Self, Option<Row>) -> Result<()>,
    ) -> Result<()> {
        if row.is_untouched() {
            return record(self, Some(row));
        }
        let mut finder = RowFinder::of_latest(self.relation, Lock::NoLock)?;
        let parts = || Ok(Some(self.rows.layout.key_parts(row).collect()));
        let current = finder.by_log_key(key.log_key.as_bytes(), None, memory, parts)?;
        record(self, current.map(|current| current.row))
    }

    #[inline]
    fn record_insert(
        &mut self,
        key: &RowKey,
        row: Row,
        mut expect: Expect,
        memory: &MemoryContext,
    ) -> Result<()> {
        let filtered = self.rows.filtered(row);
        if filtered != Filtered::Outside && self.try_short_cut(key, row, &mut expect)? {
            return Ok(());
        }
        let all_changed = |_, _: &Column| Effect::Changed;
        let new = self.rows.new_row_as(row, filtered, Readers::MayDiffer, all_changed, memory)?;
        let expect = expectation(&new, expect);
        self.save(key, row, &transition(key, Cause::Statement, None, Some(new)), expect).map(drop)
    }

    /// `old` is `None` for a row that was only found to be gone.
    fn save_removal(&mut self, key: &RowKey, row: Row, old: Option<OldRow>) -> Result<()> {
        let was_outside = old.as_ref().is_some_and(|old| old.filtered == Filtered::Outside);
        let transition = transition(key, Cause::Statement, old, None);
        self.log.change_row_log(&key.log_key, None, Expect::Anything, |row_log| {
            let cl_before = row_log.history.cl();
            let text = returning::digests(self.rows.layout, &row_log.history, row, self.detail);
            self.rows.apply(&transition, &mut row_log.history)?;
            let cl = row_log.history.cl();
            if cl != cl_before && !text.is_empty() {
                row_log.history.set(Name::Sentinel, Clock { text, ..Clock::new(cl, None) });
            }
            if !was_outside || row_log.history.cl() != cl_before {
                images::address_tombstone(self.rows.layout, row_log, Removed::Row(row));
            }
            Ok(())
        })
    }

    /// Writes the entry that the transition would give a new row of a plain table, without building
    /// its history. Returns whether that has recorded the row. If the key turns out to have a
    /// history, it corrects `expect`.
    #[inline]
    fn try_short_cut(&mut self, key: &RowKey, row: Row, expect: &mut Expect) -> Result<bool> {
        let layout = self.rows.layout;
        if *expect != Expect::NoHistory
            || !layout.fits_one_entry
            || !LogKey::holds_inline(&key.canonical)
            || pruned::floor_of(layout.table.id)? > 0
        {
            return Ok(false);
        }
        let columns = layout.columns.iter().map(|column| column.id);
        let is_recorded = self.log.start(&key.log_key, columns, layout.location(row))?.is_ok();
        match is_recorded {
            true => self.follow_floor(key, 1)?,
            false => *expect = Expect::Anything,
        }
        Ok(is_recorded)
    }

    /// For a history that has just been started with that causal length. The key's tombstone may have been
    /// pruned since the floor was read.
    #[inline]
    fn follow_floor(&mut self, key: &RowKey, cl: i64) -> Result<()> {
        let floor = pruned::floor_of(self.rows.layout.table.id)?;
        if cl > floor {
            return Ok(());
        }
        self.log.change(&key.log_key, None, Expect::Anything, |history| {
            history.begin_life_above(floor);
            history.resend();
            Ok(())
        })
    }

    /// Returns whether the log has gained a change.
    fn save(
        &mut self,
        key: &RowKey,
        row: Row,
        transition: &Transition,
        expect: Expect,
    ) -> Result<bool> {
        let layout = self.rows.layout;
        let is_insert = transition.cause == Cause::Statement && transition.old.is_none();
        let is_outside =
            transition.new.as_ref().is_some_and(|new| new.filtered == Filtered::Outside);
        let may_return = (is_insert || transition.cause == Cause::Backfill) && !is_outside;
        let (mut has_gained, mut on_return, mut cls) = (false, None, [0; 2]);
        self.log.change_row_log(&key.log_key, Some(layout.location(row)), expect, |row_log| {
            cls[0] = row_log.history.cl();
            on_return = may_return
                .then(|| returning::effects_on_return(layout, &row_log.history, row))
                .flatten();
            if on_return.is_none() && !(is_insert && returning::has_returned(layout, row_log, row))
            {
                self.rows.apply(transition, &mut row_log.history)?;
                layout.resend_if_scope_is_written(&mut row_log.history);
            }
            (has_gained, cls[1]) = (row_log.history.has_unsaved(), row_log.history.cl());
            Ok(())
        })?;
        if let [0, cl] = cls
            && is_alive(cl)
        {
            self.follow_floor(key, cl)?;
        }
        match on_return {
            Some(effects) => self.save_return(key, row, &effects),
            None => Ok(has_gained),
        }
    }

    /// Records the delete and the insert together, as an update with these effects.
    #[cold]
    fn save_return(&mut self, key: &RowKey, row: Row, effects: &[Effect]) -> Result<bool> {
        let (rows, layout) = (self.rows, self.rows.layout);
        // A copy of a table may get its policies later, so any column can turn out to decide who reads
        // the row. Nothing is known of the old value of one that is not synced.
        let is_known =
            |number| layout.key.iter().chain(&layout.columns).any(|it| it.number == number);
        let has_same_readers = effects.iter().all(|it| *it == Effect::None)
            && layout.policy_columns.iter().copied().chain(layout.image.numbers()).all(is_known);
        let is_synced = |name: &Name| name.column().is_none_or(|id| layout.index_of(id).is_some());
        self.log.take_back_delete(
            &key.log_key,
            layout.location(row),
            !has_same_readers,
            is_synced,
        )?;

        let memory = MemoryContext::new();
        let readers = if has_same_readers { Readers::Same } else { Readers::MayDiffer };
        let new = rows.new_row(row, readers, |index, _| effects[index], &memory)?;
        let old = Some(OldRow { filtered: Filtered::NoFilter });
        self.save(key, row, &transition(key, Cause::Statement, old, Some(new)), Expect::Anything)
    }
}

fn transition<'t>(
    key: &'t RowKey,
    cause: Cause,
    old: Option<OldRow>,
    new: Option<NewRow<'t>>,
) -> Transition<'t> {
    Transition { cause, old, new, spelling: key.spelling_to_store(&key.canonical) }
}

/// A wrong guess that there is no history shows only when an entry is added. A row outside the
/// filter adds none, and has to withhold what there is.
fn expectation(new: &NewRow, if_recorded: Expect) -> Expect {
    if new.filtered == Filtered::Outside { Expect::Anything } else { if_recorded }
}
