//! Takes the current user's SELECT policies on a table apart, into terms under `AND` and `OR`.

use std::marker::PhantomData;

use pgrx::is_a;
use pgrx::pg_sys::{self, BoolExprType, BoolTestType, Node, NodeTag, Oid};

use super::equality::{self, Equality};
use super::function::{self, Calls};
use super::source::Source;
use super::{Dependencies, Memo, Rule, rewrite, tree, wrappers};
use crate::catalogs::relation::{AttNum, Relation};
use crate::runtime::memory::MemoryContext;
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
    table: Oid,
    memory: PhantomData<&'a MemoryContext>,
}

impl Written<'_> {
    pub fn to_sql(self) -> String {
        let qualifies_columns = false;
        let shows_implicit_casts = false;
        // SAFETY: the condition's only table is this one. The deparser may change a subquery, so it
        // gets a copy.
        MemoryContext::new().enter(|| unsafe {
            let context = pg_sys::deparse_context_for(pg_sys::get_rel_name(self.table), self.table);
            let condition = tree::copy(self.condition);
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
    /// if no policy binds the current user. It may compute the arguments of their functions. Errors inside those are
    /// caught, so a subtransaction must be possible.
    pub fn of_rule(
        table: &'a Relation,
        rule: Rule,
        memo: &Memo,
        memory: &'a MemoryContext,
    ) -> Option<(Self, Dependencies)> {
        // SAFETY: the query has one table, and it and all that is made of it live in `memory`.
        let take_apart = || unsafe {
            let query = rewrite::query_under(table, rule)?;
            let mut dependencies =
                Dependencies::on_functions(rewrite::users_functions(query.cast()));
            let conditions =
                pointers((*pointers::<pg_sys::RangeTblEntry>((*query).rtable)[0]).securityQuals);
            Some((
                Self::of_conditions(conditions, table.id(), Calls::NONE, memo, &mut dependencies),
                dependencies,
            ))
        };
        memo.snapshot.activate(|| memory.enter(take_apart))
    }

    /// # Safety
    /// The conditions read no other table outside their subqueries, and lie inside `calls`, which are
    /// entered. They and the current memory context last for `'a`. A snapshot is active.
    pub(super) unsafe fn of_conditions(
        conditions: Vec<*mut Node>,
        table: Oid,
        calls: Calls,
        memo: &Memo,
        dependencies: &mut Dependencies,
    ) -> Self {
        // SAFETY: the caller's promise.
        let term_of = |it| unsafe { Self::of_written(it, table, calls, memo, dependencies) };
        Self::All(conditions.into_iter().map(term_of).collect())
    }

    /// # Safety
    /// As for [`of_conditions`](Self::of_conditions).
    unsafe fn of_written(
        condition: *mut Node,
        table: Oid,
        calls: Calls,
        memo: &Memo,
        dependencies: &mut Dependencies,
    ) -> Self {
        // SAFETY: the caller's promise, which holds for the condition's parts too.
        unsafe {
            if let Some(term) = Self::connect(condition, |part| {
                Self::of_written(part, table, calls, memo, dependencies)
            }) {
                return term;
            }
            let written = Written { condition, table, memory: PhantomData };
            Self::of_simplified(tree::simplify(condition), written, calls, memo, dependencies)
        }
    }

    /// # Safety
    /// As for [`of_conditions`](Self::of_conditions), and `condition` is simplified.
    unsafe fn of_simplified(
        condition: *mut Node,
        written: Written<'a>,
        calls: Calls,
        memo: &Memo,
        dependencies: &mut Dependencies,
    ) -> Self {
        let checked = |test, source: Source| {
            Self::Test(if source.is_repeatable() { test } else { Test::Unrepeatable }, written)
        };
        // SAFETY: the caller's promise, which holds for the condition's parts too.
        unsafe {
            if !pg_sys::contain_vars_of_level(condition, 0) {
                let source = Source::of_expression(condition).inside(calls);
                return checked(Test::ReadsNoColumn(source), source);
            }
            // Inlining a function may have brought up an AND or an OR.
            if let Some(term) = Self::connect(condition, |part| {
                Self::of_simplified(part, written, calls, memo, dependencies)
            }) {
                return term;
            }
            let mut terms = Vec::new();
            for equality in equality::implied_by(condition) {
                let values = equality.values.inside(calls);
                terms.push(checked(Test::Equals(Equality { values, ..equality }), values));
            }
            if !terms.is_empty() {
                return Self::All(terms);
            }
            if let Some(test) = test_of_one_column(condition) {
                return Self::Test(test, written);
            }
            let inner = match wrappers::unwrap(condition) {
                Some(inner) => Some(Self::of_simplified(inner, written, calls, memo, dependencies)),
                None if is_a(condition, NodeTag::T_FuncExpr) => function::quietly(|| {
                    let (body, calls) =
                        wrappers::open(condition.cast(), written.table, calls, memo, dependencies)?;
                    Some(
                        calls.enter(|| {
                            Self::of_simplified(body, written, calls, memo, dependencies)
                        }),
                    )
                }),
                None => None,
            };
            // What was inside only covers the rows that pass.
            Self::All(Vec::from_iter([Self::Test(Test::Other, written)].into_iter().chain(inner)))
        }
    }

    /// Makes a term of each part of an `AND` or an `OR`. Returns `None` for anything else.
    ///
    /// # Safety
    /// `condition` is an expression.
    unsafe fn connect(
        condition: *mut Node,
        mut term_of: impl FnMut(*mut Node) -> Self,
    ) -> Option<Self> {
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
