//! Each earlier version, with data in it, updates to what a fresh install is, and what each has
//! stored still opens.

use std::fs;
use std::path::Path;

use cloudsync_pg_test::{Cluster, Conn, Db, Download, OTHER_SITE, Owned, project_file};

use crate::recovery::{assert_carries_on, fill_with_everything, fingerprint};
use crate::scope_fixtures::assert_serves_visible_rows;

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

/// Lets CREATE EXTENSION install an earlier version. Another test may be reading the same file.
fn install_script(script: &Path) {
    let target = Cluster::extension_dir().join(script.file_name().unwrap());
    let partial = target.with_extension(format!("{:?}", std::thread::current().id()));
    fs::copy(script, &partial).unwrap();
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
        assert_ne!(
            definitions(superuser.run(&format!("CREATE EXTENSION cloudsync VERSION '{version}'"))),
            fresh
        );
        let old_upload = fill_with_everything(&mut owner, 2000);
        let before = fingerprint(&mut owner);
        let file_of_log = "pg_relation_filenode('cloudsync_private.log')";
        let file_before = superuser.int(file_of_log);

        assert_eq!(
            definitions(superuser.run("ALTER EXTENSION cloudsync UPDATE")),
            fresh,
            "from {version}"
        );
        assert!(fingerprint(&mut owner) == before, "from {version}");
        assert_eq!(superuser.int(file_of_log), file_before, "the log is not rewritten");
        assert_carries_on(&mut owner, &old_upload);
    }
}

#[test]
fn a_view_on_a_function_that_gains_columns_survives_the_update() {
    install_script(&project_file("pg_test/releases/cloudsync--0.2.0.sql"));
    let db = Cluster::shared().bare_database("");
    let mut superuser = db.superuser();
    superuser.run(
        "CREATE EXTENSION cloudsync VERSION '0.2.0';
         CREATE VIEW health AS SELECT settled_version FROM cloudsync_status();
         ALTER EXTENSION cloudsync UPDATE",
    );
    assert_eq!(superuser.rows("TABLE health"), ["0"]);
    assert_eq!(superuser.rows("SELECT replicated_by FROM cloudsync_status()"), ["{}"]);

    let dump = Cluster::shared().run_tool("pg_dump", &["--schema-only", &db.name]);
    let statements: Vec<_> = dump.lines().filter(|line| !line.contains("restrict ")).collect();
    let mut restored = Cluster::shared().bare_database("").superuser();
    assert_eq!(restored.run(&statements.join("\n")).rows("TABLE public.health"), ["0"]);
}

#[test]
fn views_on_the_report_and_the_list_of_tables_survive_the_update() {
    install_script(&project_file("pg_test/releases/cloudsync--0.2.0.sql"));
    let db = Cluster::shared().bare_database("");
    let mut superuser = db.superuser();
    superuser.run("CREATE EXTENSION cloudsync VERSION '0.2.0'");
    let mut owner = db.owner();
    owner.run(crate::fixtures::NOTES).run(
        "CREATE VIEW costs AS SELECT table_name, error FROM cloudsync_policy_report();
         CREATE VIEW synced AS SELECT table_name, row_security FROM cloudsync_tables",
    );
    let both = "SELECT * FROM costs JOIN synced USING (table_name)";
    assert_eq!(owner.rows(both), ["notes|NULL|f"]);

    superuser.run("ALTER EXTENSION cloudsync UPDATE");
    assert_eq!(owner.rows(both), ["notes|NULL|f"]);
    assert_eq!(owner.rows("SELECT confined FROM cloudsync_policy_report()"), ["f"]);
    assert_eq!(owner.rows("SELECT scopes FROM cloudsync_tables"), ["{}"]);
    assert_eq!(crate::scope_fixtures::restored(&db).owner().rows(both), ["notes|NULL|f"]);
}

/// Dumps what this version stores, beside the changes that it reads from that.
fn write_dump(file: &Path) {
    let (db, mut owner) = Db::with("");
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

#[test]
fn what_each_version_has_stored_opens_whole() {
    let (cluster, folder) = (Cluster::shared(), project_file("pg_test/dumps"));
    let own = folder.join(concat!(env!("CARGO_PKG_VERSION"), ".sql"));
    if !own.exists() {
        write_dump(&own);
        panic!("this version had no dump. Commit {own:?}, if it was made on the oldest PostgreSQL");
    }
    for dump in fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()) {
        let db = cluster.bare_database("");
        let mut psql = cluster.tool("psql");
        psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", &db.name]).stdin(fs::File::open(&dump).unwrap());
        let output = psql.output().unwrap();
        assert!(output.status.success(), "{output:?}");

        let mut owner = db.owner();
        let expected = owner.rows("TABLE expected ORDER BY db_version, seq");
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
            assert_eq!(changes.iter().filter(|it| it.table == "cloudsync_notices").count(), 1);
            owner.merge(&[Owned { seq: 9, ..Owned::text("strict", "waits", "b", "rest", 1) }]);
            assert_eq!(owner.rows("TABLE strict"), ["waits|yes|rest"]);
        }
        let old_upload: Vec<u8> = owner.one("SELECT old_upload FROM kept");
        assert_carries_on(&mut owner, &old_upload);
    }
}
