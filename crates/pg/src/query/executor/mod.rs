//! Shows each query to a callback as it starts, through the `ExecutorStart` hook.
//!
//! The callback gets read-only views of the query's nodes, and may put taps on them to see the rows
//! that pass. Every view carries the lifetime `'q`, which stands for the life of that query. The
//! callback cannot name it, so the only place where a view can outlast the callback is in one of
//! the same query's taps.

pub mod aggregate;
pub mod node;
pub mod operator;
pub mod plan;
pub mod row_size;
pub mod state;
pub mod tap;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::sync::OnceLock;

use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, PlanState};

use self::node::PlanNode;
use crate::runtime::memory::tie_to_context;
use crate::runtime::report::entry_point;
use crate::{in_context, missing, pointers};

/// What the hook calls.
pub struct StartCallback {
    /// This is asked for every query of the server, so it must be cheap. If it says no, nothing
    /// else is done.
    pub is_wanted: fn() -> bool,
    /// This runs after the query has been started, and before it has produced a row. It does not
    /// run for an `EXPLAIN` without `ANALYZE`.
    pub on_start: for<'q> fn(&StartedQuery<'q>),
}

static CALLBACK: OnceLock<StartCallback> = OnceLock::new();
static mut PREVIOUS_HOOK: pg_sys::ExecutorStart_hook_type = None;

/// Call it once, while the library loads.
pub fn install_hook(callback: StartCallback) {
    // A load that failed is tried again, and the hook must not become its own predecessor.
    if CALLBACK.set(callback).is_err() {
        return;
    }
    // SAFETY: only the backend's one thread uses these variables.
    unsafe { PREVIOUS_HOOK = (&raw mut pg_sys::ExecutorStart_hook).replace(Some(start)) };
}

/// # Safety
/// Only the executor calls it.
unsafe extern "C-unwind" fn start(query: *mut pg_sys::QueryDesc, flags: c_int) {
    // SAFETY: this frame has no destructors, so an error may leave through it without a guard,
    // which would lose some of the error's fields. Once started, the query has its tree of states.
    unsafe {
        PREVIOUS_HOOK.unwrap_or(missing::standard_ExecutorStart)(query, flags);
        let Some(callback) = CALLBACK.get() else { return };
        let will_run = flags & pg_sys::EXEC_FLAG_EXPLAIN_ONLY as c_int == 0;
        if !will_run || !pgrx_extern_c_guard(callback.is_wanted) {
            return;
        }
        entry_point(|| {
            let query = StartedQuery::new(&*query);
            // Whatever the callback's catalog lookups leave behind is freed with the query.
            in_context(query.memory, || (callback.on_start)(&query));
            Ok(())
        });
    }
}

/// A query that is about to run.
pub struct StartedQuery<'q> {
    nodes: Vec<PlanNode<'q>>,
    memory: pg_sys::MemoryContext,
    /// This keeps `'q` from being shortened, which would let a tap borrow the callback's variables.
    invariant: PhantomData<Cell<&'q ()>>,
}

impl<'q> StartedQuery<'q> {
    /// # Safety
    /// The query has been started, and does not end during `'q`.
    unsafe fn new(query: &pg_sys::QueryDesc) -> Self {
        let mut found = BTreeSet::<*mut PlanState>::new();
        // SAFETY: the caller's promise. The executor's list of subplans has those that no node
        // refers to, and a null for each one that the planner has dropped.
        unsafe {
            let mut roots = pointers((*query.estate).es_subplanstates);
            roots.push(query.planstate);
            for root in roots {
                if !root.is_null() {
                    // An error leaves the callback by `longjmp`, as it would leave C.
                    let found = (&raw mut found).cast();
                    pg_sys::ffi::pg_guard_ffi_boundary(|| collect_nodes(root, found));
                }
            }
            Self {
                nodes: found.into_iter().map(|node| PlanNode::new(node)).collect(),
                memory: (*query.estate).es_query_cxt,
                invariant: PhantomData,
            }
        }
    }

    /// Every node once, with those of its subplans, in no particular order.
    pub fn nodes(&self) -> &[PlanNode<'q>] {
        &self.nodes
    }

    /// A copy of `items` that lasts as long as the query.
    pub fn keep<T: Copy>(&self, items: &[T]) -> &'q [T] {
        // SAFETY: the copy is freed with the query's memory, and its items have no destructors.
        unsafe { &*tie_to_context(self.memory, items.to_vec()) }
    }

    /// A flag that the query's watchers can share. It starts as false.
    pub fn new_flag(&self) -> &'q Cell<bool> {
        // SAFETY: the flag is freed with the query's memory.
        unsafe { &*tie_to_context(self.memory, Cell::new(false)) }
    }
}

/// Adds a node, and all below it, to a set.
///
/// # Safety
/// `node` belongs to a started query, and `found` points to a `BTreeSet<*mut PlanState>`.
unsafe extern "C-unwind" fn collect_nodes(node: *mut PlanState, found: *mut c_void) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        pgrx_extern_c_guard(|| {
            // A subplan can be reached from several nodes, and is walked only the first time.
            let is_new = (*found.cast::<BTreeSet<*mut PlanState>>()).insert(node);
            is_new && pg_sys::planstate_tree_walker(node, Some(collect_nodes), found)
        })
    }
}
