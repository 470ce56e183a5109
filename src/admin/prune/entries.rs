//! Removes old tombstones and control entries from the log.

use std::collections::{BTreeMap, BTreeSet};

use cloudsync_crdt::{Control, LogKey, Position, Recheck, RecheckReason, TableId, is_alive};
use cloudsync_error::{Result, required};

use super::{Cutoff, Quota};
use crate::log::pruned::{self, Pruned};
use crate::log::{Log, Part, StoredEntry};

/// The next call goes on after the last of these that has been dealt with in full.
const VERSIONS_PER_STEP: i64 = 4096;
/// Anybody can upload the delete of an unknown row, with a high causal length. Its sender alone holds it,
/// so it raises a floor by no more than this.
const MAX_UNPROVEN_RISE: i64 = 1024;

fn is_removable(stored: &StoredEntry) -> Result<bool> {
    Ok(match stored.control()? {
        _ if !is_alive(stored.entry.cl) => true,
        // These go with what they announce.
        Some(Control::Refusal { .. })
        | Some(Control::Recheck(Recheck { reason: RecheckReason::Access(_), .. })) => false,
        // No recheck would make a device give up its clocks, as this does.
        Some(Control::Recheck(Recheck {
            reason: RecheckReason::CatchUp { withdraws, .. },
            ..
        })) => !withdraws,
        control => control.is_some(),
    })
}

/// Returns the tables of which it has removed any.
pub(super) fn prune(
    pruned: &mut Pruned,
    cutoff: Cutoff,
    quota: &mut Quota,
) -> Result<BTreeSet<TableId>> {
    let log = Log::open()?;
    let mut floors = BTreeMap::<TableId, i64>::new();
    let (mut scanned, mut has_left_any) = (pruned.scanned, false);
    while scanned < cutoff.version && quota.left() > 0 {
        let end = cutoff.version.min(scanned + VERSIONS_PER_STEP);
        for part in [Part::Unbucketed, Part::Bucketed] {
            let positions = Position::start_of(scanned + 1)..=Position::end_of(end);
            log.visit_to_remove(part, positions, |stored, remove| {
                if !is_removable(stored)? {
                    return Ok(true);
                }
                if quota.left() == 0 || !remove() {
                    has_left_any = true;
                    return Ok(quota.left() > 0);
                }
                quota.removed += 1;
                pruned.version = pruned.version.max(stored.entry.position.version());
                pruned.before = pruned.before.max(cutoff.time);
                let table = LogKey::split(stored.log_key)?.0;
                let floor = floors.entry(table).or_default();
                if !is_alive(stored.entry.cl) {
                    let proven = required(stored.entry.clocks().next())??.proven_cl();
                    let limit = proven.max(pruned::floor_of(table)?) + MAX_UNPROVEN_RISE;
                    *floor = stored.entry.cl.min(limit + limit % 2).max(*floor);
                }
                Ok(true)
            })?;
        }
        scanned = end;
        if !has_left_any {
            pruned.scanned = end;
        }
    }
    floors.iter().try_for_each(|(&table, &floor)| pruned::raise_floor(table, floor))?;
    Ok(floors.into_keys().collect())
}
