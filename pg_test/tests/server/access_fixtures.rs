//! Two apps whose access is tracked: a small one, and the example.

use std::collections::BTreeSet;

use cloudsync_pg_test::{Conn, Db, Owned, changes_in};
use cloudsync_wire::{Value, key};

use crate::refusal_fixtures::Phone;

/// A note is seen by its team's members and by its reader. `members` is not synced.
pub const TEAMS: &str = "
    CREATE TABLE members (team text, who text, last_seen int, PRIMARY KEY (team, who));
    CREATE TABLE notes (id text PRIMARY KEY, team text, reader text, body text);
    GRANT SELECT ON members TO alice, bob; GRANT ALL ON notes TO alice, bob;
    ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
    CREATE POLICY p ON notes
        USING (reader = current_user OR team IN (SELECT team FROM members WHERE who = current_user));
    SELECT cloudsync_init('notes'), cloudsync_set('notices', 'on');
    SELECT cloudsync_set_scope('notes', 'team'), cloudsync_set_scope('notes', 'reader');";

pub const TRACK: &str = "
    SELECT cloudsync_set_membership('members', 'team', 'team', 'who = current_user', '{}');
    SELECT cloudsync_track_access('notes');";

pub const NOTES: &[&str] = &["notes"];

/// alice is in team `a`, and bob in `b`. Each team has two notes, and alice also reads `b2`.
pub fn teams() -> (Db, Conn, Phone) {
    let (db, owner) = Db::with(&format!(
        "{TEAMS} {TRACK} INSERT INTO members VALUES ('a', 'alice'), ('b', 'bob');
         INSERT INTO notes VALUES ('a1', 'a', NULL, 'one'), ('a2', 'a', NULL, 'two'),
             ('b1', 'b', NULL, 'three'), ('b2', 'b', 'alice', 'four')"
    ));
    let phone = Phone::of(&db, "alice");
    (db, owner, phone)
}

impl Phone {
    pub fn ids(&mut self) -> Vec<String> {
        self.device.rows("SELECT id FROM notes ORDER BY 1")
    }

    /// Downloads, and returns what came.
    #[track_caller]
    pub fn receive(&mut self) -> Vec<Owned> {
        let chunks = self.device.download.drain(&mut self.server);
        chunks.iter().for_each(|chunk| _ = self.device.apply(&chunk.payload));
        chunks.iter().flat_map(|chunk| changes_in(&chunk.payload)).collect()
    }
}

pub fn texts_in(key: &[u8]) -> Vec<String> {
    let text = |value| match value {
        Value::Text(bytes) => String::from_utf8_lossy(bytes).to_lowercase(),
        other => format!("{other:?}"),
    };
    key::decode(key).unwrap().into_iter().map(text).collect()
}

/// The kind, the table or selectors, and the key or value, if the change is a notice.
pub fn notice_in(change: &Owned) -> Option<(String, String, Vec<String>)> {
    if change.table != "cloudsync_notices" {
        return None;
    }
    let Value::Blob(key) = key::decode(&change.key).unwrap()[3] else { panic!("{change:?}") };
    let parts = texts_in(&change.key);
    Some((parts[1].clone(), parts[2].clone(), texts_in(key)))
}

/// Each row or notice that the changes are about, in order: `a1`, `-a1` or `withdrawal a1`.
pub fn summary(changes: &[Owned]) -> Vec<String> {
    let describe = |change: &Owned| match notice_in(change) {
        Some((kind, _, key)) => format!("{kind} {}", key.join(",")),
        None if change.cl % 2 == 0 => format!("-{}", texts_in(&change.key).join(",")),
        None => texts_in(&change.key).join(","),
    };
    let mut all: Vec<_> = changes.iter().map(describe).collect();
    all.dedup();
    all
}

pub const FIELD_SERVICE: &str = include_str!("../../../examples/field_service.sql");

/// The `n`th uuid of a kind, which is a hex digit. It has letters, whose case a device can change.
pub fn id(kind: char, n: u32) -> String {
    format!("{kind}abcdef0-0000-4000-8000-{n:012x}")
}

pub fn try_sign_in(db: &Db, user: &str) -> Result<Conn, postgres::Error> {
    db.try_connect_with("authenticated", &format!("-c request.jwt.claims={{\"sub\":\"{user}\"}}"))
}

/// The example's tables, each with its key and the other columns that read alike on both sides.
pub const SERVICE_TABLES: [(&str, &str, &str); 6] = [
    ("orgs", "id", "name"),
    ("members", "org_id, user_id", "role"),
    ("projects", "id", "org_id, name, created_by"),
    ("project_members", "project_id, user_id", "org_id"),
    ("tasks", "id", "org_id, project_id, assignee, title, status, tags, meta"),
    ("comments", "id", "task_id, org_id, project_id, assignee, author, body"),
];

/// Checks that the device has what its user can select of the example. Returns how many rows that is.
#[track_caller]
pub fn assert_holds_what_it_may(phone: &mut Phone, case: &str) -> usize {
    let normal =
        |rows: Vec<String>| rows.iter().map(|row| row.to_lowercase()).collect::<BTreeSet<_>>();
    let mut count = 0;
    for (table, key, others) in SERVICE_TABLES {
        let query = format!("SELECT {key}, {others} FROM {table}");
        let held = normal(phone.device.rows(&query));
        let wanted = normal(phone.server.rows(&query));
        let differences: Vec<_> =
            held.symmetric_difference(&wanted).map(|it| (held.contains(it), it)).collect();
        assert!(
            differences.is_empty(),
            "{table} of {case}, true for the device's: {differences:#?}"
        );
        let rows = format!("SELECT count(*) FROM {table}");
        assert_eq!(phone.device.rows(&rows), [wanted.len().to_string()], "{table} of {case}");
        count += held.len();
    }
    count
}
