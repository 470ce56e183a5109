//! Values go from one PostgreSQL to another unchanged.

use cloudsync_pg_test::fixtures::NOTES;
use cloudsync_pg_test::{Cluster, Db, Download, Owned};

/// A type, and values of it. Those marked `true` can be a key.
const TYPES: &[(&str, bool, &[&str])] = &[
    ("boolean", true, &["t", "f"]),
    ("smallint", true, &["-32768", "7"]),
    ("integer", true, &["2147483647"]),
    ("bigint", true, &["-9223372036854775808", "9007199254740993"]),
    ("oid", true, &["4294967295"]),
    ("real", true, &["0.1", "-3.4028235e38", "NaN", "-Infinity"]),
    ("float8", true, &["0.30000000000000004", "5e-324", "-0", "NaN"]),
    (
        "numeric",
        true,
        &[
            "0.1",
            "12",
            "1e400",
            "123456789012345678901234567890.123456789",
            "0.1234567890123456",
            "NaN",
            "-Infinity",
        ],
    ),
    ("numeric(10, 2)", true, &["12.30"]),
    ("money", true, &["-1234.56"]),
    ("text", true, &["", "héllo 😀", "__[RLS]__"]),
    ("varchar(5)", true, &["ab "]),
    ("char(5)", true, &["ab"]),
    ("\"char\"", true, &["x"]),
    ("name", true, &["abc"]),
    ("bytea", true, &["\\x", "\\x00ff5c"]),
    ("uuid", true, &["0190A1B2-C3D4-7E5F-8A9B-0C1D2E3F4A5B"]),
    ("date", true, &["2024-02-03", "0044-03-15 BC", "infinity"]),
    ("time", true, &["12:34:56.789"]),
    ("timetz", true, &["12:34:56+02"]),
    ("timestamp", true, &["2024-02-03 12:34:56.123456"]),
    ("timestamptz", true, &["2024-02-03 12:34:56.5+02", "1880-01-01 00:00+00"]),
    ("interval", true, &["P-1Y2M-3DT4H5M6S"]),
    ("json", false, &["{\"b\": 1,  \"a\":[1,2]}"]),
    ("jsonb", true, &["{\"a\": 1.10}", "null"]),
    ("xml", false, &["text <a>b</a>"]),
    ("inet", true, &["2001:db8::1/64"]),
    ("macaddr", true, &["08:00:2b:01:02:03"]),
    ("varbit", true, &["101"]),
    ("point", false, &["(0.30000000000000004,2.5)"]),
    ("tsvector", true, &["a fat cat"]),
    ("tstzrange", true, &["[2024-02-03 00:00+00,)"]),
    ("date[]", true, &["{2024-02-03,NULL}", "[0:0]={2024-02-03}"]),
    ("bytea[]", true, &["{\"\\\\x00ff\"}"]),
    ("regclass", true, &["pair_holder"]),
    ("mood", true, &["ok"]),
    ("positive", true, &["7"]),
    ("pair", true, &["(2024-02-03,\"x y\")"]),
];

#[test]
fn every_common_type_survives_as_value_and_as_key_under_any_settings() {
    let mut setup =
        "CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE DOMAIN positive AS int CHECK (VALUE > 0);
                     CREATE TYPE pair AS (a date, b text); CREATE TABLE pair_holder ();"
            .to_owned();
    let mut inserts = String::new();
    for (n, (name, can_be_key, values)) in TYPES.iter().enumerate() {
        let key = if *can_be_key { name } else { "text" };
        setup += &format!(
            "CREATE TABLE t{n} (id {key} PRIMARY KEY, v {name}); SELECT cloudsync_init('t{n}', 'cls', 1);"
        );
        inserts.extend(
            values.iter().map(|value| format!("INSERT INTO t{n} VALUES ('{value}', '{value}');")),
        );
    }
    let ((_, mut source), (_, mut peer)) = (Db::with(&setup), Db::with(&setup));
    let odd = "SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Tokyo'; SET IntervalStyle = sql_standard; SET extra_float_digits = -3; SET bytea_output = escape;";
    let other = "SET DateStyle = 'German, YMD'; SET TimeZone = 'America/Lima'; SET IntervalStyle = iso_8601; SET array_nulls = off; SET xmloption = document;";
    // Updating every row leaves the hints stale, so that the reader must decode each key.
    source
        .run(odd)
        .run(&inserts)
        .run(&(0..TYPES.len()).map(|n| format!("UPDATE t{n} SET id = id;")).collect::<String>())
        .run("VACUUM FULL");
    let mut download = Download::new("");
    download.copy(source.run(other), peer.run(odd));
    for (n, (name, _, values)) in TYPES.iter().enumerate() {
        let query = format!("SELECT id::text, v::text FROM t{n} ORDER BY 2");
        assert_eq!(peer.run("RESET ALL").rows(&query).len(), values.len(), "{name}");
        // A key does not keep the sign of zero.
        let expected: Vec<_> = source
            .run("RESET ALL")
            .rows(&query)
            .iter()
            .map(|row| row.replace("-0|", "0|"))
            .collect();
        assert_eq!(peer.rows(&query), expected, "{name}");
    }
    // Every change ties with itself, whatever the settings.
    let version = peer.db_version();
    Download::new("").copy(&mut source, peer.run(other));
    assert_eq!(peer.db_version(), version);
    download.copy(
        source
            .run(odd)
            .run(&(0..TYPES.len()).map(|n| format!("DELETE FROM t{n};")).collect::<String>()),
        &mut peer,
    );
    assert_eq!(peer.int("SELECT count(*) FROM cloudsync_changes WHERE cl <> 2"), 0);
}

#[test]
fn text_is_utf8_on_the_wire_in_any_database_encoding() {
    let db = Cluster::shared().bare_database("ENCODING LATIN1 LOCALE 'C'");
    db.superuser().run("CREATE EXTENSION cloudsync");
    let setup = format!(
        "{NOTES} CREATE TABLE \"été\" (\"clé\" text PRIMARY KEY, \"à\" varchar(3)[]); SELECT cloudsync_init('été');"
    );
    let (mut latin, (_, mut utf8)) = (db.owner(), Db::with(&setup));
    latin.run(&setup).run("INSERT INTO \"été\" VALUES ('é', '{ààà}')");
    Download::new("").copy(&mut latin, &mut utf8);
    assert_eq!(utf8.rows("TABLE \"été\""), ["é|{ààà}"]);
    let mut back = Download::new("");
    back.copy(utf8.run("UPDATE \"été\" SET \"à\" = '{üüü}'"), &mut latin);
    assert_eq!(
        latin.rows("SELECT t.*, tbl, col_name FROM \"été\" t, cloudsync_changes"),
        ["é|{üüü}|été|à"]
    );
    let beyond_latin = back.call(utf8.run("INSERT INTO notes VALUES ('😀')"));
    latin.apply_fails(&beyond_latin[0].payload, "22P05");
}

#[test]
fn an_error_cut_in_mid_character_is_reported_in_sql_ascii() {
    let db = Cluster::shared().bare_database("ENCODING SQL_ASCII LOCALE 'C'");
    db.superuser().run("CREATE EXTENSION cloudsync");
    let mut owner = db.owner();
    owner.run(NOTES).run("ALTER TABLE notes ADD CHECK (length(body) < 5)");
    let long = format!("x{}", "é".repeat(50));
    owner.merge_fails(&[cloudsync_pg_test::Owned::text("notes", "a", "body", &long, 1)], "23514");
}

#[test]
fn a_zones_abbreviation_means_the_same_to_uploads_and_the_connection_keeps_its_own() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY, at timestamptz); SELECT cloudsync_init('t')",
    );
    let own_reading = "SELECT '2024-01-01 12:00 CST'::timestamptz";
    let before = owner.run("SET timezone = 'Asia/Shanghai'").rows(own_reading);
    owner.merge(&[Owned::text("t", "k", "at", "2024-01-01 12:00 CST", 1)]);
    assert_eq!(owner.rows(own_reading), before);
    assert_eq!(owner.rows("SELECT at AT TIME ZONE 'UTC' FROM t"), ["2024-01-01 18:00:00"]);
}
