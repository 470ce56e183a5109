//! A scope only ever saves work: under random policies and histories, every reader gives the same
//! changes in the same order with scopes as without.

use cloudsync_pg_test::fixtures::scopes::{SET_SCOPES, TEAMS, assert_serves_visible_rows};
use cloudsync_pg_test::fixtures::{NOTES, add_notes};
use cloudsync_pg_test::{Conn, Db, Download, Owned, changes_in};
use fastrand::Rng;

const CLEAR_SCOPES: &str = "SELECT cloudsync_clear_scope('docs', name) FROM unnest('{owner, team, is_public}'::text[]) name";

const ROLES: [&str; 2] = ["alice", "bob"];

/// In these, `#` stands for a team.
const TERMS: [&str; 19] = [
    "owner = current_user",
    "(SELECT me()) = owner",
    "is_mine(owner)",
    "owner IN ('eve', NULL)",
    "owner IS NULL",
    "is_public",
    "NOT is_public",
    "team = #",
    "team = #.0",
    "team IN (#, #)",
    "team = ANY (team_array())",
    "team IN (SELECT my_teams())",
    "team IN (SELECT team FROM guarded)",
    "team = (SELECT team FROM members WHERE who = me() ORDER BY level, team LIMIT 1)",
    "EXISTS (SELECT FROM members m WHERE m.team = docs.team AND m.who = me())",
    "EXISTS (SELECT FROM members m WHERE m.who = docs.owner AND m.team = docs.team)",
    "EXISTS (SELECT FROM members m WHERE m.team = docs.team OFFSET 1)",
    "(SELECT is_admin())",
    "EXISTS (SELECT FROM guarded WHERE team = #)",
];

const LOOKALIKES: [&str; 13] = [
    "owner <> current_user",
    "upper(owner) = 'ALICE'",
    "owner IS NOT DISTINCT FROM nullif(me(), 'bob')",
    "is_public IS NOT TRUE",
    "title = 'title#'",
    "team / 2 = #",
    "team OPERATOR(public.=) #",
    "team = fickle()",
    "team NOT IN (#, #)",
    "team IN (SELECT level FROM members WHERE who = docs.owner)",
    "NOT EXISTS (SELECT FROM members m WHERE m.team = docs.team)",
    "EXISTS (SELECT max(level) FROM members m WHERE m.team = docs.team)",
    "EXISTS (SELECT FROM members m WHERE m.team = docs.team OR m.who = docs.owner)",
];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn condition(rng: &mut Rng, depth: u32) -> String {
    if depth > 0 && rng.bool() {
        let left = condition(rng, depth - 1);
        let right = condition(rng, depth - 1);
        return format!("({left} {} {right})", pick(rng, &["AND", "OR", "OR", "AND NOT"]));
    }
    let choices = if rng.u8(..6) == 0 { &LOOKALIKES[..] } else { &TERMS[..] };
    let mut term = pick(rng, choices).to_owned();
    while term.contains('#') {
        term = term.replacen('#', &rng.u8(..6).to_string(), 1);
    }
    format!("({term})")
}

/// Statements that replace the table's policies.
fn policies(rng: &mut Rng) -> String {
    let mut sql = String::new();
    for number in 0..3 {
        sql += &format!("DROP POLICY IF EXISTS p{number} ON docs;");
        if number == 0 || rng.bool() {
            let kind = if number == 2 { "RESTRICTIVE" } else { "PERMISSIVE" };
            let role = pick(rng, &["PUBLIC", "PUBLIC", "PUBLIC", "alice", "bob"]);
            let rule = condition(rng, 2);
            sql +=
                &format!("CREATE POLICY p{number} ON docs AS {kind} TO {role} USING ({rule});\n");
        }
    }
    sql
}

fn write(rng: &mut Rng) -> String {
    let id = rng.u8(..40);
    let owner = pick(rng, &["'alice'", "'bob'", "'eve'", "NULL"]);
    let team = pick(rng, &["0", "1", "2", "3", "4", "5", "NULL"]);
    let is_public = pick(rng, &["true", "false", "false", "NULL"]);
    let title = rng.u8(..6);
    match rng.u8(..12) {
        0 => format!("DELETE FROM docs WHERE id = '{id}'"),
        1 => format!("UPDATE docs SET owner = {owner} WHERE id = '{id}'"),
        2 => {
            format!("UPDATE docs SET team = {team}, is_public = {is_public} WHERE id LIKE '{id}%'")
        }
        3 | 4 => format!("UPDATE docs SET title = 'title{title}' WHERE team = {team}"),
        5 => format!("UPDATE members SET team = {team} WHERE who = {owner} AND level = 1"),
        6 => format!(
            "INSERT INTO unscoped VALUES ('{id}', 1) ON CONFLICT (id) DO UPDATE SET n = unscoped.n + 1"
        ),
        _ => format!(
            "INSERT INTO docs VALUES ('{id}', {owner}, {team}, {is_public}, 'title{title}') ON CONFLICT DO NOTHING"
        ),
    }
}

/// The arguments of one round's reads.
struct Reads {
    since: i64,
    limits: String,
}

impl Reads {
    fn draw(rng: &mut Rng, newest: i64) -> Self {
        let since = if rng.bool() { 0 } else { rng.i64(0..=newest) };
        let limits = match rng.u8(..4) {
            0 => String::new(),
            1 => format!("max_window_bytes => {}, max_chunks => 1", rng.u32(200..3000)),
            _ => format!("max_window_rows => {}", rng.u32(3..300)),
        };
        Self { since, limits }
    }

    /// What each reader gives.
    fn of(&self, conn: &mut Conn) -> ([Vec<Owned>; 3], Vec<String>) {
        let since = self.since;
        let mut download = Download { checkpoint: since, ..Download::of_no_device(&self.limits) };
        let blob: Option<Vec<u8>> = conn.one(&format!(
            "SELECT cloudsync_payload_blob_checked({since}, 0, NULL, false, 100000000)"
        ));
        let in_blob = blob.map(|blob| changes_in(&blob)).unwrap_or_default();
        let selected = conn.rows(&format!("SELECT * FROM cloudsync_changes_select({since})"));
        ([conn.changes(), download.changes(conn), in_blob], selected)
    }
}

/// How often this transaction has probed the log for a scope value.
const PROBES: &str =
    "SELECT sum(pg_stat_get_xact_numscans(oid)) FROM pg_class WHERE relname LIKE 'log_scope_%'";

/// Returns for how many of its rounds and roles the reads went by scopes, and the role saw rows.
fn compare_reads(seed: u64, rounds: usize) -> usize {
    let rng = &mut Rng::with_seed(seed);
    let (db, mut owner) = Db::with(TEAMS);
    owner.run(SET_SCOPES).run(
        "CREATE TABLE unscoped (id text PRIMARY KEY, n int); GRANT SELECT ON unscoped TO alice, bob;
         SELECT cloudsync_init('unscoped'); ALTER TABLE docs ENABLE ROW LEVEL SECURITY",
    );
    let mut readers = ROLES.map(|role| db.connect(role));
    let mut confined = 0;
    for round in 0..rounds {
        for _ in 0..if round == 0 { 80 } else { 8 } {
            owner.run(&write(rng));
        }
        // Other people's rows make the range long enough for probes to pay.
        owner.run(&format!(
            "INSERT INTO docs SELECT 'x{round}.' || n, 'stranger', 99, NULL, '' FROM generate_series(1, {}) n",
            if round == 0 { 100 } else { 4 }
        ));
        let policies = policies(rng);
        let reads = Reads::draw(rng, owner.run(&policies).db_version());
        for (role, conn) in ROLES.iter().zip(&mut readers) {
            let sees_rows = assert_serves_visible_rows(conn, "docs") > 0;
            let probes_before = conn.run("BEGIN").int(PROBES);
            let scoped = reads.of(conn);
            confined += usize::from(conn.int(PROBES) > probes_before && sees_rows);
            conn.run("COMMIT");
            // Rolling this back leaves the entries as the writes have filed them.
            owner.run("BEGIN").run(CLEAR_SCOPES).run(&format!("SET LOCAL ROLE {role}"));
            let plain = reads.of(&mut owner);
            owner.run("ROLLBACK");
            assert!(
                scoped == plain,
                "seed {seed}, round {round}, {role}, {}:\n{policies}",
                reads.limits
            );
        }
        if rng.u8(..8) == 0 {
            owner.run(CLEAR_SCOPES).run(&write(rng)).run(SET_SCOPES);
        }
    }
    confined
}

#[test]
fn scoped_and_plain_reads_give_the_same_changes() {
    let seeds = 4;
    let rounds = 25;
    let confined: usize = (0..seeds).map(|seed| compare_reads(seed, rounds)).sum();
    let cases = seeds as usize * rounds * ROLES.len();
    assert!(confined * 3 > cases, "only {confined} of {cases} cases went by scopes");
}

#[test]
fn a_window_that_starts_over_after_a_wait_skips_no_version() {
    let (db, mut owner) = Db::with(NOTES);
    owner.run(
        "ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own ON notes USING (owner IN ('alice', 'a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i'));
         CREATE TABLE other (id text PRIMARY KEY, v text); GRANT SELECT ON other TO alice;
         SELECT cloudsync_init('other'), cloudsync_set_scope('notes', 'owner')",
    );
    add_notes(&mut owner, "stranger", 100);
    owner.run("INSERT INTO other VALUES ('k', 'must arrive')").run("BEGIN; LOCK TABLE other");
    let mut alice = db.connect("alice");
    let received = std::thread::scope(|scope| {
        let reader = scope.spawn(|| Download::new("max_window_rows => 40").changes(&mut alice));
        db.superuser().await_true(
            "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND relation = 'other'::regclass)",
        );
        owner.run("COMMIT");
        reader.join().unwrap()
    });
    assert_eq!(received.len(), 1);
}
