//! Scopes follow the policies by themselves, and a large history is filed under them while the app writes.

use std::sync::atomic::{AtomicBool, Ordering};

use cloudsync_pg_test::fixtures::scopes::{
    assert_serves_visible_rows, confinement, restored, set_policy,
};
use cloudsync_pg_test::fixtures::{add_notes, notes};
use cloudsync_pg_test::{Conn, Download};

fn tables_to_maintain(conn: &mut Conn) -> Vec<String> {
    conn.rows("SELECT tables_to_maintain FROM cloudsync_status()")
}

#[test]
fn a_policy_rewrites_no_large_history_and_maintenance_does_beside_writers() {
    let (db, mut owner) = notes();
    add_notes(&mut owner, "bob", 25_000);
    add_notes(&mut owner, "alice", 5);
    let written = "SELECT n_tup_ins + n_tup_upd FROM pg_stat_xact_all_tables WHERE relid = 'cloudsync_private.log'::regclass";
    let mut superuser = db.superuser();
    set_policy(superuser.run("BEGIN"), "notes", "owner = current_user");
    assert_eq!(superuser.int(written), 0);
    superuser.run("COMMIT");
    assert_eq!(tables_to_maintain(&mut owner), ["{notes}"]);
    let mut alice = db.connect("alice");
    assert_eq!(assert_serves_visible_rows(&mut alice, "notes"), 5);

    let is_over = AtomicBool::new(false);
    let moved = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut writer = db.owner();
            let give = "UPDATE notes SET owner = 'alice' WHERE id = (SELECT min(id) FROM notes WHERE owner = 'bob')";
            (0..100).take_while(|_| !is_over.load(Ordering::SeqCst)).map(|_| _ = writer.run(give)).count()
        });
        owner.run("CALL cloudsync_maintain()");
        is_over.store(true, Ordering::SeqCst);
        writer.join().unwrap()
    });
    assert!(moved > 1);
    assert_eq!(tables_to_maintain(&mut owner), ["{}"]);
    assert_eq!(confinement(&mut alice, "notes"), Ok(1));
    assert_eq!(assert_serves_visible_rows(&mut alice, "notes"), 5 + moved);
    assert!(Download::new("").drain(&mut alice)[0].window_rows < 1000);
}

#[test]
fn a_restore_derives_nothing() {
    let (db, mut owner) = notes();
    set_policy(&mut owner, "notes", "owner = current_user");
    add_notes(owner.run("SELECT cloudsync_clear_scope('notes', 'owner')"), "alice", 5);
    let copy = restored(&db);
    assert_eq!(copy.owner().rows("SELECT scopes FROM cloudsync_tables"), ["{}"]);
    assert_eq!(assert_serves_visible_rows(&mut copy.connect("alice"), "notes"), 5);
}
