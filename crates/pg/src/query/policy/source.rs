//! Computes a part of a policy that reads nothing of the row, as the policy itself would.
//!
//! The trees come from the rewriter, so they carry the policies of the tables that they read, and
//! the privileges that the executor is to check.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, Node, NodeTag, Oid, Query};

use super::function::{self, Calls};
use super::memo::{Key, Memo};
use super::run::{self, Reading, Visit, evaluate, visit_elements};
use super::tree::{
    copy, has_limit, is_bare_select, only_output, output, select, simplify, subquery_of,
};
use super::{Dependencies, Rule, StoredCondition, rewrite};
use crate::catalogs::relation::{Attribute, Relation};
use crate::compat;
use crate::runtime::memory::MemoryContext;
use crate::values::datum::TypedDatum;
use crate::values::scalar::ScalarType;

/// Plans a source's query, within its calls. `None` stands for one that would cost too much.
pub(super) type Planner<'p> =
    &'p dyn Fn(*mut Query, Work, &mut Dependencies) -> Option<*mut pg_sys::PlannedStmt>;

/// Yields every value that a part of a policy can have, and perhaps more. Its tree lasts for `'a`.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    tree: Tree,
    /// The type of the arrays' elements, if the tree yields arrays and the values are those.
    element_type: Option<Oid>,
    has_lost_a_limit: bool,
    pub(super) calls: Calls,
    memory: PhantomData<&'a ()>,
}

#[derive(Clone, Copy)]
enum Tree {
    /// It has no subquery, and so needs no plan.
    Expression(*mut Node),
    Query {
        query: *mut Query,
        column: usize,
        work: Work,
    },
}

/// How a query's work compares with what the policy does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Work {
    Same,
    /// It has lost a condition or a limit, and so may read far more.
    Wider,
}

impl<'a> Source<'a> {
    /// The values that a column has in the rows for which a stored condition holds. The condition runs
    /// as the current user, who needs no privilege on the table and is not bound by its policies.
    pub fn of_rows(
        table: &'a Relation,
        condition: &StoredCondition,
        column: &Attribute,
        memory: &'a MemoryContext,
    ) -> Self {
        assert!(table.attributes().contains(column), "the column is the table's");
        let (the_table, levels_up) = (1, 0);
        // SAFETY: the query is rewritten and has one table, whose column is described as it is.
        memory.enter(|| unsafe {
            let query = rewrite::query_under(table, Rule::Condition(condition));
            let query = query.expect("a condition binds everybody");
            compat::check_privileges_of(table.class().relowner, &mut *query);
            let &Attribute { number, type_id, type_modifier, collation, .. } = column;
            let variable =
                pg_sys::makeVar(the_table, number, type_id, type_modifier, collation, levels_up);
            (*query).targetList = only_output(variable.cast());
            Self::of_query(query, 0, Work::Same)
        })
    }

    /// # Safety
    /// `expression` is simplified, and reads no column. It and the current memory context last as
    /// long as the result.
    pub(super) unsafe fn of_expression(expression: *mut Node) -> Self {
        // SAFETY: the caller's promise. A subquery is cast by its tag.
        unsafe {
            match subquery_of(expression, pg_sys::SubLinkType::EXPR_SUBLINK) {
                Some(query) => Self::of_query(query, 0, Work::Same),
                None => Self::of_whole_expression(expression),
            }
        }
    }

    /// # Safety
    /// As for [`of_expression`](Self::of_expression).
    pub(super) unsafe fn of_whole_expression(expression: *mut Node) -> Self {
        // SAFETY: the caller's promise.
        let tree = unsafe {
            if pg_sys::contain_subplans(expression) {
                Tree::Query { query: select(expression), column: 0, work: Work::Same }
            } else {
                Tree::Expression(expression)
            }
        };
        Self {
            tree,
            element_type: None,
            has_lost_a_limit: false,
            calls: Calls::NONE,
            memory: PhantomData,
        }
    }

    /// The elements of an array.
    ///
    /// # Safety
    /// As for [`of_expression`](Self::of_expression), and the elements are of that type.
    pub(super) unsafe fn of_array(array: *mut Node, element_type: Oid) -> Self {
        // SAFETY: the caller's promise. A subquery has an output column.
        unsafe {
            // Reading the rows of `ARRAY(SELECT ...)` can stop early, unlike building the array.
            if let Some(query) = subquery_of(array, pg_sys::SubLinkType::ARRAY_SUBLINK)
                && pg_sys::exprType(output(query, 0)) == element_type
            {
                return Self::of_query(query, 0, Work::Same);
            }
            Self { element_type: Some(element_type), ..Self::of_expression(array) }
        }
    }

    /// One output column of a query, counted from 0.
    ///
    /// # Safety
    /// `query` is rewritten, has that column and refers to no outer query. The current memory
    /// context lasts as long as the result.
    pub(super) unsafe fn of_query(query: *mut Query, column: usize, mut work: Work) -> Self {
        // SAFETY: the caller's promise. Only the copy is changed.
        unsafe {
            let query = copy(query);
            // Which rows a limit keeps can depend on the plan. All of them are among the rest.
            let has_lost_a_limit = has_limit(&*query);
            if has_lost_a_limit {
                (*query).limitCount = null_mut();
                (*query).limitOffset = null_mut();
                work = Work::Wider;
            }
            if is_bare_select(&*query) {
                let bare = Self::of_whole_expression(simplify(output(query, column)));
                return Self { has_lost_a_limit, ..bare };
            }
            let tree = Tree::Query { query, column, work };
            Self {
                tree,
                element_type: None,
                has_lost_a_limit,
                calls: Calls::NONE,
                memory: PhantomData,
            }
        }
    }

    /// For a part of a function's body.
    pub(super) fn inside(self, calls: Calls) -> Self {
        Self { calls, ..self }
    }

    /// Whether it yields no more values than that part of the policy has.
    pub fn is_exact(self) -> bool {
        !self.has_lost_a_limit
    }

    pub fn needs_plan(self) -> bool {
        matches!(self.tree, Tree::Query { .. })
    }

    /// Whether the policy, under the same snapshot, is sure to find no other values. Its calls must be
    /// entered.
    pub(super) fn is_repeatable(self) -> bool {
        let node = match self.tree {
            Tree::Expression(expression) => expression,
            Tree::Query { query, .. } => query.cast(),
        };
        // SAFETY: both only read the tree. An error leaves the callback by `longjmp`, as it would
        // leave C.
        unsafe {
            !function::has_side_effects(node, self.calls)
                && !pg_guard_ffi_boundary(|| can_vary(node, null_mut()))
        }
    }

    /// Passes the values to `visit`, as the current user.
    pub(super) fn read_by(
        self,
        planner: Planner,
        memo: &Memo,
        dependencies: &mut Dependencies,
        visit: Visit,
    ) -> Reading {
        // SAFETY: the snapshot is active, and a query has its column.
        memo.snapshot.activate(|| unsafe {
            let read = |dependencies: &mut Dependencies, visit: Visit| {
                self.read_anew(planner, dependencies, visit)
            };
            let Tree::Query { query, column, .. } = self.tree else {
                return read(dependencies, visit);
            };
            let type_id = self.element_type.unwrap_or(pg_sys::exprType(output(query, column)));
            if ScalarType::of(type_id).is_none() {
                return read(dependencies, visit);
            }
            let key = Key {
                query,
                column,
                element_type: self.element_type,
                functions: self.calls.functions(),
            };
            memo.read(key, dependencies, visit, read)
        })
    }

    /// # Safety
    /// A snapshot is active.
    unsafe fn read_anew(
        self,
        planner: Planner,
        dependencies: &mut Dependencies,
        visit: Visit,
    ) -> Reading {
        let mut visit_each = |datum: TypedDatum| match self.element_type {
            // SAFETY: the tree yields arrays of that type.
            Some(element_type) => unsafe { visit_elements(datum, element_type, visit) },
            None => visit(datum),
        };
        // SAFETY: the caller's promise. The trees are as the constructors left them.
        let mut read = || unsafe {
            match self.tree {
                Tree::Expression(expression) => evaluate(expression, dependencies, &mut visit_each),
                Tree::Query { query, column, work } => {
                    let memory = MemoryContext::new();
                    let Some(plan) = memory.enter(|| planner(query, work, dependencies)) else {
                        return Reading::TooCostly;
                    };
                    dependencies.add_plan(&*plan);
                    run::run(plan, column, pg_sys::exprType(output(query, column)), &mut visit_each)
                }
            }
        };
        if self.calls.are_none() {
            return read();
        }
        function::quietly(|| Some(self.calls.enter(read))).unwrap_or(Reading::Failed)
    }
}

/// Whether two runs can differ without any side effect: by the order in which a plan meets rows, or by
/// a sample.
///
/// # Safety
/// `node` is null or part of a rewritten query.
unsafe extern "C-unwind" fn can_vary(node: *mut Node, unused: *mut c_void) -> bool {
    // SAFETY: the caller's promise. Nodes are cast by their tags.
    unsafe {
        pgrx_extern_c_guard(|| {
            if node.is_null() {
                return false;
            }
            if let Some(query) = subquery_of(node, pg_sys::SubLinkType::EXISTS_SUBLINK) {
                // Whether there is a row does not depend on which ones a limit keeps.
                return can_vary_without_limit(query);
            }
            match (*node).type_ {
                NodeTag::T_Query => has_limit(&*node.cast()) || can_vary_without_limit(node.cast()),
                NodeTag::T_TableSampleClause => true,
                _ => pg_sys::expression_tree_walker(node, Some(can_vary), unused),
            }
        })
    }
}

/// # Safety
/// `query` is rewritten.
unsafe fn can_vary_without_limit(query: *mut Query) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        (*query).hasDistinctOn
            || (*query).hasWindowFuncs
            || pg_sys::query_tree_walker(query, Some(can_vary), null_mut(), 0)
    }
}
