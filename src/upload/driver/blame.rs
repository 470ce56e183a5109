//! Finds the rows that break a deferred constraint.
//!
//! With no constraint deferred, those rows fail. But so do rows that only need each other, as when two
//! swap unique values. A row is to blame only if it still fails with all the other suspects written.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use cloudsync_error::Result;
use cloudsync_pg::report;

use super::deferred::Violation;
use super::stepwise;
use crate::upload::gather::rows::{RefusedRows, RowWrite};
use crate::upload::write::applier::{Batching, UploadWriter};

/// For the suspects that share a SQLSTATE. Those that it leaves unexamined stay suspects.
const MAX_TRIALS: usize = 1000;

/// Takes out of `suspects` those that pass beside the others. No constraint may be deferred.
pub fn clear_the_innocent(writer: &mut UploadWriter, suspects: &mut RefusedRows) -> Result<()> {
    let mut by_sqlstate = BTreeMap::<String, Vec<RowWrite>>::new();
    for (&row, reason) in suspects.iter() {
        let group = by_sqlstate.entry(reason.sqlstate.clone()).or_default();
        cloudsync_host::push(group, writer.upload.whole_row(row));
    }
    for group in by_sqlstate.into_values().filter(|group| group.len() > 1) {
        bisect(writer, &group, suspects, &mut { MAX_TRIALS })?;
    }
    Ok(())
}

/// The suspects other than `rows` have been written, unchecked.
fn bisect(
    writer: &mut UploadWriter,
    rows: &[RowWrite],
    suspects: &mut RefusedRows,
    trials_left: &mut usize,
) -> Result<()> {
    match report::trial(|| writer.as_one_statement(rows, Batching::Unbatched)) {
        Ok(()) => {
            rows.iter().for_each(|write| _ = suspects.remove(&write.row()));
            return Ok(());
        }
        Err(error) if writer.context.is_rows_own_fault(&error) => {}
        Err(error) => return Err(error),
    }
    let (first, second) = rows.split_at(rows.len() / 2);
    for (written, examined) in [(second, first), (first, second)] {
        if rows.len() == 1 || *trials_left == 0 {
            break;
        }
        *trials_left -= 1;
        match writer
            .with_unchecked(written, |writer| bisect(writer, examined, suspects, trials_left))
        {
            Err(error) if !writer.context.is_rows_own_fault(&error) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// For a violation that no row causes by itself, as when one row's trigger reads a later row. Returns the
/// rows of the first of the device's transactions after which it shows, and those of all later ones.
pub fn first_breaking_transaction(
    writer: &mut UploadWriter,
    mut rows: Vec<RowWrite>,
    violation: &Violation,
) -> Result<(Vec<RowWrite>, Vec<RowWrite>)> {
    let upload = writer.upload;
    let version = |write: &RowWrite| upload.last_change_of(write.row()).db_version;
    let versions =
        cloudsync_host::collect(BTreeSet::from_iter(rows.iter().map(version)).into_iter());
    // That many transactions pass, and that many do not.
    let (mut passing, mut failing) = (0, versions.len());
    while passing + 1 < failing {
        let middle = passing.midpoint(failing);
        let earlier = rows.iter().copied().filter(|it| version(it) < versions[middle]);
        let fails = report::trial(|| {
            stepwise::write(writer, cloudsync_host::collect(earlier), &mut None)?;
            writer.context.on_nothing();
            violation.recurs(writer.context)
        })?;
        if fails { failing = middle } else { passing = middle }
    }
    rows.retain(|it| version(it) >= versions[passing]);
    Ok(rows.into_iter().partition(|it| version(it) == versions[passing]))
}
