//! Writes that succeed one after another in plain SQL succeed as one upload.

use cloudsync_pg_test::{Conn, Db, Device, Owned};

const PROJECTS: &str = "
    CREATE TABLE projects (id text PRIMARY KEY, name text);
    CREATE TABLE members (project text REFERENCES projects, who text, PRIMARY KEY (project, who));
    CREATE TABLE tasks (id text PRIMARY KEY, project text REFERENCES projects, title text, state text DEFAULT 'open');
    CREATE TABLE comments (id text PRIMARY KEY, task text REFERENCES tasks, body text);
    GRANT SELECT, INSERT, UPDATE, DELETE ON projects, tasks, comments TO alice; GRANT SELECT ON members TO alice;
    CREATE FUNCTION enrol() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql
        AS $$ BEGIN INSERT INTO members VALUES (NEW.id, session_user); RETURN NULL; END $$;
    CREATE TRIGGER enrol AFTER INSERT ON projects FOR EACH ROW EXECUTE FUNCTION enrol();
    ALTER TABLE tasks ENABLE ROW LEVEL SECURITY;
    CREATE POLICY of_members ON tasks USING (project IN (SELECT project FROM members WHERE who = current_user));
    ALTER TABLE comments ENABLE ROW LEVEL SECURITY;
    CREATE POLICY read ON comments FOR SELECT USING (true);
    CREATE POLICY edit ON comments FOR UPDATE USING (true);
    CREATE POLICY while_open ON comments FOR INSERT
        WITH CHECK (body IS NOT NULL AND task IN (SELECT id FROM tasks WHERE state = 'open'));
    SELECT cloudsync_init(name) FROM unnest('{projects, members, tasks, comments}'::text[]) name";

const TABLES: [&str; 4] = ["projects", "members", "tasks", "comments"];

const PROJECT: &str = "INSERT INTO projects VALUES ('p', 'Garden');";
const TASK: &str = "INSERT INTO tasks VALUES ('t', 'p', 'Dig', 'open');";
const RETITLE: &str = "UPDATE tasks SET title = 'Dig deep';";
const COMMENT: &str = "INSERT INTO comments VALUES ('c', 't', 'Done');";
const REWORD: &str = "UPDATE comments SET body = 'All done';";
const CLOSE: &str = "UPDATE tasks SET state = 'closed';";

fn contents(mut rows: impl FnMut(&str) -> Vec<String>) -> Vec<Vec<String>> {
    TABLES.iter().map(|table| rows(&format!("SELECT * FROM {table} ORDER BY 1"))).collect()
}

/// Alice's connection and device, after she has run `earlier` on the server.
fn alice_after(earlier: &str) -> (Conn, Device) {
    let (db, _) = Db::with(&format!("{PROJECTS}; SELECT cloudsync_set('notices', 'off')"));
    let mut alice = db.connect("alice");
    let mut device = Device::set_up(alice.run(earlier));
    device.pull(&mut alice);
    (alice, device)
}

#[test]
fn an_upload_ends_as_its_statements_would_have() {
    for (earlier, offline) in [
        (&[][..], &[PROJECT, TASK][..]),
        (&[], &[PROJECT, TASK, "UPDATE projects SET name = 'Yard';"]),
        (&[PROJECT, TASK], &[COMMENT, CLOSE]),
        (&[PROJECT, TASK], &[RETITLE, COMMENT, CLOSE]),
        (&[PROJECT, TASK], &[RETITLE, COMMENT, CLOSE, REWORD]),
        (&[], &[PROJECT, TASK, COMMENT, CLOSE]),
        (&[], &["BEGIN;", PROJECT, TASK, COMMENT, CLOSE, "COMMIT;"]),
    ] {
        let (mut plain, _) = alice_after(&earlier.concat());
        plain.run(&offline.concat());
        let expected = contents(|query| plain.rows(query));

        let (mut alice, mut device) = alice_after(&earlier.concat());
        device.rows(&offline.concat());
        device.push(&mut alice);
        device.pull(&mut alice);
        assert_eq!(contents(|query| alice.rows(query)), expected, "{offline:?}");
        assert_eq!(contents(|query| device.rows(query)), expected, "{offline:?}");
    }
}

#[test]
fn a_row_that_no_order_lets_in_fails_the_whole_upload_and_is_named() {
    let (mut alice, mut device) = alice_after("");
    device.rows(&[PROJECT, TASK, "INSERT INTO comments VALUES ('stray', 'none', 'Hi')"].concat());
    let error = alice.apply_fails(&device.take_upload().unwrap(), "42501");
    assert!(error.message().contains(r#"table "comments", key ('stray')"#), "{error}");
    assert_eq!(alice.int("SELECT count(*) FROM projects"), 0);
}

#[test]
fn a_parent_that_is_there_already_is_not_changed_ahead_of_its_turn() {
    let (db, mut owner) = Db::with(PROJECTS);
    owner.run(
        "CREATE FUNCTION quote() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN NEW.body := NEW.body || ' while ' || state FROM tasks; RETURN NEW; END $$;
         CREATE TRIGGER quote BEFORE INSERT ON comments FOR EACH ROW EXECUTE FUNCTION quote();
         ALTER TABLE comments DISABLE ROW LEVEL SECURITY",
    );
    let mut alice = db.connect("alice");
    let mut device = Device::set_up(alice.run(&[PROJECT, TASK].concat()));
    device.pull(&mut alice);
    device.rows(&[COMMENT, CLOSE].concat());
    device.push(&mut alice);
    assert_eq!(owner.rows("SELECT body FROM comments"), ["Done while open"]);
}

/// Uploads rows that each need the one that `needs` names, and returns how often the policy ran.
fn policy_calls(rows: i64, needs: fn(i64, i64) -> i64, outcome: Result<(), &str>) -> i64 {
    let (db, mut owner) = Db::with(
        "CREATE TABLE links (id text PRIMARY KEY, needs text); GRANT SELECT, INSERT ON links TO alice;
         CREATE SEQUENCE calls; GRANT USAGE ON calls TO alice;
         CREATE FUNCTION is_there(wanted text) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
         BEGIN PERFORM nextval('calls'); RETURN EXISTS (SELECT FROM links WHERE id = wanted); END $$;
         ALTER TABLE links ENABLE ROW LEVEL SECURITY;
         CREATE POLICY read ON links FOR SELECT USING (true);
         CREATE POLICY add ON links FOR INSERT WITH CHECK (is_there(needs));
         SELECT cloudsync_init('links'); INSERT INTO links VALUES ('0')",
    );
    let link =
        |n: i64| Owned::text("links", &n.to_string(), "needs", &needs(n, rows).to_string(), 1);
    let changes: Vec<_> = (1..=rows).map(link).collect();
    let mut alice = db.connect("alice");
    match outcome {
        Ok(()) => _ = alice.merge(&changes),
        Err(sqlstate) => _ = alice.merge_fails(&changes, sqlstate),
    }
    let expected_rows = if outcome.is_ok() { rows + 1 } else { 1 };
    assert_eq!(owner.int("SELECT count(*) FROM links"), expected_rows);
    owner.int("SELECT last_value FROM calls")
}

#[test]
fn trying_rows_again_costs_in_proportion_to_the_upload() {
    const ROWS: i64 = 1500;
    let the_next = |n, rows| (n + 1) % (rows + 1);
    let the_last = |n, rows| if n == rows { 0 } else { rows };
    let none_that_exists = |_, _| -1;
    let every_other_the_next = |n, _| if n % 2 == 0 { 0 } else { n + 1 };
    // It zigzags in from both ends, so that a pass in either direction lets in two at most.
    let the_far_one =
        |n, rows| if n > rows / 2 { rows + 1 - n } else { (rows + 2 - n) % (rows + 1) };
    assert!(policy_calls(ROWS, the_next, Ok(())) < 5 * ROWS);
    assert!(policy_calls(ROWS, the_last, Ok(())) < 5 * ROWS);
    assert!(policy_calls(ROWS, every_other_the_next, Ok(())) < 5 * ROWS);
    assert!(policy_calls(ROWS, none_that_exists, Err("42501")) < 5 * ROWS);
    assert!(policy_calls(ROWS, the_far_one, Err("42501")) < 10 * ROWS);
}
