//! `cloudsync_changes_select` and its view give their rows as they are asked for.

use cloudsync_pg_test::fixtures::{
    NOTES, OWN_ROWS_ONLY, add_notes, assert_fails, notes, private_notes, sql_examples,
};
use cloudsync_pg_test::{Conn, Db};
use fastrand::Rng;

/// A whole-row reference keeps a query from streaming.
const STORED: &str = "SELECT (c).* FROM (SELECT c FROM cloudsync_changes_select() c OFFSET 0) c";

fn plan(conn: &mut Conn, query: &str) -> String {
    conn.rows(&format!("EXPLAIN (COSTS OFF) {query}")).join("\n")
}

/// alice has every tenth note of a history with updates, deletes and a rolled back transaction.
fn history(set_up: &str) -> (Db, Conn) {
    let (db, mut owner) = Db::with(&format!("{NOTES} {OWN_ROWS_ONLY} {set_up}"));
    for round in 0..6 {
        owner.run(&format!(
            "INSERT INTO notes SELECT {round} * 1000 + n, CASE n % 10 WHEN 0 THEN 'alice' ELSE 'user' || n % 7 END, 'é'
             FROM generate_series(1, 800) n"
        ));
        owner.run(&format!("UPDATE notes SET body = 'edited' WHERE id LIKE '%{round}0'"));
        owner.run(&format!("DELETE FROM notes WHERE id LIKE '{round}2_0'"));
    }
    owner.run("BEGIN; UPDATE notes SET body = 'undone' WHERE id LIKE '%0'; ROLLBACK");
    (db, owner)
}

#[test]
fn a_cursor_moves_anywhere_among_the_rows_that_the_function_returns() {
    let scopes = "SELECT cloudsync_set_scope('notes', 'owner'), cloudsync_set_scope('notes', 'id');
                  CREATE POLICY chosen ON notes USING (id IN ('10', '11', '5790'))";
    for (seed, set_up) in (0..).zip(["", scopes]) {
        let (db, _) = history(set_up);
        let mut alice = db.connect("alice");
        alice.run("BEGIN; INSERT INTO notes VALUES ('own', 'alice', 'not committed')");
        let mut expected = alice.rows(STORED);
        assert!(expected.len() > 800 && plan(&mut alice, STORED).contains("Function Scan"));
        let rng = &mut Rng::with_seed(seed);
        for order in ["db_version, seq", "db_version DESC, seq DESC"] {
            let query = format!("SELECT * FROM cloudsync_changes ORDER BY {order}");
            assert_eq!(plan(&mut alice, &query), "Custom Scan (cloudsync_changes_select)");
            assert!(
                alice.run(&format!("DECLARE c CURSOR FOR {query}")).rows("FETCH ALL c") == expected
            );
            // Rows are counted from 1, and the cursor can stand beyond either end.
            let mut at = expected.len() + 1;
            for _ in 0..60 {
                let count = [1, 2, 3, 50, 2000][rng.usize(..5)];
                let (fetch, rows): (_, Vec<_>) = if rng.bool() {
                    let from = at;
                    at = (from + count).min(expected.len() + 1);
                    ("FORWARD", expected.iter().skip(from).take(count).cloned().collect())
                } else {
                    let before = at.saturating_sub(1);
                    at = at.saturating_sub(count);
                    ("BACKWARD", expected[..before].iter().rev().take(count).cloned().collect())
                };
                assert!(
                    alice.rows(&format!("FETCH {fetch} {count} c")) == rows,
                    "{order}: {fetch} {count} to {at}"
                );
            }
            alice.run("CLOSE c");
            expected.reverse();
        }
    }
}

#[test]
fn few_rows_and_the_highest_version_read_few_pages() {
    for set_up in ["", "SELECT cloudsync_set_scope('notes', 'owner')"] {
        let (db, _) = history(set_up);
        db.superuser().run("VACUUM");
        let mut alice = db.connect("alice");
        let pages =
            "SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE oid >= 16384";
        let mut pages_of = |query: &str| {
            let expected = alice
                .run("BEGIN")
                .rows(&query.replace("cloudsync_changes", &format!("({STORED}) c")));
            let before = alice.int(pages);
            assert_eq!(alice.rows(query), expected, "{query}");
            let fetched = alice.int(pages) - before;
            alice.run("COMMIT");
            fetched
        };
        let all =
            pages_of("SELECT count(*), min(db_version), max(db_version) FROM cloudsync_changes");
        for query in [
            "SELECT * FROM cloudsync_changes LIMIT 3",
            "SELECT coalesce(max(db_version), 0) + 1 FROM cloudsync_changes",
            "SELECT max(db_version) FROM cloudsync_changes WHERE col_name = 'body' AND cl = 1",
            "SELECT min(db_version) FROM cloudsync_changes",
            "SELECT pk FROM cloudsync_changes ORDER BY db_version DESC, seq DESC LIMIT 2",
            "SELECT pk FROM cloudsync_changes WHERE db_version = 4 ORDER BY seq LIMIT 2",
        ] {
            assert!(pages_of(query) * 3 < all, "{query}: of {all}");
        }
        // These need more than the last row.
        pages_of("SELECT max(db_version) FILTER (WHERE seq = 99) FROM cloudsync_changes");
        pages_of("SELECT max(db_version) FROM cloudsync_changes HAVING count(*) > 5");
        pages_of("SELECT cl, max(db_version) FROM cloudsync_changes GROUP BY cl ORDER BY 1");
        pages_of("SELECT max(db_version), max(seq) FROM cloudsync_changes");
    }
}

#[test]
fn no_temporary_file_is_needed() {
    let (db, mut owner) = notes();
    add_notes(&mut owner, "x", 20_000);
    let mut reader = db.superuser();
    reader.run("SET work_mem = '64kB'; SET temp_file_limit = 0");
    reader.fails(STORED, "53400");
    assert_eq!(
        reader.int("SELECT count(col_value) FROM cloudsync_changes_select(0, NULL)"),
        40_000
    );
    reader.run(
        "BEGIN; DECLARE c CURSOR FOR SELECT * FROM cloudsync_changes ORDER BY db_version, seq",
    );
    assert_eq!(reader.run("MOVE 39999 c").rows("FETCH ALL c").len(), 1);
}

#[test]
fn a_policys_subquery_runs_once_also_if_the_query_would_run_the_scan_again() {
    let (db, mut owner) = notes();
    add_notes(&mut owner, "alice", 3000);
    owner.run(
        "CREATE SEQUENCE runs; GRANT USAGE ON runs TO alice; ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
         CREATE POLICY p ON notes USING ((SELECT nextval('runs')) > 0)",
    );
    let mut alice = db.connect("alice");
    alice.run("SET enable_material = off; SET enable_hashjoin = off; SET enable_mergejoin = off");
    for query in [
        "SELECT count(*) FROM cloudsync_changes",
        "SELECT count(*) FROM generate_series(0, 2) n LEFT JOIN cloudsync_changes ON seq % 3 = n",
        "SELECT sum((SELECT count(*) FROM cloudsync_changes WHERE seq % 3 = n)) FROM generate_series(0, 2) n",
        "SELECT count(*) FROM generate_series(0, 2) n LEFT JOIN (TABLE cloudsync_changes OFFSET 0) c ON seq % 3 = n",
    ] {
        let before = owner.int("nextval('runs')");
        assert_eq!((alice.int(query), owner.int("nextval('runs')") - before), (6000, 2), "{query}");
    }
}

#[test]
fn a_scan_that_is_left_open_or_fails_holds_nothing_afterwards() {
    let (db, mut owner) = private_notes();
    add_notes(&mut owner, "alice", 3000);
    owner.run("ALTER POLICY own ON notes USING (1 / length(body) = 0); UPDATE notes SET body = '' WHERE id = (SELECT max(id) FROM notes)");
    let mut alice = db.connect("alice");
    let open = "DECLARE c CURSOR FOR TABLE cloudsync_changes; MOVE 100 c";
    for steps in [
        "SELECT * FROM cloudsync_changes LIMIT 1".to_owned(),
        format!("BEGIN; {open}; COMMIT"),
        format!("BEGIN; {open}; ROLLBACK"),
        format!("BEGIN; SAVEPOINT s; {open}; ROLLBACK TO s; COMMIT"),
        format!("BEGIN; {open}; SAVEPOINT s; MOVE 2000 c; ROLLBACK TO s; MOVE 2000 c; COMMIT"),
        "DO $$ BEGIN PERFORM 1 / (seq - 2000) FROM cloudsync_changes; EXCEPTION WHEN division_by_zero THEN END $$".into(),
        "DO $$ BEGIN PERFORM count(*) FROM cloudsync_changes; EXCEPTION WHEN division_by_zero THEN END $$".into(),
        "DO $$ DECLARE r record; BEGIN FOR r IN TABLE cloudsync_changes LIMIT 500 LOOP COMMIT; END LOOP; END $$".into(),
    ] {
        // PostgreSQL warns of each pin, snapshot and reference that is left at a commit.
        assert_eq!(alice.run(&steps).warnings(), cloudsync_pg_test::fixtures::NOTHING, "{steps}");
        owner.run("BEGIN; LOCK notes NOWAIT; COMMIT");
    }
    alice.run(&format!("BEGIN; {open}")).fails("MOVE ALL c", "22012");
    assert_eq!(
        alice.run("ROLLBACK").int("SELECT count(*) FROM (TABLE cloudsync_changes LIMIT 5) c"),
        5
    );
}

#[test]
fn a_scan_keeps_its_snapshot_while_its_own_statement_or_others_write() {
    let (db, mut owner) = notes();
    add_notes(&mut owner, "x", 2000);
    let expected = owner.rows(STORED);
    let mut reader = db.owner();
    let mut rows =
        reader.run("BEGIN; DECLARE c CURSOR FOR TABLE cloudsync_changes").rows("FETCH 5 c");
    owner.run("UPDATE notes SET body = 'theirs'").run("VACUUM notes");
    rows.extend(reader.run("DELETE FROM notes").rows("FETCH ALL c"));
    assert!(rows == expected);
    reader.run(
        "ROLLBACK; INSERT INTO notes (id) SELECT db_version || '.' || seq FROM cloudsync_changes",
    );
    assert_eq!(reader.int("SELECT count(*) FROM notes"), 6000);
}

#[test]
fn no_row_goes_out_under_another_role_or_a_function_that_has_been_replaced() {
    let (db, mut owner) = notes();
    add_notes(&mut owner, "bob", 2000);
    add_notes(&mut owner, "alice", 2000);
    let function = |body| {
        format!(
            "CREATE OR REPLACE FUNCTION sees(who text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RETURN {body}; END $$"
        )
    };
    owner.run(&function("who = 'bob'"));
    owner.run(
        "ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON notes USING (sees(owner))",
    );
    let mut reader = db.superuser();
    let open = "BEGIN; SET LOCAL ROLE bob; DECLARE c CURSOR FOR TABLE cloudsync_changes; MOVE 1 c";
    assert_fails(
        reader.run(open).run("SET LOCAL ROLE alice"),
        "FETCH 100 c",
        "55000",
        "the role has changed",
    );
    for rewind in ["FETCH FIRST c", "COMMIT"] {
        reader.run("ROLLBACK").run(&open.replace("CURSOR", "CURSOR WITH HOLD")).run("RESET ROLE");
        assert_fails(&mut reader, rewind, "55000", "the role has changed");
    }
    reader.run("ROLLBACK").run(open);
    owner.run(&function("true"));
    reader.fails("FETCH 100 c", "40001");
}

#[test]
fn the_functions_privileges_and_settings_count() {
    let (db, mut owner) = private_notes();
    add_notes(&mut owner, "bob", 1);
    let (mut superuser, mut alice) = (db.superuser(), db.connect("alice"));
    let count = "SELECT count(*) FROM cloudsync_changes";
    superuser.run("ALTER FUNCTION cloudsync_changes_select SECURITY DEFINER");
    assert_eq!(alice.int(count), 2);
    superuser.run("ALTER FUNCTION cloudsync_changes_select SECURITY INVOKER; REVOKE ALL ON FUNCTION cloudsync_changes_select FROM PUBLIC");
    alice.fails(count, "42501");
}

/// The rows of `later` come after those of `notes` in the log.
fn two_tables() -> (Db, Conn) {
    let (db, mut owner) = notes();
    add_notes(&mut owner, "x", 10);
    owner.run("CREATE TABLE later (id text PRIMARY KEY, v text); SELECT cloudsync_init('later')");
    owner.run("INSERT INTO later VALUES ('a', 'old')");
    (db, owner)
}

#[test]
fn a_held_cursor_gives_each_row_once_or_fails_if_a_migration_overtakes_it() {
    let (db, mut owner) = two_tables();
    let mut reader = db.owner();
    let open = "BEGIN; DECLARE c CURSOR WITH HOLD FOR TABLE cloudsync_changes";
    let move_first_rows =
        "UPDATE notes SET body = body || '!' WHERE id = (SELECT min(id) FROM notes)";

    let expected = owner.rows(STORED);
    let mut rows = reader.run(open).rows("FETCH 3 c");
    owner.run(move_first_rows);
    rows.extend(reader.run("COMMIT").rows("FETCH ALL c"));
    assert_eq!(rows, expected);

    // The commit reads the rows again, and would skip as many of other rows as have been fetched.
    for (before_commit, grantee) in [("", "alice"), ("MOVE ALL c", "bob")] {
        reader.run("CLOSE ALL").run(open).run("MOVE 3 c");
        owner.run(move_first_rows).run(&format!("GRANT SELECT ON later TO {grantee}"));
        reader.run(before_commit).fails("COMMIT", "40001");
    }
}

#[test]
fn a_scan_that_is_overtaken_does_not_read_what_its_transaction_has_written_since() {
    let (db, mut owner) = two_tables();
    let mut reader = db.owner();
    let expected = reader.run("BEGIN; INSERT INTO notes VALUES ('own', 'x', 'y')").rows(STORED);
    let mut rows = reader.run("DECLARE c CURSOR FOR TABLE cloudsync_changes").rows("FETCH 1 c");
    reader.run("INSERT INTO notes VALUES ('late', 'x', 'y'); UPDATE later SET v = 'late'");
    owner.run("GRANT SELECT ON later TO alice");
    rows.extend(reader.rows("FETCH ALL c"));
    assert_eq!(rows, expected);
}

#[test]
fn a_scan_that_has_ended_leaves_its_tables_to_the_rest_of_the_statement() {
    let (_, mut owner) = two_tables();
    owner.run(
        "DO $$ DECLARE name text; BEGIN
             FOR name IN SELECT DISTINCT tbl FROM cloudsync_changes LOOP EXECUTE format('TRUNCATE %I', name); END LOOP;
         END $$",
    );
    assert_eq!(
        owner.int("SELECT count(*) FROM (SELECT FROM notes UNION ALL SELECT FROM later) t"),
        0
    );
}

#[test]
fn a_scan_has_its_rows_in_the_recheck_of_a_row_that_was_updated_meanwhile() {
    let (db, mut owner) = two_tables();
    owner.run("CREATE TABLE jobs AS SELECT 1 AS version, false AS is_known");
    owner.run("BEGIN; UPDATE jobs SET is_known = false");
    let update = "UPDATE jobs SET is_known = version IN (SELECT db_version FROM cloudsync_changes)";
    std::thread::scope(|threads| {
        threads.spawn(|| _ = db.owner().run(update));
        db.await_blocked(1);
        owner.run("COMMIT");
    });
    assert_eq!(owner.rows("TABLE jobs"), ["1|t"]);
}

#[test]
fn the_documented_join_reads_no_further_than_it_needs() {
    let (db, mut owner) = notes();
    add_notes(&mut owner, "alice", 3000);
    owner.run(
        "CREATE SEQUENCE checks; GRANT USAGE ON checks TO alice; ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
         CREATE POLICY p ON notes USING (nextval('checks') > 0);
         CREATE TABLE watched AS SELECT 'notes' AS name; GRANT SELECT ON watched TO alice; ANALYZE watched",
    );
    let [query] = &sql_examples("docs/downloads.md")[..] else {
        panic!("the page has one example")
    };
    let mut alice = db.connect("alice");
    let before = owner.int("nextval('checks')");
    assert_eq!(alice.rows(query).len(), 10);
    let checks = owner.int("nextval('checks')") - before - 1;
    println!("{checks} rows checked");
    assert!(checks < 50, "{checks} rows checked: {}", plan(&mut alice, query));
}
