//! Writes that this connection's triggers leave unrecorded: those to a table for which
//! `cloudsync_disable` was called, and those that an upload has already recorded itself.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use cloudsync_crdt::{Author, TableId};
use cloudsync_pg::trigger::Event;
use cloudsync_pg::{Oid, Tid};
use rustc_hash::FxHashMap;

use crate::catalog::TableDefinition;

/// One trigger event on one tuple. The two kinds are kept apart because a cascade may delete a
/// tuple that an upload has written, and that delete must still be recorded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tuple {
    Written(Oid, Tid),
    Deleted(Oid, Tid),
}

/// A set of tuples. An upload's lie side by side, so each run of 64 shares one entry and its bits.
#[derive(Default)]
struct Tuples(FxHashMap<Tuple, u64>);

impl Tuples {
    /// The first tuple of its run, and its own bit.
    fn place_of(mut tuple: Tuple) -> (Tuple, u64) {
        let (Tuple::Written(_, tid) | Tuple::Deleted(_, tid)) = &mut tuple;
        let bit = tid.offset % 64;
        tid.offset -= bit;
        (tuple, 1 << bit)
    }

    fn insert(&mut self, tuple: Tuple) {
        if self.0.try_reserve(1).is_err() {
            cloudsync_host::out_of_memory(2 * self.0.capacity() * size_of::<(Tuple, u64)>());
        }
        let (run, bit) = Self::place_of(tuple);
        *self.0.entry(run).or_default() |= bit;
    }

    /// Returns whether it was there.
    fn remove(&mut self, tuple: Tuple) -> bool {
        let (run, bit) = Self::place_of(tuple);
        let Some(bits) = self.0.get_mut(&run) else { return false };
        let was_there = *bits & bit != 0;
        *bits &= !bit;
        was_there
    }
}

/// Whether this connection's writes to a table go into the log.
#[derive(Clone, Copy)]
pub enum Recording {
    Enabled,
    Disabled,
}

/// A table's id is not enough to identify it. An id that a rollback gives up goes to the next
/// table, which may have another owner.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    id: TableId,
    relation: Option<u32>,
}

thread_local! {
    static DISABLED: RefCell<BTreeSet<Identity>> = const { RefCell::new(BTreeSet::new()) };
    /// The writes of the innermost upload. Uploads can nest, since a trigger may run another.
    static APPLIED: RefCell<Tuples> = RefCell::default();
    static UPLOADER: Cell<Author> = const { Cell::new(None) };
}

fn identity(table: &TableDefinition) -> Identity {
    Identity { id: table.id, relation: table.relation.map(Oid::to_u32) }
}

/// The choice lasts for the connection, and no rollback undoes it.
pub fn set_recording(table: &TableDefinition, recording: Recording) {
    let table = identity(table);
    DISABLED.with_borrow_mut(|disabled| match recording {
        Recording::Enabled => disabled.remove(&table),
        Recording::Disabled => disabled.insert(table),
    });
}

pub fn enable_all() {
    DISABLED.take();
}

#[inline]
pub fn is_disabled(table: &TableDefinition) -> bool {
    DISABLED.with_borrow(|tables| tables.contains(&identity(table)))
}

/// While it lives, the writes that an upload has recorded itself are not recorded again.
pub struct AppliedWrites {
    /// The writes of the enclosing upload, which are put back when this one ends.
    outer: Tuples,
    outer_uploader: Author,
}

impl AppliedWrites {
    pub fn begin(uploader: Author) -> Self {
        Self { outer: APPLIED.take(), outer_uploader: UPLOADER.replace(uploader) }
    }

    pub fn add(&self, tuple: Tuple) {
        APPLIED.with_borrow_mut(|applied| applied.insert(tuple));
    }
}

impl Drop for AppliedWrites {
    fn drop(&mut self) {
        APPLIED.set(std::mem::take(&mut self.outer));
        UPLOADER.set(self.outer_uploader);
    }
}

/// The site whose upload is being applied, and has thus caused any write that is made now.
#[inline]
pub(super) fn uploader() -> Author {
    UPLOADER.get()
}

/// Whether an upload has already recorded this event. Each write excuses only one event.
#[inline]
pub(super) fn take_applied(relation: Oid, event: &Event) -> bool {
    APPLIED.with_borrow_mut(|applied| {
        if applied.0.is_empty() {
            return false;
        }
        match event {
            Event::AfterInsert { new } | Event::AfterUpdate { new, .. } => {
                applied.remove(Tuple::Written(relation, new.tid()))
            }
            Event::AfterDelete { old } => applied.remove(Tuple::Deleted(relation, old.tid())),
            _ => false,
        }
    })
}
