//! The rows of a partial upload that no attempt tries any more.
//!
//! An app deletes a parent's children with it, and they must not go if it stays. So the deletes of one of
//! the device's transactions take effect together, or are all refused.

use std::collections::{BTreeMap, BTreeSet};

use cloudsync_crdt::is_alive;
use cloudsync_error::{Error, SqlState};
use cloudsync_wire::SENTINEL;

use crate::device::rejected_rows::RefusalReason;
use crate::upload::gather::rows::{RefusedRows, RowWrite, Upload};

pub struct Exclusions<'a, 'p> {
    upload: &'a Upload<'p>,
    pub rows: RefusedRows,
}

impl<'a, 'p> Exclusions<'a, 'p> {
    /// Starts with the rows that were refused before any attempt, and the deletes that go with those or
    /// with an earlier upload's.
    pub fn new(upload: &'a Upload<'p>) -> Self {
        let mut exclusions = Self { upload, rows: upload.refused.clone() };
        if let Some(version) = upload.partial().and_then(|it| it.refused_deletes) {
            exclusions
                .add_deletes(|its_version| (its_version == version).then(with_another_change));
        }
        // A row whose key does not fit has never been here, so no other delete depends on its own.
        let mut binding = upload.refused.clone();
        binding.retain(|&row, _| {
            is_alive(upload.rows[row].cl)
                || upload.read_only_tables.contains_key(&upload.rows[row].table())
        });
        exclusions.add(binding);
        exclusions
    }

    /// The writes of the other rows.
    pub fn filter(&self, writes: &[RowWrite]) -> Vec<RowWrite> {
        cloudsync_host::collect(
            writes.iter().copied().filter(|it| !self.rows.contains_key(&it.row())),
        )
    }

    /// The device's transaction in which the row was deleted, if it was.
    fn deleted_in(&self, row: usize) -> Option<i64> {
        (!is_alive(self.upload.rows[row].cl)).then(|| self.upload.last_change_of(row).db_version)
    }

    /// The transaction whose deletes cannot stand if this row is refused. A device sends a change of
    /// key as a delete and a new row with a sentinel, which a first insert lacks.
    fn binds_deletes_in(&self, row: usize) -> Option<i64> {
        self.deleted_in(row).or_else(|| {
            let mut changes = self.upload.changes_of(row);
            Some(changes.find(|change| change.column == SENTINEL.as_bytes())?.db_version)
        })
    }

    /// Whether a delete has gone through that depends on one of the refused rows.
    pub fn splits_deletes(&self, refused: &RefusedRows) -> bool {
        let versions: BTreeSet<_> =
            refused.keys().filter_map(|&row| self.binds_deletes_in(row)).collect();
        let went_through = |row: &usize| !refused.contains_key(row) && !self.rows.contains_key(row);
        !versions.is_empty()
            && (0..self.upload.rows.len())
                .filter(went_through)
                .any(|row| self.deleted_in(row).is_some_and(|version| versions.contains(&version)))
    }

    /// Excludes these rows, and the deletes that depend on them.
    pub fn add(&mut self, mut rows: RefusedRows) {
        let mut causes = BTreeMap::new();
        for (&row, reason) in &rows {
            if let Some(version) = self.binds_deletes_in(row) {
                let message = format!("{}: {}", with_another_change().message, reason.message);
                causes.entry(version).or_insert(RefusalReason { message, ..reason.clone() });
            }
        }
        self.rows.append(&mut rows);
        if !causes.is_empty() {
            self.add_deletes(|version| causes.get(&version).cloned());
        }
    }

    /// The same for only those rows on which deletes may depend. The others get another try.
    pub fn add_those_with_deletes(&mut self, mut rows: RefusedRows) {
        rows.retain(|&row, _| self.binds_deletes_in(row).is_some());
        self.add(rows);
    }

    pub fn add_all_deletes(&mut self) {
        self.add_deletes(|_| Some(with_another_change()));
    }

    /// Excludes the deletes of the transactions for which `reason` gives one.
    fn add_deletes(&mut self, reason: impl Fn(i64) -> Option<RefusalReason>) {
        for row in 0..self.upload.rows.len() {
            if let Some(reason) = self.deleted_in(row).and_then(&reason) {
                self.rows.entry(row).or_insert(reason);
            }
        }
    }
}

fn with_another_change() -> RefusalReason {
    let message = "another change of the same transaction was refused";
    RefusalReason::from(&Error::new(SqlState::ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION, message))
}
