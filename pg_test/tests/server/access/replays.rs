//! A replay obeys every limit, and can be left and taken up anywhere.

use std::collections::BTreeSet;

use cloudsync_pg_test::fixtures::teams::{TEAMS, notice_in, summary, teams};
use cloudsync_pg_test::{Chunk, Conn, Db, Download, Owned, Phone, changes_in};

/// Team `big` has that many notes of three changes. alice has downloaded past them and then joined, and her
/// next call is the first of the replay.
fn joined(rows: usize) -> (Db, Conn, Download) {
    let (db, mut owner) = Db::with(TEAMS);
    owner.run(&format!(
        "INSERT INTO notes SELECT n, 'big', NULL, md5(n::text) FROM generate_series(1, {rows}) n"
    ));
    let (mut download, mut alice) = (Download::new("max_window_rows => 1500"), db.connect("alice"));
    download.drain(&mut alice);
    owner.run("INSERT INTO members VALUES ('big', 'alice')");
    assert_eq!(download.call(&mut alice)[0].stop_reason.as_deref(), Some("access"));
    download.limits.clear();
    (db, owner, download)
}

fn calls(mut download: Download, conn: &mut Conn) -> Vec<Vec<Chunk>> {
    std::iter::repeat_with(|| download.call(conn)).take_while(|chunks| !chunks.is_empty()).collect()
}

fn rows_in(chunks: &[Chunk]) -> i64 {
    chunks.iter().map(|chunk| chunk.rows).sum()
}

#[test]
fn a_replay_of_100_000_rows_obeys_every_limit() {
    const CHANGES: i64 = 300_000;
    let (db, mut owner, start) = joined(100_000);
    let mut alice = db.connect("alice");
    let mut run = |limits: &str| {
        let download = Download { limits: limits.into(), fetches_payloads: false, ..start.clone() };
        let calls = calls(download, &mut alice);
        let chunks = calls.concat();
        assert_eq!(rows_in(&chunks), CHANGES, "{limits}");
        assert!(chunks.iter().filter(|it| !it.is_final).is_sorted_by_key(|it| it.next), "{limits}");
        calls
    };
    let windows = |calls: &[Vec<Chunk>]| {
        calls.concat().into_iter().filter(|it| it.is_final).collect::<Vec<_>>()
    };

    let by_rows = run("max_window_rows => 20000");
    assert!(by_rows.iter().all(|call| rows_in(call) <= 20_000));
    let charged = Vec::from_iter(windows(&by_rows).iter().map(|it| it.window_rows));
    assert!(charged.iter().all(|&it| it <= 20_000) && by_rows.len() < 35, "{charged:?}");
    // This is less than a stretch, so calls pause.
    assert!(run("max_window_rows => 997").iter().all(|call| rows_in(call) <= 997));
    let by_bytes = windows(&run("max_window_bytes => 1000000"));
    assert!(by_bytes.len() > 10 && by_bytes.iter().all(|it| it.window_bytes < 2_000_000));
    assert!(run("max_window_ms => 5").len() > 5);
    owner.run("SELECT cloudsync_set('payload_max_chunk_size', '262144')");
    assert!(run("max_chunks => 1").iter().all(|call| call.len() == 1));
    owner.run("SELECT cloudsync_set('window_rows_ceiling', '30000')");
    assert!(run("").iter().all(|call| rows_in(call) <= 30_000));
    let site = hex::encode(start.site);
    let blob = format!(
        "SELECT cloudsync_payload_blob_checked({}, 0, '\\x{site}', true, 0)",
        start.checkpoint
    );
    alice.fails(&blob, "53400");
}

#[test]
fn a_caller_of_nine_arguments_finishes_a_replay_of_100_000_rows_in_bounded_windows() {
    let (db, _owner, start) = joined(100_000);
    let mut alice = db.connect("alice");
    let site = hex::encode(start.site);
    let mut since = start.checkpoint;
    let mut keys = BTreeSet::new();
    let mut windows = 0;
    loop {
        let call = format!(
            "SELECT payload, watermark_db_version, is_final
             FROM cloudsync_payload_chunks({since}, '\\x{site}', NULL, true, NULL, NULL, NULL, 100000000, 0)"
        );
        let chunks = alice.client.query(&call, &[]).unwrap();
        let Some(last) = chunks.last() else { break };
        assert!(last.get::<_, bool>(2));
        since = last.get(1);
        keys.extend(chunks.iter().flat_map(|chunk| changes_in(chunk.get(0))).map(|it| it.key));
        windows += 1;
    }
    assert_eq!((keys.len(), windows > 1), (100_000, true));
}

#[test]
fn a_call_within_a_replay_runs_the_policy_no_more_often_than_its_budget() {
    let (db, mut owner, mut download) = joined(3000);
    let mut alice = db.connect("alice");
    download.drain(&mut alice);
    owner.run(
        "CREATE SEQUENCE checks; GRANT ALL ON checks TO alice;
         CREATE FUNCTION counted(text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RETURN nextval('checks') > 0; END $$;
         CREATE POLICY count ON notes AS RESTRICTIVE USING (counted(id)); SELECT nextval('checks')",
    );
    download.limits = "max_window_rows => 30".into();
    let mut changes = 0;
    while changes < 600 {
        let before = owner.int("SELECT last_value FROM checks");
        let chunks = download.call(&mut alice);
        assert!(!chunks.is_empty() && rows_in(&chunks) <= 30);
        assert!(owner.int("SELECT last_value FROM checks") - before <= 30);
        changes += rows_in(&chunks);
    }
}

#[test]
fn windows_that_end_at_any_chosen_version_add_up_to_the_replay() {
    let (db, mut owner, start) = joined(4000);
    let mut alice = db.connect("alice");
    let whole = start.clone().changes(&mut alice);
    assert_eq!(whole.len(), 12_000);
    let mut download = start.clone();
    let mut pieces: Vec<Vec<Owned>> = Vec::new();
    for until in start.checkpoint + 1..=owner.db_version() {
        download.limits = format!("until_db_version => {until}");
        pieces.push(download.changes(&mut alice));
        assert!(pieces.last().unwrap().iter().all(|change| change.db_version == until));
    }
    assert!(pieces.len() > 3 && pieces.concat() == whole);
}

#[test]
fn a_replay_can_pause_inside_a_large_value() {
    let (db, mut owner) = Db::with(&format!(
        "{TEAMS} SELECT cloudsync_set('payload_max_chunk_size', '262144');
         INSERT INTO notes SELECT n, 'a', NULL, repeat(md5(n::text), 20000) FROM generate_series(1, 2) n"
    ));
    let mut alice = db.connect("alice");
    let mut start = Download::new("");
    start.drain(&mut alice);
    owner.run("INSERT INTO members VALUES ('a', 'alice')");
    start.call(&mut alice);
    let payloads = |chunks: Vec<Chunk>| {
        chunks.into_iter().filter(|it| it.rows > 0).map(|it| it.payload).collect::<Vec<_>>()
    };
    let whole = payloads(start.clone().drain(&mut alice));
    let one_by_one =
        payloads(Download { limits: "max_chunks => 1".into(), ..start }.drain(&mut alice));
    assert!(whole.len() >= 8 && whole == one_by_one);
}

#[test]
fn a_first_sync_sends_no_row_twice_for_the_join_that_it_passes() {
    let (db, _owner, _) = joined(100);
    assert_eq!(Download::of([7; 16], "").changes(&mut db.connect("alice")).len(), 300);
}

#[test]
fn a_reader_does_not_scan_the_memberships_and_deletes_of_others() {
    let (db, mut owner, alice) = teams();
    owner.run(
        "INSERT INTO members SELECT 'c', 'user' || n FROM generate_series(1, 2000) n;
         INSERT INTO notes SELECT n, 'c' FROM generate_series(1, 2000) n; DELETE FROM notes WHERE team = 'c';
         INSERT INTO members VALUES ('b', 'alice')",
    );
    let mut download =
        Download { limits: "max_window_rows => 100".into(), ..alice.device.download.clone() };
    let chunks = download.drain(&mut db.connect("alice"));
    assert_eq!((chunks.len(), summary(&changes_in(&chunks[1].payload))), (2, vec!["b1".into()]));
    assert_eq!(download.checkpoint, owner.db_version());
}

#[test]
fn a_chunk_that_comes_again_withdraws_nothing_that_has_come_back() {
    let (_db, mut owner, mut alice) = teams();
    owner.run("DELETE FROM members");
    alice.device.download.call(&mut alice.server);
    let first = alice.device.download.call(&mut alice.server).remove(0).payload;
    assert!(notice_in(&changes_in(&first)[0]).is_some());
    alice.device.apply(&first);
    owner.run("INSERT INTO members VALUES ('a', 'alice'); UPDATE notes SET reader = NULL");
    alice.download().device.apply(&first);
    assert_eq!(alice.ids()[..2], ["a1", "a2"]);
}

#[test]
fn a_migration_between_two_of_a_rechecks_last_notices_skips_none() {
    for calls_before in 1..14 {
        let (db, mut owner) = Db::with(TEAMS);
        owner.run(
            "CREATE TABLE files (id text PRIMARY KEY, team text); GRANT ALL ON files TO alice;
             ALTER TABLE files ENABLE ROW LEVEL SECURITY;
             CREATE POLICY p ON files USING (team IN (SELECT team FROM members WHERE who = current_user));
             SELECT cloudsync_init('files'); INSERT INTO members VALUES ('a', 'alice');
             INSERT INTO notes VALUES ('a1', 'a'); INSERT INTO files VALUES ('a1', 'a')",
        );
        let mut phone = Phone::of_example(db.connect("alice"));
        owner.run("DELETE FROM members");
        phone.device.download.limits = "max_window_rows => 1".into();
        (0..calls_before).for_each(|_| phone.device.serve_request(&mut phone.server));
        owner.run("ALTER POLICY p ON notes USING (body = current_user)");
        phone.run_loop().run_loop().assert_holds(&["notes", "files"]);
    }
}
