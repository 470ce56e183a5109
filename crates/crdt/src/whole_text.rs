//! The clock of a block column's whole text, for devices that do not cut it into blocks.
//!
//! It is the column's ordinary clock, which steps whenever the text changes. A text that has never
//! changed needs none stored: its first block stands for it, with [`FIRST_VERSION`].

use crate::{BlockPosition, Clock, ColumnId, History, Name};

pub const FIRST_VERSION: i64 = 1;

/// Whether that is the position at which every text starts. The block keeps its clock when it is removed.
pub fn is_first_block(position: &[u8]) -> bool {
    position == BlockPosition::FIRST
}

impl History {
    /// Whether devices may have received a text for the column.
    pub fn has_text(&self, column: ColumnId) -> bool {
        self.has_blocks(column) || self.clock(&Name::Column(column)).is_some()
    }

    /// Stores the clock that the first block has stood for, so that it can be stepped.
    pub fn spell_out_whole_text(&mut self, column: ColumnId) {
        let name = Name::Column(column);
        if self.clock(&name).is_none_or(|clock| clock.version < FIRST_VERSION) {
            self.set(name, Clock::new(FIRST_VERSION, None));
        }
    }

    /// Stops serving the column's present value, for which its first block would otherwise stand.
    pub fn withhold_column(&mut self, column: ColumnId) {
        if self.has_blocks(column) {
            self.spell_out_whole_text(column);
        }
        self.withhold([Name::Column(column)].into_iter());
    }

    /// For when blocks of an upload have won. `had_text` is as it was before them.
    pub fn follow_blocks(&mut self, column: ColumnId, had_text: bool) {
        let first = Name::Block(column, BlockPosition::between(None, None));
        if had_text || self.clock(&first).is_none() {
            self.spell_out_whole_text(column);
            self.record_column(column);
        }
    }

    /// Whether a write of the whole text is no edit of these blocks. A device that has blocks sends one
    /// for every row when its `cloudsync_init` is called again.
    pub fn outranks_whole_text(&self, name: &Name, version: i64, cl: i64) -> bool {
        let Name::Column(column) = *name else { return false };
        // Version 0 is a default, or what an earlier life has left. Nobody has edited those.
        version <= FIRST_VERSION
            && cl == self.cl
            && self.blocks(column).any(|(_, clock)| clock.version > 0)
            && self.clock(name).is_none_or(|clock| clock.version > 0)
    }
}
