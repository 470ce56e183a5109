//! The statements that leave a device its greetings to upload.

use cloudsync_wire::{SENTINEL, Value};

use super::{CLOCK_COLUMNS, HAS_BLOCKS, clocks_of, literal};
use crate::catalog::TableDefinition;
use crate::notices::greeting::{Greeting, SCRIPT_VERSION};

/// Fragments came with sqlite-sync 1.1.
const HAS_FRAGMENTS: &str = "CAST(cloudsync_version() AS REAL) >= 1.1";

/// Tells what the device can do. `lowest_version` is SQL for the least that its version may be.
pub(super) fn hello(table: &TableDefinition, lowest_version: &str) -> String {
    let boolean = |condition| format!("CASE WHEN {condition} THEN 'true' ELSE 'false' END");
    // Not every device has SQLite's JSON functions.
    let json = format!(
        r#"'{{"script":{SCRIPT_VERSION},"release":"' || cloudsync_version()
    || '","blocks":' || {}
    || ',"fragments":' || {} || '}}'"#,
        boolean(HAS_BLOCKS),
        boolean(HAS_FRAGMENTS),
    );
    greet(table, Greeting::Hello, &json, lowest_version)
}

/// Asks for all of the table's rows again.
pub(super) fn catch_up(table: &TableDefinition, lowest_version: &str) -> String {
    greet(table, Greeting::CatchUp, "randomblob(8)", lowest_version)
}

fn greet(
    table: &TableDefinition,
    greeting: Greeting,
    last_part: &str,
    lowest_version: &str,
) -> String {
    let first_part = literal::value(Value::Blob(greeting.blob())).expect("a blob has a literal");
    format!(
        "REPLACE INTO {} ({CLOCK_COLUMNS})
  VALUES (cloudsync_pk_encode({first_part}, {last_part}),
    '{SENTINEL}', 2, cloudsync_db_version_next({lowest_version}), 0, cloudsync_seq());\n",
        clocks_of(&table.name),
    )
}
