//! When a download writes a device's access record, and what it does if it cannot.

use cloudsync_pg_test::fixtures::teams::{NOTES, TEAMS, summary, teams};
use cloudsync_pg_test::fixtures::{assert_fails, await_replay};
use cloudsync_pg_test::{Cluster, Db, Download, Phone};

const JOIN: &str = "INSERT INTO members VALUES ('b', 'alice')";

#[test]
fn a_poll_that_finds_no_change_of_access_takes_no_transaction_id() {
    let (_db, mut owner, mut alice) = teams();
    let mut has_written = |write: &str| {
        owner.run(write);
        alice.device.download.call(alice.server.run("BEGIN"));
        let has_written: bool =
            alice.server.one("SELECT pg_current_xact_id_if_assigned() IS NOT NULL");
        alice.server.run("COMMIT");
        has_written
    };
    let writes =
        ["", "UPDATE notes SET body = 'new'", "INSERT INTO members VALUES ('c', 'bob')", JOIN];
    assert_eq!(writes.map(&mut has_written), [false, false, false, true]);
}

#[test]
fn a_read_only_call_passes_no_difference() {
    let (_db, mut owner, mut alice) = teams();
    owner.run("UPDATE notes SET body = 'new'");
    alice.server.run("SET default_transaction_read_only = on");
    alice.download().assert_in_step(NOTES);
    owner.run(JOIN);
    let error = alice.server.fails(&alice.device.download.sql(), "25006");
    assert!(error.hint().unwrap().contains("a transaction that may write"));
    alice.server.run("RESET default_transaction_read_only");
    assert_eq!(alice.download().assert_in_step(NOTES).ids().len(), 4);
}

#[test]
fn a_standby_sends_a_device_to_the_primary_only_for_a_difference() {
    let primary = Cluster::new("fsync = off");
    let db = primary.database();
    let mut owner = db.owner();
    owner.run(TEAMS).run("INSERT INTO notes VALUES ('b1', 'b')");
    let mut alice = Phone::of(&db, "alice");
    let standby = primary.standby();
    let (mut on_standby, mut admin) =
        (db.on(&standby).connect("alice"), db.on(&standby).superuser());
    owner.run("INSERT INTO notes VALUES ('own', NULL, 'alice')");
    alice.download();
    owner.run("UPDATE notes SET body = 'new'");
    await_replay(&db, &mut admin);
    alice.device.pull(&mut on_standby);
    alice.assert_in_step(NOTES);

    owner.run(JOIN);
    await_replay(&db, &mut admin);
    assert_eq!(
        on_standby.fails(&alice.device.download.sql(), "40001").hint(),
        Some("Ask the primary.")
    );
    assert_eq!(alice.download().ids(), ["b1", "own"]);
    // Nor do the comparisons of several syncs add up to the three that end one.
    owner.run("INSERT INTO members SELECT generate_series(0, 4), 'alice'; INSERT INTO notes SELECT n, n FROM generate_series(0, 4) n");
    alice.download();
    for team in 0..5 {
        owner.run(&format!("DELETE FROM members WHERE team = '{team}'"));
        let mut has_more = true;
        while has_more {
            await_replay(&db, &mut admin);
            let download = &mut alice.device.download;
            let chunks = download
                .try_call(&mut on_standby)
                .unwrap_or_else(|_| download.call(&mut alice.server));
            chunks.iter().for_each(|chunk| _ = alice.device.apply(&chunk.payload));
            has_more = chunks.last().is_some_and(|last| last.capped);
        }
        alice.assert_in_step(NOTES);
    }
    // The owner reads all of every table, and so has no answers.
    assert_eq!(Download::new("").changes(&mut db.on(&standby).owner()).len(), 21);
}

#[test]
fn a_request_takes_few_versions_however_much_it_has_gained() {
    let (db, mut owner, _) = teams();
    owner.run("INSERT INTO notes SELECT n, 'b' FROM generate_series(1, 30000) n");
    let (mut download, mut alice) = (Download::new("max_window_rows => 100"), db.connect("alice"));
    download.drain(&mut alice);
    let before = owner.run(JOIN).db_version();
    // The device never gets further than its checkpoint.
    for _ in 0..20 {
        download.clone().call(&mut alice);
    }
    assert_eq!(owner.db_version() - before, 5);
}

#[test]
fn a_sync_ends_although_the_answers_never_stop_changing() {
    let (db, mut owner, _) = teams();
    owner.run(
        "CREATE FUNCTION luck(text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN PERFORM; RETURN random() < 0.5; END $$;
         INSERT INTO notes SELECT n, n FROM generate_series(1, 200) n; ALTER POLICY p ON notes USING (luck(team))",
    );
    let (mut download, mut alice) = (Download::new(""), db.connect("alice"));
    for _sync in 0..3 {
        let has_ended = |_| download.call(&mut alice).last().is_none_or(|it| !it.capped);
        assert!((0..6).any(has_ended));
    }
}

#[test]
fn a_full_record_names_its_question() {
    let (db, mut owner, mut alice) = teams();
    db.superuser().run(
        "UPDATE cloudsync_private.records SET state = jsonb_set(state::jsonb, '{answers}', '1000000')",
    );
    owner.run(JOIN);
    assert_fails(&mut alice.server, &alice.device.download.sql(), "54000", "\"notes\" on (team)");
}

#[test]
fn a_record_follows_its_subject_into_another_role() {
    let (db, mut owner, _) = teams();
    owner.run("INSERT INTO notes VALUES ('for both', 'a', 'bob')");
    let signed_in = |role| {
        let mut server = db.owner();
        server.run(&format!(r#"SET ROLE {role}; SET request.jwt.claims = '{{"sub": "one"}}'"#));
        server
    };
    let mut phone = Phone::known_on(signed_in("alice"));
    phone.write("CREATE TABLE gone (id); CREATE TRIGGER note_it AFTER DELETE ON notes BEGIN INSERT INTO gone VALUES (OLD.id); END");
    phone.server = signed_in("bob");
    assert_eq!(phone.download().assert_in_step(NOTES).ids(), ["b1", "b2", "for both"]);
    assert_eq!(phone.device.rows("SELECT id FROM gone ORDER BY 1"), ["a1", "a2"]);
}

#[test]
fn another_users_site_id_neither_reveals_nor_changes_a_record() {
    let (db, mut owner, mut alice) = teams();
    let records = "SELECT r::text FROM cloudsync_private.records r UNION ALL SELECT a::text FROM cloudsync_private.answers a";
    let before = db.superuser().rows(records);
    owner.run("DELETE FROM members");
    let mut thief = Download { checkpoint: 1, ..alice.device.download.clone() };
    let heard = summary(&thief.changes(&mut db.connect("bob")));
    assert_eq!(heard, ["withdrawals Integer(0)"]);
    let after = db.superuser().rows(records);
    assert!(before.iter().all(|row| after.contains(row)));
    assert_eq!(alice.download().assert_in_step(NOTES).ids(), ["b2"]);
}

#[test]
fn rows_expire_with_the_time_alone() {
    let (db, mut owner) = Db::with(
        "CREATE TABLE passes (team text, until timestamptz); CREATE TABLE notes (id text PRIMARY KEY, team text, made timestamptz);
         GRANT SELECT ON passes, notes TO alice; ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
         CREATE POLICY p ON notes USING (team IN (SELECT team FROM passes WHERE until > now()) OR made > now() - interval '30 days');
         SELECT cloudsync_init('notes'), cloudsync_set('notices', 'on')",
    );
    let mut server = db.connect("alice");
    // A transaction keeps its time, so the test does not depend on being quick.
    server.run("BEGIN; SELECT now()");
    owner.run(
        "INSERT INTO passes VALUES ('a', now());
         INSERT INTO notes VALUES ('by a pass', 'a', NULL), ('ages out', NULL, now() - interval '30 days'), ('fresh', NULL, now())",
    );
    let mut alice = Phone::on(server);
    alice.server.run("COMMIT");
    assert_eq!(alice.ids(), ["ages out", "by a pass", "fresh"]);
    assert_eq!(alice.download().ids(), ["fresh"]);
}
