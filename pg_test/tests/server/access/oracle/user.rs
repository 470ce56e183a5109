//! One device of the oracle, and what it is owed and may learn.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use cloudsync_pg_test::fixtures::oracle::{OraclePhone, Typed, describe, trace};
use cloudsync_pg_test::fixtures::teams::{
    SERVICE_TABLES, assert_holds_what_it_may, notice_in, texts_in, try_sign_in,
};
use cloudsync_pg_test::{Chunk, Conn, Db, Download, Owned, Request, changes_in};
use fastrand::Rng;

use super::{Counts, IMPATIENT, assert_is_passing, writes};

/// The keys of the rows that have ever had values which the user could see now, or that were the
/// user's own memberships. With `scope` for a table, the values that those memberships open.
const MAY_LEARN: &str = "
    WITH row AS (
        SELECT tbl, (cells ->> 'id')::uuid id, (cells ->> 'org_id')::uuid org, (cells ->> 'project_id')::uuid project,
            (cells ->> 'user_id')::uuid who, (cells ->> 'assignee')::uuid assignee FROM stored
    ), mine AS (SELECT * FROM row WHERE who = (SELECT auth.uid()) OR tbl = 'projects' AND org IN (SELECT private.my_orgs('admin')))
    SELECT tbl || ' ' || CASE WHEN id IS NULL THEN coalesce(project, org) || ',' || who ELSE id::text END
    FROM (TABLE mine UNION SELECT * FROM row WHERE CASE tbl
        WHEN 'orgs' THEN id IN (SELECT private.my_orgs())
        WHEN 'members' THEN org IN (SELECT private.my_orgs())
        ELSE assignee = (SELECT auth.uid()) OR coalesce(project, id) IN (SELECT private.my_projects()) END) _
    UNION SELECT 'scope ' || coalesce(id, project, org) FROM mine";

pub struct User {
    id: String,
    /// What it has typed is tasks' titles.
    pub it: OraclePhone,
    /// If it is set, the device downloads from there.
    pub standby: Option<Db>,
    /// The keys that it or its clone has uploaded, which its user knows anyway.
    sent: Rc<RefCell<BTreeSet<String>>>,
}

fn name_of(table: &str, key: &[String]) -> String {
    format!("{table} {}", key.join(","))
}

impl User {
    pub fn new(db: &Db, number: u32) -> Self {
        let id = writes::user(number);
        let mut it = OraclePhone::new(try_sign_in(db, &id).unwrap(), "tasks");
        it.phone.server.run(IMPATIENT);
        Self { id, it, standby: None, sent: Rc::default() }
    }

    pub fn back_up(&mut self) {
        trace(|| format!("{} is backed up", self.name()));
        self.it.back_up();
    }

    pub fn restore(&mut self) -> bool {
        trace(|| format!("{} is restored", self.name()));
        self.it.restore()
    }

    pub fn become_clone_of(&mut self, original: &mut Self) {
        self.it.become_clone_of(&mut original.it);
        self.sent = original.sent.clone();
    }

    pub fn reconnect(&mut self, db: &Db) {
        self.it.phone.server = try_sign_in(db, &self.id).unwrap();
        self.it.phone.server.run(IMPATIENT);
    }

    pub fn write(&mut self, rng: &mut Rng, counts: &mut Counts) {
        counts.device_writes += 1;
        let title = format!("title {}", counts.device_writes);
        // What the user overwrites or deletes on the same device is no longer expected anywhere.
        let before = self.titles();
        let sql = writes::on_device(rng, &self.id, &title);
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
        format!("{} on {}", self.id, hex::encode(&self.it.phone.device.download.site[14..]))
    }

    fn titles(&mut self) -> Vec<String> {
        self.it.phone.device.rows("SELECT title FROM tasks")
    }

    /// Returns whether all of it has been applied.
    fn upload(&mut self, payload: &[u8], part_size: usize) -> bool {
        let name = self.name();
        let keys = changes_in(payload).into_iter().map(|it| name_of(&it.table, &texts_in(&it.key)));
        self.sent.borrow_mut().extend(keys);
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
    pub fn sync_some(&mut self, rng: &mut Rng, counts: &mut Counts) {
        let response = match self.it.phone.device.request() {
            Request::Upload(payload) => {
                let has_arrived = self.upload(&payload, rng.usize(1..40));
                (has_arrived && rng.u8(..4) > 0).then(Vec::new)
            }
            Request::Download(download) => {
                let budget = [1, 2, 5, 20, 100, 1000][rng.usize(..6)];
                self.call(download, budget, rng.bool(), counts).filter(|_| rng.u8(..8) > 0)
            }
        };
        self.respond(response);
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

    /// `None` if it has failed. What the user may learn can be told only under the call's own snapshot,
    /// so the others go unchecked.
    fn call(
        &mut self,
        download: Download,
        budget: u32,
        keeps_snapshot: bool,
        counts: &mut Counts,
    ) -> Option<Vec<Chunk>> {
        let server = &mut self.it.phone.server;
        let mut on_standby = self.standby.as_ref().map(|db| try_sign_in(db, &self.id).unwrap());
        counts.calls_on_standby += usize::from(on_standby.is_some());
        counts.calls += 1;
        let server = on_standby.as_mut().unwrap_or(server);
        let mut download = download.limited_by(&format!("max_window_rows => {budget}"));
        server.run(if keeps_snapshot { "BEGIN ISOLATION LEVEL REPEATABLE READ" } else { "BEGIN" });
        let chunks = match download.try_call(server) {
            Ok(chunks) => chunks,
            Err(error) => {
                assert_is_passing(&error, &[]);
                server.run("ROLLBACK");
                return None;
            }
        };
        let changes: Vec<_> = chunks.iter().flat_map(|chunk| changes_in(&chunk.payload)).collect();
        assert!(changes.len() <= budget as usize);
        if keeps_snapshot && !changes.is_empty() {
            assert_leaks_nothing(server, &changes, &self.sent.borrow());
            counts.keys_checked += changes.len();
        }
        server.run("COMMIT");
        for (kind, ..) in changes.iter().filter_map(notice_in) {
            counts.withdrawals_of_one += usize::from(kind == "withdrawal");
            counts.withdrawals_of_many += usize::from(kind == "withdrawals");
        }
        counts.changes += changes.len();
        Some(chunks)
    }

    /// Runs the loop until a whole sync has gone through. It must have nothing to upload.
    fn download_all(&mut self, rng: &mut Rng, case: &str, counts: &mut Counts) {
        loop {
            let Request::Download(download) = self.it.phone.device.request() else {
                panic!("{case}: {:?}", self.it.phone.device.unsent())
            };
            let response = self.call(download, [1, 30, 300, 100_000][rng.usize(..4)], true, counts);
            let has_failed = response.is_none();
            self.respond(response);
            if !has_failed && !self.it.phone.device.is_syncing() {
                return;
            }
        }
    }

    /// For when all devices have uploaded, and nobody writes.
    pub fn finish_sync(
        &mut self,
        rng: &mut Rng,
        owner: &mut Conn,
        case: &str,
        counts: &mut Counts,
    ) {
        self.download_all(rng, case, counts);
        counts.rows_left_pending += self.it.unpin_pending_rows(case);
        self.download_all(rng, case, counts);
        counts.rows_compared += assert_holds_what_it_may(&mut self.it.phone, case);
        counts.comparisons += 1;

        let applied = owner.rows("SELECT cells ->> 'title' FROM stored");
        let reported =
            self.it.phone.device.rows("SELECT value FROM cloudsync_refused WHERE col = 'title'");
        let on_server = owner.changes();
        for (title, typed) in std::mem::take(&mut self.it.typed) {
            let of_task = on_server
                .iter()
                .filter(|it| it.table == "tasks" && texts_in(&it.key)[0] == typed.key);
            let clock = of_task
                .map(|it| (it.cl, if it.column == "title" { it.col_version } else { 0 }))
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

fn assert_leaks_nothing(server: &mut Conn, changes: &[Owned], sent: &BTreeSet<String>) {
    let select =
        |(table, key, _)| format!("SELECT '{table} ' || concat_ws(',', {key}) FROM {table}");
    let visible = server.rows(&SERVICE_TABLES.map(select).join(" UNION ALL "));
    let may_learn = server.rows(MAY_LEARN);
    for change in changes {
        let (name, has_values) = match notice_in(change) {
            Some((kind, _, value)) if kind == "withdrawals" => (name_of("scope", &value), false),
            Some((_, table, key)) => (name_of(&table, &key), false),
            None => (name_of(&change.table, &texts_in(&change.key)), change.cl % 2 == 1),
        };
        let is_known = !has_values && (may_learn.contains(&name) || sent.contains(&name));
        assert!(visible.contains(&name) || is_known, "{name} has leaked in {change:?}");
    }
}
