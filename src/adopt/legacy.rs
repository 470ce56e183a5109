//! Reads what sqlite-sync's extension has left in the database, with the caller's rights.

use cloudsync_crdt::Position;
use cloudsync_wire::SiteId;

use crate::admin::predecessor::{REQUIRED_TABLES, find_global_table};
use crate::error::{Error, Result};
use crate::pg::Oid;
use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::query::spi;
use crate::pg::runtime::memory::Arena;
use crate::pg::values::field::Field;
use crate::store::required;

const LEGACY_TABLES: &str = include_str!("legacy_tables.sql");

pub(super) struct Tracked {
    pub name: String,
    pub algorithm: String,
    /// `None` if the table, or its table of entries, is gone.
    pub relation: Option<Oid>,
    /// Names, ready for SQL.
    pub entries: String,
    pub blocks: Option<String>,
}

/// Locks a table, and returns its name for SQL. The planner evaluates parts of a table's
/// definition, so one whose owner has added code is refused: the caller is often a superuser.
fn lock_plain(id: Oid) -> Result<String> {
    let name = Relation::open(id, Lock::ExcludeWriters).qualified_name();
    match spi::texts(include_str!("user_code.sql"), &[Field::from_regclass(id)])?.first() {
        None => Ok(name),
        Some(what) => Err(Error::wrong_state(
            format!("table {name} has {what}, which sqlite-sync did not give it"),
            "Remove that, or rename the table if it is not sqlite-sync's.",
        )),
    }
}

/// Returns whether it exists.
fn lock_global(table: &str) -> Result<bool> {
    Ok(find_global_table(table).map(lock_plain).transpose()?.is_some())
}

/// Returns whether there is a history. Call it before any of the functions below.
pub(super) fn lock() -> Result<bool> {
    REQUIRED_TABLES.into_iter().try_fold(true, |all, table| Ok(all && lock_global(table)?))
}

fn rows<T>(
    sql: &str,
    arguments: &[Field],
    mut read: impl for<'r> FnMut(&[Field<'r>], &'r Arena) -> Result<T>,
) -> Result<Vec<T>> {
    let mut all = Vec::new();
    spi::for_each_row(sql, arguments, |row, arena| read(row, arena).map(|value| all.push(value)))?;
    Ok(all)
}

fn owned(field: Field, arena: &Arena) -> Option<String> {
    field.text(arena).map(str::to_owned)
}

pub(super) fn site() -> Result<SiteId> {
    let sql = "SELECT site_id FROM public.cloudsync_site_id WHERE id = 0";
    let sites = rows(sql, &[], |row, arena| {
        Ok(row[0].bytes(arena).and_then(|site| SiteId::try_from(site).ok()))
    })?;
    sites.into_iter().flatten().next().ok_or_else(|| {
        Error::wrong_state(
            "sqlite-sync's tables hold no site id for this database",
            "Restore row 0 of cloudsync_site_id.",
        )
    })
}

pub(super) fn tracked() -> Result<Vec<Tracked>> {
    rows(
        &include_str!("tracked.sql").replace("{legacy_tables}", LEGACY_TABLES),
        &[],
        |row, arena| {
            Ok(Tracked {
                name: required(owned(row[0], arena))?,
                algorithm: owned(row[1], arena).unwrap_or_else(|| "cls".into()),
                relation: row[2].regclass(),
                entries: row[3].regclass().map(lock_plain).transpose()?.unwrap_or_default(),
                blocks: row[4].regclass().map(lock_plain).transpose()?,
            })
        },
    )
}

/// Column, key and value. The column is `*` for the table's own.
pub(super) fn table_settings(table: &str) -> Result<Vec<[String; 3]>> {
    let sql = "SELECT col_name, key, value FROM public.cloudsync_table_settings \
               WHERE lower(tbl_name) = lower($1) AND value IS NOT NULL ORDER BY 1, 2";
    rows(sql, &[Field::from_text(table, &Arena::new())], |row, arena| {
        Ok([0, 1, 2].map(|n| owned(row[n], arena).unwrap_or_default()))
    })
}

pub(super) fn settings() -> Result<Vec<[String; 2]>> {
    let sql = "SELECT key, value FROM public.cloudsync_settings WHERE value IS NOT NULL";
    rows(sql, &[], |row, arena| Ok([0, 1].map(|n| owned(row[n], arena).unwrap_or_default())))
}

pub(super) fn schema_hashes() -> Result<Vec<u64>> {
    if !lock_global("cloudsync_schema_versions")? {
        return Ok(Vec::new());
    }
    rows("SELECT hash FROM public.cloudsync_schema_versions", &[], |row, _| {
        Ok(required(row[0].i64())?.cast_unsigned())
    })
}

/// The highest version in any table of entries, those of dropped tables too.
pub(super) fn highest_version(tracked: &[Tracked]) -> Result<i64> {
    let sql =
        format!("SELECT oid::regclass FROM ({LEGACY_TABLES}\n) legacy WHERE holds = 'entries'");
    let mut highest = 0;
    for table in rows(&sql, &[], |row, _| lock_plain(required(row[0].regclass())?))? {
        let sql = format!("SELECT max(greatest(db_version, 1)) FROM {table}");
        let version = rows(&sql, &[], |row, _| Ok(row[0].i64().unwrap_or(0)))?[0];
        // Any role can have made such a table.
        if version > Position::MAX_VERSION_OF_OLD_DEVICES
            && tracked.iter().all(|it| it.entries != table)
        {
            return Err(Error::wrong_state(
                format!(
                    "table {table} belongs to no synced table, and would raise db_version to {version}"
                ),
                "Older devices wrap at 2^31. Drop or rename that table.",
            ));
        }
        highest = highest.max(version);
    }
    Ok(highest)
}

pub(super) fn import_fragments() -> Result<()> {
    if !lock_global("cloudsync_payload_fragments")? {
        return Ok(());
    }
    let sql = "SELECT value_id, part_index::int, part_count::int, created_at, fragment FROM public.cloudsync_payload_fragments";
    spi::for_each_row(sql, &[], |row, arena| {
        let id = required(row[0].text(arena).and_then(|id| u128::from_str_radix(id, 16).ok()))?;
        let part_and_parts =
            (required(row[1].i32())?.cast_unsigned(), required(row[2].i32())?.cast_unsigned());
        crate::apply::import_piece(
            id,
            part_and_parts,
            required(row[3].i64())?,
            required(row[4].bytes(arena))?,
        )
    })
}

pub(super) fn drop_statements() -> Result<Vec<String>> {
    spi::texts(&include_str!("leftovers.sql").replace("{legacy_tables}", LEGACY_TABLES), &[])
}
