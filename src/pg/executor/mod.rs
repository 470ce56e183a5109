//! Holds PostgreSQL's buffering operators to the execution budget.
//!
//! When a budget is set, a tap goes on the plan node that feeds each such operator, and charges the
//! rows that pass. The plan's shape stays as it is. With no budget nothing is installed.

mod aggregate;
mod gauge;
mod operators;
mod row_size;
mod tap;

use std::ffi::c_int;

use pgrx::pg_sys;

use super::missing;
use super::report::entry_point;
use crate::budget::Budget;

static mut PREVIOUS_START: pg_sys::ExecutorStart_hook_type = None;

pub fn install_hook() {
    // SAFETY: runs once, while the library loads.
    unsafe { PREVIOUS_START = (&raw mut pg_sys::ExecutorStart_hook).replace(Some(start)) };
}

unsafe extern "C-unwind" fn start(query: *mut pg_sys::QueryDesc, flags: c_int) {
    // SAFETY: this frame has no destructors, so an error may leave through it unguarded, and whole.
    // Once started, the query has its tree of states.
    unsafe {
        PREVIOUS_START.unwrap_or(missing::standard_ExecutorStart)(query, flags);
        let budget = Budget::current();
        if budget.is_set() && flags & pg_sys::EXEC_FLAG_EXPLAIN_ONLY as c_int == 0 {
            entry_point(|| {
                operators::watch(&*query, budget);
                Ok(())
            });
        }
    }
}
