//! Reads what sqlite-sync's extension has left in the database, with the caller's rights.

use cloudsync_crdt::Position;
use cloudsync_error::{Error, Result, required};
use cloudsync_pg::{Lock, MemoryContext, Oid, Relation, TypedDatum};
use cloudsync_wire::SiteId;

use crate::admin::predecessor::{REQUIRED_TABLES, find_global_table};
use crate::typed::{Regclass, query, records};
use crate::upload::{self, Piece};

const LEGACY_TABLES: &str = include_str!("legacy_tables.sql");

/// A table that sqlite-sync's settings call synced.
pub(super) struct Tracked {
    pub name: String,
    pub algorithm: String,
    /// `None` if the table, or its table of entries, is gone.
    pub relation: Option<Oid>,
    /// The names of its tables of entries and of blocks, ready for SQL.
    pub entries: String,
    pub blocks: Option<String>,
}

records! {
    read pub(super) struct Setting {
        key: String,
        value: String,
    }

    read pub(super) struct TableSetting {
        /// `*` for a setting of the table itself.
        col_name: String,
        key: String,
        value: String,
    }

    read struct TrackedRow {
        name: String,
        algorithm: Option<String>,
        base: Option<Regclass>,
        entries: Option<Regclass>,
        blocks: Option<Regclass>,
    }

    read struct SiteRow<'a> {
        site_id: Option<&'a [u8]>,
    }

    read struct FragmentRow<'a> {
        value_id: &'a str,
        part_index: i32,
        part_count: i32,
        created_at: i64,
        fragment: &'a [u8],
    }
}

/// Locks a table, and returns its name for SQL. The planner evaluates parts of a table's
/// definition, so one whose owner has added code is refused: the caller is often a superuser.
fn lock_plain(id: Oid) -> Result<String> {
    let name = Relation::open(id, Lock::ShareRowExclusive).qualified_name();
    match query::texts(include_str!("user_code.sql"), &[TypedDatum::from_regclass(id)])?.first() {
        None => Ok(name),
        Some(what) => Err(Error::wrong_state(
            format!("table {name} has {what}, which sqlite-sync did not give it"),
            "Remove that, or rename the table if it is not sqlite-sync's.",
        )),
    }
}

/// Returns whether it exists.
fn lock_global(table: &str) -> Result<bool> {
    let Some(id) = find_global_table(table) else { return Ok(false) };
    lock_plain(id)?;
    Ok(true)
}

/// Returns whether there is a history. Call it before any of the functions below.
pub(super) fn lock() -> Result<bool> {
    for table in REQUIRED_TABLES {
        if !lock_global(table)? {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(super) fn site() -> Result<SiteId> {
    let mut site = None;
    let sql = "SELECT site_id FROM public.cloudsync_site_id WHERE id = 0";
    query::for_each::<SiteRow>(sql, &[], |row| {
        site = site.or(row.site_id.and_then(|id| id.try_into().ok()));
        Ok(())
    })?;
    site.ok_or_else(|| {
        Error::wrong_state(
            "sqlite-sync's tables hold no site id for this database",
            "Restore row 0 of cloudsync_site_id.",
        )
    })
}

pub(super) fn tracked() -> Result<Vec<Tracked>> {
    let sql = include_str!("tracked.sql").replace("{legacy_tables}", LEGACY_TABLES);
    let lock = |table: Option<Regclass>| table.map(|table| lock_plain(table.0)).transpose();
    let mut tracked = Vec::new();
    for row in query::all::<TrackedRow>(&sql, &[])? {
        tracked.push(Tracked {
            name: row.name,
            algorithm: row.algorithm.unwrap_or_else(|| "cls".into()),
            relation: row.base.map(|base| base.0),
            entries: lock(row.entries)?.unwrap_or_default(),
            blocks: lock(row.blocks)?,
        });
    }
    Ok(tracked)
}

pub(super) fn table_settings(table: &str) -> Result<Vec<TableSetting>> {
    let sql = "SELECT col_name, key, value FROM public.cloudsync_table_settings \
               WHERE lower(tbl_name) = lower($1) AND value IS NOT NULL ORDER BY col_name, key";
    query::all(sql, &[TypedDatum::from_text(table, &MemoryContext::new())])
}

pub(super) fn settings() -> Result<Vec<Setting>> {
    query::all("SELECT key, value FROM public.cloudsync_settings WHERE value IS NOT NULL", &[])
}

pub(super) fn schema_hashes() -> Result<Vec<u64>> {
    if !lock_global("cloudsync_schema_versions")? {
        return Ok(Vec::new());
    }
    query::column("hash", "SELECT hash FROM public.cloudsync_schema_versions", &[])
}

/// The highest version in any table of entries, those of dropped tables too.
pub(super) fn highest_version(tracked: &[Tracked]) -> Result<i64> {
    let sql = format!(
        "SELECT oid::regclass AS relation FROM ({LEGACY_TABLES}\n) legacy WHERE holds = 'entries'"
    );
    let mut highest = 0;
    for relation in query::relations(&sql, &[])? {
        let table = lock_plain(relation)?;
        let sql = format!("SELECT max(greatest(db_version, 1)) AS version FROM {table}");
        let version = query::column("version", &sql, &[])?.pop().unwrap_or(0);
        // Any role can have made such a table.
        let is_stray = tracked.iter().all(|it| it.entries != table);
        if is_stray && version > Position::MAX_VERSION_OF_OLD_DEVICES {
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
    let sql = "SELECT value_id, part_index::int, part_count::int, created_at, fragment \
               FROM public.cloudsync_payload_fragments";
    query::for_each::<FragmentRow>(sql, &[], |row| {
        upload::import_piece(&Piece {
            value_id: required(u128::from_str_radix(row.value_id, 16).ok())?,
            part: row.part_index.cast_unsigned(),
            parts: row.part_count.cast_unsigned(),
            received: row.created_at,
            bytes: row.fragment,
        })
    })
}

pub(super) fn drop_statements() -> Result<Vec<String>> {
    query::texts(&include_str!("leftovers.sql").replace("{legacy_tables}", LEGACY_TABLES), &[])
}
