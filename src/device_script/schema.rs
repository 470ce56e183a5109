//! The synced tables as a device must declare them.

use cloudsync_pg::lookup::quote;

use crate::catalog::{Catalog, TableDefinition};

pub(super) fn sorted_tables(catalog: &Catalog) -> Vec<&TableDefinition> {
    let mut tables: Vec<_> = catalog.in_schema().map(|table| &**table).collect();
    tables.sort_by_key(|table| table.name.to_ascii_lowercase());
    tables
}

fn create_table(table: &TableDefinition) -> String {
    let mut sql = format!("CREATE TABLE {} (\n", quote(&table.name));
    for column in &table.columns {
        // Only the key is NOT NULL, since a device creates a row from whichever column arrives first.
        let constraint = if table.key.contains(&column.id) { " NOT NULL" } else { "" };
        let class = column.class.to_ascii_uppercase();
        sql += &format!("  {} {class}{constraint},\n", quote(&column.name));
    }
    let key: Vec<_> = table.key_columns().map(|part| quote(&part.name)).collect();
    sql += &format!("  PRIMARY KEY ({})\n);\n", key.join(", "));
    sql
}

/// SQLite DDL that gives a device this database's schema hash.
pub fn ddl(catalog: &Catalog) -> String {
    sorted_tables(catalog).into_iter().map(create_table).collect()
}

/// Everything that the schema hash covers, on one line, for the error about an unknown hash.
pub fn summary(catalog: &Catalog) -> String {
    let mut tables = Vec::new();
    for table in sorted_tables(catalog) {
        let mut columns = Vec::new();
        for column in &table.columns {
            let mark = if table.key.contains(&column.id) { " key" } else { "" };
            columns.push(format!("{} {}{mark}", column.name, column.class));
        }
        tables.push(format!("{}({})", table.name, columns.join(", ")));
    }
    tables.join(", ")
}
