//! Records what this database has made of an uploaded row.
//!
//! Defaults and BEFORE triggers can store other values than the device sent, and an update can
//! bring a row into the filter. Devices learn of that only if the history says so.

use cloudsync_crdt::History;
use cloudsync_crdt::transition::{Cause, Effect, Readers, Transition};

use super::decide::Write;
use crate::capture::describe::{Describer, effect_between, filter_of};
use crate::capture::{FILTER_TRIGGER, exempt};
use crate::error::Result;
use crate::pg::query::condition::Condition;
use crate::pg::runtime::memory::Arena;
use crate::pg::storage::row::Row;
use crate::pg::values::field::Field;
use crate::table::{Column, Located};

/// `values` holds what the statement was given for each of `writes`, and `new` is what it stored.
pub(super) fn record_effects(
    history: &mut History,
    writes: &[Write],
    values: &[Field],
    old: Option<Row>,
    new: Located,
    arena: &Arena,
) -> Result<()> {
    let Located { row, layout, relation } = new;
    let cause =
        if exempt::is_disabled(&layout.table) { Cause::UploadWhileDisabled } else { Cause::Upload };
    // The filter is needed only to tell whether an existing row has just entered it.
    let filter = match old {
        Some(_) => filter_of(layout, || Condition::of_trigger(relation, FILTER_TRIGGER, arena))?,
        None => None,
    };
    let rows = Describer { layout, filter: filter.as_ref() };

    let has_triggers = relation.has_before_row_triggers();
    // The columns are asked about in ascending order, which is also the order of the writes.
    let mut written = writes.iter().zip(values).peekable();
    let effect_on = |index: usize, column: &Column| {
        let stored = row.get(column.number);
        let sent = written.next_if(|(write, _)| write.index == index).map(|(_, &value)| value);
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
    rows.apply(&transition, history)
}
