//! Finds the rows that break a deferred constraint.
//!
//! With no constraint deferred, those rows fail. But so do rows that only need each other, as when two
//! swap unique values. A row is to blame only if it still fails with all the other suspects written.

use std::collections::BTreeMap;

use cloudsync_error::Result;
use cloudsync_pg::report;

use super::sift::Refused;
use crate::upload::error_context::ErrorContext;
use crate::upload::gather::rows::{RowWrite, Upload};
use crate::upload::write::applier::{self, Batching};

/// For the suspects that share a SQLSTATE. Those that it leaves unexamined stay suspects.
const MAX_TRIALS: usize = 1000;

/// Takes out of `suspects` those that pass beside the others. No constraint may be deferred.
pub fn clear_the_innocent(
    upload: &Upload,
    suspects: &mut Refused,
    context: &mut ErrorContext,
) -> Result<()> {
    let mut by_sqlstate = BTreeMap::<String, Vec<RowWrite>>::new();
    for (&row, reason) in suspects.iter() {
        cloudsync_host::push(
            by_sqlstate.entry(reason.sqlstate.clone()).or_default(),
            upload.whole_row(row),
        );
    }
    for group in by_sqlstate.into_values().filter(|group| group.len() > 1) {
        Search { upload, suspects, trials_left: MAX_TRIALS }.examine(&group, context)?;
    }
    Ok(())
}

struct Search<'a, 'p> {
    upload: &'a Upload<'p>,
    suspects: &'a mut Refused,
    trials_left: usize,
}

impl Search<'_, '_> {
    /// The other suspects have been written, unchecked.
    fn examine(&mut self, rows: &[RowWrite], context: &mut ErrorContext) -> Result<()> {
        let upload = self.upload;
        let write = || applier::with_applier(upload, Batching::RowByRow, context, |it| it(rows));
        match report::trial(write) {
            Ok(()) => {
                rows.iter().for_each(|step| _ = self.suspects.remove(&step.row()));
                return Ok(());
            }
            Err(error) if context.is_rows_own_fault(&error) => {}
            Err(error) => return Err(error),
        }
        let (first, second) = rows.split_at(rows.len() / 2);
        for (written, examined) in [(second, first), (first, second)] {
            if rows.len() == 1 || self.trials_left == 0 {
                break;
            }
            self.trials_left -= 1;
            match applier::with_unchecked(upload, written, context, |context| {
                self.examine(examined, context)
            }) {
                Err(error) if !context.is_rows_own_fault(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
