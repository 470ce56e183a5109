//! The rows of the extension's own queries.

use cloudsync_error::{Result, required};
use cloudsync_pg::{Oid, TypedDatum, spi};

use super::{ReadRecord, Record, Regclass};
use crate::typed::FromSql;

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

/// The values, less any NULL, of a query whose one column has that name.
pub fn column<T: for<'r> FromSql<'r>>(
    name: &str,
    sql: &str,
    arguments: &[TypedDatum],
) -> Result<Vec<T>> {
    let mut values = Vec::new();
    spi::for_each_row(sql, arguments, &[name], |row, memory| {
        values.extend(T::from_sql(row[0], memory));
        Ok(())
    })?;
    Ok(values)
}

pub fn texts(sql: &str, arguments: &[TypedDatum]) -> Result<Vec<String>> {
    column("text", sql, arguments)
}

pub fn relations(sql: &str, arguments: &[TypedDatum]) -> Result<Vec<Oid>> {
    Ok(column("relation", sql, arguments)?.into_iter().map(|Regclass(id)| id).collect())
}
