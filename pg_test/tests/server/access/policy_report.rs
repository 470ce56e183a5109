//! What `cloudsync_policy_report` finds, and that its advice works.

use cloudsync_pg_test::fixtures::{NOTES, NOTHING, OWN_ROWS_ONLY, add_notes, private_notes};
use cloudsync_pg_test::{Conn, Db, Download};

/// Notes of 50 teams, whose `owner` is the team, under a rule. Alice is in one of them.
/// Returns the owner's connection and hers.
fn team_notes(setup: &str, rule: &str) -> (Conn, Conn) {
    let (db, mut owner) = Db::with(NOTES);
    owner.run(&format!(
        "INSERT INTO notes SELECT n, 'team' || n % 50, 'text' FROM generate_series(1, 200) n;
         CREATE TABLE members AS SELECT 'team' || n % 50 AS team, CASE n WHEN 1 THEN 'alice' ELSE 'user' || n END AS member,
             n AS id FROM generate_series(1, 10000) n;
         {setup}; GRANT SELECT ON ALL TABLES IN SCHEMA public TO alice; ANALYZE;
         ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON notes USING ({rule})"
    ));
    (owner, db.connect("alice"))
}

fn list(conn: &mut Conn, column: &str) -> Vec<String> {
    conn.one(&format!("SELECT {column} FROM cloudsync_policy_report('notes')"))
}

/// The rows that a full download reads from other tables by sequential scans.
fn rows_scanned_by_download(conn: &mut Conn) -> i64 {
    let so_far =
        "SELECT sum(seq_tup_read) FROM pg_stat_xact_user_tables WHERE schemaname = 'public'";
    let before = conn.run("BEGIN").int(so_far);
    assert_eq!(Download::new("").changes(conn).len(), 8);
    let scanned = conn.int(so_far) - before;
    conn.run("COMMIT");
    scanned
}

#[test]
fn the_advised_indexes_remove_the_scans() {
    let function = "CREATE FUNCTION is_member(t text) RETURNS boolean STABLE SECURITY DEFINER LANGUAGE plpgsql
        AS $$ BEGIN RETURN EXISTS (SELECT FROM members WHERE team = t AND member = 'alice'); END $$";
    let teams = r#"CREATE TABLE "Teams" AS SELECT n AS "Id", 'team' || n AS name, 1 AS state FROM generate_series(1, 10000) n"#;
    let partitioned = "CREATE TABLE parts (LIKE members) PARTITION BY HASH (id);
        CREATE TABLE part0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE part1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1); INSERT INTO parts TABLE members";
    for (setup, rule, advice) in [
        (
            "",
            "EXISTS (SELECT FROM members WHERE team = notes.owner AND member = current_user)",
            &[r#"public.members (member COLLATE "C")"#][..],
        ),
        (
            // This one compares under another collation.
            "CREATE INDEX ON members (member)",
            "owner IN (SELECT team FROM members WHERE current_user = member)",
            &[r#"public.members (member COLLATE "C")"#],
        ),
        (
            "",
            "owner IN (SELECT team FROM members WHERE lower(member) = ANY (string_to_array('alice,carol', ',')))",
            &["public.members ((lower(member)))"],
        ),
        (
            "",
            "owner = (SELECT team FROM members WHERE id::text = '1')",
            &["public.members (((id)::text))"],
        ),
        (
            "ALTER TABLE members ALTER member TYPE varchar; CREATE INDEX ON members (member)",
            "owner IN (SELECT team FROM members WHERE member = 'alice'::char(9))",
            &["public.members (((member)::bpchar))"],
        ),
        (
            function,
            "CASE id WHEN '137' THEN is_member(owner) ELSE owner = 'team1' END",
            &["public.members (team, member)"],
        ),
        (function, "is_member(owner)", &["public.members (member, team)"]),
        (
            function,
            "is_member(owner) AND owner IN (SELECT team FROM members WHERE member = 'alice')",
            &["public.members (member, team)"],
        ),
        (
            teams,
            r#"owner IN (SELECT name FROM "Teams" JOIN members ON id = "Id" WHERE member = 'alice' AND state = 1)"#,
            &[r#"public."Teams" ("Id")"#, "public.members (member)"],
        ),
        (
            partitioned,
            "owner IN (SELECT team FROM parts WHERE member = 'alice')",
            &["public.parts (member)"],
        ),
    ] {
        let (mut owner, mut alice) = team_notes(setup, rule);
        let statements = list(&mut alice, "index_advice");
        let expected: Vec<_> =
            advice.iter().map(|index| format!("CREATE INDEX ON {index}")).collect();
        assert_eq!(statements, expected, "{rule}");
        assert_eq!(list(&mut alice, "sequential_scans").len(), advice.len(), "{rule}");
        assert!(rows_scanned_by_download(&mut alice) >= 10_000, "{rule}");

        owner.run(&statements.join(";")).run("ANALYZE");
        assert_eq!(list(&mut alice, "sequential_scans || index_advice"), NOTHING, "{rule}");
        assert_eq!(rows_scanned_by_download(&mut alice), 0, "{rule}");
    }
}

#[test]
fn a_scan_that_no_new_index_would_remove_gets_no_advice() {
    for (setup, rule, table) in [
        ("", "owner IN (SELECT team FROM members WHERE member LIKE '%lice')", "public.members"),
        ("", "owner IN (SELECT team FROM members WHERE member = team)", "public.members"),
        ("", "owner IN (SELECT team FROM members WHERE member = random()::text)", "public.members"),
        (
            "CREATE TABLE few AS SELECT * FROM members LIMIT 2; CREATE INDEX ON few (lower(team), id)",
            "owner IN (SELECT member FROM few WHERE id = 1 AND lower(team) = 'team1')",
            "public.few",
        ),
        (
            "ALTER TABLE members ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON members USING (id > 0)",
            "owner IN (SELECT team FROM members WHERE lower(member) = 'alice')",
            "public.members",
        ),
        (
            "",
            r#"owner IN (SELECT team FROM members WHERE lower(member COLLATE "C") = 'alice')"#,
            "public.members",
        ),
        (
            "CREATE SEQUENCE s; GRANT SELECT ON s TO alice",
            "1 IN (SELECT last_value FROM s WHERE log_cnt = 0)",
            "public.s",
        ),
        ("", "owner IN (SELECT amname FROM pg_am WHERE amtype = 'i')", "pg_catalog.pg_am"),
        (
            // The function's plan holds a hidden row's value as a constant, which must not show.
            "CREATE FUNCTION finds(t text) RETURNS boolean STABLE LANGUAGE plpgsql
             AS $$ BEGIN RETURN EXISTS (SELECT FROM members WHERE strpos(member, t) = 1); END $$",
            "finds(owner)",
            "public.members",
        ),
    ] {
        let (_, mut alice) = team_notes(setup, rule);
        assert_eq!(list(&mut alice, "sequential_scans || index_advice"), [table], "{rule}");
    }
}

#[test]
fn a_bounded_sample_from_the_whole_table_gives_the_visible_share() {
    let (db, mut owner) = Db::with(NOTES);
    add_notes(&mut owner, "bob", 45_000);
    add_notes(&mut owner, "alice", 15_000);
    owner.run(
        "CREATE SEQUENCE checks; GRANT ALL ON checks TO alice; ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
         CREATE POLICY p ON notes USING (CASE WHEN nextval('checks') > 0 THEN owner = current_user END);
         CREATE TABLE empty (id text PRIMARY KEY); SELECT cloudsync_init('empty')",
    );
    let mut alice = db.connect("alice");
    let share: f64 = alice.one("SELECT visible_share FROM cloudsync_policy_report('notes')");
    assert!((0.2..0.3).contains(&share), "{share}");
    assert!((100..=6000).contains(&owner.int("SELECT last_value FROM checks")));
    assert_eq!(
        owner.rows("SELECT table_name, sampled_rows > 0, visible_share, max_window_rows > 0, error FROM cloudsync_policy_report()"),
        ["notes|t|1|t|NULL", "empty|f|NULL|NULL|NULL"]
    );
}

#[test]
fn the_sample_covers_partitions_and_counts_an_updated_row_once() {
    let (db, mut owner) = Db::with(
        "CREATE TABLE notes (id text PRIMARY KEY, owner text) PARTITION BY LIST (id);
         CREATE TABLE unused PARTITION OF notes FOR VALUES IN ('');
         CREATE TABLE first PARTITION OF notes FOR VALUES IN ('1'); CREATE TABLE rest PARTITION OF notes DEFAULT;
         SELECT cloudsync_init('notes'); GRANT SELECT ON notes TO alice; INSERT INTO notes SELECT n, 'bob' FROM generate_series(1, 4) n",
    );
    owner.run(OWN_ROWS_ONLY).run("UPDATE notes SET owner = 'alice' WHERE id = '1'");
    let report = "SELECT sampled_rows, visible_share FROM cloudsync_policy_report()";
    assert_eq!(db.connect("alice").run("BEGIN READ ONLY").rows(report), ["4|0.25"]);
}

#[test]
fn a_subquery_that_passes_most_rows_gets_an_index_for_polls() {
    let (_, mut alice) = team_notes(
        "",
        "EXISTS (SELECT FROM members WHERE members.id = length(body) AND member <> '')",
    );
    assert_eq!(list(&mut alice, "index_advice"), ["CREATE INDEX ON public.members (id)"]);
}

#[test]
fn a_subquery_that_a_later_row_starts_counts_as_setup() {
    let (_, mut alice) =
        team_notes("", "CASE id WHEN '7' THEN (SELECT pg_sleep(1)::text = '') ELSE true END");
    let report = "SELECT sampled_rows, setup_ms > us_per_check * sampled_rows / 1e3 FROM cloudsync_policy_report()";
    assert_eq!(alice.rows(report), ["200|t"]);
}

#[test]
fn the_advised_window_takes_a_quarter_of_the_job_if_each_change_needs_a_check() {
    let (_, mut alice) = team_notes("", "pg_sleep(0.001) IS NULL");
    let report = "SELECT (setup_ms / 1e3 + max_window_rows * us_per_check / 1e6) / 100, us_per_check, us_per_change
                  FROM cloudsync_policy_report(job_seconds => 100)";
    let row = alice.client.query_one(report, &[]).unwrap();
    let [share_of_job, per_check, per_change] = [0, 1, 2].map(|column| row.get::<_, f64>(column));
    assert!((0.22..0.2501).contains(&share_of_job), "{row:?}");
    // A sleep is never shorter than asked, and a row has two changes.
    assert!(per_check >= 1000.0 && (per_check - 2.0 * per_change).abs() < 0.01, "{row:?}");
    assert_eq!(alice.int("SELECT max_window_rows FROM cloudsync_policy_report('notes', 1e-9)"), 1);
    for seconds in ["0", "-1", "NULL", "'NaN'", "'Infinity'"] {
        alice.fails(&format!("SELECT cloudsync_policy_report('notes', {seconds})"), "22023");
    }
    alice.fails("SELECT cloudsync_policy_report('members')", "55000");
}

#[test]
fn granting_what_is_missing_lets_the_role_sync() {
    let (db, mut owner) = Db::with(
        r#"CREATE SCHEMA app; CREATE TABLE app.notes (id text PRIMARY KEY, "Body" text); INSERT INTO app.notes VALUES ('a');
         CREATE TABLE members AS SELECT 'a' AS id, 'x' AS secret; CREATE TABLE others (); CREATE SEQUENCE s; CREATE TABLE writers ();
         CREATE FUNCTION yes(text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RETURN true; END $$;
         REVOKE ALL ON FUNCTION yes FROM PUBLIC; GRANT SELECT (id), UPDATE ("Body") ON app.notes TO alice;
         ALTER TABLE app.notes ENABLE ROW LEVEL SECURITY; SELECT cloudsync_init('app.notes');
         CREATE POLICY r ON app.notes FOR SELECT USING (yes(id) AND id IN (SELECT id FROM members));
         CREATE POLICY w ON app.notes USING ('s'::regclass IS NULL) WITH CHECK (EXISTS (SELECT FROM writers));
         CREATE POLICY not_hers ON app.notes TO bob USING (EXISTS (SELECT FROM others))"#,
    );
    let mut alice = db.connect("alice");
    let missing =
        ["missing_to_download", "missing_to_upload"].map(|column| list(&mut alice, column));
    assert_eq!(
        missing[0],
        [
            "EXECUTE ON FUNCTION public.yes(text)",
            r#"SELECT ("Body") ON app.notes"#,
            "SELECT (id) ON public.members",
            "USAGE ON SCHEMA app"
        ]
    );
    assert_eq!(
        missing[1],
        ["DELETE ON app.notes", "INSERT ON app.notes", "SELECT ON public.writers"]
    );
    assert_eq!(alice.int("SELECT sampled_rows FROM cloudsync_policy_report()"), 0);
    for privilege in missing.concat() {
        owner.run(&format!("GRANT {privilege} TO alice"));
    }
    assert_eq!(list(&mut alice, "missing_to_download || missing_to_upload"), NOTHING);
    assert_eq!(Download::new("").changes(&mut alice).len(), 1);
    assert_eq!(alice.warnings(), NOTHING);
}

#[test]
fn a_failing_policy_is_reported_and_the_other_tables_still_are() {
    let (db, mut owner) = private_notes();
    owner.run(
        "INSERT INTO notes VALUES ('a', 'alice'); CREATE POLICY claim ON notes AS RESTRICTIVE USING (id = current_setting('app.claim'));
         CREATE TABLE tags (id text PRIMARY KEY); INSERT INTO tags VALUES ('t'); GRANT SELECT ON tags TO alice; SELECT cloudsync_init('tags')",
    );
    let (mut alice, report) = (
        db.connect("alice"),
        "SELECT table_name, sampled_rows, error FROM cloudsync_policy_report()",
    );
    assert_eq!(
        alice.rows(report),
        [r#"notes|0|unrecognized configuration parameter "app.claim""#, "tags|1|NULL"]
    );
    assert_eq!(alice.run("SET app.claim = 'a'").rows(report), ["notes|1|NULL", "tags|1|NULL"]);
    owner.run("ALTER POLICY claim ON notes USING (EXISTS (SELECT FROM cloudsync_policy_report()))");
    assert!(alice.rows(report)[0].ends_with("cannot be called by a policy that it is measuring"));
    owner.run("ALTER POLICY claim ON notes USING (pg_sleep(60) IS NULL)");
    alice.run("SET statement_timeout = 100").fails(report, "57014");
}
