//! Aggregates whose state grows with their input.

use std::cell::Cell;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Aggref, ExprContext, TupleTableSlot};

use super::row_size;
use crate::pg::memory::tie_to_context;
use crate::pg::report::entry_point;
use crate::pg::{compat, encoding, missing};

/// The built-in aggregates that keep every input. The others' states have a fixed size.
const COLLECTORS: [&str; 5] = ["array_agg", "string_agg", "xmlagg", "json_", "jsonb_"];

/// What a memory context holds before anything is put in it.
const EMPTY_CONTEXT: u64 = pg_sys::ALLOCSET_DEFAULT_INITSIZE as u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Keeps {
    /// `DISTINCT`, `ORDER BY` and `WITHIN GROUP` sort all of their input, unless it comes in order.
    Sorted,
    Collected,
    /// It may or may not grow, so only its memory is measured.
    Unknown,
}

/// `None` for an aggregate that streams.
///
/// # Safety
/// `call` is from a plan.
pub(super) unsafe fn keeps(call: &Aggref) -> Option<Keeps> {
    if compat::sorts_its_input(call) {
        return Some(Keeps::Sorted);
    }
    // SAFETY: catalog lookups of an aggregate that exists.
    unsafe {
        if call.aggfnoid.to_u32() >= pg_sys::FirstNormalObjectId {
            let can_grow = call.aggtranstype == pg_sys::INTERNALOID
                || pg_sys::get_typlen(call.aggtranstype) < 0;
            return can_grow.then_some(Keeps::Unknown);
        }
        let name = encoding::string(pg_sys::get_func_name(call.aggfnoid));
        match name.as_str() {
            "range_agg" => Some(Keeps::Collected),
            _ => COLLECTORS.iter().any(|start| name.starts_with(start)).then_some(Keeps::Collected),
        }
    }
}

/// What one such aggregate holds: for its current group, or for all groups if they are hashed.
pub(super) struct Growth {
    keeps: Keeps,
    columns: Vec<usize>,
    /// Its `FILTER`, if that can be evaluated a second time unnoticed.
    filter: *mut pg_sys::ExprState,
    filter_context: *mut ExprContext,
    /// Where its states are. The executor rescans it to let them go.
    states: *mut ExprContext,
    /// Set by that rescan. It lives as long as the query.
    is_fresh: *const Cell<bool>,
    rows: u64,
    bytes: u64,
}

/// # Safety
/// The argument points to the flag of a [`Growth`].
unsafe extern "C-unwind" fn note_release(is_fresh: pg_sys::Datum) {
    // SAFETY: the flag lives in the query's memory, which outlasts its expression contexts.
    unsafe { (*is_fresh.cast_mut_ptr::<Cell<bool>>()).set(true) };
}

impl Growth {
    /// # Safety
    /// `call` is one of the started node's aggregates, and the query's memory is current.
    pub unsafe fn new(
        node: &pg_sys::AggState,
        call: &Aggref,
        keeps: Keeps,
        columns: Vec<usize>,
    ) -> Self {
        // SAFETY: the caller's promise. The last grouping set is the one that is let go least often.
        unsafe {
            let executor = node.ss.ps.state;
            let filter = call.aggfilter.cast();
            let is_repeatable =
                !pg_sys::contain_volatile_functions(filter) && !pg_sys::contain_subplans(filter);
            let filter =
                if is_repeatable { pg_sys::make_ands_implicit(call.aggfilter) } else { null_mut() };
            let states = if node.num_hashes > 0 && keeps != Keeps::Sorted {
                node.hashcontext
            } else {
                *node.aggcontexts.add(node.maxsets as usize - 1)
            };
            Self {
                keeps,
                columns,
                filter: pg_sys::ExecInitQual(filter, null_mut()),
                filter_context: pg_sys::CreateExprContext(executor),
                states,
                is_fresh: tie_to_context((*executor).es_query_cxt, Cell::new(true)),
                rows: 0,
                bytes: 0,
            }
        }
    }

    /// The size of a row that is on its way to the aggregate, unless its filter will drop it.
    ///
    /// # Safety
    /// `row` is the node's input. The caller's frames have no destructors.
    #[inline]
    pub unsafe fn measure(&self, row: *mut TupleTableSlot, counts_bytes: bool) -> Option<u64> {
        // SAFETY: the filter reads the outer row.
        unsafe {
            let is_kept = self.filter.is_null()
                || entry_point(|| {
                    (*self.filter_context).ecxt_outertuple = row;
                    Ok(pg_sys::ExecQualAndReset(self.filter, self.filter_context))
                });
            is_kept.then(|| {
                if counts_bytes {
                    row_size::of_columns(row, self.columns.iter().copied())
                } else {
                    0
                }
            })
        }
    }

    /// Counts a row that the aggregate has taken, and returns the rows and bytes that it holds.
    ///
    /// # Safety
    /// The node's query is running. The caller's frames have no destructors.
    #[inline]
    pub unsafe fn add(&mut self, size: u64, counts_bytes: bool) -> (u64, u64) {
        // SAFETY: the callback runs once for each registration.
        unsafe {
            if (*self.is_fresh).take() {
                (self.rows, self.bytes) = (0, 0);
                missing::RegisterExprContextCallback(
                    self.states,
                    Some(note_release),
                    self.is_fresh.into(),
                );
            }
            if self.keeps != Keeps::Unknown {
                (self.rows, self.bytes) = (self.rows + 1, self.bytes + size);
            }
            if !counts_bytes || self.keeps == Keeps::Sorted {
                return (self.rows, self.bytes);
            }
            // An argument may be computed, and far larger than the row. Buffers grow by doubling,
            // so half of the memory is a fair floor.
            let memory =
                missing::MemoryContextMemAllocated((*self.states).ecxt_per_tuple_memory, true)
                    as u64;
            (self.rows, self.bytes.max(memory.saturating_sub(EMPTY_CONTEXT) / 2))
        }
    }
}
