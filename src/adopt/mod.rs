//! Takes over a tenant from sqlite-sync's extension, so that its devices need no resync.

mod import;
mod legacy;
mod spellings;

use cloudsync_crdt::Position;

use self::legacy::Tracked;
use crate::admin::{self, columns, lifecycle};
use crate::capture::Backfill;
use crate::capture::triggers::{self, WrittenBy};
use crate::catalog::{Algorithm, Catalog, CatalogChange, TableDefinition};
use crate::error::{Error, Result};
use crate::log::{Log, own_versions};
use crate::pg::Oid;
use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::query::spi;
use crate::pg::storage::xact;
use crate::store::required;
use crate::table::Layout;
use crate::table::names;

/// sqlite-sync's bookkeeping, which means nothing here.
const OBSOLETE_SETTINGS: [&str; 3] = ["version", "schemaversion", "pre_alter_dbversion"];

#[derive(Debug, Default)]
pub struct TableReport {
    pub name: String,
    pub is_adopted: bool,
    pub changes: u64,
    pub renumbered: u64,
    /// Entries for a column that is gone, a key that does not fit, or a deleted row's columns.
    pub skipped: u64,
    /// Rows whose key had another spelling besides the devices'.
    pub keys_merged: u64,
    /// Live histories whose row is not in the table.
    pub rows_missing: u64,
    /// Rows whose history lacked something, which is now recorded as a new change.
    pub rows_recorded: u64,
}

fn adopt_definition(change: &mut CatalogChange, tracked: &Tracked, relation: Oid) -> Result<()> {
    let table = Relation::open(relation, Lock::Held);
    // sqlite-sync accepted the table, under flags that it did not store.
    let definition = lifecycle::new_definition(
        change,
        &table,
        Algorithm::from_name(&tracked.algorithm)?,
        admin::ALL_FLAGS,
    )?;
    let mut definition = TableDefinition::clone(&*change.put_table(definition)?);
    let layout = Layout::of_synced(&table)?;
    drop(table);
    for [column, key, value] in legacy::table_settings(&tracked.name)? {
        match (column.as_str(), key.as_str()) {
            ("*", "algo") => {}
            ("*", "filter") => definition.filter = Some(value),
            ("*", _) => _ = definition.settings.insert(key, value),
            // The settings of a dropped column linger.
            _ if definition.column_named(column.as_bytes()).is_none() => {}
            _ => {
                _ = columns::configure_column(
                    &mut definition,
                    &layout,
                    &column,
                    &key,
                    Some(&value),
                )?
            }
        }
    }
    triggers::set_filter(relation, definition.filter.as_deref(), WrittenBy::Unknown)?;
    change.put_table(definition).map(drop)
}

/// sqlite-sync's counter is the highest version that it still stores, so it falls when a table is
/// cleaned up or a filter is set. Nothing records how far, and devices' checkpoints stay where they were.
fn above_any_checkpoint(counter: i64) -> i64 {
    const GAP: i64 = 100_000_000;
    let limit = if counter <= Position::MAX_VERSION_OF_OLD_DEVICES {
        Position::MAX_VERSION_OF_OLD_DEVICES
    } else {
        Position::MAX_VERSION
    };
    counter + ((limit - counter) / 2).clamp(0, GAP)
}

pub fn adopt() -> Result<Vec<TableReport>> {
    admin::require_database_owner("adopt it")?;
    if xact::keeps_one_snapshot() {
        let message = "cloudsync_adopt cannot run under REPEATABLE READ or SERIALIZABLE";
        return Err(Error::unsupported(
            message,
            "It must see the last writes before its locks. Use READ COMMITTED.",
        ));
    }
    if !legacy::lock()? {
        return Err(Error::wrong_state(
            "this database has no history from sqlite-sync's extension",
            "Call cloudsync_init for each table.",
        ));
    }
    let tracked = legacy::tracked()?;
    let present: Vec<_> =
        tracked.iter().filter_map(|table| Some((table, table.relation?))).collect();
    for &(table, relation) in &present {
        names::lock_owned(relation, &table.name, Lock::ExcludeWriters)?;
    }
    let mut change = CatalogChange::of_site()?;
    if change.catalog.is_initialised() {
        return Err(Error::wrong_state(
            "this database has a sync history already",
            "If it was adopted, call cloudsync_adopt_finish().",
        ));
    }
    change.set_site(legacy::site()?)?;
    let mut counter = legacy::highest_version(&tracked)?;
    for [key, value] in legacy::settings()? {
        if key == "pre_alter_dbversion" {
            counter = counter.max(value.trim().parse().unwrap_or(0));
        }
        if !OBSOLETE_SETTINGS.contains(&key.as_str()) {
            change.set(&key, Some(&value))?;
        }
    }
    for &(table, relation) in &present {
        // Its name can be in the settings in two spellings.
        if change.catalog.table_of(relation).is_none() {
            adopt_definition(&mut change, table, relation)?;
        }
    }
    legacy::schema_hashes()?.into_iter().try_for_each(|hash| change.accept_hash(hash))?;
    legacy::import_fragments()?;
    own_versions::take_for_import(above_any_checkpoint(counter))?;

    let mut seen = Vec::new();
    let report_for = |table: &Tracked| {
        let is_adopted = table.relation.is_some() && !seen.contains(&table.relation);
        seen.push(table.relation);
        TableReport { name: table.name.clone(), is_adopted, ..Default::default() }
    };
    let mut reports: Vec<_> = tracked.iter().map(report_for).collect();
    let (tables, mut adopted): (Vec<_>, Vec<_>) =
        tracked.iter().zip(&mut reports).filter(|(_, report)| report.is_adopted).unzip();
    import::import_entries(&tables, &mut adopted)?;
    for (definition, report) in change.catalog.synced().zip(adopted) {
        if definition.key_columns().any(|part| part.class != "text") {
            let root = Relation::open(required(definition.relation)?, Lock::Held);
            report.keys_merged += spellings::respell_servers_rows(&mut Log::open()?, &root)?;
        }
        report.rows_recorded = lifecycle::start_capture(&definition.leaves(), Backfill::Missing)?;
    }
    Ok(reports)
}

pub fn finish() -> Result<()> {
    admin::require_database_owner("finish its adoption")?;
    if !legacy::lock()? {
        return Ok(());
    }
    if *Catalog::current()?.site() != legacy::site()? {
        return Err(Error::wrong_state(
            "sqlite-sync's history has not been adopted",
            "Call cloudsync_adopt() first.",
        ));
    }
    legacy::drop_statements()?.iter().for_each(|statement| spi::execute(statement));
    Ok(())
}
