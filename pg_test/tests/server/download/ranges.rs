//! The readers that carry no watermark.

use cloudsync_pg_test::fixtures::teams::teams;
use cloudsync_pg_test::fixtures::{add_notes, new_note, notes, private_notes};
use cloudsync_pg_test::{Download, changes_in};
use serde_json::json;

#[test]
fn changes_select_refuses_before_any_policy_runs() {
    let (db, mut owner) = notes();
    add_notes(&mut owner, "x", 5);
    owner.run("ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY broken ON notes USING (1 / (length(owner) - 1) = 0)");
    let mut alice = db.connect("alice");
    let error =
        alice.fails("SELECT * FROM cloudsync_changes_select(0, max_scan_rows => 9)", "53400");
    assert!(
        error.message().starts_with("query budget exceeded")
            && error.hint().unwrap().contains("max_scan_rows")
    );
    let detail: serde_json::Value = serde_json::from_str(error.detail().unwrap()).unwrap();
    assert_eq!(
        detail,
        json!({"operator": "changes_select", "limit_kind": "rows", "limit": 9, "observed": 10})
    );
    alice.fails("SELECT * FROM cloudsync_changes_select(0, max_scan_rows => 10)", "22012");
}

#[test]
fn changes_select_narrows_by_version_and_site() {
    let (_, mut owner) = notes();
    add_notes(&mut owner, "x", 1);
    owner.merge(&new_note("theirs", "y", "z"));
    add_notes(&mut owner, "x", 1);
    let mut versions = |arguments: &str| {
        owner
            .rows(&format!(
                "SELECT DISTINCT db_version FROM cloudsync_changes_select({arguments}) ORDER BY 1"
            ))
            .join(" ")
    };
    assert_eq!(versions(""), "1 2 3");
    assert_eq!(versions("1, NULL, 2"), "2");
    assert_eq!(versions("NULL, cloudsync_siteid(), 99"), "1 3");
    assert_eq!(versions("0, decode(repeat('dd', 16), 'hex')"), "2");
    assert_eq!(versions("9223372036854775807"), "");
    owner.fails("SELECT cloudsync_changes_select(0, '\\x01')", "22023");
}

#[test]
fn chunks_ignore_the_callers_own_writes_and_changes_select_shows_them() {
    let (_, mut owner) = notes();
    owner.run("INSERT INTO notes VALUES ('a', 'x', 'committed')");
    let committed = owner.changes();
    owner.run("BEGIN; UPDATE notes SET body = 'mine'; INSERT INTO notes VALUES ('b')");
    assert_eq!(owner.clocks(1), ["a.body:3/1", "b.owner:1/1", "b.body:1/1"]);
    // After a rollback the replaced entry is back, below the watermark that this call returns.
    let mut download = Download::new("");
    assert_eq!((download.changes(&mut owner), download.checkpoint), (committed, 1));
    owner.run("TRUNCATE notes").fails(&Download::new("").sql(), "40001");
}

#[test]
fn a_checked_blob_starts_after_a_position_and_refuses_to_outgrow_its_limit() {
    let (db, mut owner) = private_notes();
    (0..2).for_each(|_| add_notes(&mut owner, "alice", 2));
    let mut alice = db.connect("alice");
    let call = |since: &str, limit: usize| {
        format!("SELECT cloudsync_payload_blob_checked({since}, NULL, false, {limit})")
    };
    assert_eq!(changes_in(&alice.one::<Vec<u8>>(&call("1, 0", 0))), owner.changes()[1..]);
    let size = Download::new("compression => 'none'").call(&mut alice)[0].payload.len();
    assert_eq!(changes_in(&alice.one::<Vec<u8>>(&call("0, 0", size))).len(), 8);
    alice.fails(&call("0, 0", size - 1), "54000");
    assert_eq!(alice.rows(&call("2, 3", 0)), ["NULL"]);
    assert_eq!(db.connect("bob").rows(&call("0, 0", 1)), ["NULL"]);
}

#[test]
fn the_aggregate_packs_rows_as_a_chunk_does() {
    let (_, mut owner) = notes();
    let encode = "SELECT cloudsync_payload_encode(tbl, pk, col_name, col_value, col_version, db_version, site_id, cl, seq)";
    assert_eq!(owner.rows(&format!("{encode} FROM cloudsync_changes")), ["NULL"]);
    (0..2).for_each(|_| add_notes(&mut owner, "x", 20));
    let packed: Vec<u8> = owner.one(&format!("{encode} FROM cloudsync_changes"));
    assert_eq!(packed, Download::new("").call(&mut owner)[0].payload);
    assert_eq!(
        owner.rows(&format!("{encode} FROM cloudsync_changes GROUP BY db_version")).len(),
        2
    );
    owner.fails(&format!("{encode} OVER () FROM cloudsync_changes"), "0A000");
    owner.fails(&format!("{} FROM cloudsync_changes", encode.replace("site_id", "pk")), "22023");
    owner.fails(
        &format!("{} FROM cloudsync_changes", encode.replace("col_value", "'\\x0b05'")),
        "22P03",
    );
}

#[test]
fn the_view_scans_only_the_versions_that_a_query_asks_for() {
    let (_, mut owner) = notes();
    (0..9).for_each(|_| add_notes(&mut owner, "x", 1));
    // Two versions are all that the ceiling lets a call scan.
    owner.run("SELECT cloudsync_set('window_rows_ceiling', '4'); SET plan_cache_mode = force_generic_plan");
    let query = |condition| {
        format!("SELECT DISTINCT db_version FROM cloudsync_changes WHERE {condition} ORDER BY 1")
    };
    for (condition, expected) in [
        ("db_version > 7", "8 9"),
        ("8::smallint <= db_version", "8 9"),
        ("db_version = 5", "5"),
        ("db_version < 3", "1 2"),
        ("db_version <= 0", ""),
        ("db_version < -9223372036854775808", ""),
        ("db_version BETWEEN 4 AND 5 AND db_version > 1", "4 5"),
        ("db_version > (SELECT cloudsync_db_version() - 1)", "9"),
    ] {
        assert_eq!(owner.rows(&query(condition)).join(" "), expected, "{condition}");
    }
    owner.run(&format!("PREPARE poll (bigint) AS {}", query("db_version > $1")));
    assert_eq!(
        [owner.rows("EXECUTE poll (8)"), owner.rows("EXECUTE poll (7)")],
        [vec!["9"], vec!["8", "9"]]
    );
    let per_version = "SELECT (SELECT count(*) FROM cloudsync_changes WHERE db_version = n) FROM generate_series(8, 10) n";
    assert_eq!(owner.rows(per_version), ["2", "2", "0"]);
    for unbounded in
        ["db_version > 6", "db_version > 7 OR seq = 0", "db_version > seq + 7", "seq > 7"]
    {
        owner.fails(&query(unbounded), "53400");
    }
}

#[test]
fn a_device_that_checkpoints_on_a_blobs_last_row_gets_a_replay_once() {
    let (_db, mut owner, mut alice) = teams();
    let site = hex::encode(alice.device.download.site);
    let mut checkpoint = (alice.device.download.checkpoint, 999);
    let many = "INSERT INTO notes SELECT 'b' || n, 'b' FROM generate_series(3, 3000) n";
    for write in [
        "INSERT INTO members VALUES ('b', 'alice')",
        // Here the notice is the last row.
        "DELETE FROM members WHERE (team, who) = ('a', 'alice')",
        many,
        // These have several stretches.
        "SELECT cloudsync_recheck()",
        "DELETE FROM members WHERE who = 'alice'",
        "INSERT INTO members VALUES ('b', 'alice'); INSERT INTO members VALUES ('a', 'alice')",
    ] {
        owner.run(write);
        let mut check = |(version, seq)| {
            alice.server.one::<Option<Vec<u8>>>(&format!(
                "SELECT cloudsync_payload_blob_checked({version}, {seq}, '\\x{site}', true, 0)"
            ))
        };
        // The call that finds a change of access logs its replay, which the next one brings.
        let payload = check(checkpoint).or_else(|| check(checkpoint)).expect(write);
        checkpoint = changes_in(&payload).last().map(|last| (last.db_version, last.seq)).unwrap();
        assert_eq!(check(checkpoint).map(|again| changes_in(&again).len()), None, "{write}");
        alice.device.apply(&payload);
        let visible = alice.server.rows("SELECT id FROM notes ORDER BY id COLLATE \"C\"");
        assert!(alice.ids() == visible, "{write}");
    }
}
