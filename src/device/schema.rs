//! The synced tables as a device must declare them.

use crate::catalog::{Catalog, TableDefinition};
use crate::pg::catalogs::lookup::quote;

fn sorted_tables(catalog: &Catalog) -> Vec<&TableDefinition> {
    let mut tables: Vec<_> = catalog.synced().map(|table| &**table).collect();
    tables.sort_by_key(|table| table.name.to_ascii_lowercase());
    tables
}

fn create_table(table: &TableDefinition) -> String {
    // Only the key is NOT NULL: a device creates a row from whichever column arrives first.
    let columns = table.columns.iter().map(|column| {
        let constraint = if table.key.contains(&column.id) { " NOT NULL" } else { "" };
        format!("  {} {}{constraint},\n", quote(&column.name), column.class.to_ascii_uppercase())
    });
    let key: Vec<_> = table.key_columns().map(|part| quote(&part.name)).collect();
    format!(
        "CREATE TABLE {} (\n{}  PRIMARY KEY ({})\n);\n",
        quote(&table.name),
        columns.collect::<String>(),
        key.join(", ")
    )
}

/// SQLite DDL that gives a device this database's schema hash.
pub fn ddl(catalog: &Catalog) -> String {
    sorted_tables(catalog).into_iter().map(create_table).collect()
}

/// All that the schema hash covers, on one line.
pub fn summary(catalog: &Catalog) -> String {
    let describe = |table: &TableDefinition| {
        let columns = table.columns.iter().map(|column| {
            format!(
                "{} {}{}",
                column.name,
                column.class,
                if table.key.contains(&column.id) { " key" } else { "" }
            )
        });
        format!("{}({})", table.name, columns.collect::<Vec<_>>().join(", "))
    };
    sorted_tables(catalog).into_iter().map(describe).collect::<Vec<_>>().join(", ")
}
