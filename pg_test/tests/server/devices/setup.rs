//! The script of `cloudsync_device_setup()`, on the makers' device.

use cloudsync_pg_test::fixtures::{NOTHING, sync_and_compare, with_zone_minutes};
use cloudsync_pg_test::{Conn, Db, Device, changes_in};
use cloudsync_wire::payload::Payload;

/// A synced table `t` that has a column `c0`, `c1` and so on for each of these declarations.
fn table_of(prelude: &str, columns: &[&str]) -> (Db, Conn) {
    let mut sql = format!("{prelude}; CREATE TABLE t (id text PRIMARY KEY");
    for (n, column) in columns.iter().enumerate() {
        sql += &format!(", c{n} {column}");
    }
    Db::with(&(sql + "); GRANT ALL ON t TO alice; SELECT cloudsync_init('t', 'cls', 2)"))
}

#[test]
fn a_device_inserts_with_constant_defaults_as_the_server_does() {
    let prelude = "CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE pair AS (a int, b text);
        CREATE DOMAIN score AS int DEFAULT 7 CHECK (VALUE > 0); CREATE DOMAIN rank AS score";
    let columns = [
        "boolean NOT NULL DEFAULT false",
        "bigint DEFAULT -9223372036854775808",
        "smallint DEFAULT 2 * 3",
        "real DEFAULT 0.1",
        "float8 DEFAULT '-Infinity'",
        "float8 DEFAULT 3",
        "numeric(10, 2) DEFAULT 4.999",
        "numeric DEFAULT 0.25",
        "text DEFAULT E'it''s \"é\" \\\\ \\n-- /* ); DROP TABLE t; '",
        "varchar(5) DEFAULT ''",
        "text DEFAULT 5",
        "char(5) DEFAULT 'ab'",
        "bytea DEFAULT '\\x00ff'",
        "jsonb DEFAULT '{\"a\":1}'",
        "varchar(3)[] DEFAULT ARRAY['a', 'b c']",
        "timestamptz DEFAULT '2026-03-01 09:00+01'",
        "date DEFAULT '2026-03-01'",
        "interval DEFAULT make_interval(days => 2)",
        "mood DEFAULT 'ok'",
        "pair DEFAULT ROW(1, 'x y')",
        "score",
        "rank DEFAULT 9",
    ];
    let (db, mut owner) = table_of(prelude, &columns);
    let mut alice = db.connect("alice");
    alice.run("SET DateStyle = German; SET TimeZone = 'Asia/Tokyo'; SET IntervalStyle = iso_8601");
    let mut device = Device::set_up(&mut alice);
    owner.run("INSERT INTO t (id) VALUES ('server')");
    device.rows("INSERT INTO t (id) VALUES ('device')");
    device.pull(&mut alice);
    for (n, column) in columns.iter().enumerate() {
        let values = device.rows(&format!("SELECT quote(c{n}) FROM t"));
        assert!(values[0] == values[1] && values[0] != "NULL", "{column}: {values:?}");
    }
    device.push(&mut alice);
    assert_eq!(owner.int("SELECT count(*) FROM t"), 2);
    assert_eq!(owner.int("SELECT count(DISTINCT to_jsonb(t) - 'id') FROM t"), 1);
}

#[test]
fn the_current_time_is_spelled_as_the_server_sends_it() {
    let columns = [
        "timestamptz NOT NULL DEFAULT now()",
        "timestamptz DEFAULT CURRENT_TIMESTAMP",
        "timestamptz DEFAULT timezone('utc'::text, now())",
        "timestamptz(0) DEFAULT clock_timestamp()",
        "timestamptz DEFAULT CURRENT_TIMESTAMP(2)",
        "timestamptz DEFAULT date_trunc('second', statement_timestamp())",
        "timestamptz DEFAULT now() + interval '7 days 1 hour'",
        "timestamptz DEFAULT now() - interval '90 minutes'",
        "timestamp DEFAULT (now() AT TIME ZONE 'UTC')",
        "timestamp(1) DEFAULT LOCALTIMESTAMP",
        "timestamp DEFAULT CURRENT_DATE",
        "date DEFAULT now()",
        "date DEFAULT CURRENT_DATE + 30",
        "time DEFAULT LOCALTIME",
        "timetz DEFAULT CURRENT_TIME",
        "stamp",
        "text DEFAULT now()",
    ];
    let (_, mut owner) = table_of("CREATE DOMAIN stamp AS timestamptz DEFAULT now()", &columns);
    let mut device = Device::set_up(&mut owner);
    owner.run("SET TimeZone = UTC; INSERT INTO t (id) VALUES ('before')");
    // Some of these fall on a millisecond that ends in a zero.
    for n in 0..60 {
        device.rows(&format!("INSERT INTO t (id) VALUES ('{n}')"));
    }
    device.push(&mut owner);
    owner.run("INSERT INTO t (id) VALUES ('after')");
    let own_rows = "SELECT * FROM t WHERE id < 'a' ORDER BY id";
    assert_eq!(device.rows(own_rows), with_zone_minutes(owner.rows(own_rows)));
    for (n, column) in columns.iter().enumerate() {
        let time = if column.starts_with("time ") || column.starts_with("timetz") {
            format!("CURRENT_DATE + c{n}")
        } else {
            format!("c{n}::timestamptz")
        };
        let is_between = format!(
            "SELECT bool_and(coalesce({time} BETWEEN
                 (SELECT {time} - interval '2s' FROM t WHERE id = 'before')
                 AND (SELECT {time} + interval '2s' FROM t WHERE id = 'after'), false)) FROM t"
        );
        assert!(owner.one::<bool>(&is_between), "{column}");
    }
}

#[test]
fn random_uuids_fill_keys_and_columns() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE t (id uuid PRIMARY KEY DEFAULT cloudsync_uuid(), a uuid NOT NULL DEFAULT gen_random_uuid(),
             b text DEFAULT gen_random_uuid(), c varchar(36) DEFAULT gen_random_uuid()::text);
         SELECT cloudsync_init('t')",
    );
    let mut device = Device::set_up(&mut owner);
    device.rows("PRAGMA trusted_schema = off");
    device.rows(&"INSERT INTO t DEFAULT VALUES;".repeat(50));
    sync_and_compare(&mut device, &mut owner, "SELECT * FROM t ORDER BY id");
    let well_formed = "SELECT count(DISTINCT a) FROM t
        WHERE id::text ~ '^.{14}7.{4}[89ab]' AND a::text ~ '^.{14}4.{4}[89ab]' AND b::uuid <> c::uuid
            AND left(id::text, 5) = left(cloudsync_uuid()::text, 5)";
    assert_eq!(owner.int(well_formed), 50);
}

#[test]
fn no_users_code_runs_and_what_only_the_server_can_compute_is_left_out() {
    let prelude = "
        CREATE FUNCTION trap(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RAISE WARNING ''ran''; RETURN 1; END';
        CREATE FUNCTION public.now() RETURNS timestamptz LANGUAGE sql AS 'SELECT NULL::timestamptz';
        CREATE OPERATOR ! (RIGHTARG = int, FUNCTION = trap);
        CREATE DOMAIN checked AS int CHECK (trap(VALUE) = 1)";
    let columns = [
        "checked DEFAULT 5",
        "int DEFAULT trap(1)",
        "int DEFAULT 1 + (! 1)",
        "checked[] DEFAULT ARRAY[1]",
        "int DEFAULT 1 / 0",
        "timestamptz DEFAULT public.now()",
        "timestamp DEFAULT timezone('Asia/Tokyo', now())",
        "timestamptz DEFAULT now() + interval '1 month'",
        "text DEFAULT current_user",
        "text DEFAULT current_setting('port')",
        "varchar(8) DEFAULT gen_random_uuid()::varchar(8)",
        "numeric DEFAULT 12345678901234567.89",
        "serial",
    ];
    let (db, _) = table_of(prelude, &columns);
    let mut bob = db.connect("bob");
    let mut device = Device::set_up(bob.run("BEGIN READ ONLY"));
    assert_eq!(bob.warnings(), NOTHING);
    let row = device.rows("INSERT INTO t (id) VALUES ('a'); SELECT * FROM t");
    assert_eq!(
        row,
        [format!("a|5{}|12345678901234567.89|NULL", "|NULL".repeat(columns.len() - 3))]
    );
}

#[test]
fn a_row_that_arrives_in_parts_takes_no_default() {
    let (db, _) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY, title text, role text DEFAULT 'user');
         GRANT ALL ON t TO alice; SELECT cloudsync_init('t');
         INSERT INTO t VALUES ('a', 'x', 'admin')",
    );
    let mut alice = db.connect("alice");
    let mut device = Device::set_up(&mut alice);
    let changes = alice.changes();
    device.apply(&alice.payload(&changes[..1]));
    assert_eq!(device.rows("SELECT * FROM t"), ["a|x|NULL"]);
    // Apps call this at every start, and it records each column that has no clock.
    device.rows("SELECT cloudsync_init('t')");
    assert_eq!(sync_and_compare(&mut device, &mut alice, "SELECT * FROM t"), ["a|x|admin"]);
}

#[test]
fn odd_names_stay_names_and_the_hash_is_the_one_that_the_server_expects() {
    let (_, mut owner) = Db::with(
        r#"CREATE TABLE "it's ""a"" -- t" ("k';
/*" int PRIMARY KEY, "v"" */" text DEFAULT '''', "p; --" int REFERENCES "it's ""a"" -- t");
           CREATE TABLE flags (id boolean PRIMARY KEY, v text);
           SELECT cloudsync_init('it''s "a" -- t', 'cls', 1), cloudsync_init('flags', 'gos')"#,
    );
    let mut device = Device::set_up(&mut owner);
    let table = r#""it's ""a"" -- t""#;
    device.rows(&format!(
        "INSERT INTO {table} (\"p; --\") VALUES (1); INSERT INTO flags VALUES (1, 'x')"
    ));
    let upload = device.take_upload().unwrap();
    let setup_hash = owner.int("SELECT setup_hash FROM cloudsync_schemas WHERE is_current");
    assert_eq!(Payload::parse(&upload).unwrap().schema_hash(), setup_hash.cast_unsigned());
    owner.apply(&upload);
    owner.run(&format!("INSERT INTO {table} VALUES (2, 'y', 1)"));
    let rows =
        sync_and_compare(&mut device, &mut owner, &format!("SELECT * FROM {table} ORDER BY 1"));
    assert_eq!(rows, ["1|'|1", "2|y|1"]);
    assert!(device.try_rows("DELETE FROM flags").unwrap_err().contains("grow-only"));
}

#[test]
fn foreign_keys_get_indexes_and_join_however_a_uuid_is_spelled() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE p (id uuid PRIMARY KEY, v text);
         CREATE TABLE c (id uuid PRIMARY KEY REFERENCES p, p uuid REFERENCES p, FOREIGN KEY (p) REFERENCES c);
         CREATE TABLE c_p_fkey (id text PRIMARY KEY);
         SELECT cloudsync_init('p'), cloudsync_init('c'), cloudsync_init('c_p_fkey')",
    );
    let mut phone = Device::set_up(&mut owner);
    phone.rows("INSERT INTO p VALUES ('0190A1B2-C3D4-7E5F-8A9B-0C1D2E3F4A5B', 'parent')");
    phone.push(&mut owner);
    owner.run("INSERT INTO c SELECT id, id FROM p");
    let mut device = Device::set_up(&mut owner);
    let join = "SELECT v FROM c JOIN p ON c.p = p.id";
    assert_eq!(sync_and_compare(&mut device, &mut owner, join), ["parent"]);
    let indexes =
        "SELECT name FROM sqlite_master WHERE type = 'index' AND tbl_name = 'c' AND sql NOT NULL";
    assert_eq!(device.rows(indexes), ["c_p_fkey1"]);
    let plan = device.rows("EXPLAIN QUERY PLAN SELECT * FROM c WHERE p = 'x'").concat();
    assert!(plan.contains("c_p_fkey1"), "{plan}");
    assert_eq!(device.rows("PRAGMA foreign_key_list(c)"), NOTHING);
}

#[test]
fn only_a_device_that_has_blocks_is_told_of_them() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY, body text);
         SELECT cloudsync_init('t', 'gos'), cloudsync_set_column('t', 'body', 'algo', 'block'),
             cloudsync_set_column('t', 'body', 'delimiter', E'''\\n--'), cloudsync_set_column('t', 'body', 'note', 'private')",
    );
    let settings = "SELECT col_name, key, value FROM cloudsync_table_settings WHERE tbl_name = 't' ORDER BY key";
    assert_eq!(Device::set_up(&mut owner).rows(settings), ["*|algo|cls"]);
    // The pinned device predates blocks, so here the script looks for a function that it does have.
    let script: String = owner.one("SELECT cloudsync_device_setup()");
    let mut newer = Device::new(&script.replace("cloudsync_text_materialize", "cloudsync_uuid"));
    assert_eq!(newer.rows(settings), ["body|algo|block", "body|delimiter|'\n--"]);
}

#[test]
fn a_key_out_of_column_order_syncs_both_ways() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE t (a text, v text, b int, PRIMARY KEY (b, a)); SELECT cloudsync_init('t', 'cls', 8);
         INSERT INTO t VALUES ('1', 'first', 2), ('2', 'second', 1)",
    );
    let mut device = Device::set_up(&mut owner);
    let mut other = Device::set_up(&mut owner);
    let query = "SELECT a, b, v FROM t ORDER BY a, b";
    sync_and_compare(&mut device, &mut owner, query);
    let writes = [
        "INSERT INTO t (a, b, v) VALUES ('#', 7, 'new')",
        "UPDATE t SET v = 'edited by #' WHERE a = '1' AND b = 2",
        "UPDATE t SET b = 8 WHERE a = '#'",
        "DELETE FROM t WHERE a = '#'",
    ];
    for write in writes {
        device.rows(&write.replace('#', "device"));
        sync_and_compare(&mut device, &mut owner, query);
        owner.run(&write.replace('#', "server"));
        sync_and_compare(&mut device, &mut owner, query);
        sync_and_compare(&mut other, &mut owner, query);
    }
    assert_eq!(owner.rows(query), ["1|2|edited by server", "2|1|second"]);

    // The device's own hash is still understood after a migration.
    device.rows("SELECT cloudsync_init('t'); UPDATE t SET v = 'late' WHERE a = '2'");
    owner.run("ALTER TABLE t RENAME v TO w");
    let upload = device.take_upload().unwrap();
    assert_eq!(
        changes_in(&upload)[0].key,
        owner.one::<Vec<u8>>("SELECT cloudsync_pk_encode(1, '2'::text)")
    );
    owner.apply(&upload);
    assert_eq!(owner.rows("SELECT w FROM t WHERE a = '2'"), ["late"]);
}

#[test]
fn a_padded_key_joins_with_the_column_that_refers_to_it() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE p (id char(5) PRIMARY KEY); CREATE TABLE c (id text PRIMARY KEY, p char(5) REFERENCES p);
         SELECT cloudsync_init('p'), cloudsync_init('c'); INSERT INTO p VALUES ('ab'); INSERT INTO c VALUES ('1', 'ab')",
    );
    let mut device = Device::set_up(&mut owner);
    // An app may pad a key itself.
    device.rows("INSERT INTO p VALUES ('cd   ')");
    device.push(&mut owner);
    owner.run("INSERT INTO c VALUES ('2', 'cd')");
    let join = "SELECT c.id FROM c JOIN p ON c.p = p.id ORDER BY 1";
    assert_eq!(sync_and_compare(&mut device, &mut owner, join), ["1", "2"]);
    assert_eq!(device.rows("SELECT quote(p) FROM c ORDER BY id"), ["'ab'", "'cd'"]);
}

#[test]
fn a_grow_only_table_may_have_any_name() {
    for name in ["plain", "a \"b\" -- c", "x'); END; DROP TABLE y; --"] {
        let table = format!("\"{}\"", name.replace('"', "\"\""));
        let (_, mut owner) = Db::with(&format!(
            "CREATE TABLE {table} (id text PRIMARY KEY, v text, w text); SELECT cloudsync_init($${name}$$, 'gos');
             INSERT INTO {table} VALUES ('a', '1', '2')"
        ));
        let mut device = Device::set_up(&mut owner);
        device.rows(&format!("INSERT INTO {table} VALUES ('b', '3', '4')"));
        let query = format!("SELECT * FROM {table} ORDER BY id");
        assert_eq!(sync_and_compare(&mut device, &mut owner, &query), ["a|1|2", "b|3|4"]);
        assert!(device.try_rows(&format!("UPDATE {table} SET v = 'x'")).is_err(), "{name}");
        assert!(device.try_rows(&format!("DELETE FROM {table}")).is_err(), "{name}");
    }
}

#[test]
fn a_space_counts_in_the_hash_as_it_does_on_the_device() {
    for name in ["a -- b", "a /* b", "a /*b*/, c", "a é(b)", "a \t(b)", "a /**/ ;b"] {
        let (_, mut owner) = Db::with(&format!(
            "CREATE TABLE t (id text PRIMARY KEY, \"{name}\" text); SELECT cloudsync_init('t'); INSERT INTO t VALUES ('a', 'x')"
        ));
        let mut device = Device::set_up(&mut owner);
        assert_eq!(sync_and_compare(&mut device, &mut owner, "SELECT * FROM t"), ["a|x"]);
    }
}
