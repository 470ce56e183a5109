//! Tells whether sqlite-sync's extension has left a history in this database.

use cloudsync_error::{Error, Result};
use cloudsync_pg::{Lock, Oid, Relation, lookup};

/// Every database that sqlite-sync has synced has these tables.
pub const REQUIRED_TABLES: [&str; 3] =
    ["cloudsync_site_id", "cloudsync_table_settings", "cloudsync_settings"];

/// Finds one of sqlite-sync's database-wide tables, which it always keeps in schema `public`.
pub fn find_global_table(name: &str) -> Option<Oid> {
    let id = lookup::relation_id(Some(lookup::schema_id("public")?), name)?;
    Relation::try_open(id, Lock::AccessShare)?.is_heap_table().then_some(id)
}

/// Refuses to start a history of ours beside one of sqlite-sync's, since two histories of one table
/// could never be told apart again.
pub(super) fn refuse_if_present() -> Result<()> {
    if REQUIRED_TABLES.into_iter().any(|table| find_global_table(table).is_none()) {
        return Ok(());
    }
    Err(Error::wrong_state(
        "this database has a sync history from sqlite-sync's extension",
        "Call cloudsync_adopt() to take it over. To discard it, drop public.cloudsync_site_id.",
    ))
}
