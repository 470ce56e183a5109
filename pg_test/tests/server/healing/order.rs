//! Devices heal a server in any order, although one's lost write may need another's.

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

#[test]
fn a_row_whose_parent_stays_lost_is_reported_once_and_costs_later_syncs_nothing() {
    let mut tenant = with_threads();
    let moment = tenant.mark(Way::Dump);
    tenant.owner.run("INSERT INTO notes VALUES ('t1', 'a', NULL, 'of the server')");
    tenant.bob.run_loop().write("INSERT INTO notes VALUES ('t2', 'a', 't1', 'answer')").run_loop();
    tenant.alice.write("UPDATE notes SET body = 'hers' WHERE id = 'a1'").run_loop();
    tenant.go_back(moment);

    assert_eq!(tenant.bob.run_loop().refused(), ["t2|23503"]);
    tenant.assert_all_in_step();
    tenant.alice.write("UPDATE notes SET body = 'new' WHERE id = 'a2'").run_loop();
    let [up, down] = traffic_of_sync(&mut tenant.bob);
    assert_eq!((up.len(), down.len(), tenant.bob.refused()), (0, 1, vec!["t2|23503".into()]));
    assert_eq!(tenant.owner.int("SELECT count(*) FROM cloudsync_refusals"), 1);
}
