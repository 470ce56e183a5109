//! Checks deferred constraints at the end of an upload, while a row that breaks one can still be refused.
//!
//! `SET CONSTRAINTS` is the only way to run those checks, and it runs all that the transaction has
//! pending for a constraint. So a constraint on which the caller has none is checked for good, and then
//! deferred again: the transaction's next upload does not repeat that. Any other is checked in a trial
//! that is rolled back, unless the caller has broken it already.

use std::collections::BTreeSet;

use cloudsync_error::{Error, Result};
use cloudsync_pg::{MemoryContext, Oid, TypedDatum, report, spi, xact};

use crate::typed::{query, records};
use crate::upload::error_context::ErrorContext;
use crate::upload::gather::rows::Upload;

records! {
    read struct Constraint {
        name: String,
        is_uploads_alone: bool,
    }
}

pub struct DeferredChecks {
    /// The tables that had checks pending before the upload.
    callers_tables: Vec<Oid>,
    broken_by_caller: BTreeSet<String>,
}

/// A check has failed.
pub struct Violation {
    pub error: Error,
    /// The names of the constraints that the upload answers for, or `ALL`.
    constraints: Vec<String>,
}

fn set_constraints(names: &[String], mode: &str) {
    if !names.is_empty() {
        spi::execute(&format!("SET CONSTRAINTS {} {mode}", names.join(", ")));
    }
}

fn try_checks(names: &[String]) -> Result<()> {
    report::trial(|| {
        set_constraints(names, "IMMEDIATE");
        Ok(())
    })
}

impl DeferredChecks {
    pub fn before_upload() -> Self {
        let callers_tables = xact::tables_with_deferred_checks();
        Self { callers_tables, broken_by_caller: BTreeSet::new() }
    }

    fn constraints_of(&self, upload: &Upload) -> Result<Vec<Constraint>> {
        let is_written = |id| upload.tables.iter().any(|(_, it)| it.table.leaves().contains(id));
        let pending = xact::tables_with_deferred_checks();
        let tables =
            pending.iter().filter(|&id| !self.callers_tables.contains(id) || is_written(id));
        let tables: Vec<_> = tables.copied().collect();
        if tables.is_empty() {
            return Ok(Vec::new());
        }
        let memory = MemoryContext::new();
        let arguments =
            [&tables, &self.callers_tables].map(|ids| TypedDatum::from_regclasses(ids, &memory));
        let mut constraints = query::all::<Constraint>(include_str!("deferred.sql"), &arguments)?;
        constraints.retain(|it| !self.broken_by_caller.contains(&it.name));
        Ok(constraints)
    }

    /// Runs the checks that the upload's writes have left. After a violation, those writes must be undone.
    pub fn run(&self, upload: &Upload, context: &ErrorContext) -> Result<Option<Violation>> {
        if xact::tables_with_deferred_checks().is_empty() {
            return Ok(None);
        }
        let (own, shared): (Vec<_>, Vec<_>) =
            self.constraints_of(upload)?.into_iter().partition(|it| it.is_uploads_alone);
        let [own, mut shared] =
            [own, shared].map(|them| them.into_iter().map(|it| it.name).collect::<Vec<_>>());
        if self.callers_tables.is_empty() {
            // This also takes in those of a schema that the role may not name.
            shared = vec!["ALL".to_owned()];
        }
        let settled = report::subtransaction(|| {
            set_constraints(&own, "IMMEDIATE");
            set_constraints(&own, "DEFERRED");
            Ok(())
        });
        match settled.and_then(|()| try_checks(&shared)) {
            Ok(()) => Ok(None),
            Err(error) if context.is_rows_own_fault(&error) => {
                let constraints =
                    if self.callers_tables.is_empty() { shared } else { [own, shared].concat() };
                Ok(Some(Violation { error, constraints }))
            }
            Err(error) => Err(error),
        }
    }

    /// With the upload undone, finds the constraints that fail without it, and leaves them to the
    /// caller's commit. Returns whether there were any.
    pub fn excuse_callers_own(
        &mut self,
        violation: &Violation,
        context: &ErrorContext,
    ) -> Result<bool> {
        let before = self.broken_by_caller.len();
        for name in violation.constraints.iter().filter(|_| !self.callers_tables.is_empty()) {
            match try_checks(std::slice::from_ref(name)) {
                Err(error) if context.is_rows_own_fault(&error) => {
                    _ = self.broken_by_caller.insert(name.clone())
                }
                outcome => outcome?,
            }
        }
        Ok(self.broken_by_caller.len() > before)
    }
}

impl Violation {
    /// Has each statement checked at its end, until the subtransaction is rolled back.
    pub fn stop_deferring(&self) {
        set_constraints(&self.constraints, "IMMEDIATE");
    }

    /// Whether what has been written breaks one of the constraints too.
    pub fn recurs(&self, context: &ErrorContext) -> Result<bool> {
        match try_checks(&self.constraints) {
            Err(error) if context.is_rows_own_fault(&error) => Ok(true),
            outcome => outcome.map(|()| false),
        }
    }
}
