//! The buckets of a row's entries in the log: one number for each scope of its table.

use std::ops::RangeInclusive;

use crate::{Hint, TableId};

pub const MAX_SCOPES: usize = 4;

/// The rest of a bucket's bits are its table's id.
const HASH_BITS: u32 = 36;

/// One value of one table's scope. Values that share a bucket only cost their readers a check.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bucket(pub i64);

impl Bucket {
    #[inline]
    pub fn new(table: TableId, hash: u64) -> Self {
        Self(i64::from(table) << HASH_BITS | (hash & ((1 << HASH_BITS) - 1)).cast_signed())
    }

    /// A table's buckets stand side by side, so that they can be listed.
    pub fn all_of(table: TableId) -> RangeInclusive<Self> {
        Self::new(table, 0)..=Self::new(table, u64::MAX)
    }
}

/// A row's buckets, in the order of its table's scopes. With none, its entries are for everybody.
pub type RowBuckets = [Option<Bucket>; MAX_SCOPES];

/// What the log keeps of a row beside its clocks.
#[derive(Debug, Clone, Copy)]
pub struct RowLocation {
    pub hint: Hint,
    pub buckets: RowBuckets,
}
