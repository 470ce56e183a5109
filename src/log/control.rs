//! Writes control data: on tombstones, and as control entries of their own.
//!
//! A control entry is stored as a history with only a sentinel, so it takes one position and is
//! charged as one change. A later one with its key replaces it, so the log has at most one:
//!
//! - move-out for each row and image
//! - refusal, and word of an unseen row, for each device and row
//! - respelling and renumbering for each device, row and spelling
//! - recheck for each part of a batch's replay, or for each table and subject
//! - catch-up for each device and set of tables

use cloudsync_crdt::{Clock, Control, ControlKind, Image, LogKey, Name, RowBuckets};
use cloudsync_error::Result;

use super::{Log, RowLog};

impl RowLog {
    /// Says whom a tombstone is for. If it was for others before, they get a move-out instead.
    pub fn address_tombstone(&mut self, control: &Control, buckets: RowBuckets) {
        let control = Some(control.pack());
        if control == self.history.control {
            return;
        }
        let earlier = std::mem::replace(&mut self.history.control, control);
        self.replaced_control = earlier.map(|earlier| (earlier, self.buckets));
        self.move_to(buckets);
        self.history.resend();
    }
}

impl Log {
    /// Puts a control entry at the end of the log, in place of any that has its key.
    pub fn put_control_entry(
        &mut self,
        key: &LogKey,
        control: &Control,
        buckets: RowBuckets,
    ) -> Result<()> {
        // Most are new, and the insert shows if this one is not.
        let mut row_log = RowLog::default();
        loop {
            row_log.history.set(Name::Sentinel, Clock::new(1, None));
            row_log.history.control = Some(control.pack());
            row_log.move_to(buckets);
            if self.store(key, &row_log, None)?.is_ok() {
                return Ok(());
            }
            row_log = self.load(key)?;
        }
    }

    /// There is one for each row and image.
    pub fn put_move_out(
        &mut self,
        row: &LogKey,
        image: Image,
        was_deleted: bool,
        buckets: RowBuckets,
    ) -> Result<()> {
        let row = row.as_bytes();
        let control = Control::MoveOut { row, image, was_deleted };
        let key = LogKey::of_control_entry(
            LogKey::split(row)?.0,
            ControlKind::MoveOut,
            &[],
            &control.pack(),
        );
        self.put_control_entry(&key, &control, buckets)
    }

    /// Those who were to hear of a delete must still hear that the row has left them.
    #[cold]
    pub(super) fn keep_as_move_out(
        &mut self,
        row: &LogKey,
        tombstones_control: &[u8],
        buckets: RowBuckets,
    ) -> Result<()> {
        match Control::parse(tombstones_control)? {
            Control::Deleted(image) => self.put_move_out(row, image, true, buckets),
            _ => Ok(()),
        }
    }

    /// Changes a history's control data and buckets, and moves no position. `revise` returns the new buckets,
    /// or `None` to keep the old.
    pub fn revise_control(
        &mut self,
        key: &LogKey,
        mut revise: impl FnMut(i64, &mut Option<Vec<u8>>) -> Result<Option<RowBuckets>>,
    ) -> Result<()> {
        loop {
            let mut row_log = self.load(key)?;
            let before = row_log.history.control.clone();
            if let Some(buckets) = revise(row_log.history.cl(), &mut row_log.history.control)? {
                row_log.move_to(buckets);
            }
            if row_log.history.control != before {
                row_log.history.claim();
            }
            if self.store(key, &row_log, None)?.is_ok() {
                return Ok(());
            }
        }
    }

    /// Removes a history or a control entry, and leaves no trace of it.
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
