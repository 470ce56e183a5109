//! What following access adds to downloads and writes.

use cloudsync_bench::{ROWS, medians, millis, pgbench, pinned, report, restrict_docs};
use cloudsync_pg_test::{Cluster, Db};

use crate::scopes::{FIRST_SYNC, SET_SCOPE, history, timing};
use crate::write::{Synced, inserting, time_filling, with_source};

pub fn deletes_of_others(cluster: &Cluster) {
    let [short, long] = [ROWS / 10, ROWS].map(|rows| {
        let db = history(cluster, rows, SET_SCOPE);
        restrict_docs(&db, "owner = current_user");
        db.owner().run("CALL cloudsync_maintain()").run("DELETE FROM docs WHERE n % 10 = 1");
        db.superuser().run("VACUUM ANALYZE");
        db
    });
    let times = medians(timing(&long, FIRST_SYNC), timing(&short, FIRST_SYNC));
    let job = "First sync at 1M changes, beside 100,000, after others have deleted a tenth";
    report(job, "µs", times, Some(1.5));
}

pub fn writes(cluster: &Cluster) {
    let [tracked, scoped] = [(); 2].map(|()| with_source(cluster, 100_000));
    let times = medians(
        inserting(&tracked, "docs", Synced::Tracked),
        inserting(&scoped, "docs", Synced::WithScope),
    );
    report(
        "INSERT of 100,000 rows under a policy, beside an untracked table with its scope",
        "ms",
        times,
        Some(1.3),
    );

    for (job, change) in [("UPDATE", "n = n + 1"), ("UPDATE of the scope", "owner = 'user' || :m")]
    {
        let update = format!(
            "\\set n random(1, 100000)\n\\set m random(1, 1000)
             UPDATE docs SET {change} WHERE id = 'doc-' || lpad(:n::text, 8, '0');"
        );
        let run = |db| pgbench(cluster, db, "owner", &update, 1);
        let times = medians(|_| run(&tracked), |_| run(&scoped));
        report(&format!("…pgbench one-row {job}"), "µs", times, Some(1.3));
    }

    let deleting = |db: &Db, synced| {
        let mut owner = pinned(db.owner());
        time_filling(db, &mut owner, "docs", synced, |it| {
            _ = it.run("INSERT INTO docs TABLE source")
        });
        millis(|| _ = owner.run("DELETE FROM docs"))
    };
    let times =
        medians(|_| deleting(&tracked, Synced::Tracked), |_| deleting(&scoped, Synced::WithScope));
    report("…DELETE of 100,000 rows", "ms", times, Some(1.3));
}
