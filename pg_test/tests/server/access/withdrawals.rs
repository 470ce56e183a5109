//! What a device goes through while it loses rows or columns.

use cloudsync_pg_test::fixtures::teams::{NOTES, TEAMS, summary, teams};
use cloudsync_pg_test::{Db, Device, Phone};

/// As an app's own cascade would, it notices each row that goes.
const WATCH: &str = "CREATE TABLE gone (id);
    CREATE TRIGGER watch AFTER DELETE ON notes BEGIN INSERT INTO gone VALUES (OLD.id); END";

fn gone(phone: &mut Phone) -> Vec<String> {
    phone.device.rows("SELECT id FROM gone ORDER BY 1")
}

#[test]
fn a_row_that_stays_visible_never_leaves_the_device() {
    for (change, lost) in [
        ("UPDATE members SET team = 'b' WHERE who = 'alice'", &["a1", "a2"][..]),
        ("ALTER POLICY p ON notes USING (body <> 'one')", &["a1"]),
        ("SELECT cloudsync_recheck()", &[]),
        ("ALTER TABLE notes DISABLE ROW LEVEL SECURITY", &[]),
    ] {
        let (db, mut owner, _) = teams();
        let mut alice = Phone::known_to(&db, "alice");
        owner.run("INSERT INTO notes VALUES ('twice', 'a', 'alice', '')");
        alice.download().write(WATCH).device.download.limits = "max_window_rows => 1".into();
        owner.run(change);
        assert_eq!(gone(alice.download().assert_in_step(NOTES)), lost, "{change}");
    }
}

#[test]
fn nor_does_it_if_the_policy_changes_again_before_a_recheck_is_downloaded() {
    let (db, mut owner, _) = teams();
    let mut alice = Phone::known_to(&db, "alice");
    owner.run("ALTER POLICY p ON notes USING (team IN (SELECT team FROM members WHERE who = current_user))");
    alice.write(WATCH);
    alice.device.download.call(&mut alice.server);
    owner.run("ALTER POLICY p ON notes USING (id IN (SELECT team || 1 FROM members WHERE who = current_user))");
    assert_eq!(gone(alice.download().assert_in_step(NOTES)), ["a2", "b2"]);
}

#[test]
fn nor_while_a_refused_update_is_undone() {
    let (db, mut owner, _) = teams();
    let mut alice = Phone::known_to(&db, "alice");
    owner.run("ALTER TABLE notes ADD CHECK (body <> 'forbidden')");
    alice.write(WATCH).write("UPDATE notes SET body = 'forbidden' WHERE id = 'a1'").sync();
    assert_eq!(alice.assert_in_step(NOTES).refused(), ["a1|23514"]);
    assert_eq!(gone(&mut alice), [""; 0]);
}

#[test]
fn a_column_follows_its_grant() {
    let (db, mut owner, _) = teams();
    let mut alice = Phone::known_to(&db, "alice");
    let bodies = "SELECT count(*), count(body) FROM notes";
    owner.run(
        "REVOKE SELECT ON notes FROM alice; GRANT SELECT (id, team, reader) ON notes TO alice",
    );
    assert_eq!(alice.download().device.rows(bodies), ["3|0"]);
    owner.run("REVOKE SELECT ON notes FROM alice");
    assert_eq!(alice.download().device.rows(bodies), ["0|0"]);
    owner.run("GRANT SELECT ON notes TO alice");
    assert_eq!(alice.download().assert_in_step(NOTES).device.rows(bodies), ["3|3"]);
}

#[test]
fn a_cascade_reaches_a_device_without_notices() {
    let (db, mut owner) = Db::with(&format!(
        "{} INSERT INTO members VALUES ('a', 'alice'); INSERT INTO notes VALUES ('a1', 'a'), ('b1', 'b')",
        TEAMS.replace("'notices', 'on'", "'notices', 'off'")
    ));
    let mut server = db.connect("alice");
    let mut alice = Phone { device: Device::like(&mut server, NOTES), server };
    assert_eq!(alice.download().ids(), ["a1"]);
    owner.run("DELETE FROM members; DELETE FROM notes");
    assert_eq!(summary(&alice.receive()), ["-a1"]);
    assert_eq!(alice.ids(), [""; 0]);
}

#[test]
fn an_insert_that_loses_to_a_delete_that_was_once_hidden_does_not_stay() {
    let (db, mut owner, _) = teams();
    let mut alice = Phone::of_example(db.connect("alice"));
    owner.run("DELETE FROM notes WHERE id = 'b1'");
    alice.run_loop();
    owner.run("ALTER TABLE notes DISABLE ROW LEVEL SECURITY");
    // After a restore, its insert looks like one that the server has judged before.
    let backup = alice.run_loop().device.back_up();
    alice
        .write("UPDATE notes SET body = 'one more'")
        .write("UPDATE notes SET body = 'two more'")
        .run_loop();
    alice.restore(&backup).write("INSERT INTO notes VALUES ('b1', 'a', NULL, 'hers')");
    assert_eq!(alice.run_loop().assert_holds(NOTES).ids(), ["a1", "a2", "b2"]);
}

#[test]
fn a_restored_phones_refused_edit_is_reported_although_a_withdrawal_comes_first() {
    let (db, mut owner, _) = teams();
    let mut alice = Phone::of_example(db.connect("alice"));
    let backup = alice.device.back_up();
    for body in 0..3 {
        alice.write(&format!("UPDATE notes SET body = {body} WHERE id = 'b2'")).run_loop();
    }
    owner.run("DELETE FROM members");
    alice.run_loop().restore(&backup).write("UPDATE notes SET body = 'typed' WHERE id = 'a1'");
    // The refusal lies behind this transaction.
    owner.run("BEGIN; INSERT INTO notes VALUES ('slow')");
    alice.run_loop();
    owner.run("COMMIT");
    assert_eq!(alice.run_loop().assert_holds(NOTES).refused(), ["a1|42501"]);
    assert_eq!(
        alice.device.rows("SELECT value FROM cloudsync_refused WHERE col = 'body'"),
        ["typed"]
    );
}
