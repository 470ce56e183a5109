//! Tells the client how far a long job has come.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(5);
/// Reading the clock at every step would slow the job down.
const STEPS_PER_CLOCK_CHECK: u64 = 4096;
/// A job reports after this many steps, however little time they took.
const STEPS_PER_REPORT: u64 = 1 << 20;

pub struct Progress {
    what: String,
    done: u64,
    last_report: Instant,
}

impl Progress {
    pub fn new(what: String) -> Self {
        Self { what, done: 0, last_report: Instant::now() }
    }

    #[inline]
    pub fn advance(&mut self) {
        self.done += 1;
        if !self.done.is_multiple_of(STEPS_PER_CLOCK_CHECK) {
            return;
        }
        if self.done.is_multiple_of(STEPS_PER_REPORT) || self.last_report.elapsed() >= INTERVAL {
            self.last_report = Instant::now();
            cloudsync_pg::report::notice(format!("{}: {} so far", self.what, self.done));
        }
    }
}
