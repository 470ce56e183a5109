//! No upload brings a row to where an honest edit or delete is lost, or fills the log with nothing.

use cloudsync_pg_test::fixtures::old_schemas::NOTICES_ON;
use cloudsync_pg_test::fixtures::{NOTES, NOTHING, OWN_ROWS_ONLY, new_note};
use cloudsync_pg_test::{Db, Owned, Phone};

/// Runs the test without notices and with them.
fn both_ways(test: impl Fn(&Db, bool)) {
    for notices in ["", NOTICES_ON] {
        test(&Db::with(&format!("{NOTES} {OWN_ROWS_ONLY} {notices}")).0, !notices.is_empty());
    }
}

/// Uploads as `role`, who is refused in one way or the other.
fn plant(db: &Db, role: &str, changes: &[Owned], has_notices: bool) {
    if has_notices {
        db.connect(role).merge(changes);
        assert_eq!(db.owner().rows("SELECT DISTINCT sqlstate FROM cloudsync_refusals"), ["22003"]);
    } else {
        db.connect(role).merge_fails(changes, "22003");
    }
}

#[test]
fn a_tombstone_with_a_huge_length_does_not_defeat_a_later_delete() {
    both_ways(|db, has_notices| {
        plant(db, "bob", &[Owned::sentinel("notes", "x", 1 << 32)], has_notices);
        // This is as far as a stranger gets, however often they try.
        db.connect("bob").merge(&[Owned::sentinel("notes", "x", 1 << 24)]);
        plant(db, "bob", &[Owned::sentinel("notes", "x", (1 << 24) + 2)], has_notices);
        db.owner().run("INSERT INTO notes VALUES ('x', 'alice', 'new')");
        let mut alice = Phone::of(db, "alice");
        alice
            .write("DELETE FROM notes")
            .sync()
            .write("INSERT INTO notes VALUES ('x', 'alice', 'again')");
        assert_eq!(db.owner().rows("TABLE notes"), NOTHING);
        assert_eq!(alice.sync().assert_in_step(&["notes"]).ids(), ["x"]);
    });
}

#[test]
fn a_huge_version_does_not_wedge_the_next_device_that_edits_the_column() {
    both_ways(|db, has_notices| {
        let mut server = db.connect("alice");
        server.merge(&new_note("x", "alice", "first"));
        let write = |version| [Owned::text("notes", "x", "body", "planted", version)];
        plant(db, "alice", &write(i32::MAX.into()), has_notices);
        server.merge(&write(1 << 24));
        server.merge(&write((1 << 24) + 4096));
        plant(db, "alice", &write((1 << 24) + 2 * 4096 + 1), has_notices);
        let mut alice = Phone::of(db, "alice");
        for body in ["one", "two", "honest"] {
            alice.write(&format!("UPDATE notes SET body = '{body}'"));
        }
        alice.sync().assert_in_step(&["notes"]);
        assert_eq!(server.rows("SELECT body FROM notes"), ["honest"]);
    });
}

#[test]
fn a_strangers_delete_of_an_absent_row_does_not_defeat_an_insert() {
    both_ways(|db, _| {
        let mut owner = db.owner();
        owner.run("INSERT INTO notes VALUES ('used before', 'alice', '')");
        let mut alice = Phone::of(db, "alice");
        let mut behind = Phone::of(db, "alice");
        owner.run("DELETE FROM notes");
        alice
            .download()
            .write("INSERT INTO notes VALUES ('new', 'alice', 'a'), ('used before', 'alice', 'b')");
        db.connect("bob")
            .merge(&["new", "used before"].map(|key| Owned::sentinel("notes", key, 1000)));
        assert_eq!(behind.download().ids(), NOTHING, "the real delete still arrives");

        // Her second upload still counts from the first, and so does her delete.
        alice.download().upload().write("UPDATE notes SET body = body || '!'").upload();
        assert_eq!(owner.rows("SELECT body FROM notes ORDER BY id"), ["a!", "b!"]);
        alice.write("DELETE FROM notes WHERE id = 'new'").sync();
        for phone in [&mut alice, &mut behind] {
            assert_eq!(phone.sync().assert_in_step(&["notes"]).ids(), ["used before"]);
        }
    });
}

#[test]
fn deletes_of_rows_that_never_existed_take_only_so_much_of_the_log() {
    both_ways(|db, _| {
        let mut stranger = db.connect("bob");
        for site in 1..=3 {
            let delete = |n| Owned {
                site: [site; 16],
                ..Owned::sentinel("notes", &format!("{site} {n}"), 2)
            };
            stranger.merge(&(0..10_000).map(delete).collect::<Vec<_>>());
        }
        let bytes = db.owner().int("SELECT log_bytes FROM cloudsync_status()");
        println!("30,000 deletes of unknown keys have left a log of {bytes} bytes");
        assert!(bytes < 1_500_000, "{bytes}");
        // The delete of a row that exists is never dropped.
        stranger.merge(&new_note("real", "bob", ""));
        stranger.merge(&[Owned::sentinel("notes", "real", 2)]);
        assert_eq!(stranger.rows("TABLE notes"), NOTHING);
    });
}

#[test]
fn a_device_whose_deletes_were_dropped_still_receives_those_keys() {
    let (db, mut owner) = Db::with(&format!("{NOTES} {OWN_ROWS_ONLY} {NOTICES_ON}"));
    let mut alice = Phone::of(&db, "alice");
    alice.write(
        "WITH RECURSIVE n (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM n WHERE n < 300)
         INSERT INTO notes SELECT n || hex(zeroblob(1000)), 'alice', '' FROM n; DELETE FROM notes",
    );
    alice.sync();
    assert!(db.superuser().int("SELECT count(*) FROM cloudsync_private.log") < 300);
    owner.run("INSERT INTO notes SELECT n || repeat('00', 1000), 'alice', 'later' FROM generate_series(1, 300) n");
    assert_eq!(alice.sync().assert_in_step(&["notes"]).ids().len(), 300);
    assert_eq!(alice.refused(), NOTHING);
}

#[test]
fn a_high_version_from_a_life_that_has_ended_merely_loses() {
    both_ways(|db, _| {
        let mut server = db.connect("alice");
        server.merge(&new_note("x", "alice", "first"));
        server.merge(&[Owned::text("notes", "x", "body", "planted", 1 << 24)]);
        let mut alice = Phone::of(db, "alice");
        alice.write("UPDATE notes SET body = 'honest'");
        server.run("DELETE FROM notes");
        assert_eq!(alice.sync().assert_in_step(&["notes"]).ids(), NOTHING);
        assert_eq!(db.owner().rows("TABLE cloudsync_refusals"), NOTHING);
    });
}
