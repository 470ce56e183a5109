//! What is typed into a table or a column that is no longer synced is kept.

use cloudsync_pg_test::fixtures::NOTHING;
use cloudsync_pg_test::fixtures::plain_app::{app, assert_all_have};
use cloudsync_pg_test::{Device, Phone};

const TABLE: &str = "CREATE TABLE t (id text PRIMARY KEY, v text, extra text)";
const REPORTS: &str =
    "SELECT sqlstate, value FROM cloudsync_refused WHERE col = 'extra' ORDER BY value";

fn filled() -> String {
    format!(
        "{TABLE}; INSERT INTO t VALUES ('a', 'first'); CREATE TABLE other (id text PRIMARY KEY); SELECT cloudsync_init('other')"
    )
}

#[test]
fn a_write_to_a_column_is_refused_and_the_rest_of_its_row_takes_effect() {
    for ddl in
        ["ALTER TABLE t DROP extra", "SELECT cloudsync_set_column('t', 'extra', 'sync', 'off')"]
    {
        let (_, mut owner, mut alice, mut bob) = app(&filled());
        owner.run(ddl);
        alice.write("UPDATE t SET extra = 'edit'; INSERT INTO t VALUES ('b', 'new', 'insert'), ('c', 'new', NULL)");
        assert_eq!(alice.run_loop().device.rows(REPORTS), ["42703|edit", "42703|insert"]);
        assert_eq!(
            owner.int("SELECT count(*) FROM cloudsync_refusals WHERE payload IS NOT NULL"),
            2
        );
        alice.write("DELETE FROM cloudsync_refused");
        assert_all_have(
            [&mut alice, &mut bob],
            "SELECT id, v FROM t ORDER BY id",
            &["a|first", "b|new", "c|new"],
        );
    }
}

#[test]
fn a_write_to_a_table_is_refused() {
    for ddl in ["DROP TABLE t", "SELECT cloudsync_cleanup('t')"] {
        let (_, mut owner, mut alice, _) = app(&filled());
        owner.run(ddl);
        alice.write("UPDATE t SET extra = 'edit'; INSERT INTO t VALUES ('b', 'new', 'insert'); INSERT INTO other VALUES ('o')");
        assert_eq!(
            alice.run_loop().assert_holds(&["other"]).device.rows(REPORTS),
            ["42P01|edit", "42P01|insert"]
        );
        assert_eq!(owner.rows("SELECT DISTINCT tbl FROM cloudsync_refusals"), ["t"]);
    }
}

#[test]
fn a_migration_reports_the_unsent_edits_that_it_drops() {
    for ddl in [
        "ALTER TABLE t DROP extra",
        "DROP TABLE t",
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v)",
    ] {
        let (_, mut owner, mut alice, _) = app(&filled());
        alice
            .write("INSERT INTO t VALUES ('b', 'new', 'sent')")
            .run_loop()
            .write("UPDATE t SET extra = 'unsent' WHERE id = 'a'");
        owner.run(ddl);
        assert_eq!(alice.migrate().device.rows(REPORTS), ["42703|unsent"], "{ddl}");
    }
}

#[test]
fn a_table_that_is_synced_again_beats_the_clocks_that_devices_hold() {
    let (db, mut owner, mut alice, mut bob) = app(&filled());
    let mut plain =
        Phone { device: Device::like(&mut owner, &["t", "other"]), server: db.connect("alice") };
    owner
        .run("UPDATE t SET v = 'second'; INSERT INTO t VALUES ('b', 'first'), ('c', 'first')")
        .run("DELETE FROM t WHERE id = 'b'");
    plain.sync();
    alice.run_loop().write("UPDATE t SET extra = 'typed' WHERE id = 'a'");
    bob.run_loop();
    owner
        .run("DROP TABLE t")
        .run(&format!("{TABLE}; INSERT INTO t VALUES ('a', 'anew'); SELECT cloudsync_init('t')"));
    owner.run("INSERT INTO t VALUES ('b', 'anew')");

    assert_eq!(alice.run_loop().device.rows(REPORTS), ["55000|typed"]);
    alice.write("DELETE FROM cloudsync_refused; UPDATE t SET extra = 'later' WHERE id = 'b'");
    let expected = ["a|anew|NULL", "b|anew|later"];
    assert_all_have([&mut alice, &mut bob], "SELECT * FROM t ORDER BY id", &expected);
    assert_eq!(plain.sync().device.rows("SELECT * FROM t WHERE id < 'c' ORDER BY id"), expected);
    assert_eq!(owner.rows("SELECT id FROM t WHERE id = 'c'"), NOTHING);
}

#[test]
fn an_edit_of_a_column_that_has_never_arrived_brings_no_deleted_row_back() {
    let (_, mut owner, mut alice, _) = app(&filled());
    owner.run("ALTER TABLE t DROP v, DROP extra").run("INSERT INTO t VALUES ('b')");
    alice.run_loop().write("UPDATE t SET extra = 'edit' WHERE id = 'b'");
    owner.run("DELETE FROM t WHERE id = 'b'");
    assert_eq!(alice.run_loop().device.rows("SELECT id FROM t"), ["a"]);
    assert_eq!(owner.rows("TABLE t"), ["a"]);
}
