//! The ways to read a heap table: by index, by tuple id, or in full.
//!
//! A scan holds pins, so it can be moved on only in the scope that made it.

mod by_index;
mod by_tid;
mod whole_table;

pub use by_index::{Compare, IndexScan, ScanStep};
pub use by_tid::TidFetch;
pub use whole_table::TableScan;
