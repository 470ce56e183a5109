//! Which process runs another transaction, and since when.

use std::time::Duration;

use pgrx::pg_sys::{self, TransactionId};

use crate::compat;

/// The top transaction of one that was seen running under the present snapshot. PostgreSQL forgets
/// the parents of older transactions.
pub fn top_of(transaction: TransactionId) -> TransactionId {
    // SAFETY: this is a lookup in pg_subtrans, which raises an error for a page that it lacks.
    unsafe { pg_sys::SubTransGetTopmostTransaction(transaction) }
}

/// Turns the difference of two timestamps into a duration. It is zero if the clock has stepped
/// back.
pub fn from_microseconds(microseconds: i64) -> Duration {
    Duration::from_micros(microseconds.try_into().unwrap_or(0))
}

/// The id of the process that runs a top transaction, and the transaction's age, which is unknown
/// if `track_activities` is off. `pg_stat_activity` hides that age from other roles, so the caller
/// must check who may see it.
pub fn process_of(transaction: TransactionId) -> Option<(i32, Option<Duration>)> {
    // SAFETY: this discards the transaction's copy of the statistics, as pg_stat_clear_snapshot()
    // does, and reads a new one, of which no reference is kept.
    unsafe {
        pg_sys::pgstat_clear_backend_activity_snapshot();
        for number in 1..=pg_sys::pgstat_fetch_stat_numbackends() {
            let Some(process) = compat::backend_status(number) else { continue };
            // A parallel worker shows no transaction id, so only the leader can match.
            if process.backend_xid != transaction {
                continue;
            }
            let age = match process.backendStatus.st_xact_start_timestamp {
                0 => None,
                started => Some(from_microseconds(pg_sys::GetCurrentTimestamp() - started)),
            };
            return Some((process.backendStatus.st_procpid, age));
        }
    }
    None
}
