//! Chooses the rows that an upload tries again because other lost writes have come back since their refusal.
//!
//! A pass over a device's refused rows can take several uploads, which its downloads ask for. Another pass
//! follows only if some device has resent a write or a refused row has passed, so they come to an end.

use std::collections::BTreeSet;

use cloudsync_error::{Result, required};
use cloudsync_pg::Snapshot;

use super::requeue::Requeued;
use crate::device::RejectionId;
use crate::device::profile::Retries;
use crate::device::rejected_rows::RejectedRows;
use crate::log::{healed, own_versions, watermark};

/// The device has not chosen the size of this upload, which must still fit its time-out.
const MAX_BATCH: usize = 1000;

pub struct LostWrites {
    retries: Retries,
    /// All of them, before this upload.
    awaiting: Vec<RejectionId>,
    /// Those that this upload tries.
    pub batch: Vec<RejectionId>,
    is_last_batch: bool,
}

impl LostWrites {
    /// `resent_since` is given if the upload sends any change again. If it does not and no retry is due, this
    /// is `None`, so that an ordinary upload pays nothing for the refused rows.
    pub fn before_upload(
        stored: Option<Retries>,
        resent_since: Option<i64>,
        rejected_rows: &RejectedRows,
    ) -> Result<Option<Self>> {
        let Some(intact) = stored.map(|it| it.intact).or(resent_since) else {
            return Ok(None);
        };
        let settled = watermark::settled(&Snapshot::of_statement())?;
        let mut retries = stored.unwrap_or(Retries { tried_at: settled, done: 0, intact });
        let is_due = retries.is_due(settled)?;
        if !is_due && resent_since.is_none() {
            return Ok(None);
        }
        let awaiting = rejected_rows.awaiting()?;
        let mut batch = Vec::new();
        if is_due {
            batch.extend(awaiting.iter().skip(retries.done).take(MAX_BATCH));
            if retries.done == 0 {
                retries.tried_at = settled;
            }
        }
        let is_last_batch = batch.is_empty() || batch.last() == awaiting.last();
        Ok(Some(Self { retries, awaiting, batch, is_last_batch }))
    }

    /// Returns what to store for the device. `rejected` are the rows that the upload has added or repeated.
    pub fn after_upload(
        &self,
        requeued: &Requeued,
        rejected: &BTreeSet<RejectionId>,
        rejected_rows: &RejectedRows,
    ) -> Result<Option<Retries>> {
        let has_passed = |id| requeued.replaced.contains(id) && !rejected.contains(id);
        let any_has_passed = self.awaiting.iter().any(has_passed);
        // A download has no place for the notice that asks for more, unless there is a new version.
        if (any_has_passed || !self.is_last_batch) && own_versions::current().is_none() {
            own_versions::take_another(0)?;
        }
        if any_has_passed {
            healed::note(required(own_versions::current())?)?;
        }
        let left = rejected_rows.awaiting()?;
        let last_tried = self.batch.last().filter(|_| !self.is_last_batch);
        let done = last_tried.map_or(0, |last| left.partition_point(|id| id <= last));
        Ok((!left.is_empty()).then_some(Retries { done, ..self.retries }))
    }
}
