//! What a partial upload leaves for its device to hear of in its next download.
//!
//! - `lost_writes` chooses the refused rows that may pass now that a restored server has healed further.
//! - `requeue` adds the device's earlier changes that this upload completes.
//! - `record` stores the rows that have been rejected, and closes those that have now passed.
//! - `unseen` has the device withdraw the rows that its user may not see afterwards.

mod lost_writes;
mod record;
pub mod requeue;
mod unseen;

use cloudsync_crdt::{DevicePosition, TableId};
use cloudsync_error::{Result, required};
use cloudsync_pg::Snapshot;

use self::lost_writes::LostWrites;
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
use crate::log::{epochs, healed, own_versions};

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
    lost_writes: Option<LostWrites>,
}

impl<'a> LockedDevice<'a> {
    pub fn lock(device: &'a DeviceWithNotices) -> Result<Self> {
        let mut uploader = Uploader::lock(device.id)?;
        uploader.note_epoch(device.first_position)?;
        let mut rejected_rows = RejectedRows::of(uploader.id, device.notices)?;
        rejected_rows.acknowledged_before = uploader.acknowledged;
        let mut healing = Healing::default();
        if device.has_resent || rejected_rows.had_any {
            healing = Record::of(device.id, &Snapshot::latest())?.state.healing;
        }
        let resent_since = device.has_resent.then_some(healing.intact);
        let lost_writes =
            LostWrites::before_upload(uploader.profile.retries, resent_since, &rejected_rows)?;
        Ok(Self { device, uploader, rejected_rows, healing, lost_writes })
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
            intact_for_retries: profile.retries.map_or(self.healing.intact, |it| it.intact),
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
        if let Some(lost_writes) = &self.lost_writes {
            self.uploader.profile.retries =
                lost_writes.after_upload(requeued, &stored, &self.rejected_rows)?;
        }
        unseen::record(upload, &stored, &mut self.uploader, self.device.notices)
    }

    /// This comes last, since it may log a catch-up. That must follow the upload's refusals, which copy
    /// their rows on the device before any is withdrawn.
    pub fn finish(self, origin: &Origin, sender: Sender) -> Result<()> {
        if let Some(epoch) = self.healing.lost_by
            && self.device.has_resent
            && origin.has_had_effect
        {
            epochs::note_going_back(epoch)?;
            healed::note(required(own_versions::current())?)?;
        }
        origin.record(self.uploader, sender)?;
        state::expire_some(self.device.notices, self.device.limits)
    }
}
