//! Tells whether a table's policies could raise an error for some rows and not for others.

use std::ffi::{c_int, c_void};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, Node, NodeTag, Oid, SubLinkType};

use crate::pointers;

/// False only if the row's columns go to nothing but comparisons, which take any values.
///
/// # Safety
/// `query` came from [`query_under`](super::rewrite::query_under).
pub(super) unsafe fn may_fail_for_some_rows(query: *mut pg_sys::Query) -> bool {
    // SAFETY: the caller's promise. An error leaves the callback by `longjmp`, as it would leave C.
    unsafe {
        let conditions = (*pointers::<pg_sys::RangeTblEntry>((*query).rtable)[0]).securityQuals;
        pg_guard_ffi_boundary(|| may_fail(conditions.cast(), std::ptr::without_provenance_mut(0)))
    }
}

/// # Safety
/// `operands` are those of a call of the operator.
unsafe fn is_plain_comparison(operator: Oid, operands: *mut pg_sys::List) -> bool {
    // SAFETY: the caller's promise, and catalog lookups.
    unsafe {
        let left_type = pg_sys::exprType(pointers::<Node>(operands)[0]);
        // An equality that indexes can use, as of enums or `numeric`, need not be marked leakproof.
        pg_sys::get_func_leakproof(pg_sys::get_opcode(operator))
            || pg_sys::op_mergejoinable(operator, left_type)
    }
}

/// # Safety
/// `node` is null or part of the conditions. The address of `depth` is how many subqueries are around it.
unsafe extern "C-unwind" fn may_fail(node: *mut Node, depth: *mut c_void) -> bool {
    // SAFETY: the caller's promise. Nodes are cast by their tags.
    unsafe {
        pgrx_extern_c_guard(|| {
            if pgrx::is_a(node, NodeTag::T_Query) {
                let deeper = std::ptr::without_provenance_mut(depth.addr() + 1);
                return pg_sys::query_tree_walker(node.cast(), Some(may_fail), deeper, 0);
            }
            if node.is_null() || !pg_sys::contain_vars_of_level(node, depth.addr() as c_int) {
                return false;
            }
            let is_harmless = match (*node).type_ {
                NodeTag::T_Var
                | NodeTag::T_List
                | NodeTag::T_RelabelType
                | NodeTag::T_CollateExpr
                | NodeTag::T_BoolExpr
                | NodeTag::T_NullTest
                | NodeTag::T_BooleanTest
                | NodeTag::T_CoalesceExpr
                | NodeTag::T_FromExpr
                | NodeTag::T_JoinExpr => true,
                NodeTag::T_OpExpr | NodeTag::T_DistinctExpr => {
                    let call = &*node.cast::<pg_sys::OpExpr>();
                    is_plain_comparison(call.opno, call.args)
                }
                NodeTag::T_ScalarArrayOpExpr => {
                    let call = &*node.cast::<pg_sys::ScalarArrayOpExpr>();
                    is_plain_comparison(call.opno, call.args)
                }
                NodeTag::T_FuncExpr => {
                    pg_sys::get_func_leakproof((*node.cast::<pg_sys::FuncExpr>()).funcid)
                }
                NodeTag::T_SubLink => matches!(
                    (*node.cast::<pg_sys::SubLink>()).subLinkType,
                    SubLinkType::EXISTS_SUBLINK
                        | SubLinkType::ANY_SUBLINK
                        | SubLinkType::ALL_SUBLINK
                ),
                _ => false,
            };
            !is_harmless || pg_sys::expression_tree_walker(node, Some(may_fail), depth)
        })
    }
}
