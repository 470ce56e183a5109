//! Reads what sqlite-sync's extension has left in the database, with the caller's rights.

use cloudsync_wire::SiteId;

use crate::error::{Error, Result};
use crate::pg::field::Field;
use crate::pg::lookup;
use crate::pg::memory::Arena;
use crate::pg::relation::{Lock, Relation};
use crate::pg::{Oid, spi};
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

/// sqlite-sync looks for its global tables in `public`.
pub(super) fn has_global(table: &str) -> bool {
    let id =
        lookup::schema_id("public").and_then(|public| lookup::relation_id(Some(public), table));
    id.and_then(|id| Relation::try_open(id, Lock::Read)).is_some_and(|table| table.is_heap_table())
}

pub(super) fn exists() -> bool {
    ["cloudsync_site_id", "cloudsync_table_settings", "cloudsync_settings"]
        .into_iter()
        .all(has_global)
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
                entries: owned(row[3], arena).unwrap_or_default(),
                blocks: owned(row[4], arena),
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
    if !has_global("cloudsync_schema_versions") {
        return Ok(Vec::new());
    }
    rows("SELECT hash FROM public.cloudsync_schema_versions", &[], |row, _| {
        Ok(required(row[0].i64())?.cast_unsigned())
    })
}

/// The highest version in any table of entries, those of dropped tables too.
pub(super) fn highest_version() -> Result<i64> {
    let tables = spi::texts(
        &format!(
            "SELECT oid::regclass::text FROM ({LEGACY_TABLES}\n) legacy WHERE holds = 'entries'"
        ),
        &[],
    )?;
    let mut highest = 0;
    for table in tables {
        let sql = format!("SELECT max(greatest(db_version, 1)) FROM {table}");
        highest = rows(&sql, &[], |row, _| Ok(row[0].i64().unwrap_or(0)))?
            .into_iter()
            .fold(highest, i64::max);
    }
    Ok(highest)
}

pub(super) fn import_fragments() -> Result<()> {
    if !has_global("cloudsync_payload_fragments") {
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
