//! A sync costs what its user sees, with nothing declared. It is measured from outside, in pages and calls.

use cloudsync_pg_test::fixtures::boards::{JOIN, ROWS_PER_TEAM, RULES, tenant};
use cloudsync_pg_test::fixtures::scopes::{confinement, set_policy};
use cloudsync_pg_test::fixtures::teams::{NOTES, teams};
use cloudsync_pg_test::{Cluster, Conn, Db, Download, Phone};

const CHANGES_PER_TEAM: i64 = 3 * ROWS_PER_TEAM as i64;

/// The changes, calls and pages of one sync.
fn sync(download: &mut Download, conn: &mut Conn) -> [i64; 3] {
    let pages = "SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE oid >= 16384";
    let mut sums = [0; 3];
    loop {
        let before = conn.run("BEGIN").int(pages);
        let chunks = download.call(conn);
        sums = [
            sums[0] + chunks.iter().map(|it| it.rows).sum::<i64>(),
            sums[1] + 1,
            sums[2] + conn.int(pages) - before,
        ];
        conn.run("COMMIT");
        if chunks.last().is_none_or(|last| last.is_final && !last.capped) {
            return sums;
        }
    }
}

/// Those of a first sync, a poll and a join.
fn pages_in(db: &Db, own: i64) -> [i64; 3] {
    let (mut download, mut alice) = (Download::new("max_window_rows => 1000"), db.connect("alice"));
    [("", own), ("", 0), (JOIN, 1)].map(|(write, teams_gained)| {
        db.owner().run(write);
        let [changes, _, pages] = sync(&mut download, &mut alice);
        assert_eq!(changes, teams_gained * CHANGES_PER_TEAM);
        pages
    })
}

#[test]
fn pages_do_not_grow_with_the_teams_of_others() {
    for (name, rule) in RULES {
        let [few, many] =
            [1000, 6000].map(|teams| pages_in(&tenant(Cluster::shared(), rule, teams, 3), 3));
        assert!((0..3).all(|step| 2 * many[step] <= 3 * few[step]), "{name}: {few:?} and {many:?}");
    }
}

#[test]
fn more_values_than_a_budget_has_room_for_do_not_bring_back_the_plain_walk() {
    for own in [200, 300, 1200] {
        let db = tenant(Cluster::shared(), RULES[0].1, 12_000, own);
        let [changes, calls, _] =
            sync(&mut Download::new("max_window_rows => 1000"), &mut db.connect("alice"));
        assert_eq!(changes, own as i64 * CHANGES_PER_TEAM);
        assert!(calls <= 6 + changes / 400, "{calls} calls for {own} teams");
    }
}

#[test]
fn a_new_device_gets_no_past() {
    for (name, rule) in [RULES[0], RULES[3], RULES[5]] {
        let db = tenant(Cluster::shared(), rule, 20, 4);
        for _ in 0..3 {
            db.owner().run(
                "UPDATE docs SET body = body || '!'; UPDATE docs SET team = team + 1, card = card + 1; UPDATE docs SET team = team - 1, card = card - 1;
                 INSERT INTO docs SELECT cloudsync_uuid(), team, card, 'brief' FROM docs; DELETE FROM docs WHERE body = 'brief';
                 SELECT cloudsync_recheck()",
            );
        }
        for (site, limits) in [(1, ""), (2, "max_window_rows => 7")] {
            let [changes, ..] =
                sync(&mut Download::of([site; 16], limits), &mut db.connect("alice"));
            assert_eq!(changes, 4 * CHANGES_PER_TEAM, "{name}, {limits}");
        }
    }
}

#[test]
fn the_report_says_what_a_sweep_costs_and_its_declaration_ends_it() {
    let db = tenant(Cluster::shared(), RULES[0].1, 1000, 3);
    let mut owner = db.owner();
    owner.run("CREATE FUNCTION opaque(int) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN PERFORM; RETURN in_sql($1); END $$");
    set_policy(&mut owner, "docs", "opaque(team)");
    let advice = confinement(&mut db.connect("alice"), "docs").unwrap_err();
    assert!(
        advice.contains("every value of (\"team\") in the table's 5000 rows")
            && advice.contains("\" IN (SELECT"),
        "{advice}"
    );
    let poll = || {
        let (mut download, mut alice) = (Download::new(""), db.connect("alice"));
        assert_eq!(download.changes(&mut alice).len() as i64, 3 * CHANGES_PER_TEAM);
        sync(&mut download, &mut alice)[2]
    };
    let swept = poll();
    let call = advice.lines().last().unwrap();
    owner.run(
        &call
            .replace("<table>", "members")
            .replace("<column>", "team")
            .replace("<condition on the user>", "who = current_user"),
    );
    assert!(poll() * 20 < swept);
    assert!(!confinement(&mut db.connect("alice"), "docs").unwrap_err().contains("Each sync"));
}

#[test]
fn a_device_finds_what_it_withdraws_by_an_index() {
    let [few, many] = [300, 3000].map(|others| {
        let (db, mut owner, _) = teams();
        owner.run(&format!(
            "INSERT INTO notes SELECT n, 'c', 'alice' FROM generate_series(1, {others}) n"
        ));
        let mut alice = Phone::known_to(&db, "alice");
        owner.run("DELETE FROM members");
        let count_steps = |phone: &mut Phone| {
            phone.device.command(serde_json::json!({ "command": "countSteps" })).unwrap()
        };
        count_steps(&mut alice);
        let steps = count_steps(alice.download()).as_u64().unwrap();
        alice.assert_in_step(NOTES);
        steps
    });
    assert!(2 * many <= 3 * few, "{few} and {many} steps");
}
