//! Has a query find its rows from the user's side.
//!
//! In `SELECT id FROM boards`, the policy of `boards` is a filter, so a plan must scan them all. But that
//! policy's own terms give values that cover its rows. As `team = ANY (…)` beside it, they change no
//! result, and an index can take them.

use std::ops::ControlFlow;
use std::ptr::null_mut;

use pgrx::is_a;
use pgrx::pg_sys::{self, Node, NodeTag, Oid, Query, RTEKind, Var};

use super::equality::{self, Equality};
use super::function::{self, Calls};
use super::run::{self, Reading, Visit};
use super::source::{Source, Work};
use super::{Dependencies, Memo, Term, Test, rewrite, tree};
use crate::catalogs::relation::AttNum;
use crate::values::scalar::Kind;
use crate::values::text::is_deterministic;
use crate::{check_stack_depth, in_context, pointers};

/// A term with more covers too much to be of use.
const MAX_VALUES: usize = 100_000;

/// A plan that costs no more than this would gain little from being narrowed.
const SMALL_COST: f64 = 50.0;
/// What a narrowed query may cost for each row that it yields: a few lookups by index.
const COST_PER_ROW: f64 = 50.0;

impl Source<'_> {
    /// Passes the values to `visit`, as the current user. A query that may do more work than the
    /// policy is run only if the planner puts its cost at `max_cost` or below.
    pub fn read(
        self,
        memo: &Memo,
        max_cost: f64,
        dependencies: &mut Dependencies,
        visit: Visit,
    ) -> Reading {
        // SAFETY: a source's query is rewritten and refers to no outer query, and its snapshot is active.
        let planner = |query, work, dependencies: &mut Dependencies| unsafe {
            let (mut plan, mut most) = (run::plan(query), max_cost);
            if (*(*plan).planTree).total_cost > SMALL_COST {
                let narrowed = tree::copy(query);
                let mut narrower = Narrower { calls: self.calls, memo, max_cost, dependencies };
                if function::quietly(|| narrower.narrow(narrowed).then_some(())).is_some() {
                    plan = run::plan(narrowed);
                    most += COST_PER_ROW * (*(*plan).planTree).plan_rows;
                }
            }
            (work == Work::Same || (*(*plan).planTree).total_cost <= most).then_some(plan)
        };
        self.read_by(&planner, memo, dependencies, visit)
    }
}

struct Narrower<'d> {
    /// They are entered.
    calls: Calls,
    memo: &'d Memo<'d>,
    max_cost: f64,
    dependencies: &'d mut Dependencies,
}

impl Narrower<'_> {
    /// Returns whether it has added a condition.
    ///
    /// # Safety
    /// `query` is rewritten, refers to no outer query and may be changed. A snapshot is active.
    unsafe fn narrow(&mut self, query: *mut Query) -> bool {
        check_stack_depth();
        let mut is_narrowed = false;
        // SAFETY: the caller's promise. A part that is run by itself refers to no `WITH` query, and reads
        // only the one table.
        unsafe {
            if !(*query).cteList.is_null() {
                return false;
            }
            for (number, entry) in (1..).zip(pointers::<pg_sys::RangeTblEntry>((*query).rtable)) {
                let entry = &mut *entry;
                if entry.rtekind == RTEKind::RTE_SUBQUERY && !entry.lateral {
                    is_narrowed |= self.narrow(entry.subquery);
                } else if entry.rtekind == RTEKind::RTE_RELATION {
                    let filter = &mut (*(*query).jointree).quals;
                    if let Some(cover) =
                        self.cover(equality::conjuncts(*filter), entry.relid, number)
                    {
                        *filter = pg_sys::make_and_qual(cover, *filter);
                        is_narrowed = true;
                    } else if let Some(cover) =
                        self.cover(pointers(entry.securityQuals), entry.relid, number)
                    {
                        entry.securityQuals = pg_sys::lcons(cover.cast(), entry.securityQuals);
                        is_narrowed = true;
                    }
                }
            }
        }
        is_narrowed
    }

    /// A condition that an index can take, and that holds if all of these do.
    ///
    /// # Safety
    /// They are conditions of a query as for [`narrow`](Self::narrow), in which the table has that number.
    unsafe fn cover(
        &mut self,
        mut conditions: Vec<*mut Node>,
        table: Oid,
        number: i32,
    ) -> Option<*mut Node> {
        // SAFETY: the caller's promise. The lists hold variables only.
        unsafe {
            let columns_in = |condition| pointers::<Var>(pg_sys::pull_vars_of_level(condition, 0));
            conditions.retain(|&condition| {
                let is_hard = pg_sys::contain_subplans(condition)
                    || !rewrite::users_functions(condition).is_empty();
                let columns = columns_in(condition);
                is_hard && !columns.is_empty() && columns.iter().all(|&it| (*it).varno == number)
            });
            let columns = Vec::from_iter(conditions.iter().flat_map(|&it| columns_in(it)));
            let term =
                Term::of_conditions(conditions, table, self.calls, self.memo, self.dependencies);
            let mut arms = Vec::new();
            self.add_arms(&term, &columns, &mut arms)?;
            Some(match arms[..] {
                [] => pg_sys::makeBoolConst(false, false),
                [only] => only,
                _ => {
                    let add = |list, &arm: &*mut Node| pg_sys::lappend(list, arm.cast());
                    pg_sys::make_orclause(arms.iter().fold(null_mut(), add)).cast()
                }
            })
        }
    }

    /// Adds conditions of which one holds if the term does.
    ///
    /// # Safety
    /// `columns` are the variables that the term was made of.
    unsafe fn add_arms(
        &mut self,
        term: &Term,
        columns: &[*mut Var],
        arms: &mut Vec<*mut Node>,
    ) -> Option<()> {
        check_stack_depth();
        if !may_be_covered(term) {
            return None;
        }
        // SAFETY: the caller's promise. Only the copy is changed.
        unsafe {
            let variable = |column: AttNum| {
                let variable = tree::copy(*columns.iter().find(|&&it| (*it).varattno == column)?);
                (*variable).varlevelsup = 0;
                Some(variable)
            };
            match term {
                Term::All(terms) => {
                    let before = arms.len();
                    terms.iter().find_map(|term| {
                        arms.truncate(before);
                        self.add_arms(term, columns, arms)
                    })?;
                }
                Term::Any(terms) => {
                    terms.iter().try_for_each(|it| self.add_arms(it, columns, arms))?
                }
                Term::Test(Test::Equals(equality), _) => {
                    arms.push(self.is_among(variable(equality.column)?, equality)?)
                }
                Term::Test(Test::IsBool(column, true), _) => arms.push(variable(*column)?.cast()),
                Term::Test(Test::ReadsNoColumn(source), _) => {
                    let reading =
                        source.read(self.memo, self.max_cost, self.dependencies, &mut |value| {
                            let is_true = !value.is_null() && value.datum().value() != 0;
                            if is_true { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                        });
                    (reading == Reading::Whole).then_some(())?;
                }
                Term::Test(..) => return None,
            }
        }
        Some(())
    }

    /// `column = ANY ('{…}')`.
    ///
    /// # Safety
    /// The equality is of that column, and [`may_be_covered`].
    unsafe fn is_among(&mut self, column: *mut Var, equality: &Equality) -> Option<*mut Node> {
        // SAFETY: the caller's promise. The array copies its elements to the current context.
        unsafe {
            let memory = pg_sys::CurrentMemoryContext;
            let element_type = equality.value_type.base();
            let (mut values, mut count) = (pg_sys::initArrayResult(element_type, memory, false), 0);
            let reading =
                equality.values.read(self.memo, self.max_cost, self.dependencies, &mut |value| {
                    if !value.is_null() {
                        values = in_context(memory, || {
                            pg_sys::accumArrayResult(
                                values,
                                value.datum(),
                                false,
                                element_type,
                                memory,
                            )
                        });
                    }
                    count += 1;
                    if count > MAX_VALUES {
                        ControlFlow::Break(())
                    } else {
                        ControlFlow::Continue(())
                    }
                });
            let collation = (*column).varcollid;
            if reading != Reading::Whole || !is_deterministic(collation) {
                return None;
            }
            let array =
                pg_sys::makeNullConst(pg_sys::get_array_type(element_type), -1, Oid::INVALID);
            (*array).constvalue = pg_sys::makeArrayResult(values, memory);
            (*array).constisnull = false;

            let word = |list, word: &std::ffi::CStr| {
                pg_sys::lappend(list, pg_sys::makeString(pg_sys::pstrdup(word.as_ptr())).cast())
            };
            let operator = [c"pg_catalog", c"="].into_iter().fold(null_mut(), word);
            let (parser, is_any, location) = (pg_sys::make_parsestate(null_mut()), true, -1);
            let test = pg_sys::make_scalar_array_op(
                parser,
                operator,
                is_any,
                column.cast(),
                array.cast(),
                location,
            );
            assert!(
                is_a(test.cast(), NodeTag::T_ScalarArrayOpExpr),
                "it has made what it is named for"
            );
            (*test.cast::<pg_sys::ScalarArrayOpExpr>()).inputcollid = collation;
            Some(test.cast())
        }
    }
}

/// It computes nothing.
fn may_be_covered(term: &Term) -> bool {
    use Kind::{Bytea, Int2, Int4, Int8, Name, Text, Uuid};
    check_stack_depth();
    match term {
        Term::All(terms) => terms.iter().any(may_be_covered),
        Term::Any(terms) => terms.iter().all(may_be_covered),
        // For these, any of PostgreSQL's own equalities agrees with the term's.
        Term::Test(Test::Equals(equality), _) => {
            let mut kinds = equality.column_casts.iter().chain(&equality.value_casts);
            kinds.all(|kind| matches!(kind, Int2 | Int4 | Int8 | Text | Name | Uuid | Bytea))
                && is_deterministic(equality.collation)
        }
        Term::Test(test, _) => matches!(test, Test::ReadsNoColumn(_) | Test::IsBool(_, true)),
    }
}
