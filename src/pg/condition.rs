//! A row filter. It is kept as the `WHEN` clause of a trigger that never fires, so PostgreSQL
//! follows renames for it, guards its columns, hands it to partitions and dumps it.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys;

use super::call::Call;
use super::format::{Fixed, with_fixed};
use super::memory::{Arena, in_context};
use super::relation::{Lock, Relation};
use super::row::Row;
use super::{compat, encoding, pointers, report};
use crate::error::Error;

/// Runs with the rights of whoever evaluates it.
pub struct Condition<'a> {
    state: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
    memory: PhantomData<&'a ()>,
}

impl<'a> Condition<'a> {
    pub fn of_trigger(relation: &Relation, trigger: &CStr, arena: &'a Arena) -> Option<Self> {
        // SAFETY: the result borrows the arena.
        arena.enter(|| unsafe { Self::compile(relation, trigger) })
    }

    /// # Safety
    /// The current memory context lasts for `'a`.
    unsafe fn compile(relation: &Relation, trigger: &CStr) -> Option<Self> {
        let stored = Some(relation.trigger(trigger)?.tgqual).filter(|stored| !stored.is_null())?;
        // SAFETY: the text is a stored expression without subqueries. Its variables are read from
        // the scan tuple, whose types the executor checks when it first runs.
        unsafe {
            let (stored, new_row) =
                (pg_sys::stringToNode(stored).cast(), pg_sys::PRS2_NEW_VARNO as i32);
            let planned = pg_sys::expression_planner(
                compat::expand_virtual_columns(stored, relation.0, new_row).cast(),
            );
            let state = pg_sys::ExecInitQual(pg_sys::make_ands_implicit(planned), null_mut());
            Some(Self {
                state,
                context: pg_sys::CreateStandaloneExprContext(),
                memory: PhantomData,
            })
        }
    }

    /// NULL counts as false.
    pub fn holds(&self, row: Row) -> bool {
        // SAFETY: evaluates against a filled slot, in the context's own memory.
        unsafe {
            pg_sys::MemoryContextReset((*self.context).ecxt_per_tuple_memory);
            (*self.context).ecxt_scantuple = row.slot;
            in_context((*self.context).ecxt_per_query_memory, || {
                pg_sys::ExecQual(self.state, self.context)
            })
        }
    }
}

impl Call {
    /// The same, compiled once for all the rows that a statement passes to this trigger function.
    pub fn condition_of_trigger(
        &self,
        relation: &Relation,
        trigger: &CStr,
    ) -> Option<&Condition<'_>> {
        // SAFETY: it is compiled in the statement's memory, and only lent for this call.
        self.statement_state(|| unsafe { Condition::<'static>::compile(relation, trigger) })
            .as_ref()
    }
}

/// Creates a trigger that holds a condition on bare column names, and returns false if the text is
/// more than one expression. Parsing can run a domain's checks. No event trigger fires, so the
/// caller may have become a role that one would fail for.
pub fn store(relation: &Relation, trigger: &CStr, function: &str, condition: &str) -> bool {
    let Some(when) = as_when_clause(relation, condition) else { return false };
    let sql = encoding::c_string(&format!(
        "CREATE TRIGGER {} AFTER INSERT ON {} FOR EACH ROW WHEN ({when}) EXECUTE FUNCTION {function}",
        trigger.to_string_lossy(),
        relation.qualified_name(),
    ));
    // SAFETY: what PostgreSQL does with such a statement, whose kind is checked.
    Arena::new().enter(|| unsafe {
        pg_sys::PreventCommandIfReadOnly(c"CREATE TRIGGER".as_ptr());
        let parsed = pg_sys::raw_parser(sql.as_ptr(), pg_sys::RawParseMode::RAW_PARSE_DEFAULT);
        let statement = (*pointers::<pg_sys::RawStmt>(parsed)[0]).stmt;
        assert!(pgrx::is_a(statement, pg_sys::NodeTag::T_CreateTrigStmt));
        let (id, none) = (relation.id(), pg_sys::Oid::INVALID);
        with_fixed(Fixed::Styles, || {
            pg_sys::CreateTrigger(
                statement.cast(),
                sql.as_ptr(),
                id,
                none,
                none,
                none,
                none,
                none,
                null_mut(),
                false,
                false,
            )
        });
        pg_sys::CommandCounterIncrement();
    });
    true
}

/// # Safety
/// `node` is null or an expression.
unsafe extern "C-unwind" fn reads_current_user(node: *mut pg_sys::Node, _: *mut c_void) -> bool {
    use pg_sys::SQLValueFunctionOp::*;
    // SAFETY: the node is cast by its tag.
    unsafe {
        pg_sys::panic::pgrx_extern_c_guard(|| {
            if pgrx::is_a(node, pg_sys::NodeTag::T_SQLValueFunction) {
                let function = (*node.cast::<pg_sys::SQLValueFunction>()).op;
                return matches!(function, SVFOP_CURRENT_USER | SVFOP_CURRENT_ROLE | SVFOP_USER);
            }
            pg_sys::expression_tree_walker(node, Some(reads_current_user), null_mut())
        })
    }
}

/// Its names are qualified as far as the present search path needs.
fn as_when_clause(relation: &Relation, condition: &str) -> Option<String> {
    let text = encoding::c_string(condition);
    // SAFETY: in this mode the parser returns one SELECT. The rest is what CREATE TRIGGER does.
    Arena::new().enter(|| unsafe {
        let parsed =
            pg_sys::raw_parser(text.as_ptr(), pg_sys::RawParseMode::RAW_PARSE_PLPGSQL_EXPR);
        let select = &*(*pointers::<pg_sys::RawStmt>(parsed)[0]).stmt.cast::<pg_sys::SelectStmt>();
        let lists =
            [select.fromClause, select.groupClause, select.sortClause, select.distinctClause];
        let nodes =
            [select.whereClause, select.havingClause, select.limitCount, select.limitOffset];
        let is_bare =
            lists.iter().all(|list| list.is_null()) && nodes.iter().all(|node| node.is_null());
        let (&[target], true) =
            (pointers::<pg_sys::ResTarget>(select.targetList).as_slice(), is_bare)
        else {
            return None;
        };
        // Only a select list may hold a bare star, and transformExpr assumes that none is left.
        if pgrx::is_a((*target).val, pg_sys::NodeTag::T_ColumnRef)
            && pgrx::is_a(
                pointers((*(*target).val.cast::<pg_sys::ColumnRef>()).fields)[0],
                pg_sys::NodeTag::T_A_Star,
            )
        {
            return None;
        }
        let parser = pg_sys::make_parsestate(null_mut());
        let item = pg_sys::addRangeTableEntryForRelation(
            parser,
            relation.0,
            Lock::Read as i32,
            null_mut(),
            false,
            true,
        );
        pg_sys::addNSItemToQuery(parser, item, false, true, true);
        let expression = pg_sys::transformExpr(
            parser,
            (*target).val,
            pg_sys::ParseExprKind::EXPR_KIND_TRIGGER_WHEN,
        );
        let expression = pg_sys::coerce_to_boolean(parser, expression, c"filter".as_ptr());
        pg_sys::assign_expr_collations(parser, expression);
        if reads_current_user(expression, null_mut()) {
            report::warn(&Error::bad_argument(
                "the filter reads current_user, which is not always the role that writes",
                "It is the table's owner in backfills, and since PostgreSQL 18 in cascades. Filter on the row alone.",
            ));
        }
        let names = pg_sys::deparse_context_for(c"new".as_ptr(), relation.id());
        Some(encoding::string(with_fixed(Fixed::Styles, || {
            pg_sys::deparse_expression(expression, names, true, false)
        })))
    })
}
