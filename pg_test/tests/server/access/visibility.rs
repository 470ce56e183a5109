//! A change goes out only if its reader could SELECT it.

use cloudsync_pg_test::fixtures::{NOTHING, notes, private_notes};
use cloudsync_pg_test::{Db, Download};

const TWO_OWNERS: &str = "INSERT INTO notes VALUES ('a', 'alice', '1'), ('b', 'bob', '2')";

#[test]
fn force_bypass_and_row_security_act_as_in_select() {
    let (db, mut owner) = private_notes();
    owner.run(TWO_OWNERS);
    let mut alice = db.connect("alice");
    assert_eq!(alice.clocks(0), ["a.owner:1/1", "a.body:1/1"]);
    assert_eq!(owner.clocks(0).len(), 4);
    assert_eq!(owner.run("SET ROLE bob").clocks(0), ["b.owner:1/1", "b.body:1/1"]);
    assert_eq!(
        owner.run("RESET ROLE; ALTER TABLE notes FORCE ROW LEVEL SECURITY").clocks(0),
        NOTHING
    );
    assert_eq!(db.superuser().clocks(0).len(), 4);
    let bypasser = format!("{}_bypasser", db.name);
    db.superuser().run(&format!("CREATE ROLE {bypasser} LOGIN BYPASSRLS IN ROLE alice"));
    assert_eq!(db.connect(&bypasser).clocks(0).len(), 4);
    alice.run("SET row_security = off").fails("TABLE cloudsync_changes", "42501");
}

#[test]
fn sentinels_of_live_rows_are_hidden_and_deletes_are_not() {
    let (db, mut owner) = private_notes();
    owner.run(TWO_OWNERS).run("DELETE FROM notes; INSERT INTO notes VALUES ('b', 'bob', 'back')");
    owner.run(
        "CREATE TABLE tags (id text PRIMARY KEY); GRANT SELECT ON tags TO alice; SELECT cloudsync_init('tags');
         ALTER TABLE tags ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON tags USING (id = 'open');
         INSERT INTO tags VALUES ('open'), ('secret')",
    );
    assert_eq!(db.connect("alice").clocks(0), ["a.RIP:2/2", "open.RIP:1/1"]);
}

#[test]
fn missing_privileges_hide_with_one_warning_per_call() {
    let (db, mut owner) = notes();
    owner
        .run(TWO_OWNERS)
        .run("DELETE FROM notes WHERE id = 'b'; REVOKE ALL ON notes FROM alice, bob");
    owner.run(
        "GRANT SELECT (id, body) ON notes TO alice; GRANT SELECT (owner, body) ON notes TO bob",
    );
    for (role, visible, named) in [
        ("alice", &["a.body:1/1", "b.RIP:2/2"][..], "column \"owner\""),
        ("bob", &[], "table \"notes\""),
    ] {
        let mut conn = db.connect(role);
        assert_eq!(conn.clocks(0), visible);
        assert_eq!(Download::new("").call(&mut conn)[0].rows as usize, visible.len());
        let warnings = conn.warnings();
        assert!(
            warnings.len() == 2 && warnings.iter().all(|warning| warning.contains(named)),
            "{warnings:?}"
        );
    }
}

#[test]
fn a_table_in_a_schema_that_the_role_cannot_use_is_hidden() {
    let (db, _) = Db::with(
        "CREATE SCHEMA closed; CREATE TABLE closed.t (id text PRIMARY KEY); GRANT SELECT ON closed.t TO alice;
         SELECT cloudsync_init('closed.t'); INSERT INTO closed.t VALUES ('a')",
    );
    assert_eq!(db.connect("alice").clocks(0), NOTHING);
}

#[test]
fn a_policy_sees_the_callers_settings_and_keeps_its_errors() {
    let (db, mut owner) = Db::with(
        "CREATE TABLE t (id timestamptz PRIMARY KEY, v text); GRANT SELECT ON t TO alice; SELECT cloudsync_init('t');
         INSERT INTO t VALUES ('2024-01-01 23:00+00', 'x'); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY p ON t USING (id::date = '2024-01-02')",
    );
    let mut alice = db.connect("alice");
    assert_eq!(alice.clocks(0), NOTHING);
    assert_eq!(
        alice.run("SET TimeZone = 'Asia/Tokyo'").clocks(0),
        ["2024-01-01 23:00:00+00:00.v:1/1"]
    );
    owner.run(
        "CREATE FUNCTION refuse() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'no' USING ERRCODE = 'PT403'; END $$;
         ALTER POLICY p ON t USING (refuse())",
    );
    assert!(alice.fails("TABLE cloudsync_changes", "PT403").where_().unwrap().contains("refuse()"));
    owner.run("ALTER POLICY p ON t USING (EXISTS (SELECT FROM cloudsync_changes_select()))");
    alice.fails("TABLE cloudsync_changes", "54001");
    assert_eq!(alice.rows("SHOW TimeZone"), ["Asia/Tokyo"]);
}

#[test]
fn a_stale_hint_that_points_at_another_row_shows_nothing_of_it() {
    let (db, mut owner) = private_notes();
    owner
        .run("INSERT INTO notes VALUES ('b', 'bob', 'secret'), ('a', 'alice', 'open')")
        .run("CLUSTER notes USING notes_pkey");
    let values = "SELECT cloudsync_pk_decode(pk, 1), substr(encode(col_value, 'escape'), 3) FROM cloudsync_changes";
    assert_eq!(db.connect("alice").rows(values), ["a|alice", "a|open"]);
}

#[test]
fn an_oid_in_a_policy_is_not_taken_for_a_table() {
    let (db, mut owner) = private_notes();
    owner.run(
        "INSERT INTO notes VALUES ('a', 'alice');
         CREATE POLICY p ON notes AS RESTRICTIVE USING (tableoid <> 0 AND has_schema_privilege('public'::regnamespace, 'USAGE'))",
    );
    assert_eq!(db.connect("alice").clocks(0).len(), 2);
}
