//! Takes the current user's SELECT policies on a table apart, into terms under `AND` and `OR`.

use std::marker::PhantomData;

use pgrx::is_a;
use pgrx::pg_sys::{self, BoolExprType, BoolTestType, Node, NodeTag};

use super::equality::{self, Equality};
use super::source::{self, Source};
use super::{Dependencies, Rule, rewrite};
use crate::catalogs::relation::{AttNum, Relation};
use crate::runtime::memory::MemoryContext;
use crate::storage::snapshot::Snapshot;
use crate::values::encoding;
use crate::{check_stack_depth, pointers};

/// What must hold of a row for a part of the policies to be true.
pub enum Term<'a> {
    All(Vec<Term<'a>>),
    Any(Vec<Term<'a>>),
    Test(Test<'a>, Written<'a>),
}

pub enum Test<'a> {
    /// It is the same for every row. It is false or NULL unless the source yields true.
    ReadsNoColumn(Source<'a>),
    Equals(Equality<'a>),
    IsNull(AttNum),
    IsBool(AttNum, bool),
    /// It would be one of the above, but can come out differently each time that it is computed.
    Unrepeatable,
    Other,
}

/// The condition that a test comes from, as the policy has it. Its tree lasts for `'a`.
#[derive(Clone, Copy)]
pub struct Written<'a> {
    /// This is not simplified, since the deparser takes on trust what the parser makes of `IN`.
    condition: *mut Node,
    table: &'a Relation,
    memory: PhantomData<&'a MemoryContext>,
}

impl Written<'_> {
    pub fn to_sql(self) -> String {
        let name = encoding::c_string(&self.table.name());
        let qualifies_columns = false;
        let shows_implicit_casts = false;
        // SAFETY: the condition's only table is this one. The deparser may change a subquery, so it
        // gets a copy.
        MemoryContext::new().enter(|| unsafe {
            let context = pg_sys::deparse_context_for(name.as_ptr(), self.table.id());
            let condition = source::copy(self.condition);
            let sql = pg_sys::deparse_expression(
                condition,
                context,
                qualifies_columns,
                shows_implicit_casts,
            );
            encoding::string(sql)
        })
    }
}

impl<'a> Term<'a> {
    /// The policies as the rewriter combines them, with the functions that they name. Returns `None`
    /// if no policy binds the current user. It may run `IMMUTABLE` functions.
    pub fn of_rule(
        table: &'a Relation,
        rule: Rule,
        snapshot: &Snapshot,
        memory: &'a MemoryContext,
    ) -> Option<(Self, Dependencies)> {
        // SAFETY: the query has one table, and it and all that is made of it live in `memory`.
        let take_apart = || unsafe {
            let query = rewrite::query_under(table, rule)?;
            let dependencies = Dependencies::on_functions(rewrite::users_functions(query.cast()));
            let entry = pointers::<pg_sys::RangeTblEntry>((*query).rtable)[0];
            let mut terms = Vec::new();
            for condition in pointers((*entry).securityQuals) {
                terms.push(Self::of_written(condition, table));
            }
            Some((Self::All(terms), dependencies))
        };
        snapshot.activate(|| memory.enter(take_apart))
    }

    /// # Safety
    /// `condition` is part of the table's policies, outside their subqueries. It and the current
    /// memory context last for `'a`.
    unsafe fn of_written(condition: *mut Node, table: &'a Relation) -> Self {
        // SAFETY: the caller's promise, which holds for the condition's parts too.
        unsafe {
            if let Some(term) = Self::connect(condition, |part| Self::of_written(part, table)) {
                return term;
            }
            let written = Written { condition, table, memory: PhantomData };
            Self::of_simplified(source::simplify(condition), written)
        }
    }

    /// # Safety
    /// As for [`of_written`](Self::of_written), and `condition` is simplified.
    unsafe fn of_simplified(condition: *mut Node, written: Written<'a>) -> Self {
        let checked = |test, source: Source| {
            Self::Test(if source.is_repeatable() { test } else { Test::Unrepeatable }, written)
        };
        // SAFETY: the caller's promise, which holds for the condition's parts too.
        unsafe {
            if !pg_sys::contain_vars_of_level(condition, 0) {
                let source = Source::of_expression(condition);
                return checked(Test::ReadsNoColumn(source), source);
            }
            // Inlining a function may have brought up an AND or an OR.
            if let Some(term) = Self::connect(condition, |part| Self::of_simplified(part, written))
            {
                return term;
            }
            let mut terms = Vec::new();
            for equality in equality::implied_by(condition) {
                let source = equality.values;
                terms.push(checked(Test::Equals(equality), source));
            }
            if terms.is_empty() {
                return Self::Test(test_of_one_column(condition).unwrap_or(Test::Other), written);
            }
            Self::All(terms)
        }
    }

    /// Makes a term of each part of an `AND` or an `OR`. Returns `None` for anything else.
    ///
    /// # Safety
    /// `condition` is an expression.
    unsafe fn connect(condition: *mut Node, term_of: impl Fn(*mut Node) -> Self) -> Option<Self> {
        check_stack_depth();
        // SAFETY: the node is cast by its tag.
        unsafe {
            if !is_a(condition, NodeTag::T_BoolExpr) {
                return None;
            }
            let node = &*condition.cast::<pg_sys::BoolExpr>();
            let connective = match node.boolop {
                BoolExprType::AND_EXPR => Self::All,
                BoolExprType::OR_EXPR => Self::Any,
                _ => return None,
            };
            let mut terms = Vec::new();
            for part in pointers(node.args) {
                terms.push(term_of(part));
            }
            Some(connective(terms))
        }
    }
}

/// Recognises `column`, `NOT column`, and `column IS TRUE`, `IS FALSE` or `IS NULL`. Simplifying has
/// turned `column = true` and `column = false` into the first two.
///
/// # Safety
/// `condition` is a simplified part of a policy, outside its subqueries.
unsafe fn test_of_one_column<'a>(condition: *mut Node) -> Option<Test<'a>> {
    // SAFETY: the caller's promise. The node is cast by its tag.
    unsafe {
        match (*condition).type_ {
            NodeTag::T_NullTest => {
                let test = &*condition.cast::<pg_sys::NullTest>();
                let column = equality::plain_column(test.arg.cast())?;
                (test.nulltesttype == pg_sys::NullTestType::IS_NULL).then_some(Test::IsNull(column))
            }
            NodeTag::T_BooleanTest => {
                let test = &*condition.cast::<pg_sys::BooleanTest>();
                let column = equality::plain_column(test.arg.cast())?;
                match test.booltesttype {
                    BoolTestType::IS_TRUE => Some(Test::IsBool(column, true)),
                    BoolTestType::IS_FALSE => Some(Test::IsBool(column, false)),
                    _ => None,
                }
            }
            NodeTag::T_BoolExpr => {
                let node = &*condition.cast::<pg_sys::BoolExpr>();
                let column = equality::plain_column(pointers(node.args)[0])?;
                (node.boolop == BoolExprType::NOT_EXPR).then_some(Test::IsBool(column, false))
            }
            _ => Some(Test::IsBool(equality::plain_column(condition)?, true)),
        }
    }
}
