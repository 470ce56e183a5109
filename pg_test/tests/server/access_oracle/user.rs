//! One device of the oracle, and what it is owed and may learn.

use std::collections::{BTreeMap, BTreeSet};

use cloudsync_pg_test::{Conn, Db, Owned, changes_in};
use fastrand::Rng;

use super::{Counts, IMPATIENT, assert_is_passing, trace, writes};
use crate::access_fixtures::{
    SERVICE_TABLES, assert_holds_what_it_may, notice_in, texts_in, try_sign_in,
};
use crate::refusal_fixtures::Phone;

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

/// A title that the device has typed.
struct Typed {
    task: String,
    /// Its causal length and column version.
    clock: (i64, i64),
}

pub struct User {
    id: String,
    phone: Phone,
    /// If it is set, the device downloads from there.
    pub standby: Option<Db>,
    /// What the device has seen acknowledged.
    uploaded_through: i64,
    typed: BTreeMap<String, Typed>,
    /// The keys that it has uploaded, and so knows anyway.
    sent: BTreeSet<String>,
}

fn name_of(table: &str, key: &[String]) -> String {
    format!("{table} {}", key.join(","))
}

fn describe(changes: &[Owned]) -> String {
    let describe = |it: &Owned| match notice_in(it) {
        Some((kind, _, key)) => format!("\n  {}: {kind} {key:?}", it.db_version),
        None => {
            let value = String::from_utf8_lossy(it.value.get(2..).unwrap_or_default());
            let row = name_of(&it.table, &texts_in(&it.key));
            format!(
                "\n  {}: {row} cl {} {} v{} {value}",
                it.db_version, it.cl, it.column, it.col_version
            )
        }
    };
    changes.iter().map(describe).collect()
}

impl User {
    pub fn new(db: &Db, number: u32) -> Self {
        let id = writes::user(number);
        let phone = Phone::on(try_sign_in(db, &id).unwrap());
        let mut user = Self {
            id,
            phone,
            standby: None,
            uploaded_through: 0,
            typed: BTreeMap::new(),
            sent: BTreeSet::new(),
        };
        user.phone.server.run(IMPATIENT);
        user
    }

    pub fn reconnect(&mut self, db: &Db) {
        self.phone.server = try_sign_in(db, &self.id).unwrap();
        self.phone.server.run(IMPATIENT);
    }

    pub fn write(&mut self, rng: &mut Rng, counts: &mut Counts) {
        counts.device_writes += 1;
        let title = format!("title {}", counts.device_writes);
        // What the user overwrites or deletes on the same device is no longer expected anywhere.
        let before = self.titles();
        let sql = writes::on_device(rng, &self.id, &title);
        trace(|| format!("{}: {sql}", self.name()));
        self.phone.write(&sql);
        let after = self.titles();
        self.typed.retain(|title, _| !before.contains(title) || after.contains(title));
        let clock = self.phone.device.rows(&format!(
            "SELECT lower(cloudsync_pk_decode(pk, 1)), cl, col_version FROM cloudsync_changes
             WHERE tbl = 'tasks' AND site_id = cloudsync_siteid() AND col_value = '{title}'"
        ));
        if let Some([task, cl, version]) =
            clock.first().map(|it| it.split('|').collect::<Vec<_>>()).as_deref()
        {
            let clock = (cl.parse().unwrap(), version.parse().unwrap());
            self.typed.insert(title, Typed { task: task.to_string(), clock });
        }
    }

    fn name(&self) -> String {
        format!("{} on {}", self.id, hex::encode(&self.phone.device.download.site[14..]))
    }

    fn titles(&mut self) -> Vec<String> {
        self.phone.device.rows("SELECT title FROM tasks")
    }

    fn unsent(&mut self) -> Vec<Owned> {
        self.phone.device.own_changes_after(self.uploaded_through)
    }

    /// Returns whether all of it has been applied.
    pub fn upload(&mut self, chunk_size: usize, is_response_lost: bool) -> bool {
        let changes = self.unsent();
        self.sent.extend(changes.iter().map(|it| name_of(&it.table, &texts_in(&it.key))));
        for chunk in changes.chunks(chunk_size) {
            trace(|| format!("{} uploads {}", self.name(), describe(chunk)));
            let payload = self.phone.server.payload(chunk);
            if let Err(error) = self.phone.server.try_apply(&payload) {
                assert_is_passing(&error, &[]);
                return false;
            }
        }
        if let Some(last) = changes.last().filter(|_| !is_response_lost) {
            self.uploaded_through = last.db_version;
        }
        true
    }

    /// One call, which need not end its window, and whose progress may be forgotten.
    pub fn download_some(&mut self, rng: &mut Rng, counts: &mut Counts) {
        let before = self.phone.device.download.clone();
        let budget = [1, 2, 5, 20, 100, 1000][rng.usize(..6)];
        self.call(budget, rng.bool(), counts);
        if rng.u8(..8) == 0 {
            self.phone.device.download = before;
        }
    }

    /// Returns whether there is nothing new. What the user may learn can be told only under the
    /// call's own snapshot, so the others go unchecked.
    fn call(&mut self, budget: u32, keeps_snapshot: bool, counts: &mut Counts) -> bool {
        let Phone { device, server } = &mut self.phone;
        let mut on_standby = self.standby.as_ref().map(|db| try_sign_in(db, &self.id).unwrap());
        counts.calls_on_standby += usize::from(on_standby.is_some());
        counts.calls += 1;
        let server = on_standby.as_mut().unwrap_or(server);
        device.download.limits = format!("max_window_rows => {budget}");
        server.run(if keeps_snapshot { "BEGIN ISOLATION LEVEL REPEATABLE READ" } else { "BEGIN" });
        let chunks = match device.download.try_call(server) {
            Ok(chunks) => chunks,
            Err(error) => {
                assert_is_passing(&error, &[]);
                server.run("ROLLBACK");
                return false;
            }
        };
        let changes: Vec<_> = chunks.iter().flat_map(|chunk| changes_in(&chunk.payload)).collect();
        assert!(changes.len() <= budget as usize);
        if keeps_snapshot && !changes.is_empty() {
            assert_leaks_nothing(server, &changes, &self.sent);
            counts.keys_checked += changes.len();
        }
        server.run("COMMIT");
        for (kind, ..) in changes.iter().filter_map(notice_in) {
            counts.withdrawals_of_one += usize::from(kind == "withdrawal");
            counts.withdrawals_of_many += usize::from(kind == "withdrawals");
        }
        counts.changes += changes.len();
        chunks.iter().for_each(|chunk| _ = device.apply(&chunk.payload));
        trace(|| format!("{} downloads {}", self.name(), describe(&changes)));
        chunks.is_empty()
    }

    /// For when all devices have uploaded, and nobody writes.
    pub fn finish_sync(
        &mut self,
        rng: &mut Rng,
        owner: &mut Conn,
        case: &str,
        counts: &mut Counts,
    ) {
        while !self.call([1, 30, 300, 100_000][rng.usize(..4)], true, counts) {}
        assert_eq!(self.unsent(), [], "{case}");
        counts.rows_compared += assert_holds_what_it_may(&mut self.phone, case);
        counts.comparisons += 1;

        let applied = owner.rows("SELECT cells ->> 'title' FROM stored");
        let reported =
            self.phone.device.rows("SELECT value FROM cloudsync_refused WHERE col = 'title'");
        let on_server = owner.changes();
        for (title, typed) in std::mem::take(&mut self.typed) {
            let of_task = on_server
                .iter()
                .filter(|it| it.table == "tasks" && texts_in(&it.key)[0] == typed.task);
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
                    typed.task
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
