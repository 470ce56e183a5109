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
mod tests;
