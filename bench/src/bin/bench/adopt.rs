//! Adopting a million changes, beside a tenth of them.

use cloudsync_bench::{ROWS, create_docs, docs_rows, millis, peak_private_mb, report};
use cloudsync_pg_test::{Cluster, project_file};

/// Milliseconds and MB.
fn measure(cluster: &Cluster, rows: usize) -> (f64, f64) {
    let db = cluster.database();
    let mut owner = db.owner();
    owner.run(&std::fs::read_to_string(project_file("pg_test/vectors/legacy_tenant.sql")).unwrap());
    owner.run(&create_docs("docs")).run(&format!(
        "INSERT INTO docs {};
         CREATE TABLE docs_cloudsync (LIKE tasks_cloudsync INCLUDING ALL);
         INSERT INTO docs_cloudsync SELECT cloudsync_pk_encode(id), name, 1, 10 + n / 100, n % 100 * 4 + place, 0
             FROM docs, unnest(ARRAY['owner', 'shape', 'body', 'n']) WITH ORDINALITY AS columns (name, place);
         INSERT INTO cloudsync_table_settings VALUES ('docs', '*', 'algo', 'cls');
         ANALYZE docs, docs_cloudsync",
        docs_rows("1", &rows.to_string(), rows)
    ));
    let mut time = 0.0;
    let memory = peak_private_mb(&mut db.owner(), |conn| {
        time = millis(|| {
            assert_eq!(
                conn.int("SELECT changes FROM cloudsync_adopt() WHERE table_name = 'docs'")
                    as usize,
                4 * rows
            )
        });
    });
    (time, memory)
}

pub fn adopt(cluster: &Cluster) {
    let [small, large] = [ROWS / 10, ROWS].map(|rows| measure(cluster, rows));
    report(
        "Adopting 1,000,000 changes, beside 10 times 100,000",
        "ms",
        [large.0, 10.0 * small.0],
        None,
    );
    report("Its peak memory, beside that of 100,000", "MB", [large.1, small.1], None);
}
