//! What a client sends may cost an error, and never the server.

use std::process::Command;

use cloudsync_pg_test::fixtures::NOTES;
use cloudsync_pg_test::{Cluster, Conn, Db, Owned, payload_of};
use cloudsync_wire::payload::{CHANGES_VERSION, Compression, PayloadWriter};
use cloudsync_wire::{Change, Value, key};

const MB: i64 = 1 << 20;

const BLOCKS: &str = "SELECT cloudsync_set_column('notes', 'body', 'algo', 'block')";

/// A line of the backend's `/proc` status, in bytes.
fn memory_of(conn: &mut Conn, measure: &str) -> i64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", conn.int("pg_backend_pid()")));
    let status = status.unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(measure)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<i64>().unwrap() * 1024
}

/// A connection whose address space may grow by only that much.
fn capped(db: &Db, room: i64) -> Conn {
    let mut conn = db.owner();
    conn.run("SELECT cloudsync_siteid()");
    let limit = memory_of(&mut conn, "VmSize:") + room;
    let mut prlimit = Cluster::as_server_user("prlimit");
    prlimit.arg(format!("--pid={}", conn.int("pg_backend_pid()"))).arg(format!("--as={limit}"));
    assert!(Command::status(&mut prlimit).unwrap().success());
    conn
}

fn one_column_rows(count: usize, schema_hash: u64) -> Vec<u8> {
    let mut writer = PayloadWriter::default();
    let template = Owned::write("counts", "", "n", Value::Integer(1), 1);
    for row in 0..count {
        let key = key::encode(&[Value::Text(format!("row-{row:08}").as_bytes())]).unwrap();
        writer.push(&Change { key: &key, seq: row as i64, ..template.borrow() }).unwrap();
    }
    writer.finish(CHANGES_VERSION, schema_hash, Compression::Lz4).unwrap().to_vec()
}

const COUNTS: &str =
    "CREATE TABLE counts (id text PRIMARY KEY, n int); SELECT cloudsync_init('counts');";

#[test]
fn running_out_of_memory_is_an_ordinary_error() {
    let cluster = Cluster::new("fsync = off");
    let db = cluster.database();
    let mut owner = db.owner();
    owner.run(NOTES).run(BLOCKS).run(COUNTS);
    owner.run("INSERT INTO notes VALUES ('large', repeat('x', 12000000))");
    let hash = owner.schema_hash();
    let large = "x".repeat(12_000_000);
    let upload = |change: Owned| Some(payload_of(&[change], hash));
    let apply = "SELECT cloudsync_payload_apply($1)";
    let jobs = [
        (apply, Some(one_column_rows(200_000, hash))),
        (apply, upload(Owned::text("notes", "a", "body\u{1f}a0", &large, 1))),
        (apply, upload(Owned::text("notes", "a", &format!("body\u{1f}a0{large}"), "", 1))),
        (apply, upload(Owned::text("notes", &large, "owner", "", 1))),
        (apply, upload(Owned::text("counts", "a", "n", &large, 1))),
        (apply, upload(Owned::write("notes", "a", "owner", Value::Blob(large.as_bytes()), 1))),
        ("INSERT INTO notes VALUES ('b', '', repeat(repeat('x', 200) || chr(10), 60000))", None),
        ("INSERT INTO notes VALUES ('b', '', repeat('x', 12000000))", None),
        ("SELECT count(*) FROM cloudsync_changes", None),
        ("SELECT count(*) FROM cloudsync_payload_chunks(0)", None),
        ("SELECT length(cloudsync_encode_value(repeat('x', 12000000)))", None),
        ("SELECT length(cloudsync_pk_encode(repeat('x', 12000000)))", None),
        ("SELECT cloudsync_uuid_blob(repeat('x', 12000000))", None),
        ("SELECT cloudsync_is_enabled(repeat('x', 12000000))", None),
        ("SELECT cloudsync_set('note', repeat('x', 12000000))", None),
    ];
    let mut times_out_of_memory = 0;
    for (number, (sql, payload)) in jobs.iter().enumerate() {
        // Each cap makes another allocation the one that fails.
        for room in [3, 16, 28, 40, 52, 64].map(|megabytes| megabytes * MB) {
            let mut conn = capped(&db, room);
            conn.run("BEGIN");
            let outcome = match payload {
                Some(payload) => conn.client.execute(*sql, &[payload]),
                None => conn.client.execute(*sql, &[]),
            };
            let code = outcome.as_ref().err().map(|error| error.code().map(|code| code.code()));
            assert_ne!(code, Some(None), "job {number} with {room} bytes: {:.3000}", cluster.log());
            times_out_of_memory += usize::from(code == Some(Some("53200")));
            conn.run("ROLLBACK");
        }
    }
    assert!(times_out_of_memory > 2 * jobs.len(), "{times_out_of_memory}");
    assert_eq!(owner.int("SELECT count(*) FROM notes"), 1);
}

#[test]
fn an_apply_takes_under_250_bytes_for_each_small_row() {
    const ROWS: i64 = 250_000;
    let (db, mut owner) = Db::with(COUNTS);
    let payload = one_column_rows(ROWS as usize, owner.schema_hash());
    assert_eq!(i64::from(capped(&db, 250 * ROWS).apply(&payload)), ROWS);
}

#[test]
fn a_value_of_too_many_blocks_is_refused_before_it_is_cut() {
    let (db, mut owner) = Db::with(&format!("{NOTES} {BLOCKS}"));
    let error = capped(&db, 40 * MB)
        .fails("INSERT INTO notes VALUES ('a', '', repeat(chr(10), 5000000))", "54000");
    assert!(error.message().contains("\"body\""), "{error:?}");

    // Nor can uploads add up to more.
    owner.run("INSERT INTO notes VALUES ('a', '', repeat(chr(10), 99999))");
    owner.merge_fails(&[Owned::text("notes", "a", "body\u{1f}Zz", "one more", 1)], "54000");
    owner.fails("UPDATE notes SET body = body || chr(10)", "54000");
    owner.run("UPDATE notes SET body = 'short'");
}
