//! With scopes, a download's cost does not grow with other people's history. It is measured from
//! outside, in pages and policy calls.

use cloudsync_pg_test::fixtures::scopes::set_policy;
use cloudsync_pg_test::{Conn, Db, Download};

/// The policy's first term counts every row that it is asked about.
const COUNTED: &str = "
    CREATE SEQUENCE calls; GRANT ALL ON calls TO alice;
    CREATE FUNCTION counted(id text) RETURNS boolean LANGUAGE plpgsql STABLE COST 0.001
        AS $$ BEGIN PERFORM nextval('calls'); RETURN true; END $$;
    CREATE TABLE members AS SELECT 'alice' AS who, -1 AS team; GRANT SELECT ON members TO alice;
    CREATE TABLE notes (id text PRIMARY KEY, owner text, team int, body text);
    GRANT SELECT ON notes TO alice;
    SELECT cloudsync_init('notes'), cloudsync_set_scope('notes', 'owner'), cloudsync_set_scope('notes', 'team');";

const OWN_ROWS: i64 = 20;
const OWN_CHANGES: i64 = 3 * OWN_ROWS;

/// Alice's rows are spread evenly over the others', each in a version of its own.
fn history(others: i64) -> (Db, Conn) {
    let (db, mut owner) = Db::with(COUNTED);
    let between = others / OWN_ROWS;
    for own in 0..OWN_ROWS {
        owner.run(&format!(
            "INSERT INTO notes SELECT '{own}.' || n, 'user' || n % 50, n % 50, '' FROM generate_series(1, {between}) n"
        ));
        owner.run(&format!("INSERT INTO notes VALUES ('{own}', 'alice', -1, '')"));
    }
    set_policy(&mut owner, "notes", "counted(id) AND owner = current_user");
    owner.run("CALL cloudsync_maintain()");
    (db, owner)
}

#[derive(Debug)]
struct Cost {
    pages: i64,
    policy_calls: i64,
}

fn cost_of(conn: &mut Conn, mut read: impl FnMut(&mut Conn)) -> Cost {
    let pages = "SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class
                 WHERE relname LIKE 'notes%' OR relnamespace = 'cloudsync_private'::regnamespace";
    // The first run fills the connection's caches.
    read(conn.run("BEGIN"));
    let pages_before = conn.int(pages);
    let calls_before = conn.int("nextval('calls')");
    read(conn);
    let policy_calls = conn.int("nextval('calls')") - calls_before - 1;
    let cost = Cost { pages: conn.int(pages) - pages_before, policy_calls };
    conn.run("COMMIT");
    cost
}

/// Counts the changes of `notes` that it serves.
type Reader = fn(&mut Conn) -> i64;

fn readers() -> [(&'static str, Reader); 5] {
    fn new_site() -> [u8; 16] {
        fastrand::u128(..).to_be_bytes()
    }
    fn in_chunks(conn: &mut Conn, limits: &str) -> i64 {
        Download::of(new_site(), limits)
            .changes(conn)
            .iter()
            .filter(|it| it.table == "notes")
            .count() as i64
    }
    fn in_blob(conn: &mut Conn) -> i64 {
        let site = hex::encode(new_site());
        let blob: Vec<u8> =
            conn.one(&format!("SELECT cloudsync_payload_blob_checked(0, 0, '\\x{site}', true, 0)"));
        cloudsync_pg_test::changes_in(&blob).iter().filter(|it| it.table == "notes").count() as i64
    }
    [
        ("one call", |conn| in_chunks(conn, "")),
        ("windows", |conn| in_chunks(conn, "max_window_rows => 200")),
        ("rows", |conn| {
            conn.int("SELECT count(*) FROM cloudsync_changes_select(0, NULL, NULL, 200) WHERE tbl = 'notes'")
        }),
        ("the view", |conn| conn.int("SELECT count(*) FROM cloudsync_changes WHERE tbl = 'notes'")),
        ("a blob", in_blob),
    ]
}

#[track_caller]
fn assert_costs_alike(short: &Db, long: &Db, case: &str) {
    for (reader, read) in readers() {
        let [short, long] = [short, long].map(|db| {
            cost_of(&mut db.connect("alice"), |conn| assert_eq!(read(conn), OWN_CHANGES))
        });
        let case = format!("{case}, {reader}: {short:?} and {long:?}");
        // A device's calls also ask about each row of its record.
        assert!(
            short.policy_calls == long.policy_calls && long.policy_calls <= 4 * OWN_ROWS,
            "{case}"
        );
        assert!(long.pages * 2 <= short.pages * 3, "{case}");
    }
}

#[test]
fn neither_pages_nor_policy_calls_grow_with_others_history() {
    let (short, mut short_owner) = history(2_000);
    let (long, mut long_owner) = history(20_000);
    for rule in [
        "owner = current_user",
        "team IN (SELECT team FROM members WHERE who = current_user)",
        "EXISTS (SELECT FROM members m WHERE m.team = notes.team AND m.who = current_user)",
        "(owner = current_user OR team = ANY ('{-1, -2}') OR (SELECT current_user = 'root'))",
    ] {
        for owner in [&mut short_owner, &mut long_owner] {
            set_policy(owner, "notes", &format!("counted(id) AND {rule}"));
            owner.run("CALL cloudsync_maintain()");
        }
        assert_costs_alike(&short, &long, rule);
    }

    // The measure does show the cost of the plain walk.
    long_owner.run(
        "SELECT cloudsync_clear_scope('notes', 'owner'), cloudsync_clear_scope('notes', 'team')",
    );
    let plain =
        cost_of(&mut long.connect("alice"), |conn| _ = Download::of_no_device("").drain(conn));
    assert!(plain.policy_calls > 20_000 && plain.pages > 400, "{plain:?}");
}

#[test]
fn a_small_table_that_is_read_whole_or_not_at_all_does_not_cost_the_gain() {
    let small_tables = "
        CREATE TABLE unscoped (id text PRIMARY KEY); CREATE TABLE open (id text PRIMARY KEY, kind int);
        CREATE TABLE secret (id text PRIMARY KEY, kind int); GRANT SELECT ON unscoped, open TO alice;
        SELECT cloudsync_init('unscoped'), cloudsync_init('open'), cloudsync_init('secret');
        INSERT INTO unscoped VALUES ('a'); INSERT INTO open SELECT n, nullif(n % 4, 0) FROM generate_series(1, 9) n;
        INSERT INTO secret SELECT n, n FROM generate_series(1, 500) n;
        SELECT cloudsync_set_scope('open', 'kind'), cloudsync_set_scope('secret', 'kind')";
    let (short, mut short_owner) = history(2_000);
    let (long, mut long_owner) = history(20_000);
    short_owner.run(small_tables);
    long_owner.run(small_tables);
    assert_costs_alike(&short, &long, "beside small tables");

    let mut alice = long.connect("alice");
    let served = alice.rows("SELECT tbl, count(*) FROM cloudsync_changes GROUP BY 1 ORDER BY 1");
    assert_eq!(served, ["notes|60", "open|9", "unscoped|1"]);
    assert_eq!(alice.warnings(), ["changes to table \"secret\" are hidden: permission denied"]);
}

#[test]
fn each_probe_is_charged_and_no_call_passes_its_budget() {
    let (db, mut owner) = history(2_000);
    set_policy(&mut owner, "notes", "counted(id) AND team IN (-1, -2, -3, -4, -5)");
    let mut alice = db.connect("alice");
    let whole = Download::of_no_device("").drain(&mut alice);
    assert_eq!((whole.len(), whole[0].window_rows), (1, OWN_CHANGES + 5));

    // The smallest leaves no room for the probes, and takes the plain walk.
    for (budget, most_calls) in [(19, 500), (20, 5), (40, 2)] {
        let mut download = Download::of_no_device(&format!("max_window_rows => {budget}"));
        let mut calls = 0;
        let mut served = 0;
        while download.checkpoint < owner.db_version() {
            let earlier = download.paused_at.as_ref().map_or(0, |chunk| chunk.window_rows);
            let last = download.call(&mut alice).pop().unwrap();
            assert!(last.window_rows - earlier <= budget);
            calls += 1;
            served += last.rows;
        }
        assert!(served == OWN_CHANGES && calls <= most_calls, "{calls} calls of {budget}");
    }
}

#[test]
fn a_scope_never_makes_a_range_too_large() {
    let (db, mut owner) = Db::with(COUNTED);
    owner.run("INSERT INTO notes SELECT n, 'alice' FROM generate_series(1, 50) n");
    set_policy(&mut owner, "notes", "owner = current_user");
    let count =
        |limit| format!("SELECT count(*) FROM cloudsync_changes_select(0, NULL, NULL, {limit})");
    let mut alice = db.connect("alice");
    assert_eq!(alice.int(&count(150)), 150);
    alice.fails(&count(149), "53400");
}

#[test]
fn a_call_that_is_out_of_time_still_gets_further() {
    let (db, mut owner) = history(2_000);
    owner.run(
        "CREATE FUNCTION slowly_me() RETURNS text STABLE LANGUAGE plpgsql
             AS $$ BEGIN PERFORM pg_sleep(0.005); RETURN current_user; END $$",
    );
    set_policy(&mut owner, "notes", "owner = (SELECT slowly_me())");
    let mut alice = db.connect("alice");
    let mut download = Download::new("max_window_ms => 1");
    let served: i64 =
        (0..=OWN_CHANGES).flat_map(|_| download.call(&mut alice)).map(|chunk| chunk.rows).sum();
    assert_eq!((served, download.checkpoint), (OWN_CHANGES, owner.db_version()));
}
