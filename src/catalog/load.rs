//! Puts the catalog together from what is stored, and from this transaction's pending hashes.

use std::rc::Rc;

use cloudsync_crdt::NO_TABLE;
use cloudsync_error::{Error, Result};
use cloudsync_pg::Snapshot;

use super::stored::{places_of_definitions, stored_hashes};
use super::{Catalog, Format, Kind, Membership, TableDefinition, notices, schemas};
use crate::store::{
    MembershipRow, Private, SettingRow, SiteRow, TableRow, for_each_row, stored_array,
};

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

impl Catalog {
    pub(super) fn load() -> Result<Rc<Self>> {
        // All are locked before the snapshot is taken, so that none can be rewritten after it.
        let announced_on = Private::Tables.read()?.table.id();
        for table in [Private::Site, Private::Settings, Private::Schemas] {
            table.read()?;
        }
        let format = Format::read()?;
        if format >= Format::OF_0_3_0 {
            Private::Memberships.read()?;
        }
        let snapshot = Snapshot::latest();
        let mut catalog = Self { announced_on, format, ..Self::default() };
        for_each_row::<SiteRow>(&snapshot, |row| {
            catalog.site = Some(stored_array(row.id)?);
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
        if format >= Format::OF_0_3_0 {
            for_each_row::<MembershipRow>(&snapshot, |row| {
                catalog.memberships.insert(row.id, Membership::from_row(row));
                Ok(())
            })?;
        }
        if catalog.all_tables().all(|it| it.kind == Kind::Table) {
            // It is stored only once the setting has been on.
            catalog
                .tables
                .insert(NO_TABLE, Rc::new(notices::definition(NO_TABLE, Kind::OptionalNotices)));
        }
        catalog.stored_at = places_of_definitions(&snapshot)?;
        catalog.known_hashes = stored_hashes(&snapshot)?;
        catalog.known_hashes.extend(schemas::pending_hashes());
        catalog.generation =
            catalog.known_hashes.values().map(|it| it.generation).max().unwrap_or(0);
        catalog.schema_hash = catalog.compute_hash();
        // Others' commits can combine with this transaction's steps to a hash that neither has noted.
        catalog.known_hashes.extend(catalog.present_hashes());
        Ok(Rc::new(catalog))
    }
}
