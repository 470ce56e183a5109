//! Counts the changes that lie ahead in the log, without touching a user's table.

use cloudsync_crdt::Position;
use cloudsync_error::Result;
use cloudsync_window::{Meter, StopReason};

use super::bucket_merge::Role;
use super::entries::{AccessPath, Entries, Next, Span};
use crate::log::Stepping;

/// Counts the changes from the start of `span` up to `end`, but no further than `enough`. `None` if
/// the call's time runs out first.
pub fn count_changes(
    path: &AccessPath,
    span: Span,
    end: Position,
    enough: u64,
    meter: &Meter,
) -> Result<Option<u64>> {
    let mut entries = Entries::new(path, span, stepping(meter), Role::LookingAhead)?;
    let mut count = 0;
    while count < enough {
        if meter.time_is_up() {
            return Ok(None);
        }
        match entries.pull()? {
            Next::Entry(unread) if unread.end() <= end || unread.first_change()? < end => {
                count += unread.changes
            }
            Next::Dead(_) => {}
            Next::Entry(_) | Next::End => break,
        }
    }
    Ok(Some(count.min(enough)))
}

/// Why a window cannot take the changes that have been counted.
pub fn excess(count: Option<u64>, room: u64) -> Option<StopReason> {
    count.map_or(Some(StopReason::Time), |count| (count > room).then_some(StopReason::Rows))
}

/// Guesses how many of a span's changes a call with that budget will read. `None` stands for very
/// many. The planner decides by it whether to hash a policy's subquery, which pays only over many rows.
pub fn guess_changes(path: &AccessPath, span: Span, budget: u64) -> Option<u64> {
    const MANY: u64 = 2000;
    // A damaged entry is left for the read itself to report, if it comes that far.
    let mut entries = Entries::new(path, span, Stepping::Short, Role::LookingAhead).ok()?;
    let mut count = 0;
    // Dead entries take steps too, or a guess could take longer than the call may.
    for _ in 0..MANY {
        // A reader's own entries are scattered, and fetching each twice would double its cost.
        let changes = match path.buckets {
            Some(_) => entries.pull_position().map(|_| 1),
            None => match entries.pull().ok()? {
                Next::Entry(unread) => Some(unread.changes),
                Next::Dead(_) => Some(0),
                Next::End => None,
            },
        };
        let Some(changes) = changes else { return Some(count) };
        count += changes;
        if count >= budget.min(MANY) {
            break;
        }
    }
    (budget != u64::MAX).then_some(budget)
}

/// A call with a time limit must not pass many dead entries in one step.
pub fn stepping(meter: &Meter) -> Stepping {
    if meter.is_timed() { Stepping::Short } else { Stepping::Plain }
}

/// Tells whether one version after another fits a window.
#[derive(Default)]
pub struct VersionGauge<'s> {
    /// Reads only positions, and is on the second of the pair. It is opened when it is first needed.
    ahead: Option<(Entries<'s>, Option<Position>)>,
}

impl<'s> VersionGauge<'s> {
    /// Why a window that has room for so many changes cannot take the first version of `span`.
    pub fn measure(
        &mut self,
        path: &AccessPath<'s>,
        span: Span,
        room: u64,
        meter: &Meter,
    ) -> Result<Option<StopReason>> {
        let (entries, next) = match &mut self.ahead {
            Some(ahead) => ahead,
            None => {
                let stepping = stepping(meter).max(Stepping::WithPositions);
                let mut entries = Entries::new(path, span, stepping, Role::LookingAhead)?;
                let first = entries.pull_position();
                self.ahead.insert((entries, first))
            }
        };
        // A version's highest `seq` bounds its changes, and costs far less than counting them.
        let version = span.from.version();
        while let Some(position) = next.filter(|position| position.version() <= version) {
            if (position.version() == version && position.seq() as u64 >= room)
                || meter.time_is_up()
            {
                let span = Span { until: version, ..span };
                return Ok(excess(count_changes(path, span, span.end(), room + 1, meter)?, room));
            }
            *next = entries.pull_position();
        }
        Ok(None)
    }
}
