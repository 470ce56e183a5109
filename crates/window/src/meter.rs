//! What one call has spent of a window's limits.

use std::time::{Duration, Instant};

use crate::tighter;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum StopReason {
    #[default]
    Drained,
    Rows,
    Bytes,
    Time,
    Chunks,
    /// The device's access has changed, or is still being compared with its record.
    Access,
}

impl StopReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Drained => "drained",
            Self::Rows => "rows",
            Self::Bytes => "bytes",
            Self::Time => "time",
            Self::Chunks => "chunks",
            Self::Access => "access",
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    /// The caller's scan budget, which caps the window and pauses the call.
    pub rows: Option<u64>,
    /// A budget that the caller did not ask for. Such a caller may not know how to resume from a
    /// cursor, so this budget ends the window but never pauses a call.
    pub default_rows: Option<u64>,
    /// The owner's bound on any call.
    pub ceiling: Option<u64>,
    pub bytes: Option<u64>,
    pub time: Option<Duration>,
    pub chunks: Option<u64>,
    /// What the window's earlier calls spent.
    pub resume_rows: u64,
    pub resume_bytes: u64,
}

#[derive(Debug)]
pub struct Meter {
    limits: Limits,
    started: Instant,
    /// What this call may scan.
    call_budget: u64,
    scanned: u64,
    /// Lookups of scope values. They cost as much as changes do, but get a call no further.
    probes: u64,
    bytes: u64,
    chunks: u64,
}

impl Meter {
    pub fn start(limits: Limits) -> Self {
        let call_budget = tighter(limits.rows, limits.ceiling).unwrap_or(u64::MAX);
        let started = Instant::now();
        Self { limits, started, call_budget, scanned: 0, probes: 0, bytes: 0, chunks: 0 }
    }

    pub fn scanned(&self) -> u64 {
        self.scanned
    }

    /// The changes that have been scanned, and the probes.
    #[inline]
    pub fn charged(&self) -> u64 {
        self.scanned + self.probes
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn chunks(&self) -> u64 {
        self.chunks
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn window_rows(&self) -> u64 {
        self.limits.resume_rows.saturating_add(self.charged())
    }

    pub fn window_bytes(&self) -> u64 {
        self.limits.resume_bytes.saturating_add(self.bytes)
    }

    #[inline]
    pub fn charge(&mut self, changes: u64) {
        self.scanned += changes;
    }

    pub fn charge_probes(&mut self, probes: u64) {
        self.probes += probes;
    }

    /// The budget that probes take their share of: the tightest of the call's limits, as changes.
    pub fn budget_for_probes(&self) -> u64 {
        const PROBES_PER_MILLISECOND: u64 = 400;
        let Limits { rows, default_rows, time, .. } = self.limits;
        let in_time =
            time.map(|time| (time.as_millis() as u64).saturating_mul(PROBES_PER_MILLISECOND));
        tighter(rows.or(default_rows), in_time).unwrap_or(u64::MAX).min(self.call_room())
    }

    /// About how many changes one of this caller's windows holds, or `u64::MAX`.
    pub fn changes_per_window(&self) -> u64 {
        const BYTES_PER_CHANGE: u64 = 50;
        let Limits { rows, default_rows, ceiling, bytes, .. } = self.limits;
        let in_bytes = bytes.map(|bytes| bytes / BYTES_PER_CHANGE);
        tighter(tighter(rows.or(default_rows), ceiling), in_bytes).unwrap_or(u64::MAX)
    }

    pub fn count_chunk(&mut self, bytes: usize) {
        self.chunks += 1;
        self.bytes += bytes as u64;
    }

    /// How many more changes this call may scan, or `u64::MAX` if it has no budget.
    #[inline]
    pub fn call_room(&self) -> u64 {
        if self.call_budget == u64::MAX {
            u64::MAX
        } else {
            self.call_budget.saturating_sub(self.charged())
        }
    }

    /// The same under the default budget too, for work that can end the window wherever it likes.
    pub fn room_in_call(&self) -> u64 {
        let default = self.limits.default_rows.filter(|_| self.limits.rows.is_none());
        self.call_room().min(default.map_or(u64::MAX, |rows| rows.saturating_sub(self.charged())))
    }

    /// How many changes a further version may hold and still be begun.
    pub fn window_room(&self) -> Option<u64> {
        let Limits { rows, default_rows, ceiling, .. } = self.limits;
        let budget = tighter(rows.or(default_rows), ceiling)?;
        Some(budget.saturating_sub(self.window_rows()))
    }

    pub fn is_timed(&self) -> bool {
        self.limits.time.is_some()
    }

    pub fn next_chunk_is_last(&self) -> bool {
        self.limits.chunks.is_some_and(|limit| self.chunks + 1 >= limit)
    }

    #[inline]
    pub fn is_past_time_limit(&self) -> bool {
        self.limits.time.is_some_and(|limit| self.elapsed() >= limit)
    }

    /// A call may go on for half as long again to reach the end of a version.
    #[inline]
    pub fn is_past_time_to_pause(&self) -> bool {
        self.limits.time.is_some_and(|limit| self.elapsed() >= limit.saturating_mul(3) / 2)
    }

    /// Whether the call should stop for lack of time. It must scan something first, or repeating it
    /// would never get any further.
    #[inline]
    pub fn time_is_up(&self) -> bool {
        self.scanned > 0 && self.is_past_time_limit()
    }

    /// Why the window ends at this version boundary, whatever follows it. `open_bytes` are in a
    /// chunk that is not yet counted.
    pub fn cap(&self, open_bytes: usize) -> Option<StopReason> {
        let bytes = self.window_bytes().saturating_add(open_bytes as u64);
        if self.limits.bytes.is_some_and(|limit| bytes >= limit) {
            return Some(StopReason::Bytes);
        }
        if self.time_is_up() {
            return Some(StopReason::Time);
        }
        None
    }

    /// Why the call stops before the next change, inside a version.
    #[inline]
    pub fn pause(&self) -> Option<StopReason> {
        if self.call_room() == 0 {
            return Some(StopReason::Rows);
        }
        if self.scanned > 0 && self.is_past_time_to_pause() {
            return Some(StopReason::Time);
        }
        None
    }
}
