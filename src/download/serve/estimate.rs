//! Estimates what is left of a download, for a progress bar.
//!
//! An index's upper pages tell about how many entries lie between two positions. What the call has been charged
//! for those that it has passed then gives the rate for the rest.

use std::ops::Range;

use cloudsync_crdt::Position;
use cloudsync_error::Result;
use cloudsync_window::{ResumeCursor, Segments, SourcePosition};

use crate::log;

/// The part of the log, or of a replay, that a call is going through.
pub struct Stretch {
    from: Position,
    /// What the call had been charged by then.
    charged_before: u64,
    /// With where its part of the older log ends. Later parts go on from there.
    replay: Option<(Segments, SourcePosition)>,
}

impl Stretch {
    pub fn of_log(from: Position, charged_before: u64) -> Self {
        Self { from, charged_before, replay: None }
    }

    pub fn of_replay(
        segments: &Segments,
        sources: Range<SourcePosition>,
        charged_before: u64,
    ) -> Self {
        Self {
            from: sources.start.0,
            charged_before,
            replay: Some((segments.clone(), sources.end)),
        }
    }

    /// How many changes are yet to be charged from `next` on, up to `until`. It is at least 1.
    pub fn left_from(&self, next: ResumeCursor, until: i64, charged: u64) -> Result<u64> {
        let (reached, end) = match &self.replay {
            Some((segments, end)) => (segments.source_at(next).min(*end).0, segments.start()),
            None => (next.position, Position::end_of(until)),
        };
        let [from, reached, end] = log::estimate_ranks([self.from, reached, end])?;
        let rate = (charged - self.charged_before) as f64 / (reached - from).max(1.0);
        Ok((((end - reached) * rate) as u64).max(1))
    }
}
