//! Lets the support function of a set-returning function change a call's arguments while it is
//! planned.
//!
//! The planner asks a support function for the call's row count once the scan's conditions are
//! known, and reads the call's arguments only later. So no planner hook is needed.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, MinMaxOp, Node, NodeTag, Oid};

use crate::query::expression::Expression;
use crate::runtime::call::{Call, Internal};
use crate::runtime::memory::MemoryContext;
use crate::values::datum::TypedDatum;
use crate::{new_node, pointers};

/// A call of the supported function, which the planner is about to cost.
pub struct PlannedCall<'a> {
    pub(super) root: *mut pg_sys::PlannerInfo,
    /// This is the plan's own copy, and its default arguments have been filled in.
    pub(super) call: *mut pg_sys::FuncExpr,
    memory: &'a MemoryContext,
}

impl Call {
    /// Returns the call whose row count the planner asks for, or `None` for any other request. It
    /// panics unless this is a support function.
    pub fn row_count_request(&self) -> Option<PlannedCall<'_>> {
        let request = self.arg(0);
        // SAFETY: a function that returns `internal` also takes it, and apart from an aggregate's,
        // which has a context, only the planner calls one. It passes a request node, which is cast
        // by its tag.
        unsafe {
            let result_type = pg_sys::get_func_rettype((*(*self.info).flinfo).fn_oid);
            let is_support_function = result_type == pg_sys::INTERNALOID
                && (*self.info).nargs == 1
                && (*self.info).context.is_null();
            assert!(is_support_function && !request.is_null(), "only the planner makes requests");

            let request = request.datum().cast_mut_ptr::<Node>();
            if !pgrx::is_a(request, NodeTag::T_SupportRequestRows) {
                return None;
            }
            let pg_sys::SupportRequestRows { root, node, .. } = *request.cast();
            if root.is_null() || !pgrx::is_a(node, NodeTag::T_FuncExpr) {
                return None;
            }
            Some(PlannedCall { root, call: node.cast(), memory: self.memory() })
        }
    }
}

/// The result by which a support function leaves the planner to its usual estimates.
pub fn no_answer() -> Internal<'static> {
    // SAFETY: a null pointer is a value of type `internal`.
    Internal(unsafe { TypedDatum::new(pg_sys::Datum::null(), false, pg_sys::INTERNALOID) })
}

impl<'a> PlannedCall<'a> {
    /// The conditions that the query puts on the call's rows. There are none unless the call has a
    /// scan to itself, in which the rows that fail them could be left out unnoticed.
    pub fn conditions(&self) -> Vec<Expression<'a>> {
        let Some(scan) = self.own_scan() else { return Vec::new() };
        let mut conditions = Vec::new();
        // SAFETY: the list holds restrictions, each with an expression in the planner's memory.
        unsafe {
            for restriction in pointers::<pg_sys::RestrictInfo>((*scan).baserestrictinfo) {
                conditions.push(Expression::new((*restriction).clause.cast()));
            }
        }
        conditions
    }

    pub(super) fn own_scan(&self) -> Option<*mut pg_sys::RelOptInfo> {
        // SAFETY: the planner waits for the support function.
        let root = unsafe { &*self.root };
        for index in 1..root.simple_rel_array_size as usize {
            // SAFETY: both arrays have that size, and a null for each entry that is not scanned.
            unsafe {
                let Some(entry) = (*root.simple_rte_array.add(index)).as_ref() else {
                    continue;
                };
                let functions = pointers::<pg_sys::RangeTblFunction>(entry.functions);
                let [only] = functions[..] else { continue };
                // Leaving rows out would change the numbers of WITH ORDINALITY.
                if (*only).funcexpr == self.call.cast() && !entry.funcordinality {
                    return Some(*root.simple_rel_array.add(index)).filter(|scan| !scan.is_null());
                }
            }
        }
        None
    }

    /// It panics unless the argument, counted from 0, is a `bigint`.
    pub fn bigint_argument(&self, index: usize) -> Bigint<'a> {
        // SAFETY: the arguments are expressions in the planner's memory.
        let arguments = unsafe { Expression::all_in((*self.call).args) };
        let expression = arguments[index];
        assert_eq!(expression.type_id(), pg_sys::INT8OID);
        Bigint { expression, memory: self.memory }
    }

    /// It panics unless the argument, counted from 0, is a `bigint`.
    pub fn set_bigint_argument(&self, index: usize, value: Bigint<'a>) {
        self.bigint_argument(index);
        // SAFETY: the list has that cell, and the new expression has the type of the old one.
        unsafe {
            let cell = (*(*self.call).args).elements.add(index);
            (*cell).ptr_value = value.expression.node.cast();
        }
    }

    /// Copies part of a condition, with an implicit cast to `bigint`. Returns `None` if there is no
    /// such cast, or if the part needs a column or a subquery, which an argument cannot be given.
    pub fn to_bigint(&self, part: Expression<'a>) -> Option<Bigint<'a>> {
        // SAFETY: the cast is built on a copy, and both are in the planner's memory.
        self.memory.enter(|| unsafe {
            if part.reads_columns() || pg_sys::contain_subplans(part.node) {
                return None;
            }
            let cast = pg_sys::coerce_to_target_type(
                null_mut(),
                pg_sys::copyObjectImpl(part.node.cast()).cast(),
                part.type_id(),
                pg_sys::INT8OID,
                -1,
                pg_sys::CoercionContext::COERCION_IMPLICIT,
                pg_sys::CoercionForm::COERCE_IMPLICIT_CAST,
                -1,
            );
            if cast.is_null() {
                return None;
            }
            Some(Bigint { expression: Expression::new(cast), memory: self.memory })
        })
    }

    pub fn constant(&self, value: i64) -> Bigint<'a> {
        let length = 8;
        let is_null = false;
        let is_by_value = true;
        // SAFETY: the arguments describe a bigint.
        unsafe {
            Bigint::build(self.memory, || {
                let datum = value.into();
                pg_sys::makeConst(
                    pg_sys::INT8OID,
                    -1,
                    Oid::INVALID,
                    length,
                    datum,
                    is_null,
                    is_by_value,
                )
            })
        }
    }
}

/// A `bigint` expression in the planner's memory, which can be made an argument of the call.
#[derive(Clone, Copy)]
pub struct Bigint<'a> {
    expression: Expression<'a>,
    memory: &'a MemoryContext,
}

impl<'a> Bigint<'a> {
    /// # Safety
    /// `make` returns a `bigint` expression, which it has allocated in the current memory context.
    unsafe fn build<T>(memory: &'a MemoryContext, make: impl FnOnce() -> *mut T) -> Self {
        // SAFETY: the caller's promise.
        Self { expression: unsafe { Expression::new(memory.enter(make).cast()) }, memory }
    }

    pub fn expression(self) -> Expression<'a> {
        self.expression
    }

    /// `GREATEST(self, other)`, which passes over a NULL.
    pub fn greatest(self, other: Self) -> Self {
        self.extreme(MinMaxOp::IS_GREATEST, other)
    }

    /// `LEAST(self, other)`, which passes over a NULL.
    pub fn least(self, other: Self) -> Self {
        self.extreme(MinMaxOp::IS_LEAST, other)
    }

    /// `self - other`, which raises an error if it overflows when the query runs.
    pub fn minus(self, other: Self) -> Self {
        // SAFETY: the function takes two bigints, and returns one.
        unsafe {
            Self::build(self.memory, || {
                pg_sys::makeFuncExpr(
                    pg_sys::F_INT8MI.into(),
                    pg_sys::INT8OID,
                    self.list_with(other),
                    Oid::INVALID,
                    Oid::INVALID,
                    pg_sys::CoercionForm::COERCE_EXPLICIT_CALL,
                )
            })
        }
    }

    fn extreme(self, which: MinMaxOp::Type, other: Self) -> Self {
        // SAFETY: this fills a zeroed node as the parser would.
        unsafe {
            Self::build(self.memory, || {
                let node = new_node::<pg_sys::MinMaxExpr>(NodeTag::T_MinMaxExpr);
                (*node).minmaxtype = pg_sys::INT8OID;
                (*node).op = which;
                (*node).args = self.list_with(other);
                (*node).location = -1;
                node
            })
        }
    }

    /// A list of the two, in the current memory context.
    fn list_with(self, other: Self) -> *mut pg_sys::List {
        // SAFETY: null is the empty list.
        unsafe {
            let list = pg_sys::lappend(null_mut(), self.expression.node.cast());
            pg_sys::lappend(list, other.expression.node.cast())
        }
    }
}
