//! A real cluster that fails over while its devices write and sync.

use std::process::Command;
use std::time::{Duration, Instant};

use cloudsync_pg_test::fixtures::teams::{NOTES, TEAMS};
use cloudsync_pg_test::patroni::Patroni;
use cloudsync_pg_test::{Db, Phone, Request};

use super::traffic_of_sync;

const ROLES: [&str; 2] = ["alice", "bob"];

fn app_on(patroni: &Patroni, node: usize) -> Db {
    Db { name: "app".into(), ..patroni.db(node) }
}

/// Runs a sync against whichever server is the primary, and gives up at the first error.
fn try_to_sync(phone: &mut Phone, role: &str, patroni: &Patroni) -> Option<()> {
    let primary = (0..2).find(|&node| patroni.is_primary(node))?;
    phone.server = app_on(patroni, primary).try_connect_with(role, "").ok()?;
    phone.device.lose_response();
    loop {
        let chunks = match phone.device.request() {
            Request::Upload(payload) => phone.server.try_apply(&payload).map(|_| Vec::new()),
            Request::Download(mut download) => download.try_call(&mut phone.server),
        };
        phone.device.respond(&chunks.ok()?);
        if !phone.device.is_syncing() {
            return Some(());
        }
    }
}

#[test]
#[ignore = "make test-failover runs it"]
fn devices_heal_a_standby_that_patroni_has_promoted_and_a_switchover_costs_nothing() {
    let mut patroni = Patroni::start();
    patroni.db(0).superuser().run("CREATE DATABASE app OWNER owner");
    let db = app_on(&patroni, 0);
    db.superuser().run("CREATE EXTENSION cloudsync");
    db.owner().run(TEAMS).run("INSERT INTO members VALUES ('a', 'alice'), ('a', 'bob')");
    let mut phones = ROLES.map(|role| Phone::of_example(db.connect(role)));
    let mut written = 0;
    // Returns whether both have synced.
    let mut write_and_sync = |patroni: &Patroni| {
        let mut have_synced = true;
        for (phone, role) in phones.iter_mut().zip(ROLES) {
            written += 1;
            phone.write(&format!("INSERT INTO notes VALUES ('{written}', 'a', NULL, '{role}')"));
            have_synced &= try_to_sync(phone, role, patroni).is_some();
        }
        have_synced
    };
    assert!((0..10).all(|_| write_and_sync(&patroni)));
    patroni.await_standby_of(0);

    // From here on the standby gets nothing.
    let sender = db.superuser().int("SELECT pid::bigint FROM pg_stat_replication");
    Command::new("sh").args(["-c", &format!("kill -STOP {sender}")]).status().unwrap();
    db.owner().run("INSERT INTO notes VALUES ('only the lost server wrote this', 'a')");
    assert!((0..20).all(|_| write_and_sync(&patroni)));
    assert_eq!(app_on(&patroni, 1).owner().int("SELECT count(*) FROM notes"), 20);
    patroni.kill(0);
    let deadline = Instant::now() + Duration::from_secs(120);
    while !write_and_sync(&patroni) {
        assert!(Instant::now() < deadline, "no server has taken over");
        std::thread::sleep(Duration::from_millis(500));
    }
    assert!(write_and_sync(&patroni));

    let mut owner = app_on(&patroni, 1).owner();
    assert_eq!(
        owner.rows("SELECT count(*), count(body) FROM notes"),
        [format!("{written}|{written}")]
    );
    assert!(owner.one::<bool>("SELECT went_back_at IS NOT NULL FROM cloudsync_status()"));
    for phone in &mut phones {
        assert!(phone.run_loop().assert_holds(NOTES).refused().is_empty());
    }

    patroni.start_node(0);
    patroni.await_standby_of(1);
    patroni.switch_over_to(0);
    for (phone, role) in phones.iter_mut().zip(ROLES) {
        phone.server = app_on(&patroni, 0).connect(role);
        assert_eq!(traffic_of_sync(phone), [vec![], vec![]]);
        phone.assert_holds(NOTES);
    }
}
