//! The rows of a device's uploads that have not taken effect, because they were refused or wait for
//! their other columns. There is one record for each device and key.
//!
//! A refusal is announced by an entry in the log, which gives its notice a place among the changes.
//! That entry never outlives its record, so the two are removed only together.
//! Whoever changes a device's rejected rows holds that device's lock, and then its user's.
//!
//! A device can have very many, so an upload finds those that concern it by an index.

use std::ops::RangeInclusive;

use cloudsync_crdt::{Control, DevicePosition, LogKey, TableId};
use cloudsync_error::{Error, Result};
use cloudsync_host as host;
use cloudsync_pg::{Compare, Conflict, MemoryContext, ScanSnapshot, Snapshot, TypedDatum, Wait};

use super::identity::{DeviceId, RejectionId};
use super::summary::{Summary, summaries};
use super::usage::{LockedUsage, Usage};
use crate::log::{Log, own_versions};
use crate::store::{Private, PrivateTable, RefusalRow, for_each_row};
use crate::typed::LazyBytes;

/// A notice must fit in a chunk, and a trigger can raise a message of any length.
const MAX_MESSAGE_LEN: usize = 1000;

/// An error as a device hears of it. Its detail is left out, since that can quote other rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RefusalReason {
    pub sqlstate: String,
    pub message: String,
}

impl From<&Error> for RefusalReason {
    fn from(error: &Error) -> Self {
        let message = &error.0.message;
        Self {
            sqlstate: String::from_utf8_lossy(&error.0.sqlstate.0).into_owned(),
            message: message[..message.floor_char_boundary(MAX_MESSAGE_LEN)].to_owned(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RejectionState {
    /// It is a new row, and some of its columns have yet to arrive.
    Waiting,
    Refused {
        reason: RefusalReason,
        /// It is tried again when this comes: its missing parent, or [any lost write](DeviceId::id_of_lost_writes).
        awaits: Option<RejectionId>,
    },
    /// It was refused, and a later upload has made up for that. The device may have withdrawn the
    /// row by then, so its control entry stays, and sends the row again.
    Resolved,
    /// The same, if that upload had other values. A clone or a backup of the device may still hold the
    /// refused ones.
    Overwritten(RefusalReason),
}

pub struct RejectedRow {
    pub id: RejectionId,
    /// In seconds since 1970.
    pub made: i64,
    pub state: RejectionState,
    /// The device's own position of the last of the changes.
    pub last_position: DevicePosition,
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

impl RejectedRow {
    fn from_row(row: RefusalRow, changes: Changes) -> Result<Self> {
        let awaits = row.awaits.map(RejectionId::from_stored).transpose()?;
        let reason = |(sqlstate, message): (&str, &str)| RefusalReason {
            sqlstate: sqlstate.into(),
            message: message.into(),
        };
        let state = match row.sqlstate.zip(row.message).map(reason) {
            Some(reason) if row.is_overwritten => RejectionState::Overwritten(reason),
            Some(reason) => RejectionState::Refused { reason, awaits },
            None if awaits.is_some() => RejectionState::Waiting,
            None => RejectionState::Resolved,
        };
        let payload = row.changes.filter(|_| changes == Changes::Read);
        Ok(Self {
            id: RejectionId::from_stored(row.id)?,
            made: row.made,
            state,
            last_position: DevicePosition(row.through),
            row: LogKey::from_bytes(row.log_key),
            sent_key: host::copy(row.sent_key),
            changes: payload.map(|payload| host::copy(payload.get(&MemoryContext::new()))),
        })
    }

    /// The bytes that it is charged.
    pub fn size(&self) -> u64 {
        (self.sent_key.len() + self.changes.as_ref().map_or(0, Vec::len)) as u64
    }

    fn to_row(&self) -> RefusalRow<'_> {
        let (reason, awaits) = match &self.state {
            RejectionState::Waiting => (None, Some(&self.id)),
            RejectionState::Refused { reason, awaits } => (Some(reason), awaits.as_ref()),
            RejectionState::Resolved => (None, None),
            RejectionState::Overwritten(reason) => (Some(reason), None),
        };
        RefusalRow {
            id: &self.id.0,
            made: self.made,
            size: self.size(),
            awaits: awaits.map(|id| &id.0[..]),
            sqlstate: reason.map(|reason| reason.sqlstate.as_str()),
            message: reason.map(|reason| reason.message.as_str()),
            through: self.last_position.0,
            log_key: self.row.as_bytes(),
            sent_key: &self.sent_key,
            changes: self.changes.as_deref().map(LazyBytes::New),
            is_overwritten: matches!(self.state, RejectionState::Overwritten(_)),
        }
    }

    /// As a download's snapshot sees it.
    pub fn look_up(id: RejectionId, snapshot: &Snapshot) -> Result<Option<Self>> {
        let table = Private::Refusals.open_for(snapshot)?;
        let mut rows = table.between(ScanSnapshot::Of(snapshot), "id", [&id.0; 2]);
        rows.next_as()?.map(|(row, _)| Self::from_row(row, Changes::Skip)).transpose()
    }

    pub fn any_of(device: DeviceId, snapshot: &Snapshot) -> Result<bool> {
        Ok(has_any(&Private::Refusals.open_for(snapshot)?, ScanSnapshot::Of(snapshot), device))
    }

    /// Visits those of all devices, each with the bytes that it is charged.
    pub fn for_each(
        snapshot: &Snapshot,
        changes: Changes,
        mut visit: impl FnMut(u64, Self) -> Result<()>,
    ) -> Result<()> {
        for_each_row::<RefusalRow>(snapshot, |row| visit(row.size, Self::from_row(row, changes)?))
    }
}

fn has_any(table: &PrivateTable, snapshot: ScanSnapshot, device: DeviceId) -> bool {
    let (first, last) = device.all_rejection_ids().into_inner();
    table.between(snapshot, "id", [&first.0, &last.0]).next_row().is_some()
}

/// The refused rows that await any id in that range.
fn refused_awaiting(awaited: RangeInclusive<RejectionId>) -> Result<Vec<RejectionId>> {
    let awaiting = summaries("awaits", awaited)?.into_iter();
    Ok(host::collect(awaiting.filter(|(_, it)| it.is_refused).map(|(id, _)| id)))
}

/// Up to `limit` of the rejections that were made before `time`, the oldest first.
pub fn oldest_before(time: i64, limit: usize) -> Result<Vec<RejectionId>> {
    let (is_older, time) = (("made", Compare::Below), TypedDatum::from_i64(time));
    let mut rows = Private::Refusals.read()?.find(ScanSnapshot::Latest, is_older, time);
    let mut ids = Vec::new();
    while let Some((row, _)) = rows.next_as::<RefusalRow>()?.filter(|_| ids.len() < limit) {
        ids.push(RejectionId::from_stored(row.id)?);
    }
    Ok(ids)
}

/// One device's rejected rows, for a transaction that holds its lock. What it changes counts once it is
/// [saved](Self::save).
pub struct RejectedRows {
    pub device: DeviceId,
    /// The device's position before this upload. Its refusals are logged with it, so that an earlier
    /// recheck spares their rows.
    pub acknowledged_before: DevicePosition,
    /// Whether it had any to begin with. Most devices have none, and need no lookups.
    pub had_any: bool,
    /// Locked at the first change.
    usage: Option<LockedUsage>,
    notices: TableId,
    table: PrivateTable,
}

impl RejectedRows {
    pub fn of(device: DeviceId, notices: TableId) -> Result<Self> {
        let table = Private::Refusals.write()?;
        let had_any = has_any(&table, ScanSnapshot::Latest, device);
        Ok(Self {
            device,
            acknowledged_before: DevicePosition(0),
            had_any,
            usage: None,
            notices,
            table,
        })
    }

    /// `None` if another transaction is changing the rejected rows of any device of its user.
    pub fn unless_busy(device: DeviceId, notices: TableId) -> Result<Option<Self>> {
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

    pub fn save(&mut self) -> Result<()> {
        self.usage.take().map_or(Ok(()), LockedUsage::save)
    }

    pub fn get(&self, id: RejectionId) -> Result<Option<RejectedRow>> {
        let mut rows = self.table.between(ScanSnapshot::Latest, "id", [&id.0; 2]);
        rows.next_as()?.map(|(row, _)| RejectedRow::from_row(row, Changes::Read)).transpose()
    }

    /// Those that were refused while the row with that id was missing.
    pub fn children_of(&self, parent: RejectionId) -> Result<Vec<RejectionId>> {
        refused_awaiting(parent..=parent)
    }

    /// Those that are refused and await anything, in the order of their ids.
    pub fn awaiting(&self) -> Result<Vec<RejectionId>> {
        let mut ids = refused_awaiting(self.device.all_rejection_ids())?;
        ids.sort_unstable();
        Ok(ids)
    }

    /// Those that wait for their columns, each with the time since when.
    pub fn waiting(&self) -> Result<Vec<(RejectionId, i64)>> {
        let awaiting = summaries("awaits", self.device.all_rejection_ids())?.into_iter();
        Ok(host::collect(awaiting.filter(|(_, it)| it.is_waiting).map(|(id, it)| (id, it.made))))
    }

    /// Those of all of its user's devices.
    pub fn of_same_user(&self) -> Result<Vec<(RejectionId, Summary)>> {
        summaries("id", self.device.user().all_rejection_ids())
    }

    /// Adds or replaces a rejected row. Any notice of it stays where it is.
    pub fn put(&mut self, rejected: &RejectedRow) -> Result<()> {
        self.delete_row(rejected.id)?;
        let usage = self.usage()?;
        usage.refusals += 1;
        usage.refused_bytes += rejected.size();
        self.table.writer().insert(rejected.to_row(), &MemoryContext::new());
        Ok(())
    }

    /// Puts a refusal's notice at the end of the log, where the device's next download meets it.
    pub fn announce(&self, id: RejectionId, log: &mut Log) -> Result<()> {
        own_versions::spread()?;
        let control = Control::Refusal { acknowledged: self.acknowledged_before };
        let buckets = self.device.buckets(self.notices);
        log.put_control_entry(&id.log_key(self.notices), &control, buckets)
    }

    /// Removes a rejected row with its notice. It may be of another of the user's devices, if that is locked.
    pub fn remove(&mut self, id: RejectionId) -> Result<()> {
        self.delete_row(id)?;
        Log::open()?.forget(&id.log_key(self.notices))
    }

    fn delete_row(&mut self, id: RejectionId) -> Result<()> {
        // A user's rejected rows may have to be counted first.
        self.usage()?;
        let mut rows = self.table.between(ScanSnapshot::Latest, "id", [&id.0; 2]);
        let Some((RefusalRow { size, .. }, row)) = rows.next_as()? else { return Ok(()) };
        let found = row.found();
        drop(rows);
        let usage = self.usage()?;
        usage.refusals = usage.refusals.saturating_sub(1);
        usage.refused_bytes = usage.refused_bytes.saturating_sub(size);
        let deleted = self.table.writer().delete(found, Wait::Yes);
        deleted
            .map_err(|Conflict| Error::retry("this device's state has changed during its upload"))
    }

    pub(super) fn remove_all(mut self) -> Result<()> {
        for (id, _) in summaries("id", self.device.all_rejection_ids())? {
            self.remove(id)?;
        }
        self.save()
    }
}
