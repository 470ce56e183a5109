//! Downloads and writes of a table with a scope, for a user with 250 rows spread over its history.

use cloudsync_bench::{
    ROWS, create_docs, docs_rows, medians, millis, pages_fetched, pgbench, pinned, report,
    restrict_docs, tenant_with,
};
use cloudsync_pg_test::{Cluster, Conn, Db, Download};

use crate::read::export_all;
use crate::write::{Synced, inserting, with_source};

const OWN_ROWS: usize = 250;
const OWNERS: usize = 10_000;

pub const SET_SCOPE: &str = "SELECT cloudsync_set_scope('docs', 'owner')";
const OWN_RULE: &str = "owner = current_user";

/// `alice` has one name, and `bob` has 5,000.
const RULES_NEED: &str = "
    CREATE TABLE names AS SELECT 'alice' AS who, 'alice' AS name
        UNION ALL SELECT 'bob', 'user' || n FROM generate_series(1, 5000) n;
    CREATE INDEX ON names (who); ANALYZE names; GRANT SELECT ON names, docs TO alice, bob;
    CREATE FUNCTION my_names() RETURNS SETOF text STABLE LANGUAGE sql
        AS 'SELECT name FROM names WHERE who = current_user';
    CREATE FUNCTION is_admin() RETURNS boolean STABLE LANGUAGE plpgsql
        AS $$ BEGIN RETURN current_user = 'bob'; END $$";
const IN_SET: &str = "owner IN (SELECT my_names())";
const OR_ADMIN: &str = "owner = current_user OR (SELECT is_admin())";

pub fn history(cluster: &Cluster, rows: usize, set_up: &str) -> Db {
    let every = rows / OWN_ROWS;
    let batch = format!(
        "SELECT id, CASE n % {every} WHEN 0 THEN 'alice' ELSE 'user' || n % {OWNERS} END, shape, body, n
         FROM ({}) AS docs (id, owner, shape, body, n)",
        docs_rows("low", "low + 99", rows)
    );
    let create = format!("{} SELECT cloudsync_init('docs'); {set_up}", create_docs("docs"));
    let db = tenant_with(cluster, rows, &create, &batch);
    // Each first sync is a new device's. A real user does not have a thousand of those to make room among.
    db.owner().run(RULES_NEED).run("SELECT cloudsync_set('max_devices_per_user', '10')");
    db
}

/// Each run of it is another device's.
pub const FIRST_SYNC: &str =
    "SELECT * FROM cloudsync_payload_chunks(0, uuid_send(gen_random_uuid()), NULL, true)";

/// Sets the policy, and files the table under its scopes.
pub fn restrict_and_file(db: &Db, rule: &str) {
    restrict_docs(db, rule);
    db.owner().run("CALL cloudsync_maintain()");
    db.superuser().run("VACUUM ANALYZE");
}

/// These take a millisecond or so, so each round is the mean of many.
pub fn timing(db: &Db, sql: &str) -> impl FnMut(usize) -> f64 {
    const REPEATS: usize = 50;
    let mut alice = pinned(db.connect("alice"));
    alice.run("SET synchronous_commit = off");
    move |_| millis(|| (0..REPEATS).for_each(|_| _ = alice.run(sql))) * 1000.0 / REPEATS as f64
}

fn pages_of_first_sync(db: &Db) -> f64 {
    let mut alice = db.connect("alice");
    assert_eq!(export_all(&mut alice, "").0, 4 * OWN_ROWS);
    pages_fetched(&mut alice, |conn| _ = conn.run(FIRST_SYNC))
}

pub fn downloads(cluster: &Cluster) {
    let [short, long] = [ROWS / 10, ROWS].map(|rows| history(cluster, rows, SET_SCOPE));
    for (term, rule) in [
        ("equality", OWN_RULE),
        ("`IN (SELECT …)`", IN_SET),
        ("`EXISTS`", "EXISTS (SELECT FROM names WHERE name = docs.owner AND who = current_user)"),
        ("`OR` a term with no column", OR_ADMIN),
    ] {
        restrict_and_file(&short, rule);
        restrict_and_file(&long, rule);
        let times = medians(timing(&long, FIRST_SYNC), timing(&short, FIRST_SYNC));
        report(
            &format!("First sync at 1M changes, beside 100,000: {term}"),
            "µs",
            times,
            Some(1.5),
        );
        report("…its pages", "pages", [&long, &short].map(pages_of_first_sync), Some(1.5));
    }

    restrict_and_file(&long, OWN_RULE);
    // `current_user` is a name, so the comparison has that type's collation.
    long.owner().run("CREATE INDEX by_owner ON docs (owner COLLATE \"C\")");
    let times = medians(timing(&long, FIRST_SYNC), timing(&long, "SELECT * FROM docs"));
    report("First sync, beside `SELECT *` with an index", "µs", times, Some(4.0));

    let plain = history(cluster, ROWS, "");
    let export = |conn: &mut Conn, limits| millis(|| export_all(conn, limits));
    for (job, rule, limits) in [
        ("A user with 5,000 values and half of the rows, beside the plain walk", IN_SET, ""),
        ("…in windows of 50,000 changes", IN_SET, "max_window_rows => 50000"),
        ("A user who sees everything, beside the plain walk", OR_ADMIN, ""),
    ] {
        restrict_and_file(&long, rule);
        restrict_docs(&plain, rule);
        let [mut scoped, mut walking] = [&long, &plain].map(|db| pinned(db.connect("bob")));
        let times = medians(|_| export(&mut scoped, limits), |_| export(&mut walking, limits));
        report(job, "ms", times, Some(1.2));
    }

    restrict_and_file(&long, OWN_RULE);
    let (mut owner, mut device) = (long.owner(), Download::new("max_window_rows => 50000"));
    device.drain(&mut long.connect("alice"));
    let before = device.checkpoint;
    owner.run(&format!("INSERT INTO docs {}", docs_rows("1000001", "1025000", 0)));
    let [after_others, nothing_new] = [before, owner.db_version()].map(|checkpoint| {
        let poll = Download { checkpoint, ..Download::new("max_window_rows => 50000") }.sql();
        let long = &long;
        move |_| pgbench(cluster, long, "alice", &poll, 1)
    });
    let job = "Poll after 100,000 changes by others, beside one with nothing new";
    report(job, "µs", medians(after_others, nothing_new), Some(2.0));
}

pub fn writes(cluster: &Cluster) {
    let [scoped, plain] = [(); 2].map(|()| with_source(cluster, 100_000));
    let times = medians(
        inserting(&scoped, "docs", Synced::WithScope),
        inserting(&plain, "docs", Synced::Yes),
    );
    report("INSERT of 100,000 rows with one scope, beside none", "ms", times, Some(1.25));

    let update = "\\set n random(1, 100000)
        UPDATE docs SET n = n + 1 WHERE id = 'doc-' || lpad(:n::text, 8, '0');";
    let run = |db| pgbench(cluster, db, "owner", update, 1);
    let times = medians(|_| run(&scoped), |_| run(&plain));
    report("pgbench one-row UPDATE with one scope, beside none", "µs", times, Some(1.25));
}
