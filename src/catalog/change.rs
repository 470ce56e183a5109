//! Changing the catalog, so that every backend hears of it.
//!
//! A transaction locks only the part that it changes: one table's definition, the settings or the
//! site id. So DDL on different tables waits no more than it would unsynced. What depends on all
//! tables at once is left for the commit, in `schemas.rs`.

use std::rc::Rc;

use cloudsync_crdt::TableId;
use cloudsync_wire::SiteId;

use super::schemas::{self, Step};
use super::{Catalog, TableDefinition};
use crate::cache;
use crate::error::{Error, Result};
use crate::pg::catalogs::invalidation;
use crate::pg::catalogs::relation::Lock;
use crate::pg::runtime::memory::Arena;
use crate::pg::storage::heap::{Conflict, Wait};
use crate::pg::storage::scan::Compare;
use crate::pg::storage::snapshot::View;
use crate::pg::storage::xact::{self, NumberLock};
use crate::pg::values::field::Field;
use crate::store::Private;

/// Replaces or deletes the row of a table whose first column is its key.
pub(super) fn put<const N: usize>(
    table: Private,
    key: Field,
    row: Option<[Field; N]>,
    wait: Wait,
) -> Result<Result<(), Conflict>> {
    let table = table.open(Lock::Write)?;
    let writer = table.writer::<N>();
    let found = table
        .scan(1, View::Latest, &[(0, Compare::Equal)])?
        .seek(&[key])
        .next_row()
        .map(|row| row.found());
    let deleted = found.map_or(Ok(()), |found| writer.delete(found, wait));
    Ok(deleted.and_then(|()| row.map_or(Ok(()), |row| writer.insert_new(row, |_| true))))
}

pub(super) fn put_now<const N: usize>(
    table: Private,
    key: Field,
    row: Option<[Field; N]>,
) -> Result<()> {
    put(table, key, row, Wait::Yes)?
        .map_err(|Conflict| Error::retry("another transaction has changed this setting"))
}

pub(super) fn store_table(table: &TableDefinition) -> Result<()> {
    let arena = Arena::new();
    let definition = serde_json::to_string(table).expect("a definition has only string keys");
    let row = [
        Field::from_i32(table.id),
        table.relation.map_or(Field::null(), Field::from_regclass),
        Field::from_regclasses(&table.partitions, &arena),
        Field::from_text(&definition, &arena),
    ];
    put_now(Private::Tables, row[0], Some(row))
}

/// Waits for any other transaction that is changing that part of a private table, and then keeps
/// others out until this one ends.
pub(super) fn lock_part(table: Private, part: u32) -> Result<()> {
    NumberLock::take(&table.open(Lock::Write)?.table, part).keep_until_transaction_ends();
    Ok(())
}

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

    pub fn announce() -> Result<()> {
        invalidation::announce(&Private::Tables.open(Lock::Read)?.table);
        xact::next_command();
        cache::clear_all();
        Ok(())
    }

    pub fn set_site(&mut self, site: SiteId) -> Result<()> {
        let arena = Arena::new();
        let id = Field::from_bytes(&site, &arena);
        put_now(Private::Site, id, Some([id]))?;
        self.catalog.site = Some(site);
        Self::announce()
    }

    pub fn set(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        lock_part(Private::Settings, 0)?;
        let arena = Arena::new();
        let key = Field::from_text(key, &arena);
        put_now(Private::Settings, key, value.map(|value| [key, Field::from_text(value, &arena)]))?;
        Self::announce()
    }

    /// Locks an id that no table has had, and that no other transaction is giving to one.
    pub fn reserve_table_id(&self) -> Result<TableId> {
        let tables = Private::Tables.open(Lock::Write)?;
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
        store_table(&after)?;
        let step = Step::Table { before, after: after.clone() };
        schemas::record_at_commit(step, self.catalog.schema_hash, self.catalog.generation)?;
        Self::announce()?;
        Ok(after)
    }

    /// Takes payloads with this hash to mean the tables and columns as they are named now.
    pub fn accept_hash(&mut self, hash: u64) -> Result<()> {
        schemas::record_at_commit(Step::OtherHash, hash, self.catalog.generation)?;
        Self::announce()
    }
}
