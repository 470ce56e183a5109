//! The log line of a download that took long.

use std::time::{Duration, Instant};

use cloudsync_error::Result;
use cloudsync_pg::lookup::quote;
use cloudsync_pg::{acl, report};

use crate::download::Tally;
use crate::guc;

/// Runs one call of `function`, and logs it if it takes at least as long as
/// `cloudsync.log_min_window_duration`.
#[inline]
pub fn log_if_slow(function: &str, call: impl FnOnce() -> Result<Tally>) -> Result<()> {
    let started = Instant::now();
    let tally = call()?;
    log_if_took_long(function, tally, started.elapsed());
    Ok(())
}

/// The same for a call that has ended.
pub fn log_if_took_long(function: &str, tally: Tally, elapsed: Duration) {
    let Tally { charged: scanned, emitted, bytes, stop_reason } = tally;
    if guc::log_min_window_duration().is_some_and(|threshold| elapsed >= threshold) {
        report::log(&format!(
            "cloudsync_{function}: role={} scanned={scanned} emitted={emitted} bytes={bytes} \
             ms={:.3} stop_reason={}",
            quote(&acl::user_name()),
            elapsed.as_secs_f64() * 1e3,
            stop_reason.name(),
        ));
    }
}
