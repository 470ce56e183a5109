//! Which policies are confined, to how many values, and what the report advises for the others.

use cloudsync_pg_test::fixtures::await_replay;
use cloudsync_pg_test::fixtures::scopes::{
    SET_SCOPES, TEAMS, assert_serves_visible_rows, confinement, set_policy,
};
use cloudsync_pg_test::{Cluster, Conn, Db};

const ROWS: &str = "
    INSERT INTO docs SELECT n, ('{alice, bob, eve, NULL}'::text[])[n % 4 + 1], nullif(n % 7, 6),
        ('{t, f, f, f, NULL}'::boolean[])[n % 5 + 1], 'title' || n % 3, n FROM generate_series(1, 140) n";

/// The database, its owner and Alice.
fn docs() -> (Db, Conn, Conn) {
    let (db, mut owner) = Db::with(TEAMS);
    owner.run(SET_SCOPES).run(ROWS);
    let alice = db.connect("alice");
    (db, owner, alice)
}

#[test]
fn recognised_terms_are_confined_to_their_values() {
    let (_db, mut owner, mut alice) = docs();
    for (rule, values) in [
        ("owner = current_user", 1),
        ("me() = owner", 1),
        ("owner = (SELECT me())", 1),
        ("is_mine(owner)", 1),
        ("NOT (owner <> current_user)", 1),
        ("owner = nullif(me(), 'alice')", 0),
        ("is_public", 1),
        ("NOT is_public OR is_public = false OR is_public IS FALSE", 1),
        ("team IS NULL OR team = 1", 2),
        ("team IN (1, 2, NULL, 2)", 2),
        ("team = ANY (team_array())", 2),
        ("team = ANY ((SELECT team_array())::int8[])", 2),
        ("team = ANY (ARRAY(SELECT my_teams()))", 2),
        ("team = ANY ('{{1, 2}, {3, 1}}') OR team = ANY (NULL::int[])", 3),
        ("team IN (SELECT my_teams())", 2),
        ("team IN (SELECT * FROM my_teams() UNION SELECT 5)", 3),
        (
            "team IN (WITH RECURSIVE up(n) AS (SELECT 1 UNION SELECT n + 1 FROM up WHERE n < 3) TABLE up)",
            3,
        ),
        ("team IN (SELECT max(team) FROM members GROUP BY who ORDER BY count(*))", 3),
        ("(title, team) IN (SELECT 'title1', team FROM members WHERE who = me())", 1),
        ("team = (SELECT max(team) FROM members WHERE who = me())", 1),
        ("team = 1 + (SELECT max(team) FROM members WHERE who = me())", 1),
        // Any row might be the first.
        ("team = (SELECT team FROM members WHERE who = me() LIMIT 1)", 2),
        ("team IN (SELECT team FROM guarded)", 1),
        ("team IN (SELECT team FROM callers_view)", 1),
        ("team IN (SELECT team FROM owners_view)", 4),
        ("EXISTS (SELECT FROM members m WHERE m.team = docs.team AND m.who = me())", 2),
        ("EXISTS (SELECT 1 FROM guarded g WHERE docs.team = g.team + 1)", 1),
        (
            "EXISTS (SELECT DISTINCT who FROM members m WHERE m.team = docs.team AND who = me() ORDER BY 1 LIMIT 1 OFFSET 0)",
            2,
        ),
        (
            "EXISTS (SELECT FROM members m JOIN guarded g ON g.who = m.who AND m.team = docs.team)",
            2,
        ),
        (
            "EXISTS (SELECT FROM members m WHERE m.team = docs.team AND (m.who = me() OR docs.is_public))",
            4,
        ),
        (
            "EXISTS (SELECT FROM members m WHERE m.team = docs.team AND m.level IN (SELECT level FROM guarded))",
            3,
        ),
        ("owner = current_user OR (SELECT is_admin())", 1),
        ("owner = current_user OR (is_admin() AND title = 'title1')", 1),
        ("owner = current_user OR EXISTS (SELECT FROM members WHERE level = 9 LIMIT 1)", 1),
        ("is_admin() OR NULL", 0),
        ("is_public OR owner = me() OR team IN (SELECT my_teams())", 4),
        ("title LIKE 't%' AND (team IN (1, 2, 3) OR owner = me()) AND random() < 2", 4),
        ("is_public AND team IN (1, 2, 3)", 3),
    ] {
        set_policy(&mut owner, "docs", rule);
        assert_eq!(confinement(&mut alice, "docs"), Ok(values), "{rule}");
        assert_eq!(assert_serves_visible_rows(&mut alice, "docs") > 0, values > 0, "{rule}");
    }
}

#[test]
fn lookalikes_are_not_confined() {
    let (_db, mut owner, mut alice) = docs();
    let untied = "does not tie a column";
    let fickle = "another answer each time";
    for (rule, why) in [
        ("owner <> current_user", "values: (owner <> CURRENT_USER)"),
        ("is_public OR lower(owner) = me()", "values: (lower(owner) = me())"),
        ("NOT (owner = current_user)", untied),
        ("owner IS NOT NULL", untied),
        ("owner IS DISTINCT FROM 'bob'", untied),
        ("owner IS NOT DISTINCT FROM nullif(me(), 'alice')", untied),
        ("is_public IS NOT FALSE", untied),
        ("(team = 1) IS NOT TRUE", untied),
        ("docs IS NOT NULL", untied),
        ("team = length(owner)", untied),
        ("team = ANY (ARRAY[1, length(owner)])", untied),
        ("team = ALL ('{}'::int[])", untied),
        ("team < ANY (team_array())", untied),
        ("team OPERATOR(public.=) 1", untied),
        ("team NOT IN (SELECT 1 UNION SELECT 2)", untied),
        ("team > ANY (SELECT my_teams())", untied),
        ("team IN (SELECT team FROM members WHERE who = docs.owner)", untied),
        ("NOT EXISTS (SELECT FROM members m WHERE m.team = docs.team)", untied),
        ("EXISTS (SELECT count(*) FROM members m WHERE m.team = docs.team)", untied),
        ("EXISTS (SELECT FROM members m WHERE m.team = docs.team GROUP BY ())", untied),
        ("EXISTS (SELECT FROM members m WHERE m.team = docs.team HAVING true)", untied),
        ("EXISTS (SELECT FROM members m WHERE m.team = docs.team UNION SELECT)", untied),
        ("EXISTS (SELECT FROM members m WHERE m.team = docs.team OR m.level = 2)", untied),
        ("EXISTS (SELECT FROM members m LEFT JOIN guarded g ON g.team = docs.team)", untied),
        (
            "EXISTS (SELECT FROM members m LEFT JOIN (guarded g JOIN members n ON n.team = docs.team) ON true)",
            untied,
        ),
        ("EXISTS (SELECT FROM generate_series(0, docs.team) n WHERE n = docs.team)", untied),
        ("team = fickle()", fickle),
        ("team IN (SELECT team FROM members WHERE random() < 2)", fickle),
        ("team IN (SELECT by_default())", fickle),
        ("team IN (SELECT team FROM members TABLESAMPLE BERNOULLI (100))", fickle),
        ("team IN (SELECT team FROM (TABLE members LIMIT 2) first)", fickle),
        ("team IN (SELECT DISTINCT ON (who) team FROM members)", fickle),
        ("is_public OR fickle() = 2", fickle),
        ("score = 4", untied),
        ("true", "whatever the row: true"),
        ("is_public OR NOT is_admin()", "whatever the row: (NOT is_admin())"),
        ("team IN (SELECT generate_series(1, 100001))", "too many values"),
    ] {
        set_policy(&mut owner, "docs", rule);
        let advice = confinement(&mut alice, "docs").expect_err(rule);
        assert!(advice.contains(why), "{rule}: {advice}");
        assert!(assert_serves_visible_rows(&mut alice, "docs") > 0, "{rule}");
    }
}

#[test]
fn policies_count_as_postgresql_combines_them_for_the_role() {
    let (db, mut owner, mut alice) = docs();
    let mut bob = db.connect("bob");
    owner.run("ALTER TABLE docs ENABLE ROW LEVEL SECURITY");
    assert!(confinement(&mut owner, "docs").unwrap_err().contains("no policy binds"));
    for (policy, of_alice, of_bob) in [
        ("a ON docs FOR UPDATE USING (true)", Some(0), Some(0)),
        ("b ON docs USING (owner = current_user)", Some(1), Some(1)),
        ("c ON docs FOR SELECT TO alice USING (team IN (1, 2))", Some(3), Some(1)),
        ("d ON docs USING (is_admin())", Some(3), None),
        ("e ON docs AS RESTRICTIVE TO bob USING (team IN (3, 4))", Some(3), Some(2)),
    ] {
        owner.run(&format!("CREATE POLICY {policy}"));
        for (conn, values) in [(&mut alice, of_alice), (&mut bob, of_bob)] {
            assert_eq!(confinement(conn, "docs").ok(), values, "{policy}");
            assert_serves_visible_rows(conn, "docs");
        }
    }
    owner.run("REVOKE SELECT ON docs FROM bob");
    assert_eq!(
        bob.rows("SELECT confined, scope_advice FROM cloudsync_policy_report()"),
        ["NULL|NULL"]
    );
}

#[test]
fn derived_scopes_confine_the_policies_and_so_do_the_advised_calls() {
    let (db, mut owner) = Db::with(TEAMS);
    let mut alice = db.connect("alice");
    owner
        .run(ROWS)
        .run(r#"ALTER TABLE docs RENAME title TO "it's"; ALTER TABLE docs ADD extra int"#);
    let set = |column| format!("SELECT cloudsync_set_scope('docs', '{column}');");
    for (rule, advice) in [
        ("is_public AND owner = me()", set("owner")),
        (
            "(extra = 1 AND owner = me()) OR team IN (SELECT team FROM members WHERE false)",
            set("team"),
        ),
        (
            r#"is_public OR "it's" = 'title1' OR team = 1"#,
            format!("{}\n{}", set("is_public"), set("it''s")),
        ),
    ] {
        let declared = owner.rows("SELECT jsonb_object_keys(scopes) FROM cloudsync_tables");
        set_policy(&mut owner, "docs", rule);
        assert_eq!(confinement(&mut alice, "docs").err(), None, "{rule}");
        let clear = "SELECT cloudsync_clear_scope('docs', name) FROM cloudsync_tables, jsonb_object_keys(scopes) name
                     WHERE name <> ALL ($1)";
        owner.client.execute(clear, &[&declared]).unwrap();
        assert_eq!(confinement(&mut alice, "docs"), Err(advice.clone()));
        owner.run(&advice);
        assert!(confinement(&mut alice, "docs").is_ok(), "{rule}");
        assert_serves_visible_rows(&mut alice, "docs");
    }
    set_policy(&mut owner, "docs", "extra = 1");
    assert!(confinement(&mut alice, "docs").unwrap_err().ends_with("a table has at most 4"));
}

#[test]
fn an_error_that_the_policy_never_meets_only_costs_the_gain() {
    let (_db, mut owner, mut alice) = docs();
    owner.run("CREATE FUNCTION secret_teams() RETURNS SETOF int8 LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN QUERY SELECT team FROM secrets; END $$");
    for (rule, error) in [
        ("score < 0 AND team IN (SELECT secret_teams())", "permission denied for table secrets"),
        ("score < 0 AND team = (SELECT me()::int)", "invalid input syntax"),
    ] {
        set_policy(&mut owner, "docs", &format!("owner = me() OR ({rule})"));
        let advice = confinement(alice.run("BEGIN READ ONLY"), "docs").unwrap_err();
        assert!(
            advice.starts_with("computing the values failed") && advice.contains(error),
            "{advice}"
        );
        assert_eq!(assert_serves_visible_rows(&mut alice, "docs"), 35);
        alice.run("COMMIT");
    }
}

#[test]
fn a_time_out_while_values_are_computed_is_not_swallowed() {
    let (db, mut owner, mut alice) = docs();
    owner.run(
        "CREATE FUNCTION slow() RETURNS int LANGUAGE plpgsql STABLE AS $$ BEGIN PERFORM pg_sleep(60); RETURN 1; END $$;
         CREATE FUNCTION blocked() RETURNS int LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (SELECT count(*) FROM members); END $$",
    );
    let report = "SELECT error FROM cloudsync_policy_report()";
    set_policy(&mut owner, "docs", "score < 0 AND team = (SELECT slow())");
    alice.run("SET statement_timeout = '500ms'").fails(report, "57014");

    set_policy(&mut owner, "docs", "score < 0 AND team = (SELECT blocked())");
    owner.run("BEGIN; LOCK members");
    let errors = db.connect("alice").run("SET lock_timeout = '50ms'").rows(report);
    assert_eq!(errors, ["canceling statement due to lock timeout"]);
}

#[test]
fn the_work_of_listing_values_is_bounded() {
    let (_db, mut owner, mut alice) = docs();
    // The policy itself computes nothing, since no row has such a score.
    for (term, why) in [
        ("team IN (SELECT generate_series(1, 2e9::int))", "too many values"),
        ("team = ANY (ARRAY(SELECT generate_series(1, 2e9::int)))", "too many values"),
        ("team IN (SELECT generate_series(1, 2e9::int) % 2)", "cost too much"),
        (
            "EXISTS (SELECT FROM generate_series(1, 1e5::int) a, generate_series(1, 1e5::int) b WHERE a = team AND a + b < 0)",
            "cost too much",
        ),
    ] {
        set_policy(&mut owner, "docs", &format!("score < 0 AND {term}"));
        let advice = confinement(alice.run("SET statement_timeout = '60s'"), "docs").unwrap_err();
        assert!(advice.contains(why), "{term}: {advice}");
    }
}

#[test]
fn deeply_nested_policies_do_not_overrun_the_stack() {
    let (db, mut owner, _) = docs();
    let depth = 400;
    let rule = format!(
        "{}owner = me(){}",
        "team = 1 OR (score > 0 AND (".repeat(depth),
        "))".repeat(depth)
    );
    set_policy(&mut owner, "docs", &rule);
    let mut conn = db.superuser();
    let mut outcomes = Vec::new();
    for kilobytes in [100, 200, 300, 400, 600, 800, 1200, 4000] {
        conn.run(&format!("RESET ROLE; SET max_stack_depth = {kilobytes}; SET ROLE alice"));
        outcomes.extend(conn.rows("SELECT scope_values FROM cloudsync_policy_report()"));
    }
    assert_eq!([&outcomes[0], &outcomes[7]], ["NULL", "2"]);
}

#[test]
fn policies_are_confined_on_a_standby() {
    let primary = Cluster::new("");
    let db = primary.database();
    let mut owner = db.owner();
    owner.run(TEAMS).run(SET_SCOPES).run(ROWS);
    set_policy(&mut owner, "docs", "owner = me() OR team IN (SELECT my_teams())");
    let standby = primary.standby();
    await_replay(&db, &mut db.on(&standby).superuser());
    let mut alice = db.on(&standby).connect("alice");
    assert_eq!(confinement(&mut alice, "docs"), Ok(3));
    assert_eq!(assert_serves_visible_rows(&mut alice, "docs"), 65);
}

/// A multi-tenant app as people write it on Supabase.
const FIELD_SERVICE: &str = "
    CREATE SCHEMA auth; CREATE SCHEMA private; GRANT USAGE ON SCHEMA auth, private TO alice;
    CREATE FUNCTION auth.uid() RETURNS uuid LANGUAGE sql STABLE
    RETURN (nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub')::uuid;
    CREATE TABLE orgs (id uuid PRIMARY KEY);
    CREATE TABLE members (org_id uuid, user_id uuid, role text, PRIMARY KEY (org_id, user_id));
    CREATE TABLE projects (id uuid PRIMARY KEY, org_id uuid);
    CREATE TABLE project_members (project_id uuid, user_id uuid, org_id uuid, PRIMARY KEY (project_id, user_id));
    CREATE TABLE tasks (id uuid PRIMARY KEY, org_id uuid, project_id uuid, assignee uuid);
    CREATE TABLE comments (id uuid PRIMARY KEY, org_id uuid, project_id uuid, assignee uuid, author uuid);
    CREATE FUNCTION private.my_orgs(as_role text DEFAULT NULL) RETURNS SETOF uuid LANGUAGE sql STABLE SECURITY DEFINER SET search_path = ''
    AS $$ SELECT org_id FROM public.members WHERE user_id = auth.uid() AND role = coalesce(as_role, role) $$;
    CREATE FUNCTION private.my_projects() RETURNS SETOF uuid LANGUAGE sql STABLE SECURITY DEFINER SET search_path = ''
    AS $$ SELECT project_id FROM public.project_members WHERE user_id = auth.uid()
          UNION SELECT id FROM public.projects WHERE org_id IN (SELECT private.my_orgs('admin')) $$;
    GRANT SELECT ON ALL TABLES IN SCHEMA public TO alice;
    CREATE POLICY see ON orgs FOR SELECT USING (id IN (SELECT private.my_orgs()));
    CREATE POLICY see ON members FOR SELECT USING (org_id IN (SELECT private.my_orgs()));
    CREATE POLICY see ON projects FOR SELECT USING (id IN (SELECT private.my_projects()));
    CREATE POLICY remove ON projects FOR DELETE USING (org_id IN (SELECT private.my_orgs('admin')));
    CREATE POLICY use ON project_members USING (project_id IN (SELECT private.my_projects()));
    CREATE POLICY use ON tasks USING (assignee = (SELECT auth.uid()) OR project_id IN (SELECT private.my_projects()));
    CREATE POLICY see ON comments FOR SELECT USING (assignee = (SELECT auth.uid()) OR project_id IN (SELECT private.my_projects()));
    CREATE POLICY edit ON comments FOR UPDATE USING (author = (SELECT auth.uid()));

    SELECT cloudsync_init(name, 'cls', 2) FROM unnest('{orgs, members, projects, project_members, tasks, comments}'::text[]) name;
    SELECT cloudsync_set_scope('orgs', 'id', 'org'), cloudsync_set_scope('projects', 'id', 'project');
    SELECT cloudsync_set_scope(name, 'org_id', 'org') FROM unnest('{members, projects, project_members, tasks, comments}'::text[]) name;
    SELECT cloudsync_set_scope(name, 'project_id', 'project') FROM unnest('{project_members, tasks, comments}'::text[]) name;
    SELECT cloudsync_set_scope(name, 'assignee') FROM unnest('{tasks, comments}'::text[]) name;

    CREATE FUNCTION u(n int) RETURNS uuid RETURN lpad(n::text, 32, '0')::uuid;
    INSERT INTO orgs SELECT u(n) FROM generate_series(0, 2) n;
    INSERT INTO members VALUES (u(0), u(7), 'admin'), (u(1), u(7), 'member'), (u(2), u(8), 'admin');
    INSERT INTO projects SELECT u(n), u(n % 3) FROM generate_series(0, 5) n;
    INSERT INTO project_members VALUES (u(1), u(7), u(1));
    INSERT INTO tasks SELECT u(n), u(n % 3), u(n % 6), u(n) FROM generate_series(0, 11) n;
    INSERT INTO comments SELECT *, u(8) FROM tasks";

#[test]
fn the_policies_of_a_field_service_app_are_confined() {
    let (db, mut owner) = Db::with(FIELD_SERVICE);
    let mut alice = db.connect("alice");
    let tables = [
        ("orgs", 2),
        ("members", 2),
        ("projects", 3),
        ("project_members", 3),
        ("tasks", 4),
        ("comments", 4),
    ];
    for (table, _) in tables {
        owner.run(&format!("ALTER TABLE {table} ENABLE ROW LEVEL SECURITY"));
        assert_eq!(confinement(&mut alice, table), Ok(0), "{table}");
    }
    alice.run(
        "SELECT set_config('request.jwt.claims', json_build_object('sub', u(7))::text, false)",
    );
    for (table, values) in tables {
        assert_eq!(confinement(&mut alice, table), Ok(values), "{table}");
    }
    assert_eq!(assert_serves_visible_rows(&mut alice, "tasks"), 6);
}
