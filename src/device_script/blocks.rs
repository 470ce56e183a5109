//! Turns block columns on where a device can take them. Any other is sent those columns' whole text.

use cloudsync_pg::lookup::quote;
use cloudsync_wire::BLOCK_SEPARATOR;

use super::{HAS_BLOCKS, clocks_of, literal};
use crate::catalog::{ColumnDefinition, TableDefinition};

/// Whether a clock's `col_name` is that of one of the column's blocks.
pub(super) fn is_block_of(column: &ColumnDefinition) -> String {
    let prefix = literal::text(&column.name.to_ascii_lowercase());
    format!("instr(lower(col_name), {prefix} || char({BLOCK_SEPARATOR})) = 1")
}

/// Whether the device is to cut the column's text into blocks, as SQL.
///
/// One that holds texts without their blocks must not begin. It would cut them otherwise than the
/// server has, and merging the two would lose lines and repeat others.
pub(super) fn are_usable(table: &TableDefinition, column: &ColumnDefinition) -> String {
    format!(
        "({HAS_BLOCKS}\n    AND (EXISTS (SELECT 1 FROM {} WHERE {}) OR NOT EXISTS (SELECT 1 FROM {} WHERE {} NOT NULL)))",
        clocks_of(&table.name),
        is_block_of(column),
        quote(&table.name),
        quote(&column.name),
    )
}

/// A device that predates blocks would take a column's `algo` for that of its table.
pub(super) fn turn_on(table: &TableDefinition) -> String {
    let mut sql = String::new();
    for column in &table.columns {
        let Some(delimiter) = column.delimiter() else { continue };
        for (key, value) in [("algo", "block"), ("delimiter", delimiter)] {
            sql += &format!(
                "SELECT cloudsync_set_column({}, {}, '{key}', {})\n  WHERE {};\n",
                literal::text(&table.name),
                literal::text(&column.name),
                literal::text(value),
                are_usable(table, column),
            );
        }
    }
    sql
}
