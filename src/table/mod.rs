//! A synced table as it is in this backend: where its columns are, and how to find its rows.

mod buckets;
mod finder;
mod key;
mod layout;
pub mod names;

pub use finder::{Located, MAX_PINNING_TABLES, RowFinder};

pub use key::{RowKey, key_values};
pub use layout::{Column, Layout, codec_of};
