//! How soon `cloudsync_wait` returns, and what waiting costs.

use std::time::{Duration, Instant};

use cloudsync_bench::{report, tenant};
use cloudsync_pg_test::{Cluster, Conn};

const WAITERS: usize = 100;
const IDLE: Duration = Duration::from_secs(5);

/// The nanoseconds for which a backend has run.
fn time_on_cpu(pid: i64) -> f64 {
    let statistics = std::fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap();
    statistics.split(' ').next().unwrap().parse().unwrap()
}

fn wait(conn: &mut Conn, since: i64, timeout: Duration) {
    conn.run(&format!("SELECT cloudsync_wait({since}, {})", timeout.as_millis()));
}

pub fn waiting(cluster: &Cluster) {
    let db = tenant(cluster, 1000);
    let [mut writer, mut waiter] = [db.owner(), db.owner()];
    writer.run("SET synchronous_commit = off");
    let mut delays: Vec<_> = (0..200)
        .map(|round| {
            let since = writer.db_version();
            writer.run("BEGIN; UPDATE docs SET n = n + 1 WHERE id = 'doc-00000001'");
            std::thread::scope(|scope| {
                let waiting = scope.spawn(|| {
                    wait(&mut waiter, since, IDLE);
                    Instant::now()
                });
                // The commits fall evenly between the waiter's looks.
                std::thread::sleep(Duration::from_micros(20_000 + 100 * round));
                let committing = Instant::now();
                writer.run("COMMIT");
                (waiting.join().unwrap() - committing).as_secs_f64() * 1000.0
            })
        })
        .collect();
    delays.sort_by(f64::total_cmp);
    report(
        "From commit to return: the 99th percentile, beside the median",
        "ms",
        [delays[197], delays[100]],
        None,
    );

    let since = writer.db_version();
    let mut waiters: Vec<_> = (0..WAITERS).map(|_| db.owner()).collect();
    let pids: Vec<_> = waiters
        .iter_mut()
        .map(|conn| conn.run("SELECT cloudsync_db_version()").int("pg_backend_pid()"))
        .collect();
    let on_cpu = || pids.iter().map(|&pid| time_on_cpu(pid)).sum::<f64>() / 1e6;
    let before = on_cpu();
    std::thread::scope(|scope| {
        waiters.iter_mut().for_each(|conn| _ = scope.spawn(move || wait(conn, since, IDLE)))
    });
    let job = "CPU time of 100 idle waiters, beside the time that they wait";
    report(job, "ms", [on_cpu() - before, IDLE.as_secs_f64() * 1000.0], None);
}
