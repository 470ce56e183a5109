//! For any history, policy and limits, the windows tile into what a plain SELECT sees.

use std::collections::BTreeMap;

use cloudsync_pg_test::{Conn, Db, Download, Owned, changes_in};
use cloudsync_wire::{SENTINEL, Value, key};
use fastrand::Rng;

const SETUP: &str = "
    CREATE TABLE a (id text PRIMARY KEY, n bigint, m bigint);
    CREATE TABLE b (id text PRIMARY KEY, n bigint, m bigint) PARTITION BY HASH (id);
    CREATE TABLE b0 PARTITION OF b FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE b1 (m bigint, n bigint, id text NOT NULL);
    ALTER TABLE b ATTACH PARTITION b1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE TABLE allowed AS SELECT n FROM generate_series(0, 9, 3) n;
    CREATE FUNCTION is_odd(n bigint) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN n % 2 = 1; END';
    GRANT SELECT ON a, b, allowed TO alice;
    ALTER TABLE a ENABLE ROW LEVEL SECURITY;
    ALTER TABLE b ENABLE ROW LEVEL SECURITY;
    SELECT cloudsync_init('a'), cloudsync_init('b');";

const CONDITIONS: [&str; 10] = [
    "true",
    "false",
    "n > 4",
    "is_odd(m)",
    "n IN (SELECT n FROM allowed)",
    "EXISTS (SELECT FROM allowed WHERE allowed.n < {t}.m)",
    "current_user = 'alice' AND m IS NOT NULL",
    "to_jsonb({t}) ->> 'n' < '5'",
    "tableoid::regclass::text <> 'b1'",
    "(SELECT count(*) FROM allowed) = 5 OR id < 'k2'",
];

fn write(rng: &mut Rng) -> String {
    let (table, id, n) = (["a", "b"][rng.usize(..2)], rng.u32(..40), rng.u32(..10));
    match rng.u32(..10) {
        0..4 => format!(
            "INSERT INTO {table} SELECT 'k' || k, (k + {n}) % 10, nullif(k % 7, 0) FROM generate_series({id}, {id} + {n}) k ON CONFLICT DO NOTHING;"
        ),
        4..6 => format!("UPDATE {table} SET n = {n} WHERE id LIKE 'k{}%';", id / 10),
        6 => format!("UPDATE {table} SET m = m + 1 WHERE n = {n};"),
        7 => format!(
            "UPDATE {table} SET id = 'k{id}' WHERE id = 'k{n}' AND NOT EXISTS (SELECT FROM {table} WHERE id = 'k{id}');"
        ),
        _ => format!("DELETE FROM {table} WHERE m = {n};"),
    }
}

fn draw_policies(rng: &mut Rng, owner: &mut Conn) {
    for table in ["a", "b"] {
        for (name, kind) in [("p", "PERMISSIVE"), ("q", "PERMISSIVE"), ("r", "RESTRICTIVE")] {
            owner.run(&format!("DROP POLICY IF EXISTS {name} ON {table}"));
            let condition = CONDITIONS[rng.usize(..CONDITIONS.len())].replace("{t}", table);
            if rng.u32(..3) > u32::from(name == "r") {
                owner
                    .run(&format!("CREATE POLICY {name} ON {table} AS {kind} USING ({condition})"));
            }
        }
    }
}

/// The rows that a device would hold, as `table|id|n|m`.
fn replay(changes: &[Owned]) -> Vec<String> {
    let mut rows = BTreeMap::<_, BTreeMap<_, _>>::new();
    for change in changes.iter().filter(|change| change.column != SENTINEL) {
        let [Value::Text(id)] = key::decode(&change.key).unwrap()[..] else { panic!("{change:?}") };
        let value = if let Value::Integer(n) = change.borrow().value {
            n.to_string()
        } else {
            "NULL".into()
        };
        let row = rows.entry((&change.table, String::from_utf8_lossy(id))).or_default();
        assert!(row.insert(change.column.as_str(), value).is_none(), "sent twice: {change:?}");
    }
    rows.iter()
        .map(|((table, id), row)| format!("{table}|{id}|{}|{}", row["n"], row["m"]))
        .collect()
}

#[test]
fn windows_tile_into_what_select_sees() {
    let mut rows_seen = 0;
    for seed in 0..12 {
        let (mut rng, (db, mut owner)) = (Rng::with_seed(seed), Db::with(SETUP));
        let mut alice = db.connect("alice");
        for _ in 0..4 {
            for _ in 0..10 {
                owner.run(&(0..rng.u32(1..4)).map(|_| write(&mut rng)).collect::<String>());
            }
            owner.run(["SELECT", "VACUUM a, b", "VACUUM FULL a, b"][rng.usize(..3)]);
            draw_policies(&mut rng, &mut owner);
            let unbounded = Download::of_no_device("").changes(&mut alice);
            let selected =
                alice.rows("SELECT 'a', * FROM a UNION ALL SELECT 'b', * FROM b ORDER BY 1, 2");
            assert_eq!(replay(&unbounded), selected, "seed {seed}");
            assert_eq!(unbounded, alice.changes(), "seed {seed}");
            assert!(
                unbounded.is_sorted_by(|a, b| (a.db_version, a.seq) < (b.db_version, b.seq)),
                "seed {seed}"
            );
            rows_seen += selected.len();

            let budget = rng.i64(1..40);
            let limits = format!(
                "max_window_rows => {budget}, max_window_bytes => {}, max_window_ms => {}, max_chunks => {}",
                rng.i64(-500..2000),
                rng.i64(-3..2),
                rng.i64(0..3)
            );
            let (mut download, mut tiled, mut scanned) =
                (Download::of_no_device(&limits), Vec::new(), 0);
            while download.checkpoint < owner.db_version() {
                let (since, before) = (
                    download.checkpoint,
                    download.paused_at.as_ref().map_or(0, |chunk| chunk.window_rows),
                );
                let chunks = download.call(&mut alice);
                if chunks.is_empty() {
                    break;
                }
                for chunk in chunks {
                    assert!(chunk.window_rows - before <= budget, "seed {seed}");
                    let changes = changes_in(&chunk.payload);
                    assert!(
                        changes.iter().all(|change| since < change.db_version
                            && change.db_version <= chunk.watermark),
                        "seed {seed}"
                    );
                    tiled.extend(changes);
                    scanned += if chunk.is_final { chunk.window_rows } else { 0 };
                }
            }
            assert_eq!(tiled, unbounded, "seed {seed}: {limits}");
            // Scopes may spare it some, at the price of probes, and it scans move-outs too.
            assert!(scanned as usize >= tiled.len(), "seed {seed}: {limits}");
        }
    }
    assert!(rows_seen > 500, "only {rows_seen} rows were ever visible");
}
