//! Small safe wrappers around PostgreSQL's C interface. All of the extension's `unsafe` is here.
//!
//! Three facts hold throughout, and the `SAFETY` comments build on them:
//!
//! - Every wrapper runs on the backend's one thread, inside a transaction, below an entry point
//!   made by `export_function!` or a guarded callback.
//! - pgrx turns a PostgreSQL error into a panic. The abort that follows releases every pin, lock
//!   and memory context, so destructors release them only when there is no panic (see [`release`]).
//! - The extension has no rights of its own. Private tables are reached through their access
//!   methods, which check no privileges. All else runs as the caller, but for `Relation::as_owner`.
#![allow(unsafe_code)]

pub mod catalogs;
mod compat;
mod missing;
pub mod query;
pub mod runtime;
pub mod storage;
pub mod values;

use pgrx::pg_sys;
pub use pgrx::pg_sys::{Oid, TIDOID};

/// Answers a cancel or a time-out, and raises an error if memory is running out.
#[inline]
pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
    runtime::allocator::check_reserve();
}

/// The cells of a list.
///
/// # Safety
/// `list` is NIL or a list that is neither freed nor changed during `'a`.
unsafe fn cells<'a>(list: *mut pg_sys::List) -> &'a [pg_sys::ListCell] {
    // SAFETY: a list that is not NIL has `length` cells.
    unsafe {
        list.as_ref().map_or(&[], |l| std::slice::from_raw_parts(l.elements, l.length as usize))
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
