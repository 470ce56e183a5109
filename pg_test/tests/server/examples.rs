//! The example, the prepare loop that it shows, and the SQL in the docs.

use std::process::Command;

use cloudsync_pg_test::{Db, Device, Download, project_file};

use crate::fixtures::{add_notes, private_notes, sql_examples};

#[test]
fn the_example_syncs_both_ways_past_an_empty_window_and_shows_a_refusal() {
    let (db, _) = Db::with("");
    let mut node = Command::new("node");
    node.arg(project_file("examples/sync.js"))
        .env("PGHOST", &db.socket)
        .env("PGUSER", "owner")
        .env("PGDATABASE", &db.name);
    let output = node.env_remove("PGPORT").env_remove("PGSSLMODE").output().unwrap();
    let both = "written on the server, written on the device";
    let refusal = r#"could not save "written for another": new row violates row-level security policy for table "todos""#;
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        format!("checkpoint 1\n{refusal}\ndevice: {both}\nserver: {both}\n"),
        "{output:?}"
    );
}

#[test]
fn a_job_killed_after_any_call_resumes_from_its_checkpoint() {
    let (db, mut owner) = private_notes();
    for (role, rows) in [("alice", 3), ("bob", 12), ("alice", 12), ("bob", 2), ("alice", 1)] {
        add_notes(&mut owner, role, rows);
    }
    let (limits, query) = ("max_window_rows => 10", "SELECT * FROM notes ORDER BY id");
    for calls in 0..Download::new(limits).drain(&mut owner).len() {
        let mut job = db.connect("alice");
        let (mut device, mut download) =
            (Device::like(&mut job, &["notes"]), Download::new(limits));
        for chunk in (0..calls).flat_map(|_| download.call(&mut job)) {
            device.apply(&chunk.payload);
        }
        db.superuser()
            .run(&format!("SELECT pg_terminate_backend({})", job.int("pg_backend_pid()")));
        // The cursor dies with the job, and the data moves on meanwhile.
        owner.run("UPDATE notes SET body = body || '!' WHERE id = (SELECT min(id) FROM notes WHERE owner = 'alice')");
        device.download = Download { checkpoint: download.checkpoint, ..Download::new(limits) };
        let mut next_job = db.connect("alice");
        device.pull(&mut next_job);
        assert_eq!(device.rows(query), next_job.rows(query), "killed after {calls} calls");
    }
}

#[test]
fn the_readmes_sql_runs() {
    let (_, mut owner) = Db::with("");
    let examples = sql_examples("README.md").concat();
    let last_rows: Vec<_> =
        examples.split_inclusive(';').flat_map(|statement| owner.rows(statement)).collect();
    assert!(last_rows.last().unwrap().ends_with("|t|1"), "{last_rows:?}");
}

#[test]
fn the_jwt_example_sends_each_user_their_own_rows() {
    let (db, _) = Db::with("");
    let (mut server, examples) = (db.superuser(), sql_examples("docs/security.md"));
    server.run("CREATE ROLE authenticated").run(&examples[0]).run(
        "INSERT INTO tasks (user_id, title)
         SELECT ('0190a1b2-0000-7000-8000-00000000000' || n)::uuid, 'task' FROM unnest('{1, 2, 2}'::int[]) n",
    );
    for (claims, changes) in [("0001\"}", "2|"), ("0002\"}", "4|"), ("0003\"}", "0|")] {
        let rows = server.rows(&examples[1].replace("0001\"}", claims));
        assert!(rows[1].starts_with(changes) && rows[1].ends_with("|t|1"), "{rows:?}");
    }
}

#[test]
fn the_diagnostic_examples_run() {
    let (_, mut owner) = private_notes();
    add_notes(&mut owner, "alice", 1);
    let rows = owner.rows(&sql_examples("docs/diagnostics.md").concat());
    assert!(rows[0].starts_with("notes|1|") && rows[2] == "0|NULL|NULL|NULL", "{rows:?}");
}

#[test]
fn every_public_object_has_a_comment() {
    let (_, mut owner) = Db::with("");
    let members = "SELECT object.identity FROM pg_depend, pg_identify_object(classid, objid, 0) object
                   WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'cloudsync')
                       AND object.type <> 'type' AND object.schema IS DISTINCT FROM 'cloudsync_private'";
    assert!(owner.rows(members).len() > 40);
    let bare = owner
        .rows(&format!("{members} AND obj_description(objid, classid::regclass::name) IS NULL"));
    assert_eq!(bare, crate::fixtures::NOTHING);
}
