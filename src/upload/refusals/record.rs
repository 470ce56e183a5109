//! Brings a device's rejected rows up to date with what has become of its upload, within their limits.

use std::collections::{BTreeMap, BTreeSet};

use cloudsync_crdt::{DevicePosition, LogKey, Resent, is_alive};
use cloudsync_error::{Error, Result, SqlState, required};
use cloudsync_host as host;
use cloudsync_pg::{Lock, MemoryContext, Relation, xact};
use cloudsync_wire::Change;
use cloudsync_wire::payload::{CHANGES_VERSION, Compression, PayloadWriter};

use super::LockedDevice;
use super::requeue::Requeued;
use crate::catalog::settings::{DeviceLimits, MAX_REFUSALS};
use crate::device::RejectionId;
use crate::device::rejected_rows::RejectionState::{self, Overwritten, Refused, Resolved, Waiting};
use crate::device::rejected_rows::{RefusalReason, RejectedRow, RejectedRows};
use crate::device::state::{self, Uploader};
use crate::log::Log;
use crate::table::{Layout, RowFinder};
use crate::upload::driver::Outcome;
use crate::upload::error_context::ErrorContext;
use crate::upload::gather::rows::Upload;
use crate::upload::plan::parents::Reference;
use crate::upload::write::hold_back::HeldBack;

/// A refusal is reported by its key, so a key of ordinary length is kept even beyond the limit on bytes.
const ALWAYS_KEPT_KEY_LEN: usize = 256;
/// Each takes a lock.
const MAX_DEVICES_TO_DROP_FROM: usize = 8;

fn refused(sqlstate: SqlState, message: &str) -> RejectionState {
    Refused { reason: RefusalReason::from(&Error::new(sqlstate, message)), awaits: None }
}

struct RejectionWriter<'a, 'p> {
    upload: &'a Upload<'p>,
    limits: DeviceLimits,
    stored: &'a mut RejectedRows,
    /// The rejected rows that this upload has stored.
    written: BTreeSet<RejectionId>,
    /// For each of the upload's tables, once a row of it has been refused.
    parents: Vec<Option<Vec<(Reference, RowFinder<'static>)>>>,
    log: Log,
}

/// Returns the rejected rows that the upload has added or repeated.
pub fn record(
    upload: &Upload,
    Outcome { refused: mut refused_rows, held_back: mut held }: Outcome,
    Requeued { replaced, overwritten, outdated, .. }: &Requeued,
    LockedDevice { device, uploader, rejected_rows: stored, .. }: &mut LockedDevice,
    context: &mut ErrorContext,
) -> Result<BTreeSet<RejectionId>> {
    for (&row, reason) in upload.partly_refused.iter().filter(|(row, _)| !held.contains_key(row)) {
        refused_rows.entry(row).or_insert_with(|| reason.clone());
    }
    if refused_rows.is_empty()
        && held.is_empty()
        && upload.unsynced.changes.is_empty()
        && !stored.had_any
    {
        return Ok(BTreeSet::new());
    }
    let parents = upload.tables.iter().map(|_| None).collect();
    let (log, limits) = (Log::open()?, device.limits);
    let mut writer =
        RejectionWriter { upload, limits, stored, written: BTreeSet::new(), parents, log };

    for (row, reason) in refused_rows {
        held.remove(&row);
        let mut awaits = None;
        if is_alive(upload.rows[row].cl) {
            awaits = writer.awaited_by(row, context)?;
        } else {
            let version = upload.last_change_of(row).db_version;
            uploader.refused_deletes = uploader.refused_deletes.max(Some(version));
        }
        writer.keep(row, Refused { reason, awaits })?;
    }
    for (row, held) in held {
        if held == HeldBack::Incomplete {
            uploader.oldest_waiting.get_or_insert_with(xact::now);
            writer.keep(row, Waiting)?;
        } else if held == HeldBack::Pruned {
            let sqlstate = SqlState::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
            writer.keep(row, refused(sqlstate, "the row was deleted long ago"))?;
        // An edit that took effect in the earlier table can come again.
        } else if DevicePosition::of(&upload.last_change_of(row)) > uploader.acknowledged
            || replaced.contains(&writer.rejection_id_of(row))
        {
            let message = "the table has been synced anew since the device received this row";
            writer
                .keep(row, refused(SqlState::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message))?;
        }
    }
    writer.keep_those_of_unsynced_tables()?;
    for &id in replaced {
        if !writer.written.contains(&id) {
            writer.close(id, overwritten.get(&id).copied())?;
        }
    }
    for &id in outdated.difference(replaced) {
        if !writer.written.contains(&id) {
            writer.stop_awaiting(id)?;
        }
    }
    writer.give_up_waiting(uploader)?;
    if !writer.written.is_empty() {
        writer.keep_within_limit()?;
    }
    Ok(writer.written)
}

impl RejectionWriter<'_, '_> {
    fn rejection_id_of(&self, row: usize) -> RejectionId {
        self.stored.device.rejection_id(&self.upload.log_key(row))
    }

    fn keep(&mut self, row: usize, state: RejectionState) -> Result<()> {
        self.keep_changes(
            self.upload.log_key(row),
            &host::collect(self.upload.changes_of(row)),
            state,
        )
    }

    fn keep_those_of_unsynced_tables(&mut self) -> Result<()> {
        let mut changes = host::collect(self.upload.unsynced.changes.iter());
        changes.sort_unstable_by_key(|(table, it)| (*table, it.key, it.db_version, it.seq));
        for of_row in changes.chunk_by(|a, b| (a.0, a.1.key) == (b.0, b.1.key)) {
            let row = LogKey::new(of_row[0].0, of_row[0].1.key);
            let state = refused(SqlState::ERRCODE_UNDEFINED_TABLE, "the table is no longer synced");
            self.keep_changes(row, &host::collect(of_row.iter().map(|it| it.1)), state)?;
        }
        Ok(())
    }

    /// Stores a row's changes as rejected. A refusal is announced unless it has been before.
    fn keep_changes(
        &mut self,
        row: LogKey,
        sent: &[Change],
        mut state: RejectionState,
    ) -> Result<()> {
        cloudsync_pg::check_for_interrupts();
        let id = self.stored.device.rejection_id(&row);
        let known = self.stored.get(id)?;
        let used = self
            .stored
            .usage()?
            .refused_bytes
            .saturating_sub(known.as_ref().map_or(0, RejectedRow::size));
        let room = self.limits.refused_bytes.saturating_sub(used);
        let sent_key = required(sent.last())?.key;
        let keeps_key = sent_key.len() <= ALWAYS_KEPT_KEY_LEN || sent_key.len() as u64 <= room;
        let changes = self.payload_of(sent, room)?;
        if changes.is_none() && state == Waiting {
            let sqlstate = SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED;
            state =
                refused(sqlstate, "there is no room for this row to wait for its other columns");
        }
        let positions = sent.iter().map(DevicePosition::of);
        let mut rejected = RejectedRow {
            id,
            made: xact::now(),
            state,
            last_position: positions.max().unwrap_or_default(),
            row,
            sent_key: if keeps_key { host::copy(sent_key) } else { Vec::new() },
            changes,
        };

        let is_refused = |rejected: &RejectedRow| matches!(rejected.state, Refused { .. });
        self.written.insert(id);
        // An earlier upload has come again, or the device is back from a backup. The notice of the
        // later refusal takes back these changes too.
        if known
            .as_ref()
            .is_some_and(|known| is_refused(known) && known.last_position > rejected.last_position)
            && is_refused(&rejected)
        {
            return self.stored.announce(id, &mut self.log);
        }
        let known = known.filter(|known| {
            known.last_position == rejected.last_position
                && known.changes == rejected.changes
                && is_refused(known) == is_refused(&rejected)
                && !matches!(known.state, Resolved | Overwritten(_))
        });
        match known {
            Some(known) => rejected.made = known.made,
            None if is_refused(&rejected) => self.stored.announce(id, &mut self.log)?,
            None => {}
        }
        self.stored.put(&rejected)
    }

    /// `None` if it would take more than `room` bytes.
    fn payload_of(&self, changes: &[Change], room: u64) -> Result<Option<Vec<u8>>> {
        let mut writer = PayloadWriter::default();
        for change in changes {
            if (writer.size() + change.encoded_len()) as u64 > room {
                return Ok(None);
            }
            writer.push(change)?;
        }
        let payload =
            writer.finish(CHANGES_VERSION, self.upload.sender.schema_hash, Compression::None)?;
        Ok(Some(host::copy(payload)))
    }

    /// One that is sent again has most likely passed before, so it may need anything that was lost with it.
    fn awaited_by(
        &mut self,
        row: usize,
        context: &mut ErrorContext,
    ) -> Result<Option<RejectionId>> {
        let upload = self.upload;
        if upload.refused.contains_key(&row) {
            return Ok(None);
        }
        let is_resent = upload.changes_of(row).any(|change| Resent::of(&change).is_some())
            && !upload.partly_refused.contains_key(&row);
        let lost_writes = is_resent.then(|| self.stored.device.id_of_lost_writes());
        Ok(self.missing_parent_of(row, context)?.or(lost_writes))
    }

    /// A row that the refused one refers to, and that its table lacks.
    fn missing_parent_of(
        &mut self,
        row: usize,
        context: &mut ErrorContext,
    ) -> Result<Option<RejectionId>> {
        let upload = self.upload;
        let table = upload.rows[row].table();
        if self.parents[table].is_none() {
            self.parents[table] = Some(synced_parents(&upload.tables[table].0)?);
        }
        let child = upload.unpack(upload.whole_row(row))?;
        let memory = MemoryContext::new();
        for (reference, finder) in self.parents[table].iter_mut().flatten() {
            let Some(key) = reference.key_in(upload, &child, &memory, context)? else { continue };
            let is_there =
                finder.by_key(&reference.parent.decode_key(&key.canonical, &memory)?).is_some();
            finder.release_pins();
            if !is_there {
                return Ok(Some(self.stored.device.rejection_id(&key.log_key)));
            }
        }
        Ok(None)
    }

    fn stop_awaiting(&mut self, id: RejectionId) -> Result<()> {
        let mut rejected = required(self.stored.get(id)?)?;
        if let Refused { awaits, .. } = &mut rejected.state {
            *awaits = None;
        }
        self.stored.put(&rejected)
    }

    /// Closes the record of a rejected row that has now passed.
    fn close(&mut self, id: RejectionId, overwritten: Option<DevicePosition>) -> Result<()> {
        let rejected = required(self.stored.get(id)?)?;
        if rejected.state == Waiting {
            // All of the row has just been written, and so reaches the device without a replay.
            return self.stored.remove(id);
        }
        let state = match rejected.state {
            Refused { reason, .. } if overwritten.is_some() => Overwritten(reason),
            _ => Resolved,
        };
        let last_position = overwritten.unwrap_or(rejected.last_position);
        self.stored.put(&RejectedRow { state, last_position, changes: None, ..rejected })
    }

    /// Refuses the rows whose other columns are overdue, so that their users hear of them.
    fn give_up_waiting(&mut self, uploader: &mut Uploader) -> Result<()> {
        let since = xact::now().saturating_sub(self.limits.waiting_seconds);
        if uploader.oldest_waiting.is_none_or(|oldest| oldest >= since) {
            return Ok(());
        }
        let waiting = self.stored.waiting()?;
        uploader.oldest_waiting = waiting.iter().map(|it| it.1).filter(|&made| made >= since).min();
        for (id, _) in waiting.into_iter().filter(|&(_, made)| made < since) {
            let sqlstate = SqlState::ERRCODE_NOT_NULL_VIOLATION;
            let state = refused(sqlstate, "some of this new row's columns have never arrived");
            let rejected = required(self.stored.get(id)?)?;
            self.stored.put(&RejectedRow { state, made: xact::now(), ..rejected })?;
            self.stored.announce(id, &mut self.log)?;
        }
        Ok(())
    }

    /// Drops the oldest of the user's refusals from earlier uploads, those that were made up for first.
    fn keep_within_limit(&mut self) -> Result<()> {
        let mut excess = self.stored.usage()?.refusals.saturating_sub(self.limits.refusals);
        if excess == 0 {
            return Ok(());
        }
        let mut earlier = self.stored.of_same_user()?;
        // Another device's rows may have waited for ever, since only its own upload ends that.
        let device = self.stored.device;
        let must_stay = |id: &RejectionId, is_waiting| id.device() == device && is_waiting;
        earlier.retain(|(id, it)| !must_stay(id, it.is_waiting) && !self.written.contains(id));
        if (earlier.len() as u64) < excess {
            return Err(Error::over_limit(
                format!(
                    "more than {} of this user's rows are refused or wait",
                    self.limits.refusals
                ),
                format!("Send smaller payloads, or raise the setting {MAX_REFUSALS}."),
            ));
        }
        earlier.sort_unstable_by_key(|&(id, it)| (it.is_refused || it.is_waiting, it.made, id));
        let mut is_locked = BTreeMap::from([(device, true)]);
        for (id, _) in earlier {
            if !is_locked.contains_key(&id.device()) && is_locked.len() <= MAX_DEVICES_TO_DROP_FROM
            {
                is_locked.insert(id.device(), state::try_lock(id.device())?);
            }
            if is_locked.get(&id.device()) == Some(&true) {
                self.stored.remove(id)?;
                excess -= 1;
            }
            if excess == 0 {
                break;
            }
        }
        Ok(())
    }
}

fn synced_parents(child: &Relation) -> Result<Vec<(Reference, RowFinder<'static>)>> {
    let mut parents = Vec::new();
    for key in child.foreign_keys() {
        let parent = Relation::open(key.parent, Lock::AccessShare);
        if !parent.is_partition()
            && let Some(layout) = Layout::of(&parent)?
            && let Some(reference) = Reference::new(&key, &layout)
        {
            parents.push((reference, RowFinder::of_latest(&parent, Lock::AccessShare)?));
        }
    }
    Ok(parents)
}
