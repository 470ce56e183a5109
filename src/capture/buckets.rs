//! Puts a table's existing history in its scopes' buckets. No position moves, so no device downloads
//! anything again. Callers keep writers out meanwhile.

use cloudsync_crdt::{RowBuckets, RowLocation};
use cloudsync_error::Result;
use cloudsync_pg::{Lock, MemoryContext, Relation, ScanSnapshot, TableScan};

use super::record::Recorder;
use crate::access::control::images;
use crate::log::{Expect, Log};
use crate::progress::Progress;
use crate::table::Layout;

pub fn assign_to_table(root: &Relation) -> Result<()> {
    for leaf in root.leaves(Lock::ShareRowExclusive) {
        assign_to_rows(&leaf)?;
    }
    let layout = Layout::of_synced(root)?;
    if layout.table.is_tracked() {
        images::revise(root, None)?;
    }
    if !layout.scopes.is_empty() {
        return Ok(());
    }
    // A history can outlive its row. Were the row to come back unrecorded, nothing would bucket it anew.
    Log::open()?.for_each_key(layout.table.id, |log, key| {
        let hint = log.load(key)?.history.hint();
        let row = hint.map(|hint| RowLocation { hint, buckets: RowBuckets::default() });
        log.change(key, row, Expect::Anything, |_| Ok(()))
    })
}

/// It goes by the table and not by the log's keys, so that the entries it rewrites stay in about
/// the order in which downloads read them.
pub fn assign_to_rows(leaf: &Relation) -> Result<()> {
    let layout = Layout::of_synced(leaf)?;
    let mut recorder = Recorder::new(leaf, &layout, None)?;
    let mut progress = Progress::new(format!("filing the rows of \"{}\"", leaf.name()));
    let mut memory = MemoryContext::new();
    let mut scan = TableScan::new(leaf, ScanSnapshot::Latest);
    while let Some(row) = scan.next_row() {
        memory.reset();
        recorder.rebucket(row, &memory)?;
        progress.advance();
    }
    Ok(())
}
