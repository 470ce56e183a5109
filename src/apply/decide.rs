//! Merges one row's incoming changes into its history, and finds what must be written to the table.

use std::cmp::Ordering;

use cloudsync_crdt::{Clock, History, Name, Verdict, is_alive};
use cloudsync_wire::Value;

use super::focus::Focus;
use super::upload::{Incoming, IncomingRow};
use crate::catalog::Algorithm;
use crate::codec::{Codec, valid_text};
use crate::error::{Error, Result};
use crate::pg::runtime::memory::Arena;
use crate::pg::values::field::Field;
use crate::store::required;
use crate::table::{Layout, Located};

/// A column's new value.
#[derive(Clone, Copy)]
pub(super) enum Winner<'p> {
    Sent(Value<'p>),
    /// The column's live blocks, joined.
    Blocks,
}

/// By index into the layout's columns, ascending.
pub(super) type Writes<'p> = Vec<(usize, Winner<'p>)>;

impl Winner<'_> {
    pub fn cast<'a>(
        self,
        layout: &Layout,
        index: usize,
        history: &History,
        arena: &'a Arena,
    ) -> Result<Field<'a>> {
        let column = &layout.columns[index];
        match self {
            Winner::Sent(value) => column.codec.decode(value, arena),
            Winner::Blocks => {
                history.check_block_count(column.id)?;
                let text =
                    history.block_text(column.id, column.delimiter.as_deref().unwrap_or_default());
                column.codec.decode(text.as_deref().map_or(Value::Null, Value::Text), arena)
            }
        }
    }
}

pub(super) fn judge(layout: &Layout, history: &History, change: &Incoming, cl: i64) -> Verdict {
    match layout.table.algorithm {
        Algorithm::Gos if change.name != Name::Sentinel => Verdict::Wins,
        _ => history.judge(&change.name, change.version, change.author, cl),
    }
}

/// A block's text, which is empty if the block is removed or its value is NULL.
fn block_text(change: &Incoming, arena: &Arena) -> Result<Vec<u8>> {
    match change.value {
        _ if !is_alive(change.version) => Ok(Vec::new()),
        Value::Text(text) => Ok(cloudsync_host::copy(valid_text(text)?.as_bytes())),
        other => Ok(Codec::text().decode(other, arena)?.text(arena).unwrap_or_default().into()),
    }
}

pub(super) struct Decision<'a, 'p> {
    pub layout: &'a Layout,
    pub history: &'a mut History,
    /// The table's row, locked.
    pub existing: Option<Located<'a>>,
    pub arena: &'a Arena,
    pub writes: Writes<'p>,
}

impl<'p> Decision<'_, 'p> {
    /// Returns whether any change won. `may_read` tells if the caller could select a column of the row.
    pub fn merge(
        &mut self,
        row: &IncomingRow<'p>,
        mut may_read: impl FnMut(usize) -> bool,
        focus: &mut Focus,
    ) -> Result<bool> {
        let mut any_won = false;
        let row = row.as_meant(self.layout, self.history);
        for change in &row.changes {
            crate::pg::check_for_interrupts();
            // A change to a row's even life is a delete, whatever it names.
            let column = change.name.column().filter(|_| is_alive(row.cl));
            let index = column.and_then(|id| self.layout.index_of(id));
            focus.on_columns(index);
            let wins = match judge(self.layout, self.history, change, row.cl) {
                Verdict::Ties => self.wins_tie(change, required(index)?, &mut may_read)?,
                verdict => verdict == Verdict::Wins,
            };
            if !wins {
                continue;
            }
            any_won = true;
            let mut clock = Clock::new(change.version, change.author);
            let mut winner = Winner::Sent(change.value);
            if let (Name::Block(..), Some(index)) = (&change.name, index) {
                // The whole text goes into the statement, where an error or a plan can show it.
                if self.existing.is_some() && !may_read(index) {
                    return Err(Error::denied(
                        "a block cannot be merged into text that this role may not read",
                        "Let the role SELECT the row and the column.",
                    ));
                }
                (clock.text, winner) = (block_text(change, self.arena)?, Winner::Blocks);
            }
            self.history.accept(change.name.clone(), clock, row.cl);
            match index
                .map(|index| (index, self.writes.binary_search_by_key(&index, |write| write.0)))
            {
                Some((_, Ok(at))) => self.writes[at].1 = winner,
                Some((index, Err(at))) => self.writes.insert(at, (index, winner)),
                None => {}
            }
        }
        focus.on_columns(self.writes.iter().map(|write| write.0));
        Ok(any_won)
    }

    fn wins_tie(
        &self,
        change: &Incoming,
        index: usize,
        may_read: &mut impl FnMut(usize) -> bool,
    ) -> Result<bool> {
        let (codec, arena) = (&self.layout.columns[index].codec, self.arena);
        let clock = required(self.history.clock(&change.name))?;
        // Comparing with a hidden value would let the caller search for it. The change counts as a
        // write, which the policies then judge, unless it is the very write that we hold.
        if self.existing.is_some() && !may_read(index) {
            return Ok(clock.author != change.author);
        }
        if let Name::Block(..) = change.name {
            return Ok(block_text(change, arena)? > clock.text);
        }
        let local = match (self.writes.iter().find(|write| write.0 == index), self.existing) {
            (Some((_, winner)), _) => winner.cast(self.layout, index, self.history, arena)?,
            (None, Some(Located { row, layout, .. })) => row.get(layout.columns[index].number),
            (None, None) => return Ok(true),
        };
        // Both sides are compared as we would send them, so every peer picks the same winner.
        let incoming = codec.encode(codec.decode(change.value, arena)?, arena);
        Ok(incoming.tie_order(&codec.encode(local, arena)) == Ordering::Greater)
    }
}
