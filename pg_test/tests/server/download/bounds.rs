//! A window's cost, measured from outside: policy calls, pages and memory.

use cloudsync_pg_test::fixtures::{add_notes, pages_touched_at_first, private_notes};
use cloudsync_pg_test::{Conn, Db, Download};

const COUNTER: &str = "
    CREATE SEQUENCE calls;
    GRANT ALL ON calls TO alice;
    CREATE FUNCTION counted(visible boolean) RETURNS boolean LANGUAGE plpgsql STABLE
        AS $$ BEGIN PERFORM nextval('calls'); RETURN visible; END $$;";

fn calls_during(conn: &mut Conn, work: impl FnOnce(&mut Conn)) -> i64 {
    let before = conn.int("nextval('calls')");
    work(conn);
    conn.int("nextval('calls')") - before - 1
}

#[test]
fn no_call_evaluates_a_policy_more_often_than_its_budget() {
    const BUDGET: i64 = 40;
    let labels: Vec<_> = (1..=600).map(|n| format!("'e{n}'")).collect();
    for (columns, key, values) in [
        ("id text", "id", "'k' || n"),
        ("id uuid", "id", "md5(n::text)::uuid"),
        ("a text, b int", "a, b", "'k' || n % 7, n"),
        ("id numeric", "id", "n / 4.0"),
        ("id label", "id", "('e' || n)::label"),
    ] {
        // One change per row, so that each scanned change can cost a call. The statistics say empty.
        let (db, mut owner) = Db::with(&format!(
            "{COUNTER} CREATE TYPE label AS ENUM ({});
             CREATE TABLE t ({columns}, v int, PRIMARY KEY ({key})) WITH (autovacuum_enabled = off);
             ANALYZE t; GRANT SELECT ON t TO alice; SELECT cloudsync_init('t');
             ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (counted(v % 50 = 0));",
            labels.join(", ")
        ));
        let ten_budgets = (1, 10 * BUDGET);
        for (first, last) in
            [ten_budgets].into_iter().chain((40..60).map(|n| (n * 10 + 1, n * 10 + 10)))
        {
            owner.run(&format!(
                "INSERT INTO t SELECT {values}, n FROM generate_series({first}, {last}) n"
            ));
        }
        let mut alice = db.connect("alice");
        // The second time every hint is stale, and rows are found by key.
        for rewrite in ["SELECT", "CREATE INDEX backwards ON t (v DESC); CLUSTER t USING backwards"]
        {
            owner.run(rewrite);
            let limits = &format!("max_window_rows => {BUDGET}");
            let site = [rewrite.len() as u8; 16];
            for mut download in [Download::of_no_device(limits), Download::of(site, limits)] {
                let (mut total, mut emitted, mut has_more) = (0, 0, true);
                while has_more {
                    let calls = calls_during(&mut alice, |conn| {
                        let chunk = download.call(conn).pop();
                        emitted += chunk.as_ref().map_or(0, |it| it.rows);
                        has_more = chunk.is_some_and(|it| it.capped || !it.is_final);
                    });
                    assert!(calls <= BUDGET, "{calls} calls with key ({columns})");
                    total += calls;
                }
                // A device's sync sweeps once to find its rows, and once more to find no others.
                let most = if download.names_its_device { 1300 } else { 600 };
                assert!((600..=most).contains(&total), "{total} calls with key ({columns})");
                assert_eq!(emitted, 12, "with key ({columns})");
            }
        }
    }
}

#[test]
fn a_policys_subquery_is_not_paid_for_each_row() {
    for condition in [
        "owner = (SELECT name FROM members WHERE counted(name = 'm1'))",
        "owner IN (SELECT name FROM members WHERE counted(name <> ''))",
        "EXISTS (SELECT FROM members WHERE counted(name <> '') AND name = notes.owner)",
    ] {
        let (db, mut owner) = cloudsync_pg_test::fixtures::notes();
        owner.run(&format!(
            "{COUNTER} CREATE TABLE members AS SELECT 'm' || n AS name FROM generate_series(1, 100) n;
             GRANT SELECT ON members TO alice; ANALYZE members;
             ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON notes USING ({condition})"
        ));
        (0..3).for_each(|_| add_notes(&mut owner, "m1", 1000));
        let calls = calls_during(&mut db.connect("alice"), |conn| {
            assert_eq!(Download::new("").call(conn)[0].rows, 6000)
        });
        // It gives the scope's values and the record's answers, and it judges the rows.
        assert_eq!(calls, 200, "{condition}");
    }
}

fn pages_touched(conn: &mut Conn, sql: &str) -> u64 {
    conn.run(sql);
    pages_touched_at_first(conn, sql)
}

#[test]
fn pages_touched_do_not_grow_with_the_history() {
    let (db, mut owner) = private_notes();
    let mut alice = db.connect("alice");
    let mut measure = |versions: usize| {
        (0..versions).for_each(|_| add_notes(&mut owner, "bob", 100));
        let newest = owner.db_version();
        [0, newest / 2, newest - 5, newest].map(|checkpoint| {
            pages_touched(
                &mut alice,
                &Download { checkpoint, ..Download::new("max_window_rows => 1000") }.sql(),
            )
        })
    };
    let (short, long) = (measure(50), measure(450));
    assert!(short[0] > 10, "{short:?}");
    // A B-tree may be one level deeper, and a window may straddle other page boundaries.
    assert!(
        short.iter().zip(long).all(|(short, long)| long <= short + 8),
        "{short:?} then {long:?}"
    );
}

#[test]
fn memory_does_not_grow_with_the_history() {
    let (db, mut owner) = cloudsync_pg_test::fixtures::notes();
    owner.run("SELECT cloudsync_set('payload_max_chunk_size', '262144')");
    let mut peak_kb = |rows: usize| {
        owner.run(&format!("INSERT INTO notes SELECT cloudsync_uuid(), 'x', repeat(md5(n::text), 300) FROM generate_series(1, {rows}) n"));
        // The last row's policy looks at the backend's private memory from inside the call.
        let mut reader = db.superuser();
        reader.run(
            "CREATE OR REPLACE FUNCTION note_memory() RETURNS boolean SECURITY DEFINER LANGUAGE sql AS $$
                 SELECT set_config('test.kb', substring(pg_read_file('/proc/self/status') FROM 'RssAnon:\\s*(\\d+)'), false) IS NOT NULL $$;
             ALTER TABLE notes ENABLE ROW LEVEL SECURITY; DROP POLICY IF EXISTS p ON notes;
             CREATE POLICY p ON notes USING (CASE WHEN owner = 'last' THEN note_memory() ELSE true END)",
        );
        add_notes(&mut owner, "last", 1);
        reader.run("SET ROLE alice; SET work_mem = 64; SELECT count(*) FROM cloudsync_payload_chunks(0, compression => 'none')");
        reader.int("current_setting('test.kb')")
    };
    let (short, long) = (peak_kb(500), peak_kb(9500));
    assert!(long < short + 2000, "{short} kB for 5 MB of changes, {long} kB for 96 MB");
}

#[test]
fn a_time_limit_holds_among_dead_entries() {
    let (db, mut owner) = private_notes();
    db.superuser().run("ALTER TABLE cloudsync_private.log SET (autovacuum_enabled = off)");
    owner.run("CREATE TABLE members AS SELECT 'alice' AS name; GRANT SELECT ON members TO alice");
    owner.run("ALTER POLICY own ON notes USING (owner IN (TABLE members))");
    add_notes(&mut owner, "alice", 1);
    owner.run("INSERT INTO notes SELECT n, 'bob' FROM generate_series(1, 20000) n");
    for round in 0..6 {
        owner.run(&format!(
            "UPDATE notes SET owner = '{round}', body = '{round}' WHERE owner <> 'alice'"
        ));
    }
    add_notes(&mut owner, "alice", 1);

    let mut alice = db.connect("alice");
    alice.run("SELECT cloudsync_payload_chunks(0, until_db_version => 1)");
    // One call starts at a live entry and one among the dead. Each runs before and after a reader
    // has marked the dead ones. A faster machine reads more pages, but not half of all.
    let pages_in_log = db.superuser().int("pg_relation_size('cloudsync_private.log') / 8192");
    for _ in 0..2 {
        for checkpoint in [0, 1] {
            let timed = Download { checkpoint, ..Download::new("max_window_ms => 1") };
            let pages = pages_touched_at_first(&mut alice, &timed.sql());
            assert!(
                (pages as i64) < pages_in_log / 2,
                "{pages} of {pages_in_log} from {checkpoint}"
            );
        }
        assert_eq!(Download::new("max_window_ms => 1").changes(&mut alice).len(), 4);
    }
}
