//! Payloads: a 32-byte header, then changes back to back, perhaps compressed.

mod header;
mod read;
mod write;

pub use read::{Changes, Envelope, Payload};
pub use write::{Compression, PayloadWriter};

pub const HEADER_LEN: usize = 32;

/// The largest expanded body that devices accept.
pub const MAX_BODY_LEN: usize = 1_000_000_000;

/// The largest value of the setting `payload_max_chunk_size`.
pub const MAX_CHUNK_LEN: usize = 32 << 20;

pub const CHANGES_VERSION: u8 = 2;
pub const FRAGMENTS_VERSION: u8 = 3;
