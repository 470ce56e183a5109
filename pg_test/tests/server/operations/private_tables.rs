//! What operators' tools may do to the extension's own tables.

use cloudsync_pg_test::fixtures::{
    NOTES, NOTHING, add_notes, assert_downloads_whole, notes, sql_examples,
};
use cloudsync_pg_test::{Cluster, Db};

const NO_OP: &str =
    "CREATE FUNCTION no_op() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'";

#[test]
fn a_trigger_that_would_never_fire_is_refused() {
    let (db, mut owner) = notes();
    let mut superuser = db.superuser();
    superuser.run(NO_OP);
    let create = |table: &str, each: &str| {
        format!(
            "CREATE TRIGGER follow AFTER INSERT ON cloudsync_private.{table} FOR EACH {each} EXECUTE FUNCTION no_op()"
        )
    };
    for sql in [
        create("log", "ROW"),
        create("versions", "ROW"),
        create("settings", "STATEMENT"),
        "CREATE TABLE child (key bytea, slot int, FOREIGN KEY (key, slot) REFERENCES cloudsync_private.log (key, slot))".into(),
    ] {
        assert!(superuser.fails(&sql, "0A000").hint().unwrap().contains("VACUUM FULL"), "{sql}");
    }

    // One that got past the event trigger stops writes, which it would otherwise miss.
    superuser.run("ALTER EVENT TRIGGER cloudsync_after_ddl DISABLE").run(&create("log", "ROW"));
    assert!(owner.fails("INSERT INTO notes VALUES ('a')", "XX001").message().contains("follow"));
    superuser.run("DROP TRIGGER follow ON cloudsync_private.log");
    owner.run("INSERT INTO notes VALUES ('a')");
}

#[test]
fn pg_repack_is_refused_for_the_log_and_loses_nothing_of_a_synced_table() {
    if !Cluster::extension_dir().join("pg_repack.control").exists() {
        return cloudsync_pg_test::fixtures::skip("this PostgreSQL has no pg_repack");
    }
    // pg_repack waits for every older transaction of the server, so it gets one of its own.
    let cluster = Cluster::new("fsync = off");
    let db = cluster.database();
    let mut owner = db.owner();
    add_notes(owner.run(NOTES), "alice", 5000);
    db.superuser().run("CREATE EXTENSION pg_repack");
    let repack = |table: &str| {
        let mut command = cluster.tool("pg_repack");
        command.args(["--no-kill-backend", "--table", table, &db.name]);
        std::thread::spawn(move || command.output().unwrap())
    };
    for (table, is_refused) in [("cloudsync_private.log", true), ("notes", false)] {
        let file = format!("pg_relation_filenode('{table}')");
        let before = db.superuser().int(&file);
        let run = repack(table);
        while !run.is_finished() {
            add_notes(&mut owner, "alice", 1);
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        let printed = String::from_utf8(run.join().unwrap().stderr).unwrap();
        assert_eq!(printed.contains("would never fire"), is_refused, "{printed}");
        assert_eq!(db.superuser().int(&file) == before, is_refused, "{printed}");
    }
    assert_downloads_whole(&mut owner, NOTES, "TABLE notes ORDER BY 1");
}

#[test]
fn the_documented_commands_shrink_the_log() {
    let (db, mut owner) = notes();
    add_notes(&mut owner, "alice", 3000);
    for round in 0..3 {
        owner.run(&format!("UPDATE notes SET owner = '{round}', body = '{round}'"));
    }
    let changes = owner.changes();
    let mut superuser = db.superuser();
    let examples = sql_examples("docs/operations.md");
    let commands = examples.iter().find(|example| example.contains("VACUUM FULL")).unwrap();
    for command in commands.lines().filter(|line| line.contains("cloudsync_private")) {
        superuser.run(command);
    }
    assert!(owner.changes() == changes);
}

fn publications(db: &Db) -> Vec<String> {
    db.owner().rows("SELECT unnest(replicated_by) FROM cloudsync_status()")
}

#[test]
fn a_publication_of_the_private_tables_is_warned_of() {
    let (db, _owner) = notes();
    let mut superuser = db.superuser();
    superuser.run("CREATE PUBLICATION some_tables FOR TABLE notes");
    assert_eq!(superuser.warnings(), NOTHING);
    assert_eq!(publications(&db), NOTHING);
    for create in [
        "CREATE PUBLICATION wide FOR ALL TABLES",
        "CREATE PUBLICATION wide FOR TABLES IN SCHEMA cloudsync_private",
        "CREATE PUBLICATION wide; ALTER PUBLICATION wide ADD TABLE cloudsync_private.log",
    ] {
        let warnings = superuser.run(create).warnings();
        assert!(warnings.len() == 1 && warnings[0].contains("publication wide"), "{warnings:?}");
        assert_eq!(publications(&db), ["publication wide"]);
        assert_eq!(superuser.run("DROP PUBLICATION wide").warnings(), NOTHING);
    }

    let mut earlier = Cluster::shared().bare_database("").superuser();
    earlier.run("CREATE PUBLICATION wide FOR ALL TABLES; CREATE EXTENSION cloudsync");
    assert_eq!(earlier.warnings().len(), 1);
}

#[test]
fn a_subscriber_keeps_its_own_history_whatever_is_published() {
    let cluster =
        Cluster::new("fsync = off\nwal_level = logical\nwal_retrieve_retry_interval = 100ms");
    let [publisher, subscriber] = [(); 2].map(|()| cluster.database());
    let mut source = publisher.owner();
    let mut copy = subscriber.owner();
    add_notes(source.run(NOTES), "alice", 3);
    let site = copy.run(NOTES).site();
    publisher.superuser().run("CREATE PUBLICATION everything FOR ALL TABLES");
    publisher.superuser().run("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')");
    let mut admin = subscriber.superuser();
    admin.run(&format!(
        "CREATE SUBSCRIPTION feed CONNECTION 'host={} dbname={} user=postgres' PUBLICATION everything
         WITH (create_slot = false)",
        cluster.dir.display(),
        publisher.name
    ));
    let in_step = "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel";
    admin.await_true(in_step);

    source.run("UPDATE notes SET body = 'edited'; SELECT cloudsync_set('send_dbversion', '1')");
    add_notes(&mut source, "bob", 2);
    copy.await_true("SELECT count(*) = 5 FROM notes");
    assert_eq!(admin.int("SELECT count(*) FROM cloudsync_private.site"), 1);
    assert_eq!(copy.rows("SELECT cloudsync_get('send_dbversion')"), ["NULL"]);
    assert!(copy.changes().iter().all(|change| change.site == site));
    assert_downloads_whole(&mut copy, NOTES, "TABLE notes ORDER BY 1");
}
