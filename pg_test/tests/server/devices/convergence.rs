//! Two real devices and PostgreSQL end equal, however their changes are delivered.

use cloudsync_pg_test::{Db, Device, Download};
use fastrand::Rng;

const TABLES: [&str; 4] = ["by_text", "by_uuid", "by_integer", "by_pair"];

const SETUP: &str = "
    CREATE TABLE by_text (id text PRIMARY KEY, s text, n numeric);
    CREATE TABLE by_uuid (id uuid PRIMARY KEY, s text, n bigint);
    CREATE TABLE by_integer (id bigint PRIMARY KEY, s text, n bigint);
    CREATE TABLE by_pair (part text, id integer, s text, n bigint, PRIMARY KEY (part, id));
    SELECT cloudsync_init(name, 'cls', 1) FROM unnest(ARRAY['by_text', 'by_uuid', 'by_integer', 'by_pair']) name;";

/// A statement that both databases understand. Devices write some uuids in capitals, and only they
/// create those rows: a device that met both spellings would take them for two rows.
fn write(rng: &mut Rng, on_device: bool) -> String {
    let table = TABLES[rng.usize(..4)];
    let id = |rng: &mut Rng, may_create: bool| match (table, rng.u32(..6)) {
        ("by_text", n) => format!("'é{n}'"),
        ("by_uuid", n @ ..3) if may_create => format!("'0190A1B2-C3D4-7E5F-8A9B-0C1D2E3F4A5{n}'"),
        ("by_uuid", n) => format!("'0190a1b2-c3d4-7e5f-8a9b-0c1d2e3f4a5{}'", n % 3 + 3),
        (_, n) => (i64::from(n) * 100 - 200).to_string(),
    };
    let (existing, new) = (id(rng, true), id(rng, on_device));
    let (s, n) =
        (["'a'", "'B'", "''", "NULL"][rng.usize(..4)], ["-1", "0", "300", "NULL"][rng.usize(..4)]);
    let is_free = format!("NOT EXISTS (SELECT 1 FROM {table} WHERE id = {new})");
    match rng.u32(..10) {
        0..4 => format!(
            "INSERT INTO {table} SELECT {}{new}, {s}, {n} WHERE {is_free}",
            if table == "by_pair" { "'p', " } else { "" }
        ),
        4..6 => format!("UPDATE {table} SET s = {s} WHERE id = {existing}"),
        6 => format!("UPDATE {table} SET s = {s}, n = {n} WHERE id = {existing}"),
        7 => format!("UPDATE {table} SET id = {new} WHERE id = {existing} AND {is_free}"),
        _ => format!("DELETE FROM {table} WHERE id = {existing}"),
    }
}

#[test]
fn devices_and_server_converge() {
    let mut rows_compared = 0;
    for seed in 0..8 {
        let (mut rng, (_, mut server)) = (Rng::with_seed(seed), Db::with(SETUP));
        let mut devices = [(); 2].map(|()| Device::like(&mut server, &TABLES));
        // Payloads on their way: to a device, or to the server. Delivering one does not remove it.
        let mut in_transit: Vec<(Option<usize>, Vec<u8>)> = Vec::new();
        for _ in 0..500 {
            let at = rng.usize(..2);
            match rng.u32(..10) {
                0..4 => _ = devices[at].rows(&write(&mut rng, true)),
                4..6 => _ = server.run(&write(&mut rng, false)),
                6 => in_transit.extend(devices[at].take_upload().map(|payload| (None, payload))),
                7 => {
                    devices[at].download.limits = format!("max_window_rows => {}", rng.u32(1..30));
                    in_transit.extend(
                        devices[at]
                            .download
                            .call(&mut server)
                            .into_iter()
                            .map(|chunk| (Some(at), chunk.payload)),
                    );
                }
                _ if in_transit.is_empty() => {}
                _ => match &in_transit
                    [rng.usize(in_transit.len().saturating_sub(8)..in_transit.len())]
                {
                    (Some(to), payload) => _ = devices[*to].apply(payload),
                    (None, payload) => _ = server.apply(payload),
                },
            }
        }
        rng.shuffle(&mut in_transit);
        for (to, payload) in &in_transit {
            match to {
                Some(to) => _ = devices[*to].apply(payload),
                None => _ = server.apply(payload),
            }
        }
        devices.iter_mut().for_each(|device| device.push(&mut server));
        devices.iter_mut().for_each(|device| device.pull(&mut server));
        let mut newcomer = Device::like(&mut server, &TABLES);
        newcomer.download = Download::new("max_window_rows => 7");
        newcomer.pull(&mut server);
        for table in TABLES {
            let query = format!("SELECT lower(CAST(id AS text)), s, n FROM {table} ORDER BY 1");
            let expected = server.rows(&query);
            rows_compared += expected.len();
            for (n, device) in devices.iter_mut().chain([&mut newcomer]).enumerate() {
                assert_eq!(device.rows(&query), expected, "seed {seed}, device {n}, {table}");
            }
        }
    }
    assert!(rows_compared > 50);
}

/// A device holds a whole number in a NUMERIC column as an INTEGER, which outranks any FLOAT.
#[test]
fn a_tie_on_a_numeric_column_ends_the_same_everywhere() {
    let values = ["5", "7", "6.5", "-1", "9007199254740993"];
    let (_, mut server) = Db::with(SETUP);
    let mut devices = [(); 2].map(|()| Device::like(&mut server, &TABLES));
    for (row, ours) in values.iter().enumerate() {
        for (column, theirs) in values.iter().enumerate() {
            let insert = |by: &str, n: &str| {
                format!("INSERT INTO by_text VALUES ('{by}{row}{column}', '', {n})")
            };
            server.run(&insert("server", ours));
            devices[0].rows(&format!("{}; {}", insert("server", theirs), insert("devices", ours)));
            devices[1].rows(&insert("devices", theirs));
        }
    }
    devices.iter_mut().for_each(|device| device.push(&mut server));
    let query = "SELECT id, CAST(n AS text) FROM by_text ORDER BY id";
    for device in &mut devices {
        device.pull(&mut server);
        assert_eq!(device.rows(query), server.rows(query));
    }
}
