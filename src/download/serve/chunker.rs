//! Packs a window's changes into chunks. A chunk is held back until what follows it is known,
//! since it carries the cursor of the next change, or the window's end.

use std::cell::Cell;

use cloudsync_crdt::Position;
use cloudsync_error::{Error, Result};
use cloudsync_window::{Meter, StopReason};
use cloudsync_wire::Change;
use cloudsync_wire::fragment::{self, Splitter};
use cloudsync_wire::payload::{CHANGES_VERSION, Compression, FRAGMENTS_VERSION, PayloadWriter};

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

/// Where the next call of a window goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cursor {
    pub position: Position,
    /// Into the value of a change that goes as fragments. Within a delivery, whose changes share a
    /// position, the bits above a value's length count its items.
    pub offset: usize,
}

const OFFSET_BITS: u32 = 30;

impl Cursor {
    pub fn at(position: Position) -> Self {
        Self { position, offset: 0 }
    }

    pub fn at_item(position: Position, item: usize) -> Self {
        Self { position, offset: item << OFFSET_BITS }
    }

    /// A delivery's item, and the offset into that item's value.
    pub fn item_and_offset(self) -> (usize, usize) {
        (self.offset >> OFFSET_BITS, self.offset % (1 << OFFSET_BITS))
    }
}

/// How a call ends.
#[derive(Debug, Clone, Copy)]
pub enum Ending {
    /// The window ends too, and the device may checkpoint.
    Final { watermark: i64, reason: StopReason },
    /// The window goes on in another call.
    Paused { next: Cursor, reason: StopReason },
    /// The same, but the chunk that says so has already gone out.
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
    pub next: Cursor,
    pub is_final: bool,
    pub window_bytes: u64,
    pub window_rows: u64,
    /// On the call's last chunk.
    pub stop_reason: Option<StopReason>,
}

pub struct Chunker<'o> {
    pub meter: Meter,
    pub schema_hash: u64,
    /// If not, a change that is too large for a chunk gets a larger chunk to itself.
    pub makes_fragments: bool,
    pub emitted: u64,
    writer: PayloadWriter,
    holds_fragment: bool,
    versions: Versions,
    chunk_size: usize,
    largest_chunk: usize,
    compression: Compression,
    range_end: i64,
    output: &'o mut dyn FnMut(&Chunk),
}

/// Whether the call goes on after a change.
#[derive(PartialEq, Eq)]
pub enum Flow {
    Continue,
    /// The last chunk that the call may return has gone out.
    Stop,
}

impl<'o> Chunker<'o> {
    pub fn new(
        meter: Meter,
        chunk_size: usize,
        compression: Compression,
        range_end: i64,
        output: &'o mut dyn FnMut(&Chunk),
    ) -> Self {
        let writer = SPARE_WRITER.take().unwrap_or_default();
        Self {
            meter,
            schema_hash: 0,
            makes_fragments: true,
            emitted: 0,
            writer,
            holds_fragment: false,
            versions: Versions::default(),
            chunk_size,
            largest_chunk: 0,
            compression,
            range_end,
            output,
        }
    }

    /// The bytes of the chunk being filled, if it holds any change.
    pub fn open_bytes(&self) -> usize {
        if self.writer.rows() == 0 { 0 } else { self.writer.size() }
    }

    /// Adds a replayed change. Its value is read anew in each call and may have changed, so an
    /// offset that no longer fits starts it over.
    pub fn add_replayed(&mut self, change: &Change, start: Cursor, offset: usize) -> Result<Flow> {
        let still_fits = self.makes_fragments
            && fragment::is_oversized(change.encoded_len(), self.chunk_size)
            && Splitter::new(*change, self.chunk_size)?.index_at(offset).is_some();
        self.add(change, start, if still_fits { offset } else { 0 })
    }

    /// Adds a change, from that offset in its value. `start` is the cursor of its first byte.
    #[inline]
    pub fn add(&mut self, change: &Change, start: Cursor, offset: usize) -> Result<Flow> {
        let len = change.encoded_len();
        let is_oversized = fragment::is_oversized(len, self.chunk_size);
        if is_oversized && self.makes_fragments {
            return self.add_fragments(change, start, offset);
        } else if offset != 0 && !is_oversized {
            return Err(bad_offset(offset));
        }
        let is_full = self.holds_fragment || self.writer.size() + len > self.chunk_size;
        if is_full && self.close_before(start)? == Flow::Stop {
            return Ok(Flow::Stop);
        }
        self.push(change)?;
        self.emitted += 1;
        Ok(Flow::Continue)
    }

    #[cold]
    fn add_fragments(&mut self, change: &Change, start: Cursor, offset: usize) -> Result<Flow> {
        let splitter = Splitter::new(*change, self.chunk_size)?;
        let first = splitter.index_at(offset).ok_or_else(|| bad_offset(offset))?;
        for index in first..splitter.count() {
            cloudsync_pg::check_for_interrupts();
            let cursor = Cursor { offset: start.offset + splitter.offset_of(index), ..start };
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
    fn close_before(&mut self, next: Cursor) -> Result<Flow> {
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
            Ending::Final { watermark, reason } => {
                self.send(Cursor::at(Position::start_of(watermark)), Some(watermark), Some(reason))
            }
            Ending::Paused { next, reason } => self.send(next, None, Some(reason)),
            Ending::OutOfChunks => Ok(()),
        }
    }

    fn send(
        &mut self,
        next: Cursor,
        final_watermark: Option<i64>,
        stop_reason: Option<StopReason>,
    ) -> Result<()> {
        let index = self.meter.chunks();
        let rows = self.writer.rows();
        self.meter.count_chunk(self.writer.size());
        self.largest_chunk = self.largest_chunk.max(self.writer.size());
        let version = if std::mem::take(&mut self.holds_fragment) {
            FRAGMENTS_VERSION
        } else {
            CHANGES_VERSION
        };
        (self.output)(&Chunk {
            payload: self.writer.finish(version, self.schema_hash, self.compression)?,
            index,
            rows,
            versions: std::mem::take(&mut self.versions),
            watermark: final_watermark.unwrap_or(self.range_end),
            next,
            is_final: final_watermark.is_some(),
            window_bytes: self.meter.window_bytes(),
            window_rows: self.meter.window_rows(),
            stop_reason,
        });
        self.writer.clear();
        Ok(())
    }
}

fn bad_offset(offset: usize) -> Error {
    Error::bad_argument(
        format!("no fragment of the change at the cursor starts at resume_frag_offset {offset}"),
        "Pass the cursor of the previous chunk. If payload_max_chunk_size has changed, start the window again.",
    )
}
