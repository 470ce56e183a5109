//! The rows of the extension's own queries.

use cloudsync_error::{Result, required};
use cloudsync_pg::{Oid, TypedDatum, spi};

use super::{ReadRecord, Record, Regclass, records};

/// Streams the rows of a query, whose columns must be named as the record's fields.
pub fn for_each<R: Record>(
    sql: &str,
    arguments: &[TypedDatum],
    mut visit: impl for<'r> FnMut(R::At<'r>) -> Result<()>,
) -> Result<()>
where
    for<'r> R::At<'r>: ReadRecord<'r>,
{
    let names: Vec<_> = R::COLUMNS.iter().map(|column| column.name).collect();
    spi::for_each_row(sql, arguments, &names, |row, memory| {
        let record = ReadRecord::read(|index| row[index], memory);
        visit(required(record.ok())?)
    })
}

/// All rows of a query, for a record that borrows nothing.
pub fn all<R>(sql: &str, arguments: &[TypedDatum]) -> Result<Vec<R>>
where
    R: for<'r> ReadRecord<'r> + for<'r> Record<At<'r> = R>,
{
    let mut rows = Vec::new();
    for_each::<R>(sql, arguments, |row| {
        rows.push(row);
        Ok(())
    })?;
    Ok(rows)
}

/// The values of a query whose one column is named `text`.
pub fn texts(sql: &str, arguments: &[TypedDatum]) -> Result<Vec<String>> {
    records! {
        read struct Row {
            text: String,
        }
    }
    Ok(all::<Row>(sql, arguments)?.into_iter().map(|row| row.text).collect())
}

/// The values, less any NULL, of a query whose one column is named `relation`.
pub fn relations(sql: &str, arguments: &[TypedDatum]) -> Result<Vec<Oid>> {
    records! {
        read struct Row {
            relation: Option<Regclass>,
        }
    }
    Ok(all::<Row>(sql, arguments)?.into_iter().filter_map(|row| Some(row.relation?.0)).collect())
}
