//! Devices heal a server in any order, although one's lost write may need another's.

use cloudsync_pg_test::Request;
use cloudsync_pg_test::fixtures::teams::NOTES;
use cloudsync_pg_test::going_back::Way;

use super::{Tenant, traffic_of_sync};

/// A note's `reader` names the note that it answers.
fn with_threads() -> Tenant {
    let mut tenant = Tenant::new();
    tenant.owner.run("ALTER TABLE notes ADD FOREIGN KEY (reader) REFERENCES notes");
    tenant
}

#[test]
fn a_lost_thread_comes_back_although_each_answer_arrives_before_its_parent() {
    let mut tenant = with_threads();
    let moment = tenant.mark(Way::Dump);
    tenant.alice.write("INSERT INTO notes VALUES ('t1', 'a', NULL, 'question')").run_loop();
    tenant.bob.run_loop().write("INSERT INTO notes VALUES ('t2', 'a', 't1', 'answer')").run_loop();
    tenant
        .alice
        .run_loop()
        .write("INSERT INTO notes VALUES ('t3', 'a', 't2', 'thanks')")
        .run_loop();
    tenant.bob.run_loop().write("INSERT INTO notes VALUES ('t4', 'a', 't3', 'never sent')");
    tenant.go_back(moment);

    assert_eq!(tenant.bob.run_loop().assert_holds(NOTES).refused(), ["t2|23503", "t4|23503"]);
    for _ in 0..2 {
        tenant.alice.run_loop().assert_holds(NOTES);
        tenant.bob.run_loop().assert_holds(NOTES);
    }
    tenant.assert_all_in_step();
    assert_eq!(tenant.notes()[4..], ["t1|question", "t2|answer", "t3|thanks", "t4|never sent"]);
    assert_eq!(tenant.owner.int("SELECT count(*) FROM cloudsync_refusals"), 0);
}

#[test]
fn a_lost_write_comes_back_after_the_one_that_allowed_it() {
    let mut tenant = Tenant::new();
    tenant.owner.run(
        "CREATE FUNCTION is_open() RETURNS boolean RETURN EXISTS (SELECT FROM notes WHERE body = 'open');
         CREATE POLICY opened ON notes AS RESTRICTIVE FOR UPDATE TO bob USING (true) WITH CHECK (is_open())",
    );
    let moment = tenant.mark(Way::Dump);
    tenant.alice.write("UPDATE notes SET body = 'open' WHERE id = 'a1'").run_loop();
    tenant
        .bob
        .run_loop()
        .write("UPDATE notes SET body = 'his' WHERE id IN ('a2', 'a3')")
        .run_loop();
    tenant.go_back(moment);

    assert_eq!(tenant.bob.run_loop().refused(), ["a2|42501", "a3|42501"]);
    tenant.alice.run_loop();
    // What he writes after hearing of the refusal replaces the refused value.
    tenant.bob.write("UPDATE notes SET body = 'a later one' WHERE id = 'a3'");
    tenant.assert_all_in_step();
    assert_eq!(tenant.notes(), ["a1|open", "a2|his", "a3|a later one", "a4|old"]);
}

/// bob's lost write is refused, since the note `t1` stays lost. alice has a lost write that she has yet to send.
fn with_an_orphan(write_of_bob: &str) -> Tenant {
    let mut tenant = with_threads();
    let moment = tenant.mark(Way::Dump);
    tenant.owner.run("INSERT INTO notes VALUES ('t1', 'a', NULL, 'of the server')");
    tenant.bob.run_loop().write(write_of_bob).run_loop();
    tenant.alice.write("UPDATE notes SET body = 'hers' WHERE id = 'a1'").run_loop();
    tenant.go_back(moment);
    assert_eq!(tenant.bob.run_loop().refused().len(), 1);
    tenant
}

const ANSWER: &str = "INSERT INTO notes VALUES ('t2', 'a', 't1', 'answer')";

#[test]
fn a_row_whose_parent_stays_lost_is_reported_once_and_costs_later_syncs_nothing() {
    let mut tenant = with_an_orphan(ANSWER);
    tenant.assert_all_in_step();
    tenant.alice.write("UPDATE notes SET body = 'new' WHERE id = 'a2'").run_loop();
    let [up, down] = traffic_of_sync(&mut tenant.bob);
    assert_eq!((up.len(), down.len(), tenant.bob.refused()), (0, 1, vec!["t2|23503".into()]));

    tenant.bob.write("INSERT INTO notes VALUES ('t1', 'a', NULL, 'made anew')");
    tenant.assert_all_in_step();
    assert_eq!(tenant.notes()[4..], ["t1|made anew", "t2|answer"]);
}

#[test]
fn a_retry_that_fails_is_the_last_although_its_transaction_has_written() {
    let mut tenant = with_an_orphan(ANSWER);
    tenant.alice.run_loop();
    let bob = &mut tenant.bob;
    for _ in 0..10 {
        let is_upload = matches!(bob.device.request(), Request::Upload(_));
        bob.server.run("BEGIN");
        if is_upload {
            bob.server.run("UPDATE notes SET body = body || '!' WHERE id = 'a4'");
        }
        bob.device.serve_request(&mut bob.server);
        bob.server.run("COMMIT");
        if !bob.device.is_syncing() {
            break;
        }
    }
    assert!(!bob.device.is_syncing());
    assert_eq!(tenant.notes()[3], "a4|old!");
}

#[test]
fn what_a_user_writes_after_the_refusal_is_not_undone_by_a_retry() {
    let mut tenant = with_an_orphan("UPDATE notes SET reader = 't1' WHERE id = 'a2'");
    tenant.alice.run_loop();
    tenant.bob.write("UPDATE notes SET body = 'later' WHERE id = 'a2'");
    tenant.assert_all_in_step();
    assert_eq!(tenant.notes()[1], "a2|later");

    let mut tenant = with_an_orphan("REPLACE INTO notes VALUES ('a2', 'a', 't1', 'replaced')");
    tenant.bob.write("DELETE FROM notes WHERE id = 'a2'").run_loop();
    tenant.owner.run("INSERT INTO notes VALUES ('t1', 'a')");
    tenant.assert_all_in_step();
    assert_eq!(tenant.bob.ids(), ["a1", "a3", "a4", "t1"]);
}

#[test]
fn a_retry_after_a_restart_does_not_undo_a_delete_from_after_the_restore() {
    let mut tenant = with_an_orphan(ANSWER);
    tenant
        .owner
        .run("INSERT INTO notes VALUES ('t1', 'a'), ('t2', 'a')")
        .run("DELETE FROM notes WHERE id = 't2'");
    tenant.restart();
    tenant.bob.run_loop();
    tenant.assert_all_in_step();
    assert_eq!(tenant.bob.ids(), ["a1", "a2", "a3", "a4", "t1"]);
}

#[test]
fn many_refused_rows_are_tried_again_over_several_uploads() {
    let mut tenant = with_threads();
    let moment = tenant.mark(Way::Dump);
    tenant.owner.run("INSERT INTO notes VALUES ('t0', 'a', NULL, 'of the server')");
    tenant.alice.write("INSERT INTO notes VALUES ('t1', 'a', NULL, 'question')").run_loop();
    tenant.bob.run_loop().write(
        "WITH RECURSIVE numbers (n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM numbers WHERE n < 1200)
         INSERT INTO notes SELECT 'n' || n, 'a', 't' || (n % 12 <> 0), 'answer' FROM numbers",
    );
    tenant.go_back(moment);
    assert_eq!(tenant.bob.run_loop().refused().len(), 1200);
    tenant.alice.run_loop();
    let (bob, answers) = (&mut tenant.bob, "SELECT count(*) FROM notes WHERE reader = 't1'");
    while tenant.owner.int(answers) == 0 {
        bob.device.serve_request(&mut bob.server);
        assert!(bob.device.is_syncing());
    }
    assert!(tenant.owner.int(answers) <= 1000);
    bob.run_loop();
    assert_eq!(tenant.owner.int(answers), 1100);
    tenant.assert_all_in_step();
}
