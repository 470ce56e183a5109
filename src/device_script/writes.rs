//! The triggers that make a device's clocks tell the server what the app has written.

use cloudsync_pg::lookup::quote;
use cloudsync_wire::{BLOCK_SEPARATOR, SENTINEL};

use super::{CLOCK_COLUMNS, Helper, SENT, clocks_of, has_key, is_new_row, key_of, literal};
use crate::catalog::{Algorithm, ColumnDefinition, TableDefinition};

pub(super) fn triggers(table: &TableDefinition) -> String {
    let mut sql = step_to_odd_versions(table);
    if table.other_columns().next().is_some() {
        sql += &(mark_left_out_columns(table) + &keep_left_out_columns(table));
    }
    // The server takes no sentinel for a grow-only table.
    if table.algorithm == Algorithm::Cls {
        sql +=
            &(mark_replaced_rows(table) + &mark_edited_inserts(table) + &mark_first_edits(table));
    }
    sql
}

fn whole_columns(table: &TableDefinition) -> impl Iterator<Item = &ColumnDefinition> {
    table.other_columns().filter(|column| !column.is_block)
}

/// Whether the clock `NEW` is one that the device has just stepped, of a column that is merged whole.
fn is_own_step() -> String {
    format!(
        "NEW.site_id = 0 AND NEW.col_name <> '{SENTINEL}' AND instr(NEW.col_name, char({BLOCK_SEPARATOR})) = 0"
    )
}

/// The value that the clock `NEW` stands for.
fn value_under_clock(table: &TableDefinition) -> String {
    let value_of = |it: &ColumnDefinition| {
        format!(" WHEN {} THEN {}", literal::text(&it.name), quote(&it.name))
    };
    format!(
        "(SELECT CASE (SELECT NEW.col_name) COLLATE NOCASE WHEN NULL THEN NULL{} END FROM {} WHERE {})",
        String::from_iter(whole_columns(table).map(value_of)),
        quote(&table.name),
        has_key(table, "(SELECT NEW.pk)"),
    )
}

/// Has a device count a column's writes 1, 3, 5, as releases from 1.2 on do by themselves. A
/// correction comes one above the write, and would otherwise tie with an edit that is not sent yet.
///
/// The first edit to a column at version 0 goes to 3. The value that the server gave to every row has
/// version 1, and may be yet to arrive. But a column that an INSERT has just left out stays at 0.
fn step_to_odd_versions(table: &TableDefinition) -> String {
    let clocks = clocks_of(&table.name);
    format!(
        "CREATE TRIGGER {} AFTER UPDATE OF col_version ON {clocks}
WHEN {} AND NEW.col_version = OLD.col_version + 1 AND (NEW.col_version % 2 = 0 OR OLD.col_version = 0) BEGIN
  UPDATE {clocks} SET col_version = CASE WHEN (OLD.col_version, OLD.site_id, OLD.db_version) = (0, 0, NEW.db_version)
      AND {} IS NULL
    THEN 0 ELSE col_version + 1 + col_version % 2 END
  WHERE pk = NEW.pk AND col_name = NEW.col_name;
END;\n",
        Helper::StepsVersions.of(&table.name),
        is_own_step(),
        value_under_clock(table),
    )
}

/// The device's default for a column whose default only the server can compute. SQLite has no other way
/// to tell a column that was left out from an explicit NULL.
pub(super) fn left_out() -> String {
    literal::blob(b"\0cloudsync: default")
}

/// Whether the row with that alias holds that default. Every column is asked, since one may have lost
/// its default or become a block column since the device's table was made.
pub(super) fn has_left_out(table: &TableDefinition, row: &str) -> String {
    let values = table.other_columns().map(|it| format!("{row}.{}", quote(&it.name)));
    format!("({} IN ({}) IS TRUE)", left_out(), Vec::from_iter(values).join(", "))
}

/// Puts NULL in place of that default at once, under version 0. The server takes that for a column which
/// was never written. It does not matter whether the device's own trigger comes before this or after.
fn mark_left_out_columns(table: &TableDefinition) -> String {
    let (name, left_out) = (literal::text(&table.name), left_out());
    let list = |item: &dyn Fn(&str, &str) -> String| {
        Vec::from_iter(
            table.other_columns().map(|it| item(&quote(&it.name), &literal::text(&it.name))),
        )
        .join(", ")
    };
    format!(
        "CREATE TRIGGER {} AFTER INSERT ON {table_name} WHEN {} BEGIN
  UPDATE {table_name} SET {} WHERE {};
  UPDATE {} SET col_version = 0 WHERE pk = {} AND NOT cloudsync_is_sync({name})
    AND col_name COLLATE NOCASE IN ({});
END;\n",
        Helper::MarksLeftOutColumns.of(&table.name),
        has_left_out(table, "NEW"),
        list(&|column, _| format!("{column} = nullif({column}, {left_out})")),
        is_new_row(table),
        clocks_of(&table.name),
        key_of(table, "NEW"),
        list(&|column, name| format!("CASE WHEN NEW.{column} IS {left_out} THEN {name} END")),
        table_name = quote(&table.name),
    )
}

/// An upsert can take that default from `excluded`. The column then keeps the value that it had.
fn keep_left_out_columns(table: &TableDefinition) -> String {
    let keep = |it: &ColumnDefinition| {
        format!(
            "{0} = CASE WHEN {0} IS {1} THEN (SELECT OLD.{0}) ELSE {0} END",
            quote(&it.name),
            left_out()
        )
    };
    format!(
        "CREATE TRIGGER {} AFTER UPDATE ON {name} WHEN {} AND NOT {} BEGIN
  UPDATE {name} SET {} WHERE {};
END;\n",
        Helper::KeepsLeftOutColumns.of(&table.name),
        has_left_out(table, "NEW"),
        has_left_out(table, "OLD"),
        Vec::from_iter(table.other_columns().map(keep)).join(", "),
        is_new_row(table),
        name = quote(&table.name),
    )
}

/// Gives a row in its first life the sentinel that it has done without, at a position that is never uploaded.
pub(super) fn add_sentinel(table: &TableDefinition, key: &str) -> String {
    let clocks = clocks_of(&table.name);
    format!(
        "INSERT INTO {clocks} ({CLOCK_COLUMNS}) SELECT pk, '{SENTINEL}', 1, 0, 0, 0 FROM {clocks}
    WHERE pk = {key} GROUP BY pk HAVING NOT max(col_name = '{SENTINEL}');"
    )
}

/// A REPLACE starts a new life only of a row that has a sentinel. The server could not otherwise tell it from
/// an UPDATE, for which a role needs other privileges.
fn mark_replaced_rows(table: &TableDefinition) -> String {
    format!(
        "CREATE TRIGGER {} BEFORE INSERT ON {} WHEN NOT cloudsync_is_sync({}) BEGIN\n  {}\nEND;\n",
        Helper::MarksReplacedRows.of(&table.name),
        quote(&table.name),
        literal::text(&table.name),
        add_sentinel(table, &key_of(table, "NEW")),
    )
}

/// The server knows an insert by a column at version 1. If the last of those is edited before it has been
/// uploaded, the sentinel takes its position.
fn mark_edited_inserts(table: &TableDefinition) -> String {
    let clocks = clocks_of(&table.name);
    format!(
        "CREATE TRIGGER {} AFTER UPDATE OF col_version ON {clocks}
WHEN (OLD.col_version, OLD.site_id) = (1, 0) AND {} AND (OLD.db_version, OLD.seq) <> (NEW.db_version, NEW.seq)
  AND OLD.db_version > coalesce({SENT}, 0) AND NEW.col_version > 1
  AND NOT EXISTS (SELECT 1 FROM {clocks} WHERE pk = NEW.pk AND (col_version, site_id) = (1, 0) AND db_version > 0) BEGIN
  {}
  UPDATE {clocks} SET db_version = OLD.db_version, seq = OLD.seq
    WHERE pk = NEW.pk AND col_name = '{SENTINEL}' AND (col_version, db_version) = (1, 0);
END;\n",
        Helper::MarksEditedInserts.of(&table.name),
        is_own_step(),
        add_sentinel(table, "NEW.pk"),
    )
}

/// The reverse: an edit of a column that has never arrived goes to version 3, or it could pass for an insert.
/// A NULL there is no edit: `cloudsync_init` records one for each column that has no clock.
fn mark_first_edits(table: &TableDefinition) -> String {
    let clocks = clocks_of(&table.name);
    format!(
        "CREATE TRIGGER {} AFTER INSERT ON {clocks} WHEN {} AND NEW.col_version = 1 AND EXISTS (SELECT 1 FROM {clocks}
  WHERE pk = NEW.pk AND site_id <> 0 AND (col_name <> '{SENTINEL}' OR col_version % 2 = 1))
  AND {} NOT NULL BEGIN
  UPDATE {clocks} SET col_version = 3 WHERE pk = NEW.pk AND col_name = NEW.col_name;
END;\n",
        Helper::MarksFirstEdits.of(&table.name),
        is_own_step(),
        value_under_clock(table),
    )
}
