//! The buckets of rechecks, which are no synced table's. Each is in one that all rechecks share, by which
//! a reader finds the one that a version belongs to, and in that of whom it is for.

use cloudsync_crdt::{Bucket, NO_TABLE, TableId};

use crate::device::{DeviceId, short_hash};

/// Places in a [`RowBuckets`](cloudsync_crdt::RowBuckets).
pub const OF_KIND: usize = 0;
pub const OF_AUDIENCE: usize = 1;

fn bucket(notices: TableId, parts: &[&[u8]]) -> Bucket {
    Bucket::new(notices, short_hash(&parts.concat()))
}

pub fn of_rechecks() -> Bucket {
    bucket(NO_TABLE, &[b"rechecks"])
}

/// That of a device's catch-ups and access replays. `None` stands for every device.
pub fn of_device(device: Option<DeviceId>) -> Bucket {
    bucket(NO_TABLE, &[b"catch-ups", device.as_ref().map_or(&[], DeviceId::as_bytes)])
}

/// `None` stands for everybody.
pub fn of_orders(notices: TableId, subject: Option<&str>) -> Bucket {
    match subject {
        Some(subject) => bucket(notices, &[b"subject", subject.as_bytes()]),
        None => bucket(notices, &[b"everybody"]),
    }
}
