//! Finds the rows of a partial upload that are not even tried, because of what their histories say.

use std::collections::BTreeMap;

use cloudsync_crdt::{ColumnId, History, is_alive};

use crate::catalog::Generation;
use crate::table::Layout;
use crate::upload::gather::incoming::IncomingRow;
use crate::upload::gather::rows::Upload;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HeldBack {
    /// It is new and lacks columns, so the upload must have been cut within it.
    Incomplete,
    /// It is an edit of a row of an earlier table that had this one's name.
    OfEarlierTable,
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
) -> bool {
    let Some(partial) = upload.partial() else { return false };
    let (_, layout) = &upload.tables[row.table];
    let row = &row.as_meant(layout, history);
    let is_new = is_alive(row.cl) && row.cl > history.cl();
    let reason =
        if is_new && lacks_columns(layout, partial.generation, upload.columns_of(row.index)) {
            HeldBack::Incomplete
        } else if row.is_of_earlier_table(layout, history) && is_alive(history.cl()) {
            HeldBack::OfEarlierTable
        } else {
            held_back.remove(&row.index);
            return false;
        };
    held_back.insert(row.index, reason);
    true
}

fn lacks_columns(
    layout: &Layout,
    generation: Generation,
    sent: impl Iterator<Item = ColumnId>,
) -> bool {
    let mut is_sent = vec![false; layout.columns.len()];
    for index in sent.filter_map(|column| layout.index_of(column)) {
        is_sent[index] = true;
    }
    let mut expected = layout.table.other_columns().zip(is_sent);
    // A block column can have no blocks, and then no change.
    expected.any(|(column, is_sent)| !is_sent && !column.is_block && column.since <= generation)
}
