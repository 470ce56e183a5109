//! Computes the scope values under which all rows that the current user may see are bucketed.

use cloudsync_error::{Error, Result, SqlState};
use cloudsync_pg::policy::{Dependencies, Memo, Rule, Term};
use cloudsync_pg::{MemoryContext, Relation, report};

use super::ScopeColumn;
use super::search::{Search, max_cost_for};
use crate::catalog::Slot;

pub enum Confinement {
    /// Every row that passes the policies has one of these hashes in that slot. They are sorted and
    /// distinct, and hold only if the snapshot is not too old for the dependencies.
    Values(Vec<(Slot, u64)>, Dependencies),
    Unconfined(Reason),
}

/// Why policies are not confined.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Reason {
    #[error("no policy binds this role, so it reads the whole table")]
    NoPolicy,
    #[error("this term is true for this role, whatever the row")]
    TrueOfAllRows,
    #[error("this term does not tie a column of a suitable type to a set of values")]
    UnknownTerm,
    #[error("this term can give another answer each time that it is computed")]
    Unrepeatable,
    #[error("this term is about a column that cannot be a scope, or is none")]
    NoScope,
    #[error("this term compares in another way than its column's type and collation do")]
    OtherEquality,
    #[error("the locale, collation library or enum labels have changed since the scope was set")]
    Outdated,
    #[error("this term has too many values")]
    TooManyValues,
    #[error("listing the values of this term would cost too much, perhaps for want of an index")]
    TooCostly,
    #[error("computing the values failed inside this term's function")]
    FailedInFunction,
    #[error("computing the values failed: {0}")]
    Failed(Error),
}

/// Confines a rule on a locked table to at most `max_values` values, for a call with that budget.
/// `scopes` are those of the root's layout, and the caller checks privileges on the table.
///
/// It fails only if the transaction must: for a cancel, a time-out, a conflict or a lack of resources.
pub fn confine(
    root: &Relation,
    rule: Rule,
    scopes: &[ScopeColumn],
    memo: &Memo,
    (max_values, budget): (usize, u64),
) -> Result<Confinement> {
    let outcome = attempt(|| {
        let memory = MemoryContext::new();
        let Some((policies, dependencies)) = Term::of_rule(root, rule, memo, &memory) else {
            return Confinement::Unconfined(Reason::NoPolicy);
        };
        let max_cost = max_cost_for(budget);
        let mut search = Search { scopes, proposed: &[], memo, max_values, max_cost, dependencies };
        let found = match search.values_of(&policies) {
            Ok(found) => found,
            Err(obstacle) => return Confinement::Unconfined(obstacle.reason),
        };
        let mut values = Vec::new();
        for (column, hash) in found.hashes {
            let scope = scopes.iter().find(|scope| scope.number == column);
            values.push((scope.expect("only scopes are searched").slot, hash));
        }
        values.sort_unstable();
        Confinement::Values(values, search.dependencies)
    });
    Ok(outcome?.unwrap_or_else(Confinement::Unconfined))
}

/// Runs `work` so that its errors are only a reason. The policy may never have reached the part that
/// failed, and if it does, the reader gets that error from the policy.
pub fn attempt<T>(work: impl FnOnce() -> T) -> Result<Result<T, Reason>> {
    if !report::can_start_subtransaction() {
        let message = "errors cannot be caught during a parallel operation";
        let error = Error::new(SqlState::ERRCODE_INVALID_TRANSACTION_STATE, message);
        return Ok(Err(Reason::Failed(error)));
    }
    match report::subtransaction(|| Ok(work())) {
        Ok(result) => Ok(Ok(result)),
        Err(error) if error.cause().is_transient() => Err(error),
        Err(error) => Ok(Err(Reason::Failed(error))),
    }
}
