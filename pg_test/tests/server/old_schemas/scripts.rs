//! What the script of `cloudsync_device_migration` keeps, and what it refuses.

use cloudsync_pg_test::fixtures::old_schemas::{NOTICES_ON, SERVE_OLD, app};
use cloudsync_pg_test::fixtures::{assert_fails, sql_examples};
use cloudsync_pg_test::{Db, Device, Phone};

#[test]
fn it_keeps_the_site_id_the_clocks_and_the_count_of_versions() {
    let (db, mut owner) = Db::with(&format!(
        "CREATE TABLE t (id text PRIMARY KEY, \"A\" text, b text); SELECT cloudsync_init('t'); {SERVE_OLD}
         INSERT INTO t VALUES ('1', 'a', 'b'); UPDATE t SET \"A\" = 'aa'"
    ));
    let mut phone = Phone::known_to(&db, "owner");
    // The highest versions are those of a column that is about to go.
    phone
        .write("UPDATE t SET b = '1'")
        .write("UPDATE t SET b = '2'")
        .write("UPDATE t SET b = '3'")
        .sync();
    let site = phone.device.rows("SELECT cloudsync_siteid()");
    owner.run("ALTER TABLE t DROP b; ALTER TABLE t RENAME \"A\" TO c; ALTER TABLE t RENAME TO u");
    phone.migrate();
    assert_eq!(phone.device.rows("SELECT cloudsync_siteid()"), site);
    assert_eq!(
        phone.device.rows("SELECT tbl, col_name, col_version FROM cloudsync_changes WHERE cl = 1"),
        ["u|c|3"]
    );
    phone.sync().write("UPDATE u SET c = 'a'").sync().assert_is_up_to_date("");
    assert_eq!(owner.rows("TABLE u"), ["1|a"]);
}

#[test]
fn it_leaves_what_the_set_up_script_would_have_made() {
    let (db, mut owner, mut phone) = app("
        CREATE TABLE events (id text PRIMARY KEY, what text); SELECT cloudsync_init('events', 'gos');
        CREATE TABLE pages (id text PRIMARY KEY, body text); SELECT cloudsync_init('pages');
        SELECT cloudsync_set_column('pages', 'body', 'algo', 'block')");
    owner.run(NOTICES_ON).run(
        "ALTER TABLE notes ADD list text DEFAULT 'home' REFERENCES lists; ALTER TABLE pages RENAME body TO text;
         CREATE TABLE pairs (a text, b text, PRIMARY KEY (b, a)); SELECT cloudsync_init('pairs', 'cls', 8)",
    );
    // Only a migrated device has connections from before the migration to guard against.
    let objects =
        "SELECT name, sql FROM sqlite_master WHERE name NOT LIKE '% is recorded' ORDER BY 1";
    for next in ["ALTER TABLE pairs ADD n int", "SELECT cloudsync_set('notices', 'off')"] {
        let mut fresh = Phone::known_to(&db, "bob");
        assert_eq!(phone.migrate().device.rows(objects), fresh.device.rows(objects));
        assert_eq!(phone.sync().hash(), fresh.hash());
        owner.run(next);
    }
}

/// The pinned device has no blocks, so this writes what a later one would have stored.
#[test]
fn blocks_follow_their_column() {
    let (_, mut owner, mut phone) = app(&format!(
        "{NOTICES_ON} CREATE TABLE pages (id text PRIMARY KEY, body text); SELECT cloudsync_init('pages');
         SELECT cloudsync_set_column('pages', 'body', 'algo', 'block')"
    ));
    phone.write(
        "INSERT INTO pages VALUES ('p', 'line'); UPDATE pages_cloudsync SET col_name = 'body' || char(31) || 'aZ';
         INSERT INTO pages_cloudsync_blocks SELECT pk, col_name, 'line' FROM pages_cloudsync",
    );
    owner.run("ALTER TABLE pages RENAME body TO text; ALTER TABLE pages RENAME TO leaves");
    let blocks = "SELECT col_name, col_value FROM leaves_cloudsync JOIN leaves_cloudsync_blocks USING (pk, col_name)";
    assert_eq!(phone.migrate().device.rows(blocks), ["text\u{1f}aZ|line"]);
}

#[test]
fn it_refuses_a_device_that_it_is_not_for_or_whose_foreign_keys_would_cascade() {
    let (_, mut owner, mut phone) = app("");
    owner.run("ALTER TABLE notes ADD n int");
    let script = phone.migration();
    phone.write(
        "CREATE TABLE drafts (note REFERENCES Notes ON DELETE CASCADE); INSERT INTO drafts VALUES ('n1');
         CREATE VIEW bodies AS SELECT body FROM notes; PRAGMA foreign_keys = on",
    );
    assert!(phone.device.try_rows(&script).unwrap_err().contains("PRAGMA foreign_keys = off"));
    phone.write("PRAGMA foreign_keys = off").write(&script);
    assert!(
        phone.device.try_rows(&script).unwrap_err().contains("is for a device with schema hash")
    );
    assert_eq!(phone.device.rows("SELECT count(*) FROM drafts, bodies"), ["4"]);
    phone.sync().assert_is_up_to_date("");
}

#[test]
fn there_is_none_for_a_key_that_has_changed_its_class() {
    let (_, mut owner, mut phone) = app("");
    owner.run("ALTER TABLE lists ALTER id TYPE bytea USING id::bytea");
    let call = format!("SELECT cloudsync_device_migration({})", phone.hash());
    assert_fails(&mut owner, &call, "55000", "the key of table \"lists\" has changed its class");
}

#[test]
fn the_steps_in_the_docs_migrate_a_device() {
    let (_, mut owner, _) = app("");
    let mut device = Device::set_up(&mut owner);
    let rows = owner.rows(&sql_examples("docs/migrations.md")[0]);
    device.rows(rows.last().unwrap());
    device.push(&mut owner);
    assert_eq!(owner.rows(&sql_examples("docs/migrations.md")[1]).len(), 2);
}

#[test]
fn an_old_app_that_is_newly_installed_syncs_with_the_set_up_script_that_it_has_shipped() {
    let (db, mut owner) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY, place text); SELECT cloudsync_init('t'); INSERT INTO t VALUES ('1', 'here')",
    );
    let shipped: String = owner.one("SELECT cloudsync_device_setup()");
    owner.run("ALTER TABLE t RENAME place TO spot");
    let mut phone = Phone { server: db.owner(), device: Device::new(&shipped) };
    assert_eq!(phone.sync().device.rows("SELECT place FROM t"), ["here"]);
}
