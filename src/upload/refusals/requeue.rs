//! Finds the changes that a device has sent before, and that must be tried again with this upload.
//!
//! An upload can be cut anywhere, so a row's first part may have waited or been refused for lack of
//! the rest, and a child for lack of its parent. And a user who corrects a refused insert sends only
//! the corrected column. After a restore, a row may need what another device has sent again since.
//! Any other refused change stays refused: its user has been told so.

use std::collections::{BTreeMap, BTreeSet};

use cloudsync_crdt::{DevicePosition, is_alive};
use cloudsync_error::Result;
use cloudsync_host as host;
use cloudsync_wire::payload::Payload;
use cloudsync_wire::{BLOCK_SEPARATOR, Change, SENTINEL};

use super::LockedDevice;
use crate::device::RejectionId;
use crate::device::rejected_rows::{RejectedRow, RejectionState};
use crate::log::Log;
use crate::upload::gather::rows::Upload;
use crate::upload::sender::Sender;

struct Earlier {
    payload: Vec<u8>,
    /// The row of the upload that has the same key, if any has.
    row: Option<usize>,
}

#[derive(Default)]
pub struct Requeued {
    earlier: Vec<Earlier>,
    /// The rejections that are over if their rows now pass: those requeued, and those whose changes the
    /// upload overwrites.
    pub replaced: BTreeSet<RejectionId>,
    /// Those of which it overwrites a change, and does not merely repeat it, each with the position of the
    /// last such. A copy of the device that still has that one must take it back.
    pub overwritten: BTreeMap<RejectionId, DevicePosition>,
    /// The rejected rows of which the upload overwrites a part. Trying them again would undo that.
    pub outdated: BTreeSet<RejectionId>,
}

/// How a row's rejected changes stand to its new ones.
enum Bearing {
    BelongsWithThem,
    Overwritten,
    PartlyOverwritten,
    Apart,
}

/// `None` if they were not kept, or name their columns as another schema did.
fn changes_in(rejected: &RejectedRow, sender: Sender) -> Result<Option<Payload<'_>>> {
    let payload = rejected.changes.as_deref().map(Payload::parse).transpose()?;
    Ok(payload.filter(|payload| payload.schema_hash() == sender.schema_hash))
}

fn bearing(
    rejected: &RejectedRow,
    kept: &Payload,
    upload: &Upload,
    row: usize,
    log: &mut Log,
) -> Result<Bearing> {
    let cl = upload.rows[row].cl;
    let names: BTreeSet<_> = upload.changes_of(row).map(|change| change.column).collect();
    let versions: BTreeSet<_> = upload.changes_of(row).map(|change| change.db_version).collect();
    let mut shares_a_transaction = false;
    // An earlier upload that comes again overwrites nothing.
    let is_newer =
        upload.changes_of(row).any(|change| DevicePosition::of(&change) >= rejected.last_position);
    let mut is_overwritten = is_newer;
    let mut shares_a_column = false;
    for change in kept.changes() {
        let change = change?;
        if change.cl != cl {
            return Ok(match (change.cl < cl, is_newer) {
                (true, _) => Bearing::Overwritten,
                (false, true) => Bearing::PartlyOverwritten,
                (false, false) => Bearing::Apart,
            });
        }
        shares_a_transaction |= versions.contains(&change.db_version);
        is_overwritten &= names.contains(change.column);
        shares_a_column |= names.contains(change.column);
    }
    if is_overwritten {
        return Ok(Bearing::Overwritten);
    }
    let is_new_row = is_alive(cl) && log.load(&rejected.row)?.history.cl() < cl;
    let belongs = is_new_row || shares_a_transaction || rejected.state == RejectionState::Waiting;
    Ok(if belongs {
        Bearing::BelongsWithThem
    } else if is_newer && shares_a_column {
        Bearing::PartlyOverwritten
    } else {
        Bearing::Apart
    })
}

pub fn earlier_changes(upload: &Upload, device: &LockedDevice) -> Result<Requeued> {
    let rejected_rows = &device.rejected_rows;
    let mut requeued = Requeued::default();
    if !rejected_rows.had_any {
        return Ok(requeued);
    }
    let mut log = Log::open()?;
    let mut orphans = Vec::new();
    let mut in_upload = BTreeMap::new();
    for row in 0..upload.rows.len() {
        cloudsync_pg::check_for_interrupts();
        let id = rejected_rows.device.rejection_id(&upload.log_key(row));
        if is_alive(upload.rows[row].cl) {
            orphans.extend(rejected_rows.children_of(id)?);
        }
        let Some(rejected) = rejected_rows.get(id)? else { continue };
        let Some(kept) = changes_in(&rejected, upload.sender)? else { continue };
        let sent: BTreeMap<_, _> = upload.changes_of(row).map(|it| (it.column, it)).collect();
        match bearing(&rejected, &kept, upload, row, &mut log)? {
            Bearing::BelongsWithThem => {
                let is_overwritten =
                    |kept: &Change| sent.get(kept.column).is_some_and(|it| it.value != kept.value);
                let overwritten = kept.changes().flatten().filter(is_overwritten);
                let last = overwritten.map(|it| DevicePosition::of(&it)).max();
                requeued.overwritten.extend(last.map(|position| (id, position)));
                requeued.add(rejected, Some(row));
            }
            Bearing::Overwritten => {
                requeued.replaced.insert(id);
                if !kept.changes().all(|kept| kept.is_ok_and(|it| sent.get(it.column) == Some(&it)))
                {
                    requeued.overwritten.insert(id, rejected.last_position);
                }
            }
            Bearing::PartlyOverwritten => {
                requeued.outdated.insert(id);
                in_upload.insert(id, row);
            }
            Bearing::Apart => _ = in_upload.insert(id, row),
        }
    }

    // A new edit must not share the fate of a refused one.
    let batch = device.lost_writes.iter().flat_map(|it| &it.batch);
    orphans.extend(batch.filter(|id| !in_upload.contains_key(id)));
    while let Some(id) = orphans.pop() {
        cloudsync_pg::check_for_interrupts();
        if !requeued.replaced.contains(&id)
            && let Some(rejected) = rejected_rows.get(id)?
            && changes_in(&rejected, upload.sender)?.is_some()
        {
            requeued.add(rejected, in_upload.get(&id).copied());
            orphans.extend(rejected_rows.children_of(id)?);
        }
    }
    Ok(requeued)
}

impl Requeued {
    fn add(&mut self, rejected: RejectedRow, row: Option<usize>) {
        self.replaced.insert(rejected.id);
        if let Some(payload) = rejected.changes {
            host::push(&mut self.earlier, Earlier { payload, row });
        }
    }

    pub fn payloads(&self) -> Result<Vec<Payload<'_>>> {
        let mut payloads = host::with_capacity(self.earlier.len());
        for earlier in &self.earlier {
            payloads.push(Payload::parse(&earlier.payload)?);
        }
        Ok(payloads)
    }

    /// The upload's changes and the earlier ones, in the order in which the device made them.
    pub fn join<'c>(
        &self,
        payloads: &'c [Payload],
        upload: &Upload<'c>,
    ) -> Result<Vec<Change<'c>>> {
        let mut all = host::collect((0..upload.rows.len()).flat_map(|row| upload.changes_of(row)));
        for (earlier, payload) in self.earlier.iter().zip(payloads) {
            cloudsync_pg::check_for_interrupts();
            let newer = earlier.row.into_iter().flat_map(|row| upload.changes_of(row));
            let newer: BTreeMap<_, _> = newer.map(|change| (change.column, change)).collect();
            let first = all.len();
            let mut is_written_anew = false;
            for change in payload.changes() {
                let change = change?;
                match newer.get(change.column) {
                    Some(new) => {
                        is_written_anew |= new.col_version == 1
                            && DevicePosition::of(new) > DevicePosition::of(&change);
                    }
                    None => host::push(&mut all, change),
                }
            }
            // This may be a second insert that has been cut. The first one's values then only fill
            // in, and must lose to the rest of it. Its blocks would not lose, but join the new ones.
            if is_written_anew {
                let earlier = all.split_off(first).into_iter();
                for mut change in earlier.filter(|it| !it.column.contains(&BLOCK_SEPARATOR)) {
                    if change.column != SENTINEL.as_bytes() {
                        change.col_version = 0;
                    }
                    all.push(change);
                }
            }
        }
        all.sort_unstable_by_key(|change| (change.db_version, change.seq, change.column));
        Ok(all)
    }
}
