//! The shelves of rechecks, which are no synced table's. An entry has up to four:
//!
//! 1. one that all rechecks share, by which a reader finds the one that a version belongs to;
//! 2. that of its membership, or of whom it is for;
//! 3. and 4. those of the values that the membership's condition reads.

use cloudsync_crdt::{MembershipId, NO_TABLE, Shelf, TableId};

use crate::notices::{DeviceId, short_hash};

/// Places in a [`Filing`](cloudsync_crdt::Filing).
pub const OF_KIND: usize = 0;
pub const OF_AUDIENCE: usize = 1;
pub const OF_VALUES: [usize; 2] = [2, 3];

fn shelf(notices: TableId, parts: &[&[u8]]) -> Shelf {
    Shelf::new(notices, short_hash(&parts.concat()))
}

pub fn of_rechecks() -> Shelf {
    shelf(NO_TABLE, &[b"rechecks"])
}

pub fn of_resignations(notices: TableId) -> Shelf {
    shelf(notices, &[b"resignations"])
}

pub fn of_membership(notices: TableId, id: MembershipId) -> Shelf {
    shelf(notices, &[b"membership", &id.to_be_bytes()])
}

pub fn of_value(notices: TableId, id: MembershipId, hash: u64) -> Shelf {
    shelf(notices, &[b"value", &id.to_be_bytes(), &hash.to_be_bytes()])
}

/// `None` stands for every device.
pub fn of_catch_ups(device: Option<DeviceId>) -> Shelf {
    shelf(NO_TABLE, &[b"catch-ups", device.as_ref().map_or(&[], DeviceId::as_bytes)])
}

/// `None` stands for everybody.
pub fn of_orders(notices: TableId, subject: Option<&str>) -> Shelf {
    match subject {
        Some(subject) => shelf(notices, &[b"subject", subject.as_bytes()]),
        None => shelf(notices, &[b"everybody"]),
    }
}
