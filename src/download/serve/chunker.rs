//! Packs a window's changes into chunks. A chunk is held back until what follows it is known,
//! since it carries the cursor of the next change, or the window's end.

use std::cell::Cell;

use cloudsync_crdt::Position;
use cloudsync_error::{Error, Result};
use cloudsync_window::{Ending, Meter, ResumeCursor, StopReason};
use cloudsync_wire::Change;
use cloudsync_wire::fragment::{self, Splitter};
use cloudsync_wire::payload::{CHANGES_VERSION, Compression, FRAGMENTS_VERSION, PayloadWriter};

use super::estimate::Stretch;
use super::packs::Packer;
use crate::download::cursor::Flow;
use crate::download::scan::entries::Span;

thread_local! {
    /// The buffers of a call that left more to download. Faulting in new ones would take a quarter
    /// of the next call's time. A call that drains the range, or finds nothing new, frees them.
    static SPARE_WRITER: Cell<Option<PayloadWriter>> = const { Cell::new(None) };
}

/// The buffers of larger chunks are not kept.
const MAX_SPARE_CHUNK_SIZE: usize = 8 << 20;

pub fn free_spare_buffers() {
    SPARE_WRITER.take();
}

/// The lowest and the highest version in a chunk. Both are zero if it is empty.
#[derive(Debug, Clone, Copy, Default)]
pub struct Versions {
    pub lowest: i64,
    pub highest: i64,
}

/// One row of `cloudsync_payload_chunks`.
pub struct Chunk<'a> {
    pub payload: &'a [u8],
    pub index: u64,
    pub rows: u32,
    pub versions: Versions,
    pub watermark: i64,
    pub next: ResumeCursor,
    pub is_final: bool,
    pub window_bytes: u64,
    pub window_rows: u64,
    /// On the call's last chunk.
    pub stop_reason: Option<StopReason>,
    /// The newest version that the call has seen, whose writes may have kept older changes from it.
    pub as_of: i64,
    /// On the call's last chunk: about how many changes the download has yet to scan.
    pub remaining: Option<u64>,
}

pub struct Chunker<'o> {
    pub meter: Meter,
    pub schema_hash: u64,
    /// If not, a change that is too large for a chunk gets a larger chunk to itself.
    pub makes_fragments: bool,
    pub emitted: u64,
    pub as_of: i64,
    /// `None` unless the device takes packs.
    pub(super) packer: Option<Packer>,
    pub(super) stretch: Stretch,
    /// About how many the replay has that this call logs.
    pub(super) changes_to_replay: u64,
    writer: PayloadWriter,
    holds_fragment: bool,
    versions: Versions,
    chunk_size: usize,
    largest_chunk: usize,
    compression: Compression,
    range_end: i64,
    output: &'o mut dyn FnMut(&Chunk),
}

impl<'o> Chunker<'o> {
    pub fn new(
        meter: Meter,
        chunk_size: usize,
        compression: Compression,
        span: Span,
        output: &'o mut dyn FnMut(&Chunk),
    ) -> Self {
        let writer = SPARE_WRITER.take().unwrap_or_default();
        Self {
            meter,
            schema_hash: 0,
            makes_fragments: true,
            emitted: 0,
            as_of: 0,
            packer: None,
            changes_to_replay: 0,
            stretch: Stretch::of_log(span.from, 0),
            writer,
            holds_fragment: false,
            versions: Versions::default(),
            chunk_size,
            largest_chunk: 0,
            compression,
            range_end: span.until,
            output,
        }
    }

    /// The bytes of the chunk being filled, if it holds any change.
    pub fn open_bytes(&self) -> usize {
        if self.writer.rows() == 0 { 0 } else { self.writer.size() }
    }

    /// Adds a replayed change. Its value is read anew in each call and may have changed, so an
    /// offset that no longer fits starts it over.
    pub fn add_replayed(&mut self, change: &Change, at: ResumeCursor) -> Result<Flow> {
        // The next call must not start with the notice again, or it could get no further.
        if at == at.past_notice()
            && self.is_full_for(change.encoded_len())
            && self.close_before(at)? == Flow::Stop
        {
            return Ok(Flow::Stop);
        }
        let still_fits = self.makes_fragments
            && fragment::is_oversized(change.encoded_len(), self.chunk_size)
            && Splitter::new(*change, self.chunk_size)?.index_at(at.value_offset).is_some();
        self.add(change, if still_fits { at } else { at.start_of_change() })
    }

    /// Adds a change, from the cursor's offset into its value.
    #[inline]
    pub fn add(&mut self, change: &Change, at: ResumeCursor) -> Result<Flow> {
        let len = change.encoded_len();
        let is_oversized = fragment::is_oversized(len, self.chunk_size);
        if is_oversized && self.makes_fragments {
            return self.add_fragments(change, at);
        } else if at.value_offset != 0 && !is_oversized {
            return Err(bad_offset(at));
        }
        if self.is_full_for(len) && self.close_before(at.start_of_change())? == Flow::Stop {
            return Ok(Flow::Stop);
        }
        self.push(change)?;
        self.emitted += 1;
        Ok(Flow::Continue)
    }

    #[inline]
    fn is_full_for(&self, len: usize) -> bool {
        self.holds_fragment || self.writer.size() + len > self.chunk_size
    }

    #[cold]
    fn add_fragments(&mut self, change: &Change, at: ResumeCursor) -> Result<Flow> {
        let splitter = Splitter::new(*change, self.chunk_size)?;
        let first = splitter.index_at(at.value_offset).ok_or_else(|| bad_offset(at))?;
        for index in first..splitter.count() {
            cloudsync_pg::check_for_interrupts();
            let cursor = ResumeCursor { value_offset: splitter.offset_of(index), ..at };
            if self.close_before(cursor)? == Flow::Stop {
                return Ok(Flow::Stop);
            }
            splitter.with_fragment(index, |fragment| self.push(fragment))?;
            self.holds_fragment = true;
        }
        self.emitted += 1;
        Ok(Flow::Continue)
    }

    #[inline]
    fn push(&mut self, change: &Change) -> Result<()> {
        if self.writer.rows() == 0 {
            self.versions.lowest = change.db_version;
        }
        self.versions.highest = change.db_version;
        Ok(self.writer.push(change)?)
    }

    /// Sends the chunk that is being filled, if it holds anything.
    fn close_before(&mut self, next: ResumeCursor) -> Result<Flow> {
        if self.writer.rows() == 0 {
            return Ok(Flow::Continue);
        }
        let is_last = self.meter.next_chunk_is_last();
        self.send(next, None, is_last.then_some(StopReason::Chunks))?;
        Ok(if is_last { Flow::Stop } else { Flow::Continue })
    }

    /// Sends the call's last chunk, which may be empty.
    pub fn finish(&mut self, ending: Ending) -> Result<()> {
        self.send_last(ending)?;
        let buffer_size = self.chunk_size.max(self.largest_chunk);
        if ending.reason() != StopReason::Drained && buffer_size <= MAX_SPARE_CHUNK_SIZE {
            SPARE_WRITER.set(Some(std::mem::take(&mut self.writer)));
        }
        Ok(())
    }

    fn send_last(&mut self, ending: Ending) -> Result<()> {
        match ending {
            Ending::Final { watermark, reason } => self.send(
                ResumeCursor::at(Position::start_of(watermark)),
                Some(watermark),
                Some(reason),
            ),
            Ending::Paused { next, reason } => self.send(next, None, Some(reason)),
            Ending::OutOfChunks => Ok(()),
        }
    }

    fn send(
        &mut self,
        next: ResumeCursor,
        final_watermark: Option<i64>,
        stop_reason: Option<StopReason>,
    ) -> Result<()> {
        let index = self.meter.chunks();
        self.meter.count_chunk(self.writer.size());
        self.largest_chunk = self.largest_chunk.max(self.writer.size());
        let version = if std::mem::take(&mut self.holds_fragment) {
            FRAGMENTS_VERSION
        } else {
            CHANGES_VERSION
        };
        let after = final_watermark.map_or(next, |it| ResumeCursor::at(Position::start_of(it + 1)));
        let remaining = match stop_reason {
            None => None,
            Some(StopReason::Drained) => Some(0),
            Some(StopReason::Access) => Some(self.changes_to_replay.max(1)),
            Some(_) => Some(self.stretch.left_from(after, self.range_end, self.meter.charged())?),
        };
        let writer = match &mut self.packer {
            Some(packer) => packer.pack(&mut self.writer)?,
            None => &mut self.writer,
        };
        let rows = writer.rows();
        (self.output)(&Chunk {
            payload: writer.finish(version, self.schema_hash, self.compression)?,
            index,
            rows,
            versions: std::mem::take(&mut self.versions),
            watermark: final_watermark.unwrap_or(self.range_end),
            next,
            is_final: final_watermark.is_some(),
            window_bytes: self.meter.window_bytes(),
            window_rows: self.meter.window_rows(),
            stop_reason,
            as_of: self.as_of,
            remaining,
        });
        self.writer.clear();
        Ok(())
    }
}

pub fn bad_offset(cursor: ResumeCursor) -> Error {
    let offset = cursor.frag_offset();
    Error::bad_argument(
        format!("no fragment of the change at the cursor starts at resume_frag_offset {offset}"),
        "Pass the cursor of the previous chunk. If payload_max_chunk_size has changed, start the window again.",
    )
}
