//! What a set-up or migration script leaves for a device to upload, so that the server hears of its
//! schema even if it only reads.
//!
//! A stock device uploads nothing but changes to its synced tables. So a greeting is the delete of a
//! row that no table has: the first part of its key is one of these blobs. It is never merged.

use cloudsync_crdt::is_alive;
use cloudsync_wire::Change;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Greeting {
    /// Only the hash of its payload counts.
    Hello,
    /// The device has just gained this table, or names in it.
    CatchUp,
}

/// A key starts with its count of parts, and a short blob with its type and its length.
const BYTES_BEFORE_BLOB: usize = 3;

impl Greeting {
    pub fn blob(self) -> &'static [u8] {
        match self {
            Self::Hello => b"\0cloudsync: hello",
            Self::CatchUp => b"\0cloudsync: catch up",
        }
    }

    #[inline]
    pub fn in_change(change: &Change) -> Option<Self> {
        let rest = change.key.get(BYTES_BEFORE_BLOB..).filter(|_| !is_alive(change.cl))?;
        [Self::Hello, Self::CatchUp].into_iter().find(|greeting| rest.starts_with(greeting.blob()))
    }
}
