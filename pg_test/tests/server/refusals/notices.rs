//! With notices on, a refused change is undone and reported on its device, and blocks nothing.

use cloudsync_pg_test::fixtures::NOTHING;
use cloudsync_pg_test::fixtures::refusals::{APP, TABLES, app};
use cloudsync_pg_test::{Db, Device, Download, Phone, changes_in};

const GOOD: &str = "INSERT INTO notes (id, owner, body) VALUES ('good', 'alice', 'fine');";

#[test]
fn a_forbidden_edit_is_undone_and_reported_and_later_work_arrives() {
    let (_, mut owner, mut alice) = app();
    alice.write("UPDATE notes SET body = 'typed' WHERE id = 'his'").write(GOOD).sync();
    assert_eq!(
        owner.rows("SELECT id, body FROM notes ORDER BY id"),
        ["good|fine", "hers|by alice", "his|by bob"]
    );
    alice.assert_in_step(TABLES);
    let reported = alice.device.rows(
        "SELECT tbl, pk = cloudsync_pk_encode('his'), sqlstate, col, value FROM cloudsync_refused",
    );
    let columns = ["id|his", "list|home", "owner|bob", "body|typed", "later|NULL"];
    assert_eq!(reported, columns.map(|column| format!("notes|1|42501|{column}")));

    let seen = owner.rows(
        "SELECT encode(site_id, 'hex'), role_name, subject, tbl, cloudsync_pk_decode(pk, 1), sqlstate,
             now() - refused_at < '1 minute', message FROM cloudsync_refusals",
    );
    let site = hex::encode(alice.device.download.site);
    let message = &alice.device.rows("SELECT DISTINCT message FROM cloudsync_refused")[0];
    assert_eq!(seen, [format!("{site}|alice|NULL|notes|his|42501|t|{message}")]);
    alice.server.fails("TABLE cloudsync_refusals", "42501");

    // The owner can let the change through after all.
    owner.run("SELECT cloudsync_payload_apply(payload) FROM cloudsync_refusals");
    assert_eq!(alice.sync().device.rows("SELECT body FROM notes WHERE id = 'his'"), ["typed"]);
}

#[test]
fn each_kind_of_refusal_is_undone_by_itself() {
    let note = |values: &str| format!("INSERT INTO notes VALUES ('x', {values})");
    for (write, reported) in [
        (note("NULL, 'bob', '', NULL"), "x|42501"),
        ("UPDATE notes SET owner = 'bob' WHERE id = 'hers'".into(), "hers|42501"),
        ("DELETE FROM notes WHERE id = 'his'".into(), "his|42501"),
        (
            "DELETE FROM notes WHERE id = 'his'; INSERT INTO notes (id) VALUES ('his')".into(),
            "his|42501",
        ),
        ("INSERT INTO lists VALUES ('x', 'Home', 'alice')".into(), "x|23505"),
        (note("'nowhere', 'alice', '', NULL"), "x|23503"),
        (note("NULL, 'alice', '', 'nowhere'"), "x|23503"),
        ("DELETE FROM lists".into(), "home|23503"),
        ("UPDATE notes SET body = 'bad' WHERE id = 'hers'".into(), "hers|23514"),
        ("UPDATE lists SET name = 'Far too long'".into(), "home|22001"),
        (note("NULL, 'alice', 'rude', NULL"), "x|P0001"),
        (note("NULL, 'alice', CAST(x'ff00' AS text), NULL"), "x|22021"),
    ] {
        let (_, mut owner, mut alice) = app();
        let before = owner.rows("TABLE lists");
        alice.write(&write).write(GOOD).sync().assert_in_step(TABLES);
        assert_eq!(alice.refused(), [reported], "{write}");
        let notes = owner.rows("SELECT id, owner, body FROM notes ORDER BY id");
        assert_eq!(notes, ["good|alice|fine", "hers|alice|by alice", "his|bob|by bob"], "{write}");
        assert_eq!(owner.rows("TABLE lists"), before);

        // The device's clocks are as they were, so its next edits count.
        alice.write("UPDATE notes SET body = 'next' WHERE owner = 'alice'").sync();
        assert_eq!(owner.int("SELECT count(*) FROM notes WHERE body = 'next'"), 2, "{write}");
    }
}

#[test]
fn a_key_that_does_not_fit_and_a_column_without_a_grant_are_refused_by_themselves() {
    let (db, _) = Db::with(
        "CREATE TABLE lists (id uuid PRIMARY KEY); CREATE TABLE items (id text PRIMARY KEY, list uuid REFERENCES lists, locked text);
         GRANT SELECT, INSERT ON lists, items TO alice; GRANT UPDATE (list) ON items TO alice;
         SELECT cloudsync_init('lists'), cloudsync_init('items'), cloudsync_set('notices', 'on');
         INSERT INTO items VALUES ('old', NULL, 'kept')",
    );
    let mut alice = Phone::of(&db, "alice");
    alice.write("INSERT INTO lists VALUES ('nonsense'); INSERT INTO items VALUES ('child', 'nonsense', NULL)");
    alice.write("UPDATE items SET locked = 'typed' WHERE id = 'old'; INSERT INTO items (id) VALUES ('fine')");
    alice.sync().assert_in_step(&["lists", "items"]);
    assert_eq!(alice.refused(), ["child|22P02", "nonsense|22P02", "old|42501"]);
    assert_eq!(alice.server.rows("SELECT id FROM items ORDER BY id"), ["fine", "old"]);
}

#[test]
fn a_write_that_the_role_has_no_privilege_for_is_refused_by_itself() {
    for (revoked, refused) in [
        ("INSERT, UPDATE, DELETE", &["gone", "home", "new"][..]),
        ("INSERT", &["new"]),
        ("UPDATE", &["home"]),
        ("DELETE", &["gone"]),
    ] {
        let (_, mut owner, mut alice) = app();
        owner.run(&format!(
            "INSERT INTO lists VALUES ('gone'); REVOKE {revoked} ON lists FROM alice"
        ));
        alice.download().write(
            "INSERT INTO lists (id) VALUES ('new'); UPDATE lists SET name = 'Mine' WHERE id = 'home';
             DELETE FROM lists WHERE id = 'gone'",
        );
        alice.write(GOOD).sync().assert_in_step(TABLES);
        let refused: Vec<_> = refused.iter().map(|key| format!("{key}|42501")).collect();
        assert_eq!(alice.refused(), refused, "without {revoked}");
        assert_eq!(owner.int("SELECT count(*) FROM notes WHERE id = 'good'"), 1);
    }
}

#[test]
fn a_write_to_a_table_without_any_privilege_is_refused_and_takes_no_writers_lock() {
    let (_, mut owner, mut alice) = app();
    owner.run("REVOKE ALL ON lists FROM alice");
    alice.server.run("BEGIN");
    alice.write("INSERT INTO lists (id) VALUES ('new')").write(GOOD).upload();
    owner.run("BEGIN; LOCK lists IN SHARE MODE NOWAIT; COMMIT");
    alice.server.run("COMMIT");
    assert_eq!(alice.download().assert_in_step(&["notes"]).refused(), ["new|42501"]);
}

#[test]
fn a_slip_of_the_servers_undoes_nobodys_work() {
    let audit = "
        CREATE TABLE audit (n int); CREATE SEQUENCE counter;
        CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN # RETURN NULL; END $$;
        CREATE TRIGGER audit AFTER DELETE ON notes FOR EACH ROW EXECUTE FUNCTION audit()";
    for (slip, sqlstate) in [
        (audit.replace('#', "INSERT INTO audit VALUES (1);"), "42501"),
        (audit.replace('#', "PERFORM nextval('counter');"), "42501"),
        (audit.replace('#', "PERFORM FROM misspelled;"), "42P01"),
    ] {
        let (_, mut owner, mut alice) = app();
        alice.write("UPDATE notes SET body = 'typed' WHERE id = 'his'").write(GOOD);
        alice.write("UPDATE lists SET name = 'Mine'; DELETE FROM notes WHERE id = 'hers'");
        let upload = alice.device.take_upload().unwrap();
        let before = owner.run(&slip).changes();
        alice.server.apply_fails(&upload, sqlstate);
        assert!(owner.changes() == before, "{slip}");
        assert_eq!(owner.rows("SELECT devices, refusals FROM cloudsync_status()"), ["0|0"]);
    }
}

#[test]
fn without_notices_in_its_schema_an_upload_is_all_or_nothing() {
    let (db, mut owner) = Db::with(&APP.replace("'notices', 'on'", "'notices', 'off'"));
    let mut alice = Phone::of(&db, "alice");
    alice.write("UPDATE notes SET body = 'typed' WHERE id = 'his'").write(GOOD);
    let upload = alice.device.take_upload().unwrap();
    let hash = owner.schema_hash();
    for setting in ["'off'", "'on'", "NULL"] {
        owner.run(&format!("SELECT cloudsync_set('notices', {setting})"));
        assert_eq!(owner.schema_hash() == hash, setting != "'on'");
        alice.server.apply_fails(&upload, "42501");
    }
    assert_eq!(owner.int("SELECT count(*) FROM notes"), 2);
    owner.fails("SELECT cloudsync_set('notices', 'maybe')", "22023");
    alice.server.fails("SELECT cloudsync_set('notices', 'on')", "42501");
}

#[test]
fn an_edit_between_the_upload_and_the_download_is_spared() {
    let (_, mut owner, mut alice) = app();
    alice.write("UPDATE notes SET body = 'bad' WHERE id = 'hers'").upload();
    alice.write("UPDATE notes SET list = NULL WHERE id = 'hers'").download();
    let row = "SELECT list, body FROM notes WHERE id = 'hers'";
    assert_eq!(alice.device.rows(row), ["NULL|by alice"]);
    alice.sync().assert_in_step(TABLES);
    assert_eq!(owner.rows(row), ["NULL|by alice"]);
    assert_eq!(alice.refused(), ["hers|23514"]);
}

#[test]
fn a_device_that_is_behind_its_mark_keeps_what_it_has_not_sent() {
    let (_, _, mut alice) = app();
    alice.write("UPDATE notes SET body = 'bad' WHERE id = 'hers'");
    let sent = alice.device.rows("SELECT cloudsync_db_version()").remove(0);
    // As before a restore from a backup, the server has seen later versions of this site's.
    let mut changes = changes_in(&alice.device.take_upload().unwrap());
    let later = cloudsync_pg_test::Owned::text("lists", "home", "owner", "alice", 3);
    changes.push(cloudsync_pg_test::Owned { site: changes[0].site, db_version: 1000, ..later });
    alice.server.merge(&changes);
    alice.write(&format!("SELECT cloudsync_set('send_dbversion', '{sent}')"));
    alice.write("UPDATE notes SET list = NULL WHERE id = 'hers'").download();
    assert_eq!(
        alice.device.rows("SELECT list, body FROM notes WHERE id = 'hers'"),
        ["NULL|by alice"]
    );
}

#[test]
fn a_repeated_upload_and_a_repeated_chunk_are_reported_once() {
    let (_, mut owner, mut alice) = app();
    alice.write("UPDATE notes SET body = 'typed' WHERE id = 'his'; INSERT INTO lists VALUES ('x', 'Home', NULL)");
    let upload = alice.device.take_upload().unwrap();
    alice.server.apply(&upload);
    let first_chunks = alice.device.download.clone().drain(&mut alice.server);
    alice.download();
    let version = owner.db_version();
    alice.server.apply(&upload);
    assert_eq!(owner.db_version(), version);

    alice.write("UPDATE notes SET body = 'rude' WHERE id = 'hers'").sync();
    alice.write("INSERT INTO lists VALUES ('x', 'Work', NULL)").sync();
    for chunk in &first_chunks {
        alice.device.apply(&chunk.payload);
    }
    assert_eq!(alice.assert_in_step(TABLES).refused(), ["hers|P0001", "his|42501", "x|23505"]);
}

#[test]
fn a_corrected_insert_is_completed_from_the_refused_one() {
    let correct = "UPDATE lists SET name = 'Work' WHERE id = 'x'";
    for downloads_between in [false, true] {
        let (_, mut owner, mut alice) = app();
        alice.write("INSERT INTO lists VALUES ('x', 'Home', 'alice')").upload().write(correct);
        if downloads_between {
            alice.download();
        }
        alice.sync().assert_in_step(TABLES);
        assert_eq!(owner.rows("SELECT * FROM lists WHERE id = 'x'"), ["x|Work|alice"]);
        assert_eq!(alice.refused().len(), usize::from(downloads_between));
        assert_eq!(owner.rows("TABLE cloudsync_refusals"), NOTHING);
    }
}

#[test]
fn a_second_insert_that_is_cut_takes_nothing_from_the_first() {
    let (_, mut owner, mut alice) = app();
    alice.write("INSERT INTO lists VALUES ('x', 'Home', 'zoe')").sync();
    alice.write("INSERT INTO lists VALUES ('x', 'Work', 'alice')");
    for change in changes_in(&alice.device.take_upload().unwrap()) {
        alice.server.merge(&[change]);
    }
    alice.download().assert_in_step(TABLES);
    assert_eq!(owner.rows("SELECT * FROM lists WHERE id = 'x'"), ["x|Work|alice"]);
}

#[test]
fn a_refused_edit_does_not_come_back_with_a_later_one() {
    let (_, mut owner, mut alice) = app();
    alice.write("UPDATE notes SET body = 'typed' WHERE id = 'his'").sync();
    owner.run("UPDATE notes SET owner = 'alice' WHERE id = 'his'");
    alice.download().write("UPDATE notes SET list = NULL WHERE id = 'his'").sync();
    assert_eq!(owner.rows("SELECT list, body FROM notes WHERE id = 'his'"), ["NULL|by bob"]);
    alice.assert_in_step(TABLES);
}

#[test]
fn the_deletes_of_one_transaction_are_refused_together() {
    let (_, mut owner, mut alice) = app();
    alice.write(GOOD).sync();
    alice.write("DELETE FROM notes WHERE id = 'good'");
    alice.write("BEGIN; DELETE FROM notes; DELETE FROM lists; INSERT INTO lists (id) VALUES ('new'); COMMIT");
    alice.sync().assert_in_step(TABLES);
    assert_eq!(alice.refused(), ["hers|42501", "his|42501", "home|23503"]);
    assert_eq!(
        owner.rows("SELECT id FROM notes UNION SELECT id FROM lists ORDER BY 1"),
        ["hers", "his", "home", "new"]
    );

    // The same holds for those that come in a later chunk.
    alice.write("BEGIN; DELETE FROM notes WHERE id = 'his'; DELETE FROM notes; COMMIT");
    for change in changes_in(&alice.device.take_upload().unwrap()) {
        alice.server.merge(&[change]);
    }
    assert_eq!(alice.download().assert_in_step(TABLES).server.int("SELECT count(*) FROM notes"), 2);
}

#[test]
fn an_insert_behind_a_tombstone_takes_effect_once() {
    let (db, mut owner) = Db::with(APP);
    owner.run("DELETE FROM notes WHERE id = 'hers'");
    let mut server = db.connect("alice");
    // It has not downloaded the tombstone.
    let mut alice = Phone { device: Device::set_up(&mut server), server };
    let insert = "INSERT INTO notes (id, owner, body) VALUES ('hers', 'alice', 'typed')";
    alice.write(insert).sync().assert_in_step(TABLES);
    assert_eq!(owner.rows("SELECT body FROM notes WHERE id = 'hers'"), ["typed"]);

    // Neither an update that loses to a delete, nor an insert that comes again after one, is news.
    alice.write(GOOD);
    let upload = alice.device.take_upload().unwrap();
    alice.server.apply(&upload);
    owner.run("DELETE FROM notes WHERE owner = 'alice'");
    alice.server.apply(&upload);
    alice.write("UPDATE notes SET body = 'late' WHERE id = 'hers'").sync().assert_in_step(TABLES);
    assert_eq!(
        (alice.refused().len(), owner.int("SELECT count(*) FROM notes WHERE owner = 'alice'")),
        (0, 0)
    );
}

#[test]
fn rows_that_need_each_other_pass_beside_one_that_is_refused() {
    let (db, _) = Db::with(
        "CREATE TABLE pairs (id text PRIMARY KEY, other text REFERENCES pairs,
             later text REFERENCES pairs DEFERRABLE INITIALLY DEFERRED);
         SELECT cloudsync_init('pairs'), cloudsync_set('notices', 'on')",
    );
    let mut phone = Phone::of(&db, "owner");
    phone.write("INSERT INTO pairs VALUES ('a', 'b', NULL), ('b', 'a', NULL)");
    phone.write("INSERT INTO pairs VALUES ('c', NULL, 'd'), ('d', NULL, 'c')");
    phone.write(
        "INSERT INTO pairs VALUES ('x', NULL, 'none'); INSERT INTO pairs VALUES ('y', 'x', NULL)",
    );
    // The caller's own constraints stay deferred.
    phone.server.run("BEGIN");
    phone
        .upload()
        .server
        .run("INSERT INTO pairs VALUES ('e', NULL, 'f'); INSERT INTO pairs VALUES ('f'); COMMIT");
    assert_eq!(phone.download().assert_in_step(&["pairs"]).refused(), ["x|23503", "y|23503"]);
}

#[test]
fn a_download_brings_the_devices_own_changes_as_the_servers() {
    let (_, mut owner, mut alice) = app();
    alice.write(GOOD).upload();
    let changes = Download::of(alice.device.download.site, "").changes(&mut alice.server);
    assert_eq!(changes.len(), owner.changes().len());
    assert!(changes.iter().all(|change| change.site == owner.site()));
    alice.download().assert_in_step(TABLES);
}

#[test]
fn odd_names_keys_and_wide_or_grow_only_tables_are_undone_too() {
    let many: String = (0..200).map(|n| format!(", c{n} int")).collect();
    let (db, _) = Db::with(&format!(
        r#"CREATE TABLE "it's ""odd"" -- ;" (n int, "k'" bytea, "NEW" text CHECK ("NEW" <> 'no'), "pk" text, PRIMARY KEY ("k'", n));
           CREATE TABLE wide (id uuid PRIMARY KEY {many}, CHECK (c199 > 0));
           CREATE TABLE events (id text PRIMARY KEY CHECK (id <> 'no'));
           CREATE TABLE new (id text PRIMARY KEY, pk text, body text CHECK (body <> 'no'));
           SELECT cloudsync_init('it''s "odd" -- ;', 'cls', 8), cloudsync_init('wide'), cloudsync_init('events', 'gos'),
               cloudsync_init('new'), cloudsync_set_column('new', 'body', 'algo', 'block'), cloudsync_set('notices', 'on')"#
    ));
    let mut phone = Phone::of(&db, "owner");
    let odd = r#""it's ""odd"" -- ;""#;
    phone.write(&format!(
        r#"INSERT INTO {odd} (n, "k'", "NEW") VALUES (1, x'00ff', 'no'), (2, x'00ff', 'yes');
           INSERT INTO wide (id, c199) VALUES ('0190A1B2-C3D4-7E5F-8A9B-0C1D2E3F4A5B', 0);
           INSERT INTO events VALUES ('no'), ('yes'); INSERT INTO new VALUES ('n', 'p', 'no')"#
    ));
    phone.sync().assert_in_step(&["wide", "events", "new"]);
    assert_eq!(phone.device.rows(&format!("SELECT n FROM {odd}")), ["2"]);
    let copied =
        phone.device.rows("SELECT count(*) FROM cloudsync_refused GROUP BY tbl ORDER BY tbl");
    assert_eq!(copied, ["1", "4", "3", "201"]);
    assert!(phone.device.try_rows("DELETE FROM events").is_err());
}

#[test]
fn a_devices_version_never_falls_after_a_notice() {
    let (_, mut owner, mut alice) = app();
    for n in 0..30 {
        alice.write(&format!("UPDATE notes SET body = 'typed {n}' WHERE id = 'his'"));
    }
    alice.sync();
    for n in 0..3 {
        // After a commit that takes no version, as after a restart, it reads the version anew.
        alice.write("DELETE FROM cloudsync_refused");
        alice.write(&format!("UPDATE notes SET body = '{n}' WHERE id = 'hers'")).upload();
        assert_eq!(owner.rows("SELECT body FROM notes WHERE id = 'hers'"), [n.to_string()]);
    }
}
