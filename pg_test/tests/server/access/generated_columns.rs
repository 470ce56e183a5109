//! Policies and filters see generated columns as a query does, also the virtual ones of PostgreSQL 18.

use cloudsync_pg_test::fixtures::{NOTHING, is_at_least, notes};
use cloudsync_pg_test::{Conn, Db};

/// Notes with the column `shouted`, for each kind of generated column that the server has.
fn shouting_notes() -> impl Iterator<Item = (Db, Conn)> {
    let has_virtual = is_at_least(18);
    ["STORED"].into_iter().chain(has_virtual.then_some("VIRTUAL")).map(|kind| {
        let (db, mut owner) = notes();
        owner.run(&format!(
            "ALTER TABLE notes ADD shouted text GENERATED ALWAYS AS (upper(owner)) {kind}"
        ));
        (db, owner)
    })
}

#[test]
fn a_policy_reads_their_values_and_an_update_of_their_source_resends_the_row() {
    for condition in [
        "shouted IS DISTINCT FROM 'BOB'",
        "NOT EXISTS (SELECT WHERE notes.shouted = 'BOB')",
        "to_jsonb(notes) ->> 'shouted' IS DISTINCT FROM 'BOB'",
    ] {
        for (db, mut owner) in shouting_notes() {
            owner.run(&format!(
                "ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON notes USING ({condition});
                 INSERT INTO notes VALUES ('a', 'bob', 'x')"
            ));
            let mut alice = db.connect("alice");
            assert_eq!(alice.clocks(0), NOTHING, "{condition}");
            owner.run("UPDATE notes SET owner = 'alice'");
            let mut clocks = alice.clocks(1);
            clocks.sort();
            assert_eq!(clocks, ["a.body:1/1", "a.owner:3/1"], "{condition}");
        }
    }
}

#[test]
fn a_filter_reads_their_values() {
    for (_, mut owner) in shouting_notes() {
        owner.run("INSERT INTO notes VALUES ('old', 'in', 'x')");
        owner.run("SELECT cloudsync_set_filter('notes', $$ shouted IS DISTINCT FROM 'OUT' $$)");
        owner.run("INSERT INTO notes VALUES ('a', 'in', 'x'), ('b', 'out', 'x')");
        assert_eq!(owner.clocks(1), ["a.owner:1/1", "a.body:1/1"]);
    }
}

#[test]
fn a_new_expression_records_the_rows_that_it_brings_into_a_filter() {
    if !is_at_least(17) {
        return cloudsync_pg_test::fixtures::skip("SET EXPRESSION needs PostgreSQL 17");
    }
    for (_, mut owner) in shouting_notes() {
        owner.run("SELECT cloudsync_set_filter('notes', $$ shouted = 'in' $$); INSERT INTO notes VALUES ('a', 'in', 'x')");
        assert_eq!(owner.clocks(0), NOTHING);
        owner.run("ALTER TABLE notes ALTER shouted SET EXPRESSION AS (owner)");
        assert_eq!(owner.clocks(0), ["a.owner:1/1", "a.body:1/1"]);
    }
}
