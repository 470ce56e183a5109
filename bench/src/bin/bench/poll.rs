//! Polls that find nothing new, beside a SELECT by primary key.

use cloudsync_bench::{ROWS, SELECT_BY_KEY, create_docs, medians, pgbench, report, tenant};
use cloudsync_pg_test::{Cluster, Download};

pub fn nothing_new(cluster: &Cluster) {
    let db = tenant(cluster, ROWS);
    let (mut owner, mut synced) = (db.owner(), 1);
    for (tables, targets) in [(100, [Some(3.0), Some(5.0)]), (498, [None, None])] {
        for n in std::mem::replace(&mut synced, tables)..tables {
            owner.run(&format!(
                "{} SELECT cloudsync_init('t{n}'); INSERT INTO t{n} VALUES ('row')",
                create_docs(&format!("t{n}"))
            ));
        }
        let checkpoint = owner.db_version();
        let polls = [
            (
                format!("Poll with nothing new, {tables} synced tables"),
                Download { checkpoint, ..Download::new("max_window_rows => 50000") }.sql(),
            ),
            (
                "…through the view".into(),
                format!("SELECT * FROM cloudsync_changes WHERE db_version > {checkpoint}"),
            ),
        ];
        for ((job, sql), target) in polls.into_iter().zip(targets) {
            let by_key = |_| pgbench(cluster, &db, "owner", SELECT_BY_KEY, 1);
            report(
                &job,
                "µs",
                medians(|_| pgbench(cluster, &db, "owner", &sql, 1), by_key),
                target,
            );
        }
    }
}
