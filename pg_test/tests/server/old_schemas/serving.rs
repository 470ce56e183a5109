//! Devices go on syncing in the schema that they have, and catch up when they migrate.

use cloudsync_pg_test::fixtures::assert_fails;
use cloudsync_pg_test::fixtures::old_schemas::{APP, NOTICES_ON, SERVE_OLD, app, present_hash};
use cloudsync_pg_test::{Db, Device, Download, Phone, changes_in};

/// A migration, and what the table `notes` and its column `body` are called after it.
const KINDS: [(&str, &str, &str); 11] = [
    // A device's own default would beat the value that the server gives to old rows.
    (
        "ALTER TABLE notes ADD state text NOT NULL DEFAULT 'a'; ALTER TABLE notes ALTER state SET DEFAULT 'z'",
        "notes",
        "body",
    ),
    ("ALTER TABLE notes DROP extra", "notes", "body"),
    ("ALTER TABLE notes RENAME body TO \"The 'Text'\"", "notes", "\"The 'Text'\""),
    (
        "CREATE TABLE tags (id text PRIMARY KEY, n int); SELECT cloudsync_init('tags'); INSERT INTO tags VALUES ('t', 1)",
        "notes",
        "body",
    ),
    ("DROP TABLE lists", "notes", "body"),
    ("ALTER TABLE notes RENAME TO \"My Notes\"", "\"My Notes\"", "body"),
    (
        "ALTER TABLE notes RENAME TO t; ALTER TABLE lists RENAME TO notes; ALTER TABLE t RENAME TO lists",
        "lists",
        "body",
    ),
    ("SELECT cloudsync_set_column('notes', 'extra', 'sync', 'off')", "notes", "body"),
    ("SELECT cloudsync_set_column('notes', 'secret', 'sync', 'on')", "notes", "body"),
    (NOTICES_ON, "notes", "body"),
    ("SELECT cloudsync_set('notices', 'off')", "notes", "body"),
];

fn sync_through(before: &str, (migration, notes, body): (&str, &str, &str)) {
    let (db, mut owner, mut old) = app(before);
    let old_hash = old.hash();
    owner.run(migration);
    let mut new = Phone::known_to(&db, "bob");
    let bodies = format!("SELECT id, {body} FROM {notes} ORDER BY 1");

    owner.run(&format!("UPDATE {notes} SET {body} = 'by the server' WHERE id = 'n1'"));
    new.write(&format!("INSERT INTO {notes} (id, {body}) VALUES ('new', 'by the new app')")).sync();
    old.write("INSERT INTO notes (id, body) VALUES ('old', 'by the old app'); DELETE FROM notes WHERE id = 'n2'");
    old.sync();
    assert_eq!(owner.rows(&bodies).len(), 5, "{migration}");
    assert_eq!(
        old.device.rows("SELECT id, body FROM notes ORDER BY 1"),
        owner.rows(&bodies),
        "{migration}"
    );
    new.sync().assert_is_up_to_date(migration);
    assert_eq!(old.hash(), old_hash);

    old.write(
        "UPDATE notes SET body = 'an unsent edit' WHERE id = 'n3'; DELETE FROM notes WHERE id = 'n4';
         INSERT INTO notes (id, body) VALUES ('unsent', 'an unsent row')",
    );
    old.migrate().sync().assert_is_up_to_date(migration);
    assert_eq!(old.hash(), present_hash(&mut owner));
    let expected = [
        "n1|by the server",
        "n3|an unsent edit",
        "new|by the new app",
        "old|by the old app",
        "unsent|an unsent row",
    ];
    assert_eq!(owner.rows(&bodies), expected, "{migration}");
    old.write(&format!("UPDATE {notes} SET {body} = 'a later edit' WHERE id = 'n1'")).sync();
    new.sync().assert_is_up_to_date(migration);
    assert_eq!(new.device.rows(&bodies)[0], "n1|a later edit", "{migration}");
}

#[test]
fn an_old_app_syncs_through_each_kind_of_migration() {
    KINDS.into_iter().for_each(|kind| sync_through("", kind));
}

#[test]
fn so_does_one_with_notices() {
    KINDS.into_iter().for_each(|kind| sync_through(NOTICES_ON, kind));
}

#[test]
fn a_migration_alone_sends_an_old_app_nothing() {
    for (migration, ..) in KINDS {
        let (_, mut owner, mut phone) = app(NOTICES_ON);
        owner.run(migration);
        assert_eq!(phone.receive(), [], "{migration}");
    }
}

#[test]
fn a_new_column_ends_with_the_servers_values_unless_the_user_has_edited_it() {
    let (_, mut owner, mut phone) = app(NOTICES_ON);
    owner.run("ALTER TABLE notes ADD state text DEFAULT 'm'; ALTER TABLE notes ALTER state SET DEFAULT 'z'");
    phone.sync().write("INSERT INTO notes (id) VALUES ('unsent')").migrate();
    // Apps call this at every start.
    phone.write("SELECT cloudsync_init('notes'); UPDATE notes SET state = 'a' WHERE id = 'n1'");
    let upload = phone.device.take_upload().unwrap();
    let states = changes_in(&upload).into_iter().filter(|it| it.column == "state");
    assert_eq!(states.map(|it| it.col_version).collect::<Vec<_>>(), [0, 3]);
    phone.server.apply(&upload);
    phone.download().assert_is_up_to_date("");
    assert_eq!(owner.rows("SELECT state FROM notes ORDER BY id"), ["a", "m", "m", "m", "z"]);
}

#[test]
fn a_migrated_device_refuses_the_old_schema_until_it_has_uploaded() {
    let (_, mut owner, mut phone) = app("");
    owner.run("ALTER TABLE notes RENAME body TO text; UPDATE notes SET text = 'new'");
    phone.migrate();
    let too_early = phone.device.download.clone().call(&mut phone.server);
    assert!(phone.device.try_apply(&too_early[0].payload).unwrap_err().contains("hash is unknown"));
    phone.sync().assert_is_up_to_date("");
}

#[test]
fn a_device_that_may_only_read_is_heard_of_and_caught_up_once() {
    let (db, mut owner, _) = app("REVOKE INSERT, UPDATE, DELETE ON lists, notes FROM bob");
    let mut reader = Phone::known_to(&db, "bob");
    owner.run("ALTER TABLE notes ADD n int DEFAULT 7; UPDATE notes SET body = 'later'");
    assert_eq!(reader.sync().device.rows("SELECT DISTINCT body FROM notes"), ["later"]);
    let greeting = reader.migrate().device.take_upload().unwrap();
    reader.server.apply(&greeting);
    let replay = reader.receive();
    assert!(replay.len() == 12 && replay.iter().all(|it| it.table == "notes"), "{replay:?}");
    reader.server.apply(&greeting);
    assert_eq!(reader.assert_is_up_to_date("").receive(), []);
}

#[test]
fn a_role_that_may_read_nothing_takes_no_version_by_greeting() {
    let (db, mut owner, _) = app("REVOKE ALL ON lists, notes FROM bob");
    let mut stranger = Phone::known_to(&db, "bob");
    let version = owner.run("ALTER TABLE notes ADD n int").db_version();
    stranger.migrate().upload();
    assert_eq!(owner.db_version(), version);
}

#[test]
fn a_device_that_was_migrated_by_hand_is_caught_up_when_its_hash_moves_on() {
    let (db, mut owner) = Db::with(APP);
    let mut server = db.connect("alice");
    let mut phone = Phone { device: Device::like(&mut server, &["lists", "notes"]), server };
    // Its latest upload counts, although the setting comes later.
    phone.write("INSERT INTO lists VALUES ('work', 'Work')").sync();
    owner.run(SERVE_OLD).run("CREATE TABLE tags (id text PRIMARY KEY); SELECT cloudsync_init('tags'); INSERT INTO tags VALUES ('t')");
    phone
        .download()
        .write("CREATE TABLE tags (id TEXT NOT NULL PRIMARY KEY); SELECT cloudsync_init('tags')");
    phone.write("INSERT INTO tags VALUES ('own')").sync().assert_is_up_to_date("");
}

#[test]
fn an_upload_that_was_under_way_does_not_take_the_hash_back() {
    let (_, mut owner, mut phone) = app("");
    // It has not been acknowledged, so the device sends its changes again.
    let late = phone.write("UPDATE notes SET body = 'late'").device.own_changes_after(0);
    let late = phone.server.payload(&late);
    owner.run("ALTER TABLE notes ADD n int DEFAULT 1");
    phone.migrate().upload().server.apply(&late);
    phone.download().assert_is_up_to_date("");
}

#[test]
fn the_argument_names_a_schema_although_the_setting_is_off() {
    let (db, mut owner) =
        Db::with(&format!("{APP} SELECT cloudsync_set('serve_old_schemas', 'off')"));
    let mut phone = Phone::known_to(&db, "alice");
    let hash = phone.hash();
    owner.run("ALTER TABLE notes ADD n int DEFAULT 1; UPDATE notes SET body = 'later'");
    let unnamed = phone.device.download.clone().call(&mut phone.server);
    assert!(phone.device.try_apply(&unnamed[0].payload).is_err());

    let blob: Vec<u8> =
        owner.one(&format!("SELECT cloudsync_payload_blob_checked(0, 0, NULL, false, 0, {hash})"));
    assert_eq!(phone.device.apply(&blob), 9);
    phone.device.download.limits = format!("schema_hash => {hash}");
    phone.download().device.download.limits.clear();
    phone.migrate().sync().assert_is_up_to_date("");
}

#[test]
fn rows_travel_both_ways_when_the_schemas_share_only_a_key() {
    for (algorithm, columns, migration) in [
        ("cls", "", "ADD b int DEFAULT 1"),
        ("gos", "", "ADD b int DEFAULT 1"),
        ("cls", ", a int", "DROP a, ADD b int DEFAULT 1"),
        ("cls", ", a int", "DROP a"),
    ] {
        let (_, mut owner, mut phone) = app(&format!(
            "{NOTICES_ON} CREATE TABLE t (id text PRIMARY KEY{columns}); SELECT cloudsync_init('t', '{algorithm}')"
        ));
        owner.run(&format!("ALTER TABLE t {migration}; INSERT INTO t (id) VALUES ('server')"));
        phone.write("INSERT INTO t (id) VALUES ('device')").sync();
        let ids = "SELECT id FROM t ORDER BY 1";
        assert_eq!(
            [phone.device.rows(ids), owner.rows(ids)],
            [["device", "server"]; 2],
            "{migration}"
        );
        phone.write("INSERT INTO t (id) VALUES ('unsent')").migrate().sync();
        assert_eq!(phone.assert_is_up_to_date(migration).device.rows(ids).len(), 3);
    }
}

#[test]
fn a_hash_that_comes_back_serves_the_devices_that_kept_it() {
    let extra_is_another = [
        "ALTER TABLE notes RENAME extra TO former",
        "ALTER TABLE notes ADD extra text DEFAULT 'anew'",
        "ALTER TABLE notes DROP former",
    ];
    let lists_is_another = [
        "DROP TABLE lists",
        "CREATE TABLE lists (id text PRIMARY KEY, name text); INSERT INTO lists VALUES ('home', 'Anew'), ('more', '')",
        "SELECT cloudsync_init('lists')",
    ];
    let undone = [
        "ALTER TABLE notes ADD n int",
        "UPDATE notes SET body = 'later', n = 1",
        "ALTER TABLE notes DROP n",
    ];
    for (before, steps) in [("", extra_is_another), (NOTICES_ON, lists_is_another), ("", undone)] {
        let (db, mut owner, mut staying) = app(before);
        let mut following = Phone::known_to(&db, "bob");
        for step in steps {
            owner.run(step);
            staying.sync();
            following.migrate().sync().assert_is_up_to_date(step);
        }
        assert_eq!(staying.hash(), present_hash(&mut owner));
        staying.assert_is_up_to_date(steps[0]);
    }
}

#[test]
fn scripts_that_lead_back_to_the_same_hash_bring_back_what_they_have_dropped() {
    let (_, mut owner, mut phone) = app("");
    let first = phone.hash();
    let mut script_after = |sql: &str, from: i64| {
        let script: String =
            owner.run(sql).one(&format!("SELECT cloudsync_device_migration({from})"));
        (script, present_hash(&mut owner))
    };
    let (off, second) =
        script_after("SELECT cloudsync_set_column('notes', 'extra', 'sync', 'off')", first);
    let (on, third) =
        script_after("SELECT cloudsync_set_column('notes', 'extra', 'sync', 'on')", second);
    assert_eq!(first, third);
    phone.sync().write("UPDATE notes SET extra = 'its own' WHERE id = 'n1'").sync();
    phone.write(&off).write(&on).sync().assert_is_up_to_date("");
}

#[test]
fn a_schema_that_cannot_be_served_says_why() {
    for (migration, reason) in [
        (
            "ALTER TABLE notes ALTER extra TYPE int USING length(extra)",
            "column \"extra\" of table \"notes\" has changed from text to integer",
        ),
        (
            "ALTER TABLE notes DROP CONSTRAINT notes_pkey, ADD PRIMARY KEY (id, body); ALTER TABLE notes RENAME TO t",
            "the primary key of table \"notes\" has been replaced",
        ),
    ] {
        let (_, mut owner, mut phone) = app("");
        let hash = phone.hash();
        owner.run(migration);
        assert_fails(&mut phone.server, &phone.device.download.sql(), "55000", reason);
        let listed = format!(
            "SELECT can_be_served, reason, devices FROM cloudsync_schemas WHERE setup_hash = {hash}"
        );
        assert_eq!(owner.rows(&listed), [format!("f|{reason}|1")]);
        phone.migrate().sync().assert_is_up_to_date(migration);
    }
    let (_, mut owner, _) = app("");
    for call in [
        Download::new("schema_hash => -5").sql(),
        "SELECT cloudsync_payload_blob_checked(0, 0, NULL, false, 0, -5)".to_owned(),
        "SELECT cloudsync_device_migration(-5)".to_owned(),
    ] {
        assert_fails(&mut owner, &call, "55000", "this database has never had it");
    }
    assert_fails(
        &mut owner,
        "SELECT cloudsync_set('serve_old_schemas', 'yes')",
        "22023",
        "not a value",
    );
}

#[test]
fn the_view_counts_the_devices_on_each_schema() {
    let (db, mut owner, mut phone) = app("");
    let _staying = Phone::known_to(&db, "bob");
    let counts = "SELECT is_current, can_be_served, devices, last_upload > now() - interval '1 hour' FROM cloudsync_schemas LIMIT 2";
    assert_eq!(owner.run("ALTER TABLE notes ADD n int").rows(counts), ["t|t|0|NULL", "f|t|2|t"]);
    phone.migrate().upload();
    assert_eq!(owner.rows(counts), ["t|t|1|t", "f|t|1|t"]);
    assert_fails(&mut phone.server, counts, "42501", "owner");
}

#[test]
fn an_old_schema_and_its_catch_up_keep_to_the_budget() {
    let (_, mut owner, mut phone) = app("
        CREATE SEQUENCE checks; GRANT USAGE ON checks TO alice; ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY counted ON notes USING (nextval('checks') > 0);");
    owner.run("INSERT INTO notes (id) SELECT generate_series(1, 300); ALTER TABLE notes ADD n int DEFAULT 1");
    phone.device.download.limits = "max_window_rows => 50".into();
    for is_migrated in [false, true] {
        if is_migrated {
            phone.migrate().upload();
        }
        let mut calls = 0;
        loop {
            let before = owner.int("nextval('checks')");
            let chunks = phone.device.download.call(&mut phone.server);
            assert!(owner.int("nextval('checks')") - before <= 51);
            if chunks.iter().map(|chunk| phone.device.apply(&chunk.payload)).count() == 0 {
                break;
            }
            calls += 1;
        }
        assert!(calls >= 18, "{calls}");
    }
    phone.assert_is_up_to_date("");
}
