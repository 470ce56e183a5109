//! Finds the uploaded rows that no later withdrawal would find on their device, and has each rechecked.
//!
//! The sender may not see the row afterwards: a withdrawal has spared it for its unsent edits, or the
//! upload itself has put it out of sight. Or its access record has no answer for the row, whose loss would
//! therefore go unnoticed. Or the device has other arguments than the server, since its write has lost or
//! has been corrected, and might lose the row before it hears of that. Or the row has lost to a delete that was
//! hidden when the device passed it.

use std::collections::BTreeSet;

use cloudsync_crdt::{Control, TableId, is_alive};
use cloudsync_error::{Result, required};
use cloudsync_host as host;
use cloudsync_pg::types::UUIDOID;
use cloudsync_pg::{Lock, MemoryContext, Snapshot, xact};
use cloudsync_wire::{Change, Value};

use crate::access::question::Questions;
use crate::access::visibility::Visibility;
use crate::catalog::Generation;
use crate::device::record::Record;
use crate::device::state::Uploader;
use crate::device::{DeviceId, RejectionId};
use crate::log::Log;
use crate::table::{Located, RowFinder};
use crate::upload::gather::rows::Upload;

/// The rejected rows in `kept` get notices of their own.
pub fn record(
    upload: &Upload,
    kept: &BTreeSet<RejectionId>,
    uploader: &mut Uploader,
    notices: TableId,
) -> Result<()> {
    let mut questions = Vec::new();
    for (root, layout) in &upload.tables {
        let of_table = layout.table.is_tracked().then(|| Questions::of(root, layout)).flatten();
        let of_table = of_table.filter(|it| it.branches.is_some() || !it.may_read_key);
        if let Some(unreviewed) =
            uploader.profile.unreviewed.as_mut().filter(|_| of_table.is_none())
        {
            unreviewed.insert(layout.table.id);
        }
        questions.push(of_table);
    }
    // Nothing has ever been hidden from a device without a record.
    let has_record = questions.iter().any(Option::is_none)
        && !Record::of(uploader.id, &Snapshot::latest())?.is_new();
    let is_candidate = |&row: &usize| {
        let packed = &upload.rows[row];
        (questions[packed.table()].is_some()
            || has_record && upload.tables[packed.table()].1.table.is_tracked())
            && is_alive(packed.cl)
            && !upload.refused.contains_key(&row)
            && (kept.is_empty() || !kept.contains(&uploader.id.rejection_id(&upload.log_key(row))))
    };
    let mut rows = host::collect((0..upload.rows.len()).filter(is_candidate));
    if rows.is_empty() {
        return Ok(());
    }
    rows.sort_by_key(|&row| upload.rows[row].table());
    let unseen = stray_among(upload, &rows, &questions, uploader.id)?;

    let mut log = Log::open()?;
    for (row, is_hidden) in unseen {
        let key = upload.log_key(row);
        let sent_key = upload.last_change_of(row).key;
        // A tie with a hidden value is decided without comparing, and a copy of the device may have written that.
        let may_differ = is_hidden && !log.load(&key)?.has_own_entry;
        let acknowledged = uploader.acknowledged;
        let control = Control::Unseen { acknowledged, row: key.as_bytes(), sent_key, may_differ };
        let key = uploader.id.key_of_unseen(notices, &key);
        log.put_control_entry(&key, &control, uploader.id.buckets(notices))?;
    }
    Ok(())
}

/// Each comes with whether it is hidden. `rows` are sorted by their tables. The device's lock keeps its record as it is.
fn stray_among(
    upload: &Upload,
    rows: &[usize],
    questions: &[Option<Questions>],
    device: DeviceId,
) -> Result<Vec<(usize, bool)>> {
    xact::command_counter_increment();
    let snapshot = Snapshot::latest();
    let generation = required(upload.sender.generation)?;
    let mut record = Record::of(device, &snapshot)?;
    let table_of = |row: usize| upload.rows[row].table();
    let mut stray = Vec::new();
    let mut memory = MemoryContext::new();
    snapshot.activate(|| {
        for rows in rows.chunk_by(|&a, &b| table_of(a) == table_of(b)) {
            let (root, layout) = &upload.tables[table_of(rows[0])];
            let questions = questions[table_of(rows[0])].as_ref();
            let mut visibility = Visibility::of(root, layout, &snapshot, || rows.len() as f64);
            let mut finder = RowFinder::of_latest(root, Lock::AccessShare)?;
            for &row in rows {
                cloudsync_pg::check_for_interrupts();
                memory.reset();
                let found = finder.by_key(&layout.decode_key(upload.canonical_key(row), &memory)?);
                let is_kept = |found, change| is_as_stored(&change, found, generation, &memory);
                let shown = found.zip(visibility.as_mut()).and_then(|(found, visibility)| {
                    (questions.is_none() || visibility.shows(found)).then_some(found)
                });
                let is_in_order = match (shown, questions) {
                    (Some(_), None) => true,
                    (Some(found), Some(questions)) => {
                        upload.changes_of(row).all(|change| is_kept(found, change))
                            && is_recorded(found, questions, &mut record, &snapshot, &memory)?
                    }
                    (None, _) => false,
                };
                if !is_in_order {
                    host::push(&mut stray, (row, shown.is_none()));
                }
            }
        }
        Ok(stray)
    })
}

/// Whether a branch that the record has for true passes the row.
fn is_recorded(
    found: Located,
    table: &Questions,
    record: &mut Record,
    snapshot: &Snapshot,
    memory: &MemoryContext,
) -> Result<bool> {
    // Otherwise nothing would tell if the policies had changed by the device's first download.
    if record.is_new() {
        return Ok(false);
    }
    for branch in table.plain_branches() {
        if table.row_meets_conditions(branch, found, snapshot)? {
            return Ok(true);
        }
    }
    let mut arguments = Vec::new();
    for question in &table.all {
        question.arguments_of(found, &mut arguments, memory);
        let answer = record.answers.get(
            question.id,
            &arguments,
            || question.hash_of_anchor(&arguments),
            snapshot,
        )?;
        if answer.is_some_and(|it| it.has_passed)
            && table.row_meets_conditions(question.branch, found, snapshot)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// False if the change is to a column that images hold, and the row has another value there.
fn is_as_stored(
    change: &Change,
    found: Located,
    generation: Generation,
    memory: &MemoryContext,
) -> bool {
    let Located { row, layout, .. } = found;
    let id = layout.table.column_meant(change.column, Some(generation));
    let column = id.and_then(|id| layout.index_of(id)).map(|index| &layout.columns[index]);
    let Some(column) = column.filter(|it| layout.image.numbers().any(|number| number == it.number))
    else {
        return true;
    };
    match (column.codec.encode(row.get(column.number), memory), change.value) {
        (Value::Text(stored), Value::Text(sent)) if column.codec.base_type() == UUIDOID => {
            stored.eq_ignore_ascii_case(sent)
        }
        (stored, sent) => stored == sent,
    }
}
