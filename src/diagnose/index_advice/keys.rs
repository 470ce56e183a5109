//! Reads from a plan's conditions which B-tree index could replace a sequential scan.
//!
//! A key is a column, or functions of that column alone. It never holds a constant: in the plan of
//! a policy's function, that could be a value from a hidden row, and the advice would show it.

use std::cmp::Reverse;

use cloudsync_pg::executor::plan::Plan;
use cloudsync_pg::expression::{Expression, Operation, Quantifier, Shape, Var, VarSource};
use cloudsync_pg::index_definition::{
    AccessMethod, ColumnExpression, IndexColumn, IndexDefinition, Indexed, collation_sql,
};
use cloudsync_pg::operator::{Operator, OperatorFamily};
use cloudsync_pg::{AttNum, MemoryContext, Oid, Relation};

/// An index does not pay for a filter that passes more than one row in this many...
const SELECTIVE_ONE_IN: f64 = 5.0;
/// ...unless it passes no more rows than this, as it does while the table is still small.
const FEW_ROWS: f64 = 100.0;

/// One column of an index that is wanted, with the comparison that it must serve.
pub(super) struct IndexKey<'a> {
    indexed: ColumnExpression<'a>,
    operator: Operator,
    collation: Oid,
}

/// Returns the keys that a scan's own filter looks up, or else those of the nearest join above it
/// that looks any up. `all_plans` are the nodes of the scan's query.
pub(super) fn of_scan<'a, 'q>(
    scan: Plan<'q>,
    table: &'a Relation,
    all_plans: &[Plan<'q>],
    memory: &'a MemoryContext,
) -> Vec<IndexKey<'a>> {
    let search = Search { scan, table, has_policies: table.applies_policies(), memory };
    if !passes_many_rows(scan, table) {
        let keys = search.keys_in(scan, scan.filter());
        if !keys.is_empty() {
            return keys;
        }
    }
    let mut lowest_first = all_plans.to_vec();
    lowest_first.sort_by_key(|plan| Reverse(plan.id()));
    for plan in lowest_first {
        let keys = search.keys_in(plan, plan.join_conditions());
        if !keys.is_empty() {
            return keys;
        }
    }
    Vec::new()
}

fn passes_many_rows(scan: Plan, table: &Relation) -> bool {
    let Some(all_rows) = table.estimated_rows() else { return false };
    scan.estimated_rows() > (all_rows / SELECTIVE_ONE_IN).max(FEW_ROWS)
}

/// The scan for which keys are sought.
struct Search<'a, 'q> {
    scan: Plan<'q>,
    table: &'a Relation,
    has_policies: bool,
    memory: &'a MemoryContext,
}

impl<'a, 'q> Search<'a, 'q> {
    /// The different keys that `conditions`, which are those of `plan`, look up in the scan.
    fn keys_in(&self, plan: Plan<'q>, conditions: Vec<Expression<'q>>) -> Vec<IndexKey<'a>> {
        let mut keys = Vec::<IndexKey>::new();
        for condition in conditions {
            // Only a leakproof condition may use an index ahead of the table's own policies.
            if self.has_policies && !condition.is_leakproof() {
                continue;
            }
            for equality in equalities(condition) {
                let Some(key) = self.key_for(plan, equality) else { continue };
                let expression = key.indexed.expression();
                if !keys.iter().any(|known| known.indexed.expression() == expression) {
                    keys.push(key);
                }
            }
        }
        keys
    }

    /// The key that the left side of an equality would be, if that side comes from the scan.
    fn key_for(&self, plan: Plan<'q>, equality: Operation<'q>) -> Option<IndexKey<'a>> {
        let Operation { operator, collation, left, right } = equality;
        let (source, column) = origin(plan, only_column(left)?)?;
        let is_user_column = column >= 1;
        if source != self.scan || !is_user_column {
            return None;
        }
        // An index cannot look up a value that comes from the very row that it is to find.
        if plan == self.scan && right.reads_columns() {
            return None;
        }
        // A cast that changes no byte may still change the comparison, as from citext to text. It
        // stays in the key only if the index would not serve the operator without it.
        for form in [left.unlabelled(), left] {
            if OperatorFamily::default_btree(form.type_id()).contains(operator) {
                let indexed = ColumnExpression::new(form, self.table, column, self.memory);
                return Some(IndexKey { indexed, operator, collation });
            }
        }
        None
    }
}

/// If the condition is an equality that an index can serve, this returns it once for each side that
/// may be the key, with that side on the left.
fn equalities(condition: Expression<'_>) -> Vec<Operation<'_>> {
    let forms = match condition.shape() {
        Shape::OpExpr(written) => {
            vec![written, Operation { left: written.right, right: written.left, ..written }]
        }
        Shape::ScalarArrayOpExpr(written, Quantifier::Any) => vec![written],
        _ => return Vec::new(),
    };
    let written = forms[0];
    if condition.is_volatile() || !written.operator.is_btree_equality(written.left.type_id()) {
        return Vec::new();
    }
    forms
}

/// Returns the column of an expression that could be a key, and `None` for any other expression.
fn only_column(expression: Expression) -> Option<Var> {
    if !expression.is_immutable() {
        return None;
    }
    let mut part = expression.unlabelled();
    loop {
        // An argument's COLLATE clause has become a label, which would not be printed.
        if part.collation() != part.unlabelled().collation() {
            return None;
        }
        part = match part.unlabelled().shape() {
            Shape::Var(variable) => return Some(variable),
            Shape::CoerceViaIo(argument) => argument,
            Shape::FuncExpr { arguments } if arguments.len() == 1 => arguments[0],
            _ => return None,
        };
    }
}

/// Follows a variable of `plan` down to the node that reads it, and returns that node with the
/// column's number there. It returns `None` if a node on the way computes the value.
fn origin(mut plan: Plan<'_>, mut variable: Var) -> Option<(Plan<'_>, AttNum)> {
    while variable.source != VarSource::Scan {
        let (child, output) = plan.input_column(variable)?;
        let Shape::Var(passed_on) = output.shape() else { return None };
        plan = child;
        variable = passed_on;
    }
    Some((plan, variable.column))
}

/// Whether an index starts with these keys, in any order. The planner has then passed it over, as
/// it does for a small table, and another index would not help.
pub(super) fn are_indexed(table: &Relation, keys: &[IndexKey], memory: &MemoryContext) -> bool {
    for index in table.indexes() {
        if index.is_valid && starts_with(&IndexDefinition::of(&index, memory), keys) {
            return true;
        }
    }
    false
}

fn starts_with(index: &IndexDefinition, keys: &[IndexKey]) -> bool {
    if index.method == AccessMethod::Other || index.is_partial {
        return false;
    }
    let Some(first_columns) = index.columns.get(..keys.len()) else { return false };
    first_columns.iter().all(|column| keys.iter().any(|key| key.is_served_by(column)))
}

impl IndexKey<'_> {
    fn is_served_by(&self, column: &IndexColumn) -> bool {
        if self.collation != column.collation || !column.family.contains(self.operator) {
            return false;
        }
        let wanted = self.indexed.expression().unlabelled();
        match (column.content, wanted.shape()) {
            (Indexed::Expression(stored), _) => stored.unlabelled() == wanted,
            (Indexed::Column(number), Shape::Var(variable)) => number == variable.column,
            (Indexed::Column(_), _) => false,
        }
    }

    /// The key as `CREATE INDEX` takes it.
    pub fn to_sql(&self) -> String {
        let expression = self.indexed.expression();
        let mut sql = self.indexed.to_sql();
        if !matches!(expression.shape(), Shape::Var(_)) {
            sql = format!("({sql})");
        }
        // `member = current_user` compares under "C", which a plain index does not serve.
        let own_collation = expression.unlabelled().collation();
        if self.collation != Oid::INVALID && self.collation != own_collation {
            sql += " COLLATE ";
            sql += &collation_sql(self.collation);
        }
        sql
    }
}
