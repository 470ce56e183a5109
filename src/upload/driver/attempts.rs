//! Tries an upload until it succeeds, or until it is clear which row makes it fail.
//!
//! Each attempt runs in a subtransaction. The first is the fastest, and is nearly always the last.
//! After a lost race the same is tried again. After an error the next [`Strategy`] is.

use std::collections::BTreeSet;

use cloudsync_error::{Error, Result};
use cloudsync_pg::report;

use super::races::Races;
use super::stepwise::{self, Failures};
use crate::log::own_versions;
use crate::upload::error_context::{ErrorContext, Phase, may_be_about_a_row};
use crate::upload::gather::rows::{KeyCasts, Received, RowWrite, Upload};
use crate::upload::origin::Origin;
use crate::upload::plan::{admission, order};
use crate::upload::write::applier::{self, Batching};
use crate::upload::{Sender, gather};

enum Strategy {
    /// All rows count as one statement, and their AFTER triggers run at its end.
    AtOnce(Batching),
    /// Each row is a statement, since the rows at once have raised `cause`.
    RowAfterRow { cause: Error },
    /// Each of the device's edits is a statement, since whole rows have ended in `refusal`.
    EditAfterEdit { refusal: Error },
}

pub fn merge(received: Received, sender: Sender) -> Result<Origin> {
    let mut strategy = Strategy::AtOnce(Batching::Batched);
    let mut races = Races::default();
    loop {
        let mut context = ErrorContext::default();
        let mut skipped = BTreeSet::new();
        let error = match attempt(received, sender, &strategy, &mut context, &mut skipped) {
            Ok(origin) => {
                gather::warn_of_skipped(&skipped);
                return Ok(origin);
            }
            Err(error) => error,
        };
        let is_batched = matches!(strategy, Strategy::AtOnce(Batching::Batched));
        let batching = if is_batched { Batching::Batched } else { Batching::RowByRow };
        // A batch's error names no row, and may come of a wrong guess.
        let is_in_batch =
            is_batched && context.phase == Phase::Inserting && may_be_about_a_row(&error);
        if !is_in_batch && !races.should_retry(&error, &context, batching)? {
            strategy = next_strategy(strategy, error, &context)?;
        } else if is_batched {
            strategy = Strategy::AtOnce(Batching::RowByRow);
        }
    }
}

/// What to try after `error`, or else the error to report.
fn next_strategy(last: Strategy, error: Error, context: &ErrorContext) -> Result<Strategy> {
    if !may_be_about_a_row(&error) {
        return Err(error);
    }
    match last {
        Strategy::EditAfterEdit { refusal } => Err(refusal),
        _ if !context.may_pass_later(&error) => Err(context.explain(error)),
        Strategy::AtOnce(_) => Ok(Strategy::RowAfterRow { cause: error }),
        Strategy::RowAfterRow { .. } => {
            Ok(Strategy::EditAfterEdit { refusal: context.explain(error) })
        }
    }
}

fn attempt(
    received: Received,
    sender: Sender,
    strategy: &Strategy,
    context: &mut ErrorContext,
    skipped: &mut BTreeSet<String>,
) -> Result<Origin> {
    report::subtransaction(|| {
        let mut upload = gather::gather(received, sender, KeyCasts::Trusted, context, skipped)?;
        let unknown_deletes = admission::admit(&mut upload, context)?;
        let rows = order::parents_first(&upload, context)?;
        upload.forget_keys();
        let logged_before = own_versions::next_position();
        match strategy {
            &Strategy::AtOnce(batching) => {
                applier::with_applier(&upload, batching, context, |statement| statement(&rows))?;
            }
            Strategy::RowAfterRow { cause } => all_steps(&upload, rows, cause, context)?,
            Strategy::EditAfterEdit { refusal } => {
                let edits = upload.edits();
                if edits == rows {
                    return Err(refusal.clone());
                }
                all_steps(&upload, edits, refusal, context)?;
            }
        }
        upload.origin.has_had_effect = own_versions::next_position() != logged_before;
        unknown_deletes.charge()?;
        Ok(upload.origin)
    })
}

/// The error to report of the steps that stay set aside: that which the upload as a whole has
/// raised, or else the first.
struct OneFailure<'a> {
    cause: &'a Error,
    kept: Option<(Error, ErrorContext)>,
}

impl Failures for OneFailure<'_> {
    fn sets_aside(&self, error: &Error, context: &ErrorContext) -> bool {
        context.may_pass_later(error)
    }

    fn clear(&mut self) {
        self.kept = None;
    }

    fn note(&mut self, _row: usize, error: Error, context: &ErrorContext) {
        let is_cause = |error: &Error| error.0.message == self.cause.0.message;
        if self.kept.as_ref().is_none_or(|(kept, _)| is_cause(&error) && !is_cause(kept)) {
            self.kept = Some((error, context.clone()));
        }
    }
}

/// Fails unless every step succeeds in the end. `context` then tells of the error.
fn all_steps(
    upload: &Upload,
    steps: Vec<RowWrite>,
    cause: &Error,
    context: &mut ErrorContext,
) -> Result<()> {
    let mut failure = OneFailure { cause, kept: None };
    stepwise::apply(upload, steps, &mut failure, context)?;
    let Some((error, failed_at)) = failure.kept else { return Ok(()) };
    *context = failed_at;
    Err(error)
}
