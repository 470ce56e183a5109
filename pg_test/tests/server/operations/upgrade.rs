//! Each earlier version, with data in it, updates to what a fresh install is, and what each has
//! stored still opens.

use std::fs;
use std::path::Path;

use cloudsync_pg_test::fixtures::everything::{assert_carries_on, fill_with_everything};
use cloudsync_pg_test::fixtures::scopes::assert_serves_visible_rows;
use cloudsync_pg_test::fixtures::teams::{notice_in, summary};
use cloudsync_pg_test::fixtures::with_zone_minutes_in_hex;
use cloudsync_pg_test::{Cluster, Conn, Db, Download, OTHER_SITE, Owned, project_file};

fn definitions(conn: &mut Conn) -> Vec<String> {
    conn.rows(
        "SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name),
             (SELECT pg_get_functiondef(oid) FROM pg_proc WHERE oid = objid AND prokind = 'f'),
             (SELECT array_agg((attname, atttypid::regtype, attnotnull) ORDER BY attnum) FROM pg_attribute WHERE attrelid = objid AND attnum > 0),
             (SELECT array_agg(pg_get_indexdef(indexrelid) ORDER BY indkey) FROM pg_index WHERE indrelid = objid),
             (SELECT (relacl, relrowsecurity, pg_get_viewdef(oid)) FROM pg_class WHERE oid = objid)
         FROM pg_depend WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'cloudsync')
         ORDER BY 1",
    )
}

/// Those that a dump has kept from its own version, with its one time as that is sent now.
fn expected_changes(conn: &mut Conn) -> Vec<String> {
    let rows = conn.rows("TABLE expected ORDER BY db_version, seq");
    rows.iter().map(|row| with_zone_minutes_in_hex(row, "2026-03-01 08:00:00+00")).collect()
}

/// Lets CREATE EXTENSION install an earlier version. Another test may be reading the same file.
fn install_script(script: &Path) {
    let target = Cluster::extension_dir().join(script.file_name().unwrap());
    let partial = target.with_extension(format!("{:?}", std::thread::current().id()));
    // PostgreSQL looks each symbol up, and the library no longer has this one.
    let text = fs::read_to_string(script).unwrap();
    fs::write(&partial, text.replace("'cloudsync_list_scopes'", "'cloudsync_list_tables'"))
        .unwrap();
    fs::rename(partial, target).unwrap();
}

#[test]
fn every_earlier_version_updates_with_its_changes_intact() {
    let fresh = definitions(&mut Cluster::shared().database().superuser());
    let releases: Vec<_> = fs::read_dir(project_file("pg_test/releases"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    assert!(!releases.is_empty());
    for script in releases {
        let name = script.file_name().unwrap().to_str().unwrap();
        let version = name.trim_start_matches("cloudsync--").trim_end_matches(".sql");
        install_script(&script);
        let db = Cluster::shared().bare_database("");
        let (mut superuser, mut owner) = (db.superuser(), db.owner());
        superuser.run(&format!("CREATE EXTENSION cloudsync VERSION '{version}'"));
        assert_ne!(definitions(&mut superuser), fresh);
        load(&project_file(&format!("pg_test/dumps/{version}.sql")), &db);

        // Until the update, writes are recorded and the other calls say what to run.
        owner.run("INSERT INTO notes (id, owner) VALUES ('meanwhile', cloudsync_uuid())");
        for call in
            ["TABLE cloudsync_changes", &Download::new("").sql(), "SELECT cloudsync_status()"]
        {
            let error = owner.fails(call, "55000");
            assert!(error.hint().unwrap().contains("ALTER EXTENSION cloudsync UPDATE"), "{call}");
        }

        let file_of_log = "pg_relation_filenode('cloudsync_private.log')";
        let file_before = superuser.int(file_of_log);
        superuser.run("ALTER EXTENSION cloudsync UPDATE");
        assert_eq!(definitions(&mut superuser), fresh, "from {version}");
        assert_eq!(superuser.int(file_of_log), file_before, "the log is not rewritten");
        let expected = expected_changes(&mut owner);
        let changes = owner.rows("TABLE cloudsync_changes");
        assert!(changes.starts_with(&expected), "from {version}");
        assert_eq!(changes.len(), expected.len() + 3, "the new row's columns");
        let old_upload: Vec<u8> = owner.one("SELECT old_upload FROM kept");
        assert_carries_on(&mut owner, &old_upload);
    }
}

#[test]
fn a_view_on_a_function_that_gains_columns_stops_the_update_and_one_on_a_view_does_not() {
    install_script(&project_file("pg_test/releases/cloudsync--0.2.0.sql"));
    let db = Cluster::shared().bare_database("");
    let mut superuser = db.superuser();
    superuser.run("CREATE EXTENSION cloudsync VERSION '0.2.0'");
    let mut owner = db.owner();
    owner.run(
        "CREATE VIEW health AS SELECT settled_version FROM cloudsync_status();
         CREATE VIEW synced AS SELECT table_name, row_security FROM cloudsync_tables",
    );
    let error = superuser.fails("ALTER EXTENSION cloudsync UPDATE", "2BP01");
    assert!(error.detail().unwrap().contains("health"), "{error:?}");
    superuser.run("DROP VIEW health; ALTER EXTENSION cloudsync UPDATE");
    owner.run(cloudsync_pg_test::fixtures::NOTES);
    assert_eq!(owner.rows("TABLE synced"), ["notes|f"]);
    assert_eq!(owner.rows("SELECT scopes FROM cloudsync_tables"), ["{}"]);
    assert_eq!(
        cloudsync_pg_test::fixtures::scopes::restored(&db).owner().rows("TABLE synced"),
        ["notes|f"]
    );
}

#[test]
fn a_function_that_is_made_anew_keeps_its_privileges_also_in_a_dump() {
    install_script(&project_file("pg_test/releases/cloudsync--0.2.0.sql"));
    let db = Cluster::shared().bare_database("");
    db.superuser().run(
        "CREATE EXTENSION cloudsync VERSION '0.2.0';
         REVOKE ALL ON FUNCTION cloudsync_payload_chunks FROM PUBLIC;
         GRANT EXECUTE ON FUNCTION cloudsync_payload_chunks TO alice;
         ALTER EXTENSION cloudsync UPDATE",
    );
    let may_call =
        "SELECT has_function_privilege(role, 'cloudsync_payload_chunks'::regproc, 'EXECUTE')
                    FROM unnest('{alice, bob}'::name[]) role";
    for db in [&db, &cloudsync_pg_test::fixtures::scopes::restored(&db)] {
        assert_eq!(db.owner().rows(may_call), ["t", "f"]);
    }
}

#[test]
fn the_last_hash_of_0_2_0_is_served_after_a_migration_and_its_earlier_ones_say_why_not() {
    let db = restore(&project_file("pg_test/dumps/0.2.0.sql"));
    let mut owner = db.owner();
    let hash = owner.schema_hash().cast_signed();
    let before = Download::new("").drain(&mut owner);
    owner.run("SELECT cloudsync_set('notices', 'on'); ALTER TABLE notes RENAME TO memos; ALTER TABLE memos RENAME owner TO author");
    assert!(Download::new(&format!("schema_hash => {hash}")).drain(&mut owner) == before);
    let earlier = owner.int("SELECT hash FROM cloudsync_schemas WHERE NOT can_be_served LIMIT 1");
    let call = Download::new(&format!("schema_hash => {earlier}")).sql();
    cloudsync_pg_test::fixtures::assert_fails(&mut owner, &call, "55000", "before release 0.3.0");
}

/// Dumps what this version stores, beside the changes that it reads from that.
fn write_dump(file: &Path) {
    let (db, mut owner) = Db::with("");
    owner.run("CREATE TABLE churned (id text PRIMARY KEY); SELECT cloudsync_init('churned'); INSERT INTO churned VALUES ('gone')");
    owner.run("DELETE FROM churned").run("SELECT cloudsync_prune('0')");
    let old_upload = hex::encode(fill_with_everything(&mut owner, 20));
    let uuid = "0190A1B2-C3D4-7E5F-8A9B-0C1D2E3F4A5B";
    owner.run(
        "CREATE TABLE tags (id uuid PRIMARY KEY, v text); SELECT cloudsync_init('tags', 'gos')",
    );
    owner.merge(&[Owned::text("tags", uuid, "v", "spelled in capitals", 1)]);
    owner.run("INSERT INTO notes VALUES (repeat('long', 70)); INSERT INTO parts VALUES (-20, 'outside the filter')");
    owner.run(
        "CREATE TABLE scoped (id int PRIMARY KEY, who text, team numeric, at timestamptz, secret text);
         SELECT cloudsync_init('scoped', 'cls', 1), cloudsync_set_column('scoped', 'secret', 'sync', 'off'),
             cloudsync_set_column('scoped', 'team', 'class', 'text'),
             cloudsync_set_scope('scoped', 'who'), cloudsync_set_scope('scoped', 'team');
         INSERT INTO scoped SELECT n, CASE n WHEN 1 THEN 'alice' END, n FROM generate_series(1, 30) n;
         ALTER TABLE scoped ENABLE ROW LEVEL SECURITY; GRANT SELECT ON scoped TO alice;
         CREATE POLICY own ON scoped USING (who = current_user OR team = 2)",
    );
    owner.merge(&[Owned::text("scoped", "1", "at", "2026-03-01T08:00:00Z", 3)]);
    owner.run(
        "CREATE TABLE strict (id text PRIMARY KEY, a text CHECK (a <> 'no'), b text);
         SELECT cloudsync_init('strict'), cloudsync_set('notices', 'on')",
    );
    owner.run(
        "CREATE TABLE crew (team text, who text); CREATE TABLE tracked (id text PRIMARY KEY, team text);
         ALTER TABLE tracked ENABLE ROW LEVEL SECURITY; GRANT SELECT ON crew, tracked TO alice;
         CREATE POLICY own ON tracked USING (team IN (SELECT team FROM crew WHERE who = current_user));
         SELECT cloudsync_init('tracked'), cloudsync_set_scope('tracked', 'team', 'crew'),
             cloudsync_set_membership('crew', 'team', 'crew', 'who = current_user');
         INSERT INTO tracked VALUES ('gone', 'a'), ('moved', 'a'), ('secret', 'b');
         DELETE FROM tracked WHERE id <> 'moved'; UPDATE tracked SET team = 'b';
         INSERT INTO crew VALUES ('a', 'alice'), ('c', 'alice'); DELETE FROM crew WHERE team = 'c'",
    );
    // Her record has an answer, and a loss that she has yet to download.
    let (mut download, mut alice) = (Download::new(""), db.connect("alice"));
    owner.run("INSERT INTO crew VALUES ('d', 'alice')");
    download.drain(&mut alice);
    owner.run("DELETE FROM crew WHERE team = 'd'");
    download.call(&mut alice);
    let column = |key, column, value| Owned::text("strict", key, column, value, 1);
    owner.merge(&[
        column("refused", "a", "no"),
        column("refused", "b", "x"),
        column("waits", "a", "yes"),
    ]);
    let hash = owner.schema_hash();
    owner.run(&format!(
        "CREATE TABLE expected AS TABLE cloudsync_changes;
         CREATE TABLE kept AS SELECT '\\x{old_upload}'::bytea AS old_upload, '{hash}' AS schema_hash"
    ));
    let dump = Cluster::shared().run_tool("pg_dump", &[&db.name]);
    let is_kept =
        |line: &&str| !(line.is_empty() || line.starts_with("--") || line.contains("restrict "));
    fs::write(file, dump.lines().filter(is_kept).flat_map(|line| [line, "\n"]).collect::<String>())
        .unwrap();
}

fn restore(dump: &Path) -> Db {
    let db = Cluster::shared().bare_database("");
    load(dump, &db);
    db
}

fn load(dump: &Path, db: &Db) {
    let mut psql = Cluster::shared().tool("psql");
    psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", &db.name]).stdin(fs::File::open(dump).unwrap());
    let output = psql.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn the_tombstones_of_0_2_0_reach_every_reader_that_cannot_be_rechecked() {
    let db = restore(&project_file("pg_test/dumps/0.2.0.sql"));
    db.owner().run(
        "ALTER TABLE parts ENABLE ROW LEVEL SECURITY; GRANT SELECT ON parts TO alice;
         CREATE POLICY own ON parts USING (v = current_user);
         INSERT INTO parts SELECT generate_series(100, 500), 'bob'; DELETE FROM parts",
    );
    let mut changes = Download::new("").changes(&mut db.connect("alice"));
    changes.retain(|change| change.table == "parts");
    assert_eq!(summary(&changes), ["-Integer(10)", "-Integer(20)"]);
}

#[test]
fn what_each_version_has_stored_opens_whole() {
    let folder = project_file("pg_test/dumps");
    let own = folder.join(concat!(env!("CARGO_PKG_VERSION"), ".sql"));
    if !own.exists() {
        write_dump(&own);
        panic!("this version had no dump. Commit {own:?}, if it was made on the oldest PostgreSQL");
    }
    for dump in fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()) {
        let db = restore(&dump);
        let mut owner = db.owner();
        let expected = expected_changes(&mut owner);
        assert!(
            expected.len() > 20 && owner.rows("TABLE cloudsync_changes") == expected,
            "{dump:?}"
        );
        assert_eq!([owner.schema_hash().to_string()], *owner.rows("SELECT schema_hash FROM kept"));
        if owner.one("SELECT to_regclass('scoped') IS NOT NULL") {
            // The rows are found only if their values still have the hashes that were stored.
            assert_eq!(assert_serves_visible_rows(&mut db.connect("alice"), "scoped"), 2);
        }
        if owner.one("SELECT to_regclass('strict') IS NOT NULL") {
            let changes = Download::of(OTHER_SITE, "").changes(&mut owner);
            let kinds: Vec<_> = changes.iter().filter_map(notice_in).map(|it| it.0).collect();
            assert_eq!(kinds[0], "refusal");
            owner.merge(&[Owned { seq: 9, ..Owned::text("strict", "waits", "b", "rest", 1) }]);
            assert_eq!(owner.rows("TABLE strict"), ["waits|yes|rest"]);
        }
        if owner.one("SELECT to_regclass('tracked') IS NOT NULL") {
            let mut changes = db.connect("alice").changes();
            changes.retain(|it| it.table == "tracked");
            assert_eq!(summary(&changes), ["-gone"], "{dump:?}");
        }
        if db.superuser().int("SELECT count(*) FROM cloudsync_private.batches") > 0 {
            let heard = summary(&Download::new("").changes(&mut db.connect("alice")));
            assert!(heard.contains(&"withdrawals d".into()), "{dump:?}: {heard:?}");
        }
        let old_upload: Vec<u8> = owner.one("SELECT old_upload FROM kept");
        assert_carries_on(&mut owner, &old_upload);
    }
}
