//! One device of the oracle that runs the shipped loop, and what it is owed.

use std::collections::BTreeSet;

use cloudsync_pg_test::fixtures::oracle::{OraclePhone, Typed, describe, trace};
use cloudsync_pg_test::fixtures::teams::texts_in;
use cloudsync_pg_test::{Chunk, Conn, Db, Owned, Request, changes_in};
use fastrand::Rng;

use super::session::{Session, assert_holds_what_it_may, name_of};
use super::{Counts, World, assert_is_passing, writes};

/// How the key of that greeting ends.
const RETRY_GREETING: &[u8] = b"cloudsync: retry\x09\0";

/// The rows whose staying is checked, each with the transaction that has written it.
const VERSIONS: &str =
    "SELECT 'projects ' || id, xmin FROM projects UNION ALL SELECT 'tasks ' || id, xmin FROM tasks
                        UNION ALL SELECT 'comments ' || id, xmin FROM comments";
const HELD: &str = "SELECT 'projects ' || lower(id) FROM projects UNION ALL SELECT 'tasks ' || lower(id) FROM tasks
                    UNION ALL SELECT 'comments ' || lower(id) FROM comments
                    EXCEPT SELECT tbl || ' ' || lower(cloudsync_pk_decode(pk, 1)) FROM cloudsync_pending";

pub struct User {
    pub session: Session,
    /// What it has typed is tasks' titles.
    pub it: OraclePhone,
    /// The rows that it held after its last sync, and that have been visible and unwritten ever since.
    staying: BTreeSet<String>,
    /// They share one record, so what the other's token does not see has been lost for both.
    has_clone: bool,
    pub deletes_sent: Vec<Owned>,
    /// Whether it has uploaded below its mark, as a copy does. A server that loses that cannot ask for it.
    pub has_sent_below_mark: bool,
}

impl User {
    pub fn new(db: &Db, mut session: Session, world: &World) -> Self {
        let mut server = session.connect(db, world);
        session.assert_leaks_nothing(&mut server, &[], world).unwrap();
        Self {
            it: OraclePhone::new(server, "tasks"),
            session,
            staying: BTreeSet::new(),
            has_clone: false,
            deletes_sent: Vec::new(),
            has_sent_below_mark: false,
        }
    }

    /// For whenever anything may have changed.
    pub fn look_again(&mut self, world: &World) {
        let server = &mut self.it.phone.server;
        self.session.sign_in(server, world);
        if world.is_racing {
            self.staying.clear();
        } else if !self.staying.is_empty() {
            let visible = BTreeSet::from_iter(server.rows(VERSIONS));
            self.staying.retain(|row| visible.contains(row));
        }
    }

    fn assert_has_lost_no_staying_row(&mut self, counts: &mut Counts) {
        if self.staying.is_empty() || self.has_clone {
            return;
        }
        let held = BTreeSet::from_iter(self.it.phone.device.rows(HELD));
        let unsent = self
            .it
            .phone
            .device
            .unsent()
            .into_iter()
            .map(|it| name_of(&it.table, &texts_in(&it.key)));
        let (unsent, memory) = (BTreeSet::from_iter(unsent), self.session.memory.borrow());
        for (name, _) in self.staying.iter().filter_map(|row| row.split_once('|')) {
            let is_own = unsent.contains(name) || memory.sent.contains(name);
            assert!(held.contains(name) || is_own, "{name} has left {}", self.name());
            counts.rows_seen_to_stay += 1;
        }
    }

    pub fn back_up(&mut self) {
        trace(|| format!("{} is backed up", self.name()));
        self.session.memory.borrow_mut().has_copies = true;
        self.it.back_up();
    }

    pub fn restore(&mut self, world: &World) -> bool {
        trace(|| format!("{} is restored", self.name()));
        self.staying.clear();
        let has_backup = self.it.restore();
        if has_backup && world.has_forgotten {
            self.outlive_server();
        }
        has_backup
    }

    /// The server has gone back, so an edit is safe only if this device still holds it as its own. Returns
    /// how many are.
    pub fn outlive_server(&mut self) -> usize {
        self.staying.clear();
        self.session.memory.borrow_mut().has_copies = true;
        let own = self.it.phone.device.rows(
            "SELECT col_value FROM cloudsync_changes WHERE tbl = 'tasks' AND site_id = cloudsync_siteid()",
        );
        self.it.typed.retain(|title, _| own.contains(title));
        self.it.typed.len()
    }

    pub fn become_clone_of(&mut self, original: &mut Self) {
        self.it.become_clone_of(&mut original.it);
        (self.has_clone, original.has_clone) = (true, true);
        self.session.memory = original.session.memory.clone();
        self.session.memory.borrow_mut().has_copies = true;
    }

    pub fn write(&mut self, rng: &mut Rng, counts: &mut Counts) {
        counts.device_writes += 1;
        let title = format!("title {}", counts.device_writes);
        // What the user overwrites or deletes on the same device is no longer expected anywhere.
        let before = self.titles();
        let sql = writes::on_device(rng, &self.session.user, &title);
        trace(|| format!("{}: {sql}", self.name()));
        self.it.try_write(&sql);
        let after = self.titles();
        self.it.typed.retain(|title, _| !before.contains(title) || after.contains(title));
        let clock = self.it.phone.device.rows(&format!(
            "SELECT lower(cloudsync_pk_decode(pk, 1)), cl, col_version FROM cloudsync_changes
             WHERE tbl = 'tasks' AND site_id = cloudsync_siteid() AND col_value = '{title}'"
        ));
        if let Some([task, cl, version]) =
            clock.first().map(|it| it.split('|').collect::<Vec<_>>()).as_deref()
        {
            let clock = (cl.parse().unwrap(), version.parse().unwrap());
            self.it.typed.insert(title, Typed { key: task.to_string(), clock });
        }
    }

    fn name(&self) -> String {
        format!(
            "{} on {}",
            self.session.user,
            hex::encode(&self.it.phone.device.download.site[14..])
        )
    }

    fn titles(&mut self) -> Vec<String> {
        self.it.phone.device.rows("SELECT title FROM tasks")
    }

    /// Returns whether all of it has been applied.
    fn upload(&mut self, payload: &[u8], part_size: usize) -> bool {
        let name = self.name();
        let keys = changes_in(payload).into_iter().map(|it| name_of(&it.table, &texts_in(&it.key)));
        self.session.memory.borrow_mut().sent.extend(keys);
        for change in changes_in(payload).chunk_by(|a, b| a.db_version == b.db_version) {
            let mut memory = self.session.memory.borrow_mut();
            self.has_sent_below_mark |= memory.has_copies && change[0].db_version <= memory.mark;
            memory.mark = memory.mark.max(change[0].db_version);
        }
        self.session.visible = None;
        self.deletes_sent.extend(changes_in(payload).into_iter().filter(|it| it.cl % 2 == 0));
        self.it.upload_in_parts(payload, part_size, |server, part, encoded| {
            trace(|| format!("{name} uploads {}", describe(part)));
            server.try_apply(encoded).inspect_err(|error| assert_is_passing(error, &[])).is_ok()
        })
    }

    /// Starts a new sync, and ends it after its upload.
    pub fn upload_all(&mut self) {
        self.it.phone.device.lose_response();
        if let Request::Upload(payload) = self.it.phone.device.request() {
            while !self.upload(&payload, usize::MAX) {}
            self.it.phone.device.respond(&[]);
        }
        self.it.phone.device.lose_response();
    }

    /// Serves the loop's next request, whose response may be lost. A download need not end its window.
    /// Returns whether it was an upload.
    pub fn sync_some(&mut self, rng: &mut Rng, world: &World, counts: &mut Counts) -> bool {
        match self.it.phone.device.request() {
            Request::Upload(payload) => {
                let has_arrived = self.upload(&payload, rng.usize(1..40));
                self.respond((has_arrived && rng.u8(..4) > 0).then(Vec::new));
                true
            }
            Request::Download(mut download) => {
                let budget = [1, 2, 5, 20, 100, 1000][rng.usize(..6)];
                let response = self.session.call(
                    &mut self.it.phone.server,
                    &mut download,
                    budget,
                    world,
                    counts,
                );
                assert!(!self.session.must_start_anew);
                self.respond(response.filter(|_| rng.u8(..8) > 0));
                self.assert_has_lost_no_staying_row(counts);
                false
            }
        }
    }

    fn respond(&mut self, response: Option<Vec<Chunk>>) {
        let Some(chunks) = response else {
            trace(|| format!("{} gets no response", self.name()));
            return self.it.phone.device.lose_response();
        };
        for chunk in &chunks {
            trace(|| {
                format!("{} downloads {}", self.name(), describe(&changes_in(&chunk.payload)))
            });
        }
        self.it.phone.device.respond(&chunks);
    }

    /// Runs the loop until a whole sync has gone through. It must have no edit to upload.
    pub fn download_all(&mut self, rng: &mut Rng, world: &World, case: &str, counts: &mut Counts) {
        loop {
            let mut download = match self.it.phone.device.request() {
                Request::Download(download) => download,
                // A device zeroes its clocks for a row's new life, and sends those that nothing has replaced yet.
                Request::Upload(payload) => {
                    let mut changes = changes_in(&payload);
                    let asks_for_retry =
                        |it: &mut Owned| world.has_forgotten && it.key.ends_with(RETRY_GREETING);
                    counts.retries += changes.extract_if(.., asks_for_retry).count();
                    let is_resent = |it: &&Owned| it.seq >= 1 << 29 && world.has_forgotten;
                    counts.changes_resent += changes.iter().filter(is_resent).count();
                    assert!(
                        changes.iter().all(|it| it.col_version == 0 || is_resent(&it)),
                        "{case}: {changes:?}"
                    );
                    self.staying.retain(|_| !world.has_forgotten);
                    let has_arrived = self.upload(&payload, usize::MAX);
                    self.respond(has_arrived.then(Vec::new));
                    continue;
                }
            };
            let budget = [1, 30, 300, 100_000][rng.usize(..4)];
            let response =
                self.session.call(&mut self.it.phone.server, &mut download, budget, world, counts);
            assert!(!self.session.must_start_anew);
            let has_failed = response.is_none();
            self.respond(response);
            self.assert_has_lost_no_staying_row(counts);
            if !has_failed && !self.it.phone.device.is_syncing() {
                return;
            }
        }
    }

    pub fn compare(&mut self, case: &str, counts: &mut Counts) {
        let phone = &mut self.it.phone;
        counts.rows_compared +=
            assert_holds_what_it_may(&mut phone.server, &mut phone.device, case);
        counts.comparisons += 1;
        self.staying = BTreeSet::from_iter(phone.server.rows(VERSIONS));
        self.session.forget_earlier_syncs();
    }

    /// For when all devices have synced.
    pub fn account_for_edits(
        &mut self,
        owner: &mut Conn,
        world: &World,
        case: &str,
        counts: &mut Counts,
    ) {
        let applied = owner.rows("SELECT title FROM past.tasks");
        let reported =
            self.it.phone.device.rows("SELECT value FROM cloudsync_refused WHERE col = 'title'");
        let on_server = owner.changes();
        for (title, typed) in std::mem::take(&mut self.it.typed) {
            let of_task = on_server
                .iter()
                .filter(|it| it.table == "tasks" && texts_in(&it.key)[0] == typed.key);
            let clock = of_task
                .map(|it| (it.cl, if it.column == "title" { it.col_version } else { 0 }))
                .chain(world.forgotten_deletes.get(&typed.key).map(|&cl| (cl, 0)))
                .max();
            if applied.contains(&title) {
                counts.edits_applied += 1;
            } else if reported.contains(&title) {
                counts.edits_reported += 1;
            } else {
                assert!(
                    clock >= Some(typed.clock),
                    "{case}: \"{title}\" of {} has vanished",
                    typed.key
                );
                counts.edits_beaten += 1;
            }
        }
    }
}
