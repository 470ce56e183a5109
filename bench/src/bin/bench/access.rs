//! What joining and leaving a project cost, and what tracking access adds to downloads and writes.
//! A document's `shape` stands for its project.

use cloudsync_bench::{
    ROWS, create_docs, docs_rows, medians, millis, pgbench, pinned, report, restrict_docs,
    tenant_with,
};
use cloudsync_pg_test::{Cluster, Conn, Db, Download};

use crate::scopes::{SET_SCOPE, history, timing};
use crate::write::{Synced, inserting, time_filling, with_source};

const PROJECT_ROWS: usize = 100_000;

pub const TRACK: &str = "SELECT cloudsync_set('notices', 'on'), cloudsync_track_access('docs')";

const PROJECTS: &str = "
    CREATE TABLE members (who text, shape text, role text, PRIMARY KEY (who, shape));
    SELECT cloudsync_init('docs'), cloudsync_init('members'), cloudsync_set('notices', 'on');
    SELECT cloudsync_set_scope('docs', 'shape'), cloudsync_set_scope('docs', 'owner');
    SELECT cloudsync_set_scope('members', 'shape');
    CREATE FUNCTION my_shapes() RETURNS SETOF text STABLE LANGUAGE sql SECURITY DEFINER
        AS 'SELECT shape FROM members WHERE who = session_user::text';
    GRANT SELECT ON docs, members TO alice, bob;
    ALTER TABLE docs ENABLE ROW LEVEL SECURITY; ALTER TABLE members ENABLE ROW LEVEL SECURITY;
    CREATE POLICY p ON docs USING (owner = current_user OR shape IN (SELECT my_shapes()));
    CREATE POLICY p ON members USING (shape IN (SELECT my_shapes()));
    SELECT cloudsync_set_membership('members', 'shape', 'shape', 'who = current_user', '{}');
    SELECT cloudsync_track_access('docs'), cloudsync_track_access('members');
    INSERT INTO members VALUES ('bob', 'bulk', 'member');";

const JOIN: &str = "INSERT INTO members VALUES ('alice', 'bulk', 'member')";
const LEAVE: &str = "DELETE FROM members WHERE who = 'alice'";

/// How many changes a device at that checkpoint receives.
fn download(conn: &mut Conn, checkpoint: i64) -> f64 {
    let mut download = Download { checkpoint, fetches_payloads: false, ..Download::new("") };
    download.drain(conn).iter().map(|chunk| chunk.rows as f64).sum()
}

pub fn memberships(cluster: &Cluster) {
    let create = format!("{} {PROJECTS}", create_docs("docs"));
    let batch = docs_rows("low", "low + 99", 2 * PROJECT_ROWS);
    let db = tenant_with(cluster, PROJECT_ROWS, &create, &batch);
    let mut owner = db.owner();
    let [mut alice, mut bob] = ["alice", "bob"].map(|role| pinned(db.connect(role)));

    let before_joining = owner.db_version();
    owner.run(JOIN);
    let others_changes = download(&mut bob, before_joining);
    let replay = |_| millis(|| assert!(download(&mut alice, before_joining) >= 400_000.0));
    let times = medians(replay, |_| millis(|| download(&mut bob, 0)));

    let adding = |shape: &'static str| {
        let mut owner = pinned(db.owner());
        owner.run("SET synchronous_commit = off");
        move |round| {
            let add =
                |n| format!("INSERT INTO members VALUES ('{round}-{n}', '{shape}', 'member')");
            millis(|| (0..200).for_each(|n| _ = owner.run(&add(n)))) * 1000.0 / 200.0
        }
    };
    let job = "Adding a member to a project of 100,000 rows, beside an empty one";
    report(job, "µs", medians(adding("bulk"), adding("empty")), Some(1.5));
    let job = "…what another member downloads, beside the membership's row";
    report(job, "changes", [others_changes, 1.0], Some(1.0));
    report("…the new member's download, beside a first sync", "ms", times, Some(1.5));

    for kept in [100, 10_000] {
        owner.run(&format!("UPDATE docs SET owner = 'alice' WHERE n <= {kept}"));
        let before_leaving = owner.db_version();
        owner.run(LEAVE);
        let changes = [download(&mut alice, before_leaving), f64::from(4 * kept)];
        let job =
            format!("What a leaver who still sees {kept} rows downloads, beside their changes");
        report(&job, "changes", changes, None);
        owner.run(JOIN);
    }
}

pub fn deletes_of_others(cluster: &Cluster) {
    let [short, long] = [ROWS / 10, ROWS].map(|rows| {
        let db = history(cluster, rows, &format!("{SET_SCOPE}; {TRACK}"));
        restrict_docs(&db, "owner = current_user");
        db.owner().run("DELETE FROM docs WHERE n % 10 = 1");
        db.superuser().run("VACUUM ANALYZE");
        db
    });
    let first_sync = Download::new("").sql();
    let times = medians(timing(&long, &first_sync), timing(&short, &first_sync));
    let job = "First sync at 1M changes, beside 100,000, after others have deleted a tenth";
    report(job, "µs", times, Some(1.5));
}

pub fn writes(cluster: &Cluster) {
    let [tracked, scoped] = [(); 2].map(|()| with_source(cluster, 100_000));
    let times = medians(
        inserting(&tracked, "docs", Synced::Tracked),
        inserting(&scoped, "docs", Synced::WithScope),
    );
    report("INSERT of 100,000 tracked rows, beside a scope alone", "ms", times, Some(1.3));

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
