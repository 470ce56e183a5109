//! Takes off what stands between a condition and its terms: a function, a scalar subquery, a `coalesce`.
//!
//! Each result is true whenever the condition is, and perhaps more often.

use std::ops::ControlFlow;
use std::ptr::null_mut;

use pgrx::is_a;
use pgrx::pg_sys::{self, FuncExpr, Node, NodeTag, Oid, Query, SubLinkType};

use super::function::{Body, Calls};
use super::source::Source;
use super::{Dependencies, Memo, equality, rewrite, run, tree};
use crate::catalogs::relation::{Lock, Relation};
use crate::{in_context, new_node, pointers};

/// What `x IS TRUE`, `coalesce(x, false)` or `(SELECT x …)` needs in order to be true.
///
/// # Safety
/// `condition` is a simplified part of a policy, outside its subqueries.
pub(super) unsafe fn unwrap(condition: *mut Node) -> Option<*mut Node> {
    // SAFETY: the caller's promise. Nodes are cast by their tags.
    unsafe {
        match (*condition).type_ {
            NodeTag::T_BooleanTest => {
                let test = &*condition.cast::<pg_sys::BooleanTest>();
                (test.booltesttype == pg_sys::BoolTestType::IS_TRUE).then_some(test.arg.cast())
            }
            NodeTag::T_CoalesceExpr => {
                match pointers((*condition.cast::<pg_sys::CoalesceExpr>()).args)[..] {
                    [first, otherwise] if is_zero(otherwise) => Some(first),
                    _ => None,
                }
            }
            _ => of_query(tree::subquery_of(condition, SubLinkType::EXPR_SUBLINK)?),
        }
    }
}

/// Whether a boolean or an integer is the constant false or 0.
///
/// # Safety
/// `expression` is an expression.
unsafe fn is_zero(expression: *mut Node) -> bool {
    let constant = expression.cast::<pg_sys::Const>();
    // SAFETY: the node is cast by its tag.
    unsafe {
        is_a(expression, NodeTag::T_Const)
            && !(*constant).constisnull
            && (*constant).constvalue.value() == 0
    }
}

/// What a subquery needs in order to give true as its first value.
///
/// # Safety
/// `query` is a rewritten subquery of a policy, with an output column.
unsafe fn of_query(query: *mut Query) -> Option<*mut Node> {
    // SAFETY: the caller's promise. Only the copy is changed.
    unsafe {
        let query = &mut *tree::copy(query);
        let result = tree::output(query, 0);
        if pg_sys::exprType(result) != pg_sys::BOOLOID
            || query.hasWindowFuncs
            || query.hasTargetSRFs
        {
            return None;
        }
        if tree::is_bare_select(query) {
            pg_sys::IncrementVarSublevelsUp(result, -1, 1);
            return Some(tree::simplify(result));
        }
        if counts_some_row(result) {
            query.hasAggs = false;
        } else {
            (*query.jointree).quals = pg_sys::make_and_qual((*query.jointree).quals, result);
        }
        if tree::combines_rows(query) {
            return None;
        }
        equality::keep_only_from_and_where(query);
        let exists = new_node::<pg_sys::SubLink>(NodeTag::T_SubLink);
        (*exists).subLinkType = SubLinkType::EXISTS_SUBLINK;
        (*exists).subselect = std::ptr::from_mut(query).cast();
        Some(exists.cast())
    }
}

/// Whether it is `count(…) > 0`.
///
/// # Safety
/// `result` is an output column.
unsafe fn counts_some_row(result: *mut Node) -> bool {
    // SAFETY: nodes are cast by their tags, and that operator has two operands.
    unsafe {
        let call = result.cast::<pg_sys::OpExpr>();
        if !is_a(result, NodeTag::T_OpExpr)
            || pg_sys::get_opcode((*call).opno).to_u32() != pg_sys::F_INT84GT
        {
            return false;
        }
        let operands = pointers::<Node>((*call).args);
        let function = || (*operands[0].cast::<pg_sys::Aggref>()).aggfnoid.to_u32();
        is_a(operands[0], NodeTag::T_Aggref)
            && matches!(function(), pg_sys::F_COUNT_ | pg_sys::F_COUNT_ANY)
            && is_zero(operands[1])
    }
}

/// What a function needs in order to return true, and the calls that this lies inside. Use it only within
/// [`quietly`](super::function::quietly).
///
/// Which rows get read tells something of what a definer's query has found. So its function is opened only for
/// a table whose owner, who writes the policies, has the definer's rights anyway.
///
/// # Safety
/// `call` is a simplified part of a policy, outside its subqueries. It lies inside `outer`, which is entered.
pub(super) unsafe fn open(
    call: *mut FuncExpr,
    table: Oid,
    outer: Calls,
    memo: &Memo,
    dependencies: &mut Dependencies,
) -> Option<(*mut Node, Calls)> {
    // SAFETY: the caller's promise.
    unsafe {
        let body = Body::of(call, outer)?;
        let owner = Relation::open(table, Lock::AccessShare).class().relowner;
        if body.calls.outermost_definer().is_some_and(|it| !pg_sys::has_privs_of_role(owner, it)) {
            return None;
        }
        let given = pointers::<Node>((*call).args).into_iter();
        let arguments = Vec::from_iter(given.map(|it| as_argument(it, outer, memo, dependencies)));
        let query = body.with(&arguments)?;
        dependencies.functions.extend(rewrite::users_functions(query.cast()));
        dependencies.functions.push((*call).funcid);
        dependencies.calls_functions = true;
        Some((body.calls.enter(|| of_query(query))?, body.calls))
    }
}

/// What may go into a body for the caller's expression: a column, or its value. Any other stands as a
/// system column, since what reads the row is never run.
///
/// # Safety
/// As for [`open`].
unsafe fn as_argument(
    expression: *mut Node,
    outer: Calls,
    memo: &Memo,
    dependencies: &mut Dependencies,
) -> *mut Node {
    // SAFETY: the caller's promise. The value is copied to the current context, while it still exists.
    unsafe {
        if is_a(expression, NodeTag::T_Const) || equality::plain_column(expression).is_some() {
            return expression;
        }
        let (type_id, collation) =
            (pg_sys::exprType(expression), pg_sys::exprCollation(expression));
        let (memory, mut constant) = (pg_sys::CurrentMemoryContext, null_mut());
        let source = Source::of_whole_expression(expression).inside(outer);
        if !pg_sys::contain_vars_of_level(expression, 0) && source.is_repeatable() {
            source.read_by(
                &|query, _, _| Some(run::plan(query)),
                memo,
                dependencies,
                &mut |value| {
                    let (mut length, mut is_by_value) = (0, false);
                    pg_sys::get_typlenbyval(type_id, &mut length, &mut is_by_value);
                    let borrowed = pg_sys::makeConst(
                        type_id,
                        -1,
                        collation,
                        length.into(),
                        value.datum(),
                        value.is_null(),
                        is_by_value,
                    );
                    constant = in_context(memory, || tree::copy(borrowed));
                    ControlFlow::Break(())
                },
            );
        }
        if constant.is_null() { unknown_of_the_row(type_id, collation) } else { constant.cast() }
    }
}

fn unknown_of_the_row(type_id: Oid, collation: Oid) -> *mut Node {
    let (the_table, column, levels_up) = (1, pg_sys::SelfItemPointerAttributeNumber as i16, 0);
    // SAFETY: it only allocates.
    unsafe { pg_sys::makeVar(the_table, column, type_id, -1, collation, levels_up).cast() }
}
