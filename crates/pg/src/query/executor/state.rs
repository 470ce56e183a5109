//! Read-only views of what operators hold while their query runs.
//!
//! The executor changes these states between rows, so each view keeps a pointer and reads through
//! it anew at every call. Nothing here can raise an error, which makes it safe to call from a tap.

use std::marker::PhantomData;

use pgrx::pg_sys;

use super::node::PlanNode;
use super::tap::Feed;
use crate::missing;

/// A sort, or an incremental sort.
#[derive(Clone, Copy)]
pub struct Sort<'q> {
    is_bounded: *const bool,
    bound: *const i64,
    query: PhantomData<&'q ()>,
}

impl Sort<'_> {
    /// # Safety
    /// The state's query does not end during the view's lifetime.
    pub(super) unsafe fn of_full(state: *const pg_sys::SortState) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                is_bounded: &raw const (*state).bounded,
                bound: &raw const (*state).bound,
                query: PhantomData,
            }
        }
    }

    /// # Safety
    /// The state's query does not end during the view's lifetime.
    pub(super) unsafe fn of_incremental(state: *const pg_sys::IncrementalSortState) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                is_bounded: &raw const (*state).bounded,
                bound: &raw const (*state).bound,
                query: PhantomData,
            }
        }
    }

    /// The N of a top-N sort. A `LIMIT` above the sort sets it only once the query runs.
    #[inline]
    pub fn bound(self) -> Option<u64> {
        // SAFETY: both point into the sort's state.
        unsafe { if *self.is_bounded { Some(*self.bound as u64) } else { None } }
    }
}

/// The place where an operator has its tuple store, which it may create late and replace.
#[derive(Clone, Copy)]
pub struct TupleStore<'q>(*const *mut pg_sys::Tuplestorestate, PhantomData<&'q ()>);

impl TupleStore<'_> {
    #[inline]
    pub fn rows(self) -> u64 {
        // SAFETY: the field is null or a store, and the function only reads its counter.
        unsafe {
            let store = *self.0;
            if store.is_null() { 0 } else { missing::tuplestore_tuple_count(store) as u64 }
        }
    }
}

/// A Materialize node.
#[derive(Clone, Copy)]
pub struct Material<'q>(*const pg_sys::MaterialState, PhantomData<&'q ()>);

impl<'q> Material<'q> {
    /// # Safety
    /// The state's query does not end during `'q`.
    pub(super) unsafe fn new(state: *const pg_sys::MaterialState) -> Self {
        Self(state, PhantomData)
    }

    /// Whether it must be able to return to its first row, by a rewind or by a backward scan.
    pub fn can_go_back(self) -> bool {
        let going_back = (pg_sys::EXEC_FLAG_REWIND | pg_sys::EXEC_FLAG_BACKWARD) as i32;
        // SAFETY: the state lasts for `'q`.
        unsafe { (*self.0).eflags & going_back != 0 }
    }

    pub fn store(self) -> TupleStore<'q> {
        // SAFETY: the state lasts for `'q`.
        TupleStore(unsafe { &raw const (*self.0).tuplestorestate }, PhantomData)
    }
}

/// A scan of a common table expression.
#[derive(Clone, Copy)]
pub struct CteScan<'q>(*const pg_sys::CteScanState, PhantomData<&'q ()>);

impl<'q> CteScan<'q> {
    /// # Safety
    /// The state's query does not end during `'q`.
    pub(super) unsafe fn new(state: *const pg_sys::CteScanState) -> Self {
        Self(state, PhantomData)
    }

    /// Whether this is the scan that owns the store which all scans of the CTE read.
    pub fn is_leader(self) -> bool {
        // SAFETY: the state lasts for `'q`.
        unsafe { (*self.0).leader.cast_const() == self.0 }
    }

    /// The top node of the CTE's own query.
    pub fn source(self) -> PlanNode<'q> {
        // SAFETY: that node is a subplan of the same query.
        unsafe { PlanNode::new((*self.0).cteplanstate) }
    }

    /// The store is always empty unless this scan is the leader.
    pub fn store(self) -> TupleStore<'q> {
        // SAFETY: the state lasts for `'q`.
        TupleStore(unsafe { &raw const (*self.0).cte_table }, PhantomData)
    }
}

/// A node that computes window functions.
#[derive(Clone, Copy)]
pub struct Window<'q>(*const pg_sys::WindowAggState, PhantomData<&'q ()>);

impl Window<'_> {
    /// # Safety
    /// The state's query does not end during the view's lifetime.
    pub(super) unsafe fn new(state: *const pg_sys::WindowAggState) -> Self {
        Self(state, PhantomData)
    }

    /// How many rows of the current partition it has read so far.
    #[inline]
    pub fn rows_in_partition(self) -> u64 {
        // SAFETY: the state lasts as long as the view.
        unsafe { (*self.0).spooled_rows as u64 }
    }
}

/// The one or two hash tables in which an operator keeps the distinct rows of its input.
#[derive(Clone, Copy)]
pub struct HashTables<'q> {
    source: PlanNode<'q>,
    tables: [*const pg_sys::TupleHashTable; 2],
}

impl<'q> HashTables<'q> {
    /// # Safety
    /// Each pointer is null, or points to a field of an operator's state in the query of `source`.
    /// That operator reads `source` to its end whenever it has read a row of it.
    pub(super) unsafe fn new(
        source: PlanNode<'q>,
        tables: [*const pg_sys::TupleHashTable; 2],
    ) -> Self {
        Self { source, tables }
    }

    /// The rows that go into the tables. This feed is read to its end.
    pub fn input(self) -> Feed<'q> {
        // SAFETY: the promise made to `new`.
        unsafe { self.source.output().read_to_end() }
    }

    #[inline]
    pub fn entries(self) -> u64 {
        let mut entries = 0;
        for field in self.tables {
            // SAFETY: a field is null until the operator has built its table.
            unsafe {
                if !field.is_null() && !(*field).is_null() {
                    entries += u64::from((*(**field).hashtab).members);
                }
            }
        }
        entries
    }
}
