//! Columns that are sent as text, and columns that stay on the server.

use cloudsync_pg_test::fixtures::{NOTHING, sync_and_compare};
use cloudsync_pg_test::{Cluster, Conn, Db, Device, Download, Owned};

fn set(column: &str, key: &str, value: &str) -> String {
    format!("SELECT cloudsync_set_column('t', '{column}', '{key}', {value});")
}

/// Gives the device's table `t` the server's present columns. It keeps its rows and clocks.
fn migrate(device: &mut Device, server: &mut Conn, kept_columns: &str) {
    let script: String = server.one("SELECT cloudsync_device_setup()");
    let create_table = &script
        [script.find("CREATE TABLE \"t\"").unwrap()..script.find("SELECT cloudsync_init").unwrap()];
    device.rows(&format!(
        "SELECT cloudsync_begin_alter('t'); CREATE TABLE old AS SELECT * FROM t; DROP TABLE t; {create_table}
         INSERT INTO t ({kept_columns}) SELECT {kept_columns} FROM old; DROP TABLE old;
         SELECT cloudsync_commit_alter('t')"
    ));
}

#[test]
fn numbers_of_class_text_are_exact_both_ways() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY, n numeric DEFAULT 12345678901234567.89, f float8, b bigint DEFAULT 5);
         SELECT cloudsync_init('t');
         INSERT INTO t VALUES ('a', 12345678901234567.89, 'NaN', 9007199254740993), ('b', 'NaN', 0.1, NULL)",
    );
    let hash = owner.schema_hash();
    let mut early = Device::like(&mut owner, &["t"]);
    early.pull(&mut owner);
    for column in ["n", "f", "b"] {
        owner.run(&set(column, "class", "'text'"));
    }
    let query = "SELECT * FROM t ORDER BY id";
    migrate(&mut early, &mut owner, "id, n, f, b");
    assert_ne!(early.rows(query), owner.rows(query));
    sync_and_compare(&mut early, &mut owner, query);

    let mut device = Device::set_up(&mut owner);
    device.rows("INSERT INTO t (id, f) VALUES ('c', '-Infinity'); INSERT INTO t VALUES ('d', '1.50', 'NaN', 7)");
    assert_eq!(
        sync_and_compare(&mut device, &mut owner, query),
        [
            "a|12345678901234567.89|NaN|9007199254740993",
            "b|NaN|0.1|NULL",
            "c|12345678901234567.89|-Infinity|5",
            "d|1.50|NaN|7"
        ]
    );
    owner.run("ALTER TABLE t ALTER b TYPE numeric(20, 1)");
    assert_eq!(sync_and_compare(&mut device, &mut owner, query)[3], "d|1.50|NaN|7.0");
    owner.run("ALTER TABLE t ALTER b TYPE bigint");
    let version = owner.db_version();
    assert_eq!(owner.run(&set("n", "class", "'TEXT'")).db_version(), version);

    for column in ["n", "f", "b"] {
        owner.run(&set(column, "class", "NULL"));
    }
    assert_eq!(owner.schema_hash(), hash);
    let mut late = Device::set_up(&mut owner);
    late.pull(&mut owner);
    assert_eq!(late.rows("SELECT n, typeof(b) FROM t WHERE id = 'd'"), ["1.5|integer"]);
}

#[test]
fn a_key_of_class_text_keeps_its_history() {
    for (key, value) in
        [("bigint", "9007199254740993"), ("numeric", "12345678901234567.89"), ("float8", "0.5")]
    {
        let (_, mut owner) = Db::with(&format!(
            "CREATE TABLE t (id {key} PRIMARY KEY, v text); SELECT cloudsync_init('t', 'cls', 1);
             INSERT INTO t VALUES ({value}, 'x'); UPDATE t SET v = 'y'"
        ));
        assert_eq!(owner.run(&set("id", "class", "'text'")).clocks(0), [format!("{value}.v:3/1")]);
        let mut device = Device::set_up(&mut owner);
        device.pull(&mut owner);
        assert_eq!(device.rows("SELECT typeof(id) FROM t"), ["text"]);
        device.rows("UPDATE t SET v = 'a'");
        assert_eq!(
            sync_and_compare(&mut device, &mut owner, "SELECT * FROM t"),
            [format!("{value}|a")]
        );
    }
}

#[test]
fn a_setting_that_cannot_work_is_refused() {
    let (db, mut owner) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY, raw bytea, flag boolean, n numeric, body text); SELECT cloudsync_init('t');
         SELECT cloudsync_set_column('t', 'body', 'algo', 'block')",
    );
    for (column, key, value, sqlstate, why) in [
        ("raw", "class", "'text'", "22023", "bytea"),
        ("flag", "class", "'text'", "22023", "boolean"),
        ("n", "class", "'blob'", "22023", "blob"),
        ("absent", "class", "'text'", "22023", "does not exist"),
        ("id", "sync", "'off'", "22023", "key"),
        ("n", "sync", "'of'", "22023", "\"of\""),
        ("absent", "sync", "'off'", "22023", "does not exist"),
        ("body", "sync", "'off'", "0A000", "block"),
    ] {
        let error = owner.fails(&set(column, key, value), sqlstate);
        assert!(error.message().contains(why) && error.hint().is_some(), "{error:?}");
    }
    db.connect("alice").fails(&set("n", "sync", "'off'"), "42501");
    owner.run(&set("n", "sync", "'off'"));
    owner.fails("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n)", "42P16");
}

#[test]
fn settings_that_an_earlier_release_stored_and_ignored_stay_ignored() {
    let (db, mut owner) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY, n numeric); SELECT cloudsync_init('t'); INSERT INTO t VALUES ('a', 1)",
    );
    let before = (owner.schema_hash(), owner.changes());
    let stored = r#"UPDATE cloudsync_private.tables SET definition =
        jsonb_set(definition::jsonb, '{columns,1,settings}', '{"class": "text", "sync": "off"}')"#;
    db.superuser().run(stored);
    owner.run("ALTER TABLE t ALTER n SET DEFAULT 1");
    assert_eq!((owner.schema_hash(), owner.changes()), before);
    assert_ne!(owner.run(&set("n", "class", "'text'")).schema_hash(), before.0);
}

const USERS: &str = "
    CREATE TABLE t (id text PRIMARY KEY, name text, secret text); GRANT ALL ON t TO alice;
    INSERT INTO t VALUES ('a', 'ann', 'hash');";

#[test]
fn a_column_that_is_off_from_the_start_is_never_served() {
    let (db, mut owner) = Db::with(USERS);
    owner.run("CREATE TABLE first (id text PRIMARY KEY); SELECT cloudsync_init('first')");
    let mut alice = db.connect("alice");
    owner.run("BEGIN; SELECT cloudsync_init('t')");
    assert_eq!(Download::new("").changes(&mut alice), []);
    owner.run(&set("secret", "sync", "'off'")).run("COMMIT");
    owner.run("UPDATE t SET secret = 'other'; INSERT INTO t VALUES ('b', 'bo', 'hash')");
    assert_eq!(alice.clocks(0), ["a.name:1/1", "b.name:1/1"]);
    let shown = "SELECT cloudsync_device_setup() || cloudsync_device_schema() || (SELECT array_agg(t)::text FROM cloudsync_tables t)";
    assert!(!alice.one::<String>(shown).contains("secret"));

    let mut device = Device::set_up(&mut alice);
    device.pull(&mut alice);
    device.rows("UPDATE t SET name = 'anne' WHERE id = 'a'");
    sync_and_compare(&mut device, &mut alice, "SELECT id, name FROM t ORDER BY 1");
    alice.merge(&[Owned::text("t", "a", "secret", "mine", 99)]);
    assert_eq!(owner.rows("TABLE t ORDER BY 1"), ["a|anne|other", "b|bo|hash"]);
}

#[test]
fn an_old_device_cannot_write_a_column_that_is_off_and_gets_it_once_it_is_on() {
    let (_, mut owner) = Db::with(&format!("{USERS} SELECT cloudsync_init('t')"));
    let mut device = Device::like(&mut owner, &["t"]);
    device.pull(owner.run("UPDATE t SET secret = 'second'"));
    owner.run(&set("secret", "sync", "'off'"));
    device.rows("UPDATE t SET secret = 'mine'; UPDATE t SET name = 'anne', secret = 'mine again'");
    device.push(&mut owner);
    assert_eq!(owner.rows("TABLE t"), ["a|anne|second"]);
    assert!(owner.warnings()[0].contains("\"secret\""));
    owner.run(&set("secret", "sync", "'on'"));
    assert_eq!(sync_and_compare(&mut device, &mut owner, "SELECT * FROM t"), ["a|anne|second"]);
    device.rows("UPDATE t SET secret = 'allowed'");
    assert_eq!(sync_and_compare(&mut device, &mut owner, "SELECT * FROM t"), ["a|anne|allowed"]);
}

#[test]
fn a_column_stays_off_through_renames_retyping_and_dumps() {
    let (db, mut owner) = Db::with(&format!(
        "{USERS} ALTER TABLE t ADD words text GENERATED ALWAYS AS (upper(name)) STORED; SELECT cloudsync_init('t')"
    ));
    owner.run(&set("secret", "sync", "'off'")).run(&set("words", "sync", "'off'"));
    let hash = owner.schema_hash();
    owner.run(
        "ALTER TABLE t RENAME secret TO hidden; ALTER TABLE t ALTER hidden TYPE varchar(9) USING upper(hidden);
         ALTER TABLE t ALTER words DROP EXPRESSION",
    );
    let cluster = Cluster::shared();
    let file = db.socket.join(format!("{}.sql", db.name)).display().to_string();
    cluster.run_tool("pg_dump", &["--file", &file, &db.name]);
    let copy = cluster.bare_database("");
    cluster.run_tool("psql", &["-Xq", "-v", "ON_ERROR_STOP=1", "-d", &copy.name, "-f", &file]);
    for conn in [&mut owner, &mut copy.owner()] {
        assert_eq!(conn.run("UPDATE t SET hidden = 'x'").clocks(0), ["a.name:1/1"]);
        assert_eq!(conn.schema_hash(), hash);
    }
    // The setting goes with its column, and not with the name.
    owner.run("ALTER TABLE t DROP hidden, ADD hidden text").run(&set("words", "sync", "NULL"));
    let mut device = Device::set_up(&mut owner);
    assert_eq!(sync_and_compare(&mut device, &mut owner, "SELECT * FROM t"), ["a|ann|ANN|NULL"]);
}

#[test]
fn a_required_column_that_is_off_is_warned_of() {
    let (_, mut owner) = Db::with(&format!(
        "{USERS} ALTER TABLE t ALTER secret SET NOT NULL; SELECT cloudsync_init('t', 'cls', 2)"
    ));
    let warnings = owner.run(&set("secret", "sync", "'off'")).warnings();
    assert!(warnings.len() == 1 && warnings[0].contains("devices cannot insert"), "{warnings:?}");
    assert_eq!(owner.run(&set("name", "sync", "'off'")).warnings(), NOTHING);
    let mut device = Device::set_up(&mut owner);
    device.pull(&mut owner);
    assert_eq!(device.rows("SELECT * FROM t"), ["a"]);
}

#[test]
fn policies_and_filters_still_read_a_column_that_is_off() {
    for rule in [
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (secret = 'alice')",
        "SELECT cloudsync_set_filter('t', $$ secret = 'alice' $$)",
    ] {
        let (db, mut owner) =
            Db::with(&format!("{USERS} DELETE FROM t; SELECT cloudsync_init('t'); {rule}"));
        owner.run(&set("secret", "sync", "'off'")).run("INSERT INTO t VALUES ('b', 'bo', 'bob')");
        let mut alice = db.connect("alice");
        let mut device = Device::set_up(&mut alice);
        device.pull(&mut alice);
        assert_eq!(device.rows("SELECT * FROM t"), NOTHING);
        owner.run("UPDATE t SET secret = 'alice'");
        device.pull(&mut alice);
        assert_eq!(device.rows("SELECT * FROM t"), ["b|bo"], "{rule}");
    }
}

#[test]
fn a_rename_that_no_event_trigger_saw_does_not_reveal_a_column() {
    let (db, mut owner) = Db::with(&format!("{USERS} SELECT cloudsync_init('t')"));
    owner.run(&set("secret", "sync", "'off'"));
    db.superuser().run("ALTER EVENT TRIGGER cloudsync_after_ddl DISABLE");
    owner.run("ALTER TABLE t RENAME secret TO hidden; SELECT cloudsync_commit_alter('t')");
    assert_eq!(owner.clocks(0), ["a.name:1/1"]);
    assert_eq!(owner.run(&set("hidden", "sync", "'on'")).clocks(0), ["a.name:1/1", "a.hidden:1/1"]);
}
