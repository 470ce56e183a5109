//! Concurrent applies and local writes end as some serial order would.

use cloudsync_pg_test::fixtures::{NOTES, assert_downloads_whole, new_note, notes};
use cloudsync_pg_test::{Conn, Db, Owned};

#[derive(Clone)]
enum Write {
    Local(&'static str),
    Upload(Vec<Owned>),
}

impl Write {
    fn run(&self, conn: &mut Conn) {
        match self {
            Write::Local(sql) => _ = conn.run(sql),
            Write::Upload(changes) => _ = conn.merge(changes),
        }
    }
}

fn state(conn: &mut Conn) -> (Vec<String>, Vec<String>) {
    let mut clocks = conn.clocks(0);
    clocks.sort();
    (conn.rows("TABLE notes"), clocks)
}

#[test]
fn a_write_that_waits_for_another_ends_as_if_it_came_after() {
    let upload = |body, version, cl| {
        Write::Upload(
            new_note("k", "x", body)
                .map(|change| Owned { col_version: version, cl, ..change })
                .into(),
        )
    };
    let delete = |cl| Write::Upload(vec![Owned::sentinel("notes", "k", cl)]);
    let upsert = Write::Local(
        "INSERT INTO notes VALUES ('k', 'l', 'm') ON CONFLICT (id) DO UPDATE SET body = 'upserted'",
    );
    let starts = [
        ("SELECT", vec![upload("a", 1, 1), upload("z", 1, 1), delete(2), upsert.clone()]),
        (
            "INSERT INTO notes VALUES ('k')",
            vec![
                upload("high", 5, 1),
                upload("low", 3, 1),
                delete(2),
                upsert.clone(),
                Write::Local("DELETE FROM notes"),
            ],
        ),
        (
            "INSERT INTO notes VALUES ('k'); DELETE FROM notes",
            vec![upload("back", 1, 3), delete(4), upsert.clone()],
        ),
    ];
    let (db, mut observer) = notes();
    let (mut first_conn, mut second_conn, mut superuser) = (db.owner(), db.owner(), db.superuser());
    for (start, writes) in &starts {
        for (first, second) in
            writes.iter().flat_map(|first| writes.iter().map(move |second| (first, second)))
        {
            let mut reset = |conn: &mut Conn| {
                superuser.run("TRUNCATE notes; DELETE FROM cloudsync_private.log");
                conn.run(start);
            };
            reset(&mut observer);
            [first, second].iter().fold(&mut observer, |conn, write| {
                write.run(conn);
                conn
            });
            let serial = state(&mut observer);

            reset(&mut observer);
            first.run(first_conn.run("BEGIN"));
            let pid = second_conn.int("pg_backend_pid()");
            std::thread::scope(|scope| {
                let second = scope.spawn(|| second.run(&mut second_conn));
                // A write that finds nothing to do does not wait, and so came first.
                let mut waits =
                    || observer.one::<bool>(&format!("SELECT pg_blocking_pids({pid}) <> '{{}}'"));
                while !second.is_finished() && !waits() {}
                first_conn.run("COMMIT");
            });
            assert_eq!(state(&mut observer), serial, "after {start}");
        }
    }
}

#[test]
fn applies_to_different_rows_do_not_wait_for_each_other() {
    let (db, mut first) = notes();
    first.run("BEGIN").merge(&new_note("a", "x", "y"));
    assert_eq!(db.owner().run("SET lock_timeout = 5000").merge(&new_note("b", "x", "y")), 2);
}

#[test]
fn repeatable_read_refuses_a_row_that_changed_since_its_snapshot() {
    let (db, mut owner) = notes();
    let mut reader = db.owner();
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").merge(&new_note("own", "x", "y"));
    reader.merge(&[Owned::text("notes", "own", "body", "again", 3)]);
    owner.run("INSERT INTO notes VALUES ('a', 'x', 'y')");
    reader.merge_fails(&[Owned::text("notes", "a", "body", "z", 3)], "40001");
}

#[test]
fn a_storm_of_uploads_ends_as_they_would_one_by_one() {
    let ((db, mut owner), (_, mut serial)) = (notes(), Db::with(NOTES));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut upload = |n: usize| -> Vec<Owned> {
        // Keys ascend within a payload, so that no deadlock slows the test down.
        let mut row = |key: usize| match (format!("k{}", n / 8 * 3 + key), rng.i64(1..5)) {
            (id, cl) if cl % 2 == 0 => vec![Owned::sentinel("notes", &id, cl)],
            (id, cl) => new_note(&id, &rng.u8(..).to_string(), &rng.u8(..).to_string())
                .map(|change| Owned { cl, col_version: rng.i64(1..3), ..change })
                .into(),
        };
        (0..3).flat_map(&mut row).collect()
    };
    let payloads: Vec<_> = (0..320).map(|n| serial.payload(&upload(n))).collect();
    std::thread::scope(|scope| {
        for worker in 0..4 {
            let (mut conn, payloads) = (db.owner(), &payloads);
            scope.spawn(move || {
                payloads.iter().skip(worker).step_by(4).for_each(|payload| _ = conn.apply(payload))
            });
        }
    });
    payloads.iter().for_each(|payload| _ = serial.apply(payload));
    for query in [
        "TABLE notes ORDER BY 1",
        "SELECT pk, col_name, col_version, cl FROM cloudsync_changes ORDER BY 1, 2",
    ] {
        assert_eq!(owner.rows(query), serial.rows(query));
    }
    assert_downloads_whole(&mut owner, NOTES, "TABLE notes ORDER BY 1");
}
