//! Writes an upload that has failed as a whole, with a statement for each row or edit.
//!
//! One that fails is set aside, and tried again after the others.

use std::collections::BTreeMap;

use cloudsync_error::{Error, Result, SqlState};
use cloudsync_host as host;
use cloudsync_pg::report;

use crate::device::rejected_rows::RefusalReason;
use crate::upload::error_context::{ErrorContext, Running, TakenKey};
use crate::upload::gather::rows::{RefusedRows, RowWrite};
use crate::upload::write::applier::{Batching, UploadWriter};

/// A subtransaction for every write would use up transaction ids. So writes share one, and those
/// before a failure are done once more.
const WRITES_PER_SUBTRANSACTION: usize = 256;

/// With these, the cost of trying again stays in proportion to the upload.
const RETRIES_PER_WRITE: usize = 4;
const SPARE_RETRIES: usize = 1000;

/// An error, and what it is about.
pub struct Failure {
    pub error: Error,
    pub context: ErrorContext,
}

/// One pass over the writes that are left.
#[derive(Default)]
struct Pass {
    set_aside: Vec<RowWrite>,
    refused: RefusedRows,
    /// Those of them whose UPDATE has met a unique value that is taken.
    taking_unique_values: Vec<usize>,
    /// The first, unless a later one has the error that the upload as a whole has had.
    failure: Option<Failure>,
}

/// Returns the rows that never pass. `failure` comes with the error of the upload as a whole, and is
/// replaced by that of one such row. The caller must roll back its subtransaction if this fails.
pub fn write(
    writer: &mut UploadWriter,
    mut writes: Vec<RowWrite>,
    failure: &mut Option<Failure>,
) -> Result<RefusedRows> {
    let mut retries_left = RETRIES_PER_WRITE * writes.len() + SPARE_RETRIES;
    // By row, whether it has been tried whole, which leaves nothing for its later edits to do.
    let mut is_taken_whole = host::collect(writer.upload.rows.iter().map(|_| false));
    let mut is_first_retry = true;
    loop {
        let sought = failure.as_ref().map(|it| it.error.0.message.as_str());
        let mut pass = Pass::run(writer, &mut writes, &mut is_taken_whole, sought)?;
        let left = pass.set_aside.len();
        if left == 0 || left >= writes.len() || left > retries_left {
            pass.advise_on_swaps();
            *failure = pass.failure.or(failure.take());
            if writer.upload.is_partial() {
                try_transactions_whole(writer, &mut pass.refused)?;
            }
            return Ok(pass.refused);
        }
        retries_left -= left;
        writes = pass.set_aside;
        // The first retry keeps the device's order. After it the direction alternates, so that rows
        // which each wait for the next take one more pass, and not one each.
        if !std::mem::take(&mut is_first_retry) {
            writes.reverse();
        }
    }
}

impl Pass {
    /// A payload lacks the values in between that a device has used for a swap, and no order of the rows helps.
    fn advise_on_swaps(&mut self) {
        const ADVICE: &str = "if rows swap their values, declare the constraint DEFERRABLE";
        if self.taking_unique_values.len() < 2 {
            return;
        }
        for row in &self.taking_unique_values {
            self.refused.entry(*row).and_modify(|reason| reason.message += &format!(" ({ADVICE})"));
        }
        if let Some(failure) =
            self.failure.as_mut().filter(|it| it.error.is(SqlState::ERRCODE_UNIQUE_VIOLATION))
        {
            failure.error.0.message += &format!(" ({ADVICE})");
        }
    }

    /// `sought` is the message of the error that is to be preferred.
    fn run(
        writer: &mut UploadWriter,
        writes: &mut [RowWrite],
        is_taken_whole: &mut [bool],
        sought: Option<&str>,
    ) -> Result<Self> {
        let upload = writer.upload;
        let is_sought = |error: &Error| sought == Some(&error.0.message);
        let mut pass = Self::default();
        let mut next = 0;
        let mut group_size = WRITES_PER_SUBTRANSACTION;
        while next < writes.len() {
            let group = &writes[next..writes.len().min(next + group_size)];
            group_size = WRITES_PER_SUBTRANSACTION;
            let mut last_begun = 0;
            let due = group.iter().enumerate().filter_map(|(index, &write)| {
                last_begun = index;
                (!is_taken_whole[write.row()] || write == upload.whole_row(write.row()))
                    .then_some(write)
            });
            let Err(error) = report::subtransaction(|| writer.as_separate_statements(due)) else {
                next += group.len();
                continue;
            };
            let context = &*writer.context;
            let is_set_aside = if upload.is_partial() {
                context.is_rows_own_fault(&error)
            } else {
                context.may_pass_later(&error)
            };
            // If another transaction has just inserted this very row, a new attempt merges with it.
            if !is_set_aside || context.taken_key(&error)? == Some(TakenKey::Same) {
                return Err(error);
            }
            let whole = upload.whole_row(writes[next].row());
            if last_begun > 0 {
                group_size = last_begun;
            } else if writes[next] != whole {
                // The row may need a column that the device has edited since.
                is_taken_whole[whole.row()] = true;
                writes[next] = whole;
            } else {
                host::push(&mut pass.set_aside, whole);
                if context.running == Some(Running::Update)
                    && error.is(SqlState::ERRCODE_UNIQUE_VIOLATION)
                {
                    host::push(&mut pass.taking_unique_values, whole.row());
                }
                pass.refused.insert(whole.row(), RefusalReason::from(&error));
                if pass.failure.as_ref().is_none_or(|it| is_sought(&error) && !is_sought(&it.error))
                {
                    pass.failure = Some(Failure { error, context: context.clone() });
                }
                next += 1;
            }
        }
        Ok(pass)
    }
}

/// Rows that need each other, as in a circle of foreign keys, pass only as one statement. So the
/// refused rows of each of the device's transactions get one more try together.
fn try_transactions_whole(writer: &mut UploadWriter, refused: &mut RefusedRows) -> Result<()> {
    let mut by_version = BTreeMap::<i64, Vec<RowWrite>>::new();
    for &row in refused.keys() {
        let version = writer.upload.last_change_of(row).db_version;
        host::push(by_version.entry(version).or_default(), writer.upload.whole_row(row));
    }
    for writes in by_version.into_values().filter(|writes| writes.len() > 1) {
        match report::subtransaction(|| writer.as_one_statement(&writes, Batching::Unbatched)) {
            Ok(()) => writes.iter().for_each(|write| _ = refused.remove(&write.row())),
            Err(error) if writer.context.is_rows_own_fault(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
