//! Tells the client how far a long job has come.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(5);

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
        if self.done.is_multiple_of(4096)
            && (self.done.is_multiple_of(1 << 20) || self.last_report.elapsed() >= INTERVAL)
        {
            self.last_report = Instant::now();
            crate::pg::runtime::report::notice(format!("{}: {} so far", self.what, self.done));
        }
    }
}
