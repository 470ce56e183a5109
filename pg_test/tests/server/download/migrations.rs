//! A reader never judges one state's definitions against another state's rows.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use cloudsync_pg_test::fixtures::{NOTES, OWN_ROWS_ONLY, await_replay, is_at_least, private_notes};
use cloudsync_pg_test::{Cluster, Conn, Db, Download, changes_in};
use cloudsync_wire::key;

type Keys = BTreeSet<String>;

/// The keys of a whole download, or `None` if it was told to retry.
fn download(conn: &mut Conn) -> Option<Keys> {
    // A new device gets all in one call. A standby cannot make its record.
    let download = Download::of(fastrand::u128(..).to_be_bytes(), "");
    let names_its_device =
        conn.client.query_one("SHOW in_hot_standby", &[]).unwrap().get::<_, &str>(0) == "off";
    let chunks = match (Download { names_its_device, ..download }).try_call(conn) {
        Ok(chunks) => chunks,
        Err(error) => {
            assert_eq!(error.code().map(|code| code.code()), Some("40001"), "{error:?}");
            return None;
        }
    };
    let changes = chunks.iter().flat_map(|chunk| changes_in(&chunk.payload));
    Some(changes.map(|change| key::describe(&change.key).replace(['(', '\'', ')'], "")).collect())
}

/// Alice may see `a` and never `b`, before and after each migration below.
const TWO_NOTES: &str = "
    INSERT INTO notes VALUES ('a', 'alice'), ('b', 'bob');
    CREATE TABLE listed (id text); GRANT SELECT ON listed TO alice;
    CREATE VIEW mine AS SELECT 'a' AS id; GRANT SELECT ON mine TO alice;
    CREATE FUNCTION inner_rule(id text) RETURNS boolean STABLE LANGUAGE plpgsql
        AS $$ BEGIN RETURN id IN (TABLE mine); END $$;
    CREATE FUNCTION rule(id text) RETURNS boolean STABLE LANGUAGE plpgsql
        AS $$ BEGIN RETURN inner_rule(id); END $$;";

const DENY_B: &str = "CREATE TABLE denied AS SELECT 'b' AS id; GRANT SELECT ON denied TO alice;";

fn replace_function(name: &str, body: &str) -> String {
    format!(
        "CREATE OR REPLACE FUNCTION {name}(id text) RETURNS boolean STABLE LANGUAGE plpgsql
         AS $$ BEGIN RETURN {body}; END $$;"
    )
}

/// Each is a policy, and a migration that changes a definition together with rows.
fn migrations() -> Vec<(&'static str, String)> {
    let by_owner = "owner = current_user";
    let alter_policy = |rule: &str| format!("ALTER POLICY own ON notes USING ({rule});");
    let list_b = "INSERT INTO listed VALUES ('b');";
    let all_but_listed = "id NOT IN (TABLE listed)";
    let replace_view =
        "CREATE OR REPLACE VIEW mine (id) AS VALUES ('a'), ('b') EXCEPT TABLE listed;";
    vec![
        (by_owner, format!("{DENY_B} {}", alter_policy("id NOT IN (TABLE denied)"))),
        (
            by_owner,
            format!("INSERT INTO listed VALUES ('a'); {}", alter_policy("id IN (TABLE listed)")),
        ),
        ("id IN (TABLE mine)", format!("{list_b} {replace_view}")),
        ("rule(id)", format!("{list_b} {replace_view}")),
        ("rule(id)", format!("{list_b} {}", replace_function("rule", all_but_listed))),
        ("rule(id)", format!("{list_b} {}", replace_function("inner_rule", all_but_listed))),
        (
            "rule(id)",
            "DROP VIEW mine; CREATE TABLE mine AS SELECT 'a' AS id; GRANT SELECT ON mine TO alice"
                .into(),
        ),
    ]
}

fn tenant(policy: &str) -> (Db, Conn) {
    let (db, mut owner) = private_notes();
    owner.run(TWO_NOTES).run(&format!("ALTER POLICY own ON notes USING ({policy})"));
    (db, owner)
}

#[track_caller]
fn assert_only_a_or_retry(outcome: Option<Keys>, migration: &str) {
    assert!(outcome.as_ref().is_none_or(|keys| keys.iter().eq(["a"])), "{outcome:?}: {migration}");
}

#[test]
fn a_reader_that_waited_behind_a_migration_sees_all_of_it_or_retries() {
    for (policy, migration) in migrations() {
        let (db, mut owner) = tenant(policy);
        let mut alice = db.connect("alice");
        // Where the migration takes no lock of its own, the reader waits for this one.
        let held = if policy == "rule(id)" { "mine" } else { "notes" };
        owner.run(&format!("BEGIN; LOCK {held}")).run(&migration);
        let outcome = std::thread::scope(|scope| {
            let reader = scope.spawn(|| download(&mut alice));
            db.await_blocked(1);
            owner.run("COMMIT");
            reader.join().unwrap()
        });
        // Only a wait inside a function shows too late to go on from.
        assert!(outcome.is_some() || policy == "rule(id)", "{migration}");
        assert_only_a_or_retry(outcome, &migration);
        assert!(download(&mut alice).unwrap().iter().eq(["a"]), "{migration}");
    }
}

#[test]
fn a_snapshot_from_before_a_migration_is_refused() {
    for (policy, migration) in migrations() {
        let (db, mut owner) = tenant(policy);
        let mut alice = db.connect("alice");
        alice.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        owner.run(&migration);
        assert_eq!(download(&mut alice), None, "{migration}");
    }
}

#[test]
fn a_grant_of_a_role_is_not_judged_against_older_rows() {
    let (db, mut owner) = tenant("id IN (TABLE mine)");
    let (reader, staff) = (format!("{}_reader", db.name), format!("{}_staff", db.name));
    let mut superuser = db.superuser();
    superuser.run(&format!("CREATE ROLE {reader} LOGIN IN ROLE alice; CREATE ROLE {staff}"));
    owner.run(&format!("CREATE POLICY staff ON notes TO {staff} USING (id NOT IN (TABLE listed))"));
    let mut conn = db.connect(&reader);
    conn.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    superuser.run(&format!("INSERT INTO listed VALUES ('b'); GRANT {staff} TO {reader}"));
    assert_eq!(download(&mut conn), None);
}

#[test]
fn a_volatile_function_that_waited_for_a_plain_lock_is_refused() {
    let (db, mut owner) = tenant("true");
    owner.run(
        "INSERT INTO listed VALUES ('alice');
         CREATE FUNCTION is_listed(text) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN $1 IN (TABLE listed); END';
         ALTER POLICY own ON notes USING (is_listed(owner))",
    );
    owner.run(
        "BEGIN; LOCK listed; UPDATE listed SET id = 'bob';
         UPDATE notes SET owner = CASE id WHEN 'a' THEN 'bob' ELSE 'alice' END",
    );
    let mut alice = db.connect("alice");
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(download(&mut alice), None));
        db.await_blocked(1);
        owner.run("COMMIT");
    });
}

#[test]
fn ddl_and_statistics_that_change_no_rule_do_not_disturb_a_reader() {
    let (db, mut owner) = tenant("rule(id)");
    let mut alice = db.connect("alice");
    alice.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    owner.run("CREATE TABLE other (n int); ALTER TABLE other ADD m int; CREATE TEMP TABLE scratch (n int)");
    db.superuser().run(&format!("CREATE ROLE {}_new IN ROLE bob", db.name)).run("VACUUM ANALYZE");
    assert!(download(&mut alice).unwrap().iter().eq(["a"]));
}

#[test]
fn routine_work_of_other_connections_does_not_disturb_a_reader() {
    for work in [
        "REFRESH MATERIALIZED VIEW CONCURRENTLY cached",
        "CREATE FUNCTION pg_temp.helper() RETURNS int LANGUAGE sql RETURN 1",
        "DROP SCHEMA scratch",
    ] {
        let (db, mut owner) = tenant("true");
        owner.run(
            "CREATE SCHEMA scratch; CREATE MATERIALIZED VIEW cached AS SELECT 'a' AS id;
             CREATE UNIQUE INDEX ON cached (id); GRANT SELECT ON cached TO alice;
             ALTER POLICY own ON notes USING (rule(id) AND id IN (TABLE cached))",
        );
        let mut alice = db.connect("alice");
        alice.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        owner.run(work);
        assert_eq!(download(&mut alice), Some(Keys::from(["a".into()])), "{work}");
    }
}

#[test]
fn a_rewrite_of_the_private_tables_does_not_fool_a_standby() {
    let primary = Cluster::new("fsync = off\nautovacuum = off");
    let standby = primary.standby();
    // With feedback, the primary's rewrite would keep what the standby's snapshot needs.
    let mut admin = standby.connect("postgres", "postgres");
    admin.run("ALTER SYSTEM SET hot_standby_feedback = off").run("SELECT pg_reload_conf()");
    let has_no_feedback = "SELECT backend_xmin IS NULL FROM pg_stat_replication";
    primary.connect("postgres", "postgres").await_true(has_no_feedback);
    for tables in [&["versions", "log"][..], &["versions"], &["log"]] {
        let db = primary.database();
        let mut owner = db.owner();
        owner.run(NOTES).run(OWN_ROWS_ONLY).run("INSERT INTO notes VALUES ('first', 'alice')");
        await_replay(&db, &mut admin);
        let mut alice = db.on(&standby).connect("alice");
        alice.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        owner.run("INSERT INTO notes VALUES ('second', 'alice')");
        // Pruning the catalog rows that a rewrite leaves dead would end the standby's session.
        owner.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        for table in tables {
            db.superuser().run(&format!("VACUUM FULL cloudsync_private.{table}"));
        }
        await_replay(&db, &mut admin);
        assert_eq!(download(alice.run("SAVEPOINT s")), None, "{tables:?}");
        if tables.contains(&"versions") {
            alice.run("ROLLBACK TO s").fails("SELECT cloudsync_db_version()", "40001");
        }
        assert_eq!(download(alice.run("ROLLBACK")).unwrap().len(), 2);
    }
}

/// Moves to a state that shows exactly `shown`, by listing either those rows or all the others.
/// Reading the new rule with the old list, or the old rule with the new, gives the wrong rows.
fn random_migration(rng: &mut fastrand::Rng, shown: &Keys, hidden: &Keys) -> String {
    let (listed, test) = if rng.bool() { (shown, "IN") } else { (hidden, "NOT IN") };
    let rows =
        format!("SELECT unnest('{{{}}}'::text[]) AS id", Vec::from_iter(listed.clone()).join(","));
    let refill = format!("DELETE FROM listed; INSERT INTO listed {rows};");
    let condition = format!("id {test} (TABLE listed)");
    let through_function = "ALTER POLICY own ON notes USING (rule(id));";
    match rng.u32(..5) {
        0 => format!("{refill} ALTER POLICY own ON notes USING ({condition})"),
        1 => format!("{refill} {} {through_function}", replace_function("rule", &condition)),
        2 => format!(
            "{through_function} DROP TABLE listed CASCADE; CREATE TABLE listed AS {rows};
             GRANT SELECT ON listed TO alice; {}",
            replace_function("rule", &condition)
        ),
        3 => format!(
            "{through_function} TRUNCATE listed; INSERT INTO listed {rows}; {} {}",
            replace_function("inner_rule", &condition),
            replace_function("rule", "inner_rule(id)")
        ),
        // The policy is left alone if it calls the function already, so nothing is locked.
        _ => format!(
            "{refill} {} DO $$ BEGIN
                 IF (SELECT qual FROM pg_policies WHERE tablename = 'notes') <> 'rule(id)' THEN {through_function} END IF;
             END $$",
            replace_function("rule", &condition)
        ),
    }
}

#[test]
fn readers_against_random_migrations_see_one_state_or_another() {
    const MIGRATIONS: usize = 150;
    let mut rng = fastrand::Rng::with_seed(12);
    let (db, mut owner) = tenant("id = 'a'");
    owner.run("INSERT INTO notes SELECT n::text FROM generate_series(1, 20) n");
    let mut states = vec![(Keys::from(["a".into()]), String::new())];
    for _ in 0..MIGRATIONS {
        let (mut shown, mut hidden): (Keys, Keys) =
            (1..=20).map(|n| n.to_string()).partition(|_| rng.bool());
        shown.insert("a".into());
        hidden.insert("b".into());
        let migration = random_migration(&mut rng, &shown, &hidden);
        states.push((shown, migration));
    }

    let committed = AtomicUsize::new(0);
    let is_over = AtomicBool::new(false);
    let read = |level: &str| {
        let mut alice = db.connect("alice");
        alice.run(&format!("SET default_transaction_isolation = '{level}'"));
        let mut served = 0;
        while !is_over.load(Ordering::SeqCst) {
            let first = committed.load(Ordering::SeqCst);
            let Some(keys) = download(&mut alice) else { continue };
            let last = (committed.load(Ordering::SeqCst) + 1).min(MIGRATIONS);
            let met = &states[first..=last];
            assert!(met.iter().any(|(shown, _)| *shown == keys), "{keys:?} during {met:?}");
            served += 1;
        }
        served
    };
    std::thread::scope(|scope| {
        let readers =
            ["read committed", "repeatable read"].map(|level| scope.spawn(move || read(level)));
        for (_, migration) in &states[1..] {
            // A reader that does not have to wait may run a function's old body for a moment.
            let lock = if migration.contains("DO $$") { "" } else { "LOCK notes;" };
            owner.run(&format!("BEGIN; {lock} {migration}; COMMIT"));
            committed.fetch_add(1, Ordering::SeqCst);
            std::thread::sleep(std::time::Duration::from_millis(rng.u64(..6)));
        }
        is_over.store(true, Ordering::SeqCst);
        for reader in readers {
            assert!(reader.join().unwrap() > 10);
        }
    });
}

/// Each is a set-up, and two statements of a migration. A download locks their relations the other
/// way round.
const CROSSED_LOCKS: [(&str, &str, &str); 5] = [
    (
        "CREATE TABLE child (id text PRIMARY KEY, note text REFERENCES notes); GRANT SELECT ON child TO alice;
         SELECT cloudsync_init('child'); INSERT INTO child VALUES ('a', 'a')",
        "ALTER TABLE child ADD n int",
        "ALTER TABLE notes ADD n int",
    ),
    (
        "CREATE TABLE whole (id text PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF whole DEFAULT;
         GRANT SELECT ON whole TO alice; SELECT cloudsync_init('whole'); INSERT INTO whole VALUES ('a')",
        "ALTER TABLE part ADD CHECK (id <> '')",
        "ALTER TABLE whole ADD n int",
    ),
    (
        "ALTER POLICY own ON notes USING (id = 'a' OR id IN (TABLE listed))",
        "ALTER TABLE listed ADD CHECK (id <> '')",
        "ALTER TABLE notes ADD n int",
    ),
    ("ALTER POLICY own ON notes USING (rule(id))", "LOCK mine", "ALTER TABLE notes ADD n int"),
    ("UPDATE notes SET body = 'moved'; CLUSTER notes USING notes_pkey", "REINDEX INDEX notes_pkey", "LOCK notes"),
];

fn readers() -> [String; 5] {
    [
        Download::new("").sql(),
        "SELECT cloudsync_payload_blob_checked(0, 0, NULL, false, 0)".into(),
        "TABLE cloudsync_changes".into(),
        "SELECT c FROM cloudsync_changes_select() c".into(),
        "SELECT cloudsync_device_setup()".into(),
    ]
}

/// Its one check for a deadlock comes soon, so that the tests need not wait long for it to pass.
fn impatient(db: &Db, role: &str) -> Conn {
    let mut conn = db.superuser();
    conn.run(&format!("SET deadlock_timeout = '300ms'; SET ROLE {role}"));
    conn
}

fn await_waiting_for(db: &Db, interval: &str) {
    db.superuser().await_true(&format!(
        "SELECT bool_or(clock_timestamp() - waitstart > '{interval}') FROM pg_locks
         JOIN pg_stat_activity USING (pid) WHERE datname = current_database()"
    ));
}

#[test]
fn a_download_that_has_long_waited_for_a_migration_gives_way_to_it() {
    for (index, (set_up, first, second)) in CROSSED_LOCKS.into_iter().enumerate() {
        let (db, mut owner) = tenant("owner = current_user");
        owner.run(set_up);
        let (mut migration, mut alice) = (impatient(&db, "owner"), impatient(&db, "alice"));
        for reader in &readers()[..if index == 0 { 5 } else { 1 }] {
            migration.run("BEGIN").run(first);
            std::thread::scope(|scope| {
                scope.spawn(|| alice.fails(reader, "40001"));
                await_waiting_for(&db, "400ms");
                migration.run(second).run("ROLLBACK");
            });
        }
        assert!(download(&mut alice).unwrap().iter().eq(["a"]), "{first}");
        assert_eq!(alice.rows("SHOW deadlock_timeout"), ["300ms"]);
    }
}

#[test]
fn a_download_gives_way_to_a_migration_that_has_waited_for_it() {
    for (set_up, first, second) in &CROSSED_LOCKS[..4] {
        let (db, mut owner) = tenant("owner = current_user");
        owner.run(set_up);
        let (mut migration, mut alice) = (db.owner(), db.connect("alice"));
        // As an earlier window of the same transaction would have.
        let held = if second.contains("whole") { "ONLY whole" } else { "notes" };
        alice.run(&format!("BEGIN; LOCK {held} IN ACCESS SHARE MODE"));
        migration.run("BEGIN").run(first);
        std::thread::scope(|scope| {
            scope.spawn(|| _ = migration.run(second).run("COMMIT"));
            db.await_blocked(1);
            assert_eq!(download(&mut alice), None, "{first}");
        });
    }
}

#[test]
fn a_migration_never_loses_to_downloads_that_run_all_the_time() {
    let (db, mut owner) = tenant("owner = current_user");
    let (set_up, first, second) = CROSSED_LOCKS[0];
    // This keeps a download in the first table for a while, so that either side can close the cycle.
    owner
        .run("INSERT INTO notes SELECT n::text, 'bob' FROM generate_series(1, 5000) n")
        .run(set_up);
    let is_over = AtomicBool::new(false);
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut alice = db.connect("alice");
            while !is_over.load(Ordering::SeqCst) {
                assert_only_a_or_retry(download(&mut alice), first);
            }
        });
        let outcome = (0..87).try_for_each(|run| {
            let pause = format!("SELECT pg_sleep({} / 1000.0)", run % 5);
            owner
                .client
                .batch_execute(&format!("{pause}; BEGIN; {first}; {pause}; {second}; ROLLBACK"))
        });
        is_over.store(true, Ordering::SeqCst);
        outcome
    });
    outcome.unwrap();
}

#[test]
fn a_policy_may_start_a_parallel_worker() {
    let (db, mut owner) = tenant("rule(id)");
    owner.run(
        "CREATE OR REPLACE FUNCTION rule(id text) RETURNS boolean STABLE LANGUAGE plpgsql
         AS $$ BEGIN PERFORM FROM listed; RETURN id = 'a'; END $$",
    );
    let mut alice = impatient(&db, "alice");
    let setting = if is_at_least(16) { "debug_parallel_query" } else { "force_parallel_mode" };
    alice.run(&format!("SET {setting} = on"));
    assert!(download(&mut alice).unwrap().iter().eq(["a"]));
}
