//! A row is refused for a deferred constraint only if it is the one that breaks it.

use cloudsync_pg_test::fixtures::NOTHING;
use cloudsync_pg_test::{Conn, Db, Owned, Phone};

const SEATS: &str = "
    CREATE TABLE rooms (id text PRIMARY KEY);
    CREATE TABLE guests (id text PRIMARY KEY, seat int UNIQUE DEFERRABLE INITIALLY DEFERRED,
        room text REFERENCES rooms DEFERRABLE INITIALLY DEFERRED);
    CREATE TABLE bookings (room text REFERENCES rooms DEFERRABLE INITIALLY DEFERRED);
    GRANT ALL ON rooms, guests, bookings TO alice;
    SELECT cloudsync_init('rooms'), cloudsync_init('guests'), cloudsync_set('notices', 'on');
    INSERT INTO guests SELECT 'g' || n, n FROM generate_series(1, 8) n;";

fn seats() -> (Conn, Phone) {
    let (db, owner) = Db::with(SEATS);
    (owner, Phone::of(&db, "alice"))
}

fn reseat(phone: &mut Phone, moves: &[(u8, u8)]) {
    for (guest, seat) in moves {
        phone.write(&format!("UPDATE guests SET seat = {seat} WHERE id = 'g{guest}'"));
    }
}

#[test]
fn swaps_pass_beside_an_orphan_and_beside_a_real_duplicate() {
    let (mut owner, mut alice) = seats();
    reseat(&mut alice, &[(1, 2), (3, 4), (6, 7), (2, 1), (4, 5), (5, 3)]);
    alice.write("INSERT INTO guests VALUES ('orphan', NULL, 'nowhere')").sync();
    assert_eq!(alice.assert_in_step(&["guests"]).refused(), ["g6|23505", "orphan|23503"]);
    assert_eq!(
        owner.rows("SELECT string_agg(seat::text, '' ORDER BY id) FROM guests"),
        ["21453678"]
    );
}

#[test]
fn a_row_that_needs_a_refused_rows_value_is_refused_too() {
    let (_, mut alice) = seats();
    reseat(&mut alice, &[(1, 2), (2, 3), (3, 4), (7, 8), (8, 7)]);
    let refused = alice.sync().assert_in_step(&["guests"]).refused();
    assert_eq!(refused, ["g1|23505", "g2|23505", "g3|23505"]);
}

#[test]
fn a_check_that_the_caller_has_pending_is_left_to_its_commit() {
    for pending in [
        "INSERT INTO bookings VALUES ('later')",
        "INSERT INTO guests VALUES ('early', NULL, 'later')",
    ] {
        let (mut owner, mut alice) = seats();
        alice.server.run("BEGIN").run(pending);
        reseat(&mut alice, &[(1, 2), (3, 9)]);
        alice.upload().server.run("INSERT INTO rooms VALUES ('later'); COMMIT");
        assert_eq!(
            alice.download().assert_in_step(&["guests"]).refused(),
            ["g1|23505"],
            "{pending}"
        );
        assert_eq!(owner.int("SELECT seat FROM guests WHERE id = 'g3'"), 9);
    }
}

#[test]
fn a_deferred_trigger_runs_once_for_each_upload_of_a_transaction_and_stays_deferred() {
    let (mut owner, mut alice) = seats();
    owner.run(
        "CREATE SEQUENCE runs; GRANT USAGE ON runs TO alice;
         CREATE FUNCTION count_run() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM nextval('runs'); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER count_run AFTER UPDATE ON guests INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION count_run()",
    );
    alice.server.run("BEGIN");
    for n in 1..=100 {
        alice.server.merge(&[Owned::text(
            "guests",
            "g1",
            "seat",
            &format!("{}", 100 + n),
            1 + 2 * n,
        )]);
    }
    alice.server.run("INSERT INTO guests VALUES ('early', 2, 'later'); DELETE FROM guests WHERE id = 'early'; COMMIT");
    assert_eq!(owner.int("SELECT last_value FROM runs"), 100);
    assert_eq!(owner.rows("TABLE cloudsync_refusals"), NOTHING);
}

#[test]
fn a_row_that_breaks_another_rows_deferred_check_is_refused() {
    for bad_guests in [1, 12] {
        let (mut owner, mut alice) = seats();
        owner.run(
            "CREATE FUNCTION must_be_empty() RETURNS trigger LANGUAGE plpgsql AS
                 $$ BEGIN IF EXISTS (SELECT FROM guests WHERE room = NEW.id) THEN RAISE 'taken'; END IF; RETURN NULL; END $$;
             CREATE CONSTRAINT TRIGGER empty AFTER INSERT ON rooms INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION must_be_empty()",
        );
        reseat(&mut alice, &[(1, 10)]);
        alice.write("INSERT INTO rooms VALUES ('new')");
        for n in 0..bad_guests {
            alice.write(&format!("INSERT INTO guests VALUES ('bad {n}', NULL, 'new')"));
        }
        let refused = alice.sync().assert_in_step(&["rooms", "guests"]).refused();
        assert_eq!(refused.len(), bad_guests, "{refused:?}");
        assert_eq!(owner.int("SELECT seat FROM guests WHERE id = 'g1'"), 10);
    }
}
