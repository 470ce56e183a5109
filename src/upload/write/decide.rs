//! Merges one row's incoming changes into its history, and finds what must be written to the table.

use std::collections::BTreeMap;

use cloudsync_crdt::{Clock, History, Name, Verdict, is_alive, whole_text};
use cloudsync_error::{Error, Result, required};
use cloudsync_pg::{MemoryContext, TypedDatum};
use cloudsync_wire::Value;

use super::affinity;
use crate::catalog::Algorithm;
use crate::codec::{Codec, valid_text};
use crate::table::{Layout, Located};
use crate::upload::error_context::ErrorContext;
use crate::upload::gather::incoming::{Incoming, IncomingRow};

/// A column's new value.
#[derive(Clone, Copy)]
pub enum Winner<'p> {
    Sent(Value<'p>),
    /// The column's live blocks, joined.
    Blocks,
    /// The column's default, in place of a NULL that the device had nothing better for.
    Default,
    /// The value that the row has already, in a column that the statement could not name.
    Kept(Value<'p>),
}

/// A column that must be written to the table.
#[derive(Clone, Copy)]
pub struct ColumnWrite<'p> {
    /// An index into the layout's columns.
    pub index: usize,
    pub winner: Winner<'p>,
    /// Whether peers may hold another value under the same version.
    pub has_tied: bool,
}

impl ColumnWrite<'_> {
    /// Whether the statement has a parameter for it.
    pub fn takes_a_value(&self) -> bool {
        !matches!(self.winner, Winner::Default | Winner::Kept(_))
    }
}

/// What a merge leaves to be done.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Changed {
    Nothing,
    /// No change has won, but the sender must be told so.
    HistoryAlone,
    Row,
}

/// How a change has fared against the local value.
#[derive(Clone, Copy)]
struct Decided {
    wins: bool,
    /// Whether a device could decide otherwise, so that the outcome needs a higher version.
    is_disputed: bool,
}

impl Decided {
    fn plainly(wins: bool) -> Self {
        Self { wins, is_disputed: false }
    }
}

impl Winner<'_> {
    /// Converts the value to the type of the layout's column at `index`.
    pub fn cast<'a>(
        self,
        layout: &Layout,
        index: usize,
        history: &History,
        memory: &'a MemoryContext,
    ) -> Result<TypedDatum<'a>> {
        let column = &layout.columns[index];
        match self {
            Winner::Sent(value) | Winner::Kept(value) => column.codec.decode(value, memory),
            Winner::Default => Ok(TypedDatum::null()),
            Winner::Blocks => {
                history.check_block_count(column.id)?;
                let delimiter = column.delimiter.as_deref().unwrap_or_default();
                let text = history.block_text(column.id, delimiter);
                column.codec.decode(text.as_deref().map_or(Value::Null, Value::Text), memory)
            }
        }
    }
}

/// Compares a change with the history. In a grow-only table, a change to a column always wins.
pub fn judge(layout: &Layout, history: &History, change: &Incoming, cl: i64) -> Verdict {
    match layout.table.algorithm {
        // It loses, but a device that holds another text under that version must be told so.
        _ if history.outranks_whole_text(&change.name, change.version, cl) => Verdict::Ties,
        _ if is_recorded_gap(layout, history, change, cl) => Verdict::Loses,
        Algorithm::Gos if change.name != Name::Sentinel => Verdict::Wins,
        _ => history.judge(&change.name, change.version, change.author, cl),
    }
}

/// A second `cloudsync_init` on a device records a NULL for each column that has no clock. That is no write.
#[inline]
fn is_recorded_gap(layout: &Layout, history: &History, change: &Incoming, cl: i64) -> bool {
    let is_sparse = |id| layout.table.column(id).is_some_and(|column| column.is_sparse);
    (change.value, change.version, cl) == (Value::Null, 1, history.cl())
        && matches!(change.name, Name::Column(id) if is_sparse(id))
        && history.clock(&change.name).is_none()
}

/// Whether it is a filler for a column that is merged whole, and that has a clock.
#[inline]
fn is_disputed_filler(layout: &Layout, history: &History, change: &Incoming) -> bool {
    let is_whole = |id| layout.column(id).is_some_and(|column| column.delimiter.is_none());
    change.is_filler
        && matches!(change.name, Name::Column(id) if is_whole(id))
        && history.clock(&change.name).is_some()
}

/// A block's text, which is empty if the block is removed or its value is NULL.
fn block_text(change: &Incoming, memory: &MemoryContext) -> Result<Vec<u8>> {
    if !is_alive(change.version) {
        return Ok(Vec::new());
    }
    match change.value {
        Value::Text(text) => Ok(cloudsync_host::copy(valid_text(text)?.as_bytes())),
        other => Ok(Codec::text().decode(other, memory)?.text(memory).unwrap_or_default().into()),
    }
}

/// The merge of one row. It updates `history` and collects `writes`, and does not touch the table.
pub struct RowMerge<'a, 'p> {
    pub layout: &'a Layout,
    pub history: &'a mut History,
    /// The table's row, locked.
    pub existing: Option<Located<'a>>,
    pub memory: &'a MemoryContext,
    /// The columns whose changes have won, in ascending order.
    pub writes: Vec<ColumnWrite<'p>>,
}

impl<'p> RowMerge<'_, 'p> {
    /// `may_read` tells whether the caller could select the row's column at an index.
    pub fn merge(
        &mut self,
        sent: &IncomingRow<'p>,
        mut may_read: impl FnMut(usize) -> bool,
        context: &mut ErrorContext,
    ) -> Result<Changed> {
        let mut changed = Changed::Nothing;
        let cl_before = self.history.cl();
        // For each column in which a block wins.
        let mut had_text = BTreeMap::new();
        let row = sent.as_meant(self.layout, self.history);
        for change in &row.changes {
            cloudsync_pg::check_for_interrupts();
            // An even causal length means that the row is deleted, whichever column is named.
            let column = change.name.column().filter(|_| is_alive(row.cl));
            let index = column.and_then(|id| self.layout.index_of(id));
            context.on_columns(index);
            if let Some(index) = index.filter(|_| {
                row.cl == cl_before && is_disputed_filler(self.layout, self.history, change)
            }) {
                changed = changed.max(self.weigh_filler(
                    change,
                    index,
                    required(row.resent_since)?,
                    &mut may_read,
                )?);
                continue;
            }
            let verdict = judge(self.layout, self.history, change, row.cl);
            let decided = match verdict {
                _ if self.history.outranks_whole_text(&change.name, change.version, row.cl) => {
                    self.keep_blocks(change, required(index)?, &mut may_read)
                }
                // The new life has just set the column's clock to 0, and the insert has left the column out.
                Verdict::Ties if change.version == 0 && row.cl > cl_before => {
                    Decided::plainly(true)
                }
                Verdict::Ties => self.break_tie(change, required(index)?, &mut may_read)?,
                _ => Decided::plainly(verdict == Verdict::Wins),
            };
            if decided.wins {
                if let Name::Block(id, _) = change.name {
                    had_text.entry(id).or_insert_with(|| self.history.has_text(id));
                }
                let winner = self.accept(change, row.cl, index, &mut may_read)?;
                if let Some(index) = index {
                    let has_tied = verdict == Verdict::Ties;
                    self.set_write(ColumnWrite { index, winner, has_tied });
                }
                changed = Changed::Row;
            }
            if decided.is_disputed {
                // A clock that is above the change's version settles the matter as it is.
                if required(self.history.clock(&change.name))?.version == change.version {
                    self.history.restate(required(column)?);
                    changed = changed.max(Changed::HistoryAlone);
                }
            }
        }
        for write in self.writes.iter().filter(|write| matches!(write.winner, Winner::Blocks)) {
            let id = self.layout.columns[write.index].id;
            self.history.follow_blocks(id, had_text[&id]);
        }
        if row.cl != sent.cl && row.cl > cl_before {
            self.history.note_life_meant(sent.author(), sent.cl);
        }
        context.on_columns(self.writes.iter().map(|write| write.index));
        Ok(changed)
    }

    /// Decides on a value that a device has received, and has sent along with a write of its own. It stands
    /// for a lost write if its version is the higher, but beats none that has been made since, or will be.
    #[cold]
    fn weigh_filler(
        &mut self,
        change: &Incoming<'p>,
        index: usize,
        intact: i64,
        may_read: &mut impl FnMut(usize) -> bool,
    ) -> Result<Changed> {
        let version = required(self.history.clock(&change.name))?.version;
        let Some(existing) = self.existing.filter(|_| change.version >= version && may_read(index))
        else {
            return Ok(Changed::Nothing);
        };
        let column = &self.layout.columns[index];
        let stored = existing.row.get(existing.layout.columns[index].number);
        let is_same = affinity::is_same(&column.codec.encode(stored, self.memory), &change.value);
        if is_same && change.version == version {
            return Ok(Changed::Nothing);
        }
        let wins = !is_same
            && change.version > version
            && !self.history.is_later_than(&change.name, intact);
        self.history.restate_above(column.id, change.version);
        if !wins {
            return Ok(Changed::HistoryAlone);
        }
        self.set_write(ColumnWrite { index, winner: Winner::Sent(change.value), has_tied: false });
        Ok(Changed::Row)
    }

    /// Takes a winning change into the history. `index` is that of its column.
    fn accept(
        &mut self,
        change: &Incoming<'p>,
        cl: i64,
        index: Option<usize>,
        may_read: &mut impl FnMut(usize) -> bool,
    ) -> Result<Winner<'p>> {
        let mut clock = Clock::new(change.version, change.author);
        let mut winner = Winner::Sent(change.value);
        if let (Name::Block(..), Some(index)) = (&change.name, index) {
            // The column's whole text goes into the statement, where an error message or a logged
            // plan could reveal it.
            if self.existing.is_some() && !may_read(index) {
                return Err(Error::denied(
                    "a block cannot be merged into text that this role may not read",
                    "Let the role SELECT the row and the column.",
                ));
            }
            clock.text = block_text(change, self.memory)?;
            winner = Winner::Blocks;
        }
        self.history.accept(change.name.clone(), clock, cl);
        Ok(winner)
    }

    /// Decides against a whole text that is no edit of the column's blocks.
    fn keep_blocks(
        &mut self,
        change: &Incoming,
        index: usize,
        may_read: &mut impl FnMut(usize) -> bool,
    ) -> Decided {
        let column = &self.layout.columns[index];
        let differs = |row: Located| {
            let stored = row.row.get(row.layout.columns[index].number);
            !affinity::is_same(&column.codec.encode(stored, self.memory), &change.value)
        };
        let is_disputed = change.version == whole_text::FIRST_VERSION
            && self.existing.is_some_and(|row| may_read(index) && differs(row));
        if is_disputed {
            self.history.spell_out_whole_text(column.id);
        }
        Decided { wins: false, is_disputed }
    }

    /// Adds a write, in place of any earlier one to the same column.
    fn set_write(&mut self, write: ColumnWrite<'p>) {
        match self.writes.binary_search_by_key(&write.index, |known| known.index) {
            Ok(at) => self.writes[at] = write,
            Err(at) => self.writes.insert(at, write),
        }
    }

    /// Decides between a change and the local value when their versions are equal. The greater
    /// value wins.
    fn break_tie(
        &self,
        change: &Incoming,
        index: usize,
        may_read: &mut impl FnMut(usize) -> bool,
    ) -> Result<Decided> {
        let codec = &self.layout.columns[index].codec;
        let memory = self.memory;
        let clock = required(self.history.clock(&change.name))?;
        let is_block = matches!(change.name, Name::Block(..));
        // If the outcome depended on a hidden value, the caller could find that value by trying
        // others. So the change wins, and the policies then judge it as a write. The exception is
        // a change by the same author, which is the one that we already hold.
        if self.existing.is_some() && !may_read(index) {
            let wins = clock.writer() != change.author;
            return Ok(Decided { wins, is_disputed: wins && !is_block });
        }
        if is_block {
            return Ok(Decided::plainly(block_text(change, memory)? > clock.text));
        }
        let local = if let Some(write) = self.writes.iter().find(|write| write.index == index) {
            write.winner.cast(self.layout, index, self.history, memory)?
        } else if let Some(existing) = self.existing {
            existing.row.get(existing.layout.columns[index].number)
        } else {
            return Ok(Decided::plainly(true));
        };
        // Both sides are compared as we would send them, so that no spelling has an advantage.
        let local = codec.encode(local, memory);
        let incoming = codec.encode(codec.decode(change.value, memory)?, memory);
        if incoming.tie_order(&local).is_gt() {
            return Ok(Decided {
                wins: true,
                is_disputed: !affinity::is_held_as_sent(codec, &local),
            });
        }
        let sender_agrees = affinity::is_same(&local, &change.value)
            || affinity::takes_in_a_tie(codec, &local, &change.value);
        Ok(Decided { wins: false, is_disputed: !sender_agrees })
    }
}
