//! A row that becomes visible arrives whole.

use cloudsync_pg_test::fixtures::{new_note, notes, private_notes};
use cloudsync_pg_test::{Device, Owned};

#[test]
fn a_new_owner_receives_all_of_the_row_with_its_clocks_and_authors() {
    let (db, mut owner) = private_notes();
    owner
        .merge(&[new_note("local", "alice", "one"), new_note("uploaded", "alice", "two")].concat());
    let mut bob = db.connect("bob");
    let mut device = Device::like(&mut bob, &["notes"]);
    device.pull(&mut bob);
    owner
        .run("UPDATE notes SET owner = 'bob' WHERE id = 'local'")
        .merge(&[Owned::text("notes", "uploaded", "owner", "bob", 3)]);
    device.pull(&mut bob);
    assert_eq!(
        device.rows("SELECT * FROM notes ORDER BY 1"),
        ["local|bob|one", "uploaded|bob|two"]
    );
    let bodies = "SELECT db_version, col_version, site_id = cloudsync_siteid() FROM cloudsync_changes WHERE col_name = 'body'";
    assert_eq!(owner.rows(bodies), ["2|1|f", "3|1|f"]);
    // A column that no policy reads moves nothing else.
    assert_eq!(
        owner.run("UPDATE notes SET body = 'x' WHERE id = 'local'").clocks(3),
        ["local.body:3/1"]
    );
}

#[test]
fn columns_read_in_subqueries_and_through_generated_ones_count() {
    for condition in [
        "EXISTS (SELECT WHERE notes.owner = current_user)",
        "shouted = upper(current_user)",
        "notes IS NOT NULL",
    ] {
        let (db, mut owner) = notes();
        let mut writer = db.owner();
        writer.run("INSERT INTO notes VALUES ('a', 'alice', 'x')");
        owner.run(&format!("ALTER TABLE notes ADD shouted text GENERATED ALWAYS AS (upper(owner)) STORED; ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON notes FOR SELECT USING ({condition})"));
        let mut clocks = writer.run("UPDATE notes SET owner = 'bob'").clocks(1);
        clocks.sort();
        assert_eq!(clocks, ["a.body:1/1", "a.owner:3/1"], "{condition}");
    }
}

#[test]
fn a_membership_trigger_resends_the_rows_of_a_group() {
    let (db, mut owner) = notes();
    owner.run(
        "CREATE TABLE members (team text, member text); GRANT SELECT, INSERT ON members TO bob;
         ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
         CREATE POLICY p ON notes USING (owner IN (SELECT team FROM members WHERE member = current_user));
         CREATE FUNCTION welcome() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
             PERFORM cloudsync_resend('notes', id) FROM notes WHERE owner = new.team; RETURN NULL; END $$;
         CREATE TRIGGER welcome AFTER INSERT ON members FOR EACH ROW EXECUTE FUNCTION welcome();
         INSERT INTO notes VALUES ('a', 'red', 'x'), ('b', 'blue', 'y')",
    );
    let mut bob = db.connect("bob");
    assert_eq!(
        bob.run("INSERT INTO members VALUES ('red', 'bob')").clocks(1),
        ["a.owner:1/1", "a.body:1/1"]
    );
    bob.fails("SELECT cloudsync_resend('notes', 'b')", "42501");
    assert!(!owner.one::<bool>("SELECT cloudsync_resend('notes', 'absent')"));
    owner.fails("SELECT cloudsync_resend('notes', 'a', 'b')", "22023");
}

#[test]
fn a_row_that_is_being_updated_is_always_found() {
    let (db, mut owner) = cloudsync_pg_test::fixtures::notes();
    owner.run("CREATE INDEX ON notes (body); INSERT INTO notes VALUES ('a', 'alice', '')");
    let repeat = |step: &str| {
        format!(
            "SET synchronous_commit = off; CREATE PROCEDURE pg_temp.repeat() LANGUAGE plpgsql AS $$
                 BEGIN FOR n IN 1..5000 LOOP {step}; COMMIT; END LOOP; END $$"
        )
    };
    let update = "UPDATE notes SET body = gen_random_uuid()";
    let resend = "ASSERT cloudsync_resend('notes', 'a')";
    std::thread::scope(|scope| {
        for step in [update, update, resend, resend] {
            let mut conn = db.owner();
            conn.run(&repeat(step));
            scope.spawn(move || _ = conn.run("CALL pg_temp.repeat()"));
        }
    });
    assert_eq!(owner.clocks(0).len(), 2);
}
