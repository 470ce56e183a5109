//! Cutting an upload into chunks or fragments loses nothing, and a replay can pause anywhere.

use cloudsync_pg_test::fixtures::NOTHING;
use cloudsync_pg_test::fixtures::refusals::{APP, TABLES, app};
use cloudsync_pg_test::{Db, Download, Owned, Phone, changes_in, payload_of};
use cloudsync_wire::fragment::Splitter;
use cloudsync_wire::payload::{Compression, FRAGMENTS_VERSION, PayloadWriter};

/// No row may be seen in part: a default would be wrong, and a comment cannot be updated.
const STRICT: &str = "
    CREATE TABLE tasks (id text PRIMARY KEY, title text NOT NULL, state text, low int, high int, CHECK (low < high));
    CREATE TABLE comments (id text PRIMARY KEY, task text NOT NULL REFERENCES tasks, who text, body text);
    CREATE TABLE likes (id text PRIMARY KEY, comment text REFERENCES comments);
    GRANT SELECT, INSERT, UPDATE, DELETE ON tasks, comments, likes TO alice;
    ALTER TABLE comments ENABLE ROW LEVEL SECURITY;
    CREATE POLICY read ON comments FOR SELECT USING (true);
    CREATE POLICY add ON comments FOR INSERT WITH CHECK (who = current_user AND task IN (SELECT id FROM tasks));
    SELECT cloudsync_init(name, 'cls', 2) FROM unnest('{tasks, comments, likes}'::text[]) name;
    SELECT cloudsync_set('notices', 'on');";

/// `#` makes the keys of one round.
const OFFLINE: &str = "
    INSERT INTO tasks VALUES ('new#', 'Draft', 'open', 1, 2);
    INSERT INTO comments VALUES ('c#', 'new#', 'alice', 'Hello'), ('forged#', 'new#', 'bob', 'Hi');
    INSERT INTO likes VALUES ('l#', 'c#');
    UPDATE tasks SET low = 10, high = 20 WHERE id = 'old#';
    UPDATE tasks SET title = 'Final' WHERE id = 'new#';";

#[test]
fn an_upload_that_is_cut_at_any_change_ends_as_a_whole_one_does() {
    const CHANGES: usize = 13;
    let (db, mut owner) = Db::with(STRICT);
    let mut alice = Phone::of(&db, "alice");
    let single_cuts = (0..CHANGES).map(|cut| vec![cut]);
    for (round, cuts) in single_cuts.chain([(1..CHANGES).collect()]).enumerate() {
        owner.run(&format!("INSERT INTO tasks VALUES ('old{round}', 'Old', 'open', 1, 2)"));
        alice
            .download()
            .write("DELETE FROM cloudsync_refused")
            .write(&OFFLINE.replace('#', &round.to_string()));
        let changes = changes_in(&alice.device.take_upload().unwrap());
        assert_eq!(changes.len(), CHANGES);
        let mut start = 0;
        for end in cuts.iter().copied().chain([CHANGES]) {
            // A response can be lost, and the chunk comes again.
            alice.server.merge(&changes[start..end]);
            alice.server.merge(&changes[start..end]);
            start = end;
        }
        alice.download().assert_in_step(&["tasks", "comments", "likes"]);
        assert_eq!(alice.refused(), [format!("forged{round}|42501")], "cut at {cuts:?}");
        let stored = owner.rows(&format!(
            "SELECT concat_ws(' ', new.title, new.state, old.low, old.high, body)
             FROM tasks new, tasks old, comments JOIN likes ON comment = comments.id
             WHERE new.id = task AND old.id = 'old{round}' AND task = 'new{round}'"
        ));
        assert_eq!(stored, ["Final open 10 20 Hello"], "cut at {cuts:?}");
    }
    assert_eq!(owner.int("SELECT waiting_rows FROM cloudsync_status()"), 0);
}

#[test]
fn a_new_row_waits_for_a_value_that_comes_as_fragments() {
    let (db, mut owner) = Db::with(STRICT);
    owner.run("INSERT INTO tasks VALUES ('t', 'Task')");
    let mut alice = db.connect("alice");
    let hash = owner.schema_hash();
    alice.merge(&[
        Owned::text("comments", "c", "task", "t", 1),
        Owned::text("comments", "c", "who", "alice", 1),
    ]);
    assert_eq!(owner.rows("SELECT id FROM comments"), NOTHING);
    assert_eq!(owner.rows("SELECT waiting_rows, refusals FROM cloudsync_status()"), ["1|0"]);

    let body = Owned { seq: 2, ..Owned::text("comments", "c", "body", &"x".repeat(700_000), 1) };
    let splitter = Splitter::new(body.borrow(), 256 << 10).unwrap();
    for index in 0..splitter.count() {
        let mut writer = PayloadWriter::default();
        splitter.with_fragment(index, |fragment| writer.push(fragment)).unwrap();
        alice.apply(writer.finish(FRAGMENTS_VERSION, hash, Compression::Lz4).unwrap());
    }
    assert_eq!(owner.rows("SELECT who, length(body) FROM comments"), ["alice|700000"]);
}

#[test]
fn a_row_does_not_wait_for_a_column_that_its_devices_schema_lacks() {
    let (_, mut owner, mut alice) = app();
    owner.run("ALTER TABLE lists ADD colour text DEFAULT 'red'");
    alice.write("INSERT INTO lists VALUES ('x', 'Work', 'alice')").upload();
    assert_eq!(owner.rows("SELECT colour FROM lists WHERE id = 'x'"), ["red"]);
}

#[test]
fn a_row_whose_rest_never_comes_is_refused_in_the_end() {
    let (_, mut owner, mut alice) = app();
    alice.write("INSERT INTO lists VALUES ('x', 'Work', 'alice')");
    let changes = changes_in(&alice.device.take_upload().unwrap());
    alice.server.merge(&changes[..1]);
    assert_eq!(alice.download().refused(), NOTHING);
    owner.run("SELECT cloudsync_set('wait_for_rows_seconds', '1'), pg_sleep(2)");
    alice.write("UPDATE lists SET owner = 'alice' WHERE id = 'home'").sync();
    assert_eq!(alice.assert_in_step(TABLES).refused(), ["x|23502"]);
}

#[test]
fn a_replay_obeys_every_limit_and_its_cursor_never_falls() {
    let (db, mut owner) = Db::with(
        "CREATE TABLE docs (id text PRIMARY KEY, title text CHECK (title <> 'bad'), large text, lines text);
         SELECT cloudsync_init('docs'), cloudsync_set_column('docs', 'lines', 'algo', 'block'),
             cloudsync_set('notices', 'on'), cloudsync_set('payload_max_chunk_size', '1');
         INSERT INTO docs VALUES ('d', 'Title', repeat('x', 600000), repeat(E'line\\n', 299))",
    );
    let checkpoint = owner.db_version();
    let hash = owner.schema_hash();
    owner.apply(&payload_of(&[Owned::text("docs", "d", "title", "bad", 3)], hash));
    let mut conn = db.owner();
    let download = |limits: &str| Download {
        checkpoint,
        ..Download::of(cloudsync_pg_test::OTHER_SITE, limits)
    };
    let whole = download("").changes(&mut conn);
    // The notice, the title, three fragments and the blocks.
    assert_eq!(whole.len(), 1 + 1 + 3 + 300);
    assert!(whole.iter().all(|change| (change.db_version, change.seq) == (checkpoint + 1, 0)));

    for (limits, most_rows) in
        [("max_window_rows => 1", 1), ("max_window_rows => 7", 7), ("max_chunks => 1", 303)]
    {
        let mut download = download(limits);
        let mut received = Vec::new();
        let mut cursor = (0, 0, 0);
        while download.checkpoint == checkpoint {
            let earlier = download.paused_at.as_ref().map_or(0, |chunk| chunk.window_rows);
            for chunk in download.call(&mut conn) {
                assert!(chunk.is_final || chunk.next > cursor, "{limits}");
                assert!(chunk.window_rows - earlier <= most_rows, "{limits}");
                cursor = chunk.next;
                received.extend(changes_in(&chunk.payload));
            }
        }
        assert!(received == whole, "{limits}");
    }

    let site = hex::encode(cloudsync_pg_test::OTHER_SITE);
    let blob = format!(
        "SELECT cloudsync_payload_blob_checked({checkpoint}, 999999, '\\x{site}', true, 0)"
    );
    assert_eq!(changes_in(&conn.one::<Vec<u8>>(&blob)).len(), 303);
    owner.run("SELECT cloudsync_set('window_rows_ceiling', '100')").fails(&blob, "53400");
}

#[test]
fn a_copy_takes_back_its_refused_value_once_the_other_copy_has_corrected_it() {
    let (db, _) = Db::with(APP);
    let (mut first, mut second) = (Phone::of(&db, "alice"), Phone::of(&db, "alice"));
    second.restore(&first.device.back_up());
    first.write("INSERT INTO lists VALUES ('x', 'Far too long', 'alice')").upload();
    second.write("UPDATE lists SET owner = owner; INSERT INTO lists VALUES ('y', 'B', 'alice'); INSERT INTO lists VALUES ('x', 'A', 'alice')");
    for change in cloudsync_pg_test::changes_in(&second.device.take_upload().unwrap()) {
        second.server.merge(&[change]);
    }
    for phone in [&mut first, &mut second] {
        phone.download().assert_holds(&["lists"]);
    }
}
