//! The triggers by which a device withdraws rows: it removes their clocks and leaves them `pending`, so that
//! no delete is uploaded and a row can come back as it was. `notices` says what such triggers may use.

use cloudsync_pg::lookup::quote;
use cloudsync_wire::SENTINEL;

use super::{Helper, OWN_POSITION, SENT, blocks_of, clocks_of, has_key, literal, pending};
use crate::catalog::{ColumnDefinition, NOTICE_VIEW, TableDefinition};
use crate::device::notice::{Selector, WITHDRAWAL, WITHDRAWALS, token_of};

/// `uuids` names the columns whose values a device may spell in its own way.
pub(super) fn triggers(table: &TableDefinition, uuids: &[&str]) -> String {
    let script = Script { table, uuids, view: Helper::WithdrawingView.of(&table.name) };
    script.withdrawing_view() + &script.on_one_row() + &script.on_many_rows()
}

struct Script<'a> {
    table: &'a TableDefinition,
    uuids: &'a [&'a str],
    /// Inserting a row's key here withdraws the row. SQLite's triggers have no other kind of loop.
    view: String,
}

impl Script<'_> {
    /// `twin` is another spelling of the key, under which the row may have clocks too.
    fn withdrawing_view(&self) -> String {
        let Self { table, view, .. } = self;
        let clocks = clocks_of(&table.name);
        let mut sql = format!(
            "CREATE VIEW {view} (notice, mark, pk, twin) AS SELECT NULL, NULL, NULL, NULL WHERE 0;
CREATE TRIGGER {} INSTEAD OF INSERT ON {view}
WHEN NOT EXISTS (SELECT 1 FROM {clocks} WHERE pk IN (NEW.pk, NEW.twin) AND site_id = 0
  AND ({OWN_POSITION} > NEW.mark OR db_version > {SENT})) BEGIN
  {} NEW.pk, '', NEW.notice;
  DELETE FROM {clocks} WHERE pk IN (NEW.pk, NEW.twin);\n",
            quote(&format!("{} withdraws", table.name)),
            pending::list(table),
        );
        if table.has_blocks() {
            let blocks = blocks_of(&table.name);
            sql += &format!("  DELETE FROM {blocks} WHERE pk IN (NEW.pk, NEW.twin);\n");
        }
        sql + "END;\n"
    }

    /// The key of the row `it`, as the device encodes it and with any uuid in lower case.
    fn key_and_twin(&self) -> String {
        let key = |lowers: bool| {
            let part = |part: &ColumnDefinition| match format!("it.{}", quote(&part.name)) {
                name if lowers && self.uuids.contains(&part.name.as_str()) => {
                    format!("lower({name})")
                }
                name => name,
            };
            let parts: Vec<_> = self.table.key_columns().map(part).collect();
            format!("cloudsync_pk_encode({})", parts.join(", "))
        };
        format!("{}, {}", key(false), key(true))
    }

    fn withdraw_where(&self, keys: &str, condition: &str) -> String {
        let name = quote(&self.table.name);
        format!(
            "  INSERT INTO {} SELECT NEW.position, NEW.mark, {keys} FROM {name} AS it\n    WHERE {condition};\n",
            self.view
        )
    }

    fn on_one_row(&self) -> String {
        let parts: Vec<_> = self.table.key_columns().map(|part| quote(&part.name)).collect();
        let keys = format!("cloudsync_pk_encode({}), NEW.pk", parts.join(", "));
        format!(
            "CREATE TRIGGER {} INSTEAD OF INSERT ON {NOTICE_VIEW}
WHEN NEW.kind = '{WITHDRAWAL}' AND NEW.tbl = {} BEGIN\n{}END;\n",
            Helper::WithdrawsOneRow.of(&self.table.name),
            literal::text(&self.table.name),
            // In a subquery, NEW is the notice even if the table is called that too.
            self.withdraw_where(&keys, &has_key(self.table, "(SELECT NEW.pk)")),
        )
    }

    fn on_many_rows(&self) -> String {
        let table = self.table.name.as_str();
        let mut sql = format!(
            "CREATE TRIGGER {} INSTEAD OF INSERT ON {NOTICE_VIEW}
WHEN NEW.kind = '{WITHDRAWALS}' AND instr(NEW.tbl, '{}') BEGIN\n",
            Helper::WithdrawsRows.of(table),
            token_of(table),
        );
        let keys = self.key_and_twin();
        let mut add = |selector: Selector, condition: &str| {
            let is_listed = format!("instr(NEW.tbl, '{}')", selector.token());
            sql += &self.withdraw_where(&keys, &format!("{is_listed} AND {condition}"));
        };
        add(Selector::All { table }, "1");
        for definition in &self.table.columns {
            let column = definition.name.as_str();
            if matches!(definition.class.as_str(), "integer" | "text" | "blob") {
                add(Selector::WithValue { table, column }, &self.has_the_value(column));
            }
            if !self.table.key.contains(&definition.id) {
                add(Selector::Lacking { table, column }, &self.has_yet_to_arrive(column));
            }
        }
        // The server may have dropped the device's own deletes, and sends again those that it has kept.
        sql + &format!(
            "  DELETE FROM {} WHERE instr(NEW.tbl, '{}') AND site_id = 0 AND col_name = '{SENTINEL}'
    AND col_version % 2 = 0 AND ({OWN_POSITION} > NEW.mark OR db_version > {SENT}) IS NOT TRUE;
END;\n",
            clocks_of(table),
            Selector::All { table }.token(),
        )
    }

    fn has_the_value(&self, column: &str) -> String {
        let normal_form = |value: &str| match self.uuids.contains(&column) {
            true => {
                format!("lower(replace(replace(replace({value}, '-', ''), '{{', ''), '}}', ''))")
            }
            false => value.to_owned(),
        };
        let wanted = normal_form("cloudsync_pk_decode(NEW.pk, 1)");
        format!("{} = {wanted}", normal_form(&format!("it.{}", quote(column))))
    }

    /// A migration gives a new column a clock of the device's own, at version 0.
    fn has_yet_to_arrive(&self, column: &str) -> String {
        format!(
            "it.{} IS NULL AND NOT EXISTS (SELECT 1 FROM {}\n      WHERE pk IN ({}) AND col_name = {} COLLATE NOCASE AND (col_version, site_id) <> (0, 0))",
            quote(column),
            clocks_of(&self.table.name),
            self.key_and_twin(),
            literal::text(column),
        )
    }
}
