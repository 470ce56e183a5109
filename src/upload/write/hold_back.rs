//! Notes the rows of a device with notices that are neither written nor refused by an error.

use std::cell::RefCell;
use std::collections::BTreeMap;

use cloudsync_crdt::{ColumnId, History, Name, is_alive};

use crate::catalog::Generation;
use crate::table::Layout;
use crate::upload::gather::incoming::IncomingRow;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HeldBack {
    /// It is new and lacks columns, so the upload must have been cut within it.
    Incomplete,
    /// It is new to the device, and the server has a later delete of its key.
    BehindTombstone,
}

pub struct HoldBack {
    /// That of the sender's schema.
    generation: Generation,
    /// By index into the upload's rows, as of the last time that each was tried.
    pub rows: RefCell<BTreeMap<usize, HeldBack>>,
}

impl HoldBack {
    pub fn new(generation: Generation) -> Self {
        Self { generation, rows: RefCell::default() }
    }

    /// `sent` names the columns of all the row's changes, of which `row` may have only some.
    pub fn holds(
        &self,
        row: &IncomingRow,
        layout: &Layout,
        history: &History,
        sent: impl Iterator<Item = ColumnId>,
    ) -> bool {
        let mut rows = self.rows.borrow_mut();
        let row = &row.as_meant(layout, history);
        if is_alive(row.cl) && row.cl > history.cl() && self.lacks_columns(layout, sent) {
            rows.insert(row.index, HeldBack::Incomplete);
            return true;
        }
        let is_behind = is_alive(row.cl) && !is_alive(history.cl()) && row.cl < history.cl();
        if !is_behind || history.has_synthetic_cl() && !history.has_unproven_delete() {
            rows.remove(&row.index);
            return false;
        }
        if is_insert(row) {
            rows.insert(row.index, HeldBack::BehindTombstone);
        }
        true
    }

    fn lacks_columns(&self, layout: &Layout, sent: impl Iterator<Item = ColumnId>) -> bool {
        let mut is_sent = vec![false; layout.columns.len()];
        for index in sent.filter_map(|column| layout.index_of(column)) {
            is_sent[index] = true;
        }
        let mut expected = layout.table.other_columns().zip(is_sent);
        // A block column can have no blocks, and then no change.
        expected.any(|(column, is_sent)| {
            !is_sent && !column.is_block && column.since <= self.generation
        })
    }
}

/// An update that loses to a delete has simply lost. Only an insert writes a sentinel or version 1.
fn is_insert(row: &IncomingRow) -> bool {
    row.changes.iter().any(|change| match change.name {
        Name::Sentinel => true,
        Name::Column(_) => change.version == 1,
        Name::Block(..) => false,
    })
}
