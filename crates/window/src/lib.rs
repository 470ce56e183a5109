//! The arithmetic of bounded work: where a window ends or pauses, how it resumes, and when a budget refuses.

mod accountant;
mod meter;
mod resume;
mod segments;

pub use accountant::{Accountant, BudgetExceeded, Limit, LimitKind};
pub use meter::{Limits, Meter, StopReason};
pub use resume::{Ending, ResumeCursor};
pub use segments::{Segments, SourcePosition};

/// Reads a limit given in SQL, where NULL, zero or less means none.
pub fn limit(given: Option<i64>) -> Option<u64> {
    given.filter(|&limit| limit > 0).map(i64::cast_unsigned)
}

/// The tighter of two limits.
pub fn tighter(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).min()
}
