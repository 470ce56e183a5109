//! Declarations of access, and what DDL, dumps and the policy report make of them.

use cloudsync_pg_test::fixtures::assert_fails;
use cloudsync_pg_test::fixtures::scopes::restored;
use cloudsync_pg_test::fixtures::teams::{
    FIELD_SERVICE, MEMBERSHIP, NOTES, TEAMS, id, summary, teams, try_sign_in,
};
use cloudsync_pg_test::{Db, Phone};

fn deletes_for(db: &Db, role: &str) -> Vec<String> {
    let mut all = summary(&db.connect(role).changes());
    all.retain(|name| name.starts_with('-'));
    all.sort();
    all.dedup();
    all
}

#[test]
fn a_bad_declaration_is_told_why() {
    let (db, mut owner) = Db::with(&format!(
        "{TEAMS} CREATE VIEW seen AS TABLE members;
         CREATE TABLE parts (team text) PARTITION BY LIST (team); CREATE UNLOGGED TABLE brief (team text);
         CREATE TABLE odd (team numeric, number int)"
    ));
    let membership = |arguments| format!("SELECT cloudsync_set_membership({arguments})");
    owner
        .run("SELECT cloudsync_track_access('notes', false), cloudsync_set_scope('notes', 'team')");
    assert_fails(&mut owner, "SELECT cloudsync_recheck()", "55000", "not tracked");
    assert_fails(&mut owner, "SELECT cloudsync_recheck('notes')", "55000", "not tracked");
    assert_fails(&mut owner, "SELECT cloudsync_track_access('members')", "55000", "not synced");
    for (arguments, sqlstate, words) in [
        ("'nowhere', 'team', 'team', 'true'", "42P01", "does not exist"),
        ("'members', 'nothing', 'team', 'true'", "42703", "does not exist"),
        ("'members', 'team', 'team', 'true', '{nothing}'", "42703", "does not exist"),
        ("'members', 'team', 'club', 'true'", "42704", "no table has the scope \"club\""),
        ("'members', 'team', 'team', 'whom = 1'", "42703", "does not compile"),
        ("'members', 'team', 'team', 'who'", "42804", "does not compile"),
        ("'members', 'team', 'team', 'who = '", "42601", "syntax error"),
        ("'members', 'team', 'team', 'true)); DROP TABLE notes; --'", "42601", "syntax error"),
        ("'members', 'team', 'team', 'true, false'", "22023", "not one expression"),
        ("'members', 'team', 'team', 'members IS NOT NULL'", "0A000", "whole row"),
        ("'seen', 'team', 'team', 'true'", "0A000", "not an ordinary table"),
        ("'parts', 'team', 'team', 'true'", "0A000", "partitioning"),
        ("'brief', 'team', 'team', 'true'", "0A000", "unlogged"),
        ("'odd', 'team', 'team', 'true'", "0A000", "cannot be matched"),
        ("'odd', 'number', 'team', 'true'", "0A000", "cannot be matched"),
    ] {
        assert_fails(&mut owner, &membership(arguments), sqlstate, words);
    }
    owner.run("SELECT cloudsync_track_access('notes')");
    let mut alice = db.connect("alice");
    for call in [
        "track_access('notes', false)",
        "set_membership('members', 'team', 'team', NULL)",
        "recheck()",
        "recheck('notes')",
    ] {
        assert_fails(&mut alice, &format!("SELECT cloudsync_{call}"), "42501", "must be owner");
    }
}

#[test]
fn ddl_that_would_break_a_membership_is_refused() {
    let (_db, mut owner, mut alice) = teams();
    owner.run(MEMBERSHIP);
    for (sql, sqlstate) in [
        ("DROP POLICY cloudsync_membership_1 ON members", "2BP01"),
        ("ALTER POLICY cloudsync_membership_1 ON members USING (true)", "2BP01"),
        ("ALTER POLICY cloudsync_membership_1 ON members RENAME TO other", "2BP01"),
        ("ALTER TABLE members DROP who CASCADE", "2BP01"),
        ("ALTER TABLE members ALTER team TYPE varchar", "0A000"),
        ("ALTER TABLE members SET UNLOGGED", "0A000"),
        ("CREATE TABLE more () INHERITS (members)", "0A000"),
        ("SELECT cloudsync_clear_scope('notes', 'team')", "42704"),
        ("SELECT cloudsync_set_scope('notes', 'team', 'club')", "42704"),
        ("ALTER TABLE notes DROP team CASCADE", "42704"),
    ] {
        owner.fails(sql, sqlstate);
    }
    owner.run(
        "ALTER TABLE members RENAME who TO person;
         ALTER TABLE members DROP last_seen; ALTER TABLE members RENAME TO people;
         UPDATE people SET team = 'b' WHERE person = 'alice'",
    );
    assert_eq!(alice.download().assert_in_step(NOTES).ids(), ["b1", "b2"]);
    assert_eq!(
        owner.rows("TABLE cloudsync_memberships"),
        ["people|team|team|NULL|cloudsync_membership_1"]
    );
}

#[test]
fn a_membership_that_is_removed_or_changed_still_reaches_devices_that_lag() {
    for change in [
        "SELECT cloudsync_set_membership('members', 'team', 'team', NULL)",
        "SELECT cloudsync_set_membership('members', 'team', 'team', 'who = current_user AND last_seen IS NULL')",
        "ALTER POLICY p ON notes USING (reader = current_user); DROP TABLE members",
    ] {
        let (_db, mut owner, mut alice) = teams();
        owner.run(MEMBERSHIP).run("DELETE FROM members").run(change);
        assert_eq!(alice.download().ids(), ["b2"], "{change}");
    }
}

#[test]
fn undoing_everything_leaves_no_trace_and_makes_deletes_public_again() {
    let (db, mut owner, mut alice) = teams();
    owner
        .run(MEMBERSHIP)
        .run("DELETE FROM notes WHERE id = 'b1'; UPDATE notes SET team = 'c' WHERE id = 'a1'");
    assert_eq!(owner.rows("SELECT tracked FROM cloudsync_tables"), ["t"]);
    owner.run(
        "SELECT cloudsync_track_access('notes', false), cloudsync_set_membership('members', 'team', 'team', NULL)",
    );
    assert_eq!(deletes_for(&db, "alice"), ["-b1"]);
    assert_eq!(
        db.superuser().int(
            "SELECT count(*) FROM cloudsync_private.log WHERE position('\\x0b0161' IN clocks) > 0"
        ),
        0
    );
    let traces = "SELECT count(*) FROM pg_trigger FULL JOIN pg_policy ON false WHERE 'members'::regclass IN (tgrelid, polrelid)";
    assert_eq!(alice.server.int(traces), 0);
}

#[test]
fn a_delete_whose_image_lacks_what_policies_read_goes_only_to_readers_that_cannot_be_rechecked() {
    let (db, mut owner, mut alice) = teams();
    owner.run(
        "SELECT cloudsync_track_access('notes', false); DELETE FROM notes WHERE id IN ('a1', 'b1');
         SELECT cloudsync_track_access('notes'); INSERT INTO notes VALUES ('late', 'b'), ('last', 'b');
         DELETE FROM notes WHERE id = 'late'; INSERT INTO notes SELECT n, 'c' FROM generate_series(1, 500) n",
    );
    let mut assert_hears_of_no_delete = || {
        let heard = summary(&alice.receive());
        assert!(heard.iter().all(|it| !it.starts_with('-')), "{heard:?}");
        alice.assert_in_step(NOTES);
    };
    assert_eq!(deletes_for(&db, "alice"), ["-a1", "-b1"]);
    assert_hears_of_no_delete();

    let rule = "team IN (SELECT team FROM members WHERE who = current_user)";
    owner.run("DROP POLICY p ON notes").run(&format!("CREATE POLICY p ON notes USING ({rule})"));
    assert_eq!(deletes_for(&db, "alice"), ["-a1", "-b1"]);
    owner.run(&format!("ALTER POLICY p ON notes USING ({rule} AND body IS NULL)"));
    owner.run("DELETE FROM notes WHERE id = 'last'");
    assert_eq!(deletes_for(&db, "alice"), ["-a1", "-b1", "-late"]);
    assert_hears_of_no_delete();
}

#[test]
fn images_follow_ddl_and_dumps_and_hold_no_other_column() {
    let (db, mut owner) = Db::with(
        "CREATE TYPE level AS ENUM ('open', 'shut');
         CREATE TABLE notes (id text PRIMARY KEY, level level, hidden text, body text, tag int) PARTITION BY HASH (id);
         CREATE TABLE part (tag int, body text, hidden text, level level, id text NOT NULL);
         ALTER TABLE notes ATTACH PARTITION part FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         GRANT SELECT ON notes TO alice; ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
         CREATE POLICY p ON notes USING (level = 'open' AND hidden <> '');
         SELECT cloudsync_init('notes'), cloudsync_set_column('notes', 'hidden', 'sync', 'off');
         INSERT INTO notes VALUES ('hers', 'open', 'needle', 'thread', 1), ('not', 'shut', 'needle', 'thread', 1);
         DELETE FROM notes",
    );
    let holding = |word| {
        db.superuser().int(&format!(
            "SELECT count(*) FROM cloudsync_private.log WHERE position('{word}' IN clocks) > 0"
        ))
    };
    assert_eq!([holding("needle"), holding("thread")], [2, 0]);
    for ddl in [
        "SELECT cloudsync_set_scope('notes', 'tag'), cloudsync_set_scope('notes', 'level')",
        "ALTER TABLE notes RENAME level TO grade",
        "ALTER TABLE notes RENAME hidden TO kept",
        "ALTER TYPE level RENAME VALUE 'open' TO 'was'; ALTER TYPE level RENAME VALUE 'shut' TO 'open'",
        "ALTER TABLE notes ALTER tag TYPE bigint, DROP body",
        "SELECT cloudsync_clear_scope('notes', 'tag'), cloudsync_clear_scope('notes', 'grade')",
        "ALTER POLICY p ON notes USING (grade = 'was'); SELECT cloudsync_track_access('notes')",
    ] {
        owner.run(ddl);
        assert_eq!(deletes_for(&db, "alice"), ["-hers"], "{ddl}");
        assert_eq!(deletes_for(&restored(&db), "alice"), ["-hers"], "a dump after {ddl}");
    }
    assert_eq!(holding("needle"), 0);
    // A column of the same name is another column.
    owner.run("ALTER TABLE notes DROP grade CASCADE, ADD grade text; CREATE POLICY p ON notes USING (grade = 'x')");
    assert_eq!(deletes_for(&db, "alice"), ["-hers", "-not"]);
}

#[test]
fn a_restored_database_carries_on_with_its_records() {
    let (db, mut owner, mut alice) = teams();
    owner.run("DELETE FROM members WHERE who = 'alice'");
    let copy = restored(&db);
    alice.server = copy.connect("alice");
    assert_eq!(alice.download().ids(), ["b2"]);
    copy.owner().run("INSERT INTO members VALUES ('b', 'alice')");
    assert_eq!(alice.download().assert_in_step(NOTES).ids(), ["b1", "b2"]);
}

#[test]
fn the_policy_report_asks_for_no_declaration() {
    let (db, _) = Db::with(FIELD_SERVICE);
    let report = "SELECT DISTINCT undeclared_tables FROM cloudsync_policy_report()";
    assert_eq!(try_sign_in(&db, &id('e', 1)).unwrap().rows(report), ["{}"]);
}

#[test]
fn rows_are_withdrawn_by_a_value_of_every_type_that_devices_can_compare() {
    for (of_member, of_note, [kept, lost]) in [
        ("int", "bigint", ["1", "2"]),
        ("varchar(9)", "char(5)", ["'a'", "'A'"]),
        ("bytea", "bytea", ["'\\x00'", "'\\x0000'"]),
        ("mood", "mood", ["'sad'", "'glad'"]),
    ] {
        let (db, mut owner) = Db::with(&format!(
            "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TABLE members (team {of_member});
             CREATE TABLE \"new\" (id text PRIMARY KEY, \"it's\" {of_note}); GRANT SELECT ON members, \"new\" TO alice;
             ALTER TABLE \"new\" ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON \"new\" USING (\"it's\" IN (TABLE members));
             SELECT cloudsync_init('new'), cloudsync_set('notices', 'on');
             INSERT INTO \"new\" VALUES ('kept', {kept}), ('lost', {lost})"
        ));
        let mut alice = Phone::of(&db, "alice");
        owner.run(&format!("INSERT INTO members VALUES ({kept}), ({lost}), (NULL)"));
        assert_eq!(summary(&alice.receive()), ["kept", "lost"], "{of_note}");
        owner.run(&format!("DELETE FROM members WHERE team = {lost}"));
        assert_eq!(alice.download().device.rows("SELECT id FROM \"new\""), ["kept"], "{of_note}");
    }
}
