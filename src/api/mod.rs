//! The SQL functions: each reads its arguments, and calls the module that does the work.
//! `sql/functions.sql` declares them.

mod diagnose;
mod download;
mod identity;
mod tables;
mod upload;
mod values;

use cloudsync_wire::{Change, SENTINEL, SiteId, Value};

use crate::error::{Error, Result};
use crate::pg::runtime::call::null_argument;
use crate::pg::runtime::memory::Arena;
use crate::pg::values::field::Field;

fn site_id<'a>(bytes: &'a [u8], name: &str) -> Result<&'a SiteId> {
    bytes.try_into().map_err(|_| {
        Error::bad_argument(
            format!("{name} must have 16 bytes, and has {}", bytes.len()),
            "Pass the device's cloudsync_siteid(). cloudsync_uuid_blob reads its text form.",
        )
    })
}

/// A row of `cloudsync_changes`.
fn change_from_row<'a>(row: [Field<'a>; 9], arena: &'a Arena) -> Result<Change<'a>> {
    let number = |index: usize, name| row[index].i64().ok_or_else(|| null_argument(name));
    Ok(Change {
        table: row[0].text(arena).ok_or_else(|| null_argument("tbl"))?.as_bytes(),
        key: row[1].bytes(arena).ok_or_else(|| null_argument("pk"))?,
        column: row[2].text(arena).unwrap_or(SENTINEL).as_bytes(),
        value: row[3].bytes(arena).map_or(Ok(Value::Null), Value::decode)?,
        col_version: number(4, "col_version")?,
        db_version: number(5, "db_version")?,
        site: site_id(row[6].bytes(arena).ok_or_else(|| null_argument("site_id"))?, "site_id")?,
        cl: number(7, "cl")?,
        seq: number(8, "seq")?,
    })
}

fn change_to_row<'a>(change: &Change, arena: &'a Arena) -> [Field<'a>; 9] {
    let text = |name| Field::from_text(&String::from_utf8_lossy(name), arena);
    [
        text(change.table),
        Field::from_bytes(change.key, arena),
        text(change.column),
        Field::from_bytes(&change.value.to_bytes(), arena),
        Field::from_i64(change.col_version),
        Field::from_i64(change.db_version),
        Field::from_bytes(change.site, arena),
        Field::from_i64(change.cl),
        Field::from_i64(change.seq),
    ]
}

/// The result of the functions that return true or raise an error.
fn done<'a>(outcome: Result<()>) -> Result<Field<'a>> {
    outcome.map(|()| Field::from_bool(true))
}
