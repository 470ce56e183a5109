//! Full exports where the design is at its weakest: stale hints, wide rows and large values.

use cloudsync_bench::{ROWS, create_docs, docs_rows, tenant, tenant_with};
use cloudsync_pg_test::Cluster;

use crate::read::beside_copy;

pub fn export(cluster: &Cluster) {
    let db = tenant(cluster, ROWS);
    for (job, sql) in [
        ("Full export after every row was updated once", "UPDATE docs SET n = n + 1"),
        ("…and after VACUUM", "VACUUM"),
    ] {
        db.superuser().run(sql);
        beside_copy(job, &db, "owner", 4 * ROWS, None);
    }
    let db = tenant(cluster, ROWS);
    db.owner().run("CREATE INDEX by_owner ON docs (owner); CLUSTER docs USING by_owner");
    beside_copy("…after a rewrite that moved every row", &db, "owner", 4 * ROWS, None);

    let rows = format!(
        "SELECT gen_random_uuid(), owner, shape, body, n FROM ({}) AS rows (id, owner, shape, body, n)",
        docs_rows("low", "low + 99", ROWS)
    );
    let db = tenant_with(cluster, ROWS, &create_docs("docs").replace("id text", "id uuid"), &rows);
    beside_copy("…with random uuid keys", &db, "owner", 4 * ROWS, None);

    let [columns, values] = [|n| format!(", c{n} bigint"), |n| format!(", n + {n}")]
        .map(|item: fn(usize) -> String| (0..50).map(item).collect::<String>());
    let rows = format!("SELECT 'doc-' || n{values} FROM generate_series(low, low + 99) n");
    let db = tenant_with(
        cluster,
        20_000,
        &format!("CREATE TABLE docs (id text PRIMARY KEY{columns})"),
        &rows,
    );
    beside_copy("…of 20,000 rows of 50 columns", &db, "owner", 1_000_000, None);

    let noise = "SELECT string_agg(sha256(convert_to(n || '.' || part, 'UTF8')), '') FROM generate_series(1, 3457) part";
    let rows =
        format!("SELECT 'doc-' || n, ({noise}) FROM generate_series(low, least(low + 99, 1121)) n");
    let db =
        tenant_with(cluster, 1121, "CREATE TABLE docs (id text PRIMARY KEY, body bytea)", &rows);
    beside_copy("…of 124 MB of incompressible values in 1,121 rows", &db, "owner", 1121, None);
}
