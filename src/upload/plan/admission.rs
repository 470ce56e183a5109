//! Checks an upload's rows against what one user may do to the log, before any of them is written.
//!
//! A clock may not be [driven up](cloudsync_crdt::clock_limit) to where honest writes lose. And a role
//! that policies bind may fill only so much of the log with tombstones of rows that never existed.

use std::collections::BTreeSet;

use cloudsync_crdt::{History, Name, TableId, clock_limit, is_alive};
use cloudsync_error::{Error, Result, SqlState};
use cloudsync_pg::{Lock, MemoryContext, Privilege, xact};

use crate::device::User;
use crate::device::rejected_rows::RefusalReason;
use crate::device::usage::{self, LockedUsage};
use crate::log::Log;
use crate::table::RowFinder;
use crate::upload::error_context::ErrorContext;
use crate::upload::gather::incoming::IncomingRow;
use crate::upload::gather::rows::Upload;

/// About what a tombstone takes in the log and its indexes, besides its key.
const TOMBSTONE_OVERHEAD: u64 = 150;

/// The deletes of rows that this database has never had.
#[derive(Default)]
pub struct UnknownDeletes {
    /// Of those that are kept.
    bytes: u64,
    /// The tables in which some were dropped. Their sender has tombstones that the server lacks.
    pub dropped_in: BTreeSet<TableId>,
}

impl UnknownDeletes {
    /// Counts them towards their user's limit, once the upload's rows are written.
    pub fn charge(&self) -> Result<()> {
        if self.bytes == 0 {
            return Ok(());
        }
        let mut locked = LockedUsage::lock(User::current().id())?;
        locked.usage.unknown_delete_bytes += self.bytes;
        locked.save()
    }
}

pub fn admit(upload: &mut Upload, context: &mut ErrorContext) -> Result<UnknownDeletes> {
    check_clocks(upload, context)?;
    limit_unknown_deletes(upload)
}

fn check_clocks(upload: &mut Upload, context: &mut ErrorContext) -> Result<()> {
    for index in std::mem::take(&mut upload.rows_with_high_clocks) {
        if upload.refused.contains_key(&index) {
            continue;
        }
        let row = upload.unpack(upload.whole_row(index))?;
        let history = Log::open()?.load(&row.key.log_key)?.history;
        let has_ended = row.as_meant(&upload.tables[row.table].1, &history).cl < history.cl();
        let Some(number) = excessive_clock(&row, &history, has_ended) else { continue };
        let message = format!("the clock {number} is too far ahead of this row's");
        let error = Error::new(SqlState::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, message)
            .hint("No device counts that far by itself. Make the edit again after a download.");
        if !upload.is_partial() {
            context.on_row(&upload.tables[row.table].1, &row.spelled);
            return Err(error);
        }
        upload.refused.insert(index, RefusalReason::from(&error));
    }
    Ok(())
}

/// The columns of a life that `has_ended` lose whatever their versions.
fn excessive_clock(row: &IncomingRow, history: &History, has_ended: bool) -> Option<i64> {
    let now = xact::now();
    // A stranger's deletes must not add up, each within a step of the last.
    let stored_cl = if is_alive(row.cl) { history.cl() } else { history.proven_cl() };
    let stored_cl = stored_cl.max(row.floor);
    let columns =
        row.changes.iter().filter(|it| is_alive(row.cl) && !has_ended && it.name != Name::Sentinel);
    let versions =
        columns.map(|it| (it.version, history.clock(&it.name).map_or(0, |it| it.version)));
    let mut numbers = versions.chain([(row.cl, stored_cl)]);
    numbers.find(|&(sent, stored)| !clock_limit::allows(sent, stored, now)).map(|it| it.0)
}

fn limit_unknown_deletes(upload: &mut Upload) -> Result<UnknownDeletes> {
    let mut unknown = UnknownDeletes::default();
    let is_delete =
        |&row: &usize| !is_alive(upload.rows[row].cl) && !upload.refused.contains_key(&row);
    let mut deletes = cloudsync_host::collect((0..upload.rows.len()).filter(is_delete));
    deletes.sort_by_key(|&row| upload.rows[row].table());
    let mut room = None;
    let mut dropped = BTreeSet::new();
    let mut memory = MemoryContext::new();
    for rows in deletes.chunk_by(|&a, &b| upload.rows[a].table() == upload.rows[b].table()) {
        let (root, layout) = &upload.tables[upload.rows[rows[0]].table()];
        if !(root.applies_policies() && root.grants(Privilege::Delete)) {
            continue;
        }
        let mut log = Log::open()?;
        let mut finder = RowFinder::of_latest(root, Lock::RowExclusive)?;
        for &row in rows {
            cloudsync_pg::check_for_interrupts();
            memory.reset();
            let key = upload.canonical_key(row);
            if log.load(&upload.log_key(row))?.history.cl() > 0
                || finder.by_key(&layout.decode_key(key, &memory)?).is_some()
            {
                continue;
            }
            let room = match room {
                Some(room) => room,
                None => *room.insert(room_for_today(upload)?),
            };
            let size =
                TOMBSTONE_OVERHEAD + (key.len() + upload.last_change_of(row).key.len()) as u64;
            if unknown.bytes + size <= room {
                unknown.bytes += size;
            } else {
                dropped.insert(row);
                unknown.dropped_in.insert(layout.table.id);
            }
        }
    }
    upload.dropped_deletes = dropped;
    Ok(unknown)
}

fn room_for_today(upload: &Upload) -> Result<u64> {
    let used = usage::unknown_delete_bytes(User::current().id())?;
    Ok(upload.catalog.device_limits().unknown_delete_bytes.saturating_sub(used))
}
