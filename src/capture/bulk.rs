//! Brings the log in line with a whole table. Callers keep writers out meanwhile.

use cloudsync_crdt::{History, LogKey, TableId, is_alive};

use super::FILTER_TRIGGER;
use super::record::{Recorder, filter_of};
use crate::error::Result;
use crate::log::{Log, own_versions};
use crate::pg::condition::Condition;
use crate::pg::memory::Arena;
use crate::pg::relation::{Lock, Relation};
use crate::pg::report;
use crate::pg::scan::TableScan;
use crate::pg::snapshot::View;
use crate::progress::Progress;
use crate::table::{Layout, RowFinder};

pub(super) fn record_truncate(relation: &Relation, recorder: &mut Recorder) -> Result<()> {
    let mut scan = TableScan::new(relation, View::Latest);
    while let Some(row) = scan.next_row() {
        recorder.truncated(row)?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub enum Backfill<'a> {
    /// The log has nothing on these rows, or next to nothing.
    New,
    Missing,
    /// Rows that this earlier filter kept out are sent whole.
    FilterChanged(&'a Condition<'a>),
}

/// Records what the log lacks of the rows of a table or leaf partition, over many small versions.
/// Returns how many rows that concerned.
pub fn backfill(leaf: &Relation, kind: Backfill) -> Result<u64> {
    let (layout, arena) = (Layout::of_synced(leaf)?, Arena::new());
    let filter = filter_of(&layout, || Condition::of_trigger(leaf, FILTER_TRIGGER, &arena))?;
    let mut recorder = Recorder::new(leaf, &layout, filter.as_ref())?;
    let mut progress = Progress::new(format!("recording the rows of \"{}\"", leaf.name()));
    let (mut scan, mut recorded) = (TableScan::new(leaf, View::Latest), 0);
    while let Some(row) = scan.next_row() {
        own_versions::spread()?;
        let was_outside = || matches!(kind, Backfill::FilterChanged(old) if !old.holds(row));
        recorded +=
            u64::from(recorder.backfill(row, matches!(kind, Backfill::New), was_outside)?);
        progress.advance();
    }
    Ok(recorded)
}

fn change_each(
    table: TableId,
    mut change: impl FnMut(&LogKey, &mut History) -> Result<()>,
) -> Result<()> {
    Log::open()?.for_each_key(table, |log, key| {
        log.change(key, None, false, |history| change(key, history))
    })
}

/// Removes the clocks that `keep` rejects, unrecorded.
pub fn retain_clocks(table: TableId, keep: impl Fn(&cloudsync_crdt::Name) -> bool) -> Result<()> {
    change_each(table, |_, history| {
        history.retain(&keep);
        Ok(())
    })
}

/// Records a delete for each live history that has no row any more.
pub fn record_vanished(root: &Relation) -> Result<()> {
    let layout = Layout::of_synced(root)?;
    let (mut finder, mut arena) =
        (RowFinder::new(root, Lock::ExcludeWriters, View::Latest)?, Arena::new());
    change_each(layout.table.id, |key, history| {
        arena.reset();
        if !is_alive(history.cl()) {
            return Ok(());
        }
        let encoded =
            LogKey::split(key.as_bytes())?.1.or(history.spelling.as_deref()).unwrap_or_default();
        // A key that no longer casts to its column's type names no row.
        let parts = || match report::subtransaction(|| layout.decode_key(encoded, &arena)) {
            Err(error) if error.is_about_a_value() => Ok(None),
            parts => parts.map(Some),
        };
        if finder.by_log_key(key.as_bytes(), history.hint(), &arena, parts)?.is_none() {
            history.record_delete();
        }
        Ok(())
    })
}
