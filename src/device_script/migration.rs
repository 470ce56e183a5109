//! The script that takes a device from an earlier schema to the present one.
//!
//! A table that has changed is made anew, as the set-up script would make it, and gets its rows and
//! clocks back from copies. SQLite's ALTER TABLE cannot put a column in the middle or give it our
//! defaults. And the device's own `cloudsync_commit_alter` would forget a renamed column's clocks, and
//! upload whatever a new column holds as the device's writes.

use cloudsync_error::{Error, Result};
use cloudsync_pg::lookup::quote;
use cloudsync_wire::{BLOCK_SEPARATOR, SENTINEL};

use super::notices::create_table_of_refused;
use super::{
    CLOCK_COLUMNS, HAS_BLOCKS, Helper, OWN_POSITION, SENT, blocks_of, clocks_of, create_blocks_of,
    greeting, literal, pending, respelling, setup, stale_connections,
};
use crate::catalog::{
    Algorithm, Catalog, ColumnDefinition, Generation, KEPT_LIST, PENDING_LIST, REFUSED_TABLE,
    Schema, TableDefinition,
};

/// Holds the device's next version, which removing clocks could otherwise lower. If no other table stays, it is
/// synced while the script runs, since a device that cleans up its last table forgets its site id.
const SCRATCH: &str = "cloudsync_migration";

pub fn script(from_hash: u64) -> Result<String> {
    let catalog = &*setup::lock_tables()?;
    let cannot = |reason: String, hint| {
        let hash = from_hash.cast_signed();
        Error::wrong_state(format!("there is no migration from schema hash {hash}: {reason}"), hint)
    };
    let from = catalog.describe(from_hash).map_err(|reason| {
        cannot(reason, "Pass a hash of the view cloudsync_schemas, or set the device up anew.")
    })?;
    let Some(first_table) = catalog.synced().next() else {
        return Err(cannot("no table is synced".into(), "Call cloudsync_init first."));
    };

    let generation = from.generation;
    let notices = catalog.notices_table();
    let device = Device {
        has_notices: catalog.has_table_of_notices(from_hash),
        is_from_script: catalog.own_hash_behind(from_hash).is_some(),
    };
    let held = catalog.all_tables().filter(|table| table.id != notices.id).filter_map(|table| {
        Some(DeviceTable { table, old_name: table.name_in(generation)?, generation })
    });
    let (kept, changed): (Vec<_>, Vec<_>) = held.partition(|it| it.can_stay(device));
    let remade: Vec<_> = changed.iter().filter(|it| it.table.is_in_schema()).collect();
    if let Some(DeviceTable { old_name, .. }) = remade.iter().find(|it| it.has_other_key_class()) {
        let reason = format!("the key of table \"{old_name}\" has changed its class");
        return Err(cannot(reason, "Let the device upload its changes, and then set it up anew."));
    }

    let mut sql = check_device(catalog, from, &changed);
    sql += &format!(
        "SAVEPOINT {SCRATCH};
CREATE TABLE {SCRATCH} (id TEXT NOT NULL PRIMARY KEY);
CREATE TABLE {SCRATCH}_version AS SELECT cloudsync_db_version_next() AS version,
  EXISTS (SELECT 1 FROM sqlite_master WHERE name = '{}') AS had_notices;\n",
        notices.name
    );
    // One hash stands for the devices with notices and for those without.
    if catalog.sets_up_notices() {
        sql += &setup::create_table(notices, None)?.replacen("TABLE", "TABLE IF NOT EXISTS", 1);
        sql += &setup::call_init(notices);
    }
    // A device that syncs all the tables it can has no room for one more.
    let syncs_scratch = kept.is_empty() && !catalog.sets_up_notices();
    if syncs_scratch {
        sql += &format!("SELECT cloudsync_init('{SCRATCH}');\n");
    }
    if !catalog.sets_up_notices() && catalog.table_named(notices.name.as_bytes()).is_none() {
        sql += &remove_table(&notices.name);
    }
    if catalog.table_named(REFUSED_TABLE.as_bytes()).is_none() {
        sql += &create_table_of_refused();
        sql.extend(changed.iter().map(DeviceTable::keep_what_is_dropped));
    }
    sql.extend(kept.iter().chain(&changed).map(|it| Helper::drop_all_of(it.old_name)));
    sql.extend(remade.iter().map(|it| it.copy_out()));
    sql.extend(changed.iter().map(|it| remove_table(it.old_name)));
    let is_made = |table: &TableDefinition| {
        table.id != notices.id && kept.iter().all(|it| it.table.id != table.id)
    };
    sql += &setup::create_tables(catalog, is_made)?;
    // A connection fails by itself on a table whose name it does not know.
    let may_be_stale = |table: &TableDefinition| {
        is_made(table) && changed.iter().any(|it| it.old_name.eq_ignore_ascii_case(&table.name))
    };
    sql.extend(
        catalog.synced().filter(|it| may_be_stale(it)).map(|it| stale_connections::guards(it)),
    );
    sql += &setup::start_syncing(catalog, is_made);
    sql.extend(remade.iter().map(|it| it.copy_back()));
    sql += &pending::common_part();
    sql += &rename_pending(kept.iter().chain(remade.iter().copied()));
    for held in kept.iter().chain(remade.iter().copied()) {
        sql += &respelling::statements(held.table)?;
    }
    sql += &setup::helpers(catalog);
    if catalog.sets_up_notices() {
        sql += &rename_kept(kept.iter().chain(remade.iter().copied()));
    }
    if syncs_scratch {
        sql += &format!("SELECT cloudsync_cleanup('{SCRATCH}');\n");
    }
    sql += &format!("DROP TABLE {SCRATCH};\n");
    sql += &accept_only_the_present_schema(catalog);

    let version = format!("(SELECT version FROM {SCRATCH}_version)");
    sql += &greeting::hello(catalog, first_table, &version);
    for table in catalog.synced().filter(|it| it.has_gained_between(generation, Schema::PRESENT)) {
        sql += &greeting::catch_up(table, &version, "1");
    }
    if catalog.sets_up_notices() {
        sql += &greeting::catch_up(
            notices,
            &version,
            &format!("(SELECT NOT had_notices FROM {SCRATCH}_version)"),
        );
    }
    Ok(sql + &format!("DROP TABLE {SCRATCH}_version;\nRELEASE {SCRATCH};\n"))
}

/// Fails before anything is changed if the script is not for this device, or if dropping a table would
/// cascade. Outside a trigger, only a constraint's name can carry a message.
fn check_device(catalog: &Catalog, from: Schema, changed: &[DeviceTable]) -> String {
    // Devices know one schema under several hashes.
    let is_the_same = |&hash: &u64| {
        catalog.describe(hash).is_ok()
            && catalog.generation_of(hash) == catalog.generation_of(from.hash)
    };
    let hashes = catalog.hashes().into_iter().filter(is_the_same);
    let hashes = list(hashes.map(|hash| hash.cast_signed().to_string()));
    let dropped = list(changed.iter().map(|it| literal::text(it.old_name)));
    let hash = from.hash.cast_signed();
    format!(
        "DROP TABLE IF EXISTS temp.{SCRATCH}_checks;
CREATE TEMP TABLE {SCRATCH}_checks (
  is_meant CONSTRAINT \"this script is for a device with schema hash {hash}\" CHECK (is_meant),
  cascades CONSTRAINT \"run this script with PRAGMA foreign_keys = off\" CHECK (NOT cascades));
INSERT INTO {SCRATCH}_checks SELECT
  (SELECT hash FROM cloudsync_schema_versions ORDER BY seq DESC LIMIT 1) IN ({hashes}),
  EXISTS (SELECT 1 FROM pragma_foreign_keys, sqlite_master AS child, pragma_foreign_key_list(child.name) AS reference
    WHERE foreign_keys AND child.type = 'table' AND reference.\"table\" COLLATE NOCASE IN ({dropped}));
DROP TABLE {SCRATCH}_checks;\n"
    )
}

/// Until the server has heard of the new hash it may still send the old one, whose names the device
/// would skip or misread. It must refuse that, so that its checkpoint stays.
fn accept_only_the_present_schema(catalog: &Catalog) -> String {
    let own_hash = catalog.setup_hash().cast_signed();
    format!("DELETE FROM cloudsync_schema_versions WHERE hash <> {own_hash};\n")
        + &setup::accept_servers_hash(catalog)
}

/// Takes the pending rows along to their tables' new names, and forgets those of the other tables.
fn rename_pending<'a>(tables: impl Iterator<Item = &'a DeviceTable<'a>>) -> String {
    let cases = renaming_cases(tables);
    format!(
        "CREATE TABLE {SCRATCH}_pending AS
  SELECT CASE tbl WHEN NULL THEN NULL{cases} END AS tbl, pk, col FROM {PENDING_LIST};
DELETE FROM {PENDING_LIST};
INSERT INTO {PENDING_LIST} (tbl, pk, col) SELECT * FROM {SCRATCH}_pending WHERE tbl NOT NULL;
DROP TABLE {SCRATCH}_pending;\n"
    )
}

/// The same for the rows that a recheck has kept so far.
fn rename_kept<'a>(tables: impl Iterator<Item = &'a DeviceTable<'a>>) -> String {
    let cases = renaming_cases(tables);
    format!(
        "CREATE TABLE {SCRATCH}_kept AS SELECT recheck, CASE tbl WHEN '' THEN ''{cases} END AS tbl, pk FROM {KEPT_LIST};
DELETE FROM {KEPT_LIST};
INSERT INTO {KEPT_LIST} SELECT * FROM {SCRATCH}_kept WHERE tbl NOT NULL;
DROP TABLE {SCRATCH}_kept;\n"
    )
}

fn renaming_cases<'a>(tables: impl Iterator<Item = &'a DeviceTable<'a>>) -> String {
    let case = |held: &DeviceTable| {
        format!(" WHEN {} THEN {}", literal::text(held.old_name), literal::text(&held.table.name))
    };
    tables.map(case).collect()
}

fn remove_table(name: &str) -> String {
    let (literal, table, blocks) = (literal::text(name), quote(name), blocks_of(name));
    format!(
        "SELECT cloudsync_cleanup({literal});\nDROP TABLE IF EXISTS {table};\nDROP TABLE IF EXISTS {blocks};\n"
    )
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

/// A device keeps its clocks under names with A to Z in lower case.
fn clock_name(column: &str) -> String {
    literal::text(&column.to_ascii_lowercase())
}

/// What the hash that a script is made for shows. The database's own hash shows neither, though a device
/// that it stands for may have both.
#[derive(Clone, Copy)]
struct Device {
    has_notices: bool,
    is_from_script: bool,
}

/// A table that the device has before the script runs.
struct DeviceTable<'a> {
    table: &'a TableDefinition,
    old_name: &'a str,
    generation: Generation,
}

impl DeviceTable<'_> {
    fn can_stay(&self, device: Device) -> bool {
        let Self { table, generation, .. } = *self;
        let is_same = |id| table.column_in(id, generation) == table.column_in(id, Schema::PRESENT);
        let has_its_type = |column: &ColumnDefinition| {
            table.class_in_script(column) == column.class
                || device.is_from_script
                    && column.wide_since.is_some_and(|since| since <= generation)
        };
        // Earlier scripts for devices without notices left a grow-only table to the device's own triggers.
        let has_our_guards = device.is_from_script || device.has_notices;
        table.name_in(Schema::PRESENT) == Some(self.old_name)
            && (1..=table.last_column_id).all(is_same)
            && table.columns.iter().all(has_its_type)
            && (table.algorithm == Algorithm::Cls || has_our_guards)
    }

    /// Its clocks are then stored under keys in another encoding.
    fn has_other_key_class(&self) -> bool {
        self.table.key_columns().any(|part| {
            self.table.column_in(part.id, self.generation).is_some_and(|it| it.class != part.class)
        })
    }

    fn old_name_of(&self, column: &ColumnDefinition) -> Option<&str> {
        self.table.column_in(column.id, self.generation).map(|past| past.name)
    }

    fn copy_of(&self, part: &str) -> String {
        format!("{SCRATCH}_{part}_{}", self.table.id)
    }

    /// The copy of the rows has the present columns, with NULL in the new ones.
    fn copy_out(&self) -> String {
        let value = |column| self.old_name_of(column).map_or("NULL".to_owned(), quote);
        let values = list(self.table.columns.iter().map(value));
        let copy = |part, columns: &str, from: String| {
            format!("CREATE TABLE {} AS SELECT {columns} FROM {from};\n", self.copy_of(part))
        };
        let mut sql = copy("rows", &values, quote(self.old_name));
        sql += &copy("clocks", CLOCK_COLUMNS, clocks_of(self.old_name));
        if self.table.has_blocks() {
            sql += &create_blocks_of(self.old_name);
            sql += &copy("blocks", "*", blocks_of(self.old_name));
        }
        sql
    }

    /// Reports as refused what the user has typed into columns that the device is about to lose, and has
    /// not uploaded.
    fn keep_what_is_dropped(&self) -> String {
        let Self { table, old_name, generation } = *self;
        let is_dropped = |&id: &_| !table.is_in_schema() || table.column(id).is_none();
        let past = |id| table.column_in(id, generation).map(|it| it.name);
        let key =
            list(table.key.iter().filter_map(|&id| past(id)).map(|it| format!("it.{}", quote(it))));
        let keep = |column: &str| {
            format!(
                "INSERT INTO {REFUSED_TABLE} SELECT {}, cloudsync_pk_encode({key}), '42703', 'this column is no longer synced', {}, it.{}
  FROM {} AS it WHERE it.{2} NOT NULL AND EXISTS (SELECT 1 FROM {} AS clock WHERE clock.pk = cloudsync_pk_encode({key})
    AND {} = substr(lower(clock.col_name), 1, instr(clock.col_name || char({BLOCK_SEPARATOR}), char({BLOCK_SEPARATOR})) - 1)
    AND clock.site_id = 0 AND clock.db_version > coalesce({SENT}, 0));\n",
                literal::text(old_name),
                literal::text(column),
                quote(column),
                quote(old_name),
                clocks_of(old_name),
                clock_name(column),
            )
        };
        (1..=table.last_column_id).filter(is_dropped).filter_map(past).map(keep).collect()
    }

    fn copy_back(&self) -> String {
        let name = &self.table.name;
        let columns = list(self.table.columns.iter().map(|column| quote(&column.name)));
        let [rows, clocks, blocks] = ["rows", "clocks", "blocks"].map(|part| self.copy_of(part));
        let new_name = self.new_clock_name();
        let mut sql = format!(
            "SELECT cloudsync_disable({literal});
INSERT INTO {} ({columns}) SELECT * FROM {rows};
SELECT cloudsync_enable({literal});
INSERT INTO {} ({CLOCK_COLUMNS})
  SELECT pk, {new_name} AS new_name, col_version, db_version, site_id, seq
  FROM {clocks} WHERE new_name NOT NULL;\n",
            quote(name),
            clocks_of(name),
            literal = literal::text(name),
        );
        for column in self.table.other_columns() {
            if self.old_name_of(column).is_none() {
                let is_whole =
                    if column.is_block { format!("NOT {HAS_BLOCKS}") } else { "1".into() };
                sql += &self.add_clock_to_each_row(&clock_name(&column.name), 0, &is_whole);
            }
        }
        if self.table.other_columns().next().is_none() {
            sql += &self.add_clock_to_each_row(&literal::text(SENTINEL), 1, "1");
        }
        if self.table.has_blocks() {
            sql += &create_blocks_of(name);
            sql += &format!(
                "INSERT INTO {} (pk, col_name, col_value)
  SELECT pk, {new_name} AS new_name, col_value FROM {blocks} WHERE new_name NOT NULL;
DROP TABLE {blocks};\n",
                blocks_of(name)
            );
        }
        sql + &format!("DROP TABLE {rows};\nDROP TABLE {clocks};\n")
    }

    /// SQL for what a clock's `col_name` becomes, which is NULL if its column has gone. A block's name is
    /// its column's, a separator and its position.
    fn new_clock_name(&self) -> String {
        let separator =
            format!("instr(col_name || char({BLOCK_SEPARATOR}), char({BLOCK_SEPARATOR}))");
        let mut cases = format!("WHEN '{SENTINEL}' THEN '{SENTINEL}'");
        for column in self.table.other_columns() {
            if let Some(old_name) = self.old_name_of(column) {
                cases +=
                    &format!(" WHEN {} THEN {}", clock_name(old_name), clock_name(&column.name));
            }
        }
        format!(
            "CASE substr(col_name, 1, {separator} - 1) COLLATE NOCASE {cases} END\n    || substr(col_name, {separator})"
        )
    }

    /// Without a clock, the device's next `cloudsync_init` would record a column's NULL as a write. At
    /// version 0 it loses to any value.
    ///
    /// For a row that only this device has written, the clock stands beside the row's first, so that it is
    /// uploaded if the insert has yet to be. The server would otherwise wait for the rest of that row.
    fn add_clock_to_each_row(&self, name: &str, version: i64, condition: &str) -> String {
        format!(
            "INSERT OR IGNORE INTO {} ({CLOCK_COLUMNS})
  SELECT pk, {name}, {version}, first >> 30, 0, first & ((1 << 30) - 1) FROM (
    SELECT pk, CASE max(site_id) WHEN 0 THEN coalesce(min(nullif({OWN_POSITION}, 0)), 0) ELSE 0 END AS first FROM {}
    GROUP BY pk HAVING NOT max(col_name = '{SENTINEL}' AND col_version % 2 = 0))
  WHERE {condition};\n",
            clocks_of(&self.table.name),
            self.copy_of("clocks"),
        )
    }
}
