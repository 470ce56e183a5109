//! The database as a sync peer: its site id, versions and settings.

use cloudsync_crdt::Position;

use super::done;
use crate::admin::require_database_owner;
use crate::cache;
use crate::capture::exempt;
use crate::catalog::{Catalog, CatalogChange, settings};
use crate::error::{Error, Result};
use crate::log::{own_versions, watermark};
use crate::pg::catalogs::lookup;
use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::runtime::call::{Call, sql_function};
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::storage::xact;
use crate::pg::values::field::Field;

sql_function!(
    cloudsync_version => |call| Ok(Field::from_text(env!("CARGO_PKG_VERSION"), call.arena())),
    cloudsync_siteid => |call| Ok(Field::from_bytes(Catalog::current()?.site(), call.arena())),
    cloudsync_db_version => db_version,
    cloudsync_db_version_next => db_version_next,
    cloudsync_set => |call| done(call.text(0).map_or(Ok(()), |key| set(key, call.text(1)))),
    cloudsync_get => get,
    cloudsync_set_schema => set_schema,
    cloudsync_schema => |call| Ok(Field::from_optional_text(Catalog::current()?.setting(settings::SCHEMA), call.arena())),
    cloudsync_terminate => terminate,
);

fn db_version(_: &Call) -> Result<Field<'_>> {
    Catalog::initialised()?;
    let settled = watermark::settled(&Snapshot::of_statement())?;
    xact::flush_wal();
    Ok(Field::from_i64(settled))
}

fn db_version_next(call: &Call) -> Result<Field<'_>> {
    let (catalog, floor) = (Catalog::initialised()?, call.i64(0));
    xact::forbid_if_read_only(c"cloudsync_db_version_next()");
    // Holding a version holds every reader back, which only a writer could do otherwise.
    let may_write = |relation| {
        Relation::try_open(relation, Lock::Read).is_some_and(|table| table.grants_some_write())
    };
    if floor.is_some() || !catalog.synced().filter_map(|table| table.relation).any(may_write) {
        require_database_owner("raise db_version")?;
    }
    match (own_versions::current(), floor.unwrap_or(0)) {
        (_, floor) if floor > Position::MAX_VERSION_OF_OLD_DEVICES => Err(Error::bad_argument(
            format!("db_version cannot be raised to {floor}"),
            "Older devices wrap at 2^31. Stay well below it.",
        )),
        (None, floor) => own_versions::take_another(floor).map(Field::from_i64),
        (Some(current), floor) if floor <= current => Ok(Field::from_i64(current)),
        (Some(current), _) => Err(Error::wrong_state(
            format!("this transaction is writing under db_version {current} already"),
            "Raise the counter before the transaction writes a synced table.",
        )),
    }
}

fn set(key: &str, value: Option<&str>) -> Result<()> {
    require_database_owner("change its sync settings")?;
    settings::check(key, value)?;
    CatalogChange::begin()?.set(key, value)
}

fn get(call: &Call) -> Result<Field<'_>> {
    require_database_owner("read its sync settings")?;
    let value = call.text(0).map(settings::read).transpose()?.flatten();
    Ok(Field::from_optional_text(value.as_deref(), call.arena()))
}

fn set_schema(call: &Call) -> Result<Field<'_>> {
    let as_stored = |name: &str| {
        if lookup::schema_id(name).is_some() { name.to_owned() } else { name.to_ascii_lowercase() }
    };
    done(set(
        settings::SCHEMA,
        call.text(0).filter(|name| !name.is_empty()).map(as_stored).as_deref(),
    ))
}

fn terminate(_: &Call) -> Result<Field<'_>> {
    cache::clear_all();
    exempt::enable_all();
    crate::read::free_spare_buffers();
    // As sqlite-sync does.
    Ok(Field::from_bool(false))
}
