//! Says which indexes would spare a table's policies their sequential scans.
//!
//! - `scans` notes the sequential scans of the queries that the policies start.
//! - `keys` reads from a plan which keys an index would need to replace one of them.
//! - `statements` turns the notes into as few `CREATE INDEX` statements as serve them all.

mod keys;
mod scans;
mod statements;

pub use scans::{Observed, is_observing, note_scans, observe};
pub use statements::Advice;
