//! Finding rows by key in a table of 300 hash partitions, beside one of a single partition.

use cloudsync_bench::{
    create_docs, docs_rows, medians, millis, pages_fetched, pinned, report, tenant_with,
};
use cloudsync_pg_test::{Cluster, Db, Owned};

use crate::read::export_all;

const ROWS: usize = 100_000;

fn partitioned(cluster: &Cluster, partitions: usize) -> Db {
    let create = format!(
        "{} PARTITION BY HASH (id);
         DO $$ BEGIN FOR n IN 0..{partitions} - 1 LOOP
             EXECUTE format('CREATE TABLE docs_%s PARTITION OF docs FOR VALUES WITH (MODULUS {partitions}, REMAINDER %1$s)', n);
         END LOOP; END $$",
        create_docs("docs").trim_end_matches(';')
    );
    tenant_with(cluster, ROWS, &create, &docs_rows("low", "low + 99", ROWS))
}

fn pages_of_apply(db: &Db) -> f64 {
    let mut owner = db.owner();
    let updates = |version| -> Vec<_> {
        let update =
            |n| Owned::text("docs", &format!("doc-{:08}", n * 997), "body", "edited", version);
        (1..=100).map(update).collect()
    };
    // The first fills the connection's caches.
    owner.merge(&updates(3));
    pages_fetched(&mut owner, |conn| _ = conn.merge(&updates(5)))
}

pub fn by_key(cluster: &Cluster) {
    let both = [300, 1].map(|partitions| partitioned(cluster, partitions));
    let job = "Pages of an apply of 100 updates to 300 partitions, beside one";
    report(job, "pages", both.each_ref().map(pages_of_apply), Some(2.0));

    let [many, one] = both.each_ref().map(|db| {
        let mut owner = pinned(db.owner());
        owner.run("CREATE INDEX shuffled ON docs (body)").run("CLUSTER docs USING shuffled");
        move |_| millis(|| assert_eq!(export_all(&mut owner, "").0, 4 * ROWS))
    });
    report("…a full export of 100,000 rows after a rewrite", "ms", medians(many, one), None);
}
