//! Block columns on devices. The pinned one has no blocks, so where a test needs a device that has
//! them, it writes that device's blocks and their clocks by hand.

use cloudsync_pg_test::fixtures::NOTHING;
use cloudsync_pg_test::{Conn, Db, Device, Download, Owned, Phone};

const DOCS: &str = "
    CREATE TABLE docs (id text PRIMARY KEY, title text, body text CHECK (body NOT LIKE '%discarded%' OR title = 'any'));
    GRANT ALL ON docs TO alice;
    SELECT cloudsync_init('docs'), cloudsync_set('notices', 'on');";
const CUT: &str = "SELECT cloudsync_set_column('docs', 'body', 'algo', 'block');";
const DOC: &str = "INSERT INTO docs VALUES ('d', 'title', E'one\\ntwo');";

fn block(position: &str, text: &str, version: i64) -> Owned {
    Owned::text("docs", "d", &format!("body\x1f{position}"), text, version)
}

fn body(server: &mut Conn) -> String {
    server.one("SELECT body FROM docs WHERE id = 'd'")
}

/// The text that a reader with blocks would join.
fn joined_blocks(server: &mut Conn) -> String {
    server.one(
        "SELECT string_agg(convert_from(substr(col_value, 3), 'UTF8'), E'\\n' ORDER BY col_name COLLATE \"C\")
         FROM cloudsync_changes WHERE col_name LIKE 'body_%' AND col_version % 2 = 1 AND pk = cloudsync_pk_encode('d')",
    )
}

/// One whose script has been made to believe that it has blocks.
fn phone_with_blocks(db: &Db) -> Phone {
    let mut server = db.connect("alice");
    let script: String = server.one("SELECT cloudsync_device_setup()");
    let device = Device::new(&script.replace("cloudsync_text_materialize", "cloudsync_uuid"));
    let mut phone = Phone { server, device };
    phone.upload();
    phone
}

#[test]
fn a_device_without_blocks_gets_the_whole_text_and_its_writes_count_as_updates() {
    for is_cut_later in [false, true] {
        let (db, mut owner) =
            Db::with(&format!("{DOCS} {DOC} {}", if is_cut_later { "" } else { CUT }));
        let mut phone = Phone::known_to(&db, "alice");
        phone
            .assert_in_step(&["docs"])
            .write("UPDATE docs SET body = body || char(10) || 'offline'");
        owner.run(CUT);
        phone.sync().assert_in_step(&["docs"]);
        assert_eq!([body(&mut owner), joined_blocks(&mut owner)], ["one\ntwo\noffline"; 2]);

        // Each of these would lose a tie to the text before it.
        owner.run("UPDATE docs SET body = replace(body, 'two', 'server')");
        phone.sync().assert_in_step(&["docs"]);
        owner.merge(&[block("Zz", "a peer's", 1)]);
        phone.sync().assert_in_step(&["docs"]);
        assert_eq!(body(&mut owner), "a peer's\none\nserver\noffline");

        phone.write("INSERT INTO docs VALUES ('new', NULL, 'z' || char(10) || 'y')").upload();
        phone.write("UPDATE docs SET body = 'a' WHERE id = 'new'; UPDATE docs SET body = 'A' WHERE id = 'd'").sync();
        assert_eq!(owner.rows("SELECT body FROM docs ORDER BY id"), ["A", "a"]);
        assert_eq!(joined_blocks(&mut owner), "A");
        owner.run("UPDATE docs SET body = NULL WHERE id = 'new'; INSERT INTO docs VALUES ('server', NULL, E'x\\ny')");
        phone.sync().assert_in_step(&["docs"]);
        Phone::known_to(&db, "alice").assert_in_step(&["docs"]);
        assert_eq!(phone.refused(), NOTHING);
    }
}

#[test]
fn only_a_device_that_has_cut_a_column_is_sent_its_blocks() {
    let (db, mut owner) = Db::with(&format!("{DOCS} {DOC}"));
    let mut earlier = phone_with_blocks(&db);
    let mut by_hand = Download::new("");
    earlier
        .server
        .merge(&[Owned { site: by_hand.site, ..Owned::text("docs", "d", "title", "edited", 3) }]);
    owner.run(CUT);
    let mut later = phone_with_blocks(&db);
    let mut gets_blocks = |download: &mut Download| {
        let names: Vec<_> =
            download.changes(&mut earlier.server).into_iter().map(|it| it.column).collect();
        names.contains(&"body\x1fa1".into())
    };
    assert!(!gets_blocks(&mut earlier.device.download));
    assert!(!gets_blocks(&mut by_hand));
    assert!(gets_blocks(&mut later.device.download));

    // An app that has made the call itself shows so by its first block, and is sent the others.
    later.server.merge(&[Owned { site: by_hand.site, db_version: 2, ..block("a2", "three", 1) }]);
    assert!(by_hand.changes(&mut later.server).iter().any(|it| it.column == "body\x1fa1"));
}

#[test]
fn a_migration_turns_blocks_on_only_where_the_device_holds_no_uncut_text() {
    for (rows, has_blocks) in [("", true), (DOC, false)] {
        let (db, mut owner) = Db::with(&format!("{DOCS} {rows}"));
        let mut phone = phone_with_blocks(&db);
        phone.download();
        owner.run(CUT);
        let script = phone.migration().replace("cloudsync_text_materialize", "cloudsync_uuid");
        phone.write(&script).upload();
        let is_on = "SELECT count(*) FROM cloudsync_table_settings WHERE value = 'block'";
        assert_eq!(phone.device.rows(is_on), [u8::from(has_blocks).to_string()]);
        owner.run("INSERT INTO docs VALUES ('e', NULL, 'text')");
        let changes = phone.device.download.changes(&mut phone.server);
        assert_eq!(changes.iter().any(|it| it.column.contains('\x1f')), has_blocks);
    }
}

#[test]
fn a_refused_inserts_lines_do_not_come_back() {
    let (db, mut owner) = Db::with(&format!("{DOCS} {CUT}"));
    let mut alice = db.connect("alice");
    let title = Owned::text("docs", "d", "title", "title", 1);
    let numbered = |db_version, changes: &[Owned]| -> Vec<_> {
        (0..).zip(changes).map(|(seq, it)| Owned { db_version, seq, ..it.clone() }).collect()
    };
    alice.merge(&numbered(1, &[title, block("a0", "a", 1), block("a1", "discarded", 1)]));
    assert_eq!(owner.rows("TABLE docs"), NOTHING);
    alice.merge(&numbered(
        2,
        &[Owned::text("docs", "d", "title", "any", 1), block("a0", "fine", 1)],
    ));
    assert_eq!(body(&mut owner), "fine");
}

#[test]
fn a_refused_line_leaves_the_text_of_a_row_that_has_another_edit() {
    let (db, _) = Db::with(&format!("{DOCS} {CUT} {DOC}"));
    let mut phone = phone_with_blocks(&db);
    let site = phone.device.download.site;
    phone.device.download.drain(&mut phone.server);
    // The first two lines are the server's, the third is uploaded, and the fourth is typed after that.
    phone.write(
        "SELECT cloudsync_disable('docs');
         INSERT INTO docs VALUES ('d', 'title', replace('one/two/discarded/later', '/', char(10)));
         SELECT cloudsync_enable('docs');
         CREATE TEMP TABLE lines (at, text, db_version, site_id);
         INSERT INTO lines VALUES ('a0', 'one', 5, 1), ('a1', 'two', 5, 1), ('a2', 'discarded', 6, 0), ('a3', 'later', 7, 0);
         INSERT INTO docs_cloudsync SELECT cloudsync_pk_encode('d'), 'body' || char(31) || at, 1, db_version, site_id, 0 FROM lines;
         INSERT INTO docs_cloudsync_blocks SELECT cloudsync_pk_encode('d'), 'body' || char(31) || at, text FROM lines",
    );
    phone.server.merge(&[Owned { site, db_version: 6, ..block("a2", "discarded", 1) }]);
    let mut changes = phone.device.download.changes(&mut phone.server);
    changes.retain(|change| change.table == "cloudsync_notices");
    phone.device.apply(&phone.server.payload(&changes));
    assert_eq!(phone.refused(), ["d|23514"]);
    assert_eq!(phone.device.rows("SELECT body FROM docs"), ["one\ntwo\nlater"]);
    assert_eq!(
        phone.device.rows("SELECT col_value FROM docs_cloudsync_blocks"),
        ["one", "two", "later"]
    );
}

#[test]
fn the_whole_text_of_a_second_init_loses_no_concurrent_line() {
    let (db, mut owner) = Db::with(&format!("{DOCS} {CUT} {DOC}"));
    let mut alice = db.connect("alice");
    let whole = [Owned::text("docs", "d", "body", "one\ntwo", 1)];
    alice.merge(&whole);
    owner.merge(&[Owned { site: [7; 16], ..block("a0V", "concurrent", 1) }]);
    alice.merge(&whole);
    assert_eq!([body(&mut owner), joined_blocks(&mut owner)], ["one\nconcurrent\ntwo"; 2]);
    assert!(owner.changes().iter().all(|change| change.column != "body"));
}

#[test]
fn a_device_without_blocks_keeps_the_text_of_a_row_that_it_inserts_again() {
    let (db, mut owner) = Db::with(&format!("{DOCS} {CUT} {DOC}"));
    let mut phone = Phone::known_to(&db, "alice");
    phone.write("DELETE FROM docs; INSERT INTO docs VALUES ('d', 'again', 'new text')").sync();
    assert_eq!([body(&mut owner), joined_blocks(&mut owner)], ["new text"; 2]);
    phone.assert_in_step(&["docs"]);
}

#[test]
fn the_first_edit_of_a_defaulted_text_survives_its_being_cut() {
    let (db, mut owner) = Db::with(&format!(
        "{DOCS} ALTER TABLE docs ALTER body SET DEFAULT 'x'; SELECT cloudsync_set('notices', 'off')"
    ));
    owner.merge(&[Owned { site: [7; 16], ..Owned::text("docs", "d", "title", "title", 1) }]);
    owner.run(CUT);
    db.connect("alice").merge(&[Owned::text("docs", "d", "body", "edited", 1)]);
    assert_eq!([body(&mut owner), joined_blocks(&mut owner)], ["edited"; 2]);
}

#[test]
fn text_written_outside_a_filter_reaches_no_device_without_blocks() {
    let filter = "SELECT cloudsync_set_filter('docs', $$ title = 'title' $$);";
    for before in ["", "UPDATE docs SET body = 'two';", "UPDATE docs SET body = NULL;"] {
        let (db, mut owner) = Db::with(&format!("{DOCS} {CUT} {filter} {DOC} {before}"));
        owner.run("UPDATE docs SET title = 'hidden', body = 'draft'");
        let mut phone = Phone::known_to(&db, "alice");
        assert_eq!(phone.device.rows("SELECT id FROM docs WHERE body = 'draft'"), NOTHING);
        owner.run("UPDATE docs SET title = 'title'");
        phone.sync().assert_in_step(&["docs"]);
    }
}
