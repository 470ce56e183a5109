//! Hands a query's bounds on `db_version` to `cloudsync_changes_select`, so that the view
//! `cloudsync_changes` scans only that range.
//!
//! The conditions stay in the plan, so a bound that is missed or too wide costs only time. Like an
//! index condition, a bound is evaluated once, before any row is read.

use cloudsync_pg::AttNum;
use cloudsync_pg::expression::{Expression, Operation, Shape};
use cloudsync_pg::operator::Comparison;
use cloudsync_pg::planner_support::{Bigint, PlannedCall};

/// Where the function's declaration has what the bounds are about, each counted from 0.
#[derive(Clone, Copy)]
pub struct VersionColumns {
    pub db_version_column: usize,
    /// The function returns the versions above this argument...
    pub min_argument: usize,
    /// ...up to and including this one, for which both NULL and zero mean that there is no end.
    pub until_argument: usize,
}

/// Narrows the call's range of versions to what the query's conditions allow.
pub fn narrow_range(call: &PlannedCall, columns: VersionColumns) {
    let mut min = call.bigint_argument(columns.min_argument);
    let mut until = call.bigint_argument(columns.until_argument);
    // An end that the caller gave may turn out to be zero, and LEAST would then choose "no end".
    let may_set_end = matches!(until.expression().shape(), Shape::Const { is_null: true });

    let version = columns.db_version_column as AttNum + 1;
    for condition in call.conditions() {
        let Some(bounds) = Bounds::of(call, condition, version) else { continue };
        if let Some(after) = bounds.after {
            min = min.greatest(after);
        }
        if may_set_end && let Some(through) = bounds.through {
            // An end of zero would mean none, so the lowest that can be asked for is 1.
            until = until.least(through.greatest(call.constant(1)));
        }
    }
    call.set_bigint_argument(columns.min_argument, min);
    call.set_bigint_argument(columns.until_argument, until);
}

/// What one condition says: that `after < db_version <= through`.
struct Bounds<'a> {
    after: Option<Bigint<'a>>,
    through: Option<Bigint<'a>>,
}

impl<'a> Bounds<'a> {
    fn of(call: &PlannedCall<'a>, condition: Expression<'a>, version: AttNum) -> Option<Self> {
        let (comparison, value) = comparison_with_column(condition, version)?;
        // The condition evaluates the value again for each row, and must get the same answer.
        if value.is_volatile() {
            return None;
        }
        let value = call.to_bigint(value)?;
        // This is never below zero, so the subtraction cannot overflow.
        let previous = || value.greatest(call.constant(1)).minus(call.constant(1));
        Some(match comparison {
            Comparison::Greater => Self { after: Some(value), through: None },
            Comparison::GreaterOrEqual => Self { after: Some(previous()), through: None },
            Comparison::Equal => Self { after: Some(previous()), through: Some(value) },
            Comparison::LessOrEqual => Self { after: None, through: Some(value) },
            Comparison::Less => Self { after: None, through: Some(previous()) },
        })
    }
}

/// Reads a condition as `column <comparison> value`, whichever way round it is written.
fn comparison_with_column(
    condition: Expression<'_>,
    column: AttNum,
) -> Option<(Comparison, Expression<'_>)> {
    let Shape::OpExpr(Operation { operator, left, right, .. }) = condition.shape() else {
        return None;
    };
    let is_column =
        |operand: Expression| matches!(operand.shape(), Shape::Var(it) if it.column == column);
    if is_column(left) {
        Some((operator.integer_comparison()?, right))
    } else if is_column(right) {
        Some((operator.commutator()?.integer_comparison()?, left))
    } else {
        None
    }
}
