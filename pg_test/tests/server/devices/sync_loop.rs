//! `examples/sync.js` as it is shipped, on phones that are restored, busy and large.

use cloudsync_pg_test::fixtures::refusals::APP;
use cloudsync_pg_test::fixtures::teams::{NOTES, teams};
use cloudsync_pg_test::fixtures::{self, NOTHING, add_notes, old_schemas};
use cloudsync_pg_test::{Conn, Db, Device, Phone, Request};
use serde_json::json;

/// alice, who is in team `a`.
fn member() -> (Conn, Phone) {
    let (db, owner, _) = teams();
    (owner, Phone::of_example(db.connect("alice")))
}

fn make_edits(phone: &mut Phone, count: usize) {
    for n in 0..count {
        phone.write(&format!("UPDATE notes SET body = 'edit {n}' WHERE id IN ('a2', 'n2')"));
    }
}

#[test]
fn a_restored_phone_keeps_what_is_typed_between_its_upload_and_a_recheck() {
    let (mut owner, mut alice) = member();
    let backup = alice.device.back_up();
    make_edits(&mut alice, 30);
    alice.run_loop().restore(&backup);
    owner.run("SELECT cloudsync_recheck()");

    assert!(matches!(alice.device.request(), Request::Download(_)));
    alice.write("UPDATE notes SET body = 'typed' WHERE id = 'a1'; INSERT INTO notes VALUES ('new', 'a', NULL, 'typed')");
    alice.run_loop().run_loop().assert_holds(NOTES);
    assert_eq!(owner.rows("SELECT id FROM notes WHERE body = 'typed' ORDER BY 1"), ["a1", "new"]);
}

#[test]
fn a_restored_phones_refused_edit_is_reported_with_what_was_typed() {
    let (mut owner, mut alice) = member();
    let backup = alice.device.back_up();
    make_edits(&mut alice, 30);
    alice.run_loop().restore(&backup);
    owner.run("DELETE FROM members");
    alice.device.download.limits = "max_window_rows => 1".into();
    alice.write("UPDATE notes SET body = 'typed' WHERE id = 'a1'").run_loop().assert_holds(NOTES);
    assert_eq!(
        alice.device.rows("SELECT value FROM cloudsync_refused WHERE col = 'body'"),
        ["typed"]
    );
}

#[test]
fn a_refused_edit_is_undone_although_a_clone_has_written_over_it() {
    let (db, _) = Db::with(APP);
    let [mut original, mut clone] = [(); 2].map(|()| Phone::of_example(db.connect("alice")));
    clone.restore(&original.device.back_up());
    original.write("UPDATE notes SET body = 'bad' WHERE id = 'hers'");
    original.device.serve_request(&mut original.server);
    clone
        .write("UPDATE lists SET name = 'Other'")
        .write("UPDATE notes SET body = 'a clone' WHERE id = 'hers'");
    assert_eq!(clone.run_loop().refused(), NOTHING);
    assert_eq!(original.run_loop().assert_holds(NOTES).refused(), ["hers|23514"]);
}

#[test]
fn a_phone_that_is_restored_to_before_its_migration_syncs_and_migrates_again() {
    let (db, mut owner, _) = old_schemas::app(old_schemas::NOTICES_ON);
    let mut phone = Phone::of_example(db.connect("alice"));
    let backup = phone.device.back_up();
    owner.run("ALTER TABLE notes ADD n int DEFAULT 7");
    make_edits(&mut phone, 30);
    phone.migrate().run_loop();

    owner.run("UPDATE notes SET body = 'later' WHERE id = 'n1'");
    let query = "SELECT id, body FROM notes ORDER BY 1";
    assert_eq!(phone.restore(&backup).run_loop().device.rows(query), owner.rows(query));
    let query = "SELECT id, n FROM notes ORDER BY 1";
    assert_eq!(phone.migrate().run_loop().device.rows(query), owner.rows(query));

    // A loop that does not pass its hash is believed from its first edit on.
    phone
        .restore(&backup)
        .write("UPDATE notes SET body = 'restored' WHERE id = 'n3'")
        .upload()
        .download();
    assert_eq!(phone.device.rows("SELECT body FROM notes WHERE id = 'n1'"), ["later"]);
}

#[test]
fn a_download_loses_no_row_while_another_connection_writes() {
    let (db, mut owner) = fixtures::notes();
    let mut phone = Phone::of_example(db.connect("alice"));
    let file = phone.device.back_up();
    phone.restore(&file).device.try_rows_on_other("CREATE TABLE unsynced (n)").unwrap();
    (0..200).for_each(|_| add_notes(&mut owner, "alice", 1));
    assert!(matches!(phone.device.request(), Request::Download(_)));
    phone.device.command(json!({ "command": "contend" })).unwrap();
    let Request::Download(download) = phone.device.request() else { unreachable!() };
    // The sync must not end here, since its last step fails while the other holds the lock.
    phone.device.respond(&download.limited_by("max_window_rows => 300").call(&mut phone.server));

    phone.device.command(json!({ "command": "countSteps" })).unwrap();
    _ = phone.device.try_rows_on_other("COMMIT");
    assert_eq!(phone.run_loop().assert_holds(NOTES).ids().len(), 200);
}

#[test]
fn an_idle_sync_costs_the_device_the_same_however_much_it_holds() {
    let (db, mut owner) = fixtures::notes();
    let mut phone = Phone::of_example(db.connect("alice"));
    let steps = [10, 3000].map(|rows| {
        add_notes(&mut owner, "alice", rows);
        let count_steps = |device: &mut Device| device.command(json!({ "command": "countSteps" }));
        phone.run_loop().run_loop();
        count_steps(&mut phone.device).unwrap();
        count_steps(&mut phone.run_loop().device).unwrap().as_u64().unwrap()
    });
    assert!(steps[0] > 0 && steps[0] == steps[1], "{steps:?}");

    // The checkpoint has passed those rows, and not the next edit.
    phone.write("INSERT INTO notes VALUES ('own', 'alice', '')").run_loop();
    assert_eq!(owner.int("SELECT count(*) FROM notes"), 3011);
}

#[test]
fn a_write_on_a_connection_that_was_open_during_a_migration_fails_and_says_why() {
    for (change, writes) in [
        ("ADD more text", &["UPDATE notes SET more = 'x'"][..]),
        // After a drop, the device's own code for an UPDATE reads past its arguments, and may trap.
        ("DROP body", &[]),
        ("DROP extra", &[]),
        ("RENAME body TO words", &["UPDATE notes SET words = 'x'"]),
    ] {
        let (db, mut owner, _) = old_schemas::app("");
        let mut phone = Phone::of_example(db.connect("alice"));
        let file = phone.device.back_up();
        phone.restore(&file).device.try_rows_on_other("UPDATE lists SET name = 'Other'").unwrap();
        owner.run(&format!("ALTER TABLE notes {change}"));
        phone.migrate().run_loop();
        for write in writes.iter().chain(&["INSERT INTO notes (id) VALUES ('new')"]) {
            let error = phone.device.try_rows_on_other(write).expect_err(change);
            assert!(error.contains("close it"), "{change}, {write}: {error}");
            phone.write(write).run_loop();
        }
        phone
            .write(
                "UPDATE notes SET id = 'moved' WHERE id = 'n1'; DELETE FROM notes WHERE id = 'n2'",
            )
            .run_loop();
        assert_eq!(
            owner.rows("SELECT id FROM notes ORDER BY 1"),
            ["moved", "n3", "n4", "new"],
            "{change}"
        );
        assert_eq!(phone.device.unsent(), []);
        assert_eq!(phone.pending(), NOTHING);
    }
}
