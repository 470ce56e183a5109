//! What becomes of the writes on either side of a restore.

use cloudsync_pg_test::fixtures::teams::NOTES;
use cloudsync_pg_test::going_back::Way;
use cloudsync_pg_test::{Phone, Request};

use super::{Tenant, traffic_of_sync, upload_only};

const WENT_BACK: &str = "SELECT went_back_at IS NOT NULL FROM cloudsync_status()";

/// Makes only the first call of a download, which gets through one change.
fn start_download(phone: &mut Phone) {
    phone.device.download.limits = "max_window_rows => 1".into();
    phone.device.serve_request(&mut phone.server);
}

#[test]
fn devices_bring_back_their_writes_and_lose_the_lost_servers_in_each_way_of_going_back() {
    let mut tenant = Tenant::new();
    for (round, way) in Way::ALL.into_iter().filter(|it| *it != Way::AsynchronousCrash).enumerate()
    {
        tenant.owner.run("DELETE FROM notes; INSERT INTO notes SELECT 'a' || n, 'a', NULL, 'old' FROM generate_series(1, 4) n");
        tenant.assert_all_in_step();
        let moment = tenant.mark(way);
        tenant.alice.write(&format!(
            "INSERT INTO notes VALUES ('new{round}', 'a', NULL, 'hers');
             UPDATE notes SET body = 'edited' WHERE id = 'a1'; DELETE FROM notes WHERE id = 'a2'"
        ));
        tenant
            .owner
            .run("INSERT INTO notes VALUES ('lost', 'a'); DELETE FROM notes WHERE id = 'a3'");
        (0..3).for_each(|n| {
            _ = tenant.owner.run(&format!("UPDATE notes SET body = 'lost {n}' WHERE id = 'a4'"))
        });
        tenant.assert_all_in_step();

        tenant.go_back(moment);
        if round % 2 == 0 {
            (0..30).for_each(|_| _ = tenant.owner.run("SELECT cloudsync_db_version_next()"));
        } else {
            tenant.bob.run_loop();
        }
        tenant.owner.run("UPDATE notes SET body = 'later' WHERE id = 'a4'");
        tenant.assert_all_in_step();
        let new = format!("new{round}|hers");
        assert_eq!(tenant.notes(), ["a1|edited", "a3|old", "a4|later", &new], "{way:?}");
        assert!(tenant.alice.refused().is_empty() && tenant.owner.one::<bool>(WENT_BACK));
    }
}

#[test]
fn a_device_that_never_downloaded_afterwards_sends_its_writes_again_and_downloads_only_those() {
    let mut tenant = Tenant::new();
    for (round, way) in [Way::AsynchronousCrash, Way::Dump].into_iter().enumerate() {
        let moment = tenant.mark(way);
        tenant.reconnect();
        let id = format!("new{round}");
        // One upload has both, since a crash spares an earlier commit if its page of WAL has filled up.
        tenant.alice.write(&format!("INSERT INTO notes VALUES ('{id}', 'a', NULL, 'hers')"));
        upload_only(tenant.alice.write(&format!("DELETE FROM notes WHERE id = 'a{}'", round + 1)));
        let before = tenant.notes();
        tenant.go_back(moment);
        assert_ne!(tenant.notes(), before, "{way:?}");

        // Its next upload moves its mark past what is lost.
        tenant.alice.write(&format!("UPDATE notes SET reader = 'bob' WHERE id = '{id}'"));
        let [_, down] = traffic_of_sync(&mut tenant.alice);
        assert_eq!((tenant.notes(), down.len()), (before, 4), "{way:?}");
        tenant.assert_all_in_step();
        assert!(tenant.alice.refused().is_empty() && tenant.owner.one::<bool>(WENT_BACK));
    }
}

#[test]
fn a_restart_and_a_planned_dump_cost_no_row_in_either_direction() {
    let mut tenant = Tenant::new();
    for round in 0..4 {
        tenant.alice.write(&format!("INSERT INTO notes VALUES ('new{round}', 'a', NULL, 'hers')"));
        tenant.assert_all_in_step();
        match round % 2 {
            0 => tenant.restart(),
            _ => tenant.go_back(tenant.mark(Way::Dump)),
        }
        if round >= 2 {
            tenant.alice.write(&format!("UPDATE notes SET body = 'edit {round}' WHERE id = 'a1'"));
        }
        let own = usize::from(round >= 2);
        assert_eq!(traffic_of_sync(&mut tenant.alice).map(|it| it.len()), [own; 2]);
        assert_eq!(traffic_of_sync(&mut tenant.bob).map(|it| it.len()), [0, own]);
    }
    assert!(!tenant.owner.one::<bool>(WENT_BACK));
}

#[test]
fn an_insert_that_is_sent_again_does_not_undo_another_devices_delete() {
    let mut tenant = Tenant::new();
    for is_deleter_first in [true, false] {
        let moment = tenant.mark(Way::Dump);
        upload_only(
            tenant
                .alice
                .write(&format!("INSERT INTO notes VALUES ('{is_deleter_first}', 'a', NULL, '')")),
        );
        tenant.bob.run_loop().write("DELETE FROM notes WHERE id NOT LIKE 'a_'").run_loop();
        tenant.go_back(moment);
        if is_deleter_first {
            tenant.bob.run_loop();
        }
        tenant.assert_all_in_step();
        assert_eq!(tenant.notes().len(), 4);
    }
}

#[test]
fn a_row_that_is_sent_again_is_whole_and_its_other_columns_beat_no_later_write() {
    let mut tenant = Tenant::new();
    let moment = tenant.mark(Way::Dump);
    tenant.owner.run("INSERT INTO notes VALUES ('lost', 'a', NULL, 'of the server')");
    (0..3).for_each(|n| {
        _ = tenant.owner.run(&format!("UPDATE notes SET body = 'lost {n}' WHERE id LIKE 'a_'"))
    });
    tenant.alice.run_loop().write("UPDATE notes SET reader = 'bob' WHERE id <> 'a4'").run_loop();
    tenant.go_back(moment);
    tenant.owner.run("UPDATE notes SET body = 'before' WHERE id = 'a1'");
    tenant.bob.write("UPDATE notes SET body = 'after' WHERE id = 'a2'");
    tenant.assert_all_in_step();
    assert_eq!(
        tenant.notes(),
        ["a1|before", "a2|after", "a3|lost 2", "a4|old", "lost|of the server"]
    );
    assert_eq!(tenant.owner.int("SELECT count(reader) FROM notes"), 4);
}

#[test]
fn a_write_that_is_sent_again_can_be_refused_and_a_secret_row_leaves() {
    let mut tenant = Tenant::new();
    let moment = tenant.mark(Way::Dump);
    tenant
        .owner
        .run("INSERT INTO members VALUES ('b', 'alice'); INSERT INTO notes VALUES ('secret', 'b')");
    tenant.alice.run_loop().write("INSERT INTO notes VALUES ('b1', 'b', NULL, 'hers')").run_loop();
    tenant.go_back(moment);
    assert_eq!(tenant.alice.run_loop().assert_holds(NOTES).refused(), ["b1|42501"]);
    assert_eq!(tenant.alice.ids(), ["a1", "a2", "a3", "a4"]);
}

#[test]
fn no_row_that_stays_visible_leaves_in_a_reset_under_any_budget() {
    let mut tenant = Tenant::new();
    for budget in [1, 3, 1000] {
        let moment = tenant.mark(Way::Dump);
        tenant.owner.run("UPDATE notes SET body = 'lost'");
        tenant.alice.run_loop();
        tenant.go_back(moment);
        let alice = &mut tenant.alice;
        alice.write("CREATE TABLE IF NOT EXISTS gone (id); CREATE TRIGGER IF NOT EXISTS noted AFTER DELETE ON notes BEGIN INSERT INTO gone VALUES (OLD.id); END");
        alice.device.download.limits = format!("max_window_rows => {budget}");
        alice.device.serve_request(&mut alice.server);
        let is_healing = "SELECT is_healing FROM cloudsync_devices WHERE role_name = 'alice'";
        assert!(tenant.owner.one::<bool>(is_healing));
        assert_eq!(
            alice.run_loop().assert_holds(NOTES).device.rows("SELECT count(*) FROM gone"),
            ["0"]
        );
        assert!(!tenant.owner.one::<bool>(is_healing));
    }
}

#[test]
fn a_download_that_was_broken_off_in_the_lost_history_skips_nothing() {
    let mut tenant = Tenant::new();
    tenant
        .owner
        .run("UPDATE notes SET body = 'kept' WHERE id < 'a3'")
        .run("UPDATE notes SET body = 'kept'");
    let moment = tenant.mark(Way::Dump);
    tenant.owner.run("UPDATE notes SET body = 'lost' WHERE id = 'a1'");
    // Its checkpoint stays within what survives, and passes the change that has been overwritten.
    start_download(&mut tenant.alice);
    tenant.go_back(moment);
    tenant.assert_all_in_step();
}

#[test]
fn a_write_that_was_under_way_during_the_backup_counts_as_lost() {
    let mut tenant = Tenant::new();
    let mut slow = tenant.db.owner();
    slow.run("BEGIN; INSERT INTO notes VALUES ('slow', 'a')");
    tenant.owner.run("INSERT INTO notes VALUES ('quick', 'a')");
    let moment = tenant.mark(Way::Dump);
    slow.run("COMMIT");
    tenant.assert_all_in_step();
    tenant.go_back(moment);
    tenant.assert_all_in_step();
}

#[test]
fn a_device_that_the_restored_server_has_never_met_heals_and_so_does_its_backup() {
    let mut tenant = Tenant::new();
    let moment = tenant.mark(Way::Dump);
    tenant.owner.run("INSERT INTO notes VALUES ('lost', 'a')");
    let mut phones = ["alice", "owner"].map(|role| {
        let mut phone = Phone::of_example(tenant.db.connect(role));
        phone.write(&format!("INSERT INTO notes VALUES ('{role}', 'a', NULL, 'own')")).run_loop();
        (role, phone.device.back_up(), phone)
    });
    tenant.go_back(moment);
    (0..30).for_each(|_| _ = tenant.owner.run("SELECT cloudsync_db_version_next()"));
    for (role, backup, phone) in &mut phones {
        phone.server = tenant.db.connect(role);
        phone.run_loop().assert_holds(NOTES).restore(backup).run_loop().assert_holds(NOTES);
    }
    assert_eq!(tenant.notes()[4..], ["alice|own", "owner|own"]);
}

#[test]
fn a_window_that_is_resumed_on_the_restored_server_asks_for_the_lost_writes() {
    let mut tenant = Tenant::new();
    tenant.owner.run("UPDATE notes SET body = 'new'");
    let (moment, mut standby) = (tenant.mark(Way::Dump), tenant.db.connect("alice"));
    let alice = &mut tenant.alice;
    let Request::Download(download) = alice.device.request() else { panic!() };
    let first_call = download.limited_by("max_window_rows => 1").call(&mut standby);
    alice.device.lose_response();
    alice.write("INSERT INTO notes VALUES ('hers', 'a', NULL, '')");
    alice.device.serve_request(&mut alice.server);
    alice.device.respond(&first_call);
    tenant.alice.server = moment.go_back(&mut tenant.cluster).connect("alice");
    assert_eq!(tenant.alice.run_loop().assert_holds(NOTES).ids().len(), 5);
}

#[test]
fn a_new_devices_lost_insert_comes_back_in_a_table_that_has_been_pruned_since_a_restart() {
    let mut tenant = Tenant::new();
    tenant.restart();
    tenant.owner.run("DELETE FROM notes WHERE id = 'a1'").run("SELECT cloudsync_prune('0')");
    let moment = tenant.mark(Way::Dump);
    let mut phone = Phone::of_example(tenant.db.connect("alice"));
    phone.write("INSERT INTO notes VALUES ('hers', 'a', NULL, '')").run_loop();
    tenant.go_back(moment);
    phone.server = tenant.db.connect("alice");
    assert_eq!(phone.run_loop().assert_holds(NOTES).ids().len(), 4);
}

#[test]
fn a_reset_reports_the_refusal_of_a_phone_that_was_restored_too() {
    let mut tenant = Tenant::new();
    let backup = tenant.alice.device.back_up();
    (0..5).for_each(|n| {
        _ = tenant.alice.write(&format!("UPDATE notes SET body = '{n}' WHERE id = 'a1'"))
    });
    tenant
        .alice
        .run_loop()
        .restore(&backup)
        .write("INSERT INTO notes VALUES ('b1', 'b', NULL, '')");
    upload_only(&mut tenant.alice);
    let moment = tenant.mark(Way::Dump);
    tenant.owner.run("UPDATE notes SET body = 'lost'");
    start_download(&mut tenant.alice);
    tenant.go_back(moment);
    assert_eq!(tenant.alice.run_loop().assert_holds(NOTES).refused(), ["b1|42501"]);
}

#[test]
fn a_lost_write_is_sent_again_although_the_server_had_corrected_it_and_one_that_survived_is_not() {
    let mut tenant = Tenant::new();
    tenant.owner.run(
        "CREATE TABLE bills (id text PRIMARY KEY, due timestamptz, fee numeric(6, 2), note text);
         GRANT ALL ON bills TO alice; SELECT cloudsync_init('bills');
         INSERT INTO bills (id) VALUES ('kept'), ('respelled'), ('rounded')",
    );
    let set_due =
        |id| format!("UPDATE bills SET due = '2031-01-01T00:00:00.000Z' WHERE id = '{id}'");
    tenant.alice.migrate().run_loop().write(&set_due("kept")).run_loop();
    let moment = tenant.mark(Way::Dump);
    tenant.owner.run("UPDATE bills SET note = 'lost' WHERE id = 'kept'");
    tenant
        .alice
        .write(&set_due("respelled"))
        .write("UPDATE bills SET fee = 1.239 WHERE id = 'rounded'")
        .run_loop();
    tenant.go_back(moment);

    tenant.alice.run_loop();
    assert_eq!(
        tenant.owner.rows(
            "SELECT id, extract(year FROM due AT TIME ZONE 'UTC'), fee, note FROM bills ORDER BY 1"
        ),
        ["kept|2031|NULL|NULL", "respelled|2031|NULL|NULL", "rounded|NULL|1.24|NULL"]
    );
    assert_eq!((tenant.alice.refused(), tenant.alice.device.unsent()), (vec![], vec![]));
}
