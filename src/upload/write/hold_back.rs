//! Finds the rows of an upload that are not even tried, because of what their histories say.

use std::collections::BTreeMap;

use cloudsync_crdt::{History, is_alive};
use cloudsync_error::Result;
use cloudsync_pg::Snapshot;

use crate::catalog::Generation;
use crate::log::pruned::Pruned;
use crate::upload::gather::incoming::IncomingRow;
use crate::upload::gather::rows::{Upload, is_from_an_insert};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HeldBack {
    /// It is new and lacks columns, so the upload must have been cut within it.
    Incomplete,
    /// It is an edit of a row of an earlier table that had this one's name.
    OfEarlierTable,
    /// It is to a row whose tombstone has been pruned.
    Pruned,
}

/// By index into the upload's rows.
pub type HeldBackRows = BTreeMap<usize, HeldBack>;

/// Whether `row`, which may have only some of its changes, is not to be written. It brings the row's
/// entry in `held_back` up to date.
pub fn holds(
    upload: &Upload,
    row: &IncomingRow,
    history: &History,
    held_back: &mut HeldBackRows,
) -> Result<bool> {
    let (_, layout) = &upload.tables[row.table];
    if row.floor > 0 && history.cl() == 0 && is_alive(row.cl) && is_to_pruned_row(upload, row)? {
        // A sender that cannot be told loses to the delete, as it would have before.
        held_back.extend(upload.is_partial().then_some((row.index, HeldBack::Pruned)));
        return Ok(true);
    }
    let Some(partial) = upload.partial() else { return Ok(false) };
    let row = &row.as_meant(layout, history);
    let is_new = is_alive(row.cl) && row.cl > history.cl();
    let reason = if is_new && lacks_columns(upload, row, partial.generation) {
        HeldBack::Incomplete
    } else if row.is_of_earlier_table(layout, history) && is_alive(history.cl()) {
        HeldBack::OfEarlierTable
    } else {
        held_back.remove(&row.index);
        return Ok(false);
    };
    held_back.insert(row.index, reason);
    Ok(true)
}

/// For a row without a history, in a table that has been pruned.
#[cold]
fn is_to_pruned_row(upload: &Upload, row: &IncomingRow) -> Result<bool> {
    let pruned = || Pruned::as_seen_by(&Snapshot::latest());
    if let Some(intact) = row.resent_since {
        return Ok(pruned()?.version > intact);
    }
    if upload.changes_of(row.index).any(|change| is_from_an_insert(&change)) {
        // The response to that insert was lost so long ago that the row may have come and gone.
        let Some(partial) = upload.partial().filter(|_| !row.is_new_insert) else {
            return Ok(false);
        };
        let is_new = upload.unpack(upload.whole_row(row.index))?.is_new_insert;
        return Ok(!is_new && partial.last_upload < pruned()?.before);
    }
    let generation = upload.sender.generation.unwrap_or(upload.catalog.generation);
    Ok(upload.partial().is_some_and(|partial| partial.marks_edited_inserts)
        || lacks_columns(upload, row, generation))
}

fn lacks_columns(upload: &Upload, row: &IncomingRow, generation: Generation) -> bool {
    let (layout, sent) = (&upload.tables[row.table].1, upload.columns_of(row.index));
    let mut is_sent = vec![false; layout.columns.len()];
    for index in sent.filter_map(|column| layout.index_of(column)) {
        is_sent[index] = true;
    }
    let mut expected = layout.table.other_columns().zip(is_sent);
    // A block column can have no blocks, and then no change.
    expected.any(|(column, is_sent)| {
        // A row that is sent again, or under a new key, has only the clocks that its device has received.
        let is_copy =
            || row.resent_since.is_some() || upload.columns_of(row.index).any(|it| it == 0);
        let is_expected = !column.is_block && column.since <= generation;
        let may_lack = || column.is_sparse && is_copy();
        is_expected && !is_sent && !may_lack()
    })
}
