//! Writes a merged row to its table, and then its history to the log.

use std::rc::Rc;

use cloudsync_crdt::{Hint, is_alive};
use cloudsync_error::{Cause, Error, Result};
use cloudsync_pg::spi::{self, Spi, TriggerQueue};
use cloudsync_pg::{Lock, MemoryContext, Privilege, Relation, Row, TypedDatum};

use super::column_rules::{ColumnRules, Writing};
use super::decide::ColumnWrite;
use super::effects::{Written, record_effects};
use super::statements::{Statements, Verb, touchable_column};
use crate::access::record::images::{Removed, address_tombstone};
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

    fn defaulted_columns(&self) -> impl Iterator<Item = usize> {
        self.writes.iter().filter(|write| !write.takes_a_value()).map(|write| write.index)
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
        format!(
            "the {what} did not take effect: a policy hides the row or forbids it, or a trigger skipped it"
        ),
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
        if !self.statements.insert(rows.len(), &columns, &arguments, shared.queue) {
            return Err(not_written("insert"));
        }
        let arguments_by_row = arguments.chunks(self.layout.key.len() + columns.len());
        for (merged, arguments) in rows.iter_mut().zip(arguments_by_row) {
            let (key, values) = arguments.split_at(self.layout.key.len());
            self.record(merged, key, values, None, &memory, shared)?;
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
        shared: &mut Shared,
    ) -> Result<()> {
        let starts_new_life = merged.row_log.history.cl() > cl_before.max(1);
        if merged.writes.is_empty() || starts_new_life {
            self.check_new_life(merged, old)?;
        }
        if merged.writes.is_empty() {
            return shared.save(merged, Some(old));
        }
        self.rules.take_defaults(&mut merged.writes, &merged.row_log, Writing::Update);
        let memory = MemoryContext::new();
        let mut values = Vec::new();
        self.cast(merged, &memory, shared.context, &mut values)?;
        let columns: Vec<_> = merged.columns().collect();
        let verb = Verb::Update { defaulted: merged.defaulted_columns().collect() };
        shared.context.on_columns(merged.writes.iter().map(|write| write.index));
        shared.context.running = Some(Running::Update);
        if !self.statements.on_row(verb, old, &columns, &values, shared.queue) {
            return Err(not_written("update"));
        }
        shared.context.running = None;
        let key: Vec<_> = old.layout.key_parts(old.row).collect();
        self.record(merged, &key, &values, Some(old.row), &memory, shared)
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
            Ok(statements.on_row(verb, row, &[], &[], discarded))
        })
    }

    /// Whether the caller could update some column of the row.
    pub fn may_update(&self, row: Located) -> Result<bool> {
        Ok(touchable_column(self.root, self.layout).is_some()
            && self.would_succeed(Verb::Touch, row)?)
    }

    /// Checks that the caller may insert anew a row that is still here. That resets the clock of
    /// every column, so the caller must be able to write them all.
    fn check_new_life(&self, merged: &Merged, row: Located) -> Result<()> {
        let may_update = |column: &Column| self.root.grants_on(column.number, Privilege::Update);
        let is_allowed = if self.layout.columns.is_empty() {
            // Nobody needs to update a key-only table, so there the right to delete the row will do.
            (may_update(&self.layout.key[0]) && self.would_succeed(Verb::Touch, row)?)
                || self.would_succeed(Verb::Delete, row)?
        } else {
            // If a column is written, that statement puts the policies to the test.
            self.layout.columns.iter().all(may_update)
                && (!merged.writes.is_empty() || self.would_succeed(Verb::Touch, row)?)
        };
        if is_allowed { Ok(()) } else { Err(not_written("re-insert")) }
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
                if !self.statements.on_row(Verb::Delete, row, &[], &[], shared.queue) {
                    return Err(not_written("delete"));
                }
                shared.context.running = None;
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
                address_tombstone(self.layout, row_log, Removed::Unknown)
            }
            // It is for those whom the earlier tombstone was for.
            None => {}
        }
        shared.save(merged, None)
    }

    /// Saves the history of a row that has just been written with `values`.
    fn record(
        &mut self,
        merged: &mut Merged,
        key: &[TypedDatum],
        values: &[TypedDatum],
        old: Option<Row>,
        memory: &MemoryContext,
        shared: &mut Shared,
    ) -> Result<()> {
        let (log_key, parts) = (merged.key.log_key.as_bytes(), || Ok(Some(key.to_vec())));
        let found = self.finder.by_log_key(log_key, self.next_place, memory, parts)?;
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
