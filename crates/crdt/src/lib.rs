//! A row's clocks: how local writes step them, how incoming changes merge into them, and how they
//! are packed into log entries.

mod block_position;
mod blocks;
pub mod clock_limit;
mod correction;
mod entry;
mod filing;
mod history;
mod import;
mod local;
mod log_key;
mod merge;
mod note;
mod position;
mod stand_in;
pub mod transition;
mod unproven_delete;
pub mod whole_text;

pub use block_position::BlockPosition;
pub use blocks::{MAX_BLOCKS, TooManyBlocks};
pub use correction::{CorrectedBy, Correction, Needs};
pub use entry::{Clocks, CorruptEntry, Entry, Hint, Packed, PackedClock, Target};
pub use filing::{Filing, MAX_SCOPES, Shelf, Whereabouts};
pub use history::{Clock, ColumnId, History, Name, NewEntry, SavePlan};
pub use import::{ImportedRow, Joined, RowIs};
pub use log_key::{LogKey, NO_TABLE, NoteKind, TableId};
pub use merge::Verdict;
pub use note::{Image, ImageValues, MembershipId, Note, Reason, Recheck, TableList};
pub use position::Position;
pub use stand_in::{GivesWay, Sent, Yields};

/// Who made a change: `None` is this database.
pub type Author = Option<cloudsync_wire::SiteId>;

/// Odd causal lengths and block versions are alive, even ones are gone.
pub fn is_alive(counter: i64) -> bool {
    counter % 2 != 0
}
