//! Which process runs another transaction, and since when.

use std::time::Duration;

use pgrx::pg_sys::{self, TransactionId};

use super::compat;

/// The top transaction of one that was seen running under the present snapshot.
pub fn top_of(transaction: TransactionId) -> TransactionId {
    // SAFETY: what ran after the snapshot was taken is not older than its horizon, as this requires.
    unsafe { pg_sys::SubTransGetTopmostTransaction(transaction) }
}

/// A clock that has stepped back gives zero.
pub fn from_microseconds(microseconds: i64) -> Duration {
    Duration::from_micros(microseconds.try_into().unwrap_or(0))
}

/// A top transaction's process id, and its age unless `track_activities` is off. `pg_stat_activity`
/// hides the age from other roles, so callers answer for who sees it.
pub fn process_of(transaction: TransactionId) -> Option<(i32, Option<Duration>)> {
    // SAFETY: discards this transaction's copy of the statistics, as pg_stat_clear_snapshot() does,
    // and reads a new one, of which no reference is kept.
    unsafe {
        pg_sys::pgstat_clear_backend_activity_snapshot();
        let mut all = (1..=pg_sys::pgstat_fetch_stat_numbackends())
            .filter_map(|number| compat::backend_status(number));
        // A parallel worker has no id of its own.
        let status = &all.find(|process| process.backend_xid == transaction)?.backendStatus;
        let started = Some(status.st_xact_start_timestamp).filter(|&time| time != 0);
        let age = |started| from_microseconds(pg_sys::GetCurrentTimestamp() - started);
        Some((status.st_procpid, started.map(age)))
    }
}
