//! Tables and helpers that several groups of tests use.

use cloudsync_pg_test::{Cluster, Conn, Db, Download, Owned};

/// Two changes per row.
pub const NOTES: &str = "
    CREATE TABLE notes (id text PRIMARY KEY, owner text, body text);
    GRANT SELECT, INSERT, UPDATE, DELETE ON notes TO alice, bob;
    SELECT cloudsync_init('notes');";

pub const OWN_ROWS_ONLY: &str = "
    ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON notes USING (owner = current_user);";

/// Of the server's major version.
pub fn is_at_least(major: i64) -> bool {
    let mut conn = Cluster::shared().connect("postgres", "postgres");
    conn.int("current_setting('server_version_num')") >= major * 10_000
}

pub fn notes() -> (Db, Conn) {
    Db::with(NOTES)
}

pub fn private_notes() -> (Db, Conn) {
    Db::with(&format!("{NOTES} {OWN_ROWS_ONLY}"))
}

/// One transaction, and so one version, of `rows` new notes.
pub fn add_notes(conn: &mut Conn, owner: &str, rows: usize) {
    conn.run(&format!("INSERT INTO notes SELECT cloudsync_uuid(), '{owner}', 'text' FROM generate_series(1, {rows})"));
}

/// Another site's new note.
pub fn new_note(id: &str, owner: &str, body: &str) -> [Owned; 2] {
    [Owned::text("notes", id, "owner", owner, 1), Owned::text("notes", id, "body", body, 1)]
}

pub const NOTHING: [&str; 0] = [];

/// Checks that a new peer with these tables, given a full download, ends with the same rows.
#[track_caller]
pub fn assert_downloads_whole(source: &mut Conn, peer_setup: &str, query: &str) {
    let (_, mut peer) = Db::with(peer_setup);
    Download::new("max_window_rows => 97").copy(source, &mut peer);
    assert_eq!(peer.rows(query), source.rows(query));
}

pub fn vector(file: &str) -> serde_json::Value {
    let text = std::fs::read_to_string(cloudsync_pg_test::project_file(&format!(
        "pg_test/vectors/{file}"
    )));
    serde_json::from_str(&text.unwrap()).unwrap()
}

/// A change row as the vectors list it.
pub fn vector_change(row: &serde_json::Value) -> Owned {
    let (text, number) =
        (|n: usize| row[n].as_str().unwrap_or("05"), |n: usize| row[n].as_i64().unwrap());
    let bytes = |n| hex::decode(text(n)).unwrap();
    Owned {
        table: text(0).into(),
        key: bytes(1),
        column: text(2).into(),
        value: bytes(3),
        col_version: number(4),
        db_version: number(5),
        site: bytes(6).try_into().unwrap(),
        cl: number(7),
        seq: number(8),
    }
}

/// The `sql` blocks of a page.
pub fn sql_examples(page: &str) -> Vec<String> {
    code_blocks(page, "sql")
}

pub fn code_blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(cloudsync_pg_test::project_file(page)).unwrap();
    let start = format!("{language}\n");
    text.split("```").filter_map(|block| block.strip_prefix(&start)).map(str::to_owned).collect()
}

/// Runs a JavaScript module in the root of the checkout, as `owner` of `db`, and returns what it has printed.
#[track_caller]
pub fn run_javascript(db: &Db, module: &str) -> String {
    let mut node = std::process::Command::new("node");
    node.args(["--input-type=module", "--eval", module])
        .current_dir(cloudsync_pg_test::project_file(""));
    node.env("PGHOST", &db.socket).env("PGUSER", "owner").env("PGDATABASE", &db.name);
    let output = node.env_remove("PGPORT").env_remove("PGSSLMODE").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Waits until a standby, to which `standby` is a superuser's connection, has all that `db` has.
pub fn await_replay(db: &Db, standby: &mut Conn) {
    let position: String =
        db.superuser().one("SELECT pg_logical_emit_message(true, 'mark', '')::text");
    standby.await_true(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'"));
}

/// Lets a seeded test run longer, or with other seeds.
pub fn number_in(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |number| number.parse().unwrap())
}

#[track_caller]
pub fn assert_fails(conn: &mut Conn, sql: &str, sqlstate: &str, words: &str) {
    let error = conn.fails(sql, sqlstate);
    assert!(error.message().contains(words), "{sql}: {}", error.message());
}
