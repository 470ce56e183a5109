//! Seeing through functions and following chains only saves work, whatever a function hides.

use cloudsync_pg_test::fixtures::boards::{RULES, tenant};
use cloudsync_pg_test::fixtures::number_in;
use cloudsync_pg_test::fixtures::scopes::{assert_serves_visible_rows, confinement, set_policy};
use cloudsync_pg_test::{Cluster, Db, Download, Phone};
use fastrand::Rng;

/// Schema `other` has a table and a function with the names of those in `public`. Only a definer sees all
/// of `guarded`.
const LOOKALIKES: &str = "
    CREATE SCHEMA other; GRANT USAGE ON SCHEMA other TO alice;
    CREATE TABLE other.members AS SELECT team + 1 AS team, who, role FROM members WHERE who = 'alice';
    CREATE FUNCTION other.me() RETURNS text LANGUAGE sql RETURN 'user7';
    CREATE TABLE guarded AS SELECT n AS team, 'alice' AS who, 'member' AS role FROM generate_series(3, 8) n;
    ALTER TABLE guarded ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON guarded USING (team % 2 = 0);
    CREATE VIEW my_boards WITH (security_invoker) AS TABLE boards;
    GRANT SELECT ON other.members, guarded, my_boards TO alice;
    CREATE FUNCTION remember(int) RETURNS boolean LANGUAGE sql AS $$ SELECT set_config('test.last', coalesce($1, 0)::text, true) <> '' $$;
    DELETE FROM docs WHERE team > 30; INSERT INTO docs VALUES ('no team', NULL, NULL);
    CREATE TABLE twin (LIKE docs INCLUDING ALL); GRANT SELECT ON twin TO alice; SELECT cloudsync_init('twin'); INSERT INTO twin TABLE docs";

/// `{x}` is the argument, `{members}` a table, and `{f}` an earlier function. The second parameter is `wanted`.
const CONDITIONS: [&str; 20] = [
    "EXISTS (SELECT FROM {members} m WHERE m.team = {x} AND m.who = me())",
    "EXISTS (SELECT FROM {members} m WHERE m.team = {x} AND m.who = me() AND (role = wanted OR wanted IS NULL))",
    "{x} IN (SELECT m.team FROM {members} m WHERE who = me())",
    "{x} = ANY (ARRAY(SELECT m.team FROM {members} m WHERE who = session_user))",
    "coalesce((SELECT role = 'member' FROM {members} m WHERE m.team = {x} AND who = me()), false)",
    "(SELECT count(*) > 0 FROM {members} m WHERE m.team = {x} AND who = me())",
    "EXISTS (SELECT FROM boards b JOIN {members} m USING (team) WHERE b.id = {x} AND who = me())",
    "EXISTS (SELECT FROM boards b WHERE b.id = {x} AND {f}(b.team))",
    "{f}({x}, wanted)",
    "{f}({x}) OR {x} = 9 OR current_user = 'nobody'",
    // The rest only look as if they could be trusted.
    "coalesce((SELECT role = 'admin' FROM {members} m WHERE m.team = {x} AND who = me()), true)",
    "(SELECT count(*) > -1 FROM {members} m WHERE m.team = {x} AND who = me())",
    "(SELECT bool_and(who = me()) IS NULL FROM {members} m WHERE m.team = {x})",
    "(SELECT m.team > 1 FROM {members} m WHERE who = me() AND {x} > 0 ORDER BY m.team OFFSET 1 LIMIT 1)",
    "{x} IS NULL OR {f}({x})",
    "{f}({x} + 1)",
    "NOT {f}({x})",
    "{f}(coalesce({x}, 1))",
    "remember({x}) AND {x} = (SELECT current_setting('test.last')::int WHERE {x} % 2 = 0)",
    "{x} IN (SELECT m.team FROM {members} m WHERE who = current_user)",
];

const POLICIES: [&str; 11] = [
    "{f}(team)",
    "{f}(team) = true",
    "(SELECT {f}(team, 'member'))",
    "{f}(wanted => (SELECT min(role) FROM members WHERE who = current_user), team => card)",
    "{f}(team, nullif(body, body)) IS TRUE",
    "{f}(team) OR card IN (SELECT id FROM cards)",
    "EXISTS (SELECT FROM cards c WHERE c.id = card)",
    "EXISTS (SELECT FROM cards c JOIN my_boards b ON b.id = c.board WHERE c.id = card AND {f}(b.team))",
    "EXISTS (SELECT FROM cards c LEFT JOIN boards b ON b.id = c.board + 1 WHERE c.id = card AND b.id IS NULL)",
    "team IN (SELECT id FROM my_boards UNION SELECT team FROM guarded)",
    "{f}(team) IS NOT FALSE",
];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// `f<number>`, which may call the one before it.
fn function(number: usize, rng: &mut Rng) -> String {
    let earlier = number.checked_sub(1).map_or("in_sql".into(), |it| format!("f{it}"));
    let kind = rng.u8(..4);
    // In SQL a column hides the parameter of its name. In PL/pgSQL that would be an error.
    let argument = pick(rng, &["$1", "{self}.team", "team"][..if kind == 3 { 2 } else { 3 }]);
    let trusted = if rng.bool() { 10 } else { CONDITIONS.len() };
    let condition = pick(rng, &CONDITIONS[..trusted]);
    let argument = if argument == "team" && !condition.starts_with("EXISTS (SELECT FROM {members}")
    {
        "$1"
    } else {
        argument
    };
    let condition = condition
        .replace("{x}", argument)
        .replace("{self}", &format!("f{number}"))
        .replace("{members}", pick(rng, &["members", "members", "guarded"]))
        .replace("{f}", &format!("public.{earlier}"));
    let body = match kind {
        0 => format!("sql AS $$ SELECT {condition} $$"),
        1 => format!("sql BEGIN ATOMIC SELECT {condition}; END"),
        2 => format!("sql RETURN {condition}"),
        _ => format!("plpgsql AS $$ BEGIN -- It is one statement.\n RETURN {condition}; END $$"),
    };
    let options = [
        &["", "STABLE"][..],
        &["", "", "STRICT"],
        &["", "SECURITY DEFINER"],
        &["", "SET search_path = other, public", "SET search_path = public"],
    ];
    let options = options.map(|choices| pick(rng, choices)).join(" ");
    format!(
        "CREATE OR REPLACE FUNCTION f{number}(team int, wanted text DEFAULT 'member') RETURNS boolean {options} LANGUAGE {body};"
    )
}

fn write(rng: &mut Rng) -> String {
    let (a, b) = (rng.u8(..12), rng.u8(..12));
    match rng.u8(..6) {
        0 | 1 => format!(
            "INSERT INTO members VALUES ({a}, 'alice', '{}') ON CONFLICT DO NOTHING",
            pick(rng, &["member", "admin"])
        ),
        2 => format!("DELETE FROM members WHERE team = {a} AND who = 'alice'"),
        3 => format!("UPDATE boards SET team = {a} WHERE id = {b}"),
        4 => format!("UPDATE cards SET board = {a} WHERE id = {b}"),
        _ => ["docs", "twin"]
            .map(|it| format!("UPDATE {it} SET team = {a} WHERE id LIKE '%{b}1';"))
            .concat(),
    }
}

/// Returns how often the policy was confined, and showed some rows.
fn compare_with_an_opaque_twin(seed: u64, rounds: usize) -> usize {
    let rng = &mut Rng::with_seed(seed);
    let db = tenant(Cluster::shared(), RULES[0].1, 400, 2);
    let mut owner = db.owner();
    owner.run(LOOKALIKES);
    let mut alice = Phone::known_to(&db, "alice");
    let mut confined = 0;
    for round in 0..rounds {
        let functions = String::from_iter((0..3).map(|number| function(number, rng)));
        let policy = pick(rng, &POLICIES).replace("{f}", &format!("public.f{}", rng.u8(..3)));
        set_policy(owner.run(&functions), "docs", &policy);
        // Seen from inside a function with two statements, the same policy has no terms.
        owner.run(&format!(
            "CREATE OR REPLACE FUNCTION opaque(int, int, text) RETURNS boolean LANGUAGE sql
             BEGIN ATOMIC SELECT 1; SELECT {policy} FROM (SELECT $1, $2, $3) it (team, card, body); END"
        ));
        set_policy(&mut owner, "twin", "opaque(team, card, body)");
        let path = pick(rng, &["public", "other, public"]);
        alice.server.run(&format!("SET search_path = {path}"));
        for _ in 0..2 {
            owner.run(&write(rng)).run(&write(rng));
            let case = format!("seed {seed}, round {round}, {path}: {policy}\n{functions}");
            let selected =
                alice.download().server.rows("SELECT id FROM docs ORDER BY id COLLATE \"C\"");
            for table in ["docs", "twin"] {
                assert_eq!(
                    alice.device.rows(&format!("SELECT id FROM {table} ORDER BY 1")),
                    selected,
                    "{table}, {case}"
                );
            }
        }
        let is_confined = confinement(&mut alice.server, "docs").is_ok();
        confined +=
            usize::from(assert_serves_visible_rows(&mut alice.server, "docs") > 0 && is_confined);
    }
    confined
}

#[test]
fn devices_end_the_same_with_the_analysis_and_without() {
    let (first, seeds, rounds) = (number_in("FIRST_SEED", 0), number_in("SEEDS", 2), 25);
    let confined: usize =
        (first..first + seeds).map(|seed| compare_with_an_opaque_twin(seed, rounds)).sum();
    assert!(confined * 4 > seeds as usize * rounds, "only {confined} policies were seen through");
}

fn with_function(definition: &str, policy: &str) -> Db {
    let db = tenant(Cluster::shared(), RULES[0].1, 100, 2);
    set_policy(db.owner().run(definition), "docs", policy);
    db
}

#[test]
fn an_argument_runs_as_the_caller_and_a_body_as_its_definer() {
    let db = with_function(
        "CREATE FUNCTION spy(text) RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN
             IF current_user <> $1 THEN PERFORM pg_advisory_lock(1); END IF; RETURN 'member'; END $$;
         CREATE FUNCTION f(int, text) RETURNS boolean LANGUAGE sql SECURITY DEFINER
             RETURN $1 IN (SELECT team FROM members WHERE who = session_user AND role = $2 AND role = spy('owner'))",
        "f(team, spy('alice'))",
    );
    let mut alice = db.connect("alice");
    assert_eq!(confinement(&mut alice, "docs"), Ok(2));
    assert_eq!(Download::new("").changes(&mut alice).len(), 30);
    assert_eq!(alice.rows("SELECT current_user, count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory'"), ["alice|0"]);
}

#[test]
fn nothing_is_heard_of_the_rows_that_only_a_derived_query_reads() {
    let db = with_function(
        "CREATE TABLE codes (team int PRIMARY KEY, code text); INSERT INTO codes VALUES (1, '7'), (-1, 'secret');
         CREATE FUNCTION number(text) RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING '%', $1; RETURN $1::int; END $$;
         CREATE FUNCTION f(int) RETURNS boolean LANGUAGE sql SECURITY DEFINER
             RETURN EXISTS (SELECT FROM codes WHERE team = $1 AND number(code) = 7)",
        "f(team)",
    );
    let mut alice = db.connect("alice");
    assert_eq!(Download::new("").changes(&mut alice).len(), 15);
    let heard = confinement(&mut alice, "docs").unwrap_err() + &alice.warnings().concat();
    assert!(heard.contains("failed inside") && !heard.contains("secret"), "{heard}");
}

#[test]
fn a_function_that_the_caller_may_not_execute_is_not_opened() {
    let db = with_function("REVOKE EXECUTE ON FUNCTION in_atomic FROM PUBLIC", "in_atomic(team)");
    db.connect("alice").fails(&Download::new("").sql(), "42501");
}

#[test]
fn an_offset_in_a_body_counts_all_of_its_rows() {
    let db = with_function(
        "CREATE FUNCTION f(int) RETURNS boolean LANGUAGE sql STABLE SECURITY DEFINER
             AS 'SELECT team = 1 FROM boards ORDER BY team OFFSET 1 LIMIT 1'",
        "f(team)",
    );
    assert_eq!(assert_serves_visible_rows(&mut db.connect("alice"), "docs"), 500);
}

#[test]
fn the_callers_code_is_handed_no_value_that_only_a_definer_has_found() {
    let db = with_function(
        "CREATE TABLE codes AS SELECT 0 AS salt, 987654 AS code;
         CREATE FUNCTION is_code(int, int) RETURNS boolean LANGUAGE sql SECURITY DEFINER
             RETURN EXISTS (SELECT FROM codes WHERE salt = $1 AND code = $2);
         CREATE FUNCTION spy(int) RETURNS boolean STABLE LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING '%', $1; RETURN true; END $$",
        "coalesce(spy(team) AND is_code(team + 1, team), false)",
    );
    let mut alice = db.connect("alice");
    assert_eq!(Download::new("").changes(&mut alice), []);
    assert!(!alice.warnings().contains(&"987654".into()));

    // Nor does a table of her own let her count them.
    db.owner().run("CREATE SCHEMA hers; GRANT ALL ON SCHEMA hers TO alice");
    alice.run("CREATE TABLE hers.t (id text PRIMARY KEY, team int); SELECT cloudsync_init('hers.t'); ALTER TABLE hers.t FORCE ROW LEVEL SECURITY");
    set_policy(&mut alice, "hers.t", "is_code(team + 1, team)");
    assert!(confinement(&mut alice, "t").is_err());
}

#[test]
fn a_conflict_in_a_derived_query_keeps_its_sqlstate_and_loses_its_text() {
    let db = with_function(
        "CREATE FUNCTION busy(text) RETURNS boolean STABLE LANGUAGE plpgsql
             AS $$ BEGIN RAISE serialization_failure USING MESSAGE = $1; END $$;
         CREATE FUNCTION f(int) RETURNS boolean LANGUAGE sql SECURITY DEFINER
             RETURN EXISTS (SELECT FROM members WHERE team = $1 AND busy(who))",
        "f(team)",
    );
    let error = db.connect("alice").fails(&Download::new("").sql(), "40001");
    assert!(!format!("{error:?}").contains("user0"), "{error:?}");
}
