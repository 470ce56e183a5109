//! Refusals among uploads that come late, twice or as a change of key.

use cloudsync_pg_test::fixtures::refusals::{TABLES, app};
use cloudsync_pg_test::{Db, Phone};

#[test]
fn a_refused_change_of_key_keeps_the_row() {
    let (_, mut owner, mut alice) = app();
    for change in ["id = 'moved', body = 'bad'", "id = CAST(x'ff' AS text)"] {
        alice.write(&format!("UPDATE notes SET {change} WHERE id = 'hers'")).sync();
        assert_eq!(owner.rows("SELECT id FROM notes ORDER BY 1"), ["hers", "his"], "{change}");
        alice.assert_in_step(TABLES);
    }
}

#[test]
fn a_key_that_is_too_long_for_a_notice_stops_no_download() {
    let (_, mut owner, mut alice) = app();
    alice.write("INSERT INTO lists VALUES (hex(randomblob(3000000)), 'n', 'alice')").upload();
    owner.run("UPDATE notes SET body = 'news'");
    alice.download().assert_in_step(&["notes"]);
    assert_eq!(owner.rows("SELECT sqlstate FROM cloudsync_refusals"), ["54000"]);
}

#[test]
fn a_download_after_a_lost_response_undoes_the_refused_edit() {
    let (_, _, mut alice) = app();
    alice.write("SELECT cloudsync_set('send_dbversion', '0')");
    alice.write("UPDATE notes SET body = 'typed' WHERE id = 'his'");
    let sent = alice.device.rows("SELECT cloudsync_db_version()").remove(0);
    let upload = alice.device.take_upload().unwrap();
    alice.server.apply(&upload);
    alice.download();
    alice.server.apply(&upload);
    alice.write(&format!("SELECT cloudsync_set('send_dbversion', '{sent}')"));
    alice.sync().sync().assert_in_step(TABLES);
}

#[test]
fn a_late_repeat_of_an_accepted_upload_cancels_no_refusal() {
    let (_, _, mut alice) = app();
    alice.write("UPDATE notes SET body = 'fine' WHERE id = 'hers'");
    let first = alice.device.take_upload().unwrap();
    alice.server.apply(&first);
    alice.write("UPDATE notes SET body = 'bad' WHERE id = 'hers'").upload();
    alice.server.apply(&first);
    alice.sync().assert_in_step(TABLES);
}

#[test]
fn a_late_repeat_of_a_refused_upload_weakens_no_later_refusal() {
    let (_, _, mut alice) = app();
    alice.write("UPDATE notes SET body = 'typed' WHERE id = 'his'");
    let first = alice.device.take_upload().unwrap();
    alice.server.apply(&first);
    alice.write("DELETE FROM notes WHERE id = 'his'").upload();
    alice.server.apply(&first);
    alice.sync().assert_in_step(TABLES);
}

#[test]
fn an_edit_that_awaited_its_parent_does_not_beat_a_newer_one() {
    let (_, mut owner, mut alice) = app();
    alice.write("UPDATE notes SET list = 'new', body = 'old' WHERE id = 'hers'").sync();
    alice.write("UPDATE notes SET body = 'newer' WHERE id = 'hers'").sync();
    alice.write("INSERT INTO lists VALUES ('new', 'New', 'alice')").sync().assert_in_step(TABLES);
    assert_eq!(owner.rows("SELECT body FROM notes WHERE id = 'hers'"), ["newer"]);
}

#[test]
fn an_unjudged_insert_under_another_spelling_of_the_key_is_spared() {
    let (db, _) = Db::with(
        "CREATE TABLE u (id uuid PRIMARY KEY, v text CHECK (v <> 'bad')); SELECT cloudsync_init('u'), cloudsync_set('notices', 'on')",
    );
    let mut phone = Phone::of(&db, "owner");
    phone.write("INSERT INTO u VALUES ('0190A1B2-C3D4-7E5F-8A9B-0C1D2E3F4A5B', 'bad')").upload();
    phone.write("INSERT OR REPLACE INTO u VALUES ('0190a1b2-c3d4-7e5f-8a9b-0c1d2e3f4a5b', 'good')");
    phone.download().sync();
    assert_eq!(phone.server.rows("SELECT v FROM u"), ["good"]);
}

#[test]
fn no_earlier_edit_of_a_refused_row_takes_effect() {
    let (_, mut owner, mut alice) = app();
    alice.write("INSERT INTO lists VALUES ('new', 'New', 'alice')");
    alice.write("INSERT INTO notes (id, list, owner) VALUES ('child', 'new', 'alice')");
    alice.write("UPDATE lists SET name = 'far too long' WHERE id = 'new'").sync();
    assert_eq!(owner.rows("SELECT id FROM lists"), ["home"]);
    assert_eq!(alice.assert_in_step(TABLES).refused(), ["child|23503", "new|22001"]);
}

#[test]
fn a_column_that_is_dropped_between_two_calls_makes_no_other_be_skipped() {
    for calls in 1..5 {
        let (_, mut owner, mut alice) = app();
        alice.write("UPDATE notes SET body = 'typed' WHERE id = 'his'").upload();
        let hash = alice.hash();
        alice.device.download.limits = format!("max_window_rows => 1, schema_hash => {hash}");
        for _ in 0..calls {
            for chunk in alice.device.download.call(&mut alice.server) {
                alice.device.apply(&chunk.payload);
            }
        }
        owner.run("ALTER TABLE notes DROP list");
        let his = alice.download().device.rows("SELECT owner, body FROM notes WHERE id = 'his'");
        assert_eq!(his, ["bob|by bob"], "{calls}");
    }
}
