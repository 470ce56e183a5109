//! Local writes and uploads, beside the same rows written to an unsynced table.

use cloudsync_bench::{create_docs, docs_rows, medians, millis, report};
use cloudsync_pg_test::{Cluster, Conn, Db};

/// A database whose table `source` holds the rows, so that making them is not part of any time.
fn with_source(cluster: &Cluster, rows: usize) -> Db {
    let db = cluster.database();
    db.owner()
        .run(&create_docs("source"))
        .run(&format!("INSERT INTO source {}", docs_rows("1", &rows.to_string(), rows)))
        .run("VACUUM source");
    db
}

/// Makes the table anew, and times `fill`.
fn time_filling(db: &Db, table: &str, synced: bool, fill: impl FnOnce(&mut Conn)) -> f64 {
    let mut owner = db.owner();
    owner.run(&format!("DROP TABLE IF EXISTS {table}; {}", create_docs(table)));
    if synced {
        owner.run(&format!("SELECT cloudsync_init('{table}')"));
    }
    db.superuser().run("VACUUM FULL cloudsync_private.log").run("CHECKPOINT");
    millis(|| fill(&mut owner))
}

fn time_insert(db: &Db, table: &str, synced: bool) -> f64 {
    time_filling(db, table, synced, |conn| {
        _ = conn.run(&format!("INSERT INTO {table} TABLE source"))
    })
}

pub fn insert(cluster: &Cluster) {
    let db = with_source(cluster, 100_000);
    let times = medians(|_| time_insert(&db, "docs", true), |_| time_insert(&db, "plain", false));
    report("INSERT of 100,000 rows", "ms", times, Some(2.2));
}

pub fn apply(cluster: &Cluster) {
    let [small, large] = [25_000, 250_000].map(|rows| {
        let (sender, db) = (with_source(cluster, rows), with_source(cluster, rows));
        let mut sender = sender.owner();
        sender.run("ALTER TABLE source RENAME TO docs; SELECT cloudsync_init('docs')");
        let payload: Vec<u8> =
            sender.one("SELECT cloudsync_payload_blob_checked(0, 0, NULL, false, 0)");
        let apply = |_| {
            time_filling(&db, "docs", true, |conn| {
                assert_eq!(conn.apply(&payload) as usize, 4 * rows)
            })
        };
        medians(apply, |_| time_insert(&db, "plain", false))
    });
    report("Apply of 100,000 changes", "ms", small, Some(4.0));
    report("Apply of 1,000,000 changes", "ms", large, None);
    report("The same, beside 10 applies of 100,000", "ms", [large[0], 10.0 * small[0]], None);
}
