//! The execution budget: every buffering operator refuses at its ceiling, and nothing else does.

use std::sync::OnceLock;

use cloudsync_pg_test::fixtures::{NOTES, add_notes, new_note, notes};
use cloudsync_pg_test::{Cluster, Conn, Db, Download};
use serde_json::Value;

const DATA: &str = "
    CREATE TABLE t AS SELECT n, n % 5 AS five, n % 200 AS many, md5(n::text) AS word FROM generate_series(1, 1000) n;
    CREATE TABLE big AS SELECT n, n % 5 AS five FROM generate_series(1, 50000) n;
    CREATE INDEX ON t (five); GRANT SELECT ON t, big TO alice; ANALYZE t, big;
    CREATE FUNCTION sorted() RETURNS SETOF int LANGUAGE plpgsql AS 'BEGIN RETURN QUERY SELECT n FROM t ORDER BY word; END';"
;

fn preloaded() -> Db {
    static CLUSTER: OnceLock<Cluster> = OnceLock::new();
    let settings =
        "fsync = off\nshared_preload_libraries = 'pg_stat_statements, cloudsync, auto_explain'";
    let db = CLUSTER.get_or_init(|| Cluster::new(settings)).database();
    db.owner().run(DATA);
    db
}

fn limit<'a>(conn: &'a mut Conn, kind: &str, value: u64) -> &'a mut Conn {
    conn.run(&format!("RESET cloudsync.max_buffered_rows; RESET cloudsync.max_buffered_bytes; SET cloudsync.max_buffered_{kind} = {value}"))
}

/// Checks the error's fields, and returns what it observed.
#[track_caller]
fn observed(error: &postgres::error::DbError, operator: &str, kind: &str, limit: u64) -> u64 {
    let detail: Value = serde_json::from_str(error.detail().unwrap()).unwrap();
    assert_eq!(
        (&detail["operator"], &detail["limit_kind"], &detail["limit"]),
        (&operator.into(), &kind.into(), &limit.into()),
        "{error:?}"
    );
    assert!(
        error.message().starts_with("query budget exceeded")
            && error.hint().unwrap().contains(&format!("buffered_{kind}"))
    );
    detail["observed"].as_u64().filter(|&observed| observed > limit).unwrap()
}

/// `run` must hold exactly `rows`, and at least 16 bytes for each. Its bytes are found by asking.
#[track_caller]
fn assert_holds(
    conn: &mut Conn,
    operator: &str,
    rows: u64,
    what: &str,
    run: impl Fn(&mut Conn) -> Result<(), postgres::Error>,
) {
    let refusal = |conn: &mut Conn, kind, value| {
        run(limit(conn, kind, value)).err().map(|error| {
            let error = error
                .as_db_error()
                .filter(|error| error.code().code() == "53400")
                .unwrap_or_else(|| panic!("{error:?} in {what}"));
            observed(error, operator, kind, value)
        })
    };
    assert_eq!(refusal(conn, "rows", rows - 1), Some(rows), "{what}");
    assert_eq!(refusal(conn, "rows", rows), None, "{what}");
    let (mut refused, mut passed) = (16 * rows - 1, 400 * rows);
    assert!(
        refusal(conn, "bytes", refused).is_some() && refusal(conn, "bytes", passed).is_none(),
        "{what}"
    );
    while passed - refused > 1 {
        let middle = refused.midpoint(passed);
        *(if refusal(conn, "bytes", middle).is_some() { &mut refused } else { &mut passed }) =
            middle;
    }
    assert_eq!(refusal(conn, "bytes", refused), Some(passed), "{what}");
}

/// Operator, the rows that it holds, the planner's switches to turn off, and the query.
const OPERATORS: &[(&str, u64, &str, &str)] = &[
    ("sort", 1000, "", "SELECT * FROM t ORDER BY word"),
    ("sort", 10, "", "SELECT * FROM t ORDER BY word LIMIT 7 OFFSET 3"),
    ("sort", 1000, "", "SELECT count(*) FROM sorted()"),
    (
        "sort",
        5,
        "",
        "SELECT (SELECT max(word) FROM (SELECT word FROM t WHERE many = o.n ORDER BY word) s) FROM t o WHERE n < 50",
    ),
    ("sort", 1000, "seqscan hashagg", "SELECT count(*) FROM t GROUP BY GROUPING SETS (five, many)"),
    ("sort", 201, "seqscan sort", "SELECT * FROM t ORDER BY five, word"),
    ("hash_aggregate", 200, "sort", "SELECT many, count(*) FROM t GROUP BY 1"),
    ("hash_aggregate", 200, "sort", "SELECT DISTINCT many FROM t"),
    ("hash_aggregate", 205, "sort", "SELECT count(*) FROM t GROUP BY GROUPING SETS (many, five)"),
    ("hash_aggregate", 1001, "sort", "SELECT n FROM t UNION SELECT many FROM t"),
    ("sorted_aggregate", 1000, "presorted_aggregate", "SELECT count(DISTINCT five) FROM t"),
    ("sorted_aggregate", 1000, "", "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY n) FROM t"),
    (
        "sorted_aggregate",
        200,
        "seqscan sort presorted_aggregate",
        "SELECT string_agg(word, '' ORDER BY n) FROM t GROUP BY five HAVING five + count(*) = 204",
    ),
    ("aggregate", 1000, "", "SELECT array_agg(n) FROM t"),
    ("aggregate", 1000, "", "SELECT string_agg(word, ',') FROM t"),
    ("aggregate", 1000, "", "SELECT json_agg(word) FROM t"),
    ("aggregate", 200, "", "SELECT array_agg(n) FILTER (WHERE five = 0) FROM t"),
    ("aggregate", 1000, "sort indexscan", "SELECT array_agg(n) FROM t GROUP BY five"),
    ("aggregate", 200, "seqscan hashagg sort", "SELECT array_agg(n) FROM t GROUP BY five"),
    ("hash_join", 1000, "mergejoin nestloop", "SELECT count(*) FROM big JOIN t USING (n)"),
    (
        "materialize",
        200,
        "",
        "SELECT count(*) FROM t a LEFT JOIN (SELECT * FROM t WHERE n % 5 = 0) b ON a.n < b.n WHERE a.n < 20",
    ),
    ("window", 1000, "", "SELECT sum(n) OVER () FROM t"),
    ("window", 200, "seqscan sort", "SELECT sum(n) OVER (PARTITION BY five) FROM t"),
    ("set_operation", 200, "sort", "SELECT many FROM t INTERSECT SELECT n FROM big"),
    ("set_operation", 1000, "sort", "SELECT n FROM t EXCEPT SELECT many FROM t"),
    ("hashed_subplan", 200, "", "SELECT count(*) FROM big WHERE n NOT IN (SELECT many FROM t)"),
    ("array_subquery", 1000, "", "SELECT ARRAY(SELECT word FROM t)"),
    (
        "cte",
        1000,
        "",
        "WITH c AS MATERIALIZED (TABLE t) SELECT (SELECT max(n) FROM c), (SELECT min(n) FROM c)",
    ),
    (
        "recursion",
        300,
        "",
        "WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT n + 1 FROM r WHERE n < 300) SELECT max(n) FROM r",
    ),
];

fn plan_with<'a>(conn: &'a mut Conn, off: &str) -> &'a mut Conn {
    // Not every version has every switch.
    conn.run("RESET ALL").run(&format!(
        "SELECT set_config(name, 'off', false) FROM pg_settings, string_to_table('{off}', ' ') switch
         WHERE name = 'enable_' || switch"
    ))
}

#[test]
fn an_aggregate_whose_input_comes_in_order_sorts_nothing() {
    let mut alice = preloaded().connect("alice");
    let can_be_presorted = alice.int("current_setting('server_version_num')") >= 160_000;
    let alice = limit(plan_with(&mut alice, "seqscan sort"), "rows", 10);
    let counted = alice.client.query_one("SELECT count(DISTINCT five) FROM t", &[]);
    assert_eq!(counted.ok().map(|row| row.get::<_, i64>(0)), can_be_presorted.then_some(5));
}

#[test]
fn each_operator_refuses_by_rows_and_by_bytes_and_passes_just_within() {
    let mut alice = preloaded().connect("alice");
    for &(operator, rows, off, sql) in OPERATORS {
        assert_holds(plan_with(&mut alice, off), operator, rows, sql, |conn| {
            conn.client.batch_execute(sql)
        });
    }
}

#[test]
fn generous_limits_change_no_result_and_no_plan() {
    let plain = Cluster::shared().bare_database("");
    let (mut without, mut with) = (plain.owner(), preloaded().superuser());
    without.run(DATA);
    with.run("CREATE EXTENSION pg_stat_statements");
    let generous =
        "SET cloudsync.max_buffered_rows = 1000000; SET cloudsync.max_buffered_bytes = '4GB';
                    SET auto_explain.log_min_duration = 0; SET auto_explain.log_analyze = on";
    for &(_, _, off, sql) in OPERATORS {
        for prefix in
            ["", "EXPLAIN (COSTS OFF) ", "EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF, SUMMARY OFF) "]
        {
            let sql = format!("{prefix}{sql}");
            assert_eq!(
                plan_with(&mut with, off).run(generous).rows(&sql),
                plan_with(&mut without, off).rows(&sql),
                "{sql}"
            );
        }
    }
    assert_eq!(with.int("SELECT max(rows / calls) FROM pg_stat_statements WHERE query = 'SELECT DISTINCT many FROM t'"), 200);
}

#[test]
fn streaming_work_is_never_refused() {
    let mut alice = preloaded().connect("alice");
    limit(&mut alice, "rows", 1).run("SET cloudsync.max_buffered_bytes = 1");
    assert_eq!(alice.rows("TABLE t").len(), 1000);
    let totals = "SELECT count(*), sum(n), sum(n::numeric), min(word) < max(word), avg(n)::int, avg(n::float8) FROM t";
    assert_eq!(alice.rows(totals), ["1000|500500|500500|t|501|500.5"]);
    let five_groups =
        "SELECT count(*) FROM (SELECT generate_series(1, 1000000) AS n) s GROUP BY n % 5";
    assert_eq!(limit(plan_with(&mut alice, "sort"), "rows", 1000).rows(five_groups), ["200000"; 5]);
}

#[test]
fn a_sort_yields_no_row_to_a_cursor_before_it_refuses() {
    let mut alice = preloaded().connect("alice");
    alice.run("BEGIN; SET LOCAL cloudsync.max_buffered_rows = 999; DECLARE c CURSOR FOR SELECT * FROM t ORDER BY word");
    assert_eq!(observed(&alice.fails("FETCH 1 FROM c", "53400"), "sort", "rows", 999), 1000);
    assert_eq!(alice.run("ROLLBACK").rows("SELECT * FROM t ORDER BY word").len(), 1000);
}

#[test]
fn what_is_spilled_or_computed_counts() {
    let mut alice = preloaded().connect("alice");
    plan_with(&mut alice, "sort").run("SET work_mem = 64");
    for (operator, sql) in [
        ("hash_aggregate", "SELECT n FROM big GROUP BY n"),
        ("sort", "SELECT n FROM big ORDER BY -n"),
    ] {
        assert_eq!(
            observed(
                &limit(&mut alice, "rows", 49_999).fails(sql, "53400"),
                operator,
                "rows",
                49_999
            ),
            50_000
        );
        observed(
            &limit(&mut alice, "bytes", 500_000).fails(sql, "53400"),
            operator,
            "bytes",
            500_000,
        );
        assert_eq!(limit(&mut alice, "rows", 50_000).rows(sql).len(), 50_000);
    }
    alice.run("CREATE AGGREGATE pg_temp.joined (text) (SFUNC = textcat, STYPE = text)");
    for sql in [
        "SELECT string_agg(repeat('x', 10000), '') FROM t",
        "SELECT pg_temp.joined(repeat('x', 10000)) FROM t",
    ] {
        observed(
            &limit(&mut alice, "bytes", 500_000).fails(sql, "53400"),
            "aggregate",
            "bytes",
            500_000,
        );
    }
}

#[test]
fn parallel_workers_and_their_leader_are_each_held_to_the_budget() {
    let mut alice = preloaded().connect("alice");
    for leader in ["SET parallel_leader_participation = off", "SET max_parallel_workers = 0"] {
        plan_with(&mut alice, "mergejoin nestloop").run(leader).run(
            "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0",
        );
        // The sort's input is a parallel hash join, which swaps its own function as it starts.
        let sql = "SELECT * FROM big JOIN t ON t.n = big.five + 1 ORDER BY big.n";
        assert!(alice.rows(&format!("EXPLAIN {sql}")).concat().contains("Parallel Hash Join"));
        observed(&limit(&mut alice, "rows", 5000).fails(sql, "53400"), "sort", "rows", 5000);
        observed(&limit(&mut alice, "rows", 100).fails(sql, "53400"), "hash_join", "rows", 100);
        assert_eq!(limit(&mut alice, "rows", 50_000).rows(sql).len(), 50_000);
    }
}

#[test]
fn an_ordinary_role_cannot_lift_a_ceiling() {
    let db = preloaded();
    db.superuser()
        .run(&format!("ALTER DATABASE {} SET cloudsync.buffered_rows_ceiling = 50", db.name));
    let (mut alice, sql) = (db.connect("alice"), "SELECT * FROM t ORDER BY word");
    alice.fails("SET cloudsync.buffered_rows_ceiling = 0", "42501");
    alice.fails("ALTER ROLE alice SET cloudsync.buffered_bytes_ceiling = 0", "42501");
    assert!(db.try_connect_with("alice", "-c cloudsync.buffered_rows_ceiling=0").is_err());
    for (own, lower) in [(0, 50), (5000, 50), (20, 20)] {
        observed(&limit(&mut alice, "rows", own).fails(sql, "53400"), "sort", "rows", lower);
    }
}

#[test]
fn without_preloading_a_ceiling_warns_and_still_cannot_be_lifted() {
    let (db, mut owner) = notes();
    add_notes(&mut owner, "x", 3);
    assert!(owner.warnings().is_empty());
    db.superuser()
        .run(&format!("ALTER DATABASE {} SET cloudsync.buffered_rows_ceiling = 5", db.name));
    for options in ["", "-c cloudsync.buffered_rows_ceiling=0"] {
        let mut alice = db.try_connect_with("alice", options).unwrap();
        (0..2).for_each(|_| {
            _ = alice.fails("SELECT cloudsync_payload_blob_checked(0, 0, NULL, false, 0)", "53400")
        });
        assert!(alice.warnings().iter().any(|warning| warning.contains("not enforced")));
    }
    db.superuser()
        .run(&format!("ALTER DATABASE {} SET session_preload_libraries = cloudsync", db.name));
    let mut alice = db.try_connect_with("alice", "-c cloudsync.buffered_rows_ceiling=0").unwrap();
    alice.fails("SELECT FROM generate_series(1, 9) ORDER BY random()", "53400");
}

#[test]
fn the_extensions_own_buffers_are_bounded_and_chunks_stream() {
    let db = preloaded();
    let mut owner = db.owner();
    add_notes(owner.run(NOTES), "m1", 50);
    let encode = "SELECT cloudsync_payload_encode(tbl, pk, col_name, col_value, col_version, db_version, site_id, cl, seq) FROM cloudsync_changes";
    for (operator, sql) in [
        ("payload_encode", encode),
        ("payload_blob_checked", "SELECT cloudsync_payload_blob_checked(0, 0, NULL, false, 0)"),
    ] {
        assert_holds(&mut owner, operator, 100, sql, |conn| conn.client.batch_execute(sql));
    }
    let payload = owner
        .payload(&(0..10).flat_map(|n| new_note(&n.to_string(), "m1", "y")).collect::<Vec<_>>());
    assert_holds(&mut owner, "payload_apply", 20, "an apply", |conn| {
        conn.try_apply(&payload).map(drop)
    });

    owner.run("RESET ALL; SELECT cloudsync_set('payload_max_chunk_size', '1'); INSERT INTO notes VALUES ('big', 'm1', repeat('x', 600000))");
    let chunks = Download::new("")
        .drain(limit(&mut owner, "rows", 1).run("SET cloudsync.max_buffered_bytes = 1"));
    let error = limit(&mut owner, "bytes", 600_019).apply_fails(&chunks[1].payload, "53400");
    assert_eq!(observed(&error, "fragment_reassembly", "bytes", 600_019), 600_020);
    assert_eq!(
        [1, 2, 3].map(|n| limit(&mut owner, "bytes", 600_020).apply(&chunks[n].payload)),
        [0, 0, 1]
    );

    owner.run("ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON notes USING (owner IN (SELECT 'm' || many FROM t))");
    let error =
        limit(&mut db.connect("alice"), "rows", 100).fails(&Download::new("").sql(), "53400");
    observed(&error, "hashed_subplan", "rows", 100);
}

#[test]
fn a_rescan_after_an_early_stop_reads_no_freed_row() {
    let mut alice = preloaded().connect("alice");
    alice.run("SET work_mem = '256MB'; SET cloudsync.max_buffered_bytes = '1GB'");
    for (inner, expected) in [
        (
            "SELECT count(DISTINCT n) FILTER (WHERE five >= 0) FROM t WHERE n < 50 + o GROUP BY five",
            "10",
        ),
        (
            "SELECT length(x) + row_number() OVER () FROM (SELECT repeat('x', 34000000 + n) x FROM t WHERE five < o + 9 OFFSET 0) s",
            "34000002",
        ),
    ] {
        assert_eq!(
            alice.rows(&format!("SELECT ({inner} LIMIT 1) FROM generate_series(1, 2) o")),
            [expected; 2]
        );
    }
}

#[test]
fn rows_count_by_whether_they_are_really_kept() {
    let mut owner = preloaded().owner();
    let top = "SELECT n FROM big ORDER BY -n LIMIT 2000";
    assert_eq!(limit(&mut owner, "rows", 2000).rows(top).len(), 2000);
    observed(
        &owner.fails(&format!("SET LOCAL work_mem = 64; {top}"), "53400"),
        "sort",
        "rows",
        2000,
    );
    let unread = "WITH u AS (UPDATE t SET n = n RETURNING n) TABLE u LIMIT 1";
    assert_eq!(limit(&mut owner, "rows", 10).rows(unread).len(), 1);
}
