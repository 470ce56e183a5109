//! Writes a merged row to its table, and then its history to the log.

use std::rc::Rc;

use cloudsync_crdt::{Hint, Name, is_alive};
use cloudsync_error::{Cause, Error, Result};
use cloudsync_pg::spi::{self, Spi, TriggerQueue};
use cloudsync_pg::{Lock, MemoryContext, Privilege, Relation, Row, TypedDatum};

use super::column_rules::{ColumnRules, Writing};
use super::decide::{ColumnWrite, Winner};
use super::effects::{Written, record_effects};
use super::statements::{Reach, Statements, Verb, touchable_column};
use crate::access::control::images::{
    Removed, address_tombstone, make_up_for_missing, record_leaving,
};
use crate::capture::exempt::{AppliedWrites, Tuple};
use crate::log::{Log, RowLog};
use crate::table::{Column, Layout, Located, RowFinder, RowKey};
use crate::upload::error_context::{ErrorContext, Running};

/// A row on which some change has won.
pub struct Merged<'p> {
    pub key: RowKey,
    pub row_log: RowLog,
    pub writes: Vec<ColumnWrite<'p>>,
}

impl Merged<'_> {
    /// The columns that are given a value, as indexes into the layout's.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.writes.iter().filter(|write| write.takes_a_value()).map(|write| write.index)
    }

    fn needs_a_statement(&self) -> bool {
        self.writes.iter().any(|write| !matches!(write.winner, Winner::Kept(_)))
    }

    /// For when a trigger has skipped the statement. What it has written instead is in the log by now.
    fn reload(&mut self, log: &mut Log) -> Result<RowLog> {
        Ok(std::mem::replace(&mut self.row_log, log.load(&self.key.log_key)?))
    }

    fn defaulted_columns(&self) -> impl Iterator<Item = usize> {
        self.writes
            .iter()
            .filter(|write| matches!(write.winner, Winner::Default))
            .map(|write| write.index)
    }
}

/// What the writes to all tables of one upload share.
pub struct Shared<'a> {
    pub log: &'a mut Log,
    pub context: &'a mut ErrorContext,
    pub applied: &'a AppliedWrites,
    pub queue: &'a TriggerQueue,
}

impl Shared<'_> {
    pub fn save(&mut self, merged: &mut Merged, row: Option<Located>) -> Result<()> {
        if let Some(row) = row {
            row.layout.resend_if_scope_is_written(&mut merged.row_log.history);
        }
        let row = row.map(|row| row.layout.location(row.row));
        let saved = self.log.save(&merged.key.log_key, &mut merged.row_log, row)?;
        saved.map_err(|_| {
            Error::retry("another transaction has changed this row").caused_by(Cause::LostRace)
        })
    }
}

fn not_written(what: &str) -> Error {
    Error::denied(
        format!("the {what} did not take effect: a policy hides the row or forbids it"),
        "Have the device undo the change, or let this role make it.",
    )
}

/// One table that an upload writes to.
pub struct TableWriter<'c> {
    root: &'c Relation,
    layout: &'c Rc<Layout>,
    statements: Statements<'c>,
    pub rules: ColumnRules<'c>,
    /// Finds rows once they are written.
    finder: RowFinder<'static>,
    /// The place just after the last row written, which is where the next one most likely lands.
    next_place: Option<Hint>,
}

impl<'c> TableWriter<'c> {
    pub fn new(
        spi: &'c Spi,
        root: &'c Relation,
        layout: &'c Rc<Layout>,
        lock: Lock,
    ) -> Result<Self> {
        Ok(Self {
            root,
            layout,
            statements: Statements::new(spi, root, layout),
            rules: ColumnRules::new(root, layout),
            finder: RowFinder::of_latest(root, lock)?,
            next_place: None,
        })
    }

    pub fn release_pins(&mut self) {
        self.finder.release_pins();
    }

    /// Converts the winning values to their columns' types, and appends them to `out`.
    fn cast<'a>(
        &self,
        merged: &Merged,
        memory: &'a MemoryContext,
        context: &mut ErrorContext,
        out: &mut Vec<TypedDatum<'a>>,
    ) -> Result<()> {
        for &ColumnWrite { index, winner, .. } in
            merged.writes.iter().filter(|it| it.takes_a_value())
        {
            context.on_columns([index]);
            out.push(winner.cast(self.layout, index, &merged.row_log.history, memory)?);
        }
        context.on_columns(merged.columns());
        Ok(())
    }

    /// Inserts rows that all write the same columns.
    pub fn insert(&mut self, rows: &mut [Merged], shared: &mut Shared) -> Result<()> {
        let memory = MemoryContext::new();
        let mut arguments = Vec::new();
        for merged in rows.iter() {
            shared.context.on_row(self.layout, &merged.key.canonical);
            arguments.extend(self.layout.decode_key(&merged.key.canonical, &memory)?);
            self.cast(merged, &memory, shared.context, &mut arguments)?;
        }
        let columns: Vec<_> = rows[0].columns().collect();
        shared.context.running = Some(Running::Insert);
        let are_all_written =
            self.statements.insert(rows.len(), &columns, &arguments, shared.queue);
        let reach = if are_all_written { Reach::Written } else { Reach::Skipped };
        let arguments_by_row = arguments.chunks(self.layout.key.len() + columns.len());
        for (merged, arguments) in rows.iter_mut().zip(arguments_by_row) {
            let (key, values) = arguments.split_at(self.layout.key.len());
            self.record(merged, (key, values), None, reach, &memory, shared)?;
        }
        shared.context.running = None;
        Ok(())
    }

    /// Writes the winning values to a locked row. `cl_before` is its causal length before the merge.
    pub fn update(
        &mut self,
        merged: &mut Merged,
        old: Located,
        cl_before: i64,
        may_read: impl FnMut(usize) -> bool,
        shared: &mut Shared,
    ) -> Result<()> {
        let is_new_life =
            merged.writes.is_empty() || merged.row_log.history.cl() > cl_before.max(1);
        let writing = if is_new_life { Writing::NewLife } else { Writing::Update };
        self.rules.take_defaults(&mut merged.writes, &merged.row_log, writing);
        self.rules.keep_unchanged(&mut merged.writes, old, writing, may_read)?;
        // An UPDATE is tried first, since it leaves the rows alone that refer to this one.
        let may_update = !is_new_life || self.may_start_life_in_place(merged, old)?;
        if may_update && self.update_in_place(merged, old, shared)? != Reach::Denied {
            Ok(())
        } else if is_new_life {
            self.replace(merged, old, shared)
        } else {
            Err(not_written("update"))
        }
    }

    fn update_in_place(
        &mut self,
        merged: &mut Merged,
        old: Located,
        shared: &mut Shared,
    ) -> Result<Reach> {
        if !merged.needs_a_statement() {
            return shared.save(merged, Some(old)).map(|()| Reach::Written);
        }
        let memory = MemoryContext::new();
        let mut values = Vec::new();
        self.cast(merged, &memory, shared.context, &mut values)?;
        let columns: Vec<_> = merged.columns().collect();
        let verb = Verb::Update { defaulted: merged.defaulted_columns().collect() };
        shared.context.on_columns(merged.columns().chain(merged.defaulted_columns()));
        shared.context.running = Some(Running::Update);
        let reach = self.statements.on_row(verb, old, &columns, &values, shared.queue);
        if reach != Reach::Denied {
            shared.context.running = None;
            let key: Vec<_> = old.layout.key_parts(old.row).collect();
            self.record(merged, (&key, &values), Some(old.row), reach, &memory, shared)?;
        }
        Ok(reach)
    }

    /// A block column with no text has no change.
    fn has_whole_row(&self, merged: &Merged) -> bool {
        let is_written = |index| merged.writes.iter().any(|write| write.index == index);
        self.layout
            .columns
            .iter()
            .enumerate()
            .all(|(index, it)| it.delimiter.is_some() || is_written(index))
    }

    /// Deletes the row and inserts it again, as the device has.
    fn replace(&mut self, merged: &mut Merged, old: Located, shared: &mut Shared) -> Result<()> {
        if merged.writes.is_empty()
            || !self.has_whole_row(merged)
            || !self.root.grants(Privilege::Delete)
        {
            return Err(not_written("re-insert"));
        }
        shared.applied.add(Tuple::Deleted(old.relation.id(), old.row.tid()));
        shared.context.running = Some(Running::Delete);
        // Its cascades must not wait, or they would reach the rows that refer to the new one.
        let delete =
            |queue: &_| Ok::<_, Error>(self.statements.on_row(Verb::Delete, old, &[], &[], queue));
        if spi::with_after_triggers_last(delete)? != Reach::Written {
            return Err(not_written("re-insert"));
        }
        record_leaving(old.layout, old.row)?;
        for write in &mut merged.writes {
            if let Winner::Kept(value) = write.winner {
                write.winner = Winner::Sent(value);
            }
        }
        self.rules.take_defaults(&mut merged.writes, &merged.row_log, Writing::Insert);
        self.insert(std::slice::from_mut(merged), shared)
    }

    /// Whether the statement would reach the row. Whatever it does is undone.
    fn would_succeed(&self, verb: Verb, row: Located) -> Result<bool> {
        let may_select = |part: &Column| self.root.grants_on(part.number, Privilege::Select);
        let may_run = verb != Verb::Delete || self.root.grants(Privilege::Delete);
        if !(may_run && self.layout.key.iter().all(may_select)) {
            return Ok(false);
        }
        spi::trial_without_after_triggers(|discarded| {
            let spi = Spi::connect();
            let mut statements = Statements::new(&spi, self.root, self.layout);
            Ok(statements.on_row(verb, row, &[], &[], discarded) != Reach::Denied)
        })
    }

    /// Whether the caller could update some column of the row.
    pub fn may_update(&self, row: Located) -> Result<bool> {
        Ok(touchable_column(self.root, self.layout).is_some()
            && self.would_succeed(Verb::Touch, row)?)
    }

    /// Whether an UPDATE can stand for the delete and the insert. A new life resets the clock of every column,
    /// so the caller must be able to write them all in one way or the other.
    fn may_start_life_in_place(&self, merged: &Merged, row: Located) -> Result<bool> {
        if !merged.writes.iter().all(|write| self.rules.may_update(write)) {
            return Ok(false);
        }
        let columns = if self.layout.columns.is_empty() {
            &self.layout.key[..1]
        } else {
            &self.layout.columns
        };
        let has_on_all =
            |privilege| columns.iter().all(|it| self.root.grants_on(it.number, privilege));
        // If a column is written, that statement puts the policies to the test.
        if has_on_all(Privilege::Update)
            && (merged.needs_a_statement() || self.would_succeed(Verb::Touch, row)?)
        {
            return Ok(true);
        }
        let may_insert =
            self.layout.key.iter().all(|it| self.root.grants_on(it.number, Privilege::Insert));
        Ok(self.has_whole_row(merged) && may_insert && self.would_succeed(Verb::Delete, row)?)
    }

    /// Deletes the row, if the table holds it, and saves its history. `cl_before` is its causal
    /// length before the merge.
    pub fn delete(
        &mut self,
        merged: &mut Merged,
        row: Option<Located>,
        cl_before: i64,
        shared: &mut Shared,
    ) -> Result<()> {
        match row {
            Some(row) => {
                shared.context.running = Some(Running::Delete);
                let reach = self.statements.on_row(Verb::Delete, row, &[], &[], shared.queue);
                if reach == Reach::Denied {
                    return Err(not_written("delete"));
                }
                shared.context.running = None;
                if reach == Reach::Skipped {
                    return self.outlive_delete(merged, row, shared);
                }
                shared.applied.add(Tuple::Deleted(row.relation.id(), row.row.tid()));
            }
            // With no row there is nothing for a policy to judge, so the privilege alone decides.
            None if self.root.grants(Privilege::Delete) => {}
            None => {
                return Err(Error::denied(
                    "permission denied to delete",
                    "Grant DELETE to this role.",
                ));
            }
        }
        let row_log = &mut merged.row_log;
        match row {
            Some(row) => address_tombstone(row.layout, row_log, Removed::Row(row.row)),
            None if cl_before == 0 => address_tombstone(self.layout, row_log, Removed::Nothing),
            None if is_alive(cl_before) => {
                address_tombstone(self.layout, row_log, Removed::Unknown);
                make_up_for_missing(self.layout)?;
            }
            // It is for those whom the earlier tombstone was for.
            None => {}
        }
        shared.save(merged, None)
    }

    /// The device gets the row back as the table has it now, as after a soft delete.
    fn outlive_delete(
        &mut self,
        merged: &mut Merged,
        old: Located,
        shared: &mut Shared,
    ) -> Result<()> {
        let sent = merged.reload(shared.log)?.history;
        let Some(found) = self.finder.by_key(&Vec::from_iter(old.layout.key_parts(old.row))) else {
            return Ok(());
        };
        let deleter = sent.clock(&Name::Sentinel).and_then(|clock| clock.writer());
        merged.row_log.history.outlive_delete(deleter, sent.cl());
        shared.save(merged, Some(found))
    }

    /// Saves the history of a row that a statement has just been given a key and values for.
    fn record(
        &mut self,
        merged: &mut Merged,
        (key, values): (&[TypedDatum], &[TypedDatum]),
        old: Option<Row>,
        reach: Reach,
        memory: &MemoryContext,
        shared: &mut Shared,
    ) -> Result<()> {
        if reach == Reach::Skipped {
            let sent = merged.reload(shared.log)?;
            merged.row_log.history.take_unsaved_of(&sent.history);
        }
        let (log_key, parts) = (merged.key.log_key.as_bytes(), || Ok(Some(key.to_vec())));
        let found = self.finder.by_log_key(log_key, self.next_place, memory, parts)?;
        if found.is_none() && reach == Reach::Skipped {
            // The table has not taken the row, so its device must not keep it.
            if is_alive(merged.row_log.history.cl()) {
                merged.row_log.history.record_delete();
                address_tombstone(self.layout, &mut merged.row_log, Removed::Unknown);
            }
            return shared.save(merged, None);
        }
        let found = found.ok_or_else(|| {
            Error::unsupported(
                "a trigger has changed the row's key, or removed the row",
                "Leave the keys of synced rows as devices send them.",
            )
        })?;
        let place = found.layout.hint(found.row);
        self.next_place = Some(Hint { offset: place.offset + 1, ..place });
        let written = Written { writes: &merged.writes, values, rules: &self.rules };
        record_effects(&mut merged.row_log.history, written, old, found, memory)?;
        shared.applied.add(Tuple::Written(found.relation.id(), found.row.tid()));
        shared.save(merged, Some(found))
    }
}
