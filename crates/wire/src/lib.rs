//! The bytes that sqlite-sync peers exchange: values, keys, payloads, fragments, packs of rows and the schema hash.

mod change;
mod error;
mod fnv;
pub mod fragment;
pub mod key;
pub mod pack;
pub mod payload;
pub mod schema_hash;
mod value;

pub use change::{Change, SiteId};
pub use error::WireError;
pub use value::{Reader, Value};

/// The column name of a change to a row's existence.
pub const SENTINEL: &str = "__[RIP]__";

/// Separates the column from the position in the name of a block.
pub const BLOCK_SEPARATOR: u8 = 0x1f;
