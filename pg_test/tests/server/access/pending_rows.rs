//! A row that a device cannot delete yet stays pending, and goes once it can.

use cloudsync_pg_test::fixtures::NOTHING;
use cloudsync_pg_test::fixtures::refusals::{APP, TABLES};
use cloudsync_pg_test::fixtures::teams::{NOTES, teams};
use cloudsync_pg_test::{Conn, Db, Device, Phone};

/// Each keeps the notes that the table `pins` lists from being deleted.
const OBSTACLES: [&str; 3] = [
    "CREATE TABLE pins (note TEXT REFERENCES notes)",
    "CREATE TABLE pins (note TEXT REFERENCES notes DEFERRABLE INITIALLY DEFERRED)",
    "CREATE TABLE pins (note TEXT); CREATE TRIGGER pinned BEFORE DELETE ON notes
     WHEN OLD.id IN (SELECT note FROM pins) AND NOT cloudsync_is_sync('')
     BEGIN SELECT RAISE(ABORT, 'pinned'); END",
];

/// alice has pinned `a1`, one of her team's two notes.
fn pinned(obstacle: &str) -> (Conn, Phone) {
    let (db, owner, _) = teams();
    let mut alice = Phone::of_example(db.connect("alice"));
    alice.write(obstacle).write("INSERT INTO pins VALUES ('a1')");
    (owner, alice)
}

#[test]
fn only_the_row_that_is_needed_stays_and_only_while_it_is() {
    for obstacle in OBSTACLES {
        for cause in [
            "DELETE FROM members",
            "DELETE FROM notes WHERE team = 'a'",
            "UPDATE notes SET team = 'b'",
        ] {
            let (mut owner, mut alice) = pinned(obstacle);
            owner.run(cause);
            assert_eq!(alice.run_loop().ids(), ["a1", "b2"], "{cause}; {obstacle}");
            assert_eq!(alice.run_loop().pending(), ["a1"], "{cause}; {obstacle}");
            for edit in ["UPDATE notes SET body = 'lost'", "DELETE FROM notes WHERE id = 'a1'"] {
                alice.device.try_rows(edit).unwrap_err();
            }
            alice.write("DELETE FROM pins").run_loop().assert_holds(NOTES);
            assert_eq!(alice.pending(), NOTHING);
            assert_eq!(alice.device.unsent(), []);
        }
    }
}

#[test]
fn a_pending_row_that_the_server_sends_again_stays_with_the_servers_values() {
    for (away, back) in [
        ("DELETE FROM members", "INSERT INTO members VALUES ('a', 'alice')"),
        ("DELETE FROM notes WHERE id = 'a1'", "INSERT INTO notes VALUES ('a1', 'a')"),
        (
            "DELETE FROM members",
            "REVOKE SELECT ON notes FROM alice; GRANT SELECT (id, team, reader) ON notes TO alice; INSERT INTO members VALUES ('a', 'alice')",
        ),
    ] {
        let (mut owner, mut alice) = pinned(OBSTACLES[0]);
        owner.run(away);
        assert_eq!(alice.run_loop().pending(), ["a1"]);
        owner.run(back);
        assert_eq!(alice.run_loop().pending(), NOTHING, "{back}");
        let body = if back.starts_with("INSERT INTO members") { "one" } else { "NULL" };
        assert_eq!(
            alice.device.rows("SELECT team, body FROM notes WHERE id = 'a1'"),
            [format!("a|{body}")]
        );
        alice.write("DELETE FROM pins; UPDATE notes SET reader = 'bob' WHERE id = 'a1'").run_loop();
        assert_eq!(owner.rows("SELECT id FROM notes WHERE reader = 'bob'"), ["a1"]);
    }
}

#[test]
fn a_deleted_row_keeps_its_tombstone_so_that_its_key_can_be_used_again() {
    let (mut owner, mut alice) = pinned(OBSTACLES[0]);
    owner.run("DELETE FROM notes WHERE team = 'a'");
    alice
        .run_loop()
        .write("INSERT INTO notes VALUES ('a1', 'a', NULL, 'again'), ('a2', 'a', NULL, 'again')");
    assert_eq!(alice.run_loop().assert_holds(NOTES).ids(), ["a1", "a2", "b2"]);
    assert_eq!(alice.refused(), NOTHING);
}

#[test]
fn a_refusal_is_reported_and_undone_whatever_refers_to_its_row() {
    let (db, _) = Db::with(APP);
    let mut alice = Phone::of_example(db.connect("alice"));
    alice.write(
        "CREATE TABLE pins (note TEXT REFERENCES notes); CREATE TABLE marks (note TEXT REFERENCES notes ON DELETE CASCADE);
         UPDATE notes SET body = 'bad'; INSERT INTO notes VALUES ('new', NULL, 'bob', '', NULL);
         INSERT INTO pins VALUES ('his'), ('new'); INSERT INTO marks VALUES ('hers')",
    );
    assert_eq!(alice.run_loop().refused(), ["hers|23514", "his|42501", "new|42501"]);
    assert_eq!(alice.pending(), ["new"]);
    assert_eq!(alice.device.rows("SELECT * FROM marks"), ["hers"]);
    alice.write("DELETE FROM pins").run_loop().assert_holds(TABLES);
}

#[test]
fn under_a_loop_that_knows_nothing_of_pending_rows_a_later_notice_removes_them() {
    let (_, mut owner, mut alice) = teams();
    alice
        .write("PRAGMA foreign_keys = on")
        .write(OBSTACLES[0])
        .write("INSERT INTO pins VALUES ('a1')");
    owner.run("DELETE FROM members");
    assert_eq!(alice.sync().pending(), ["a1", "a2"]);
    owner.run("UPDATE notes SET reader = NULL");
    assert_eq!(alice.sync().ids(), ["a1", "a2"], "they hold up no other row");
    owner.run("SELECT cloudsync_recheck()");
    alice.write("DELETE FROM pins").sync().assert_in_step(NOTES);
}

#[test]
fn a_pending_row_follows_its_table_through_a_migration() {
    let (mut owner, mut alice) = pinned(OBSTACLES[0]);
    owner.run("DELETE FROM members");
    alice.run_loop().write("DROP TABLE pins");
    owner.run("ALTER TABLE notes RENAME TO memos");
    assert_eq!(alice.migrate().pending(), ["a1"]);
    alice.run_loop().assert_holds(&["memos"]);
}

#[test]
fn a_grow_only_tables_row_is_withdrawn_by_the_loop() {
    let (db, mut owner) = Db::with(
        "CREATE TABLE events (id text PRIMARY KEY, v text CHECK (v <> 'bad')); GRANT ALL ON events TO alice;
         SELECT cloudsync_init('events', 'gos'), cloudsync_set('notices', 'on')",
    );
    let mut device = Device::of_example(&mut owner);
    device.rows("INSERT INTO events VALUES ('a', 'bad'), ('b', 'good')");
    device.sync(&mut db.connect("alice"));
    assert_eq!(device.rows("SELECT id FROM events"), ["b"]);
    assert!(device.try_rows("DELETE FROM events").unwrap_err().contains("grow-only"));
}
