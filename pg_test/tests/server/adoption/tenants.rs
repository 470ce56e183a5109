//! Taking over a tenant from sqlite-sync's extension.

use cloudsync_pg_test::fixtures::legacy::{legacy_tenant, tracked};
use cloudsync_pg_test::fixtures::{NOTES, NOTHING, vector, vector_change};
use cloudsync_pg_test::{Conn, Db, Download, Owned, payload_of};
use cloudsync_wire::{Value, key};

/// How far above the old counter adoption goes on.
const GAP: i64 = 100_000_000;

const REPORT: &str = "SELECT * FROM cloudsync_adopt()";

fn clocks_of(conn: &mut Conn, table: &str) -> Vec<String> {
    conn.rows(&format!("SELECT encode(pk, 'hex'), col_name, col_version, cl, db_version, seq FROM cloudsync_changes WHERE tbl = '{table}'"))
}

#[test]
fn the_recorded_tenant_serves_its_changes_and_goes_on_syncing() {
    let (recorded, (db, mut owner)) = (vector("legacy_tenant.json"), legacy_tenant(""));
    assert!(
        owner
            .fails("SELECT cloudsync_init('notes')", "55000")
            .hint()
            .unwrap()
            .contains("cloudsync_adopt")
    );
    owner.fails("SELECT cloudsync_adopt_finish()", "55000");
    assert_eq!(owner.run("BEGIN").rows(REPORT), ["notes|t|8|1|0|0|0|0", "tasks|t|8|0|0|0|0|0"]);
    assert_eq!(owner.changes().len(), 16);
    owner.run("COMMIT").fails(REPORT, "55000");

    let mut expected: Vec<_> =
        recorded["changes"].as_array().unwrap().iter().map(vector_change).collect();
    // Two changes had position (4, 0).
    expected[6].seq = 3;
    expected.sort();
    assert_eq!(db.owner().changes(), expected);
    assert_eq!(format!("{:016x}", owner.schema_hash()), recorded["header"]["schema_hash"]);
    assert_eq!(
        (hex::encode(owner.site()), owner.db_version()),
        (recorded["site_id"].as_str().unwrap().into(), 7 + GAP)
    );

    let (_, mut peer) = Db::with(
        "CREATE TABLE notes (id text PRIMARY KEY, title text, body text); CREATE TABLE tasks (list text, id text, label text, done int, PRIMARY KEY (list, id));
         SELECT cloudsync_init('notes'), cloudsync_init('tasks'), cloudsync_set_column('notes', 'body', 'algo', 'block')",
    );
    peer.apply(&hex::decode(recorded["payload"].as_str().unwrap()).unwrap());
    owner.run("UPDATE notes SET body = body || E'\\njam' WHERE id = 'n1'; INSERT INTO tasks VALUES ('home', 't2', 'dust', 0)");
    peer.run("UPDATE notes SET title = 'Food', body = E'eggs\\n' || body WHERE id = 'n1'; DELETE FROM tasks WHERE list = 'work'");
    Download { checkpoint: 7, ..Download::of(peer.site(), "") }.copy(&mut owner, &mut peer);
    Download::of(owner.site(), "").copy(&mut peer, &mut owner);
    assert_eq!(
        owner.rows("SELECT title, body FROM notes WHERE id = 'n1'"),
        ["Food|eggs\nmilk\nbread\ntea\njam"]
    );
    for query in ["TABLE notes ORDER BY 1", "TABLE tasks ORDER BY 1, 2"] {
        assert_eq!(owner.rows(query), peer.rows(query));
    }
    // A device that has only the first table still uses the older hash.
    owner.apply(&payload_of(
        &[Owned::text("notes", "n3", "title", "x", 1)],
        (-7306484972676809403i64).cast_unsigned(),
    ));
}

#[test]
fn positions_are_renumbered_only_where_they_must_be() {
    let entries = r"('\x010b0161', 'v', 0, 9, 5, 0), ('\x010b0162', 'v', 2, 9, 5, 1), ('\x010b0163', 'v', NULL, 9, -7, 0),
                    ('\x010b0164', 'v', 1, 9, 2000000000, 0), ('\x010b0165', 'v', 1, 9, 6, 0),
                    ('\x010b0166', 'v', 1, 10, 1073741823, 0), ('\x010b0167', 'v', 1, 10, 1073741823, 0)";
    let (_, mut owner) = legacy_tenant(&tracked(
        "t",
        "id text PRIMARY KEY, v text",
        "('a'), ('b'), ('c'), ('d'), ('e'), ('f'), ('g')",
        entries,
    ));
    assert_eq!(owner.rows(REPORT)[1], "t|t|7|5|0|0|0|0");
    let positions = "SELECT format('%s:%s@%s.%s', cloudsync_pk_decode(pk, 1), col_version, db_version, seq) FROM cloudsync_changes WHERE tbl = 't'";
    assert_eq!(
        owner.rows(positions),
        ["a:0@9.5", "e:1@9.6", "c:1@9.7", "b:2@9.8", "d:1@9.9", "f:1@10.0", "g:1@10.1"]
    );
}

#[test]
fn integer_keys_that_were_sent_as_text_get_one_history_under_the_devices_spelling() {
    let entries = r"('\x010907', 'a', 3, 8, 0, 1), ('\x010907', 'b', 1, 8, 1, 1), ('\x010b0137', 'a', 1, 9, 0, 0),
                    ('\x010b0138', 'a', 3, 9, 1, 0), ('\x010b0138', 'b', 1, 9, 2, 0),
                    ('\x010909', '__[RIP]__', 3, 8, 2, 1), ('\x010b0139', '__[RIP]__', 2, 9, 3, 0)";
    let (_, mut owner) = legacy_tenant(&tracked(
        "t",
        "id int PRIMARY KEY, a text, b text",
        "(7, 'x', 'y'), (8, 'x', 'y')",
        entries,
    ));
    assert_eq!(owner.rows(REPORT)[1], "t|t|7|0|0|3|1|0");
    // Clocks count on from the devices' own, and keep their positions.
    assert_eq!(
        clocks_of(&mut owner, "t"),
        [
            "010907|b|1|1|8|1",
            "010907|a|4|1|9|0",
            "010908|a|0|1|9|1",
            "010908|b|0|1|9|2",
            "010909|__[RIP]__|4|4|9|3",
        ]
    );
    owner.merge(&[Owned {
        key: key::encode(&[Value::Integer(8)]).unwrap(),
        ..Owned::text("t", "", "a", "newer", 1)
    }]);
    assert_eq!(owner.rows("SELECT a FROM t WHERE id = 8"), ["newer"]);
}

#[test]
fn entries_and_rows_that_disagree_are_reported_and_mended() {
    let entries = r"('\x010901', 'v', 1, 8, 0, 0), ('\x010902', '__[RIP]__', 2, 8, 1, 1), ('\x010902', 'v', 1, 8, 2, 0),
                    ('\x010905', 'v', 1, 8, 3, 0), ('\x010905', 'dropped', 1, 8, 4, 0), ('\x010b0178', 'v', 1, 8, 5, 0), ('\xff', 'v', 1, 8, 6, 0)";
    let filter = "INSERT INTO cloudsync_table_settings VALUES ('t', '*', 'filter', 'id <> 4'), ('t', 'dropped', 'algo', 'block');";
    let (_, mut owner) = legacy_tenant(
        &(tracked("t", "id int PRIMARY KEY, v text", "(2), (3), (4), (5)", entries) + filter),
    );
    // Row 1 was truncated away, row 2's delete was hidden by a policy, row 3 was never recorded.
    assert_eq!(owner.rows(REPORT)[1], "t|t|3|0|4|0|1|2");
    assert_eq!(
        clocks_of(&mut owner, "t"),
        [
            "010905|v|1|1|8|3",
            "010902|__[RIP]__|3|3|100000009|0",
            "010902|v|1|3|100000009|1",
            "010903|v|1|1|100000009|2"
        ]
    );
    assert_eq!(owner.run("UPDATE t SET v = 'x' WHERE id = 4").clocks(9 + GAP), NOTHING);
    assert_eq!(owner.run("INSERT INTO t VALUES (1)").clocks(9 + GAP), ["1.v:3/1"]);
}

#[test]
fn blocks_and_texts_that_disagree_end_as_the_column_reads() {
    let (_, mut owner) = legacy_tenant(
        r"INSERT INTO notes_cloudsync_blocks VALUES ('\x010b026e31', E'body\037a9', 'no entry');
          DELETE FROM notes_cloudsync_blocks WHERE col_value = 'second';
          INSERT INTO notes_cloudsync VALUES ('\x010b026e31', 'body', 1, 1, 20, 0)",
    );
    assert_eq!(owner.rows(REPORT)[0], "notes|t|9|1|0|0|0|1");
    assert_eq!(owner.clocks(7), ["n2.body#a0V:1/1", "n2.body#a1:2/1"]);
    assert!(owner.clocks(0).contains(&"n1.body:1/1".into()));
    let peer = "CREATE TABLE notes (id text PRIMARY KEY, title text, body text); SELECT cloudsync_init('notes'), cloudsync_set_column('notes', 'body', 'algo', 'block')";
    cloudsync_pg_test::fixtures::assert_downloads_whole(
        owner.run("DROP TABLE tasks"),
        peer,
        "TABLE notes ORDER BY 1",
    );
}

#[test]
fn the_counter_settings_and_staged_pieces_carry_over() {
    let (_, mut source) = Db::with(NOTES);
    source.run("SELECT cloudsync_set('payload_max_chunk_size', '1'); INSERT INTO notes VALUES ('n9', NULL, repeat('x', 400000)); ALTER TABLE notes RENAME body TO title");
    let chunks = Download::new("").drain(&mut source);
    let first = cloudsync_pg_test::changes_in(&chunks[1].payload).remove(0);
    let Value::Blob(piece) = first.borrow().value else { panic!() };
    let (_, mut owner) = legacy_tenant(&format!(
        "CREATE TABLE cloudsync_payload_fragments (value_id text, part_index bigint, part_count bigint, created_at bigint, fragment bytea);
         INSERT INTO cloudsync_payload_fragments VALUES ('{}', 0, 2, extract(epoch FROM now()), '\\x{}');
         INSERT INTO cloudsync_settings VALUES ('pre_alter_dbversion', '30'), ('payload_max_chunk_size', '300000');",
        &first.column[22..54],
        hex::encode(piece)
    ));
    owner.run(REPORT);
    assert_eq!(owner.rows("SELECT cloudsync_db_version(), cloudsync_get('payload_max_chunk_size'), cloudsync_get('check_dbversion')"), ["100000030|300000|7"]);
    assert_eq!(owner.apply(&chunks[2].payload), 1);
    assert_eq!(owner.rows("SELECT length(title) FROM notes WHERE id = 'n9'"), ["400000"]);
}

#[test]
fn finishing_removes_the_leftovers_and_nothing_else() {
    let long = "a_table_whose_name_is_so_long_that_its_suffix_gets_cut_off";
    let entry = |version| format!(r"('\x010b0161', 'v', 1, {version}, 0, 0)");
    let (db, mut owner) = legacy_tenant(&format!(
        "{} {} DROP TABLE gone; CREATE SCHEMA app; ALTER TABLE {long} SET SCHEMA app; ALTER TABLE {long}_cloudsync SET SCHEMA app;
         CREATE TABLE notes_about_cloudsync (pk bytea, db_version bigint); INSERT INTO notes_about_cloudsync VALUES ('', 999);
         CREATE FUNCTION cloudsync_after_insert_notes_fn() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
        tracked("gone", "id text PRIMARY KEY, v text", "('a')", &entry(50)),
        tracked(long, "id text PRIMARY KEY, v text", "('a')", &entry(8)),
    ));
    let mut superuser = db.superuser();
    superuser.run(
        "CREATE FUNCTION bump_app_schema_version() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO app_schema_version DEFAULT VALUES; END';
         CREATE EVENT TRIGGER app_schema_change ON ddl_command_end EXECUTE FUNCTION bump_app_schema_version()",
    );
    assert_eq!(
        owner.rows(REPORT)[..2],
        [format!("{long}|t|1|0|0|0|0|0"), "gone|f|0|0|0|0|0|0".into()]
    );
    assert_eq!(owner.db_version(), 50 + GAP);
    let before = owner.changes();
    superuser.run("SELECT cloudsync_adopt_finish(), cloudsync_adopt_finish()");
    assert_eq!(
        owner.rows(
            "SELECT tablename FROM pg_tables WHERE schemaname IN ('public', 'app') ORDER BY 1"
        ),
        [long, "notes", "notes_about_cloudsync", "tasks"]
    );
    assert_eq!(owner.rows("SELECT proname FROM pg_proc WHERE proname ~ '^bump_|_fn$' AND pronamespace = 'public'::regnamespace"), NOTHING);
    assert_eq!(owner.changes(), before);
}

#[test]
fn a_failed_adoption_leaves_nothing_behind() {
    let (db, mut owner) = legacy_tenant(
        "INSERT INTO cloudsync_table_settings VALUES ('tasks', '*', 'filter', 'absent > 0')",
    );
    owner.fails(REPORT, "42703");
    assert_eq!(
        (owner.site(), db.superuser().int("SELECT count(*) FROM cloudsync_private.tables")),
        ([0; 16], 0)
    );
    owner.run("DELETE FROM cloudsync_table_settings WHERE key = 'filter'").run(REPORT);
}

#[test]
fn the_documented_switch_keeps_uuid_defaults() {
    // Our extension stands in for the old one, whose function the default calls.
    let (db, mut owner) = legacy_tenant("");
    owner.run("ALTER TABLE notes ALTER id SET DEFAULT cloudsync_uuid()");
    db.superuser().run(&cloudsync_pg_test::fixtures::sql_examples("docs/adoption.md").concat());
    assert_eq!(
        owner.run("INSERT INTO notes (title, body) VALUES ('new', 'one line')").clocks(7).len(),
        2
    );
}

#[test]
fn a_superusers_adoption_runs_nobodys_code_with_its_rights() {
    let who = "CREATE FUNCTION who() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING '%', current_user; RETURN 0; END $$;
               CREATE DOMAIN checked AS text CHECK (who() = 0); CREATE TABLE stray_cloudsync (LIKE tasks_cloudsync);";
    for (more, table) in [
        ("CREATE INDEX ON stray_cloudsync ((seq + who()))", "stray_cloudsync"),
        (
            "INSERT INTO stray_cloudsync (pk, col_name, db_version, seq, site_id) VALUES ('', '', 3e9, 0, 0)",
            "stray_cloudsync",
        ),
        ("CREATE STATISTICS s ON (seq + who()) FROM tasks_cloudsync", "tasks_cloudsync"),
        ("ALTER TABLE tasks_cloudsync ADD CHECK (seq >= who())", "tasks_cloudsync"),
        ("CREATE TABLE child () INHERITS (cloudsync_site_id)", "cloudsync_site_id"),
        ("ALTER TABLE cloudsync_settings ALTER value TYPE checked", "cloudsync_settings"),
    ] {
        let mut superuser = legacy_tenant(&format!("{who} {more}")).0.superuser();
        assert!(superuser.fails(REPORT, "55000").message().contains(table), "{more}");
        assert_eq!(superuser.warnings(), NOTHING, "{more}");
    }

    let filter = "INSERT INTO cloudsync_table_settings VALUES ('tasks', '*', 'filter', $$ '{x}'::checked[] IS NOT NULL $$)";
    let mut superuser = legacy_tenant(&format!("{who} {filter}")).0.superuser();
    // Like sqlite-sync's own, this event trigger fails for an ordinary role.
    superuser.run(
        "CREATE FUNCTION bump() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM FROM pg_authid; END $$;
         CREATE EVENT TRIGGER bump ON ddl_command_end EXECUTE FUNCTION bump()",
    );
    let mut heard = superuser.run(REPORT).warnings();
    heard.dedup();
    assert_eq!(heard, ["owner"]);
}

#[test]
fn a_checkpoint_above_a_counter_that_fell_misses_nothing() {
    // The table with the newest changes, up to version 5,000, was cleaned up.
    let (_, mut owner) = legacy_tenant("");
    let mut device = Download { checkpoint: 5000, ..Download::new("") };
    owner.run(REPORT).run("INSERT INTO tasks VALUES ('home', 'new', 'dust', 0)");
    assert_eq!(device.changes(&mut owner).len(), 2);
}
