//! Where a recheck's replay stands among the versions.
//!
//! The versions just before a recheck's entry have no entries. Each stands for a stretch of the older
//! log, so a window can end inside a replay. A cursor there holds a position in the older log, which
//! is called *inner*: its upper bits as the `seq`, and the rest as a delivery's item.

use cloudsync_crdt::{Control, Position, Recheck, RecheckReason};
use cloudsync_error::Result;

use crate::access::record::buckets;
use crate::download::judge::reader::Reader;
use crate::download::serve::chunker::Cursor;
use crate::log::{self, StoredEntry};

const INNER_BITS_IN_ITEM: u32 = 33;

/// The inner position of the notice, which no change has.
pub const NOTICE: Position = Position(0);

/// A recheck that a device has met.
pub struct Segments {
    first_version: i64,
    /// The last inner position of each stretch but the last.
    split_points: Vec<Position>,
    packed_reason: Vec<u8>,
}

impl Segments {
    /// `None` unless the entry is a recheck and the reader a device.
    pub fn of(stored: &StoredEntry, reader: &Reader) -> Result<Option<Self>> {
        let (Some(_), Some(Control::Recheck(recheck))) =
            (reader.recipient.device(), stored.control()?)
        else {
            return Ok(None);
        };
        let first_version = recheck.first_version(stored.entry.position);
        Ok(Some(Self {
            first_version,
            packed_reason: recheck.reason.pack(),
            split_points: recheck.split_points,
        }))
    }

    /// The recheck that has `version` as one of its stretches, whomever it is for.
    pub fn around(version: i64, reader: &Reader) -> Result<Option<Self>> {
        if reader.recipient.device().is_none() {
            return Ok(None);
        }
        let ahead = Position::start_of(version + 1)
            ..=Position::start_of(version + Recheck::MAX_SEGMENTS as i64);
        let bucket = buckets::of_rechecks();
        let pick = |stored: &StoredEntry| Self::of(stored, reader);
        let next = log::find_in_bucket(reader.log_snapshot, buckets::OF_KIND, bucket, ahead, pick)?;
        Ok(next.filter(|next| next.first_version <= version))
    }

    pub fn reason(&self) -> Result<RecheckReason<'_>> {
        match Control::parse(&self.packed_reason)? {
            Control::Recheck(recheck) => Ok(recheck.reason),
            _ => unreachable!("it was packed from one"),
        }
    }

    /// The position of its notice, and where the older log ends.
    pub fn start(&self) -> Position {
        Position::start_of(self.first_version)
    }

    /// The position of its entry.
    pub fn end(&self) -> Position {
        Position::start_of(self.first_version + self.split_points.len() as i64 + 1)
    }

    pub fn version_of(&self, inner: Position) -> i64 {
        self.first_version
            + self.split_points.partition_point(|&split_point| split_point < inner) as i64
    }

    /// The first inner position of a stretch, and so the end of the one before.
    pub fn start_of(&self, version: i64) -> Position {
        let Ok(earlier) = usize::try_from(version - self.first_version - 1) else { return NOTICE };
        self.split_points.get(earlier).map_or(self.start(), |split_point| split_point.plus(1))
    }

    pub fn cursor_at(&self, inner: Position) -> Cursor {
        let position = Position::new(self.version_of(inner), inner.0 >> INNER_BITS_IN_ITEM);
        Cursor::at_item(position, (inner.0 % (1 << INNER_BITS_IN_ITEM)) as usize)
    }

    /// The inner position at which a call goes on, and the offset into that change's value.
    pub fn inner_at(&self, cursor: Cursor) -> (Position, usize) {
        if cursor.position < self.start() {
            return (NOTICE, 0);
        }
        let (item, offset) = cursor.item_and_offset();
        let inner = Position(cursor.position.seq() << INNER_BITS_IN_ITEM | item as i64);
        (inner.max(self.start_of(cursor.position.version())), offset)
    }
}
