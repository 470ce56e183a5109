//! Writes notes: those on tombstones, and those that are entries of their own.
//!
//! One of the latter is stored as a history with only a sentinel, so it takes one position and is
//! charged as one change.

use cloudsync_crdt::{Clock, Filing, Image, LogKey, Name, Note, NoteKind};
use cloudsync_error::Result;

use super::{Log, RowLog};

impl RowLog {
    /// Says whom a tombstone is for. If it was for others before, they get a departure instead.
    pub fn address_tombstone(&mut self, note: &Note, filing: Filing) {
        let note = Some(note.pack());
        if note == self.history.note {
            return;
        }
        let earlier = std::mem::replace(&mut self.history.note, note);
        self.replaced_note = earlier.map(|earlier| (earlier, self.filing));
        self.refile(filing);
        self.history.resend();
    }
}

impl Log {
    /// Puts a note at the end of the log, in place of any that has its key.
    pub fn put_note(&mut self, key: &LogKey, note: &Note, filing: Filing) -> Result<()> {
        // Most are new, and the insert shows if this one is not.
        let mut row_log = RowLog::default();
        loop {
            row_log.history.set(Name::Sentinel, Clock::new(1, None));
            row_log.history.note = Some(note.pack());
            row_log.refile(filing);
            if self.store(key, &row_log, None)?.is_ok() {
                return Ok(());
            }
            row_log = self.load(key)?;
        }
    }

    /// There is one for each row and image.
    pub fn put_departure(
        &mut self,
        row: &LogKey,
        image: Image,
        was_deleted: bool,
        filing: Filing,
    ) -> Result<()> {
        let row = row.as_bytes();
        let note = Note::Departure { row, image, was_deleted };
        let key = LogKey::of_note(LogKey::split(row)?.0, NoteKind::Departure, &[], &note.pack());
        self.put_note(&key, &note, filing)
    }

    /// Those who were to hear of a delete must still hear that the row has left them.
    #[cold]
    pub(super) fn keep_as_departure(
        &mut self,
        row: &LogKey,
        tombstones_note: &[u8],
        filing: Filing,
    ) -> Result<()> {
        match Note::parse(tombstones_note)? {
            Note::Deleted(image) => self.put_departure(row, image, true, filing),
            _ => Ok(()),
        }
    }

    /// Changes a history's note and filing, and moves no position. `revise` returns the new filing,
    /// or `None` to keep the old.
    pub fn revise_note(
        &mut self,
        key: &LogKey,
        mut revise: impl FnMut(i64, &mut Option<Vec<u8>>) -> Result<Option<Filing>>,
    ) -> Result<()> {
        loop {
            let mut row_log = self.load(key)?;
            let before = row_log.history.note.clone();
            if let Some(filing) = revise(row_log.history.cl(), &mut row_log.history.note)? {
                row_log.refile(filing);
            }
            if row_log.history.note != before {
                row_log.history.claim();
            }
            if self.store(key, &row_log, None)?.is_ok() {
                return Ok(());
            }
        }
    }

    /// Removes a history or a note, and leaves no trace of it.
    pub fn forget(&mut self, key: &LogKey) -> Result<()> {
        loop {
            let mut row_log = self.load(key)?;
            row_log.history.retain(|_| false);
            if self.store(key, &row_log, None)?.is_ok() {
                return Ok(());
            }
        }
    }

    /// Returns whether there was any.
    pub fn forget_between(&mut self, bounds: (LogKey, LogKey)) -> Result<bool> {
        let mut any = false;
        self.for_each_key_between(bounds, |log, key| {
            any = true;
            log.forget(key)
        })?;
        Ok(any)
    }
}
