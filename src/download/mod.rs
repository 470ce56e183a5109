//! Downloads: serves changes as rows, as one payload, or as the chunks of a bounded window.
//!
//! Every download is put together from the same parts, each of which uses only those after it:
//!
//! - `serve` has the kinds of download, which decide when to stop.
//! - `context` holds the snapshot and the catalog, and renews them if a migration commits meanwhile.
//! - `compare` finds what has changed about a device's access, and logs a replay of it.
//! - `cursor` goes through the log, with every replay expanded, and charges what it scans.
//! - `replay` says what a recheck brings one device.
//! - `judge` decides what the user gets of an entry.
//! - `scan` finds the log's entries.
//!
//! `probe` and `wait` are no downloads. One times the policies for the report, and the other returns
//! once there may be something to download.

mod compare;
mod context;
mod cursor;
mod judge;
mod probe;
mod replay;
mod scan;
pub mod serve;
mod wait;

pub use self::context::ReadContext;
pub use self::judge::recipient::Recipient;
pub use self::probe::Probe;
pub use self::serve::Tally;
pub use self::serve::chunker::{Chunk, free_spare_buffers};
pub use self::serve::window_end::window_end;
pub use self::wait::wait;
