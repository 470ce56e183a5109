//! Writes that this connection's triggers leave unrecorded.

use std::cell::RefCell;
use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use crate::catalog::TableDefinition;
use crate::pg::Oid;
use crate::pg::runtime::trigger::Event;
use crate::pg::storage::row::Tid;

/// The event of one tuple's arrival or departure. A cascade may delete what an apply has written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tuple {
    Written(Oid, Tid),
    Deleted(Oid, Tid),
}

thread_local! {
    /// By oid too: an id that a rollback gives up goes to the next table, which may be another's.
    static DISABLED: RefCell<BTreeSet<(i32, Option<u32>)>> = const { RefCell::new(BTreeSet::new()) };
    /// Of the innermost apply: a trigger that one fires may run another.
    static APPLIED: RefCell<FxHashSet<Tuple>> = RefCell::default();
}

fn identity(table: &TableDefinition) -> (i32, Option<u32>) {
    (table.id, table.relation.map(Oid::to_u32))
}

/// Lasts for the connection, through any rollback.
pub fn set_disabled(table: &TableDefinition, disabled: bool) {
    let table = identity(table);
    DISABLED.with_borrow_mut(
        |tables| if disabled { tables.insert(table) } else { tables.remove(&table) },
    );
}

pub fn enable_all() {
    DISABLED.take();
}

#[inline]
pub fn is_disabled(table: &TableDefinition) -> bool {
    DISABLED.with_borrow(|tables| tables.contains(&identity(table)))
}

/// While it lives, the writes that an apply has recorded itself are not recorded again.
pub struct AppliedWrites {
    outer: FxHashSet<Tuple>,
}

impl AppliedWrites {
    pub fn begin() -> Self {
        Self { outer: APPLIED.take() }
    }

    pub fn add(&self, tuple: Tuple) {
        APPLIED.with_borrow_mut(|applied| {
            if applied.try_reserve(1).is_err() {
                cloudsync_host::out_of_memory(2 * applied.capacity() * size_of::<Tuple>());
            }
            applied.insert(tuple);
        });
    }
}

impl Drop for AppliedWrites {
    fn drop(&mut self) {
        APPLIED.set(std::mem::take(&mut self.outer));
    }
}

#[inline]
pub(super) fn take_applied(relation: Oid, event: &Event) -> bool {
    APPLIED.with_borrow_mut(|applied| match event {
        _ if applied.is_empty() => false,
        Event::AfterInsert { new } | Event::AfterUpdate { new, .. } => {
            applied.remove(&Tuple::Written(relation, new.tid()))
        }
        Event::AfterDelete { old } => applied.remove(&Tuple::Deleted(relation, old.tid())),
        _ => false,
    })
}
