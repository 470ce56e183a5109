//! A key ends with one spelling on every device.

use cloudsync_pg_test::fixtures::NOTHING;
use cloudsync_pg_test::fixtures::plain_app::{app, assert_all_have};
use cloudsync_pg_test::{Cluster, Db, Device, Phone};

const DAYS: &str = "CREATE TABLE t (at timestamptz PRIMARY KEY, v text);
    CREATE TABLE child (id text PRIMARY KEY, at timestamptz REFERENCES t ON DELETE CASCADE); SELECT cloudsync_init('child')";
const JOINED: &str = "SELECT id, v FROM child JOIN t USING (at) ORDER BY id";

#[test]
fn two_spellings_of_a_time_make_one_row_that_joins_and_can_be_deleted() {
    let (_, mut owner, mut alice, mut bob) = app(DAYS);
    for (phone, id, at) in
        [(&mut alice, "a", "2027-05-04T10:00:00Z"), (&mut bob, "b", "2027-05-04 12:00+02")]
    {
        phone.write(&format!(
            "INSERT INTO t VALUES ('{at}', '{id}'); INSERT INTO child VALUES ('{id}', '{at}')"
        ));
    }
    assert_all_have([&mut alice, &mut bob], JOINED, &["a|b", "b|b"]);
    assert_eq!(bob.device.rows("SELECT at FROM t"), ["2027-05-04 10:00:00+00:00"]);
    owner.run("DELETE FROM t");
    assert_all_have([&mut alice, &mut bob], "SELECT v FROM t", &[]);
}

#[test]
fn an_edit_under_the_spelling_that_is_about_to_go_survives() {
    let (_, _, mut alice, mut bob) = app(DAYS);
    alice.write("INSERT INTO t VALUES ('2027-05-04T10:00:00Z', 'z')");
    alice.device.serve_request(&mut alice.server);
    alice.write("UPDATE t SET v = 'edited'").run_loop();
    assert_all_have([&mut alice, &mut bob], "SELECT v FROM t", &["edited"]);
}

#[test]
fn a_citext_key_takes_the_spelling_that_the_table_has() {
    let db = Cluster::shared().database();
    db.superuser().run("CREATE EXTENSION citext");
    let mut owner = db.owner();
    owner.run(&DAYS.replace("timestamptz", "citext")).run("SELECT cloudsync_init('t')");
    let [mut alice, mut bob] = [(); 2].map(|()| Phone::of_example(db.owner()));
    alice.write("INSERT INTO t VALUES ('Ann', 'a'); INSERT INTO child VALUES ('a', 'Ann')");
    bob.write("INSERT INTO t VALUES ('ann', 'b'); INSERT INTO child VALUES ('b', 'ann')");
    assert_all_have([&mut alice, &mut bob], "SELECT at, v FROM t", &["Ann|b"]);
    assert_all_have([&mut alice, &mut bob], JOINED, &["a|b", "b|b"]);
    bob.write("DELETE FROM t");
    assert_all_have([&mut alice, &mut bob], "SELECT v FROM t", &[]);
}

#[test]
fn a_uuid_keeps_its_creators_spelling() {
    const ID: &str = "0190A1B2-C3D4-7E5F-8A9B-0C1D2E3F4A5B";
    let (_, _, mut alice, mut bob) = app("CREATE TABLE t (id uuid PRIMARY KEY, v text)");
    alice.write(&format!("INSERT INTO t VALUES ('{ID}', 'a')"));
    bob.write(&format!("INSERT INTO t VALUES ('{}', 'b')", ID.replace('-', "")));
    assert_all_have([&mut alice, &mut bob], "SELECT v FROM t", &["b"]);
    assert_eq!([alice, bob].map(|mut it| it.device.rows("SELECT id FROM t").concat()), [ID; 2]);
}

#[test]
fn a_key_from_an_earlier_release_keeps_its_history_on_old_devices_and_new() {
    let (db, mut owner) = Db::with(&format!(
        "{DAYS}; ALTER TABLE t ADD fee money, ADD share real; SELECT cloudsync_init('t')"
    ));
    // Earlier releases store this definition. `make test-upgrade` has the real one do so.
    db.superuser().run("UPDATE cloudsync_private.tables SET definition = definition::jsonb - 'spells_keys_for_sqlite'");
    owner.run("INSERT INTO t VALUES ('2027-05-04 10:00Z', 'first'); INSERT INTO child SELECT 'c', at FROM t");
    let mut old = Phone { device: Device::like(&mut owner, &["t", "child"]), server: db.owner() };
    let mut new = Phone::of_example(db.owner());
    new.write("UPDATE t SET v = 'second'").run_loop();
    let row = "SELECT at, v FROM child JOIN t USING (at)";
    assert_eq!(old.sync().device.rows(row), ["2027-05-04 10:00:00+00|second"]);
    assert_eq!(new.device.rows(row), ["2027-05-04 10:00:00+00:00|second"]);

    old.write("UPDATE t SET v = 'a third', fee = '$1,040.50', share = 4.699999809265137")
        .migrate()
        .migrate();
    let all = "SELECT at, v, fee * 2, share FROM child JOIN t USING (at)";
    let expected = ["2027-05-04 10:00:00+00:00|a third|2081|4.7"];
    assert_eq!(old.device.rows(all), expected);
    assert_eq!(
        old.write("UPDATE t SET v = 'x'; UPDATE t SET v = 'a third'").sync().device.rows(all),
        expected
    );
    assert_eq!(new.run_loop().device.rows(all), expected);
    owner.run("DELETE FROM t");
    assert_eq!(
        [old.sync(), new.run_loop()].map(|it| it.device.rows("SELECT * FROM t")),
        [NOTHING; 2]
    );
}
