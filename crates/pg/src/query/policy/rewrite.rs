//! Builds the query whose filter is a table's SELECT policies, and whose source is a tuple store.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, NodeTag, Oid};

use super::Rule;
use crate::catalogs::relation::{AttNum, Relation};
use crate::query::expression::parser_over;
use crate::{compat, new_node, pointers};

pub(super) const STORE_NAME: &CStr = c"cloudsync_rows";
const COLUMN_NAME: &CStr = c"input";

/// The number by which the query's variables refer to its only table.
const THE_TABLE: i32 = 1;

/// A column of the table that the policies read, as they refer to it.
#[derive(Clone, Copy)]
pub(super) struct Input {
    pub column: AttNum,
    pub type_id: Oid,
    modifier: i32,
    collation: Oid,
}

/// `SELECT FROM ONLY table` under the rule, rewritten, in the current memory context. `None` if the
/// rule does not bind the current user.
pub(super) fn query_under(table: &Relation, rule: Rule) -> Option<*mut pg_sys::Query> {
    // SAFETY: the query has one table. A stored condition is of that table as it is now.
    unsafe {
        let condition = match rule {
            Rule::Policies => {
                let rewrite = || pointers(pg_sys::QueryRewrite(plain_query(table)))[0];
                return table.applies_policies().then(rewrite);
            }
            Rule::Part(part) => return Some(part.query_on(table)),
            Rule::Condition(condition) => condition,
        };
        let query = plain_query(table);
        let entry = pointers::<pg_sys::RangeTblEntry>((*query).rtable)[0];
        let condition = condition.tree();
        (*entry).securityQuals = pg_sys::lappend(null_mut(), condition.cast());
        (*query).hasSubLinks = pg_sys::checkExprHasSubLink(condition);
        // The subqueries get their tables' policies, and the table itself must not.
        (*entry).rtekind = pg_sys::RTEKind::RTE_RESULT;
        let (for_execution, is_for_update) = (true, false);
        pg_sys::AcquireRewriteLocks(query, for_execution, is_for_update);
        let query = pointers::<pg_sys::Query>(pg_sys::QueryRewrite(query))[0];
        (*pointers::<pg_sys::RangeTblEntry>((*query).rtable)[0]).rtekind =
            pg_sys::RTEKind::RTE_RELATION;
        Some(query)
    }
}

fn plain_query(table: &Relation) -> *mut pg_sys::Query {
    let parser = parser_over(table, false);
    // SAFETY: this builds the tree that the parser would, from zeroed nodes.
    unsafe {
        let query = new_node::<pg_sys::Query>(NodeTag::T_Query);
        (*query).commandType = pg_sys::CmdType::CMD_SELECT;
        (*query).canSetTag = true;
        compat::take_tables(&mut *query, parser);
        (*query).jointree = pg_sys::makeFromExpr((*parser).p_joinlist, null_mut());
        query
    }
}

/// Swaps the query's table for a tuple store, and returns the columns that the store stands in for.
///
/// # Safety
/// `query` came from [`query_under`] for that table.
pub(super) unsafe fn replace_table(
    query: *mut pg_sys::Query,
    table: &Relation,
    expected_rows: f64,
) -> Vec<Input> {
    let mut inputs = Vec::<Input>::new();
    // SAFETY: the entry is given every field that the parser gives one of its new kind.
    unsafe {
        compat::drop_privilege_check(&mut *query);
        let entry = &mut *pointers::<pg_sys::RangeTblEntry>((*query).rtable)[0];
        let conditions =
            compat::expand_virtual_columns(entry.securityQuals.cast(), table.raw(), THE_TABLE);
        let levels_up = 0;
        let redirected = pg_sys::replace_rte_variables(
            conditions,
            THE_TABLE,
            levels_up,
            Some(redirect),
            (&raw mut inputs).cast(),
            null_mut(),
        );
        entry.securityQuals = redirected.cast();
        entry.rtekind = pg_sys::RTEKind::RTE_NAMEDTUPLESTORE;
        entry.relid = Oid::INVALID;
        entry.relkind = 0;
        entry.rellockmode = 0;
        entry.enrname = STORE_NAME.as_ptr().cast_mut();
        entry.enrtuples = expected_rows;
        entry.eref = pg_sys::makeAlias(STORE_NAME.as_ptr(), null_mut());
        for input in &inputs {
            let name = pg_sys::makeString(pg_sys::pstrdup(COLUMN_NAME.as_ptr()));
            (*entry.eref).colnames = pg_sys::lappend((*entry.eref).colnames, name.cast());
            entry.coltypes = pg_sys::lappend_oid(entry.coltypes, input.type_id);
            entry.coltypmods = pg_sys::lappend_int(entry.coltypmods, input.modifier);
            entry.colcollations = pg_sys::lappend_oid(entry.colcollations, input.collation);
        }
    }
    inputs
}

/// The descriptor of the store's rows, in the current memory context.
pub(super) fn describe(inputs: &[Input]) -> pg_sys::TupleDesc {
    let dimensions = 0;
    // SAFETY: each of the descriptor's columns is filled in.
    unsafe {
        let descriptor = pg_sys::CreateTemplateTupleDesc(inputs.len() as i32);
        for (number, input) in (1..).zip(inputs) {
            pg_sys::TupleDescInitEntry(
                descriptor,
                number,
                COLUMN_NAME.as_ptr(),
                input.type_id,
                input.modifier,
                dimensions,
            );
            pg_sys::TupleDescInitEntryCollation(descriptor, number, input.collation);
        }
        descriptor
    }
}

/// Points a reference to the table's column at the store's, and notes which column it is.
///
/// # Safety
/// It is the callback of [`replace_table`].
unsafe extern "C-unwind" fn redirect(
    variable: *mut pg_sys::Var,
    context: *mut pg_sys::replace_rte_variables_context,
) -> *mut pg_sys::Node {
    // SAFETY: `replace_table` passes its vector as the argument.
    unsafe {
        pgrx_extern_c_guard(|| {
            let inputs = &mut *(*context).callback_arg.cast::<Vec<Input>>();
            let variable = &*variable;
            let input = Input {
                column: variable.varattno,
                type_id: variable.vartype,
                modifier: variable.vartypmod,
                collation: variable.varcollid,
            };
            let index = match inputs.iter().position(|known| known.column == input.column) {
                Some(index) => index,
                None => {
                    inputs.push(input);
                    inputs.len() - 1
                }
            };
            let column = index as AttNum + 1;
            pg_sys::makeVar(
                THE_TABLE,
                column,
                input.type_id,
                input.modifier,
                input.collation,
                variable.varlevelsup,
            )
            .cast()
        })
    }
}

/// The functions that a query or an expression names, apart from those that came with PostgreSQL.
///
/// # Safety
/// `node` is a query, or a part of one.
pub(super) unsafe fn users_functions(node: *mut pg_sys::Node) -> Vec<Oid> {
    let mut functions = Vec::<Oid>::new();
    let found = (&raw mut functions).cast();
    // SAFETY: the caller's promise. An error leaves the callback by `longjmp`, as it would leave C.
    unsafe { pg_guard_ffi_boundary(|| collect_functions(node, found)) };
    functions
}

/// Adds the users' functions that a query or expression names to a vector.
///
/// # Safety
/// `node` is null or part of a rewritten query, and `functions` points to a `Vec<Oid>`.
unsafe extern "C-unwind" fn collect_functions(
    node: *mut pg_sys::Node,
    functions: *mut c_void,
) -> bool {
    unsafe extern "C-unwind" fn note(function: Oid, functions: *mut c_void) -> bool {
        if function.to_u32() >= pg_sys::FirstNormalObjectId {
            // SAFETY: it is the pointer that `collect_functions` was given.
            unsafe { (*functions.cast::<Vec<Oid>>()).push(function) };
        }
        false
    }
    // SAFETY: the caller's promise. A query is cast by its tag.
    unsafe {
        pgrx_extern_c_guard(|| {
            if node.is_null() {
                false
            } else if pgrx::is_a(node, NodeTag::T_Query) {
                pg_sys::query_tree_walker(node.cast(), Some(collect_functions), functions, 0)
            } else {
                pg_sys::check_functions_in_node(node, Some(note), functions);
                pg_sys::expression_tree_walker(node, Some(collect_functions), functions)
            }
        })
    }
}
