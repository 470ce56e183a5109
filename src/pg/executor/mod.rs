//! Looks at each query as it starts: to hold its buffering operators to the execution budget, and to
//! show the policy report its scans.
//!
//! When a budget is set, a tap goes on the plan node that feeds each such operator, and charges the
//! rows that pass. The plan's shape stays as it is. With no budget nothing is installed.

mod aggregate;
mod gauge;
mod index_keys;
mod operators;
mod row_size;
pub mod scans;
mod tap;

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};

use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, PlanState};

use super::memory::in_context;
use super::report::entry_point;
use super::{missing, pointers};
use crate::budget::Budget;

static mut PREVIOUS_START: pg_sys::ExecutorStart_hook_type = None;

pub fn install_hook() {
    // SAFETY: runs once, while the library loads.
    unsafe { PREVIOUS_START = (&raw mut pg_sys::ExecutorStart_hook).replace(Some(start)) };
}

/// # Safety
/// Only the executor calls it.
unsafe extern "C-unwind" fn start(query: *mut pg_sys::QueryDesc, flags: c_int) {
    // SAFETY: this frame has no destructors, so an error may leave through it unguarded, and whole.
    // Once started, the query has its tree of states.
    unsafe {
        PREVIOUS_START.unwrap_or(missing::standard_ExecutorStart)(query, flags);
        let (budget, is_observing) = (Budget::current(), scans::is_observing());
        if (budget.is_set() || is_observing) && flags & pg_sys::EXEC_FLAG_EXPLAIN_ONLY as c_int == 0
        {
            entry_point(|| {
                let nodes = nodes_of(&*query);
                if budget.is_set() {
                    in_context((*(*query).estate).es_query_cxt, || {
                        nodes.iter().for_each(|&node| operators::watch(node, budget))
                    });
                }
                if is_observing {
                    scans::note(&nodes);
                }
                Ok(())
            });
        }
    }
}

/// # Safety
/// The query has been started.
unsafe fn nodes_of(query: &pg_sys::QueryDesc) -> Vec<*mut PlanState> {
    /// # Safety
    /// `nodes` is the set below.
    unsafe extern "C-unwind" fn collect(node: *mut PlanState, nodes: *mut c_void) -> bool {
        // SAFETY: the caller's promise. A subplan can be reached from several nodes.
        unsafe {
            pgrx_extern_c_guard(|| {
                let is_new = (*nodes.cast::<BTreeSet<*mut PlanState>>()).insert(node);
                is_new && pg_sys::planstate_tree_walker(node, Some(collect), nodes)
            })
        }
    }
    let mut nodes = BTreeSet::<*mut PlanState>::new();
    // SAFETY: the caller's promise. The list holds the subplans that no node lists, and nulls.
    unsafe {
        let roots = pointers((*query.estate).es_subplanstates).into_iter().chain([query.planstate]);
        roots
            .filter(|root| !root.is_null())
            .for_each(|root| _ = collect(root, (&raw mut nodes).cast()));
    }
    nodes.into_iter().collect()
}
