//! A download in an old schema passes over what that schema has no place for. Once a device has a
//! place for it, a recheck sends those tables again.

use std::collections::BTreeSet;

use cloudsync_crdt::{ControlKind, LogKey, NO_TABLE, RecheckReason, TableId, TableList};
use cloudsync_error::Result;
use cloudsync_pg::{Lock, Relation};

use super::{buckets, recheck};
use crate::access::visibility::Visibility;
use crate::catalog::Catalog;
use crate::device::DeviceId;
use crate::table::Layout;

/// Every device has a catch-up for every migration, so these must use up few versions.
const PAGES_PER_SEGMENT: usize = 16;

/// For the current user's device, which has `gained` names in some tables, and holds `stale` clocks in
/// others.
pub fn for_device(
    device: DeviceId,
    gained: &BTreeSet<TableId>,
    stale: &BTreeSet<TableId>,
) -> Result<()> {
    let catalog = Catalog::current()?;
    let mut to_withdraw = Vec::new();
    let mut to_replay = Vec::new();
    for table in catalog.synced() {
        let list = match table.id {
            id if stale.contains(&id) => &mut to_withdraw,
            id if gained.contains(&id) => &mut to_replay,
            _ => continue,
        };
        // A recheck takes versions, which a role that may read nothing must not be able to hold.
        if let Some(root) = table.relation.and_then(|id| Relation::try_open(id, Lock::AccessShare))
            && Visibility::may_read_key(&root, &*Layout::of_synced(&root)?)
        {
            list.push(table.id);
        }
    }
    put(Some(device), to_withdraw, true)?;
    put(Some(device), to_replay, false)
}

/// For when a hash has come back, and its names in these tables stand for something else. A device
/// that has kept that hash throughout holds the rows and clocks of what they stood for before.
pub fn for_everybody(mut tables: BTreeSet<TableId>) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    let catalog = Catalog::current()?;
    tables.retain(|&id| catalog.table(id).is_some_and(|table| table.relation.is_some()));
    if catalog.follows_devices_schemas(true) {
        put(None, Vec::from_iter(tables), true)
    } else {
        Ok(())
    }
}

fn put(device: Option<DeviceId>, tables: Vec<TableId>, withdraws: bool) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    let audience = buckets::of_device(device);
    let tables = TableList::pack(tables);
    let device = device.as_ref().map(DeviceId::as_bytes);
    let reason = RecheckReason::CatchUp { device, tables: TableList(&tables), withdraws };
    let key = LogKey::of_control_entry(NO_TABLE, ControlKind::CatchUp, &[], &reason.pack());
    recheck::put(&key, reason, audience, recheck::split_points_of_log(PAGES_PER_SEGMENT)?).map(drop)
}
