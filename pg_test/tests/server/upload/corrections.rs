//! When the table holds another value than a device has sent, every device ends with the table's.

use cloudsync_pg_test::fixtures::with_zone_minutes;
use cloudsync_pg_test::{Conn, Db, Device, Owned};
use cloudsync_wire::Value;

/// A server whose table `t` has the row `k`, and two devices that have downloaded it.
struct Fleet {
    db: Db,
    server: Conn,
    devices: [Device; 2],
}

impl Fleet {
    fn new(columns: &str, more: &str) -> Self {
        let (db, mut server) = Db::with(&format!(
            "CREATE TABLE t (id text PRIMARY KEY, {columns}); {more};
             SELECT cloudsync_init('t', 'cls', 2); INSERT INTO t (id) VALUES ('k'); SET timezone = 'UTC'"
        ));
        let devices = [(); 2].map(|()| Device::set_up(&mut server));
        let mut fleet = Self { db, server, devices };
        fleet.sync();
        fleet
    }

    fn upload(&mut self, device: usize, write: &str) {
        self.devices[device].rows(write);
        self.devices[device].push(&mut self.server);
    }

    fn sync(&mut self) {
        self.devices.iter_mut().for_each(|device| device.push(&mut self.server));
        self.devices.iter_mut().for_each(|device| device.pull(&mut self.server));
    }

    #[track_caller]
    fn assert_all_hold(&mut self, query: &str, expected: &str) {
        self.sync();
        assert_eq!(self.server.rows(query), [expected], "the server");
        for (number, device) in self.devices.iter_mut().enumerate() {
            assert_eq!(
                device.rows(query),
                with_zone_minutes(vec![expected.into()]),
                "device {number}"
            );
            assert_eq!(device.take_upload(), None);
        }
    }
}

fn before_each_write(body: &str) -> String {
    format!(
        "CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
         CREATE TRIGGER tidy BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION tidy()"
    )
}

const VALUE_OF_K: &str = "SELECT v FROM t WHERE id = 'k'";
const VALUE_OF_NEW: &str = "SELECT v FROM t WHERE id = 'new'";

#[test]
fn a_tie_goes_to_the_greater_value_however_it_is_spelled_and_whichever_comes_first() {
    for (sql_type, lesser, greater, expected) in [
        ("timestamptz", "2026-03-01T08:00:00Z", "2026-03-01T09:00:00Z", "2026-03-01 09:00:00+00"),
        ("timestamptz", "2026-03-01T08:00:00Z", "2026-03-01 09:00:00+00", "2026-03-01 09:00:00+00"),
        ("timestamptz", "2026-03-01 08:00:00+00", "2026-03-01T07:00-02", "2026-03-01 09:00:00+00"),
        ("jsonb", r#"{"a":1}"#, r#"{ "a":2}"#, r#"{"a": 2}"#),
        ("interval", "P1D", "2 days", "2 days"),
        ("date", "March 1, 2026", "2026-03-02", "2026-03-02"),
        ("inet", "2001:db8::1", "2001:DB8::2", "2001:db8::2"),
    ] {
        for order in [[0, 1], [1, 0]] {
            let mut fleet = Fleet::new(&format!("v {sql_type}"), "");
            for device in order {
                let value = [lesser, greater][device];
                fleet.upload(device, &format!("UPDATE t SET v = '{value}'"));
            }
            fleet.assert_all_hold(VALUE_OF_K, expected);
        }
    }
}

#[test]
fn a_device_that_downloaded_the_winner_of_a_tie_before_it_uploaded_still_gets_it() {
    let mut fleet = Fleet::new("v timestamptz", "");
    fleet.devices[1].rows("UPDATE t SET v = '2026-03-01T08:00:00Z'");
    fleet.upload(0, "UPDATE t SET v = '2026-03-01 09:00:00+00'");
    fleet.devices[1].pull(&mut fleet.server);
    fleet.assert_all_hold(VALUE_OF_K, "2026-03-01 09:00:00+00");
}

#[test]
fn the_author_gets_a_value_as_its_column_has_rounded_it() {
    for (sql_type, written, expected) in [
        ("numeric(10, 2)", "3.014", "3.01"),
        ("numeric(10, 2)", "3.016", "3.02"),
        ("timestamp(0)", "'2026-03-01 08:00:00.7'", "2026-03-01 08:00:01"),
        ("varchar(3)", "'abc  '", "abc"),
    ] {
        let mut fleet = Fleet::new(&format!("v {sql_type}"), "");
        fleet.upload(0, &format!("INSERT INTO t VALUES ('new', {written})"));
        fleet.upload(1, &format!("UPDATE t SET v = {written}"));
        fleet.assert_all_hold(VALUE_OF_NEW, expected);
        fleet.assert_all_hold(VALUE_OF_K, expected);
    }
}

#[test]
fn a_devices_later_edits_beat_the_correction_of_its_earlier_one() {
    for (function, first, expected) in [("lower", "ZZ", "aa"), ("upper", "zz", "AA")] {
        for edits in [&["Aa"][..], &["Yy", "Xx", "Aa"]] {
            let trigger = before_each_write(&format!("NEW.v := {function}(NEW.v)"));
            let mut fleet = Fleet::new("v text", &trigger);
            fleet.upload(0, &format!("INSERT INTO t VALUES ('new', '{first}')"));
            for edit in edits {
                fleet.devices[1].pull(&mut fleet.server);
                fleet.upload(0, &format!("UPDATE t SET v = '{edit}' WHERE id = 'new'"));
            }
            fleet.assert_all_hold(VALUE_OF_NEW, expected);
        }
    }
}

#[test]
fn a_download_does_not_overwrite_an_unsent_edit_with_a_correction() {
    for (function, first, expected) in [("lower", "ZZ", "aa"), ("upper", "zz", "AA")] {
        let trigger = before_each_write(&format!("NEW.v := {function}(NEW.v)"));
        let mut fleet = Fleet::new("v text", &trigger);
        fleet.upload(0, &format!("INSERT INTO t VALUES ('new', '{first}')"));
        fleet.devices[0].rows("UPDATE t SET v = 'Aa' WHERE id = 'new'");
        fleet.devices[0].pull(&mut fleet.server);
        fleet.assert_all_hold(VALUE_OF_NEW, expected);
    }
}

#[test]
fn a_devices_later_edit_beats_what_a_trigger_made_of_another_column() {
    let before = before_each_write(
        "IF NEW.title IS DISTINCT FROM OLD.title THEN NEW.v := 'z' || NEW.title; END IF",
    );
    let after = "
        CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN UPDATE t SET v = 'z' || title WHERE id = NEW.id; RETURN NULL; END $$;
        CREATE TRIGGER tidy AFTER UPDATE OF title ON t FOR EACH ROW EXECUTE FUNCTION tidy()";
    for trigger in [&before, after] {
        let mut fleet = Fleet::new("title text, v text", trigger);
        fleet.upload(0, "UPDATE t SET title = 'one'");
        fleet.upload(0, "UPDATE t SET title = 'two'");
        assert_eq!(fleet.server.rows(VALUE_OF_K), ["ztwo"]);
        fleet.devices[1].pull(&mut fleet.server);
        fleet.upload(0, "UPDATE t SET v = 'chosen'");
        fleet.assert_all_hold(VALUE_OF_K, "chosen");
    }
}

#[test]
fn an_upload_that_comes_again_after_its_correction_changes_nothing() {
    let mut fleet =
        Fleet::new("v text, at timestamptz", &before_each_write("NEW.v := upper(NEW.v)"));
    let mut uploads = Vec::new();
    for (device, value, hour) in [(0, "aa", 8), (1, "BB", 9), (0, "cc", 7)] {
        let write = format!("UPDATE t SET v = '{value}', at = '2026-03-01T0{hour}:00:00Z'");
        fleet.devices[device].rows(&write);
        uploads.extend(fleet.devices[device].take_upload());
        fleet.server.apply(uploads.last().unwrap());
        let version = fleet.server.db_version();
        uploads.iter().for_each(|upload| _ = fleet.server.apply(upload));
        assert_eq!(fleet.server.db_version(), version, "after {value}");
    }
    fleet.assert_all_hold("SELECT v, at FROM t", "CC|2026-03-01 07:00:00+00");
}

#[test]
fn a_tie_with_a_number_that_devices_cannot_hold_ends_the_same_on_all_of_them() {
    for held in ["12345678901234567.89", "'NaN'"] {
        let mut fleet = Fleet::new("v numeric", "");
        fleet.server.run(&format!("INSERT INTO t VALUES ('new', {held})"));
        fleet.devices[1].pull(&mut fleet.server);
        fleet.upload(0, "INSERT INTO t VALUES ('new', 1.5)");
        fleet.sync();
        let [first, second] = fleet.devices.each_mut().map(|device| device.rows(VALUE_OF_NEW));
        assert_eq!(first, second, "{held}");
    }
}

#[test]
fn a_uuid_in_capitals_still_joins_the_key_that_it_refers_to() {
    let uuid = "0190A1B2-C3D4-7E5F-8A9B-0C1D2E3F4A5B";
    let (_, mut server) = Db::with(
        "CREATE TABLE lists (id uuid PRIMARY KEY);
         CREATE TABLE items (id text PRIMARY KEY, list uuid REFERENCES lists, other uuid);
         SELECT cloudsync_init('lists'), cloudsync_init('items')",
    );
    // This one lacks the set-up script's caseless collation.
    let mut device = Device::like(&mut server, &["lists", "items"]);
    device.rows(&format!(
        "INSERT INTO lists VALUES ('{uuid}'); INSERT INTO items VALUES ('i', '{uuid}', '{uuid}')"
    ));
    device.push(&mut server);
    device.pull(&mut server);
    let joined = device.rows("SELECT CAST(other AS text) FROM items JOIN lists ON lists.id = list");
    assert_eq!(joined, [uuid.to_lowercase()]);
}

const SERVER_DEFAULTS: &str = "
    number serial, identity int GENERATED ALWAYS AS IDENTITY, who text NOT NULL DEFAULT current_user,
    stamp stamped, optional text DEFAULT current_user";

fn fleet_with_server_defaults() -> Fleet {
    Fleet::new(
        "v text",
        &format!(
            "CREATE DOMAIN stamped AS text NOT NULL DEFAULT current_setting('block_size');
             DROP TABLE t; CREATE TABLE t (id text PRIMARY KEY, v text, {SERVER_DEFAULTS})"
        ),
    )
}

#[test]
fn a_new_rows_null_takes_the_default_that_only_the_server_can_compute() {
    let mut fleet = fleet_with_server_defaults();
    fleet.upload(0, "INSERT INTO t (id, v) VALUES ('new', 'typed')");
    fleet.assert_all_hold("SELECT * FROM t WHERE id = 'new'", "new|typed|2|2|owner|8192|owner");

    fleet.devices[0].rows("UPDATE t SET who = NULL");
    fleet.sync();
    assert_eq!(fleet.server.rows("SELECT DISTINCT sqlstate FROM cloudsync_refusals"), ["23502"]);
}

#[test]
fn it_does_so_too_for_a_row_that_arrives_in_parts_or_is_inserted_again() {
    let mut fleet = fleet_with_server_defaults();
    fleet.devices[0].rows("INSERT INTO t (id, v) VALUES ('new', 'typed')");
    for change in cloudsync_pg_test::changes_in(&fleet.devices[0].take_upload().unwrap()) {
        fleet.server.merge(&[change]);
    }
    fleet.upload(1, "DELETE FROM t WHERE id = 'k'; INSERT INTO t (id, v) VALUES ('k', 'again')");
    for key in ["new", "k"] {
        let query = format!("SELECT number, identity, who, stamp FROM t WHERE id = '{key}'");
        let stored = fleet.server.rows(&query).remove(0);
        assert!(stored.ends_with("|owner|8192"), "{stored}");
        fleet.assert_all_hold(&query, &stored);
    }
}

#[test]
fn a_role_that_may_insert_only_some_columns_can_do_so_from_a_device() {
    let mut fleet = Fleet::new(
        "v text, who text DEFAULT current_user, remark text",
        "GRANT SELECT, INSERT (id, v) ON t TO alice",
    );
    let mut alice = fleet.db.connect("alice");
    fleet.devices[0].rows("INSERT INTO t (id, v) VALUES ('new', 'typed')");
    fleet.devices[0].push(&mut alice);
    fleet.assert_all_hold("SELECT * FROM t WHERE id = 'new'", "new|typed|alice|NULL");

    fleet.devices[0].rows("INSERT INTO t (id, who) VALUES ('forged', 'bob')");
    fleet.devices[0].push(&mut alice);
    assert_eq!(fleet.server.rows("SELECT sqlstate FROM cloudsync_refusals"), ["42501"]);
}

#[test]
fn a_uuid_in_capitals_that_wins_a_tie_reaches_its_author() {
    let [low, high] =
        ["aaaaaaaa", "FFFFFFFF"].map(|start| format!("{start}-0000-0000-0000-000000000000"));
    let parents = format!(
        "CREATE TABLE p (id uuid PRIMARY KEY); INSERT INTO p VALUES ('{low}'), ('{high}');
         ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES p"
    );
    let mut fleet = Fleet::new("v uuid", &parents);
    fleet.upload(0, &format!("UPDATE t SET v = '{low}'"));
    let device = &mut fleet.devices[1];
    device.rows(&format!("UPDATE t SET v = '{high}'"));
    let upload = device.take_upload().unwrap();
    // The device compares spellings, so it takes the other value.
    device.pull(&mut fleet.server);
    fleet.server.apply(&upload);
    fleet.assert_all_hold("SELECT lower(CAST(v AS text)) FROM t", &high.to_lowercase());
}

#[test]
fn a_triggers_write_still_gives_way_to_its_uploader_after_a_disputed_tie() {
    let stamp = "IF NEW.x IS DISTINCT FROM OLD.x THEN NEW.v = '2026-03-01 12:00+00'; END IF";
    let mut fleet = Fleet::new("x text, v timestamptz", &before_each_write(stamp));
    fleet.upload(0, "UPDATE t SET x = 'x'");
    fleet.upload(1, "UPDATE t SET v = '2026-03-01T08:00:00Z'");
    fleet.upload(0, "UPDATE t SET v = '2026-03-01 10:00:00+00'");
    fleet.assert_all_hold("SELECT v FROM t", "2026-03-01 10:00:00+00");
}

#[test]
fn a_role_that_cannot_update_a_row_cannot_raise_its_clocks_by_a_tie() {
    for rights in [
        "GRANT SELECT, INSERT ON t TO bob",
        "GRANT ALL ON t TO bob; ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY r ON t FOR SELECT USING (true)",
    ] {
        let mut fleet = Fleet::new("v text DEFAULT 'old'", rights);
        let before = fleet.server.clocks(0);
        fleet.db.connect("bob").merge(&[Owned::write("t", "k", "v", Value::Integer(0), 1)]);
        assert_eq!(fleet.server.clocks(0), before, "{rights}");
    }
}

#[test]
fn an_upload_leaves_room_for_later_versions_below_what_devices_take() {
    const DEVICES_LIMIT: i64 = (1 << 61) - 1;
    let mut fleet = Fleet::new("v numeric(10, 2)", "");
    let write = |version| [Owned::write("t", "k", "v", Value::Float(3.014), version)];
    fleet.server.merge_fails(&write(DEVICES_LIMIT - 1), "22P03");
    fleet.server.merge_fails(&write((1 << 60) - 1), "22003");
    fleet.server.merge(&write(1 << 24));
    fleet.server.run("UPDATE t SET v = 1.25");
    fleet.assert_all_hold("SELECT v FROM t", "1.25");
}
