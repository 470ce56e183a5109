//! The nodes of a running query.

use std::marker::PhantomData;

use pgrx::pg_sys::{NodeTag, PlanState};

/// A `PlanState`: one node of a query that has been started.
#[derive(Clone, Copy)]
pub struct PlanNode<'q> {
    pub(super) raw: *mut PlanState,
    query: PhantomData<&'q ()>,
}

impl<'q> PlanNode<'q> {
    /// # Safety
    /// `raw` is a node of a query that has been started, and that does not end during `'q`.
    pub(super) unsafe fn new(raw: *mut PlanState) -> Self {
        Self { raw, query: PhantomData }
    }

    pub(super) fn outer(self) -> Option<Self> {
        // SAFETY: a child is null or a node of the same query.
        unsafe {
            let child = (*self.raw).lefttree;
            if child.is_null() { None } else { Some(Self::new(child)) }
        }
    }

    pub(super) fn is_hash(self) -> bool {
        // SAFETY: reads the node's tag.
        unsafe { (*self.raw).type_ == NodeTag::T_HashState }
    }

    pub(super) fn is_parallel_hash_join(self) -> bool {
        // SAFETY: every node has its plan.
        unsafe {
            (*self.raw).type_ == NodeTag::T_HashJoinState && (*(*self.raw).plan).parallel_aware
        }
    }
}
