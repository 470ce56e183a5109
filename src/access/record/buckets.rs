//! The buckets of rechecks, which are no synced table's. An entry has up to four:
//!
//! 1. one that all rechecks share, by which a reader finds the one that a version belongs to;
//! 2. that of its membership, or of whom it is for;
//! 3. and 4. those of the values that the membership's condition reads.

use cloudsync_crdt::{Bucket, MembershipId, NO_TABLE, TableId};

use crate::device::{DeviceId, short_hash};

/// Places in a [`RowBuckets`](cloudsync_crdt::RowBuckets).
pub const OF_KIND: usize = 0;
pub const OF_AUDIENCE: usize = 1;
pub const OF_VALUES: [usize; 2] = [2, 3];

fn bucket(notices: TableId, parts: &[&[u8]]) -> Bucket {
    Bucket::new(notices, short_hash(&parts.concat()))
}

pub fn of_rechecks() -> Bucket {
    bucket(NO_TABLE, &[b"rechecks"])
}

pub fn of_membership_deletes(notices: TableId) -> Bucket {
    bucket(notices, &[b"resignations"])
}

pub fn of_membership(notices: TableId, id: MembershipId) -> Bucket {
    bucket(notices, &[b"membership", &id.to_be_bytes()])
}

pub fn of_value(notices: TableId, id: MembershipId, hash: u64) -> Bucket {
    bucket(notices, &[b"value", &id.to_be_bytes(), &hash.to_be_bytes()])
}

/// `None` stands for every device.
pub fn of_catch_ups(device: Option<DeviceId>) -> Bucket {
    bucket(NO_TABLE, &[b"catch-ups", device.as_ref().map_or(&[], DeviceId::as_bytes)])
}

/// `None` stands for everybody.
pub fn of_orders(notices: TableId, subject: Option<&str>) -> Bucket {
    match subject {
        Some(subject) => bucket(notices, &[b"subject", subject.as_bytes()]),
        None => bucket(notices, &[b"everybody"]),
    }
}
