//! Counts changes in the log without touching a user's table.

use cloudsync_crdt::{Entry, Position};

use super::Source;
use crate::error::Result;
use crate::log::{LogScan, Scanned, Stepping};
use crate::pg::snapshot::Snapshot;
use crate::pg::xact;

/// How many of an entry's changes are at or after `from`.
#[inline]
pub(super) fn changes_from(entry: &Entry, from: Position) -> Result<u64> {
    if entry.position.version() != from.version() || from.seq() == 0 {
        return Ok(entry.changes as u64);
    }
    entry.clocks().try_fold(0, |count, clock| Ok(count + u64::from(clock?.position >= from)))
}

/// Counts a range's changes, but no further than `enough`.
pub(super) fn count_changes(
    snapshot: &Snapshot,
    from: Position,
    until: i64,
    enough: u64,
) -> Result<u64> {
    let (mut scan, mut count) = (LogScan::new(snapshot, from, until, Stepping::Plain)?, 0);
    while count < enough {
        match scan.step()? {
            Scanned::Entry(stored) => count += changes_from(&stored.entry, from)?,
            Scanned::Dead(_) => {}
            Scanned::End => break,
        }
    }
    Ok(count.min(enough))
}

/// Tells the planner whether to hash a policy's subquery, which pays only over many rows.
/// `None` stands for very many.
pub(super) fn expected_checks(
    snapshot: &Snapshot,
    from: Position,
    until: i64,
    budget: u64,
) -> Option<u64> {
    const MANY: u64 = 2000;
    let many = Some(budget).filter(|&budget| budget != u64::MAX);
    // A damaged entry is left for the scan itself to report, if it comes that far.
    let mut scan = LogScan::new(snapshot, from, until, Stepping::Short).ok()?;
    let mut count = 0;
    // Dead entries take steps too, or a guess could take longer than the call may.
    for _ in 0..MANY {
        match scan.step().ok()? {
            Scanned::Entry(stored) => count += changes_from(&stored.entry, from).ok()?,
            Scanned::Dead(_) => {}
            Scanned::End => return Some(count),
        }
        if count >= budget.min(MANY) {
            break;
        }
    }
    many
}

pub(super) enum Ahead {
    Fits { version: i64, changes: u64 },
    TooLarge { version: i64 },
    OutOfTime,
    End,
}

/// Measures one version after another.
pub(super) struct Lookahead<'s> {
    scan: LogScan<'s>,
    /// The first entry of the next version: its version, and its count of changes.
    peeked: Option<(i64, u64)>,
}

impl<'s> Lookahead<'s> {
    pub fn new(
        snapshot: &'s Snapshot,
        first_version: i64,
        until: i64,
        stepping: Stepping,
    ) -> Result<Self> {
        Ok(Self {
            scan: LogScan::new(snapshot, Position::start_of(first_version), until, stepping)?,
            peeked: None,
        })
    }

    /// Stops counting as soon as the version holds more than `room` changes.
    pub fn next_version(&mut self, room: u64, out_of_time: impl Fn() -> bool) -> Result<Ahead> {
        let mut counted = self.peeked.take();
        loop {
            if let Some((version, _)) = counted.filter(|&(_, changes)| changes > room) {
                return Ok(Ahead::TooLarge { version });
            } else if out_of_time() {
                return Ok(Ahead::OutOfTime);
            }
            let next = match self.scan.step()? {
                Scanned::Entry(stored) => {
                    Some((stored.entry.position.version(), stored.entry.changes as u64))
                }
                Scanned::Dead(_) => continue,
                Scanned::End => None,
            };
            counted = match (counted, next) {
                (None, None) => return Ok(Ahead::End),
                (None, first) => first,
                (Some((version, so_far)), Some((same, more))) if same == version => {
                    Some((version, so_far + more))
                }
                (Some((version, changes)), next) => {
                    self.peeked = next;
                    return Ok(Ahead::Fits { version, changes });
                }
            };
        }
    }
}

/// Bounds a version's changes by its highest `seq`, which costs far less than counting them.
pub(super) struct SeqBounds<'s> {
    scan: LogScan<'s>,
    next: Option<Position>,
}

impl<'s> SeqBounds<'s> {
    pub fn new(
        snapshot: &'s Snapshot,
        first_version: i64,
        until: i64,
        stepping: Stepping,
    ) -> Result<Self> {
        let start = Position::start_of(first_version);
        let mut scan = LogScan::new(snapshot, start, until, stepping.max(Stepping::WithPositions))?;
        Ok(Self { next: scan.next_position(), scan })
    }

    /// False says nothing, since overwritten changes leave gaps. Versions are asked in order.
    pub fn surely_fits(&mut self, version: i64, room: u64, out_of_time: impl Fn() -> bool) -> bool {
        while let Some(position) = self.next.filter(|position| position.version() <= version) {
            if (position.version() == version && position.seq() as u64 >= room) || out_of_time() {
                return false;
            }
            self.next = self.scan.next_position();
        }
        true
    }
}

/// The watermark of a window that starts after `since` with a scan budget of `max_rows`.
pub fn window_end(since: i64, max_rows: Option<u64>) -> Result<i64> {
    let source = Source::of_committed()?;
    source.check_start(since)?;
    xact::flush_wal();
    let budget = cloudsync_window::tighter(max_rows, source.catalog.window_rows_ceiling());
    let Some(mut room) = budget.filter(|_| since < source.settled) else {
        return Ok(source.settled.max(since));
    };
    source.with_log_snapshot(|snapshot| {
        let (mut lookahead, mut end) =
            (Lookahead::new(snapshot, since + 1, source.settled, Stepping::Plain)?, None);
        loop {
            match (lookahead.next_version(room, || false)?, end) {
                (Ahead::Fits { version, changes }, _) => {
                    (end, room) = (Some(version), room - changes)
                }
                // The first version is taken whatever its size, and leaves no room for another.
                (Ahead::TooLarge { version }, None) => {
                    (end, room) = (Some(version), 0);
                    lookahead =
                        Lookahead::new(snapshot, version + 1, source.settled, Stepping::Plain)?;
                }
                (Ahead::TooLarge { .. }, Some(end)) => return Ok(end),
                (Ahead::End | Ahead::OutOfTime, _) => return Ok(source.settled),
            }
        }
    })
}
