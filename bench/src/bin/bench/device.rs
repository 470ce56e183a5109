//! What a user waits for: the server and the real device together.

use cloudsync_bench::{
    ROWS, create_docs, docs_rows, first_sync, medians, millis, pinned, report, tenant,
};
use cloudsync_pg_test::Cluster;

/// Each is measured once, since it takes long enough to be steady.
pub fn first_syncs(cluster: &Cluster) {
    let db = tenant(cluster, ROWS);
    let times = ["on", "off"].map(|packs| first_sync(&db, packs));
    report(
        "First sync of 250,000 rows to a real device, beside one without packs",
        "ms",
        times,
        Some(0.25),
    );
}

pub fn add_column(cluster: &Cluster) {
    const ROWS: usize = 2_000_000;
    let db = cluster.database();
    let [synced, plain] = ["docs", "plain"].map(|table| {
        let mut owner = pinned(db.owner());
        owner.run(&format!(
            "{} INSERT INTO {table} {}",
            create_docs(table),
            docs_rows("1", &ROWS.to_string(), ROWS)
        ));
        move |round| millis(|| _ = owner.run(&format!("ALTER TABLE {table} ADD c{round} int")))
    });
    db.owner().run("SELECT cloudsync_init('docs')");
    report("`ADD COLUMN` with no default on 2,000,000 rows", "ms", medians(synced, plain), None);
}
