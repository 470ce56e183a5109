//! Whether the advice of `cloudsync_policy_report` helps.

use cloudsync_bench::{
    GRANTS, IN_GRANTS, ROWS, medians, millis, pinned, report, restrict_docs, tenant,
};
use cloudsync_pg_test::{Cluster, Conn, Download};

const JOB_SECONDS: f64 = 1.0;

fn time_window(conn: &mut Conn, changes: i64) -> f64 {
    millis(|| Download::new(&format!("max_window_rows => {changes}")).call(conn))
}

fn time_advised_window(conn: &mut Conn) -> f64 {
    let changes = conn.int(&format!(
        "SELECT max_window_rows FROM cloudsync_policy_report('docs', {JOB_SECONDS})"
    ));
    time_window(conn, changes)
}

pub fn follow(cluster: &Cluster) {
    let [indexed, plain] = [(); 2].map(|()| tenant(cluster, ROWS));
    for (name, rule) in
        [("rule `EXISTS`", IN_GRANTS), ("that subquery in a function", "is_granted(shape)")]
    {
        let [mut with, mut without] = [&indexed, &plain].map(|db| {
            db.owner().run("DROP TABLE IF EXISTS grants CASCADE").run(GRANTS).run(
                "CREATE OR REPLACE FUNCTION is_granted(wanted text) RETURNS boolean STABLE LANGUAGE plpgsql AS $$
                 BEGIN RETURN EXISTS (SELECT FROM grants WHERE shape = wanted AND member = current_user); END $$",
            );
            restrict_docs(db, rule);
            pinned(db.connect("alice"))
        });
        // Only one grant is hers, as in a table that many users share.
        for db in [&indexed, &plain] {
            db.owner()
                .run("UPDATE grants SET member = shape WHERE shape <> 'tail'")
                .run("VACUUM FULL ANALYZE grants");
        }
        let advice = with.rows("SELECT unnest(index_advice) FROM cloudsync_policy_report('docs')");
        assert!(!advice.is_empty());
        indexed.owner().run(&advice.join(";"));

        let times = medians(|_| time_window(&mut with, 2000), |_| time_window(&mut without, 2000));
        report(
            &format!("A window of 2,000 changes with the advised index, beside none: {name}"),
            "ms",
            times,
            None,
        );
        for (conn, index) in [(&mut with, "with"), (&mut without, "without")] {
            let times = medians(|_| time_advised_window(conn), |_| JOB_SECONDS * 1e3);
            report(
                &format!("…the advised window {index} it, beside the job's time"),
                "ms",
                times,
                None,
            );
        }
    }
}
