//! Reads from a plan's conditions which B-tree index could replace a sequential scan.
//!
//! A key is a column, or functions of that column alone. It never holds a constant: in the plan of
//! a policy's function, that could be a value from a hidden row.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Node, NodeTag, Oid, Plan, PlanState, Var};

use crate::pg::relation::{AttNum, Lock, Relation};
use crate::pg::{encoding, pointers};

/// It lives in the memory context in which it was made.
pub(super) struct IndexKey {
    /// As an index would store it.
    expression: *mut Node,
    comparison: Comparison,
}

#[derive(Clone, Copy)]
struct Comparison {
    operator: Oid,
    collation: Oid,
}

/// An expression, without the casts that change nothing.
///
/// # Safety
/// `expression` is one.
unsafe fn unlabelled(mut expression: *mut Node) -> *mut Node {
    // SAFETY: the node is cast by its tag.
    unsafe {
        while (*expression).type_ == NodeTag::T_RelabelType {
            expression = (*expression.cast::<pg_sys::RelabelType>()).arg.cast();
        }
    }
    expression
}

/// The column of an expression that could be a key.
///
/// # Safety
/// `expression` is one.
unsafe fn only_column(mut expression: *mut Node) -> Option<*mut Var> {
    // SAFETY: each node is cast by its tag.
    unsafe {
        if pg_sys::contain_mutable_functions(expression) {
            return None;
        }
        expression = unlabelled(expression);
        loop {
            // An argument's COLLATE clause has become a label, which would not be printed.
            if pg_sys::exprCollation(expression) != pg_sys::exprCollation(unlabelled(expression)) {
                return None;
            }
            expression = unlabelled(expression);
            expression = match (*expression).type_ {
                NodeTag::T_Var => return Some(expression.cast()),
                NodeTag::T_CoerceViaIO => (*expression.cast::<pg_sys::CoerceViaIO>()).arg.cast(),
                NodeTag::T_FuncExpr => {
                    let arguments = pointers((*expression.cast::<pg_sys::FuncExpr>()).args);
                    let [only] = arguments[..] else { return None };
                    only
                }
                _ => return None,
            };
        }
    }
}

/// Follows a variable down to the plan node that reads it, and returns that with the column.
///
/// # Safety
/// `variable` is in an expression of `plan`.
unsafe fn origin(mut plan: *mut Plan, mut variable: *mut Var) -> Option<(*mut Plan, AttNum)> {
    // SAFETY: such a variable numbers an entry in the target list of one of the node's inputs.
    unsafe {
        loop {
            plan = match (*variable).varno {
                pg_sys::OUTER_VAR => (*plan).lefttree,
                pg_sys::INNER_VAR => (*plan).righttree,
                _ => return Some((plan, (*variable).varattno)),
            };
            let outputs = pointers::<pg_sys::TargetEntry>(plan.as_ref()?.targetlist);
            let output = (**outputs.get((*variable).varattno as usize - 1)?).expr.cast();
            variable = pgrx::is_a(output, NodeTag::T_Var).then_some(output.cast())?;
        }
    }
}

/// If the condition is an equality that an index can serve: each side that may be the key, with
/// the value that it must equal.
///
/// # Safety
/// `condition` is an expression.
unsafe fn equalities(condition: *mut Node) -> Vec<(*mut Node, *mut Node, Comparison)> {
    // SAFETY: the node is cast by its tag.
    unsafe {
        let (operator, arguments, collation, sides) = match (*condition).type_ {
            NodeTag::T_OpExpr => {
                let call = &*condition.cast::<pg_sys::OpExpr>();
                (call.opno, call.args, call.inputcollid, 2)
            }
            NodeTag::T_ScalarArrayOpExpr => {
                let call = &*condition.cast::<pg_sys::ScalarArrayOpExpr>();
                (call.opno, call.args, call.inputcollid, usize::from(call.useOr))
            }
            _ => return Vec::new(),
        };
        let [left, right] = pointers(arguments)[..] else { return Vec::new() };
        if pg_sys::contain_volatile_functions(condition)
            || !pg_sys::op_mergejoinable(operator, pg_sys::exprType(left))
        {
            return Vec::new();
        }
        let comparison = Comparison { operator, collation };
        [(left, right, comparison), (right, left, comparison)][..sides].to_vec()
    }
}

/// # Safety
/// `plan` is a plan node.
unsafe fn join_conditions(plan: *mut Plan) -> Vec<*mut Node> {
    // SAFETY: the node is cast by its tag.
    unsafe {
        pointers(match (*plan).type_ {
            NodeTag::T_HashJoin => (*plan.cast::<pg_sys::HashJoin>()).hashclauses,
            NodeTag::T_MergeJoin => (*plan.cast::<pg_sys::MergeJoin>()).mergeclauses,
            NodeTag::T_NestLoop => (*plan.cast::<pg_sys::Join>()).joinqual,
            _ => null_mut(),
        })
    }
}

/// Whether a default B-tree on the expression would serve the operator.
///
/// # Safety
/// `expression` is one.
unsafe fn has_index_for(expression: *mut Node, operator: Oid) -> bool {
    // SAFETY: catalog lookups. An entry of the type cache is never freed.
    unsafe {
        let wanted = pg_sys::TYPECACHE_BTREE_OPFAMILY as i32;
        pg_sys::op_in_opfamily(
            operator,
            (*pg_sys::lookup_type_cache(pg_sys::exprType(expression), wanted)).btree_opf,
        )
    }
}

/// The keys that `conditions`, which are those of `plan`, look up in `scan`.
///
/// # Safety
/// Both are nodes of one plan.
unsafe fn keys_in(conditions: Vec<*mut Node>, plan: *mut Plan, scan: *mut Plan) -> Vec<IndexKey> {
    let mut keys = Vec::<IndexKey>::new();
    // SAFETY: the caller's promise. Only a copy of the expression is changed.
    unsafe {
        for (side, value, comparison) in conditions.into_iter().flat_map(|one| equalities(one)) {
            let Some((source, column @ 1..)) = only_column(side).and_then(|own| origin(plan, own))
            else {
                continue;
            };
            if source != scan || (plan == scan && pg_sys::contain_var_clause(value)) {
                continue;
            }
            // A cast that changes no byte may still change the comparison, as from citext to text.
            let forms = [unlabelled(side), side];
            let Some(form) =
                forms.into_iter().find(|&form| has_index_for(form, comparison.operator))
            else {
                continue;
            };
            let expression = pg_sys::copyObjectImpl(form.cast()).cast();
            let variable = only_column(expression).expect("the copy has the same shape");
            let Var { vartype, vartypmod, varcollid, .. } = *variable;
            *variable = *pg_sys::makeVar(1, column, vartype, vartypmod, varcollid, 0);
            if !keys.iter().any(|key| pg_sys::equal(key.expression.cast(), expression.cast())) {
                keys.push(IndexKey { expression, comparison });
            }
        }
    }
    keys
}

/// What a scan's own filter looks up, or else what the first join above it does.
///
/// # Safety
/// `scan` reads `table`, and is one of `nodes`, which are all those of a query that has been started.
pub(super) unsafe fn of_scan(
    scan: *mut PlanState,
    table: &Relation,
    nodes: &[*mut PlanState],
) -> Vec<IndexKey> {
    // SAFETY: a state has its plan.
    unsafe {
        let (scan, has_policies) = ((*scan).plan, table.applies_policies());
        let passes_many =
            table.estimated_rows().is_some_and(|all| (*scan).plan_rows > (all / 5.0).max(100.0));
        let own = (!passes_many).then(|| (scan, pointers((*scan).qual)));
        let mut joins: Vec<_> = nodes.iter().map(|&node| (*node).plan).collect();
        joins.sort_by_key(|&plan| std::cmp::Reverse((*plan).plan_node_id));
        let keys = |(plan, mut conditions): (_, Vec<*mut Node>)| {
            // Only a leakproof condition may use an index ahead of the table's own policies.
            conditions
                .retain(|&condition| !(has_policies && pg_sys::contain_leaked_vars(condition)));
            keys_in(conditions, plan, scan)
        };
        let candidates =
            own.into_iter().chain(joins.into_iter().map(|plan| (plan, join_conditions(plan))));
        candidates.map(keys).find(|keys| !keys.is_empty()).unwrap_or_default()
    }
}

/// Whether an index starts with these keys, in any order. The planner has then passed it over, as
/// it does for a small table.
///
/// # Safety
/// The keys are those of a scan of that table, and still allocated.
pub(super) unsafe fn is_indexed(table: &Relation, keys: &[IndexKey]) -> bool {
    // SAFETY: each key column has a collation and a family, and an expression if it is zero.
    table.indexes().iter().filter(|index| index.is_valid).any(|index| unsafe {
        let open = Relation::open(index.id, Lock::Read);
        let mut expressions =
            pointers::<Node>(pg_sys::RelationGetIndexExpressions(open.0)).into_iter();
        let is_key = |(n, &column): (usize, &AttNum)| {
            let expression = if column == 0 { expressions.next() } else { None };
            keys.iter().any(|key| {
                let bare = unlabelled(key.expression);
                key.comparison.collation == *open.data().rd_indcollation.add(n)
                    && pg_sys::op_in_opfamily(
                        key.comparison.operator,
                        *open.data().rd_opfamily.add(n),
                    )
                    && match expression {
                        Some(stored) => pg_sys::equal(unlabelled(stored).cast(), bare.cast()),
                        None => {
                            (*bare).type_ == NodeTag::T_Var
                                && (*bare.cast::<Var>()).varattno == column
                        }
                    }
            })
        };
        [pg_sys::BTREE_AM_OID, pg_sys::HASH_AM_OID].contains(&open.class().relam)
            && pg_sys::RelationGetIndexPredicate(open.0).is_null()
            && index.columns.len() >= keys.len()
            && index.columns.iter().enumerate().take(keys.len()).all(is_key)
    })
}

impl IndexKey {
    /// As `CREATE INDEX` takes it.
    ///
    /// # Safety
    /// It is a key of a scan of that table, and still allocated.
    pub unsafe fn to_sql(&self, table: &Relation) -> String {
        // SAFETY: the expression's one variable is a column of the context's one table.
        unsafe {
            let context =
                pg_sys::deparse_context_for(table.class().relname.data.as_ptr(), table.id());
            let sql =
                encoding::string(pg_sys::deparse_expression(self.expression, context, false, true));
            let mut sql =
                if (*self.expression).type_ == NodeTag::T_Var { sql } else { format!("({sql})") };
            // `member = current_user` compares under "C", which a plain index does not serve.
            let collation = self.comparison.collation;
            if ![Oid::INVALID, pg_sys::exprCollation(unlabelled(self.expression))]
                .contains(&collation)
            {
                sql += " COLLATE ";
                sql += &encoding::string(pg_sys::generate_collation_name(collation));
            }
            sql
        }
    }
}
