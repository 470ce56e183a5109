//! The makers' device takes what we send.

use cloudsync_pg_test::fixtures::{WALK_ALL_NOTES, add_notes, private_notes};
use cloudsync_pg_test::{Db, Device, Download};

#[test]
fn a_device_ends_with_exactly_the_visible_rows() {
    let (db, mut owner) = private_notes();
    owner.run(WALK_ALL_NOTES);
    for version in 0..12 {
        add_notes(&mut owner, if version % 4 == 3 { "alice" } else { "bob" }, 30);
    }
    owner.run(
        "UPDATE notes SET body = 'édité' WHERE id LIKE '%a'; DELETE FROM notes WHERE id LIKE '%b'",
    );
    let mut alice = db.connect("alice");
    for compression in ["lz4", "none"] {
        let mut device = Device::like(&mut alice, &["notes"]);
        let chunks =
            Download::new(&format!("max_window_rows => 50, compression => '{compression}'"))
                .drain(&mut alice);
        assert!(chunks.iter().any(|chunk| chunk.rows == 0));
        chunks.iter().for_each(|chunk| assert_eq!(device.apply(&chunk.payload), chunk.rows));
        let query = "SELECT * FROM notes ORDER BY id";
        assert!(device.rows(query).len() > 50);
        assert_eq!(device.rows(query), alice.rows(query));
    }
}

#[test]
fn the_device_schema_gives_the_same_hash_for_any_names_and_types() {
    let (_, mut owner) = Db::with(
        r#"CREATE DOMAIN score AS int;
           CREATE TABLE "Zed" (a text, "B" int, flag boolean, price numeric(10, 2), raw bytea, span interval, s score,
               ratio real, twice int GENERATED ALWAYS AS ("B" * 2) STORED, PRIMARY KEY (a, "B"));
           CREATE TABLE a_b (id uuid PRIMARY KEY, "Über  Col" text, "semi; colon" text, "a (b)" text, "x/*y*/z" text);
           CREATE TABLE ab (id bytea PRIMARY KEY, "a--b" point, after text);
           SELECT cloudsync_init('Zed'), cloudsync_init('a_b'), cloudsync_init('ab');
           INSERT INTO "Zed" VALUES ('k', 7, true, 1.25, '\x00ff', '1 day', 3, 0.5); INSERT INTO ab VALUES ('\x01', '(1,2)')"#,
    );
    let mut device = Device::like(&mut owner, &["Zed", "a_b", "ab"]);
    device.pull(&mut owner);
    assert_eq!(
        device.rows("SELECT *, typeof(B) FROM Zed"),
        ["k|7|1|1.25|00ff|1 day|3|0.5|integer"]
    );
    assert_eq!(device.rows("SELECT *, typeof(id) FROM ab"), ["01|(1,2)|NULL|blob"]);
    owner.run("ALTER TABLE a_b ADD extra text; INSERT INTO a_b VALUES (cloudsync_uuid())");
    let newer = device.download.call(&mut owner).remove(0).payload;
    assert!(device.try_apply(&newer).unwrap_err().contains("schema hash is unknown"));
}
