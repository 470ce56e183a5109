//! Finds an access path's entries from the end of a span, a block at a time.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use cloudsync_crdt::Position;
use cloudsync_error::Result;

use super::entries::AccessPath;
use crate::log::Part;
use crate::log::{BackwardScan, EntryPointer};

/// The last entries between two positions, live or dead.
pub struct Block {
    pub pointers: BTreeSet<EntryPointer>,
    /// It has all of them from here on.
    pub from: Position,
    wanted: usize,
}

impl Block {
    /// It has about `wanted` entries, or enough to repay a probe of each of the path's buckets.
    pub fn last_of(
        path: &AccessPath,
        positions: RangeInclusive<Position>,
        wanted: usize,
    ) -> Result<Self> {
        let (from, end) = positions.into_inner();
        let buckets = path.buckets.as_ref().map(|merge| merge.borrow().buckets());
        let wanted = wanted.max(buckets.as_ref().map_or(0, Vec::len));
        let mut block = Self { pointers: BTreeSet::new(), from, wanted };
        let parts = [Some(Part::Unbucketed), buckets.is_none().then_some(Part::Bucketed)];
        for part in parts.into_iter().flatten() {
            block.add(BackwardScan::of_part(path.snapshot, part)?.pointers(None, block.from..=end));
        }
        let mut buckets = buckets.unwrap_or_default();
        buckets.sort_by_key(|&(scope, _)| scope);
        for of_one_scope in buckets.chunk_by(|a, b| a.0 == b.0) {
            let mut scan = BackwardScan::of_scope(path.snapshot, of_one_scope[0].0)?;
            for &(_, bucket) in of_one_scope {
                block.add(scan.pointers(Some(bucket), block.from..=end));
            }
        }
        Ok(block)
    }

    /// Takes from pointers in descending order until they are too early.
    fn add(&mut self, pointers: impl Iterator<Item = EntryPointer>) {
        for pointer in pointers {
            if pointer.position < self.from {
                return;
            }
            self.pointers.insert(pointer);
            // An entry that has been rewritten is there more than once, and must not be cut apart.
            if self.pointers.len() > self.wanted
                && let Some((first, last)) = self.pointers.first().zip(self.pointers.last())
                && first.position < last.position
            {
                self.from = first.position.plus(1);
                while self.pointers.first().is_some_and(|it| it.position < self.from) {
                    self.pointers.pop_first();
                }
            }
        }
    }
}
