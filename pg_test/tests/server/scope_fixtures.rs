//! Helpers for the tests of scopes.

use cloudsync_pg_test::{Cluster, Conn, Db};

/// The number of the role's scope values on a table, or the advice if it is not confined.
#[track_caller]
pub fn confinement(conn: &mut Conn, table: &str) -> Result<i64, String> {
    let sql = "SELECT confined, scope_values, scope_advice, error FROM cloudsync_policy_report($1)";
    let row = conn.client.query_one(sql, &[&table]).unwrap();
    assert_eq!(row.get::<_, Option<String>>("error"), None);
    if row.get("confined") { Ok(row.get("scope_values")) } else { Err(row.get("scope_advice")) }
}

/// Checks that a download has the very rows that the role can select, and returns how many. The
/// table's key must start with `id`.
#[track_caller]
pub fn assert_serves_visible_rows(conn: &mut Conn, table: &str) -> usize {
    let visible = conn.rows(&format!("SELECT DISTINCT id::text FROM {table} ORDER BY 1"));
    let served = conn.rows(&format!(
        "SELECT DISTINCT cloudsync_pk_decode(pk, 1) FROM cloudsync_changes
         WHERE tbl = '{table}' AND cl % 2 = 1 ORDER BY 1"
    ));
    assert_eq!(served, visible);
    visible.len()
}

/// Makes `rule` the table's only policy named `p`.
#[track_caller]
pub fn set_policy(owner: &mut Conn, table: &str, rule: &str) {
    owner.run(&format!(
        "ALTER TABLE {table} ENABLE ROW LEVEL SECURITY; DROP POLICY IF EXISTS p ON {table};
         CREATE POLICY p ON {table} USING ({rule})"
    ));
}

/// A new database, restored from a dump of this one.
pub fn restored(db: &Db) -> Db {
    let cluster = Cluster::shared();
    let file = cluster.dir.join(format!("{}.sql", db.name)).display().to_string();
    cluster.run_tool("pg_dump", &["--file", &file, &db.name]);
    let copy = cluster.bare_database("");
    cluster.run_tool("psql", &["-Xq", "-v", "ON_ERROR_STOP=1", "-d", &copy.name, "-f", &file]);
    copy
}
