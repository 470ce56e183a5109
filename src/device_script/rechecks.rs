//! The triggers by which a device goes through a recheck, and loses no row that its user still sees.
//!
//! A first notice opens the recheck. Another names each row that the replay sends, which goes on a list.
//! The last ones withdraw the rows in doubt that are not listed. They do nothing on a device that has
//! missed the first, since its list would be incomplete.

use cloudsync_pg::lookup::quote;

use super::blocks::is_block_of;
use super::{Helper, OWN_POSITION, SENT, blocks_of, clocks_of, has_key, key_of, literal};
use crate::catalog::{KEPT_LIST, NOTICE_VIEW, TableDefinition};
use crate::device::notice::{
    DENIAL, KEEP, RECHECK_BEGINS, RECHECK_ENDS, Selector, TABLE, token_of,
};

/// Whether the device has seen the start of the recheck that a notice belongs to, and not its end.
pub(super) fn is_open() -> String {
    format!("EXISTS (SELECT 1 FROM {KEPT_LIST} WHERE recheck = NEW.through AND tbl = '')")
}

/// A row with no table stands for the recheck itself. One with a negative number can have others in its
/// midst. Any other that is still open when the next begins has been replaced.
pub(super) fn common_part() -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS {KEPT_LIST} (recheck INTEGER NOT NULL, tbl TEXT NOT NULL, pk BLOB NOT NULL,
  PRIMARY KEY (recheck, tbl, pk)) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS \"{TABLE} opens and closes rechecks\" INSTEAD OF INSERT ON {NOTICE_VIEW}
WHEN NEW.kind IN ('{RECHECK_BEGINS}', '{RECHECK_ENDS}') BEGIN
  DELETE FROM {KEPT_LIST} WHERE recheck = NEW.through OR NEW.kind = '{RECHECK_BEGINS}' AND (recheck > 0 OR NEW.through < 0);
  INSERT INTO {KEPT_LIST} SELECT NEW.through, '', x'' WHERE NEW.kind = '{RECHECK_BEGINS}';
END;\n"
    )
}

pub(super) fn triggers(table: &TableDefinition) -> String {
    keep_rows(table) + &forget_columns(table)
}

fn keep_rows(table: &TableDefinition) -> String {
    format!(
        "CREATE TRIGGER {} INSTEAD OF INSERT ON {NOTICE_VIEW} WHEN NEW.kind = '{KEEP}' AND NEW.tbl = {} AND {} BEGIN
  {}
END;\n",
        Helper::KeepsRows.of(&table.name),
        literal::text(&table.name),
        is_open(),
        list_as_kept(table),
    )
}

/// The row that the notice names may have yet to arrive, or be there under another spelling of its key.
pub(super) fn list_as_kept(table: &TableDefinition) -> String {
    let name = literal::text(&table.name);
    format!(
        "INSERT OR IGNORE INTO {KEPT_LIST} SELECT NEW.through, {name}, NEW.pk
    UNION ALL SELECT NEW.through, {name}, {} FROM {} AS it WHERE {};",
        key_of(table, "it"),
        quote(&table.name),
        has_key(table, "(SELECT NEW.pk)"),
    )
}

/// The clocks stay. If the column is granted again, its value wins the tie against NULL. Blocks would
/// only tie, so theirs go.
fn forget_columns(table: &TableDefinition) -> String {
    let (name, clocks) = (quote(&table.name), clocks_of(&table.name));
    let is_unjudged = format!(
        "site_id = 0 AND ({OWN_POSITION} > (SELECT NEW.mark) OR db_version > {SENT}) IS TRUE"
    );
    let mut statements = String::new();
    for column in table.other_columns() {
        let token = Selector::WithValue { table: &table.name, column: &column.name }.token();
        let is_denied = format!("instr((SELECT NEW.tbl), '{token}')");
        let mut is_its_clock = format!("col_name = {} COLLATE NOCASE", literal::text(&column.name));
        if column.is_block {
            is_its_clock = is_block_of(column);
            statements += &format!(
                "  DELETE FROM {clocks} WHERE {is_denied} AND {is_its_clock} AND NOT ({is_unjudged});
  DELETE FROM {} WHERE {is_denied} AND {is_its_clock} AND (pk, col_name) NOT IN (SELECT pk, col_name FROM {clocks});\n",
                blocks_of(&table.name)
            );
        }
        statements += &format!(
            "  UPDATE {name} SET {0} = NULL WHERE {is_denied} AND {0} NOT NULL
    AND {1} NOT IN (SELECT pk FROM {clocks} WHERE {is_its_clock} AND {is_unjudged});\n",
            quote(&column.name),
            key_of(table, &name),
        );
    }
    if statements.is_empty() {
        return statements;
    }
    format!(
        "CREATE TRIGGER {} AFTER INSERT ON {TABLE} WHEN NEW.kind = '{DENIAL}' AND instr(NEW.tbl, '{}') AND {} BEGIN\n{statements}END;\n",
        Helper::ForgetsColumns.of(&table.name),
        token_of(&table.name),
        is_open(),
    )
}
