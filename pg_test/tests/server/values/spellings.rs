//! The server and three devices write values in their usual spellings, and all end equal.

use cloudsync_pg_test::{Conn, Db, Device};
use cloudsync_wire::Value;
use fastrand::Rng;

/// A column's declaration, and literals that both SQLite and PostgreSQL accept for it.
const COLUMNS: &[(&str, &[&str])] = &[
    ("boolean NOT NULL DEFAULT false", &["true", "false", "'true'", "'f'", "'yes'"]),
    ("smallint DEFAULT 7", &["1", "'2'", "' 3'", "4.0", "NULL"]),
    ("bigint", &["9007199254740993", "-1", "'12'", "NULL"]),
    ("serial", &["5", "6"]),
    ("real", &["0.1", "2", "'1e3'", "16777217", "NULL"]),
    ("double precision", &["0.1", "2", "'-0.5'", "1e300"]),
    ("numeric", &["1.10", "5", "6.5", "'7.0'", "NULL"]),
    ("numeric(10, 2) NOT NULL DEFAULT 0.5", &["3.014", "3.016", "3", "2.999", "'4.5'"]),
    ("money", &["'1.5'", "'$1,000'", "'2.005'"]),
    ("text NOT NULL DEFAULT current_user", &["'a'", "'é'", "''", "12"]),
    ("varchar(3)", &["'abc'", "'abd  '", "'a '"]),
    ("char(4) DEFAULT 'x'", &["'ab'", "'ab  '", "'b '"]),
    ("bytea", &["'plain'", "'\\x00ff'", "NULL"]),
    (
        "uuid NOT NULL DEFAULT gen_random_uuid()",
        &[
            "'0190A1B2-C3D4-7E5F-8A9B-0C1D2E3F4A5B'",
            "'0190a1b2-c3d4-7e5f-8a9b-0c1d2e3f4a5a'",
            "'{0190a1b2-c3d4-7e5f-8a9b-0c1d2e3f4a50}'",
            "'0190b1b2c3d47e5f8a9b0c1d2e3f4a5b'",
        ],
    ),
    ("date DEFAULT current_date", &["'2026-03-01'", "'2026-02-28T23:00:00Z'", "'March 2, 2026'"]),
    ("time", &["'08:00'", "'08:00:00.500'", "'7:30 PM'"]),
    ("timetz", &["'08:00+02'", "'08:00:00Z'"]),
    ("timestamp(0)", &["'2026-03-01T08:00:00.700'", "'2026-03-01 08:00:01'", "'2026-03-01'"]),
    (
        "timestamptz NOT NULL DEFAULT now()",
        &[
            "'2026-03-01T08:00:00Z'",
            "'2026-03-01T09:00:00.000Z'",
            "'2026-03-01T09:30:00+02:00'",
            "'2026-03-01 08:30:00+00'",
        ],
    ),
    ("interval", &["'P1D'", "'24 hours'", "'90 minutes'", "'1 day'"]),
    ("json", &[r#"'{"b": 1,  "a":2}'"#, "'[1]'"]),
    ("jsonb DEFAULT '{}'", &[r#"'{"b":1,"a":2}'"#, r#"'{"a": 1.0}'"#, "'[1,2]'", "'null'"]),
    ("inet", &["'10.0.0.1/32'", "'2001:DB8:0::1'", "'10.0.0.2'"]),
    ("macaddr", &["'08-00-2B-01-02-03'", "'08:00:2b:01:02:04'"]),
    ("int[]", &["'{1, 2}'", "'{1,3}'", "'{}'"]),
    ("text[]", &[r#"'{"a", "b c"}'"#, "'{a,b}'"]),
    ("int4range", &["'[1,2]'", "'(0,4)'", "'[1,3)'"]),
    ("point", &["'1, 2'", "'(1.50,2)'"]),
    ("tsvector", &["'b a'", "'a'"]),
    ("oid", &["12", "'9'"]),
    ("mood DEFAULT 'ok'", &["'sad'", "'ok'"]),
    ("price", &["1.005", "2"]),
    ("pair", &[r#"'(3/1/2026,"x")'"#, "'(2026-03-02,y)'"]),
    ("lowered", &["'ZZ'", "'Aa'", "'mm'"]),
    ("raised", &["'zz'", "'Aa'", "'MM'"]),
    ("edits", &["0", "100"]),
];

/// By the start of a column's declaration: what SQLite and PostgreSQL compute from its value `?`, each with
/// its own functions.
const COMPUTATIONS: &[(&str, &str, &str)] = &[
    ("boolean", "NOT ?", "(NOT ?)::int"),
    ("smallint", "? + 1", "? + 1"),
    ("bigint", "? - 2", "? - 2"),
    ("serial", "? * 2", "? * 2"),
    ("real", "? IN (0.1, 2, 1000)", "(? = ANY ('{0.1, 2, 1000}'::real[]))::int"),
    ("double", "sign(? - 0.1)", "sign(? - 0.1)"),
    ("numeric", "CAST(round(? * 1000) AS INTEGER)", "(? * 1000)::int"),
    ("price", "? > 1.5", "(? > 1.5)::int"),
    (
        "money",
        "CAST(round(? * 200) AS INTEGER) || (? > 100)",
        "((? * 200)::numeric::int)::text || (? > 100::money)::int",
    ),
    ("text[]", "json_array_length(?) || (? ->> 1)", "cardinality(?) || ?[2]"),
    ("text", "length(?)", "length(?)"),
    ("varchar", "length(?)", "length(?)"),
    ("char", "? || '.'", "? || '.'"),
    ("bytea", "lower(nullif(hex(?), ''))", "encode(?, 'hex')"),
    (
        "uuid",
        "? = '0190A1B2-C3D4-7E5F-8A9B-0C1D2E3F4A5B'",
        "(? = '0190A1B2-C3D4-7E5F-8A9B-0C1D2E3F4A5B')::int",
    ),
    ("date", "date(?, '+1 day')", "to_char(? + 1, 'YYYY-MM-DD')"),
    ("timestamptz", "unixepoch(?, '+1 day')", "floor(extract(epoch FROM ?)) + 86400"),
    ("timestamp", "unixepoch(?, '+1 hour')", "floor(extract(epoch FROM ?)) + 3600"),
    ("timetz", "time(?)", "(? AT TIME ZONE 'UTC')::time"),
    ("time", "strftime('%H:%M', ?, '+1 hour')", "to_char(? + '1 hour', 'HH24:MI')"),
    ("json", "? ->> 'b'", "? ->> 'b'"),
    ("int[]", "(? ->> 0) + (? ->> 1)", "?[1] + ?[2]"),
    ("oid", "? + 1", "?::int + 1"),
    ("edits", "? + 1", "? + 1"),
];

/// SQLite has no functions for the other types but those of text.
fn computations(table: &str) -> [String; 2] {
    let mut queries = ["SELECT id".to_owned(), "SELECT id".to_owned()];
    for (n, (declared, _)) in COLUMNS.iter().enumerate() {
        let found = COMPUTATIONS.iter().find(|it| declared.starts_with(it.0));
        let (_, sqlite, postgres) =
            found.unwrap_or(&("", "length(coalesce(?, ''))", "length(concat(?))"));
        for (query, computation) in queries.iter_mut().zip([sqlite, postgres]) {
            *query += &format!(", {}", computation.replace('?', &format!("c{n}")));
        }
    }
    queries.map(|query| format!("{query} FROM {table} ORDER BY id"))
}

const TYPES: &str = "
    CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE DOMAIN price AS numeric(6, 2);
    CREATE TYPE pair AS (a date, b text);
    CREATE DOMAIN lowered AS text; CREATE DOMAIN raised AS text; CREATE DOMAIN edits AS int;";

/// `plain` has the columns alone. In `tidied`, triggers rewrite the last three.
const TABLES: [&str; 2] = ["plain", "tidied"];

fn schema() -> String {
    let columns: Vec<_> =
        COLUMNS.iter().enumerate().map(|(n, (declared, _))| format!("c{n} {declared}")).collect();
    let columns = columns.join(", ");
    let [lowered, raised, edits] =
        [3, 2, 1].map(|from_end| format!("c{}", COLUMNS.len() - from_end));
    format!(
        "{TYPES}
         CREATE TABLE plain (id text PRIMARY KEY, {columns}); CREATE TABLE tidied (id text PRIMARY KEY, {columns});
         CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             NEW.{lowered} := lower(NEW.{lowered}); NEW.{raised} := upper(NEW.{raised}); RETURN NEW; END $$;
         CREATE TRIGGER tidy BEFORE INSERT OR UPDATE ON tidied FOR EACH ROW EXECUTE FUNCTION tidy();
         CREATE FUNCTION count_edit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             UPDATE tidied SET {edits} = coalesce({edits}, 0) + 1 WHERE id = NEW.id; RETURN NULL; END $$;
         CREATE TRIGGER count_edit AFTER UPDATE OF {lowered}, c0 ON tidied FOR EACH ROW EXECUTE FUNCTION count_edit();
         SELECT cloudsync_init('plain'), cloudsync_init('tidied');
         SELECT cloudsync_set_column(table_name, column_name, 'class', 'json') FROM information_schema.columns
         WHERE table_schema = 'public' AND table_name IN ('plain', 'tidied') AND data_type = 'ARRAY'"
    )
}

/// Writes few of the columns that a seed has picked, so that many writes meet in one.
fn random_write(rng: &mut Rng, picked: &[usize]) -> String {
    let table = TABLES[rng.usize(..2)];
    let id = rng.u32(..3);
    let count = rng.usize(1..5);
    let columns = rng.choose_multiple(picked.iter().copied(), count);
    let names: Vec<_> = columns.iter().map(|column| format!("c{column}")).collect();
    let values: Vec<_> = columns.iter().map(|&it| *rng.choice(COLUMNS[it].1).unwrap()).collect();
    let (names, values) = (names.join(", "), values.join(", "));
    match rng.u32(..20) {
        0..5 => format!(
            "INSERT INTO {table} (id, {names}) VALUES ('{id}', {values}) ON CONFLICT DO NOTHING"
        ),
        5 => format!("DELETE FROM {table} WHERE id = '{id}'"),
        _ => format!("UPDATE {table} SET (id, {names}) = (id, {values}) WHERE id = '{id}'"),
    }
}

/// The table as a device shows it, from the server's own rows.
fn rows_as_sent(server: &mut Conn, table: &str) -> Vec<String> {
    let mut cells = String::new();
    for (n, (declared, _)) in COLUMNS.iter().enumerate() {
        let value = match declared {
            _ if declared.starts_with("char(") => format!("c{n}::text"),
            _ if declared.ends_with("[]") => format!("to_json(c{n})"),
            _ => format!("c{n}"),
        };
        cells += &format!(", cloudsync_encode_value({value})");
    }
    let rows = server.client.query(&format!("SELECT id{cells} FROM {table} ORDER BY id"), &[]);
    let mut shown = Vec::new();
    for row in rows.unwrap() {
        let mut cells = vec![row.get::<_, String>(0)];
        for n in 1..row.len() {
            let encoded: Option<&[u8]> = row.get(n);
            cells.push(match encoded.map_or(Value::Null, |it| Value::decode(it).unwrap()) {
                Value::Null => "NULL".into(),
                Value::Integer(n) => n.to_string(),
                Value::Float(x) if x.abs() >= 1e21 => format!("{x:e}").replace('e', "e+"),
                Value::Float(x) => x.to_string(),
                Value::Text(text) => String::from_utf8(text.into()).unwrap(),
                Value::Blob(bytes) => hex::encode(bytes),
            });
        }
        shown.push(cells.join("|"));
    }
    shown
}

fn sync_all(server: &mut Conn, devices: &mut [Device]) {
    devices.iter_mut().for_each(|device| device.push(server));
    devices.iter_mut().for_each(|device| device.pull(server));
}

#[test]
fn all_end_equal_and_syncing_again_moves_nothing() {
    const SEEDS: usize = 6;
    let mut rows_compared = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed as u64);
        let (_, mut server) = Db::with(&schema());
        let mut devices = [(); 3].map(|()| Device::set_up(&mut server));
        // Each seed takes its share of the types, and the columns that the triggers rewrite.
        let mut picked: Vec<_> = (seed..COLUMNS.len() - 3).step_by(SEEDS).collect();
        picked.extend(COLUMNS.len() - 3..COLUMNS.len());
        let mut uploads = Vec::new();
        for round in 0..25 {
            for _ in 0..30 {
                let device = &mut devices[rng.usize(..3)];
                match rng.u32(..12) {
                    0..6 => _ = device.rows(&random_write(&mut rng, &picked)),
                    6 => _ = server.run(&random_write(&mut rng, &picked)),
                    7..9 => {
                        uploads.extend(device.take_upload().inspect(|it| _ = server.apply(it)));
                    }
                    9..11 => device.pull(&mut server),
                    _ => _ = rng.choice(&uploads).map(|again| server.apply(again)),
                }
            }
            sync_all(&mut server, &mut devices);
            for table in TABLES {
                let expected = rows_as_sent(&mut server, table);
                rows_compared += expected.len();
                for (number, device) in devices.iter_mut().enumerate() {
                    let held = device.rows(&format!("SELECT * FROM {table} ORDER BY id"));
                    assert_eq!(held, expected, "seed {seed}, round {round}, device {number}");
                    let [in_sqlite, in_postgres] = computations(table);
                    assert_eq!(
                        device.rows(&in_sqlite),
                        server.rows(&in_postgres),
                        "seed {seed}, round {round}"
                    );
                }
            }
            let version = server.db_version();
            for device in &mut devices {
                assert_eq!(device.take_upload(), None);
                assert_eq!(device.download.drain(&mut server), []);
            }
            uploads.iter().rev().take(5).for_each(|again| _ = server.apply(again));
            assert_eq!(
                server.db_version(),
                version,
                "seed {seed}, round {round}: {:?}",
                server.clocks(version)
            );
        }
    }
    assert!(rows_compared > 500);
}
