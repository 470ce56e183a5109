//! A row's clocks: how local writes step them, how incoming changes merge into them, and how they
//! are packed into log entries.

mod block_position;
mod blocks;
mod buckets;
pub mod clock_limit;
mod control;
mod correction;
mod entry;
mod history;
mod import;
mod local;
mod log_key;
mod merge;
mod position;
mod synthetic_clock;
pub mod transition;
mod unproven_delete;
pub mod whole_text;

pub use block_position::BlockPosition;
pub use blocks::{MAX_BLOCKS, TooManyBlocks};
pub use buckets::{Bucket, MAX_SCOPES, RowBuckets, RowLocation};
pub use control::{AccessReplay, Control, Image, ImageValues, Recheck, RecheckReason, TableList};
pub use correction::{CorrectedBy, Correction, Needs, correcting_site, is_correcting_site};
pub use entry::{Clocks, CorruptEntry, Entry, Hint, Packed, PackedClock, Target};
pub use history::{Clock, ColumnId, History, Name, NewEntry, SavePlan};
pub use import::{ImportedRow, Joined, RowIs};
pub use log_key::{ControlKind, LogKey, NO_TABLE, TableId};
pub use merge::Verdict;
pub use position::{DevicePosition, Position, Resent};
pub use synthetic_clock::{GivesWay, Sent, Yields};

/// Who made a change: `None` is this database.
pub type Author = Option<cloudsync_wire::SiteId>;

/// Odd causal lengths and block versions are alive, even ones are gone.
pub fn is_alive(counter: i64) -> bool {
    counter % 2 != 0
}
