//! The one way through the log. It serves each entry to a [`Consumer`], with the replay that a recheck
//! stands for ahead of the recheck's entry, and charges every change that it scans.
//!
//! A consumer sees only changes, and places at which it could stop. So it cannot skip a replay.

use std::convert::Infallible;
use std::ops::Range;

use cloudsync_crdt::{Entry, Position};
use cloudsync_error::Result;
use cloudsync_window::{Ending, Meter, ResumeCursor, Segments, SourcePosition, StopReason};
use cloudsync_wire::Change;

use super::judge::delivery::{Delivery, change_of_notice, serve_notice};
use super::judge::freshness::Halt;
use super::judge::reader::Reader;
use super::replay::recheck::FoundRecheck;
use super::replay::{self, Replay};
use super::scan::bucket_merge::Role;
use super::scan::entries::{AccessPath, Entries, Next, Span, Unread};
use super::scan::lookahead::{VersionGauge, guess_changes, stepping};

/// Takes the visible changes, and decides when the call stops.
pub trait Consumer {
    /// The cursor charges it, and asks it how much room and time the call has left.
    fn meter(&mut self) -> &mut Meter;

    /// It is asked before each change, and before any policy runs for that.
    fn reason_to_pause(&mut self, _: Serving) -> Result<Option<StopReason>> {
        Ok(None)
    }

    /// It is asked between two versions. Given the room that is left, `measure` says why the next version
    /// would not fit.
    fn reason_to_end(
        &mut self,
        _measure: impl FnOnce(u64, &Meter) -> Result<Option<StopReason>>,
    ) -> Result<Option<StopReason>> {
        Ok(None)
    }

    fn take(&mut self, change: &Change, at: ResumeCursor, serving: Serving) -> Result<Flow>;

    /// It is told when the cursor turns to that part of a replay.
    fn enter_replay(&mut self, _: &Segments, _: Range<SourcePosition>) {}

    /// The same when it is back in the log.
    fn leave_replay(&mut self, _: Position) {}
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Serving {
    /// The change is at its own position in the log.
    InPlace,
    /// A control entry has brought it, so counting the log's entries could not foresee it.
    Brought,
}

/// Whether the call goes on after a change.
#[derive(PartialEq, Eq)]
pub enum Flow {
    Continue,
    /// The last chunk that the call may return has gone out.
    Stop,
}

/// Why the cursor does not go on.
pub enum Stop {
    Ended(Ending),
    Halted(Halt),
}

impl<E: Into<Halt>> From<E> for Stop {
    fn from(halt: E) -> Self {
        Self::Halted(halt.into())
    }
}

impl Stop {
    pub fn ending(self) -> Result<Ending, Halt> {
        match self {
            Self::Ended(ending) => Ok(ending),
            Self::Halted(halt) => Err(halt),
        }
    }
}

/// A cursor's scans of the log, which last only as long as their snapshot.
pub struct Scans<'s> {
    path: AccessPath<'s>,
    entries: Entries<'s>,
    gauge: VersionGauge<'s>,
}

/// It outlasts a snapshot, so a read that is halted goes on where it was.
pub struct EntryCursor<'c, C> {
    pub consumer: &'c mut C,
    /// The first change that has not been scanned.
    next: ResumeCursor,
    until: i64,
    /// Whether the caller has chosen that end, which can then lie among a replay's segments.
    pub may_end_in_a_replay: bool,
    /// The version that must be finished before the window can end.
    begun: Option<i64>,
    /// From here on, the device has been sent all that this snapshot shows, and has withdrawn nothing.
    /// A replay that withdraws nothing stops here. Each call starts with its own.
    served_from: Position,
}

impl<'c, C: Consumer> EntryCursor<'c, C> {
    pub fn new(consumer: &'c mut C, Span { from, until }: Span) -> Self {
        let next = ResumeCursor::at(from);
        Self { consumer, next, until, may_end_in_a_replay: false, begun: None, served_from: from }
    }

    /// Goes on where an earlier call has paused.
    pub fn resume(&mut self, at: ResumeCursor) {
        self.next = at;
        self.begun = Some(at.position.version());
    }

    /// Goes on with a later span.
    pub fn move_to(&mut self, span: Span) {
        (self.next, self.until, self.begun) = (ResumeCursor::at(span.from), span.until, None);
    }

    /// Serves a notice that has no entry. In a window it must come first, when no chunk can be full.
    pub fn add_notice(&mut self, key: &[u8], reader: &mut Reader) -> Result<()> {
        let at = self.next;
        serve_notice(key, at.position, reader, |it| self.consumer.take(it, at, Serving::Brought))?;
        self.consumer.meter().charge(1);
        Ok(())
    }

    pub fn rest(&self) -> Span {
        Span { from: self.next.position, until: self.until }
    }

    pub fn serve_all<'s>(
        &mut self,
        path: AccessPath<'s>,
        reader: &mut Reader,
    ) -> Result<Ending, Halt> {
        let serve = || -> Result<Infallible, Stop> {
            let mut scans = self.open(path, reader)?;
            loop {
                self.serve_next(&mut scans, reader)?;
            }
        };
        let Err(stop) = { serve }();
        stop.ending()
    }

    /// It first finishes any replay that has begun, even if the recheck's entry is no longer on the path.
    pub fn open<'s>(
        &mut self,
        path: AccessPath<'s>,
        reader: &mut Reader,
    ) -> Result<Scans<'s>, Stop> {
        self.served_from = self.next.position;
        if let Some(recheck) = FoundRecheck::covering(self.next.position.version(), reader)?
            && self.next != ResumeCursor::at(recheck.segments.start())
        {
            self.replay(&recheck, reader)?;
        }
        let entries =
            Entries::new(&path, self.rest(), stepping(self.consumer.meter()), Role::Reading)?;
        Ok(Scans { path, entries, gauge: VersionGauge::default() })
    }

    /// Takes one entry of the log, live or dead.
    #[inline]
    pub fn serve_next(&mut self, scans: &mut Scans, reader: &mut Reader) -> Result<(), Stop> {
        let Scans { path, entries, gauge } = scans;
        match entries.pull()? {
            Next::Entry(unread) => {
                if unread.is_control_entry()
                    && let Some(recheck) = FoundRecheck::in_entry(&unread.stored, reader)?
                {
                    self.replay(&recheck, reader)?;
                }
                let (version, until) = (unread.version(), self.until);
                self.end_before(version, None, |room, meter| {
                    gauge.measure(path, Span::of_versions(version, until), room, meter)
                })?;
                self.begun = Some(version);
                self.serve_entry(&unread, path, None, reader)?;
                self.next = ResumeCursor::at(unread.end());
                Ok(())
            }
            Next::Dead(position) => position.map_or(Ok(()), |it| self.pass_dead_entry(it, reader)),
            Next::End => {
                // The entry of a recheck comes after its segments, and so can be past the end.
                if self.may_end_in_a_replay
                    && let Some(recheck) = FoundRecheck::covering(self.until, reader)?
                {
                    self.replay(&recheck, reader)?;
                }
                Err(self.drained())
            }
        }
    }

    /// Judges one entry of the log or of a replay, and serves its visible changes.
    #[inline(always)]
    pub fn serve_entry(
        &mut self,
        unread: &Unread,
        path: &AccessPath,
        replay: Option<&Replay>,
        reader: &mut Reader,
    ) -> Result<(), Stop> {
        if unread.changes == 0 {
            return Ok(());
        }
        let (mut at, mut rest) = (self.next, self.rest());
        // Finding its first change takes time, and most entries have no use for that.
        if replay.is_some()
            || unread.is_control_entry()
            || self.consumer.reason_to_pause(Serving::InPlace)?.is_some()
        {
            let first = unread.first_change()?;
            at = self.arrive_at(first, replay)?;
            rest = replay.map_or(rest, |it| it.span_from(SourcePosition(first)));
        }
        let room = self.consumer.meter().call_room();
        let ahead = || guess_changes(path, rest, room);
        let site = reader.catalog.site();
        let (mut changes, mut keep) = match replay {
            Some(replay) => replay.open(unread, reader, &ahead)?,
            None if unread.is_control_entry() => {
                let delivery = match FoundRecheck::in_entry(&unread.stored, reader)? {
                    Some(recheck) => replay::last_notices(&recheck, reader)?,
                    None => Delivery::of(unread, reader, &ahead)?,
                };
                return self.deliver(delivery, at, reader);
            }
            None => (reader.open(unread, &ahead)?, None),
        };
        if replay.is_none() && changes.are_all_hidden() && unread.changes <= room {
            self.consumer.meter().charge(unread.changes);
            return Ok(());
        }
        while let Some(pending) = changes.pull()? {
            let position = pending.position();
            let mut at = self.arrive_at(position, replay)?;
            if let Some(key) = keep.take().filter(|_| at.value_offset == 0) {
                let notice =
                    change_of_notice(&key, Position::start_of(at.position.version()), site);
                let flow = self.consumer.take(&notice, at, Serving::Brought)?;
                at = at.past_notice();
                self.pass(Some(flow), at)?;
                self.pause_before(at, Serving::Brought)?;
            }
            let flow = changes.serve(&pending, |change| match replay {
                None => self.consumer.take(change, at, Serving::InPlace),
                Some(_) => {
                    let moved = Change { db_version: at.position.version(), seq: 0, ..*change };
                    self.consumer.take(&moved, at, Serving::Brought)
                }
            })?;
            let next = position.plus(1);
            let in_replay = replay.map(|it| it.segments.cursor_at(SourcePosition(next)));
            self.pass(flow, in_replay.unwrap_or(ResumeCursor::at(next)))?;
        }
        Ok(())
    }

    /// Serves what a control entry brings this reader. One that brings nothing costs one change.
    #[cold]
    fn deliver(
        &mut self,
        delivery: Option<Delivery>,
        first: ResumeCursor,
        reader: &mut Reader,
    ) -> Result<(), Stop> {
        let Some(delivery) = delivery else {
            return self.pass(None, ResumeCursor::at(first.position.plus(1)));
        };
        for item in delivery.items_from(first.item) {
            let at = if item == first.item {
                first
            } else {
                ResumeCursor::at_item(first.position, item)
            };
            self.pause_before(at, Serving::Brought)?;
            let flow = delivery
                .serve(item, reader, |change| self.consumer.take(change, at, Serving::Brought))?;
            self.pass(flow, ResumeCursor::at_item(first.position, item + 1))?;
        }
        Ok(())
    }

    /// Serves what is left of a recheck's segments.
    #[cold]
    fn replay(&mut self, recheck: &FoundRecheck, reader: &mut Reader) -> Result<(), Stop> {
        let segments = &recheck.segments;
        let position = self.next.position;
        if position >= segments.end() {
            return Ok(());
        }
        let arrival = match self.begun {
            Some(_) => segments.source_at(self.next),
            // All of a segment goes out with `seq` 0, so a span that starts after that is past it.
            None => segments.first_in(position.version() + i64::from(position.seq() > 0)),
        };
        // A call that must stop here may not plan the replay.
        let at = self.with_offset(segments.cursor_at(arrival));
        self.end_before(at.position.version(), Some(segments), |room, _| {
            Ok((room == 0).then_some(StopReason::Rows))
        })?;
        // Nothing may come of it, so it is not `Brought`. Past this, the call has room for one change.
        self.pause_before(at, Serving::InPlace)?;

        let budget = self.consumer.meter().budget_for_probes();
        if let Some(replay) = Replay::of(recheck, arrival, self.served_from, budget, reader)? {
            self.consumer.enter_replay(segments, replay.sources.clone());
            self.serve_replay(&replay, reader)?;
            self.consumer.leave_replay(segments.end());
            if replay.withdraws() {
                self.served_from = segments.end();
            }
        }
        if segments.end().version() > self.until {
            return Err(self.drained());
        }
        self.begun = Some(segments.end().version() - 1);
        self.next = ResumeCursor::at(segments.end());
        Ok(())
    }

    fn serve_replay(&mut self, replay: &Replay, reader: &mut Reader) -> Result<(), Stop> {
        let Replay { segments, arrival, ref path, ref sources, .. } = *replay;
        self.begin_segment(replay, arrival)?;
        self.next = self.with_offset(segments.cursor_at(arrival));
        // Whatever the budget, the call must get one change further.
        let meter = self.consumer.meter();
        meter.charge_probes(path.probes.min(meter.call_room() - 1));
        let mut source = arrival;
        for key in &replay.notices {
            let at = segments.cursor_at(source);
            if source > arrival {
                self.pause_before(at, Serving::Brought)?;
            }
            let flow = serve_notice(key, segments.start(), reader, |it| {
                self.consumer.take(it, at, Serving::Brought)
            })?;
            source = source.next();
            self.pass(Some(flow), segments.cursor_at(source))?;
        }
        if sources.is_empty() {
            return Ok(());
        }
        let stepping = stepping(self.consumer.meter());
        let mut entries = Entries::new(path, replay.span_from(arrival), stepping, Role::Reading)?;
        let mut scanned_to = sources.start.0;
        loop {
            match entries.pull()? {
                Next::Entry(unread)
                    if unread.changes == 0 || unread.first_change()? < sources.end.0 =>
                {
                    self.serve_entry(&unread, path, Some(replay), reader)?;
                    scanned_to = unread.end();
                }
                Next::Entry(_) | Next::End => return Ok(()),
                Next::Dead(None) => {}
                Next::Dead(Some(dead)) => {
                    let next = SourcePosition(scanned_to.max(Entry::earliest_change_if_at(dead)));
                    if next > arrival && segments.version_of(next) <= self.until {
                        let pause =
                            self.pause_for_time(segments.cursor_at(next), next > sources.start);
                        pause.map_or(Ok(()), |ending| Err(Stop::Ended(ending)))?;
                    }
                }
            }
        }
    }

    /// Ends the call if its time has run out while it passes an entry that awaits VACUUM. The next
    /// call must start further on, or it would meet the same dead entries and get no further.
    fn pass_dead_entry(&mut self, dead: Position, reader: &Reader) -> Result<(), Stop> {
        let from = self.next.position;
        let (version, ending) = if dead.version() > from.version() {
            let watermark = dead.version() - 1;
            let ending = Ending::Final { watermark, reason: StopReason::Time };
            (watermark, self.consumer.meter().is_past_time_limit().then_some(ending))
        } else {
            // A live entry that the scan has yet to meet can hold changes from before the dead one.
            let next = from.max(Entry::earliest_change_if_at(dead));
            (next.version(), self.pause_for_time(ResumeCursor::at(next), next > from))
        };
        let Some(ending) = ending else { return Ok(()) };
        // Dead entries can lie among the segments of a recheck that the scan has yet to meet.
        let skips_a_replay =
            FoundRecheck::covering(version, reader)?.is_some_and(|it| from < it.segments.end());
        if skips_a_replay { Ok(()) } else { Err(Stop::Ended(ending)) }
    }

    /// `is_further` tells whether `next` is past where the call has started to scan.
    fn pause_for_time(&mut self, next: ResumeCursor, is_further: bool) -> Option<Ending> {
        let meter = self.consumer.meter();
        let is_due = (is_further || meter.scanned() > 0) && meter.is_past_time_to_pause();
        is_due.then_some(Ending::Paused { next, reason: StopReason::Time })
    }

    /// Returns the cursor of the change at that position of the log, or of the replay's source, unless the
    /// call must stop before it.
    #[inline(always)]
    fn arrive_at(
        &mut self,
        position: Position,
        replay: Option<&Replay>,
    ) -> Result<ResumeCursor, Stop> {
        let (at, serving) = match replay {
            None if position == self.next.position => (self.next, Serving::InPlace),
            // If the change at which a call was to resume has been overwritten, the next starts at its first byte.
            None => (ResumeCursor::at(position), Serving::InPlace),
            Some(replay) => {
                self.begin_segment(replay, SourcePosition(position))?;
                let at = replay.segments.cursor_at(SourcePosition(position));
                (self.with_offset(at), Serving::Brought)
            }
        };
        self.pause_before(at, serving)?;
        Ok(at)
    }

    /// Adds the offset at which the call was to resume, if that was in this change's value.
    fn with_offset(&self, at: ResumeCursor) -> ResumeCursor {
        if self.next.start_of_change() == at { self.next } else { at }
    }

    #[inline]
    fn pause_before(&mut self, next: ResumeCursor, serving: Serving) -> Result<(), Stop> {
        let reason = self.consumer.reason_to_pause(serving)?;
        reason.map_or(Ok(()), |reason| Err(Stop::Ended(Ending::Paused { next, reason })))
    }

    /// Charges a change that has been served, or that was hidden if there is no `flow`.
    #[inline]
    fn pass(&mut self, flow: Option<Flow>, next: ResumeCursor) -> Result<(), Stop> {
        if flow == Some(Flow::Stop) {
            return Err(Stop::Ended(Ending::OutOfChunks));
        }
        self.consumer.meter().charge(1);
        self.next = next;
        Ok(())
    }

    fn begin_segment(&mut self, replay: &Replay, from: SourcePosition) -> Result<(), Stop> {
        let version = replay.segments.version_of(from);
        self.end_before(version, Some(replay.segments), |room, meter| {
            replay.measure(from, room, meter)
        })?;
        self.begun = Some(version);
        Ok(())
    }

    /// Ends the window if `version` is a new one, and the consumer cannot take it. A read that has started
    /// over can meet an earlier version than it had begun, which is not finished.
    #[inline]
    fn end_before(
        &mut self,
        version: i64,
        among: Option<&Segments>,
        measure: impl FnOnce(u64, &Meter) -> Result<Option<StopReason>>,
    ) -> Result<(), Stop> {
        if version > self.until {
            return Err(self.drained());
        }
        let Some(finished) = self.begun.filter(|&begun| begun < version) else { return Ok(()) };
        let Some(reason) = self.consumer.reason_to_end(measure)? else { return Ok(()) };
        // The segments in between are empty, so the next window can start with this one.
        let is_within_replay = among.is_some_and(|segments| finished >= segments.first_version);
        let watermark = if is_within_replay { version - 1 } else { finished };
        Err(Stop::Ended(Ending::Final { watermark, reason }))
    }

    fn drained(&self) -> Stop {
        Stop::Ended(Ending::Final { watermark: self.until, reason: StopReason::Drained })
    }
}
