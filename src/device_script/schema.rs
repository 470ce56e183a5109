//! The synced tables as a device must declare them.

use cloudsync_error::Result;
use cloudsync_pg::lookup::quote;

use crate::catalog::{Catalog, TableDefinition};
use crate::device_script::ColumnDefinition;

pub(super) fn sorted_tables(catalog: &Catalog) -> Vec<&TableDefinition> {
    let mut tables: Vec<_> = catalog.in_schema().map(|table| &**table).collect();
    tables.sort_by_key(|table| table.name.to_ascii_lowercase());
    tables
}

/// `more` gives what follows a column's type.
pub(super) fn create_table<'t>(
    table: &TableDefinition,
    columns: impl IntoIterator<Item = &'t ColumnDefinition>,
    more: impl Fn(&ColumnDefinition) -> Result<String>,
) -> Result<String> {
    let mut sql = format!("CREATE TABLE {} (\n", quote(&table.name));
    for column in columns {
        // Only the key is NOT NULL, since a device creates a row from whichever column arrives first.
        let constraint = if table.key.contains(&column.id) { " NOT NULL" } else { "" };
        let class = column.class.to_ascii_uppercase();
        sql += &format!("  {} {class}{constraint}{},\n", quote(&column.name), more(column)?);
    }
    let key: Vec<_> = table.key_columns().map(|part| quote(&part.name)).collect();
    Ok(sql + &format!("  PRIMARY KEY ({})\n);\n", key.join(", ")))
}

/// SQLite DDL that gives a device this database's schema hash.
pub fn ddl(catalog: &Catalog) -> Result<String> {
    let bare = |table: &TableDefinition| create_table(table, &table.columns, |_| Ok(String::new()));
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
