//! One call of a window: scans the log until the range or a limit ends it. `docs/windows.md` has
//! the contract.

use cloudsync_crdt::{Entry, Position};
use cloudsync_window::{Limits, Meter, StopReason};
use cloudsync_wire::payload::Compression;

use super::chunker::{Chunk, Chunker, Flow, free_spare_buffers};
use super::lookahead::{Ahead, Lookahead, SeqBounds, changes_from, expected_checks};
use super::reader::{Halt, Reader};
use super::{Sites, Source, Tally};
use crate::error::{Error, Result};
use crate::log::{LogScan, Scanned, Stepping, StoredEntry};
use crate::pg::snapshot::Snapshot;

#[derive(Debug, Clone, Copy)]
pub struct Cursor {
    pub position: Position,
    /// Into the value of an oversized change.
    pub offset: usize,
}

#[derive(Debug, Clone, Copy)]
pub enum Start {
    After(i64),
    At(Cursor),
}

pub struct Request {
    pub start: Start,
    pub until: Option<i64>,
    pub sites: Sites,
    pub limits: Limits,
    pub compression: Compression,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Ending {
    Final {
        watermark: i64,
        reason: StopReason,
    },
    Paused {
        next: Position,
        reason: StopReason,
    },
    /// The chunk that says so has already gone out.
    OutOfChunks,
}

impl Ending {
    pub fn reason(self) -> StopReason {
        match self {
            Self::Final { reason, .. } | Self::Paused { reason, .. } => reason,
            Self::OutOfChunks => StopReason::Chunks,
        }
    }
}

struct Window<'o> {
    chunker: Chunker<'o>,
    /// The first change not yet scanned.
    next: Position,
    resumed_at: Option<Cursor>,
    /// The version that must be finished before the window can end.
    begun: Option<i64>,
    end: i64,
}

pub fn serve(
    source: &mut Source,
    request: &Request,
    output: &mut dyn FnMut(&Chunk),
) -> Result<Tally> {
    let end = request.until.map_or(source.settled, |until| until.min(source.settled));
    let (next, resumed_at) = match request.start {
        Start::After(since) => {
            source.check_start(since)?;
            if since >= end {
                free_spare_buffers();
                return Ok(Tally::default());
            }
            (Position::start_of(since + 1), None)
        }
        Start::At(cursor) => {
            source.check_start(cursor.position.version())?;
            if cursor.position.version() > end {
                return Err(Error::retry("the cursor is newer than this transaction's snapshot"));
            }
            (cursor.position, Some(cursor))
        }
    };
    let meter = Meter::start(request.limits);
    let chunker =
        Chunker::new(meter, source.catalog.chunk_size(), request.compression, end, output);
    let begun = resumed_at.map(|cursor| cursor.position.version());
    let mut window = Window { chunker, next, resumed_at, begun, end };
    let ending = source.read(request.sites, |reader| window.scan(reader))?;

    let is_upload = matches!(request.sites, Sites::Only(_));
    let is_drained = ending.reason() == StopReason::Drained;
    let Window { mut chunker, .. } = window;
    if !(is_upload && is_drained && resumed_at.is_none() && chunker.emitted == 0) {
        chunker.finish(ending)?;
    }
    let (scanned, bytes) = (chunker.meter.scanned(), chunker.meter.bytes());
    Ok(Tally { scanned, emitted: chunker.emitted, bytes, stop_reason: ending.reason() })
}

impl Window<'_> {
    fn scan(&mut self, reader: &mut Reader) -> Result<Ending, Halt> {
        self.chunker.schema_hash = reader.catalog.schema_hash;
        let snapshot = reader.log_snapshot;
        let mut log = LogScan::new(snapshot, self.next, self.end, self.stepping())?;
        let mut bounds = None;
        loop {
            let ending = match log.step()? {
                Scanned::Entry(stored) => {
                    match self.begin(stored.entry.position.version(), snapshot, &mut bounds)? {
                        None => self.scan_entry(&stored, reader)?,
                        capped => capped,
                    }
                }
                Scanned::Dead(position) => position.and_then(|position| self.check_time(position)),
                Scanned::End => {
                    Some(Ending::Final { watermark: self.end, reason: StopReason::Drained })
                }
            };
            if let Some(ending) = ending {
                return Ok(ending);
            }
        }
    }

    fn stepping(&self) -> Stepping {
        if self.chunker.meter.is_timed() { Stepping::Short } else { Stepping::Plain }
    }

    /// Ends the call if its time has run out while it passes an entry that awaits VACUUM. The next
    /// call must start further on, or it would meet the same dead entries and get no further.
    fn check_time(&self, dead: Position) -> Option<Ending> {
        let meter = &self.chunker.meter;
        let reason = StopReason::Time;
        if dead.version() > self.next.version() {
            let ending = Ending::Final { watermark: dead.version() - 1, reason };
            return meter.is_past_time_limit().then_some(ending);
        }
        // A live entry that the scan has yet to meet can hold changes from before the dead one.
        let next = self.next.max(Entry::earliest_change_if_at(dead));
        let has_advanced = next > self.next || meter.scanned() > 0;
        (has_advanced && meter.is_past_time_to_pause()).then_some(Ending::Paused { next, reason })
    }

    /// Enters `version` if it is a new one, unless the window must end before it.
    #[inline]
    fn begin<'s>(
        &mut self,
        version: i64,
        snapshot: &'s Snapshot,
        bounds: &mut Option<SeqBounds<'s>>,
    ) -> Result<Option<Ending>> {
        let meter = &self.chunker.meter;
        // A window that has scanned nothing is at its first version, which is always begun.
        if let Some(finished) =
            self.begun.filter(|&begun| begun != version && meter.window_rows() > 0)
        {
            let mut cap = meter.cap(self.chunker.open_bytes());
            if let (None, Some(room)) = (cap, meter.window_room()) {
                let bounds = match bounds {
                    Some(bounds) => bounds,
                    none => {
                        none.insert(SeqBounds::new(snapshot, version, self.end, self.stepping())?)
                    }
                };
                if !bounds.surely_fits(version, room, || meter.time_is_up()) {
                    cap = match Lookahead::new(snapshot, version, version, self.stepping())?
                        .next_version(room, || meter.time_is_up())?
                    {
                        Ahead::Fits { .. } | Ahead::End => None,
                        Ahead::TooLarge { .. } => Some(StopReason::Rows),
                        Ahead::OutOfTime => Some(StopReason::Time),
                    };
                }
            }
            if let Some(reason) = cap {
                return Ok(Some(Ending::Final { watermark: finished, reason }));
            }
        }
        self.begun = Some(version);
        Ok(None)
    }

    #[inline]
    fn scan_entry(
        &mut self,
        stored: &StoredEntry,
        reader: &mut Reader,
    ) -> Result<Option<Ending>, Halt> {
        let (from, room, snapshot) =
            (self.next, self.chunker.meter.call_room(), reader.log_snapshot);
        // Only the entry at a cursor can have changes before `from`.
        let at_cursor = self.chunker.meter.scanned() == 0;
        let changes = if at_cursor {
            changes_from(&stored.entry, from)?
        } else {
            stored.entry.changes as u64
        };
        if changes == 0 {
            return Ok(None);
        }
        let must_pause = self.chunker.meter.pause();
        let mut visible = match must_pause {
            None => reader.open(stored, &|| expected_checks(snapshot, from, self.end, room))?,
            Some(_) => None,
        };
        if visible.is_none() && must_pause.is_none() && changes <= room {
            self.chunker.meter.charge(changes);
            self.next = stored.entry.position.plus(1);
            return Ok(None);
        }
        for clock in stored.entry.clocks() {
            let clock = clock?;
            if clock.position < from {
                visible.as_mut().map(|visible| visible.skip(&clock)).transpose()?;
                continue;
            }
            if let Some(reason) = must_pause.or_else(|| self.chunker.meter.pause()) {
                return Ok(Some(Ending::Paused { next: clock.position, reason }));
            }
            if let Some(visible) = &mut visible {
                // If the cursor's change has been overwritten, the next starts at its first byte.
                let offset = self
                    .resumed_at
                    .filter(|cursor| cursor.position == clock.position)
                    .map_or(0, |cursor| cursor.offset);
                if visible.with_change(&clock, |change| self.chunker.add(change, offset))?
                    == Some(Flow::Stop)
                {
                    return Ok(Some(Ending::OutOfChunks));
                }
            }
            self.chunker.meter.charge(1);
            self.next = clock.position.plus(1);
        }
        Ok(None)
    }
}
