//! What a partial upload leaves for its device to hear of in its next download.
//!
//! - `requeue` adds the device's earlier changes that this upload completes.
//! - `record` stores the rows that have been rejected, and closes those that have now passed.
//! - `unseen` has the device withdraw the rows that its user may not see afterwards.

mod record;
pub mod requeue;
mod unseen;

use cloudsync_crdt::{DevicePosition, TableId};
use cloudsync_error::{Result, required};
use cloudsync_pg::Snapshot;

use self::requeue::Requeued;
use super::driver::Outcome;
use super::error_context::ErrorContext;
use super::gather::mode::{Mode, PartialUpload};
use super::gather::received::Received;
use super::gather::rows::Upload;
use super::origin::Origin;
use super::sender::Sender;
use crate::catalog::settings::DeviceLimits;
use crate::catalog::{Catalog, Generation};
use crate::device::DeviceId;
use crate::device::record::{Healing, Record};
use crate::device::rejected_rows::RejectedRows;
use crate::device::state::{self, Uploader};
use crate::log::{epochs, healed, own_versions, watermark};

/// The sender of an upload, if it can be told of a refusal.
pub struct DeviceWithNotices {
    id: DeviceId,
    generation: Generation,
    notices: TableId,
    limits: DeviceLimits,
    schema_hash: u64,
    /// Whether this upload tells that one of our scripts has just run on it.
    has_greeted: bool,
    has_resent: bool,
    first_position: DevicePosition,
}

impl DeviceWithNotices {
    /// `None` for a payload with several authors, and for a schema without notices.
    pub fn sender_of(
        catalog: &Catalog,
        received: Received,
        sender: Sender,
    ) -> Result<Option<Self>> {
        let Some(generation) = sender.generation else { return Ok(None) };
        let Some(notices) = catalog.notices_for(sender.schema_hash) else { return Ok(None) };
        let mut origin = Origin::default();
        received.for_each(|_, change| {
            cloudsync_pg::check_for_interrupts();
            origin.note(&change?, catalog, sender);
            Ok(())
        })?;
        let limits = catalog.device_limits();
        let (schema_hash, has_greeted) = (sender.schema_hash, origin.hello.is_some());
        Ok(origin.device()?.map(|id| Self {
            id,
            generation,
            notices,
            limits,
            schema_hash,
            has_greeted,
            has_resent: origin.has_resent,
            first_position: origin.lowest.unwrap_or_default(),
        }))
    }
}

/// A device whose upload is being applied, with what is kept of its earlier ones.
pub struct LockedDevice<'a> {
    device: &'a DeviceWithNotices,
    uploader: Uploader,
    rejected_rows: RejectedRows,
    /// It is read only if any change may be one that is sent again.
    healing: Healing,
    /// The version that was settled before this upload, on the same condition.
    settled: i64,
    /// Whether this upload tries the rows that were refused when the device sent them again.
    retries_resent: bool,
}

impl<'a> LockedDevice<'a> {
    pub fn lock(device: &'a DeviceWithNotices) -> Result<Self> {
        let mut uploader = Uploader::lock(device.id)?;
        uploader.note_epoch(device.first_position)?;
        let mut rejected_rows = RejectedRows::of(uploader.id, device.notices)?;
        rejected_rows.acknowledged_before = uploader.acknowledged;
        let (mut healing, mut settled) = (Healing::default(), 0);
        if device.has_resent || rejected_rows.had_any {
            healing = Record::of(device.id, &Snapshot::latest())?.state.healing;
            settled = watermark::settled(&Snapshot::of_statement())?;
        }
        let retries_resent = uploader.profile.is_due_for_retry(settled)?;
        Ok(Self { device, uploader, rejected_rows, healing, settled, retries_resent })
    }

    pub fn mode(&self, catalog: &Catalog) -> Mode {
        let DeviceWithNotices { id: device, notices, generation, schema_hash, has_greeted, .. } =
            *self.device;
        let Uploader { acknowledged, refused_deletes, last_upload, ref profile, .. } =
            self.uploader;
        let has_zone_minutes = has_greeted || profile.has_zone_minutes(schema_hash, catalog);
        Mode::Partial(PartialUpload {
            device,
            notices,
            generation,
            acknowledged,
            refused_deletes,
            has_zone_minutes,
            marks_edited_inserts: has_greeted || profile.is_from_script(schema_hash, catalog),
            last_upload,
            intact: self.healing.intact,
        })
    }

    /// Stores the rows that have not been written, and logs their notices.
    pub fn record_rejections(
        &mut self,
        upload: &Upload,
        outcome: Outcome,
        requeued: &Requeued,
        context: &mut ErrorContext,
    ) -> Result<()> {
        let stored = record::record(upload, outcome, requeued, self, context)?;
        self.rejected_rows.save()?;
        let tried_at = &mut self.uploader.profile.resent_tried_at;
        if self.device.has_resent || tried_at.is_some() {
            let any_await = !self.rejected_rows.awaiting_lost_writes()?.is_empty();
            *tried_at = any_await.then_some(self.settled);
        }
        unseen::record(upload, &stored, &mut self.uploader, self.device.notices)
    }

    /// This comes last, since it may log a catch-up. That must follow the upload's refusals, which copy
    /// their rows on the device before any is withdrawn.
    pub fn finish(self, origin: &Origin, sender: Sender) -> Result<()> {
        if let Some(epoch) = self.healing.lost_by
            && (self.device.has_resent || self.retries_resent)
            && origin.has_had_effect
        {
            epochs::note_going_back(epoch)?;
            healed::note(required(own_versions::current())?)?;
        }
        origin.record(self.uploader, sender)?;
        state::expire_some(self.device.notices, self.device.limits)
    }
}
