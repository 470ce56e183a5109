//! Walks the terms of a table's policies for a set of scope values that covers all rows that pass.
//!
//! An `OR` is true only if one of its terms is, so it needs the values of them all. An `AND` is true
//! only if each of its terms is, so the values of any one will do.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use cloudsync_pg::policy::{Dependencies, Equality, Memo, Reading, Source, Term, Test, Written};
use cloudsync_pg::scalar::{Scalar, ScalarType};
use cloudsync_pg::{AttNum, MemoryContext, TypedDatum, check_stack_depth};

use super::{Reason, ScopeColumn, ScopeHasher};

/// A source may repeat its values. It is given up after this many rows, and some more per value.
const BASE_ROWS: usize = 1000;
const ROWS_PER_VALUE: usize = 10;

/// The planner's cost up to which a query is run that the policy itself would not run. The base is
/// about that of scanning 50,000 rows, and each change of the budget allows for a lookup or two by index.
const BASE_COST: f64 = 1000.0;
const COST_PER_CHANGE: f64 = 12.5;
const MAX_COST: f64 = 2_500_000.0;

/// The order in which the terms of an `AND` are tried. One that reads no column comes first, since
/// it leaves no row if it is false. A boolean or NULL comes late, since many rows share it.
const RANK_OF_NO_COLUMN: u64 = 0;
const RANK_OF_EXPRESSION: u64 = 1;
const RANK_OF_QUERY: u64 = 10;
const RANK_OF_FLAG: u64 = 1000;
const RANK_OF_PROPOSAL: u64 = 1_000_000;

pub(super) struct Search<'s> {
    pub scopes: &'s [ScopeColumn],
    /// Columns that count as scopes where `scopes` do not suffice.
    pub proposed: &'s [(AttNum, ScopeHasher)],
    pub memo: &'s Memo<'s>,
    pub max_values: usize,
    /// The planner's, for a query that does more than the policy would.
    pub max_cost: f64,
    /// Of all that has been computed so far.
    pub dependencies: Dependencies,
}

#[derive(Default)]
pub(super) struct Found {
    pub hashes: BTreeSet<(AttNum, u64)>,
    /// The columns that were needed, also those for which this user has no value.
    pub columns: BTreeSet<AttNum>,
}

pub(super) struct Obstacle<'a> {
    pub reason: Reason,
    pub term: Option<Written<'a>>,
}

impl<'s> Search<'s> {
    pub fn values_of<'a>(&mut self, term: &Term<'a>) -> Result<Found, Obstacle<'a>> {
        check_stack_depth();
        match term {
            Term::All(terms) => self.values_of_one(terms),
            Term::Any(terms) => self.values_of_each(terms),
            Term::Test(test, written) => self
                .values_of_test(test)
                .map_err(|reason| Obstacle { reason, term: Some(*written) }),
        }
    }

    /// Takes the first term of an `AND` that turns out to be confined.
    fn values_of_one<'a>(&mut self, terms: &[Term<'a>]) -> Result<Found, Obstacle<'a>> {
        let mut obstacle = Obstacle { reason: Reason::TrueOfAllRows, term: None };
        let mut ranked = Vec::new();
        for term in terms {
            match self.rank(term) {
                Ok(rank) => ranked.push((rank, term)),
                Err(other) => obstacle.replace_if_vague(other),
            }
        }
        ranked.sort_by_key(|&(rank, _)| rank);
        for (_, term) in ranked {
            match self.values_of(term) {
                Ok(found) => return Ok(found),
                Err(other) => obstacle.replace_if_vague(other),
            }
        }
        Err(obstacle)
    }

    /// Gathers the values of all terms of an `OR`. It computes none if one can never be confined,
    /// and no more once one has turned out not to be.
    fn values_of_each<'a>(&mut self, terms: &[Term<'a>]) -> Result<Found, Obstacle<'a>> {
        let mut ranked = Vec::new();
        for term in terms {
            ranked.push((self.rank(term)?, term));
        }
        ranked.sort_by_key(|&(rank, _)| rank);
        let mut all = Found::default();
        for (_, term) in ranked {
            let found = self.values_of(term)?;
            all.hashes.extend(found.hashes);
            all.columns.extend(found.columns);
            if all.hashes.len() > self.max_values {
                return Err(Obstacle { reason: Reason::TooManyValues, term: None });
            }
        }
        Ok(all)
    }

    /// How early a term is worth trying. It fails if that is no use, and computes nothing.
    fn rank<'a>(&self, term: &Term<'a>) -> Result<u64, Obstacle<'a>> {
        check_stack_depth();
        match term {
            Term::All(terms) => {
                let mut obstacle = Obstacle { reason: Reason::TrueOfAllRows, term: None };
                let mut ranks = Vec::new();
                for term in terms {
                    match self.rank(term) {
                        Ok(rank) => ranks.push(rank),
                        Err(other) => obstacle.replace_if_vague(other),
                    }
                }
                ranks.into_iter().min().ok_or(obstacle)
            }
            Term::Any(terms) => terms.iter().map(|term| self.rank(term)).sum(),
            Term::Test(test, written) => {
                self.rank_test(test).map_err(|reason| Obstacle { reason, term: Some(*written) })
            }
        }
    }

    fn rank_test(&self, test: &Test) -> Result<u64, Reason> {
        let (column, rank) = match test {
            Test::ReadsNoColumn(_) => return Ok(RANK_OF_NO_COLUMN),
            Test::Equals(equality) => {
                self.hasher_for(equality)?;
                let needs_plan = equality.values.needs_plan();
                (equality.column, if needs_plan { RANK_OF_QUERY } else { RANK_OF_EXPRESSION })
            }
            Test::IsNull(column) | Test::IsBool(column, _) => {
                self.hasher_of(*column)?;
                (*column, RANK_OF_FLAG)
            }
            Test::Unrepeatable => return Err(Reason::Unrepeatable),
            Test::Other => return Err(Reason::UnknownTerm),
        };
        Ok(if self.proposal_for(column).is_some() { rank + RANK_OF_PROPOSAL } else { rank })
    }

    fn proposal_for(&self, column: AttNum) -> Option<&'s ScopeHasher> {
        let (_, hasher) = self.proposed.iter().find(|(number, _)| *number == column)?;
        Some(hasher)
    }

    fn hasher_of(&self, column: AttNum) -> Result<&'s ScopeHasher, Reason> {
        if let Some(hasher) = self.proposal_for(column) {
            return Ok(hasher);
        }
        match self.scopes.iter().find(|scope| scope.number == column) {
            Some(scope) if scope.hasher.is_outdated() => Err(Reason::Outdated),
            Some(scope) => Ok(&scope.hasher),
            None => Err(Reason::NoScope),
        }
    }

    fn hasher_for(&self, equality: &Equality) -> Result<&'s ScopeHasher, Reason> {
        let hasher = self.hasher_of(equality.column)?;
        if hasher.agrees_with(equality) { Ok(hasher) } else { Err(Reason::OtherEquality) }
    }

    fn values_of_test(&mut self, test: &Test) -> Result<Found, Reason> {
        let (column, hashes) = match test {
            Test::ReadsNoColumn(source) => {
                self.read(*source, Reason::TrueOfAllRows, is_true)?;
                return Ok(Found::default());
            }
            Test::Equals(equality) => (equality.column, self.hashes_equal_to(equality)?),
            Test::IsNull(column) => {
                self.hasher_of(*column)?;
                (*column, BTreeSet::from([ScopeHasher::NULL]))
            }
            Test::IsBool(column, value) => {
                let hash = self
                    .hasher_of(*column)?
                    .hash(TypedDatum::from_bool(*value), &MemoryContext::new());
                (*column, BTreeSet::from([hash]))
            }
            Test::Unrepeatable => return Err(Reason::Unrepeatable),
            Test::Other => return Err(Reason::UnknownTerm),
        };
        if hashes.len() > self.max_values {
            return Err(Reason::TooManyValues);
        }
        let hashes = hashes.into_iter().map(|hash| (column, hash)).collect();
        Ok(Found { hashes, columns: BTreeSet::from([column]) })
    }

    fn hashes_equal_to(&mut self, equality: &Equality) -> Result<BTreeSet<u64>, Reason> {
        let hasher = self.hasher_for(equality)?;
        let max_values = self.max_values;
        let mut hashes = BTreeSet::new();
        let mut memory = MemoryContext::new();
        self.read(equality.values, Reason::TooManyValues, |value| {
            // Nothing is equal to NULL.
            if !value.is_null() {
                memory.reset();
                hashes.insert(hasher.hash_as(equality.value_type, value, &memory));
            }
            hashes.len() > max_values
        })?;
        if hasher.fingerprint().is_some() && !hashes.is_empty() {
            hashes.insert(ScopeHasher::UNKNOWN);
        }
        Ok(hashes)
    }

    /// Reads a source to its end. It fails with `reason` at a value for which `stops` is true.
    fn read(
        &mut self,
        source: Source,
        reason: Reason,
        mut stops: impl FnMut(TypedDatum) -> bool,
    ) -> Result<(), Reason> {
        let max_rows = self.max_values.saturating_mul(ROWS_PER_VALUE).saturating_add(BASE_ROWS);
        let mut rows = 0;
        let mut visit = |value: TypedDatum| {
            rows += 1;
            if rows > max_rows || stops(value) {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        };
        match source.read(self.memo, self.max_cost, &mut self.dependencies, &mut visit) {
            Reading::Whole => Ok(()),
            Reading::Stopped if rows <= max_rows => Err(reason),
            Reading::Stopped | Reading::TooCostly => Err(Reason::TooCostly),
            Reading::Failed => Err(Reason::FailedInFunction),
        }
    }
}

pub fn max_cost_for(budget: u64) -> f64 {
    MAX_COST.min(BASE_COST + COST_PER_CHANGE * budget as f64)
}

/// The value of a condition may be of a domain over `boolean`.
pub fn is_true(value: TypedDatum) -> bool {
    if value.is_null() {
        return false;
    }
    let memory = MemoryContext::new();
    let read = ScalarType::of(value.type_id()).and_then(|boolean| boolean.read(value, &memory));
    !matches!(read, Some(Scalar::Bool(false)))
}

impl Obstacle<'_> {
    /// Of the obstacles in an `AND`, the one to report is that of the term which came closest.
    fn replace_if_vague(&mut self, other: Self) {
        let closeness = |obstacle: &Self| match obstacle.reason {
            Reason::TrueOfAllRows => 0,
            Reason::UnknownTerm => 1,
            _ => 2,
        };
        if closeness(&other) >= closeness(self) {
            *self = other;
        }
    }
}
