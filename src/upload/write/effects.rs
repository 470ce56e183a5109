//! Records what this database has made of an uploaded row.
//!
//! Casts, defaults and BEFORE triggers can store other values than the device sent, and an update
//! can bring a row into the filter. Devices learn of that only if the history says so.

use cloudsync_crdt::transition::{Cause, Effect, Readers, Transition};
use cloudsync_crdt::{CorrectedBy, Correction, History, Needs};
use cloudsync_error::Result;
use cloudsync_pg::condition::Condition;
use cloudsync_pg::{MemoryContext, Row, TypedDatum};

use super::affinity;
use super::column_rules::ColumnRules;
use super::decide::{ColumnWrite, Winner};
use crate::capture::describe::{Describer, effect_between, filter_of};
use crate::capture::{FILTER_TRIGGER, exempt};
use crate::table::{Column, Located};

/// What a statement was told to write.
#[derive(Clone, Copy)]
pub struct Written<'a> {
    pub writes: &'a [ColumnWrite<'a>],
    /// What it was given for each of the writes that is not left to a default.
    pub values: &'a [TypedDatum<'a>],
    pub rules: &'a ColumnRules<'a>,
}

/// `new` is what the statement has stored.
pub fn record_effects(
    history: &mut History,
    written: Written,
    old: Option<Row>,
    new: Located,
    memory: &MemoryContext,
) -> Result<()> {
    let Located { row, layout, relation } = new;
    let cause =
        if exempt::is_disabled(&layout.table) { Cause::UploadWhileDisabled } else { Cause::Upload };
    // The filter is needed only to tell whether an existing row has just entered it.
    let filter = match old {
        Some(_) => filter_of(layout, || Condition::of_trigger(relation, FILTER_TRIGGER, memory))?,
        None => None,
    };
    let rows = Describer { layout, filter: filter.as_ref() };

    let has_triggers = relation.has_before_row_triggers();
    // The columns are asked about in ascending order, which is also the order of the writes.
    let mut writes = written.writes.iter().peekable();
    let mut values = written.values.iter().copied();
    let effect_on = |index: usize, column: &Column| {
        let stored = row.get(column.number);
        match (writes.next_if(|write| write.index == index), old) {
            (Some(write), _) => {
                let given = write.takes_a_value().then(|| values.next()).flatten();
                // Without triggers the table holds what it was given, which spares detoasting it.
                let stored = if has_triggers || given.is_none() { Some(stored) } else { None };
                let is_whole_text =
                    column.delimiter.is_some() && !matches!(write.winner, Winner::Blocks);
                match effect_of_write(write, column, given, stored, written.rules, memory) {
                    Effect::Corrected(correction) if is_whole_text => {
                        Effect::Replaced(Some(correction))
                    }
                    _ if is_whole_text => Effect::Replaced(None),
                    effect => effect,
                }
            }
            (None, None) if !stored.is_null() => Effect::Defaulted,
            (None, Some(old)) if has_triggers => effect_between(old, row, column),
            (None, _) => Effect::None,
        }
    };
    let readers = old.map_or(Readers::Same, |old| rows.readers(old, row));
    let transition = Transition {
        cause,
        old: old.map(|old| rows.old_row(old)),
        new: Some(rows.new_row(row, readers, effect_on, memory)?),
        spelling: None,
    };
    rows.apply(&transition, history)
}

/// Compares what the device sent, what the statement was `given`, and what it has `stored` if that
/// can be something else.
#[inline]
fn effect_of_write(
    write: &ColumnWrite,
    column: &Column,
    given: Option<TypedDatum>,
    stored: Option<TypedDatum>,
    rules: &ColumnRules,
    memory: &MemoryContext,
) -> Effect {
    let given = column.codec.encode(given.unwrap_or(TypedDatum::null()), memory);
    let stored = stored.map(|stored| column.codec.encode(stored, memory));
    let replaced = stored.filter(|stored| !affinity::is_same(stored, &given));
    let sent = match write.winner {
        Winner::Sent(sent) | Winner::Kept(sent) => sent,
        Winner::Blocks | Winner::Default => given,
    };
    let stored = replaced.unwrap_or(given);
    // In a tie, the author may have taken the other value, and needs this one again.
    let keeps_spelling = || !write.has_tied && rules.may_keep_spelling(write.index, &sent, &stored);
    if affinity::is_same(&stored, &sent) || keeps_spelling() {
        return Effect::None;
    }
    let by = if replaced.is_some() { CorrectedBy::Table } else { CorrectedBy::Type };
    let needs = if !write.has_tied && affinity::takes_in_a_tie(&column.codec, &stored, &sent) {
        Needs::SameVersion
    } else {
        Needs::HigherVersion
    };
    Effect::Corrected(Correction { by, needs })
}
