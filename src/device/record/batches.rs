//! What a device must be told, because its answers have changed.
//!
//! Differences gather in the record's open batch until the device has drained the log. That batch is then
//! closed, and a replay of it logged. It never changes again, so a clone or a retry is sent the same.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use cloudsync_crdt::{ColumnId, TableId};
use cloudsync_error::Result;
use cloudsync_pg::{MemoryContext, ScanSnapshot, Snapshot};
use serde::{Deserialize, Serialize};

use super::{Record, parse, to_json};
use crate::log::Log;
use crate::store::{BatchRow, Private};

/// A device that is further behind than this has all its tables rechecked.
pub(super) const KEPT_BATCHES: i64 = 256;
/// No more are searched for the losses that lie ahead of a call.
const SEARCHED_BATCHES: i64 = 16;

/// An answer that has become false.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub question: u64,
    #[serde(with = "hex")]
    pub identity: Vec<u8>,
    /// The column of the question's anchor, and the hash of its value.
    pub anchor: Option<(ColumnId, u64)>,
    /// The arguments that a device could compare, as an image of synced columns.
    #[serde(with = "hex")]
    pub selector: Vec<u8>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableDifferences {
    /// Whether all its rows are in doubt, and are sent again.
    pub is_whole: bool,
    /// The anchors of the answers that have become true. Those answers have this batch's number.
    pub gains: BTreeSet<(ColumnId, u64)>,
    /// Whether there are others, whose rows only a walk through all that the user sees can find.
    pub has_other_gains: bool,
    pub losses: Vec<Loss>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Differences(pub BTreeMap<TableId, TableDifferences>);

impl Differences {
    /// Beyond this, a batch stands for more rows than have changed hands.
    pub const MAX_LISTED: usize = 4096;

    pub fn listed(&self) -> usize {
        self.0.values().map(|table| table.gains.len() + table.losses.len()).sum()
    }

    pub fn has_losses(&self) -> bool {
        self.0.values().any(|table| !table.losses.is_empty())
    }
}

impl Record {
    fn id_of_batch(&self, batch: i64) -> Vec<u8> {
        [&self.id.prefix()[..], &batch.to_be_bytes()].concat()
    }

    /// With the version of its replay, if that has been logged. `None` if it has been forgotten.
    pub fn batch(
        &self,
        batch: i64,
        snapshot: ScanSnapshot,
    ) -> Result<Option<(Differences, Option<i64>)>> {
        let table = match snapshot {
            ScanSnapshot::Of(snapshot) => Private::Batches.open_for(snapshot)?,
            _ => Private::Batches.read()?,
        };
        let id = self.id_of_batch(batch);
        let mut rows = table.between(snapshot, "id", [&id; 2]);
        rows.next_as::<BatchRow>()?
            .map(|(row, _)| Ok((parse(row.differences)?, row.version)))
            .transpose()
    }

    /// Those of the open batch.
    pub fn differences(&mut self, snapshot: &Snapshot) -> Result<&mut Differences> {
        if self.differences.is_none() {
            let mut read = Differences::default();
            if self.state.has_differences {
                read = self
                    .batch(self.state.open_batch(), ScanSnapshot::Of(snapshot))?
                    .unwrap_or_default()
                    .0;
            }
            self.differences = Some([read.clone(), read]);
        }
        Ok(&mut self.differences.get_or_insert_default()[0])
    }

    /// The losses that a device has yet to hear of at that version, each with the version at which it will.
    pub fn losses_from(
        &mut self,
        version: i64,
        snapshot: &Snapshot,
    ) -> Result<Vec<(TableId, Loss, i64)>> {
        let mut losses = Vec::new();
        let mut add = |differences: Differences, until| {
            for (table, differences) in differences.0 {
                losses.extend(differences.losses.into_iter().map(|loss| (table, loss, until)));
            }
        };
        add(self.differences(snapshot)?.clone(), i64::MAX);
        let last = self.state.last_batch;
        for batch in
            (last - SEARCHED_BATCHES + 1..=last).rev().filter(|_| version <= self.state.last_loss)
        {
            match self.batch(batch, ScanSnapshot::Of(snapshot))? {
                Some((differences, Some(until))) if until >= version => add(differences, until),
                _ => break,
            }
        }
        Ok(losses)
    }

    fn put_batch(&self, batch: i64, content: Option<(&Differences, Option<i64>)>) -> Result<()> {
        let id = &self.id_of_batch(batch);
        let json = content.map(|(differences, version)| (to_json(differences), version));
        let row = json.as_ref().map(|(differences, version)| BatchRow {
            id,
            version: *version,
            differences,
        });
        Private::Batches.write()?.put(id, row, &MemoryContext::new()).map(drop)
    }

    pub(super) fn save_differences(&mut self) -> Result<()> {
        let Some([now, _]) = self.differences.take().filter(|[now, read]| now != read) else {
            return Ok(());
        };
        self.state.has_differences = true;
        self.put_batch(self.state.open_batch(), Some((&now, None)))
    }

    /// Notes that a part of a batch's replay has been logged. The first part closes the batch.
    pub fn note_replay(
        &mut self,
        batch: i64,
        differences: &Differences,
        versions: RangeInclusive<i64>,
        rest: Option<i64>,
    ) -> Result<()> {
        let (start, version) = versions.into_inner();
        if let Some(reset) = self.state.healing.reset.as_mut().filter(|it| it.batch == batch) {
            reset.start = reset.start.min(start);
            reset.end = if rest.is_some() { i64::MAX } else { version };
        }
        self.put_batch(batch, Some((differences, Some(version))))?;
        (self.state.last_replay, self.state.rest_of_replay) = (version, rest);
        if differences.has_losses() {
            self.state.last_loss = version;
        }
        if batch == self.state.last_batch {
            return Ok(());
        }
        (self.state.last_batch, self.state.has_differences, self.differences) =
            (batch, false, None);
        let oldest = batch - KEPT_BATCHES;
        if let Some((_, Some(version))) = self.batch(oldest, ScanSnapshot::Latest)? {
            self.forget_batch(oldest, version)?;
        }
        Ok(())
    }

    /// A device that has yet to pass its replay, at that version, has all its tables rechecked.
    pub(super) fn forget_batch(&mut self, batch: i64, version: i64) -> Result<()> {
        self.state.horizon = self.state.horizon.max(version);
        self.put_batch(batch, None)?;
        Log::open()?.forget_between(self.device.bounds_of_access_replays(Some(batch))).map(drop)
    }
}
