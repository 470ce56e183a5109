//! Has a set-returning function in `FROM` give its rows as they are asked for. PostgreSQL's own
//! function scan takes them all before it returns the first.
//!
//! - `path` offers the planner a custom scan in its place. The support function does that, so no hook
//!   and no preloading is needed.
//! - `scan` runs that plan node.
//! - `batch` holds the few rows that have been read ahead.

mod batch;
mod path;
mod scan;

use std::ffi::CStr;

use cloudsync_error::Result;

pub use self::batch::Batch;
use crate::runtime::call::Call;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

/// A scan that starts again must give the same rows, since a cursor finds its place by counting them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    First,
    Repeat,
    /// The pass before gave rows that cannot be had again.
    Unrepeatable,
}

/// The rows of one call. What it opens stays open between its methods, until the scan ends.
pub trait RowStream: Sized + 'static {
    /// What EXPLAIN calls the scan.
    const NAME: &'static CStr;

    /// The `bigint` columns, counted from 0, in whose ascending order the rows come.
    fn order() -> Vec<usize>;

    /// It stands before the first row that lies in `direction`.
    fn start(call: &Call, direction: Direction, pass: Pass) -> Result<Self>;

    /// Fills the empty batch with rows that lie next to the last batch's on that side, in ascending
    /// order. It stays empty if there are none, and the stream then stands beyond that end.
    fn read(&mut self, direction: Direction, batch: &mut Batch) -> Result<()>;

    /// Returns what a next pass would be. It is not called if the query fails.
    fn finish(self) -> Pass;
}
