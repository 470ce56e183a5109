//! The rows of a device's uploads that have not taken effect: one *case* for each device and key.
//!
//! A refusal is announced by an entry in the log, which gives its notice a place among the changes.
//! Whoever changes a device's cases holds that device's lock.

use std::collections::BTreeMap;

use cloudsync_crdt::{LogKey, Note, Position, TableId};

use super::identity::{CaseId, DeviceId};
use crate::error::{Error, Result};
use crate::log::{Log, own_versions};
use crate::pg::catalogs::relation::Lock;
use crate::pg::runtime::memory::Arena;
use crate::pg::storage::heap::{Conflict, Wait};
use crate::pg::storage::scan::{Compare, IndexScan, TableScan};
use crate::pg::storage::snapshot::{Snapshot, View};
use crate::pg::values::field::Field;
use crate::store::{Private, PrivateTable, REFUSALS_BY_AGE, RefusalRow, Stored, required};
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
            sqlstate: String::from_utf8_lossy(&error.code()).into_owned(),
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
    fn from_row(row: RefusalRow, changes: Changes, arena: &Arena) -> Result<Self> {
        let awaits = row.awaits.map(CaseId::from_stored).transpose()?;
        let state = match row.sqlstate.zip(row.message) {
            Some((sqlstate, message)) => State::Refused {
                why: Why { sqlstate: sqlstate.to_owned(), message: message.to_owned() },
                missing_parent: awaits,
            },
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
            changes: payload.map(|payload| cloudsync_host::copy(payload.get(arena))),
        })
    }

    fn to_row(&self) -> RefusalRow<'_> {
        let (why, awaits) = match &self.state {
            State::Waiting => (None, Some(&self.id)),
            State::Refused { why, missing_parent } => (Some(why), missing_parent.as_ref()),
            State::Resolved => (None, None),
        };
        RefusalRow {
            id: &self.id.0,
            made: self.made,
            size: (self.sent_key.len() + self.changes.as_ref().map_or(0, Vec::len)) as u64,
            awaits: awaits.map(|id| &id.0[..]),
            sqlstate: why.map(|why| why.sqlstate.as_str()),
            message: why.map(|why| why.message.as_str()),
            through: self.through.0,
            log_key: self.row.as_bytes(),
            sent_key: &self.sent_key,
            changes: self.changes.as_deref().map(LazyBytes::New),
        }
    }

    /// As a download's snapshot sees it.
    pub fn look_up(id: CaseId, snapshot: &Snapshot) -> Result<Option<Self>> {
        Self::find(&Private::Refusals.open_for(snapshot)?, View::Of(snapshot), id, Changes::Skip)
    }

    fn find(
        table: &PrivateTable,
        view: View,
        id: CaseId,
        changes: Changes,
    ) -> Result<Option<Self>> {
        let arena = Arena::new();
        let mut scan = scan_between(table, view, id, id);
        let Some(row) = scan.next_row() else { return Ok(None) };
        Self::from_row(RefusalRow::of(row, &arena)?, changes, &arena).map(Some)
    }

    pub fn any_of(device: DeviceId, snapshot: &Snapshot) -> Result<bool> {
        let table = Private::Refusals.open_for(snapshot)?;
        let ids = device.all_cases();
        Ok(scan_between(&table, View::Of(snapshot), *ids.start(), *ids.end()).next_row().is_some())
    }

    /// Visits those of all devices, each with the bytes that it is charged.
    pub fn for_each(
        snapshot: &Snapshot,
        changes: Changes,
        mut visit: impl FnMut(Self, u64) -> Result<()>,
    ) -> Result<()> {
        let table = Private::Refusals.open_for(snapshot)?;
        let mut arena = Arena::new();
        let mut scan = TableScan::new(&table.table, View::Of(snapshot));
        while let Some(row) = scan.next_row() {
            arena.reset();
            let row = RefusalRow::of(row, &arena)?;
            let size = row.size;
            visit(Self::from_row(row, changes, &arena)?, size)?;
        }
        Ok(())
    }
}

fn scan_between<'s>(
    table: &PrivateTable,
    view: View<'s>,
    first: CaseId,
    last: CaseId,
) -> IndexScan<'s> {
    let arena = Arena::new();
    let mut scan = table.scan(view, &[("id", Compare::AtLeast), ("id", Compare::AtMost)]);
    scan.seek(&[first, last].map(|id| Field::from_bytes(&id.0, &arena)));
    scan
}

/// What an upload needs to know of every case of its device.
#[derive(Clone, Copy)]
pub struct Summary {
    pub made: i64,
    pub size: u64,
    /// Its missing parent, or itself if it waits for its columns.
    pub awaits: Option<CaseId>,
    pub is_refused: bool,
}

impl Summary {
    fn of(row: &RefusalRow) -> Result<Self> {
        Ok(Self {
            made: row.made,
            size: row.size,
            awaits: row.awaits.map(CaseId::from_stored).transpose()?,
            is_refused: row.sqlstate.is_some(),
        })
    }

    pub fn is_waiting(&self) -> bool {
        !self.is_refused && self.awaits.is_some()
    }
}

/// One device's cases, for a transaction that holds its lock.
pub struct Cases {
    pub device: DeviceId,
    /// The device's mark before the upload that is being applied. Notices are logged with it.
    pub mark: Position,
    summaries: BTreeMap<CaseId, Summary>,
    bytes: u64,
    notices: TableId,
    table: PrivateTable,
}

impl Cases {
    pub fn of(device: DeviceId, notices: TableId) -> Result<Self> {
        let table = Private::Refusals.open(Lock::Write)?;
        let ids = device.all_cases();
        let mut summaries = BTreeMap::new();
        let mut arena = Arena::new();
        let mut scan = scan_between(&table, View::Latest, *ids.start(), *ids.end());
        while let Some(row) = scan.next_row() {
            arena.reset();
            let row = RefusalRow::of(row, &arena)?;
            summaries.insert(CaseId::from_stored(row.id)?, Summary::of(&row)?);
        }
        let bytes = summaries.values().map(|summary| summary.size).sum();
        Ok(Self { device, mark: Position(0), summaries, bytes, notices, table })
    }

    pub fn summaries(&self) -> &BTreeMap<CaseId, Summary> {
        &self.summaries
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn get(&self, id: CaseId) -> Result<Option<Case>> {
        if !self.summaries.contains_key(&id) {
            return Ok(None);
        }
        Case::find(&self.table, View::Latest, id, Changes::Read)
    }

    /// Adds or replaces a case. Any notice of it stays where it is.
    pub fn put(&mut self, case: &Case) -> Result<()> {
        self.delete_row(case.id)?;
        let row = case.to_row();
        self.bytes += row.size;
        self.summaries.insert(case.id, Summary::of(&row)?);
        self.table.writer().insert(row, &Arena::new());
        Ok(())
    }

    /// Puts a case's notice at the end of the log, where the device's next download meets it.
    pub fn announce(&self, id: CaseId, log: &mut Log) -> Result<()> {
        own_versions::spread()?;
        let note = Note::Refusal { mark: self.mark };
        log.put_note(&id.log_key(self.notices), &note, self.device.filing(self.notices))
    }

    /// Removes a case with its notice.
    pub fn remove(&mut self, id: CaseId) -> Result<()> {
        self.delete_row(id)?;
        Log::open()?.forget(&id.log_key(self.notices))
    }

    fn delete_row(&mut self, id: CaseId) -> Result<()> {
        let Some(summary) = self.summaries.remove(&id) else { return Ok(()) };
        self.bytes -= summary.size;
        let found =
            scan_between(&self.table, View::Latest, id, id).next_row().map(|row| row.found());
        let deleted =
            found.ok_or(Conflict).and_then(|it| self.table.writer().delete(it, Wait::Yes));
        deleted
            .map_err(|Conflict| Error::retry("this device's state has changed during its upload"))
    }

    pub(super) fn remove_all(&mut self) -> Result<()> {
        self.remove_before(i64::MAX)
    }

    pub(super) fn remove_before(&mut self, time: i64) -> Result<()> {
        let old = self.summaries.iter().filter(|(_, summary)| summary.made < time);
        cloudsync_host::collect(old.map(|(&id, _)| id))
            .into_iter()
            .try_for_each(|id| self.remove(id))
    }

    /// The device with the oldest case, if that was made before `time`.
    pub(super) fn device_with_one_before(time: i64) -> Result<Option<DeviceId>> {
        let table = Private::Refusals.open(Lock::Write)?;
        let scan = table.scan_index(&REFUSALS_BY_AGE, View::Latest, &[("made", Compare::Below)]);
        let mut scan = required(scan)?;
        let Some(row) = scan.seek(&[Field::from_i64(time)]).next_row() else { return Ok(None) };
        Ok(Some(CaseId::from_stored(RefusalRow::of(row, &Arena::new())?.id)?.device()))
    }
}
