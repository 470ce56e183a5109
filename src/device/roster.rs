//! All devices that the server has heard of, by their uploads or by their downloads.

use std::collections::BTreeMap;

use cloudsync_error::Result;
use cloudsync_pg::Snapshot;

use super::DeviceId;
use super::record::Record;
use super::state::{self, Seen};

#[derive(Default)]
pub struct Known {
    /// `None` if it has never uploaded, or if only a stub is left of that.
    pub seen: Option<Seen>,
    pub record: Option<Record>,
}

impl Known {
    /// In seconds since 1970. A download that changes nothing counts once a day.
    pub fn last_contact(&self) -> i64 {
        let upload = self.seen.as_ref().map_or(0, |seen| seen.last_upload);
        upload.max(self.record.as_ref().map_or(0, |record| record.last_contact))
    }

    pub fn is_stub(&self) -> bool {
        self.seen.is_none() && self.record.as_ref().is_none_or(Record::is_stub)
    }
}

pub fn all(snapshot: &Snapshot) -> Result<BTreeMap<DeviceId, Known>> {
    let mut all = BTreeMap::<_, Known>::new();
    state::for_each(snapshot, |device, seen| {
        all.entry(device).or_default().seen = Some(seen).filter(|seen| !seen.is_stub())
    })?;
    Record::for_each(snapshot, |record| {
        let known = all.entry(record.device).or_default();
        known.record = Some(record);
        Ok(())
    })?;
    Ok(all)
}
