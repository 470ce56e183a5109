//! A device's access record: the arguments for which the policies' questions have been true for it.
//!
//! Two things hold of it. Each row that the device holds has an answer in the record, or a branch without
//! a question. And the device has been sent every change to the rows under a recorded answer, up to its
//! checkpoint, unless a batch of differences has yet to be replayed to it.
//!
//! A call changes the record in memory, and saves it at its end.
//!
//! - `answers` looks answers up, and stores those that have changed.
//! - `batches` has what the device must be told of those changes.
//! - `healing` has what it must be told after the server has gone back in time.
//! - `upkeep` lists all records, and takes out of them what is old.

mod answers;
mod batches;
mod healing;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};

use cloudsync_crdt::TableId;
use cloudsync_error::{Error, Result, SqlState};
use cloudsync_pg::{MemoryContext, ScanSnapshot, Snapshot, Wait, xact};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::answers::{Answer, AnswerKey, Answers, StoredAnswer, identity_of};
pub use self::batches::{Differences, Loss, TableDifferences};
pub use self::healing::{Gap, Healing, Reset};
use super::identity::{DeviceId, User};
use super::state;
use crate::catalog::Catalog;
use crate::log::Log;
use crate::store::{Private, RecordRow};

const SECONDS_BETWEEN_CONTACTS: i64 = 24 * 60 * 60;

/// Where a sweep goes on in the next call.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SweepPlace {
    pub question: u64,
    pub stage: Stage,
    /// What that stage has dealt with last. It is empty at the stage's start.
    #[serde(with = "hex")]
    pub after: Vec<u8>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    #[default]
    Recorded,
    Buckets,
    Index,
    Rows,
}

/// It is stored as JSON, so a later release can add fields.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// Counts the times that it has been saved.
    pub revision: u64,
    /// It is empty in the stub that pruning leaves of a silent device's record.
    pub role: String,
    pub subject: Option<String>,
    /// The device held nothing at this version, and so needs no word of what had gone by then.
    pub born: i64,
    /// Whether it had uploaded rows of its own by then.
    pub had_own_rows: bool,
    /// For each table that the user does not read whole.
    pub digests: BTreeMap<TableId, u64>,
    pub answers: u64,
    /// Whether some of those may be to questions that are no longer asked.
    pub has_leftovers: bool,
    /// Whether the device is taken to have the rows of whatever the first sweep finds.
    pub is_adopting: bool,
    /// The batches up to this one have been logged, and the next takes new differences.
    pub last_batch: i64,
    pub has_differences: bool,
    /// For each table, the last batch that has all of it in doubt. That stands for the earlier ones.
    pub last_whole: BTreeMap<TableId, i64>,
    /// The version of the last replay's entry, and of the last that had a loss.
    pub last_replay: i64,
    pub last_loss: i64,
    /// The position in the older log at which the last batch's replay has yet to be taken up.
    pub rest_of_replay: Option<i64>,
    /// A replay up to this version has been forgotten.
    pub horizon: i64,
    pub sweep: Option<SweepPlace>,
    /// Whether that sweep may have begun in an earlier sync, so that another must follow it.
    pub sweeps_again: bool,
    /// How many comparisons of the present sync have found differences.
    pub rounds: u8,
    /// The last that was handed out with word of more to come.
    pub watermark: i64,
    pub healing: Healing,
    /// Pruning has taken answers of these tables, which no row had at that version.
    pub thinned: Option<(i64, BTreeSet<TableId>)>,
}

impl State {
    pub fn open_batch(&self) -> i64 {
        self.last_batch + 1
    }

    /// Without what is not worth a write of its own.
    fn essence(&self) -> Self {
        Self { watermark: 0, ..self.clone() }
    }
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|error| Error::corrupt(format!("a device's access record is unreadable: {error}")))
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it has no key that JSON cannot hold")
}

pub struct Record {
    /// It differs from `device` only for one that release 0.3.0 has recorded.
    id: DeviceId,
    pub device: DeviceId,
    pub state: State,
    /// As it was read. `None` for a new record.
    stored: Option<State>,
    /// In seconds since 1970.
    pub last_contact: i64,
    pub answers: Answers,
    /// Whether a new one must be stored although it has no digest.
    pub is_needed: bool,
    /// Those of the open batch, once they are needed, and as they were read.
    differences: Option<[Differences; 2]>,
}

/// The stored device, contact and state.
fn look_up(id: DeviceId, snapshot: ScanSnapshot) -> Result<Option<(DeviceId, i64, State)>> {
    let table = match snapshot {
        ScanSnapshot::Of(snapshot) => Private::Records.open_for(snapshot)?,
        _ => Private::Records.read()?,
    };
    let mut rows = table.between(snapshot, "id", [id.as_bytes(); 2]);
    let Some((row, _)) = rows.next_as::<RecordRow>()? else { return Ok(None) };
    Ok(Some((DeviceId::from_stored(row.device)?, row.last_contact, parse(row.state)?)))
}

/// The id by which the record with that id knows its device, and the role that has last saved it.
pub(super) fn device_and_role_of(id: DeviceId) -> Result<Option<(DeviceId, String)>> {
    Ok(look_up(id, ScanSnapshot::Latest)?.map(|(device, _, state)| (device, state.role)))
}

/// The caller holds the device's lock.
pub(super) fn forget(id: DeviceId, device: DeviceId) -> Result<()> {
    forget_contents(id, device)?;
    Private::Records.write()?.put(id.as_bytes(), None::<RecordRow>, &MemoryContext::new()).map(drop)
}

fn forget_contents(id: DeviceId, device: DeviceId) -> Result<()> {
    let prefix = id.prefix();
    let end = [&prefix[..], &[u8::MAX; 128]].concat();
    for table in [Private::Answers, Private::Batches] {
        let table = table.write()?;
        let (writer, mut rows) =
            (table.writer(), table.between(ScanSnapshot::Latest, "id", [&prefix, &end]));
        while let Some((row, _)) = rows.next_row() {
            _ = writer.delete(row.found(), Wait::Yes);
        }
    }
    Log::open()?.forget_between(device.bounds_of_access_replays(None)).map(drop)
}

fn cannot_write() -> Error {
    let message = "this download must change the device's access record";
    if xact::on_standby() {
        return Error::retry(format!("{message}, which a standby cannot")).hint("Ask the primary.");
    }
    Error::new(
        SqlState::ERRCODE_READ_ONLY_SQL_TRANSACTION,
        format!("{message}, and the transaction is read-only"),
    )
    .hint("Download in a transaction that may write, and deliver the chunks once it has committed.")
}

impl Record {
    /// `device` is the current user's. One that has no record gets a new one, in memory.
    pub fn of(device: DeviceId, snapshot: &Snapshot) -> Result<Self> {
        let (id, _) = state::ids_of(device.site())?;
        let found = look_up(id, ScanSnapshot::Of(snapshot))?;
        Ok(Self::new(id, device, found.map(|(_, contact, state)| (contact, state))))
    }

    fn new(id: DeviceId, device: DeviceId, found: Option<(i64, State)>) -> Self {
        let (last_contact, stored) = found.unzip();
        Self {
            id,
            device,
            state: stored.clone().unwrap_or_default(),
            last_contact: last_contact.unwrap_or_else(xact::now),
            answers: Answers::of(id.prefix(), stored.is_none()),
            is_needed: false,
            stored,
            differences: None,
        }
    }

    pub fn is_new(&self) -> bool {
        self.stored.is_none()
    }

    /// Whether the call's chunks may go out only once it is saved.
    pub fn is_changed(&self) -> bool {
        let Some(stored) = &self.stored else {
            return self.is_needed || !self.state.digests.is_empty();
        };
        self.answers.are_changed()
            || self.differences.as_ref().is_some_and(|[now, read]| now != read)
            || stored.essence() != self.state.essence()
    }

    /// Takes the device's lock, if there is anything to save and a way to. `must` holds for a record that
    /// is changed or about to be. Holding that lock also means that none of its uploads is being judged.
    pub fn lock(&self, must: bool) -> Result<bool> {
        let is_stale = self.last_contact < xact::now() - SECONDS_BETWEEN_CONTACTS;
        if must {
            if xact::is_read_only() {
                return Err(cannot_write());
            }
            state::lock(self.device)?;
            // A crash must not undo what the call's chunks rest on.
            xact::commit_durably();
        } else if !is_stale || xact::is_read_only() || !state::try_lock(self.device)? {
            return Ok(false);
        }
        let latest = look_up(self.id, ScanSnapshot::Latest)?.map(|(.., state)| state.revision);
        let is_as_read = latest == self.stored.as_ref().map(|stored| stored.revision);
        if must && !is_as_read {
            return Err(Error::retry(
                "another download for this device has changed its access record",
            ));
        }
        Ok(is_as_read)
    }

    /// The first of two steps, between which a replay can be logged. It must be [locked](Self::lock).
    pub fn save_answers(&mut self, catalog: &Catalog) -> Result<()> {
        if self.is_new() {
            self.make_room(catalog)?;
        }
        self.state.answers = self.state.answers.saturating_add_signed(self.answers.save()?);
        Ok(())
    }

    pub fn save_state(mut self) -> Result<()> {
        let user = User::current();
        (self.state.subject, self.state.role) = (user.subject_to_show(), user.role);
        self.last_contact = xact::now();
        self.store()
    }

    fn store(mut self) -> Result<()> {
        self.save_differences()?;
        self.state.revision += 1;
        let (id, state) = (self.id.as_bytes(), &to_json(&self.state));
        let Self { device, last_contact, .. } = &self;
        let row = RecordRow { id, device: device.as_bytes(), last_contact: *last_contact, state };
        Private::Records.write()?.put(id, Some(row), &MemoryContext::new())?;
        xact::command_counter_increment();
        Ok(())
    }

    /// Whether its user has so many records that an earlier one of this device may have made room.
    pub fn may_have_been_forgotten(&self, catalog: &Catalog) -> Result<bool> {
        let (first, last) = self.id.user().all_devices().into_inner();
        let bounds = [first.as_bytes(), last.as_bytes()];
        let mut rows = Private::Records.read()?.between(ScanSnapshot::Latest, "id", bounds);
        Ok((0..catalog.device_limits().devices).all(|_| rows.next_row().is_some()))
    }

    /// Forgets the records of the user's devices that have been silent the longest, to leave room for one more.
    fn make_room(&self, catalog: &Catalog) -> Result<()> {
        let (first, last) = self.id.user().all_devices().into_inner();
        let table = Private::Records.write()?;
        let mut rows =
            table.between(ScanSnapshot::Latest, "id", [first.as_bytes(), last.as_bytes()]);
        let mut others = Vec::new();
        while let Some((row, _)) = rows.next_as::<RecordRow>()? {
            others.push((
                row.last_contact,
                DeviceId::from_stored(row.id)?,
                DeviceId::from_stored(row.device)?,
            ));
        }
        drop(rows);
        others.sort_unstable();
        for &(_, id, device) in &others[..state::too_many(others.len(), catalog)] {
            if state::try_lock(device)? {
                forget(id, device)?;
            }
        }
        Ok(())
    }
}
