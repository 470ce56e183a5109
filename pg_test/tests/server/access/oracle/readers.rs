//! The oracle's other kinds of reader. They write nothing.

use cloudsync_pg_test::fixtures::oracle::{describe, trace};
use cloudsync_pg_test::fixtures::teams::SERVICE_TABLES;
use cloudsync_pg_test::{Conn, Db, Device, changes_in};
use fastrand::Rng;

use super::session::{Session, assert_holds_what_it_may, selected_and_held};
use super::{Counts, World, assert_is_passing};

/// What `cloudsync_device_setup()` of release 0.3.0 has returned for the oracle's tables, with notices on.
const SCRIPT_OF_0_3_0: &str = include_str!("device-0.3.0.sql");

pub struct Reader {
    pub session: Session,
    pub server: Conn,
    device: Device,
    script: String,
    has_notices: bool,
}

/// Its greeting, if it has one, is uploaded.
fn new_device(script: &str, server: &mut Conn) -> Device {
    let mut device = Device::new(script);
    let hash = device
        .rows("SELECT hash FROM cloudsync_schema_versions ORDER BY seq DESC LIMIT 1")
        .concat();
    device.download.limits = format!("schema_hash => '{hash}'");
    if let Some(greeting) = device.take_upload() {
        while server.try_apply(&greeting).inspect_err(|it| assert_is_passing(it, &[])).is_err() {}
    }
    device
}

impl Reader {
    fn new(db: &Db, script: String, session: Session, has_notices: bool, world: &World) -> Self {
        let mut server = session.connect(db, world);
        Self { device: new_device(&script, &mut server), server, session, script, has_notices }
    }

    /// It must be made before notices are turned on. With `has_whole_images`, every delete can be judged.
    pub fn without_notices(db: &Db, has_whole_images: bool, world: &World, rng: &mut Rng) -> Self {
        let mut script: String = db.owner().one("SELECT cloudsync_device_schema()");
        script.extend(
            SERVICE_TABLES.map(|it| format!("SELECT cloudsync_init('{}', 'cls', 1);", it.0)),
        );
        let mut session = Session::new(2, true, rng);
        session.gets_unknown_deletes = !has_whole_images;
        Self::new(db, script, session, false, world)
    }

    pub fn of_last_release(db: &Db, world: &World, rng: &mut Rng) -> Self {
        Self::new(db, SCRIPT_OF_0_3_0.into(), Session::new(3, true, rng), true, world)
    }

    /// Makes one call, whose response may be lost. Returns whether a sync has ended with it.
    pub fn call(&mut self, budget: u32, is_lost: bool, world: &World, counts: &mut Counts) -> bool {
        let mut download = self.device.download.clone();
        let chunks = self.session.call(&mut self.server, &mut download, budget, world, counts);
        if std::mem::take(&mut self.session.must_start_anew) {
            counts.readers_told_to_start_anew += 1;
            self.device = new_device(&self.script, &mut self.server);
        }
        let Some(chunks) = chunks.filter(|_| !is_lost) else {
            self.device.download.paused_at = None;
            return false;
        };
        for chunk in &chunks {
            trace(|| {
                format!(
                    "{} as a reader downloads {}",
                    self.session.user,
                    describe(&changes_in(&chunk.payload))
                )
            });
            self.device.apply(&chunk.payload);
            download.previous_as_of = chunk.as_of;
        }
        self.device.download = download;
        chunks.last().is_none_or(|last| last.is_final && !last.capped)
    }

    /// A new one, from its checkpoint.
    pub fn sync(&mut self, rng: &mut Rng, world: &World, counts: &mut Counts) {
        self.device.download.paused_at = None;
        while !self.call([1, 30, 300, 100_000][rng.usize(..4)], false, world, counts) {}
    }

    pub fn compare(&mut self, case: &str, counts: &mut Counts) {
        counts.comparisons += 1;
        self.session.forget_earlier_syncs();
        if self.has_notices {
            counts.rows_compared +=
                assert_holds_what_it_may(&mut self.server, &mut self.device, case);
            return;
        }
        // It cannot be told to give up a row, or a column.
        let [selected, held] = selected_and_held(&mut self.server, &mut self.device);
        let is_held = |row: &String| {
            held.contains(row)
                || row.starts_with("members|") && held.contains(&row.replace("|null", "|private"))
        };
        let missing = Vec::from_iter(selected.iter().filter(|row| !is_held(row)));
        assert!(missing.is_empty(), "{case} lacks {missing:#?}");
        counts.rows_compared += selected.len();
    }

    /// The same user reads the changes without naming a device, and is owed only that they leak nothing.
    pub fn read_as_nobody(&mut self, world: &World, counts: &mut Counts) {
        let changes = self.server.changes();
        self.session.assert_leaks_nothing(&mut self.server, &changes, world).unwrap();
        counts.keys_checked += changes.len();
    }
}
