//! Hands a query's bounds on `db_version` to `cloudsync_changes_select`, so that the view scans only
//! that range. The conditions stay in the plan, so a bound that is missed costs only time.
//! Like an index condition, a bound is evaluated before any row is read.
//!
//! The planner asks a set-returning function's support function for its row count once the scan's
//! conditions are known, and reads the call's arguments only later. No hook is needed.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, MinMaxOp, Node, NodeTag};

use super::call::Call;
use super::field::Field;
use super::pointers;

const DB_VERSION_COLUMN: i16 = 6;
const MIN_ARGUMENT: usize = 0;
const UNTIL_ARGUMENT: usize = 2;

/// A `bigint` expression in the planner's memory.
#[derive(Clone, Copy)]
struct Bound(*mut Node);

impl Bound {
    fn constant(value: i64) -> Self {
        // SAFETY: describes bigint.
        Self(
            unsafe {
                pg_sys::makeConst(
                    pg_sys::INT8OID,
                    -1,
                    pg_sys::Oid::INVALID,
                    8,
                    value.into(),
                    false,
                    true,
                )
            }
            .cast(),
        )
    }

    fn and(self, other: Self) -> *mut pg_sys::List {
        // SAFETY: builds a list of two nodes.
        unsafe { pg_sys::lappend(pg_sys::lappend(null_mut(), self.0.cast()), other.0.cast()) }
    }

    /// GREATEST and LEAST pass over a NULL.
    fn extreme(self, op: MinMaxOp::Type, other: Self) -> Self {
        // SAFETY: fills a zeroed node as the parser would.
        unsafe {
            let node =
                pg_sys::palloc0(size_of::<pg_sys::MinMaxExpr>()).cast::<pg_sys::MinMaxExpr>();
            ((*node).xpr.type_, (*node).minmaxtype) = (NodeTag::T_MinMaxExpr, pg_sys::INT8OID);
            ((*node).op, (*node).args, (*node).location) = (op, self.and(other), -1);
            Self(node.cast())
        }
    }

    fn at_least(self, other: Self) -> Self {
        self.extreme(MinMaxOp::IS_GREATEST, other)
    }

    /// Never below zero, and so never an overflow.
    fn previous(self) -> Self {
        let (arguments, none) =
            (self.at_least(Self::constant(1)).and(Self::constant(1)), pg_sys::Oid::INVALID);
        let form = pg_sys::CoercionForm::COERCE_EXPLICIT_CALL;
        // SAFETY: the arguments are two bigints.
        Self(
            unsafe {
                pg_sys::makeFuncExpr(
                    pg_sys::F_INT8MI.into(),
                    pg_sys::INT8OID,
                    arguments,
                    none,
                    none,
                    form,
                )
            }
            .cast(),
        )
    }
}

/// The B-tree strategy and the other side of a condition `db_version <op> value`.
///
/// # Safety
/// `condition` restricts one scan of the function.
unsafe fn comparison(condition: *mut Node) -> Option<(u32, Bound)> {
    // SAFETY: each node is cast by its tag. The integer family compares only the three integer types.
    unsafe {
        let condition = *pgrx::is_a(condition, NodeTag::T_OpExpr)
            .then(|| condition.cast::<pg_sys::OpExpr>())?;
        let is_version = |side: *mut Node| {
            pgrx::is_a(side, NodeTag::T_Var)
                && (*side.cast::<pg_sys::Var>()).varattno == DB_VERSION_COLUMN
        };
        let (operator, value) = match pointers(condition.args)[..] {
            [left, right] if is_version(left) => (condition.opno, right),
            [left, right] if is_version(right) => (pg_sys::get_commutator(condition.opno), left),
            _ => return None,
        };
        let strategy = pg_sys::get_op_opfamily_strategy(operator, pg_sys::INTEGER_BTREE_FAM_OID);
        if strategy == 0
            || pg_sys::contain_var_clause(value)
            || pg_sys::contain_volatile_functions(value)
            || pg_sys::contain_subplans(value)
        {
            return None;
        }
        let (value, implicit) = (
            pg_sys::copyObjectImpl(value.cast()).cast(),
            pg_sys::CoercionContext::COERCION_IMPLICIT,
        );
        let form = pg_sys::CoercionForm::COERCE_IMPLICIT_CAST;
        let value = pg_sys::coerce_to_target_type(
            null_mut(),
            value,
            pg_sys::exprType(value),
            pg_sys::INT8OID,
            -1,
            implicit,
            form,
            -1,
        );
        (!value.is_null()).then_some((strategy as u32, Bound(value)))
    }
}

/// The conditions on the scan that makes `call` and nothing else.
///
/// # Safety
/// `root` is the planner's state.
unsafe fn conditions_on(root: &pg_sys::PlannerInfo, call: *mut Node) -> Vec<*mut Node> {
    // SAFETY: both arrays have that size, and null for entries that are not scanned.
    unsafe {
        let scan = (1..root.simple_rel_array_size as usize).find(|&index| {
            let functions = (*root.simple_rte_array.add(index))
                .as_ref()
                .map_or(Vec::new(), |entry| pointers::<pg_sys::RangeTblFunction>(entry.functions));
            // Skipping rows would change the numbers of WITH ORDINALITY.
            matches!(functions[..], [only] if (*only).funcexpr == call)
                && !(**root.simple_rte_array.add(index)).funcordinality
        });
        let conditions = scan.and_then(|index| (*root.simple_rel_array.add(index)).as_ref());
        let conditions = conditions
            .map_or(Vec::new(), |scan| pointers::<pg_sys::RestrictInfo>(scan.baserestrictinfo));
        conditions.into_iter().map(|condition| (*condition).clause.cast()).collect()
    }
}

impl Call {
    /// Serves a planner support request. The result says to use the usual estimates.
    pub fn push_down_version_bounds(&self) -> Field<'_> {
        // SAFETY: only the planner can pass an `internal`, and it passes a request node. The call is
        // this plan's own copy, with its four arguments filled in.
        unsafe {
            let no_answer = Field::new(pg_sys::Datum::null(), false, pg_sys::INTERNALOID);
            let request = self.arg(0).datum.cast_mut_ptr::<Node>();
            if !pgrx::is_a(request, NodeTag::T_SupportRequestRows) {
                return no_answer;
            }
            let pg_sys::SupportRequestRows { root, node: call, .. } = *request.cast();
            let Some(root) = root.as_ref().filter(|_| pgrx::is_a(call, NodeTag::T_FuncExpr)) else {
                return no_answer;
            };
            let list = (*call.cast::<pg_sys::FuncExpr>()).args;
            let arguments = pointers::<Node>(list);
            let [mut min, mut until] =
                [MIN_ARGUMENT, UNTIL_ARGUMENT].map(|index| Bound(arguments[index]));
            // A caller's own end may be zero, which means none, and so does not combine.
            let has_no_end = pgrx::is_a(until.0, NodeTag::T_Const)
                && (*until.0.cast::<pg_sys::Const>()).constisnull;
            for (strategy, value) in
                conditions_on(root, call).into_iter().filter_map(|condition| comparison(condition))
            {
                let (after, through) = match strategy {
                    pg_sys::BTGreaterStrategyNumber => (Some(value), None),
                    pg_sys::BTGreaterEqualStrategyNumber => (Some(value.previous()), None),
                    pg_sys::BTEqualStrategyNumber => (Some(value.previous()), Some(value)),
                    pg_sys::BTLessEqualStrategyNumber => (None, Some(value)),
                    _ => (None, Some(value.previous())),
                };
                min = after.map_or(min, |after| min.at_least(after));
                if let Some(through) = through.filter(|_| has_no_end) {
                    until = until.extreme(MinMaxOp::IS_LEAST, through.at_least(Bound::constant(1)));
                }
            }
            (*(*list).elements.add(MIN_ARGUMENT)).ptr_value = min.0.cast();
            (*(*list).elements.add(UNTIL_ARGUMENT)).ptr_value = until.0.cast();
            no_answer
        }
    }
}
