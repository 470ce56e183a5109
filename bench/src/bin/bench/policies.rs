//! What a sync costs under each shape of policy, with nothing declared.

use cloudsync_bench::{medians, millis, pages_fetched, pinned, report};
use cloudsync_pg_test::fixtures::boards::{JOIN, ROWS_PER_TEAM, RULES, tenant};
use cloudsync_pg_test::{Cluster, Conn, Db, Download, Phone};

const TEAMS: usize = 2000;

fn new_device() -> Download {
    Download::of(fastrand::u128(..).to_be_bytes(), "max_window_rows => 50000")
}

/// Returns how many changes it has brought. `around` makes each call.
pub fn sync(download: &mut Download, mut around: impl FnMut(&mut dyn FnMut(&mut Conn))) -> f64 {
    let (mut changes, mut has_more) = (0, true);
    while has_more {
        around(&mut |conn| {
            let chunks = download.call(conn);
            changes += chunks.iter().map(|chunk| chunk.rows).sum::<i64>();
            has_more = chunks.last().is_some_and(|last| last.capped || !last.is_final);
        });
    }
    changes as f64
}

/// Those of a first sync, a poll and a join.
fn pages_in(db: &Db) -> [f64; 3] {
    let (mut download, mut alice) = (new_device(), db.connect("alice"));
    ["", "", JOIN].map(|write| {
        db.owner().run(write);
        let mut pages = 0.0;
        sync(&mut download, |call| pages += pages_fetched(&mut alice, call));
        pages
    })
}

pub fn syncs(cluster: &Cluster) {
    for (name, rule) in RULES {
        let [few, many] =
            [TEAMS, 10 * TEAMS].map(|teams| pages_in(&tenant(cluster, rule, teams, 3)));
        let jobs = [
            &format!("Pages of a first sync among 20,000 teams, beside 2,000, under {name}"),
            "…of a poll",
            "…of a join",
        ];
        for (step, job) in jobs.into_iter().enumerate() {
            report(job, "pages", [many[step], few[step]], Some(1.5));
        }

        let db = tenant(cluster, rule, TEAMS, 250 / ROWS_PER_TEAM);
        let (mut alice, mut owner) = (pinned(db.connect("alice")), pinned(db.owner()));
        alice.run("SET synchronous_commit = off");
        let teams: String =
            owner.one("SELECT array_agg(team)::text FROM members WHERE who = 'alice'");
        let select = format!("SELECT * FROM docs WHERE team = ANY ('{teams}')");
        let times = medians(
            |_| {
                1000.0
                    * millis(|| assert_eq!(sync(&mut new_device(), |call| call(&mut alice)), 750.0))
            },
            |_| 1000.0 * millis(|| owner.client.query(&select, &[]).unwrap()),
        );
        report(
            "…a first sync of 250 rows, beside their SELECT by an index",
            "µs",
            times,
            Some(6.0),
        );
    }
    past(cluster);
    leaving(cluster);
    memberships(cluster);
}

fn past(cluster: &Cluster) {
    let changes = [10, 0].map(|rounds| {
        let db = tenant(cluster, RULES[1].1, 100, 50);
        for _ in 0..rounds {
            db.owner().run(
                "UPDATE docs SET team = team + 1, body = md5(body); UPDATE docs SET team = team - 1;
                 INSERT INTO docs SELECT cloudsync_uuid(), team, card, 'brief' FROM docs; DELETE FROM docs WHERE body = 'brief'",
            );
        }
        let mut alice = db.connect("alice");
        sync(&mut new_device(), |call| call(&mut alice))
    });
    report(
        "What a new device gets in a tenant with a past, beside one without",
        "changes",
        changes,
        Some(1.05),
    );
}

fn leaving(cluster: &Cluster) {
    let [many, few] = [20_000, 2000].map(|rows| {
        let db = tenant(cluster, RULES[0].1, 10, 1);
        db.owner().run(&format!("INSERT INTO docs SELECT n, 1 FROM generate_series(1, {rows}) n"));
        let mut phone = Phone::known_to(&db, "alice");
        move |_| {
            db.owner().run(JOIN);
            phone.download();
            db.owner().run("DELETE FROM members WHERE (team, who) = (0, 'alice')");
            let chunks = phone.device.download.drain(&mut phone.server);
            1000.0
                * millis(|| chunks.iter().for_each(|chunk| _ = phone.device.apply(&chunk.payload)))
        }
    });
    report(
        "A device's time for leaving a team, with 20,000 other rows, beside 2,000",
        "µs",
        medians(many, few),
        Some(1.5),
    );
}

fn memberships(cluster: &Cluster) {
    let [with, without] = ["", "DROP EXTENSION cloudsync CASCADE"].map(|change| {
        let db = tenant(cluster, RULES[0].1, 10, 1);
        db.superuser().run(change);
        let mut owner = pinned(db.owner());
        move |_| {
            owner.run("TRUNCATE members");
            millis(|| {
                _ = owner
                    .run("INSERT INTO members SELECT n % 1000, n FROM generate_series(1, 100000) n")
            })
        }
    });
    report(
        "Writing 100,000 memberships, beside a database without the extension",
        "ms",
        medians(with, without),
        Some(1.05),
    );
}
