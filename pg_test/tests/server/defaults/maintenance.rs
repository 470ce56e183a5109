//! Maintenance that changes no value beats no edit that a device has yet to send.

use cloudsync_pg_test::Phone;
use cloudsync_pg_test::fixtures::NOTHING;
use cloudsync_pg_test::fixtures::plain_app::{app, assert_all_have};

const ROWS: &str = "SELECT id, v FROM t ORDER BY id";
const COLUMNS: &str = "(id text PRIMARY KEY, v text, kind text)";
const FILL: &str = "INSERT INTO t (id, v) VALUES ('deleted', 'z'), ('edited', 'z'), ('kept', 'z')";

/// Runs the maintenance while a phone is offline, and returns how many changes that has logged.
#[track_caller]
fn assert_spares_edits(schema: &str, maintenance: &str) -> i64 {
    let (_, mut owner, mut alice, mut bob) = app(&format!("{schema}; {FILL}"));
    alice.write(
        "UPDATE t SET v = 'offline' WHERE id = 'edited'; DELETE FROM t WHERE id = 'deleted'",
    );
    let before = owner.db_version();
    let logged = owner
        .run(maintenance)
        .int(&format!("SELECT count(*) FROM cloudsync_changes_select({before})"));
    assert_all_have([&mut bob, &mut alice], ROWS, &["edited|offline", "kept|z"]);
    owner.run("UPDATE t SET v = 'later' WHERE id = 'kept'");
    assert_all_have([&mut alice, &mut bob], ROWS, &["edited|offline", "kept|later"]);
    logged
}

#[test]
fn rows_are_taken_out_and_put_back() {
    let table = format!("CREATE TABLE t {COLUMNS}");
    let copy = "CREATE TEMP TABLE copy AS TABLE t";
    for maintenance in [
        format!("{copy}; DELETE FROM t; INSERT INTO t TABLE copy"),
        format!("{copy}; TRUNCATE t; INSERT INTO t TABLE copy"),
        format!(
            "{copy}; TRUNCATE t; INSERT INTO t TABLE copy; DELETE FROM t; INSERT INTO t TABLE copy"
        ),
        format!(
            "BEGIN; {copy}; DELETE FROM t; SAVEPOINT s; INSERT INTO t TABLE copy; ROLLBACK TO s; INSERT INTO t TABLE copy; COMMIT"
        ),
        "WITH moved AS (DELETE FROM t RETURNING *) INSERT INTO t TABLE moved".to_owned(),
    ] {
        assert_eq!(assert_spares_edits(&table, &maintenance), 0, "{maintenance}");
    }
}

#[test]
fn rows_move_out_of_the_default_partition() {
    let table = format!(
        "CREATE TABLE t {COLUMNS} PARTITION BY RANGE (id); CREATE TABLE rest PARTITION OF t DEFAULT"
    );
    let bounds = "FOR VALUES FROM ('a') TO ('z')";
    for maintenance in [
        format!(
            "CREATE TEMP TABLE moved (LIKE t); WITH taken AS (DELETE FROM rest RETURNING *) INSERT INTO moved TABLE taken;
             CREATE TABLE part PARTITION OF t {bounds}; INSERT INTO part TABLE moved"
        ),
        format!(
            "CREATE TABLE part (LIKE t); WITH taken AS (DELETE FROM rest RETURNING *) INSERT INTO part TABLE taken;
             ALTER TABLE t ATTACH PARTITION part {bounds}"
        ),
        format!(
            "ALTER TABLE t DETACH PARTITION rest; CREATE TABLE part PARTITION OF t {bounds};
             INSERT INTO t TABLE rest; TRUNCATE rest; ALTER TABLE t ATTACH PARTITION rest DEFAULT"
        ),
    ] {
        assert_eq!(assert_spares_edits(&table, &maintenance), 0, "{maintenance}");
    }
}

#[test]
fn a_row_that_comes_back_changed_or_in_another_transaction_is_a_new_one() {
    let (_, mut owner, mut alice, mut bob) = app(&format!("CREATE TABLE t {COLUMNS}; {FILL}"));
    owner.run("DELETE FROM t WHERE id = 'deleted'").run("INSERT INTO t VALUES ('deleted', 'z')");
    owner.run("DELETE FROM t WHERE id = 'edited'; INSERT INTO t VALUES ('edited', 'other')");
    owner.run("UPDATE t SET v = 'own' WHERE id = 'kept'; DELETE FROM t WHERE id = 'kept'; INSERT INTO t VALUES ('kept', 'own')");
    assert_eq!(owner.rows("SELECT DISTINCT cl FROM cloudsync_changes"), ["3"]);
    assert_all_have([&mut alice, &mut bob], ROWS, &["deleted|z", "edited|other", "kept|own"]);
}

#[test]
fn a_column_gets_another_type() {
    let table = "CREATE TYPE more AS ENUM ('offline', 'later', 'z', 'unused'); CREATE TYPE fewer AS ENUM ('offline', 'later', 'z');
                 CREATE TABLE t (id text PRIMARY KEY, v more)";
    assert_eq!(
        assert_spares_edits(table, "ALTER TABLE t ALTER v TYPE fewer USING v::text::fewer"),
        0
    );
    assert_spares_edits(
        table,
        "ALTER TABLE t ALTER v TYPE fewer USING replace(v::text, 'unused', 'z')::fewer",
    );
    assert_spares_edits(
        table,
        "ALTER TABLE t ALTER v TYPE text; ALTER TABLE t ALTER v TYPE more USING v::more",
    );
}

#[test]
fn a_copy_takes_its_tables_place() {
    let table = format!("CREATE TABLE t {COLUMNS}");
    let copy = "CREATE TABLE copy (LIKE t INCLUDING ALL); INSERT INTO copy TABLE t";
    for maintenance in [
        format!("{copy}; DROP TABLE t; ALTER TABLE copy RENAME TO t"),
        format!("DO $$ BEGIN {copy}; DROP TABLE t; ALTER TABLE copy RENAME TO t; END $$"),
        format!("{copy}; ALTER TABLE t RENAME TO old; ALTER TABLE copy RENAME TO t; DROP TABLE old"),
        format!("{copy}; DROP TABLE t; ALTER TABLE copy RENAME TO t; SELECT cloudsync_init('t')"),
        format!("{copy}; DROP TABLE t; {table}; INSERT INTO t TABLE copy; SELECT cloudsync_init('t')"),
        "CREATE TABLE copy AS SELECT v, id FROM t; DROP TABLE t; ALTER TABLE copy RENAME TO t; ALTER TABLE t ADD PRIMARY KEY (id)".to_owned(),
    ] {
        assert_eq!(assert_spares_edits(&table, &maintenance), 0, "{maintenance}");
    }
}

#[test]
fn what_a_copy_has_changed_is_sent_and_a_column_that_stays_on_the_server_stays_there() {
    let (_, mut owner, mut alice, mut bob) = app(&format!(
        "CREATE TABLE t {COLUMNS}; ALTER TABLE t ADD secret text DEFAULT 'secret'; {FILL};
         SELECT cloudsync_init('t'), cloudsync_set_column('t', 'secret', 'sync', 'off')"
    ));
    alice.write("UPDATE t SET v = 'offline' WHERE id = 'edited'");
    owner.run(
        "CREATE TABLE copy (LIKE t INCLUDING ALL); INSERT INTO copy SELECT id, v, 'filled' FROM t WHERE id <> 'deleted';
         INSERT INTO copy VALUES ('new', 'z'); DROP TABLE t; ALTER TABLE copy RENAME TO t",
    );
    let expected = ["edited|offline|filled", "kept|z|filled", "new|z|NULL"];
    assert_all_have([&mut alice, &mut bob], "SELECT id, v, kind FROM t ORDER BY id", &expected);
    assert_eq!(owner.rows("SELECT tbl FROM cloudsync_changes WHERE col_name = 'secret'"), NOTHING);
}

#[test]
fn a_table_that_no_copy_follows_leaves_no_history() {
    let (db, mut owner, ..) = app(&format!("CREATE TABLE t {COLUMNS}; {FILL}"));
    owner.run("BEGIN; DROP TABLE t; ROLLBACK; UPDATE t SET v = v");
    assert_eq!(owner.int("SELECT count(*) FROM cloudsync_changes WHERE cl = 1"), 6);
    owner.run("BEGIN; CREATE TABLE copy AS TABLE t; DROP TABLE t; ALTER TABLE copy RENAME TO t");
    assert_eq!(owner.rows("TABLE cloudsync_changes"), NOTHING);
    assert_eq!(
        owner.run("COMMIT").warnings(),
        ["the table that has taken the place of \"t\" is not synced"]
    );
    assert_eq!(db.superuser().int("SELECT count(*) FROM cloudsync_private.log"), 0);
}

#[test]
fn one_transaction_can_drop_a_table_and_the_extension() {
    let (db, ..) = app(&format!("CREATE TABLE t {COLUMNS}; {FILL}"));
    let mut superuser = db.superuser();
    superuser.run("BEGIN; DROP TABLE t; DROP EXTENSION cloudsync; COMMIT");
    assert_eq!(
        superuser.rows("SELECT to_regclass('t'), to_regclass('cloudsync_private.log')"),
        ["NULL|NULL"]
    );
}

#[test]
fn a_copy_that_gets_its_policies_last_shows_a_new_reader_the_whole_row() {
    let policy =
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (kind = current_user)";
    let (_, mut owner, mut alice, _) =
        app(&format!("CREATE TABLE t {COLUMNS}; INSERT INTO t VALUES ('a', 'v', 'bob'); {policy}"));
    owner.run(&format!(
        "CREATE TABLE copy {COLUMNS}; INSERT INTO copy VALUES ('a', 'v', 'alice');
         DROP TABLE t; ALTER TABLE copy RENAME TO t; {policy}"
    ));
    assert_eq!(alice.run_loop().device.rows(ROWS), ["a|v"]);
}

#[test]
fn a_row_that_comes_back_outside_the_filter_is_deleted() {
    let (db, mut owner, ..) = app(&format!("CREATE TABLE t {COLUMNS}; {FILL}"));
    owner.run("SELECT cloudsync_set_column('t', 'kind', 'sync', 'off'), cloudsync_set_filter('t', 'kind IS NULL')");
    let mut alice = Phone::of_example(db.connect("alice"));
    owner
        .run("DELETE FROM t WHERE id = 'deleted'; INSERT INTO t VALUES ('deleted', 'z', 'hidden')");
    assert_eq!(alice.run_loop().device.rows(ROWS), ["edited|z", "kept|z"]);
}
