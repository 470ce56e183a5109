//! The delete of a row that the table does not hold.
//!
//! No policy can judge it, so anybody with the privilege can upload one for any key. It must stay,
//! since its sender counts on from it. But nobody else receives it, and it gives way to any other
//! device's insert that would have won without it.

use crate::{Author, GivesWay, History, Name, PackedClock, Yields, is_alive};

/// No other tombstone gives way in this manner.
const YIELDS: Yields = Yields::ToLaterWritesAndTies;

fn unproven(cl: i64, gives_way: Option<GivesWay>) -> Option<GivesWay> {
    gives_way.filter(|it| !is_alive(cl) && it.yields == YIELDS)
}

impl History {
    pub(crate) fn unproven_delete(&self) -> Option<GivesWay> {
        unproven(self.cl, self.clock(&Name::Sentinel)?.gives_way.as_deref().copied())
    }

    pub fn has_unproven_delete(&self) -> bool {
        self.unproven_delete().is_some()
    }

    /// The causal length as it would be without an unproven delete.
    pub fn proven_cl(&self) -> i64 {
        self.unproven_delete().map_or(self.cl, |it| it.above)
    }

    /// Marks the delete that has just been accepted. `proven_cl` is as it was before.
    pub fn mark_delete_unproven(&mut self, deleter: Author, proven_cl: i64) {
        let gives_way = GivesWay { writer: deleter, above: proven_cl, yields: YIELDS };
        self.set_gives_way(&Name::Sentinel, gives_way);
    }
}

impl PackedClock<'_> {
    /// For a sentinel: the causal length as it would be without an unproven delete.
    #[inline]
    pub fn proven_cl(&self) -> i64 {
        unproven(self.version, self.gives_way()).map_or(self.version, |it| it.above)
    }
}
