//! Watches DDL for what would silently defeat the extension's own tables.

use crate::error::{Error, Result};
use crate::pg::spi;

/// The extension writes its tables through their access method, which fires no trigger. A tool that
/// follows writes with one, as pg_repack does, would lose them.
pub fn refuse_new_triggers() -> Result<()> {
    match spi::texts(include_str!("new_private_triggers.sql"), &[])?.first() {
        None => Ok(()),
        Some(table) => Err(Error::unsupported(
            format!("a trigger or foreign key on {table} would never fire"),
            "To shrink the table, use VACUUM FULL or REINDEX CONCURRENTLY. pg_repack needs a trigger.",
        )),
    }
}
