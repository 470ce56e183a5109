//! Brings the log in line with a whole table. Callers keep writers out meanwhile.

use std::collections::BTreeMap;
use std::rc::Rc;

use cloudsync_crdt::transition::{Cause, Transition};
use cloudsync_crdt::{ColumnId, History, LogKey, Name, RowBuckets, RowLocation, TableId, is_alive};
use cloudsync_error::{Result, required};
use cloudsync_pg::condition::Condition;
use cloudsync_pg::{Lock, MemoryContext, Oid, Relation, Row, ScanSnapshot, TableScan};

use super::FILTER_TRIGGER;
use super::describe::{Describer, filter_of};
use super::record::{Backfill, Recorder};
use super::returning::Detail;
use crate::access::control::images::{self, Removed};
use crate::catalog::TableDefinition;
use crate::log::{Expect, Log, own_versions};
use crate::progress::Progress;
use crate::table::{Layout, RowFinder};

fn for_each_row(
    leaf: &Relation,
    mut visit: impl FnMut(Row, &MemoryContext) -> Result<()>,
) -> Result<()> {
    let mut memory = MemoryContext::new();
    let mut scan = TableScan::new(leaf, ScanSnapshot::Latest);
    while let Some(row) = scan.next_row() {
        memory.reset();
        visit(row, &memory)?;
    }
    Ok(())
}

pub(super) fn record_truncate(relation: &Relation, recorder: &mut Recorder) -> Result<()> {
    for_each_row(relation, |row, memory| recorder.truncated(row, memory))
}

/// Records as deleted the rows of a leaf that has just been detached or is about to be dropped, while their values
/// can still be read. So those that come back in this transaction keep their histories.
pub fn record_parting(
    leaf: &Relation,
    table: &Rc<TableDefinition>,
    is_dropped: bool,
) -> Result<()> {
    let layout = Layout::build(table.clone(), leaf)?;
    let mut recorder = Recorder::new(leaf, &layout, None)?;
    recorder.detail = if is_dropped { Detail::EachColumn } else { Detail::WholeRow };
    leaf.as_owner(|| {
        for_each_row(leaf, |row, memory| {
            own_versions::spread()?;
            recorder.detached(row, memory)
        })
    })
}

/// Records what the log lacks of the rows of locked tables or leaf partitions, over many small versions.
/// Returns how many rows that concerned.
pub fn backfill(leaves: &[(Oid, Backfill)]) -> Result<u64> {
    /// A smaller table takes a fraction of a second.
    const LARGE_IN_PAGES: i64 = 2000;
    /// More than other writers are likely to take while a page's rows are recorded.
    const VERSIONS_PER_PAGE: i64 = 2;
    const MAX_GAP: i64 = 500_000;
    let open = |leaf| Relation::open(leaf, Lock::NoLock);
    let of_leaf = |&(leaf, kind): &(Oid, Backfill)| {
        let leaf = open(leaf);
        leaf.as_owner(|| backfill_rows(&leaf, kind))
    };
    let of_all = || leaves.iter().map(of_leaf).sum();
    match leaves.iter().map(|&(leaf, _)| i64::from(open(leaf).pages())).sum() {
        ..LARGE_IN_PAGES => of_all(),
        pages => own_versions::ahead((pages * VERSIONS_PER_PAGE).min(MAX_GAP), of_all),
    }
}

fn backfill_rows(leaf: &Relation, kind: Backfill) -> Result<u64> {
    let layout = Layout::of_synced(leaf)?;
    let filter_memory = MemoryContext::new();
    let filter =
        filter_of(&layout, || Condition::of_trigger(leaf, FILTER_TRIGGER, &filter_memory))?;
    let mut recorder = Recorder::new(leaf, &layout, filter.as_ref())?;
    let mut progress = Progress::new(format!("recording the rows of \"{}\"", leaf.name()));
    let mut recorded = 0;
    for_each_row(leaf, |row, memory| {
        own_versions::spread()?;
        recorded += u64::from(recorder.backfill(row, kind, memory)?);
        progress.advance();
        Ok(())
    })?;
    Ok(recorded)
}

fn change_each(
    table: TableId,
    mut change: impl FnMut(&LogKey, &mut History) -> Result<()>,
) -> Result<()> {
    Log::open()?.for_each_key(table, |log, key| {
        log.change(key, None, Expect::Anything, |history| change(key, history))
    })
}

/// Removes all of a table's clocks, unrecorded.
pub fn forget_table(table: TableId) -> Result<()> {
    images::forget_move_outs(table)?;
    Log::open()?.forget_between(LogKey::table_bounds(table)).map(drop)
}

/// Removes the clocks of the columns that are `gone`, unrecorded. Returns the highest version that
/// each of the table's columns had in any row.
pub fn forget_columns(table: TableId, gone: &[ColumnId]) -> Result<BTreeMap<ColumnId, i64>> {
    let mut highest = BTreeMap::new();
    change_each(table, |_, history| {
        for (name, clock) in history.clocks_from(&Name::Sentinel) {
            if let Some(column) = name.column() {
                let version = highest.entry(column).or_insert(0);
                *version = clock.version.max(*version);
            }
        }
        history.retain(|name| name.column().is_none_or(|column| !gone.contains(&column)));
        // A history without a clock is not stored, and devices know the row by its key's spelling.
        let is_empty = history.clocks_from(&Name::Sentinel).next().is_none();
        if is_empty && history.spelling.is_some() {
            own_versions::spread()?;
            history.record_new_life();
        }
        Ok(())
    })?;
    Ok(highest)
}

pub fn encoded_key<'a>(key: &'a LogKey, history: &'a History) -> Result<&'a [u8]> {
    required(LogKey::split(key.as_bytes())?.1.or(history.spelling.as_deref()))
}

/// Stores each history under the key that its columns' types give it now, and has it go out as
/// devices will write it. Those that change are sent again. Returns how many did.
pub fn rekey_histories(root: &Relation) -> Result<u64> {
    let layout = Layout::of_synced(root)?;
    let mut memory = MemoryContext::new();
    let mut rekeyed = 0;
    Log::open()?.for_each_key(layout.table.id, |log, old_key| {
        memory.reset();
        let old = log.load(old_key)?.history;
        let encoded = encoded_key(old_key, &old)?;
        let Some(parts) = layout.try_decode_key(root, encoded, &memory)? else { return Ok(()) };
        let key = layout.key_from_parts(parts.into_iter(), &memory);
        let spelled = old.spelling.as_deref().unwrap_or(encoded);
        if key.log_key == *old_key && key.as_device_writes(spelled) == spelled {
            return Ok(());
        }
        rekeyed += 1;
        own_versions::spread()?;
        log.forget(old_key)?;
        // If two keys have become one, the history that is there first stays.
        let row = old.hint().map(|hint| RowLocation { hint, buckets: RowBuckets::default() });
        log.change(&key.log_key, row, Expect::Anything, |history| {
            if history.cl() == 0 {
                key.name_if_new(history, key.as_device_writes(spelled));
                history.control = old.control.clone();
                for (name, clock) in old.clocks_from(&Name::Sentinel) {
                    history.set(name.clone(), clock.clone());
                }
            }
            Ok(())
        })
    })?;
    Ok(rekeyed)
}

/// Records a delete for each live history that has no row any more.
pub fn record_vanished(root: &Relation) -> Result<()> {
    let layout = Layout::of_synced(root)?;
    let mut finder = RowFinder::of_latest(root, Lock::ShareRowExclusive)?;
    let mut memory = MemoryContext::new();
    let rows = Describer { layout: &layout, filter: None };
    let vanishing = Transition { cause: Cause::Backfill, old: None, new: None, spelling: None };
    let mut has_any = false;
    Log::open()?.for_each_key(layout.table.id, |log, key| {
        log.change_row_log(key, None, Expect::Anything, |row_log| {
            memory.reset();
            let history = &mut row_log.history;
            if !is_alive(history.cl()) {
                return Ok(());
            }
            let parts = || layout.try_decode_key(root, encoded_key(key, history)?, &memory);
            if finder.by_log_key(key.as_bytes(), history.hint(), &memory, parts)?.is_none() {
                rows.apply(&vanishing, history)?;
                images::address_tombstone(&layout, row_log, Removed::Unknown);
                has_any = true;
            }
            Ok(())
        })
    })?;
    if has_any { images::make_up_for_missing(&layout) } else { Ok(()) }
}
