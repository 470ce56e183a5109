//! Applies the upload of a device with notices. What can take effect does, and the rest is kept as
//! refused, for the device to hear of in its next download.
//!
//! - `recall` adds the device's earlier changes that this upload completes.
//! - `sift` applies the rows, and finds those that must be refused.
//! - `settle` brings the device's cases up to date with the outcome.

mod recall;
mod settle;
mod sift;

use std::collections::BTreeSet;

use cloudsync_crdt::{Position, TableId};
use cloudsync_wire::SiteId;

use super::focus::{Focus, may_be_about_a_row};
use super::hold_back::HoldBack;
use super::upload::{KeyCasts, Received};
use super::{Sender, gather, order};
use crate::catalog::settings::DeviceLimits;
use crate::catalog::{Catalog, Generation};
use crate::error::Result;
use crate::notices::cases::Cases;
use crate::notices::devices::{self, Uploader};
use crate::pg::runtime::report;

/// The sender of an upload, if it can be told of a refusal.
pub(super) struct Device {
    site: SiteId,
    /// The highest of its own positions in the upload.
    highest: Position,
    generation: Generation,
    notices: TableId,
    limits: DeviceLimits,
}

impl Device {
    /// A payload does not name its sender, but a device uploads only its own changes. So this is
    /// `None` for one with several authors, and for a schema without notices.
    pub fn behind(catalog: &Catalog, received: Received, sender: Sender) -> Result<Option<Self>> {
        let Some(generation) = sender.generation else { return Ok(None) };
        let Some(notices) = catalog.notices_in(generation) else { return Ok(None) };
        let mut author = None;
        let mut has_several = false;
        let mut highest = Position(0);
        received.for_each(|_, change| {
            crate::pg::check_for_interrupts();
            let change = change?;
            if let Some(site) = catalog.author(change.site) {
                has_several |= *author.get_or_insert(site) != site;
                highest = highest.max(position_of(&change));
            }
            Ok(())
        })?;
        let limits = catalog.device_limits();
        let site = author.filter(|_| !has_several);
        Ok(site.map(|site| Self { site, highest, generation, notices, limits }))
    }
}

/// Among its sender's own changes.
fn position_of(change: &cloudsync_wire::Change) -> Position {
    Position::new(change.db_version, change.seq)
}

/// Returns the sender's `db_version` and `seq` of the last change.
pub(super) fn merge(
    received: Received,
    sender: Sender,
    device: &Device,
) -> Result<Option<(i64, i64)>> {
    let mut key_casts = KeyCasts::Trusted;
    loop {
        let mut focus = Focus::default();
        let attempt = || attempt(received, sender, device, key_casts, &mut focus);
        match report::subtransaction(attempt) {
            Ok(last_position) => return Ok(last_position),
            Err(error) if key_casts == KeyCasts::Trusted && error.is_about_a_value() => {
                key_casts = KeyCasts::Doubted;
            }
            Err(error) if may_be_about_a_row(&error) => return Err(focus.explain(error)),
            Err(error) => return Err(error),
        }
    }
}

fn attempt(
    received: Received,
    sender: Sender,
    device: &Device,
    key_casts: KeyCasts,
    focus: &mut Focus,
) -> Result<Option<(i64, i64)>> {
    let mut uploader = Uploader::lock(&device.site)?;
    devices::expire_some(device.notices, device.limits)?;
    let mut cases = Cases::of(uploader.id, device.notices)?;

    let mut skipped = BTreeSet::new();
    let arrived = gather::gather(received, sender, key_casts, focus, &mut skipped)?;
    let last_position = arrived.last_position;
    let recalled = recall::earlier_changes(&arrived, &cases, sender)?;
    let payloads = recalled.payloads()?;
    let joined;
    let mut upload = arrived;
    if !payloads.is_empty() {
        joined = recalled.join(&payloads, &upload)?;
        upload =
            gather::gather(Received::Changes(&joined), sender, key_casts, focus, &mut skipped)?;
    }

    upload.hold_back = Some(HoldBack::new(device.generation));
    let rows = order::parents_first(&upload, focus)?;
    upload.forget_keys();
    let refused = sift::apply_what_passes(&upload, &rows, uploader.refused_deletes, focus)?;
    focus.on_nothing();
    let outcome = settle::Outcome { upload: &upload, refused, recalled: &recalled };
    settle::record(outcome, sender, device.limits, &mut uploader, &mut cases, focus)?;

    uploader.mark = uploader.mark.max(device.highest);
    uploader.save(device.notices, device.limits)?;
    gather::warn_of_skipped(&skipped);
    Ok(last_position)
}
