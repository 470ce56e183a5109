//! The limits that are in force, and whether this connection has always been bound by them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cloudsync_error::{Error, Result};
use cloudsync_pg::report;
use cloudsync_window::{Accountant, Limit};

use crate::guc;

/// The bytes that a held row is charged beyond its data.
pub(super) const ROW_OVERHEAD: u64 = 16;

/// The limits on each operator. `None` means no limit.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub rows: Option<Limit>,
    pub bytes: Option<Limit>,
}

impl Budget {
    /// Each limit is the lower of the user's setting and the superuser's ceiling.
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

    pub(super) fn accountant(&self, operator: &'static str) -> Accountant {
        Accountant::new(operator, self.rows, self.bytes)
    }
}

/// Refuses a buffer of the extension's own that is about to hold more than the budget allows.
pub fn check(operator: &'static str, rows: u64, bytes: usize) -> Result<()> {
    let bytes = bytes as u64 + rows * ROW_OVERHEAD;
    Budget::current().accountant(operator).charge(rows, bytes)?;
    Ok(())
}

static IS_PRELOADED: AtomicBool = AtomicBool::new(true);

/// Whether the budget has bound this connection from its first statement.
pub fn is_preloaded() -> bool {
    IS_PRELOADED.load(Relaxed)
}

/// Records that a statement loaded the library. The connection's earlier statements ran without the
/// executor hook, so an operator who has set a budget is warned.
pub fn note_late_load() {
    IS_PRELOADED.store(false, Relaxed);
    if Budget::current().is_set() {
        report::warn(&Error::wrong_state(
            "cloudsync's execution budget is set, but is not enforced until a connection loads the library",
            "Add cloudsync to shared_preload_libraries.",
        ));
    }
}
