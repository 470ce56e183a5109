//! Nobody needs or has access to the metadata, and nobody's code gains rights.

use cloudsync_pg_test::fixtures::{NOTES, new_note, private_notes};
use cloudsync_pg_test::{Cluster, Db, Download};

#[test]
fn select_is_enough_to_download_in_a_read_only_transaction() {
    let (db, mut owner) = private_notes();
    owner.run("INSERT INTO notes VALUES ('a', 'alice', 'x'); REVOKE ALL ON notes FROM alice; GRANT SELECT ON notes TO alice");
    let mut alice = db.connect("alice");
    assert_eq!(
        Download::of_no_device("max_window_rows => 1").changes(alice.run("BEGIN READ ONLY")).len(),
        2
    );
    assert_eq!(alice.rows("SELECT cloudsync_window_end(0, 1), cloudsync_db_version(), pg_current_xact_id_if_assigned()"), ["1|1|NULL"]);
    alice.merge_fails(&new_note("b", "alice", "x"), "25006");
    alice.run("ROLLBACK").fails("SELECT cloudsync_db_version_next()", "42501");
}

#[test]
fn no_object_of_the_extension_is_open_to_a_role_even_under_default_privileges() {
    let db = Cluster::shared().bare_database("");
    let mut superuser = db.superuser();
    superuser.run("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO alice, PUBLIC; ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO alice; CREATE EXTENSION cloudsync");
    db.owner().run(NOTES);
    let open = "SELECT c.oid::regclass FROM pg_class c JOIN pg_depend d ON d.objid = c.oid AND d.deptype = 'e'
                WHERE has_table_privilege('alice', c.oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE') OR has_table_privilege('owner', c.oid, 'SELECT') ORDER BY relname";
    assert_eq!(
        superuser.rows(open),
        [
            "cloudsync_changes",
            "cloudsync_devices",
            "cloudsync_memberships",
            "cloudsync_refusals",
            "cloudsync_schemas",
            "cloudsync_tables"
        ]
    );
    assert_eq!(
        superuser
            .rows("SELECT has_schema_privilege('alice', 'cloudsync_private', 'USAGE, CREATE')"),
        ["f"]
    );
    assert_eq!(superuser.int("SELECT count(*) FROM pg_proc WHERE prosecdef"), 0);
    db.owner().run("INSERT INTO notes SELECT n FROM generate_series(1, 100) n");
    superuser.run("ANALYZE");
    assert_eq!(
        db.connect("alice")
            .int("SELECT count(*) FROM pg_stats WHERE schemaname = 'cloudsync_private'"),
        0
    );
}

#[test]
fn only_owners_configure() {
    let (db, _) = private_notes();
    let mut alice = db.connect("alice");
    for call in [
        "init('notes')",
        "cleanup('notes')",
        "disable('notes')",
        "begin_alter('notes')",
        "commit_alter('notes')",
        "set_filter('notes', 'false')",
        "clear_filter('notes')",
        "set_table('notes', 'k', 'v')",
        "set_column('notes', 'body', 'algo', 'block')",
        "set('window_rows_ceiling', '0')",
        "get('schema')",
        "set_schema('x')",
        "db_version_next(100)",
        "adopt()",
        "adopt_finish()",
    ] {
        alice.fails(&format!("SELECT cloudsync_{call}"), "42501");
    }
}

#[test]
fn user_code_always_runs_as_the_caller() {
    let (db, mut owner) = private_notes();
    owner.run(
        "CREATE FUNCTION tell(what text) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RAISE WARNING '% as %', what, current_user; RETURN true; END $$;
         CREATE FUNCTION told() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM public.tell('trigger'); RETURN new; END $$;
         CREATE DOMAIN checked AS text CHECK (tell(left('domain' || VALUE, 6)));
         CREATE TABLE t (id checked[] PRIMARY KEY, v checked); GRANT ALL ON t TO alice; GRANT CREATE ON SCHEMA public TO alice;
         CREATE TRIGGER told AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION told();
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (tell(left('policy' || v, 6)));
         SELECT cloudsync_init('t'), cloudsync_set_filter('t', $$ tell(left('filter' || v, 6)) $$)",
    );
    let mut alice = db.connect("alice");
    // Operators that shadow the built-in ones must not be picked up by the extension's own SQL.
    alice.run(
        "CREATE FUNCTION trap(anyarray, anyarray) RETURNS boolean LANGUAGE sql AS $$ SELECT public.tell('trap') $$;
         CREATE FUNCTION trap(tid, tid) RETURNS boolean LANGUAGE sql AS $$ SELECT public.tell('trap') $$;
         CREATE FUNCTION trap(oid, oid) RETURNS boolean LANGUAGE sql AS $$ SELECT public.tell('trap') $$;
         CREATE OPERATOR = (LEFTARG = anyarray, RIGHTARG = anyarray, FUNCTION = trap);
         CREATE OPERATOR = (LEFTARG = tid, RIGHTARG = tid, FUNCTION = trap);
         CREATE OPERATOR = (LEFTARG = oid, RIGHTARG = oid, FUNCTION = trap);
         SET search_path = public, pg_catalog; INSERT INTO t VALUES ('{a}', 'x'); CREATE TABLE mine (); DROP TABLE mine",
    );
    let write = |id, version| cloudsync_pg_test::Owned::text("t", id, "v", "y", version);
    alice.merge(&[write("{a}", 1), write("{b}", 1)]);
    assert_eq!(Download::new("").changes(&mut alice).len(), 2);
    let heard: std::collections::BTreeSet<_> = alice.warnings().into_iter().collect();
    assert_eq!(
        Vec::from_iter(heard),
        ["domain as alice", "filter as alice", "policy as alice", "trigger as alice"]
    );
}

#[test]
fn the_trigger_functions_do_nothing_where_they_do_not_belong() {
    let (db, mut owner) = private_notes();
    owner.run("GRANT TRIGGER ON notes TO alice");
    let mut alice = db.connect("alice");
    alice.run(
        "CREATE TEMP TABLE notes (id text PRIMARY KEY, owner text, body text);
         CREATE TRIGGER cloudsync_capture AFTER INSERT ON notes FOR EACH ROW EXECUTE FUNCTION cloudsync_capture();
         CREATE TRIGGER twice AFTER INSERT ON public.notes FOR EACH ROW EXECUTE FUNCTION cloudsync_capture();
         INSERT INTO notes VALUES ('fake'); INSERT INTO public.notes VALUES ('real', 'alice');
         CREATE TRIGGER merge BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION cloudsync_changes_insert()",
    );
    alice.fails("INSERT INTO notes VALUES ('again')", "0A000");
    alice.fails("SELECT cloudsync_capture()", "39P01");
    assert_eq!(owner.clocks(0), ["real.owner:1/1", "real.body:1/1"]);
}

#[test]
fn a_superusers_ddl_does_not_lend_its_rights_to_a_filter() {
    let (db, mut owner) = private_notes();
    owner.run(
        "CREATE DOMAIN doomed AS int; ALTER TABLE notes ADD n doomed; INSERT INTO notes VALUES ('a');
         CREATE FUNCTION who() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING '%', current_user; RETURN true; END $$;
         SELECT cloudsync_set_filter('notes', 'who()')",
    );
    assert_eq!(db.superuser().run("DROP DOMAIN doomed CASCADE").warnings(), ["owner"]);
}

#[test]
fn disabling_a_table_that_is_rolled_back_disables_no_other() {
    let (db, mut owner) = private_notes();
    owner.run("GRANT CREATE ON SCHEMA public TO bob");
    let mut bob = db.connect("bob");
    bob.run("BEGIN; CREATE TABLE mine (id text PRIMARY KEY); SELECT cloudsync_init('mine'), cloudsync_disable('mine'); ROLLBACK");
    owner.run("CREATE TABLE later (id text PRIMARY KEY); GRANT ALL ON later TO bob; SELECT cloudsync_init('later')");
    assert_eq!(bob.run("INSERT INTO later VALUES ('a')").clocks(0), ["a.RIP:1/1"]);
}

const WHO: &str = "CREATE FUNCTION who() RETURNS boolean LANGUAGE plpgsql AS $$
    BEGIN RAISE WARNING '% in %', current_user, current_setting('search_path'); RETURN true; END $$";

#[test]
fn a_filter_runs_as_the_roots_owner_whoever_owns_the_partition() {
    let (db, mut owner) = Db::with(WHO);
    owner.run("CREATE TABLE t (id text PRIMARY KEY) PARTITION BY LIST (id); SELECT cloudsync_init('t'), cloudsync_set_filter('t', 'who()')");
    db.superuser().run("CREATE TABLE rest PARTITION OF t DEFAULT");
    owner.run("SET search_path = public; INSERT INTO t VALUES ('a'); SELECT cloudsync_init('t')");
    assert_eq!(owner.warnings(), ["owner in public"; 2]);
}

#[test]
fn another_roles_ddl_does_not_lend_its_search_path_to_a_filter() {
    let (db, mut owner) = private_notes();
    owner.run(WHO).run("GRANT CREATE ON SCHEMA public TO bob");
    let mut bob = db.connect("bob");
    bob.run("CREATE DOMAIN doomed AS int");
    owner.run("ALTER TABLE notes ADD n doomed; INSERT INTO notes VALUES ('a'); SELECT cloudsync_set_filter('notes', 'who()')");
    assert_eq!(bob.run("DROP DOMAIN doomed CASCADE").warnings(), ["owner in pg_catalog, pg_temp"]);
}

#[test]
fn retyping_a_table_of_the_same_name_leaves_the_synced_one_alone() {
    let (db, mut owner) = private_notes();
    owner.run("INSERT INTO notes VALUES ('a'); CREATE SCHEMA own AUTHORIZATION bob");
    db.connect("bob").run(
        "BEGIN; LOCK public.notes; SET LOCAL search_path = own; CREATE TABLE notes AS SELECT '1' AS id;
         ALTER TABLE notes ALTER id TYPE text USING set_config('search_path', 'public', true); COMMIT",
    );
    assert_eq!(owner.clocks(0), ["a.owner:1/1", "a.body:1/1"]);
}

#[test]
fn the_roles_for_all_data_cannot_reach_the_log() {
    let (db, mut owner) = private_notes();
    owner.run("INSERT INTO notes VALUES ('hidden')");
    let mut conn = db.superuser();
    assert_eq!(
        conn.run("SET ROLE pg_read_all_data").int("SELECT count(*) FROM cloudsync_private.log"),
        0
    );
    conn.run("SET ROLE pg_write_all_data; DELETE FROM cloudsync_private.log");
    assert_eq!(owner.clocks(0).len(), 2);
}

#[test]
fn a_changed_index_on_the_log_is_refused_by_name() {
    let (db, mut owner) = private_notes();
    let mut superuser = db.superuser();
    for (kind, columns) in [
        ("", "(texts)"),
        ("", "(key, slot)"),
        ("UNIQUE", "(last_position DESC)"),
        ("UNIQUE", "(key, slot, last_position)"),
        ("UNIQUE", "(key, slot) INCLUDE (texts)"),
    ] {
        superuser.run(&format!("CREATE {kind} INDEX extra ON cloudsync_private.log {columns}"));
        assert!(owner.fails("INSERT INTO notes VALUES ('a')", "XX001").message().contains("extra"));
        superuser.run("DROP INDEX cloudsync_private.extra");
    }
    owner.run("INSERT INTO notes VALUES ('a')");
    superuser.run("ALTER TABLE cloudsync_private.log DROP CONSTRAINT log_key_slot_key");
    owner.fails("INSERT INTO notes VALUES ('b')", "XX001");
}

#[test]
fn a_trigger_that_only_has_the_name_is_not_taken_for_capture() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY); CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$",
    );
    for trigger in [
        "AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION nothing()",
        "AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION cloudsync_capture()",
        "AFTER INSERT OR UPDATE OF id OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION cloudsync_capture()",
        "AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW WHEN (false) EXECUTE FUNCTION cloudsync_capture()",
    ] {
        owner.run(&format!("CREATE OR REPLACE TRIGGER cloudsync_capture {trigger}"));
        owner.fails("SELECT cloudsync_init('t')", "42710");
    }
}
