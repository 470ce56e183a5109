//! Finds the uploaded rows of tracked tables that no later withdrawal would find on their device.
//!
//! Either the sender may not see the row afterwards: a withdrawal has spared it for its unsent edits,
//! or the upload itself has put it out of sight. Or the device has another scope value than the server,
//! since its write has lost or a trigger has corrected it, and might lose the row before it hears of that.

use std::collections::BTreeSet;

use cloudsync_crdt::{Control, TableId, is_alive};
use cloudsync_error::{Result, required};
use cloudsync_host as host;
use cloudsync_pg::types::UUIDOID;
use cloudsync_pg::{Lock, MemoryContext, Snapshot, xact};
use cloudsync_wire::{Change, Value};

use crate::access::record::recheck;
use crate::access::visibility::Visibility;
use crate::catalog::Generation;
use crate::device::RejectionId;
use crate::device::state::Uploader;
use crate::log::{Log, own_versions};
use crate::table::{Located, RowFinder};
use crate::upload::gather::rows::Upload;

/// The rejected rows in `kept` get notices of their own.
pub fn record(
    upload: &Upload,
    kept: &BTreeSet<RejectionId>,
    uploader: &Uploader,
    notices: TableId,
) -> Result<()> {
    let is_candidate = |&row: &usize| {
        let packed = &upload.rows[row];
        upload.tables[packed.table()].1.table.is_tracked()
            && is_alive(packed.cl)
            && !upload.refused.contains_key(&row)
            && (kept.is_empty() || !kept.contains(&uploader.id.rejection_id(&upload.log_key(row))))
    };
    let mut rows = host::collect((0..upload.rows.len()).filter(is_candidate));
    if rows.is_empty() {
        return Ok(());
    }
    rows.sort_by_key(|&row| upload.rows[row].table());

    // A recheck spares the rows of an upload that has left a control entry after it in the log. That is
    // right only if the rows are judged with what the recheck is about, which must have committed.
    if own_versions::current().is_none() {
        own_versions::take_another(0)?;
    }
    let may_miss_a_recheck = recheck::is_another_in_flight()?;
    let stray = stray_among(upload, &rows, required(upload.sender.generation)?)?;
    let logs_a_control_entry = !kept.is_empty() || !stray.is_empty();
    let unseen = if may_miss_a_recheck && logs_a_control_entry { rows } else { stray };

    let mut log = Log::open()?;
    for row in unseen {
        let key = upload.log_key(row);
        let sent_key = upload.last_change_of(row).key;
        let control =
            Control::Unseen { acknowledged: uploader.acknowledged, row: key.as_bytes(), sent_key };
        let key = uploader.id.key_of_unseen(notices, &key);
        log.put_control_entry(&key, &control, uploader.id.buckets(notices))?;
    }
    Ok(())
}

/// `rows` are sorted by their tables.
fn stray_among(upload: &Upload, rows: &[usize], generation: Generation) -> Result<Vec<usize>> {
    xact::command_counter_increment();
    let snapshot = Snapshot::latest();
    let table_of = |row: usize| upload.rows[row].table();
    let mut stray = Vec::new();
    let mut memory = MemoryContext::new();
    snapshot.activate(|| {
        for rows in rows.chunk_by(|&a, &b| table_of(a) == table_of(b)) {
            let (root, layout) = &upload.tables[table_of(rows[0])];
            let mut visibility = Visibility::of(root, layout, &snapshot, || rows.len() as f64);
            let mut finder = RowFinder::of_latest(root, Lock::AccessShare)?;
            for &row in rows {
                cloudsync_pg::check_for_interrupts();
                memory.reset();
                let found = finder.by_key(&layout.decode_key(upload.canonical_key(row), &memory)?);
                let is_in_order =
                    found.zip(visibility.as_mut()).is_some_and(|(found, visibility)| {
                        let is_kept = |change| is_as_stored(&change, found, generation, &memory);
                        visibility.shows(found) && upload.changes_of(row).all(is_kept)
                    });
                if !is_in_order {
                    host::push(&mut stray, row);
                }
            }
        }
        Ok(stray)
    })
}

/// False if the change is to a scope column, and the row has another value there.
fn is_as_stored(
    change: &Change,
    found: Located,
    generation: Generation,
    memory: &MemoryContext,
) -> bool {
    let Located { row, layout, .. } = found;
    let id = layout.table.column_meant(change.column, Some(generation));
    let scope = id.and_then(|id| layout.table.scope_on(id));
    let Some(index) = scope.and_then(|scope| layout.index_of(scope.column)) else { return true };
    let column = &layout.columns[index];
    match (column.codec.encode(row.get(column.number), memory), change.value) {
        (Value::Text(stored), Value::Text(sent)) if column.codec.base_type() == UUIDOID => {
            stored.eq_ignore_ascii_case(sent)
        }
        (stored, sent) => stored == sent,
    }
}
