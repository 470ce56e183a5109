//! Brings a device's cases up to date with what has become of its upload, within their limits.

use std::collections::BTreeSet;

use cloudsync_crdt::{Position, is_alive};
use cloudsync_host as host;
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
use crate::error::{Error, Result, SqlState};
use crate::log::Log;
use crate::notices::CaseId;
use crate::notices::cases::{Case, Cases, State, Why};
use crate::notices::devices::Uploader;
use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::runtime::memory::Arena;
use crate::pg::storage::snapshot::View;
use crate::pg::storage::xact;
use crate::store::required;
use crate::table::{Layout, RowFinder};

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
    let Outcome { upload, refused: refused_rows, recalled: Recalled { replaced, outdated, .. } } =
        outcome;
    let mut held = required(upload.hold_back.as_ref())?.rows.take();
    if refused_rows.is_empty() && held.is_empty() && cases.summaries().is_empty() {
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
            clerk.close(id)?;
        }
    }
    for &id in outdated.difference(replaced) {
        if !clerk.written.contains(&id) {
            clerk.stop_awaiting_parent(id)?;
        }
    }
    clerk.give_up_waiting()?;
    clerk.keep_within_limit()?;
    Ok(clerk.written)
}

impl Clerk<'_, '_> {
    fn case_of(&self, row: usize) -> CaseId {
        self.cases.device.case(&self.upload.log_key(row))
    }

    /// Makes a case of the row's changes. A refusal is announced unless it has been before.
    fn keep(&mut self, row: usize, mut state: State) -> Result<()> {
        crate::pg::check_for_interrupts();
        let id = self.case_of(row);
        let freed = self.cases.summaries().get(&id).map_or(0, |summary| summary.size);
        let room = self.limits.refused_bytes.saturating_sub(self.cases.bytes() - freed);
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
            sent_key: host::copy(self.upload.last_change_of(row).key),
            changes,
        };

        let is_refused = |case: &Case| matches!(case.state, State::Refused { .. });
        let known = self.cases.get(id)?;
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
                && known.state != State::Resolved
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
        let arena = Arena::new();
        for (reference, finder) in self.parents[table].iter_mut().flatten() {
            let Some(key) = reference.key_in(upload, &child, &arena, focus)? else { continue };
            let is_there =
                finder.by_key(&reference.parent.decode_key(&key.canonical, &arena)?).is_some();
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
    fn close(&mut self, id: CaseId) -> Result<()> {
        let case = required(self.cases.get(id)?)?;
        if case.state == State::Waiting {
            // All of the row has just been written, and so reaches the device without a replay.
            return self.cases.remove(id);
        }
        self.cases.put(&Case { state: State::Resolved, changes: None, ..case })
    }

    /// Refuses the rows whose other columns are overdue, so that their users hear of them.
    fn give_up_waiting(&mut self) -> Result<()> {
        let since = xact::now().saturating_sub(self.limits.waiting_seconds);
        let overdue =
            self.cases.summaries().iter().filter(|(_, it)| it.is_waiting() && it.made < since);
        for id in host::collect(overdue.map(|(&id, _)| id)) {
            let sqlstate = SqlState::ERRCODE_NOT_NULL_VIOLATION;
            let state = refused(sqlstate, "some of this new row's columns have never arrived");
            let case = required(self.cases.get(id)?)?;
            self.cases.put(&Case { state, made: xact::now(), ..case })?;
            self.cases.announce(id, &mut self.log)?;
        }
        Ok(())
    }

    /// Drops the oldest of the refusals from earlier uploads, those that were made up for first.
    fn keep_within_limit(&mut self) -> Result<()> {
        let excess = self.cases.summaries().len().saturating_sub(self.limits.refusals);
        if excess == 0 {
            return Ok(());
        }
        let summaries = self.cases.summaries().iter();
        let earlier = summaries.filter(|(id, it)| !it.is_waiting() && !self.written.contains(id));
        let mut earlier = host::collect(earlier.map(|(&id, it)| (it.is_refused, it.made, id)));
        if earlier.len() < excess {
            return Err(Error::over_limit(
                format!(
                    "more than {} of this device's rows are refused or wait",
                    self.limits.refusals
                ),
                format!("Send smaller payloads, or raise the setting {MAX_REFUSALS}."),
            ));
        }
        earlier.sort_unstable();
        earlier[..excess].iter().try_for_each(|&(.., id)| self.cases.remove(id))
    }
}

fn synced_parents(child: &Relation) -> Result<Vec<(Reference, RowFinder<'static>)>> {
    let mut parents = Vec::new();
    for key in child.foreign_keys() {
        let parent = Relation::open(key.parent, Lock::Read);
        if !parent.is_partition()
            && let Some(layout) = Layout::of(&parent)?
            && let Some(reference) = Reference::new(&key, &layout)
        {
            parents.push((reference, RowFinder::new(&parent, Lock::Read, View::Latest)?));
        }
    }
    Ok(parents)
}
