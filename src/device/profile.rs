//! What the server knows that a device can do. Its greeting tells most of that.

use std::collections::{BTreeMap, BTreeSet};

use cloudsync_crdt::{ColumnId, TableId};
use cloudsync_error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::greeting::Hello;
use super::record::Gap;
use crate::catalog::{Catalog, ColumnDefinition};
use crate::log::healed;

const MAX_RELEASE_LEN: usize = 32;

pub type Columns = BTreeSet<(TableId, ColumnId)>;

/// It is stored as JSON, so a later release can add fields.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    /// `None` until a greeting has told.
    pub software: Option<Software>,
    /// Whether its script unpacks rows, and has not failed at that.
    pub takes_packs: bool,
    /// Those whose text it cuts into blocks. `None` for a device that release 0.3.0 has recorded.
    pub block_columns: Option<Columns>,
    /// For each table, a digest of the last greeting that has asked for it to be sent again.
    pub catch_ups: BTreeMap<TableId, u64>,
    /// The tables that it has uploaded to while nothing of them was hidden from it, so that no notice
    /// follows those rows. `None`, for a device that release 0.3.0 has recorded, stands for all.
    pub unreviewed: Option<BTreeSet<TableId>>,
    /// That of its last upload.
    pub epoch: i64,
    /// What lies between its mark at the start of an epoch and its first upload in that one.
    pub gap: Option<Gap>,
    /// `None` unless rows that it has sent again are refused.
    pub retries: Option<Retries>,
}

/// How far a device has got with trying its refused rows again, after the server has gone back in time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retries {
    /// The settled version when the last pass over them began.
    pub tried_at: i64,
    /// How many of them an unfinished pass has tried.
    pub done: usize,
    /// What the log has after this version is later than they are.
    pub intact: i64,
}

impl Retries {
    pub fn is_due(&self, settled: i64) -> Result<bool> {
        Ok(self.done > 0 || healed::has_grown(self.tried_at, settled)?)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Software {
    pub script: u32,
    pub release: String,
    pub blocks: bool,
    pub fragments: bool,
}

impl Profile {
    pub(super) fn of_new_device() -> Self {
        Self { unreviewed: Some(BTreeSet::new()), ..Self::default() }
    }

    pub fn may_hold_unreviewed_rows(&self, table: TableId) -> bool {
        self.unreviewed.as_ref().is_none_or(|tables| tables.contains(&table))
    }

    /// A device that release 0.3.0 has recorded has none stored.
    pub(super) fn from_stored(json: Option<&str>) -> Result<Self> {
        let Some(json) = json else { return Ok(Self::default()) };
        serde_json::from_str(json)
            .map_err(|error| Error::corrupt(format!("a device's profile is unreadable: {error}")))
    }

    pub(super) fn to_stored(&self) -> String {
        serde_json::to_string(self).expect("a profile has no key that JSON cannot hold")
    }

    /// Whether this release's scripts have set it up or migrated it. `hash` is the one that it has.
    pub fn is_from_script(&self, hash: u64, catalog: &Catalog) -> bool {
        self.software.is_some() || catalog.own_hash_behind(hash).is_some()
    }

    /// Whether it holds times in keys with the minutes of their zones. Where the hash can tell, that
    /// decides, since the device may be back from a backup.
    pub fn has_zone_minutes(&self, hash: u64, catalog: &Catalog) -> bool {
        let hash_tells = catalog.sets_up_notices() && !catalog.has_table_of_notices(hash);
        self.is_from_script(hash, catalog) && !hash_tells
    }

    /// One that has not said is served as sqlite-sync's server would serve it.
    pub fn reads_fragments(&self) -> bool {
        self.software.as_ref().is_none_or(|software| software.fragments)
    }

    /// If not, it is sent the column's whole text.
    pub fn has_blocks_for(&self, table: TableId, column: &ColumnDefinition) -> bool {
        match &self.block_columns {
            Some(columns) => columns.contains(&(table, column.id)),
            None => !column.was_whole,
        }
    }

    pub fn learn_from(&mut self, hello: &Hello) {
        let &Hello { script, blocks, fragments, .. } = hello;
        let release = hello.release.chars().filter(char::is_ascii_graphic).take(MAX_RELEASE_LEN);
        self.takes_packs = hello.packs;
        self.software = Some(Software { script, release: release.collect(), blocks, fragments });
    }
}

/// Those of the catalog's block columns that pass the test.
pub fn block_columns_where(
    catalog: &Catalog,
    test: impl Fn(TableId, &ColumnDefinition) -> bool,
) -> Columns {
    let mut columns = Columns::new();
    for table in catalog.synced() {
        let passing = table.columns.iter().filter(|it| it.is_block && test(table.id, it));
        columns.extend(passing.map(|column| (table.id, column.id)));
    }
    columns
}
