//! Rows that a device has yet to remove.
//!
//! Deleting a row can fail, as when a table of the app's own refers to it, and a device passes over a
//! change that fails. So a notice first does only what cannot fail: it takes the row's clocks away
//! and lists the row as *pending*. The row is deleted by a statement of its own, which can be tried
//! again. If the server sends the row meanwhile, that finds no clock to lose to, and the row stays.
//!
//! The app sees the list as the view `cloudsync_pending`, and deleting from that view is the retry.

use cloudsync_pg::lookup::quote;
use cloudsync_wire::SENTINEL;

use super::blocks::is_block_of;
use super::{CLOCK_COLUMNS, Helper, blocks_of, clocks_of, has_key, is_new_row, key_of, literal};
use crate::catalog::{ColumnDefinition, PENDING_LIST, PENDING_VIEW, TableDefinition};

/// Whether the sync loop has said that it will remove the pending rows itself, after its download.
pub(super) const IS_DEFERRED: &str =
    "EXISTS (SELECT 1 FROM cloudsync_settings WHERE key = 'defer_removals' AND value = '1')";

/// Asked about no table, this function tells only whether the device is applying a payload.
const IS_APPLYING: &str = "cloudsync_is_sync('')";

/// `col` is empty for a row that is to go. Otherwise the row stays, and that column's text is to be
/// joined anew from its blocks. The last columns keep the row's tombstone while the row is deleted.
pub(super) fn common_part() -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS {PENDING_LIST} (tbl TEXT NOT NULL, pk BLOB NOT NULL, col TEXT NOT NULL DEFAULT '',
  notice INTEGER, is_leaving INTEGER NOT NULL DEFAULT 0, col_version, db_version, site_id, seq,
  PRIMARY KEY (tbl, pk, col)) WITHOUT ROWID;
CREATE VIEW IF NOT EXISTS {PENDING_VIEW} AS SELECT tbl, pk, col, notice FROM {PENDING_LIST};\n"
    )
}

/// The start of a statement that lists rows. Its `SELECT` gives the key, the column and the notice.
pub(super) fn list(table: &TableDefinition) -> String {
    let name = literal::text(&table.name);
    format!("REPLACE INTO {PENDING_LIST} (tbl, pk, col, notice) SELECT {name},")
}

/// Whether the row with that encoded key is being deleted because it was pending.
pub(super) fn is_leaving(table: &TableDefinition, key: &str) -> String {
    format!("EXISTS (SELECT 1 FROM {PENDING_LIST} WHERE {} AND is_leaving)", entry(table, key))
}

fn entry(table: &TableDefinition, key: &str) -> String {
    format!("tbl = {} AND pk = {key} AND col = ''", literal::text(&table.name))
}

/// It spares the triggers encoding a key when nothing is pending, as is nearly always the case.
fn any_is_pending(table: &TableDefinition) -> String {
    format!("EXISTS (SELECT 1 FROM {PENDING_LIST} WHERE tbl = {})", literal::text(&table.name))
}

pub(super) fn triggers(table: &TableDefinition) -> String {
    remove(table) + &defer_deletes(table) + &forbid_edits(table) + &take_back(table)
}

/// Outside a payload the device records the delete as its own, so its clocks are put back as they were.
///
/// A pending row has live clocks again if a second `cloudsync_init` has recorded it as new. It then
/// stays, since the server will judge that upload.
fn remove(table: &TableDefinition) -> String {
    let (name, clocks) = (quote(&table.name), clocks_of(&table.name));
    let listed = entry(table, "OLD.pk");
    let tombstone =
        format!("{clocks} WHERE pk = OLD.pk AND col_name = '{SENTINEL}' AND col_version % 2 = 0");
    let is_leaving = is_leaving(table, "(SELECT OLD.pk)");
    let rejoin = table.other_columns().filter(|it| it.is_block).map(|it| rejoin(table, it));
    format!(
        "CREATE TRIGGER {} INSTEAD OF DELETE ON {PENDING_VIEW} WHEN OLD.tbl = {table_name} BEGIN
  UPDATE {PENDING_LIST} SET is_leaving = 1,
    (col_version, db_version, site_id, seq) = (SELECT col_version, db_version, site_id, seq FROM {tombstone})
    WHERE {listed} AND OLD.col = ''
      AND (EXISTS (SELECT 1 FROM {tombstone}) OR NOT EXISTS (SELECT 1 FROM {clocks} WHERE pk = OLD.pk));
  DELETE FROM {name} WHERE {} AND {is_leaving};
  DELETE FROM {clocks} WHERE pk = OLD.pk AND NOT {IS_APPLYING} AND {is_leaving};
  INSERT INTO {clocks} ({CLOCK_COLUMNS}) SELECT pk, '{SENTINEL}', col_version, db_version, site_id, seq
    FROM {PENDING_LIST} WHERE {listed} AND is_leaving AND col_version NOT NULL AND NOT {IS_APPLYING};
{}  DELETE FROM {PENDING_LIST} WHERE tbl = OLD.tbl AND pk = OLD.pk AND col = OLD.col;
END;\n",
        Helper::RemovesPendingRows.of(&table.name),
        has_key(table, "(SELECT OLD.pk)"),
        rejoin.collect::<String>(),
        table_name = literal::text(&table.name),
    )
}

/// Sets a block column to its live blocks, joined. No block gives NULL.
fn rejoin(table: &TableDefinition, column: &ColumnDefinition) -> String {
    format!(
        "  UPDATE {} SET {} = (SELECT group_concat(text, {}) FROM (
    SELECT coalesce(col_value, '') AS text FROM {} JOIN {} USING (pk, col_name)
    WHERE pk = (SELECT OLD.pk) AND {} AND col_version % 2 = 1 ORDER BY col_name))
    WHERE (SELECT OLD.col) = {} AND {};\n",
        quote(&table.name),
        quote(&column.name),
        literal::text(column.delimiter().unwrap_or_default()),
        blocks_of(&table.name),
        clocks_of(&table.name),
        is_block_of(column),
        literal::text(&column.name),
        has_key(table, "(SELECT OLD.pk)"),
    )
}

/// A delete that the server sends can fail as well, and a deferred foreign key would fail the whole
/// download. The device stores the tombstone all the same, and only then drops the row's other clocks. They
/// must not go earlier: the device's version would fall, and its next edits would look uploaded.
fn defer_deletes(table: &TableDefinition) -> String {
    let key = key_of(table, "OLD");
    format!(
        "CREATE TRIGGER {} BEFORE DELETE ON {} WHEN {IS_APPLYING} AND {IS_DEFERRED} BEGIN
  {} {key}, '', NULL;
  SELECT RAISE(IGNORE);
END;\n",
        Helper::DefersDeletes.of(&table.name),
        quote(&table.name),
        list(table),
    )
}

/// An edit of a row without clocks would lose to anything, and nobody would hear of that.
fn forbid_edits(table: &TableDefinition) -> String {
    let message = format!("the server has removed this row, which waits in {PENDING_VIEW}");
    let trigger = |(helper, event): (Helper, _)| {
        format!(
            "CREATE TRIGGER {} BEFORE {event} ON {} WHEN {} AND NOT {IS_APPLYING}
  AND EXISTS (SELECT 1 FROM {PENDING_LIST} WHERE {} AND NOT is_leaving)
BEGIN SELECT RAISE(ABORT, '{message}'); END;\n",
            helper.of(&table.name),
            quote(&table.name),
            any_is_pending(table),
            entry(table, &key_of(table, "OLD")),
        )
    };
    [(Helper::GuardsPendingUpdates, "UPDATE"), (Helper::GuardsPendingDeletes, "DELETE")]
        .map(trigger)
        .concat()
}

/// When the server sends a pending row, that stays, with none of its old values. A pending row that
/// is in the way of any other insert goes first.
fn take_back(table: &TableDefinition) -> String {
    let name = quote(&table.name);
    let listed = entry(table, &key_of(table, "NEW"));
    let same_key = is_new_row(table);
    let mut sql = format!(
        "CREATE TRIGGER {} BEFORE INSERT ON {name} WHEN {} BEGIN\n",
        Helper::TakesBackPendingRows.of(&table.name),
        any_is_pending(table),
    );
    let nulls: Vec<_> = table.other_columns().map(|it| quote(&it.name) + " = NULL").collect();
    if !nulls.is_empty() {
        sql += &format!(
            "  UPDATE {name} SET {} WHERE {same_key} AND {IS_APPLYING}
    AND EXISTS (SELECT 1 FROM {PENDING_LIST} WHERE {listed});\n",
            nulls.join(", "),
        );
    }
    sql + &format!(
        "  DELETE FROM {PENDING_LIST} WHERE {listed} AND {IS_APPLYING};
  DELETE FROM {PENDING_VIEW} WHERE {};
END;\n",
        entry(
            table,
            &format!("(SELECT {} FROM {name} AS it WHERE {same_key})", key_of(table, "it"))
        ),
    )
}
