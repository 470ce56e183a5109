//! Parses a condition on a table's columns, and stores it as the `WHEN` clause of a new trigger.
//! `condition` evaluates a clause that has been stored.

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Node, NodeTag, Oid};

use crate::catalogs::relation::Relation;
use crate::pointers;
use crate::query::expression::{Expression, parser_over};
use crate::runtime::memory::MemoryContext;
use crate::values::encoding;
use crate::values::format::{Fixed, with_fixed};

/// A boolean expression on the columns of one table, of a kind that a trigger may have.
pub struct WhenClause<'a> {
    table: &'a Relation,
    expression: Expression<'a>,
}

impl<'a> WhenClause<'a> {
    /// Parses a condition that names columns without `NEW`. It returns `None` if the text is more
    /// than one expression, and PostgreSQL raises any other error. If the result is not boolean,
    /// that error calls the text `what`. Parsing a literal can run a domain's checks, with the
    /// caller's rights.
    pub fn parse(
        table: &'a Relation,
        text: &str,
        what: &CStr,
        memory: &'a MemoryContext,
    ) -> Option<Self> {
        let text = encoding::c_string(text);
        // SAFETY: these are the steps of CREATE TRIGGER, and all that they make is in `memory`.
        memory.enter(|| unsafe {
            let raw = parse_one_expression(&text)?;
            let parser = parser_over(table, true);
            let kind = pg_sys::ParseExprKind::EXPR_KIND_TRIGGER_WHEN;
            let analysed = pg_sys::transformExpr(parser, raw, kind);
            let boolean = pg_sys::coerce_to_boolean(parser, analysed, what.as_ptr());
            pg_sys::assign_expr_collations(parser, boolean);
            Some(Self { table, expression: Expression::new(boolean) })
        })
    }

    pub fn expression(&self) -> Expression<'a> {
        self.expression
    }

    /// Creates an `AFTER INSERT` row trigger with this clause. `function` is the SQL of its call.
    ///
    /// No event trigger fires, because the caller may have become a role for which one would fail.
    pub fn create_trigger(&self, name: &CStr, function: &str) {
        let sql = encoding::c_string(&format!(
            "CREATE TRIGGER {} AFTER INSERT ON {} FOR EACH ROW WHEN ({}) EXECUTE FUNCTION {function}",
            name.to_string_lossy(),
            self.table.qualified_name(),
            self.to_sql(),
        ));
        let none = Oid::INVALID;
        let is_internal = false;
        let is_inherited = false;
        // SAFETY: this is what PostgreSQL does with such a statement, and its kind is checked.
        MemoryContext::new().enter(|| unsafe {
            pg_sys::PreventCommandIfReadOnly(c"CREATE TRIGGER".as_ptr());
            let parsed = pg_sys::raw_parser(sql.as_ptr(), pg_sys::RawParseMode::RAW_PARSE_DEFAULT);
            let statement = (*pointers::<pg_sys::RawStmt>(parsed)[0]).stmt;
            assert!(pgrx::is_a(statement, NodeTag::T_CreateTrigStmt));
            // The literals are read under the styles that printed them.
            with_fixed(Fixed::Styles, || {
                pg_sys::CreateTrigger(
                    statement.cast(),
                    sql.as_ptr(),
                    self.table.id(),
                    none,
                    none,
                    none,
                    none,
                    none,
                    null_mut(),
                    is_internal,
                    is_inherited,
                )
            });
            pg_sys::CommandCounterIncrement();
        });
    }

    /// The clause with `new.` before each column. Other names are qualified as far as the present
    /// search path needs.
    fn to_sql(&self) -> String {
        let names_the_table = true;
        let shows_implicit_casts = false;
        // SAFETY: the expression's variables are columns of the context's one table.
        MemoryContext::new().enter(|| unsafe {
            let context = pg_sys::deparse_context_for(c"new".as_ptr(), self.table.id());
            let sql = with_fixed(Fixed::Styles, || {
                pg_sys::deparse_expression(
                    self.expression.node,
                    context,
                    names_the_table,
                    shows_implicit_casts,
                )
            });
            encoding::string(sql)
        })
    }
}

/// Returns the raw parse tree of the text, in the current memory context, if it is one expression.
pub(super) fn parse_one_expression(text: &CStr) -> Option<*mut Node> {
    // SAFETY: in this mode the parser returns one SELECT. Each node below it is cast by its tag.
    unsafe {
        let mode = pg_sys::RawParseMode::RAW_PARSE_PLPGSQL_EXPR;
        let statements = pointers::<pg_sys::RawStmt>(pg_sys::raw_parser(text.as_ptr(), mode));
        let select = &*(*statements[0]).stmt.cast::<pg_sys::SelectStmt>();
        // PL/pgSQL's expressions are all that may follow the word SELECT.
        if has_clauses(select) {
            return None;
        }
        let [target] = pointers::<pg_sys::ResTarget>(select.targetList)[..] else { return None };
        let value = (*target).val;
        // Only a select list may hold a bare star, and transformExpr assumes that none is left.
        if pgrx::is_a(value, NodeTag::T_ColumnRef) {
            let first_name = pointers((*value.cast::<pg_sys::ColumnRef>()).fields)[0];
            if pgrx::is_a(first_name, NodeTag::T_A_Star) {
                return None;
            }
        }
        Some(value)
    }
}

/// Whether a SELECT has more than its list of values.
fn has_clauses(select: &pg_sys::SelectStmt) -> bool {
    let lists = [select.fromClause, select.groupClause, select.sortClause, select.distinctClause];
    let nodes = [select.whereClause, select.havingClause, select.limitCount, select.limitOffset];
    lists.iter().any(|list| !list.is_null()) || nodes.iter().any(|node| !node.is_null())
}
