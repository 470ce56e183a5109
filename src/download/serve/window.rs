//! One call of a window: reads the log until the range or a limit ends it. `docs/windows.md` has
//! the contract.

use cloudsync_crdt::{Entry, Position};
use cloudsync_error::{Error, Result};
use cloudsync_window::{Limits, Meter, StopReason};
use cloudsync_wire::Change;
use cloudsync_wire::payload::Compression;

use super::chunker::{Chunk, Chunker, Cursor, Ending, Flow, free_spare_buffers};
use crate::download::context::ReadContext;
use crate::download::judge::access_path;
use crate::download::judge::delivery::Delivery;
use crate::download::judge::reader::Reader;
use crate::download::replay::segments::Segments;
use crate::download::scan::bucket_merge::Role;
use crate::download::scan::entries::{AccessPath, Entries, Next, Span, Unread};
use crate::download::scan::lookahead::{Ahead, Lookahead, SeqBounds, guess_changes};
use crate::download::{Halt, Recipient, Tally};
use crate::log::Stepping;

#[derive(Debug, Clone, Copy)]
pub enum Start {
    /// A new window, after a checkpoint.
    After(i64),
    /// The window of an earlier call.
    At(Cursor),
}

pub struct Request {
    pub start: Start,
    pub until: Option<i64>,
    pub recipient: Recipient,
    pub limits: Limits,
    pub compression: Compression,
}

pub struct Window<'o> {
    pub chunker: Chunker<'o>,
    /// From the first change not yet scanned, to the end of the range.
    pub rest: Span,
    pub resumed_at: Option<Cursor>,
    /// The version that must be finished before the window can end.
    pub begun: Option<i64>,
    /// From here on, the device has been sent all that this snapshot shows, and has withdrawn nothing.
    pub served_from: Position,
    /// Whether the caller has chosen the range's end, which can then be inside a replay.
    ends_early: bool,
}

pub fn serve(
    context: &mut ReadContext,
    request: &Request,
    output: &mut dyn FnMut(&Chunk),
) -> Result<Tally> {
    let until = request.until.map_or(context.settled, |until| until.min(context.settled));
    let mut resumed_at = None;
    let from = match request.start {
        Start::After(since) => {
            context.check_start(since)?;
            if since >= until {
                free_spare_buffers();
                return Ok(Tally::default());
            }
            Position::start_of(since + 1)
        }
        Start::At(cursor) => {
            context.check_start(cursor.position.version())?;
            if cursor.position.version() > until {
                return Err(Error::retry("the cursor is newer than this transaction's snapshot"));
            }
            resumed_at = Some(cursor);
            cursor.position
        }
    };
    let meter = Meter::start(request.limits);
    let mut window = Window {
        chunker: Chunker::new(
            meter,
            context.catalog.chunk_size(),
            request.compression,
            until,
            output,
        ),
        rest: Span { from, until },
        resumed_at,
        begun: resumed_at.map(|cursor| cursor.position.version()),
        served_from: from,
        ends_early: until < context.settled,
    };
    let ending = context.read(request.recipient, |reader| window.scan(reader))?;

    // As in sqlite-sync, a peer that finds nothing of its own to upload gets no chunk at all.
    let mut chunker = window.chunker;
    let is_empty_upload = matches!(request.recipient, Recipient::Only(_))
        && ending.reason() == StopReason::Drained
        && resumed_at.is_none()
        && chunker.emitted == 0;
    if !is_empty_upload {
        chunker.finish(ending)?;
    }
    Ok(Tally {
        scanned: chunker.meter.charged(),
        emitted: chunker.emitted,
        bytes: chunker.meter.bytes(),
        stop_reason: ending.reason(),
    })
}

impl Window<'_> {
    fn scan(&mut self, reader: &mut Reader) -> Result<Ending, Halt> {
        self.chunker.schema_hash = reader.schema.hash;
        self.chunker.makes_fragments = reader.profile()?.is_none_or(|it| it.reads_fragments());
        let path = &access_path::path(reader, self.rest, self.chunker.meter.budget_for_probes())?;
        self.chunker.meter.charge_probes(path.probes);
        self.served_from = self.rest.from;
        // A replay that has begun goes on, even if its entry is no longer on the reader's route.
        if let Some(segments) = Segments::around(self.rest.from.version(), reader)?
            && self.cursor() != Cursor::at(segments.start())
            && let Some(ending) = self.replay(&segments, reader)?
        {
            return Ok(ending);
        }
        let mut entries = Entries::new(path, self.rest, self.stepping(), Role::Reading)?;
        // Opened when it is first needed.
        let mut bounds = None;
        loop {
            let ending = match entries.pull()? {
                Next::Entry(unread) => {
                    if unread.is_control_entry()
                        && let Some(segments) = Segments::of(&unread.stored, reader)?
                        && let Some(ending) = self.replay(&segments, reader)?
                    {
                        return Ok(ending);
                    }
                    match self.enter_version(unread.version(), path, &mut bounds)? {
                        Some(capped) => Some(capped),
                        None => self.scan_entry(&unread, path, reader)?,
                    }
                }
                Next::Dead(Some(position)) => match self.check_time(position) {
                    Some(ending) => self.unless_it_skips_a_replay(ending, reader)?,
                    None => None,
                },
                Next::Dead(None) => None,
                Next::End => Some(self.drain(reader)?),
            };
            if let Some(ending) = ending {
                return Ok(ending);
            }
        }
    }

    /// The entry of a recheck comes after its stretches, and so can be past the end of the range.
    fn drain(&mut self, reader: &mut Reader) -> Result<Ending, Halt> {
        if self.ends_early
            && let Some(segments) = Segments::around(self.rest.until, reader)?
            && let Some(ending) = self.replay(&segments, reader)?
        {
            return Ok(ending);
        }
        Ok(self.drained())
    }

    pub fn drained(&self) -> Ending {
        Ending::Final { watermark: self.rest.until, reason: StopReason::Drained }
    }

    /// Dead entries can lie among the stretches of a recheck that the scan has yet to meet.
    fn unless_it_skips_a_replay(&self, ending: Ending, reader: &Reader) -> Result<Option<Ending>> {
        let version = match ending {
            Ending::Final { watermark, .. } => watermark,
            Ending::Paused { next, .. } => next.position.version(),
            Ending::OutOfChunks => return Ok(Some(ending)),
        };
        let ahead = Segments::around(version, reader)?.filter(|it| self.rest.from < it.end());
        Ok(ahead.is_none().then_some(ending))
    }

    /// Where the call has come to.
    pub fn cursor(&self) -> Cursor {
        Cursor { position: self.rest.from, offset: self.offset_in_value_at(self.rest.from) }
    }

    pub fn stepping(&self) -> Stepping {
        if self.chunker.meter.is_timed() { Stepping::Short } else { Stepping::Plain }
    }

    /// Ends the call if its time has run out while it passes an entry that awaits VACUUM. The next
    /// call must start further on, or it would meet the same dead entries and get no further.
    fn check_time(&self, dead: Position) -> Option<Ending> {
        let meter = &self.chunker.meter;
        let reason = StopReason::Time;
        if dead.version() > self.rest.from.version() {
            let ending = Ending::Final { watermark: dead.version() - 1, reason };
            return meter.is_past_time_limit().then_some(ending);
        }
        // A live entry that the scan has yet to meet can hold changes from before the dead one.
        let next = self.rest.from.max(Entry::earliest_change_if_at(dead));
        let has_advanced = next > self.rest.from || meter.scanned() > 0;
        (has_advanced && meter.is_past_time_to_pause())
            .then_some(Ending::Paused { next: Cursor::at(next), reason })
    }

    /// Begins `version` if it is a new one, unless the window must end before it.
    #[inline]
    fn enter_version<'s>(
        &mut self,
        version: i64,
        path: &AccessPath<'s>,
        bounds: &mut Option<SeqBounds<'s>>,
    ) -> Result<Option<Ending>> {
        // A window that has scanned nothing is at its first version, which is always begun. One that
        // has started over can meet an earlier version than it had begun, which is not finished.
        if let Some(finished) = self.begun
            && finished < version
            && self.chunker.meter.window_rows() > 0
            && let Some(reason) = self.reason_to_end_before(version, path, bounds)?
        {
            return Ok(Some(Ending::Final { watermark: finished, reason }));
        }
        self.begun = Some(version);
        Ok(None)
    }

    fn reason_to_end_before<'s>(
        &self,
        version: i64,
        path: &AccessPath<'s>,
        bounds: &mut Option<SeqBounds<'s>>,
    ) -> Result<Option<StopReason>> {
        let meter = &self.chunker.meter;
        if let Some(reason) = meter.cap(self.chunker.open_bytes()) {
            return Ok(Some(reason));
        }
        let Some(room) = meter.window_room() else { return Ok(None) };
        let bounds = match bounds {
            Some(bounds) => bounds,
            None => {
                let span = Span::of_versions(version, self.rest.until);
                bounds.insert(SeqBounds::new(path, span, self.stepping())?)
            }
        };
        if bounds.surely_fits(version, room, || meter.time_is_up()) {
            return Ok(None);
        }
        let mut lookahead =
            Lookahead::new(path, Span::of_versions(version, version), self.stepping())?;
        Ok(match lookahead.next_version(room, || meter.time_is_up())? {
            Ahead::Fits(_) | Ahead::End => None,
            Ahead::TooLarge { .. } => Some(StopReason::Rows),
            Ahead::OutOfTime => Some(StopReason::Time),
        })
    }

    #[inline]
    fn scan_entry(
        &mut self,
        unread: &Unread,
        path: &AccessPath,
        reader: &mut Reader,
    ) -> Result<Option<Ending>, Halt> {
        if unread.changes == 0 {
            return Ok(None);
        }
        // A call that must pause here may not evaluate the policies once more.
        if let Some(reason) = self.chunker.meter.pause() {
            let position = unread.first_change()?;
            let next = Cursor { position, offset: self.offset_in_value_at(position) };
            return Ok(Some(Ending::Paused { next, reason }));
        }
        let rest = self.rest;
        let room = self.chunker.meter.call_room();
        let ahead = || guess_changes(path, rest, room);
        if unread.is_control_entry()
            && let Some(delivery) = Delivery::of(unread, reader, &ahead)?
        {
            return self.deliver(&delivery, reader);
        }
        let mut changes = reader.open(unread, &ahead)?;
        if changes.are_all_hidden() && unread.changes <= room {
            self.chunker.meter.charge(unread.changes);
            self.rest.from = unread.end();
            return Ok(None);
        }
        while let Some(pending) = changes.pull()? {
            let position = pending.position();
            if let Some(reason) = self.chunker.meter.pause() {
                return Ok(Some(Ending::Paused { next: Cursor::at(position), reason }));
            }
            let offset = self.offset_in_value_at(position);
            if changes
                .serve(&pending, |change| self.chunker.add(change, Cursor::at(position), offset))?
                == Some(Flow::Stop)
            {
                return Ok(Some(Ending::OutOfChunks));
            }
            self.chunker.meter.charge(1);
            self.rest.from = position.plus(1);
        }
        Ok(None)
    }

    #[cold]
    fn deliver(
        &mut self,
        delivery: &Delivery,
        reader: &mut Reader,
    ) -> Result<Option<Ending>, Halt> {
        let position = delivery.position;
        let resumed = Cursor { position, offset: self.offset_in_value_at(position) };
        let (first, mut offset) = resumed.item_and_offset();
        for item in delivery.items_from(first) {
            let start = Cursor::at_item(position, item);
            if let Some(reason) = self.chunker.meter.pause() {
                return Ok(Some(Ending::Paused { next: start, reason }));
            }
            let add = |change: &Change| self.chunker.add_replayed(change, start, offset);
            if delivery.serve(item, reader, add)? == Some(Flow::Stop) {
                return Ok(Some(Ending::OutOfChunks));
            }
            self.chunker.meter.charge(1);
            // This is where the call goes on if a migration overtakes it.
            self.resumed_at = Some(Cursor::at_item(position, item + 1));
            offset = 0;
        }
        self.rest.from = position.plus(1);
        Ok(None)
    }

    /// If the cursor's change has been overwritten, the next one starts at its first byte.
    #[inline]
    fn offset_in_value_at(&self, position: Position) -> usize {
        match self.resumed_at {
            Some(cursor) if cursor.position == position => cursor.offset,
            _ => 0,
        }
    }
}
