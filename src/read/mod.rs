//! Serves changes: as rows, as one payload, or as the chunks of a bounded window.

mod chunker;
mod freshness;
mod lookahead;
mod probe;
pub mod range;
mod reader;
mod source;
pub mod window;

pub use chunker::{Chunk, free_spare_buffers};
use cloudsync_crdt::Author;
use cloudsync_window::StopReason;
use cloudsync_wire::SiteId;
pub use lookahead::window_end;
pub use probe::Probe;
pub use source::Source;

/// What one call did.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub scanned: u64,
    pub emitted: u64,
    /// Before compression.
    pub bytes: u64,
    pub stop_reason: StopReason,
}

#[derive(Debug, Clone, Copy)]
pub enum Sites {
    All,
    Only(Author),
    Except(Author),
}

impl Sites {
    #[inline]
    fn include(&self, author: Option<&SiteId>) -> bool {
        match self {
            Sites::All => true,
            Sites::Only(site) => site.as_ref() == author,
            Sites::Except(site) => site.as_ref() != author,
        }
    }
}
