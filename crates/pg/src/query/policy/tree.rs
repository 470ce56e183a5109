//! Small steps on the trees of expressions and queries.

use std::ptr::null_mut;

use pgrx::is_a;
use pgrx::pg_sys::{self, Node, NodeTag, Query};

use crate::{new_node, pointers};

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
pub(super) unsafe fn select(expression: *mut Node) -> *mut Query {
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
