//! Writes a merged row to its table, and then its history to the log.

use std::rc::Rc;

use cloudsync_crdt::Hint;
use cloudsync_crdt::transition::{Cause, Effect, Readers, Transition};

use super::decide::Writes;
use super::focus::{Focus, Phase};
use super::statements::{Statements, Verb};
use crate::capture::FILTER_TRIGGER;
use crate::capture::describe::{Describer, effect_between, filter_of};
use crate::capture::exempt::{self, AppliedWrites, Tuple};
use crate::error::{Error, Result};
use crate::log::{Log, RowLog};
use crate::pg::catalogs::acl::Privilege;
use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::query::condition::Condition;
use crate::pg::query::spi::{self, Spi, TriggerQueue};
use crate::pg::runtime::memory::Arena;
use crate::pg::runtime::report;
use crate::pg::storage::row::Row;
use crate::pg::storage::snapshot::View;
use crate::pg::values::field::Field;
use crate::table::{Column, Layout, Located, RowFinder, RowKey};

/// A row on which some change has won.
pub(super) struct Merged<'p> {
    pub key: RowKey,
    pub row_log: RowLog,
    pub writes: Writes<'p>,
}

impl Merged<'_> {
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.writes.iter().map(|write| write.0)
    }
}

/// What the writes to all tables of one apply share.
pub(super) struct Shared<'a> {
    pub log: &'a mut Log,
    pub focus: &'a mut Focus,
    pub applied: &'a AppliedWrites,
    pub queue: &'a TriggerQueue,
}

impl Shared<'_> {
    fn save(&mut self, merged: &Merged, row: Option<Located>) -> Result<()> {
        let hint = row.map(|row| row.layout.hint(row.row));
        self.log
            .save(&merged.key.log_key, &merged.row_log, hint)?
            .map_err(|_| self.focus.lose_race())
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

pub(super) struct Target<'c> {
    root: &'c Relation,
    layout: &'c Rc<Layout>,
    statements: Statements<'c>,
    /// Finds rows once they are written.
    finder: RowFinder<'static>,
    /// Just after the last row written, where the next most likely is.
    next_place: Option<Hint>,
}

impl<'c> Target<'c> {
    pub fn new(spi: &'c Spi, root: &'c Relation, layout: &'c Rc<Layout>) -> Result<Self> {
        Ok(Self {
            root,
            layout,
            statements: Statements::new(spi, root, layout),
            finder: RowFinder::new(root, Lock::Write, View::Latest)?,
            next_place: None,
        })
    }

    pub fn release_pins(&mut self) {
        self.finder.release_pins();
    }

    fn cast<'a>(
        &self,
        merged: &Merged,
        arena: &'a Arena,
        focus: &mut Focus,
        out: &mut Vec<Field<'a>>,
    ) -> Result<()> {
        for &(index, winner) in &merged.writes {
            focus.on_columns([index]);
            out.push(winner.cast(self.layout, index, &merged.row_log.history, arena)?);
        }
        focus.on_columns(merged.columns());
        Ok(())
    }

    /// Inserts rows that all write the same columns.
    pub fn insert(&mut self, rows: &mut [Merged], shared: &mut Shared) -> Result<()> {
        let (arena, mut arguments) = (Arena::new(), Vec::new());
        for merged in rows.iter() {
            shared.focus.on_row(self.layout, &merged.key.canonical);
            arguments.extend(self.layout.decode_key(&merged.key.canonical, &arena)?);
            self.cast(merged, &arena, shared.focus, &mut arguments)?;
        }
        let columns: Vec<_> = rows[0].columns().collect();
        shared.focus.phase = Phase::Inserting;
        if !self.statements.insert(rows.len(), &columns, &arguments, shared.queue) {
            return Err(not_written("insert"));
        }
        for (merged, arguments) in
            rows.iter_mut().zip(arguments.chunks(self.layout.key.len() + columns.len()))
        {
            let (key, values) = arguments.split_at(self.layout.key.len());
            self.record(merged, key, values, None, &arena, shared)?;
        }
        shared.focus.phase = Phase::Merging;
        Ok(())
    }

    pub fn update(
        &mut self,
        merged: &mut Merged,
        old: Located,
        cl_before: i64,
        shared: &mut Shared,
    ) -> Result<()> {
        if merged.writes.is_empty() || merged.row_log.history.cl() > cl_before.max(1) {
            self.check_new_life(merged, old)?;
        }
        if merged.writes.is_empty() {
            return shared.save(merged, Some(old));
        }
        let (arena, mut values) = (Arena::new(), Vec::new());
        self.cast(merged, &arena, shared.focus, &mut values)?;
        if !self.statements.on_row(
            Verb::Update,
            old,
            &merged.columns().collect::<Vec<_>>(),
            &values,
            shared.queue,
        ) {
            return Err(not_written("update"));
        }
        let key: Vec<_> = old.layout.key_parts(old.row).collect();
        self.record(merged, &key, &values, Some(old.row), &arena, shared)
    }

    /// Whether the statement would reach the row. Whatever it does is undone.
    fn would_succeed(&self, verb: Verb, row: Located) -> Result<bool> {
        let mut reached = None;
        let undone = report::subtransaction::<()>(|| {
            spi::with_after_triggers_last(|discarded| {
                let spi = Spi::connect();
                reached = Some(Statements::new(&spi, self.root, self.layout).on_row(
                    verb,
                    row,
                    &[],
                    &[],
                    discarded,
                ));
                Err(not_written("trial"))
            })
        });
        reached.map_or(undone.map(|()| false), Ok)
    }

    /// A new life resets the clock of every column, so the caller must be able to write them all.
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

    pub fn delete(
        &mut self,
        merged: &Merged,
        row: Option<Located>,
        shared: &mut Shared,
    ) -> Result<()> {
        match row {
            Some(row) if self.statements.on_row(Verb::Delete, row, &[], &[], shared.queue) => {
                shared.applied.add(Tuple::Deleted(row.relation.id(), row.row.tid()));
            }
            Some(_) => return Err(not_written("delete")),
            // With no row there is nothing for a policy to judge.
            None if self.root.grants(Privilege::Delete) => {}
            None => {
                return Err(Error::denied(
                    "permission denied to delete",
                    "Grant DELETE to this role.",
                ));
            }
        }
        shared.save(merged, None)
    }

    /// Saves the history of a row that has just been written with `values`.
    fn record(
        &mut self,
        merged: &mut Merged,
        key: &[Field],
        values: &[Field],
        old: Option<Row>,
        arena: &Arena,
        shared: &mut Shared,
    ) -> Result<()> {
        let found = self.finder.by_log_key(
            merged.key.log_key.as_bytes(),
            self.next_place,
            arena,
            || Ok(Some(key.to_vec())),
        )?;
        let found = found.ok_or_else(|| {
            Error::unsupported(
                "a trigger has changed the row's key, or removed the row",
                "Leave the keys of synced rows as devices send them.",
            )
        })?;
        let place = found.layout.hint(found.row);
        self.next_place = Some(Hint { offset: place.offset + 1, ..place });
        record_effects(merged, values, old, found, arena)?;
        shared.applied.add(Tuple::Written(found.relation.id(), found.row.tid()));
        shared.save(merged, Some(found))
    }
}

/// Has the history take in what this database has made of an uploaded row. `values` are those that
/// were written to `merged`'s columns.
fn record_effects(
    merged: &mut Merged,
    values: &[Field],
    old: Option<Row>,
    new: Located,
    arena: &Arena,
) -> Result<()> {
    let Located { row, layout, relation } = new;
    let cause =
        if exempt::is_disabled(&layout.table) { Cause::UploadWhileDisabled } else { Cause::Upload };
    // The filter only matters to whether a row has entered it, and a new row has not.
    let filter = match old {
        Some(_) => filter_of(layout, || Condition::of_trigger(relation, FILTER_TRIGGER, arena))?,
        None => None,
    };
    let rows = Describer { layout, filter: filter.as_ref() };

    let has_triggers = relation.has_before_row_triggers();
    let mut written = merged.writes.iter().zip(values).peekable();
    let effect_on = |index: usize, column: &Column| {
        let stored = row.get(column.number);
        let sent = written.next_if(|((at, _), _)| *at == index).map(|(_, &value)| value);
        let encode = |field| column.codec.encode(field, arena);
        match (sent, old) {
            (None, None) if !stored.is_null() => Effect::Defaulted,
            (None, Some(old)) if has_triggers => effect_between(old, row, column),
            (Some(sent), _) if has_triggers && encode(sent).tie_order(&encode(stored)).is_ne() => {
                Effect::Changed
            }
            _ => Effect::None,
        }
    };
    let readers = old.map_or(Readers::Same, |old| rows.readers(old, row));
    let transition = Transition {
        cause,
        old: old.map(|old| rows.old_row(old)),
        new: Some(rows.new_row(row, readers, effect_on, arena)?),
        spelling: None,
    };
    rows.apply(&transition, &mut merged.row_log.history)
}
