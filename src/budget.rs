//! The execution budget: the most that any one buffering operator may hold.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cloudsync_window::{Accountant, Limit};

use crate::error::{Error, Result};
use crate::guc;
use crate::pg::report;

/// What a held row costs beyond its data.
pub const ROW_OVERHEAD: u64 = 16;

#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub rows: Option<Limit>,
    pub bytes: Option<Limit>,
}

impl Budget {
    /// The lower of each setting and its ceiling.
    #[inline]
    pub fn current() -> Self {
        Self {
            rows: Limit::lowest(guc::buffered_rows()),
            bytes: Limit::lowest(guc::buffered_bytes()),
        }
    }

    pub fn is_set(&self) -> bool {
        self.rows.is_some() || self.bytes.is_some()
    }

    pub fn accountant(&self, operator: &'static str) -> Accountant {
        Accountant::new(operator, self.rows, self.bytes)
    }
}

/// Refuses a buffer of the extension's own that is about to hold this much.
pub fn check(operator: &'static str, rows: u64, bytes: usize) -> Result<()> {
    Ok(Budget::current().accountant(operator).charge(rows, bytes as u64 + rows * ROW_OVERHEAD)?)
}

static IS_PRELOADED: AtomicBool = AtomicBool::new(true);

/// Whether the budget has bound this connection from its first statement.
pub fn is_preloaded() -> bool {
    IS_PRELOADED.load(Relaxed)
}

/// For a library that a statement has loaded.
pub fn note_late_load() {
    IS_PRELOADED.store(false, Relaxed);
    if Budget::current().is_set() {
        report::warn(&Error::wrong_state(
            "cloudsync's execution budget is set, but is not enforced until a connection loads the library",
            "Add cloudsync to shared_preload_libraries.",
        ));
    }
}
