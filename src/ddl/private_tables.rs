//! Watches DDL for what would silently defeat the extension's own tables.

use cloudsync_error::{Error, Result};
use cloudsync_pg::report;

use crate::typed::query;

/// Each as `publication name`.
pub fn publications() -> Result<Vec<String>> {
    query::texts(include_str!("publications.sql"), &[])
}

/// PostgreSQL has no way to keep a table out of `FOR ALL TABLES`.
pub fn warn_of_publications() -> Result<()> {
    for publication in publications()? {
        let warning = Error::wrong_state(
            format!("{publication} takes in the tables of schema cloudsync_private"),
            "Publish your own tables or schemas by name.",
        );
        report::warn(&warning.detail(
            "A subscriber needs those tables, and so this extension. From version 0.3.0 on it discards their rows.",
        ));
    }
    Ok(())
}

/// The extension writes its tables through their access method, which fires no trigger. A tool that
/// follows writes with one, as pg_repack does, would lose them.
pub fn refuse_new_triggers() -> Result<()> {
    match query::texts(include_str!("new_private_triggers.sql"), &[])?.first() {
        None => Ok(()),
        Some(table) => Err(Error::unsupported(
            format!("a trigger or foreign key on {table} would never fire"),
            "To shrink the table, use VACUUM FULL or REINDEX CONCURRENTLY. pg_repack needs a trigger.",
        )),
    }
}
