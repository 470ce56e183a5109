//! Setting and clearing scopes, and how they follow DDL and dumps.

use cloudsync_pg_test::fixtures::scopes::{
    assert_serves_visible_rows, confinement, restored, set_policy,
};
use cloudsync_pg_test::fixtures::{add_notes, private_notes};
use cloudsync_pg_test::{Conn, Db};

fn scopes(conn: &mut Conn) -> String {
    conn.one("SELECT scopes::text FROM cloudsync_tables")
}

#[test]
fn the_owner_sets_renames_and_clears_scopes() {
    let (db, mut owner) = private_notes();
    let mut alice = db.connect("alice");
    let hash = owner.schema_hash();
    assert_eq!(scopes(&mut alice), r#"{"owner": "owner"}"#);
    owner.run(
        "SELECT cloudsync_set_scope('notes', 'owner'), cloudsync_set_scope('notes', 'ID', 'note')",
    );
    assert_eq!(scopes(&mut alice), r#"{"id": "note", "owner": "owner"}"#);
    owner.run("SELECT cloudsync_set_scope('notes', 'owner', 'user')");
    assert_eq!(scopes(&mut alice), r#"{"id": "note", "owner": "user"}"#);
    assert_eq!(owner.schema_hash(), hash);

    alice.fails("SELECT cloudsync_set_scope('notes', 'body')", "42501");
    alice.fails("SELECT cloudsync_clear_scope('notes', 'owner')", "42501");
    owner
        .run("SELECT cloudsync_clear_scope('notes', 'id'), cloudsync_clear_scope('notes', 'body')");
    assert_eq!(scopes(&mut alice), r#"{"owner": "user"}"#);
}

#[test]
fn what_cannot_be_a_scope_is_refused() {
    let (_db, mut owner) = Db::with(
        "CREATE TYPE citext AS (lookalike text); CREATE TABLE plain (a int);
         CREATE TABLE t (id text PRIMARY KEY, a int, b int, c int, d int, real float8, doc jsonb, tags text[],
             pair citext, twice int GENERATED ALWAYS AS (a * 2) STORED);
         SELECT cloudsync_init('t')",
    );
    for (arguments, sqlstate, message) in [
        ("'t', 'missing'", "42703", "column \"missing\" of table \"t\" does not exist"),
        ("'t', 'ctid'", "42703", "does not exist"),
        ("'t', 'real'", "0A000", "type double precision is not suitable"),
        ("'t', 'doc'", "0A000", "type jsonb is not suitable"),
        ("'t', 'tags'", "0A000", "type text[] is not suitable"),
        ("'t', 'pair'", "0A000", "type citext is not suitable"),
        ("'t', 'twice'", "0A000", "it is generated"),
        ("'t', 'a', ''", "22023", "name is empty"),
        ("'t', NULL", "22023", "column_name is NULL"),
        ("'plain', 'a'", "55000", "is not synced"),
    ] {
        let error = owner.fails(&format!("SELECT cloudsync_set_scope({arguments})"), sqlstate);
        assert!(error.message().contains(message) && error.hint().is_some(), "{error:?}");
    }
    owner.fails("SELECT cloudsync_clear_scope('t', 'missing')", "42703");

    owner.run("SELECT cloudsync_set_scope('t', name) FROM unnest('{a, b, c, d, a}'::text[]) name");
    owner.fails("SELECT cloudsync_set_scope('t', 'id')", "54000");
    owner.run("SELECT cloudsync_clear_scope('t', 'b'); SELECT cloudsync_set_scope('t', 'id')");
    assert_eq!(scopes(&mut owner), r#"{"a": "a", "c": "c", "d": "d", "id": "id"}"#);
}

#[test]
fn setting_a_scope_keeps_writers_out_but_not_readers() {
    let (db, mut owner) = private_notes();
    add_notes(&mut owner, "alice", 3);
    owner.run("BEGIN; SELECT cloudsync_set_scope('notes', 'body')");
    let mut alice = db.connect("alice");
    assert_eq!(assert_serves_visible_rows(alice.run("SET lock_timeout = '100ms'"), "notes"), 3);
    alice.fails("INSERT INTO notes VALUES ('new', 'alice')", "55P03");
    owner.run("ROLLBACK");
    assert_eq!(scopes(&mut owner), r#"{"owner": "owner"}"#);
}

#[test]
fn scopes_follow_their_columns() {
    let (db, mut owner) = private_notes();
    add_notes(&mut owner, "alice", 3);
    owner.run("ALTER TABLE notes ADD team int; SELECT cloudsync_set_scope('notes', name) FROM unnest('{owner, body, team}'::text[]) name");
    owner.run("ALTER TABLE notes RENAME owner TO author");
    owner.run("ALTER TABLE notes DROP body, ADD body text");
    assert_eq!(scopes(&mut owner), r#"{"team": "team", "author": "owner"}"#);
    let mut alice = db.connect("alice");
    assert_eq!(confinement(&mut alice, "notes"), Ok(1));
    assert_eq!(assert_serves_visible_rows(&mut alice, "notes"), 3);

    let error = owner.fails("ALTER TABLE notes ALTER team TYPE float8", "0A000");
    assert!(error.hint().unwrap().contains("cloudsync_clear_scope"));
    for (retype, rule) in
        [("text USING 'red'", "team = 'red'"), ("text USING 'blue'", "team = 'blue'")]
    {
        owner.run(&format!("DROP POLICY IF EXISTS own ON notes; DROP POLICY IF EXISTS p ON notes; ALTER TABLE notes ALTER team TYPE {retype}"));
        set_policy(&mut owner, "notes", rule);
        assert_eq!(confinement(&mut alice, "notes"), Ok(1));
        assert_eq!(assert_serves_visible_rows(&mut alice, "notes"), 3);
    }
    owner.run("SELECT cloudsync_cleanup('notes'); SELECT cloudsync_init('notes')");
    assert_eq!(scopes(&mut owner), r#"{"team": "team"}"#);
}

#[test]
fn scopes_of_a_partitioned_table_survive_a_dump() {
    let (db, mut owner) = Db::with(
        "CREATE TYPE colour AS ENUM ('red', 'blue'); ALTER TYPE colour ADD VALUE 'green' BEFORE 'red';
         CREATE TABLE t (gone int, id text PRIMARY KEY, owner text, colour colour) PARTITION BY HASH (id);
         ALTER TABLE t DROP gone; GRANT SELECT ON t TO alice;
         CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE t1 (colour colour, owner text, id text NOT NULL);
         ALTER TABLE t ATTACH PARTITION t1 FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
    );
    owner.run(
        "SELECT cloudsync_init('t'); SELECT cloudsync_set_scope('t', 'owner', 'user'), cloudsync_set_scope('t', 'colour');
         INSERT INTO t SELECT n, ('{alice, bob}'::text[])[n % 2 + 1], (enum_range(NULL::colour))[n % 3 + 1] FROM generate_series(1, 12) n",
    );
    set_policy(&mut owner, "t", "owner = current_user OR colour = 'green'");
    let copy = restored(&db);
    for mut alice in [db.connect("alice"), copy.connect("alice")] {
        assert_eq!(scopes(&mut alice), r#"{"owner": "user", "colour": "colour"}"#);
        assert_eq!(confinement(&mut alice, "t"), Ok(3));
        assert_eq!(assert_serves_visible_rows(&mut alice, "t"), 8);
    }
}
