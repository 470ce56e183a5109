//! A tenant with real devices goes from the library of an earlier release to this one, without stopping.

use cloudsync_pg_test::{Cluster, Conn, Db, Device, Phone};

const NOTES: &str = "SELECT id, team, body FROM notes ORDER BY id";

const TENANT: &str = "
    CREATE TABLE members (team text, who text, PRIMARY KEY (team, who));
    CREATE TABLE notes (id text PRIMARY KEY, team text, body text CHECK (body <> 'forbidden'));
    ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own_teams ON notes USING (team IN (SELECT team FROM members WHERE who = current_user));
    GRANT ALL ON notes, members TO alice, bob;
    CREATE TABLE days (at timestamptz PRIMARY KEY, due timestamptz, fee money, share real, total numeric);
    GRANT ALL ON days TO alice, bob;
    SELECT cloudsync_init('notes'), cloudsync_init('days');
    INSERT INTO days VALUES ('2027-05-04 10:00Z', '2027-05-05 10:00Z', 1040.50, 0.7, 1);
    INSERT INTO members VALUES ('red', 'alice'), ('red', 'bob'), ('blue', 'bob');
    INSERT INTO notes SELECT team || n, team, 'first' FROM unnest('{red, blue}'::text[]) team, generate_series(1, 50) n";

/// One call of each kind that it has.
const CALLS: [&str; 19] = [
    "SELECT cloudsync_siteid(), cloudsync_db_version(), cloudsync_db_version_next(), cloudsync_uuid()",
    "SELECT cloudsync_set('send_dbversion', '0'), cloudsync_get('send_dbversion')",
    "SELECT cloudsync_set('notices', 'on')",
    "SELECT cloudsync_set('serve_old_schemas', 'on'), count(*) FROM cloudsync_payload_chunks(0, cloudsync_uuid_blob(cloudsync_uuid()::text), NULL, true)",
    "SELECT cloudsync_set_column('notes', 'body', 'sync', 'off')",
    "SELECT cloudsync_set_column('notes', 'body', 'algo', 'block')",
    "SELECT cloudsync_set_filter('notes', 'team IS NOT NULL'), cloudsync_clear_filter('notes')",
    "SELECT cloudsync_init('members'), cloudsync_cleanup('notes')",
    "SELECT cloudsync_begin_alter('notes'); ALTER TABLE notes ADD more text; SELECT cloudsync_commit_alter('notes')",
    "ALTER TABLE notes RENAME body TO words; ALTER TABLE notes RENAME words TO body; TRUNCATE notes; DROP TABLE notes",
    "SELECT cloudsync_resend('notes', 'red1'), cloudsync_device_schema()",
    "SELECT * FROM cloudsync_payload_chunks(0)",
    "SELECT cloudsync_payload_blob_checked(0, 0, NULL, false, 0), cloudsync_window_end(0, 10)",
    "SELECT max(db_version) FROM cloudsync_changes",
    "SELECT * FROM cloudsync_changes_select(0, NULL)",
    "SELECT cloudsync_payload_apply(cloudsync_payload_encode(tbl, pk, col_name, col_value, col_version, db_version, site_id, cl, seq)) FROM cloudsync_changes",
    "INSERT INTO cloudsync_changes TABLE cloudsync_changes LIMIT 1",
    "SELECT * FROM cloudsync_status()",
    "SELECT * FROM cloudsync_policy_report()",
];

struct User {
    role: &'static str,
    device: Device,
    server: Conn,
}

impl User {
    fn new(db: &Db, role: &'static str) -> Self {
        let mut server = db.connect(role);
        let mut device = Device::like(&mut server, &["notes", "days"]);
        device.download.limits = "max_window_rows => 30".into();
        Self { role, device, server }
    }

    fn sync(&mut self) {
        self.device.push(&mut self.server);
        self.device.pull(&mut self.server);
    }

    #[track_caller]
    fn assert_has_what_it_may_see(&mut self, step: &str) {
        assert_eq!(self.device.rows(NOTES), self.server.rows(NOTES), "{}: {step}", self.role);
    }
}

/// Each device and the server insert, update and delete, and then all agree.
fn work(users: &mut [User; 2], writer: &mut Conn, step: &str) {
    let writes = |who: &str| {
        format!(
            "INSERT INTO notes (id, team, body) VALUES ('{who} {step}', 'red', 'new'), ('{who} temporary {step}', 'red', 'new');
             UPDATE notes SET body = '{step}' WHERE id LIKE '{who} %';
             DELETE FROM notes WHERE id LIKE '{who} temporary %' AND id <> '{who} temporary {step}'"
        )
    };
    writer.run(&writes("server"));
    for user in users.iter_mut() {
        user.device.rows(&writes(user.role));
        user.sync();
    }
    for user in users {
        user.sync();
        user.assert_has_what_it_may_see(step);
        assert_eq!(
            user.server.int(&format!("SELECT count(*) FROM notes WHERE id LIKE '% {step}'")),
            6
        );
    }
}

/// The phone has run an earlier release's set-up script, and holds a row in that release's spellings.
fn respell(db: &Db, phone: &mut Phone) {
    phone.server = db.connect("bob");
    db.owner().run("UPDATE days SET total = 2");
    assert_eq!(
        phone.sync().device.rows("SELECT at, total FROM days"),
        ["2027-05-04 10:00:00+00|2"]
    );
    let computed = "SELECT at, date(due), fee * 2, share, total FROM days";
    phone.write("UPDATE days SET total = 3").migrate();
    assert_eq!(phone.device.rows(computed), ["2027-05-04 10:00:00+00:00|2027-05-05|2081|0.7|3"]);
    assert_eq!(phone.sync().server.int("SELECT total FROM days"), 3);
    db.owner().run("UPDATE days SET total = 12345678901234567.89");
    for phone in [phone.sync(), &mut Phone::of_example(db.connect("alice"))] {
        assert_eq!(
            phone.device.rows(computed),
            ["2027-05-04 10:00:00+00:00|2027-05-05|2081|0.7|12345678901234567.89"]
        );
    }
}

/// A tenant whose devices have yet to download a change of access when it is updated.
struct Lagging {
    db: Db,
    has_declarations: bool,
    phones: [(&'static str, Phone); 2],
}

impl Lagging {
    fn new(cluster: &Cluster, has_declarations: bool) -> Self {
        let db = cluster.database();
        let mut owner = db.owner();
        owner.run(TENANT).run("SELECT cloudsync_set('notices', 'on')");
        if has_declarations {
            owner.run(
                "SELECT cloudsync_set_scope('notes', 'team'), cloudsync_track_access('notes'),
                     cloudsync_set_membership('members', 'team', 'team', 'who = current_user')",
            );
        }
        let phones = ["alice", "bob"].map(|role| (role, Phone::known_to(&db, role)));
        owner.run(
            "DELETE FROM notes WHERE id = 'blue1'; UPDATE notes SET team = 'green' WHERE id = 'red1';
             UPDATE members SET who = 'alice' WHERE team = 'blue'",
        );
        Self { db, has_declarations, phones }
    }

    fn update_and_catch_up(&mut self) {
        self.db.superuser().run("ALTER EXTENSION cloudsync UPDATE");
        for (role, phone) in &mut self.phones {
            phone.server = self.db.connect(role);
            phone.write("UPDATE notes SET body = 'offline through the update' WHERE id = 'red2'");
        }
        for (step, rows) in [
            ("", [98, 49]),
            ("CALL cloudsync_maintain()", [98, 49]),
            ("UPDATE members SET team = 'green' WHERE (team, who) = ('red', 'alice')", [50, 49]),
        ] {
            self.db.owner().run(step);
            for ((role, phone), rows) in self.phones.iter_mut().zip(rows) {
                let held = phone.sync().device.rows(NOTES);
                let case = format!("{role}, declarations: {}, {step}", self.has_declarations);
                assert_eq!((held.len(), &held), (rows, &phone.server.rows(NOTES)), "{case}");
            }
        }
        let body = self.db.owner().rows("SELECT body FROM notes WHERE id = 'red2'");
        assert_eq!(body, ["offline through the update"]);
    }
}

fn assert_calls_work_or_say_what_to_run(owner: &mut Conn) {
    for call in CALLS {
        if let Err(error) = owner.run("BEGIN").client.batch_execute(call) {
            let hint = error.as_db_error().and_then(|it| it.hint()).unwrap_or_default();
            assert!(hint.contains("ALTER EXTENSION cloudsync UPDATE"), "{call}: {error:?}");
        }
        owner.run("ROLLBACK");
    }
}

#[test]
#[ignore = "make test-upgrade builds the old release for it"]
fn the_same_devices_go_on_through_the_upgrade_and_end_with_what_their_users_see() {
    let cluster = Cluster::new("fsync = off");
    let db = cluster.database();
    let version = "SELECT cloudsync_version()";
    let mut old_library = db.owner();
    let release: String = old_library.run(TENANT).one(version);
    assert_ne!(release, env!("CARGO_PKG_VERSION"));
    let mut users = ["alice", "bob"].map(|role| User::new(&db, role));
    work(&mut users, &mut old_library, "before");

    // Release 0.2.0 has neither a set-up script nor notices.
    let mut with_scripts = (release != "0.2.0").then(|| {
        let mut phone = Phone::known_to(&db, "bob");
        assert_eq!(
            phone.device.rows("SELECT at, fee FROM days"),
            ["2027-05-04 10:00:00+00|$1,040.50"]
        );
        (phone, [false, true].map(|has_declarations| Lagging::new(&cluster, has_declarations)))
    });

    let new_bindir = std::env::var_os("CLOUDSYNC_NEW_BINDIR").expect("make sets it");
    Cluster::install_extension_from(new_bindir.as_ref());
    let mut owner = db.owner();
    assert_eq!(owner.rows(version), [env!("CARGO_PKG_VERSION")]);
    assert_calls_work_or_say_what_to_run(&mut owner);
    // The devices' requests still go to connections with the old library.
    work(&mut users, &mut old_library, "installed");
    work(&mut users, &mut owner, "waiting");

    users[1].device.rows("UPDATE notes SET body = 'offline through the update' WHERE id = 'blue1'");
    users.iter_mut().for_each(|user| user.server = db.connect(user.role));
    db.superuser().run("ALTER EXTENSION cloudsync UPDATE");
    // It may be refused. If it is not, the devices must get it.
    _ = old_library
        .client
        .batch_execute("UPDATE notes SET body = 'by the old library' WHERE id = 'red1'");
    work(&mut users, &mut owner, "updated");
    assert_eq!(
        owner.rows("SELECT body FROM notes WHERE id = 'blue1'"),
        ["offline through the update"]
    );

    if let Some((phone, lagging)) = &mut with_scripts {
        respell(&db, phone);
        lagging.iter_mut().for_each(Lagging::update_and_catch_up);
    }

    owner.run("SELECT cloudsync_set('serve_old_schemas', 'on')").run("CALL cloudsync_maintain()");
    work(&mut users, &mut owner, "scoped");
    let old_hash = owner.int("SELECT hash FROM cloudsync_schemas WHERE is_current");
    owner.run("SELECT cloudsync_set('notices', 'on')");
    work(&mut users, &mut owner, "with notices");

    // Both apps are still the old one, so Alice gains the blue notes and Bob keeps them.
    owner.run("UPDATE members SET who = 'alice' WHERE team = 'blue'");
    users.iter_mut().for_each(User::sync);
    users[0].assert_has_what_it_may_see("joined");
    let script: String = owner.one(&format!("SELECT cloudsync_device_migration({old_hash})"));
    for user in &mut users {
        user.device.rows(&script);
    }
    users[0].device.rows("UPDATE notes SET body = 'forbidden' WHERE id = 'red2'");
    work(&mut users, &mut owner, "migrated");
    let blue = "SELECT count(*) FROM notes WHERE team = 'blue'";
    assert_eq!(users.each_mut().map(|user| user.device.rows(blue).concat()), ["50", "0"]);
    assert_eq!(
        users[0].device.rows("SELECT sqlstate, value FROM cloudsync_refused WHERE col = 'body'"),
        ["23514|forbidden"]
    );
}
