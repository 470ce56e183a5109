//! Plain DDL on synced tables.

use cloudsync_pg_test::fixtures::{
    NOTES, NOTHING, add_notes, assert_downloads_whole, new_note, notes, private_notes,
};
use cloudsync_pg_test::{Db, Device, Download, Owned};

#[test]
fn open_connections_see_every_change_to_the_columns_at_once() {
    let (db, mut owner) = notes();
    let mut other = db.connect("alice");
    other.run("INSERT INTO notes VALUES ('a', 'x', '1')").run("UPDATE notes SET body = '2'");
    let mut hashes = vec![other.schema_hash()];
    for (ddl, expected) in [
        ("ADD extra int DEFAULT 7", &["a.owner:1/1", "a.body:3/1", "a.extra:1/1"][..]),
        ("RENAME body TO \"Text\"", &["a.owner:1/1", "a.text:3/1", "a.extra:1/1"]),
        ("DROP owner", &["a.text:3/1", "a.extra:1/1"]),
        ("ALTER \"Text\" TYPE int USING \"Text\"::int", &["a.extra:1/1", "a.text:4/1"]),
        ("DROP \"Text\", ADD \"Text\" int", &["a.extra:1/1", "a.text:1005/1"]),
        ("RENAME id TO key", &["a.extra:1/1", "a.text:1005/1"]),
        ("DROP extra, DROP \"Text\"", &["a.RIP:1/1"]),
    ] {
        owner.run(&format!("ALTER TABLE notes {ddl}"));
        assert_eq!(other.clocks(0), expected, "{ddl}");
        assert!(!hashes.contains(&other.schema_hash()), "{ddl}");
        hashes.push(other.schema_hash());
    }
    let since = other.db_version();
    assert_eq!(other.run("INSERT INTO notes VALUES ('b')").clocks(since), ["b.RIP:1/1"]);
}

#[test]
fn rolled_back_ddl_leaves_no_mark() {
    let (_, mut owner) = notes();
    let hash = owner.schema_hash();
    owner
        .run("BEGIN; ALTER TABLE notes ADD extra int; INSERT INTO notes VALUES ('gone'); ROLLBACK");
    assert_eq!(
        owner.run("INSERT INTO notes VALUES ('a')").clocks(0),
        ["a.owner:1/1", "a.body:1/1"]
    );
    assert_eq!(owner.schema_hash(), hash);
}

#[test]
fn a_table_is_renamed_moved_and_dropped() {
    let (db, mut owner) = notes();
    let mut other = db.owner();
    other.run("INSERT INTO notes VALUES ('a'); CREATE TABLE kept (id text PRIMARY KEY); SELECT cloudsync_init('kept')");
    owner.run("ALTER TABLE notes RENAME TO memos; CREATE SCHEMA app; ALTER TABLE memos SET SCHEMA app; ALTER SCHEMA app RENAME TO main");
    other.run("INSERT INTO main.memos VALUES ('b')");
    assert_eq!(
        other.rows(
            "SELECT tbl, cloudsync_table_schema(tbl), count(*) FROM cloudsync_changes GROUP BY 1"
        ),
        ["memos|main|4"]
    );
    owner.fails("ALTER TABLE main.memos RENAME TO kept", "42710");
    owner.run("DROP SCHEMA main CASCADE");
    assert_eq!((other.clocks(0).len(), other.db_version()), (0, 2));
    assert!(!other.one::<String>("SELECT cloudsync_device_schema()").contains("memos"));
    assert_eq!(
        other.run(NOTES).run("INSERT INTO notes VALUES ('a'); DROP TABLE kept").clocks(0),
        ["a.owner:1/65537", "a.body:1/65537", "a.RIP:65537/65537"]
    );
}

#[test]
fn a_device_on_an_older_schema_still_uploads() {
    let (_, mut owner) = Db::with(&format!(
        "{NOTES} ALTER TABLE notes ADD tag text; CREATE TABLE old (id text PRIMARY KEY); SELECT cloudsync_init('old')"
    ));
    let mut device = Device::like(&mut owner, &["notes", "old"]);
    device.rows("INSERT INTO notes VALUES ('a', 'the owner', 'the body', 'the tag'); INSERT INTO old VALUES ('x')");
    // The old names now mean other things.
    owner.run(
        "ALTER TABLE notes RENAME owner TO swap; ALTER TABLE notes RENAME body TO owner; ALTER TABLE notes RENAME swap TO body;
         ALTER TABLE notes DROP tag; ALTER TABLE notes ADD tag int; ALTER TABLE notes RENAME TO memos; DROP TABLE old",
    );
    owner.run(NOTES);
    device.push(&mut owner);
    assert_eq!(owner.rows("SELECT id, owner, body, tag FROM memos"), ["a|the body|the owner|NULL"]);
    assert_eq!(owner.rows("TABLE notes"), NOTHING);
    let warnings = owner.warnings();
    assert!(
        warnings.len() == 2
            && warnings[0].contains("column \"tag\"")
            && warnings[1].contains("table \"old\""),
        "{warnings:?}"
    );
}

#[test]
fn writes_between_begin_and_commit_alter_are_captured() {
    let (_, mut owner) = notes();
    owner
        .run("SELECT cloudsync_begin_alter('notes')")
        .run("INSERT INTO notes VALUES ('a')")
        .run("ALTER TABLE notes ADD extra int");
    owner.run("UPDATE notes SET extra = 1").run("SELECT cloudsync_commit_alter('notes')");
    assert_eq!(owner.clocks(0), ["a.owner:1/1", "a.body:1/1", "a.extra:1/1"]);
    owner.fails("SELECT cloudsync_begin_alter('absent')", "55000");
    owner.fails("SELECT cloudsync_commit_alter('absent')", "55000");
}

#[test]
fn commit_alter_catches_up_on_ddl_that_no_event_trigger_saw() {
    let (db, mut owner) = notes();
    owner.run("INSERT INTO notes VALUES ('a')");
    db.superuser().run("ALTER EVENT TRIGGER cloudsync_after_ddl DISABLE; ALTER EVENT TRIGGER cloudsync_after_drop DISABLE");
    assert!(
        owner
            .run("ALTER TABLE notes DROP body")
            .fails("TABLE cloudsync_changes", "55000")
            .hint()
            .unwrap()
            .contains("commit_alter")
    );
    assert_eq!(owner.run("SELECT cloudsync_commit_alter('notes')").clocks(0), ["a.owner:1/1"]);
}

#[test]
fn a_new_key_starts_new_histories_and_a_retyped_key_keeps_them() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE t (id int PRIMARY KEY, v text); SELECT cloudsync_init('t', 'cls', 1); INSERT INTO t VALUES (7, 'x')",
    );
    owner.run("UPDATE t SET v = 'y'; ALTER TABLE t ALTER id TYPE bigint");
    assert_eq!(owner.clocks(0), ["7.v:3/1"]);
    assert_eq!(
        owner.run("ALTER TABLE t ALTER id TYPE text USING 'k' || id").clocks(0),
        ["7.RIP:2/2", "k7.v:1/1"]
    );
    assert_eq!(
        owner.run("ALTER TABLE t ALTER id TYPE uuid USING md5(id)::uuid").clocks(0).len(),
        3
    );
    assert_eq!(
        owner.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)").clocks(0),
        ["y.id:1/1"]
    );
}

#[test]
fn ddl_that_sync_cannot_follow_is_refused_with_a_hint() {
    let (_, mut owner) = notes();
    owner.run(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE moods (id mood PRIMARY KEY); SELECT cloudsync_init('moods');
         CREATE TABLE parent (LIKE notes) PARTITION BY LIST (id)",
    );
    for (ddl, sqlstate) in [
        ("ALTER TABLE notes DROP CONSTRAINT notes_pkey", "42P16"),
        ("ALTER TABLE notes DROP id", "42P16"),
        ("ALTER TABLE notes ADD \"BODY\" text", "42P16"),
        ("ALTER TABLE notes SET UNLOGGED", "42P16"),
        ("ALTER TABLE parent ATTACH PARTITION notes DEFAULT", "42P16"),
        ("DROP TRIGGER cloudsync_capture ON notes", "2BP01"),
        ("ALTER TRIGGER cloudsync_truncate ON notes RENAME TO other", "2BP01"),
        (
            "CREATE OR REPLACE TRIGGER cloudsync_capture AFTER DELETE ON notes EXECUTE FUNCTION cloudsync_capture()",
            "2BP01",
        ),
        ("ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'", "0A000"),
    ] {
        assert!(owner.fails(ddl, sqlstate).hint().is_some(), "{ddl}");
    }
    owner.run("ALTER TYPE mood ADD VALUE 'fine'");
}

#[test]
fn switching_triggers_off_does_not_switch_capture_off() {
    let (db, mut owner) = notes();
    owner.run("ALTER TABLE notes DISABLE TRIGGER ALL; INSERT INTO notes VALUES ('a'); ALTER TABLE notes ENABLE TRIGGER ALL");
    db.superuser().run("SET session_replication_role = replica; INSERT INTO notes VALUES ('b')");
    assert_eq!(owner.clocks(0).len(), 4);
}

#[test]
fn other_roles_ddl_needs_no_rights_and_waits_for_nothing() {
    let (db, mut owner) = notes();
    owner.run("GRANT CREATE ON SCHEMA public TO bob").run("BEGIN; ALTER TABLE notes ADD extra int");
    let mut bob = db.connect("bob");
    bob.run("SET lock_timeout = 5000; CREATE TABLE t (id int PRIMARY KEY, body text); ALTER TABLE t RENAME body TO b; ALTER TABLE t DROP b; DROP TABLE t");
    assert!(
        owner
            .run("COMMIT")
            .one::<String>("SELECT cloudsync_device_schema()")
            .contains("\"body\" TEXT")
    );
}

#[test]
fn truncate_is_recorded_as_deletes() {
    let (_, mut owner) = notes();
    owner.run(
        "CREATE TABLE child (id text PRIMARY KEY REFERENCES notes); SELECT cloudsync_init('child')",
    );
    owner.run("INSERT INTO notes VALUES ('a'), ('b'); INSERT INTO child VALUES ('a')");
    owner.run("TRUNCATE notes CASCADE; INSERT INTO notes VALUES ('b', 'other')");
    assert_eq!(
        owner.clocks(0),
        ["a.RIP:2/2", "a.RIP:2/2", "b.RIP:3/3", "b.owner:1/3", "b.body:1/3"]
    );
}

#[test]
fn rewrites_leave_every_change_in_place() {
    let (_, mut owner) = notes();
    add_notes(&mut owner, "x", 500);
    let before = owner.run("DELETE FROM notes WHERE id LIKE '%0'").changes();
    for rewrite in [
        "VACUUM FULL notes",
        "CLUSTER notes USING notes_pkey",
        "ALTER TABLE notes ALTER body TYPE varchar(9)",
        "REINDEX TABLE CONCURRENTLY notes",
    ] {
        assert_eq!(owner.run(rewrite).changes(), before, "{rewrite}");
    }
    assert_downloads_whole(&mut owner, NOTES, "TABLE notes ORDER BY 1");
}

#[test]
fn a_window_that_waited_behind_a_rewrite_loses_nothing() {
    let reload_members = "TRUNCATE members; INSERT INTO members VALUES ('alice')";
    for rewrite in [
        "ALTER TABLE notes ALTER body TYPE varchar(9)",
        "CLUSTER notes USING notes_pkey",
        reload_members,
    ] {
        for level in ["READ COMMITTED", "REPEATABLE READ"] {
            let (db, mut owner) = private_notes();
            owner.run("CREATE TABLE members AS SELECT 'alice' AS name; GRANT SELECT ON members TO alice; ALTER POLICY own ON notes USING (owner IN (TABLE members))");
            owner.merge(&new_note("a", "alice", "x"));
            owner.run("BEGIN").run(rewrite);
            let outcome = std::thread::scope(|scope| {
                let reader = scope.spawn(|| {
                    Download::new("").try_call(
                        db.connect("alice").run(&format!("BEGIN ISOLATION LEVEL {level}")),
                    )
                });
                db.await_blocked(1);
                owner.run("COMMIT");
                reader.join().unwrap()
            });
            let outcome = outcome
                .map(|chunks| chunks[0].rows)
                .map_err(|error| error.code().unwrap().code().to_owned());
            assert_eq!(
                outcome,
                if level == "READ COMMITTED" { Ok(2) } else { Err("40001".into()) },
                "{rewrite}"
            );
        }
    }
}

#[test]
fn an_upload_that_waited_behind_a_rename_follows_it() {
    let (db, mut owner) = notes();
    let payload = owner.payload(&[Owned::text("notes", "a", "body", "x", 1)]);
    owner.run("BEGIN; ALTER TABLE notes RENAME body TO text");
    std::thread::scope(|scope| {
        scope.spawn(|| db.owner().apply(&payload));
        db.await_blocked(1);
        owner.run("COMMIT");
    });
    assert_eq!(owner.rows("SELECT text FROM notes"), ["x"]);
}

#[test]
fn the_extension_can_be_dropped_and_created_under_open_connections() {
    let (db, mut owner) = notes();
    owner.run("INSERT INTO notes VALUES ('a')");
    db.superuser().run("DROP EXTENSION cloudsync CASCADE; CREATE SCHEMA sync; GRANT USAGE ON SCHEMA sync TO owner; CREATE EXTENSION cloudsync SCHEMA sync");
    owner.run("INSERT INTO notes VALUES ('b'); SELECT sync.cloudsync_init('notes'); INSERT INTO notes VALUES ('c')");
    assert_eq!(owner.run("SET search_path = sync").clocks(0).len(), 6);
}

#[test]
fn peers_that_both_retype_a_key_keep_their_rows_and_clocks() {
    for (from, to, id) in
        [("text", "uuid", "'0190A1B2-C3D4-7E5F-8A9B-0C1D2E3F4A5B'"), ("int", "text", "7")]
    {
        let setup = format!(
            "CREATE TABLE t (id {from} PRIMARY KEY, v text); SELECT cloudsync_init('t', 'cls', 1)"
        );
        let ((_, mut a), (_, mut b)) = (Db::with(&setup), Db::with(&setup));
        Download::new("").copy(
            a.run(&format!("INSERT INTO t VALUES ({id}, 'x'); UPDATE t SET v = 'y'")),
            &mut b,
        );
        let retype = format!("ALTER TABLE t ALTER id TYPE {to} USING id::{to}");
        Download::new("").copy(a.run(&retype), b.run(&retype));
        Download::new("").copy(b.run("UPDATE t SET v = 'z'"), &mut a);
        assert_eq!(
            a.rows("SELECT v, cloudsync_pk_decode(pk, 1), col_version FROM t, cloudsync_changes"),
            [format!("z|{}|5", id.trim_matches('\''))]
        );
    }
}

#[test]
fn a_rewrite_that_moves_keys_or_edits_blocks_is_recorded() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, v text, body text); SELECT cloudsync_init('t', 'cls', 1), cloudsync_set_column('t', 'body', 'algo', 'block')";
    let ((_, mut source), (_, mut peer), mut download) =
        (Db::with(setup), Db::with(setup), Download::new(""));
    for sql in [
        "INSERT INTO t VALUES (1, 'one', 'one'), (2, 'two', 'two')",
        "ALTER TABLE t ALTER body TYPE text USING upper(body)",
        "ALTER TABLE t ALTER id TYPE bigint USING id + 1",
    ] {
        download.copy(source.run(sql), &mut peer);
        assert_eq!(peer.rows("TABLE t ORDER BY 1"), source.rows("TABLE t ORDER BY 1"), "{sql}");
    }
}

#[test]
fn a_window_whose_policy_function_waited_behind_a_rewrite_is_refused() {
    let (db, mut owner) = private_notes();
    owner.run(
        "CREATE TABLE members AS SELECT 'alice' AS name; GRANT SELECT ON members TO alice; INSERT INTO notes VALUES ('a', 'alice');
         CREATE FUNCTION is_member(text) RETURNS boolean STABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 IN (TABLE members); END';
         ALTER POLICY own ON notes USING (is_member(owner))",
    );
    owner.run("BEGIN; ALTER TABLE members ALTER name TYPE varchar(9)");
    let mut alice = db.connect("alice");
    std::thread::scope(|scope| {
        scope.spawn(|| alice.fails(&Download::new("").sql(), "40001"));
        db.await_blocked(1);
        owner.run("COMMIT");
    });
    assert_eq!(Download::new("").changes(&mut alice).len(), 2);
}

#[test]
fn histories_follow_a_key_that_is_retyped_through_the_tables_type() {
    let (_, mut owner) = Db::with(
        "CREATE TYPE shape AS (id int, v text); CREATE TABLE t OF shape (PRIMARY KEY (id));
         SELECT cloudsync_init('t', 'cls', 1); INSERT INTO t VALUES (7, 'x')",
    );
    owner.run("ALTER TYPE shape ALTER ATTRIBUTE id TYPE text CASCADE").run("UPDATE t SET v = 'y'");
    assert_eq!(owner.clocks(0), ["7.v:3/1"]);
}

#[test]
fn a_table_dropped_behind_the_event_triggers_back_blocks_nothing() {
    let (db, mut owner) = notes();
    let create = "CREATE TABLE gone (id text PRIMARY KEY); SELECT cloudsync_init('gone')";
    owner.run(create).run("INSERT INTO gone VALUES ('g'); INSERT INTO notes VALUES ('a')");
    let triggers = |state| {
        format!(
            "ALTER EVENT TRIGGER cloudsync_after_drop {state}; ALTER EVENT TRIGGER cloudsync_after_ddl {state}"
        )
    };
    db.superuser().run(&triggers("DISABLE")).run("DROP TABLE gone").run(&triggers("ENABLE ALWAYS"));
    assert_eq!(owner.clocks(0), ["a.owner:1/1", "a.body:1/1"]);
    assert!(owner.warnings()[0].contains("\"gone\""));
    db.connect("alice").fails("SELECT cloudsync_cleanup('gone')", "42501");
    assert_eq!(owner.run("SELECT cloudsync_cleanup('gone')").run(create).clocks(0).len(), 2);
    assert!(owner.warnings().is_empty());
}
