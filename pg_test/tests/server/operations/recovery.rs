//! Dumps, crashes, standbys and upgrades.

use std::collections::BTreeSet;
use std::time::Duration;

use cloudsync_pg_test::fixtures::everything::{assert_carries_on, fill_with_everything};
use cloudsync_pg_test::fixtures::{NOTES, OWN_ROWS_ONLY, add_notes, await_replay, notes};
use cloudsync_pg_test::{Cluster, Conn, Db, Download, Owned, changes_in};
use cloudsync_wire::key;

/// All that a device or an operator could notice of the sync state.
fn fingerprint(owner: &mut Conn) -> (Vec<Owned>, u64, Vec<String>) {
    let state = "SELECT cloudsync_siteid(), cloudsync_db_version(), cloudsync_get('payload_max_chunk_size')";
    (owner.changes(), owner.schema_hash(), owner.rows(state))
}

/// Dumps in one of pg_dump's formats, and restores into a new database.
fn dump(cluster: &Cluster, db: &Db, format: &str) -> impl FnOnce(&[&str]) -> Db {
    let file = cluster.dir.join(format!("{}.{format}", db.name)).display().to_string();
    cluster.run_tool("pg_dump", &["--format", format, "--file", &file, &db.name]);
    move |options| {
        let copy = cluster.bare_database("");
        match format {
            "plain" => cluster
                .run_tool("psql", &["-Xq", "-v", "ON_ERROR_STOP=1", "-d", &copy.name, "-f", &file]),
            _ => cluster.run_tool(
                "pg_restore",
                &[options, &["--exit-on-error", "-d", &copy.name, &file]].concat(),
            ),
        };
        copy
    }
}

#[test]
fn every_kind_of_dump_restores_the_whole_sync_state() {
    let (db, mut owner) = Db::with("");
    let old_upload = fill_with_everything(&mut owner, 2000);
    // A version that is in flight during the dump never commits in the copy.
    let mut slow = db.owner();
    slow.run("BEGIN; INSERT INTO notes VALUES ('slow')");
    owner.run("INSERT INTO parts VALUES (5000, 'after the slow one')");
    let formats =
        [("plain", &[][..]), ("custom", &["--single-transaction"]), ("directory", &["--jobs=4"])];
    let restores = formats.map(|(format, options)| (dump(Cluster::shared(), &db, format), options));
    slow.run("ROLLBACK");
    for (restore, options) in restores {
        let copy = restore(options);
        // The restore's own DDL, and the new oids, must not count as changes to the tables.
        let hashes = "TABLE cloudsync_private.schemas ORDER BY 1";
        assert_eq!(copy.superuser().rows(hashes), db.superuser().rows(hashes));
        let mut copy = copy.owner();
        assert!(fingerprint(&mut copy) == fingerprint(&mut owner), "{options:?}");
        assert_carries_on(&mut copy, &old_upload);
    }
}

#[test]
fn after_an_older_backup_a_reader_that_names_no_device_needs_the_owner_to_raise_the_counter() {
    let (db, mut owner) = notes();
    add_notes(&mut owner, "x", 1);
    let restore = dump(Cluster::shared(), &db, "custom");
    (0..5).for_each(|_| add_notes(&mut owner, "lost", 1));
    let mut reader = Download::of_no_device("");
    reader.drain(&mut owner);

    let mut restored = restore(&[]).owner();
    let remedy = format!("SELECT cloudsync_db_version_next({})", reader.checkpoint);
    assert!(restored.fails(&reader.sql(), "55000").hint().unwrap().contains(&remedy));
    add_notes(restored.run(&remedy), "new", 1);
    assert_eq!(reader.changes(&mut restored).len(), 2);
}

#[test]
fn a_standby_serves_windows_with_the_same_guarantees() {
    let primary = Cluster::new("fsync = off\nmax_prepared_transactions = 2");
    let db = primary.database();
    let (mut owner, mut slow) = (db.owner(), db.owner());
    add_notes(owner.run(NOTES).run(OWN_ROWS_ONLY), "alice", 1);
    let standby = primary.standby();
    let (mut alice, mut admin) = (db.on(&standby).connect("alice"), db.on(&standby).superuser());
    // The primary makes the device's record, which then has no need to change.
    let mut download = Download::new("max_window_rows => 3");
    download.clone().drain(&mut db.connect("alice"));
    let mut news = |admin: &mut Conn| {
        await_replay(&db, admin);
        download.changes(&mut alice).len() / 2
    };
    assert_eq!(news(&mut admin), 1);
    for (hold, release, released) in [
        ("SAVEPOINT s", "COMMIT", 2),
        ("SELECT", "ROLLBACK", 1),
        ("PREPARE TRANSACTION 'p'", "COMMIT PREPARED 'p'", 2),
    ] {
        add_notes(slow.run("BEGIN; SAVEPOINT outermost"), "alice", 1);
        slow.run(hold);
        add_notes(&mut owner, "alice", 1);
        add_notes(&mut owner, "bob", 1);
        assert_eq!(news(&mut admin), 0, "{hold}");
        slow.run(release);
        assert_eq!(news(&mut admin), released, "{release}");
    }
    owner.run("ALTER TABLE notes RENAME body TO text");
    await_replay(&db, &mut admin);
    assert_eq!(alice.schema_hash(), owner.schema_hash());

    admin
        .run("SELECT pg_wal_replay_pause()")
        .await_true("SELECT pg_get_wal_replay_pause_state() = 'paused'");
    add_notes(&mut owner, "alice", 1);
    download.drain(&mut owner);
    alice.fails(&download.sql(), "40001");
    alice.merge_fails(&[], "25006");

    admin.run("SELECT pg_promote()");
    add_notes(&mut alice, "alice", 1);
    assert_eq!(download.changes(&mut alice).len(), 2);
}

#[test]
fn twenty_kills_of_the_postmaster_lose_no_row() {
    // A lazy WAL writer widens the window in which an asynchronous commit can be lost.
    let mut cluster = Cluster::new("wal_writer_delay = 10s\nshared_buffers = 16MB");
    let db = cluster.database();
    db.owner().run(NOTES);
    let (mut download, mut copy) = (Download::new("max_window_rows => 40"), BTreeSet::new());
    let mut poll = |conn: &mut Conn| {
        let chunks = download.try_call(conn);
        // Anything but a lost connection, such as a checkpoint above the newest version, is a fault.
        let chunks = chunks.map_err(|error| {
            assert!(error.code().is_none_or(|code| code.code().starts_with("57")), "{error:?}")
        })?;
        copy.extend(
            chunks
                .iter()
                .flat_map(|chunk| changes_in(&chunk.payload))
                .map(|change| key::describe(&change.key)),
        );
        Ok::<_, ()>(chunks.len())
    };
    for round in 0..20 {
        let (writers, mut poller) = ([(); 3].map(|()| db.owner()), db.owner());
        std::thread::scope(|scope| {
            for (n, mut writer) in writers.into_iter().enumerate() {
                writer.run(if round % 4 == 0 {
                    "SET synchronous_commit = on"
                } else {
                    "SET synchronous_commit = off"
                });
                let write = format!(
                    "INSERT INTO notes VALUES (cloudsync_uuid()); SELECT pg_sleep({n} * 0.002)"
                );
                scope.spawn(move || while writer.client.batch_execute(&write).is_ok() {});
            }
            scope.spawn(|| while poll(&mut poller).is_ok() {});
            std::thread::sleep(Duration::from_millis(60 + 7 * round));
            cluster.kill();
        });
        cluster.start();
    }
    let mut owner = db.owner();
    while poll(&mut owner).unwrap() > 0 {}
    let table: BTreeSet<_> =
        owner.rows("SELECT format('(%L)', id) FROM notes").into_iter().collect();
    assert!(table.len() > 100);
    // Nor may the poller hold a row that the crash has undone.
    assert!(
        copy == table,
        "{} missing, {} too many",
        table.difference(&copy).count(),
        copy.difference(&table).count()
    );
}
