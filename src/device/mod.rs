//! What a device must run: SQLite statements that are generated from the catalog.
//!
//! - `schema` declares the bare tables.
//! - `setup` writes the whole script for a new device, with the `defaults` that SQLite can compute.
//! - `migration` writes the script that takes a device from an earlier schema to the present one.
//! - `greeting` ends both with what tells the server of the device.
//! - `notices` adds the triggers that undo what the server has refused.
//! - `withdrawals` adds those that remove the rows which a user may no longer see.

mod clock;
mod defaults;
mod functions;
mod greeting;
mod literal;
pub mod migration;
mod notices;
pub mod schema;
pub mod setup;
mod withdrawals;

use crate::pg::catalogs::lookup::quote;

/// Those of a table of clocks.
const CLOCK_COLUMNS: &str = "pk, col_name, col_version, db_version, site_id, seq";

/// Whether the device's release has block columns, as SQL.
const HAS_BLOCKS: &str =
    "EXISTS (SELECT 1 FROM pragma_function_list WHERE name = 'cloudsync_text_materialize')";

/// Our own objects beside each of a device's tables, which a migration makes anew.
#[derive(Clone, Copy)]
enum Helper {
    StepsVersions,
    UndoesRefusals,
    WithdrawsOneRow,
    WithdrawsRows,
    WithdrawingView,
}

impl Helper {
    /// Its name, as SQL.
    fn of(self, table: &str) -> String {
        let job = match self {
            Self::StepsVersions => "steps to odd versions",
            Self::UndoesRefusals => "undoes refusals",
            Self::WithdrawsOneRow => "withdraws a row",
            Self::WithdrawsRows => "withdraws rows",
            Self::WithdrawingView => "to withdraw",
        };
        quote(&format!("{table} {job}"))
    }

    fn drop_all_of(table: &str) -> String {
        let triggers =
            [Self::StepsVersions, Self::UndoesRefusals, Self::WithdrawsOneRow, Self::WithdrawsRows];
        let triggers = triggers.map(|it| format!("DROP TRIGGER IF EXISTS {};\n", it.of(table)));
        triggers.concat() + &format!("DROP VIEW IF EXISTS {};\n", Self::WithdrawingView.of(table))
    }
}

/// The table in which a device keeps another's clocks, as SQL.
fn clocks_of(table: &str) -> String {
    quote(&format!("{table}_cloudsync"))
}

fn blocks_of(table: &str) -> String {
    quote(&format!("{table}_cloudsync_blocks"))
}

/// A device that predates blocks lacks this table, and a statement that names it would fail there.
fn create_blocks_of(table: &str) -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS {} (pk BLOB NOT NULL, col_name TEXT NOT NULL, \
         col_value TEXT, PRIMARY KEY (pk, col_name)) WITHOUT ROWID;\n",
        blocks_of(table)
    )
}
