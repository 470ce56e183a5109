//! Brings a device's cases up to date with what has become of its upload, within their limits.

use std::collections::{BTreeMap, BTreeSet};

use cloudsync_crdt::{Position, is_alive};
use cloudsync_error::{Error, Result, SqlState, required};
use cloudsync_pg::{Lock, MemoryContext, Relation, ScanSnapshot, xact};
use cloudsync_wire::payload::{CHANGES_VERSION, Compression, PayloadWriter};

use super::position_of;
use super::recall::Recalled;
use super::sift::Refused;
use crate::apply::Sender;
use crate::apply::focus::Focus;
use crate::apply::hold_back::Held;
use crate::apply::parents::Reference;
use crate::apply::upload::Upload;
use crate::catalog::settings::{DeviceLimits, MAX_REFUSALS};
use crate::log::Log;
use crate::notices::CaseId;
use crate::notices::cases::{Case, Cases, State, Why};
use crate::notices::devices::{self, Uploader};
use crate::table::{Layout, RowFinder};

use cloudsync_host as host;

/// A refusal is reported by its key, so a key of ordinary length is kept even beyond the limit on bytes.
const ALWAYS_KEPT_KEY_LEN: usize = 256;
/// Each takes a lock.
const MAX_DEVICES_TO_DROP_FROM: usize = 8;

pub(super) struct Outcome<'a, 'p> {
    pub upload: &'a Upload<'p>,
    pub refused: Refused,
    pub recalled: &'a Recalled,
}

fn refused(sqlstate: SqlState, message: &str) -> State {
    State::Refused { why: Why::from(&Error::new(sqlstate, message)), missing_parent: None }
}

struct Clerk<'a, 'p> {
    upload: &'a Upload<'p>,
    sender: Sender,
    limits: DeviceLimits,
    cases: &'a mut Cases,
    /// The cases that this upload has written.
    written: BTreeSet<CaseId>,
    /// For each of the upload's tables, once a row of it has been refused.
    parents: Vec<Option<Vec<(Reference, RowFinder<'static>)>>>,
    log: Log,
}

/// Returns the cases that the upload has made or repeated.
pub(super) fn record(
    outcome: Outcome,
    sender: Sender,
    limits: DeviceLimits,
    uploader: &mut Uploader,
    cases: &mut Cases,
    focus: &mut Focus,
) -> Result<BTreeSet<CaseId>> {
    let Outcome {
        upload,
        refused: refused_rows,
        recalled: Recalled { replaced, overwritten, outdated, .. },
    } = outcome;
    let mut held = required(upload.hold_back.as_ref())?.rows.take();
    if refused_rows.is_empty() && held.is_empty() && !cases.had_any {
        return Ok(BTreeSet::new());
    }
    let parents = upload.tables.iter().map(|_| None).collect();
    let log = Log::open()?;
    let mut clerk = Clerk { upload, sender, limits, cases, written: BTreeSet::new(), parents, log };

    for (row, why) in refused_rows {
        held.remove(&row);
        let mut missing_parent = None;
        if is_alive(upload.rows[row].cl) {
            missing_parent = clerk.missing_parent_of(row, focus)?;
        } else {
            let version = upload.last_change_of(row).db_version;
            uploader.refused_deletes = uploader.refused_deletes.max(Some(version));
        }
        clerk.keep(row, State::Refused { why, missing_parent })?;
    }
    for (row, held) in held {
        if held == Held::Incomplete {
            uploader.oldest_waiting.get_or_insert_with(xact::now);
        }
        // An insert that took effect can come again after somebody has deleted its row.
        let is_news = position_of(&upload.last_change_of(row)) > uploader.mark
            || replaced.contains(&clerk.case_of(row));
        match held {
            Held::Incomplete => clerk.keep(row, State::Waiting)?,
            Held::BehindTombstone if is_news => {
                let sqlstate = SqlState::ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION;
                clerk.keep(row, refused(sqlstate, "a row with this key has been deleted"))?;
            }
            Held::BehindTombstone => {}
        }
    }
    for &id in replaced {
        if !clerk.written.contains(&id) {
            clerk.close(id, overwritten.contains(&id))?;
        }
    }
    for &id in outdated.difference(replaced) {
        if !clerk.written.contains(&id) {
            clerk.stop_awaiting_parent(id)?;
        }
    }
    clerk.give_up_waiting(uploader)?;
    if !clerk.written.is_empty() {
        clerk.keep_within_limit()?;
    }
    Ok(clerk.written)
}

impl Clerk<'_, '_> {
    fn case_of(&self, row: usize) -> CaseId {
        self.cases.device.case(&self.upload.log_key(row))
    }

    /// Makes a case of the row's changes. A refusal is announced unless it has been before.
    fn keep(&mut self, row: usize, mut state: State) -> Result<()> {
        cloudsync_pg::check_for_interrupts();
        let id = self.case_of(row);
        let known = self.cases.get(id)?;
        let used =
            self.cases.usage()?.refused_bytes.saturating_sub(known.as_ref().map_or(0, Case::size));
        let room = self.limits.refused_bytes.saturating_sub(used);
        let sent_key = self.upload.last_change_of(row).key;
        let keeps_key = sent_key.len() <= ALWAYS_KEPT_KEY_LEN || sent_key.len() as u64 <= room;
        let changes = self.payload_of(row, room)?;
        if changes.is_none() && state == State::Waiting {
            let sqlstate = SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED;
            state =
                refused(sqlstate, "there is no room for this row to wait for its other columns");
        }
        let positions = self.upload.changes_of(row).map(|change| position_of(&change));
        let mut case = Case {
            id,
            made: xact::now(),
            state,
            through: positions.max().unwrap_or(Position(0)),
            row: self.upload.log_key(row),
            sent_key: if keeps_key { host::copy(sent_key) } else { Vec::new() },
            changes,
        };

        let is_refused = |case: &Case| matches!(case.state, State::Refused { .. });
        self.written.insert(id);
        // An earlier upload has come again, or the device is back from a backup. The notice of the
        // later refusal takes back these changes too.
        if known.as_ref().is_some_and(|known| is_refused(known) && known.through > case.through)
            && is_refused(&case)
        {
            return self.cases.announce(id, &mut self.log);
        }
        let known = known.filter(|known| {
            known.through == case.through
                && known.changes == case.changes
                && is_refused(known) == is_refused(&case)
                && !matches!(known.state, State::Resolved | State::Overwritten(_))
        });
        match known {
            Some(known) => case.made = known.made,
            None if is_refused(&case) => self.cases.announce(id, &mut self.log)?,
            None => {}
        }
        self.cases.put(&case)
    }

    /// `None` if it would take more than `room` bytes.
    fn payload_of(&self, row: usize, room: u64) -> Result<Option<Vec<u8>>> {
        let mut writer = PayloadWriter::default();
        for change in self.upload.changes_of(row) {
            if (writer.size() + change.encoded_len()) as u64 > room {
                return Ok(None);
            }
            writer.push(&change)?;
        }
        let payload = writer.finish(CHANGES_VERSION, self.sender.schema_hash, Compression::None)?;
        Ok(Some(host::copy(payload)))
    }

    /// A row that the refused one refers to, and that its table lacks.
    fn missing_parent_of(&mut self, row: usize, focus: &mut Focus) -> Result<Option<CaseId>> {
        let upload = self.upload;
        if upload.unfit_keys.contains_key(&row) {
            return Ok(None);
        }
        let table = upload.rows[row].table();
        if self.parents[table].is_none() {
            self.parents[table] = Some(synced_parents(&upload.tables[table].0)?);
        }
        let child = upload.unpack(upload.whole_row(row))?;
        let memory = MemoryContext::new();
        for (reference, finder) in self.parents[table].iter_mut().flatten() {
            let Some(key) = reference.key_in(upload, &child, &memory, focus)? else { continue };
            let is_there =
                finder.by_key(&reference.parent.decode_key(&key.canonical, &memory)?).is_some();
            finder.release_pins();
            if !is_there {
                return Ok(Some(self.cases.device.case(&key.log_key)));
            }
        }
        Ok(None)
    }

    fn stop_awaiting_parent(&mut self, id: CaseId) -> Result<()> {
        let mut case = required(self.cases.get(id)?)?;
        if let State::Refused { missing_parent, .. } = &mut case.state {
            *missing_parent = None;
        }
        self.cases.put(&case)
    }

    /// Ends a case whose row has passed.
    fn close(&mut self, id: CaseId, is_overwritten: bool) -> Result<()> {
        let case = required(self.cases.get(id)?)?;
        if case.state == State::Waiting {
            // All of the row has just been written, and so reaches the device without a replay.
            return self.cases.remove(id);
        }
        let state = match case.state {
            State::Refused { why, .. } if is_overwritten => State::Overwritten(why),
            _ => State::Resolved,
        };
        self.cases.put(&Case { state, changes: None, ..case })
    }

    /// Refuses the rows whose other columns are overdue, so that their users hear of them.
    fn give_up_waiting(&mut self, uploader: &mut Uploader) -> Result<()> {
        let since = xact::now().saturating_sub(self.limits.waiting_seconds);
        if uploader.oldest_waiting.is_none_or(|oldest| oldest >= since) {
            return Ok(());
        }
        let waiting = self.cases.waiting()?;
        uploader.oldest_waiting = waiting.iter().map(|it| it.1).filter(|&made| made >= since).min();
        for (id, _) in waiting.into_iter().filter(|&(_, made)| made < since) {
            let sqlstate = SqlState::ERRCODE_NOT_NULL_VIOLATION;
            let state = refused(sqlstate, "some of this new row's columns have never arrived");
            let case = required(self.cases.get(id)?)?;
            self.cases.put(&Case { state, made: xact::now(), ..case })?;
            self.cases.announce(id, &mut self.log)?;
        }
        Ok(())
    }

    /// Drops the oldest of the user's refusals from earlier uploads, those that were made up for first.
    fn keep_within_limit(&mut self) -> Result<()> {
        let mut excess = self.cases.usage()?.refusals.saturating_sub(self.limits.refusals);
        if excess == 0 {
            return Ok(());
        }
        let mut earlier = self.cases.of_same_user()?;
        // Another device's rows may have waited for ever, since only its own upload ends that.
        let device = self.cases.device;
        let must_stay = |id: &CaseId, is_waiting| id.device() == device && is_waiting;
        earlier.retain(|(id, it)| !must_stay(id, it.is_waiting) && !self.written.contains(id));
        if (earlier.len() as u64) < excess {
            return Err(Error::over_limit(
                format!(
                    "more than {} of this device's rows are refused or wait",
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
                is_locked.insert(id.device(), devices::try_lock(id.device())?);
            }
            if is_locked.get(&id.device()) == Some(&true) {
                self.cases.remove(id)?;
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
            parents.push((
                reference,
                RowFinder::new(&parent, Lock::AccessShare, ScanSnapshot::Latest)?,
            ));
        }
    }
    Ok(parents)
}
