//! Downloads, beside a binary COPY of the table by the same role.

use cloudsync_bench::{
    ROWS, TAIL_ROWS, medians, millis, peak_private_mb, report, restrict_docs, tenant,
};
use cloudsync_pg_test::{Cluster, Conn, Download};

/// One unbounded call, whose payloads stay on the server as the floor's rows do.
fn export_all(conn: &mut Conn, expected_rows: usize) {
    let sql = Download::new("").sql().replace("SELECT *", "SELECT sum(rows)");
    assert_eq!(conn.int(&sql) as usize, 4 * expected_rows);
}

fn beside_copy(
    job: &str,
    conn: &mut Conn,
    other: &mut Conn,
    expected_rows: usize,
    target: Option<f64>,
) {
    let copy = |_| millis(|| _ = other.run("COPY docs TO '/dev/null' (FORMAT binary)"));
    report(job, "ms", medians(|_| millis(|| export_all(conn, expected_rows)), copy), target);
}

pub fn export(cluster: &Cluster) {
    let db = tenant(cluster, ROWS);
    beside_copy("Full export", &mut db.owner(), &mut db.owner(), ROWS, Some(6.0));
    restrict_docs(&db, "shape = 'tail'");
    beside_copy(
        "50 rows visible under `shape = 'tail'`",
        &mut db.connect("alice"),
        &mut db.connect("alice"),
        TAIL_ROWS,
        Some(7.0),
    );

    let memory = [(db, ROWS), (tenant(cluster, ROWS / 10), ROWS / 10)];
    let memory =
        memory.map(|(db, rows)| peak_private_mb(&mut db.owner(), |conn| export_all(conn, rows)));
    report(
        "Peak memory of a full export, beside that of a tenth of the history",
        "MB",
        memory,
        None,
    );
}
