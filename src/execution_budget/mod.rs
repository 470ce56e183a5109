//! The execution budget: the most that any one buffering operator may hold.
//!
//! A buffering operator is a plan node that keeps its input, such as a sort or a hash table. When a
//! budget is set, each query gets a tap on the node that feeds each such operator, and a gauge
//! there counts the rows that pass. The plan's shape stays as it is. With no budget nothing is
//! installed.
//!
//! - `limits` reads the settings.
//! - `operators` decides which operators are watched, and how each one holds its input.
//! - `gauge` and `aggregate` do the counting.

mod aggregate;
mod gauge;
mod limits;
mod operators;

pub use limits::{Budget, check, is_preloaded, note_late_load};
pub use operators::enforce;
