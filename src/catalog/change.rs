//! Changing the catalog. One transaction at a time does so, and every backend hears of it.

use std::rc::Rc;

use cloudsync_crdt::TableId;
use cloudsync_wire::SiteId;

use super::{Catalog, TableDefinition};
use crate::cache;
use crate::error::{Error, Result, SqlState};
use crate::pg::field::Field;
use crate::pg::heap::{Conflict, Wait};
use crate::pg::memory::Arena;
use crate::pg::relation::Lock;
use crate::pg::scan::Compare;
use crate::pg::snapshot::View;
use crate::pg::{invalidation, xact};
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

fn put_now<const N: usize>(table: Private, key: Field, row: Option<[Field; N]>) -> Result<()> {
    put(table, key, row, Wait::Yes)?
        .map_err(|Conflict| Error::retry("another transaction has changed this setting"))
}

pub struct CatalogChange {
    /// With the changes made so far.
    pub catalog: Catalog,
}

impl CatalogChange {
    /// Waits for any other transaction that has changed the catalog.
    pub fn begin() -> Result<Self> {
        xact::forbid_if_read_only(c"a change to the sync configuration");
        Private::Tables.open(Lock::ExcludeWriters)?;
        Ok(Self { catalog: Catalog::clone(&*Catalog::current()?) })
    }

    pub fn announce() -> Result<()> {
        invalidation::announce(&Private::Tables.open(Lock::Read)?.table);
        xact::next_command();
        cache::clear();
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
        let arena = Arena::new();
        let key = Field::from_text(key, &arena);
        put_now(Private::Settings, key, value.map(|value| [key, Field::from_text(value, &arena)]))?;
        Self::announce()
    }

    pub fn next_table_id(&self) -> TableId {
        self.catalog.tables.last_key_value().map_or(1, |(id, _)| id + 1)
    }

    /// Adds or replaces a table, and records the schema hash that results.
    pub fn put_table(&mut self, mut table: TableDefinition) -> Result<Rc<TableDefinition>> {
        let namesake = self.catalog.table_named(table.name.as_bytes());
        if let Some(other) =
            namesake.filter(|other| other.id != table.id && table.relation.is_some())
        {
            let message = format!(
                "devices could not tell \"{}\" from the synced table \"{}\"",
                table.name, other.name
            );
            return Err(Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, message)
                .hint("Devices have no schemas and ignore case. Rename one of the tables."));
        }
        if let Some(old) = self.catalog.tables.get(&table.id) {
            table.remember_names_of(old, self.catalog.generation);
        }
        let arena = Arena::new();
        let definition = serde_json::to_string(&table).expect("a definition has only string keys");
        let row = [
            Field::from_i32(table.id),
            table.relation.map_or(Field::null(), Field::from_regclass),
            Field::from_regclasses(&table.partitions, &arena),
            Field::from_text(&definition, &arena),
        ];
        put_now(Private::Tables, row[0], Some(row))?;
        let table = Rc::new(table);
        self.catalog.tables.insert(table.id, table.clone());
        self.catalog.generation += 1;
        self.accept_hash(self.catalog.compute_hash())?;
        Ok(table)
    }

    /// Takes payloads with this hash to mean the tables and columns as they are named now.
    pub fn accept_hash(&mut self, hash: u64) -> Result<()> {
        let row = [Field::from_i64(hash.cast_signed()), Field::from_i64(self.catalog.generation)];
        put_now(Private::Schemas, row[0], Some(row))?;
        Self::announce()
    }
}
