//! Puts gauges between a plan node and whoever calls it.
//!
//! This runs for every row, so it sets no jump buffer. That is sound because the frames that an
//! error's `longjmp` crosses have no destructors, and gauges do not panic.

use std::collections::BTreeMap;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, PlanState, TupleTableSlot};

use super::gauge::Gauge;
use crate::pg::memory::tie_to_context;
use crate::pg::report::entry_point;

type Next = unsafe extern "C-unwind" fn(*mut PlanState) -> *mut TupleTableSlot;

pub(super) struct Tap {
    node: *mut PlanState,
    next: Next,
    pub gauges: Vec<Gauge>,
    /// Parallel hash joins next to it, which replace their own function once the query is running.
    pub rearms: Vec<*mut PlanState>,
}

const RECENT_SLOTS: usize = 61;

// A plan node has no field to spare. These are plain statics because a thread-local costs a call,
// and only the backend's one thread gets here.
static mut TAPS: BTreeMap<*mut PlanState, *mut Tap> = BTreeMap::new();
static mut RECENT: [*mut Tap; RECENT_SLOTS] = [null_mut(); RECENT_SLOTS];

fn recent(node: *mut PlanState) -> *mut *mut Tap {
    (&raw mut RECENT).cast::<*mut Tap>().wrapping_add(node.addr() / 8 % RECENT_SLOTS)
}

/// # Safety
/// No other reference to the map is in use.
unsafe fn taps() -> &'static mut BTreeMap<*mut PlanState, *mut Tap> {
    let taps = &raw mut TAPS;
    // SAFETY: the caller's promise.
    unsafe { &mut *taps }
}

impl Drop for Tap {
    fn drop(&mut self) {
        // SAFETY: the map is only borrowed within single statements of this file.
        unsafe {
            taps().remove(&self.node);
            *recent(self.node) = null_mut();
        }
    }
}

impl Tap {
    /// The node's tap, which lasts as long as the node's query.
    ///
    /// # Safety
    /// `node` belongs to a query that has been started.
    pub unsafe fn on<'a>(node: *mut PlanState) -> &'a mut Self {
        // SAFETY: the tap leaves the map when the query's memory goes.
        unsafe {
            if let Some(&tap) = taps().get(&node) {
                return &mut *tap;
            }
            let tap = Self { node, next: tapped, gauges: Vec::new(), rearms: Vec::new() };
            let tap = tie_to_context((*(*node).state).es_query_cxt, tap);
            taps().insert(node, tap);
            (*tap).arm();
            &mut *tap
        }
    }

    pub fn exists(node: *mut PlanState) -> bool {
        // SAFETY: the map is only borrowed within single statements of this file.
        unsafe { taps().contains_key(&node) }
    }

    /// The executor's own wrappers, for stack depth and EXPLAIN ANALYZE, stay on the outside.
    ///
    /// # Safety
    /// The node's query has not ended.
    unsafe fn arm(&mut self) {
        // SAFETY: the node outlives its tap.
        let node = unsafe { &mut *self.node };
        let Some(real) =
            node.ExecProcNodeReal.filter(|&real| !std::ptr::fn_addr_eq(real, tapped as Next))
        else {
            return;
        };
        if node.ExecProcNode.is_some_and(|outer| std::ptr::fn_addr_eq(outer, real)) {
            node.ExecProcNode = Some(tapped);
        }
        (self.next, node.ExecProcNodeReal) = (real, Some(tapped as Next));
    }
}

/// # Safety
/// Only the executor calls it, for a node that has been armed.
unsafe extern "C-unwind" fn tapped(node: *mut PlanState) -> *mut TupleTableSlot {
    // SAFETY: only a node in the map has this function. No reference to the tap is held while the
    // node runs, since a nested query may add taps.
    unsafe {
        let mut tap = *recent(node);
        if tap.is_null() || (*tap).node != node {
            tap = taps()[&node];
            *recent(node) = tap;
        }
        for index in 0..(*tap).rearms.len() {
            (*taps()[&(&(*tap).rearms)[index]]).arm();
        }
        for index in 0..(*tap).gauges.len() {
            if let Err(exceeded) = (&mut (*tap).gauges)[index].before_fetch() {
                entry_point::<()>(|| Err(exceeded.into()));
            }
        }
        let slot = ((*tap).next)(node);
        let row = slot
            .as_ref()
            .filter(|slot| u32::from(slot.tts_flags) & pg_sys::TTS_FLAG_EMPTY == 0)
            .map(|_| slot);
        for index in 0..(*tap).gauges.len() {
            if let Err(exceeded) = (&mut (*tap).gauges)[index].after_fetch(row) {
                entry_point::<()>(|| Err(exceeded.into()));
            }
        }
        slot
    }
}
