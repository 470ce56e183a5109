//! The tutorial and the transaction of `docs/deployment.md`, run as they are written.

use std::path::Path;

use cloudsync_pg_test::fixtures::{code_blocks, run_javascript, sql_examples};
use cloudsync_pg_test::{Cluster, Db, Pooler, project_file};
use serde_json::json;

const TUTORIAL: &str = "docs/tutorial.md";

/// Its JavaScript as it stands, and between that its SQL as calls of psql.
fn tutorial_as_module(cluster: &Cluster) -> String {
    let page = std::fs::read_to_string(project_file(TUTORIAL)).unwrap();
    let mut module = String::from("import { execFileSync } from 'node:child_process';\n");
    // Each block gets a new psql, which connects to where the one before has ended.
    let mut last_connect = "\\connect postgres";
    for block in page.split("```") {
        if let Some(code) = block.strip_prefix("js\n") {
            module += code;
        } else if let Some(sql) = block.strip_prefix("sql\n") {
            let options =
                json!(["-Xv", "ON_ERROR_STOP=1", "-h", cluster.dir, "postgres", "postgres"]);
            let input = json!({ "input": format!("{last_connect}\n{sql}") });
            module += &format!(
                "execFileSync({}, {options}, {input});\n",
                json!(Cluster::program("psql"))
            );
            last_connect =
                sql.lines().rfind(|it| it.starts_with("\\connect")).unwrap_or(last_connect);
        }
    }
    module
}

/// The tutorial's server connects to `socket`.
fn assert_tutorial_prints_what_it_says(cluster: &Cluster, socket: &Path) {
    cluster.connect("postgres", "postgres").run("DROP ROLE authenticated");
    let db = Db { socket: socket.into(), name: "postgres".into() };
    let promised = code_blocks(TUTORIAL, "text");
    assert!(promised.len() > 5);
    assert_eq!(run_javascript(&db, &tutorial_as_module(cluster)), promised.concat());
}

#[test]
fn the_tutorial_prints_what_it_says() {
    let cluster = Cluster::new("fsync = off");
    assert_tutorial_prints_what_it_says(&cluster, &cluster.dir);
}

#[test]
fn the_tutorial_works_through_pgbouncer_with_all_users_on_one_connection() {
    let cluster = Cluster::new("fsync = off");
    let pooler = Pooler::new(&cluster, "sync_server");
    assert_tutorial_prints_what_it_says(&cluster, &pooler.dir);
    assert_eq!(pooler.log().matches("new connection to server").count(), 1, "{}", pooler.log());
}

#[test]
fn a_requests_transaction_shows_its_users_rows_and_leaves_nothing_to_the_next_client() {
    let cluster = Cluster::new("fsync = off");
    let db = cluster.database();
    db.superuser().run(&code_blocks("docs/deployment.md", "text")[0]);
    db.owner().run(&sql_examples("docs/existing-app.md")[0]).run(
        "INSERT INTO tasks (user_id, title)
         SELECT ('0190a1b2-0000-7000-8000-00000000000' || n)::uuid, 'task' FROM unnest('{1, 2, 2}'::int[]) n",
    );
    let pooler = Pooler::new(&cluster, "sync_server");
    let [mut client, mut next_client] = [(); 2].map(|()| pooler.connect(&db.name, "sync_server"));
    let backend = client.rows("SELECT pg_backend_pid()").concat();
    let request = &sql_examples("docs/deployment.md")[0];
    for (claims, changes) in [("0001\"}", "2|"), ("0002\"}", "4|"), ("0003\"}", "0|")] {
        let mut rows = Vec::new();
        for statement in request.replace("0001\"}", claims).split_inclusive(';') {
            rows.extend(client.rows(statement));
        }
        assert!(rows[1].starts_with(changes) && rows[1].ends_with("|t|1"), "{rows:?}");
        assert_eq!(
            next_client.rows(
                "SELECT pg_backend_pid(), current_user, current_setting('request.jwt.claims')"
            ),
            [format!("{backend}|sync_server|")]
        );
    }
}
