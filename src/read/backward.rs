//! Finds a route's entries from the end of a span, a block at a time.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use cloudsync_crdt::Position;
use cloudsync_error::Result;

use super::entries::Route;
use crate::log::{BackwardScan, EntryPlace};

/// The last entries between two positions, live or dead.
pub(super) struct Block {
    pub places: BTreeSet<EntryPlace>,
    /// It has all of them from here on.
    pub from: Position,
    wanted: usize,
}

impl Block {
    /// It has about `wanted` entries, or enough to repay a probe of each of the route's shelves.
    pub fn last_of(
        route: &Route,
        positions: RangeInclusive<Position>,
        wanted: usize,
    ) -> Result<Self> {
        let (from, end) = positions.into_inner();
        let shelves = route.shelves.as_ref().map(|merge| merge.borrow().shelves());
        let wanted = wanted.max(shelves.as_ref().map_or(0, Vec::len));
        let mut block = Self { places: BTreeSet::new(), from, wanted };
        for is_filed in [false, true] {
            if !(is_filed && shelves.is_some())
                && let Some(mut scan) = BackwardScan::of_part(route.snapshot, is_filed)?
            {
                block.add(scan.places(None, block.from..=end));
            }
        }
        let mut shelves = shelves.unwrap_or_default();
        shelves.sort_by_key(|&(scope, _)| scope);
        for of_one_scope in shelves.chunk_by(|a, b| a.0 == b.0) {
            let mut scan = BackwardScan::of_scope(route.snapshot, of_one_scope[0].0)?;
            for &(_, shelf) in of_one_scope {
                block.add(scan.places(Some(shelf), block.from..=end));
            }
        }
        Ok(block)
    }

    /// Takes from places in descending order until they are too early.
    fn add(&mut self, places: impl Iterator<Item = EntryPlace>) {
        for place in places {
            if place.position < self.from {
                return;
            }
            self.places.insert(place);
            // An entry that has been rewritten is there more than once, and must not be cut apart.
            if self.places.len() > self.wanted
                && let Some((first, last)) = self.places.first().zip(self.places.last())
                && first.position < last.position
            {
                self.from = first.position.plus(1);
                while self.places.first().is_some_and(|it| it.position < self.from) {
                    self.places.pop_first();
                }
            }
        }
    }
}
