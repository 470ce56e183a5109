//! A user who sees 50 rows of a million-change history downloads them to a real device.
//! Then one who sees many rows makes a first sync, with packs and without.

use cloudsync_bench::{ROWS, TAIL_ROWS, cluster, first_sync, millis, restrict_docs, tenant};
use cloudsync_pg_test::{Conn, Device, Download};

const MANY_ROWS: usize = 50_000;

/// Makes one call, prints its line, and applies its chunks. Returns whether there is more.
fn window(name: &str, download: &mut Download, conn: &mut Conn, device: &mut Device) -> bool {
    let mut chunks = Vec::new();
    let time = millis(|| chunks = download.call(conn));
    let Some(last) = chunks.last() else { return false };
    let emitted: i64 = chunks.iter().map(|chunk| chunk.rows).sum();
    println!("{name:>10} {:>9} {emitted:>8} {time:>9.1} {:>10}", last.window_rows, last.watermark);
    chunks.iter().for_each(|chunk| _ = device.apply(&chunk.payload));
    last.capped || !last.is_final
}

/// Syncs a new device window by window, and checks that it ends with what its user can SELECT.
fn sync_new_device(conn: &mut Conn) {
    let mut device = Device::set_up(conn);
    let mut download = Download::of(device.download.site, "max_window_rows => 100000");
    println!(
        "{:>10} {:>9} {:>8} {:>9} {:>10}",
        "window", "scanned", "emitted", "time (ms)", "watermark"
    );
    (1..).find(|number: &u32| !window(&number.to_string(), &mut download, conn, &mut device));
    let query = "SELECT * FROM docs ORDER BY id";
    assert_eq!(device.rows(query), conn.rows(query));
}

fn main() {
    println!("Writing {} changes, of which alice may see the last {TAIL_ROWS} rows...", 4 * ROWS);
    let cluster = cluster();
    let db = tenant(&cluster, ROWS);
    db.owner().run("CREATE FUNCTION may_see(shape text) RETURNS boolean STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN shape LIKE 'tail%'; END $$");
    restrict_docs(&db, "may_see(shape)");

    let mut alice = db.connect("alice");
    println!(
        "\nUnder a rule with LIKE in a function, every change is scanned, and each call stays within its budget:"
    );
    sync_new_device(&mut alice);

    restrict_docs(&db, "shape = 'tail'");
    db.owner().run("CALL cloudsync_maintain()");
    println!("\nUnder the rule shape = 'tail', only her changes are:");
    sync_new_device(&mut alice);

    println!("\nA first sync of {MANY_ROWS} rows, server and device together:");
    let db = tenant(&cluster, MANY_ROWS);
    for packs in ["off", "on"] {
        println!("{:>10} {:>9.0} ms", format!("packs {packs}"), first_sync(&db, packs));
    }
    println!("\nEach device holds exactly the rows that alice can SELECT.");
}
