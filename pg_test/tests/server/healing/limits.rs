//! The readers that cannot be healed, and what a device can do to the counter.

use cloudsync_pg_test::fixtures::{assert_fails, await_replay};
use cloudsync_pg_test::going_back::Way;
use cloudsync_pg_test::{Download, Request};

use super::{Tenant, traffic_of_sync};

#[test]
fn a_device_without_notices_goes_on_unless_it_has_seen_lost_history() {
    let mut tenant = Tenant::new();
    for role in ["alice", "owner"] {
        let [mut behind, mut ahead] = [1, 2].map(|site| Download::of([site; 16], ""));
        behind.drain(&mut tenant.db.connect(role));
        let moment = tenant.mark(Way::Dump);
        tenant.owner.run("UPDATE notes SET body = 'lost' WHERE id = 'a1'");
        ahead.drain(&mut tenant.db.connect(role));
        tenant.go_back(moment);

        let mut server = tenant.db.connect(role);
        for n in 0..3 {
            let error = server.fails(&ahead.sql(), "55000");
            assert!(error.hint().unwrap().contains("set it up anew"), "{error:?}");
            tenant.owner.run(&format!("UPDATE notes SET body = '{role} {n}' WHERE id = 'a2'"));
            assert_eq!(behind.changes(&mut server).len(), 1);
        }
    }
}

#[test]
fn a_checkpoint_moves_the_counter_once_in_an_epoch_and_nobody_else_downloads_again() {
    let mut tenant = Tenant::new();
    tenant.restart();
    let before = tenant.owner.db_version();
    let Request::Download(mut forged) = tenant.alice.device.request() else { panic!() };
    let assert_is_refused = |tenant: &mut Tenant, checkpoint| {
        let download = Download { checkpoint, ..forged.clone() };
        let hint = tenant.alice.server.fails(&download.sql(), "55000").hint().unwrap().to_owned();
        hint[hint.find("SELECT").unwrap()..].trim_end_matches('.').to_owned()
    };
    assert_is_refused(&mut tenant, before + 1_000_001);
    Download { checkpoint: before + 5, ..forged.clone() }.drain(&mut tenant.alice.server);
    let moved = tenant.owner.db_version();
    assert!((before + 5..=before + 1_000_000).contains(&moved));
    let remedy = assert_is_refused(&mut tenant, moved + 5);
    assert_eq!(traffic_of_sync(&mut tenant.bob), [vec![], vec![]]);

    tenant.owner.run(&remedy);
    forged.checkpoint = moved + 5;
    forged.drain(&mut tenant.alice.server);
}

#[test]
fn a_standby_sends_each_device_to_the_primary_once_after_that_has_started() {
    let mut tenant = Tenant::new();
    let mut download = Download::new("");
    download.drain(&mut tenant.owner);
    tenant.restart();
    let standby = tenant.cluster.standby();
    let (mut there, mut admin) =
        (tenant.db.on(&standby).owner(), tenant.db.on(&standby).superuser());
    assert_eq!(download.drain(&mut there), []);
    for round in 0..2 {
        tenant.owner.run(&format!("UPDATE notes SET body = '{round}' WHERE id = 'a1'"));
        await_replay(&tenant.db, &mut admin);
        if round == 0 {
            assert_fails(&mut there, &download.sql(), "40001", "standby");
        }
        let server = if round == 0 { &mut tenant.owner } else { &mut there };
        assert_eq!(download.changes(server).len(), 1);
    }
}

#[test]
fn the_crash_of_one_backend_begins_an_epoch_too() {
    let mut tenant = Tenant::new();
    drop(tenant.mark(Way::AsynchronousCrash));
    tenant.reconnect();
    super::upload_only(tenant.alice.write("INSERT INTO notes VALUES ('new', 'a', NULL, 'hers')"));
    let pid = tenant.alice.server.int("SELECT pg_backend_pid()::bigint");
    std::process::Command::new("sh").args(["-c", &format!("kill -KILL {pid}")]).status().unwrap();
    while tenant.owner.client.batch_execute("SELECT").is_ok() {}
    tenant.cluster.start();
    tenant.reconnect();
    assert_eq!(tenant.notes().len(), 4);
    tenant.assert_all_in_step();
    assert_eq!(tenant.notes().len(), 5);
}
