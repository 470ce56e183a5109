//! Applies an upload one step at a time, as separate statements would have.
//!
//! This is for an upload that has failed as a whole. Each step's AFTER triggers run before the next
//! step. One that fails is set aside, and tried again after the others.

use cloudsync_error::{Error, Result};
use cloudsync_host as host;
use cloudsync_pg::report;

use crate::upload::error_context::ErrorContext;
use crate::upload::gather::rows::{RowWrite, Upload};
use crate::upload::write::applier::{self, Batching};

/// A subtransaction for every step would use up transaction ids. So steps share one, and those
/// before a failure are done once more.
const STEPS_PER_SUBTRANSACTION: usize = 256;

/// With these, the cost of trying again stays in proportion to the upload.
const RETRIES_PER_STEP: usize = 4;
const SPARE_RETRIES: usize = 1000;

/// Hears of the rows that are set aside.
pub trait Failures {
    /// Whether the row is set aside. Any other error ends the apply.
    fn sets_aside(&self, error: &Error, context: &ErrorContext) -> bool;
    /// All that have been noted are about to be tried again.
    fn clear(&mut self);
    fn note(&mut self, row: usize, error: Error, context: &ErrorContext);
}

struct Pass<'a, 'p> {
    upload: &'a Upload<'p>,
    failures: &'a mut dyn Failures,
    set_aside: Vec<RowWrite>,
    /// By row, whether it has been tried whole, which leaves nothing for its later steps to do.
    is_taken_whole: Vec<bool>,
}

/// Leaves in `failures` the rows that never succeeded. The caller must roll back its subtransaction
/// if this fails.
pub fn apply(
    upload: &Upload,
    mut steps: Vec<RowWrite>,
    failures: &mut dyn Failures,
    context: &mut ErrorContext,
) -> Result<()> {
    let mut retries_left = RETRIES_PER_STEP * steps.len() + SPARE_RETRIES;
    let is_taken_whole = host::collect(upload.rows.iter().map(|_| false));
    let mut pass = Pass { upload, failures, set_aside: Vec::new(), is_taken_whole };
    for number in 1.. {
        pass.failures.clear();
        pass.run(&mut steps, context)?;
        let has_advanced = pass.set_aside.len() < steps.len();
        steps = std::mem::take(&mut pass.set_aside);
        if steps.is_empty() || !has_advanced || steps.len() > retries_left {
            break;
        }
        retries_left -= steps.len();
        // The first retry keeps the device's order. After it the direction alternates, so that rows
        // which each wait for the next take one more pass, and not one each.
        if number > 1 {
            steps.reverse();
        }
    }
    Ok(())
}

impl Pass<'_, '_> {
    /// Tries each step in turn, and sets aside those that fail.
    fn run(&mut self, steps: &mut [RowWrite], context: &mut ErrorContext) -> Result<()> {
        let mut next = 0;
        let mut group_size = STEPS_PER_SUBTRANSACTION;
        while next < steps.len() {
            let group = &steps[next..steps.len().min(next + group_size)];
            group_size = STEPS_PER_SUBTRANSACTION;
            let mut done = 0;
            let Err(error) = self.try_group(group, &mut done, context) else {
                next += group.len();
                continue;
            };
            // If another transaction has just inserted this very row, a new attempt merges with it.
            let own_key = self.upload.canonical_key(group[done.min(group.len() - 1)].row());
            let lost_race = context.key_in_the_way(&error)?.is_some_and(|key| key == own_key);
            if lost_race || !self.failures.sets_aside(&error, context) {
                return Err(error);
            }
            let failed = &mut steps[next];
            let whole = self.upload.whole_row(failed.row());
            if done > 0 {
                group_size = done;
            } else if *failed != whole {
                // The row may need a column that the device has edited since.
                self.is_taken_whole[failed.row()] = true;
                *failed = whole;
            } else {
                host::push(&mut self.set_aside, whole);
                self.failures.note(whole.row(), error, context);
                next += 1;
            }
        }
        Ok(())
    }

    /// Counts the steps that succeed in `done`. If one fails, all of them are undone.
    fn try_group(
        &self,
        group: &[RowWrite],
        done: &mut usize,
        context: &mut ErrorContext,
    ) -> Result<()> {
        let is_due = |step: &RowWrite| {
            !self.is_taken_whole[step.row()] || *step == self.upload.whole_row(step.row())
        };
        report::subtransaction(|| {
            applier::with_applier(self.upload, Batching::RowByRow, context, |statement| {
                for step in group {
                    if is_due(step) {
                        statement(std::slice::from_ref(step))?;
                    }
                    *done += 1;
                }
                Ok(())
            })
        })
    }
}
