//! What an upload tells of its sender, and what the server keeps of that.

use std::collections::{BTreeMap, BTreeSet};

use cloudsync_crdt::{Author, ColumnId, DevicePosition, Resent, TableId};
use cloudsync_error::Result;
use cloudsync_pg::{Snapshot, xact};
use cloudsync_wire::{BLOCK_SEPARATOR, Change, Value, key};

use super::sender::Sender;
use crate::access::control::catch_up;
use crate::catalog::Catalog;
use crate::device::greeting::{Greeting, Hello};
use crate::device::profile::{Columns, Profile, block_columns_where};
use crate::device::state::{self, Uploader};
use crate::device::{DeviceId, notice, short_hash};

/// A device without notices is recorded no more often, unless it has something new to tell.
const SECONDS_BETWEEN_RECORDS: i64 = 60 * 60;

#[derive(Clone, Default)]
pub struct Origin {
    /// The sender's `db_version` and `seq` of the last change.
    pub last_position: Option<(i64, i64)>,
    /// Of the first change that is not this database's.
    pub author: Author,
    has_several_authors: bool,
    /// Whether any of its changes has won. It is set once they have been merged.
    pub has_had_effect: bool,
    /// The tables in which the device has clocks that it must give up.
    pub to_withdraw: BTreeSet<TableId>,
    /// The highest of the author's own positions, and the lowest.
    highest: DevicePosition,
    pub lowest: Option<DevicePosition>,
    /// Whether the device sends any of its changes again, because the server may have lost them.
    pub has_resent: bool,
    /// The columns of which it holds blocks.
    blocks_sent: Columns,
    /// The last that it holds.
    pub hello: Option<Hello>,
    /// The tables that greetings ask for, each with a digest of its greeting.
    asked_for: BTreeMap<TableId, u64>,
    has_failed_pack: bool,
}

fn column_meant(
    table: &[u8],
    column: &[u8],
    catalog: &Catalog,
    sender: Sender,
) -> Option<(TableId, ColumnId)> {
    let table = catalog.table_meant(table, sender.generation)?;
    Some((table.id, table.column_meant(column, sender.generation)?))
}

impl Origin {
    /// Returns whether the change is only a greeting.
    #[inline]
    pub fn note(&mut self, change: &Change, catalog: &Catalog, sender: Sender) -> bool {
        self.last_position = Some((change.db_version, change.seq));
        if let Some(site) = catalog.author(change.site) {
            self.has_several_authors |= *self.author.get_or_insert(site) != site;
            let position = DevicePosition::of(change);
            self.highest = self.highest.max(position);
            self.lowest = Some(self.lowest.map_or(position, |lowest| lowest.min(position)));
            self.has_resent |= Resent::of(change).is_some();
        }
        if let Some(end) = change.column.iter().position(|&byte| byte == BLOCK_SEPARATOR) {
            let column = column_meant(change.table, &change.column[..end], catalog, sender);
            self.blocks_sent.extend(column);
        }
        let Some(greeting) = Greeting::in_change(change) else { return false };
        self.note_greeting(greeting, change, catalog, sender);
        true
    }

    #[cold]
    fn note_greeting(
        &mut self,
        greeting: Greeting,
        change: &Change,
        catalog: &Catalog,
        sender: Sender,
    ) {
        if greeting == Greeting::Hello {
            self.hello = Hello::in_key(change.key).or(self.hello.take());
            return;
        }
        if greeting == Greeting::Retry {
            return;
        }
        let mut name = change.table;
        if greeting == Greeting::FailedPack
            && let Ok([.., Value::Text(table)]) = key::decode(change.key).as_deref()
        {
            (name, self.has_failed_pack) = (table, true);
        }
        let is_notices = name.eq_ignore_ascii_case(notice::TABLE.as_bytes());
        let notices = is_notices.then(|| catalog.notices_table());
        if let Some(table) =
            notices.or(catalog.table_meant(name, sender.generation).map(|it| &**it))
        {
            // Those of 0.3.0's scripts differ only in their positions.
            let identity = [change.key, &DevicePosition::of(change).0.to_be_bytes()].concat();
            self.asked_for.insert(table.id, short_hash(&identity));
        }
    }

    /// A payload does not name its sender, but a device uploads only its own changes. So this is
    /// `None` for one with several authors.
    pub fn device(&self) -> Result<Option<DeviceId>> {
        self.author
            .filter(|_| !self.has_several_authors)
            .map(|site| state::identify(&site))
            .transpose()
    }

    /// Stores the device's acknowledged position and hash, after its changes have been judged. If it has moved to
    /// another schema, it is sent what the old one had no place for.
    pub fn record(&self, mut uploader: Uploader, sender: Sender) -> Result<()> {
        let catalog = Catalog::current()?;
        if let Some(hello) = &self.hello {
            uploader.profile.learn_from(hello);
        }
        uploader.profile.takes_packs &= !self.has_failed_pack;
        let mut hash = sender.schema_hash;
        let mut gained = BTreeSet::new();
        if let Some(former_hash) = uploader.schema_hash.filter(|&former| former != hash)
            && let Some((former, now)) = catalog.generation_of(former_hash).zip(sender.generation)
        {
            let [had_notices, has_notices] =
                [former_hash, hash].map(|it| catalog.has_table_of_notices(it));
            let is_older = (now, has_notices) < (former, had_notices);
            if self.highest < uploader.acknowledged && is_older && !self.has_had_effect {
                // This upload was under way while the device migrated, and has been sent again since.
                // One with news is from a device that is back from a backup.
                hash = former_hash;
            } else if catalog
                .follows_devices_schemas(uploader.profile.is_from_script(hash, &catalog))
            {
                gained.extend(catalog.gained_between(former, now));
                gained.extend((has_notices && !had_notices).then(|| catalog.notices_table().id));
            }
        }
        for (&table, &digest) in &self.asked_for {
            // A greeting that comes again must not cause a second replay.
            if uploader.profile.catch_ups.insert(table, digest) != Some(digest) {
                gained.insert(table);
            }
        }

        // A device that the server had not heard of has been sent blocks.
        let is_new = uploader.schema_hash.is_none();
        let served = block_columns_where(&catalog, |table, it| {
            is_new || uploader.profile.has_blocks_for(table, it)
        });
        let has_migrated = uploader.schema_hash != Some(hash);
        let held = self.block_columns(&served, &uploader.profile, has_migrated, &catalog, sender);
        let mut to_withdraw = self.to_withdraw.clone();
        gained.extend(served.symmetric_difference(&held).map(|&(table, _)| table));
        // The whole text can have changed under a clock that the device holds already.
        to_withdraw.extend(served.difference(&held).filter(|_| !is_new).map(|&(table, _)| table));
        uploader.profile.block_columns = Some(held);

        if !(gained.is_empty() && to_withdraw.is_empty()) {
            catch_up::for_device(uploader.id, &gained, &to_withdraw)?;
        }
        uploader.acknowledged = uploader.acknowledged.max(self.highest);
        uploader.save(hash, &catalog)
    }

    /// The columns whose text the device cuts into blocks. An app that runs none of our scripts is
    /// taken to have made the server's calls whenever it has got a schema.
    fn block_columns(
        &self,
        served: &Columns,
        profile: &Profile,
        has_migrated: bool,
        catalog: &Catalog,
        sender: Sender,
    ) -> Columns {
        let mut columns = match &self.hello {
            Some(hello) => {
                let meant = |(table, column): &(String, String)| {
                    column_meant(table.as_bytes(), column.as_bytes(), catalog, sender)
                };
                hello.block_columns.iter().filter_map(meant).collect()
            }
            None if has_migrated && profile.software.is_none() => {
                block_columns_where(catalog, |_, _| true)
            }
            None => served.clone(),
        };
        columns.extend(&self.blocks_sent);
        block_columns_where(catalog, |table, column| columns.contains(&(table, column.id)))
    }

    /// Records a device without notices, whose uploads do not otherwise wait for each other.
    pub fn record_if_needed(&self, sender: Sender, is_first_write: bool) -> Result<()> {
        let catalog = Catalog::current()?;
        let can_record = sender.generation.is_some();
        let Some(device) = self.device()?.filter(|_| can_record) else { return Ok(()) };
        let mut has_new_blocks = false;
        let is_on_record = state::look_up(device, &Snapshot::latest())?.is_some_and(|seen| {
            let has_blocks =
                block_columns_where(&catalog, |table, it| seen.profile.has_blocks_for(table, it));
            has_new_blocks = !self.blocks_sent.is_subset(&has_blocks);
            seen.schema_hash == sender.schema_hash
                && seen.last_upload > xact::now() - SECONDS_BETWEEN_RECORDS
        });
        // A database that has no use for the record yet gets it only where it can do no harm: with no
        // wait, and with one lock for a transaction that applies many devices' uploads.
        if has_new_blocks
            || self.hello.is_some()
            || !self.asked_for.is_empty()
            || !is_on_record
                && (catalog.follows_devices_schemas(false)
                    || is_first_write && state::try_lock(device)?)
        {
            self.record(Uploader::lock(device)?, sender)?;
        }
        Ok(())
    }
}
