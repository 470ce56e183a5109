//! An upload can do only what its role could do with SQL.

use cloudsync_pg_test::Owned;
use cloudsync_pg_test::fixtures::{new_note, private_notes};

#[test]
fn a_denied_or_hidden_write_is_an_error_and_leaves_no_trace() {
    let (db, mut owner) = private_notes();
    owner.run("INSERT INTO notes VALUES ('mine', 'alice', 'm'), ('theirs', 'bob', 'm')");
    let (before, mut alice) = (owner.changes(), db.connect("alice"));
    for denied in [
        new_note("new", "bob", "x").to_vec(),
        vec![Owned::text("notes", "theirs", "body", "x", 3)],
        vec![Owned::text("notes", "mine", "owner", "bob", 3)],
        vec![Owned::sentinel("notes", "theirs", 2)],
        vec![Owned::sentinel("notes", "theirs", 3)],
        new_note("theirs", "alice", "x").map(|change| Owned { cl: 3, ..change }).to_vec(),
    ] {
        let error = alice
            .merge_fails(&[new_note("allowed", "alice", "x").to_vec(), denied].concat(), "42501");
        assert!(error.message().contains("table \"notes\", key ("), "{error}");
        assert_eq!((owner.changes(), owner.db_version()), (before.clone(), 1));
    }
    assert_eq!(owner.rows("TABLE notes"), ["mine|alice|m", "theirs|bob|m"]);
}

#[test]
fn a_tie_tells_nothing_about_a_hidden_value() {
    let (db, mut owner) = private_notes();
    owner.run("INSERT INTO notes VALUES ('theirs', 'bob', 'm')");
    let mut alice = db.connect("alice");
    let [below, above] = ["a", "z"].map(|guess| {
        alice.merge_fails(&[Owned::text("notes", "theirs", "body", guess, 1)], "42501")
    });
    assert_eq!(below.message(), above.message());
}

#[test]
fn a_role_that_can_only_insert_can_repeat_its_upload() {
    let (db, mut owner) = private_notes();
    owner.run("REVOKE ALL ON notes FROM alice; GRANT INSERT ON notes TO alice");
    let mut alice = db.connect("alice");
    (0..2).for_each(|_| assert_eq!(alice.merge(&new_note("a", "alice", "x")), 2));
    alice.merge_fails(&[Owned::sentinel("notes", "unknown", 2)], "42501");
    assert_eq!(owner.clocks(0), ["a.owner:1/1", "a.body:1/1"]);
    owner.run("REVOKE ALL ON notes FROM alice");
    alice.merge_fails(&new_note("a", "alice", "x"), "42501");
}

#[test]
fn grants_on_columns_are_enough_for_those_columns() {
    let (db, mut owner) = private_notes();
    owner.run("INSERT INTO notes VALUES ('a', 'alice', 'x'); REVOKE ALL ON notes FROM alice; GRANT SELECT (id), UPDATE (body) ON notes TO alice");
    let mut alice = db.connect("alice");
    alice.merge(&[Owned::text("notes", "a", "body", "y", 3)]);
    alice.merge_fails(&[Owned::text("notes", "a", "owner", "alice", 3)], "42501");
    assert_eq!(owner.rows("TABLE notes"), ["a|alice|y"]);
}

#[test]
fn a_key_only_row_is_reinserted_by_whoever_may_delete_it() {
    let (db, mut owner) = private_notes();
    owner.run(
        "CREATE TABLE tags (id text PRIMARY KEY); INSERT INTO tags VALUES ('alice'), ('bob'); SELECT cloudsync_init('tags');
         GRANT SELECT, INSERT, DELETE ON tags TO alice; ALTER TABLE tags ENABLE ROW LEVEL SECURITY;
         CREATE POLICY s ON tags FOR SELECT USING (true); CREATE POLICY d ON tags FOR DELETE USING (id = current_user)",
    );
    let mut alice = db.connect("alice");
    alice.merge(&[Owned::sentinel("tags", "alice", 3)]);
    alice.merge_fails(&[Owned::sentinel("tags", "bob", 3)], "42501");
    assert_eq!(owner.clocks(0), ["bob.RIP:1/1", "alice.RIP:3/3"]);
}

#[test]
fn an_update_by_a_key_that_is_not_leakproof_does_not_scan() {
    let (db, mut owner) = private_notes();
    owner.run(
        "CREATE TABLE t (id numeric PRIMARY KEY, v text); INSERT INTO t SELECT n FROM generate_series(1, 2000) n;
         SELECT cloudsync_init('t'); CREATE SEQUENCE calls; GRANT ALL ON t, calls TO alice;
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (nextval('calls') > 0)",
    );
    db.connect("alice").merge(&["5", "1500"].map(|id| Owned::text("t", id, "v", "x", 3)));
    assert_eq!(owner.rows("SELECT id FROM t WHERE v = 'x'"), ["5", "1500"]);
    assert!(owner.int("nextval('calls')") < 20);
}

#[test]
fn testing_the_right_to_delete_deletes_nothing() {
    let (db, mut owner) = private_notes();
    owner.run(
        "CREATE TABLE tags (id text PRIMARY KEY); CREATE TABLE uses (tag text REFERENCES tags ON DELETE CASCADE);
         INSERT INTO tags VALUES ('a'); INSERT INTO uses VALUES ('a'); SELECT cloudsync_init('tags');
         GRANT SELECT, INSERT, DELETE ON tags TO alice;
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE division_by_zero; END';
         CREATE TRIGGER refuse AFTER DELETE ON tags EXECUTE FUNCTION refuse()",
    );
    db.connect("alice").merge(&[Owned::sentinel("tags", "a", 3)]);
    assert_eq!(owner.rows("TABLE uses"), ["a"]);
}

#[test]
fn a_new_life_needs_the_right_to_write_every_column() {
    for restriction in [
        "ALTER POLICY own ON notes WITH CHECK (false)",
        "REVOKE UPDATE ON notes FROM alice; GRANT UPDATE (owner) ON notes TO alice",
    ] {
        let (db, mut owner) = private_notes();
        owner.run("INSERT INTO notes VALUES ('a', 'alice', 'x'), ('b', 'alice', 'x')");
        let mut alice = db.connect("alice");
        alice.merge(&[Owned::sentinel("notes", "b", 3)]);
        let before = owner.run(restriction).changes();
        alice.merge_fails(&[Owned::sentinel("notes", "a", 3)], "42501");
        alice.merge_fails(
            &[Owned { cl: 3, ..Owned::text("notes", "a", "owner", "alice", 1) }],
            "42501",
        );
        assert_eq!(owner.changes(), before);
    }
}

#[test]
fn hidden_blocks_never_reach_a_statement() {
    let (db, mut owner) = private_notes();
    owner.run(
        "SELECT cloudsync_set_column('notes', 'body', 'algo', 'block'); INSERT INTO notes VALUES ('a', 'alice', 'secret');
         ALTER TABLE notes ALTER owner SET NOT NULL; REVOKE SELECT ON notes FROM alice; GRANT SELECT (id) ON notes TO alice",
    );
    let block = Owned::text("notes", "a", "body\x1fa1", "more", 1);
    let no_owner = Owned::write("notes", "a", "owner", cloudsync_wire::Value::Null, 3);
    assert_eq!(db.connect("alice").merge_fails(&[block, no_owner], "42501").detail(), None);
    let mut bob = db.connect("bob");
    bob.run("BEGIN; SELECT cloudsync_text_materialize('notes', 'body', 'a')");
    assert_eq!(owner.rows("SELECT id FROM notes FOR UPDATE NOWAIT"), ["a"]);
}
