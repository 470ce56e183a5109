//! Takes a window through the stretches of a recheck, under the same limits as any versions.

use cloudsync_crdt::{Entry, Position};
use cloudsync_error::Result;
use cloudsync_window::StopReason;
use cloudsync_wire::Change;

use super::chunker::{Ending, Flow};
use super::window::Window;
use crate::download::Halt;
use crate::download::judge::delivery::serve_notice;
use crate::download::judge::reader::Reader;
use crate::download::replay::segments::{NOTICE, Segments};
use crate::download::replay::{Arrival, Replay};
use crate::download::scan::bucket_merge::Role;
use crate::download::scan::entries::{Entries, Next, Span, Unread};
use crate::download::scan::lookahead::guess_changes;

/// A replay in progress.
struct Run<'a, 's> {
    segments: &'a Segments,
    replay: &'a Replay<'s>,
    /// The inner position at which the call came in, and the offset into that change's value.
    resumed: (Position, usize),
}

impl Window<'_> {
    /// Serves what is left of a recheck's stretches. `None` if the call goes on after them.
    #[cold]
    pub fn replay(
        &mut self,
        segments: &Segments,
        reader: &mut Reader,
    ) -> Result<Option<Ending>, Halt> {
        if self.rest.from >= segments.end() {
            return Ok(None);
        }
        let resumed = segments.inner_at(self.cursor());
        let inner = resumed.0;
        // A call that must end here may not evaluate the membership's condition.
        if let Some(ending) = self.end_before(segments, segments.version_of(inner), |_| Ok(1))? {
            return Ok(Some(ending));
        }
        if let Some(reason) = self.chunker.meter.pause() {
            let mut next = segments.cursor_at(inner);
            next.offset += resumed.1;
            return Ok(Some(Ending::Paused { next, reason }));
        }

        let budget = self.chunker.meter.budget_for_probes();
        let arrival = Arrival { inner, served_from: self.served_from, budget };
        if let Some(replay) = Replay::of(segments, arrival, reader)? {
            if let Some(ending) = self.run(&Run { segments, replay: &replay, resumed }, reader)? {
                return Ok(Some(ending));
            }
            if replay.withdraws {
                self.served_from = segments.end();
            }
        }
        if segments.end().version() > self.rest.until {
            return Ok(Some(self.drained()));
        }
        self.begun = Some(segments.end().version() - 1);
        self.rest.from = segments.end();
        Ok(None)
    }

    fn run(&mut self, run: &Run, reader: &mut Reader) -> Result<Option<Ending>, Halt> {
        let Run { segments, replay, resumed: (inner, _) } = *run;
        if let Some(ending) = self.enter_stretch(run, inner)? {
            return Ok(Some(ending));
        }
        // Whatever the budget, the call must get one change further.
        let meter = &mut self.chunker.meter;
        meter.charge_probes(replay.path.probes.min(meter.call_room() - 1));
        if let Some(key) = &replay.notice {
            let add = |change: &Change| self.chunker.add(change, segments.cursor_at(NOTICE), 0);
            if serve_notice(key, segments.start(), reader, add)? == Flow::Stop {
                return Ok(Some(Ending::OutOfChunks));
            }
            self.pass(segments, NOTICE);
        }
        if replay.is_empty() {
            return Ok(None);
        }
        let mut entries =
            Entries::new(&replay.path, replay.span(), self.stepping(), Role::Reading)?;
        let mut scanned_to = replay.from;
        loop {
            let ending = match entries.pull()? {
                Next::Entry(unread) if unread.changes == 0 => None,
                Next::Entry(unread) if unread.first_change()? >= replay.end => return Ok(None),
                Next::Entry(unread) => {
                    scanned_to = unread.end();
                    self.replay_entry(run, &unread, reader)?
                }
                Next::Dead(dead) => dead.and_then(|dead| self.check_time_in(run, scanned_to, dead)),
                Next::End => return Ok(None),
            };
            if ending.is_some() {
                return Ok(ending);
            }
        }
    }

    fn replay_entry(
        &mut self,
        run: &Run,
        unread: &Unread,
        reader: &mut Reader,
    ) -> Result<Option<Ending>, Halt> {
        let Run { segments, replay, resumed } = *run;
        let first = unread.first_change()?;
        // A call that must stop here may not evaluate the policies once more.
        if let Some(ending) = self.stop_before(run, first)? {
            return Ok(Some(ending));
        }
        let rest = Span { from: first, ..replay.span() };
        let room = self.chunker.meter.call_room();
        let mut changes =
            replay.open(unread, reader, &|| guess_changes(&replay.path, rest, room))?;
        while let Some(pending) = changes.pull()? {
            let inner = pending.position();
            if inner != first
                && let Some(ending) = self.stop_before(run, inner)?
            {
                return Ok(Some(ending));
            }
            let start = segments.cursor_at(inner);
            let offset = if inner == resumed.0 { resumed.1 } else { 0 };
            let db_version = start.position.version();
            let add = |change: &Change| {
                self.chunker.add_replayed(&Change { db_version, seq: 0, ..*change }, start, offset)
            };
            if changes.serve(&pending, add)? == Some(Flow::Stop) {
                return Ok(Some(Ending::OutOfChunks));
            }
            self.pass(segments, inner);
        }
        Ok(None)
    }

    /// Charges a change, and notes where the call goes on if a migration overtakes it.
    #[inline]
    fn pass(&mut self, segments: &Segments, inner: Position) {
        self.chunker.meter.charge(1);
        let next = segments.cursor_at(inner.plus(1));
        self.rest.from = next.position;
        self.resumed_at = Some(next);
    }

    #[inline]
    fn stop_before(&mut self, run: &Run, inner: Position) -> Result<Option<Ending>> {
        let ending = self.enter_stretch(run, inner)?;
        let pause = |reason| Ending::Paused { next: run.segments.cursor_at(inner), reason };
        Ok(ending.or_else(|| self.chunker.meter.pause().map(pause)))
    }

    /// As for the log itself, a call that meets only dead entries must still get further.
    fn check_time_in(&self, run: &Run, scanned_to: Position, dead: Position) -> Option<Ending> {
        let meter = &self.chunker.meter;
        let inner = scanned_to.max(Entry::earliest_change_if_at(dead));
        let next = run.segments.cursor_at(inner);
        let has_advanced =
            inner > run.replay.from || (meter.scanned() > 0 && inner > run.resumed.0);
        (has_advanced
            && meter.is_past_time_to_pause()
            && next.position.version() <= self.rest.until)
            .then_some(Ending::Paused { next, reason: StopReason::Time })
    }

    /// Begins the stretch of `inner` if it is a new one, unless the window must end before it.
    #[inline]
    fn enter_stretch(&mut self, run: &Run, inner: Position) -> Result<Option<Ending>> {
        let version = run.segments.version_of(inner);
        if self.begun == Some(version) {
            return Ok(None);
        }
        let end = run.segments.start_of(version + 1);
        let ending =
            self.end_before(run.segments, version, |room| self.measure(run, inner, end, room))?;
        if ending.is_none() {
            self.begun = Some(version);
        }
        Ok(ending)
    }

    /// `charge` tells what the stretch would cost, and need count no further than past its argument.
    fn end_before(
        &self,
        segments: &Segments,
        version: i64,
        charge: impl FnOnce(u64) -> Result<u64>,
    ) -> Result<Option<Ending>> {
        if version > self.rest.until {
            return Ok(Some(self.drained()));
        }
        let meter = &self.chunker.meter;
        let Some(finished) = self.begun.filter(|&it| it < version && meter.window_rows() > 0)
        else {
            return Ok(None);
        };
        let mut reason = meter.cap(self.chunker.open_bytes());
        if let (None, Some(room)) = (reason, meter.window_room())
            && charge(room)? > room
        {
            reason = Some(StopReason::Rows);
        }
        // The stretches in between have nothing, so the next window can start with this one.
        let watermark = if finished >= segments.start().version() { version - 1 } else { finished };
        Ok(reason.map(|reason| Ending::Final { watermark, reason }))
    }

    /// What the inner positions from `from` to `end` would be charged, or more than `room`.
    fn measure(&self, run: &Run, from: Position, end: Position, room: u64) -> Result<u64> {
        let replay = run.replay;
        let mut count = 0;
        if from == run.resumed.0 {
            count = replay.path.probes + u64::from(replay.notice.is_some());
        }
        if replay.is_empty() {
            return Ok(count);
        }
        let span = Span { from: from.max(replay.from), ..replay.span() };
        let mut entries = Entries::new(&replay.path, span, self.stepping(), Role::LookingAhead)?;
        while count <= room {
            match entries.pull()? {
                _ if self.chunker.meter.time_is_up() => return Ok(u64::MAX),
                Next::Entry(unread) if unread.first_change()? < end.min(replay.end) => {
                    count += unread.changes
                }
                Next::Dead(_) => {}
                _ => break,
            }
        }
        Ok(count)
    }
}
