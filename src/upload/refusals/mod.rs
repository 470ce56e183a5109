//! Applies the upload of a device with notices. What can take effect does, and the rest is kept as
//! refused, for the device to hear of in its next download.
//!
//! - `recall` adds the device's earlier changes that this upload completes.
//! - `sift` applies the rows, and finds those that must be refused.
//! - `deferred` checks the deferred constraints, and `blame` finds the rows that break one.
//! - `settle` brings the device's cases up to date with the outcome.
//! - `unseen` has it withdraw the rows that its user may not see afterwards.

pub mod record;
pub mod requeue;
mod unseen;

use std::collections::BTreeSet;

use cloudsync_crdt::TableId;
use cloudsync_error::Result;
use cloudsync_pg::report;

use super::driver::sift;
use super::error_context::{ErrorContext, may_be_about_a_row};
use super::gather::rows::{KeyCasts, Received};
use super::origin::Origin;
use super::plan::{admission, order};
use super::write::hold_back::HoldBack;
use super::{Sender, gather};
use crate::catalog::settings::DeviceLimits;
use crate::catalog::{Catalog, Generation};
use crate::device::DeviceId;
use crate::device::rejected_rows::RejectedRows;
use crate::device::state::{self, Uploader};
use crate::log::own_versions;

/// The sender of an upload, if it can be told of a refusal.
pub struct Device {
    id: DeviceId,
    pub origin: Origin,
    generation: Generation,
    notices: TableId,
    limits: DeviceLimits,
}

impl Device {
    /// `None` for a payload with several authors, and for a schema without notices.
    pub fn behind(catalog: &Catalog, received: Received, sender: Sender) -> Result<Option<Self>> {
        let Some(generation) = sender.generation else { return Ok(None) };
        let Some(notices) = catalog.notices_in(generation) else { return Ok(None) };
        let mut origin = Origin::default();
        received.for_each(|_, change| {
            cloudsync_pg::check_for_interrupts();
            origin.note(&change?, catalog, sender);
            Ok(())
        })?;
        let limits = catalog.device_limits();
        Ok(origin.device().map(|id| Self { id, origin, generation, notices, limits }))
    }
}

pub fn merge(received: Received, sender: Sender, device: &Device) -> Result<()> {
    let mut key_casts = KeyCasts::Trusted;
    loop {
        let mut context = ErrorContext::default();
        let attempt = || attempt(received, sender, device, key_casts, &mut context);
        match report::subtransaction(attempt) {
            Ok(()) => return Ok(()),
            Err(error) if key_casts == KeyCasts::Trusted && context.is_rows_own_fault(&error) => {
                key_casts = KeyCasts::Doubted;
            }
            Err(error) if may_be_about_a_row(&error) => return Err(context.explain(error)),
            Err(error) => return Err(error),
        }
    }
}

fn attempt(
    received: Received,
    sender: Sender,
    device: &Device,
    key_casts: KeyCasts,
    context: &mut ErrorContext,
) -> Result<()> {
    let mut uploader = Uploader::lock(device.id)?;
    let mut rejected_rows = RejectedRows::of(uploader.id, device.notices)?;
    rejected_rows.acknowledged = uploader.acknowledged;

    let mut skipped = BTreeSet::new();
    let arrived = gather::gather(received, sender, key_casts, context, &mut skipped)?;
    let requeued = requeue::earlier_changes(&arrived, &rejected_rows, sender)?;
    let payloads = requeued.payloads()?;
    let joined;
    let mut upload = arrived;
    if !payloads.is_empty() {
        joined = requeued.join(&payloads, &upload)?;
        upload =
            gather::gather(Received::Changes(&joined), sender, key_casts, context, &mut skipped)?;
    }

    upload.hold_back = Some(HoldBack::new(device.generation));
    let unknown_deletes = admission::admit(&mut upload, context)?;
    let rows = order::parents_first(&upload, context)?;
    upload.forget_keys();
    let logged_before = own_versions::next_position();
    let refused = sift::apply_what_passes(&upload, &rows, uploader.refused_deletes, context)?;
    let mut origin = device.origin.clone();
    origin.has_had_effect = own_versions::next_position() != logged_before;
    context.on_nothing();
    let outcome = record::Outcome { upload: &upload, refused, requeued: &requeued };
    let kept =
        record::record(outcome, sender, device.limits, &mut uploader, &mut rejected_rows, context)?;
    rejected_rows.save()?;
    unknown_deletes.charge()?;
    origin.to_withdraw = unknown_deletes.dropped_in;
    unseen::record(&upload, &kept, &uploader, device)?;

    // A catch-up must follow this upload's refusals, which copy their rows before any is withdrawn.
    origin.record(uploader, sender)?;
    state::expire_some(device.notices, device.limits)?;
    gather::warn_of_skipped(&skipped);
    Ok(())
}
