//! A server that has gone back in time, and the devices that it meets.

mod failover;
mod limits;
mod order;
mod restores;

use cloudsync_pg_test::fixtures::teams::{NOTES, TEAMS, notice_in};
use cloudsync_pg_test::going_back::{self, Moment, Way};
use cloudsync_pg_test::{Cluster, Conn, Db, Owned, Phone, Request, changes_in};

/// alice and bob are in team `a`, which has the notes `a1` to `a4`. Each has a phone that has synced.
struct Tenant {
    cluster: Cluster,
    db: Db,
    owner: Conn,
    alice: Phone,
    bob: Phone,
}

impl Tenant {
    fn new() -> Self {
        let cluster = Cluster::new(going_back::SETTINGS);
        let db = cluster.database();
        let mut owner = db.owner();
        owner.run(&TEAMS.replace(", cloudsync_set('notices', 'on')", "")).run(
            "INSERT INTO members VALUES ('a', 'alice'), ('a', 'bob');
             INSERT INTO notes SELECT 'a' || n, 'a', NULL, 'old' FROM generate_series(1, 4) n",
        );
        let [alice, bob] = ["alice", "bob"].map(|role| Phone::of_example(db.connect(role)));
        Self { cluster, db, owner, alice, bob }
    }

    fn mark(&self, way: Way) -> Moment {
        way.mark(&self.cluster, &self.db)
    }

    fn go_back(&mut self, moment: Moment) {
        self.db = moment.go_back(&mut self.cluster);
        self.reconnect();
    }

    fn restart(&mut self) {
        self.cluster.stop();
        self.cluster.start();
        self.reconnect();
    }

    fn reconnect(&mut self) {
        self.owner = self.db.owner();
        for (phone, role) in [(&mut self.alice, "alice"), (&mut self.bob, "bob")] {
            phone.device.lose_response();
            phone.server = self.db.connect(role);
        }
    }

    fn notes(&mut self) -> Vec<String> {
        self.owner.rows("SELECT id, body FROM notes ORDER BY 1")
    }

    /// Both sync, and then the first once more for what the second has sent.
    #[track_caller]
    fn assert_all_in_step(&mut self) {
        self.alice.run_loop();
        self.bob.run_loop().assert_holds(NOTES);
        self.alice.run_loop().assert_holds(NOTES);
        for phone in [&mut self.alice, &mut self.bob] {
            assert_eq!((phone.device.unsent(), phone.pending()), (vec![], vec![]));
        }
    }
}

/// The first step of a sync, whose download never happens.
fn upload_only(phone: &mut Phone) {
    phone.device.serve_request(&mut phone.server);
    phone.device.lose_response();
}

/// Syncs, and returns the changes that have gone up and those that have come down, but for notices.
fn traffic_of_sync(phone: &mut Phone) -> [Vec<Owned>; 2] {
    let (mut up, mut down) = (Vec::new(), Vec::new());
    loop {
        let mut chunks = Vec::new();
        match phone.device.request() {
            Request::Upload(payload) => {
                phone.server.apply(&payload);
                up.extend(changes_in(&payload));
            }
            Request::Download(mut download) => chunks = download.call(&mut phone.server),
        }
        down.extend(
            chunks
                .iter()
                .flat_map(|it| changes_in(&it.payload))
                .filter(|it| notice_in(it).is_none()),
        );
        phone.device.respond(&chunks);
        if !phone.device.is_syncing() {
            return [up, down];
        }
    }
}
