//! What the benchmark and the demo share: their table, and how they measure.

use std::process::Command;
use std::time::Instant;

use cloudsync_pg_test::fixtures::run_javascript;
use cloudsync_pg_test::{Cluster, Conn, Db};

/// Rows in the usual history. Each has four changes.
pub const ROWS: usize = 250_000;

/// Rows of the usual history whose shape is `tail`.
pub const TAIL_ROWS: usize = 50;

/// An unindexed table that grants `alice` the shape `tail`, and a rule that consults it.
pub const GRANTS: &str = "
    CREATE TABLE grants AS SELECT CASE n WHEN 1 THEN 'tail' ELSE 'shape' || n END AS shape, 'alice' AS member
    FROM generate_series(1, 10000) n;
    GRANT SELECT ON grants TO alice; ANALYZE grants";
pub const IN_GRANTS: &str =
    "EXISTS (SELECT FROM grants g WHERE g.shape = docs.shape AND g.member = current_user)";

/// The floors of whole downloads, and of small ones.
pub const COPY: &str = "COPY docs TO '/dev/null' (FORMAT binary)";
pub const SELECT_BY_KEY: &str = "SELECT * FROM docs WHERE id = 'doc-00001234'";

const ROUNDS: usize = 7;

pub fn cluster() -> Cluster {
    Cluster::new(
        "shared_buffers = 1GB\nmax_wal_size = 16GB\ncheckpoint_timeout = 1h\nautovacuum = off\njit = off\nmax_connections = 120",
    )
}

pub fn create_docs(name: &str) -> String {
    format!(
        "CREATE TABLE {name} (id text PRIMARY KEY, owner text, shape text, body text, n bigint);"
    )
}

/// A query for rows `first` to `last` of a history of `total` rows.
pub fn docs_rows(first: &str, last: &str, total: usize) -> String {
    format!(
        "SELECT 'doc-' || lpad(n::text, 8, '0'), 'user' || n % 1000,
             CASE WHEN n > {total} - {TAIL_ROWS} THEN 'tail' ELSE 'bulk' END,
             left(md5(n || 'a') || md5(n || 'b') || md5(n || 'c') || md5(n || 'd'), 100), n
         FROM generate_series({first}, {last}) n"
    )
}

/// A tenant whose table `docs` has that many rows, written 100 per transaction.
pub fn tenant(cluster: &Cluster, rows: usize) -> Db {
    tenant_with(cluster, rows, &create_docs("docs"), &docs_rows("low", "low + 99", rows))
}

/// The same with another table. `batch` selects the 100 rows that are numbered from `low`.
pub fn tenant_with(cluster: &Cluster, rows: usize, create: &str, batch: &str) -> Db {
    let db = cluster.database();
    let mut owner = db.owner();
    owner.run(create).run("SELECT cloudsync_init('docs'); GRANT SELECT ON docs TO alice; SET synchronous_commit = off");
    owner.run(&format!("DO $$ BEGIN FOR low IN 1..{rows} BY 100 LOOP INSERT INTO docs {batch}; COMMIT; END LOOP; END $$"));
    db.superuser().run("GRANT pg_write_server_files TO owner, alice").run("VACUUM ANALYZE");
    db
}

pub fn restrict_docs(db: &Db, rule: &str) {
    db.owner().run(&format!("ALTER TABLE docs ENABLE ROW LEVEL SECURITY; DROP POLICY IF EXISTS p ON docs; CREATE POLICY p ON docs USING ({rule})"));
}

/// Times a new device's first sync of `docs` by the example's server and loop, with the setting `packs`.
pub fn first_sync(db: &Db, packs: &str) -> f64 {
    const DIGEST: &str =
        "SELECT count(*) || ' ' || sum(n + length(id || owner || shape || body)) FROM docs";
    let mut owner = db.owner();
    owner.run(&format!(
        "GRANT SELECT ON docs TO authenticated; SELECT cloudsync_set('packs', '{packs}')"
    ));
    let app = format!(
        "import pg from 'pg'; import {{ Server }} from './examples/server.js';
         import {{ newDevice, sync }} from './examples/sync.js';
         const server = new Server(new pg.Pool({{ user: 'authenticated', allowExitOnIdle: true }}), 'alice');
         const device = await newDevice(server);
         const started = performance.now();
         await sync(device, server);
         console.log(`${{performance.now() - started}} ${{device.selectValue(`{DIGEST}`)}}`)"
    );
    let printed = run_javascript(db, &app);
    let (time, digest) = printed.trim().split_once(' ').unwrap();
    assert_eq!(digest, owner.one::<String>(DIGEST));
    time.parse().unwrap()
}

/// A connection whose backend stays on the first core. Cores can differ in speed by more than the
/// jobs do.
pub fn pinned(mut conn: Conn) -> Conn {
    let pid = conn.int("pg_backend_pid()").to_string();
    assert!(Command::new("taskset").args(["-pc", "0", &pid]).output().unwrap().status.success());
    conn
}

pub fn millis<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1000.0
}

/// Runs the two in turn, so that both meet the same machine, and returns the median of each.
/// Each returns its own measure, and is told the round.
pub fn medians(
    mut ours: impl FnMut(usize) -> f64,
    mut floor: impl FnMut(usize) -> f64,
) -> [f64; 2] {
    // The first round warms the caches.
    let rounds: Vec<_> = (0..=ROUNDS).map(|round| [ours(round), floor(round)]).collect();
    [0, 1].map(|side| {
        let mut measures: Vec<_> = rounds[1..].iter().map(|round| round[side]).collect();
        measures.sort_by(f64::total_cmp);
        measures[ROUNDS / 2]
    })
}

/// Prints a line of the report's table.
pub fn report(job: &str, unit: &str, [ours, floor]: [f64; 2], target: Option<f64>) {
    let ratio = ours / floor;
    let verdict = target.map_or(String::new(), |target| {
        format!("{target}{}", if ratio <= target { "" } else { ", missed" })
    });
    println!("| {job} | {ours:.1} {unit} | {floor:.1} {unit} | {ratio:.2} | {verdict} |");
}

/// The pages of users' and the extension's tables and indexes that `work` fetches, in a transaction.
pub fn pages_fetched(conn: &mut Conn, work: impl FnOnce(&mut Conn)) -> f64 {
    let pages = "SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE oid >= 16384";
    let before = conn.run("BEGIN").int(pages);
    work(conn);
    let fetched = conn.int(pages) - before;
    conn.run("COMMIT");
    fetched as f64
}

/// The most private memory that a connection's backend holds while it works, in MB, sampled.
pub fn peak_private_mb(conn: &mut Conn, work: impl FnOnce(&mut Conn) + Send) -> f64 {
    let status = format!("/proc/{}/status", conn.int("pg_backend_pid()"));
    let sample = || {
        let status = std::fs::read_to_string(&status).ok()?;
        status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:"))?
            .trim()
            .strip_suffix(" kB")?
            .parse::<f64>()
            .ok()
    };
    std::thread::scope(|scope| {
        let (worker, mut peak) = (scope.spawn(|| work(conn)), 0.0f64);
        while !worker.is_finished() {
            peak = peak.max(sample().unwrap_or(0.0));
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        peak / 1024.0
    })
}

/// Runs a script for a second, or three with many clients, in pgbench's default protocol, and returns microseconds per transaction.
pub fn pgbench(cluster: &Cluster, db: &Db, role: &str, script: &str, clients: usize) -> f64 {
    let file = cluster.dir.join("script.sql");
    std::fs::write(&file, script).unwrap();
    let mut command = cluster.tool("pgbench");
    command
        .args([
            "-n",
            "-T",
            if clients > 16 { "3" } else { "1" },
            "-U",
            role,
            "-c",
            &clients.to_string(),
            "-f",
        ])
        .arg(file)
        .arg(&db.name);
    let output = command.env("PGOPTIONS", "-c synchronous_commit=off").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    let rate = printed
        .lines()
        .find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse::<f64>().ok());
    1e6 / rate.unwrap_or_else(|| panic!("{output:?}"))
}
