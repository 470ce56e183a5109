//! Finds the rechecks that a device meets in the log.

use cloudsync_crdt::{Control, Position, Recheck, RecheckReason};
use cloudsync_error::Result;
use cloudsync_window::Segments;

use crate::access::control::buckets;
use crate::download::judge::reader::Reader;
use crate::log::{self, StoredEntry};

/// It may be for somebody else.
pub struct FoundRecheck {
    pub segments: Segments,
    packed_reason: Vec<u8>,
}

impl FoundRecheck {
    /// `None` unless the entry is a recheck and the reader a device.
    pub fn in_entry(stored: &StoredEntry, reader: &Reader) -> Result<Option<Self>> {
        let (Some(_), Some(Control::Recheck(recheck))) =
            (reader.recipient.device(), stored.control()?)
        else {
            return Ok(None);
        };
        let first_version = recheck.first_version(stored.entry.position);
        let segments = Segments { first_version, split_points: recheck.split_points };
        Ok(Some(Self { segments, packed_reason: recheck.reason.pack() }))
    }

    /// The one that has `version` as one of its segments.
    pub fn covering(version: i64, reader: &Reader) -> Result<Option<Self>> {
        if reader.recipient.device().is_none() {
            return Ok(None);
        }
        let ahead = Position::start_of(version + 1)
            ..=Position::start_of(version + Recheck::MAX_SEGMENTS as i64);
        let bucket = buckets::of_rechecks();
        let pick = |stored: &StoredEntry| Self::in_entry(stored, reader);
        let next = log::find_in_bucket(reader.log_snapshot, buckets::OF_KIND, bucket, ahead, pick)?;
        Ok(next.filter(|next| next.segments.first_version <= version))
    }

    pub fn reason(&self) -> Result<RecheckReason<'_>> {
        match Control::parse(&self.packed_reason)? {
            Control::Recheck(recheck) => Ok(recheck.reason),
            _ => unreachable!("it was packed from one"),
        }
    }
}
