//! What the oracles do to a phone that runs `examples/sync.js`: its responses get lost, it is restored
//! and cloned, and tables of its app's own refer to its synced rows.

use std::collections::BTreeMap;

use cloudsync_pg_test::{Backup, Conn, Owned, changes_in};
use fastrand::Rng;

use crate::access_fixtures::{notice_in, texts_in};
use crate::refusal_fixtures::Phone;

/// A value that a user has typed. Each is unique.
#[derive(Clone)]
pub struct Typed {
    pub key: String,
    /// Its causal length and column version.
    pub clock: (i64, i64),
}

pub struct OraclePhone {
    pub phone: Phone,
    /// Those that must yet be applied, beaten or reported.
    pub typed: BTreeMap<String, Typed>,
    backup: Option<(Backup, BTreeMap<String, Typed>)>,
    /// The synced table that its own tables refer to.
    pinned_table: &'static str,
}

impl OraclePhone {
    pub fn new(server: Conn, pinned_table: &'static str) -> Self {
        let mut phone = Phone::of_example(server);
        phone.write(&format!(
            "CREATE TABLE pins (at_once TEXT REFERENCES {pinned_table},
                 later TEXT REFERENCES {pinned_table} DEFERRABLE INITIALLY DEFERRED)"
        ));
        Self { phone, typed: BTreeMap::new(), backup: None, pinned_table }
    }

    /// A pin or a pending row may forbid it, which its user sees.
    pub fn try_write(&mut self, sql: &str) {
        if let Err(error) = self.phone.device.try_rows(sql) {
            assert!(
                error.contains("FOREIGN KEY") || error.contains("cloudsync_pending"),
                "{sql}: {error}"
            );
            _ = self.phone.device.try_rows("ROLLBACK");
        }
    }

    pub fn pin_or_unpin(&mut self, rng: &mut Rng) {
        let (table, column) = (self.pinned_table, ["at_once", "later"][rng.usize(..2)]);
        self.phone.write(&match rng.u8(..4) {
            0 => format!("DELETE FROM pins WHERE {column} NOT NULL"),
            _ => format!(
                "INSERT INTO pins ({column}) SELECT id FROM {table} ORDER BY id LIMIT 1 OFFSET {}",
                rng.u8(..4)
            ),
        });
    }

    /// Checks that only pinned rows are pending after a sync, and lets those go. Returns their number.
    #[track_caller]
    pub fn unpin_pending_rows(&mut self, case: &str) -> usize {
        let pending = self.phone.pending();
        for key in &pending {
            let unpin = format!(
                "DELETE FROM pins WHERE coalesce(at_once, later) = '{key}' COLLATE NOCASE RETURNING 1"
            );
            assert!(
                !self.phone.device.rows(&unpin).is_empty(),
                "{case}: {key} is pending without a pin"
            );
        }
        pending.len()
    }

    pub fn back_up(&mut self) {
        self.backup = Some((self.phone.device.back_up(), self.typed.clone()));
    }

    /// What has been typed since the backup is lost with the phone, unless it has been uploaded.
    /// Returns whether there was a backup.
    pub fn restore(&mut self) -> bool {
        let Some((backup, typed)) = &self.backup else { return false };
        self.phone.restore(backup);
        self.typed.clone_from(typed);
        true
    }

    /// Both go on with one site id.
    pub fn become_clone_of(&mut self, original: &mut Self) {
        self.backup = Some((original.phone.device.back_up(), original.typed.clone()));
        self.restore();
    }

    /// Passes the loop's payload to `apply` in parts of that many changes, until one fails.
    pub fn upload_in_parts(
        &mut self,
        payload: &[u8],
        part_size: usize,
        mut apply: impl FnMut(&mut Conn, &[Owned]) -> bool,
    ) -> bool {
        changes_in(payload).chunks(part_size).all(|part| apply(&mut self.phone.server, part))
    }
}

/// Tells each step of a history, if `TRACE` is set.
pub fn trace(step: impl FnOnce() -> String) {
    if std::env::var_os("TRACE").is_some() {
        println!("{}", step().replace("abcdef0-0000-4000-8000-00000000000", ""));
    }
}

pub fn describe(changes: &[Owned]) -> String {
    let describe = |it: &Owned| match notice_in(it) {
        Some((kind, _, key)) => format!("\n    {}: {kind} {key:?}", it.db_version),
        None => {
            let value = String::from_utf8_lossy(it.value.get(2..).unwrap_or_default());
            let Owned { db_version, seq, table, cl, column, col_version, .. } = it;
            let key = texts_in(&it.key).join(",");
            format!(
                "\n    {db_version}.{seq}: {table} {key} cl {cl} {column} v{col_version} {value}"
            )
        }
    };
    changes.iter().map(describe).collect()
}
