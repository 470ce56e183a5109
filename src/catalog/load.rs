//! Reads the catalog from the private tables.

use std::rc::Rc;

use super::{Catalog, TableDefinition, schemas};
use crate::error::{Error, Result};
use crate::pg::catalogs::relation::Lock;
use crate::pg::runtime::memory::Arena;
use crate::pg::storage::row::Tid;
use crate::pg::storage::scan::TableScan;
use crate::pg::storage::snapshot::{Snapshot, View};
use crate::store::{Private, SchemaRow, SettingRow, SiteRow, Stored, TableRow, required};
use crate::typed::ReadRecord;

fn for_each_row<R: Stored>(
    snapshot: &Snapshot,
    mut visit: impl for<'r> FnMut(R::At<'r>) -> Result<()>,
) -> Result<()>
where
    for<'r> R::At<'r>: Stored + ReadRecord<'r>,
{
    let table = R::TABLE.open(Lock::Read)?;
    let mut arena = Arena::new();
    let mut scan = TableScan::new(&table.table, View::Of(snapshot));
    while let Some(row) = scan.next_row() {
        arena.reset();
        visit(Stored::of(row, &arena)?)?;
    }
    Ok(())
}

fn definition_in(row: TableRow) -> Result<TableDefinition> {
    let mut table: TableDefinition = serde_json::from_str(row.definition)
        .map_err(|error| Error::corrupt(format!("a table's definition is unreadable: {error}")))?;
    table.id = row.id;
    table.relation = row.relation.map(|relation| relation.0);
    table.partitions = row.partitions;
    // A restore hands out new oids, in another order.
    table.partitions.sort_by_key(|id| id.to_u32());
    Ok(table)
}

pub(super) fn places_of_definitions(snapshot: &Snapshot) -> Result<Vec<Tid>> {
    let tables = Private::Tables.open(Lock::Read)?;
    let mut places = Vec::new();
    let mut scan = TableScan::new(&tables.table, View::Of(snapshot));
    while let Some(row) = scan.next_row() {
        places.push(row.tid());
    }
    places.sort_unstable();
    Ok(places)
}

impl Catalog {
    pub(super) fn load() -> Result<Rc<Self>> {
        // All are locked before the snapshot is taken, so that none can be rewritten after it.
        let announced_on = Private::Tables.open(Lock::Read)?.table.id();
        for table in [Private::Site, Private::Settings, Private::Schemas] {
            table.open(Lock::Read)?;
        }
        let snapshot = Snapshot::latest();
        let mut catalog = Self { announced_on, ..Self::default() };
        for_each_row::<SiteRow>(&snapshot, |row| {
            catalog.site = Some(required(row.id.try_into().ok())?);
            Ok(())
        })?;
        for_each_row::<SettingRow>(&snapshot, |row| {
            catalog.settings.insert(row.key.to_owned(), row.value.to_owned());
            Ok(())
        })?;
        for_each_row::<TableRow>(&snapshot, |row| {
            catalog.tables.insert(row.id, Rc::new(definition_in(row)?));
            Ok(())
        })?;
        catalog.stored_at = places_of_definitions(&snapshot)?;
        for_each_row::<SchemaRow>(&snapshot, |row| {
            catalog.known_hashes.insert(row.hash.cast_unsigned(), row.generation);
            Ok(())
        })?;
        catalog.known_hashes.extend(schemas::pending_hashes());
        catalog.generation = catalog.known_hashes.values().copied().max().unwrap_or(0);
        catalog.schema_hash = catalog.compute_hash();
        // Others' commits can combine with this transaction's steps to a hash that neither has noted.
        catalog.known_hashes.entry(catalog.schema_hash).or_insert(catalog.generation);
        let in_device_order = catalog.hash_in_device_order();
        if in_device_order != catalog.schema_hash {
            catalog.known_hashes.insert(in_device_order, catalog.generation);
        }
        Ok(Rc::new(catalog))
    }
}
