//! A condition on a table's rows that is kept inside a policy which decides nothing.
//!
//! A policy is the one object of a table that can hold subqueries. So PostgreSQL follows renames in
//! the condition, guards what it depends on, and dumps it. The policy's expression is
//! `true OR (condition) OR a IS NULL OR b IS NULL ...`, which also holds a list of columns.

use std::ffi::{CStr, CString};

use pgrx::pg_sys::{self, Node, NodeTag};

use crate::catalogs::lookup::quote;
use crate::catalogs::relation::{AttNum, Lock, Relation};
use crate::query::when_clause::parse_one_expression;
use crate::runtime::memory::MemoryContext;
use crate::storage::scan::{Compare, IndexScan};
use crate::storage::snapshot::ScanSnapshot;
use crate::values::datum::TypedDatum;
use crate::values::encoding;
use crate::{missing, pointers};

const NAME: AttNum = 2;
const USING: AttNum = 7;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredCondition {
    /// The policy's expression, as the catalog has it.
    tree: CString,
    /// The columns that the condition reads. Zero stands for the whole row.
    pub reads: Vec<AttNum>,
    pub listed: Vec<AttNum>,
}

impl StoredCondition {
    /// The command that stores it. `None` if `condition` is more than one expression.
    pub fn sql(table: &Relation, name: &str, condition: &str, listed: &[String]) -> Option<String> {
        MemoryContext::new().enter(|| parse_one_expression(&encoding::c_string(condition)))?;
        let list: String = listed.iter().map(|it| format!(" OR {} IS NULL", quote(it))).collect();
        // It is for a role that hardly anybody has, so that no statement even takes it apart. The
        // line break ends a comment.
        Some(format!(
            "CREATE POLICY {} ON {} AS RESTRICTIVE FOR DELETE TO pg_checkpoint \
             USING (true OR ({condition}\n){list})",
            quote(name),
            table.qualified_name()
        ))
    }

    /// `None` if the table, which must be locked, has no such policy in that form.
    pub fn find(table: &Relation, name: &str) -> Option<Self> {
        let name = encoding::c_string(name);
        let memory = MemoryContext::new();
        let policies = Relation::open(missing::PG_POLICY, Lock::AccessShare);
        let by_table = [(0, Compare::Equal)];
        let mut scan = IndexScan::new(
            &policies,
            missing::PG_POLICY_POLRELID_POLNAME_INDEX.into(),
            ScanSnapshot::Latest,
            &by_table,
        );
        scan.seek(&[TypedDatum::from_oid(table.id())]);
        while let Some(row) = scan.next_row() {
            let found = row.get(NAME).expect_type(pg_sys::NAMEOID)?;
            // SAFETY: a name ends in a NUL.
            if unsafe { CStr::from_ptr(found.cast_mut_ptr()) } == name.as_c_str() {
                let tree = row.get(USING).expect_type(pg_sys::PG_NODE_TREEOID)?;
                // SAFETY: a tree is stored as text, and this one is the catalog's.
                return memory.enter(|| unsafe {
                    let tree = pg_sys::text_to_cstring(tree.cast_mut_ptr());
                    Self::of_tree(CStr::from_ptr(tree).to_owned())
                });
            }
        }
        None
    }

    /// # Safety
    /// `tree` is a policy's expression. This allocates in the current memory context.
    unsafe fn of_tree(tree: CString) -> Option<Self> {
        // SAFETY: the caller's promise. The list holds variables only.
        unsafe {
            let columns_in = |node: *mut Node| {
                let variables = pointers::<pg_sys::Var>(pg_sys::pull_vars_of_level(node, 0));
                variables.into_iter().map(|variable| (*variable).varattno)
            };
            let [_, condition, ref list @ ..] = terms_of(&tree)[..] else { return None };
            let reads = columns_in(condition).collect();
            let listed = list.iter().flat_map(|&term| columns_in(term)).collect();
            Some(Self { tree, reads, listed })
        }
    }

    /// The condition, in the current memory context.
    ///
    /// # Safety
    /// The table has not been altered since this was found.
    pub(super) unsafe fn tree(&self) -> *mut Node {
        // SAFETY: `of_tree` has seen its form.
        unsafe { terms_of(&self.tree)[1] }
    }
}

/// The terms of an `OR`, and none for anything else.
///
/// # Safety
/// `tree` is an expression that PostgreSQL has printed.
unsafe fn terms_of(tree: &CStr) -> Vec<*mut Node> {
    // SAFETY: the caller's promise. The node is cast by its tag.
    unsafe {
        let node = pg_sys::stringToNode(tree.as_ptr()).cast::<Node>();
        if !pgrx::is_a(node, NodeTag::T_BoolExpr) {
            return Vec::new();
        }
        let junction = &*node.cast::<pg_sys::BoolExpr>();
        if junction.boolop == pg_sys::BoolExprType::OR_EXPR {
            pointers(junction.args)
        } else {
            Vec::new()
        }
    }
}
