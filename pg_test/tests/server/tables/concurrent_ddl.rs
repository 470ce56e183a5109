//! Transactions that change different synced tables do not wait for each other.

use cloudsync_pg_test::{Conn, Db, Device, Owned, payload_of};

fn two_tables() -> (Db, [Conn; 2]) {
    let (db, _) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY, v text); CREATE TABLE u (id text PRIMARY KEY, v text);
         SELECT cloudsync_init('t'), cloudsync_init('u'); INSERT INTO t VALUES ('a'); INSERT INTO u VALUES ('a')",
    );
    let connections = [(); 2].map(|()| {
        let mut conn = db.owner();
        // A wait is the fault, so it must end the test.
        conn.run("SET lock_timeout = '20s'");
        conn
    });
    (db, connections)
}

#[test]
fn ddl_on_two_tables_neither_waits_nor_loses_a_schema() {
    let (_db, [mut first, mut second]) = two_tables();
    first.run("BEGIN; ALTER TABLE t ADD z int");
    second.run("ALTER TABLE u ADD z int");
    let in_between = second.schema_hash();
    first.run("SELECT count(*) FROM u; COMMIT");

    let mut device = Device::like(&mut second, &["t", "u"]);
    device.pull(&mut second);
    device.rows("UPDATE t SET z = 1; UPDATE u SET z = 2");
    device.push(&mut second);
    second.apply(&payload_of(&[Owned::text("t", "a", "v", "older app", 5)], in_between));
    assert_eq!(first.rows("SELECT t.v, t.z, u.z FROM t, u"), ["older app|1|2"]);
}

#[test]
fn a_name_keeps_its_meaning_under_a_schema_that_committed_meanwhile() {
    let (_db, [mut first, mut second]) = two_tables();
    first.run("BEGIN; ALTER TABLE t RENAME v TO old_v; SAVEPOINT s; ALTER TABLE t ADD undone int; ROLLBACK TO s");
    first.run("ALTER TABLE t ADD v text");
    second
        .run("ALTER TABLE u ADD z int")
        .run("ALTER TABLE u ADD y int")
        .run("ALTER TABLE u ADD x int");
    let in_between = second.schema_hash();
    first.run("COMMIT");
    second.apply(&payload_of(&[Owned::text("t", "a", "v", "older app", 5)], in_between));
    second.merge(&[Owned::text("t", "a", "v", "newer app", 5005)]);
    assert_eq!(first.rows("SELECT old_v, v FROM t"), ["older app|newer app"]);
}

#[test]
fn tables_are_initialised_side_by_side_and_namesakes_meet_at_commit() {
    let (_db, [mut first, mut second]) = two_tables();
    let create = |name: &str| {
        format!(
            "CREATE TABLE {name} (id text PRIMARY KEY); INSERT INTO {name} VALUES ('{name}'); SELECT cloudsync_init('{name}');"
        )
    };
    first.run("BEGIN").run(&create("x")).run("SELECT cloudsync_set('send_dbversion', '1')");
    second.run(&create("y"));
    first.run("COMMIT");
    let keys = "SELECT tbl, cloudsync_pk_decode(pk, 1) FROM cloudsync_changes WHERE tbl > 'u'";
    assert_eq!(second.rows(keys), ["x|x", "y|y"]);

    first.run("CREATE SCHEMA other").run("BEGIN").run(&create("other.twin"));
    second.run(&create("public.twin"));
    first.fails("COMMIT", "42710");
    assert_eq!(first.int("SELECT count(*) FROM cloudsync_tables WHERE table_name = 'twin'"), 1);
}

#[test]
fn a_prepared_migration_records_its_schema() {
    let (db, [mut first, mut second]) = two_tables();
    first.run(&format!("BEGIN; ALTER TABLE t RENAME v TO w; PREPARE TRANSACTION '{}'", db.name));
    second.run(&format!("COMMIT PREPARED '{}'", db.name));
    second.merge(&[Owned::text("t", "a", "w", "renamed", 5)]);
    assert_eq!(first.rows("SELECT w FROM t"), ["renamed"]);
}
