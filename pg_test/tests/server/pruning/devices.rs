//! What devices go through when the log has been pruned.

use std::time::Duration;

use cloudsync_pg_test::fixtures::assert_fails;
use cloudsync_pg_test::fixtures::teams::{NOTES, TEAMS, summary};
use cloudsync_pg_test::{Conn, Db, Device, Download, Phone, Request};

use super::prune_all;

/// alice is in team `a`, which has the notes `a1` to `a4`.
fn tenant() -> (Db, Conn, Phone) {
    let (db, mut owner) = Db::with(&TEAMS.replace(", cloudsync_set('notices', 'on')", ""));
    owner.run(
        "INSERT INTO members VALUES ('a', 'alice');
         INSERT INTO notes SELECT 'a' || n, 'a', NULL, 'old' FROM generate_series(1, 4) n",
    );
    let phone = Phone::of_example(db.connect("alice"));
    (db, owner, phone)
}

#[test]
fn a_device_that_was_away_is_rechecked_and_keeps_its_edits_but_for_that_of_a_pruned_row() {
    for role in ["alice", "owner"] {
        let (db, mut owner, _) = tenant();
        let mut phone = Phone::of_example(db.connect(role));
        phone.write(
            "UPDATE notes SET body = 'edited', team = 'a', reader = 'x' WHERE id IN ('a1', 'a2')",
        );
        phone.write("INSERT INTO notes VALUES ('new', 'a', NULL, 'hers')");
        owner.run("DELETE FROM notes WHERE id IN ('a2', 'a3'); UPDATE notes SET team = 'b' WHERE id = 'a4'");
        assert!(prune_all(&mut owner) >= 3);
        assert_eq!(phone.run_loop().assert_holds(NOTES).refused(), ["a2|55000"]);
        assert_eq!(
            owner.rows("SELECT id, body FROM notes ORDER BY 1"),
            ["a1|edited", "a4|old", "new|hers"]
        );
        phone
            .write("UPDATE notes SET body = 'again' WHERE id = 'new'")
            .run_loop()
            .assert_holds(NOTES);
        assert_eq!(owner.rows("SELECT body FROM notes WHERE id = 'new'"), ["again"]);
    }
}

#[test]
fn a_key_that_is_inserted_again_reaches_the_devices_that_hold_its_tombstone() {
    let (db, mut owner, mut phone) = tenant();
    let mut plain = Phone { device: Device::like(&mut owner, NOTES), server: db.connect("alice") };
    for (round, inserter) in ["server", "device", "plain device"].into_iter().enumerate() {
        plain.download();
        owner.run("DELETE FROM notes WHERE id = 'a1'");
        phone.run_loop();
        plain.download();
        prune_all(&mut owner);
        let insert = format!("INSERT INTO notes VALUES ('a1', 'a', NULL, '{round}')");
        match inserter {
            "server" => _ = owner.run(&insert),
            "device" => _ = Phone::of_example(db.connect("alice")).write(&insert).run_loop(),
            _ => {
                let device = Device::like(&mut owner, NOTES);
                Phone { device, server: db.connect("alice") }
                    .write(&insert)
                    .sync()
                    .assert_holds(NOTES);
            }
        }
        assert_eq!(owner.rows("SELECT body FROM notes WHERE id = 'a1'"), [round.to_string()]);
        phone.run_loop().assert_holds(NOTES);
        plain.download().assert_holds(NOTES);
    }
}

#[test]
fn an_insert_that_waits_for_the_pruning_of_its_tombstone_still_beats_that() {
    let (db, mut owner, mut phone) = tenant();
    owner.run("DELETE FROM notes WHERE id = 'a1'");
    phone.run_loop();
    owner.run("BEGIN; SELECT cloudsync_prune('0')");
    // Neither another writer nor a reader waits.
    db.owner().run("INSERT INTO notes VALUES ('other', 'a'); DELETE FROM notes WHERE id = 'a2'");
    assert_eq!(
        summary(&Download::new("").changes(&mut db.owner())),
        ["a3", "a4", "-a1", "other", "-a2"]
    );
    std::thread::scope(|scope| {
        scope.spawn(|| _ = db.owner().run("INSERT INTO notes VALUES ('a1', 'a', NULL, 'again')"));
        db.await_blocked(1);
        owner.run("COMMIT");
    });
    phone.run_loop().assert_holds(NOTES);
}

#[test]
fn a_device_without_notices_that_was_away_is_told_what_to_do_and_a_new_one_gets_through() {
    for role in ["alice", "owner"] {
        let (db, mut owner, _) = tenant();
        let mut away = Phone { device: Device::like(&mut owner, NOTES), server: db.connect(role) };
        away.download().write("UPDATE notes SET body = 'edited' WHERE id IN ('a1', 'a2')");
        owner.run("INSERT INTO notes VALUES ('new', 'a')").run("DELETE FROM notes WHERE id = 'a1'");
        prune_all(&mut owner);
        let sql = away.upload().device.download.sql();
        assert!(
            away.server.fails(&sql, "55000").hint().unwrap().contains("cloudsync_device_migration")
        );
        assert_eq!(owner.rows("SELECT id FROM notes WHERE body = 'edited'"), ["a2"]);
        away.migrate().sync().assert_holds(NOTES);

        let mut new = Download::new("max_window_rows => 1");
        assert_eq!(new.changes(&mut away.server).len(), 12);
        away.server.warnings();
        Download { checkpoint: 1, ..Download::of_no_device("") }.call(&mut away.server);
        assert!(away.server.warnings().concat().contains("pruned"));
    }
}

#[test]
fn a_refusal_that_is_pruned_before_its_device_has_heard_of_it_is_still_reported() {
    let (_db, mut owner, mut phone) = tenant();
    phone.write("UPDATE notes SET team = 'forbidden' WHERE id = 'a1'");
    phone.device.serve_request(&mut phone.server);
    phone.device.lose_response();
    prune_all(&mut owner);
    assert_eq!(owner.int("SELECT count(*) FROM cloudsync_refusals"), 0);
    assert_eq!(phone.run_loop().assert_holds(NOTES).refused(), ["a1|42501"]);
}

#[test]
fn an_insert_whose_response_was_lost_does_not_come_back_after_its_delete_is_pruned() {
    let (_db, mut owner, mut phone) = tenant();
    phone.write("INSERT INTO notes VALUES ('new', 'a', NULL, 'hers')");
    let Request::Upload(payload) = phone.device.request() else { panic!() };
    phone.server.apply(&payload);
    phone.device.lose_response();
    prune_all(owner.run("DELETE FROM notes WHERE id = 'new'"));
    assert_eq!(phone.run_loop().assert_holds(NOTES).ids().len(), 4);
}

#[test]
fn only_what_is_older_goes_and_a_device_that_has_kept_up_downloads_nothing_again() {
    let (_db, mut owner, mut phone) = tenant();
    owner.run("DELETE FROM notes WHERE id IN ('a1', 'a2')");
    assert_eq!(owner.int("SELECT cloudsync_prune('1 hour')"), 0);
    std::thread::sleep(Duration::from_millis(6000));
    phone.write("DELETE FROM notes WHERE id = 'a3'").run_loop();
    let prune = "SELECT cloudsync_prune('4 seconds', max_rows => 1)";
    assert_eq!([(); 3].map(|()| owner.int(prune)), [1, 1, 0]);
    assert_eq!(summary(&owner.changes()), ["a4", "-a3"]);
    owner.run("INSERT INTO notes VALUES ('new', 'a')");
    let Request::Download(mut download) = phone.device.request() else { panic!() };
    assert_eq!(summary(&download.changes(&mut phone.server)), ["new"]);
}

#[test]
fn only_the_owner_prunes_and_only_with_sense() {
    let (_db, mut owner, mut phone) = tenant();
    assert_fails(&mut phone.server, "SELECT cloudsync_prune('1 day')", "42501", "owner");
    assert_fails(&mut owner, "SELECT cloudsync_prune('-1 day')", "22023", "negative");
    assert_fails(&mut owner, "SELECT cloudsync_prune('1 day', 0)", "22023", "max_rows");
    assert_eq!(owner.int("SELECT cloudsync_prune('100000 years')"), 0);
}

#[test]
fn the_view_shows_each_device_to_the_owner_and_to_monitors() {
    let (db, mut owner, mut phone) = tenant();
    phone.write("INSERT INTO notes VALUES ('b1', 'b', NULL, '')").run_loop();
    Download::new("").drain(db.connect("bob").run(r#"SET request.jwt.claims = '{"sub": "b"}'"#));
    let listed = "SELECT role_name, subject, script, release, refusals, is_replaying, is_healing,
                         last_contact > now() - interval '1 hour' FROM cloudsync_devices ORDER BY 1";
    assert_eq!(owner.rows(listed), ["alice|NULL|2|0.9.118|1|f|f|t", "bob|b|NULL|NULL|0|f|f|t"]);
    owner.run("INSERT INTO members VALUES ('b', 'alice')");
    phone.device.serve_request(&mut phone.server);
    let replaying =
        "SELECT encode(site_id, 'hex'), schema_hash FROM cloudsync_devices WHERE is_replaying";
    let own = format!("{}|{}", hex::encode(phone.device.download.site), phone.hash());
    assert_eq!(db.superuser().run("SET ROLE pg_monitor").rows(replaying), [own]);
    phone.run_loop().server.fails(listed, "42501");
    assert!(owner.rows(replaying).is_empty());
}

#[test]
fn a_device_that_has_uploaded_before_its_first_download_broke_off_loses_its_pruned_row() {
    let (db, mut owner, _) = tenant();
    let mut server = db.connect("alice");
    let mut phone = Phone { device: Device::of_example(&mut server), server };
    phone.write("INSERT INTO notes VALUES ('own', 'a', NULL, '')");
    phone.device.serve_request(&mut phone.server);
    owner.run("DELETE FROM notes WHERE id = 'own'");
    std::thread::sleep(Duration::from_millis(4000));
    phone.device.download.limits = "max_window_rows => 1".into();
    phone.device.serve_request(&mut phone.server);
    assert!(owner.int("SELECT cloudsync_prune('2 seconds')") > 0);
    phone.run_loop().assert_holds(NOTES);
}

#[test]
fn a_refusal_that_is_pruned_while_its_device_is_within_a_window_is_still_reported() {
    let (_db, mut owner, mut phone) = tenant();
    owner.run("UPDATE notes SET body = 'new'");
    phone.write("UPDATE notes SET team = 'forbidden' WHERE id = 'a1'");
    phone.device.download.limits = "max_window_rows => 1".into();
    (0..2).for_each(|_| phone.device.serve_request(&mut phone.server));
    prune_all(&mut owner);
    phone.device.download.limits.clear();
    assert_eq!(phone.run_loop().assert_holds(NOTES).refused(), ["a1|42501"]);
}
