//! DDL that changes values reaches devices, under clocks that beat those that they hold.

use cloudsync_pg_test::fixtures::{NOTHING, sync_and_compare, with_zone_minutes};
use cloudsync_pg_test::{Conn, Db, Device};

const ALL_ROWS: &str = "SELECT * FROM t ORDER BY id";

/// A table `t` whose column `v` has this type, with row `a` holding `value` and row `n` NULL. The
/// device has both, and has edited `a` a few times.
fn edited(prelude: &str, type_name: &str, value: &str) -> (Db, Conn, Device) {
    let (db, mut owner) = Db::with(&format!(
        "{prelude}; CREATE TABLE t (id text PRIMARY KEY, v {type_name}); SELECT cloudsync_init('t');
         INSERT INTO t VALUES ('a', '{value}'), ('n', NULL)"
    ));
    let mut device = Device::set_up(&mut owner);
    device.pull(&mut owner);
    let edit =
        format!("UPDATE t SET v = NULL WHERE id = 'a'; UPDATE t SET v = '{value}' WHERE id = 'a';");
    device.rows(&edit.repeat(3));
    device.push(&mut owner);
    device.pull(&mut owner);
    (db, owner, device)
}

/// Runs the DDL, and checks that it changes what SELECT returns and that the device follows.
#[track_caller]
fn assert_follows(device: &mut Device, server: &mut Conn, ddl: &str) {
    let before = device.rows(ALL_ROWS);
    server.run("SET TimeZone = UTC").run(ddl);
    device.push(server);
    device.pull(server);
    assert_eq!(device.rows(ALL_ROWS), with_zone_minutes(server.rows(ALL_ROWS)), "{ddl}");
    assert_ne!(device.rows(ALL_ROWS), before, "{ddl}");
}

const MOODS: &str = "
    CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE DOMAIN feeling AS mood;
    CREATE TYPE pair AS (m mood, n int); CREATE TYPE moods AS RANGE (subtype = mood)";

#[test]
fn a_renamed_label_is_sent_wherever_it_stands() {
    for (type_name, value) in [
        ("mood", "sad"),
        ("feeling", "sad"),
        ("mood[]", "{ok,sad}"),
        ("pair[]", "{\"(sad,1)\"}"),
        ("moods", "[sad,ok]"),
    ] {
        let (_, mut owner, mut device) = edited(MOODS, type_name, value);
        let since = owner.db_version();
        let rename = r#"ALTER TYPE mood RENAME VALUE 'sad' TO 'a "bit" \ blue'"#;
        assert_follows(&mut device, &mut owner, rename);
        assert_eq!(owner.clocks(since).len(), 1, "{type_name}");
    }
    let (_, mut owner, _) = edited(MOODS, "mood", "sad");
    let since = owner.db_version();
    assert_eq!(owner.run("ALTER TYPE mood RENAME VALUE 'ok' TO 'sa'").clocks(since), NOTHING);
}

#[test]
fn a_types_owner_lends_no_rights_to_the_tables_filter() {
    let (db, mut owner, mut device) = edited(MOODS, "mood", "sad");
    owner.run(
        "CREATE FUNCTION tell() RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RAISE WARNING ''%'', current_user; RETURN true; END';
         SELECT cloudsync_set_filter('t', 'tell()')",
    );
    db.superuser().run("ALTER TYPE mood OWNER TO bob");
    let mut bob = db.connect("bob");
    assert_eq!(bob.run("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'").warnings(), ["owner"]);
    assert_eq!(sync_and_compare(&mut device, &mut owner, ALL_ROWS), ["a|blue", "n|NULL"]);
}

#[test]
fn a_composite_that_gains_or_loses_an_attribute_is_sent() {
    let composite = "CREATE DOMAIN d AS int; CREATE TYPE pair AS (a int, b d)";
    let table = "CREATE TABLE parent (a int, b int); CREATE TABLE pair () INHERITS (parent)";
    let view = "CREATE VIEW pair AS SELECT 1 a, 2 b";
    for (prelude, ddl) in [
        (composite, "ALTER TYPE pair ADD ATTRIBUTE c int"),
        (composite, "ALTER TYPE pair DROP ATTRIBUTE a"),
        (composite, "ALTER TYPE pair DROP ATTRIBUTE b, ADD ATTRIBUTE b int"),
        (composite, "DROP DOMAIN d CASCADE"),
        (table, "ALTER TABLE parent ADD c int"),
        (view, "CREATE OR REPLACE VIEW pair AS SELECT 1 a, 2 b, 3 c"),
    ] {
        let (_, mut owner, mut device) = edited(prelude, "pair[]", "{\"(1,2)\"}");
        assert_follows(&mut device, &mut owner, ddl);
    }
    let (_, mut owner, _) = edited(composite, "pair", "(1,2)");
    let since = owner.db_version();
    assert_eq!(owner.run("ALTER TYPE pair RENAME ATTRIBUTE a TO z").clocks(since), NOTHING);
    owner.run("CREATE TABLE k (id pair PRIMARY KEY); SELECT cloudsync_init('k')");
    owner.fails("ALTER TYPE pair ADD ATTRIBUTE c int", "0A000");
}

#[test]
fn a_retyped_column_is_sent() {
    for (from, value, to) in [
        ("text", "abc", "varchar(9) USING upper(v)"),
        ("text", "abc", "text USING coalesce(v, 'none')"),
        ("text", "abcdef", "varchar(3) USING v::varchar(3)"),
        ("text", "abcdef", "text USING v::varchar(3)"),
        ("text", "éé   ", "varchar(3)"),
        ("text", "abc   ", "varchar(3)"),
        ("text", "{\"a\":1}", "jsonb USING v::jsonb"),
        ("numeric", "3.014", "numeric(10, 2)"),
        ("numeric(10, 3)", "3.114", "numeric(12, 1)"),
        ("numeric", "3.5", "numeric USING v::int::numeric"),
        ("real", "0.1", "float8"),
        ("timestamp", "2026-03-01 08:00:00", "timestamptz"),
        ("timestamp", "2026-03-01 08:00:00.25", "timestamp(0)"),
        ("timestamp", "2026-03-01 08:00:00", "date"),
    ] {
        let (_, mut owner, mut device) = edited("", from, value);
        assert_follows(&mut device, &mut owner, &format!("ALTER TABLE t ALTER v TYPE {to}"));
    }
}

#[test]
fn a_retyping_that_changes_no_value_sends_nothing() {
    let (_, mut owner) = Db::with(
        "CREATE DOMAIN word AS text;
         CREATE TABLE t (id text PRIMARY KEY, s varchar(3), i int, n numeric(5, 2), at timestamp(0), u uuid);
         SELECT cloudsync_init('t'); INSERT INTO t VALUES ('a', 'abc', 1, 1.25, now(), gen_random_uuid())",
    );
    let before = owner.changes();
    for step in [
        "s TYPE varchar(9)",
        "s TYPE text USING s::text",
        "s TYPE word",
        "s TYPE varchar(4)",
        "i TYPE bigint",
        "i TYPE numeric",
        "n TYPE numeric(9, 3)",
        "at TYPE timestamp(3)",
        "u TYPE text",
    ] {
        assert_eq!(owner.run(&format!("ALTER TABLE t ALTER {step}")).changes(), before, "{step}");
    }
}

#[test]
fn the_type_that_counts_is_the_one_just_before_the_command() {
    let (db, mut owner, mut device) = edited("", "numeric(9, 1)", "1.5");
    owner.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.owner().run("ALTER TABLE t ALTER v TYPE numeric(9, 3); UPDATE t SET v = v + 0.125");
    device.pull(&mut db.owner());
    assert_follows(&mut device, &mut owner, "ALTER TABLE t ALTER v TYPE numeric(9, 2); COMMIT");
    let twice = "DO $$ BEGIN ALTER TABLE t ALTER v TYPE numeric; ALTER TABLE t ALTER v TYPE numeric(9, 1); END $$";
    assert_follows(&mut device, &mut owner, twice);
}

#[test]
fn a_column_that_takes_over_a_name_beats_the_clocks_under_that_name() {
    for ddl in [
        "ALTER TABLE t DROP v, ADD v text DEFAULT 'reset'",
        "ALTER TABLE t DROP v; ALTER TABLE t ADD \"V\" text",
        "ALTER TABLE t ADD w text DEFAULT 'new'; ALTER TABLE t DROP v; ALTER TABLE t RENAME w TO v",
        "ALTER TABLE t RENAME v TO old; ALTER TABLE t ADD v text DEFAULT 'new'; ALTER TABLE t DROP old",
        "ALTER TABLE t DROP v; ALTER TABLE t ADD v text GENERATED ALWAYS AS (upper(id)) STORED;
         ALTER TABLE t ALTER v DROP EXPRESSION",
    ] {
        let (_, mut owner, mut device) = edited("", "text", "zzz");
        assert_follows(&mut device, &mut owner, ddl);
        assert_follows(
            &mut device,
            &mut owner,
            "ALTER TABLE t DROP IF EXISTS v, DROP IF EXISTS \"V\", ADD v text DEFAULT 'again'",
        );
        device.rows("UPDATE t SET v = 'edited'");
        assert_eq!(sync_and_compare(&mut device, &mut owner, ALL_ROWS), ["a|edited", "n|edited"]);
    }
}

#[test]
fn a_row_keeps_its_keys_spelling_when_its_only_column_is_replaced() {
    let (_, mut owner) =
        Db::with("CREATE TABLE t (id uuid PRIMARY KEY, v text); SELECT cloudsync_init('t')");
    let mut device = Device::set_up(&mut owner);
    device.rows("INSERT INTO t VALUES ('0190A1B2-C3D4-7E5F-8A9B-0C1D2E3F4A5B', 'x')");
    device.push(&mut owner);
    owner.run("ALTER TABLE t DROP v, ADD v text DEFAULT 'reset'");
    device.pull(&mut owner);
    device.rows("UPDATE t SET v = v || ' and edited'");
    assert_eq!(sync_and_compare(&mut device, &mut owner, "SELECT v FROM t"), ["reset and edited"]);
}

#[test]
fn columns_that_swap_names_beat_each_others_clocks() {
    let (_, mut owner, _) = edited("", "text", "often edited");
    owner.run("ALTER TABLE t ADD w text DEFAULT 'never edited'");
    let mut device = Device::like(&mut owner, &["t"]);
    device.pull(&mut owner);
    let swap =
        "ALTER TABLE t RENAME v TO x; ALTER TABLE t RENAME w TO v; ALTER TABLE t RENAME x TO w;";
    device.rows(&format!(
        "SELECT cloudsync_begin_alter('t'); {swap} SELECT cloudsync_commit_alter('t')"
    ));
    owner.run(swap);
    assert_follows(&mut device, &mut owner, "UPDATE t SET v = 'edited once'");
}

#[test]
fn a_rewrite_reaches_every_partition_and_shows_nothing_outside_the_filter() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY, shown int, v text) PARTITION BY LIST (id);
         CREATE TABLE first PARTITION OF t FOR VALUES IN ('a'); CREATE TABLE rest PARTITION OF t DEFAULT;
         SELECT cloudsync_init('t'), cloudsync_set_filter('t', 'shown = 1');
         INSERT INTO t VALUES ('a', 1, 'x'), ('b', 1, 'x'), ('c', 1, 'x'); UPDATE t SET v = 'z'",
    );
    let mut device = Device::set_up(&mut owner);
    device.pull(&mut owner);
    for (ddl, value) in
        [("ALTER v TYPE text USING upper(v)", "Z"), ("DROP v, ADD v text DEFAULT 'A'", "A")]
    {
        owner.run("UPDATE t SET shown = 0 WHERE id = 'c'").run(&format!("ALTER TABLE t {ddl}"));
        assert!(!owner.clocks(0).iter().any(|clock| clock.starts_with("c.v")), "{ddl}");
        owner.run("UPDATE t SET shown = 1 WHERE id = 'c'");
        assert_eq!(sync_and_compare(&mut device, &mut owner, "SELECT v FROM t"), [value; 3]);
    }
}
