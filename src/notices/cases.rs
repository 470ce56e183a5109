//! The rows of a device's uploads that have not taken effect: one *case* for each device and key.
//!
//! A refusal is announced by an entry in the log, which gives its notice a place among the changes.
//! Whoever changes a device's cases holds that device's lock, and then its user's.
//!
//! A device can have very many, so an upload finds those that concern it by an index.

use std::ops::RangeInclusive;

use cloudsync_crdt::{LogKey, Note, Position, TableId};
use cloudsync_error::{Error, Result, required};
use cloudsync_pg::{
    Compare, Conflict, IndexScan, Lock, MemoryContext, ScanSnapshot, Snapshot, TableScan,
    TypedDatum, Wait,
};

use super::identity::{CaseId, DeviceId};
use super::usage::{LockedUsage, Usage};
use crate::log::{Log, own_versions};
use crate::store::{
    Private, PrivateTable, REFUSALS_BY_AGE, REFUSALS_BY_AWAITED, RefusalRow, Stored,
};
use crate::typed::LazyBytes;

/// A notice must fit in a chunk, and a trigger can raise a message of any length.
const MAX_MESSAGE_LEN: usize = 1000;

/// An error as a device hears of it. Its detail is left out, since that can quote other rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Why {
    pub sqlstate: String,
    pub message: String,
}

impl From<&Error> for Why {
    fn from(error: &Error) -> Self {
        let message = &error.0.message;
        Self {
            sqlstate: String::from_utf8_lossy(&error.0.sqlstate.0).into_owned(),
            message: message[..message.floor_char_boundary(MAX_MESSAGE_LEN)].to_owned(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum State {
    /// It is a new row, and some of its columns have yet to arrive.
    Waiting,
    Refused {
        why: Why,
        missing_parent: Option<CaseId>,
    },
    /// It was refused, and a later upload has made up for that. The device may have withdrawn the
    /// row by then, so its replay stays.
    Resolved,
    /// The same, if that upload had other values. A clone or a backup of the device may still hold the
    /// refused ones.
    Overwritten(Why),
}

pub struct Case {
    pub id: CaseId,
    /// In seconds since 1970.
    pub made: i64,
    pub state: State,
    /// The device's own position of the last of the changes.
    pub through: Position,
    pub row: LogKey,
    pub sent_key: Vec<u8>,
    /// As a payload. `None` if there was no room for it, or if it has not been read.
    pub changes: Option<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Changes {
    Read,
    Skip,
}

impl Case {
    fn from_row(row: RefusalRow, changes: Changes, memory: &MemoryContext) -> Result<Self> {
        let awaits = row.awaits.map(CaseId::from_stored).transpose()?;
        let why = |(sqlstate, message): (&str, &str)| Why {
            sqlstate: sqlstate.into(),
            message: message.into(),
        };
        let state = match row.sqlstate.zip(row.message).map(why) {
            Some(why) if row.is_overwritten => State::Overwritten(why),
            Some(why) => State::Refused { why, missing_parent: awaits },
            None if awaits.is_some() => State::Waiting,
            None => State::Resolved,
        };
        let payload = row.changes.filter(|_| changes == Changes::Read);
        Ok(Self {
            id: CaseId::from_stored(row.id)?,
            made: row.made,
            state,
            through: Position(row.through),
            row: LogKey::from_bytes(row.log_key),
            sent_key: cloudsync_host::copy(row.sent_key),
            changes: payload.map(|payload| cloudsync_host::copy(payload.get(memory))),
        })
    }

    /// The bytes that it is charged.
    pub fn size(&self) -> u64 {
        (self.sent_key.len() + self.changes.as_ref().map_or(0, Vec::len)) as u64
    }

    fn to_row(&self) -> RefusalRow<'_> {
        let (why, awaits) = match &self.state {
            State::Waiting => (None, Some(&self.id)),
            State::Refused { why, missing_parent } => (Some(why), missing_parent.as_ref()),
            State::Resolved => (None, None),
            State::Overwritten(why) => (Some(why), None),
        };
        RefusalRow {
            id: &self.id.0,
            made: self.made,
            size: self.size(),
            awaits: awaits.map(|id| &id.0[..]),
            sqlstate: why.map(|why| why.sqlstate.as_str()),
            message: why.map(|why| why.message.as_str()),
            through: self.through.0,
            log_key: self.row.as_bytes(),
            sent_key: &self.sent_key,
            changes: self.changes.as_deref().map(LazyBytes::New),
            is_overwritten: matches!(self.state, State::Overwritten(_)),
        }
    }

    /// As a download's snapshot sees it.
    pub fn look_up(id: CaseId, snapshot: &Snapshot) -> Result<Option<Self>> {
        Self::find(
            &Private::Refusals.open_for(snapshot)?,
            ScanSnapshot::Of(snapshot),
            id,
            Changes::Skip,
        )
    }

    fn find(
        table: &PrivateTable,
        view: ScanSnapshot,
        id: CaseId,
        changes: Changes,
    ) -> Result<Option<Self>> {
        let memory = MemoryContext::new();
        let mut scan = scan_between(table, view, id, id);
        let Some(row) = scan.next_row() else { return Ok(None) };
        Self::from_row(RefusalRow::of(row, &memory)?, changes, &memory).map(Some)
    }

    pub fn any_of(device: DeviceId, snapshot: &Snapshot) -> Result<bool> {
        let table = Private::Refusals.open_for(snapshot)?;
        let ids = device.all_cases();
        Ok(scan_between(&table, ScanSnapshot::Of(snapshot), *ids.start(), *ids.end())
            .next_row()
            .is_some())
    }

    /// Visits those of all devices, each with the bytes that it is charged.
    pub fn for_each(
        snapshot: &Snapshot,
        changes: Changes,
        mut visit: impl FnMut(Self, u64) -> Result<()>,
    ) -> Result<()> {
        let table = Private::Refusals.open_for(snapshot)?;
        let mut memory = MemoryContext::new();
        let mut scan = TableScan::new(&table.table, ScanSnapshot::Of(snapshot));
        while let Some(row) = scan.next_row() {
            memory.reset();
            let row = RefusalRow::of(row, &memory)?;
            let size = row.size;
            visit(Self::from_row(row, changes, &memory)?, size)?;
        }
        Ok(())
    }
}

fn scan_between<'s>(
    table: &PrivateTable,
    view: ScanSnapshot<'s>,
    first: CaseId,
    last: CaseId,
) -> IndexScan<'s> {
    let memory = MemoryContext::new();
    let mut scan = table.scan(view, &[("id", Compare::AtLeast), ("id", Compare::AtMost)]);
    scan.seek(&[first, last].map(|id| TypedDatum::from_bytes(&id.0, &memory)));
    scan
}

/// A case without its key and its changes.
#[derive(Clone, Copy)]
pub struct Summary {
    pub made: i64,
    pub size: u64,
    pub is_refused: bool,
    pub is_waiting: bool,
}

impl Summary {
    fn of(row: &RefusalRow) -> Self {
        let is_refused = row.sqlstate.is_some() && !row.is_overwritten;
        let is_waiting = row.sqlstate.is_none() && row.awaits.is_some();
        Self { made: row.made, size: row.size, is_refused, is_waiting }
    }
}

fn visit_all(mut scan: IndexScan, mut visit: impl FnMut(CaseId, Summary)) -> Result<()> {
    let mut memory = MemoryContext::new();
    while let Some(row) = scan.next_row() {
        memory.reset();
        let row = RefusalRow::of(row, &memory)?;
        visit(CaseId::from_stored(row.id)?, Summary::of(&row));
    }
    Ok(())
}

pub(super) fn for_each_summary(
    ids: RangeInclusive<CaseId>,
    visit: impl FnMut(CaseId, Summary),
) -> Result<()> {
    let table = Private::Refusals.open(Lock::AccessShare)?;
    visit_all(scan_between(&table, ScanSnapshot::Latest, *ids.start(), *ids.end()), visit)
}

/// Up to `limit` of the cases that were made before `time`, the oldest first.
pub(super) fn oldest_before(time: i64, limit: usize) -> Result<Vec<CaseId>> {
    let table = Private::Refusals.open(Lock::AccessShare)?;
    let scan =
        table.scan_index(&REFUSALS_BY_AGE, ScanSnapshot::Latest, &[("made", Compare::Below)]);
    let mut scan = required(scan)?;
    scan.seek(&[TypedDatum::from_i64(time)]);
    let mut ids = Vec::new();
    while let Some(row) = scan.next_row().filter(|_| ids.len() < limit) {
        ids.push(CaseId::from_stored(RefusalRow::of(row, &MemoryContext::new())?.id)?);
    }
    Ok(ids)
}

/// One device's cases, for a transaction that holds its lock. What it changes counts once it is
/// [saved](Self::save).
pub struct Cases {
    pub device: DeviceId,
    /// The device's mark before the upload that is being applied. Notices are logged with it.
    pub mark: Position,
    /// Whether it had any to begin with. Most devices have none, and need no lookups.
    pub had_any: bool,
    /// Locked at the first change.
    usage: Option<LockedUsage>,
    notices: TableId,
    table: PrivateTable,
}

impl Cases {
    pub fn of(device: DeviceId, notices: TableId) -> Result<Self> {
        let table = Private::Refusals.open(Lock::RowExclusive)?;
        let (first, last) = device.all_cases().into_inner();
        let had_any = scan_between(&table, ScanSnapshot::Latest, first, last).next_row().is_some();
        Ok(Self { device, mark: Position(0), had_any, usage: None, notices, table })
    }

    /// `None` if another transaction is changing the cases of any device of its user.
    pub(super) fn unless_busy(device: DeviceId, notices: TableId) -> Result<Option<Self>> {
        let Some(usage) = LockedUsage::try_lock(device.user())? else { return Ok(None) };
        Ok(Some(Self { usage: Some(usage), ..Self::of(device, notices)? }))
    }

    /// That of the device's user.
    pub fn usage(&mut self) -> Result<&mut Usage> {
        let locked = match self.usage.take() {
            Some(locked) => locked,
            None => LockedUsage::lock(self.device.user())?,
        };
        Ok(&mut self.usage.insert(locked).usage)
    }

    pub fn save(self) -> Result<()> {
        self.usage.map_or(Ok(()), LockedUsage::save)
    }

    pub fn get(&self, id: CaseId) -> Result<Option<Case>> {
        Case::find(&self.table, ScanSnapshot::Latest, id, Changes::Read)
    }

    fn for_each_awaiting(
        &self,
        awaited: RangeInclusive<CaseId>,
        visit: impl FnMut(CaseId, Summary),
    ) -> Result<()> {
        let range = [("awaits", Compare::AtLeast), ("awaits", Compare::AtMost)];
        let mut scan =
            required(self.table.scan_index(&REFUSALS_BY_AWAITED, ScanSnapshot::Latest, &range))?;
        let memory = MemoryContext::new();
        scan.seek(
            &[awaited.start(), awaited.end()].map(|id| TypedDatum::from_bytes(&id.0, &memory)),
        );
        visit_all(scan, visit)
    }

    /// Those that were refused while the row with that id was missing.
    pub fn children_of(&self, parent: CaseId) -> Result<Vec<CaseId>> {
        let mut children = Vec::new();
        self.for_each_awaiting(parent..=parent, |id, summary| {
            if summary.is_refused {
                cloudsync_host::push(&mut children, id);
            }
        })?;
        Ok(children)
    }

    /// Those that wait for their columns, each with the time since when.
    pub fn waiting(&self) -> Result<Vec<(CaseId, i64)>> {
        let mut waiting = Vec::new();
        self.for_each_awaiting(self.device.all_cases(), |id, summary| {
            if summary.is_waiting {
                cloudsync_host::push(&mut waiting, (id, summary.made));
            }
        })?;
        Ok(waiting)
    }

    /// Those of all of its user's devices.
    pub fn of_same_user(&self) -> Result<Vec<(CaseId, Summary)>> {
        let mut all = Vec::new();
        let add = |id, summary| cloudsync_host::push(&mut all, (id, summary));
        for_each_summary(self.device.user().all_cases(), add)?;
        Ok(all)
    }

    /// Adds or replaces a case. Any notice of it stays where it is.
    pub fn put(&mut self, case: &Case) -> Result<()> {
        self.delete_row(case.id)?;
        let usage = self.usage()?;
        usage.refusals += 1;
        usage.refused_bytes += case.size();
        self.table.writer().insert(case.to_row(), &MemoryContext::new());
        Ok(())
    }

    /// Puts a case's notice at the end of the log, where the device's next download meets it.
    pub fn announce(&self, id: CaseId, log: &mut Log) -> Result<()> {
        own_versions::spread()?;
        let note = Note::Refusal { mark: self.mark };
        log.put_note(&id.log_key(self.notices), &note, self.device.filing(self.notices))
    }

    /// Removes a case with its notice. It may be of another of the user's devices, if that is locked.
    pub fn remove(&mut self, id: CaseId) -> Result<()> {
        self.delete_row(id)?;
        Log::open()?.forget(&id.log_key(self.notices))
    }

    fn delete_row(&mut self, id: CaseId) -> Result<()> {
        // A user's cases may have to be counted first.
        self.usage()?;
        let mut scan = scan_between(&self.table, ScanSnapshot::Latest, id, id);
        let Some(row) = scan.next_row() else { return Ok(()) };
        let (found, size) = (row.found(), RefusalRow::of(row, &MemoryContext::new())?.size);
        drop(scan);
        let usage = self.usage()?;
        usage.refusals = usage.refusals.saturating_sub(1);
        usage.refused_bytes = usage.refused_bytes.saturating_sub(size);
        let deleted = self.table.writer().delete(found, Wait::Yes);
        deleted
            .map_err(|Conflict| Error::retry("this device's state has changed during its upload"))
    }

    pub(super) fn remove_all(mut self) -> Result<()> {
        let mut ids = Vec::new();
        for_each_summary(self.device.all_cases(), |id, _| cloudsync_host::push(&mut ids, id))?;
        ids.into_iter().try_for_each(|id| self.remove(id))?;
        self.save()
    }
}
