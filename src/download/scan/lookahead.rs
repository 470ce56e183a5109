//! Counts the changes that lie ahead in the log, without touching a user's table.

use cloudsync_crdt::Position;
use cloudsync_error::Result;
use cloudsync_window::{Meter, StopReason};

use super::bucket_merge::Role;
use super::entries::{AccessPath, Entries, Next, Span};
use crate::log::Stepping;

/// Counts a span's changes, but no further than `enough`.
pub fn count_changes(path: &AccessPath, span: Span, enough: u64) -> Result<u64> {
    let mut entries = Entries::new(path, span, Stepping::Plain, Role::LookingAhead)?;
    let mut count = 0;
    while count < enough {
        match entries.pull()? {
            Next::Entry(unread) => count += unread.changes,
            Next::Dead(_) => {}
            Next::End => break,
        }
    }
    Ok(count.min(enough))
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

/// A version, and the changes that have been counted in it.
#[derive(Clone, Copy)]
pub struct Counted {
    pub version: i64,
    pub changes: u64,
}

pub enum Ahead {
    Fits(Counted),
    TooLarge { version: i64 },
    OutOfTime,
    End,
}

/// Measures one version after another.
pub struct Lookahead<'s> {
    entries: Entries<'s>,
    /// The first entry of the next version, which showed that the last had ended.
    peeked: Option<Counted>,
}

impl<'s> Lookahead<'s> {
    pub fn new(path: &AccessPath<'s>, span: Span, stepping: Stepping) -> Result<Self> {
        Ok(Self { entries: Entries::new(path, span, stepping, Role::LookingAhead)?, peeked: None })
    }

    /// Stops counting as soon as the version holds more than `room` changes.
    pub fn next_version(&mut self, room: u64, out_of_time: impl Fn() -> bool) -> Result<Ahead> {
        let mut counted = self.peeked.take();
        loop {
            if let Some(Counted { version, changes }) = counted
                && changes > room
            {
                return Ok(Ahead::TooLarge { version });
            }
            if out_of_time() {
                return Ok(Ahead::OutOfTime);
            }
            let entry = match self.entries.pull()? {
                Next::Entry(unread) => {
                    Counted { version: unread.version(), changes: unread.changes }
                }
                Next::Dead(_) => continue,
                Next::End => return Ok(counted.map_or(Ahead::End, Ahead::Fits)),
            };
            match &mut counted {
                None => counted = Some(entry),
                Some(so_far) if so_far.version == entry.version => so_far.changes += entry.changes,
                Some(whole) => {
                    self.peeked = Some(entry);
                    return Ok(Ahead::Fits(*whole));
                }
            }
        }
    }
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
        if self.surely_fits(path, span, room, meter)? {
            return Ok(None);
        }
        let mut lookahead =
            Lookahead::new(path, Span { until: span.from.version(), ..span }, stepping(meter))?;
        Ok(match lookahead.next_version(room, || meter.time_is_up())? {
            Ahead::Fits(_) | Ahead::End => None,
            Ahead::TooLarge { .. } => Some(StopReason::Rows),
            Ahead::OutOfTime => Some(StopReason::Time),
        })
    }

    /// Bounds the version's changes by its highest `seq`, which costs far less than counting them. False
    /// says nothing, since overwritten changes leave gaps.
    fn surely_fits(
        &mut self,
        path: &AccessPath<'s>,
        span: Span,
        room: u64,
        meter: &Meter,
    ) -> Result<bool> {
        let (entries, next) = match &mut self.ahead {
            Some(ahead) => ahead,
            None => {
                let stepping = stepping(meter).max(Stepping::WithPositions);
                let mut entries = Entries::new(path, span, stepping, Role::LookingAhead)?;
                let first = entries.pull_position();
                self.ahead.insert((entries, first))
            }
        };
        let version = span.from.version();
        while let Some(position) = next.filter(|position| position.version() <= version) {
            if (position.version() == version && position.seq() as u64 >= room)
                || meter.time_is_up()
            {
                return Ok(false);
            }
            *next = entries.pull_position();
        }
        Ok(true)
    }
}
