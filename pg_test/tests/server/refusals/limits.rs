//! Whose notices a device gets, and how much it can make the server store.

use cloudsync_pg_test::fixtures::NOTHING;
use cloudsync_pg_test::fixtures::refusals::{APP, TABLES, app};
use cloudsync_pg_test::fixtures::scopes::restored;
use cloudsync_pg_test::{Conn, Db, Download, OTHER_SITE, Owned, Phone, changes_in};

fn notices_for(conn: &mut Conn, site: [u8; 16]) -> usize {
    let changes = Download::of(site, "").changes(conn);
    changes.iter().filter(|change| change.table == "cloudsync_notices").count()
}

fn as_subject(db: &Db, role: &str, subject: &str) -> Conn {
    let mut conn = db.connect(role);
    conn.run(&format!(r#"SET request.jwt.claims = '{{"role": "x", "sub": "{subject}"}}'"#));
    conn
}

/// A new list whose name is taken.
fn duplicate(id: &str, site: [u8; 16], db_version: i64) -> [Owned; 2] {
    let changes =
        [Owned::text("lists", id, "name", "Home", 1), Owned::text("lists", id, "owner", "", 1)];
    changes.map(|change| Owned { site, db_version, ..change })
}

#[test]
fn another_users_site_id_reveals_no_notice_and_changes_none_of_its_state() {
    let (db, _) = Db::with(APP);
    let mut alice = Phone::on(as_subject(&db, "alice", "one"));
    let site = alice.device.download.site;
    alice.write("INSERT INTO lists VALUES ('x', 'Home', 'secret')").upload();
    let state = "SELECT t::text FROM cloudsync_private.devices t WHERE role_name = 'alice' AND subject = 'one'
                 UNION ALL SELECT t::text FROM cloudsync_private.refusals t WHERE changes LIKE '%secret%'";
    let before = db.superuser().rows(state);
    assert_eq!(before.len(), 2);

    for mut other in
        [as_subject(&db, "alice", "two"), as_subject(&db, "bob", "one"), db.connect("alice")]
    {
        assert_eq!(notices_for(&mut other, site), 0);
        // This would complete her refused insert, and raise her mark above her unsent edits.
        other.merge(&[Owned {
            site,
            db_version: 999,
            ..Owned::text("lists", "x", "name", "Mine", 3)
        }]);
        other.merge(&duplicate("y", site, 1000));
        assert_eq!(other.rows("SELECT id FROM lists"), ["home"]);
        assert_eq!(notices_for(&mut other, site), 1);
        assert!(other.changes().iter().all(|change| change.table != "cloudsync_notices"));
    }
    assert_eq!(db.superuser().rows(state), before);
    assert_eq!(alice.download().assert_in_step(TABLES).refused(), ["x|23505"]);
}

#[test]
fn an_upload_cannot_make_a_notice() {
    let (db, mut owner, mut alice) = app();
    alice.write("UPDATE notes SET body = 'typed' WHERE id = 'his'").upload();
    let mut downloaded = alice.device.download.clone().changes(&mut alice.server);
    downloaded.retain(|change| change.table == "cloudsync_notices");
    let version = owner.db_version();
    let mut bob = Phone::of(&db, "bob");
    for site in [owner.site(), bob.device.download.site] {
        bob.server.merge(&[Owned { site, ..downloaded[0].clone() }]);
    }
    assert_eq!(owner.db_version(), version);
    assert_eq!(bob.sync().refused(), NOTHING);
}

#[test]
fn a_message_holds_no_detail_and_a_hidden_row_is_not_replayed() {
    let (_, mut owner, mut alice) = app();
    owner.run(
        "ALTER POLICY read ON notes USING (owner = current_user); CREATE UNIQUE INDEX once ON notes (lower(body));
         INSERT INTO notes VALUES ('hidden', NULL, 'bob', 'SECRET')",
    );
    alice.write("INSERT INTO notes (id, owner, body) VALUES ('x', 'alice', 'secret'), ('hidden', 'alice', '')");
    alice.sync();
    assert_eq!(alice.refused(), ["hidden|42501", "x|23505"]);
    let message = alice
        .device
        .rows("SELECT DISTINCT message FROM cloudsync_refused WHERE sqlstate = '23505'");
    assert_eq!(message, ["duplicate key value violates unique constraint \"once\""]);
    assert_eq!(alice.device.rows("SELECT id FROM notes WHERE id IN ('x', 'hidden')"), NOTHING);
}

#[test]
fn a_reader_with_scopes_gets_its_notices_and_passes_over_others() {
    let (db, mut owner, mut alice) = app();
    owner.run(
        "ALTER POLICY read ON notes USING (owner = current_user); SELECT cloudsync_set_scope('notes', 'owner');
         UPDATE notes SET owner = 'alice'",
    );
    alice.download().write("UPDATE notes SET body = 'bad' WHERE id = 'hers'").upload();
    let others: Vec<_> = (0..200).flat_map(|n| duplicate(&n.to_string(), OTHER_SITE, 1)).collect();
    db.connect("bob").merge(&others);
    assert!(alice.device.download.clone().call(&mut alice.server)[0].window_rows < 10);
    assert_eq!(alice.download().assert_in_step(TABLES).refused(), ["hers|23514"]);
}

const KEPT: &str = "SELECT devices, refusals, waiting_rows FROM cloudsync_status()";

#[test]
fn a_device_has_only_so_many_refusals_and_bytes_and_they_expire() {
    let (db, mut owner) = Db::with(APP);
    let mut alice = db.connect("alice");
    let keys =
        "SELECT cloudsync_pk_decode(pk, 1), payload IS NOT NULL FROM cloudsync_refusals ORDER BY 1";
    owner.run("SELECT cloudsync_set('max_refusals_per_device', '3')");
    let three: Vec<_> =
        ["a", "b", "c"].iter().flat_map(|id| duplicate(id, OTHER_SITE, 1)).collect();
    alice.merge_fails(&[&three[..], &duplicate("d", OTHER_SITE, 1)].concat(), "54000");
    alice.merge(&three[..2]);
    owner.run("SELECT pg_sleep(1)");
    alice.merge(&three[2..]);
    let used = owner.int("SELECT refused_bytes FROM cloudsync_status()");
    owner.run(&format!("SELECT cloudsync_set('max_refused_bytes_per_device', '{used}')"));
    alice.merge(&duplicate("d", OTHER_SITE, 2));
    assert_eq!(owner.rows(keys), ["b|t", "c|t", "d|f"]);
    assert_eq!(notices_for(&mut alice, OTHER_SITE), 3);

    // Anybody's upload cleans up after a device that never comes back.
    owner.run("SELECT cloudsync_set('keep_refusals_seconds', '1'), pg_sleep(2)");
    assert_eq!(owner.rows(keys), NOTHING);
    db.connect("bob").merge(&[Owned::text("lists", "home", "name", "Mine", 3)]);
    assert_eq!(owner.rows(KEPT), ["2|0|0"]);
    assert_eq!(notices_for(&mut alice, OTHER_SITE), 0);
}

#[test]
fn a_client_that_invents_site_ids_pushes_out_only_its_own_users_devices() {
    let (db, mut owner) = Db::with(APP);
    owner.run("SELECT cloudsync_set('max_devices_per_user', '5')");
    let mut victim = as_subject(&db, "alice", "victim");
    victim.merge(&duplicate("x", OTHER_SITE, 1));
    let mut inventor = as_subject(&db, "alice", "inventor");
    let log_entries = "SELECT count(*) FROM cloudsync_private.log";
    let before = db.superuser().int(log_entries);
    for site in 1..=50 {
        inventor.merge(
            &[&duplicate("x", [site; 16], 1)[..], &duplicate("cut", [site; 16], 1)[..1]].concat(),
        );
    }
    assert_eq!(owner.rows(KEPT), ["6|6|5"]);
    assert_eq!(db.superuser().int(log_entries), before + 5);
    assert_eq!(notices_for(&mut victim, OTHER_SITE), 1);
}

#[test]
fn the_limits_on_refusals_hold_for_a_user_whatever_site_ids_it_invents() {
    let (db, mut owner) = Db::with(APP);
    owner.run("SELECT cloudsync_set('max_refused_bytes_per_device', '20000'), cloudsync_set('max_refusals_per_device', '30')");
    let mut victim = as_subject(&db, "alice", "victim");
    let mut inventor = as_subject(&db, "alice", "inventor");
    for site in 1..=50 {
        let [name, mut owner] = duplicate("x", [site; 16], 1);
        owner.value = cloudsync_wire::Value::Text(&[b'x'; 5000]).to_bytes();
        inventor.merge(&[name, owner]);
        inventor.merge(&duplicate(&"long".repeat(500), [site; 16], 2));
    }
    assert_eq!(owner.int("SELECT refusals FROM cloudsync_status()"), 30);
    assert!(owner.int("SELECT refused_bytes FROM cloudsync_status()") < 21_000);
    victim.merge(&duplicate("x", OTHER_SITE, 1));
    let kept = "SELECT payload IS NOT NULL FROM cloudsync_refusals WHERE subject = 'victim'";
    assert_eq!(owner.rows(kept), ["t"]);
}

#[test]
fn an_upload_reads_no_more_pages_for_the_refusals_that_its_device_has() {
    let (db, _) = Db::with(APP);
    let mut alice = db.connect("alice");
    let mut version = 1;
    let mut pages_of_uploads = |alice: &mut Conn| {
        let mut pages = |changes: &[Owned]| {
            let call = format!(
                "SELECT cloudsync_payload_apply('\\x{}')",
                hex::encode(alice.payload(changes))
            );
            cloudsync_pg_test::fixtures::pages_touched_at_first(alice, &call)
        };
        // The first of each warms the caches.
        [(); 2].map(|()| {
            version += 2;
            let accepted =
                Owned { db_version: version, ..Owned::text("notes", "hers", "body", "x", version) };
            [
                pages(&[accepted]),
                pages(&duplicate(&format!("refused {version}"), OTHER_SITE, version + 1)),
            ]
        })[1]
    };
    let before = pages_of_uploads(&mut alice);
    let mut many: Vec<_> =
        (0..1500).flat_map(|n| duplicate(&n.to_string(), OTHER_SITE, 1)).collect();
    many.extend((0..1500).map(|n| Owned::text("lists", &format!("waits {n}"), "name", "", 1)));
    alice.merge(&many);
    let after = pages_of_uploads(&mut alice);
    println!("pages of an accepted and a refused upload: {before:?}, and then {after:?}");
    assert!(after[0] < before[0] + 30 && after[1] < before[1] + 40, "{before:?}, {after:?}");
}

#[test]
fn what_is_kept_for_a_device_survives_a_dump() {
    let (db, _, mut alice) = app();
    alice.write("UPDATE notes SET body = 'typed' WHERE id = 'his'; INSERT INTO lists VALUES ('x', 'Work', 'alice')");
    let changes = changes_in(&alice.device.take_upload().unwrap());
    alice.server.merge(&changes[..2]);
    let copy = restored(&db);
    assert_eq!(copy.owner().rows(KEPT), ["1|1|1"]);
    alice.server = copy.connect("alice");
    alice.server.merge(&changes[2..]);
    assert_eq!(alice.download().assert_in_step(TABLES).refused(), ["his|42501"]);
    assert_eq!(alice.server.int("SELECT count(*) FROM lists"), 2);
}

#[test]
fn notices_that_are_turned_off_or_lose_their_table_stop_nobodys_download() {
    let (_, mut owner, mut alice) = app();
    alice.write("UPDATE notes SET body = 'typed' WHERE id = 'his'").upload();
    let site = alice.device.download.site;
    for (change, notices) in [
        ("SELECT cloudsync_set('notices', 'off')", 0),
        ("SELECT cloudsync_set('notices', 'on')", 1),
        ("DROP TABLE notes", 0),
    ] {
        owner.run(change);
        assert_eq!(notices_for(&mut alice.server, site), notices, "{change}");
    }
}

#[test]
fn many_refused_rows_take_few_locks_little_memory_and_policy_calls_in_proportion() {
    const ROWS: i64 = 5000;
    let (db, mut owner) = Db::with(
        "CREATE TABLE links (id text PRIMARY KEY, n int); GRANT SELECT, INSERT ON links TO alice;
         CREATE SEQUENCE calls; GRANT USAGE ON calls TO alice; ALTER TABLE links ENABLE ROW LEVEL SECURITY;
         CREATE POLICY add ON links WITH CHECK (nextval('calls') > 0 AND n % 10 = 0);
         SELECT cloudsync_init('links'), cloudsync_set('notices', 'on')",
    );
    db.superuser().run(&format!(
        "CREATE SEQUENCE bytes; GRANT SELECT ON bytes TO owner;
         CREATE FUNCTION weigh() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
             PERFORM setval('bytes', sum(total_bytes)::bigint) FROM pg_backend_memory_contexts; RETURN NEW; END $$;
         CREATE TRIGGER weigh BEFORE INSERT ON links FOR EACH ROW WHEN (NEW.n = {ROWS} - 1) EXECUTE FUNCTION weigh()"
    ));
    let link =
        |n| Owned::write("links", &format!("{n}"), "n", cloudsync_wire::Value::Integer(n), 1);
    let mut alice = db.connect("alice");
    alice.run("BEGIN").merge(&(0..ROWS).map(link).collect::<Vec<_>>());
    assert!(alice.int("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()") < 80);
    alice.run("COMMIT");
    assert_eq!(
        owner.rows("SELECT count(*), (SELECT count(*) FROM cloudsync_refusals) FROM links"),
        ["500|4500"]
    );
    assert!(owner.int("SELECT last_value FROM calls") < 4 * ROWS);
    let bytes = owner.int("SELECT last_value FROM bytes");
    assert!((1 << 20..16 << 20).contains(&bytes), "{bytes}");
    // The notices are spread over versions, so that windows can end among them.
    let mut download = Download::of(OTHER_SITE, "max_window_rows => 1500");
    assert!(download.drain(&mut alice).iter().filter(|chunk| chunk.is_final).count() > 3);
}

#[test]
fn no_synced_table_can_take_the_name_of_the_devices_reports() {
    let notices = "SELECT cloudsync_set('notices', 'on')";
    let init = "SELECT cloudsync_init('cloudsync_refused')";
    for [first, second] in [[notices, init], [init, notices]] {
        let (_, mut owner) = Db::with("CREATE TABLE cloudsync_refused (id text PRIMARY KEY)");
        owner.run(first).fails(second, "42710");
    }
}
