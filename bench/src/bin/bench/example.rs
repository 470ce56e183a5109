//! Polls and changes of access on the example's schema.

use cloudsync_bench::{medians, millis, pinned, report};
use cloudsync_pg_test::fixtures::teams::{FIELD_SERVICE, try_sign_in};
use cloudsync_pg_test::{Cluster, Conn, Download};

use crate::policies::sync;

/// 200 organisations, each with five members and five projects. A project has one member, ten tasks and ten comments.
const ROWS: &str = "
    CREATE FUNCTION id(kind text, n int) RETURNS uuid LANGUAGE sql IMMUTABLE RETURN md5(kind || n::text)::uuid;
    SELECT cloudsync_set('notices', 'on');
    INSERT INTO orgs SELECT id('org', n), n FROM generate_series(0, 199) n;
    INSERT INTO members SELECT id('org', n / 5), id('user', n) FROM generate_series(0, 999) n;
    INSERT INTO projects SELECT id('project', n), id('org', n / 5), n, id('user', n) FROM generate_series(0, 999) n;
    INSERT INTO tasks (id, org_id, project_id, assignee, title)
        SELECT id('task', n), id('org', n / 50), id('project', n / 10), id('user', n / 10), n FROM generate_series(0, 9999) n;
    INSERT INTO comments SELECT id('comment', n), id('task', n), id('user', n / 10), n FROM generate_series(0, 9999) n";

const SUBQUERIES: &str = "SELECT private.my_orgs(); SELECT private.my_projects(); SELECT auth.uid();
                          SELECT id FROM tasks WHERE assignee = auth.uid() OR project_id = ANY (ARRAY(SELECT private.my_projects()))";

/// The mean of some runs, in microseconds, each after `before`.
fn mean(conn: &mut Conn, sql: &str, mut before: impl FnMut()) -> f64 {
    let once = |_| {
        before();
        millis(|| _ = conn.run(sql))
    };
    (0..50).map(once).sum::<f64>() * 1000.0 / 50.0
}

pub fn syncs(cluster: &Cluster) {
    let db = cluster.database();
    let mut owner = db.owner();
    owner.run(FIELD_SERVICE).run(ROWS).run("SET synchronous_commit = off");
    db.superuser().run("VACUUM ANALYZE");
    let user: String = owner.one("SELECT id('user', 0)::text");
    let [mut server, mut floor] = [(); 2].map(|()| pinned(try_sign_in(&db, &user).unwrap()));
    let mut download = Download::new("max_window_rows => 50000");
    sync(&mut download, |call| call(&mut server));

    let (poll, mut by_key) = (download.sql(), pinned(db.owner()));
    let select = format!("SELECT * FROM tasks WHERE id = '{user}'");
    let times = medians(|_| mean(&mut server, &poll, || ()), |_| mean(&mut by_key, &select, || ()));
    report(
        "Poll with nothing new on the example's schema, beside a SELECT by key",
        "µs",
        times,
        Some(2.0),
    );
    let others_write = "UPDATE tasks SET title = title || '!' WHERE id = id('task', 5000);
                        UPDATE project_members SET user_id = gen_random_uuid() WHERE project_id = id('project', 500)";
    let times = medians(
        |_| mean(&mut server, &poll, || _ = owner.run(others_write)),
        |_| mean(&mut floor, SUBQUERIES, || ()),
    );
    report(
        "…after others have written and joined, beside the policies' subqueries",
        "µs",
        times,
        Some(2.0),
    );

    let all_changes =
        |server: &mut Conn| server.int("SELECT count(*) FROM cloudsync_changes") as f64;
    for (job, write) in [
        (
            "What a user gets for joining a project, beside the rows gained",
            "INSERT INTO project_members VALUES (id('project', 1), id('user', 0), id('org', 0))",
        ),
        ("…for a promotion", "UPDATE members SET role = 'admin' WHERE user_id = id('user', 0)"),
    ] {
        let before = all_changes(&mut server);
        owner.run(write);
        let changes = sync(&mut download, |call| call(&mut server));
        report(job, "changes", [changes, all_changes(&mut server) - before], Some(1.1));
    }
}
