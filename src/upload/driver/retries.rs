//! The order in which the driver tries its ways to write an upload.

/// The first is the fastest, and is nearly always the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    /// All rows count as one statement. New rows share INSERTs, and are guessed to be new.
    Batched,
    /// The same without guesses, and with an INSERT for each row.
    OneStatement,
    /// Each row is a statement, and one that fails is set aside.
    ByRow,
    /// The same for each of the device's edits, which may pass where whole rows have not.
    ByEdit { rejected_by_row: usize },
    /// Whole rows have turned out to be no worse than edits.
    ByRowAgain,
}

/// How an attempt has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    /// All rows but that many have been written.
    Rejected(usize),
    /// An error has ended it, and a row may be the cause.
    Failed,
    /// Another transaction has spoilt it, or a guess was wrong.
    LostRace,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Keep,
    /// Undo it, and try this.
    Try(Strategy),
    /// Undo it, and raise its error.
    Raise,
}

/// What the decision depends on besides the attempt.
#[derive(Clone, Copy)]
pub struct UploadIs {
    pub partial: bool,
    /// Whether the device's edits differ from whole rows in their order.
    pub interleaved: bool,
}

impl Strategy {
    pub fn after(self, attempt: Attempt, upload: UploadIs) -> Decision {
        use {Attempt::*, Decision::*, Strategy::*};
        match (self, attempt) {
            (_, Rejected(0)) => Keep,
            (Batched, LostRace) => Try(OneStatement),
            (_, LostRace) => Try(self),
            (Batched | OneStatement, Failed) => Try(ByRow),
            (_, Failed) => Raise,
            (ByRow, Rejected(rejected_by_row)) if upload.interleaved => {
                Try(ByEdit { rejected_by_row })
            }
            (_, Rejected(_)) if !upload.partial => Raise,
            (ByEdit { rejected_by_row }, Rejected(rows)) if rows >= rejected_by_row => {
                Try(ByRowAgain)
            }
            (_, Rejected(_)) => Keep,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Attempt::*;
    use super::Strategy::*;
    use super::*;

    /// The strategies that meet these attempts in turn, and the last decision.
    fn course(partial: bool, interleaved: bool, attempts: &[Attempt]) -> (Vec<Strategy>, Decision) {
        let mut tried = Vec::new();
        let mut decision = Decision::Try(Batched);
        for &attempt in attempts {
            let Decision::Try(strategy) = decision else { panic!("{decision:?} after {tried:?}") };
            tried.push(strategy);
            decision = strategy.after(attempt, UploadIs { partial, interleaved });
        }
        (tried, decision)
    }

    #[test]
    fn a_lost_race_ends_the_guessing_and_nothing_else() {
        let tried = vec![Batched, OneStatement, OneStatement, ByRow, ByRow];
        let attempts = [LostRace, LostRace, Failed, LostRace, Rejected(0)];
        assert_eq!(course(false, true, &attempts), (tried, Decision::Keep));
    }

    #[test]
    fn a_partial_upload_keeps_the_order_that_rejects_the_fewest_rows() {
        let by_edit = ByEdit { rejected_by_row: 2 };
        let fewer = course(true, true, &[Failed, Rejected(2), Rejected(1)]);
        assert_eq!(fewer, (vec![Batched, ByRow, by_edit], Decision::Keep));
        let no_fewer = course(true, true, &[Failed, Rejected(2), Rejected(2), Rejected(2)]);
        assert_eq!(no_fewer, (vec![Batched, ByRow, by_edit, ByRowAgain], Decision::Keep));
        assert_eq!(course(true, false, &[Failed, Rejected(2)]).1, Decision::Keep);
        assert_eq!(course(true, true, &[Failed, Failed]).1, Decision::Raise);
    }

    #[test]
    fn all_or_nothing_raises_unless_some_order_rejects_no_row() {
        assert_eq!(course(false, false, &[Failed, Rejected(1)]).1, Decision::Raise);
        assert_eq!(course(false, true, &[Failed, Rejected(2), Rejected(1)]).1, Decision::Raise);
        assert_eq!(course(false, true, &[Failed, Rejected(2), Rejected(0)]).1, Decision::Keep);
    }
}
