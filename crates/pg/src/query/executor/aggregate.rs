//! Read-only views of an Agg node, of the aggregates that it computes, and of their memory.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, AggState, Aggref};

use super::node::PlanNode;
use super::tap::Feed;
use crate::values::encoding;
use crate::{compat, in_context, missing, pointers};

/// A node that groups its input and computes aggregates.
#[derive(Clone, Copy)]
pub struct Aggregation<'q> {
    state: *mut AggState,
    query: PhantomData<&'q ()>,
}

impl<'q> Aggregation<'q> {
    /// # Safety
    /// The state's query has been started, and does not end during `'q`.
    pub(super) unsafe fn new(state: *mut AggState) -> Self {
        Self { state, query: PhantomData }
    }

    /// The executor changes the state between rows, so the result must not be kept.
    #[inline]
    fn state(&self) -> &AggState {
        // SAFETY: the state lasts for `'q`, and the executor does not run while a method reads it.
        unsafe { &*self.state }
    }

    fn node(self) -> PlanNode<'q> {
        // SAFETY: an `AggState` starts with its `PlanState`.
        unsafe { PlanNode::new(self.state.cast()) }
    }

    /// The rows that it groups. This feed is read to its end if the node
    /// [only hashes](Self::only_hashes).
    pub fn input(self) -> Feed<'q> {
        let feed = self.node().input();
        if !self.only_hashes() {
            return feed;
        }
        // SAFETY: such a node fills its hash tables in one go, before it returns a row.
        unsafe { feed.read_to_end() }
    }

    /// Whether it keeps the groups of at least one grouping set in a hash table.
    pub fn hashes_groups(self) -> bool {
        self.state().num_hashes > 0
    }

    /// Whether it does so for all of its grouping sets.
    #[inline]
    pub fn only_hashes(self) -> bool {
        self.state().aggstrategy == pg_sys::AggStrategy::AGG_HASHED
    }

    /// In how many different orders it goes through its input.
    pub fn sorted_phases(self) -> usize {
        // Phase 0 is set aside for hashing, whether or not the node hashes.
        (self.state().numphases as usize).saturating_sub(1)
    }

    /// The columns of its input that a hashed group needs, counted from 0.
    pub fn needed_columns(self) -> Vec<usize> {
        let mut needed = Vec::new();
        // SAFETY: the node has an input, which describes its rows. The set may be null.
        unsafe {
            let input = self.state().ss.ps.lefttree;
            for column in 0..(*(*input).ps_ResultTupleDesc).natts {
                if pg_sys::bms_is_member(column + 1, self.state().colnos_needed) {
                    needed.push(column as usize);
                }
            }
        }
        needed
    }

    #[inline]
    pub fn groups_in_memory(self) -> u64 {
        self.state().hash_ngroups_current
    }

    /// Whether the rows of new groups are now written to disk.
    #[inline]
    pub fn is_spilling(self) -> bool {
        self.state().hash_spill_mode
    }

    #[inline]
    pub fn has_spilled(self) -> bool {
        self.state().hash_ever_spilled
    }

    #[inline]
    pub fn spilled_bytes(self) -> u64 {
        let tapes = self.state().hash_tapeset;
        if tapes.is_null() {
            return 0;
        }
        // SAFETY: the function only reads the counters of the tape set.
        let blocks = unsafe { missing::LogicalTapeSetBlocks(tapes) };
        blocks as u64 * u64::from(pg_sys::BLCKSZ)
    }

    /// One call for each state that a group has. Aggregates that share a state count as one.
    pub fn calls(self) -> Vec<AggregateCall<'q>> {
        let mut calls = Vec::new();
        for transition in 0..self.state().numtrans as usize {
            // SAFETY: the node has that many transitions, each with its aggregate from the plan.
            let call = unsafe { &*(*self.state().pertrans.add(transition)).aggref };
            calls.push(AggregateCall { aggregation: self, call });
        }
        calls
    }

    /// It panics unless the node [hashes groups](Self::hashes_groups).
    pub fn memory_of_hashed_groups(self) -> StateMemory<'q> {
        assert!(self.hashes_groups());
        // SAFETY: a node that hashes has this context.
        unsafe { StateMemory::new(self.state().hashcontext) }
    }

    /// With several grouping sets this is the memory of the last, which is reset least often.
    pub fn memory_of_current_group(self) -> StateMemory<'q> {
        let last = self.state().maxsets as usize - 1;
        // SAFETY: the node has a context for each of its `maxsets` sets, and has at least one.
        unsafe { StateMemory::new(*self.state().aggcontexts.add(last)) }
    }
}

/// One aggregate that an Agg node computes.
#[derive(Clone, Copy)]
pub struct AggregateCall<'q> {
    aggregation: Aggregation<'q>,
    call: &'q Aggref,
}

impl<'q> AggregateCall<'q> {
    /// Whether the node sorts the aggregate's input, for a `DISTINCT`, `ORDER BY` or `WITHIN
    /// GROUP`.
    pub fn sorts_its_input(self) -> bool {
        compat::sorts_its_input(self.call)
    }

    /// Returns `None` for an aggregate that a user or an extension has defined.
    pub fn built_in_name(self) -> Option<String> {
        if self.call.aggfnoid.to_u32() >= pg_sys::FirstNormalObjectId {
            return None;
        }
        // SAFETY: a built-in function exists, and so has a name.
        Some(unsafe { encoding::string(pg_sys::get_func_name(self.call.aggfnoid)) })
    }

    /// A state of type `internal` is a pointer to anything, so its size is not fixed.
    pub fn has_state_of_fixed_size(self) -> bool {
        let state_type = self.call.aggtranstype;
        // SAFETY: a catalog lookup.
        state_type != pg_sys::INTERNALOID && unsafe { pg_sys::get_typlen(state_type) } >= 0
    }

    /// The columns of the node's input that its arguments read, counted from 0.
    pub fn input_columns(self) -> Vec<usize> {
        // SAFETY: the function lists the variables of an expression.
        unsafe {
            let variables = pg_sys::pull_var_clause(self.call.args.cast(), 0);
            let variables = pointers::<pg_sys::Var>(variables);
            variables.into_iter().map(|variable| (*variable).varattno as usize - 1).collect()
        }
    }

    /// The rows of the node's input that pass the aggregate's `FILTER`. The tap has to evaluate
    /// that a second time. If the query could notice, the feed has all the rows instead.
    pub fn input(self) -> Feed<'q> {
        let feed = self.aggregation.node().input();
        let filter = self.call.aggfilter;
        // SAFETY: the filter is an expression over the node's outer row. It has no subplan, and so
        // needs no parent node. It is compiled in the query's memory.
        unsafe {
            if filter.is_null()
                || pg_sys::contain_volatile_functions(filter.cast())
                || pg_sys::contain_subplans(filter.cast())
            {
                return feed;
            }
            let executor = self.aggregation.state().ss.ps.state;
            in_context((*executor).es_query_cxt, || {
                let compiled = pg_sys::ExecInitQual(pg_sys::make_ands_implicit(filter), null_mut());
                feed.filtered(compiled, pg_sys::CreateExprContext(executor))
            })
        }
    }
}

/// The memory in which an Agg node keeps the states of its aggregates. The node resets it when it
/// is done with a group, or with all hashed groups.
pub struct StateMemory<'q> {
    context: pg_sys::MemoryContext,
    record: *mut ResetCallback,
    query: PhantomData<&'q ()>,
}

/// A reset callback whose record is used again and again. Registering it allocates nothing, and so
/// cannot raise an error in a tap.
struct ResetCallback {
    callback: pg_sys::MemoryContextCallback,
    /// PostgreSQL unregisters a callback when it calls it.
    is_registered: bool,
}

/// # Safety
/// The argument points to a [`ResetCallback`].
unsafe extern "C-unwind" fn on_reset(record: *mut c_void) {
    // SAFETY: the notice is in the query's memory, which is freed after the contexts below it.
    unsafe { (*record.cast::<ResetCallback>()).is_registered = false };
}

impl StateMemory<'_> {
    /// # Safety
    /// `states` is an expression context of a query that does not end during the view's lifetime.
    unsafe fn new(states: *mut pg_sys::ExprContext) -> Self {
        // SAFETY: the caller's promise. A notice that is all zeros is valid, and not registered.
        unsafe {
            let query_memory = (*states).ecxt_per_query_memory;
            let record = pg_sys::MemoryContextAllocZero(query_memory, size_of::<ResetCallback>());
            let record = record.cast::<ResetCallback>();
            (*record).callback.func = Some(on_reset);
            (*record).callback.arg = record.cast();
            Self { context: (*states).ecxt_per_tuple_memory, record, query: PhantomData }
        }
    }

    /// Whether it has been reset since the last call. The first call says yes.
    #[inline]
    pub fn was_reset(&mut self) -> bool {
        // SAFETY: the record is put on the context's list only while it is not on it.
        unsafe {
            if (*self.record).is_registered {
                return false;
            }
            (*self.record).is_registered = true;
            let callback = &raw mut (*self.record).callback;
            missing::MemoryContextRegisterResetCallback(self.context, callback);
        }
        true
    }

    /// The bytes that it has allocated beyond the first block, which even an empty context has.
    #[inline]
    pub fn grown_by(&self) -> u64 {
        // SAFETY: the function only adds up the counters of the context and of its children.
        let allocated = unsafe { missing::MemoryContextMemAllocated(self.context, true) };
        (allocated as u64).saturating_sub(pg_sys::ALLOCSET_DEFAULT_INITSIZE.into())
    }
}
