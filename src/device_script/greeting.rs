//! The statements that leave a device its greetings to upload.

use cloudsync_wire::SENTINEL;

use super::{CLOCK_COLUMNS, HAS_BLOCKS, blocks, clocks_of, literal};
use crate::catalog::{Catalog, TableDefinition};
use crate::device::greeting::{Greeting, SCRIPT_VERSION};

/// Fragments came with sqlite-sync 1.1.
const HAS_FRAGMENTS: &str = "CAST(cloudsync_version() AS REAL) >= 1.1";

/// Tells what the device can do. `lowest_version` is SQL for the least that its version may be.
pub(super) fn hello(catalog: &Catalog, table: &TableDefinition, lowest_version: &str) -> String {
    let mut block_columns = "''".to_owned();
    for table in catalog.synced() {
        for column in table.columns.iter().filter(|column| column.is_block) {
            let item = literal::text(&format!(",{}", serde_json::json!([table.name, column.name])));
            block_columns += &format!(
                "\n    || CASE WHEN {} THEN {item} ELSE '' END",
                blocks::are_usable(table, column)
            );
        }
    }
    let boolean = |condition| format!("CASE WHEN {condition} THEN 'true' ELSE 'false' END");
    let has_packs = catalog.sets_up_notices();
    // Not every device has SQLite's JSON functions.
    let json = format!(
        r#"'{{"script":{SCRIPT_VERSION},"release":"' || cloudsync_version()
    || '","blocks":' || {}
    || ',"fragments":' || {}
    || ',"packs":{has_packs},"block_columns":[' || substr({block_columns}, 2) || ']}}'"#,
        boolean(HAS_BLOCKS),
        boolean(HAS_FRAGMENTS),
    );
    greet(table, Greeting::Hello, &json, lowest_version, "1")
}

/// Asks for all of the table's rows again, if the condition holds.
pub(super) fn catch_up(table: &TableDefinition, lowest_version: &str, condition: &str) -> String {
    greet(table, Greeting::CatchUp, "randomblob(8)", lowest_version, condition)
}

fn greet(
    table: &TableDefinition,
    greeting: Greeting,
    last_part: &str,
    lowest_version: &str,
    condition: &str,
) -> String {
    let first_part = literal::blob(greeting.blob());
    format!(
        "REPLACE INTO {} ({CLOCK_COLUMNS})
  SELECT cloudsync_pk_encode({first_part}, {last_part}),
    '{SENTINEL}', 2, cloudsync_db_version_next({lowest_version}), 0, cloudsync_seq() WHERE {condition};\n",
        clocks_of(&table.name),
    )
}
