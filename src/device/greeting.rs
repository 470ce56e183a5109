//! What a set-up or migration script leaves for a device to upload, so that the server hears of it
//! even if it only reads.
//!
//! A stock device uploads nothing but changes to its synced tables. So a greeting is the delete of a
//! row that no table has: the first part of its key is one of these blobs. It is never merged.

use cloudsync_crdt::is_alive;
use cloudsync_wire::{Change, Value, key};
use serde::Deserialize;

/// The version of the scripts that this release writes. Those of 0.3.0 tell none, and count as 1.
pub const SCRIPT_VERSION: u32 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Greeting {
    /// Its payload has the device's schema hash. The last part of its key is a [`Hello`].
    Hello,
    /// The device has just gained this table, or names in it. The last part of its key is random, so
    /// that one which is sent again differs from a new one.
    CatchUp,
    /// A pack has failed on the device. The last part of its key is the name of that table.
    FailedPack,
    /// A notice has asked the device for an upload, since only that runs with its user's rights to write.
    Retry,
}

/// What a device says of itself, as JSON. A later script may add fields, which this release ignores.
#[derive(Debug, Clone, Deserialize)]
pub struct Hello {
    pub script: u32,
    /// Of its sqlite-sync.
    pub release: String,
    pub blocks: bool,
    pub fragments: bool,
    #[serde(default)]
    pub packs: bool,
    /// The tables and columns whose text it cuts into blocks, by its own names.
    #[serde(default)]
    pub block_columns: Vec<(String, String)>,
}

/// A key starts with its count of parts, and a short blob with its type and its length.
const BYTES_BEFORE_BLOB: usize = 3;

impl Greeting {
    pub fn blob(self) -> &'static [u8] {
        match self {
            Self::Hello => b"\0cloudsync: hello",
            Self::CatchUp => b"\0cloudsync: catch up",
            Self::FailedPack => b"\0cloudsync: failed pack",
            Self::Retry => b"\0cloudsync: retry",
        }
    }

    #[inline]
    pub fn in_change(change: &Change) -> Option<Self> {
        let rest = change.key.get(BYTES_BEFORE_BLOB..).filter(|_| !is_alive(change.cl))?;
        [Self::Hello, Self::CatchUp, Self::FailedPack, Self::Retry]
            .into_iter()
            .find(|greeting| rest.starts_with(greeting.blob()))
    }
}

impl Hello {
    /// `None` for the greeting of a 0.3.0 script, which says nothing of the device.
    pub fn in_key(key: &[u8]) -> Option<Self> {
        match key::decode(key).ok()?.last()? {
            Value::Text(json) => serde_json::from_slice(json).ok(),
            _ => None,
        }
    }
}
