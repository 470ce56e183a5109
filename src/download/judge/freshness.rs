//! Makes sure that a read judges rows by the definitions that held for its snapshot.
//!
//! A migration changes policies, functions and rows together. A read that mixed the two sides of one
//! could show a row that neither side shows, or pass over one that both do. Two signs tell of that:
//! the read has waited for a lock, and so perhaps for a migration of any kind; or the catalogs differ
//! from what its snapshot sees.

use cloudsync_error::{Error, Result};
use cloudsync_pg::policy::Dependencies;
use cloudsync_pg::{LockWaits, Relation, Snapshot, invalidation, lookup, xact};

/// Why a read cannot go on under its snapshot.
pub enum Halt {
    /// A migration has committed since the snapshot was taken. A newer one may do.
    StaleSnapshot,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub struct Freshness<'s> {
    snapshot: &'s Snapshot,
    waits: LockWaits,
    has_run_policies: bool,
    has_run_functions: bool,
}

fn changed_during_checks() -> Error {
    Error::retry("what the policies depend on has changed while they were being checked")
}

impl<'s> Freshness<'s> {
    pub fn new(snapshot: &'s Snapshot) -> Self {
        let waits = LockWaits::from_now();
        Self { snapshot, waits, has_run_policies: false, has_run_functions: false }
    }

    /// Fails if a policy's function may have waited. The rows that it has judged have been passed,
    /// so it is too late to go on under a new snapshot. Call it before taking a table's locks.
    pub fn check_waits_in_functions(&mut self) -> Result<()> {
        if self.waits.any_new() && self.has_run_functions {
            return Err(changed_during_checks());
        }
        Ok(())
    }

    /// For a read that goes on after other work of the same backend, whose waits say nothing about it.
    pub fn resume(&mut self) {
        self.waits = LockWaits::from_now();
    }

    /// Whether there has been a wait for a table's locks, or for those of its policies.
    pub fn has_waited(&mut self) -> bool {
        self.waits.any_new()
    }

    /// Whether the snapshot is too old for a table that has been locked, and whose policies have
    /// been planned. None of its rows has been judged yet.
    pub fn is_too_old_for(&mut self, root: &Relation, policies: Option<&Dependencies>) -> bool {
        self.has_waited() || self.has_changed(root, policies)
    }

    /// The same, but it leaves asking about waits to the caller.
    pub fn has_changed(&mut self, root: &Relation, policies: Option<&Dependencies>) -> bool {
        let snapshot = self.snapshot;
        if snapshot.predates_definition_of(root.id()) || snapshot.predates_roles_or_names() {
            return true;
        }
        let Some(policies) = policies else { return false };
        if policies.relations.iter().any(|&id| snapshot.predates_definition_of(id))
            || policies.functions.iter().any(|&id| snapshot.disagrees_on_function(id))
            || (policies.calls_functions && snapshot.predates_any_code())
        {
            return true;
        }
        self.has_run_policies = true;
        self.has_run_functions |= policies.calls_functions;
        false
    }

    /// Fails if what no lock holds still has changed under the policies that have run. What their
    /// functions have read shows only now, by the locks that they have taken.
    pub fn check_at_end(&mut self) -> Result<()> {
        if !self.has_run_policies {
            return Ok(());
        }
        self.check_waits_in_functions()?;
        invalidation::catch_up();
        if self.snapshot.predates_roles_or_names()
            || (self.has_run_functions && self.is_too_old_for_functions())
        {
            return Err(changed_during_checks());
        }
        Ok(())
    }

    fn is_too_old_for_functions(&self) -> bool {
        if self.snapshot.predates_any_code() {
            return true;
        }
        // Listing the locks is costly, and seldom needed.
        !self.snapshot.is_newer_than_all_relations()
            && xact::locked_relations()
                .into_iter()
                .any(|id| lookup::is_users_relation(id) && self.snapshot.predates_definition_of(id))
    }
}
