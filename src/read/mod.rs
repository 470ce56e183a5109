//! Serves changes: as rows, as one payload, or as the chunks of a bounded window.

mod chunker;
mod lookahead;
pub mod range;
mod reader;
mod source;
pub mod window;

pub use chunker::Chunk;
use cloudsync_crdt::Author;
use cloudsync_wire::SiteId;
pub use lookahead::window_end;
pub use source::Source;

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
