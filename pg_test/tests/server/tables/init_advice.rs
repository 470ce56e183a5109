//! What `cloudsync_init` tells the owner of a table that it refuses, or has doubts about.

use cloudsync_pg_test::fixtures::legacy::legacy_tenant;
use cloudsync_pg_test::fixtures::{NOTHING, assert_fails, sync_and_compare};
use cloudsync_pg_test::{Db, Device};

fn call_in(hint: &str) -> &str {
    &hint[hint.find("SELECT ").expect("the hint has a call")..]
}

#[test]
fn one_refusal_names_everything_and_its_hint_is_a_call_that_works() {
    let (_, mut owner) = Db::with("CREATE SCHEMA app");
    let cases = [
        ("t", "t", "id int PRIMARY KEY, a text NOT NULL, b text NOT NULL", 1),
        (
            r#"app."it's \ ""odd"".""#,
            r#"app."it''s \ ""odd"".""#,
            "a text NOT NULL, b text NOT NULL, x text, y text, PRIMARY KEY (y, x)",
            8,
        ),
    ];
    for (table, literal, columns, flags) in cases {
        owner.run(&format!("CREATE TABLE {table} ({columns})"));
        let error = owner.fails(&format!("SELECT cloudsync_init('{literal}', 'gos', 4)"), "42P16");
        let about_key = if flags == 1 { "single integer" } else { "out of their order" };
        assert!(error.message().contains(about_key), "{error:?}");
        owner.run("SET standard_conforming_strings = off");
        owner.run(call_in(error.hint().unwrap())).run("RESET ALL");
        let stored = "SELECT algorithm, init_flags FROM cloudsync_tables ORDER BY 2 DESC LIMIT 1";
        assert_eq!(owner.rows(stored), [format!("gos|{}", flags + 4)]);
    }
    let mut device = Device::set_up(&mut owner);
    device.rows("INSERT INTO t VALUES (1, 'a', 'b')");
    assert_eq!(sync_and_compare(&mut device, &mut owner, "SELECT * FROM t"), ["1|a|b"]);
}

#[test]
fn what_no_flag_accepts_is_named_beside_the_rest() {
    let (_, mut owner) =
        Db::with("CREATE UNLOGGED TABLE t (a text, \"A\" text, id int PRIMARY KEY)");
    let error = owner.fails("SELECT cloudsync_init('t')", "42P16");
    for part in ["unlogged", "could not tell", "single integer"] {
        assert!(error.message().contains(part), "{error:?}");
    }
    owner.run("ALTER TABLE t SET LOGGED, DROP \"A\"");
    owner.run(call_in(error.hint().unwrap()));
}

#[test]
fn the_hint_names_the_extensions_schema_if_the_search_path_does_not() {
    let (_, mut owner) = Db::with("CREATE TABLE t (id int PRIMARY KEY); SET search_path = ''");
    let error = owner.fails("SELECT public.cloudsync_init('public.t')", "42P16");
    owner.run(call_in(error.hint().unwrap()));
}

#[test]
fn a_domains_default_is_a_default() {
    let (_, mut owner) = Db::with(
        "CREATE DOMAIN score AS int DEFAULT 7; CREATE TABLE t (id text PRIMARY KEY, s score NOT NULL);
         SELECT cloudsync_init('t')",
    );
    let mut device = Device::set_up(&mut owner);
    device.rows("INSERT INTO t (id) VALUES ('a')");
    assert_eq!(sync_and_compare(&mut device, &mut owner, "SELECT * FROM t"), ["a|7"]);
}

#[test]
fn a_unique_column_that_a_sequence_feeds_is_warned_of() {
    let (_, mut owner) = Db::with("CREATE SEQUENCE s");
    owner.run(
        "CREATE TABLE t (id serial PRIMARY KEY, number int GENERATED ALWAYS AS IDENTITY UNIQUE,
             code text DEFAULT 'no. ' || nextval('s'), plain serial, other text UNIQUE);
         CREATE UNIQUE INDEX ON t (other, code); SELECT cloudsync_init('t', 'cls', 1)",
    );
    let warnings = owner.warnings();
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    for (warning, column) in warnings.iter().zip(["\"id\"", "\"number\"", "\"code\""]) {
        assert!(warning.contains(column) && warning.contains("do not advance"), "{warning}");
    }
    assert_eq!(owner.run("SELECT cloudsync_init('t')").warnings(), NOTHING);

    // This is what it warns of.
    let mut device = Device::set_up(&mut owner);
    device.rows("INSERT INTO t VALUES (1, 9, 'x', 9, 'x')");
    device.push(&mut owner);
    owner.fails("INSERT INTO t DEFAULT VALUES", "23505");
}

/// With the table of notices, a device can sync no more.
const MAX_TABLES: usize = 498;

fn sync_table(name: &str) -> String {
    format!("CREATE TABLE {name} (id text PRIMARY KEY); SELECT cloudsync_init('{name}');")
}

#[test]
fn no_more_tables_are_synced_than_a_device_can_take() {
    let (db, mut owner) = Db::with("");
    let tables: Vec<_> = (1..MAX_TABLES).map(|n| format!("t{n}")).collect();
    let each = |sql: fn(&String) -> String| tables.iter().map(sql).collect::<String>();
    owner.run(&each(|name| format!("CREATE TABLE {name} (id text PRIMARY KEY);")));
    for some in tables.chunks(100) {
        owner.run(&format!("SELECT cloudsync_init(unnest('{{{}}}'::text[]))", some.join(",")));
    }
    // Neither sees the other's table until it commits.
    let mut other = db.owner();
    other.run("BEGIN").run(&sync_table("late"));
    owner.run(&sync_table("last"));
    assert_fails(&mut other, "COMMIT", "54000", "498");
    assert_fails(owner.run("BEGIN"), &sync_table("late"), "54000", "498");
    owner.run("ROLLBACK; SELECT cloudsync_init('last'), cloudsync_set('notices', 'on')");

    let mut device = Device::set_up(&mut owner);
    let one_more =
        "CREATE TABLE more (id TEXT NOT NULL PRIMARY KEY); SELECT cloudsync_init('more')";
    assert!(Device::set_up(&mut owner).try_rows(one_more).is_err());

    let hash = owner.schema_hash().cast_signed();
    owner
        .run("SELECT cloudsync_cleanup('last'); ALTER TABLE t1 ADD v text")
        .run(&sync_table("late"));
    device.rows(&owner.one::<String>(&format!("SELECT cloudsync_device_migration({hash})")));
    device.rows("INSERT INTO late VALUES ('from the device')");
    owner.run("INSERT INTO late VALUES ('from the server')");
    assert_eq!(
        sync_and_compare(&mut device, &mut owner, "SELECT id FROM late ORDER BY 1").len(),
        2
    );
}

#[test]
fn no_more_tables_are_adopted_than_a_device_can_take() {
    let (_, mut owner) = legacy_tenant("");
    // The tenant has two already.
    for n in 2..=MAX_TABLES {
        owner.run(&format!(
            "CREATE TABLE t{n} (id text PRIMARY KEY); CREATE TABLE t{n}_cloudsync (LIKE tasks_cloudsync);
             INSERT INTO cloudsync_table_settings VALUES ('t{n}', '*', 'algo', 'CausalLengthSet')"
        ));
    }
    assert_fails(&mut owner, "SELECT cloudsync_adopt()", "54000", "498");
}
