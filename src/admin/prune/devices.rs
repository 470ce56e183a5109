//! Removes old refusals and replays, and reduces silent devices to stubs.

use std::collections::{BTreeMap, BTreeSet};

use cloudsync_crdt::Control;
use cloudsync_error::Result;
use cloudsync_pg::Snapshot;

use super::{Cutoff, Quota};
use crate::catalog::Catalog;
use crate::device::record::{Gap, Record};
use crate::device::rejected_rows::{self, RejectedRows, RejectionState};
use crate::device::{DeviceId, RejectionId, roster, state};
use crate::log::{for_each_of_key, watermark};

/// The server's lock table is small.
const MAX_LOCKED_DEVICES: usize = 500;

#[derive(Default)]
pub(super) struct Locks(BTreeSet<DeviceId>);

impl Locks {
    /// False if one of the device's calls is under way, or if it is left for the next pruning.
    pub fn take(&mut self, device: DeviceId) -> Result<bool> {
        if !self.0.contains(&device)
            && self.0.len() < MAX_LOCKED_DEVICES
            && state::try_lock(device)?
        {
            self.0.insert(device);
        }
        Ok(self.0.contains(&device))
    }
}

pub(super) fn prune(
    catalog: &Catalog,
    cutoff: Cutoff,
    locks: &mut Locks,
    quota: &mut Quota,
) -> Result<()> {
    let mut rejected = BTreeMap::<_, Vec<_>>::new();
    for id in rejected_rows::oldest_before(cutoff.time, quota.left() as usize)? {
        rejected.entry(id.device()).or_default().push(id);
    }
    let snapshot = Snapshot::latest();
    for (device, known) in roster::all(&snapshot)? {
        cloudsync_pg::check_for_interrupts();
        let is_silent = !known.is_stub() && known.last_contact() < cutoff.time;
        let rejected = rejected.remove(&device).unwrap_or_default();
        let has_record = known.record.is_some();
        let listed = known.record.unwrap_or_else(|| Record::stub(device));
        let has_work =
            is_silent || !rejected.is_empty() || !listed.batches_up_to(cutoff.version)?.is_empty();
        if !has_work || quota.left() == 0 || !locks.take(device)? {
            continue;
        }
        let mut record = listed.reload()?;
        let last_upload =
            state::look_up(device, &Snapshot::latest())?.map_or(0, |it| it.last_upload);
        remove_rejected(&rejected, &mut record, catalog, cutoff, quota)?;
        if is_silent && record.last_contact.max(last_upload) < cutoff.time && quota.left() > 0 {
            state::reduce_to_stub(device)?;
            record.reduce_to_stub(catalog)?;
            quota.removed += 1;
        } else {
            quota.removed += record.forget_batches_up_to(cutoff.version, quota.left())?;
        }
        if has_record || !record.is_new() || record.state.healing.resend.is_some() {
            record.save_upkeep()?;
        }
    }
    Ok(())
}

/// A device that has yet to hear of one is asked to send that row again, and is then told.
fn remove_rejected(
    ids: &[RejectionId],
    record: &mut Record,
    catalog: &Catalog,
    cutoff: Cutoff,
    quota: &mut Quota,
) -> Result<()> {
    let notices = catalog.notices_table().id;
    if ids.is_empty() {
        return Ok(());
    }
    let Some(mut rows) = RejectedRows::unless_busy(record.device, notices)? else { return Ok(()) };
    for &id in ids.iter().take(quota.left() as usize) {
        let Some(rejected) = rows.get(id)? else { continue };
        let last = rejected.last_position.0;
        let (mut after, mut due_until) = (last - 1, watermark::newest()?);
        for_each_of_key(&Snapshot::latest(), &id.log_key(notices), |stored| {
            if let Ok(Some(Control::Refusal { acknowledged })) = stored.control() {
                (after, due_until) =
                    (acknowledged.0.min(after), stored.entry.position.version() - 1);
            }
        })?;
        if rejected.state != RejectionState::Resolved {
            let healing = &mut record.state.healing;
            healing.ask_again(Gap { after, before: last + 1 }, 0, due_until);
            // What it sends again must not bring back a row whose delete it has missed.
            if record.last_contact < cutoff.time {
                (healing.intact, healing.lost_by) = (0, None);
            }
        }
        rows.remove(id)?;
        quota.removed += 1;
    }
    rows.save()
}
