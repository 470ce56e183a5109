//! Notices and old schemas are properties of a device.

use cloudsync_pg_test::fixtures::NOTHING;
use cloudsync_pg_test::fixtures::plain_app::{app, assert_all_have};
use cloudsync_pg_test::{Device, Download, Phone, changes_in};

const TABLE: &str = "CREATE TABLE t (id text PRIMARY KEY, v text NOT NULL CHECK (v <> 'bad'))";
const ROWS: &str = "SELECT id, v FROM t ORDER BY id";

#[test]
fn a_refused_change_blocks_nothing() {
    let (_, _, mut alice, mut bob) = app(TABLE);
    alice.write("INSERT INTO t VALUES ('a', 'bad'), ('b', 'good')").run_loop();
    assert_eq!(alice.refused(), ["a|23514"]);
    alice.write("DELETE FROM cloudsync_refused");
    assert_all_have([&mut alice, &mut bob], ROWS, &["b|good"]);
}

#[test]
fn a_new_column_stops_no_app_and_either_hash_gives_its_script() {
    let (_, mut owner, mut alice, mut bob) = app(TABLE);
    let released =
        owner.rows("SELECT hash, setup_hash, devices FROM cloudsync_schemas WHERE is_current");
    let [hash, setup_hash, devices] = *Vec::from_iter(released[0].split('|')) else { panic!() };
    assert_eq!([setup_hash, devices], [&alice.hash().to_string(), "2"]);
    owner.run("ALTER TABLE t ADD w text DEFAULT 'new'; INSERT INTO t VALUES ('s', 'server')");
    alice.write("INSERT INTO t VALUES ('a', 'old app')");
    assert_all_have([&mut alice, &mut bob], ROWS, &["a|old app", "s|server"]);
    for (phone, hash) in [(&mut alice, hash), (&mut bob, setup_hash)] {
        phone.write(&owner.one::<String>(&format!("SELECT cloudsync_device_migration({hash})")));
    }
    assert_all_have([&mut alice, &mut bob], "SELECT w FROM t", &["new", "new"]);
}

#[test]
fn a_loop_that_passes_no_hash_and_downloads_first_gets_notices_too() {
    let (db, mut owner, ..) = app(&format!("{TABLE}; INSERT INTO t VALUES ('a', 'first')"));
    let mut phone = Phone::of(&db, "alice");
    assert_eq!(phone.write("UPDATE t SET v = 'bad'").sync().refused(), ["a|23514"]);
    owner.run("ALTER TABLE t ADD w text; UPDATE t SET v = 'second'");
    assert_eq!(phone.sync().device.rows(ROWS), ["a|second"]);
}

#[test]
fn a_device_that_was_set_up_otherwise_syncs_as_before_until_a_script_gives_it_notices() {
    let (db, mut owner, ..) = app(&format!("{TABLE}; INSERT INTO t VALUES ('a', 'first')"));
    let mut phone = Phone { device: Device::like(&mut owner, &["t"]), server: db.connect("alice") };
    phone.sync().write("UPDATE t SET v = 'second'").sync().assert_in_step(&["t"]);
    let refused = phone.write("UPDATE t SET v = 'bad'").device.take_upload().unwrap();
    phone.server.apply_fails(&refused, "23514");
    phone.migrate().write("UPDATE t SET v = 'third'").write("UPDATE t SET v = 'bad'");
    assert_eq!(phone.sync().assert_in_step(&["t"]).refused(), ["a|23514"]);
}

#[test]
fn off_turns_each_default_off_and_strands_no_device() {
    let (db, mut owner, mut alice, mut bob) = app(TABLE);
    owner.run("SELECT cloudsync_set('notices', 'off'), cloudsync_set('serve_old_schemas', 'off')");
    let mut later = Phone::of_example(db.connect("alice"));
    assert_eq!(
        later.device.rows("SELECT name FROM sqlite_master WHERE name = 'cloudsync_notices'"),
        NOTHING
    );
    alice.write("INSERT INTO t VALUES ('a', 'good')");
    assert_all_have([&mut alice, &mut bob], ROWS, &["a|good"]);
    for phone in [&mut alice, &mut later] {
        let upload = phone.write("INSERT INTO t VALUES ('b', 'bad')").device.take_upload().unwrap();
        phone.server.apply_fails(&upload, "23514");
    }
    owner.run("ALTER TABLE t ADD w text");
    let chunk = Download::of(bob.device.download.site, "").call(&mut bob.server).remove(0);
    assert!(bob.device.try_apply(&chunk.payload).is_err());
}

#[test]
fn a_download_that_gives_no_limit_has_the_default_budget() {
    let (_, mut owner, ..) = app(TABLE);
    owner
        .run("INSERT INTO t SELECT n, 'v' FROM generate_series(1, 250000) n")
        .run("INSERT INTO t VALUES ('last', 'v')");
    for (limits, is_capped) in [("", true), ("max_window_rows => 0", false)] {
        let last = Download::new(limits).call(&mut owner).pop().unwrap();
        assert_eq!((last.is_final, last.capped), (true, is_capped));
        assert_eq!(last.window_rows, 250_000 + i64::from(!is_capped));
        assert!(!changes_in(&last.payload).is_empty());
    }
}
