//! Which kind of operator a node is.

use std::ptr::null;

use pgrx::pg_sys::{self, NodeTag, Oid};

use super::aggregate::Aggregation;
use super::node::PlanNode;
use super::state::{CteScan, HashTables, Material, Sort, Window};
use crate::pointers;

/// The kind of a node, with a view of its state where there is something to read.
pub enum NodeState<'q> {
    Sort(Sort<'q>),
    IncrementalSort(Sort<'q>),
    /// The node that builds the table of a hash join.
    Hash,
    Material(Material<'q>),
    Window(Window<'q>),
    /// An `INTERSECT` or `EXCEPT` that uses a hash table.
    HashedSetOperation(HashTables<'q>),
    CteScan(CteScan<'q>),
    RecursiveUnion,
    Aggregation(Aggregation<'q>),
    SeqScan {
        table: Oid,
    },
    Other,
}

/// A subquery in one of a node's expressions.
pub enum Subplan<'q> {
    /// Its rows are put in hash tables, as for `IN (SELECT ...)`.
    Hashed(HashTables<'q>),
    /// `ARRAY(SELECT ...)`, with the top node of the subquery.
    Array(PlanNode<'q>),
    Other,
}

impl<'q> PlanNode<'q> {
    pub fn state(self) -> NodeState<'q> {
        let raw = self.raw;
        // SAFETY: the node is cast by its tag, and lasts for `'q`.
        unsafe {
            match (*raw).type_ {
                NodeTag::T_SortState => NodeState::Sort(Sort::of_full(raw.cast())),
                NodeTag::T_IncrementalSortState => {
                    NodeState::IncrementalSort(Sort::of_incremental(raw.cast()))
                }
                NodeTag::T_HashState => NodeState::Hash,
                NodeTag::T_MaterialState => NodeState::Material(Material::new(raw.cast())),
                NodeTag::T_WindowAggState => NodeState::Window(Window::new(raw.cast())),
                NodeTag::T_SetOpState => {
                    let table = &raw const (*raw.cast::<pg_sys::SetOpState>()).hashtable;
                    if (*table).is_null() {
                        return NodeState::Other;
                    }
                    let source = Self::new((*raw).lefttree);
                    NodeState::HashedSetOperation(HashTables::new(source, [table, null()]))
                }
                NodeTag::T_CteScanState => NodeState::CteScan(CteScan::new(raw.cast())),
                NodeTag::T_RecursiveUnionState => NodeState::RecursiveUnion,
                NodeTag::T_AggState => NodeState::Aggregation(Aggregation::new(raw.cast())),
                NodeTag::T_SeqScanState => {
                    let table = (*raw.cast::<pg_sys::ScanState>()).ss_currentRelation;
                    NodeState::SeqScan { table: (*table).rd_id }
                }
                _ => NodeState::Other,
            }
        }
    }

    /// The subqueries of this node's expressions, with those that run only once.
    pub fn subplans(self) -> Vec<Subplan<'q>> {
        let mut subplans = Vec::new();
        // SAFETY: both lists hold the states of subplans, which last as long as this node. The
        // executor fills a subplan's hash tables in one go.
        unsafe {
            let mut states = pointers::<pg_sys::SubPlanState>((*self.raw).initPlan);
            states.extend(pointers::<pg_sys::SubPlanState>((*self.raw).subPlan));
            for state in states {
                let plan = &*(*state).subplan;
                let top = Self::new((*state).planstate);
                if plan.useHashTable {
                    let tables = [&raw const (*state).hashtable, &raw const (*state).hashnulls];
                    subplans.push(Subplan::Hashed(HashTables::new(top, tables)));
                } else if plan.subLinkType == pg_sys::SubLinkType::ARRAY_SUBLINK {
                    subplans.push(Subplan::Array(top));
                } else {
                    subplans.push(Subplan::Other);
                }
            }
        }
        subplans
    }
}
