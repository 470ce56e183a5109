//! Writes all the rows of an upload that can be written, and returns those that cannot. For an upload
//! that is all or nothing, it raises the error of the first of those instead.
//!
//! Each attempt runs in a subtransaction, which is kept or undone by its result.
//!
//! - `retries` says which attempt follows which.
//! - `stepwise` is the attempt that takes one row at a time.
//! - `exclusions` keeps a transaction's deletes together, by leaving rows out of later attempts.
//! - `deferred` checks the deferred constraints, and `blame` finds the rows that break one.

mod blame;
mod deferred;
mod exclusions;
mod retries;
mod stepwise;

use cloudsync_error::{Cause, Error, Result, SqlState, required};
use cloudsync_pg::report;

use self::deferred::{DeferredChecks, Violation};
use self::exclusions::Exclusions;
use self::retries::{Attempt, Decision, Strategy, UploadIs};
use self::stepwise::Failure;
use super::error_context::{ErrorContext, TakenKey, may_be_about_a_row};
use super::gather::rows::{RefusedRows, RowWrite, Upload};
use super::write::applier::{Batching, UploadWriter};
use super::write::hold_back::HeldBackRows;
use crate::device::rejected_rows::RefusalReason;

/// Each lost race means that another transaction has committed, so few attempts are ever needed.
const MAX_RACES: usize = 100;
/// For what may be a race, and may also happen every time.
const MAX_DOUBTFUL_RACES: usize = 3;

/// Leaving rows out can make others fail. These keep the cost of following that linear.
const ROUNDS_UNTIL_ALL_DELETES_GO: usize = 3;
const ROUNDS_UNTIL_ALL_SUSPECTS_GO: usize = 5;
const MAX_ROUNDS: usize = 8;

/// The rows that have not been written.
pub struct Outcome {
    pub refused: RefusedRows,
    pub held_back: HeldBackRows,
}

/// What an attempt that has raised no error comes to. All but the first are undone.
enum Finding {
    Keep(RefusedRows),
    Undo(Decision),
    /// Some deletes of a transaction have been refused, and others have not.
    SplitsDeletes(RefusedRows),
    BreaksDeferred(RefusedRows, Violation),
}

struct Driver<'a, 'p> {
    writer: UploadWriter<'a, 'p>,
    /// All of the upload's rows, in order.
    rows: &'a [RowWrite],
    exclusions: Exclusions<'a, 'p>,
    /// `None` for an upload that is all or nothing, which leaves these to the commit.
    deferred: Option<DeferredChecks>,
    /// What to raise if no attempt is kept.
    failure: Option<Failure>,
    /// It starts at 1, and grows whenever rows are excluded.
    round: usize,
    races: usize,
    doubtful_races: usize,
}

/// `rows` are all of the upload's, in order. After an error, `context` tells what that is about.
pub fn write_rows(
    upload: &Upload,
    rows: &[RowWrite],
    context: &mut ErrorContext,
) -> Result<Outcome> {
    let mut driver = Driver {
        writer: UploadWriter { upload, context, held_back: HeldBackRows::new() },
        rows,
        exclusions: Exclusions::new(upload),
        deferred: upload.is_partial().then(DeferredChecks::before_upload),
        failure: None,
        round: 1,
        races: 0,
        doubtful_races: 0,
    };
    let mut strategy = Strategy::Batched;
    loop {
        let attempt = || driver.attempt(strategy);
        let decision =
            match report::subtransaction_kept_if(attempt, |it| matches!(it, Finding::Keep(_))) {
                Ok(Finding::Keep(mut refused)) => {
                    refused.append(&mut driver.exclusions.rows);
                    return Ok(Outcome { refused, held_back: driver.writer.held_back });
                }
                Ok(Finding::Undo(decision)) => Ok(decision),
                Ok(Finding::SplitsDeletes(refused)) => Ok(driver.exclude_deletes(refused)),
                Ok(Finding::BreaksDeferred(refused, violation)) => {
                    driver.exclude_culprits(&refused, violation)
                }
                Err(error) => Err(error),
            };
        let Decision::Try(next) = decision.or_else(|error| driver.after_error(strategy, error))?
        else {
            let failure = required(driver.failure)?;
            *driver.writer.context = failure.context;
            return Err(failure.error);
        };
        strategy = next;
    }
}

impl Driver<'_, '_> {
    fn attempt(&mut self, strategy: Strategy) -> Result<Finding> {
        let upload = self.writer.upload;
        let refused = self.write(strategy)?;
        self.writer.context.on_nothing();
        let interleaved = !refused.is_empty()
            && self.exclusions.filter(&upload.edits()) != self.exclusions.filter(self.rows);
        let upload_is = UploadIs { partial: upload.is_partial(), interleaved };
        let decision = strategy.after(Attempt::Refused(refused.len()), upload_is);
        if decision != Decision::Keep {
            return Ok(Finding::Undo(decision));
        } else if matches!(strategy, Strategy::ByEdit { .. }) && !refused.is_empty() {
            // The earlier edits of a refused row may have been written.
            self.exclusions.add(refused);
            let is_last = self.round >= MAX_ROUNDS;
            return Ok(Finding::Undo(if is_last {
                Decision::Try(Strategy::ByRowAgain)
            } else {
                self.next_round()
            }));
        } else if self.exclusions.splits_deletes(&refused) {
            return Ok(Finding::SplitsDeletes(refused));
        }
        let Some(deferred) = &self.deferred else { return Ok(Finding::Keep(refused)) };
        Ok(match deferred.run(upload, self.writer.context)? {
            Some(violation) => Finding::BreaksDeferred(refused, violation),
            None => Finding::Keep(refused),
        })
    }

    fn write(&mut self, strategy: Strategy) -> Result<RefusedRows> {
        self.writer.context.running = None;
        self.writer.held_back.clear();
        let batching = match strategy {
            Strategy::Batched => Batching::Batched,
            Strategy::Unbatched => Batching::Unbatched,
            Strategy::ByRow | Strategy::ByRowAgain => {
                let rows = self.exclusions.filter(self.rows);
                return stepwise::write(&mut self.writer, rows, &mut self.failure);
            }
            // The device made its edits in this order, but an error about whole rows is easier to read.
            Strategy::ByEdit { .. } => {
                let edits = self.exclusions.filter(&self.writer.upload.edits());
                return stepwise::write(&mut self.writer, edits, &mut None);
            }
        };
        self.writer.as_one_statement(&self.exclusions.filter(self.rows), batching)?;
        Ok(RefusedRows::new())
    }

    /// Fails with an error that no other attempt could avoid.
    fn after_error(&mut self, strategy: Strategy, error: Error) -> Result<Decision> {
        let upload_is = UploadIs { partial: self.writer.upload.is_partial(), interleaved: false };
        if self.is_race(strategy, &error)? {
            return Ok(strategy.after(Attempt::LostRace, upload_is));
        } else if !may_be_about_a_row(&error) {
            return Err(error);
        }
        if upload_is.partial || !matches!(strategy, Strategy::ByEdit { .. }) {
            self.failure = Some(Failure { error, context: self.writer.context.clone() });
        }
        Ok(strategy.after(Attempt::Failed, upload_is))
    }

    /// Whether the attempt may pass if it is simply repeated. It counts those that may.
    fn is_race(&mut self, strategy: Strategy, error: &Error) -> Result<bool> {
        let context = &self.writer.context;
        if strategy == Strategy::Batched && context.is_duplicate_insert(error) {
            return Ok(true);
        }
        let taken_key = context.taken_key(error)?;
        if error.cause() == Cause::LostRace || taken_key == Some(TakenKey::Same) {
            self.races += 1;
            return Ok(self.races < MAX_RACES);
        }
        // After a deadlock, the rollback has released the rows that the other transaction waited for.
        let is_doubtful = taken_key.is_some() || error.is(SqlState::ERRCODE_T_R_DEADLOCK_DETECTED);
        self.doubtful_races += usize::from(is_doubtful);
        Ok(is_doubtful && self.doubtful_races <= MAX_DOUBTFUL_RACES)
    }

    fn next_round(&mut self) -> Decision {
        self.round += 1;
        Decision::Try(Strategy::Batched)
    }

    fn exclude_deletes(&mut self, refused: RefusedRows) -> Decision {
        self.exclusions.add_those_with_deletes(refused);
        if self.round >= ROUNDS_UNTIL_ALL_DELETES_GO {
            self.exclusions.add_all_deletes();
        }
        self.next_round()
    }

    /// Excludes the rows that break a deferred constraint. `refused` are those that fail without it.
    fn exclude_culprits(
        &mut self,
        refused: &RefusedRows,
        violation: Violation,
    ) -> Result<Decision> {
        if required(self.deferred.as_mut())?.excuse_callers_own(&violation, self.writer.context)? {
            return Ok(Decision::Try(Strategy::Batched));
        }
        let excluded_before = self.exclusions.rows.len();
        let orders = [&self.writer.upload.edits(), self.rows];
        for writes in orders.into_iter().filter(|_| self.round < MAX_ROUNDS).collect::<Vec<_>>() {
            let culprits = report::trial(|| {
                violation.stop_deferring();
                let mut suspects =
                    stepwise::write(&mut self.writer, self.exclusions.filter(writes), &mut None)?;
                suspects.retain(|row, _| !refused.contains_key(row));
                let mut culprits = suspects.clone();
                if self.round < ROUNDS_UNTIL_ALL_SUSPECTS_GO {
                    blame::clear_the_innocent(&mut self.writer, &mut culprits)?;
                }
                Ok(if culprits.is_empty() { suspects } else { culprits })
            })?;
            self.exclusions.add(culprits);
            if self.exclusions.rows.len() > excluded_before {
                return Ok(self.next_round());
            }
        }
        let rows = self.exclusions.filter(self.rows);
        let (mut culprits, later) =
            blame::first_breaking_transaction(&mut self.writer, rows, &violation)?;
        if self.round >= MAX_ROUNDS {
            culprits.extend(later);
        }
        if culprits.is_empty() || self.round >= 2 * MAX_ROUNDS {
            self.failure =
                Some(Failure { error: violation.error, context: ErrorContext::default() });
            return Ok(Decision::Raise);
        }
        let reason = RefusalReason::from(&violation.error);
        self.exclusions.add(culprits.iter().map(|it| (it.row(), reason.clone())).collect());
        Ok(self.next_round())
    }
}
