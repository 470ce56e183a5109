//! The queries that servers written for sqlite-sync run on `cloudsync_changes`.

use cloudsync_bench::{
    COPY, ROWS, SELECT_BY_KEY, medians, millis, pgbench, pinned, report, tenant,
};
use cloudsync_pg_test::Cluster;

pub fn queries(cluster: &Cluster) {
    let db = tenant(cluster, ROWS);
    let [mut ours, mut floor] = [(); 2].map(|()| pinned(db.owner()));
    for (job, query, target) in [
        ("`count(*)` of `cloudsync_changes_select(0, NULL)`", "SELECT count(*) FROM cloudsync_changes_select(0, NULL)", 4.0),
        (
            "`cloudsync_payload_encode` over `cloudsync_changes`",
            "SELECT length(cloudsync_payload_encode(tbl, pk, col_name, col_value, col_version, db_version, site_id, cl, seq))
             FROM cloudsync_changes",
            7.0,
        ),
    ] {
        let times = medians(|_| millis(|| _ = ours.run(query)), |_| millis(|| _ = floor.run(COPY)));
        report(job, "ms", times, Some(target));
    }
    for (job, query) in [
        (
            "Its first 10 rows, beside a SELECT by key",
            "SELECT * FROM cloudsync_changes_select(0, NULL) LIMIT 10",
        ),
        ("Its `max(db_version)`, beside the same", "SELECT max(db_version) FROM cloudsync_changes"),
    ] {
        let run = |query| pgbench(cluster, &db, "owner", query, 1);
        report(job, "µs", medians(|_| run(query), |_| run(SELECT_BY_KEY)), Some(5.0));
    }
}
