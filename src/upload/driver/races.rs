//! Tells an attempt that another transaction has spoiled from one that has failed by itself.

use cloudsync_error::{Error, Result, SqlState};

use crate::upload::error_context::{ErrorContext, Phase};
use crate::upload::write::applier::Batching;

/// Each lost race means that another transaction has committed, so few attempts are ever needed.
const MAX_RACES: usize = 100;
const MAX_DEADLOCKS: usize = 3;

/// Counts the races that one apply has lost.
#[derive(Default)]
pub struct Races {
    lost: usize,
    deadlocks: usize,
}

impl Races {
    /// Whether to repeat the attempt that has just been rolled back. It should then go row by row,
    /// since a batch guesses what the table holds, and locks rows out of the payload's order.
    pub fn should_retry(
        &mut self,
        error: &Error,
        context: &ErrorContext,
        was: Batching,
    ) -> Result<bool> {
        if error.is(SqlState::ERRCODE_T_R_DEADLOCK_DETECTED) {
            // The rollback has released the rows that the other transaction was waiting for.
            self.deadlocks += 1;
            return Ok(self.deadlocks <= MAX_DEADLOCKS);
        }
        let has_lost = context.phase == Phase::LostRace
            || (was == Batching::RowByRow && context.key_in_the_way(error)?.is_some());
        self.lost += usize::from(has_lost);
        Ok(has_lost && self.lost < MAX_RACES)
    }
}
