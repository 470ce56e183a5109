//! Computes a part of a policy that reads nothing of the row, as the policy itself would.
//!
//! The trees come from the rewriter, so they carry the policies of the tables that they read, and
//! the privileges that the executor is to check.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::ptr::null_mut;

use pgrx::is_a;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, Datum, Node, NodeTag, Oid, Query};

use super::chain::Narrower;
use super::function::{self, Calls};
use super::memo::{Key, Memo};
use super::{Dependencies, Rule, StoredCondition, rewrite};
use crate::catalogs::relation::{Attribute, Relation};
use crate::runtime::memory::MemoryContext;
use crate::values::datum::TypedDatum;
use crate::values::scalar::ScalarType;
use crate::{check_for_interrupts, compat, in_context, new_node, pointers};

const QUERY_TEXT: &CStr = c"<values of a row-level security policy, by cloudsync>";

/// A plan that costs no more than this would gain little from being narrowed.
const SMALL_COST: f64 = 50.0;
/// What a narrowed query may cost for each row that it yields: a few lookups by index.
const COST_PER_ROW: f64 = 50.0;

/// Yields every value that a part of a policy can have, and perhaps more. Its tree lasts for `'a`.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    tree: Tree,
    /// The type of the arrays' elements, if the tree yields arrays and the values are those.
    element_type: Option<Oid>,
    has_lost_a_limit: bool,
    calls: Calls,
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

/// How the reading of a source has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Whole,
    Stopped,
    /// Nothing was read.
    TooCostly,
    /// There was an error inside a function, which is not for the caller to see.
    Failed,
}

pub(super) type Visit<'v> = &'v mut dyn FnMut(TypedDatum) -> ControlFlow<()>;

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
            compat::drop_privilege_check(&mut *query);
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

    /// Passes the values to `visit`, as the current user. A query that may do more work than the
    /// policy is run only if the planner puts its cost at `max_cost` or below.
    pub fn read(
        self,
        memo: &Memo,
        max_cost: f64,
        dependencies: &mut Dependencies,
        visit: Visit,
    ) -> Reading {
        // SAFETY: the snapshot is active, and a query has its column.
        memo.snapshot.activate(|| unsafe {
            let read = |dependencies: &mut Dependencies, visit: Visit| {
                self.read_anew(memo, max_cost, dependencies, visit)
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
    /// The memo's snapshot is active.
    unsafe fn read_anew(
        self,
        memo: &Memo,
        max_cost: f64,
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
                    let narrower = Narrower { calls: self.calls, memo, max_cost, dependencies };
                    let Some(plan) = memory.enter(|| plan(query, work, narrower)) else {
                        return Reading::TooCostly;
                    };
                    run(plan, column, pg_sys::exprType(output(query, column)), &mut visit_each)
                }
            }
        };
        if self.calls.are_none() {
            return read();
        }
        function::quietly(|| Some(self.calls.enter(read))).unwrap_or(Reading::Failed)
    }
}

/// # Safety
/// `tree` is a node.
pub(super) unsafe fn copy<T>(tree: *mut T) -> *mut T {
    // SAFETY: the caller's promise.
    unsafe { pg_sys::copyObjectImpl(tree.cast()).cast() }
}

/// Folds constants and inlines SQL functions, as the planner does first. Subqueries stay as they
/// are, and the result shares them.
///
/// # Safety
/// `expression` is part of a rewritten query.
pub(super) unsafe fn simplify(expression: *mut Node) -> *mut Node {
    // SAFETY: the caller's promise. It needs no planner.
    unsafe { pg_sys::eval_const_expressions(null_mut(), expression) }
}

/// The query of an expression that is a subquery of that kind.
///
/// # Safety
/// `expression` is an expression.
pub(super) unsafe fn subquery_of(
    expression: *mut Node,
    kind: pg_sys::SubLinkType::Type,
) -> Option<*mut Query> {
    // SAFETY: the node is cast by its tag.
    unsafe {
        let link = expression.cast::<pg_sys::SubLink>();
        let is_wanted = is_a(expression, NodeTag::T_SubLink) && (*link).subLinkType == kind;
        is_wanted.then(|| (*link).subselect.cast())
    }
}

/// # Safety
/// `query` is a query. Its hidden output columns come after the others.
pub(super) unsafe fn output(query: *mut Query, column: usize) -> *mut Node {
    // SAFETY: the caller's promise.
    unsafe { (*pointers::<pg_sys::TargetEntry>((*query).targetList)[column]).expr.cast() }
}

/// The list of output columns that has only `expression`.
///
/// # Safety
/// `expression` is an expression.
pub(super) unsafe fn only_output(expression: *mut Node) -> *mut pg_sys::List {
    let is_hidden = false;
    // SAFETY: the caller's promise.
    unsafe {
        let entry = pg_sys::makeTargetEntry(expression.cast(), 1, null_mut(), is_hidden);
        pg_sys::lappend(null_mut(), entry.cast())
    }
}

/// `SELECT expression`.
///
/// # Safety
/// `expression` reads no column.
unsafe fn select(expression: *mut Node) -> *mut Query {
    // SAFETY: this builds the tree that the parser would, from a zeroed node.
    unsafe {
        let query = new_node::<Query>(NodeTag::T_Query);
        (*query).commandType = pg_sys::CmdType::CMD_SELECT;
        (*query).canSetTag = true;
        (*query).hasSubLinks = true;
        (*query).jointree = pg_sys::makeFromExpr(null_mut(), null_mut());
        (*query).targetList = only_output(expression);
        query
    }
}

pub(super) fn has_limit(query: &Query) -> bool {
    !query.limitCount.is_null() || !query.limitOffset.is_null()
}

/// Whether the rows of a query are not simply those of its `FROM` and `WHERE` clauses.
pub(super) fn combines_rows(query: &Query) -> bool {
    query.hasAggs
        || !query.groupClause.is_null()
        || !query.groupingSets.is_null()
        || !query.havingQual.is_null()
        || !query.setOperations.is_null()
}

/// Whether it only wraps expressions, as `(SELECT auth.uid())` does.
///
/// # Safety
/// `query` is rewritten.
pub(super) unsafe fn is_bare_select(query: &Query) -> bool {
    query.rtable.is_null()
        && query.cteList.is_null()
        && !query.hasTargetSRFs
        && !query.hasWindowFuncs
        && !combines_rows(query)
        // SAFETY: every query has a join tree.
        && unsafe { (*query.jointree).quals.is_null() }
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

pub(super) fn reading_after(last: ControlFlow<()>) -> Reading {
    if last.is_break() { Reading::Stopped } else { Reading::Whole }
}

/// # Safety
/// `expression` has no subquery and reads no column. A snapshot is active.
unsafe fn evaluate(
    expression: *mut Node,
    dependencies: &mut Dependencies,
    visit: Visit,
) -> Reading {
    let memory = MemoryContext::new();
    let mut relations = null_mut();
    let mut code = null_mut();
    let mut is_null = false;
    // SAFETY: the caller's promise. The state and the result live in `memory`.
    let datum = memory.enter(|| unsafe {
        let planned =
            pg_sys::expression_planner_with_deps(expression.cast(), &mut relations, &mut code);
        let state = pg_sys::ExecInitExpr(planned, null_mut());
        let context = pg_sys::CreateStandaloneExprContext();
        let datum = pg_sys::ExecEvalExpr(state, context, &mut is_null);
        let is_commit = true;
        pg_sys::FreeExprContext(context, is_commit);
        TypedDatum::new(datum, is_null, pg_sys::exprType(expression))
    });
    dependencies.calls_functions |= !code.is_null();
    reading_after(visit(datum))
}

/// `None` if the query does more than the policy would, at too high a cost.
///
/// # Safety
/// `query` is rewritten and refers to no outer query. A snapshot is active.
unsafe fn plan(
    query: *mut Query,
    work: Work,
    mut narrower: Narrower,
) -> Option<*mut pg_sys::PlannedStmt> {
    // SAFETY: the caller's promise. The planner changes its input, so it gets a copy.
    unsafe {
        let plan_for = |query| pg_sys::pg_plan_query(query, QUERY_TEXT.as_ptr(), 0, null_mut());
        let mut plan = plan_for(copy(query));
        let mut max_cost = narrower.max_cost;
        if (*(*plan).planTree).total_cost > SMALL_COST {
            let narrowed = copy(query);
            if function::quietly(|| narrower.narrow(narrowed).then_some(())).is_some() {
                plan = plan_for(narrowed);
                max_cost += COST_PER_ROW * (*(*plan).planTree).plan_rows;
            }
        }
        // The plan is made anew at every call, so compiling it would cost more than it saves.
        (*plan).jitFlags = 0;
        narrower.dependencies.add_plan(&*plan);
        (work == Work::Same || (*(*plan).planTree).total_cost <= max_cost).then_some(plan)
    }
}

/// # Safety
/// `plan` has that output column, of that type. A snapshot is active.
unsafe fn run(
    plan: *mut pg_sys::PlannedStmt,
    column: usize,
    type_id: Oid,
    visit: Visit,
) -> Reading {
    let memory = MemoryContext::new();
    // SAFETY: these are the steps that SPI would take. Each value is used before the next row is fetched.
    unsafe {
        let running = memory.enter(|| start(plan));
        let per_query = (*(*running).estate).es_query_cxt;
        let mut last = ControlFlow::Continue(());
        while last.is_continue() {
            check_for_interrupts();
            let slot = in_context(per_query, || pg_sys::ExecProcNode((*running).planstate));
            if slot.is_null() || (*slot).tts_flags & pg_sys::TTS_FLAG_EMPTY as u16 != 0 {
                break;
            }
            let mut is_null = false;
            let datum = pg_sys::slot_getattr(slot, column as i32 + 1, &mut is_null);
            last = visit(TypedDatum::new(datum, is_null, type_id));
        }
        pg_sys::ExecutorFinish(running);
        pg_sys::ExecutorEnd(running);
        pg_sys::FreeQueryDesc(running);
        reading_after(last)
    }
}

/// Starts the executor, which checks the current user's privileges.
///
/// # Safety
/// `plan` is that of a `SELECT` without parameters. A snapshot is active.
unsafe fn start(plan: *mut pg_sys::PlannedStmt) -> *mut pg_sys::QueryDesc {
    // SAFETY: the caller's promise.
    unsafe {
        let running = pg_sys::CreateQueryDesc(
            plan,
            QUERY_TEXT.as_ptr(),
            pg_sys::GetActiveSnapshot(),
            null_mut(),
            pg_sys::None_Receiver,
            null_mut(),
            null_mut(),
            0,
        );
        pg_sys::ExecutorStart(running, pg_sys::EXEC_FLAG_SKIP_TRIGGERS as i32);
        running
    }
}

/// # Safety
/// `array` is NULL or an array of that type.
unsafe fn visit_elements(array: TypedDatum, element_type: Oid, visit: Visit) -> ControlFlow<()> {
    if array.is_null() {
        return ControlFlow::Continue(());
    }
    let memory = MemoryContext::new();
    let slice_dimensions = 0;
    let mut datum = Datum::null();
    let mut is_null = false;
    // SAFETY: the caller's promise. The elements point into the array, which outlasts the loop.
    unsafe {
        let elements = memory.enter(|| {
            let flat = pg_sys::pg_detoast_datum(array.datum().cast_mut_ptr());
            pg_sys::array_create_iterator(flat.cast(), slice_dimensions, null_mut())
        });
        while pg_sys::array_iterate(elements, &mut datum, &mut is_null) {
            check_for_interrupts();
            visit(TypedDatum::new(datum, is_null, element_type))?;
        }
    }
    ControlFlow::Continue(())
}
