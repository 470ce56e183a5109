//! Makes a write fail on a connection that was open while the device migrated.
//!
//! Each connection keeps the list of columns that it has loaded, and would go on recording under the
//! old names. No function that a trigger may call shows that list, so these triggers look at the clocks
//! that a write has left. SQLite fires the newest trigger first, so they are made before the device's own.

use cloudsync_pg::lookup::quote;
use cloudsync_wire::{BLOCK_SEPARATOR, SENTINEL};

use super::blocks::is_block_of;
use super::{SENT, clocks_of, key_of, literal};
use crate::catalog::{ColumnDefinition, TableDefinition};

const MESSAGE: &str =
    "the database was migrated while this connection was open: close it, and open it again";

/// They go with their table, and later migrations leave them as they are.
pub(super) fn guards(table: &TableDefinition) -> String {
    let clocks = clocks_of(&table.name);
    let key = key_of(table, "NEW");
    let has_clock = |condition: String| {
        format!("EXISTS (SELECT 1 FROM {clocks} WHERE pk = {key} AND {condition})")
    };
    let name_of = |column: &ColumnDefinition| literal::text(&column.name.to_ascii_lowercase());
    let is_recorded = |column: &ColumnDefinition| {
        has_clock(format!("(lower(col_name) = {} OR {})", name_of(column), is_block_of(column)))
    };
    // An edit of a block column need not change any block.
    let is_just_recorded = |column: &ColumnDefinition| match column.is_block {
        true => is_recorded(column),
        false => has_clock(format!(
            "lower(col_name) = {} AND site_id = 0 AND db_version > coalesce({SENT}, 0)
      AND db_version = (SELECT max(db_version) FROM {clocks})",
            name_of(column)
        )),
    };

    let names: String = table.other_columns().map(|it| format!(", {}", name_of(it))).collect();
    let has_unknown_name = has_clock(format!(
        "site_id = 0 AND lower(substr(col_name, 1, instr(col_name || char({BLOCK_SEPARATOR}), char({BLOCK_SEPARATOR})) - 1))
      NOT IN (lower('{SENTINEL}'){names})"
    ));
    let mut after_insert = vec![has_unknown_name.clone()];
    let mut after_update = vec![has_unknown_name];
    let keeps_key = format!("{key} = {}", key_of(table, "OLD"));
    for column in table.other_columns() {
        let is_changed = format!("NEW.{0} IS NOT OLD.{0} COLLATE BINARY", quote(&column.name));
        after_insert.push(format!("NOT {}", is_recorded(column)));
        after_update
            .push(format!("{is_changed} AND {keeps_key} AND NOT {}", is_just_recorded(column)));
    }
    trigger(table, "INSERT", &after_insert) + &trigger(table, "UPDATE", &after_update)
}

/// Under a filter of the device's, a write may rightly go unrecorded.
fn trigger(table: &TableDefinition, event: &str, signs: &[String]) -> String {
    let name = literal::text(&table.name);
    let raise = |sign| format!("  SELECT RAISE(ABORT, '{MESSAGE}') WHERE {sign};\n");
    format!(
        "CREATE TRIGGER {} AFTER {event} ON {} WHEN NOT cloudsync_is_sync({name})
  AND NOT EXISTS (SELECT 1 FROM cloudsync_table_settings WHERE tbl_name = {name} AND key = 'filter') BEGIN\n{}END;\n",
        quote(&format!("{} checks that {event} is recorded", table.name)),
        quote(&table.name),
        signs.iter().map(raise).collect::<String>(),
    )
}
