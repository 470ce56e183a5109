//! The log line of a download that took long.

use std::time::Instant;

use crate::error::Result;
use crate::guc;
use crate::pg::catalogs::acl;
use crate::pg::catalogs::lookup::quote;
use crate::pg::runtime::report;
use crate::read::Tally;

/// Runs one call of `function`, and logs it if it takes at least as long as
/// `cloudsync.log_min_window_duration`.
#[inline]
pub fn log_if_slow(function: &str, call: impl FnOnce() -> Result<Tally>) -> Result<()> {
    let started = Instant::now();
    let Tally { scanned, emitted, bytes, stop_reason } = call()?;
    let Some(threshold) = guc::log_min_window_duration() else { return Ok(()) };
    let elapsed = started.elapsed();
    if elapsed >= threshold {
        report::log(&format!(
            "cloudsync_{function}: role={} scanned={scanned} emitted={emitted} bytes={bytes} \
             ms={:.3} stop_reason={}",
            quote(&acl::user_name()),
            elapsed.as_secs_f64() * 1e3,
            stop_reason.name(),
        ));
    }
    Ok(())
}
