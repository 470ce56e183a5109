//! PostgreSQL's notices that a relation has changed, which reach every backend, standbys included.

use std::cell::{Cell, RefCell};

use pgrx::pg_sys::{self, Datum, Oid};

use super::relation::Relation;

/// Past this many, all relations count as changed.
const MAX_REMEMBERED: usize = 256;

thread_local! {
    static CHANGED: RefCell<Vec<Oid>> = const { RefCell::new(Vec::new()) };
    /// When the last transaction that heard of any change began.
    static LAST_HEARD: Cell<i64> = const { Cell::new(0) };
    static ALL_CHANGED: Cell<bool> = const { Cell::new(false) };
}

pub enum Changed {
    Nothing,
    These(Vec<Oid>),
    All,
}

/// Runs in the middle of anything, aborts included, so it only takes a note.
extern "C-unwind" fn note(_: Datum, relation: Oid) {
    LAST_HEARD.set(transaction_start());
    CHANGED.with_borrow_mut(|changed| {
        if relation == Oid::INVALID || changed.len() == MAX_REMEMBERED {
            ALL_CHANGED.set(true);
        } else if !changed.contains(&relation) {
            changed.push(relation);
        }
    });
}

fn transaction_start() -> i64 {
    // SAFETY: reads a variable.
    unsafe { pg_sys::GetCurrentTransactionStartTimestamp() }
}

/// If not, no table that this transaction has locked has been altered since it began.
pub fn any_in_this_transaction() -> bool {
    LAST_HEARD.get() == transaction_start()
}

pub fn listen() {
    // This transaction may have heard of changes before the library was loaded.
    LAST_HEARD.set(transaction_start());
    // SAFETY: the callback cannot fail, and the library is never unloaded.
    unsafe { pg_sys::CacheRegisterRelcacheCallback(Some(note), Datum::null()) };
}

/// The relations that have changed since the last call.
#[inline]
pub fn take() -> Changed {
    let changed = CHANGED.take();
    match ALL_CHANGED.take() {
        true => Changed::All,
        false if changed.is_empty() => Changed::Nothing,
        false => Changed::These(changed),
    }
}

/// Hears of what has committed since this backend last took a new lock.
pub fn catch_up() {
    // SAFETY: may be called at any point where a lock could be taken.
    unsafe { pg_sys::AcceptInvalidationMessages() };
}

/// Tells this backend at its next command, and the others when this transaction commits.
pub fn announce(relation: &Relation) {
    // SAFETY: the relation is open.
    unsafe { pg_sys::CacheInvalidateRelcache(relation.0) };
}
