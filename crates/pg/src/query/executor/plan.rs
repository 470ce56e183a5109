//! A read-only view of what the planner decided for a node: its conditions, inputs and estimates.

use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, NodeTag};

use super::node::PlanNode;
use crate::pointers;
use crate::query::expression::{Expression, Var, VarSource};

/// Two are equal if they are the same node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Plan<'q> {
    raw: *mut pg_sys::Plan,
    query: PhantomData<&'q ()>,
}

impl<'q> PlanNode<'q> {
    pub fn plan(self) -> Plan<'q> {
        // SAFETY: every node has its plan, which lasts at least as long as the query.
        Plan { raw: unsafe { (*self.raw).plan }, query: PhantomData }
    }
}

impl<'q> Plan<'q> {
    fn data(self) -> &'q pg_sys::Plan {
        // SAFETY: the plan lasts for `'q`, and the executor does not change it.
        unsafe { &*self.raw }
    }

    /// Its number in the query. A node has a lower number than the nodes below it.
    pub fn id(self) -> i32 {
        self.data().plan_node_id
    }

    /// How many rows the planner expects it to return.
    pub fn estimated_rows(self) -> f64 {
        self.data().plan_rows
    }

    /// The conditions that EXPLAIN shows as its filter. A row must meet them all.
    pub fn filter(self) -> Vec<Expression<'q>> {
        // SAFETY: the list holds expressions of this plan.
        unsafe { Expression::all_in(self.data().qual) }
    }

    /// The conditions by which a join matches rows. There are none if it is not a join.
    pub fn join_conditions(self) -> Vec<Expression<'q>> {
        // SAFETY: the node is cast by its tag, and each list holds expressions of this plan.
        unsafe {
            Expression::all_in(match self.data().type_ {
                NodeTag::T_HashJoin => (*self.raw.cast::<pg_sys::HashJoin>()).hashclauses,
                NodeTag::T_MergeJoin => (*self.raw.cast::<pg_sys::MergeJoin>()).mergeclauses,
                NodeTag::T_NestLoop => (*self.raw.cast::<pg_sys::Join>()).joinqual,
                _ => null_mut(),
            })
        }
    }

    /// For a variable of this node that refers to a child's output: that child, and the expression
    /// by which it computes the column.
    pub fn input_column(self, variable: Var) -> Option<(Self, Expression<'q>)> {
        let raw = match variable.source {
            VarSource::OuterInput => self.data().lefttree,
            VarSource::InnerInput => self.data().righttree,
            VarSource::Scan => return None,
        };
        if raw.is_null() {
            return None;
        }
        let child = Self { raw, query: PhantomData };
        let place = usize::try_from(variable.column - 1).ok()?;
        // SAFETY: a target list holds entries, each with an expression of this plan.
        unsafe {
            let outputs = pointers::<pg_sys::TargetEntry>(child.data().targetlist);
            let output = *outputs.get(place)?;
            Some((child, Expression::new((*output).expr.cast())))
        }
    }
}
