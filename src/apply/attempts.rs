//! Tries an upload until it succeeds, or until it is clear which row makes it fail.
//!
//! Each attempt runs in a subtransaction. The first is the fastest, and batches its inserts. After a
//! lost race, or an error that could be about any row of a batch, the next goes row by row.

use std::collections::BTreeSet;

use super::applier::{self, Mode};
use super::focus::{Focus, Phase};
use super::upload::Received;
use super::{Sender, gather};
use crate::error::{Error, Result, SqlState};
use crate::pg::runtime::report;

/// Each lost race means that another transaction has committed, so few attempts are ever needed.
const MAX_ATTEMPTS: usize = 100;
const MAX_DEADLOCKS: usize = 3;

/// Returns the sender's `db_version` and `seq` of the last change.
pub(super) fn merge(received: Received, sender: Sender) -> Result<Option<(i64, i64)>> {
    let mut mode = Mode::Batched;
    let mut attempts = 0;
    let mut deadlocks = 0;
    loop {
        attempts += 1;
        let mut focus = Focus::default();
        let mut skipped = BTreeSet::new();
        let error = match attempt(received, sender, mode, &mut focus, &mut skipped) {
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
            continue;
        }
        let lost_race = focus.phase == Phase::LostRace
            || (mode == Mode::RowByRow && focus.lost_race_to_insert(&error)?);
        if lost_race {
            mode = Mode::RowByRow;
            continue;
        }
        if !may_be_about_a_row(&error) {
            return Err(error);
        }
        match focus.phase {
            Phase::Inserting if mode == Mode::Batched => mode = Mode::RowByRow,
            Phase::AfterTriggers => {
                return Err(blame_a_row(received, sender, error, &mut focus, &mut skipped));
            }
            _ => return Err(focus.explain(error)),
        }
    }
}

fn attempt(
    received: Received,
    sender: Sender,
    mode: Mode,
    focus: &mut Focus,
    skipped: &mut BTreeSet<String>,
) -> Result<Option<(i64, i64)>> {
    report::subtransaction(|| {
        let upload = gather::gather(received, sender, focus, skipped)?;
        applier::apply(&upload, mode, focus)?;
        if mode == Mode::Diagnose {
            // This mode only serves to learn which row an error is about, so it always rolls back.
            return Err(Error::retry("no row failed"));
        }
        Ok(upload.last_position)
    })
}

/// Names the row whose AFTER trigger raised `error`, if going row by row raises the same error.
fn blame_a_row(
    received: Received,
    sender: Sender,
    error: Error,
    focus: &mut Focus,
    skipped: &mut BTreeSet<String>,
) -> Error {
    match attempt(received, sender, Mode::Diagnose, focus, skipped) {
        Err(again) if again.0.message == error.0.message => focus.explain(again),
        _ => error.during("cannot apply the changes"),
    }
}

fn warn_of_skipped(skipped: &BTreeSet<String>) {
    for what in skipped {
        report::warn(&Error::wrong_state(
            format!("changes to {what} were skipped, since it is no longer synced"),
            "Migrate the device to cloudsync_device_schema().",
        ));
    }
}

/// Serialization failures, a lack of resources, time-outs and system errors are not the fault of a
/// row, so another attempt would not explain them.
fn may_be_about_a_row(error: &Error) -> bool {
    let is_circumstantial =
        [b"40", b"53", b"57", b"58"].iter().any(|class| error.is_in_class(class));
    !is_circumstantial && !error.is(SqlState::ERRCODE_LOCK_NOT_AVAILABLE)
}
