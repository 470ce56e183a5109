//! `cloudsync_status`, `cloudsync_tables` and the log line of a slow call.

use cloudsync_pg_test::fixtures::{
    NOTES, OWN_ROWS_ONLY, WALK_ALL_NOTES, add_notes, notes, private_notes,
};
use cloudsync_pg_test::{Cluster, Db, Download};

const HOLDER: &str =
    "SELECT settled_version, newest_version, holder_version, holder_xid, holder_pid, holder_gid,
                          holder_age >= '0' FROM cloudsync_status()";

#[test]
fn it_names_the_transaction_that_holds_the_watermark_back() {
    let (db, mut owner) = notes();
    let (mut alice, mut bob, mut idle) = (db.connect("alice"), db.connect("bob"), db.owner());
    add_notes(&mut owner, "alice", 1);
    idle.run("BEGIN; SELECT pg_current_xact_id()");
    assert_eq!(owner.rows(HOLDER), ["1|1|NULL|NULL|NULL|NULL|NULL"]);

    add_notes(alice.run("BEGIN; SAVEPOINT s"), "alice", 1);
    add_notes(bob.run("BEGIN"), "bob", 1);
    add_notes(&mut owner, "alice", 1);
    let [first, second] = [&mut alice, &mut bob]
        .map(|conn| (conn.int("pg_current_xact_id()::text"), conn.int("pg_backend_pid()")));
    assert_eq!(owner.run("BEGIN").rows(HOLDER), [format!("1|4|2|{}|{}|NULL|t", first.0, first.1)]);
    let is_its_age = format!(
        "SELECT xact_start + holder_age BETWEEN statement_timestamp() AND clock_timestamp()
         FROM cloudsync_status(), pg_stat_activity WHERE pid = {}",
        first.1
    );
    assert!(db.superuser().one::<bool>(&is_its_age));

    alice.run("ROLLBACK");
    assert_eq!(owner.rows(HOLDER), [format!("1|4|3|{}|{}|NULL|t", second.0, second.1)]);
    bob.run(&format!("PREPARE TRANSACTION '{}'", db.name));
    assert_eq!(owner.rows(HOLDER), [format!("1|4|3|{}|NULL|{}|t", second.0, db.name)]);
    bob.run(&format!("COMMIT PREPARED '{}'", db.name));
    assert_eq!(owner.rows(HOLDER), ["4|4|NULL|NULL|NULL|NULL|NULL"]);
}

#[test]
fn a_standby_names_the_primarys_transaction() {
    let primary = Cluster::new("fsync = off");
    let db = primary.database();
    let (mut owner, mut open, standby) = (db.owner(), db.owner(), primary.standby());
    add_notes(owner.run(NOTES), "alice", 1);
    add_notes(open.run("BEGIN"), "alice", 1);
    add_notes(&mut owner, "alice", 1);
    let mut reader = db.on(&standby).owner();
    reader.await_true("SELECT newest_version = 3 FROM cloudsync_status()");
    let xid = open.int("pg_current_xact_id()::text");
    assert_eq!(reader.rows(HOLDER), [format!("1|3|2|{xid}|NULL|NULL|NULL")]);
}

#[test]
fn it_gives_headroom_fragments_and_size_to_owners_and_monitors() {
    let (db, mut owner) = Db::with("");
    let figures = "SELECT versions_left, versions_left_on_old_devices, staged_fragments, staged_bytes > 200000, log_entries
                   FROM cloudsync_status()";
    assert_eq!(owner.rows(figures), ["8589934591|2147483647|0|f|NULL"]);
    add_notes(owner.run(NOTES).run("SELECT cloudsync_db_version_next(999)"), "alice", 300);

    let (_, mut sender) = notes();
    sender.run("SELECT cloudsync_set('payload_max_chunk_size', '1'); INSERT INTO notes VALUES ('big', 'bob', repeat('x', 600000))");
    db.connect("bob").apply(&Download::new("").drain(&mut sender)[1].payload);
    let mut superuser = db.superuser();
    superuser.run("ANALYZE");
    assert_eq!(owner.rows(figures), ["8589933591|2147482647|1|t|300"]);
    assert!(superuser.one::<bool>(
        "SELECT log_bytes = pg_total_relation_size('cloudsync_private.log') FROM cloudsync_status()"
    ));

    db.connect("alice").fails(figures, "42501");
    assert_eq!(superuser.run("SET ROLE pg_monitor").rows(figures), owner.rows(figures));
}

#[test]
fn the_budget_is_enforced_only_if_it_is_set_and_preloaded() {
    let budget =
        "SELECT budget_enforced, preloaded, budget_rows, budget_bytes FROM cloudsync_status()";
    let (db, mut owner) = notes();
    assert_eq!(owner.run("SET cloudsync.max_buffered_rows = 70").rows(budget), ["f|f|70|NULL"]);
    db.superuser()
        .run(&format!("ALTER DATABASE {} SET session_preload_libraries = cloudsync", db.name));
    let mut owner = db.owner();
    assert_eq!(owner.rows(budget), ["f|t|NULL|NULL"]);
    assert_eq!(
        owner.run("SET cloudsync.max_buffered_bytes = '1MB'").rows(budget),
        ["t|t|NULL|1048576"]
    );
}

#[test]
fn the_view_shows_what_is_synced_and_how() {
    let (db, mut owner) = Db::with(&format!(
        r#"{NOTES} {OWN_ROWS_ONLY} SELECT cloudsync_set_column('notes', 'body', 'algo', 'block'), cloudsync_set_filter('notes', 'owner IS NULL');
         CREATE SCHEMA app; CREATE TABLE app."Log" (day text, n int, PRIMARY KEY (day, n)) PARTITION BY LIST (day);
         CREATE TABLE rest PARTITION OF app."Log" DEFAULT; SELECT cloudsync_init('app."Log"', 'gos', 1), cloudsync_disable('Log');
         CREATE TABLE gone (id text PRIMARY KEY); SELECT cloudsync_init('gone'), cloudsync_cleanup('gone')"#
    ));
    assert_eq!(
        owner.rows("SELECT * FROM cloudsync_tables ORDER BY algorithm"),
        [
            r#"notes|notes|cls|0|{id}|{owner,body}|{body}|owner IS NULL|{}|t|t|{"owner": "owner"}|t"#,
            r#"Log|app."Log"|gos|1|{day,n}|{}|{}|NULL|{rest}|f|f|{}|t"#
        ]
    );
    assert_eq!(db.connect("alice").int("SELECT count(*) FROM cloudsync_tables WHERE enabled"), 2);
}

#[test]
fn a_slow_call_logs_one_line_with_what_it_scanned() {
    let (db, mut owner) = private_notes();
    owner.run(WALK_ALL_NOTES);
    let role = format!("slow_{}", db.name);
    add_notes(&mut owner, "bob", 5);
    add_notes(&mut owner, &role, 2);
    add_notes(&mut owner, "bob", 5);
    db.connect("alice")
        .run("SELECT cloudsync_version()")
        .fails("SET cloudsync.log_min_window_duration = 0", "42501");
    let mut conn = db.superuser();
    conn.run(&format!("CREATE ROLE {role} IN ROLE alice"));
    let download_under = |threshold: &str| {
        conn.run(&format!(
            "RESET ROLE; SET cloudsync.log_min_window_duration = {threshold}; SET ROLE {role}"
        ));
        conn.run("SELECT FROM cloudsync_changes WHERE db_version > 1; SELECT cloudsync_payload_blob_checked(3, 2, NULL, false, 0)");
        Download::new("max_window_rows => 15, compression => 'none'").call(&mut conn)[0].size
    };
    let [_, _, size] = ["DEFAULT", "'1h'", "0"].map(download_under);

    let log = Cluster::shared().log();
    let lines = log.lines().filter(|line| line.contains(&format!("role=\"{role}\"")));
    let without_time = |line: &str| {
        let (start, rest) = line.split_once("LOG:  ").unwrap().1.split_once(" ms=").unwrap();
        let (time, end) = rest.split_once(' ').unwrap();
        assert!(time.parse::<f64>().is_ok(), "{line}");
        format!("{start} {end}").replace(&role, "r")
    };
    assert_eq!(
        lines.map(without_time).collect::<Vec<_>>(),
        [
            format!(r#"cloudsync_changes_select: role="r" scanned=14 emitted=4 bytes={} stop_reason=drained"#, size - 32),
            r#"cloudsync_payload_blob_checked: role="r" scanned=7 emitted=0 bytes=0 stop_reason=drained"#.into(),
            format!(r#"cloudsync_payload_chunks: role="r" scanned=14 emitted=4 bytes={size} stop_reason=rows"#),
        ]
    );
}
