//! Downloads: serves changes as rows, as one payload, or as the chunks of a bounded window.
//!
//! Every download is put together from the same parts:
//!
//! - `context` holds the snapshot and the catalog, and renews them if a migration overtakes the read.
//! - `scoping` decides whether the reader's scope values can spare it the rest of the log.
//! - `entries` yields the log's entries in position order, with `bucket_merge` for those values.
//! - `reader` finds each entry's row and asks the policies about it.
//! - `changes` makes a change of each clock in the entry.
//! - `names` says what the download's schema calls a table and its columns.
//! - `delivery` makes a notice and a replay of one row, of an entry that is a note about it.
//! - `rechecks` finds rechecks and their stretches, `rechecked_rows` the rows that one is about, and
//!   `replay` the way to those.
//! - `members` asks a membership's condition whether the reader is meant.
//!
//! `range` then serves all of a range or refuses, and `stream` does so a few rows at a time, with
//! `backward` for the other direction. `window` stops at its limits, which `lookahead`
//! measures, and `chunker` packs what it serves. `window_replay` takes it through a recheck.
//! `probe` is no download: it reads chosen rows by
//! key, to time the policies for the report. Nor is `wait`, which returns once there may be one.

mod context;
mod judge;
mod probe;
mod replay;
mod scan;
pub mod serve;
mod wait;

use cloudsync_crdt::{Author, TableId};
use cloudsync_error::Error;
use cloudsync_window::StopReason;
use cloudsync_wire::SiteId;

pub use self::context::ReadContext;
pub use self::probe::Probe;
pub use self::serve::chunker::{Chunk, Cursor, free_spare_buffers};
pub use self::serve::window_end::window_end;
pub use self::wait::wait;
use crate::device::DeviceId;

/// What one call did.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub scanned: u64,
    pub emitted: u64,
    /// Before compression.
    pub bytes: u64,
    pub stop_reason: StopReason,
}

/// The authors whose changes a call serves.
#[derive(Debug, Clone, Copy)]
pub enum Recipient {
    All,
    Only(Author),
    Except(Author),
    /// All but its own, for a device without notices.
    PlainDevice(DeviceId),
    /// All, for a device with notices. It may have withdrawn its own changes, so they come too.
    Device {
        device: DeviceId,
        notices: TableId,
    },
}

impl Recipient {
    #[inline]
    fn device(&self) -> Option<&DeviceId> {
        match self {
            Recipient::PlainDevice(device) | Recipient::Device { device, .. } => Some(device),
            _ => None,
        }
    }

    #[inline]
    fn include(&self, author: Option<&SiteId>) -> bool {
        match self {
            Recipient::All | Recipient::Device { .. } => true,
            Recipient::Only(site) => site.as_ref() == author,
            Recipient::Except(site) => site.as_ref() != author,
            Recipient::PlainDevice(device) => Some(device.site()) != author,
        }
    }

    /// A device would upload again what came under its own site id, so that goes out as the server's.
    #[inline]
    fn shown_as<'a>(&self, author: Option<&'a SiteId>) -> Option<&'a SiteId> {
        author.filter(|&author| self.device().is_none_or(|device| device.site() != author))
    }
}

/// Why a read cannot go on under its snapshot.
pub enum Halt {
    /// A migration has committed since the snapshot was taken. A newer one may do.
    StaleSnapshot,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}
