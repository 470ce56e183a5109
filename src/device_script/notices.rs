//! The triggers by which a device acts on notices.
//!
//! A device takes a notice in two statements, and passes over one that fails without a word. The
//! first stores the notice's clock, whose key holds all of the notice. Its triggers use only what
//! cannot fail, and what SQLite allows in a trigger with `trusted_schema` off. The second inserts the
//! notice's row, and its trigger tries to delete the rows that the first has left `pending`.

use cloudsync_pg::lookup::quote;
use cloudsync_wire::SENTINEL;

use super::blocks::is_block_of;
use super::{Helper, OWN_POSITION, SENT, blocks_of, clocks_of, literal, pending, writes};
use crate::catalog::{NOTICE_VIEW, PENDING_LIST, PENDING_VIEW, REFUSED_TABLE, TableDefinition};
use crate::device::notice::{
    CL_BITS, COLUMNS, KEEP, OVERWRITTEN_REFUSAL, PACK, REFUSAL, RENEW, RENUMBERING, RESEND, RESET,
    TABLE, UNKEPT,
};

/// Whether the device still has the last of the changes that a refusal is about.
fn holds_last_refused(clocks: &str) -> String {
    format!(
        "EXISTS (SELECT 1 FROM {clocks}
      WHERE pk = NEW.pk AND site_id = 0 AND {OWN_POSITION} = NEW.through)"
    )
}

/// Whether a clock is the device's own, and the server has yet to judge it. A device that was
/// restored from a backup can be behind its acknowledged position, so its own record of uploads counts too. But that
/// also lags after a lost response, which shows in its having the very change that was refused.
fn is_unjudged(clocks: &str) -> String {
    let is_refused = format!("{OWN_POSITION} <= NEW.through AND {}", holds_last_refused(clocks));
    format!(
        "site_id = 0 AND ({OWN_POSITION} > NEW.mark OR db_version > {SENT} AND NOT ({is_refused}))"
    )
}

pub(super) fn create_table_of_refused() -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS {REFUSED_TABLE} (tbl TEXT, pk BLOB, sqlstate TEXT, message TEXT, col TEXT, value);\n"
    )
}

/// The table for refused rows, the triggers that take a notice in, and the one that keeps only the
/// newest. A chunk that comes twice brings back a notice that has been dealt with, which is passed over
/// unless it is one that heals.
///
/// A notice deletes the rows that it has listed, or else tries the older ones. So one row that cannot
/// go holds up only those of its own notice. A refusal deletes none if it follows word to keep its row.
/// Of the kinds that come in thousands at one position, and do no harm twice, only the last one stays.
///
/// A device's next version is one above the highest in its clocks. If deleting clocks lowered that,
/// later edits would look as if they had been uploaded. The clock of the notice that came last is
/// above all that it deletes, so it must stay. The setting `pre_alter_dbversion` is no help: a device
/// compares it as text, and from then on falls back to it whenever it reads its version anew.
pub(super) fn common_part() -> String {
    let clocks = format!("{TABLE}_cloudsync");
    let names = COLUMNS.map(|(name, _)| name).join(", ");
    let nulls = COLUMNS.map(|_| "NULL").join(", ");
    let parts = (1..=COLUMNS.len()).map(|number| format!("cloudsync_pk_decode(NEW.pk, {number})"));
    let parts = parts.collect::<Vec<_>>().join(", ");
    let is_deferred = pending::IS_DEFERRED;
    let many = format!("('{KEEP}', '{RENEW}', '{UNKEPT}')");
    create_table_of_refused()
        + &format!(
        "DROP TRIGGER IF EXISTS \"{TABLE} keeps the newest\";
CREATE TRIGGER \"{TABLE} keeps the newest\" AFTER INSERT ON {TABLE} BEGIN
  DELETE FROM {TABLE} WHERE position < NEW.position
    OR position = NEW.position AND kind = NEW.kind AND kind IN {many} AND (tbl, pk) <> (NEW.tbl, NEW.pk);
  DELETE FROM {clocks} WHERE cloudsync_pk_decode(pk, 1) < NEW.position
    OR cloudsync_pk_decode(pk, 1) = NEW.position AND NEW.kind IN {many} AND cloudsync_pk_decode(pk, 2) = NEW.kind
      AND (cloudsync_pk_decode(pk, 3), cloudsync_pk_decode(pk, 4)) <> (NEW.tbl, NEW.pk);
END;
CREATE VIEW IF NOT EXISTS {NOTICE_VIEW} ({names}) AS SELECT {nulls} WHERE 0;
CREATE TRIGGER IF NOT EXISTS \"{TABLE} takes effect\" AFTER INSERT ON {clocks}
WHEN NEW.site_id <> 0 AND cloudsync_pk_decode(NEW.pk, 1) > 0 AND (cloudsync_pk_decode(NEW.pk, 2) IN ('{RESEND}', '{RESET}') OR NOT EXISTS (SELECT 1 FROM {clocks}
  WHERE site_id <> 0 AND cloudsync_pk_decode(pk, 1) > cloudsync_pk_decode(NEW.pk, 1))) BEGIN
  INSERT INTO {NOTICE_VIEW} VALUES ({parts});
END;
CREATE TRIGGER IF NOT EXISTS \"{TABLE} removes rows\" AFTER INSERT ON {TABLE} WHEN NEW.kind NOT IN ('{KEEP}', '{RENEW}', '{PACK}') BEGIN
  DELETE FROM {PENDING_VIEW} WHERE CASE
    WHEN {is_deferred} OR EXISTS (SELECT 1 FROM {TABLE} WHERE position = NEW.position AND kind = '{KEEP}') THEN col <> ''
    ELSE notice = NEW.position
    OR NOT EXISTS (SELECT 1 FROM {PENDING_LIST} WHERE notice = NEW.position) END;
END;\n"
    )
}

/// Reports a refused row, takes back the refused changes, and withdraws the row unless it has an
/// edit that the server has not judged. The server then sends the row as it has it.
pub(super) fn undo_refusals(table: &TableDefinition) -> String {
    let name = quote(&table.name);
    let clocks = clocks_of(&table.name);
    let mut comparisons = Vec::new();
    for (index, part) in table.key_columns().enumerate() {
        let column = quote(&part.name);
        // In a subquery, NEW is the notice even if the table is called that too.
        let equals = format!("{column} = cloudsync_pk_decode((SELECT NEW.pk), {})", index + 1);
        // The first can use the key's index. A key in another spelling has clocks of its own.
        comparisons.push(format!("{equals} AND {equals} COLLATE BINARY"));
    }
    let is_the_row = comparisons.join(" AND ");
    let is_spared =
        format!("EXISTS (SELECT 1 FROM {clocks} WHERE pk = NEW.pk AND {})", is_unjudged(&clocks));

    let mut sql = String::new();
    let blocks = blocks_of(&table.name);
    let has_blocks = table.has_blocks();
    sql += &format!(
        "CREATE TRIGGER {} INSTEAD OF INSERT ON {NOTICE_VIEW}
WHEN NEW.tbl = {} AND (NEW.kind = '{REFUSAL}' OR NEW.kind = '{OVERWRITTEN_REFUSAL}' AND {}) BEGIN\n",
        Helper::UndoesRefusals.of(&table.name),
        literal::text(&table.name),
        holds_last_refused(&clocks),
    );

    let report =
        format!("INSERT INTO {REFUSED_TABLE} SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message");
    for column in &table.columns {
        let label = literal::text(&column.name);
        let value = quote(&column.name);
        sql += &format!("  {report}, {label}, {value} FROM {name} AS it WHERE {is_the_row};\n");
    }
    sql += &format!(
        "  {report}, NULL, NULL WHERE NOT EXISTS (SELECT 1 FROM {name} WHERE {is_the_row});\n"
    );

    let is_taken_back = format!(
        "site_id = 0 AND {OWN_POSITION} <= NEW.through AND ({}) IS NOT TRUE",
        is_unjudged(&clocks)
    );
    let list = pending::list(table);
    sql += &format!(
        "  {list} NEW.pk, '', NEW.position
    WHERE EXISTS (SELECT 1 FROM {name} WHERE {is_the_row}) AND NOT {is_spared};\n"
    );
    // The server's blocks tie with those that stay, so nothing else would take a line out of the text.
    for column in table.other_columns().filter(|column| column.is_block) {
        sql += &format!(
            "  {list} NEW.pk, {}, NEW.position WHERE {is_spared}
    AND EXISTS (SELECT 1 FROM {clocks} WHERE pk = NEW.pk AND {} AND {is_taken_back});\n",
            literal::text(&column.name),
            is_block_of(column),
        );
    }
    // A row that stays keeps its life.
    sql += &format!(
        "  DELETE FROM {clocks} WHERE pk = NEW.pk AND CASE
    WHEN col_name = '{SENTINEL}' AND col_version % 2 = 1 THEN NOT {is_spared}
    WHEN {is_taken_back} THEN 1
    ELSE col_name <> '{SENTINEL}' AND NOT {is_spared} END;\n"
    );
    if has_blocks {
        sql += &format!(
            "  DELETE FROM {blocks} WHERE pk = NEW.pk
    AND col_name NOT IN (SELECT col_name FROM {clocks} WHERE pk = NEW.pk);\n"
        );
    }
    sql + "END;\n"
}

/// Has the device count a row's lives as the server does, and keep its columns' clocks. The row's new causal
/// length would otherwise arrive as somebody else's insert, and undo the edits that are not sent yet.
/// Only the life that was sent and the device's later ones move. Any other is counted as on the server.
pub(super) fn renumber(table: &TableDefinition) -> String {
    let sent = format!("(NEW.through >> {CL_BITS})");
    let stored = format!("(NEW.through & ((1 << {CL_BITS}) - 1))");
    format!(
        "CREATE TRIGGER {} INSTEAD OF INSERT ON {NOTICE_VIEW} WHEN NEW.kind = '{RENUMBERING}' AND NEW.tbl = {} BEGIN
  {}
  UPDATE {} SET col_version = col_version + {stored} - {sent} WHERE pk = NEW.pk AND col_name = '{SENTINEL}'
    AND site_id = 0 AND (col_version = {sent} OR col_version > {sent} AND {OWN_POSITION} > NEW.mark);
END;\n",
        Helper::RenumbersLives.of(&table.name),
        literal::text(&table.name),
        writes::add_sentinel(table, "NEW.pk"),
        clocks_of(&table.name),
    )
}
