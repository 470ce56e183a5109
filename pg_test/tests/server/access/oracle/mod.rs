//! On the example's schema, users with real devices write offline while the server's writers move
//! rows and memberships. After a sync each device equals its user's SELECT, no edit has vanished
//! unreported, and no payload has held a key that its reader may not learn.

mod user;
mod writes;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cloudsync_pg_test::fixtures::oracle::trace;
use cloudsync_pg_test::fixtures::teams::FIELD_SERVICE;
use cloudsync_pg_test::fixtures::{await_replay, number_in};
use cloudsync_pg_test::{Cluster, Conn, Db};
use fastrand::Rng;
use user::User;

/// Keeps every row that has been stored, even for a moment.
const HISTORY: &str = "
    CREATE TABLE stored (tbl text, cells jsonb); GRANT SELECT ON stored TO authenticated;
    CREATE FUNCTION remember() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
        AS $$ BEGIN INSERT INTO public.stored VALUES (TG_TABLE_NAME, to_jsonb(NEW)); RETURN NULL; END $$;
    DO $$ DECLARE name text; BEGIN FOR name IN SELECT table_name FROM cloudsync_tables LOOP
        EXECUTE format('CREATE TRIGGER remember AFTER INSERT OR UPDATE ON %I FOR EACH ROW EXECUTE FUNCTION remember()', name);
    END LOOP; END $$;";

/// Transactions stay open between steps, so nobody may wait long for another.
const IMPATIENT: &str = "SET lock_timeout = '5ms'";

#[derive(Debug, Default)]
struct Counts {
    histories: usize,
    server_writes: usize,
    device_writes: usize,
    calls: usize,
    calls_on_standby: usize,
    changes: usize,
    keys_checked: usize,
    withdrawals_of_one: usize,
    withdrawals_of_many: usize,
    edits_applied: usize,
    edits_reported: usize,
    edits_beaten: usize,
    comparisons: usize,
    rows_compared: usize,
    restores: usize,
    rows_left_pending: usize,
    kills: usize,
}

/// What the long run adds.
struct Hardships<'a> {
    primary: &'a mut Cluster,
    standby: &'a mut Cluster,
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

fn history(db: &Db, seed: u64, mut hardships: Option<Hardships>, counts: &mut Counts) {
    let rng = &mut Rng::with_seed(seed);
    db.owner().run(FIELD_SERVICE).run(HISTORY).run(&writes::first_rows());
    let standby = hardships.as_ref().map(|hardships| db.on(hardships.standby));
    let catch_up = || {
        if let Some(hardships) = &standby {
            // The database itself may not have arrived yet.
            let mut anywhere = hardships.clone();
            anywhere.name = "postgres".into();
            await_replay(db, &mut anywhere.superuser());
        }
    };
    catch_up();
    // The first user has two devices.
    let mut users = [0, 0, 1, 2].map(|number| User::new(db, number));
    users[3].standby.clone_from(&standby);
    for round in 0..6 {
        if round == 3 {
            let [original, clone, ..] = &mut users;
            clone.become_clone_of(original);
        }
        let mut writers = [(); 2].map(|()| Writer::new(db).unwrap());
        let is_over = AtomicBool::new(hardships.is_none());
        std::thread::scope(|scope| {
            let mut own_rng = rng.fork();
            let is_over = &is_over;
            let racing = scope.spawn(move || write_until(db, &mut own_rng, is_over));
            let _stop_it = StopOnDrop(is_over);
            for _ in 0..80 {
                let user = &mut users[rng.usize(..4)];
                match rng.u8(..64) {
                    0..20 => counts.server_writes += usize::from(writers[rng.usize(..2)].step(rng)),
                    20..35 => user.write(rng, counts),
                    35..38 => user.it.pin_or_unpin(rng),
                    38 => user.back_up(),
                    39 => counts.restores += usize::from(user.restore()),
                    _ => user.sync_some(rng, counts),
                }
                if let Some(hardships) = hardships.as_mut().filter(|_| rng.u16(..400) == 0) {
                    let victim = if rng.u8(..4) == 0 {
                        &mut hardships.standby
                    } else {
                        &mut hardships.primary
                    };
                    victim.kill();
                    victim.start();
                    counts.kills += 1;
                    writers = [(); 2].map(|()| Writer::new(db).unwrap());
                    users.iter_mut().for_each(|user| user.reconnect(db));
                }
            }
            is_over.store(true, Ordering::Relaxed);
            counts.server_writes += racing.join().unwrap();
        });
        writers.iter_mut().for_each(|writer| writer.end("COMMIT"));
        users.iter_mut().for_each(User::upload_all);
        catch_up();
        let mut owner = db.owner();
        for (number, user) in users.iter_mut().enumerate() {
            let case = format!("seed {seed}, round {round}, device {number}");
            user.finish_sync(rng, &mut owner, &case, counts);
        }
    }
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
    for seed in first..first + number_in("SEEDS", 3) {
        history(&Cluster::shared().database(), seed, None, &mut counts);
    }
    let Counts { withdrawals_of_one, withdrawals_of_many, edits_applied, edits_reported, .. } =
        counts;
    assert!(counts.restores > 0 && counts.rows_left_pending > 0, "{counts:?}");
    let seen = [withdrawals_of_one, withdrawals_of_many, edits_applied, edits_reported];
    assert!(seen.iter().all(|&count| count >= 10), "{counts:?}");
}

#[test]
#[ignore = "make soak runs it"]
fn so_it_does_with_kills_and_a_standby() {
    let end = Instant::now() + Duration::from_secs(60 * number_in("MINUTES", 30));
    let mut primary = Cluster::new("wal_keep_size = 1GB");
    let mut standby = primary.standby();
    let mut counts = Counts::default();
    for seed in (number_in("FIRST_SEED", 1000)..).take_while(|_| Instant::now() < end) {
        let db = primary.database();
        history(
            &db,
            seed,
            Some(Hardships { primary: &mut primary, standby: &mut standby }),
            &mut counts,
        );
        let drop_it = format!("DROP DATABASE {} WITH (FORCE)", db.name);
        primary.connect("postgres", "postgres").run(&drop_it).run("CHECKPOINT");
    }
    println!("{counts:#?}");
}
