//! A user's requests: the token that they carry, what they select, and what they may have learnt.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use cloudsync_pg_test::fixtures::teams::{SERVICE_TABLES, id, notice_in, texts_in};
use cloudsync_pg_test::fixtures::with_zone_minutes;
use cloudsync_pg_test::{Chunk, Conn, Db, Device, Download, Owned, changes_in};
use fastrand::Rng;

use super::{Counts, IMPATIENT, World, assert_is_passing};

/// The keys, images and values of the rows that the user could see now.
const VISIBLE: &str = "
    WITH row AS MATERIALIZED (TABLE past.visible)
    SELECT name || ' ' || key FROM row WHERE is_real UNION SELECT name || image::text FROM row
    UNION SELECT key FROM row WHERE is_real UNION SELECT coalesce(value, 'Null') FROM row, unnest(image) value
    UNION SELECT unnest(ARRAY['tasks ', '']) || task FROM watched";

/// What a device and its copies have been able to learn.
#[derive(Default)]
pub struct Memory {
    /// In any call since the start of the device's last sync.
    could_see: BTreeSet<String>,
    /// The keys that it has uploaded, which its user knows anyway.
    pub sent: BTreeSet<String>,
    /// A copy can be back at any earlier sync.
    pub has_copies: bool,
    /// The highest version that any of them has uploaded.
    pub mark: i64,
}

pub struct Session {
    pub user: String,
    token: String,
    /// If it is set, the device downloads from there as long as that works.
    pub standby: Option<Db>,
    /// What the user may learn can be told only under a call's own snapshot. Others use READ COMMITTED.
    pub is_checked: bool,
    /// Whether it is sent the deletes whose images cannot be judged.
    pub gets_unknown_deletes: bool,
    pub memory: Rc<RefCell<Memory>>,
    /// Whether the server has said that it can no longer serve this device.
    pub must_start_anew: bool,
    /// With the state of the world that it is for.
    pub visible: Option<(u64, BTreeSet<String>)>,
}

pub fn name_of(table: &str, key: &[String]) -> String {
    format!("{table} {}", key.join(","))
}

impl Session {
    pub fn new(user: u32, is_checked: bool, rng: &mut Rng) -> Self {
        let (user, token, memory) = (id('e', user), String::new(), Rc::default());
        let mut session = Self {
            user,
            token,
            standby: None,
            is_checked,
            gets_unknown_deletes: false,
            memory,
            must_start_anew: false,
            visible: None,
        };
        session.draw_token(rng);
        session
    }

    pub fn draw_token(&mut self, rng: &mut Rng) {
        let claims = serde_json::json!({
            "sub": self.user,
            "level": rng.u8(..3),
            "part": id('a', rng.u32(..2)),
            "tag": if rng.bool() { "x" } else { "y" },
        });
        let role = if rng.u8(..3) == 0 { "manager" } else { "authenticated" };
        self.token = format!("SET ROLE {role}; SET request.jwt.claims = '{claims}'");
    }

    pub fn connect(&self, db: &Db, world: &World) -> Conn {
        let mut server = db.connect("gateway");
        self.sign_in(server.run(IMPATIENT), world);
        server
    }

    pub fn sign_in(&self, server: &mut Conn, world: &World) {
        server.run(&format!("{}; SET test.now = '2027-01-0{}Z'", self.token, world.day));
    }

    /// `None` if it has failed.
    pub fn call(
        &mut self,
        primary: &mut Conn,
        download: &mut Download,
        budget: u32,
        world: &World,
        counts: &mut Counts,
    ) -> Option<Vec<Chunk>> {
        download.limits = download.limits.split(", max_window_rows").next().unwrap().to_owned()
            + &format!(", max_window_rows => {budget}");
        if let Some(standby) = &self.standby {
            let mut server = self.connect(standby, world);
            if !world.may_lag {
                let written: String = primary.one("SELECT pg_current_wal_flush_lsn()::text");
                server.await_true(&format!("SELECT pg_last_wal_replay_lsn() >= '{written}'"));
            }
            self.visible = None;
            let chunks = self.call_on(&mut server, download, budget, world, counts);
            self.visible = None;
            counts.calls_on_standby += usize::from(chunks.is_some());
            if chunks.is_some() {
                return chunks;
            }
        }
        self.call_on(primary, download, budget, world, counts)
    }

    fn call_on(
        &mut self,
        server: &mut Conn,
        download: &mut Download,
        budget: u32,
        world: &World,
        counts: &mut Counts,
    ) -> Option<Vec<Chunk>> {
        server.run(if self.is_checked { "BEGIN ISOLATION LEVEL REPEATABLE READ" } else { "BEGIN" });
        let mut after = download.clone();
        let outcome = after.try_call(server).and_then(|chunks| {
            let changes =
                Vec::from_iter(chunks.iter().flat_map(|chunk| changes_in(&chunk.payload)));
            assert!(changes.len() <= budget as usize);
            assert!(chunks.last().is_none_or(|last| {
                last.window_rows - download.paused_at.as_ref().map_or(0, |it| it.window_rows)
                    <= budget.into()
            }));
            if self.is_checked {
                self.assert_leaks_nothing(server, &changes, world)?;
                counts.keys_checked += changes.len();
            }
            server.client.batch_execute("COMMIT")?;
            counts.add_call(&chunks, &changes);
            Ok(chunks)
        });
        match outcome {
            Ok(chunks) => {
                *download = after;
                Some(chunks)
            }
            Err(error) => {
                let hint = error.as_db_error().and_then(|it| it.hint()).unwrap_or_default();
                self.must_start_anew = world.has_forgotten
                    && (hint.contains("anew") || hint.contains("device_migration"));
                assert_is_passing(&error, if self.must_start_anew { &["55000"] } else { &[] });
                server.run("ROLLBACK");
                None
            }
        }
    }

    /// For when a sync has ended.
    pub fn forget_earlier_syncs(&mut self) {
        let mut memory = self.memory.borrow_mut();
        if let Some((_, visible)) = self.visible.as_ref().filter(|_| !memory.has_copies) {
            memory.could_see.clone_from(visible);
        }
    }

    pub fn assert_leaks_nothing(
        &mut self,
        server: &mut Conn,
        changes: &[Owned],
        world: &World,
    ) -> Result<(), postgres::Error> {
        let texts = |server: &mut Conn, sql: &str| {
            Ok::<_, postgres::Error>(BTreeSet::<String>::from_iter(
                server.client.query(sql, &[])?.iter().map(|row| row.get(0)),
            ))
        };
        if world.is_racing || self.visible.as_ref().is_none_or(|it| it.0 != world.changes) {
            self.visible = Some((world.changes, texts(server, VISIBLE)?));
            self.memory
                .borrow_mut()
                .could_see
                .extend(self.visible.iter().flat_map(|it| it.1.clone()));
        }
        let Memory { could_see, sent, .. } = &*self.memory.borrow();
        let has_values = |change: &Owned| change.cl % 2 == 1 && notice_in(change).is_none();
        let mut selected = BTreeSet::new();
        for (table, key, _) in SERVICE_TABLES {
            if changes.iter().any(|it| it.table == table && has_values(it)) {
                selected.extend(texts(
                    server,
                    &format!("SELECT '{table} ' || concat_ws(',', {key}) FROM {table}"),
                )?);
            }
        }
        if changes.iter().any(|change| change.column == "note") {
            server.client.batch_execute("SELECT note FROM members").unwrap();
        }
        for change in changes {
            let name = match notice_in(change) {
                Some((kind, _, values)) if kind == "withdrawals" || kind == "unkept" => {
                    let is_known =
                        |value: &String| value == "Integer(0)" || could_see.contains(value);
                    assert!(values.iter().all(is_known), "{values:?} has leaked to {}", self.user);
                    continue;
                }
                Some((kind, ..))
                    if kind.starts_with("recheck")
                        || ["denial", "reset", "resend", "retry"].contains(&&*kind) =>
                {
                    continue;
                }
                Some((_, table, key)) => name_of(&table, &key),
                None if change.cl % 2 == 0 && self.gets_unknown_deletes => continue,
                None => name_of(&change.table, &texts_in(&change.key)),
            };
            let is_known = match has_values(change) {
                true => selected.contains(&name),
                false => {
                    could_see.contains(&name)
                        || sent.contains(&name)
                        || !texts(server, &format!("SELECT past.images_of('{name}')"))?
                            .is_disjoint(could_see)
                }
            };
            assert!(is_known, "{name} has leaked to {} in {change:?}", self.user);
        }
        Ok(())
    }
}

/// Each of the example's rows as the user selects it, and as the device holds it. A column that the user
/// may not read counts as NULL.
pub fn selected_and_held(server: &mut Conn, device: &mut Device) -> [BTreeSet<String>; 2] {
    let (mut selected, mut held) = (Vec::new(), Vec::new());
    for (table, key, others) in SERVICE_TABLES {
        let extra = match table {
            "members" => "note",
            "tasks" => "due",
            _ => "NULL",
        };
        let query = |extra| format!("SELECT '{table}', {key}, {others}, {extra} FROM {table}");
        held.extend(device.rows(&query(extra)));
        let mut may_read = |column: &str| {
            server.one(&format!("SELECT has_column_privilege('{table}', '{column}', 'SELECT')"))
        };
        if may_read(key.split(',').next().unwrap()) {
            let extra = if extra != "NULL" && may_read(extra) { extra } else { "NULL" };
            selected.extend(with_zone_minutes(server.rows(&query(extra))));
        }
    }
    let count = held.len();
    let [selected, held] =
        [selected, held].map(|rows| BTreeSet::from_iter(rows.iter().map(|row| row.to_lowercase())));
    assert_eq!(count, held.len(), "a row is there twice");
    [selected, held]
}

/// Returns how many rows that is.
#[track_caller]
pub fn assert_holds_what_it_may(server: &mut Conn, device: &mut Device, case: &str) -> usize {
    let [selected, held] = selected_and_held(server, device);
    let differences =
        Vec::from_iter(held.symmetric_difference(&selected).map(|it| (held.contains(it), it)));
    assert!(differences.is_empty(), "{case}, true for the device's: {differences:#?}");
    held.len()
}
