//! No committed change is ever skipped, whatever the writers do.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use cloudsync_pg_test::fixtures::teams::TEAMS;
use cloudsync_pg_test::fixtures::{NOTHING, add_notes, notes};
use cloudsync_pg_test::{Conn, Db, Download, Owned, changes_in};
use cloudsync_wire::key;

/// The keys of what is new, in order.
fn poll(download: &mut Download, conn: &mut Conn) -> Vec<String> {
    keys_of(&download.changes(conn))
}

fn keys_of(changes: &[Owned]) -> Vec<String> {
    let mut keys: Vec<_> = changes
        .iter()
        .map(|change| key::describe(&change.key).replace(['(', '\'', ')'], ""))
        .collect();
    keys.dedup();
    keys
}

#[test]
fn a_slow_writer_holds_back_those_that_overtake_it() {
    let (db, mut reader) = notes();
    let (mut slow, mut quick, mut download) = (db.owner(), db.owner(), Download::new(""));
    quick.run("INSERT INTO notes VALUES ('a')");
    slow.run("BEGIN; INSERT INTO notes VALUES ('b')");
    quick.run("INSERT INTO notes VALUES ('c')").run("INSERT INTO notes VALUES ('d')");
    assert_eq!(poll(&mut download, &mut reader), ["a"]);
    assert_eq!((reader.db_version(), slow.db_version(), reader.clocks(1).len()), (1, 1, 0));
    assert_eq!(slow.clocks(1), ["b.owner:1/1", "b.body:1/1"]);
    assert_eq!(poll(&mut Download { checkpoint: 3, ..download.clone() }, &mut reader), NOTHING);
    slow.run("COMMIT");
    assert_eq!(poll(&mut download, &mut reader), ["b", "c", "d"]);
}

#[test]
fn a_rollback_releases_the_watermark_also_to_a_savepoint() {
    let (db, mut reader) = notes();
    let (mut writer, mut download) = (db.owner(), Download::new(""));
    writer.run("BEGIN; SAVEPOINT s; INSERT INTO notes VALUES ('undone')");
    reader.run("INSERT INTO notes VALUES ('a')");
    assert_eq!(poll(&mut download, &mut reader), NOTHING);
    writer.run("ROLLBACK TO s");
    assert_eq!(poll(&mut download, &mut reader), ["a"]);
    // The version that was given up is behind the checkpoint now, so the writer needs a new one.
    writer.run(
        "SAVEPOINT t; INSERT INTO notes VALUES ('b'); RELEASE t; INSERT INTO notes VALUES ('c')",
    );
    reader.run("INSERT INTO notes VALUES ('d')");
    assert_eq!(poll(&mut download, &mut reader), NOTHING);
    writer.run("COMMIT");
    assert_eq!(poll(&mut download, &mut reader), ["b", "c", "d"]);
    assert_eq!(download.checkpoint, 4);
}

#[test]
fn a_version_taken_deep_among_many_subtransactions_holds() {
    let (db, mut reader) = notes();
    let (mut writer, mut download) = (db.owner(), Download::new(""));
    writer
        .run("CREATE TABLE unsynced (n int)")
        .run("BEGIN")
        .run(&"SAVEPOINT s; INSERT INTO unsynced VALUES (1);".repeat(100));
    writer.run("INSERT INTO notes VALUES ('a')");
    reader.run("INSERT INTO notes VALUES ('b')");
    assert_eq!(poll(&mut download, &mut reader), NOTHING);
    writer.run("COMMIT");
    assert_eq!(poll(&mut download, &mut reader), ["a", "b"]);
}

#[test]
fn a_prepared_transaction_holds_until_it_is_decided() {
    let (db, mut reader) = notes();
    let mut download = Download::new("");
    for (id, decision, expected) in
        [("a", "COMMIT", &["a", "after a"][..]), ("b", "ROLLBACK", &["after b"])]
    {
        let name = format!("'{} {id}'", db.name);
        let mut writer = db.owner();
        writer
            .run(&format!("BEGIN; INSERT INTO notes VALUES ('{id}'); PREPARE TRANSACTION {name}"));
        writer.run(&format!("INSERT INTO notes VALUES ('after {id}')"));
        assert_eq!(poll(&mut download, &mut reader), NOTHING);
        reader.run(&format!("{decision} PREPARED {name}"));
        assert_eq!(poll(&mut download, &mut reader), expected);
    }
}

#[test]
fn an_old_snapshot_keeps_its_own_watermark_through_pruning_and_vacuum() {
    for level in ["REPEATABLE READ", "SERIALIZABLE"] {
        let (db, mut quick) = notes();
        let (mut slow, mut reader, mut download) = (db.owner(), db.owner(), Download::new(""));
        quick.run("INSERT INTO notes VALUES ('a')");
        slow.run("BEGIN; INSERT INTO notes VALUES ('b')");
        quick.run("INSERT INTO notes VALUES ('c')");
        reader.run(&format!("BEGIN ISOLATION LEVEL {level}; SELECT 1"));
        slow.run("COMMIT");
        (0..200).for_each(|_| add_notes(&mut quick, "x", 1));
        db.superuser().run("VACUUM");
        assert_eq!(poll(&mut download, &mut reader), ["a"]);
        reader.run("COMMIT");
        assert_eq!(poll(&mut download, &mut reader).len(), 202);
    }
}

#[test]
fn transactions_that_have_not_written_a_synced_table_hold_nothing_back() {
    let (db, mut owner) = notes();
    let (mut here, (_, mut elsewhere)) = (db.owner(), notes());
    here.run("BEGIN; CREATE TABLE unsynced AS SELECT * FROM notes; UPDATE notes SET body = 'no such row'");
    elsewhere.run("BEGIN; INSERT INTO notes VALUES ('x')");
    add_notes(&mut owner, "x", 1);
    assert_eq!(owner.db_version(), 1);
}

#[test]
fn version_rows_are_pruned_also_after_a_long_transaction() {
    let (db, mut owner) = notes();
    let mut slow = db.owner();
    add_notes(&mut owner, "x", 1);
    slow.run("BEGIN; INSERT INTO notes VALUES ('slow')");
    let write = |count| {
        format!(
            "DO $$ BEGIN FOR n IN 1..{count} LOOP INSERT INTO notes VALUES (cloudsync_uuid()); COMMIT; END LOOP; END $$"
        )
    };
    assert_eq!(owner.run(&write(2500)).db_version(), 1);
    slow.run("COMMIT");
    assert_eq!(owner.run(&write(300)).db_version(), 2802);
    assert!(db.superuser().int("SELECT count(*) FROM cloudsync_private.versions") <= 65);
}

#[test]
fn the_lowest_of_many_open_writers_holds_the_watermark() {
    const WRITERS: usize = 12;
    let (db, mut reader) = notes();
    let mut writers: Vec<_> = (0..WRITERS).map(|_| (db.owner(), None)).collect();
    let (mut rng, mut committed) = (fastrand::Rng::with_seed(1), BTreeSet::from([0]));
    let mut superuser = db.superuser();
    for _ in 0..600 {
        let (conn, held) = &mut writers[rng.usize(..WRITERS)];
        match *held {
            None => *held = Some(conn.run("BEGIN").int("cloudsync_db_version_next()")),
            Some(_) if rng.bool() => continue,
            Some(version) => {
                let commits = rng.u32(..3) > 0;
                conn.run(if commits { "COMMIT" } else { "ROLLBACK" });
                committed.extend(commits.then_some(version));
                *held = None;
            }
        }
        let lowest_open = writers.iter().filter_map(|(_, held)| *held).min().unwrap_or(i64::MAX);
        assert_eq!(Some(&reader.db_version()), committed.range(..lowest_open).last());
    }
    let longest_list = "SELECT max(length(in_flight) / 8) FROM cloudsync_private.versions";
    assert!((6..WRITERS as i64).contains(&superuser.int(longest_list)));
}

#[test]
fn four_writers_against_a_poller_lose_nothing() {
    assert_writers_against_a_poller_lose_nothing(4, 250);
}

#[test]
fn twenty_writers_against_a_poller_lose_nothing() {
    assert_writers_against_a_poller_lose_nothing(20, 100);
}

/// The poller's budget is large enough for it to keep up, so that its windows end at the watermark.
fn assert_writers_against_a_poller_lose_nothing(writers: usize, transactions: usize) {
    let (db, mut reader) = notes();
    let (mut download, mut received, writing) = (
        Download::new(&format!("max_window_rows => {}", 12 * writers)),
        BTreeSet::new(),
        AtomicUsize::new(writers),
    );
    let mut chunks_among_writers = 0;
    std::thread::scope(|scope| {
        for seed in 0..writers as u64 {
            let (db, writing) = (&db, &writing);
            scope.spawn(move || {
                let (mut conn, mut rng) = (db.owner(), fastrand::Rng::with_seed(seed));
                let insert = "INSERT INTO notes VALUES (cloudsync_uuid())";
                for _ in 0..transactions {
                    let level = ["READ COMMITTED", "REPEATABLE READ"][rng.usize(..2)];
                    let undone = if rng.bool() { format!("SAVEPOINT s; {insert}; ROLLBACK TO s;") } else { String::new() };
                    let end = if rng.u32(..10) == 0 { "ROLLBACK" } else { "COMMIT" };
                    let pause = f64::from(rng.u32(..4).pow(2)) / 2000.0;
                    _ = conn.client.batch_execute(&format!("BEGIN ISOLATION LEVEL {level}; {undone} {insert}; SELECT pg_sleep({pause}); {insert}; {end}"));
                }
                writing.fetch_sub(1, Ordering::SeqCst);
            });
        }
        while writing.load(Ordering::SeqCst) > 0 {
            for chunk in download.call(&mut reader) {
                chunks_among_writers += 1;
                received.extend(keys_of(&changes_in(&chunk.payload)));
            }
        }
    });
    received.extend(poll(&mut download, &mut reader));
    assert_eq!(received, reader.rows("SELECT id FROM notes").into_iter().collect());
    assert!(
        received.len() > writers * transactions * 17 / 10 && chunks_among_writers > 10,
        "{} rows in {chunks_among_writers} chunks",
        received.len()
    );
}

#[test]
fn taking_versions_costs_the_same_after_a_transaction_that_took_many() {
    let (db, mut owner) = Db::with(TEAMS);
    db.superuser().run("ALTER TABLE cloudsync_private.versions SET (autovacuum_enabled = off)");
    // Each recheck takes versions of its own.
    let recheck = |count: usize| {
        format!(
            "SELECT cloudsync_recheck('notes', cloudsync_uuid()::text) FROM generate_series(1, {count})"
        )
    };
    let pages_read = |conn: &mut Conn| {
        let pages = "SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class
                     WHERE relname IN ('versions', 'versions_pkey')";
        // These delete the rows of earlier transactions, which has to be done once.
        let before = conn.run("BEGIN").run(&recheck(1000)).int(pages);
        let read = conn.run(&recheck(1000)).int(pages) - before;
        conn.run("COMMIT");
        read
    };
    let at_first = pages_read(&mut owner);
    let afterwards = pages_read(owner.run(&recheck(30_000)));
    println!("{at_first} pages at first, and {afterwards} afterwards");
    assert!(afterwards < at_first * 2, "{at_first} pages at first, and {afterwards} afterwards");
    assert!(db.superuser().int("SELECT count(*) FROM cloudsync_private.versions") <= 2001);
}

#[test]
fn a_transactions_lowest_version_stands_for_those_of_its_subtransactions() {
    let (db, mut owner) = Db::with(TEAMS);
    let mut other = db.owner();
    owner.run(
        "BEGIN; DO $$ BEGIN FOR n IN 1..200 LOOP
             BEGIN PERFORM cloudsync_recheck('notes', n::text); EXCEPTION WHEN unique_violation THEN END;
         END LOOP; END $$",
    );
    other.run("INSERT INTO notes VALUES ('a')");
    owner.run("SAVEPOINT s; SELECT cloudsync_recheck('notes', 'undone'); ROLLBACK TO s");
    assert_eq!(other.run("INSERT INTO notes VALUES ('b')").db_version(), 0);
    owner.run("COMMIT");
    assert_eq!(poll(&mut Download::new(""), &mut other).last().unwrap(), "b");
    let longest_list = "SELECT max(length(in_flight) / 8) FROM cloudsync_private.versions";
    assert_eq!(db.superuser().int(longest_list), 2);
}
