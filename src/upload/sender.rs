//! What a payload's header tells of its sender.

use cloudsync_wire::payload::CHANGES_VERSION;

use crate::catalog::Generation;

/// Where changes came from.
#[derive(Clone, Copy)]
pub struct Sender {
    /// The generation of the catalog that had the sender's schema hash, if any had.
    pub generation: Option<Generation>,
    pub schema_hash: u64,
    pub payload_version: u8,
}

impl Sender {
    /// A sender that calls tables and columns by their present names.
    pub const CURRENT: Self =
        Self { generation: None, schema_hash: 0, payload_version: CHANGES_VERSION };
}
