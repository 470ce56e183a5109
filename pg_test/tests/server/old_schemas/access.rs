//! Old schemas under tracked access: they show no more, and still withdraw.

use cloudsync_pg_test::fixtures::old_schemas::{NOTICES_ON, SERVE_OLD, app};
use cloudsync_pg_test::fixtures::teams::{TEAMS, summary};
use cloudsync_pg_test::{Db, Download, Phone};

const ROWS: &str = "
    INSERT INTO members VALUES ('a', 'alice'), ('b', 'alice'), ('c', 'bob');
    INSERT INTO notes SELECT team || n, team, NULL, 'text' FROM unnest('{a, b, c}'::text[]) team, generate_series(1, 2) n;";

#[test]
fn an_old_hash_never_shows_a_column_that_has_been_taken_off_sync() {
    let (_, mut owner, mut phone) = app("");
    let hash = phone.hash();
    owner.run("SELECT cloudsync_set_column('notes', 'extra', 'sync', 'off'); ALTER TABLE notes RENAME secret TO s");
    owner.run("UPDATE notes SET extra = 'private', s = 'private'");
    let hashes = owner.rows("SELECT unnest(ARRAY[hash, setup_hash]) FROM cloudsync_schemas");
    assert!(hashes.len() == 8 && hashes.contains(&hash.to_string()), "{hashes:?}");
    for hash in hashes {
        let changes = Download::new(&format!("schema_hash => {hash}")).changes(&mut phone.server);
        assert!(!changes.is_empty());
        assert!(changes.iter().all(|it| it.column == "name" || it.column == "body"), "{changes:?}");
    }
}

#[test]
fn an_app_from_before_notices_gets_joins_and_no_private_delete_and_is_cleaned_when_it_migrates() {
    let before_notices = TEAMS.replace("'notices', 'on'", "'notices', 'off'");
    let (db, mut owner) = Db::with(&format!("{before_notices} {SERVE_OLD} {ROWS}"));
    let mut phone = Phone::known_to(&db, "alice");
    phone.write("INSERT INTO notes VALUES ('b3', 'b', NULL, 'her own')").sync();
    owner.run(NOTICES_ON).run("DELETE FROM notes WHERE id IN ('a1', 'c1')");
    assert_eq!(
        summary(&phone.receive()).iter().filter(|it| it.starts_with('-')).collect::<Vec<_>>(),
        ["-a1"]
    );

    owner.run("INSERT INTO notes VALUES ('d1', 'd')");
    phone.sync();
    owner.run("DELETE FROM members WHERE team = 'b'; INSERT INTO members VALUES ('d', 'alice')");
    assert_eq!(phone.sync().ids(), ["a2", "b1", "b2", "b3", "d1"]);

    // Without notices, this edit would fail all of its uploads.
    phone.write("UPDATE notes SET body = 'too late' WHERE id = 'b1'; UPDATE notes SET body = 'fine' WHERE id = 'a2'");
    phone.migrate().sync().assert_is_up_to_date("");
    assert_eq!(
        (phone.ids(), phone.refused()),
        (vec!["a2".into(), "d1".into()], vec!["b1|42501".into()])
    );
    assert_eq!(owner.rows("SELECT body FROM notes WHERE id = 'a2'"), ["fine"]);
}

#[test]
fn notices_use_the_names_that_the_device_has() {
    let (db, mut owner) = Db::with(&format!("{TEAMS} {SERVE_OLD} {ROWS}"));
    let mut phone = Phone::known_to(&db, "alice");
    owner.run("ALTER TABLE notes RENAME TO memos; ALTER TABLE memos RENAME team TO club");
    owner.run("UPDATE memos SET club = 'c' WHERE id = 'a1'; DELETE FROM members WHERE team = 'b'");
    phone.write("INSERT INTO notes VALUES ('c3', 'c', NULL, 'forbidden')").sync();
    assert_eq!((phone.ids(), phone.refused()), (vec!["a2".into()], vec!["c3|42501".into()]));
}

#[test]
fn a_scope_column_that_the_device_lacks_or_has_only_just_gained_still_withdraws() {
    for migrates_first in [false, true] {
        let (db, mut owner) = Db::with(&format!("{TEAMS} {SERVE_OLD} {ROWS}"));
        let mut phone = Phone::known_to(&db, "alice");
        owner.run(
            "ALTER TABLE notes ADD guests text;
             CREATE POLICY guests ON notes USING (guests IN (SELECT team FROM members WHERE who = current_user));
             INSERT INTO members VALUES ('g', 'alice'); UPDATE notes SET guests = 'g' WHERE id = 'c1'",
        );
        assert_eq!(phone.sync().ids(), ["a1", "a2", "b1", "b2", "c1"]);
        owner.run("DELETE FROM members WHERE team = 'g'");
        if migrates_first {
            phone.migrate();
        }
        assert_eq!(phone.sync().ids(), ["a1", "a2", "b1", "b2"]);
        phone.migrate().sync().assert_is_up_to_date("");
    }
}

#[test]
fn a_catch_up_reaches_its_device_on_the_way_by_scope_values_and_no_other_device() {
    let before_notices = TEAMS.replace("'notices', 'on'", "'notices', 'off'");
    let (db, mut owner) = Db::with(&format!("{before_notices} {SERVE_OLD} {ROWS}"));
    let [mut first, mut second] = [(); 2].map(|()| Phone::known_to(&db, "alice"));
    owner.run("ALTER TABLE notes ADD n int DEFAULT 1");
    second.sync();
    first.sync().migrate().upload();
    owner.run("INSERT INTO notes SELECT generate_series(1, 2000), 'c'");
    let chunks = first.device.download.clone().drain(&mut first.server);
    assert!(chunks.iter().map(|it| it.window_rows).sum::<i64>() < 100);
    first.download().assert_is_up_to_date("");
    assert_eq!(second.receive(), []);
}
