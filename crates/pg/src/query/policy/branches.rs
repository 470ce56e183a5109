//! Splits SELECT policies at their `OR`s into branches, of which a row must pass one.
//!
//! A branch has *conditions*, which read only the row and do so through built-in immutable functions.
//! The rest of it is its *question*, whose answer can change while the row stays as it is. Splitting
//! runs no users' code.

use std::ptr::null_mut;

use pgrx::is_a;
use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, BoolExprType, Node, NodeTag, Oid, Query};

use super::{Dependencies, Rule, rewrite, tree};
use crate::catalogs::relation::{AttNum, Relation};
use crate::runtime::memory::MemoryContext;
use crate::values::encoding;
use crate::values::format::{Fixed, with_fixed};
use crate::{check_stack_depth, compat, new_node, pointers};

/// An `AND` of `OR`s multiplies their branches. Beyond this, an `OR` stays in one piece.
const MAX_BRANCHES: usize = 32;

/// The current user's policies on a table.
pub struct Branches {
    table: Relation,
    /// It is rewritten, and has no conditions of its own.
    query: *mut Query,
    branches: Vec<Branch>,
    dependencies: Dependencies,
    _memory: MemoryContext,
}

pub struct Branch {
    /// In the order of the policies.
    terms: Vec<*mut Node>,
    conditions: Vec<*mut Node>,
    question: Vec<*mut Node>,
    /// The columns that the question reads, those that it ties to few values first. Zero stands for
    /// the whole row, and system columns are negative.
    pub arguments: Vec<AttNum>,
    pub read_by_conditions: Vec<AttNum>,
    /// Whether the question reads the row only in one call of a function, which must return true.
    pub is_call: bool,
}

/// Some of a branch's terms, as a rule of their own.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    of: &'a Branches,
    terms: &'a [*mut Node],
}

impl Branches {
    /// `None` if no policy binds the current user.
    pub fn of(table: &Relation) -> Option<Self> {
        let memory = MemoryContext::new();
        // SAFETY: the query has one table. It and all its parts live in `memory`.
        let (query, branches, functions) = memory.enter(|| unsafe {
            let query = rewrite::query_under(table, Rule::Policies)?;
            let functions = rewrite::users_functions(query.cast());
            let entry = pointers::<pg_sys::RangeTblEntry>((*query).rtable)[0];
            let written = std::mem::replace(&mut (*entry).securityQuals, null_mut());
            let expanded = compat::expand_virtual_columns(written.cast(), table.raw(), 1);
            let branches = split_all(pointers(expanded.cast()), Ors::OfQuestions);
            Some((query, Vec::from_iter(branches.into_iter().map(|it| Branch::of(it))), functions))
        })?;
        let dependencies = Dependencies::on_functions(functions);
        Some(Self { table: table.clone(), query, branches, dependencies, _memory: memory })
    }

    pub fn table(&self) -> &Relation {
        &self.table
    }

    pub fn all(&self) -> &[Branch] {
        &self.branches
    }

    /// Only planning a part shows the tables that it reads.
    pub fn dependencies(&self) -> &Dependencies {
        &self.dependencies
    }

    pub fn whole(&self, branch: usize) -> Rule<'_> {
        Rule::Part(Part { of: self, terms: &self.branches[branch].terms })
    }

    pub fn conditions(&self, branch: usize) -> Rule<'_> {
        Rule::Part(Part { of: self, terms: &self.branches[branch].conditions })
    }

    pub fn question(&self, branch: usize) -> Rule<'_> {
        Rule::Part(Part { of: self, terms: &self.branches[branch].question })
    }

    /// A branch's conditions as SQL that depends on no setting, oid or column's name. Each column is a
    /// parameter, with the number that `numbers` gives it, or else its own.
    pub fn text_of_conditions(&self, branch: usize, numbers: &[(AttNum, i32)]) -> String {
        let conditions = &self.branches[branch].conditions;
        if conditions.is_empty() {
            return String::new();
        }
        let (the_table, levels_up) = (1, 0);
        let (qualifies_columns, shows_implicit_casts) = (false, false);
        // SAFETY: conditions have no subquery, and the callback gets the slice that it expects.
        let deparse = || unsafe {
            let numbered = pg_sys::replace_rte_variables(
                pg_sys::make_ands_explicit(copy_of_all(conditions)).cast(),
                the_table,
                levels_up,
                Some(to_parameter),
                (&raw const numbers).cast_mut().cast(),
                null_mut(),
            );
            let context = pg_sys::deparse_context_for(c"row".as_ptr(), self.table.id());
            let sql = pg_sys::deparse_expression(
                numbered,
                context,
                qualifies_columns,
                shows_implicit_casts,
            );
            encoding::string(sql)
        };
        MemoryContext::new().enter(|| with_fixed(Fixed::StylesAndLocale, deparse))
    }
}

impl Part<'_> {
    /// `SELECT FROM ONLY table` under these terms, in the current memory context.
    pub(super) fn query_on(self, table: &Relation) -> *mut Query {
        assert!(table.id() == self.of.table.id(), "the branch is of another table");
        // SAFETY: the query has one table, and the terms are parts of its policies.
        unsafe {
            let query = tree::copy(self.of.query);
            let terms = copy_of_all(self.terms);
            (*pointers::<pg_sys::RangeTblEntry>((*query).rtable)[0]).securityQuals = terms;
            (*query).hasSubLinks = pg_sys::checkExprHasSubLink(terms.cast());
            query
        }
    }
}

impl Branch {
    /// # Safety
    /// `terms` are parts of a policy, outside its subqueries.
    unsafe fn of(terms: Vec<*mut Node>) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let (conditions, question): (Vec<_>, Vec<_>) =
                terms.iter().partition(|&&term| reads_only_the_row(term));
            let mut reading = question.clone();
            reading.retain(|&term| pg_sys::contain_vars_of_level(term, 0));
            Self {
                arguments: columns_by_rank(&reading),
                read_by_conditions: columns_by_rank(&conditions),
                is_call: matches!(reading[..], [term] if is_a(term, NodeTag::T_FuncExpr)),
                terms,
                conditions,
                question,
            }
        }
    }

    pub fn has_conditions(&self) -> bool {
        !self.conditions.is_empty()
    }

    pub fn has_question(&self) -> bool {
        !self.question.is_empty()
    }
}

impl Relation {
    /// For each branch of each role's SELECT policies, the columns by which it chooses rows, the best
    /// first. Those with a question come first. There are none while row security is off.
    pub fn choosing_columns(&self) -> Vec<Vec<AttNum>> {
        let (mut by_question, mut by_conditions) = (Vec::new(), Vec::new());
        // SAFETY: the descriptor is null or lists policies. They are copied before any catalog lookup
        // can have it rebuilt.
        MemoryContext::new().enter(|| unsafe {
            let Some(security) = self.data().rd_rsdesc.as_ref() else { return };
            let mut policies = Vec::new();
            for policy in pointers(security.policies) {
                let pg_sys::RowSecurityPolicy { polcmd, qual, permissive, .. } = *policy;
                if matches!(polcmd as u8, b'*' | pg_sys::ACL_SELECT_CHR) && !qual.is_null() {
                    policies.push((tree::copy(qual.cast::<Node>()), permissive));
                }
            }
            // The descriptor has them in the reverse order of their names.
            for (condition, is_permissive) in policies.into_iter().rev() {
                for terms in
                    split(compat::expand_virtual_columns(condition, self.raw(), 1), Ors::All)
                {
                    let Branch { arguments, mut conditions, .. } = Branch::of(terms);
                    if !arguments.is_empty() {
                        by_question.push(arguments);
                    } else if is_permissive {
                        conditions.retain(|&term| rank(term) < Rank::Open);
                        by_conditions.push(columns_by_rank(&conditions));
                    }
                }
            }
        });
        by_question.extend(by_conditions);
        by_question
    }
}

/// # Safety
/// Each of `terms` is a node.
unsafe fn copy_of_all(terms: &[*mut Node]) -> *mut pg_sys::List {
    // SAFETY: the caller's promise.
    let add = |list, &term| unsafe { pg_sys::lappend(list, tree::copy::<Node>(term).cast()) };
    terms.iter().fold(null_mut(), add)
}

/// Which `OR`s are split.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ors {
    All,
    /// One that reads only the row stays a single condition.
    OfQuestions,
}

/// The branches of a condition, each as the terms that must all be true.
///
/// # Safety
/// `condition` is part of a policy, outside its subqueries.
unsafe fn split(condition: *mut Node, ors: Ors) -> Vec<Vec<*mut Node>> {
    check_stack_depth();
    // SAFETY: the caller's promise. The node is cast by its tag.
    unsafe {
        if is_a(condition, NodeTag::T_Const) {
            let constant = &*condition.cast::<pg_sys::Const>();
            let is_true = !constant.constisnull && constant.constvalue.value() != 0;
            return if is_true { vec![Vec::new()] } else { Vec::new() };
        }
        if is_a(condition, NodeTag::T_BoolExpr) {
            let junction = &*condition.cast::<pg_sys::BoolExpr>();
            if junction.boolop == BoolExprType::AND_EXPR {
                return split_all(pointers(junction.args), ors);
            }
            if junction.boolop == BoolExprType::OR_EXPR {
                let parts = pointers(junction.args).into_iter();
                let branches = Vec::from_iter(parts.flat_map(|part| split(part, ors)));
                if branches.iter().any(Vec::is_empty) {
                    return vec![Vec::new()];
                }
                if (ors == Ors::All || !reads_only_the_row(condition))
                    && branches.len() <= MAX_BRANCHES
                {
                    return branches;
                }
            }
        }
    }
    vec![vec![condition]]
}

/// The branches of an `AND`.
///
/// # Safety
/// As for [`split`].
unsafe fn split_all(conditions: Vec<*mut Node>, ors: Ors) -> Vec<Vec<*mut Node>> {
    let mut branches = vec![Vec::new()];
    for condition in conditions {
        // SAFETY: the caller's promise.
        let mut own = unsafe { split(condition, ors) };
        if own.len() * branches.len() > MAX_BRANCHES {
            own = vec![vec![condition]];
        }
        let mut product = Vec::new();
        for earlier in &branches {
            product.extend(own.iter().map(|terms| [&earlier[..], terms].concat()));
        }
        branches = product;
    }
    branches
}

/// # Safety
/// As for [`split`].
unsafe fn reads_only_the_row(term: *mut Node) -> bool {
    // SAFETY: the caller's promise. All three only read the tree and the catalogs.
    unsafe {
        !pg_sys::contain_subplans(term)
            && !pg_sys::contain_mutable_functions(term)
            && rewrite::users_functions(term).is_empty()
    }
}

/// How many of a column's values a term is likely to pass, by its form alone.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    One,
    Some,
    Open,
}

/// # Safety
/// As for [`split`].
unsafe fn rank(term: *mut Node) -> Rank {
    // SAFETY: the caller's promise. The node is cast by its tag, and each of these has an operand.
    unsafe {
        match (*term).type_ {
            NodeTag::T_OpExpr => {
                let call = &*term.cast::<pg_sys::OpExpr>();
                let left_type = pg_sys::exprType(pointers::<Node>(call.args)[0]);
                if pg_sys::op_mergejoinable(call.opno, left_type) { Rank::One } else { Rank::Open }
            }
            NodeTag::T_BoolExpr => {
                let junction = &*term.cast::<pg_sys::BoolExpr>();
                let is_flag = is_a(pointers(junction.args)[0], NodeTag::T_Var);
                let is_negation = junction.boolop == BoolExprType::NOT_EXPR;
                if is_negation && !is_flag { Rank::Open } else { Rank::Some }
            }
            _ => Rank::Some,
        }
    }
}

/// # Safety
/// As for [`split`].
unsafe fn columns_by_rank(terms: &[*mut Node]) -> Vec<AttNum> {
    let mut terms = terms.to_vec();
    let mut columns = Vec::new();
    // SAFETY: the caller's promise. The list holds variables only.
    unsafe {
        terms.sort_by_cached_key(|&term| rank(term));
        for term in terms {
            for variable in pointers::<pg_sys::Var>(pg_sys::pull_vars_of_level(term, 0)) {
                if !columns.contains(&(*variable).varattno) {
                    columns.push((*variable).varattno);
                }
            }
        }
    }
    columns
}

/// # Safety
/// It is the callback of [`Branches::text_of_conditions`].
unsafe extern "C-unwind" fn to_parameter(
    variable: *mut pg_sys::Var,
    context: *mut pg_sys::replace_rte_variables_context,
) -> *mut Node {
    // SAFETY: the argument points to the slice. The node is zeroed.
    unsafe {
        pgrx_extern_c_guard(|| {
            let numbers = *(*context).callback_arg.cast::<&[(AttNum, i32)]>();
            let column = (*variable).varattno;
            let number = numbers.iter().find(|(it, _)| *it == column);
            let parameter = new_node::<pg_sys::Param>(NodeTag::T_Param);
            (*parameter).paramkind = pg_sys::ParamKind::PARAM_EXTERN;
            (*parameter).paramid = number.map_or(column.into(), |&(_, number)| number);
            (*parameter).paramtype = (*variable).vartype;
            (*parameter).paramtypmod = (*variable).vartypmod;
            (*parameter).paramcollid = Oid::INVALID;
            parameter.cast()
        })
    }
}
