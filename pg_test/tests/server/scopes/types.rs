//! Equal values are one scope value, however they are spelled or typed.

use cloudsync_pg_test::fixtures::scopes::{assert_serves_visible_rows, confinement, set_policy};
use cloudsync_pg_test::{Cluster, Conn, Db};

const TYPES: &str = "
    CREATE EXTENSION citext;
    DO $$ BEGIN
        CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE COLLATION baseless (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
    EXCEPTION WHEN feature_not_supported THEN NULL; END $$;
    CREATE DOMAIN amount AS numeric CHECK (VALUE > 0);
    CREATE DOMAIN flag AS boolean;
    CREATE TYPE colour AS ENUM ('red', 'green');";

/// Some builds of PostgreSQL have no ICU, such as conda-forge's 16.
fn lacks_icu_for(owner: &mut Conn, case: [&str; 2]) -> bool {
    ["caseless", "baseless"].iter().any(|collation| case.concat().contains(collation))
        && owner.int("SELECT count(*) FROM pg_collation WHERE collname = 'caseless'") == 0
}

/// Makes `t` anew, with a scope `v` that has these values and a NULL.
fn fill(owner: &mut Conn, column_type: &str, values: &str) {
    owner.run(&format!(
        "DROP TABLE IF EXISTS t; CREATE TABLE t (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), v {column_type});
         GRANT SELECT ON t TO alice; SELECT cloudsync_init('t'); SELECT cloudsync_set_scope('t', 'v');
         INSERT INTO t (v) SELECT value::{column_type} FROM unnest(ARRAY[{values}, NULL]::text[]) value"
    ));
}

#[test]
fn equal_values_are_one_value() {
    let (db, mut owner) = Db::with(TYPES);
    let mut alice = db.connect("alice");
    let caseless = "text COLLATE caseless";
    // A scope that has a fingerprint counts one value more.
    for (column_type, stored, rule, values, rows) in [
        ("int2", "'-7', '7'", "v = -7 OR v = -7::int8 OR v = -7.00 OR v::int8 = -7::int2", 1, 1),
        (
            "int8",
            "'5000000000', '1'",
            "v = 5000000000 OR v = 5e9 OR v IN (SELECT 5e9 UNION SELECT 5e9)",
            1,
            1,
        ),
        (
            "numeric",
            "'1.0', '1.00', '10'",
            "v = 1 OR v = 1.000 OR v IN (SELECT generate_series(1, 1))",
            1,
            2,
        ),
        (
            "numeric",
            "'0.50', '1e30', 'NaN', '-0.0'",
            "v IN (.5, .500, 1e30, 1e30 + 0.0, 'NaN', 0)",
            4,
            4,
        ),
        ("amount", "'2.0', '3'", "v = 2 OR v = 2.00::amount", 1, 1),
        (
            "varchar(9)",
            "'alice', 'alice ', 'Alice'",
            "v = current_user OR v = 'alice'::char(8)",
            1,
            2,
        ),
        (
            "char(8)",
            "'alice', 'bob'",
            "v = 'alice  ' OR v = 'alice'::text OR v::text = current_user",
            1,
            1,
        ),
        ("name", "'alice', 'bob'", "v = current_user OR v = 'alice'::text", 1, 1),
        (
            "text",
            "repeat('é', 9000), 'e'",
            "v = repeat('é', 9000) OR v = repeat('éé', 4500) COLLATE \"C\"",
            1,
            1,
        ),
        ("citext", "'Émile', 'éMILE', 'emile'", "v = 'ÉMILE' OR v = 'Émile'::text", 2, 2),
        (
            caseless,
            "'Émile', 'éMILE', 'emile'",
            "v = 'ÉMILE' OR v = U&'E\\0301mile' OR v = 'Émile' COLLATE \"C\"",
            2,
            2,
        ),
        ("char(7) COLLATE caseless", "'Bob', 'eve'", "v = 'BOB ' OR v::text = 'bob'", 2, 1),
        (
            "uuid",
            "repeat('a', 32), repeat('b', 32)",
            "v = repeat('A', 32)::uuid OR v = repeat('a', 32)::uuid",
            1,
            1,
        ),
        (
            "flag",
            "'t', 'f'",
            "v OR v = true OR v IS TRUE OR v = (SELECT true) OR (SELECT false::flag)",
            1,
            1,
        ),
        ("colour", "'red', 'green'", "v = 'red' OR v = enum_first(NULL::colour)", 2, 1),
        ("bytea", "'ab', 'a'", "v = 'ab' OR v = '\\x6162'", 1, 1),
        (
            "date",
            "'2020-01-02', 'infinity', '2020-01-03'",
            "v IN ('2020-01-02', 'infinity') OR v = timestamp '2020-01-02' OR v = timestamp 'infinity'",
            2,
            2,
        ),
        (
            "timestamp",
            "'1999-01-02', '1999-01-02 01:00'",
            "v = date '1999-01-02' OR v = '1999-01-02 00:00'",
            1,
            1,
        ),
        (
            "timestamptz",
            "'2020-01-02 12:00+00', 'epoch'",
            "v IN ('2020-01-02 13:00+01', '2020-01-02 11:00-01')",
            1,
            1,
        ),
        ("time", "'12:00', '13:00'", "v IN ('12:00:00.0', '12:00 pm')", 1, 1),
        (
            "timetz",
            "'12:00-01', '13:00+00'",
            "v IN ('12:00-01', '12:00:00-01:00', '11:00-01')",
            2,
            1,
        ),
        ("interval", "'1 mon', '720 hours', '1 day'", "v IN ('30 days', '29 days 24 hours')", 1, 2),
    ] {
        if lacks_icu_for(&mut owner, [column_type, rule]) {
            continue;
        }
        fill(&mut owner, column_type, stored);
        set_policy(&mut owner, "t", rule);
        assert_eq!(confinement(&mut alice, "t"), Ok(values), "{column_type}: {rule}");
        assert_eq!(assert_serves_visible_rows(&mut alice, "t"), rows, "{column_type}: {rule}");
    }
}

#[test]
fn an_equality_that_disagrees_with_the_hash_does_not_confine() {
    let (db, mut owner) = Db::with(TYPES);
    let mut alice = db.connect("alice");
    for (column_type, stored, rule) in [
        ("text", "'Bob'", "v = 'bob' COLLATE caseless"),
        ("text", "'Bob'", "v COLLATE caseless IN (SELECT 'bob' UNION SELECT 'eve')"),
        ("text", "'Bob'", "v::citext = 'bob'"),
        ("text", "'Bob'", "v::citext = ANY ('{bob}')"),
        ("text", "'bobby'", "v::varchar(3) = 'bob'"),
        ("text", "repeat('a', 70)", "v::name = repeat('a', 63)::name"),
        ("text COLLATE caseless", "'é'", "v = 'e' COLLATE baseless"),
        ("varchar COLLATE caseless", "'bob '", "v = 'BOB'::char(3)"),
        ("citext", "'é'", "v::text = 'e' COLLATE baseless"),
        ("numeric", "'1.2'", "v::int = 1"),
        ("int8", "'9007199254740993'", "v = 9007199254740992::float8"),
        ("int4", "'-1'", "v::oid = 4294967295"),
        ("date", "'2020-01-02'", "v = date '2020-01-02'::timestamptz"),
        ("timestamp", "'2020-01-02 12:00'", "v = timestamp '2020-01-02 12:00'::timestamptz"),
        ("timestamp", "'2020-01-02 12:00'", "v::date = '2020-01-02'"),
    ] {
        if lacks_icu_for(&mut owner, [column_type, rule]) {
            continue;
        }
        fill(&mut owner, column_type, stored);
        set_policy(&mut owner, "t", rule);
        alice.run("SET timezone = 'Asia/Tokyo'");
        let advice = confinement(&mut alice, "t").expect_err(rule);
        assert!(advice.starts_with("this term"), "{advice}");
        assert_eq!(assert_serves_visible_rows(&mut alice, "t"), 1, "{rule}");
    }
}

#[test]
fn changed_labels_suspend_a_scope_until_it_is_set_again() {
    let (db, mut owner) = Db::with(TYPES);
    fill(&mut owner, "colour", "'red', 'green'");
    owner.run("SELECT cloudsync_set_scope('t', 'v', 'paint')");
    set_policy(&mut owner, "t", "v = 'red'");
    let rename = |from, to| format!("ALTER TYPE colour RENAME VALUE '{from}' TO '{to}'");

    // What is written meanwhile is found when the old labels are back.
    owner.run(&rename("red", "pink"));
    db.owner().run("INSERT INTO t (v) VALUES ('pink')");
    owner.run(&rename("pink", "red"));
    assert_eq!(confinement(&mut db.connect("alice"), "t"), Ok(2));
    assert_eq!(assert_serves_visible_rows(&mut db.connect("alice"), "t"), 2);

    owner.run(&rename("red", "pink")).run("ALTER TABLE t ADD unrelated int");
    let mut alice = db.connect("alice");
    let advice = confinement(&mut alice, "t").unwrap_err();
    assert!(
        advice.starts_with("SELECT cloudsync_set_scope('t', 'v', 'paint'); -- the locale"),
        "{advice}"
    );
    assert_eq!(assert_serves_visible_rows(&mut alice, "t"), 2);
    owner.run(&advice);
    assert_eq!(confinement(&mut alice, "t"), Ok(2));
    assert_eq!(assert_serves_visible_rows(&mut alice, "t"), 2);
}

#[test]
fn a_restore_under_another_locale_suspends_a_citext_scope() {
    let (db, mut owner) = Db::with(TYPES);
    fill(&mut owner, "citext", "'É', 'e'");
    set_policy(&mut owner, "t", "v = 'É'");
    let cluster = Cluster::shared();
    let file = cluster.dir.join(format!("{}.sql", db.name)).display().to_string();
    cluster.run_tool("pg_dump", &["--file", &file, &db.name]);
    for (options, is_confined) in
        [("", true), ("LOCALE 'C'", false), ("LOCALE 'C' ENCODING LATIN1", false)]
    {
        let copy = cluster.bare_database(options);
        cluster.run_tool("psql", &["-Xq", "-d", &copy.name, "-f", &file]);
        let mut alice = copy.connect("alice");
        assert_eq!(confinement(&mut alice, "t").is_ok(), is_confined, "{options}");
        assert_eq!(assert_serves_visible_rows(&mut alice, "t"), 1);
    }
}
