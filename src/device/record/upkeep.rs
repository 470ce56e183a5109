//! Lists all records, and takes out of them what is old. Whoever changes one holds its device's lock.

use cloudsync_error::Result;
use cloudsync_pg::{ScanSnapshot, Snapshot};

use super::batches::KEPT_BATCHES;
use super::{Record, State, forget_contents, look_up, parse};
use crate::catalog::Catalog;
use crate::device::DeviceId;
use crate::store::{RecordRow, for_each_row};

impl Record {
    pub fn for_each(snapshot: &Snapshot, mut visit: impl FnMut(Self) -> Result<()>) -> Result<()> {
        for_each_row::<RecordRow>(snapshot, |row| {
            let (id, device) = (DeviceId::from_stored(row.id)?, DeviceId::from_stored(row.device)?);
            visit(Self::new(id, device, Some((row.last_contact, parse(row.state)?))))
        })
    }

    /// For a device that has no record.
    pub fn stub(device: DeviceId) -> Self {
        Self { last_contact: 0, ..Self::new(device, device, None) }
    }

    pub fn is_stub(&self) -> bool {
        self.state.role.is_empty()
    }

    /// The same record as it is now.
    pub fn reload(&self) -> Result<Self> {
        let found = look_up(self.id, ScanSnapshot::Latest)?;
        Ok(match found {
            Some((device, contact, state)) => Self::new(self.id, device, Some((contact, state))),
            None => Self::stub(self.device),
        })
    }

    /// Stores it, and leaves its user and its last contact as they are.
    pub fn save_upkeep(mut self) -> Result<()> {
        self.state.answers = self.state.answers.saturating_add_signed(self.answers.save()?);
        self.store()
    }

    /// Keeps nothing that names its user or a row. If the device returns, its tables are rechecked.
    pub fn reduce_to_stub(&mut self, catalog: &Catalog) -> Result<()> {
        forget_contents(self.id, self.device)?;
        let old = std::mem::take(&mut self.state);
        let is_owed_a_replay = old.has_differences || old.rest_of_replay.is_some();
        let in_doubt =
            catalog.synced().filter(|it| is_owed_a_replay || old.digests.contains_key(&it.id));
        self.state = State {
            revision: old.revision,
            // No table's digest is zero.
            digests: in_doubt.map(|table| (table.id, 0)).collect(),
            last_batch: old.last_batch + 1,
            horizon: old.last_replay,
            healing: old.healing,
            ..State::default()
        };
        Ok(())
    }

    /// Those whose replays end at that version or before, each with its own.
    pub fn batches_up_to(&self, version: i64) -> Result<Vec<(i64, i64)>> {
        let State { last_batch, rest_of_replay, horizon, .. } = self.state;
        let last = last_batch - i64::from(rest_of_replay.is_some());
        let mut old = Vec::new();
        for batch in (last - KEPT_BATCHES..=last).rev().filter(|_| horizon < version) {
            let Some((_, Some(own))) = self.batch(batch, ScanSnapshot::Latest)? else { break };
            old.extend((own <= version).then_some((batch, own)));
        }
        Ok(old)
    }

    /// Forgets the oldest of those, and returns how many.
    pub fn forget_batches_up_to(&mut self, version: i64, most: u64) -> Result<u64> {
        let mut count = 0;
        for (batch, own) in self.batches_up_to(version)?.into_iter().rev().take(most as usize) {
            self.forget_batch(batch, own)?;
            count += 1;
        }
        Ok(count)
    }
}
