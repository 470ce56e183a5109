//! Counts rows and bytes against their limits. This is for work that cannot end early with a
//! partial result, and so must be refused when it is over a limit.

use std::fmt;

use cloudsync_error::{Error, SqlState};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LimitKind {
    Rows,
    Bytes,
}

impl fmt::Display for LimitKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Rows => "rows",
            Self::Bytes => "bytes",
        })
    }
}

/// A limit, and the argument or setting that it came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    pub value: u64,
    pub source: &'static str,
}

impl Limit {
    /// The lowest of those that are set.
    pub fn lowest<const N: usize>(limits: [(Option<u64>, &'static str); N]) -> Option<Self> {
        limits.into_iter().filter_map(|(value, source)| Some(Self { value: value?, source })).min()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("query budget exceeded: {operator} needs more than {} {kind}", limit.value)]
pub struct BudgetExceeded {
    pub operator: &'static str,
    pub kind: LimitKind,
    pub limit: Limit,
    pub observed: u64,
}

impl From<BudgetExceeded> for Error {
    fn from(error: BudgetExceeded) -> Self {
        Self::new(SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, error.to_string())
            .detail(error.detail())
            .hint(format!("Ask for less at a time, or raise {}.", error.limit.source))
    }
}

impl BudgetExceeded {
    /// The error's detail, as JSON.
    pub fn detail(&self) -> String {
        let Self { operator, kind, limit: Limit { value, .. }, observed } = self;
        format!(
            r#"{{"operator": "{operator}", "limit_kind": "{kind}", "limit": {value}, "observed": {observed}}}"#
        )
    }
}

/// Counts what one operator takes against its limits.
#[derive(Debug, Clone)]
pub struct Accountant {
    operator: &'static str,
    max_rows: Option<Limit>,
    max_bytes: Option<Limit>,
    rows: u64,
    bytes: u64,
}

impl Accountant {
    pub fn new(operator: &'static str, max_rows: Option<Limit>, max_bytes: Option<Limit>) -> Self {
        Self { operator, max_rows, max_bytes, rows: 0, bytes: 0 }
    }

    /// Adds to the count. Call it before taking the memory, so that a refusal comes in time.
    #[inline]
    pub fn charge(&mut self, rows: u64, bytes: u64) -> Result<(), BudgetExceeded> {
        self.rows = self.rows.saturating_add(rows);
        self.bytes = self.bytes.saturating_add(bytes);
        self.check(self.rows, self.bytes)
    }

    /// Compares a total with the limits, for an operator that keeps its own count of what it holds.
    #[inline]
    pub fn check(&self, rows: u64, bytes: u64) -> Result<(), BudgetExceeded> {
        let check = |kind, limit: Option<Limit>, observed| match limit {
            Some(limit) if observed > limit.value => {
                Err(BudgetExceeded { operator: self.operator, kind, limit, observed })
            }
            _ => Ok(()),
        };
        check(LimitKind::Rows, self.max_rows, rows)?;
        check(LimitKind::Bytes, self.max_bytes, bytes)
    }
}
