//! However a row comes by its scope values, its readers find its entries.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use cloudsync_pg_test::fixtures::scopes::assert_serves_visible_rows;
use cloudsync_pg_test::fixtures::{NOTES, NOTHING, OWN_ROWS_ONLY, add_notes, await_replay};
use cloudsync_pg_test::{Cluster, Conn, Db, Download, Owned};

const SET_SCOPE: &str = "SELECT cloudsync_set_scope('notes', 'owner')";
const CLEAR_SCOPE: &str = "SELECT cloudsync_clear_scope('notes', 'owner')";

/// Bob has the note `k`, and strangers have enough of them for probes to pay.
fn fill(owner: &mut Conn) {
    owner.run(NOTES).run(OWN_ROWS_ONLY).run("INSERT INTO notes VALUES ('k', 'bob', 'text')");
    add_notes(owner, "stranger", 100);
}

fn scoped_notes() -> (Db, Conn) {
    let (db, mut owner) = Db::with("");
    fill(&mut owner);
    owner.run(SET_SCOPE);
    (db, owner)
}

/// Checks that the read goes by scopes too, by what it is charged.
#[track_caller]
fn assert_finds_one_row(reader: &mut Conn, case: &str) {
    assert_eq!(assert_serves_visible_rows(reader, "notes"), 1, "{case}");
    assert!(Download::of_no_device("").drain(reader)[0].window_rows < 50, "{case}");
}

#[test]
fn a_row_is_found_under_the_value_that_it_has_now() {
    let unrecorded = |write: &str| {
        format!("SELECT cloudsync_disable('notes'); {write}; SELECT cloudsync_enable('notes')")
    };
    let give_to_alice = "UPDATE notes SET owner = 'alice' WHERE id = 'k'";
    let replace = "DELETE FROM notes WHERE id = 'k'; INSERT INTO notes VALUES ('k', 'alice')";
    for write in [
        give_to_alice.to_owned(),
        replace.to_owned(),
        "UPDATE notes SET id = 'new', owner = 'alice' WHERE id = 'k'".to_owned(),
        unrecorded(give_to_alice),
        unrecorded(replace),
        format!("SELECT cloudsync_set_filter('notes', $$owner <> 'alice'$$); {give_to_alice}"),
        format!("{CLEAR_SCOPE}; {give_to_alice}; {SET_SCOPE}"),
        format!("SELECT cloudsync_set_scope('notes', 'body'); {CLEAR_SCOPE}; {SET_SCOPE}; {give_to_alice}"),
        "DROP POLICY own ON notes; ALTER TABLE notes ALTER owner TYPE text USING replace(owner, 'bob', 'alice');
         CREATE POLICY own ON notes USING (owner = current_user)"
            .to_owned(),
        "SELECT cloudsync_set_scope('notes', 'body'); SELECT cloudsync_clear_scope('notes', 'owner');
         SELECT cloudsync_set_scope('notes', 'id'); ALTER TABLE notes DROP body;
         ALTER POLICY own ON notes USING (id = 'k')"
            .to_owned(),
    ] {
        let (db, mut owner) = scoped_notes();
        owner.run(&write);
        assert_finds_one_row(&mut db.connect("alice"), &write);
    }
}

#[test]
fn a_row_that_returns_unrecorded_after_its_scope_was_cleared_is_found() {
    let (db, mut owner) = scoped_notes();
    owner.run(
        "CREATE TABLE others (LIKE notes INCLUDING ALL); INSERT INTO others TABLE notes;
         SELECT cloudsync_init('others'), cloudsync_set_scope('others', 'owner');
         SELECT cloudsync_disable('notes'); DELETE FROM notes WHERE id = 'k'",
    );
    owner.run(CLEAR_SCOPE).run("INSERT INTO notes VALUES ('k', 'alice')");
    assert_eq!(assert_serves_visible_rows(&mut db.connect("alice"), "notes"), 1);
}

#[test]
fn an_upload_files_its_rows_and_a_write_to_a_scope_column_resends_the_row() {
    let (db, mut owner) = scoped_notes();
    owner.merge(&[Owned::text("notes", "k", "owner", "alice", 3)]);
    assert_finds_one_row(&mut db.connect("alice"), "an upload");

    let before = owner.db_version();
    owner.merge(&[Owned::text("notes", "k", "body", "edited", 3)]);
    assert_eq!(owner.clocks(before), ["k.body:3/1"]);
    let before = owner.db_version();
    owner.merge(&[Owned::text("notes", "k", "owner", "alice", 5)]);
    assert_eq!(owner.clocks(before), ["k.owner:5/1", "k.body:3/1"]);

    // No policy reads this one.
    let before = owner.run("SELECT cloudsync_set_scope('notes', 'body')").db_version();
    owner.run("UPDATE notes SET body = 'again' WHERE id = 'k'");
    assert_eq!(owner.clocks(before), ["k.owner:5/1", "k.body:5/1"]);
}

#[test]
fn a_delete_is_found_under_the_value_that_its_row_had() {
    let (db, mut owner) = scoped_notes();
    owner.run("DELETE FROM notes WHERE id = 'k'");
    assert_eq!(db.connect("bob").clocks(0), ["k.RIP:2/2"]);
    assert_eq!(db.connect("alice").clocks(0), NOTHING);
}

#[test]
fn an_attached_partition_is_filed() {
    let (db, mut owner) = Db::with(
        "CREATE TABLE notes (id text PRIMARY KEY, owner text, body text) PARTITION BY LIST (id);
         CREATE TABLE rest PARTITION OF notes DEFAULT; GRANT SELECT ON notes TO alice;
         CREATE TABLE one (body text, owner text, id text NOT NULL); INSERT INTO one VALUES ('', 'alice', 'k');
         SELECT cloudsync_init('notes')",
    );
    add_notes(owner.run(OWN_ROWS_ONLY).run(SET_SCOPE), "stranger", 100);
    owner.run("ALTER TABLE notes ATTACH PARTITION one FOR VALUES IN ('k')");
    assert_finds_one_row(&mut db.connect("alice"), "attached");
}

#[test]
fn a_snapshot_from_before_the_scopes_changed_still_gets_its_rows() {
    let other_scope =
        format!("SELECT cloudsync_set_scope('notes', 'body'); {CLEAR_SCOPE}; {SET_SCOPE}");
    for change in [CLEAR_SCOPE, &other_scope] {
        let (db, mut owner) = scoped_notes();
        owner.run(
            "SELECT cloudsync_clear_scope('notes', 'owner'), cloudsync_set_scope('notes', 'id')",
        );
        owner.run(SET_SCOPE);
        let mut bob = db.connect("bob");
        bob.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        owner.run("SELECT cloudsync_clear_scope('notes', 'id')").run(change);
        assert_eq!(assert_serves_visible_rows(&mut bob, "notes"), 1, "{change}");
    }
}

#[test]
fn setting_a_scope_moves_no_position_and_leaves_the_indexes_sound() {
    let (db, mut owner) = Db::with("");
    fill(&mut owner);
    owner.run("UPDATE notes SET body = 'edited'; DELETE FROM notes WHERE id LIKE '%a'");
    let before = (owner.changes(), owner.db_version());
    for change in [SET_SCOPE, "SELECT cloudsync_set_scope('notes', 'body')", CLEAR_SCOPE] {
        owner.run(change);
        assert!((owner.changes(), owner.db_version()) == before, "{change}");
        let mut superuser = db.superuser();
        // Each count is taken once through the index and once from the table.
        for condition in ["scope_1 IS NULL", "scope_1 IS NOT NULL", "scope_2 IS NOT NULL"] {
            let count = format!("SELECT count(*) FROM cloudsync_private.log WHERE {condition}");
            let by_index = superuser.run("RESET ALL; SET enable_seqscan = off").int(&count);
            superuser.run("RESET ALL; SET enable_indexscan = off; SET enable_bitmapscan = off");
            assert_eq!(by_index, superuser.int(&count), "{condition}");
        }
        superuser.run("REINDEX TABLE CONCURRENTLY cloudsync_private.log");
    }
}

#[test]
fn setting_and_clearing_scopes_beside_writers_and_readers_loses_and_repeats_nothing() {
    let (db, mut owner) = scoped_notes();
    let is_over = AtomicBool::new(false);
    let write = |seed: u64| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut conn = db.owner();
        for number in 0..400 {
            // A row keeps its owner, since a reader keeps what it can no longer see.
            let id = rng.u32(..60);
            let who = ["alice", "bob", "stranger"][id as usize % 3];
            conn.run(&format!(
                "INSERT INTO notes VALUES ('{id}', '{who}', '{seed}.{number}')
                 ON CONFLICT (id) DO UPDATE SET body = excluded.body"
            ));
            add_notes(&mut conn, "stranger", 3);
        }
    };
    let read = |role: &str| {
        let mut conn = db.connect(role);
        let mut download = Download::new("max_window_rows => 40");
        let mut received = Vec::new();
        let mut is_last_round = false;
        while !is_last_round {
            is_last_round = is_over.load(Ordering::SeqCst);
            received.extend(download.changes(&mut conn));
            std::thread::sleep(std::time::Duration::from_millis(15));
        }
        assert!(received.is_sorted_by(|a, b| (a.db_version, a.seq) < (b.db_version, b.seq)));
        let latest = |changes: Vec<Owned>| -> BTreeMap<_, _> {
            changes.into_iter().map(|it| ((it.key.clone(), it.column.clone()), it)).collect()
        };
        assert_eq!(assert_serves_visible_rows(&mut conn, "notes") / 20, 1);
        assert!(latest(received) == latest(conn.changes()), "{role}");
    };
    std::thread::scope(|scope| {
        let writers = [1, 2].map(|seed| scope.spawn(move || write(seed)));
        scope.spawn(|| read("alice"));
        scope.spawn(|| read("bob"));
        let by_id = "SELECT cloudsync_set_scope('notes', 'id')";
        let not_by_id = "SELECT cloudsync_clear_scope('notes', 'id')";
        for change in [CLEAR_SCOPE, by_id, SET_SCOPE, not_by_id].iter().cycle() {
            if writers.iter().all(|writer| writer.is_finished()) {
                break;
            }
            owner.run(change);
            std::thread::sleep(std::time::Duration::from_millis(60));
        }
        is_over.store(true, Ordering::SeqCst);
    });
}

#[test]
fn a_standby_reads_by_scopes() {
    let primary = Cluster::new("fsync = off");
    let standby = primary.standby();
    let db = primary.database();
    let mut owner = db.owner();
    let mut admin = standby.connect("postgres", "postgres");
    fill(&mut owner);
    await_replay(&db, &mut admin);
    let mut alice = db.on(&standby).connect("alice");
    assert_eq!(alice.clocks(0), NOTHING);
    owner.run(SET_SCOPE).run("UPDATE notes SET owner = 'alice' WHERE id = 'k'");
    await_replay(&db, &mut admin);
    assert_finds_one_row(&mut alice, "on the standby");
}

#[test]
fn a_scope_and_a_column_that_stays_on_the_server_exclude_each_other() {
    let (_, mut owner) = scoped_notes();
    let keep = |column| format!("SELECT cloudsync_set_column('notes', '{column}', 'sync', 'off')");
    owner.fails(&keep("owner"), "22023");
    owner.run(&keep("body")).fails("SELECT cloudsync_set_scope('notes', 'body')", "0A000");
}

#[test]
fn a_row_that_shared_its_key_while_capture_was_off_is_still_found() {
    let (db, mut owner) =
        Db::with(&NOTES.replace("PRIMARY KEY", "PRIMARY KEY DEFERRABLE INITIALLY DEFERRED"));
    owner.run(OWN_ROWS_ONLY).run("INSERT INTO notes VALUES ('k', 'alice', 'x')");
    add_notes(&mut owner, "stranger", 100);
    owner.run(SET_SCOPE);
    for leave in ["DELETE FROM notes", "UPDATE notes SET id = 'moved'"] {
        owner.run(&format!(
            "SELECT cloudsync_disable('notes'); INSERT INTO notes VALUES ('k', 'bob', 'y');
             {leave} WHERE owner = 'bob'; SELECT cloudsync_enable('notes')"
        ));
        assert_serves_visible_rows(&mut db.connect("alice"), "notes");
    }
}
