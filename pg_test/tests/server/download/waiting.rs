//! `cloudsync_wait` returns once there is something new. None of these tests depends on how soon.

use cloudsync_pg_test::fixtures::{NOTES, add_notes, await_replay, notes, run_javascript};
use cloudsync_pg_test::{Cluster, Conn, Db};

const IS_ASLEEP: &str = "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event_type = 'Extension' AND datname = current_database()";

/// Waits on `db` in a read-only transaction, and calls `wake` once the waiter is asleep.
fn woken_by(db: &Db, since: i64, wake: impl FnOnce()) -> Result<i64, postgres::Error> {
    let mut waiter = db.connect("alice");
    waiter.run("BEGIN READ ONLY");
    std::thread::scope(|scope| {
        let waiting = scope.spawn(move || {
            waiter.client.query_one("SELECT cloudsync_wait($1, 3600000)", &[&since])
        });
        db.superuser().await_true(IS_ASLEEP);
        wake();
        waiting.join().unwrap().map(|row| row.get(0))
    })
}

#[test]
fn it_returns_the_settled_version_at_once_at_a_commit_or_at_the_time_out() {
    let (db, mut owner) = notes();
    add_notes(&mut owner, "x", 1);
    assert_eq!(
        owner
            .rows("SELECT cloudsync_wait(0, 3600000), cloudsync_wait(1, 0), cloudsync_wait(1, 30)"),
        ["1|1|1"]
    );
    let write =
        |owner: &mut Conn| add_notes(owner.run("CREATE TABLE unsynced AS SELECT 1"), "x", 1);
    assert_eq!(woken_by(&db, 1, || write(&mut owner)).unwrap(), 2);
}

#[test]
fn it_wakes_when_the_writer_in_the_way_rolls_back() {
    for (ending, settled) in [("ROLLBACK", 2), ("ROLLBACK TO s", 4)] {
        let (db, mut owner) = notes();
        let since = settled - 2;
        (0..since).for_each(|_| add_notes(&mut owner, "x", 1));
        let mut holder = db.owner();
        add_notes(holder.run("BEGIN; SAVEPOINT s"), "x", 1);
        add_notes(&mut owner, "x", 1);
        assert_eq!(woken_by(&db, since, || _ = holder.run(ending)).unwrap(), settled);
    }
}

#[test]
fn it_answers_a_cancel() {
    let (db, _) = notes();
    let cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE usename = 'alice' AND datname = current_database()";
    let error = woken_by(&db, 0, || _ = db.superuser().run(cancel)).unwrap_err();
    assert_eq!(error.code().unwrap().code(), "57014");
}

#[test]
fn it_refuses_where_the_version_could_never_come() {
    let (_, mut owner) = notes();
    for before in [
        "BEGIN ISOLATION LEVEL REPEATABLE READ",
        "BEGIN ISOLATION LEVEL SERIALIZABLE",
        "BEGIN; INSERT INTO notes VALUES ('a')",
    ] {
        owner.run(before).fails("SELECT cloudsync_wait(0, 3600000)", "55000");
        owner.run("ROLLBACK");
    }
    owner.fails("SELECT cloudsync_wait(100, 3600000)", "55000");
    owner.fails("SELECT cloudsync_wait(0, -1)", "22023");
    owner.fails("SELECT cloudsync_wait(0, NULL)", "22023");
}

#[test]
fn it_works_on_a_standby_even_one_that_is_behind() {
    let primary = Cluster::new("");
    let db = primary.database();
    let mut owner = db.owner();
    owner.run(NOTES);
    let standby = primary.standby();
    let copy = db.on(&standby);
    await_replay(&db, &mut copy.superuser());
    let write_twice = || (0..2).for_each(|_| add_notes(&mut owner, "x", 1));
    assert_eq!(woken_by(&copy, 1, write_twice).unwrap(), 2);
}

#[test]
fn the_example_wakes_the_devices_that_are_behind() {
    let (db, _) = Db::with("");
    assert_eq!(
        run_javascript(&db, "import './examples/wake.js'"),
        "a device at version 0 is told of version 1 at once\n100 devices at version 1 are woken by version 2\n"
    );
}
