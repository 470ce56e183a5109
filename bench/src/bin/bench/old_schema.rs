//! Downloads in an old schema, beside the same in the present one.

use cloudsync_bench::{ROWS, medians, millis, pgbench, pinned, report, tenant};
use cloudsync_pg_test::{Cluster, Download};

use crate::read::export_all;

pub fn downloads(cluster: &Cluster) {
    let db = tenant(cluster, ROWS);
    let [mut old, mut present] = [(); 2].map(|()| pinned(db.owner()));
    let argument = format!("schema_hash => {}", old.schema_hash().cast_signed());
    // Renames leave both schemas the same changes to serve.
    old.run("ALTER TABLE docs RENAME body TO text; ALTER TABLE docs RENAME TO refs");
    let times = medians(
        |_| millis(|| assert_eq!(export_all(&mut old, &argument).0, 4 * ROWS)),
        |_| millis(|| export_all(&mut present, "")),
    );
    report("Full export in an old schema, beside the present one", "ms", times, Some(1.1));

    let checkpoint = old.db_version() - 1;
    let [old, present] = [&argument[..], "schema_hash => NULL"].map(|argument| {
        let poll = Download { checkpoint, ..Download::new(argument) }.sql();
        let db = &db;
        move |_| pgbench(cluster, db, "owner", &poll, 1)
    });
    report("…a poll that finds 400 changes", "µs", medians(old, present), Some(1.1));
}
