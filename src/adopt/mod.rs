//! Takes over a tenant from sqlite-sync's extension, so that its devices need no resync.

mod import;
mod legacy;
mod spellings;

use cloudsync_crdt::Position;
use cloudsync_error::{Error, Result, required};
use cloudsync_pg::{Lock, Oid, Relation, spi, xact};

use self::import::Adopted;
use self::legacy::{Setting, TableSetting, Tracked};
use crate::admin::{self, columns, lifecycle};
use crate::capture::Backfill;
use crate::capture::triggers::{self, WrittenBy};
use crate::catalog::{Algorithm, Catalog, CatalogChange, TableDefinition};
use crate::ddl::eligibility::ALL_FLAGS;
use crate::ddl::recording;
use crate::log::{Log, own_versions};
use crate::table::{Layout, names};
use crate::typed::records;

/// sqlite-sync's bookkeeping, which means nothing here.
const OBSOLETE_SETTINGS: [&str; 3] = ["version", "schemaversion", "pre_alter_dbversion"];

records! {
    /// A row of `cloudsync_adopt()`.
    #[derive(Debug, Default)]
    write pub struct TableReport {
        table_name: String,
        adopted: bool,
        changes: u64,
        renumbered: u64,
        /// Entries for a column that is gone, a key that does not fit, or a deleted row's columns.
        skipped: u64,
        /// Rows whose key had another spelling besides the devices'.
        keys_merged: u64,
        /// Live histories whose row is not in the table.
        rows_missing: u64,
        /// Rows whose history lacked something, which is now recorded as a new change.
        rows_recorded: u64,
    }
}

fn adopt_definition(change: &mut CatalogChange, tracked: &Tracked, relation: Oid) -> Result<()> {
    let table = Relation::open(relation, Lock::NoLock);
    // sqlite-sync accepted the table, under flags that it did not store.
    let definition = lifecycle::new_definition(
        change,
        &table,
        Algorithm::from_name(&tracked.algorithm)?,
        ALL_FLAGS,
    )?;
    let mut definition = TableDefinition::clone(&*change.put_table(definition)?);
    let layout = Layout::of_synced(&table)?;
    drop(table);
    for TableSetting { col_name, key, value } in legacy::table_settings(&tracked.name)? {
        match (col_name.as_str(), key.as_str()) {
            ("*", "algo") => {}
            ("*", "filter") => definition.filter = Some(value),
            ("*", _) => _ = definition.settings.insert(key, value),
            // The settings of a dropped column linger.
            _ if definition.column_named(col_name.as_bytes()).is_none() => {}
            _ => {
                _ = columns::configure_column(
                    &mut definition,
                    &layout,
                    &col_name,
                    &key,
                    Some(&value),
                )?
            }
        }
    }
    // The backfill files the histories that it meets, which are only those inside the filter.
    definition.is_unfiled &= definition.filter.is_some();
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

/// Checks that there is a history which this call may adopt, and locks it.
fn lock_history() -> Result<Vec<Tracked>> {
    admin::require_database_owner("adopt it")?;
    if xact::isolation_uses_xact_snapshot() {
        return Err(Error::unsupported(
            "cloudsync_adopt cannot run under REPEATABLE READ or SERIALIZABLE",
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
    for table in &tracked {
        if let Some(relation) = table.relation {
            names::lock_owned(relation, &table.name, Lock::ShareRowExclusive)?;
        }
    }
    Ok(tracked)
}

/// Returns the counter that sqlite-sync has saved among them, or zero.
fn adopt_settings(change: &mut CatalogChange) -> Result<i64> {
    let mut saved_counter = 0;
    for Setting { key, value } in legacy::settings()? {
        if key == "pre_alter_dbversion" {
            saved_counter = value.trim().parse().unwrap_or(0);
        }
        if !OBSOLETE_SETTINGS.contains(&key.as_str()) {
            change.set(&key, Some(&value))?;
        }
    }
    Ok(saved_counter)
}

pub fn adopt() -> Result<Vec<TableReport>> {
    let tracked = lock_history()?;
    let mut change = CatalogChange::of_site()?;
    if change.catalog.is_initialised() {
        return Err(Error::wrong_state(
            "this database has a sync history already",
            "If it was adopted, call cloudsync_adopt_finish().",
        ));
    }
    change.set_site(legacy::site()?)?;
    let counter = legacy::highest_version(&tracked)?.max(adopt_settings(&mut change)?);

    let mut reports = Vec::new();
    for table in &tracked {
        // Its name can be in the settings in two spellings, of which the first counts.
        let relation =
            table.relation.filter(|&relation| change.catalog.table_of(relation).is_none());
        if let Some(relation) = relation {
            adopt_definition(&mut change, table, relation)?;
        }
        reports.push(TableReport {
            table_name: table.name.clone(),
            adopted: relation.is_some(),
            ..Default::default()
        });
    }
    for hash in legacy::schema_hashes()? {
        change.accept_hash(hash)?;
    }
    legacy::import_fragments()?;
    own_versions::take_for_import(above_any_checkpoint(counter))?;

    let mut adopted = Vec::new();
    for (tracked, report) in tracked.iter().zip(&mut reports) {
        if report.adopted {
            adopted.push(Adopted { tracked, report });
        }
    }
    import::import_entries(&mut adopted)?;
    for Adopted { tracked, report } in adopted {
        let root = required(tracked.relation)?;
        let definition = required(change.catalog.table_of(root))?;
        if definition.key_columns().any(|part| part.class != "text") {
            let root = Relation::open(root, Lock::NoLock);
            report.keys_merged += spellings::respell_servers_rows(&mut Log::open()?, &root)?;
        }
        report.rows_recorded = recording::start_capture(&definition.leaves(), Backfill::Missing)?;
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
    for statement in legacy::drop_statements()? {
        spi::execute(&statement);
    }
    Ok(())
}
