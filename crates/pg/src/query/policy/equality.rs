//! Finds the equalities that a column of the row must satisfy for a condition to be true.

use std::ptr::null_mut;

use pgrx::is_a;
use pgrx::pg_sys::{self, JoinType, Node, NodeTag, Oid, Query};

use super::source::{Source, Work};
use super::tree;
use crate::catalogs::relation::AttNum;
use crate::pointers;
use crate::values::scalar::{Kind, ScalarType};

/// The column is equal to one of the source's values, by the type's own equality.
pub struct Equality<'a> {
    pub column: AttNum,
    pub column_casts: Casts,
    pub values: Source<'a>,
    pub value_type: ScalarType,
    pub value_casts: Casts,
    /// The collation under which they are compared. It is invalid if they have none.
    pub collation: Oid,
    /// Whether the condition asks nothing else, and so is true for each of those values.
    pub is_exact: bool,
}

/// The kinds that an operand passes through, from its own to the one that is compared. None of
/// these casts loses anything but the spaces that pad a `char(n)`.
pub type Casts = Vec<Kind>;

/// The built-in cast functions that are like that.
const LOSSLESS_CASTS: [u32; 9] = [
    pg_sys::F_INT4_INT2,
    pg_sys::F_INT8_INT2,
    pg_sys::F_INT8_INT4,
    pg_sys::F_NUMERIC_INT2,
    pg_sys::F_NUMERIC_INT4,
    pg_sys::F_NUMERIC_INT8,
    pg_sys::F_TEXT_BPCHAR,
    pg_sys::F_TEXT_NAME,
    pg_sys::F_TIMESTAMP_DATE,
];

/// By how many levels a variable of the policy's table refers outwards.
const IN_POLICY: u32 = 0;
const IN_SUBQUERY: u32 = 1;

/// An expression without the lossless casts around it.
struct Operand {
    core: *mut Node,
    core_type: ScalarType,
    casts: Casts,
}

impl Operand {
    /// Returns `None` if it is not of a known scalar type.
    ///
    /// # Safety
    /// `expression` is simplified, so that a `COLLATE` clause has become a relabelling.
    unsafe fn of(expression: *mut Node) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let mut core = expression;
            let mut core_type = ScalarType::of(pg_sys::exprType(core))?;
            let mut casts = vec![core_type.kind()];
            while let Some(inner) = cast_argument(core)
                && let Some(inner_type) = ScalarType::of(pg_sys::exprType(inner))
            {
                core = inner;
                core_type = inner_type;
                casts.push(inner_type.kind());
            }
            casts.reverse();
            Some(Self { core, core_type, casts })
        }
    }

    /// The column of the policy's table that it is, if it is one.
    fn column(&self, levels_up: u32) -> Option<AttNum> {
        // SAFETY: the node is cast by its tag. At that level there is no other table.
        unsafe {
            let variable = self.core.cast::<pg_sys::Var>();
            let is_column = is_a(self.core, NodeTag::T_Var)
                && (*variable).varlevelsup == levels_up
                && (*variable).varattno > 0;
            is_column.then(|| (*variable).varattno)
        }
    }
}

/// What a lossless cast is applied to.
///
/// # Safety
/// `expression` is an expression.
unsafe fn cast_argument(expression: *mut Node) -> Option<*mut Node> {
    // SAFETY: the node is cast by its tag, and each of those functions has one argument.
    unsafe {
        match (*expression).type_ {
            NodeTag::T_RelabelType => Some((*expression.cast::<pg_sys::RelabelType>()).arg.cast()),
            NodeTag::T_FuncExpr => {
                let call = &*expression.cast::<pg_sys::FuncExpr>();
                LOSSLESS_CASTS.contains(&call.funcid.to_u32()).then(|| pointers(call.args)[0])
            }
            _ => None,
        }
    }
}

/// The column of the policy's table that an expression is, under any lossless casts.
///
/// # Safety
/// `expression` is a simplified part of a policy, outside its subqueries.
pub(super) unsafe fn plain_column(expression: *mut Node) -> Option<AttNum> {
    // SAFETY: the caller's promise.
    unsafe { Operand::of(expression) }?.column(IN_POLICY)
}

/// Whether it is an equality of PostgreSQL's own or that of `citext`. A name proves nothing.
fn is_known_equality(operator: Oid) -> bool {
    let mut left = Oid::INVALID;
    let mut right = Oid::INVALID;
    // SAFETY: catalog lookups. An entry of the type cache is never freed.
    unsafe {
        pg_sys::op_input_types(operator, &mut left, &mut right);
        if operator.to_u32() < pg_sys::FirstNormalObjectId {
            return pg_sys::op_mergejoinable(operator, left);
        }
        ScalarType::of(left).is_some_and(|operand| operand.kind() == Kind::Citext)
            && (*pg_sys::lookup_type_cache(left, pg_sys::TYPECACHE_EQ_OPR as i32)).eq_opr
                == operator
    }
}

/// `column = other`, written either way round.
struct Comparison {
    column: AttNum,
    column_casts: Casts,
    other: Operand,
    collation: Oid,
}

impl Comparison {
    /// Returns `None` for any other condition, and if `other` reads the row too.
    ///
    /// # Safety
    /// `condition` is a simplified part of a policy, that many subqueries down.
    unsafe fn of(condition: *mut Node, levels_up: u32) -> Option<Self> {
        // SAFETY: the caller's promise. The node is cast by its tag.
        unsafe {
            if !is_a(condition, NodeTag::T_OpExpr) {
                return None;
            }
            let call = &*condition.cast::<pg_sys::OpExpr>();
            let &[mut left, mut right] = pointers::<Node>(call.args).as_slice() else {
                return None;
            };
            if reads_row(right, levels_up) {
                std::mem::swap(&mut left, &mut right);
            }
            if reads_row(right, levels_up) || !is_known_equality(call.opno) {
                return None;
            }
            let column = Operand::of(left)?;
            Some(Self {
                column: column.column(levels_up)?,
                column_casts: column.casts,
                other: Operand::of(right)?,
                collation: call.inputcollid,
            })
        }
    }

    /// `values` yields those of the other operand's core. `is_all` tells whether the condition has no more to it.
    fn with(self, values: Source<'_>, is_all: bool) -> Equality<'_> {
        Equality {
            is_exact: is_all && values.is_exact(),
            column: self.column,
            column_casts: self.column_casts,
            values,
            value_type: self.other.core_type,
            value_casts: self.other.casts,
            collation: self.collation,
        }
    }
}

/// # Safety
/// `node` is part of a policy. If it is a query, its own variables are at level zero.
unsafe fn reads_row(node: *mut Node, levels_up: u32) -> bool {
    // SAFETY: the caller's promise.
    unsafe { pg_sys::contain_vars_of_level(node, levels_up as i32) }
}

/// # Safety
/// `condition` is null or a condition. Only simplifying makes all its `AND`s flat.
pub(super) unsafe fn conjuncts(condition: *mut Node) -> Vec<*mut Node> {
    // SAFETY: the caller's promise.
    unsafe { pointers(pg_sys::make_ands_implicit(condition.cast())) }
}

/// Equalities that all hold if the condition is true. There are none if it is of no known form.
///
/// # Safety
/// `condition` is a simplified part of a policy, outside its subqueries. It and the current memory
/// context last for `'a`.
pub(super) unsafe fn implied_by<'a>(condition: *mut Node) -> Vec<Equality<'a>> {
    // SAFETY: the caller's promise. Nodes are cast by their tags.
    unsafe {
        if let Some(comparison) = Comparison::of(condition, IN_POLICY) {
            let values = Source::of_expression(comparison.other.core);
            return vec![comparison.with(values, true)];
        }
        if is_a(condition, NodeTag::T_ScalarArrayOpExpr) {
            return Vec::from_iter(of_any_array(&*condition.cast()));
        }
        if let Some(query) = tree::subquery_of(condition, pg_sys::SubLinkType::ANY_SUBLINK) {
            return of_in_subquery((*condition.cast::<pg_sys::SubLink>()).testexpr, query);
        }
        match tree::subquery_of(condition, pg_sys::SubLinkType::EXISTS_SUBLINK) {
            Some(query) => of_exists(query),
            None => Vec::new(),
        }
    }
}

/// `column = ANY (array)`, which is also what an `IN` list becomes.
///
/// # Safety
/// As for [`implied_by`].
unsafe fn of_any_array<'a>(call: &pg_sys::ScalarArrayOpExpr) -> Option<Equality<'a>> {
    // SAFETY: the caller's promise.
    unsafe {
        let &[left, array] = pointers::<Node>(call.args).as_slice() else { return None };
        if !call.useOr || reads_row(array, IN_POLICY) || !is_known_equality(call.opno) {
            return None;
        }
        let column = Operand::of(left)?;
        let element_type = pg_sys::get_base_element_type(pg_sys::exprType(array));
        let value_type = ScalarType::of(element_type)?;
        let values = Source::of_array(array, element_type);
        Some(Equality {
            is_exact: values.is_exact(),
            column: column.column(IN_POLICY)?,
            column_casts: column.casts,
            values,
            value_type,
            value_casts: vec![value_type.kind()],
            collation: call.inputcollid,
        })
    }
}

/// `column IN (SELECT ...)` or `(column, ...) IN (SELECT ...)`. In `test`, parameters stand for the
/// query's output columns.
///
/// # Safety
/// As for [`implied_by`].
unsafe fn of_in_subquery<'a>(test: *mut Node, query: *mut Query) -> Vec<Equality<'a>> {
    let mut equalities = Vec::new();
    // SAFETY: the caller's promise. The parameter is cast by its tag.
    unsafe {
        if reads_row(query.cast(), IN_SUBQUERY) {
            return equalities;
        }
        let conditions = conjuncts(test);
        for &condition in &conditions {
            let Some(comparison) = Comparison::of(condition, IN_POLICY) else { continue };
            let parameter = comparison.other.core.cast::<pg_sys::Param>();
            if is_a(parameter.cast(), NodeTag::T_Param)
                && (*parameter).paramkind == pg_sys::ParamKind::PARAM_SUBLINK
            {
                let output = (*parameter).paramid as usize - 1;
                let values = Source::of_query(query, output, Work::Same);
                equalities.push(comparison.with(values, conditions.len() == 1));
            }
        }
    }
    equalities
}

/// `EXISTS (SELECT FROM ... WHERE other = column AND rest)` is true only if the column is among
/// `SELECT other FROM ... WHERE rest`. Whatever else reads the row is left out of `rest`, which can
/// only add values.
///
/// # Safety
/// As for [`implied_by`].
unsafe fn of_exists<'a>(original: *mut Query) -> Vec<Equality<'a>> {
    let mut equalities = Vec::new();
    // SAFETY: the caller's promise. Only the copy is changed.
    unsafe {
        // An aggregate has a row even if nothing meets the conditions. And the planner would crash
        // on a grouping or a `UNION` whose output columns had been replaced.
        if tree::combines_rows(&*original) {
            return equalities;
        }
        let query = tree::copy(original);
        keep_only_from_and_where(&mut *query);
        let mut ties = Vec::new();
        let mut rest = null_mut();
        let mut reading_the_row = 0;
        for condition in take_conditions((*query).jointree.cast()) {
            if reads_row(condition, IN_SUBQUERY) {
                reading_the_row += 1;
                ties.extend(Comparison::of(condition, IN_SUBQUERY));
            } else {
                rest = pg_sys::lappend(rest, condition.cast());
            }
        }
        (*(*query).jointree).quals = pg_sys::make_ands_explicit(rest).cast();
        if reads_row(query.cast(), IN_SUBQUERY) {
            return equalities;
        }
        let is_all =
            reading_the_row == 1 && !tree::has_limit(&*original) && !(*original).hasTargetSRFs;
        for tie in ties {
            (*query).targetList = tree::only_output(tie.other.core);
            equalities.push(tie.with(Source::of_query(query, 0, Work::Wider), is_all));
        }
    }
    equalities
}

/// None of the other clauses can give a row to a query that has none without them.
pub(super) fn keep_only_from_and_where(query: &mut Query) {
    query.targetList = null_mut();
    query.hasTargetSRFs = false;
    query.windowClause = null_mut();
    query.hasWindowFuncs = false;
    query.distinctClause = null_mut();
    query.hasDistinctOn = false;
    query.sortClause = null_mut();
    query.limitCount = null_mut();
    query.limitOffset = null_mut();
}

/// Removes from a join tree the conditions that each of its rows meets, and returns them simplified.
///
/// # Safety
/// `tree` is the join tree of a rewritten query that may be changed.
unsafe fn take_conditions(tree: *mut Node) -> Vec<*mut Node> {
    let mut conditions = Vec::new();
    let mut pending = vec![tree];
    // SAFETY: the caller's promise. Nodes are cast by their tags.
    unsafe {
        while let Some(node) = pending.pop() {
            let mut taken = null_mut();
            if is_a(node, NodeTag::T_FromExpr) {
                let from = &mut *node.cast::<pg_sys::FromExpr>();
                pending.extend(pointers::<Node>(from.fromlist));
                std::mem::swap(&mut taken, &mut from.quals);
            } else if is_a(node, NodeTag::T_JoinExpr) {
                let join = &mut *node.cast::<pg_sys::JoinExpr>();
                // An outer join also has rows that fail its own condition and its inner side's.
                match join.jointype {
                    JoinType::JOIN_INNER => {
                        pending.extend([join.larg, join.rarg]);
                        std::mem::swap(&mut taken, &mut join.quals);
                    }
                    JoinType::JOIN_LEFT => pending.push(join.larg),
                    JoinType::JOIN_RIGHT => pending.push(join.rarg),
                    _ => {}
                }
            }
            conditions.extend(conjuncts(tree::simplify(taken)));
        }
    }
    conditions
}
