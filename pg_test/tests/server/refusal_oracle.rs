//! Three devices write at random under policies and constraints, with lost responses, cut uploads
//! and small budgets. Each ends equal to the server, and no edit vanishes unreported.

use std::collections::BTreeMap;

use cloudsync_pg_test::{Conn, Db, Owned};
use cloudsync_wire::{Value, key};
use fastrand::Rng;

use crate::refusal_fixtures::{APP, Phone, TABLES};

/// Keeps every body that has been stored, even for a moment.
const HISTORY: &str = "
    CREATE TABLE applied (body text); GRANT INSERT ON applied TO alice, bob;
    CREATE FUNCTION remember() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN INSERT INTO applied VALUES (NEW.body); RETURN NULL; END $$;
    CREATE TRIGGER remember AFTER INSERT OR UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION remember();";

/// A body that a device has typed. Each is unique.
struct Typed {
    note: String,
    /// Its causal length and column version.
    clock: (i64, i64),
}

struct User {
    role: &'static str,
    phone: Phone,
    /// What the device has yet to see acknowledged. Like a real one, it reads its changes anew.
    uploaded_through: i64,
    typed: BTreeMap<String, Typed>,
}

impl User {
    fn write(&mut self, rng: &mut Rng, serial: &mut u32) {
        let note = format!("n{}", rng.u8(..8));
        let list = format!("'l{}'", rng.u8(..4));
        let some_list = if rng.u8(..3) == 0 { &list } else { "NULL" };
        let owner = if rng.u8(..6) == 0 { "'nobody'".into() } else { format!("'{}'", self.role) };
        let name = ["'A'", "'B'", "'C'", "NULL", "'Far too long'"][rng.usize(..5)];
        *serial += 1;
        let body = format!("{} {serial}", self.role);
        let sql = match rng.u8(..14) {
            0..3 => format!(
                "INSERT OR IGNORE INTO notes VALUES ('{note}', {some_list}, {owner}, '{body}', NULL)"
            ),
            3..6 => format!("UPDATE notes SET body = '{body}' WHERE id = '{note}'"),
            6 => format!(
                "UPDATE notes SET body = '{}' WHERE id = '{note}'",
                ["bad", "rude"][rng.usize(..2)]
            ),
            7 => {
                format!("UPDATE notes SET list = {some_list}, owner = {owner} WHERE id = '{note}'")
            }
            8 => format!("UPDATE notes SET later = {some_list} WHERE id = '{note}'"),
            9 => format!("DELETE FROM notes WHERE id = '{note}'"),
            10 | 11 => format!("INSERT OR IGNORE INTO lists VALUES ({list}, {name}, {owner})"),
            12 => format!("UPDATE lists SET name = {name} WHERE id = {list}"),
            _ => format!(
                "BEGIN; DELETE FROM notes WHERE list = {list}; DELETE FROM lists WHERE id = {list}; COMMIT"
            ),
        };
        // What the user overwrites or deletes on the same device is no longer expected anywhere.
        let before = self.bodies();
        self.phone.write(&sql);
        let after = self.bodies();
        self.typed.retain(|body, _| !before.contains(body) || after.contains(body));
        let clock = self.phone.device.rows(&format!(
            "SELECT cl, col_version FROM cloudsync_changes WHERE tbl = 'notes' AND col_value = '{body}'"
        ));
        if let Some((cl, version)) = clock.first().and_then(|clock| clock.split_once('|')) {
            self.typed.insert(
                body,
                Typed { note, clock: (cl.parse().unwrap(), version.parse().unwrap()) },
            );
        }
    }

    fn bodies(&mut self) -> Vec<String> {
        self.phone.device.rows("SELECT body FROM notes")
    }

    fn unsent(&mut self) -> Vec<Owned> {
        self.phone.device.own_changes_after(self.uploaded_through)
    }

    fn upload(&mut self, chunk_size: usize, is_response_lost: bool) {
        let changes = self.unsent();
        for chunk in changes.chunks(chunk_size) {
            self.phone.server.merge(chunk);
        }
        if let Some(last) = changes.last().filter(|_| !is_response_lost) {
            self.uploaded_through = last.db_version;
        }
    }

    /// One call, which need not end its window.
    fn download_some(&mut self, rng: &mut Rng) {
        let Phone { device, server } = &mut self.phone;
        device.download.limits = format!("max_window_rows => {}", rng.u8(1..25));
        let before = device.download.clone();
        for chunk in device.download.call(server) {
            device.apply(&chunk.payload);
        }
        if rng.u8(..8) == 0 {
            device.download = before;
        }
    }
}

/// The server's causal length and version for a note's body.
fn clock_on(server: &mut Conn, note: &str) -> (i64, i64) {
    let key = key::encode(&[Value::Text(note.as_bytes())]).unwrap();
    let of_note = server.changes().into_iter().filter(|it| it.table == "notes" && it.key == key);
    of_note
        .map(|it| (it.cl, if it.column == "body" { it.col_version } else { 0 }))
        .max()
        .unwrap_or_default()
}

/// Returns how many edits were applied, and how many reported.
fn run(seed: u64) -> [usize; 2] {
    let rng = &mut Rng::with_seed(seed);
    let (db, mut owner) = Db::with(&format!("{APP} {HISTORY}"));
    let mut users = ["alice", "alice", "bob"].map(|role| User {
        role,
        phone: Phone::of(&db, role),
        uploaded_through: 0,
        typed: BTreeMap::new(),
    });
    let mut serial = 0;
    let mut counts = [0, 0];
    for round in 0..8 {
        for _ in 0..45 {
            let user = &mut users[rng.usize(..3)];
            match rng.u8(..10) {
                0..5 => user.write(rng, &mut serial),
                5..7 => {
                    user.upload(if rng.bool() { 1000 } else { rng.usize(1..5) }, rng.u8(..4) == 0)
                }
                _ => user.download_some(rng),
            }
        }
        users.iter_mut().for_each(|user| user.upload(1000, false));
        let applied = owner.rows("SELECT body FROM applied");
        for (number, user) in users.iter_mut().enumerate() {
            let case = format!("seed {seed}, round {round}, device {number}");
            user.phone.download();
            assert_eq!(user.unsent(), [], "{case}");
            for table in TABLES {
                let query = format!("SELECT * FROM {table} ORDER BY 1");
                assert_eq!(
                    user.phone.device.rows(&query),
                    user.phone.server.rows(&query),
                    "{case}"
                );
            }
            let reported =
                user.phone.device.rows("SELECT value FROM cloudsync_refused WHERE col = 'body'");
            for (body, typed) in std::mem::take(&mut user.typed) {
                let fates = [applied.contains(&body), reported.contains(&body)];
                let has_lost = clock_on(&mut owner, &typed.note) >= typed.clock;
                assert!(fates.contains(&true) || has_lost, "{case}: \"{body}\" has vanished");
                counts = [0, 1].map(|fate| counts[fate] + usize::from(fates[fate]));
            }
        }
    }
    counts
}

#[test]
fn every_device_ends_equal_and_every_edit_is_applied_beaten_or_reported() {
    let seeds = std::env::var("SEEDS").map_or(5, |seeds| seeds.parse().unwrap());
    let counts: Vec<_> = (0..seeds).map(run).collect();
    for fate in [0, 1] {
        assert!(counts.iter().map(|counts| counts[fate]).sum::<usize>() > 20, "{counts:?}");
    }
}
