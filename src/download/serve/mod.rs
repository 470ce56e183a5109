//! The kinds of download. Each drives the cursor, and decides when to stop.
//!
//! `window` stops at its limits, and gives an `estimate` of the rest. `chunker` cuts what it serves into payloads,
//! with whole rows in `packs`. `range` serves all of a range or refuses, and `stream` does so a few rows at a time.

pub mod chunker;
mod estimate;
mod packs;
pub mod pushdown;
pub mod range;
pub mod stream;
pub mod window;
pub mod window_end;

use cloudsync_window::StopReason;

/// What one call did.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    /// The changes that it has scanned, and its probes.
    pub charged: u64,
    pub emitted: u64,
    /// Before compression.
    pub bytes: u64,
    pub stop_reason: StopReason,
}
