//! Local writes and uploads, beside the same rows written to an unsynced table.

use cloudsync_bench::{
    ROWS, create_docs, docs_rows, medians, millis, peak_private_mb, pgbench, pinned, report, tenant,
};
use cloudsync_pg_test::{Cluster, Conn, Db};

/// A database whose table `source` holds the rows, so that making them is not part of any time.
pub fn with_source(cluster: &Cluster, rows: usize) -> Db {
    let db = cluster.database();
    db.owner()
        .run(&create_docs("source"))
        .run(&format!("INSERT INTO source {}", docs_rows("1", &rows.to_string(), rows)))
        .run("VACUUM source");
    db
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Synced {
    No,
    Yes,
    /// It is not tracked.
    WithScope,
    /// With a policy, from which its scope and its images are derived.
    Tracked,
}

/// Makes the table anew, and times `fill`.
pub fn time_filling(
    db: &Db,
    owner: &mut Conn,
    table: &str,
    synced: Synced,
    fill: impl FnOnce(&mut Conn),
) -> f64 {
    owner.run(&format!("DROP TABLE IF EXISTS {table}; {}", create_docs(table)));
    if synced != Synced::No {
        owner.run(&format!("SELECT cloudsync_init('{table}')"));
    }
    if synced == Synced::WithScope {
        owner.run(&format!("SELECT cloudsync_track_access('{table}', false), cloudsync_set_scope('{table}', 'owner')"));
    }
    if synced == Synced::Tracked {
        cloudsync_bench::restrict_docs(db, "owner = current_user");
    }
    db.superuser().run("VACUUM FULL cloudsync_private.log").run("CHECKPOINT");
    millis(|| fill(owner))
}

/// One connection serves all rounds, so that mapping the shared buffers is not part of any.
pub fn inserting(db: &Db, table: &str, synced: Synced) -> impl FnMut(usize) -> f64 {
    let mut owner = pinned(db.owner());
    move |_| {
        time_filling(db, &mut owner, table, synced, |conn| {
            _ = conn.run(&format!("INSERT INTO {table} TABLE source"))
        })
    }
}

pub fn insert(cluster: &Cluster) {
    let db = with_source(cluster, 100_000);
    let times = medians(inserting(&db, "docs", Synced::Yes), inserting(&db, "plain", Synced::No));
    report("INSERT of 100,000 rows", "ms", times, Some(2.3));

    let db = with_source(cluster, ROWS);
    let copy = |conn: &mut Conn, table| {
        millis(|| {
            _ = conn.run(&format!(
                "CREATE TABLE {table} AS TABLE source; ALTER TABLE {table} ADD PRIMARY KEY (id)"
            ))
        })
    };
    let init = |_| {
        let mut owner = pinned(db.owner());
        copy(owner.run("DROP TABLE IF EXISTS docs"), "docs");
        db.superuser().run("VACUUM FULL cloudsync_private.log").run("CHECKPOINT");
        millis(|| _ = owner.run("SELECT cloudsync_init('docs')"))
    };
    let times = medians(init, |_| {
        copy(pinned(db.superuser()).run("DROP TABLE IF EXISTS plain").run("CHECKPOINT"), "plain")
    });
    report(
        "`cloudsync_init` on a filled table, beside copying it and adding its key",
        "ms",
        times,
        Some(4.0),
    );

    let mut superuser = tenant(cluster, ROWS).superuser();
    let sizes = ["relnamespace = 'cloudsync_private'::regnamespace", "relname = 'docs'"]
        .map(|tables| superuser.int(&format!("SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND {tables}")) as f64 / 1e6);
    report("Metadata with its indexes, beside the table with its key", "MB", sizes, Some(0.9));
}

pub fn one_row(cluster: &Cluster) {
    const ROWS: usize = 50_000;
    let db = tenant(cluster, ROWS);
    db.owner()
        .run(&create_docs("plain"))
        .run("INSERT INTO plain TABLE docs")
        .run("VACUUM ANALYZE plain");
    let insert = "INSERT INTO {table} VALUES (gen_random_uuid(), 'user', 'bulk', repeat('0123456789', 10), 1);";
    let update = &format!(
        "\\set n random(1, {ROWS})\nUPDATE {{table}} SET n = n + 1 WHERE id = 'doc-' || lpad(:n::text, 8, '0');"
    )[..];
    for (verb, script, clients, target) in [
        ("UPDATE", update, 1, 1.8),
        ("UPDATE", update, 4, 1.7),
        ("UPDATE", update, 64, 2.2),
        ("INSERT", insert, 1, 1.7),
        ("INSERT", insert, 4, 1.7),
    ] {
        let run =
            |table| pgbench(cluster, &db, "owner", &script.replace("{table}", table), clients);
        let times = medians(|_| run("docs"), |_| run("plain"));
        report(&format!("pgbench one-row {verb}, {clients} at a time"), "µs", times, Some(target));
    }
}

pub fn apply(cluster: &Cluster) {
    let [small, large] = [25_000, 250_000].map(|rows| {
        let (sender, db) = (with_source(cluster, rows), with_source(cluster, rows));
        let mut sender = sender.owner();
        sender.run("ALTER TABLE source RENAME TO docs; SELECT cloudsync_init('docs')");
        let payload: Vec<u8> =
            sender.one("SELECT cloudsync_payload_blob_checked(0, 0, NULL, false, 0)");
        let mut owner = pinned(db.owner());
        let apply = |_| {
            time_filling(&db, &mut owner, "docs", Synced::Yes, |conn| {
                assert_eq!(conn.apply(&payload) as usize, 4 * rows)
            })
        };
        medians(apply, inserting(&db, "plain", Synced::No))
    });
    report("Apply of 100,000 changes", "ms", small, Some(3.5));
    report("Apply of 1,000,000 changes", "ms", large, None);
    report("The same, beside 10 applies of 100,000", "ms", [large[0], 10.0 * small[0]], None);
}

pub fn apply_memory(cluster: &Cluster) {
    let create =
        "CREATE TABLE counts (id uuid PRIMARY KEY, n int); SELECT cloudsync_init('counts')";
    let mut sender = cluster.database().owner();
    sender
        .run(create)
        .run("INSERT INTO counts SELECT gen_random_uuid(), generate_series(1, 1000000)");
    let payload: Vec<u8> =
        sender.one("SELECT cloudsync_payload_blob_checked(0, 0, NULL, false, 0)");
    let expanded =
        sender.int("SELECT window_bytes FROM cloudsync_payload_chunks(0) WHERE is_final");
    let peak =
        peak_private_mb(cluster.database().owner().run(create), |conn| _ = conn.apply(&payload));
    let job = "Peak memory of an apply of 1,000,000 one-column rows, beside its expanded payload";
    report(job, "MB", [peak, expanded as f64 / 1024.0 / 1024.0], None);
}
