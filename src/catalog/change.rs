//! Changing the catalog, so that every backend hears of it.
//!
//! A transaction locks only the part that it changes: one table's definition, the settings or the
//! site id. So DDL on different tables waits no more than it would unsynced. What depends on all
//! tables at once is left for the commit, in `schemas.rs`.

use std::rc::Rc;

use cloudsync_crdt::TableId;
use cloudsync_error::Result;
use cloudsync_pg::{MemoryContext, NumberLock, TypedDatum, xact};
use cloudsync_wire::SiteId;

use super::schemas::{self, CatalogStep};
use super::write::{announce, lock_part, put, store_table};
use super::{Catalog, TableDefinition};
use crate::store::{Private, SettingRow, SiteRow};

pub struct CatalogChange {
    /// With the changes made so far.
    pub catalog: Catalog,
}

impl CatalogChange {
    pub fn begin() -> Result<Self> {
        xact::forbid_if_read_only(c"a change to the sync configuration");
        Ok(Self { catalog: Catalog::clone(&*Catalog::current()?) })
    }

    /// Locks one table's definition, and reads the catalog as it is then.
    pub fn of_table(id: TableId) -> Result<Self> {
        xact::forbid_if_read_only(c"a change to the sync configuration");
        lock_part(Private::Tables, id.cast_unsigned())?;
        Self::begin()
    }

    /// For a change that gives the database its site id if it has none.
    pub fn of_site() -> Result<Self> {
        let change = Self::begin()?;
        if change.catalog.is_initialised() {
            return Ok(change);
        }
        lock_part(Private::Site, 0)?;
        Self::begin()
    }

    pub fn set_site(&mut self, site: SiteId) -> Result<()> {
        let memory = MemoryContext::new();
        put(TypedDatum::from_bytes(&site, &memory), Some(SiteRow { id: &site }), &memory)?;
        self.catalog.site = Some(site);
        announce()
    }

    pub fn set(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        lock_part(Private::Settings, 0)?;
        let memory = MemoryContext::new();
        let row = value.map(|value| SettingRow { key, value });
        put(TypedDatum::from_text(key, &memory), row, &memory)?;
        announce()
    }

    /// Locks an id that no table has had, and that no other transaction is giving to one.
    pub fn reserve_table_id(&self) -> Result<TableId> {
        let tables = Private::Tables.write()?;
        let mut id = self.catalog.tables.last_key_value().map_or(0, |(id, _)| *id);
        loop {
            id += 1;
            if let Some(lock) = NumberLock::try_take(&tables.table, id.cast_unsigned())
                && Catalog::current()?.table(id).is_none()
            {
                lock.keep_until_transaction_ends();
                return Ok(id);
            }
        }
    }

    /// Adds or replaces a table, and accepts the schema hash that results.
    pub fn put_table(&mut self, table: TableDefinition) -> Result<Rc<TableDefinition>> {
        lock_part(Private::Tables, table.id.cast_unsigned())?;
        self.catalog.refuse_namesake_of(&table)?;
        let before = self.catalog.table(table.id).cloned();
        let after = self.catalog.advance(table);
        if after.joins_schema(before.as_deref()) {
            self.catalog.refuse_too_many_tables()?;
        }
        store_table(&after)?;
        let step = CatalogStep::Table { before, after: after.clone() };
        schemas::record_at_commit(step, self.catalog.schema_hash, self.catalog.generation)?;
        announce()?;
        Ok(after)
    }

    /// Takes payloads with this hash to mean the tables and columns as they are named now.
    pub fn accept_hash(&mut self, hash: u64) -> Result<()> {
        schemas::record_at_commit(CatalogStep::OtherHash, hash, self.catalog.generation)?;
        announce()
    }
}
