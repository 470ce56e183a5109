//! The example, its loop, and the SQL in the docs.

use cloudsync_pg_test::fixtures::{add_notes, private_notes, run_javascript, sql_examples};
use cloudsync_pg_test::{Cluster, Db, Device, Download, Phone};

#[test]
fn the_examples_loop_passes_empty_and_paused_windows_and_retries_a_request() {
    let (db, mut owner) = Db::with(&sql_examples("docs/existing-app.md")[0]);
    let user = "0190a1b2-0000-7000-8000-000000000001";
    owner.run("INSERT INTO tasks (title) SELECT 'hidden' FROM generate_series(1, 2000)");
    owner.run(&format!("INSERT INTO tasks (user_id) SELECT '{user}' FROM generate_series(1, 700)"));
    // The first upload fails at its commit.
    owner.run(
        "CREATE SEQUENCE tries; GRANT USAGE ON tries TO authenticated;
         CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF nextval('tries') = 1 THEN RAISE deadlock_detected; END IF; RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER fail_once AFTER INSERT ON tasks INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail_once()",
    );
    let app = format!(
        "import pg from 'pg'; import {{ Server }} from './examples/server.js';
         import {{ newDevice, sync }} from './examples/sync.js';
         const server = new Server(new pg.Pool({{ user: 'authenticated', allowExitOnIdle: true }}), '{user}');
         const device = await newDevice(server);
         device.exec(`INSERT INTO tasks (user_id, title) VALUES ('{user}', 'written on the device')`);
         await sync(device, server);
         console.log(device.selectArray('SELECT count(*), count(user_id) FROM tasks').join())"
    );
    assert_eq!(run_javascript(&db, &app), "701,701\n");
    assert_eq!(
        owner.rows("SELECT count(*), currval('tries') FROM tasks, nextval('tries')"),
        ["2701|3"]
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
fn the_readmes_sql_and_calls_sync_a_device() {
    let (db, mut owner) = Db::with(&sql_examples("README.md")[0]);
    owner.run("GRANT ALL ON notes TO alice; INSERT INTO notes (owner) VALUES ('alice'), ('bob')");
    let mut phone = Phone::of(&db, "alice");
    assert_eq!(phone.sync().device.rows("SELECT owner FROM notes"), ["alice"]);
}

#[test]
fn the_grant_in_the_guide_makes_up_for_execute_that_is_revoked_by_default() {
    let db = Cluster::shared().bare_database("");
    let [app, grant] = &sql_examples("docs/existing-app.md")[..] else { unreachable!() };
    db.superuser().run("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC; CREATE EXTENSION cloudsync");
    db.owner().fails(app, "42501");
    db.superuser().run(grant);
    db.owner().run(app);
    db.connect("authenticated").fails("SELECT cloudsync_prune('0')", "42501");
    Phone::of_example(db.connect("authenticated"));
}

#[test]
fn a_device_holds_the_part_that_it_asks_for_and_can_tell_what_is_unsent() {
    let (db, mut owner) =
        Db::with(&sql_examples("docs/access.md")[0].replace("authenticated", "alice"));
    owner.run(&sql_examples("docs/partial-sync.md")[0]).run(
        "INSERT INTO lists SELECT cloudsync_uuid(), 'alice', unnest('{home, work}'::text[]);
         INSERT INTO items SELECT cloudsync_uuid(), id, name FROM lists",
    );
    let unsent = &sql_examples("docs/sync-loop.md")[0];
    let (mut phone, mut for_uploads) =
        (Phone::of_example(db.connect("alice")), db.connect("alice"));
    for (wanted, held) in [("home", "home!"), ("work", "work!"), ("home", "home!!")] {
        phone.write("UPDATE items SET name = name || '!'");
        assert_ne!(phone.device.rows(unsent), ["0"]);
        phone.server.run(&format!(
            "SELECT set_config('app.wanted_lists', array_agg(id)::text, false) FROM lists WHERE name = '{wanted}'"
        ));
        phone.device.serve_request(&mut for_uploads);
        assert_eq!(phone.run_loop().device.rows("SELECT name FROM items"), [held]);
        assert_eq!((phone.device.rows(unsent), phone.refused()), (vec!["0".to_owned()], vec![]));
    }
}

#[test]
fn the_diagnostic_examples_run() {
    let (_, mut owner) = private_notes();
    add_notes(&mut owner, "alice", 1);
    let rows = owner.rows(&sql_examples("docs/troubleshooting.md").concat());
    assert!(rows[0].starts_with("notes|1|") && rows[2] == "0|NULL|NULL|NULL", "{rows:?}");
}

#[test]
fn devices_follow_sharing_and_a_change_of_owner_in_the_access_example() {
    let [app] = &sql_examples("docs/access.md")[..] else { unreachable!() };
    let (db, mut owner) = Db::with(&app.replace("authenticated", "alice, bob"));
    owner.run("INSERT INTO lists VALUES (cloudsync_uuid(), 'alice'); INSERT INTO items SELECT cloudsync_uuid(), id FROM lists");
    let mut phones = ["alice", "bob"].map(|role| Phone::known_to(&db, role));
    for (step, items) in [
        ("", [1, 0]),
        ("INSERT INTO shares SELECT id, 'bob', 'infinity' FROM lists", [1, 1]),
        ("UPDATE shares SET expires = now()", [1, 0]),
        ("UPDATE lists SET owner = 'bob'", [0, 1]),
        ("INSERT INTO shares SELECT id, 'alice', 'infinity' FROM lists", [1, 1]),
        ("DELETE FROM lists", [0, 0]),
    ] {
        owner.run(step);
        for (phone, items) in phones.iter_mut().zip(items) {
            phone.download().assert_in_step(&["lists", "items"]);
            assert_eq!(phone.device.rows("SELECT id FROM items").len(), items, "{step}");
        }
    }
}
