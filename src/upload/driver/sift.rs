//! Applies all the rows of an upload that can be, and finds those that must be refused.
//!
//! Nearly always the first run takes them all. Otherwise rows go step by step, and a run is undone if
//! it shows that some row should have been left out from the start.

use std::collections::{BTreeMap, BTreeSet};

use cloudsync_crdt::is_alive;
use cloudsync_error::{Error, Result, SqlState};
use cloudsync_host as host;
use cloudsync_pg::report;
use cloudsync_wire::SENTINEL;

use super::blame;
use super::deferred::{DeferredChecks, Violation};
use super::races::Races;
use super::stepwise::{self, Failures};
use crate::device::rejected_rows::RefusalReason;
use crate::upload::error_context::{ErrorContext, Phase, may_be_about_a_row};
use crate::upload::gather::rows::{RowWrite, Upload};
use crate::upload::write::applier::{self, Batching};

/// Leaving rows out can make others fail. These keep the cost of following that linear.
const ROUNDS_UNTIL_ALL_DELETES_GO: usize = 3;
const ROUNDS_UNTIL_ALL_SUSPECTS_GO: usize = 5;
const MAX_ROUNDS: usize = 8;

/// By index into the upload's rows.
pub type Refused = BTreeMap<usize, RefusalReason>;

impl Failures for Refused {
    fn sets_aside(&self, error: &Error, context: &ErrorContext) -> bool {
        context.is_rows_own_fault(error)
    }

    fn clear(&mut self) {
        BTreeMap::clear(self);
    }

    fn note(&mut self, row: usize, error: Error, _: &ErrorContext) {
        self.insert(row, RefusalReason::from(&error));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    AtOnce(Batching),
    Stepwise,
}

/// How a run has ended.
enum Run {
    Kept(Refused),
    /// It was not wanted with these refusals.
    Undone(Refused),
    /// It passed with these refusals, but for a deferred constraint.
    BrokeDeferred(Refused, Violation),
}

struct Sieve<'a, 'p> {
    upload: &'a Upload<'p>,
    /// The rows that no run tries.
    left_out: Refused,
    races: Races,
    deferred: DeferredChecks,
    context: &'a mut ErrorContext,
}

/// `rows` are all of the upload's, in order. `refused_deletes` is a transaction of the device's in
/// which an earlier upload has had a delete refused.
pub fn apply_what_passes(
    upload: &Upload,
    rows: &[RowWrite],
    refused_deletes: Option<i64>,
    context: &mut ErrorContext,
) -> Result<Refused> {
    let left_out = upload.unfit_keys.clone();
    let mut sieve = Sieve {
        upload,
        left_out,
        races: Races::default(),
        deferred: DeferredChecks::before_upload(),
        context,
    };
    if let Some(version) = refused_deletes {
        sieve.leave_out_deletes(|its_version| (its_version == version).then(with_another_delete));
    }
    // A row whose key does not fit has never been here, so its delete has no companions.
    let mut binding = upload.unfit_keys.clone();
    binding.retain(|&row, _| {
        is_alive(upload.rows[row].cl)
            || upload.read_only_tables.contains_key(&upload.rows[row].table())
    });
    sieve.leave_out_with_companions(binding);
    let mut round = 1;
    loop {
        match sieve.best_run(rows)? {
            Run::Kept(mut refused) => {
                refused.append(&mut sieve.left_out);
                return Ok(refused);
            }
            Run::Undone(refused) => sieve.leave_out_refused_deletes(refused, round),
            Run::BrokeDeferred(_, violation)
                if sieve.deferred.excuse_callers_own(&violation, sieve.context)? =>
            {
                continue;
            }
            Run::BrokeDeferred(refused, violation) => {
                if round >= MAX_ROUNDS
                    || !sieve.leave_out_culprits(rows, &refused, &violation, round)?
                {
                    sieve.context.on_nothing();
                    return Err(violation.error);
                }
            }
        }
        round += 1;
    }
}

impl Sieve<'_, '_> {
    fn without_left_out(&self, steps: &[RowWrite]) -> Vec<RowWrite> {
        host::collect(steps.iter().copied().filter(|step| !self.left_out.contains_key(&step.row())))
    }

    /// The run that refuses the fewest rows.
    fn best_run(&mut self, all_rows: &[RowWrite]) -> Result<Run> {
        let rows = self.without_left_out(all_rows);
        match self.run(Way::AtOnce(Batching::Batched), &rows, |_| true) {
            Ok(Run::Kept(refused)) => return Ok(Run::Kept(refused)),
            Err(error) if !may_be_about_a_row(&error) => return Err(error),
            _ => {}
        }
        let edits = self.without_left_out(&self.upload.edits());
        let is_only_order = edits == rows;
        let by_rows =
            self.run(Way::Stepwise, &rows, |refused| is_only_order || refused.is_empty())?;
        let refused_by_rows = match by_rows {
            Run::Undone(refused) if !is_only_order => refused.len(),
            run => return Ok(run),
        };
        match self.run(Way::Stepwise, &edits, |refused| refused.len() < refused_by_rows)? {
            Run::Undone(refused) if refused.len() >= refused_by_rows => {
                self.run(Way::Stepwise, &rows, |_| true)
            }
            run => Ok(run),
        }
    }

    /// Keeps what it has done if `is_wanted`, if no delete has lost a companion, and if the deferred
    /// constraints hold.
    fn run(
        &mut self,
        mut way: Way,
        steps: &[RowWrite],
        is_wanted: impl Fn(&Refused) -> bool,
    ) -> Result<Run> {
        loop {
            let attempt = || {
                let refused = self.write(way, steps)?;
                self.context.on_nothing();
                if !is_wanted(&refused) || self.splits_deletes(&refused) {
                    return Ok(Run::Undone(refused));
                }
                Ok(match self.deferred.run(self.upload, self.context)? {
                    Some(violation) => Run::BrokeDeferred(refused, violation),
                    None => Run::Kept(refused),
                })
            };
            let outcome =
                report::subtransaction_kept_if(attempt, |run| matches!(run, Run::Kept(_)));
            let batching =
                if let Way::AtOnce(batching) = way { batching } else { Batching::RowByRow };
            match outcome {
                Ok(run) => return Ok(run),
                Err(error) if !self.races.should_retry(&error, self.context, batching)? => {
                    return Err(error);
                }
                _ if batching == Batching::Batched => way = Way::AtOnce(Batching::RowByRow),
                _ => {}
            }
        }
    }

    fn write(&mut self, way: Way, steps: &[RowWrite]) -> Result<Refused> {
        let mut refused = Refused::new();
        self.context.phase = Phase::Merging;
        if let Way::AtOnce(batching) = way {
            applier::with_applier(self.upload, batching, self.context, |statement| {
                statement(steps)
            })?;
            return Ok(refused);
        }
        stepwise::apply(
            self.upload,
            host::collect(steps.iter().copied()),
            &mut refused,
            self.context,
        )?;
        self.try_transactions_whole(&mut refused)?;
        Ok(refused)
    }

    /// Rows that need each other, as in a circle of foreign keys, pass only as one statement. So the
    /// refused rows of each of the device's transactions get one more try together.
    fn try_transactions_whole(&mut self, refused: &mut Refused) -> Result<()> {
        let mut by_version = BTreeMap::<i64, Vec<RowWrite>>::new();
        for &row in refused.keys() {
            let version = self.upload.last_change_of(row).db_version;
            host::push(by_version.entry(version).or_default(), self.upload.whole_row(row));
        }
        for steps in by_version.into_values().filter(|steps| steps.len() > 1) {
            let write = || {
                applier::with_applier(self.upload, Batching::RowByRow, self.context, |it| {
                    it(&steps)
                })
            };
            match report::subtransaction(write) {
                Ok(()) => steps.iter().for_each(|step| _ = refused.remove(&step.row())),
                Err(error) if self.context.is_rows_own_fault(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Leaves out the rows that break a deferred constraint, and returns whether there were any.
    fn leave_out_culprits(
        &mut self,
        rows: &[RowWrite],
        refused_anyway: &Refused,
        violation: &Violation,
        round: usize,
    ) -> Result<bool> {
        let before = self.left_out.len();
        for steps in [&self.upload.edits(), rows] {
            let steps = self.without_left_out(steps);
            let culprits = loop {
                let outcome = report::trial(|| {
                    violation.stop_deferring();
                    let mut suspects = self.write(Way::Stepwise, &steps)?;
                    suspects.retain(|row, _| !refused_anyway.contains_key(row));
                    let mut culprits = suspects.clone();
                    if round < ROUNDS_UNTIL_ALL_SUSPECTS_GO {
                        blame::clear_the_innocent(self.upload, &mut culprits, self.context)?;
                    }
                    Ok(if culprits.is_empty() { suspects } else { culprits })
                });
                match outcome {
                    Err(error)
                        if self.races.should_retry(&error, self.context, Batching::RowByRow)? => {}
                    outcome => break outcome?,
                }
            };
            self.leave_out_with_companions(culprits);
            if self.left_out.len() > before {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The device's transaction in which the row was deleted, if it was.
    fn deleted_in(&self, row: usize) -> Option<i64> {
        (!is_alive(self.upload.rows[row].cl)).then(|| self.upload.last_change_of(row).db_version)
    }

    /// The transaction whose deletes cannot stand if this row is refused. A device sends a change of
    /// key as a delete and a new row with a sentinel, which a first insert lacks.
    fn binds_deletes_in(&self, row: usize) -> Option<i64> {
        self.deleted_in(row).or_else(|| {
            let mut changes = self.upload.changes_of(row);
            Some(changes.find(|change| change.column == SENTINEL.as_bytes())?.db_version)
        })
    }

    /// Whether a transaction has both a refused delete and one that went through. An app deletes a
    /// parent's children with it, and they must not go if it stays.
    fn splits_deletes(&self, refused: &Refused) -> bool {
        let versions: BTreeSet<_> =
            refused.keys().filter_map(|&row| self.binds_deletes_in(row)).collect();
        let went_through =
            |row: &usize| !refused.contains_key(row) && !self.left_out.contains_key(row);
        !versions.is_empty()
            && (0..self.upload.rows.len())
                .filter(went_through)
                .any(|row| self.deleted_in(row).is_some_and(|version| versions.contains(&version)))
    }

    fn leave_out_refused_deletes(&mut self, mut refused: Refused, round: usize) {
        refused.retain(|&row, _| self.binds_deletes_in(row).is_some());
        self.leave_out_with_companions(refused);
        if round >= ROUNDS_UNTIL_ALL_DELETES_GO {
            self.leave_out_deletes(|_| Some(with_another_delete()));
        }
    }

    fn leave_out_with_companions(&mut self, mut rows: Refused) {
        let mut causes = BTreeMap::new();
        for (&row, reason) in &rows {
            if let Some(version) = self.binds_deletes_in(row) {
                let message = format!("{}: {}", with_another_delete().message, reason.message);
                causes.entry(version).or_insert(RefusalReason { message, ..reason.clone() });
            }
        }
        self.left_out.append(&mut rows);
        self.leave_out_deletes(|version| causes.get(&version).cloned());
    }

    /// Leaves out the deletes of the transactions for which `reason` has a reason.
    fn leave_out_deletes(&mut self, reason: impl Fn(i64) -> Option<RefusalReason>) {
        for row in 0..self.upload.rows.len() {
            if let Some(reason) = self.deleted_in(row).and_then(&reason) {
                self.left_out.entry(row).or_insert(reason);
            }
        }
    }
}

fn with_another_delete() -> RefusalReason {
    let message = "another change of the same transaction was refused";
    RefusalReason::from(&Error::new(SqlState::ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION, message))
}
