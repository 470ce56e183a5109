//! The triggers by which a device takes in [packs](cloudsync_wire::pack) of rows.
//!
//! The rows that it lacks go in with one statement, and their clocks with another. A row that it has is
//! merged change by change, under the rules that the device itself applies.
//!
//! A pack that fails is passed over without a word. So storing its clock, which cannot fail, leaves a greeting
//! that asks for the table again without packs. The last step of unpacking takes that back.

use cloudsync_pg::lookup::quote;
use cloudsync_wire::SENTINEL;
use cloudsync_wire::pack::{Field, MAX_ROWS};

use super::{
    CLOCK_COLUMNS, Helper, RESEND_VERSION, SENT, clocks_of, has_key, literal, newest_version,
    set_if, setting,
};
use crate::catalog::TableDefinition;
use crate::device::greeting::Greeting;
use crate::device::notice::{PACK, PackedColumns, TABLE};

/// Holds a pack's rows while it is unpacked.
const ROWS: &str = "cloudsync_packed_rows";
/// The places in a pack's lists.
const PLACES: &str = "cloudsync_pack_places";
/// The setting that keeps [`RESEND_VERSION`] as it was before the pack.
const EARLIER: &str = "resend_dbversion_before_pack";
const FAIL: &str = "SELECT RAISE(ABORT, 'a row of the pack has been left out')";

fn key_of_greeting(table: &str) -> String {
    let blob = literal::blob(Greeting::FailedPack.blob());
    format!("cloudsync_pk_encode({blob}, {table})")
}

/// A small clock takes the place of the pack's, since the device's version must not fall. So the pack's rows
/// are stored only once, and a pack that comes again takes effect again.
pub(super) fn common_part() -> String {
    let clocks = format!("{TABLE}_cloudsync");
    let places = Vec::from_iter((1..=MAX_ROWS + 1).map(|place| format!("({place})"))).join(",");
    let greeting = key_of_greeting("cloudsync_pk_decode(NEW.pk, 3)");
    format!(
        "CREATE TABLE IF NOT EXISTS {ROWS} (row, pk, life, site, versions, sites, held, is_new);
CREATE VIEW IF NOT EXISTS {PLACES} (place) AS VALUES {places};
CREATE TRIGGER IF NOT EXISTS \"{TABLE} expects a pack\" AFTER INSERT ON {clocks}
WHEN NEW.site_id <> 0 AND cloudsync_pk_decode(NEW.pk, 2) = '{PACK}' BEGIN
  DELETE FROM {clocks} WHERE pk = {greeting} AND db_version <= {SENT};
  INSERT INTO {clocks} ({CLOCK_COLUMNS}) VALUES ({greeting}, '{SENTINEL}', 2, NEW.db_version, 0, cloudsync_pk_decode(NEW.pk, 5))
    ON CONFLICT DO NOTHING;
  {}
  {}
  INSERT INTO {clocks} ({CLOCK_COLUMNS})
    VALUES (cloudsync_pk_encode(0, 'unpacked', '', x'00', 0, 0, '', ''), '{SENTINEL}', 1, NEW.db_version, NEW.site_id, 0)
    ON CONFLICT DO UPDATE SET db_version = excluded.db_version;
  DELETE FROM {clocks} WHERE pk = NEW.pk;
END;
CREATE TRIGGER IF NOT EXISTS \"{TABLE} keeps no pack\" AFTER INSERT ON {TABLE} WHEN NEW.kind = '{PACK}' BEGIN
  DELETE FROM {TABLE} WHERE position = 0;
END;\n",
        set_if(EARLIER, &setting(RESEND_VERSION), "1"),
        set_if(RESEND_VERSION, "NEW.db_version", "1"),
    )
}

struct Script<'a> {
    table: &'a TableDefinition,
    columns: PackedColumns,
    name: String,
    clocks: String,
    key_columns: String,
    /// Inserting a change here merges it.
    view: String,
}

pub(super) fn triggers(table: &TableDefinition) -> String {
    let Some(columns) = PackedColumns::of(table) else { return String::new() };
    let script = Script {
        table,
        columns,
        name: quote(&table.name),
        clocks: clocks_of(&table.name),
        key_columns: Vec::from_iter(table.key_columns().map(|it| quote(&it.name))).join(", "),
        view: Helper::MergingView.of(&table.name),
    };
    script.merging_view() + &script.unpacking()
}

fn field(field: Field) -> String {
    format!("cloudsync_pk_decode(row, {})", field as usize)
}

/// The device's number for the site at that place in the pack's list.
fn site_at(place: &str) -> String {
    format!(
        "(SELECT rowid FROM cloudsync_site_id WHERE site_id = cloudsync_pk_decode(cloudsync_pk_decode(NEW.pk, 1), {place}))"
    )
}

impl Script<'_> {
    fn key_parts(&self, key: &str) -> String {
        let parts =
            (1..=self.table.key.len()).map(|part| format!("cloudsync_pk_decode({key}, {part})"));
        Vec::from_iter(parts).join(", ")
    }

    /// A query for the pack's changes to the columns of the rows that meet the condition.
    fn cells_where(&self, condition: &str, with_values: bool) -> String {
        let named = |(name, place): (&String, usize)| format!("({}, {place})", literal::text(name));
        let mut columns = Vec::from_iter(self.columns.names.iter().zip(1..).map(named));
        if columns.is_empty() {
            columns.push("(NULL, NULL)".to_owned());
        }
        let value =
            format!("cloudsync_pk_decode(row, column2 + {})", Field::FirstValue as usize - 1);
        format!(
            "SELECT pk, column1, CASE WHEN versions IS NULL THEN 1 ELSE cloudsync_pk_decode(versions, column2) END AS version, {},
      CASE WHEN sites IS NULL THEN site ELSE {} END, 0
    FROM {ROWS} CROSS JOIN (VALUES {}) WHERE {condition} AND column1 NOT NULL AND version NOT NULL",
            if with_values { value } else { newest_version() },
            site_at("cloudsync_pk_decode(sites, column2)"),
            columns.join(", "),
        )
    }

    /// The statement that inserts the notice ignores conflicts, and so would these. They count instead.
    fn unpacking(&self) -> String {
        let Self { name, clocks, view, key_columns, .. } = self;
        let names = &self.columns.names;
        let columns = String::from_iter(names.iter().map(|it| format!(", {}", quote(it))));
        let values = (Field::FirstValue as usize..).take(names.len());
        let values =
            String::from_iter(values.map(|place| format!(", cloudsync_pk_decode(row, {place})")));
        let newest = newest_version();
        format!(
            "CREATE TRIGGER {} AFTER INSERT ON {TABLE}
WHEN NEW.kind = '{PACK}' AND NEW.tbl = {} AND NEW.message = {} BEGIN
  INSERT INTO cloudsync_site_id (site_id) SELECT cloudsync_pk_decode(sites, place)
    FROM (SELECT cloudsync_pk_decode(NEW.pk, 1) AS sites), {PLACES} WHERE place <= unicode(substr(sites, 1, 1))
    ON CONFLICT DO NOTHING;
  INSERT INTO {ROWS} SELECT row, its_pk, {life}, {site}, {versions}, {sites}, held,
      held IS NULL AND NOT EXISTS (SELECT 1 FROM {name} AS it WHERE {has_key})
    FROM (SELECT row, its_pk, (SELECT max(CASE col_name WHEN '{SENTINEL}' THEN col_version ELSE 1 END) FROM {clocks} WHERE pk = its_pk) AS held
      FROM (SELECT row, {key} AS its_pk
        FROM (SELECT cloudsync_pk_decode(NEW.pk, place + 1) AS row FROM {PLACES} WHERE place <= NEW.through LIMIT -1 OFFSET 0)
      LIMIT -1 OFFSET 0) LIMIT -1 OFFSET 0) AS \"cloudsync row\";
  INSERT INTO {name} ({key_columns}{columns}) SELECT {key_parts}{values} FROM {ROWS} WHERE is_new;
  {FAIL} WHERE changes() <> (SELECT count(*) FROM {ROWS} WHERE is_new);
  INSERT INTO {clocks} ({CLOCK_COLUMNS}) SELECT pk, '{SENTINEL}', life, {newest}, site, 0 FROM {ROWS} WHERE is_new AND life;
  INSERT INTO {clocks} ({CLOCK_COLUMNS}) {new_cells};
  UPDATE {clocks} SET col_version = 0, db_version = {newest}
    WHERE col_name <> '{SENTINEL}' AND pk IN (SELECT pk FROM {ROWS} WHERE life > held);
  INSERT INTO {view} SELECT pk, '{SENTINEL}', life, NULL, site, 0 FROM {ROWS} WHERE NOT is_new AND life > coalesce(held, 0);
  INSERT INTO {view} {other_cells};
  DELETE FROM {ROWS};
  DELETE FROM {TABLE}_cloudsync WHERE pk = {} AND (db_version, seq) = ({newest}, NEW.mark);
  {}
END;\n",
            Helper::UnpacksRows.of(&self.table.name),
            literal::text(&self.table.name),
            literal::text(&self.columns.as_json),
            key_of_greeting("NEW.tbl"),
            set_if(RESEND_VERSION, &setting(EARLIER), "1"),
            key = field(Field::Key),
            life = field(Field::Life),
            site = site_at(&field(Field::Site)),
            versions = field(Field::Versions),
            sites = field(Field::Sites),
            has_key = has_key(self.table, "\"cloudsync row\".its_pk"),
            key_parts = self.key_parts("pk"),
            new_cells = self.cells_where("is_new", false),
            other_cells = self.cells_where("NOT is_new AND max(life, 1) >= coalesce(held, 0)", true),
        )
    }

    /// The higher version wins, and then the greater value. Values of two classes compare by their classes.
    fn merging_view(&self) -> String {
        let Self { table, name, clocks, view, key_columns, .. } = self;
        // In a subquery, NEW is the change even if the table is called that too.
        let (key_parts, is_the_row) = (self.key_parts("NEW.pk"), has_key(table, "(SELECT NEW.pk)"));
        let (mut cases, mut writes) = (String::new(), String::new());
        for column in &self.columns.names {
            let (label, column) = (literal::text(column), quote(column));
            cases += &format!(" WHEN {label} THEN it.{column}");
            writes += &format!(
                "  INSERT INTO {name} ({key_columns}, {column}) SELECT {key_parts}, NEW.value WHERE NEW.col = {label}
    ON CONFLICT ({key_columns}) DO UPDATE SET {column} = excluded.{column};
  {FAIL} WHERE NEW.col = {label} AND changes() = 0;\n"
            );
        }
        let rank = |value| format!("(instr('nbtri', substr(typeof({value}), 1, 1)), {value})");
        format!(
            "CREATE VIEW {view} (pk, col, version, value, site, seq) AS SELECT NULL, NULL, NULL, NULL, NULL, NULL WHERE 0;
CREATE TRIGGER {} INSTEAD OF INSERT ON {view}
WHEN coalesce((SELECT CASE WHEN col_version <> NEW.version THEN col_version < NEW.version
    ELSE (SELECT ({} > {}) IS TRUE
      FROM (SELECT CASE (SELECT NEW.col) WHEN NULL THEN NULL{cases} END COLLATE BINARY AS held FROM {name} AS it WHERE {is_the_row})) END
  FROM {clocks} WHERE pk = NEW.pk AND col_name = NEW.col), 1) BEGIN
  INSERT INTO {name} ({key_columns}) SELECT {key_parts} WHERE NEW.col = '{SENTINEL}' ON CONFLICT ({key_columns}) DO NOTHING;
{writes}  {FAIL} WHERE NOT EXISTS (SELECT 1 FROM {name} AS it WHERE {is_the_row});
  INSERT INTO {clocks} ({CLOCK_COLUMNS}) VALUES (NEW.pk, NEW.col, NEW.version, {}, NEW.site, NEW.seq)
    ON CONFLICT DO UPDATE SET (col_version, db_version, site_id, seq) = (excluded.col_version, excluded.db_version, excluded.site_id, excluded.seq);
END;\n",
            Helper::MergesChanges.of(&table.name),
            rank("NEW.value"),
            rank("held"),
            newest_version(),
        )
    }
}
