//! What the execution budget costs queries that stay within it.

use cloudsync_bench::{medians, millis, pinned, report};
use cloudsync_pg_test::{Cluster, Conn};

const QUERIES: [(&str, &str); 3] = [
    ("Sort", "SELECT n FROM t ORDER BY word OFFSET 1000000"),
    ("Hash aggregate", "SELECT count(*), sum(n) FROM t GROUP BY n % 10000 OFFSET 10000"),
    ("Hash join", "SELECT count(*) FROM t a JOIN t b USING (n)"),
];

/// Each query is compared with itself in a connection that has not loaded the library.
pub fn overhead(cluster: &Cluster) {
    let db = cluster.bare_database("");
    let connect = |setup: &str| {
        let mut conn = pinned(db.superuser());
        conn.run("SET work_mem = '256MB'; SET max_parallel_workers_per_gather = 0").run(setup);
        conn
    };
    let mut floor = connect(
        "CREATE TABLE t AS SELECT n, md5(n::text) AS word FROM generate_series(1, 150000) n",
    );
    floor.run("VACUUM ANALYZE t");
    let limits =
        "SET cloudsync.max_buffered_rows = 100000000; SET cloudsync.max_buffered_bytes = '100GB'";
    for (state, setup, target) in [("unset", "", None), ("set", limits, Some(1.05))] {
        let mut ours = connect(&format!("LOAD 'cloudsync'; {setup}"));
        for (job, sql) in QUERIES {
            // The differences are small, and the best of several runs is the steadiest figure.
            let best = |conn: &mut Conn| {
                (0..3).map(|_| millis(|| _ = conn.run(sql))).fold(f64::MAX, f64::min)
            };
            report(
                &format!("{job}, execution budget {state}"),
                "ms",
                medians(|_| best(&mut ours), |_| best(&mut floor)),
                target,
            );
        }
    }
}
