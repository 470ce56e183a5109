//! Waits for the settled version to pass a checkpoint.
//!
//! Nobody tells a waiter of a commit, since that would cost each writer something and need shared memory.
//! Instead it looks at a counter that the server keeps anyway, and at the versions only if that has moved.

use std::time::{Duration, Instant};

use cloudsync_error::{Error, Result};
use cloudsync_pg::xact;

use super::ReadContext;
use crate::log::own_versions;

const INTERVAL: Duration = Duration::from_millis(10);

/// Returns the settled version as soon as it is above `since`, or else at the time-out.
pub fn wait(since: i64, timeout: Duration) -> Result<i64> {
    if xact::isolation_uses_xact_snapshot() {
        return Err(Error::wrong_state(
            "cloudsync_wait could never see a commit under this transaction's snapshot",
            "Call it under READ COMMITTED.",
        ));
    }
    if own_versions::all().first().is_some_and(|own| *own.start() - 1 <= since) {
        return Err(Error::wrong_state(
            "this transaction's own writes keep the settled version from passing that one",
            "Commit before you call cloudsync_wait.",
        ));
    }
    let started = Instant::now();
    let mut last_look = None;
    loop {
        let ended = xact::count_of_ended();
        let settled = match last_look {
            Some((ended_then, settled)) if ended_then == ended => settled,
            _ => settled_now(since)?,
        };
        last_look = Some((ended, settled));
        let left = timeout.saturating_sub(started.elapsed());
        if settled > since || left.is_zero() {
            // A caller may take it for a checkpoint, which a crash must not undo.
            xact::flush_wal();
            return Ok(settled);
        }
        xact::sleep(left.min(INTERVAL));
    }
}

fn settled_now(since: i64) -> Result<i64> {
    let context = ReadContext::of_committed()?;
    // A standby that is behind has only to wait.
    if !xact::on_standby() {
        context.check_start(since)?;
    }
    Ok(context.settled)
}
