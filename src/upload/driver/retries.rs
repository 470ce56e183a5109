//! The order in which the driver tries its ways to write an upload.

/// The first is the fastest, and is nearly always the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    /// AFTER triggers run once all rows are written. New rows share INSERTs, and are guessed to be new.
    Batched,
    /// The same without guesses, and with an INSERT for each row.
    Unbatched,
    /// Each row is a statement, and one that fails is set aside.
    ByRow,
    /// The same for each of the device's edits, which may pass where whole rows have not.
    ByEdit { refused_by_row: usize },
    /// Whole rows have turned out to be no worse than edits.
    ByRowAgain,
}

/// How an attempt has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    /// All rows but that many have been written.
    Refused(usize),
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
            (_, Refused(0)) => Keep,
            (Batched, LostRace) => Try(Unbatched),
            (_, LostRace) => Try(self),
            (Batched | Unbatched, Failed) => Try(ByRow),
            (_, Failed) => Raise,
            (ByRow, Refused(refused_by_row)) if upload.interleaved => {
                Try(ByEdit { refused_by_row })
            }
            (_, Refused(_)) if !upload.partial => Raise,
            (ByEdit { refused_by_row }, Refused(rows)) if rows >= refused_by_row => Try(ByRowAgain),
            (_, Refused(_)) => Keep,
        }
    }
}

#[cfg(test)]
mod tests;
