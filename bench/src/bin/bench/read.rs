//! Downloads, beside a binary COPY of the table by the same role.

use cloudsync_bench::{
    COPY, GRANTS, IN_GRANTS, ROWS, TAIL_ROWS, medians, millis, pinned, report, restrict_docs,
    tenant,
};
use cloudsync_pg_test::{Cluster, Conn, Db, Download};

/// Downloads everything, and returns the changes and bytes. The payloads stay on the server, as
/// the floor's rows do.
pub fn export_all(conn: &mut Conn, limits: &str) -> (usize, usize) {
    // A device that had downloaded under other policies would also get a replay.
    let (mut download, mut total) =
        (Download::of(fastrand::u128(..).to_be_bytes(), limits), (0, 0));
    download.fetches_payloads = false;
    for chunk in download.drain(conn) {
        total = (total.0 + chunk.rows as usize, total.1 + chunk.size);
    }
    total
}

pub fn beside_copy(job: &str, db: &Db, role: &str, changes: usize, target: Option<f64>) {
    let (mut conn, mut other) = (pinned(db.connect(role)), pinned(db.connect(role)));
    let export = |_| millis(|| assert_eq!(export_all(&mut conn, "").0, changes));
    let copy = |_| millis(|| _ = other.run(COPY));
    report(job, "ms", medians(export, copy), target);
}

pub fn export(cluster: &Cluster) {
    let db = tenant(cluster, ROWS);
    let (mut owner, mut other) = (pinned(db.owner()), pinned(db.owner()));
    beside_copy("Full export", &db, "owner", 4 * ROWS, Some(3.5));
    for (job, limits, target) in [
        ("…in windows of 50,000 changes, beside one call", "max_window_rows => 50000", Some(1.2)),
        ("…paged with `max_chunks => 1`, beside one call", "max_chunks => 1", Some(1.2)),
        ("…with zstd, beside lz4", "compression => 'zstd'", None),
    ] {
        report(
            job,
            "ms",
            medians(
                |_| millis(|| export_all(&mut owner, limits)),
                |_| millis(|| export_all(&mut other, "")),
            ),
            target,
        );
    }
    let sizes =
        ["compression => 'zstd'", ""].map(|limits| export_all(&mut owner, limits).1 as f64 / 1e6);
    report("…its size with zstd, beside lz4", "MB", sizes, None);

    owner.run(GRANTS).run("CREATE FUNCTION may_see(shape text) RETURNS boolean STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN shape = 'tail'; END $$",
    );
    for (job, rule, target) in [
        ("50 rows visible, rule `shape = 'tail'`", "shape = 'tail'", 7.0),
        ("…rule `EXISTS` over an unindexed 10,000-row table", IN_GRANTS, 7.0),
        ("…rule that calls a PL/pgSQL function", "may_see(shape)", 3.0),
    ] {
        restrict_docs(&db, rule);
        beside_copy(job, &db, "alice", 4 * TAIL_ROWS, Some(target));
    }
}
