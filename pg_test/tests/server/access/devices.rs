//! What a real device holds, and is sent, as its user gains and loses rows.

use cloudsync_pg_test::fixtures::teams::{
    FIELD_SERVICE, NOTES, TEAMS, assert_holds_what_it_may, id, summary, teams, try_sign_in,
};
use cloudsync_pg_test::{Db, Phone, changes_in};

#[test]
fn a_member_who_joins_gets_the_rows_and_nobody_else_gets_anything() {
    let (db, mut owner, mut alice) = teams();
    let mut bob = Phone::of(&db, "bob");
    owner.run("INSERT INTO members VALUES ('b', 'alice')");
    assert_eq!(summary(&alice.receive()), ["b1"]);
    alice.assert_in_step(NOTES);
    assert_eq!(bob.receive(), []);
}

#[test]
fn a_member_who_leaves_keeps_only_what_is_still_visible_and_can_come_back() {
    let (_db, mut owner, mut alice) = teams();
    owner.run("INSERT INTO members VALUES ('b', 'alice')");
    alice.download();
    owner.run("DELETE FROM members WHERE (team, who) = ('b', 'alice')");
    assert_eq!(summary(&alice.receive()), ["withdrawals b", "b2"]);
    assert_eq!(alice.assert_in_step(NOTES).ids(), ["a1", "a2", "b2"]);
    owner.run("INSERT INTO members VALUES ('b', 'alice')");
    assert_eq!(alice.download().assert_in_step(NOTES).ids().len(), 4);
    owner.run("TRUNCATE members");
    assert_eq!(alice.download().assert_in_step(NOTES).ids(), ["b2"]);
    // An edit after all those clocks have gone is still uploaded.
    alice.write("UPDATE notes SET body = 'later'").sync().assert_in_step(NOTES);
    assert_eq!(owner.rows("SELECT id FROM notes WHERE body = 'later'"), ["b2"]);
}

#[test]
fn a_write_that_changes_no_answer_sends_nothing() {
    let (_db, mut owner, mut alice) = teams();
    owner.run("UPDATE members SET last_seen = 1");
    owner.run("DELETE FROM members; INSERT INTO members VALUES ('a', 'alice')");
    assert_eq!(alice.receive(), []);
    owner.run("UPDATE members SET team = 'b' WHERE who = 'alice'");
    assert_eq!(alice.download().assert_in_step(NOTES).ids(), ["b1", "b2"]);
}

#[test]
fn a_row_that_moves_away_is_withdrawn_from_those_who_could_see_it_and_no_others() {
    let (db, mut owner, mut alice) = teams();
    let mut bob = Phone::of(&db, "bob");
    owner.run("UPDATE notes SET team = 'c' WHERE id = 'a1'");
    assert_eq!(summary(&alice.receive()), ["withdrawal a1"]);
    alice.assert_in_step(NOTES);
    assert_eq!(bob.receive(), []);
    owner.run("UPDATE notes SET team = 'a' WHERE id = 'a1'");
    assert_eq!(alice.download().assert_in_step(NOTES).ids(), ["a1", "a2", "b2"]);
}

#[test]
fn a_delete_goes_to_those_who_could_see_the_row() {
    let (db, mut owner, mut alice) = teams();
    let mut bob = Phone::of(&db, "bob");
    owner.run("DELETE FROM notes WHERE id = 'b1'; UPDATE notes SET id = 'a3' WHERE id = 'a1'");
    bob.write("DELETE FROM notes WHERE id = 'b2'").upload();
    assert_eq!(summary(&alice.receive()), ["-a1", "a3", "-b2"]);
    assert_eq!(summary(&bob.receive()), ["-b1", "-b2"]);
    owner.run("TRUNCATE notes");
    assert_eq!(summary(&alice.receive()), ["-a2", "-a3"]);
    assert_eq!(bob.receive(), []);
    // A reader that is no device is held to the same.
    assert_eq!(summary(&bob.server.changes()), ["-b1", "-b2"]);
}

#[test]
fn a_key_that_is_used_again_elsewhere_still_leaves_its_former_readers() {
    let (_db, mut owner, mut alice) = teams();
    owner.run("DELETE FROM notes WHERE id = 'a1'").run("INSERT INTO notes VALUES ('a1', 'b')");
    owner
        .run("UPDATE notes SET team = 'b' WHERE id = 'a2'")
        .run("DELETE FROM notes WHERE id = 'a2'");
    assert_eq!(summary(&alice.receive()), ["withdrawal a1", "-a2"]);
    alice.assert_in_step(NOTES);
}

#[test]
fn a_delete_of_a_row_that_the_server_never_had_goes_to_nobody() {
    let (db, _owner, mut alice) = teams();
    let mut bob = Phone::of(&db, "bob");
    alice.write(
        "INSERT INTO notes VALUES ('secret', 'a', NULL, ''); DELETE FROM notes WHERE id = 'secret'",
    );
    assert_eq!(alice.upload().receive(), []);
    assert_eq!(bob.receive(), []);
    // Nor does it stand in the way of anybody's insert.
    bob.write("INSERT INTO notes VALUES ('secret', 'b', NULL, '')").sync();
    assert_eq!(bob.refused(), [""; 0]);
    assert!(bob.assert_in_step(NOTES).ids().contains(&"secret".into()));
}

#[test]
fn an_unsent_edit_outlasts_a_withdrawal_and_is_then_reported() {
    let (_db, mut owner, mut alice) = teams();
    alice.write("UPDATE notes SET body = 'typed' WHERE id = 'a1'");
    owner.run("DELETE FROM members WHERE who = 'alice'");
    assert_eq!(alice.download().ids(), ["a1", "b2"]);
    assert_eq!(alice.sync().assert_in_step(NOTES).refused(), ["a1|42501"]);
    assert_eq!(
        alice.device.rows("SELECT value FROM cloudsync_refused WHERE col = 'body'"),
        ["typed"]
    );
}

#[test]
fn a_refused_row_is_copied_even_if_a_withdrawal_comes_first() {
    for loss in [
        "DELETE FROM members WHERE who = 'alice'",
        "UPDATE notes SET team = 'b'",
        "DELETE FROM notes",
    ] {
        let (_db, mut owner, mut alice) = teams();
        alice.write("UPDATE notes SET body = 'typed' WHERE id = 'a1'");
        owner.run(loss);
        alice.sync().assert_in_step(NOTES);
        let reported = alice.device.rows("SELECT value FROM cloudsync_refused WHERE col = 'body'");
        // An edit of a deleted row has lost by the ordinary rules.
        assert_eq!(reported, &["typed"][..usize::from(loss != "DELETE FROM notes")], "{loss}");
    }
}

#[test]
fn a_row_that_its_uploader_may_not_see_leaves_the_device() {
    let (_db, mut owner, mut alice) = teams();
    owner.run("CREATE POLICY post ON notes FOR INSERT WITH CHECK (true)");
    alice.write("INSERT INTO notes VALUES ('letter', 'b', NULL, 'for bob')").upload();
    assert_eq!(summary(&alice.receive()), ["withdrawal letter"]);
    assert_eq!(alice.assert_in_step(NOTES).refused(), [""; 0]);
    assert_eq!(owner.int("SELECT count(*) FROM notes WHERE id = 'letter'"), 1);
}

#[test]
fn a_row_is_withdrawn_even_if_the_device_has_yet_to_hear_of_its_true_scope_value() {
    let (_db, mut owner, mut alice) = teams();
    owner.run(
        "CREATE FUNCTION place() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.team = 'a'; RETURN NEW; END $$;
         CREATE TRIGGER place BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION place();
         INSERT INTO members VALUES ('c', 'alice'); UPDATE notes SET team = 'b' WHERE id = 'a1';
         UPDATE notes SET team = 'c' WHERE id = 'a1'",
    );
    alice.write("INSERT INTO notes (id) VALUES ('corrected'); UPDATE notes SET team = 'beaten' WHERE id = 'a1'");
    alice.upload();
    owner.run("DELETE FROM members");
    assert_eq!(alice.download().assert_in_step(NOTES).ids(), ["b2"]);
}

#[test]
fn an_upload_that_races_with_the_end_of_a_membership_leaves_no_row_behind() {
    let (_db, mut owner, mut alice) = teams();
    owner.run("BEGIN; DELETE FROM members WHERE who = 'alice'");
    alice.write("UPDATE notes SET body = 'passes' WHERE id = 'a1'; INSERT INTO notes (id, team) VALUES ('no', 'b')");
    alice.upload();
    owner.run("COMMIT");
    assert_eq!(alice.download().assert_in_step(NOTES).refused(), ["no|42501"]);
}

#[test]
fn a_recheck_reaches_one_subject_or_everybody() {
    let (db, mut owner, mut alice) = teams();
    let mut bob = Phone::of(&db, "bob");
    owner.run(
        "SELECT cloudsync_disable('notes'); UPDATE notes SET team = 'c' WHERE id LIKE '_1'; SELECT cloudsync_enable('notes');
         SELECT cloudsync_recheck('notes', 'bob')",
    );
    assert_eq!(alice.receive(), []);
    assert_eq!(bob.download().assert_in_step(NOTES).ids(), ["b2"]);
    owner.run("SELECT cloudsync_recheck()");
    assert_eq!(alice.download().assert_in_step(NOTES).ids(), ["a2", "b2"]);
}

#[test]
fn turning_tracking_on_takes_back_what_devices_have_kept() {
    let (db, mut owner) = Db::with(&format!(
        "{TEAMS} SELECT cloudsync_track_access('notes', false);
         INSERT INTO members VALUES ('a', 'alice'); INSERT INTO notes VALUES ('a1', 'a')"
    ));
    let mut alice = Phone::of(&db, "alice");
    alice.write("UPDATE notes SET body = 'hers'").sync();
    owner.run("DELETE FROM members");
    assert_eq!(alice.download().ids(), ["a1"]);
    owner.run("SELECT cloudsync_track_access('notes')");
    assert_eq!(alice.download().ids(), [""; 0]);
}

#[test]
fn a_column_that_a_policy_reads_needs_no_grant_and_is_in_no_notice() {
    let (db, mut owner, _) = teams();
    owner.run("REVOKE ALL ON notes FROM bob; GRANT SELECT (id, body) ON notes TO bob");
    owner.run("UPDATE members SET team = 'secret' WHERE who = 'bob'; UPDATE notes SET team = 'secret' WHERE team = 'b'");
    let mut bob = Phone::of(&db, "bob");
    assert_eq!(bob.ids(), ["b1", "b2"]);
    owner.run("DELETE FROM members");
    let heard = summary(&bob.receive());
    assert!(bob.ids().is_empty() && !heard.concat().contains("secret"), "{heard:?}");
}

#[test]
fn single_payloads_bring_a_change_of_access_too() {
    let (_db, mut owner, mut alice) = teams();
    let mut since = (alice.device.download.checkpoint, 1000);
    owner.run("UPDATE members SET team = 'b' WHERE who = 'alice'; UPDATE notes SET team = 'c' WHERE id = 'b1'");
    let site = hex::encode(alice.device.download.site);
    for _ in 0..2 {
        let (version, seq) = since;
        let call = format!(
            "SELECT cloudsync_payload_blob_checked({version}, {seq}, '\\x{site}', true, 0)"
        );
        let payload = alice.server.one::<Vec<u8>>(&call);
        since = changes_in(&payload).last().map(|it| (it.db_version, it.seq)).unwrap();
        alice.device.apply(&payload);
    }
    assert_eq!(alice.assert_in_step(NOTES).ids(), ["b2"]);
}

#[test]
fn a_cascade_that_deletes_a_project_reaches_its_former_members_and_admins() {
    let (db, mut owner) = Db::with(FIELD_SERVICE);
    let [org, project, admin, member, outsider] =
        [id('a', 1), id('b', 1), id('e', 1), id('e', 2), id('e', 3)];
    owner.run(&format!(
        "INSERT INTO orgs VALUES ('{org}', 'Org');
         INSERT INTO members VALUES ('{org}', '{admin}', 'admin'), ('{org}', '{member}', 'member'),
             ('{org}', '{outsider}', 'member');
         INSERT INTO projects VALUES ('{project}', '{org}', 'Project', '{member}')"
    ));
    let mut phones =
        [admin, member, outsider].map(|user| Phone::known_on(try_sign_in(&db, &user).unwrap()));
    // Some platforms spell a uuid in capitals.
    let (task, org, loud) = (id('c', 1).to_uppercase(), org.to_uppercase(), project.to_uppercase());
    phones[1].write(&format!(
        "INSERT INTO tasks (id, org_id, project_id, title) VALUES ('{task}', '{org}', '{loud}', 'Task');
         INSERT INTO comments (id, task_id, body) VALUES ('{}', '{task}', 'Comment')",
        id('d', 1)
    ));
    phones[1].upload();
    let held = |phones: &mut [Phone; 3]| {
        phones.each_mut().map(|it| assert_holds_what_it_may(it.download(), ""))
    };
    assert_eq!(held(&mut phones), [8, 8, 4]);
    owner.run("DELETE FROM projects");
    assert_eq!(phones[2].receive(), []);
    assert_eq!(held(&mut phones), [4, 4, 4]);
    assert_eq!(phones[1].device.rows("SELECT count(*) FROM tasks_cloudsync"), ["0"]);
}

#[test]
fn a_restored_phones_edit_that_ties_with_its_own_while_the_row_is_hidden_gives_way() {
    let (db, mut owner, _) = teams();
    let mut phone = Phone::of_example(db.connect("alice"));
    let backup = phone.device.back_up();
    phone.write("UPDATE notes SET body = 'first' WHERE id = 'a1'").run_loop();
    phone.restore(&backup).write("UPDATE notes SET body = 'second' WHERE id = 'a1'");
    owner.run("DELETE FROM members WHERE who = 'alice'");
    phone.device.serve_request(&mut phone.server);
    owner.run("INSERT INTO members VALUES ('a', 'alice')");
    phone.run_loop().assert_holds(NOTES);
}

#[test]
fn a_role_that_may_read_no_column_which_every_row_has_written_still_gets_its_rows() {
    let (db, mut owner, _) = teams();
    owner.run("ALTER TABLE notes ADD added text; REVOKE SELECT ON notes FROM bob");
    for columns in ["id", "id, added"] {
        owner.run(&format!("GRANT SELECT ({columns}) ON notes TO bob"));
        let mut bob = Phone::of_example(db.connect("bob"));
        assert_eq!(
            bob.device.rows("SELECT id FROM notes WHERE body IS NULL ORDER BY 1"),
            ["b1", "b2"]
        );
        owner.run("INSERT INTO notes VALUES ('b3', 'b', NULL, 'secret'); UPDATE notes SET body = 'secret'");
        assert_eq!(bob.run_loop().ids(), ["b1", "b2", "b3"]);
        assert_eq!(bob.device.rows("SELECT count(body) FROM notes"), ["0"]);
        owner.run("DELETE FROM notes WHERE id = 'b3'");
        assert_eq!(bob.run_loop().ids(), ["b1", "b2"]);
    }
}
