//! Describes a table's rows as the plain data that a [`Transition`] takes. Its rules, in the crate
//! `cloudsync-crdt`, then decide what the log gets.

use cloudsync_crdt::transition::{
    BlockText, Cell, Effect, Filtered, NewRow, OldRow, Readers, Transition,
};
use cloudsync_crdt::{Clock, History, Name, is_alive};
use cloudsync_error::{Error, Result};
use cloudsync_pg::condition::Condition;
use cloudsync_pg::{MemoryContext, Row};
use cloudsync_wire::Value;

use super::exempt;
use crate::codec::valid_text;
use crate::log::pruned;
use crate::table::{Column, Layout};

/// The table's filter, if it has one. `compile` gives `None` if the filter's trigger is gone.
pub fn filter_of<T>(layout: &Layout, compile: impl FnOnce() -> Option<T>) -> Result<Option<T>> {
    if layout.table.filter.is_none() {
        return Ok(None);
    }
    compile().map(Some).ok_or_else(|| {
        let message =
            format!("synced table \"{}\" has lost its filter's trigger", layout.table.name);
        Error::wrong_state(message, "Call cloudsync_set_filter or cloudsync_clear_filter for it.")
    })
}

/// Describes the rows of one relation.
#[derive(Clone, Copy)]
pub struct Describer<'a> {
    pub layout: &'a Layout,
    pub filter: Option<&'a Condition<'a>>,
}

impl<'a> Describer<'a> {
    pub fn filtered(&self, row: Row) -> Filtered {
        match self.filter {
            None => Filtered::NoFilter,
            Some(filter) if filter.holds(row) => Filtered::Inside,
            Some(_) => Filtered::Outside,
        }
    }

    pub fn old_row(&self, row: Row) -> OldRow {
        OldRow { filtered: self.filtered(row) }
    }

    /// Whether an update has changed what the policies read.
    pub fn readers(&self, old: Row, new: Row) -> Readers {
        let is_changed = |&column: &_| !old.same_value(new, column);
        // Images also have the columns that the policies have read before, and may read again.
        if self.layout.policy_columns.iter().any(is_changed) || self.layout.image.differs(old, new)
        {
            Readers::MayDiffer
        } else {
            Readers::Same
        }
    }

    /// `effect_on` is asked about each of the layout's columns in turn, with its index.
    #[inline]
    pub fn new_row(
        &self,
        row: Row<'a>,
        readers: Readers,
        effect_on: impl FnMut(usize, &Column) -> Effect,
        memory: &'a MemoryContext,
    ) -> Result<NewRow<'a>> {
        self.new_row_as(row, self.filtered(row), readers, effect_on, memory)
    }

    /// For a caller that has run the filter already, which runs once for each row.
    #[inline]
    pub fn new_row_as(
        &self,
        row: Row<'a>,
        filtered: Filtered,
        readers: Readers,
        mut effect_on: impl FnMut(usize, &Column) -> Effect,
        memory: &'a MemoryContext,
    ) -> Result<NewRow<'a>> {
        let mut cells = Vec::with_capacity(self.layout.columns.len());
        for (index, column) in self.layout.columns.iter().enumerate() {
            let blocks = block_text(column, row, memory)?;
            cells.push(Cell { column: column.id, effect: effect_on(index, column), blocks });
        }
        Ok(NewRow { filtered, readers, uploader: exempt::uploader(), cells })
    }

    /// Changes the history as the transition says.
    #[inline]
    pub fn apply(&self, transition: &Transition, history: &mut History) -> Result<()> {
        let cl_before = history.cl();
        transition.apply_to(history).map_err(|error| {
            let name = self.layout.table.column(error.column).map_or("", |column| &column.name);
            Error::from(error.cause).during(&format!("cannot record column \"{name}\""))
        })?;
        let floor = self.layout.table.cl_floor;
        if floor > 0 && cl_before == 0 && history.cl() > 0 {
            history.set(Name::Sentinel, Clock::new(floor + history.cl(), None));
        }
        if !is_alive(cl_before) && is_alive(history.cl()) {
            history.begin_life_above(pruned::floor_of(self.layout.table.id)?);
        }
        Ok(())
    }
}

/// Whether `column` differs between two rows of one relation.
pub fn effect_between(old: Row, new: Row, column: &Column) -> Effect {
    if old.same_value(new, column.number) { Effect::None } else { Effect::Changed }
}

#[inline]
fn block_text<'a>(
    column: &'a Column,
    row: Row<'a>,
    memory: &'a MemoryContext,
) -> Result<Option<BlockText<'a>>> {
    let Some(delimiter) = &column.delimiter else { return Ok(None) };
    let text = match column.codec.encode(row.get(column.number), memory) {
        Value::Text(text) => Some(valid_text(text)?),
        _ => None,
    };
    Ok(Some(BlockText { text, delimiter }))
}
