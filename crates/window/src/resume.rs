//! How a call ends, and the cursor from which the next one resumes.

use cloudsync_crdt::Position;

use crate::StopReason;

/// A value is under 1 GB, so the higher bits of `next_frag_offset` are free for the item.
const VALUE_OFFSET_BITS: u32 = 30;

/// Where a call goes on. Clients see it as `next_db_version`, `next_seq` and `next_frag_offset`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ResumeCursor {
    pub position: Position,
    /// Zero for the log's own changes, and an index into a delivery's items. In a replay it is the lower
    /// bits of the source position, whose upper bits take the place of `seq`.
    pub item: usize,
    /// How much of the change's value has gone out as fragments.
    pub value_offset: usize,
}

impl ResumeCursor {
    pub fn at(position: Position) -> Self {
        Self::at_item(position, 0)
    }

    pub fn at_item(position: Position, item: usize) -> Self {
        Self { position, item, value_offset: 0 }
    }

    pub fn unpack(position: Position, frag_offset: usize) -> Self {
        let value_offset = frag_offset % (1 << VALUE_OFFSET_BITS);
        Self { position, item: frag_offset >> VALUE_OFFSET_BITS, value_offset }
    }

    pub fn frag_offset(self) -> usize {
        self.item << VALUE_OFFSET_BITS | self.value_offset
    }

    /// The same, where a notice about the change's row goes out first and has done so. No value is
    /// long enough to have this offset.
    pub fn past_notice(self) -> Self {
        Self { value_offset: (1 << VALUE_OFFSET_BITS) - 1, ..self }
    }

    /// The cursor of the same change's first byte.
    pub fn start_of_change(self) -> Self {
        Self { value_offset: 0, ..self }
    }
}

/// How a call ends.
#[derive(Debug, Clone, Copy)]
pub enum Ending {
    /// The window ends too, and the device may checkpoint.
    Final { watermark: i64, reason: StopReason },
    /// The window goes on in another call.
    Paused { next: ResumeCursor, reason: StopReason },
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
