//! Says how each buffering operator holds its input.

use std::cell::Cell;
use std::rc::Rc;

use pgrx::pg_sys::{self, NodeTag, PlanState};

use super::aggregate::{self, Growth, Keeps};
use super::gauge::{Gauge, Holds};
use super::tap::Tap;
use crate::budget::Budget;
use crate::pg::pointers;

/// # Safety
/// `input` is a node of a started query, and `holds` points into the same query.
unsafe fn gauge(input: *mut PlanState, operator: &'static str, holds: Holds, budget: Budget) {
    // SAFETY: the caller's promise. A hash join has an outer input, which runs before its first row.
    unsafe {
        Tap::on(input).gauges.push(Gauge::new(operator, holds, budget));
        let mut join = input;
        while is_parallel_hash_join(join) {
            Tap::on((*join).lefttree).rearms.push(join);
            join = (*join).lefttree;
        }
    }
}

/// # Safety
/// `node` belongs to a query that has been started.
unsafe fn is_parallel_hash_join(node: *mut PlanState) -> bool {
    // SAFETY: a state has its plan.
    unsafe { (*node).type_ == NodeTag::T_HashJoinState && (*(*node).plan).parallel_aware }
}

/// # Safety
/// `node` belongs to a query that has been started, whose memory context is the current one.
pub(super) unsafe fn watch(node: *mut PlanState, budget: Budget) {
    // SAFETY: each node is cast by its tag, and outlives the gauges that point into it.
    unsafe {
        let input = (*node).lefttree;
        match (*node).type_ {
            NodeTag::T_SortState => {
                let sort = node.cast::<pg_sys::SortState>();
                gauge(
                    input,
                    "sort",
                    Holds::Sorted {
                        bounded: &raw const (*sort).bounded,
                        bound: &raw const (*sort).bound,
                        released: Rc::default(),
                    },
                    budget,
                );
            }
            NodeTag::T_IncrementalSortState => {
                let (sort, released) =
                    (node.cast::<pg_sys::IncrementalSortState>(), Rc::new(Cell::new(false)));
                gauge(node, "sort", Holds::Signal(released.clone()), budget);
                gauge(
                    input,
                    "sort",
                    Holds::Sorted {
                        bounded: &raw const (*sort).bounded,
                        bound: &raw const (*sort).bound,
                        released,
                    },
                    budget,
                );
            }
            NodeTag::T_HashState => gauge(input, "hash_join", Holds::Everything, budget),
            NodeTag::T_MaterialState => {
                let material = node.cast::<pg_sys::MaterialState>();
                // One that only marks and restores, for a merge join, lets rows go as it moves on.
                if (*material).eflags
                    & (pg_sys::EXEC_FLAG_REWIND | pg_sys::EXEC_FLAG_BACKWARD) as i32
                    != 0
                {
                    gauge(
                        input,
                        "materialize",
                        Holds::Store(&raw const (*material).tuplestorestate),
                        budget,
                    );
                }
            }
            NodeTag::T_WindowAggState => {
                gauge(
                    input,
                    "window",
                    Holds::Partition(
                        &raw const (*node.cast::<pg_sys::WindowAggState>()).spooled_rows,
                    ),
                    budget,
                );
            }
            NodeTag::T_SetOpState if !(*node.cast::<pg_sys::SetOpState>()).hashtable.is_null() => {
                let table = &raw const (*node.cast::<pg_sys::SetOpState>()).hashtable;
                gauge(input, "set_operation", Holds::Distinct([table, std::ptr::null()]), budget);
            }
            NodeTag::T_CteScanState
                if (*node.cast::<pg_sys::CteScanState>()).leader == node.cast() =>
            {
                let scan = node.cast::<pg_sys::CteScanState>();
                // All that a recursion keeps in its own tables has also come out of it.
                let is_recursive = (*(*scan).cteplanstate).type_ == NodeTag::T_RecursiveUnionState;
                gauge(
                    (*scan).cteplanstate,
                    if is_recursive { "recursion" } else { "cte" },
                    Holds::Store(&raw const (*scan).cte_table),
                    budget,
                );
            }
            NodeTag::T_AggState => watch_aggregate(node.cast(), budget),
            _ => {}
        }
        // A worker that joins late may never run the join's outer input.
        if Tap::exists(input)
            && is_parallel_hash_join(input)
            && (*node).type_ != NodeTag::T_HashState
        {
            Tap::on(node).rearms.push(input);
        }
        for state in [(*node).initPlan, (*node).subPlan]
            .into_iter()
            .flat_map(|list| pointers::<pg_sys::SubPlanState>(list))
        {
            if (*(*state).subplan).useHashTable {
                let tables = [&raw const (*state).hashtable, &raw const (*state).hashnulls];
                gauge((*state).planstate, "hashed_subplan", Holds::Distinct(tables), budget);
            } else if (*(*state).subplan).subLinkType == pg_sys::SubLinkType::ARRAY_SUBLINK {
                gauge((*state).planstate, "array_subquery", Holds::Everything, budget);
            }
        }
    }
}

/// # Safety
/// As for [`watch`].
unsafe fn watch_aggregate(node: *mut pg_sys::AggState, budget: Budget) {
    // SAFETY: the node has `numtrans` transitions, each with its aggregate.
    unsafe {
        let input = (*node).ss.ps.lefttree;
        let is_needed =
            |column: &usize| pg_sys::bms_is_member(*column as i32 + 1, (*node).colnos_needed);
        let columns = 0..(*(*input).ps_ResultTupleDesc).natts as usize;
        if (*node).num_hashes > 0 {
            let refilled = Rc::new(Cell::new(false));
            gauge(
                input,
                "hash_aggregate",
                Holds::Groups(node, columns.filter(is_needed).collect(), refilled.clone()),
                budget,
            );
            gauge(node.cast(), "hash_aggregate", Holds::GroupsOut(node, refilled), budget);
        }
        // Phase 0 is for hashing. Each sorted phase after the first sorts all of the input again.
        if (*node).numphases > 2 {
            gauge(input, "sort", Holds::Everything, budget);
        }
        for transition in 0..(*node).numtrans as usize {
            let call = &*(*(*node).pertrans.add(transition)).aggref;
            let Some(keeps) = aggregate::keeps(call) else { continue };
            let variables = pointers::<pg_sys::Var>(pg_sys::pull_var_clause(call.args.cast(), 0));
            let columns =
                variables.into_iter().map(|variable| (*variable).varattno as usize - 1).collect();
            let operator = if keeps == Keeps::Sorted { "sorted_aggregate" } else { "aggregate" };
            gauge(
                input,
                operator,
                Holds::Growing(Growth::new(&*node, call, keeps, columns)),
                budget,
            );
        }
    }
}
