//! What each kind of write does to a row's history.
//!
//! Events can arrive out of order: a user's trigger may fire first and write the same row, and a
//! deferrable key lets two rows share a key for a while. So whenever an event may be out of date,
//! the row is looked up, and the history is made to agree with the table as it is now.

use cloudsync_crdt::{History, LogKey, Name, is_alive};
use cloudsync_wire::Value;

use super::FILTER_TRIGGER;
use super::bulk::Backfill;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::pg::codec::valid_text;
use crate::pg::condition::Condition;
use crate::pg::memory::Arena;
use crate::pg::relation::{Lock, Relation};
use crate::pg::row::Row;
use crate::pg::snapshot::View;
use crate::table::{Column, Layout, Located, RowFinder, RowKey};

pub(super) fn filter_of<T>(
    layout: &Layout,
    compile: impl FnOnce() -> Option<T>,
) -> Result<Option<T>> {
    let lost = || {
        let message =
            format!("synced table \"{}\" has lost its filter's trigger", layout.table.name);
        Error::wrong_state(message, "Call cloudsync_set_filter or cloudsync_clear_filter for it.")
    };
    layout.table.filter.as_ref().map(|_| compile().ok_or_else(lost)).transpose()
}

/// Records a local write of the value that `row` has in `column`.
#[inline]
pub fn record_column(
    history: &mut History,
    column: &Column,
    row: Row,
    arena: &Arena,
) -> Result<()> {
    let Some(delimiter) = &column.delimiter else {
        history.record_column(column.id);
        return Ok(());
    };
    // A clock from before the column had blocks must not stay withheld once the row is recorded.
    if history.clock(&Name::Column(column.id)).is_some_and(|clock| clock.withheld) {
        history.retain(|name| *name != Name::Column(column.id));
    }
    let text = match column.codec.encode(row.get(column.number), arena) {
        Value::Text(text) => Some(valid_text(text)?),
        _ => None,
    };
    history.record_blocks(column.id, text, delimiter).map_err(|error| {
        Error::from(error).during(&format!("cannot record column \"{}\"", column.name))
    })
}

fn blocks_are_stale(history: &History, column: &Column, row: Row, arena: &Arena) -> bool {
    column.delimiter.as_ref().is_some_and(|delimiter| {
        let recorded = history.block_text(column.id, delimiter);
        recorded.as_deref().map_or(Value::Null, Value::Text)
            != column.codec.encode(row.get(column.number), arena)
    })
}

/// Writes outside a filter leave old text in the blocks, which a row's new readers must not get.
pub fn withhold_stale_blocks(history: &mut History, layout: &Layout, row: Row, arena: &Arena) {
    for column in layout.columns.iter().filter(|_| layout.table.filter.is_some()) {
        if blocks_are_stale(history, column, row, arena) {
            history.withhold_blocks(column.id);
        }
    }
}

fn record_whole(
    history: &mut History,
    layout: &Layout,
    key: &RowKey,
    row: Row,
    arena: &Arena,
) -> Result<()> {
    key.name_if_new(history, &key.canonical);
    history.record_insert(layout.columns.is_empty());
    layout.columns.iter().try_for_each(|column| record_column(history, column, row, arena))
}

/// Records what a history lacks of a row: all of it, or the columns that have no clock to serve.
fn record_missing(
    history: &mut History,
    layout: &Layout,
    key: &RowKey,
    row: Row,
    arena: &Arena,
) -> Result<()> {
    if !is_alive(history.cl()) {
        return record_whole(history, layout, key, row, arena);
    }
    for column in &layout.columns {
        let is_served =
            history.clock(&Name::Column(column.id)).is_some_and(|clock| !clock.withheld);
        let is_missing = match &column.delimiter {
            None => !is_served,
            Some(_) => {
                let is_unknown = !is_served && !history.has_blocks(column.id);
                is_unknown
                    || history.withholds_blocks(column.id)
                    || blocks_are_stale(history, column, row, arena)
            }
        };
        if is_missing {
            record_column(history, column, row, arena)?;
        }
    }
    Ok(())
}

/// Records the writes to one relation.
pub struct Recorder<'a> {
    log: Log,
    arena: Arena,
    relation: &'a Relation,
    layout: &'a Layout,
    filter: Option<&'a Condition<'a>>,
}

impl<'a> Recorder<'a> {
    #[inline]
    pub fn new(
        relation: &'a Relation,
        layout: &'a Layout,
        filter: Option<&'a Condition<'a>>,
    ) -> Result<Self> {
        Ok(Self { log: Log::open()?, arena: Arena::new(), relation, layout, filter })
    }

    fn is_in_filter(&self, row: Row) -> bool {
        self.filter.is_none_or(|filter| filter.holds(row))
    }

    /// Passes on the row that has `row`'s key now, if there is one.
    fn with_current(
        &mut self,
        row: Row,
        key: &RowKey,
        record: impl FnOnce(&mut Self, Option<Row>) -> Result<()>,
    ) -> Result<()> {
        if row.is_untouched() {
            return record(self, Some(row));
        }
        let mut finder = RowFinder::new(self.relation, Lock::Held, View::Latest)?;
        let parts = || Ok(Some(self.layout.key_parts(row).collect()));
        let current = finder.by_log_key(key.log_key.as_bytes(), None, &self.arena, parts)?;
        record(self, current.map(|current| current.row))
    }

    fn record_gone(&mut self, key: &RowKey, even_if_unknown: bool) -> Result<()> {
        self.log.change(&key.log_key, None, false, |history| {
            if is_alive(history.cl()) || (history.cl() == 0 && even_if_unknown) {
                key.name_if_new(history, &key.canonical);
                history.record_delete();
            }
            Ok(())
        })
    }

    /// A clock goes out with the column's present value, which must not happen to a value that was
    /// written outside the filter.
    fn withhold(
        &mut self,
        key: &RowKey,
        row: Row,
        columns: &[&Column],
        has_new_readers: bool,
    ) -> Result<()> {
        self.log.change(&key.log_key, Some(self.layout.hint(row)), false, |history| {
            history.withhold(columns.iter().map(|column| Name::Column(column.id)));
            if has_new_readers {
                withhold_stale_blocks(history, self.layout, row, &self.arena);
            }
            Ok(())
        })
    }

    /// Takes the short cut for a new row, and returns whether that has recorded it. It clears
    /// `probably_new` if the key has a history after all.
    #[inline]
    fn try_start(&mut self, key: &RowKey, row: Row, probably_new: &mut bool) -> Result<bool> {
        let layout = self.layout;
        if !(*probably_new && layout.fits_one_entry && LogKey::holds_inline(&key.canonical)) {
            return Ok(false);
        }
        let columns = layout.columns.iter().map(|column| column.id);
        *probably_new = self.log.start(&key.log_key, columns, layout.hint(row))?.is_ok();
        Ok(*probably_new)
    }

    /// `moved_from` is the row as it was under another key.
    fn record_arrival(
        &mut self,
        key: &RowKey,
        row: Row,
        moved_from: Option<Row>,
        mut probably_new: bool,
    ) -> Result<()> {
        let layout = self.layout;
        if !self.is_in_filter(row) {
            return self.withhold(key, row, &layout.columns.iter().collect::<Vec<_>>(), true);
        }
        if moved_from.is_none() && self.try_start(key, row, &mut probably_new)? {
            return Ok(());
        }
        let arena = &self.arena;
        self.log.change(&key.log_key, Some(layout.hint(row)), probably_new, |history| {
            history.claim();
            let Some(old) = moved_from else {
                return record_whole(history, layout, key, row, arena);
            };
            key.name_if_new(history, &key.canonical);
            layout
                .columns
                .iter()
                .try_for_each(|column| record_column(history, column, row, arena))?;
            history.record_insert(true);
            let changed =
                layout.columns.iter().filter(|column| !old.same_value(row, column.number));
            changed.into_iter().try_for_each(|column| record_column(history, column, row, arena))
        })
    }

    fn arrived(&mut self, key: &RowKey, new: Row, moved_from: Option<Row>) -> Result<()> {
        self.with_current(new, key, |this, current| match current {
            Some(row) => this.record_arrival(key, row, moved_from, true),
            None => this.record_gone(key, false),
        })
    }

    #[inline]
    pub fn inserted(&mut self, new: Row) -> Result<()> {
        self.arrived(&self.layout.key_of(new, &self.arena), new, None)
    }

    pub fn deleted(&mut self, old: Row) -> Result<()> {
        let key = self.layout.key_of(old, &self.arena);
        if self.is_in_filter(old) {
            self.record_gone(&key, true)?;
        }
        self.with_current(old, &key, |this, current| {
            current.map_or(Ok(()), |row| this.record_arrival(&key, row, None, false))
        })
    }

    pub fn updated(&mut self, old: Row, new: Row) -> Result<()> {
        let layout = self.layout;
        let key = layout.key_of(new, &self.arena);
        let same_bytes = layout.key.iter().all(|part| old.same_value(new, part.number));
        if !same_bytes && layout.key_of(old, &self.arena) != key {
            self.deleted(old)?;
            return self.arrived(&key, new, Some(old));
        }
        let changed: Vec<_> =
            layout.columns.iter().filter(|column| !old.same_value(new, column.number)).collect();
        let may_be_newly_visible = layout.visibility_may_differ(old, new);
        if changed.is_empty() && !may_be_newly_visible {
            return Ok(());
        }
        self.with_current(new, &key, |this, current| {
            let Some(row) = current else { return this.record_gone(&key, false) };
            if !this.is_in_filter(row) {
                return this.withhold(&key, row, &changed, may_be_newly_visible);
            }
            let (was_outside, arena) = (!this.is_in_filter(old), &this.arena);
            this.log.change(&key.log_key, Some(layout.hint(row)), false, |history| {
                if !is_alive(history.cl()) {
                    return record_whole(history, layout, &key, row, arena);
                }
                let enters_filter = was_outside || history.withholds_any();
                if enters_filter || may_be_newly_visible {
                    history.resend();
                }
                changed.iter().try_for_each(|column| record_column(history, column, row, arena))?;
                if enters_filter {
                    record_missing(history, layout, &key, row, arena)
                } else {
                    Ok(())
                }
            })
        })
    }

    /// For a row that is about to go with all others.
    pub(super) fn truncated(&mut self, row: Row) -> Result<()> {
        self.arena.reset();
        if self.is_in_filter(row) {
            self.record_gone(&self.layout.key_of(row, &self.arena), true)
        } else {
            Ok(())
        }
    }

    /// Records what the log lacks of an existing row, and returns whether it lacked anything.
    pub(super) fn backfill(&mut self, row: Row, kind: Backfill) -> Result<bool> {
        self.arena.reset();
        if !self.is_in_filter(row) {
            return Ok(false);
        }
        let (key, mut probably_new) =
            (self.layout.key_of(row, &self.arena), matches!(kind, Backfill::New));
        if self.try_start(&key, row, &mut probably_new)? {
            return Ok(true);
        }
        let (layout, arena, mut recorded) = (self.layout, &self.arena, false);
        let was_outside = matches!(kind, Backfill::FilterChanged(earlier) if !earlier.holds(row));
        self.log.change(&key.log_key, Some(layout.hint(row)), probably_new, |history| {
            if was_outside || history.withholds_any() {
                history.resend();
            }
            match kind {
                Backfill::Rekeyed => record_whole(history, layout, &key, row, arena)?,
                _ => record_missing(history, layout, &key, row, arena)?,
            }
            recorded = history.has_unsaved();
            Ok(())
        })?;
        Ok(recorded)
    }
}

/// Sends a row whole if an upload has moved it into the filter.
pub fn record_if_entered(
    history: &mut History,
    key: &RowKey,
    old: Row,
    new: Located,
    arena: &Arena,
) -> Result<()> {
    let filter =
        filter_of(new.layout, || Condition::of_trigger(new.relation, FILTER_TRIGGER, arena))?;
    if filter.is_some_and(|filter| filter.holds(new.row) && !filter.holds(old)) {
        history.resend();
        record_missing(history, new.layout, key, new.row, arena)?;
    }
    Ok(())
}
