//! Safe wrappers around PostgreSQL's C interface. All of the extension's `unsafe` is here.
//!
//! | Group | What it wraps |
//! |---|---|
//! | `runtime` | Entry points, triggers, errors, scopes, memory and settings |
//! | `catalogs` | Relations, indexes, operators and privileges, and messages that they have changed |
//! | `storage` | Scans, writes, snapshots, locks and transactions |
//! | `values` | Datums, their types, and their forms as text |
//! | `query` | Statements, expressions, policies, and the planner's and executor's trees |
//!
//! `compat` holds all that differs between PostgreSQL's versions, and `missing` declares what
//! pgrx's bindings lack.
//!
//! These rules hold throughout, and the `SAFETY` comments build on them:
//!
//! - This crate knows PostgreSQL, and nothing of what the extension is for.
//! - Misusing a safe function is a compile error or a panic. A function that has to trust its
//!   caller is `unsafe`, and states its contract.
//! - Every wrapper runs on the backend's one thread, inside a transaction, and inside a
//!   [scope](runtime::resource_scope). Each call from PostgreSQL opens one, and so does each subtransaction.
//! - A wrapper that owns memory, a pin, a lock or a reference remembers its scope, and panics if it
//!   is used after that has ended. What only borrows from one, such as a row or a datum, is left to
//!   the borrow checker. So an owner must never be leaked to get a `'static` borrow of it.
//! - pgrx turns a PostgreSQL error into a panic. The abort that follows releases every pin, lock
//!   and memory context, so destructors release them only when there is no panic.
//! - Scans and writers go straight to the access methods, which check no privileges. All else runs
//!   with the caller's rights, but for `Relation::as_owner`.
#![allow(unsafe_code)]

mod catalogs;
mod compat;
mod missing;
mod query;
mod runtime;
mod storage;
mod values;

pub use catalogs::acl::Privilege;
pub use catalogs::relation::{AttNum, Attribute, ForeignKey, Lock, Relation};
pub use catalogs::{
    acl, attribute_changes, defaults, index, index_definition, invalidation, lookup, operator,
    partitions, relation,
};
use pgrx::pg_sys;
pub use pgrx::pg_sys::{Oid, TIDOID};
pub use query::{
    condition, executor, expression, planner_support, policy, spi, stream, when_clause,
};
pub use runtime::call::{Call, Internal, ResultRows};
pub use runtime::memory::MemoryContext;
pub use runtime::{activity, allocator, call, ddl, report, resource_scope, settings, trigger};
pub use storage::heap::{Conflict, Found, Wait, Writer};
pub use storage::lock::{LockWaits, NumberLock};
pub use storage::row::{Row, Tid};
pub use storage::scan::{Compare, IndexScan, TableScan, TidFetch};
pub use storage::snapshot::{ScanSnapshot, Snapshot};
pub use storage::xact::TransactionId;
pub use storage::{btree, deadlock, heap, index_list, scan, snapshot, xact};
pub use values::datum::TypedDatum;
pub use values::{format, scalar, text, types};

/// Answers a cancel or a time-out, and raises an error if memory is running out.
#[inline]
pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
    runtime::allocator::check_reserve();
}

/// Raises an error if the stack is nearly full. What recurses over its input calls this.
pub fn check_stack_depth() {
    check_for_interrupts();
    // SAFETY: compares two addresses.
    unsafe { pg_sys::check_stack_depth() };
}

/// A zeroed node in the current memory context.
///
/// # Safety
/// `T` is the struct for `tag`, or starts with it.
unsafe fn new_node<T>(tag: pg_sys::NodeTag) -> *mut T {
    // SAFETY: the caller's promise.
    unsafe {
        let node = pg_sys::palloc0(size_of::<T>()).cast::<pg_sys::Node>();
        (*node).type_ = tag;
        node.cast()
    }
}

/// The cells of a list.
///
/// # Safety
/// `list` is NIL or a list that is neither freed nor changed during `'a`.
unsafe fn cells<'a>(list: *mut pg_sys::List) -> &'a [pg_sys::ListCell] {
    // SAFETY: a list that is not NIL has `length` cells.
    unsafe {
        match list.as_ref() {
            Some(list) => std::slice::from_raw_parts(list.elements, list.length as usize),
            None => &[],
        }
    }
}

/// # Safety
/// As for [`cells`], and the list holds pointers to `T`.
unsafe fn pointers<T>(list: *mut pg_sys::List) -> Vec<*mut T> {
    // SAFETY: the caller's promise.
    unsafe { cells(list).iter().map(|cell| cell.ptr_value.cast()).collect() }
}

/// Copies a list of oids, and frees it.
///
/// # Safety
/// `list` is NIL or a list of oids that the caller owns.
unsafe fn into_oids(list: *mut pg_sys::List) -> Vec<Oid> {
    // SAFETY: the caller's promise.
    unsafe {
        let oids = cells(list).iter().map(|cell| cell.oid_value).collect();
        pg_sys::list_free(list);
        oids
    }
}

/// Runs `allocate` with `context` as the current one, and switches back even after an error.
///
/// # Safety
/// `context` stays valid until `allocate` returns.
#[inline]
unsafe fn in_context<R>(context: pg_sys::MemoryContext, allocate: impl FnOnce() -> R) -> R {
    struct SwitchBack(pg_sys::MemoryContext);
    impl Drop for SwitchBack {
        fn drop(&mut self) {
            // SAFETY: this was the current context further up the stack.
            unsafe { pg_sys::CurrentMemoryContext = self.0 };
        }
    }
    // SAFETY: the caller's promise.
    let _back = SwitchBack(unsafe { (&raw mut pg_sys::CurrentMemoryContext).replace(context) });
    allocate()
}
