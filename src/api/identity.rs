//! The database as a sync peer: its site id, versions and settings.

use cloudsync_crdt::Position;
use cloudsync_error::{Error, Result};
use cloudsync_pg::{Call, Lock, Relation, Snapshot, lookup, xact};

use super::export::sql_functions;
use crate::admin::require_database_owner;
use crate::capture::exempt;
use crate::catalog::{Catalog, CatalogChange, settings};
use crate::log::{own_versions, watermark};
use crate::typed::records;
use crate::{cache, download};

sql_functions!(
    cloudsync_version => version [in_any_format],
    cloudsync_siteid => siteid [in_any_format],
    cloudsync_db_version => db_version [in_any_format],
    cloudsync_db_version_next => db_version_next [in_any_format],
    cloudsync_set => set,
    cloudsync_get => get,
    cloudsync_set_schema => set_schema,
    cloudsync_schema => schema,
    cloudsync_terminate => terminate [in_any_format],
);

records! {
    read struct Floor {
        merging_version: Option<i64>,
    }

    read struct Setting<'a> {
        key: Option<&'a str>,
        value: Option<&'a str>,
    }

    read struct SettingKey<'a> {
        key: Option<&'a str>,
    }

    read struct SchemaName<'a> {
        schema: Option<&'a str>,
    }
}

fn version(_: &Call, (): ()) -> Result<String> {
    Ok(env!("CARGO_PKG_VERSION").to_owned())
}

fn siteid(_: &Call, (): ()) -> Result<Vec<u8>> {
    Ok(Catalog::current()?.site().to_vec())
}

fn db_version(_: &Call, (): ()) -> Result<i64> {
    Catalog::initialised()?;
    let settled = watermark::settled(&Snapshot::of_statement())?;
    // A caller may take it for a checkpoint, which a crash must not undo.
    xact::flush_wal();
    Ok(settled)
}

fn may_write_a_synced_table(catalog: &Catalog) -> bool {
    let may_write = |id| {
        Relation::try_open(id, Lock::AccessShare).is_some_and(|table| table.grants_some_write())
    };
    catalog.synced().filter_map(|table| table.relation).any(may_write)
}

fn db_version_next(_: &Call, Floor { merging_version }: Floor) -> Result<i64> {
    let catalog = Catalog::initialised()?;
    xact::forbid_if_read_only(c"cloudsync_db_version_next()");
    // Holding a version holds every reader back, which only a writer could do otherwise.
    if merging_version.is_some() || !may_write_a_synced_table(&catalog) {
        require_database_owner("raise db_version")?;
    }
    let floor = merging_version.unwrap_or(0);
    if floor > Position::MAX_VERSION_OF_OLD_DEVICES {
        return Err(Error::bad_argument(
            format!("db_version cannot be raised to {floor}"),
            "Older devices wrap at 2^31. Stay well below it.",
        ));
    }
    match own_versions::current() {
        None => own_versions::take_another(floor),
        Some(current) if floor <= current => Ok(current),
        Some(current) => Err(Error::wrong_state(
            format!("this transaction is writing under db_version {current} already"),
            "Raise the counter before the transaction writes a synced table.",
        )),
    }
}

fn store_setting(key: &str, value: Option<&str>) -> Result<()> {
    require_database_owner("change its sync settings")?;
    settings::check(key, value)?;
    if key == settings::NOTICES {
        return crate::admin::notices::set(value);
    }
    CatalogChange::begin()?.set(key, value)
}

fn set(_: &Call, Setting { key, value }: Setting) -> Result<()> {
    if let Some(key) = key {
        store_setting(key, value)?;
    }
    Ok(())
}

fn get(_: &Call, SettingKey { key }: SettingKey) -> Result<Option<String>> {
    require_database_owner("read its sync settings")?;
    key.map_or(Ok(None), settings::read)
}

fn set_schema(_: &Call, SchemaName { schema }: SchemaName) -> Result<()> {
    let stored = match schema {
        None | Some("") => None,
        Some(name) if lookup::schema_id(name).is_some() => Some(name.to_owned()),
        // No schema is spelled so, and SQL would fold the name.
        Some(name) => Some(name.to_ascii_lowercase()),
    };
    store_setting(settings::SCHEMA, stored.as_deref())
}

fn schema(_: &Call, (): ()) -> Result<Option<String>> {
    Ok(Catalog::current()?.setting(settings::SCHEMA).map(str::to_owned))
}

fn terminate(_: &Call, (): ()) -> Result<bool> {
    cache::clear_all();
    exempt::enable_all();
    download::free_spare_buffers();
    // As sqlite-sync does.
    Ok(false)
}
