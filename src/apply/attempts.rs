//! Tries an upload until it succeeds, or until it is clear which row makes it fail.
//!
//! Each attempt runs in a subtransaction. The first is the fastest, and is nearly always the last.
//! After a lost race the same is tried again. After an error the next [`Strategy`] is.

use std::collections::BTreeSet;

use super::applier::{self, Batching};
use super::focus::{Focus, Phase, may_be_about_a_row};
use super::upload::Received;
use super::{Sender, gather, order, stepwise};
use crate::error::{Error, Result, SqlState};
use crate::pg::runtime::report;

/// Each lost race means that another transaction has committed, so few attempts are ever needed.
const MAX_ATTEMPTS: usize = 100;
const MAX_DEADLOCKS: usize = 3;

enum Strategy {
    /// All rows count as one statement, and their AFTER triggers run at its end.
    AtOnce(Batching),
    /// Each row is a statement, since the rows at once have raised `cause`.
    RowAfterRow { cause: Error },
    /// Each of the device's edits is a statement, since whole rows have ended in `refusal`.
    EditAfterEdit { refusal: Error },
}

/// Returns the sender's `db_version` and `seq` of the last change.
pub(super) fn merge(received: Received, sender: Sender) -> Result<Option<(i64, i64)>> {
    let mut strategy = Strategy::AtOnce(Batching::Batched);
    let mut attempts = 0;
    let mut deadlocks = 0;
    loop {
        attempts += 1;
        let mut focus = Focus::default();
        let mut skipped = BTreeSet::new();
        let error = match attempt(received, sender, &strategy, &mut focus, &mut skipped) {
            Ok(last_position) => {
                warn_of_skipped(&skipped);
                return Ok(last_position);
            }
            Err(error) => error,
        };
        if attempts == MAX_ATTEMPTS {
            return Err(focus.explain(error));
        }
        if error.is(SqlState::ERRCODE_T_R_DEADLOCK_DETECTED) && deadlocks < MAX_DEADLOCKS {
            // The rollback has released the rows that the other transaction was waiting for.
            deadlocks += 1;
            // A batch holds its new rows back, and so locks rows out of the payload's order.
            if let Strategy::AtOnce(batching) = &mut strategy {
                *batching = Batching::RowByRow;
            }
            continue;
        }
        strategy = next_strategy(strategy, error, &focus)?;
    }
}

/// What to try after `error`, or else the error to report.
fn next_strategy(last: Strategy, error: Error, focus: &Focus) -> Result<Strategy> {
    if matches!(last, Strategy::AtOnce(Batching::Batched)) {
        // A batch has guessed what the table and the log hold, and its error names no row.
        let is_in_batch = focus.phase == Phase::Inserting && may_be_about_a_row(&error);
        if is_in_batch || focus.phase == Phase::LostRace {
            return Ok(Strategy::AtOnce(Batching::RowByRow));
        }
    } else if focus.phase == Phase::LostRace || focus.lost_race_to_insert(&error)? {
        return Ok(last);
    }
    if !may_be_about_a_row(&error) {
        return Err(error);
    }
    match last {
        Strategy::EditAfterEdit { refusal } => Err(refusal),
        _ if !focus.may_pass_later(&error) => Err(focus.explain(error)),
        Strategy::AtOnce(_) => Ok(Strategy::RowAfterRow { cause: error }),
        Strategy::RowAfterRow { .. } => {
            Ok(Strategy::EditAfterEdit { refusal: focus.explain(error) })
        }
    }
}

fn attempt(
    received: Received,
    sender: Sender,
    strategy: &Strategy,
    focus: &mut Focus,
    skipped: &mut BTreeSet<String>,
) -> Result<Option<(i64, i64)>> {
    report::subtransaction(|| {
        let mut upload = gather::gather(received, sender, focus, skipped)?;
        let rows = order::parents_first(&upload, focus)?;
        upload.forget_keys();
        match strategy {
            &Strategy::AtOnce(batching) => {
                applier::with_applier(&upload, batching, focus, |statement| statement(&rows))?;
            }
            Strategy::RowAfterRow { cause } => stepwise::apply(&upload, rows, cause, focus)?,
            Strategy::EditAfterEdit { refusal } => {
                let edits = upload.edits();
                if edits == rows {
                    return Err(refusal.clone());
                }
                stepwise::apply(&upload, edits, refusal, focus)?;
            }
        }
        Ok(upload.last_position)
    })
}

fn warn_of_skipped(skipped: &BTreeSet<String>) {
    for what in skipped {
        report::warn(&Error::wrong_state(
            format!("changes to {what} were skipped, since it is no longer synced"),
            "Migrate the device to cloudsync_device_schema().",
        ));
    }
}
