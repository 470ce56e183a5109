//! A user who sees 50 rows of a million-change history downloads them to a real device.
//! Then one who sees many rows makes a first sync, with packs and without.

use cloudsync_bench::{ROWS, TAIL_ROWS, cluster, first_sync, millis, restrict_docs, tenant};
use cloudsync_pg_test::{Conn, Device, Download};

const MANY_ROWS: usize = 50_000;

/// Makes one call, prints its line, and returns its payloads.
fn window(name: &str, download: &mut Download, conn: &mut Conn) -> Vec<Vec<u8>> {
    let mut chunks = Vec::new();
    let time = millis(|| chunks = download.call(conn));
    let emitted: i64 = chunks.iter().map(|chunk| chunk.rows).sum();
    let last = chunks.last().expect("something is new");
    println!("{name:>10} {:>9} {emitted:>8} {time:>9.1} {:>10}", last.window_rows, last.watermark);
    chunks.into_iter().map(|chunk| chunk.payload).collect()
}

fn main() {
    println!("Writing {} changes, of which alice may see the last {TAIL_ROWS} rows...", 4 * ROWS);
    let cluster = cluster();
    let db = tenant(&cluster, ROWS);
    db.owner().run("CREATE FUNCTION may_see(shape text) RETURNS boolean STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN shape LIKE 'tail%'; END $$");
    restrict_docs(&db, "may_see(shape)");

    let mut alice = db.connect("alice");
    let mut device = Device::set_up(&mut alice);
    let mut download = Download::of(device.download.site, "max_window_rows => 100000");
    println!(
        "\n{:>10} {:>9} {:>8} {:>9} {:>10}",
        "window", "scanned", "emitted", "time (ms)", "watermark"
    );
    for number in 1.. {
        if download.checkpoint == alice.db_version() {
            break;
        }
        for payload in window(&number.to_string(), &mut download, &mut alice) {
            device.apply(&payload);
        }
    }
    window("unbounded", &mut Download::of_no_device(""), &mut alice);

    let query = "SELECT * FROM docs ORDER BY id";
    assert_eq!(device.rows(query), alice.rows(query));

    // The same rows, by a rule that ties a column to a value.
    restrict_docs(&db, "shape = 'tail'");
    db.owner().run("CALL cloudsync_maintain()");
    println!("\nUnder the rule shape = 'tail', a whole first sync reads only her rows:");
    let mut device = Device::set_up(&mut alice);
    for payload in window("all", &mut Download::of(device.download.site, ""), &mut alice) {
        device.apply(&payload);
    }
    assert_eq!(device.rows(query), alice.rows(query));

    println!("\nA first sync of {MANY_ROWS} rows, server and device together:");
    let db = tenant(&cluster, MANY_ROWS);
    for packs in ["off", "on"] {
        println!("{:>10} {:>9.0} ms", format!("packs {packs}"), first_sync(&db, packs));
    }
    println!("\nEach device holds exactly the rows that alice can SELECT.");
}
