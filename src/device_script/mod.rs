//! What a device must run: SQLite statements that are generated from the catalog.
//!
//! - `schema` declares the bare tables.
//! - `setup` writes the whole script for a new device, with the `defaults` that SQLite can compute.
//! - `migration` writes the script that takes a device from an earlier schema to the present one.
//! - `stale_connections` guards the tables that it has changed, and `respelling` renews old values.
//! - `writes` has both add the triggers by which the clocks tell what the app has written.
//! - `blocks` has both turn block columns on.
//! - `greeting` ends both with what tells the server of the device.
//! - `notices` adds the triggers that undo what the server has refused.
//! - `withdrawals` adds those that remove the rows which a user may no longer see.
//! - `rechecks` adds those that note which rows the user still sees, and that forget denied columns.
//! - `healing` adds those that upload again what the server has lost.
//! - `packs` adds those that take in many rows at once.
//! - `pending` adds those that delete the rows for both, and keep listed what cannot go yet.

mod blocks;
mod clock;
mod defaults;
mod functions;
mod greeting;
mod healing;
mod literal;
pub mod migration;
mod notices;
mod packs;
mod pending;
mod rechecks;
mod respelling;
pub mod schema;
pub mod setup;
mod stale_connections;
mod withdrawals;
mod writes;

use cloudsync_pg::lookup::quote;

use crate::catalog::{ColumnDefinition, TableDefinition};
use crate::device::notice;

/// Those of a table of clocks.
const CLOCK_COLUMNS: &str = "pk, col_name, col_version, db_version, site_id, seq";

/// A clock's position among the device's own changes, as the server packs it.
const OWN_POSITION: &str = "(db_version << 30 | seq)";

/// The last of its versions that the device knows itself to have uploaded, or NULL.
const SENT: &str =
    "(SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion')";

/// The setting by which the loop sees that a notice has left it more to upload.
const RESEND_VERSION: &str = "resend_dbversion";

/// One of the device's settings, or zero.
fn setting(key: &str) -> String {
    format!("coalesce((SELECT value FROM cloudsync_settings WHERE key = '{key}'), 0)")
}

/// Changes one of the device's settings from inside a trigger.
fn set_if(key: &str, value: &str, condition: &str) -> String {
    format!(
        "INSERT INTO cloudsync_settings (key, value) SELECT '{key}', {value} WHERE {condition}
    ON CONFLICT (key) DO UPDATE SET value = excluded.value;"
    )
}

/// In a notice's trigger, the device's newest version, which is that of the notice's clock.
fn newest_version() -> String {
    format!("(SELECT max(db_version) FROM {}_cloudsync)", notice::TABLE)
}

/// Whether the device's release has block columns, as SQL.
const HAS_BLOCKS: &str =
    "EXISTS (SELECT 1 FROM pragma_function_list WHERE name = 'cloudsync_text_materialize')";

/// Our own objects beside each of a device's tables, which a migration makes anew.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Helper {
    StepsVersions,
    MarksLeftOutColumns,
    KeepsLeftOutColumns,
    MarksFirstEdits,
    MarksReplacedRows,
    MarksEditedInserts,
    RenumbersLives,
    ForbidsUpdates,
    ForbidsDeletes,
    UndoesRefusals,
    WithdrawsOneRow,
    WithdrawsRows,
    WithdrawingView,
    KeepsRows,
    ForgetsColumns,
    RenewsRows,
    ResendsRows,
    UnpacksRows,
    MergesChanges,
    MergingView,
    RemovesPendingRows,
    DefersDeletes,
    GuardsPendingUpdates,
    GuardsPendingDeletes,
    TakesBackPendingRows,
}

impl Helper {
    /// Each with what follows the table's name in its own.
    const ALL: [(Self, &str); 25] = [
        (Self::StepsVersions, "steps to odd versions"),
        (Self::MarksLeftOutColumns, "marks left-out columns"),
        (Self::KeepsLeftOutColumns, "keeps left-out columns"),
        (Self::MarksFirstEdits, "marks first edits"),
        (Self::MarksReplacedRows, "marks replaced rows"),
        (Self::MarksEditedInserts, "marks edited inserts"),
        (Self::RenumbersLives, "renumbers lives"),
        (Self::ForbidsUpdates, "forbids UPDATE"),
        (Self::ForbidsDeletes, "forbids DELETE"),
        (Self::UndoesRefusals, "undoes refusals"),
        (Self::WithdrawsOneRow, "withdraws a row"),
        (Self::WithdrawsRows, "withdraws rows"),
        (Self::WithdrawingView, "to withdraw"),
        (Self::KeepsRows, "keeps rows"),
        (Self::ForgetsColumns, "forgets columns"),
        (Self::RenewsRows, "renews rows"),
        (Self::ResendsRows, "resends rows"),
        (Self::UnpacksRows, "unpacks rows"),
        (Self::MergesChanges, "merges changes"),
        (Self::MergingView, "to merge"),
        (Self::RemovesPendingRows, "removes pending rows"),
        (Self::DefersDeletes, "defers deletes"),
        (Self::GuardsPendingUpdates, "guards pending rows from UPDATE"),
        (Self::GuardsPendingDeletes, "guards pending rows from DELETE"),
        (Self::TakesBackPendingRows, "takes back pending rows"),
    ];

    /// Its name, as SQL.
    fn of(self, table: &str) -> String {
        let (_, job) = Self::ALL.iter().find(|(it, _)| *it == self).expect("all are listed");
        quote(&format!("{table} {job}"))
    }

    fn drop_all_of(table: &str) -> String {
        let drop = |(helper, _): (Self, _)| {
            let kind = if matches!(helper, Self::WithdrawingView | Self::MergingView) {
                "VIEW"
            } else {
                "TRIGGER"
            };
            format!("DROP {kind} IF EXISTS {};\n", helper.of(table))
        };
        Self::ALL.map(drop).concat()
    }
}

/// SQL for the encoded key of the row with that alias.
fn key_of(table: &TableDefinition, row: &str) -> String {
    // In a subquery, NEW and OLD are the trigger's even if the table is called that too.
    let part = |part: &ColumnDefinition| format!("(SELECT {row}.{})", quote(&part.name));
    format!("cloudsync_pk_encode({})", table.key_columns().map(part).collect::<Vec<_>>().join(", "))
}

/// Whether the table's row has that encoded key, as its columns' collations compare it.
fn has_key(table: &TableDefinition, key: &str) -> String {
    let equals = |(part, number): (&ColumnDefinition, usize)| {
        format!("{} = cloudsync_pk_decode({key}, {number})", quote(&part.name))
    };
    table.key_columns().zip(1..).map(equals).collect::<Vec<_>>().join(" AND ")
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

/// A condition, for a trigger on the table, that finds the row with the key of `NEW`.
fn is_new_row(table: &TableDefinition) -> String {
    let equals = |part: &ColumnDefinition| format!("{0} = (SELECT NEW.{0})", quote(&part.name));
    Vec::from_iter(table.key_columns().map(equals)).join(" AND ")
}
