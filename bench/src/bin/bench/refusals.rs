//! Uploads from a device whose schema has notices.

use cloudsync_bench::{medians, millis, peak_private_mb, pinned, report};
use cloudsync_pg_test::{Cluster, Conn, Db, Owned, payload_of};

use crate::write::{Synced, time_filling, with_source};

const NOTICES_ON: &str = "SELECT cloudsync_set('notices', 'on')";

/// No row passes.
const FORBIDDEN: &str = "CHECK (next IS NULL)";

/// A row passes only once the one after it is there.
const CHAINED: &str = "CHECK (next = 'end' OR is_there(next))";

pub fn uploads(cluster: &Cluster) {
    const ROWS: usize = 25_000;
    let mut sender = with_source(cluster, ROWS).owner();
    sender.run("ALTER TABLE source RENAME TO docs; SELECT cloudsync_init('docs')");
    let [with, without] = [NOTICES_ON, "SELECT"].map(|setting| {
        let db = cluster.database();
        let mut owner = pinned(db.owner());
        // The payload's schema hash decides how it is applied.
        sender.run("SELECT cloudsync_set('notices', NULL)").run(setting);
        owner.run(setting);
        let payload: Vec<u8> =
            sender.one("SELECT cloudsync_payload_blob_checked(0, 0, NULL, false, 0)");
        move |_| time_filling(&db, &mut owner, "docs", Synced::Yes, |conn| _ = conn.apply(&payload))
    });
    report(
        "Apply of 100,000 changes with notices, beside none",
        "ms",
        medians(with, without),
        Some(1.1),
    );

    for (job, rule, is_refused) in
        [("are all refused", FORBIDDEN, true), ("each wait for the next", CHAINED, false)]
    {
        let [large, small] =
            [100_000, 10_000].map(|rows| apply_chain(&cluster.database(), rule, rows, is_refused));
        report(
            &format!("100,000 rows that {job}, beside 10 times 10,000"),
            "ms",
            [large[0], 10.0 * small[0]],
            None,
        );
        report("…its peak memory, beside that of 10,000", "MB", [large[1], small[1]], None);
    }
}

/// Returns the time and the peak memory of uploading rows that each name the next.
fn apply_chain(db: &Db, rule: &str, rows: i64, is_refused: bool) -> [f64; 2] {
    let mut owner = pinned(db.owner());
    owner.run(&format!(
        "CREATE FUNCTION is_there(wanted text) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off
             AS $$ BEGIN RETURN EXISTS (SELECT FROM links WHERE id = wanted); END $$;
         CREATE TABLE links (id text PRIMARY KEY, next text {rule});
         SELECT cloudsync_init('links'); {NOTICES_ON}"
    ));
    let link = |n: i64| {
        let next = if n == rows { "end".into() } else { (n + 1).to_string() };
        Owned { db_version: n, ..Owned::text("links", &n.to_string(), "next", &next, 1) }
    };
    let payload = payload_of(&Vec::from_iter((1..=rows).map(link)), owner.schema_hash());
    let mut time = 0.0;
    let peak =
        peak_private_mb(&mut owner, |conn: &mut Conn| time = millis(|| conn.apply(&payload)));
    assert_eq!(
        owner.int("SELECT refusals FROM cloudsync_status()"),
        if is_refused { rows } else { 0 }
    );
    [time, peak]
}
