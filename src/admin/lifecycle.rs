//! Starts and stops syncing a table.

use cloudsync_error::{Error, Result};
use cloudsync_pg::{Lock, Relation, lookup};
use cloudsync_wire::SiteId;

use super::predecessor;
use crate::capture::Backfill;
use crate::capture::exempt::{self, Recording};
use crate::capture::triggers;
use crate::catalog::{Algorithm, Catalog, CatalogChange, TableDefinition};
use crate::ddl::eligibility::{self, ALL_FLAGS};
use crate::ddl::{describe, recording, reused_names, succession};
use crate::table::names;

/// Starts syncing a table, and returns the site id. For a table that is synced already, it records
/// only what the log lacks.
pub fn init(name: &str, algorithm: Algorithm, flags: i32) -> Result<SiteId> {
    if flags & !ALL_FLAGS != 0 {
        return Err(Error::bad_argument(
            format!("init_flags {flags} is not known"),
            "Add up any of 1, 2, 4 and 8.",
        ));
    }
    let catalog = Catalog::current()?;
    let synced = || names::find_synced(&catalog, name)?.relation;
    let relation = names::find_relation(&catalog, name)
        .or_else(synced)
        .ok_or_else(|| names::no_such_table(name))?;
    let table = names::lock_owned(relation, name, Lock::ShareRowExclusive)?;
    let mut change = CatalogChange::of_site()?;
    if !change.catalog.is_initialised() {
        predecessor::refuse_if_present()?;
        change.set_site(uuid::Uuid::now_v7().into_bytes())?;
    }
    if change.catalog.table_of(relation).is_none()
        && succession::may_follow(&table, Some(algorithm))?
    {
        drop(table);
        succession::take_over(relation)?;
        return Ok(*change.catalog.site());
    }
    let (definition, kind) = match change.catalog.table_of(relation).cloned() {
        Some(known) if known.algorithm != algorithm => {
            let message =
                format!("table \"{name}\" is synced with the algorithm {}", known.algorithm.name());
            return Err(Error::wrong_state(
                message,
                "Pass that algorithm, or call cloudsync_cleanup first.",
            ));
        }
        Some(known) => (known, Backfill::Missing),
        None => {
            let wanted = TableDefinition { algorithm, flags, ..Default::default() };
            eligibility::check_new(&table, name, &wanted)?;
            let definition = new_definition(&change, &table, algorithm, flags)?;
            let cl_floor = reused_names::cl_floor(&change.catalog, &definition);
            let definition = change.put_table(TableDefinition {
                spells_keys_for_sqlite: true,
                is_unfiled: false,
                cl_floor,
                ..definition
            })?;
            eligibility::warn_of_sequences(&table);
            (definition, Backfill::New)
        }
    };
    drop(table);
    exempt::set_recording(&definition, Recording::Enabled);
    recording::start_capture(&definition.leaves(), kind)?;
    Ok(*change.catalog.site())
}

/// Describes a table that is not synced yet, under a new id.
pub fn new_definition(
    change: &CatalogChange,
    table: &Relation,
    algorithm: Algorithm,
    flags: i32,
) -> Result<TableDefinition> {
    eligibility::check_key_is_valid(table)?;
    let blank = TableDefinition {
        id: change.reserve_table_id()?,
        relation: Some(table.id()),
        partitions: describe::partitions_of(table.id()),
        algorithm,
        flags,
        ..Default::default()
    };
    describe::describe(table, &blank)
}

/// Stops syncing a table, and removes its history and its triggers.
pub fn cleanup(name: &str) -> Result<()> {
    let Some(known) = names::find_synced(&*Catalog::current()?, name) else { return Ok(()) };
    // A synced table that no longer exists was dropped while event triggers were off. Or another
    // transaction has only just dropped it, and then the locked catalog no longer lists it.
    if let Some(gone) = known.relation.filter(|&id| !lookup::exists(id)) {
        super::require_database_owner("clean up after a dropped table")?;
        let mut change = CatalogChange::of_table(known.id)?;
        if let Some(table) = change.catalog.table_of(gone).cloned() {
            recording::retire(&mut change, &table)?;
        }
        return Ok(());
    }
    let (table, definition) = names::lock_synced(name, Lock::AccessExclusive)?;
    let root = table.id();
    drop(table);
    recording::retire(&mut CatalogChange::begin()?, &definition)?;
    for leaf in definition.leaves() {
        triggers::uninstall(leaf);
    }
    triggers::set_filter(root, None, triggers::WrittenBy::Caller)
}

/// Turns the recording of a table's writes on or off, for this connection only.
pub fn set_recording(name: &str, recording: Recording) -> Result<()> {
    let Some(table) = names::find_synced(&*Catalog::current()?, name) else { return Ok(()) };
    if let Some(relation) = table.relation {
        names::require_owner(relation, name)?;
    }
    exempt::set_recording(&table, recording);
    Ok(())
}
