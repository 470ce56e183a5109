//! A download in an old schema passes over what that schema has no place for. Once a device has a
//! place for it, a recheck sends those tables again.

use std::collections::BTreeSet;

use cloudsync_crdt::{NO_TABLE, RecheckReason, RowBuckets, TableId, TableList};
use cloudsync_error::Result;
use cloudsync_pg::{Lock, Relation};

use super::{buckets, recheck};
use crate::access::visibility::Visibility;
use crate::catalog::Catalog;
use crate::device::DeviceId;
use crate::log;
use crate::table::Layout;

/// For the current user's device, which has `gained` names in some tables, and holds `stale` clocks in
/// others. If it has gained that of notices, it has also kept every row that its user has ever seen.
pub fn for_device(
    device: DeviceId,
    gained: &BTreeSet<TableId>,
    stale: &BTreeSet<TableId>,
) -> Result<()> {
    let catalog = Catalog::current()?;
    let has_gained_notices = gained.contains(&catalog.notices_table().id);
    let mut to_withdraw = Vec::new();
    let mut to_replay = Vec::new();
    for table in catalog.synced() {
        let list = match table.id {
            _ if has_gained_notices && table.is_tracked() => &mut to_withdraw,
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
    let mut buckets = RowBuckets::default();
    buckets[buckets::OF_AUDIENCE] = Some(buckets::of_catch_ups(device));
    let tables = TableList::pack(tables);
    let device = device.as_ref().map(DeviceId::as_bytes);
    let reason = RecheckReason::CatchUp { device, tables: TableList(&tables), withdraws };
    recheck::put(NO_TABLE, reason, buckets, log::split_points_of_log()?)
}
