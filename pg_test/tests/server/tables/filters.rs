//! Row filters limit what local writes record.

use cloudsync_pg_test::fixtures::{NOTES, NOTHING, new_note, notes};
use cloudsync_pg_test::{Cluster, Conn, Db, Owned};

fn filtered_notes() -> (Db, Conn) {
    Db::with(&format!("{NOTES} SELECT cloudsync_set_filter('notes', $$ owner = 'in' $$)"))
}

fn values(conn: &mut Conn) -> Vec<String> {
    conn.rows("SELECT substr(encode(col_value, 'escape'), 3) FROM cloudsync_changes")
}

#[test]
fn a_row_that_enters_is_sent_whole_and_one_that_leaves_leaks_nothing() {
    let (_, mut owner) = filtered_notes();
    assert_eq!(
        owner.run("INSERT INTO notes VALUES ('a', 'out', 'first'), ('b', NULL, '')").clocks(0),
        NOTHING
    );
    assert_eq!(
        owner.run("UPDATE notes SET owner = 'in' WHERE id = 'a'").clocks(0),
        ["a.owner:1/1", "a.body:1/1"]
    );
    assert_eq!(values(owner.run("UPDATE notes SET owner = 'out'")), ["first"]);
    assert_eq!(values(owner.run("UPDATE notes SET body = 'secret'")), NOTHING);
    assert_eq!(owner.db_version(), 1);
    assert_eq!(
        owner.run("UPDATE notes SET owner = 'in' WHERE id = 'a'").clocks(1),
        ["a.owner:3/1", "a.body:3/1"]
    );
    assert_eq!(owner.run("DELETE FROM notes").clocks(0), ["a.RIP:2/2"]);
}

#[test]
fn a_row_replaced_outside_the_filter_leaks_nothing() {
    let (_, mut owner) = filtered_notes();
    owner.run("INSERT INTO notes VALUES ('a', 'in', 'first'); UPDATE notes SET owner = 'out'");
    assert_eq!(
        values(owner.run("DELETE FROM notes; INSERT INTO notes VALUES ('a', 'out', 'secret')")),
        NOTHING
    );
}

#[test]
fn incoming_changes_pass_regardless() {
    let (_, mut owner) = filtered_notes();
    owner.merge(&new_note("a", "out", "theirs"));
    assert_eq!(values(&mut owner), ["out", "theirs"]);
    assert_eq!(values(owner.run("UPDATE notes SET body = 'secret'")), ["out"]);
    owner.merge(&[Owned::text("notes", "a", "body", "again", 3)]);
    assert_eq!(values(&mut owner), ["out", "again"]);
}

#[test]
fn setting_and_clearing_keep_clocks_and_deletes() {
    let (_, mut owner) = notes();
    owner.run("INSERT INTO notes VALUES ('a', 'in', ''), ('b', 'out', ''), ('gone', 'in', ''); DELETE FROM notes WHERE id = 'gone'");
    let before = owner.run("UPDATE notes SET body = 'edited'").changes();
    assert_eq!(
        owner.run("SELECT cloudsync_set_filter('notes', $$ owner = 'in' $$)").changes(),
        before
    );
    owner.run("INSERT INTO notes VALUES ('c', 'out', ''); UPDATE notes SET body = 'unrecorded' WHERE id = 'b'");
    let mut sent = owner.run("SELECT cloudsync_clear_filter('notes')").clocks(2);
    sent.sort();
    assert_eq!(sent, ["b.body:5/1", "b.owner:1/1", "c.body:1/1", "c.owner:1/1"]);
    assert!(owner.clocks(0).contains(&"gone.RIP:2/2".into()));
}

#[test]
fn a_filter_follows_renames_and_guards_its_columns() {
    let (db, mut owner) = filtered_notes();
    owner.run("ALTER TABLE notes RENAME owner TO keeper");
    db.connect("alice").run(
        "SET search_path = ''; INSERT INTO public.notes VALUES ('a', 'in', ''), ('b', 'out', '')",
    );
    assert_eq!(owner.clocks(0), ["a.keeper:1/1", "a.body:1/1"]);
    for drop in [
        "ALTER TABLE notes DROP keeper",
        "ALTER TABLE notes DROP keeper CASCADE",
        "DROP TRIGGER cloudsync_filter ON notes",
    ] {
        owner.fails(drop, "2BP01");
    }
    owner.run("SELECT cloudsync_cleanup('notes'); ALTER TABLE notes DROP keeper");
}

#[test]
fn a_bad_filter_is_refused() {
    let (_, mut owner) = filtered_notes();
    for (filter, sqlstate) in [
        ("NULL", "22023"),
        ("'absent = 1'", "42703"),
        ("'owner'", "42804"),
        ("'owner IN (SELECT ''x'')'", "0A000"),
        ("'true, true'", "22023"),
        ("'*'", "22023"),
        ("'true FROM notes'", "22023"),
        ("'true); DROP TABLE notes; --'", "42601"),
    ] {
        owner.fails(&format!("SELECT cloudsync_set_filter('notes', {filter})"), sqlstate);
    }
    owner.fails("SELECT cloudsync_set_filter('absent', 'true')", "55000");
    assert_eq!(owner.run("INSERT INTO notes VALUES ('a', 'out', '')").clocks(0), NOTHING);
}

#[test]
fn the_blocks_of_a_row_that_went_unrecorded_do_not_pass_to_the_next_with_its_key() {
    let (_, mut owner) = filtered_notes();
    owner.run("SELECT cloudsync_set_column('notes', 'body', 'algo', 'block')");
    owner.run("INSERT INTO notes VALUES ('a', 'in', 'secret'), ('b', 'in', 'secret'); UPDATE notes SET owner = 'out'; DELETE FROM notes");
    owner.run("INSERT INTO notes VALUES ('a', 'out', 'mine')").merge(&[Owned::text(
        "notes",
        "b",
        "body\x1fa1",
        "theirs",
        1,
    )]);
    assert_eq!(
        (values(&mut owner), owner.rows("SELECT body FROM notes")),
        (vec!["theirs".into()], vec!["mine".into(), "theirs".into()])
    );
    let since = owner.db_version();
    assert_eq!(
        owner.run("UPDATE notes SET owner = 'in' WHERE id = 'a'").clocks(since),
        ["a.owner:3/1", "a.body#a0:3/1"]
    );
}

#[test]
fn a_filters_error_crosses_nested_calls_whole() {
    let (_, mut owner) = filtered_notes();
    owner.run(
        "CREATE TABLE t (id int PRIMARY KEY); SELECT cloudsync_init('t', 'cls', 1), cloudsync_set_filter('t', '1 / id > 0');
         CREATE FUNCTION nested() RETURNS boolean LANGUAGE sql AS 'INSERT INTO public.t VALUES (0) RETURNING true';
         SELECT cloudsync_set_filter('notes', 'nested()')",
    );
    assert_eq!(owner.fails("INSERT INTO notes VALUES ('a')", "22012").routine(), Some("int4div"));
}

#[test]
fn a_row_that_an_upload_moves_into_the_filter_is_sent_whole() {
    let (_, mut owner) = filtered_notes();
    owner.run(
        "INSERT INTO notes VALUES ('a', 'in', 'old'); UPDATE notes SET owner = 'out', body = 'new'",
    );
    owner.merge(&[Owned::text("notes", "a", "owner", "in", 3)]);
    assert_eq!(owner.clocks(1), ["a.owner:3/1", "a.body:3/1"]);
}

#[test]
fn a_long_backfill_reports_its_progress() {
    let (db, mut owner) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY); SELECT cloudsync_init('t'), cloudsync_set_filter('t', 'false');
         INSERT INTO t SELECT generate_series(1, 5000)",
    );
    let slow = "SELECT cloudsync_set_filter('t', $$ id <> '1' OR pg_sleep(5) IS NOT NULL $$)";
    let output =
        Cluster::shared().tool("psql").args(["-X", "-c", slow, &db.name]).output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stderr),
        "NOTICE:  recording the rows of \"t\": 4096 so far\n"
    );
    assert_eq!(owner.clocks(0).len(), 5000);
}

#[test]
fn a_qualified_name_in_a_filter_keeps_its_meaning() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY, tags text[]); CREATE FUNCTION cardinality(text[]) RETURNS int RETURN 0;
         SELECT cloudsync_init('t'), cloudsync_set_filter('t', 'pg_catalog.cardinality(tags) > 0')",
    );
    assert_eq!(
        owner.run("INSERT INTO t VALUES ('a', '{x}'), ('b', '{}')").clocks(0),
        ["a.tags:1/1"]
    );
}

#[test]
fn a_filter_on_the_current_user_gets_a_warning() {
    let (_, mut owner) = cloudsync_pg_test::fixtures::notes();
    for (filter, warnings) in [
        ("owner = 'current_user'", 0),
        ("owner = session_user", 0),
        ("lower(owner) = lower(user)", 1),
    ] {
        assert_eq!(
            owner
                .run(&format!("SELECT cloudsync_set_filter('notes', $$ {filter} $$)"))
                .warnings()
                .len(),
            warnings
        );
    }
}
