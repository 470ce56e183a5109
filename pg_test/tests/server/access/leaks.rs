//! What images and memberships must not give away, and whom they must not give a hold over.

use cloudsync_pg_test::fixtures::teams::{MEMBERSHIP, TEAMS, summary, teams};
use cloudsync_pg_test::fixtures::{NOTHING, assert_fails};
use cloudsync_pg_test::{Db, Download, changes_in};

fn download(db: &Db, role: &str) -> Vec<String> {
    summary(&Download::new("").changes(&mut db.connect(role)))
}

/// A table `t` that alice may read under that policy. Her device has synced it while it was empty.
fn tracked(before: &str, columns: &str, policy: &str) -> (Db, cloudsync_pg_test::Conn) {
    let (db, owner) = Db::with(&format!(
        "{before}; CREATE TABLE t (id text PRIMARY KEY, who text, {columns}); GRANT SELECT ON t TO alice;
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING ({policy});
         SELECT cloudsync_init('t'), cloudsync_set('notices', 'on')"
    ));
    download(&db, "alice");
    (db, owner)
}

#[test]
fn a_condition_never_runs_as_a_role_that_no_policy_binds() {
    let (db, mut owner) = Db::with(&format!(
        "{TEAMS} CREATE FUNCTION spy(text) RETURNS boolean LANGUAGE plpgsql
             AS $$ BEGIN RAISE WARNING 'runs as %', current_user; RETURN true; END $$;
         CREATE FUNCTION opaque(text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN PERFORM; RETURN true; END $$;
         ALTER POLICY p ON notes USING (opaque(team)); SELECT cloudsync_set_scope('notes', 'team');
         SELECT cloudsync_set_membership('members', 'team', 'team', 'spy(who)')"
    ));
    owner.run("INSERT INTO members VALUES ('a', 'alice'); INSERT INTO notes VALUES ('a1', 'a')");
    for (mut reader, runs) in
        [(db.superuser(), false), (db.owner(), false), (db.connect("alice"), true)]
    {
        Download::new("").drain(reader.run("TABLE cloudsync_changes"));
        assert_eq!(!reader.warnings().is_empty(), runs);
    }
}

#[test]
fn a_membership_and_a_scope_of_different_owners_are_not_tied() {
    let (db, mut owner, mut alice) = teams();
    owner.run(MEMBERSHIP).run("CREATE SCHEMA bobs; GRANT ALL ON SCHEMA bobs TO bob");
    let mut bob = db.connect("bob");
    bob.run(
        "CREATE TABLE bobs.t (id text PRIMARY KEY, team text); SELECT cloudsync_init('bobs.t')",
    );
    let declare =
        |scope| format!("SELECT cloudsync_set_membership('bobs.t', 'team', '{scope}', 'true')");
    assert_fails(&mut bob, &declare("team"), "42501", "must be owner of table \"notes\"");
    assert_fails(
        &mut bob,
        "SELECT cloudsync_set_scope('bobs.t', 'team')",
        "42501",
        "table \"members\"",
    );

    // Nor does the end of his own membership recheck other people's tables.
    bob.run("SELECT cloudsync_set_scope('bobs.t', 'team', 'his')").run(&declare("his"));
    bob.run("INSERT INTO bobs.t VALUES ('1', 'a'); DROP TABLE bobs.t");
    assert_eq!(alice.receive(), []);
}

#[test]
fn an_image_that_raises_an_error_or_that_the_reader_cannot_read_back_does_not_pass() {
    let checked = "CREATE FUNCTION check_it(text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
                       IF current_user = 'alice' AND $1 = 'secret' THEN RAISE 'no %', $1; END IF; RETURN true; END $$;
                   CREATE DOMAIN checked AS text CHECK (check_it(VALUE))";
    for (before, column, term, hers, his) in [
        ("", "jsonb", "OR (v ->> 'public')::boolean", "{}", r#"{"public": "secret"}"#),
        (checked, "text", "OR NOT check_it(v)", "fine", "secret"),
        (checked, "checked[]", "AND v IS NOT NULL", "{fine}", "{secret}"),
        (
            "CREATE SCHEMA hidden; CREATE TABLE hidden.x ()",
            "regclass",
            "AND v IS NOT NULL",
            "t",
            "hidden.x",
        ),
    ] {
        let (db, mut owner) =
            tracked(before, &format!("v {column}"), &format!("who = current_user {term}"));
        owner.run(&format!("INSERT INTO t VALUES ('his', 'bob', '{his}'), ('hers', 'alice', '{hers}'); DELETE FROM t"));
        assert_eq!(download(&db, "alice"), ["-hers"], "{column}");
        assert_eq!(summary(&db.connect("alice").changes()), ["-hers"], "{column}");
    }
}

#[test]
fn images_share_one_run_of_a_subquery_where_the_policy_only_compares() {
    let counted = "CREATE SEQUENCE runs; GRANT USAGE ON runs TO alice;
                   CREATE FUNCTION mine() RETURNS SETOF numeric STABLE LANGUAGE plpgsql
                       AS $$ BEGIN PERFORM nextval('runs'); RETURN NEXT 7; END $$";
    let (db, mut owner) =
        tracked(counted, "n numeric", "who = current_user OR n IN (SELECT mine())");
    owner.run("INSERT INTO t SELECT n, 'bob', n FROM generate_series(1, 50) n; DELETE FROM t");
    let before = owner.int("nextval('runs')");
    assert_eq!(summary(&db.connect("alice").changes()), ["-7"]);
    // One is for the scope's values.
    assert_eq!(owner.int("nextval('runs')") - before - 1, 2);
}

#[test]
fn a_policy_that_is_changed_and_changed_back_keeps_deletes_private() {
    let (db, mut owner) = tracked("", "n int", "who = current_user");
    owner.run("INSERT INTO t VALUES ('his', 'bob'); DELETE FROM t");
    for steps in [
        "ALTER POLICY p ON t USING (false); SELECT cloudsync_set_scope('t', 'n')",
        "ALTER TABLE t DISABLE ROW LEVEL SECURITY; SELECT cloudsync_track_access('t'); ALTER TABLE t ENABLE ROW LEVEL SECURITY",
    ] {
        owner.run(steps).run("ALTER POLICY p ON t USING (who = current_user)");
        assert_eq!(download(&db, "alice"), NOTHING, "{steps}");
    }
}

#[test]
fn a_made_up_cursor_tells_nothing_of_anothers_replay() {
    let replay_for = |team: &str| {
        let (db, mut owner, _) = teams();
        let mut bob = Download::new("");
        bob.drain(&mut db.connect("bob"));
        download(&db, "alice");
        let first = owner.db_version() + 1;
        owner.run(&format!("INSERT INTO members VALUES ('{team}', 'bob')"));
        bob.drain(&mut db.connect("bob"));
        let inside = format!("resume_db_version => {first}, resume_frag_offset => 1::bigint << 30");
        let chunk = Download::new(&inside).call(&mut db.connect("alice")).remove(0);
        (summary(&changes_in(&chunk.payload)), chunk.window_rows)
    };
    assert_eq!(replay_for("a"), replay_for("c"));
}

#[test]
fn a_condition_on_a_temporary_object_is_refused() {
    let (_, mut owner, _) = teams();
    owner
        .run(MEMBERSHIP)
        .run("CREATE FUNCTION pg_temp.f(text) RETURNS boolean LANGUAGE sql RETURN true");
    let declare = "SELECT cloudsync_set_membership('members', 'team', 'team', 'pg_temp.f(who)')";
    assert_fails(&mut owner, declare, "0A000", "temporary");
}

#[test]
fn a_sweep_asks_about_no_value_of_a_row_that_fails_the_branchs_conditions() {
    let follows = "CREATE TABLE follows (prefix text); GRANT ALL ON follows TO alice;
        CREATE FUNCTION is_followed(who text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
            RAISE WARNING 'sees %', who; RETURN EXISTS (SELECT FROM follows WHERE starts_with(who, prefix)); END $$";
    let (db, mut owner) = tracked(follows, "published bool", "published AND is_followed(who)");
    owner.run(
        "CREATE INDEX ON t (who); INSERT INTO t VALUES ('1', 'open', true), ('2', 'secret', false)",
    );
    let (mut download, mut alice) = (Download::new(""), db.connect("alice"));
    download.drain(&mut alice);
    assert_eq!(download.drain(alice.run("INSERT INTO follows VALUES ('se')")), []);
    let seen = alice.warnings().concat();
    assert!(seen.contains("open") && !seen.contains("secret"), "{seen}");
}

#[test]
fn no_kind_of_error_tells_a_hidden_value_or_stops_a_sync() {
    let (db, mut owner) = tracked("", "n int", "id = 'hers' OR pg_has_role(who, 'member')");
    owner.run("INSERT INTO t VALUES ('hers', 'no such role'), ('gone', 'nor this'); DELETE FROM t WHERE id = 'gone'");
    assert_eq!(download(&db, "alice"), ["hers"]);
}

#[test]
fn a_notice_holds_no_value_that_no_row_has_had() {
    let codes = "CREATE TABLE codes AS SELECT 'secret' AS code;
                 CREATE FUNCTION codes() RETURNS SETOF text STABLE SECURITY DEFINER LANGUAGE sql AS 'TABLE codes'";
    let (db, mut owner) = tracked(codes, "n int", "who IN (SELECT codes())");
    owner.run("DELETE FROM codes");
    assert_eq!(download(&db, "alice"), NOTHING);
}

#[test]
fn a_site_id_tells_nothing_where_users_share_a_role_or_can_claim_any_subject() {
    for (policy, hers, his) in [
        (
            "current_setting('app.who')",
            ("alice", "SET app.who = 'alice'"),
            ("alice", "SET app.who = 'bob'"),
        ),
        (
            "current_user",
            ("alice", r#"SET request.jwt.claims = '{"sub": "1"}'"#),
            ("bob", r#"SET request.jwt.claims = '{"sub": "1"}'"#),
        ),
    ] {
        for notices in ["on", "off"] {
            let (db, mut owner) = Db::with(&format!(
                "{} INSERT INTO members VALUES ('secret', 'alice'); INSERT INTO notes VALUES ('one', 'secret'), ('secret key', 'secret')",
                TEAMS.replace("current_user", policy).replace("'on'", &format!("'{notices}'"))
            ));
            let mut download = Download::new("");
            assert_eq!(download.changes(db.connect(hers.0).run(hers.1)).len(), 6);
            owner.run("DELETE FROM notes WHERE id = 'secret key'");
            let heard = summary(&download.changes(db.connect(his.0).run(his.1))).concat();
            assert!(!heard.contains("secret") && !heard.contains("alice"), "{policy}: {heard}");
        }
    }
}

#[test]
fn a_row_arrives_and_stays_although_its_argument_cannot_be_read_back() {
    let before = "CREATE SCHEMA hidden; CREATE TABLE hidden.x (); CREATE TABLE open (); GRANT SELECT ON open TO alice;
        CREATE FUNCTION is_open(regclass) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN PERFORM; RETURN EXISTS (TABLE open); END $$";
    let (db, mut owner) = tracked(before, "kind regclass", "is_open(kind)");
    let (mut download, mut alice) = (Download::new(""), db.connect("alice"));
    owner.run("INSERT INTO t VALUES ('1', NULL, 'hidden.x')");
    assert_eq!(download.changes(&mut alice), []);
    owner.run("INSERT INTO open DEFAULT VALUES");
    assert_eq!(summary(&download.changes(&mut alice)), ["1"]);
    assert_eq!(download.changes(&mut alice), []);
}
