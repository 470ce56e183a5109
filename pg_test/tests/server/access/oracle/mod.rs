//! Users with real devices write offline, while the server's writers move rows and memberships, and while
//! tokens, the time, policies, functions and grants change. Nothing is declared. After a sync each device
//! equals its user's SELECT, no edit has vanished unreported, no row that has stayed visible has left, and
//! no payload has held a key or a value that its reader may not learn. Some histories also have `hardships`.

mod hardships;
mod policies;
mod readers;
mod session;
mod user;
mod writes;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cloudsync_pg_test::fixtures::number_in;
use cloudsync_pg_test::fixtures::oracle::trace;
use cloudsync_pg_test::fixtures::teams::{FIELD_SERVICE, notice_in, texts_in};
use cloudsync_pg_test::going_back::Way;
use cloudsync_pg_test::{Chunk, Conn, Db, Owned};
use fastrand::Rng;
use hardships::Hardships;
use readers::Reader;
use session::Session;
use user::User;

/// Has images hold, from the start, all that any policy will read.
const WHOLE_IMAGES: &str = "
    CREATE POLICY wide ON projects USING ((id, org_id, created_by) IS NULL); DROP POLICY wide ON projects;
    CREATE POLICY wide ON tasks USING ((id, org_id, project_id, assignee, status, tags, due) IS NULL); DROP POLICY wide ON tasks;
    CREATE POLICY wide ON comments USING ((task_id, author) IS NULL); DROP POLICY wide ON comments";

/// Transactions stay open between steps, so nobody may wait long for another.
const IMPATIENT: &str = "SET lock_timeout = '5ms'";

#[derive(Debug, Default)]
struct Counts {
    histories: usize,
    server_writes: usize,
    device_writes: usize,
    migrations: usize,
    new_tokens: usize,
    new_days: usize,
    calls: usize,
    calls_on_standby: usize,
    capped_for_access: usize,
    changes: usize,
    keys_checked: usize,
    withdrawals_of_one: usize,
    withdrawals_of_many: usize,
    rows_kept: usize,
    rows_seen_to_stay: usize,
    edits_applied: usize,
    edits_reported: usize,
    edits_beaten: usize,
    comparisons: usize,
    rows_compared: usize,
    restores: usize,
    rows_left_pending: usize,
    kills: usize,
    times_gone_back: BTreeMap<Way, usize>,
    edits_at_risk: usize,
    /// Uploads that a notice has asked for, to try refused rows again.
    retries: usize,
    changes_resent: usize,
    resets: usize,
    prunings: usize,
    rows_pruned: usize,
    readers_told_to_start_anew: usize,
}

impl Counts {
    fn add_call(&mut self, chunks: &[Chunk], changes: &[Owned]) {
        self.calls += 1;
        self.changes += changes.len();
        self.capped_for_access +=
            chunks.iter().filter(|it| it.stop_reason.as_deref() == Some("access")).count();
        for (kind, ..) in changes.iter().filter_map(notice_in) {
            self.withdrawals_of_one += usize::from(kind == "withdrawal");
            self.withdrawals_of_many += usize::from(kind == "withdrawals" || kind == "unkept");
            self.rows_kept += usize::from(kind == "keep");
            self.resets += usize::from(kind == "reset");
        }
    }
}

struct World {
    /// Counts the steps that may have changed what somebody sees.
    changes: u64,
    day: u8,
    /// Whether a writer is at work beside the steps.
    is_racing: bool,
    /// Whether a standby may be behind. It can then end a sync whose sweep has begun on the primary, under a
    /// smaller budget, and to the primary that sync was broken off.
    may_lag: bool,
    /// Whether the server has been killed, restored or pruned, so that it may ask a device for changes again.
    has_forgotten: bool,
    /// For each task, the highest causal length of a delete that the log may no longer show.
    forgotten_deletes: BTreeMap<String, i64>,
}

impl World {
    fn note_deletes(&mut self, changes: &[Owned]) {
        for change in changes.iter().filter(|it| it.table == "tasks" && it.cl % 2 == 0) {
            let known = self.forgotten_deletes.entry(texts_in(&change.key).remove(0)).or_default();
            *known = change.cl.max(*known);
        }
    }
}

struct Writer {
    conn: Conn,
    is_in_transaction: bool,
}

impl Writer {
    fn new(db: &Db) -> Option<Self> {
        let mut conn = db.try_connect_with("owner", "").ok()?;
        conn.client.batch_execute(IMPATIENT).ok()?;
        Some(Self { conn, is_in_transaction: false })
    }

    /// Returns whether it has written. It may leave its transaction open.
    fn step(&mut self, rng: &mut Rng) -> bool {
        let mut sql = writes::on_server(rng);
        if !self.is_in_transaction {
            sql.insert_str(0, "BEGIN; ");
        }
        let outcome = self.conn.client.batch_execute(&sql);
        trace(|| format!("server: {sql}: {:?}", outcome.as_ref().map_err(|it| it.code())));
        self.is_in_transaction = true;
        match &outcome {
            Ok(()) if rng.u8(..4) == 0 => {}
            Ok(()) => self.end(if rng.u8(..10) == 0 { "ROLLBACK" } else { "COMMIT" }),
            Err(error) => {
                assert_is_passing(error, &["23"]);
                self.end("ROLLBACK");
            }
        }
        outcome.is_ok()
    }

    fn end(&mut self, how: &str) {
        if std::mem::take(&mut self.is_in_transaction) {
            trace(|| format!("server: {how}"));
            _ = self.conn.client.batch_execute(how).inspect_err(|it| assert_is_passing(it, &[]));
        }
    }
}

/// A lost connection, a conflict, a lock's time-out, or one of the further classes.
#[track_caller]
fn assert_is_passing(error: &postgres::Error, further: &[&str]) {
    let Some(code) = error.code() else { return };
    let mut classes = ["40", "55P03", "57"].iter().chain(further);
    assert!(classes.any(|class| code.code().starts_with(class)), "{error:?}");
}

struct History {
    db: Db,
    world: World,
    /// The first user has two devices.
    users: [User; 4],
    readers: [Reader; 2],
    writers: [Writer; 2],
}

impl History {
    fn new(db: &Db, rng: &mut Rng) -> Self {
        let mut owner = db.owner();
        owner.run(FIELD_SERVICE).run(include_str!("app.sql"));
        let has_whole_images = rng.bool();
        if has_whole_images {
            owner.run(WHOLE_IMAGES);
        }
        owner.run(&writes::first_rows());
        for table in ["projects", "tasks", "comments"] {
            let sql = policies::of_table(table, rng);
            trace(|| sql.clone());
            owner.run(&sql);
        }
        let world = World {
            changes: 0,
            day: 1,
            is_racing: false,
            may_lag: true,
            has_forgotten: false,
            forgotten_deletes: BTreeMap::new(),
        };
        let without_notices = Reader::without_notices(db, has_whole_images, &world, rng);
        owner.run("SELECT cloudsync_set('notices', 'on')");
        let readers = [without_notices, Reader::of_last_release(db, &world, rng)];
        let users =
            [0, 0, 1, 2].map(|user| User::new(db, Session::new(user, user != 1, rng), &world));
        Self {
            db: db.clone(),
            world,
            users,
            readers,
            writers: [(); 2].map(|()| Writer::new(db).unwrap()),
        }
    }

    fn reconnect(&mut self) {
        let Self { db, world, users, readers, writers } = self;
        *writers = [(); 2].map(|()| Writer::new(db).unwrap());
        users.iter_mut().for_each(|user| user.it.phone.server = user.session.connect(db, world));
        readers.iter_mut().for_each(|reader| reader.server = reader.session.connect(db, world));
    }

    fn note_change(&mut self) {
        self.world.changes += 1;
        self.users.iter_mut().for_each(|user| user.look_again(&self.world));
        self.readers.iter_mut().for_each(|it| it.session.sign_in(&mut it.server, &self.world));
    }

    /// One change that no device makes.
    fn change(&mut self, rng: &mut Rng, counts: &mut Counts) {
        match rng.u8(..24) {
            0 | 1 => {
                let sql = policies::migration(rng);
                let outcome = Writer::new(&self.db).unwrap().conn.client.batch_execute(&sql);
                trace(|| format!("migration: {sql}: {}", outcome.is_ok()));
                counts.migrations +=
                    usize::from(outcome.inspect_err(|it| assert_is_passing(it, &[])).is_ok());
            }
            2..5 => {
                let users = self.users.iter_mut().map(|it| &mut it.session);
                let session = users
                    .chain(self.readers.iter_mut().map(|it| &mut it.session))
                    .nth(rng.usize(..6))
                    .unwrap();
                session.draw_token(rng);
                trace(|| format!("{} has a new token", session.user));
                counts.new_tokens += 1;
            }
            5 => {
                self.world.day = self.world.day % 4 + 1;
                trace(|| format!("it is day {}", self.world.day));
                counts.new_days += 1;
            }
            _ => counts.server_writes += usize::from(self.writers[rng.usize(..2)].step(rng)),
        }
        self.note_change();
    }

    fn step(&mut self, rng: &mut Rng, counts: &mut Counts) {
        let user = &mut self.users[rng.usize(..4)];
        match rng.u8(..88) {
            0..24 => self.change(rng, counts),
            24..39 => user.write(rng, counts),
            39..42 => user.it.pin_or_unpin(rng),
            42 => user.back_up(),
            43 => counts.restores += usize::from(user.restore(&self.world)),
            44..54 => {
                let budget = [1, 2, 5, 20, 100, 1000][rng.usize(..6)];
                self.readers[rng.usize(..2)].call(budget, rng.u8(..8) == 0, &self.world, counts);
            }
            _ => {
                for _ in 0..rng.u8(1..4) {
                    if self.users[rng.usize(..4)].sync_some(rng, &self.world, counts) {
                        self.note_change();
                    }
                }
            }
        }
    }

    fn commit(&mut self) {
        for number in 0..self.writers.len() {
            self.writers[number].end("COMMIT");
            self.note_change();
        }
    }

    fn clone_first_phone(&mut self) {
        let [original, clone, ..] = &mut self.users;
        clone.become_clone_of(original);
    }

    /// What the server asks for again goes up too, which takes a download.
    fn upload_all(&mut self, case: &str, rng: &mut Rng, counts: &mut Counts) {
        for number in 0..self.users.len() {
            self.users[number].upload_all();
            self.note_change();
        }
        self.world.may_lag = false;
        for number in
            (0..self.users.len()).cycle().take(if self.world.has_forgotten { 8 } else { 0 })
        {
            self.users[number].download_all(rng, &self.world, case, counts);
            self.note_change();
        }
    }

    fn account_for_edits(&mut self, case: &str, counts: &mut Counts) {
        if self.world.has_forgotten {
            // No reader gets the delete of a row whose insert the server has lost.
            self.users.iter().for_each(|user| self.world.note_deletes(&user.deletes_sent));
        }
        for user in &mut self.users {
            user.account_for_edits(&mut self.db.owner(), &self.world, case, counts);
        }
    }

    /// The first sync ends whichever was broken off, since the server cannot always tell that from a slow one.
    fn sync_all(&mut self, is_first: bool, case: &str, rng: &mut Rng, counts: &mut Counts) {
        self.world.may_lag = false;
        for (number, user) in self.users.iter_mut().enumerate() {
            let case = &format!("{case}, device {number}");
            (0..=u8::from(is_first))
                .for_each(|_| user.download_all(rng, &self.world, case, counts));
            let pending = user.it.unpin_pending_rows(case);
            counts.rows_left_pending += pending;
            if pending > 0 {
                user.download_all(rng, &self.world, case, counts);
            }
            user.compare(case, counts);
        }
        for (number, reader) in self.readers.iter_mut().enumerate() {
            (0..=u8::from(is_first)).for_each(|_| reader.sync(rng, &self.world, counts));
            reader.compare(&format!("{case}, reader {number}"), counts);
        }
        self.world.may_lag = true;
    }
}

fn history(seed: u64, hardships: &mut Hardships, counts: &mut Counts) {
    let rng = &mut Rng::with_seed(seed);
    let db = hardships.primary.database();
    db.owner().run("REVOKE auditor FROM manager");
    let mut history = History::new(&db, rng);
    hardships.catch_up(&mut history);
    for round in 0..6 {
        if round == 3 {
            history.clone_first_phone();
        }
        history.world.is_racing = hardships.has_racing_writer(round);
        history.note_change();
        let (is_over, db) = (AtomicBool::new(!history.world.is_racing), history.db.clone());
        std::thread::scope(|scope| {
            let mut own_rng = rng.fork();
            let (is_over, db) = (&is_over, &db);
            let racing = scope.spawn(move || write_until(db, &mut own_rng, is_over));
            let _stop_it = StopOnDrop(is_over);
            hardships.take_steps(&mut history, round, rng, counts);
            is_over.store(true, Ordering::Relaxed);
            counts.server_writes += racing.join().unwrap();
        });
        history.world.is_racing = false;
        history.commit();
        let case = format!("seed {seed}, round {round}");
        history.upload_all(&case, rng, counts);
        hardships.catch_up(&mut history);
        trace(|| format!("{case}: all sync"));
        history.sync_all(true, &case, rng, counts);
        history.account_for_edits(&case, counts);
        history.readers[0].read_as_nobody(&history.world, counts);

        (0..8).for_each(|_| history.change(rng, counts));
        history.commit();
        hardships.catch_up(&mut history);
        trace(|| format!("{case}: all sync once"));
        history.sync_all(false, &format!("{case}, after one sync"), rng, counts);
    }
    let drop_it = format!("DROP DATABASE {} WITH (FORCE)", history.db.name);
    hardships.primary.connect("postgres", "postgres").run(&drop_it).run("CHECKPOINT");
    counts.histories += 1;
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Writes beside the steps of the history, so also during calls and kills.
fn write_until(db: &Db, rng: &mut Rng, is_over: &AtomicBool) -> usize {
    let mut written = 0;
    let mut writer = None;
    while !is_over.load(Ordering::Relaxed) {
        writer =
            writer.filter(|it: &Writer| !it.conn.client.is_closed()).or_else(|| Writer::new(db));
        if let Some(writer) = &mut writer {
            written += usize::from(writer.step(rng));
        }
        std::thread::sleep(Duration::from_millis(rng.u64(..40)));
    }
    writer.iter_mut().for_each(|writer| writer.end("COMMIT"));
    written
}

#[test]
fn every_device_ends_equal_to_its_users_select() {
    let mut counts = Counts::default();
    let first = number_in("FIRST_SEED", 0);
    let mut hardships = Hardships::none();
    for seed in first..first + number_in("SEEDS", 3) {
        history(seed, &mut hardships, &mut counts);
    }
    let Counts { withdrawals_of_one, withdrawals_of_many, edits_applied, edits_reported, .. } =
        counts;
    assert!(counts.restores > 0 && counts.rows_left_pending > 0, "{counts:?}");
    let seen = [
        withdrawals_of_one,
        withdrawals_of_many,
        edits_applied,
        edits_reported,
        counts.rows_kept,
        counts.migrations,
        counts.rows_seen_to_stay,
    ];
    assert!(seen.iter().all(|&count| count >= 10), "{counts:?}");
}

#[test]
fn so_it_does_when_the_server_goes_back_in_time_and_is_pruned() {
    let (mut counts, mut hardships) = (Counts::default(), Hardships::forgetting());
    let first = number_in("FIRST_SEED", 0);
    (first..first + number_in("SEEDS", 2))
        .for_each(|seed| history(seed, &mut hardships, &mut counts));
    let Counts { edits_at_risk, changes_resent, resets, rows_pruned, .. } = counts;
    assert!(
        [edits_at_risk, changes_resent, resets, rows_pruned].iter().all(|&it| it > 0),
        "{counts:?}"
    );
}

#[test]
#[ignore = "make soak runs it"]
fn so_it_does_with_kills_and_a_standby() {
    let end = Instant::now() + Duration::from_secs(60 * number_in("MINUTES", 30));
    let (mut counts, mut hardships) = (Counts::default(), Hardships::all());
    for seed in (number_in("FIRST_SEED", 1000)..).take_while(|_| Instant::now() < end) {
        history(seed, &mut hardships, &mut counts);
    }
    println!("{counts:#?}");
}
