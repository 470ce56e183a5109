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
}

impl StopReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Drained => "drained",
            Self::Rows => "rows",
            Self::Bytes => "bytes",
            Self::Time => "time",
            Self::Chunks => "chunks",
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
    bytes: u64,
    chunks: u64,
}

impl Meter {
    pub fn start(limits: Limits) -> Self {
        let call_budget = tighter(limits.rows, limits.ceiling).unwrap_or(u64::MAX);
        Self { limits, started: Instant::now(), call_budget, scanned: 0, bytes: 0, chunks: 0 }
    }

    pub fn scanned(&self) -> u64 {
        self.scanned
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
        self.limits.resume_rows.saturating_add(self.scanned)
    }

    pub fn window_bytes(&self) -> u64 {
        self.limits.resume_bytes.saturating_add(self.bytes)
    }

    #[inline]
    pub fn charge(&mut self, changes: u64) {
        self.scanned += changes;
    }

    pub fn count_chunk(&mut self, bytes: usize) {
        self.chunks += 1;
        self.bytes += bytes as u64;
    }

    /// How many more changes this call may scan.
    #[inline]
    pub fn call_room(&self) -> u64 {
        self.call_budget.saturating_sub(self.scanned)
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
