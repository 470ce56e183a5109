//! The synced tables as a device must declare them.

use cloudsync_error::Result;
use cloudsync_pg::lookup::quote;

use crate::catalog::{Catalog, TableDefinition};
use crate::device_script::ColumnDefinition;

fn sorted_tables(catalog: &Catalog) -> Vec<&TableDefinition> {
    sorted(catalog.in_schema().map(|table| &**table))
}

pub(super) fn sorted<'t>(
    tables: impl Iterator<Item = &'t TableDefinition>,
) -> Vec<&'t TableDefinition> {
    let mut tables = Vec::from_iter(tables);
    tables.sort_by_key(|table| table.name.to_ascii_lowercase());
    tables
}

/// `declare` gives what follows a column's name.
pub(super) fn create_table<'t>(
    table: &TableDefinition,
    columns: impl IntoIterator<Item = &'t ColumnDefinition>,
    declare: impl Fn(&ColumnDefinition) -> Result<String>,
) -> Result<String> {
    let mut sql = format!("CREATE TABLE {} (\n", quote(&table.name));
    for column in columns {
        sql += &format!("  {} {},\n", quote(&column.name), declare(column)?);
    }
    let key: Vec<_> = table.key_columns().map(|part| quote(&part.name)).collect();
    Ok(format!("{sql}  PRIMARY KEY ({})\n);\n", key.join(", ")))
}

/// Only the key is NOT NULL, since a device creates a row from whichever column arrives first.
pub(super) fn type_of(table: &TableDefinition, column: &ColumnDefinition, class: &str) -> String {
    class.to_ascii_uppercase() + if table.key.contains(&column.id) { " NOT NULL" } else { "" }
}

/// SQLite DDL that gives a device this database's schema hash.
pub fn ddl(catalog: &Catalog) -> Result<String> {
    let bare = |table: &TableDefinition| {
        create_table(table, &table.columns, |it| Ok(type_of(table, it, &it.class)))
    };
    sorted_tables(catalog).into_iter().map(bare).collect()
}

/// Everything that the schema hash covers, on one line, for the error about an unknown hash.
pub fn summary(catalog: &Catalog) -> String {
    let describe = |table: &TableDefinition| {
        let mark = |id| if table.key.contains(id) { " key" } else { "" };
        let columns =
            table.columns.iter().map(|it| format!("{} {}{}", it.name, it.class, mark(&it.id)));
        format!("{}({})", table.name, Vec::from_iter(columns).join(", "))
    };
    Vec::from_iter(sorted_tables(catalog).into_iter().map(describe)).join(", ")
}
