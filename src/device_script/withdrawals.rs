//! The triggers by which a device withdraws rows: it removes their clocks and leaves them `pending`, so that
//! no delete is uploaded and a row can come back as it was. `notices` says what such triggers may use.

use cloudsync_pg::lookup::quote;
use cloudsync_wire::SENTINEL;

use super::{
    Helper, OWN_POSITION, SENT, blocks_of, clocks_of, has_key, literal, pending, rechecks,
};
use crate::catalog::{ColumnDefinition, KEPT_LIST, NOTICE_VIEW, TableDefinition};
use crate::device::notice::{RENEW, Selector, UNKEPT, WITHDRAWAL, WITHDRAWALS, token_of};

/// `uuids` names the columns whose values a device may spell in its own way, and `indexed` those by which
/// it is likely to be told to withdraw rows.
pub(super) fn triggers(table: &TableDefinition, uuids: &[&str], indexed: &[String]) -> String {
    let script = Script { table, uuids, view: Helper::WithdrawingView.of(&table.name) };
    let indexes: String = indexed.iter().map(|column| script.index_on(column)).collect();
    indexes
        + &script.withdrawing_view()
        + &script.on_one_row()
        + &script.on_many_rows()
        + &script.on_renewal()
}

struct Script<'a> {
    table: &'a TableDefinition,
    uuids: &'a [&'a str],
    /// Inserting a row's key here withdraws the row. SQLite's triggers have no other kind of loop.
    view: String,
}

impl Script<'_> {
    fn index_on(&self, column: &str) -> String {
        let index = quote(&format!("{} by {column}", self.table.name));
        let value = self.normal_form(column, &quote(column));
        format!("CREATE INDEX IF NOT EXISTS {index} ON {} ({value});\n", quote(&self.table.name))
    }

    /// `twin` is another spelling of the key, under which the row may have clocks too. The row stays if the
    /// `recheck` has kept it, or unless it has all the `wanted` values that the `selectors` compare.
    fn withdrawing_view(&self) -> String {
        let Self { table, view, .. } = self;
        let clocks = clocks_of(&table.name);
        let mut sql = format!(
            "CREATE VIEW {view} (notice, mark, pk, twin, recheck, selectors, wanted)
  AS SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL WHERE 0;
CREATE TRIGGER {} INSTEAD OF INSERT ON {view}
WHEN NOT EXISTS (SELECT 1 FROM {clocks} WHERE pk IN (NEW.pk, NEW.twin) AND site_id = 0
  AND ({OWN_POSITION} > NEW.mark OR db_version > {SENT}))
  AND NOT EXISTS (SELECT 1 FROM {KEPT_LIST} WHERE recheck = NEW.recheck AND tbl = {} AND pk IN (NEW.pk, NEW.twin))
  AND (NEW.selectors IS NULL OR NOT EXISTS (SELECT 1 FROM {} AS it WHERE {} AND CASE WHEN 0 THEN 0{} END)) BEGIN
  {} NEW.pk, '', NEW.notice;
  DELETE FROM {clocks} WHERE pk IN (NEW.pk, NEW.twin);\n",
            quote(&format!("{} withdraws", table.name)),
            literal::text(&table.name),
            quote(&table.name),
            has_key(table, "(SELECT NEW.pk)"),
            self.comparable().map(|column| self.differs_in(column)).collect::<String>(),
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

    fn withdraw_where(&self, keys: &str, rest: &str, condition: &str) -> String {
        let name = quote(&self.table.name);
        format!(
            "  INSERT INTO {} SELECT NEW.position, NEW.mark, {keys}, {rest} FROM {name} AS it\n    WHERE {condition};\n",
            self.view
        )
    }

    /// The row that the notice names, unless that `recheck` has kept it.
    fn withdraw_named_row(&self, recheck: &str) -> String {
        let parts: Vec<_> = self.table.key_columns().map(|part| quote(&part.name)).collect();
        let keys = format!("cloudsync_pk_encode({}), NEW.pk", parts.join(", "));
        // In a subquery, NEW is the notice even if the table is called that too.
        let is_the_row = has_key(self.table, "(SELECT NEW.pk)");
        self.withdraw_where(&keys, &format!("{recheck}, NULL, NULL"), &is_the_row)
    }

    fn on_one_row(&self) -> String {
        format!(
            "CREATE TRIGGER {} INSTEAD OF INSERT ON {NOTICE_VIEW}
WHEN NEW.kind = '{WITHDRAWAL}' AND NEW.tbl = {} BEGIN\n{}END;\n",
            Helper::WithdrawsOneRow.of(&self.table.name),
            literal::text(&self.table.name),
            self.withdraw_named_row("0"),
        )
    }

    /// The row is pending only until its first change, which follows at once. Once it is listed as kept, its
    /// further notices leave it alone.
    fn on_renewal(&self) -> String {
        format!(
            "CREATE TRIGGER {} INSTEAD OF INSERT ON {NOTICE_VIEW}
WHEN NEW.kind = '{RENEW}' AND NEW.tbl = {} AND {} BEGIN\n{}  {}\nEND;\n",
            Helper::RenewsRows.of(&self.table.name),
            literal::text(&self.table.name),
            rechecks::is_open(),
            self.withdraw_named_row("NEW.through"),
            rechecks::list_as_kept(self.table),
        )
    }

    fn on_many_rows(&self) -> String {
        let table = self.table.name.as_str();
        let mut sql = format!(
            "CREATE TRIGGER {} INSTEAD OF INSERT ON {NOTICE_VIEW}
WHEN (NEW.kind = '{WITHDRAWALS}' OR NEW.kind = '{UNKEPT}' AND {}) AND instr(NEW.tbl, '{}') BEGIN\n",
            Helper::WithdrawsRows.of(table),
            rechecks::is_open(),
            token_of(table),
        );
        let keys = self.key_and_twin();
        let mut add = |selector: Selector, condition: &str| {
            let token = selector.token();
            // The first value finds the rows, and the view compares the others.
            let (is_listed, rest) = match selector {
                Selector::WithValue { .. } => {
                    (format!("instr(NEW.tbl, '{token}') = 1"), "NEW.through, NEW.tbl, NEW.pk")
                }
                _ => (format!("instr(NEW.tbl, '{token}')"), "NEW.through, NULL, NULL"),
            };
            sql += &self.withdraw_where(&keys, rest, &format!("{is_listed} AND {condition}"));
        };
        add(Selector::All { table }, "1");
        for column in self.comparable() {
            let (held, wanted) =
                (format!("it.{}", quote(column)), "cloudsync_pk_decode(NEW.pk, 1)");
            let [held, wanted] = [&held, wanted].map(|value| self.normal_form(column, value));
            add(Selector::WithValue { table, column }, &format!("{held} IS {wanted}"));
            if self.table.key_columns().all(|part| part.name != column) {
                add(
                    Selector::Lacking { table, column },
                    &format!("{held} IS NULL AND {}", self.has_no_clock(column)),
                );
            }
        }
        // The server may have dropped the device's own deletes, and sends again those that it has kept.
        sql + &format!(
            "  DELETE FROM {} WHERE NEW.kind = '{WITHDRAWALS}' AND instr(NEW.tbl, '{}') AND site_id = 0 AND col_name = '{SENTINEL}'
    AND col_version % 2 = 0 AND ({OWN_POSITION} > NEW.mark OR db_version > {SENT}) IS NOT TRUE;
END;\n",
            clocks_of(table),
            Selector::All { table }.token(),
        )
    }

    fn comparable(&self) -> impl Iterator<Item = &str> {
        let columns = self.table.columns.iter();
        columns.filter(|it| matches!(&*it.class, "integer" | "text" | "blob")).map(|it| &*it.name)
    }

    fn normal_form(&self, column: &str, value: &str) -> String {
        match self.uuids.contains(&column) {
            true => {
                format!("lower(replace(replace(replace({value}, '-', ''), '{{', ''), '}}', ''))")
            }
            false => value.to_owned(),
        }
    }

    /// A branch of a CASE. The place of the column's selector tells which of the values is its own.
    fn differs_in(&self, column: &str) -> String {
        let token = Selector::WithValue { table: &self.table.name, column }.token();
        let place = format!("instr((SELECT NEW.selectors), '{token}')");
        let wanted =
            format!("cloudsync_pk_decode((SELECT NEW.wanted), {place} / {} + 1)", Selector::WIDTH);
        let [held, wanted] =
            [format!("it.{}", quote(column)), wanted].map(|it| self.normal_form(column, &it));
        format!(
            "\n    WHEN CASE WHEN {place} THEN {held} IS NOT {wanted} COLLATE BINARY END THEN 1"
        )
    }

    /// A migration gives a new column a clock of the device's own, at version 0.
    fn has_no_clock(&self, column: &str) -> String {
        format!(
            "NOT EXISTS (SELECT 1 FROM {}\n      WHERE pk IN ({}) AND col_name = {} COLLATE NOCASE AND (col_version, site_id) <> (0, 0))",
            clocks_of(&self.table.name),
            self.key_and_twin(),
            literal::text(column),
        )
    }
}
