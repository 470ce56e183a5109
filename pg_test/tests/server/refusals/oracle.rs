//! Three devices write at random under policies and constraints, with lost responses, cut uploads,
//! small budgets, backups and clones. Each ends equal to the server, and no edit vanishes unreported.

use cloudsync_pg_test::fixtures::number_in;
use cloudsync_pg_test::fixtures::oracle::{OraclePhone, Typed, describe, trace};
use cloudsync_pg_test::fixtures::refusals::{APP, TABLES};
use cloudsync_pg_test::{Conn, Db, Phone, Request, changes_in};
use cloudsync_wire::{Value, key};
use fastrand::Rng;

/// Keeps every body that has been stored, even for a moment.
const HISTORY: &str = "
    CREATE TABLE applied (body text); GRANT INSERT ON applied TO alice, bob;
    CREATE FUNCTION remember() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN INSERT INTO applied VALUES (NEW.body); RETURN NULL; END $$;
    CREATE TRIGGER remember AFTER INSERT OR UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION remember();";

struct User {
    role: &'static str,
    it: OraclePhone,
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
        trace(|| format!("  {sql}"));
        self.it.try_write(&sql);
        let after = self.bodies();
        self.it.typed.retain(|body, _| !before.contains(body) || after.contains(body));
        let clock = self.it.phone.device.rows(&format!(
            "SELECT cl, col_version FROM cloudsync_changes WHERE tbl = 'notes' AND col_value = '{body}'"
        ));
        if let Some((cl, version)) = clock.first().and_then(|clock| clock.split_once('|')) {
            self.it.typed.insert(
                body,
                Typed { key: note, clock: (cl.parse().unwrap(), version.parse().unwrap()) },
            );
        }
    }

    fn bodies(&mut self) -> Vec<String> {
        self.it.phone.device.rows("SELECT body FROM notes")
    }

    /// Serves the loop's next request. A download need not end its window.
    fn sync_some(&mut self, rng: &mut Rng) {
        let (chunks, is_lost) = match self.it.phone.device.request() {
            Request::Upload(payload) => {
                let part_size = if rng.bool() { 1000 } else { rng.usize(1..5) };
                self.it.upload_in_parts(&payload, part_size, |server, part, encoded| {
                    trace(|| format!("  uploads {}", describe(part)));
                    server.apply(encoded) > 0
                });
                (Vec::new(), rng.u8(..4) == 0)
            }
            Request::Download(download) => {
                let budget = format!("max_window_rows => {}", rng.u8(1..25));
                (download.limited_by(&budget).call(&mut self.it.phone.server), rng.u8(..8) == 0)
            }
        };
        let Phone { device, .. } = &mut self.it.phone;
        if is_lost {
            return device.lose_response();
        }
        chunks
            .iter()
            .for_each(|it| trace(|| format!("  downloads {}", describe(&changes_in(&it.payload)))));
        device.respond(&chunks);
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

/// Counts the edits that were applied, those reported, the restores, and the rows that were left pending.
fn run(seed: u64) -> [usize; 4] {
    let rng = &mut Rng::with_seed(seed);
    let (db, mut owner) = Db::with(&format!("{APP} {HISTORY}"));
    let mut users = ["alice", "alice", "bob"]
        .map(|role| User { role, it: OraclePhone::new(db.connect(role), "notes") });
    let mut serial = 0;
    let mut counts = [0; 4];
    for round in 0..8 {
        if round == 4 {
            let [original, clone, _] = &mut users;
            clone.it.become_clone_of(&mut original.it);
        }
        for _ in 0..55 {
            let number = rng.usize(..3);
            let user = &mut users[number];
            let choice = rng.u8(..50);
            trace(|| format!("device {number}, step {choice}"));
            match choice {
                0..20 => user.write(rng, &mut serial),
                20..23 => user.it.pin_or_unpin(rng),
                23 => user.it.back_up(),
                24 => counts[2] += usize::from(user.it.restore()),
                _ => user.sync_some(rng),
            }
        }
        trace(|| "all sync".into());
        for user in &mut users {
            user.it.phone.device.lose_response();
            user.it.phone.run_loop();
        }
        let applied = owner.rows("SELECT body FROM applied");
        for (number, User { it: user, .. }) in users.iter_mut().enumerate() {
            let case = format!("seed {seed}, round {round}, device {number}");
            user.phone.run_loop();
            counts[3] += user.unpin_pending_rows(&case);
            assert_eq!(user.phone.run_loop().device.unsent(), [], "{case}");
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
                let has_lost = clock_on(&mut owner, &typed.key) >= typed.clock;
                assert!(fates.contains(&true) || has_lost, "{case}: \"{body}\" has vanished");
                (0..2).for_each(|fate| counts[fate] += usize::from(fates[fate]));
            }
        }
    }
    counts
}

#[test]
fn every_device_ends_equal_and_every_edit_is_applied_beaten_or_reported() {
    let first = number_in("FIRST_SEED", 0);
    let counts: Vec<_> = (first..first + number_in("SEEDS", 5)).map(run).collect();
    for (kind, least) in [20, 20, 5, 0].into_iter().enumerate() {
        assert!(counts.iter().map(|counts| counts[kind]).sum::<usize>() > least, "{counts:?}");
    }
}
