//! Many rows in one notice, and the estimate of what is left of a download.

use cloudsync_pg_test::fixtures::number_in;
use cloudsync_pg_test::fixtures::teams::{NOTES, TEAMS};
use cloudsync_pg_test::{Conn, Db, Device, Phone, Request, changes_in};
use fastrand::Rng;
use serde_json::json;

/// Every table is seen by the members of the row's team, but for `new`, which is seen by all.
const EVERY_TYPE: &str = r#"
    CREATE TABLE members (team int, who text);
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TABLE "Things" (id uuid PRIMARY KEY, team int, "Name" text, big bigint, f float8, r real, flag boolean, data bytea,
        at timestamptz, day date, doc jsonb, tags text[], mood mood, wide numeric, price numeric(8, 2), cash money, "row" char(3));
    CREATE TABLE links (a int, b text, team int, PRIMARY KEY (a, b, team));
    CREATE TABLE new (pk bytea PRIMARY KEY, value text DEFAULT 'x', held float8, its_pk int);
    GRANT ALL ON members, "Things", links, new TO alice;
    ALTER TABLE "Things" ENABLE ROW LEVEL SECURITY; ALTER TABLE links ENABLE ROW LEVEL SECURITY;
    CREATE POLICY p ON "Things" USING (team IN (SELECT team FROM members WHERE who = current_user));
    CREATE POLICY p ON links USING (team IN (SELECT team FROM members WHERE who = current_user));
    SELECT cloudsync_init('"Things"'), cloudsync_init('links'), cloudsync_init('new');
    INSERT INTO members VALUES (0, 'alice')"#;

const VALUES: [(&str, &[&str]); 15] = [
    ("\"Name\"", &["''", "'plain'", "'12'", "E'\\u00e9\\U0001F600\\n\"'", "repeat('long', 2000)"]),
    ("big", &["0", "-1", "9223372036854775807", "-9223372036854775807 - 1"]),
    ("f", &["0.1", "'-0'", "1e308", "5e-324", "'Infinity'", "3"]),
    ("r", &["0.7", "-2"]),
    ("flag", &["true", "false"]),
    ("data", &["''", "'\\x00'", "'\\xff0001'"]),
    ("at", &["'2026-03-01 08:00:00.5Z'", "'infinity'"]),
    ("day", &["'2026-03-01'"]),
    ("doc", &["'{\"a\": [1, null]}'", "'7'"]),
    ("tags", &["'{}'", "'{a,\"b c\"}'"]),
    ("mood", &["'sad'", "'glad'"]),
    ("wide", &["1", "0.5", "12345678901234567890.123456789"]),
    ("price", &["3", "19.99"]),
    ("cash", &["'1040.50'"]),
    ("\"row\"", &["'a'"]),
];

fn value(choices: &[&str], rng: &mut Rng) -> String {
    choices.get(rng.usize(..=choices.len())).unwrap_or(&"NULL").to_string()
}

fn write_on_server(rng: &mut Rng) -> String {
    let (team, first) = (rng.u8(..3), rng.u8(..60));
    let some = format!("generate_series({first}, {first} + {}) n", rng.u8(..30));
    let ids = format!("(SELECT md5(n::text)::uuid FROM {some})");
    let (column, choices) = VALUES[rng.usize(..VALUES.len())];
    match rng.u8(..12) {
        0..3 => {
            let values = VALUES.map(|(_, choices)| value(choices, rng)).join(", ");
            format!(
                r#"INSERT INTO "Things" SELECT md5(n::text)::uuid, {team}, {values} FROM {some} ON CONFLICT DO NOTHING"#
            )
        }
        3 | 4 => {
            format!(r#"UPDATE "Things" SET {column} = {} WHERE id IN {ids}"#, value(choices, rng))
        }
        5 => format!(
            r#"DELETE FROM "Things" WHERE id IN {ids}; DELETE FROM links WHERE a IN (SELECT n FROM {some})"#
        ),
        6 => format!("INSERT INTO links SELECT n, 'b', {team} FROM {some} ON CONFLICT DO NOTHING"),
        7 => format!(
            "INSERT INTO new SELECT int4send(n), n, n / 3.0, n FROM {some} ON CONFLICT (pk) DO UPDATE SET held = {team}"
        ),
        8 => "SELECT cloudsync_recheck()".to_owned(),
        _ => format!(
            "WITH gone AS (DELETE FROM members WHERE team = {team} RETURNING 1)
             INSERT INTO members SELECT {team}, 'alice' WHERE NOT EXISTS (TABLE gone)"
        ),
    }
}

fn write_on_device(rng: &mut Rng) -> String {
    let nth = rng.u8(..20);
    let of = |table, key| format!("(SELECT {key} FROM {table} ORDER BY 1 LIMIT 3 OFFSET {nth})");
    let any = ["NULL", "-1", "2.5", "'text'", "x'00'"][rng.usize(..5)];
    match rng.u8(..5) {
        0 | 1 => format!(
            "UPDATE Things SET Name = '{nth}', flag = {} WHERE id IN {}",
            nth % 2,
            of("Things", "id")
        ),
        2 => format!("DELETE FROM Things WHERE id IN {}", of("Things", "id")),
        3 => format!("INSERT OR IGNORE INTO links VALUES ({nth}, 'b', 0)"),
        _ => format!("INSERT OR IGNORE INTO new VALUES (x'000000{nth:02x}', {any}, {any}, {any})"),
    }
}

/// Every value with its class, and every clock with its author.
fn contents(device: &mut Device) -> Vec<String> {
    let mut rows = Vec::new();
    for table in ["Things", "links", "new"] {
        let columns = device
            .rows(&format!("SELECT 'quote(\"' || name || '\")' FROM pragma_table_info('{table}')"));
        rows.extend(
            device.rows(&format!("SELECT {} FROM {table} ORDER BY 1, 2, 3", columns.join(", "))),
        );
        rows.extend(device.rows(&format!(
            "SELECT pk, col_name, col_version, CASE WHEN it.site_id THEN site.site_id END
             FROM {table}_cloudsync it JOIN cloudsync_site_id site ON site.rowid = it.site_id ORDER BY 1, 2"
        )));
    }
    rows
}

/// Downloads without uploading, and loses some responses. Returns how many changes came in packs.
fn download(phone: &mut Phone, budget: u32, rng: &mut Rng) -> usize {
    let mut packed = 0;
    phone.device.download.limits =
        format!("schema_hash => '{}', max_window_rows => {budget}", phone.hash());
    loop {
        let chunks = phone.device.download.call(&mut phone.server);
        for chunk in &chunks {
            packed += changes_in(&chunk.payload).len() - chunk.rows as usize;
            // A chunk can come twice.
            (0..=u8::from(rng.u8(..4) == 0)).for_each(|_| _ = phone.device.apply(&chunk.payload));
        }
        if chunks.is_empty() {
            return packed;
        }
    }
}

#[test]
fn a_device_ends_the_same_with_packs_and_without() {
    let mut packed = 0;
    for seed in 0..number_in("SEEDS", 4) {
        let rng = &mut Rng::with_seed(seed);
        let (db, mut owner) = Db::with(EVERY_TYPE);
        let mut third = Phone::of_example(db.connect("alice"));
        let mut phones = [(); 2].map(|()| {
            let mut server = db.connect("alice");
            let device = Device::new(&server.one::<String>("SELECT cloudsync_device_setup()"));
            let mut phone = Phone { server, device };
            phone.write("PRAGMA trusted_schema = off").upload();
            phone
        });
        for round in 0..12 {
            (0..6).for_each(|_| _ = owner.run(&write_on_server(rng)));
            third.run_loop().write(&write_on_device(rng)).run_loop();
            let (edit, budget) = (write_on_device(rng), [150, 1000, 100_000][rng.usize(..3)]);
            for (phone, packs) in phones.iter_mut().zip(["on", "off"]) {
                owner.run(&format!("SELECT cloudsync_set('packs', '{packs}')"));
                let count = download(phone.write(&edit), budget, &mut rng.clone());
                assert!(packs == "on" || count == 0);
                packed += count;
            }
            let [with, without] = phones.each_mut().map(|it| contents(&mut it.device));
            let difference = with.iter().zip(&without).find(|(a, b)| a != b);
            assert!(with == without, "seed {seed}, round {round}: {difference:?}");
            let [with, without] = phones.each_mut().map(|it| it.device.own_changes_after(0).len());
            assert_eq!(with, without, "seed {seed}, round {round}");
        }
    }
    assert!(packed > 5000, "{packed}");
}

/// alice's team has that many notes, and her phone is new.
fn with_notes(count: usize) -> (Db, Conn, Phone) {
    let (db, mut owner) = Db::with(&TEAMS.replace(", cloudsync_set('notices', 'on')", ""));
    owner.run(&format!(
        "INSERT INTO members VALUES ('a', 'alice');
         INSERT INTO notes SELECT n, 'a', NULL, 'body ' || n FROM generate_series(1, {count}) n"
    ));
    let mut server = db.connect("alice");
    let device = Device::of_example(&mut server);
    (db, owner, Phone { server, device })
}

#[test]
fn a_first_sync_and_a_join_come_in_packs_within_their_limits_and_an_update_does_not() {
    let (_db, mut owner, mut phone) = with_notes(20_000);
    owner.run("SELECT cloudsync_set('payload_max_chunk_size', '262144')");
    phone.device.serve_request(&mut phone.server);
    for (write, changes, is_packed) in [
        ("INSERT INTO notes SELECT 'b' || n, 'b' FROM generate_series(1, 300) n", 60_000, true),
        ("INSERT INTO members VALUES ('b', 'alice')", 900, true),
        ("UPDATE notes SET body = 'new' WHERE team = 'b'", 300, false),
    ] {
        owner.run(write);
        let (mut rows, mut received) = (0, 0);
        while let Request::Download(download) = phone.device.request() {
            let chunks = download.limited_by("max_window_rows => 25000").call(&mut phone.server);
            let of_call: usize = chunks.iter().map(|it| changes_in(&it.payload).len()).sum();
            assert!(of_call <= 25_000 && chunks.iter().all(|it| it.size <= 262_144));
            (rows, received) =
                (rows + chunks.iter().map(|it| it.rows).sum::<i64>(), received + of_call);
            phone.device.respond(&chunks);
            if !phone.device.is_syncing() {
                break;
            }
        }
        assert_eq!((received, rows < changes as i64 / 20), (changes, is_packed), "{write}");
        assert_eq!(phone.assert_holds(NOTES).device.unsent(), []);
    }
}

#[test]
fn the_rows_of_a_pack_that_fails_come_one_by_one_in_the_same_sync() {
    for obstacle in [
        "CREATE TRIGGER picky BEFORE INSERT ON notes WHEN NEW.id = '150' BEGIN SELECT RAISE(ABORT, 'no'); END",
        "CREATE UNIQUE INDEX picky ON notes (CASE id WHEN '150' THEN '149' ELSE id END)",
        "DROP TRIGGER \"notes unpacks rows\"",
    ] {
        let (_db, _owner, mut phone) = with_notes(500);
        let expected = if obstacle.starts_with("DROP") { 500 } else { 499 };
        assert_eq!(phone.write(obstacle).run_loop().ids().len(), expected, "{obstacle}");
        assert_eq!(phone.device.unsent(), []);
    }
}

#[test]
fn the_loop_reports_a_progress_that_is_near_the_truth_in_one_large_version_and_in_a_replay() {
    let (_db, mut owner, mut phone) = with_notes(30_000);
    phone.device.download.limits = "max_window_rows => 9000".into();
    for then in ["DELETE FROM members", "INSERT INTO members VALUES ('a', 'alice')", ""] {
        let progress = phone.run_loop().device.command(json!({ "command": "progress" })).unwrap();
        let shares: Vec<f64> = serde_json::from_value(progress).unwrap();
        assert_eq!(shares.last(), Some(&1.0));
        if !phone.ids().is_empty() {
            let early = Vec::from_iter(shares.iter().filter(|&&it| it > 0.0 && it < 0.99));
            let is_near = |(index, share): (usize, &&f64)| {
                (*share - (index + 1) as f64 / early.len() as f64).abs() < 0.2
            };
            assert!(early.len() >= 9 && early.iter().enumerate().all(is_near), "{shares:?}");
        }
        owner.run(then);
    }
}
