//! sqlite-sync's server sends an integer key as text, so a device holds two sets of clocks for the
//! row, and its own writes count on from the integer one alone. Adoption must lose none of them.

use cloudsync_pg_test::fixtures::legacy::{legacy_tenant, tracked};
use cloudsync_pg_test::{Conn, Device, Owned, changes_in, payload_of};
use cloudsync_wire::{Value, key};

const SERVER_SITE: [u8; 16] = [0xaa; 16];
const DEVICE_TABLE: &str = "
    CREATE TABLE t (id INTEGER NOT NULL PRIMARY KEY, a TEXT, b TEXT); SELECT cloudsync_init('t', 'cls', 1);";

/// Plays sqlite-sync 1.0.12's server for row 7, by the rules of its merge specification.
struct Before {
    device: Device,
    /// The newest entry for each spelling and name.
    entries: Vec<Owned>,
    row: Option<[String; 2]>,
    version: i64,
    hash: u64,
}

impl Before {
    fn new() -> Self {
        let mut device = Device::new(DEVICE_TABLE);
        device.rows("INSERT INTO t VALUES (1, '', '')");
        let payload = device.take_upload().unwrap();
        let hash = cloudsync_wire::payload::Payload::parse(&payload).unwrap().schema_hash();
        Self { device, entries: Vec::new(), row: None, version: 10, hash }
    }

    fn store(&mut self, change: Owned) {
        self.version += 1;
        let is_delete = change.cl % 2 == 0;
        self.entries
            .retain(|old| old.key != change.key || !(is_delete || old.column == change.column));
        if is_delete {
            self.row = None;
        } else if let Value::Text(text) = change.borrow().value {
            let row = self.row.get_or_insert_default();
            row[usize::from(change.column == "b")] = String::from_utf8(text.into()).unwrap();
        }
        self.entries.push(Owned { db_version: self.version, seq: 0, ..change });
    }

    fn server_writes(&mut self, column: &str, text: &str) {
        let text_key = key::encode(&[Value::Text(b"7")]).unwrap();
        let earlier = self.entries.iter().find(|old| old.key == text_key && old.column == column);
        let version = earlier.map_or(1, |old| old.col_version + 1);
        self.store(Owned { site: SERVER_SITE, ..Owned::text("t", "7", column, text, version) });
    }

    fn step(&mut self, step: &str) {
        match step {
            "server inserts" => {
                ["a", "b"].iter().for_each(|column| self.server_writes(column, "server"))
            }
            "server updates" => self.server_writes("a", "update by the server"),
            "server deletes" => {
                self.store(Owned { site: SERVER_SITE, ..Owned::sentinel("t", "7", 2) })
            }
            "device downloads" => {
                let checkpoint = self.device.download.checkpoint;
                let is_new =
                    |entry: &&Owned| entry.site == SERVER_SITE && entry.db_version > checkpoint;
                let news: Vec<_> = self.entries.iter().filter(is_new).cloned().collect();
                self.device.apply(&payload_of(&news, self.hash));
                self.device.download.checkpoint = self.version;
            }
            sql if sql.ends_with(UNSENT) => _ = self.device.rows(sql),
            sql => {
                self.device.rows(sql);
                changes_in(&self.device.take_upload().unwrap())
                    .into_iter()
                    .for_each(|it| self.store(it));
            }
        }
    }

    fn adopt(self) -> (Conn, Device) {
        let entry = |entry: &Owned| {
            let site = if entry.site == SERVER_SITE { 0 } else { 9 };
            let Owned { column, col_version, db_version, .. } = entry;
            format!(
                "('\\x{}', '{column}', {col_version}, {db_version}, 0, {site})",
                hex::encode(&entry.key)
            )
        };
        let entries: Vec<_> = self.entries.iter().map(entry).collect();
        let row = self.row.map_or(String::new(), |[a, b]| format!(", (7, '{a}', '{b}')"));
        let (_, mut owner) = legacy_tenant(&format!(
            "{} DELETE FROM cloudsync_table_settings WHERE tbl_name <> 't';
             INSERT INTO cloudsync_site_id VALUES (9, '\\x{}')",
            tracked(
                "t",
                "id int PRIMARY KEY, a text, b text",
                &format!("(1, '', ''){row}"),
                &entries.join(", ")
            ),
            hex::encode(self.device.download.site),
        ));
        owner.run("SELECT cloudsync_adopt()");
        (owner, self.device)
    }
}

/// Ends a write that the device does not upload yet.
const UNSENT: &str = "-- unsent";
const INSERT: &str = "INSERT INTO t VALUES (7, 'device', 'device')";
const UPDATE: &str = "UPDATE t SET a = 'an edit' WHERE id = 7";
const DELETE: &str = "DELETE FROM t WHERE id = 7";

#[test]
fn a_devices_offline_writes_to_an_integer_key_survive_adoption() {
    let edited = &["7|an edit|server"][..];
    for (steps, offline, expected) in [
        (&["server inserts", "server updates", "device downloads"][..], UPDATE, edited),
        (&["server inserts", "server updates", "device downloads"], DELETE, &[]),
        (
            &[INSERT, "server updates", "server updates", "device downloads"],
            UPDATE,
            &["7|an edit|device"],
        ),
        (&[INSERT, "server updates"], "SELECT 1", &["7|update by the server|device"]),
        (&[INSERT, DELETE, "server inserts", "device downloads"], DELETE, &[]),
        (&[INSERT, DELETE, "server inserts", "device downloads"], UPDATE, edited),
        (&[INSERT, DELETE, "server inserts"], "SELECT 1", &["7|server|server"]),
        (&["server inserts", "device downloads", "server deletes"], "SELECT 1", &[]),
        (&["server inserts", "server deletes", "device downloads"], INSERT, &["7|device|device"]),
        (&[INSERT, "server deletes", "device downloads"], INSERT, &["7|device|device"]),
        (
            &[INSERT, DELETE, "server inserts", "device downloads", "server deletes"],
            "SELECT 1",
            &[],
        ),
    ] {
        let mut before = Before::new();
        steps.iter().for_each(|step| before.step(step));
        let (mut server, mut device) = before.adopt();
        let mut other = Device::new(DEVICE_TABLE);
        other.pull(&mut server);

        device.rows(offline);
        device.push(&mut server);
        let query = "SELECT * FROM t WHERE id = 7";
        assert_eq!(server.rows(query), expected, "{steps:?}, then {offline}");
        // What follows must reach everybody too.
        for write in [
            "SELECT 1",
            "INSERT INTO t VALUES (7, 'A', 'B') ON CONFLICT (id) DO UPDATE SET a = 'A', b = 'B'",
        ] {
            server.run(write);
            for device in [&mut device, &mut other] {
                device.pull(&mut server);
                assert_eq!(device.rows(query), server.rows(query), "{steps:?}, {offline}, {write}");
            }
        }
    }
}

#[test]
fn an_insert_whose_sentinel_is_uploaded_apart_is_not_taken_for_a_delete() {
    let mut before = Before::new();
    [INSERT, DELETE, "server inserts"].iter().for_each(|step| before.step(step));
    let (mut server, mut device) = before.adopt();
    device.rows(INSERT);
    let changes = changes_in(&device.take_upload().unwrap());
    for _ in 0..2 {
        for change in &changes {
            server.merge(std::slice::from_ref(change));
        }
        assert_eq!(server.rows("SELECT * FROM t WHERE id = 7"), ["7|device|device"]);
    }
    device.pull(&mut server);
    assert_eq!(device.rows("SELECT * FROM t WHERE id = 7"), ["7|device|device"]);
}

#[test]
fn a_device_goes_on_writing_a_row_that_it_has_inserted_again_before_it_downloads() {
    let mut before = Before::new();
    [INSERT, "server deletes", "device downloads"].iter().for_each(|step| before.step(step));
    let (mut server, mut device) = before.adopt();
    let query = "SELECT * FROM t WHERE id = 7";
    for write in [INSERT, UPDATE, DELETE, INSERT, UPDATE] {
        device.rows(write);
        device.push(&mut server);
        assert_eq!(server.rows(query), device.rows(query), "{write}");
    }
    device.pull(&mut server);
    assert_eq!(device.rows(query), ["7|an edit|device"]);
}

#[test]
fn a_device_deletes_a_key_only_row_that_the_server_had_inserted_again() {
    let sentinel = |key: Value, cl: i64, version: i64, site: i32| {
        let key = hex::encode(key::encode(&[key]).unwrap());
        format!("('\\x{key}', '__[RIP]__', {cl}, {version}, 0, {site})")
    };
    let entries = [sentinel(Value::Integer(7), 2, 1, 9), sentinel(Value::Text(b"7"), 1, 2, 0)];
    let (_, mut server) = legacy_tenant(&format!(
        "{} DELETE FROM cloudsync_table_settings WHERE tbl_name <> 't';
         INSERT INTO cloudsync_site_id VALUES (9, '\\x{}')",
        tracked("t", "id int PRIMARY KEY", "(7)", &entries.join(", ")),
        hex::encode(cloudsync_pg_test::OTHER_SITE),
    ));
    server.run("SELECT cloudsync_adopt()");
    // The device holds the row under the even length 2, to which its delete adds one.
    let key = key::encode(&[Value::Integer(7)]).unwrap();
    server.merge(&[Owned { key, ..Owned::sentinel("t", "", 3) }]);
    assert_eq!(server.int("SELECT count(*) FROM t"), 0);
}

#[test]
fn a_device_that_had_deleted_a_key_writes_the_row_that_the_server_has_put_there() {
    let both = format!("{INSERT}; {DELETE}");
    let (both, both_unsent, delete_unsent) =
        (&*both, &*format!("{both} {UNSENT}"), &*format!("{DELETE} {UNSENT}"));
    let query = "SELECT id, a FROM t WHERE id = 7";
    for steps in [
        &[both, "server inserts"][..],
        &[both_unsent, "server inserts"],
        &[INSERT, delete_unsent, "server updates"],
        &[both, both_unsent, "server inserts"],
    ] {
        for writes in [&[DELETE][..], &[UPDATE, DELETE], &["download", DELETE]] {
            let mut before = Before::new();
            for step in steps.iter().chain(&["device downloads"]) {
                before.step(step);
            }
            let (mut server, mut device) = before.adopt();
            for &write in writes {
                if write == "download" {
                    device.pull(&mut server);
                    continue;
                }
                device.rows(write);
                device.push(&mut server);
                assert_eq!(
                    server.rows(query),
                    device.rows(query),
                    "{steps:?}, {writes:?}: {write}"
                );
            }
            for write in ["SELECT", "INSERT INTO t VALUES (7, 'A', 'B') ON CONFLICT DO NOTHING"] {
                device.pull(server.run(write));
                assert_eq!(
                    server.rows(query),
                    device.rows(query),
                    "{steps:?}, {writes:?}: {write}"
                );
            }
        }
    }
}
