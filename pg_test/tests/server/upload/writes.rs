//! How an upload becomes table writes.

use cloudsync_pg_test::fixtures::{NOTHING, new_note, notes};
use cloudsync_pg_test::{Db, Download, Owned, payload_of};
use cloudsync_wire::{Value, key};

#[test]
fn a_merged_change_takes_our_next_position_and_a_losing_one_none() {
    let (_, mut owner) = notes();
    let far_ahead = new_note("a", "x", "y").map(|change| Owned {
        db_version: 2_000_000_000,
        seq: 77,
        ..change
    });
    assert_eq!((owner.merge(&far_ahead), owner.merge(&far_ahead)), (2, 2));
    assert_eq!(
        owner.rows("SELECT db_version, seq, col_name FROM cloudsync_changes"),
        ["1|0|owner", "1|1|body"]
    );
    assert_eq!(owner.db_version(), 1);
    owner.merge(&new_note("b", "x", "y"));
    assert_eq!(
        owner.rows("SELECT cloudsync_get('check_dbversion'), cloudsync_get('check_seq')"),
        ["2000000000|77"]
    );
}

#[test]
fn a_row_is_written_whole_however_its_changes_are_spread() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE notes (id text PRIMARY KEY, owner text NOT NULL, body text NOT NULL);
         SELECT cloudsync_init('notes', 'cls', 2);
         CREATE TABLE seen (event text);
         CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO seen VALUES (TG_OP || new); RETURN NULL; END $$;
         CREATE TRIGGER see AFTER INSERT OR UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION see()",
    );
    let ([a_owner, _], [b_owner, b_body]) = (new_note("a", "x", ""), new_note("b", "x", "b"));
    owner.merge(&[
        a_owner,
        b_owner,
        b_body,
        Owned { db_version: 9, ..Owned::text("notes", "a", "BODY", "edited", 3) },
    ]);
    assert_eq!(owner.rows("TABLE seen"), ["INSERT(a,x,edited)", "INSERT(b,x,b)"]);
}

#[test]
fn parents_come_before_their_children_and_cycles_work() {
    let (db, mut owner) = Db::with(
        "CREATE TABLE lists (id text PRIMARY KEY, owner text, first_item text);
         CREATE TABLE items (id text PRIMARY KEY, list text REFERENCES lists, under text REFERENCES items);
         GRANT ALL ON lists, items TO alice; ALTER TABLE items ENABLE ROW LEVEL SECURITY;
         CREATE POLICY p ON items USING (EXISTS (SELECT FROM lists WHERE id = list AND owner = current_user));
         SELECT cloudsync_init('lists'), cloudsync_init('items')",
    );
    let item = |id, list, under| {
        [Owned::text("items", id, "list", list, 1), Owned::text("items", id, "under", under, 1)]
    };
    let list = |id, first| {
        [
            Owned::text("lists", id, "owner", "alice", 3),
            Owned::text("lists", id, "first_item", first, 3),
        ]
    };
    let mut alice = db.connect("alice");
    alice.merge(
        &[item("child", "l", "parent"), item("parent", "l", "child"), list("l", "child")].concat(),
    );
    assert_eq!(owner.rows("TABLE items ORDER BY 1"), ["child|l|parent", "parent|l|child"]);
    owner.merge(&[
        Owned::sentinel("lists", "l", 2),
        Owned::sentinel("items", "parent", 2),
        Owned::sentinel("items", "child", 2),
    ]);
    assert_eq!(owner.rows("TABLE items"), NOTHING);

    let error =
        owner.merge_fails(&[list("m", "x"), item("orphan", "nowhere", "orphan")].concat(), "23503");
    assert!(error.message().contains("table \"items\", key ('orphan')"), "{error}");
    assert_eq!((error.constraint(), owner.rows("TABLE lists").len()), (Some("items_list_fkey"), 0));
}

#[test]
fn an_error_undoes_everything_and_names_table_key_and_column() {
    let (_, mut owner) = Db::with(
        "CREATE DOMAIN positive AS int CHECK (VALUE > 0);
         CREATE TABLE t (id text PRIMARY KEY, n smallint, short varchar(3), p positive, at timestamptz, label name, once text UNIQUE);
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no' USING ERRCODE = 'ZX001'; END $$;
         CREATE TRIGGER refuse AFTER INSERT ON t FOR EACH ROW WHEN (new.n = 13) EXECUTE FUNCTION refuse();
         INSERT INTO t (id, once) VALUES ('old', 'taken'); SELECT cloudsync_init('t')",
    );
    let (before, long) = (owner.changes(), [b'x'; 64]);
    for (column, value, sqlstate) in [
        ("n", Value::Integer(40_000), "22003"),
        ("n", Value::Float(2.5), "22P02"),
        ("n", Value::Integer(13), "ZX001"),
        ("short", Value::Text(b"four"), "22001"),
        ("short", Value::Text(b"a\0b"), "22021"),
        ("short", Value::Text(b"\xff"), "22021"),
        ("label", Value::Text(&long), "22001"),
        ("p", Value::Integer(0), "23514"),
        ("at", Value::Integer(1_700_000_000), "42804"),
        ("once", Value::Text(b"taken"), "23505"),
    ] {
        // Enough rows around it that it is inside a multi-row insert.
        let mut changes: Vec<_> =
            (0..150).map(|n| Owned::write("t", &format!("k{n}"), column, Value::Null, 1)).collect();
        changes[70] = Owned::write("t", "bad", column, value, 1);
        let error = owner.merge_fails(&changes, sqlstate);
        assert!(
            error.message().contains(&format!("table \"t\", key ('bad'), column \"{column}\"")),
            "{error}"
        );
        assert_eq!((owner.changes(), owner.int("SELECT count(*) FROM t")), (before.clone(), 1));
    }
}

#[test]
fn what_triggers_and_cascades_change_is_recorded_as_local() {
    let (_, mut owner) = notes();
    owner.run(
        "CREATE TABLE log (id text PRIMARY KEY, note text REFERENCES notes ON DELETE CASCADE); SELECT cloudsync_init('log');
         CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN new.body = upper(new.body); RETURN new; END $$;
         CREATE TRIGGER shout BEFORE INSERT OR UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION shout();
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO log VALUES ('of ' || new.id, new.id); UPDATE notes SET owner = 'server' WHERE id = 'b' AND id = new.id; RETURN NULL; END $$;
         CREATE TRIGGER a_note AFTER INSERT ON notes FOR EACH ROW EXECUTE FUNCTION note()",
    );
    let local = "SELECT cloudsync_pk_decode(pk, 1), col_name, col_version FROM cloudsync_changes_select(0, cloudsync_siteid())";
    owner.merge(&[new_note("a", "x", "quiet"), new_note("b", "x", "LOUD")].concat());
    assert_eq!(owner.rows(local), ["a|body|2", "of a|note|1", "of b|note|1", "b|owner|3"]);
    owner.merge(&[Owned::sentinel("notes", "a", 2)]);
    assert_eq!(owner.rows(local), ["of b|note|1", "b|owner|3", "of a|__[RIP]__|2"]);
}

#[test]
fn a_default_reaches_peers_and_loses_to_the_value_that_follows() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY, a text, b text DEFAULT 'zzz'); SELECT cloudsync_init('t')",
    );
    owner.merge(&[Owned::text("t", "k", "a", "first", 1)]);
    assert_eq!(owner.clocks(0), ["k.a:1/1", "k.b:0/1"]);
    owner.merge(&[Owned::text("t", "k", "b", "aaa", 1)]);
    assert_eq!(owner.rows("TABLE t"), ["k|first|aaa"]);
}

#[test]
fn every_spelling_of_a_key_shares_the_history_of_its_creator() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE t (id uuid, n int, v text, PRIMARY KEY (id, n)); SELECT cloudsync_init('t')",
    );
    let spelled = |id: &str, n, text, version| Owned {
        key: key::encode(&[Value::Text(id.as_bytes()), n]).unwrap(),
        ..Owned::text("t", "", "v", text, version)
    };
    let capitals = spelled("0190A1B2-C3D4-7E5F-8A9B-0C1D2E3F4A5B", Value::Integer(7), "first", 3);
    owner.merge(std::slice::from_ref(&capitals));
    owner.merge(&[spelled("0190a1b2c3d47e5f8a9b0c1d2e3f4a5b", Value::Text(b"7"), "older", 1)]);
    assert_eq!(owner.rows("SELECT v FROM t"), ["first"]);
    for write in ["UPDATE t SET v = 'local'", "DELETE FROM t"] {
        let changes = owner.run(write).changes();
        assert!(changes.len() == 1 && changes[0].key == capitals.key, "{changes:?}");
    }
}

#[test]
fn keys_that_are_equal_without_being_identical_find_one_row() {
    let (db, mut owner) = Db::with("");
    db.superuser().run("CREATE EXTENSION citext");
    owner.run("CREATE TABLE t (id citext PRIMARY KEY, v text); SELECT cloudsync_init('t'); INSERT INTO t VALUES ('abc', 'x')");
    owner.merge(&[Owned::text("t", "ABC", "v", "y", 3)]);
    assert_eq!(
        (owner.rows("TABLE t"), owner.clocks(0)),
        (vec!["abc|y".into()], vec!["abc.v:3/1".into()])
    );
    owner.run("UPDATE t SET id = 'Abc'").merge(&[Owned::sentinel("t", "abc", 4)]);
    assert_eq!(owner.rows("TABLE t"), ["Abc|y"]);
}

#[test]
fn a_row_that_has_no_history_is_updated_in_place() {
    let (_, mut owner) = notes();
    owner.run("SELECT cloudsync_disable('notes'); INSERT INTO notes VALUES ('a', 'x', 'y')");
    owner.merge(&[Owned::text("notes", "a", "body", "z", 1)]);
    assert_eq!(
        (owner.rows("TABLE notes"), owner.clocks(0)),
        (vec!["a|x|z".into()], vec!["a.body:1/1".into()])
    );
}

#[test]
fn ties_compare_values_as_the_column_stores_them() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY, n numeric, at timestamptz); SELECT cloudsync_init('t')",
    );
    let write = |n, at| {
        [Owned::write("t", "k", "n", Value::Integer(n), 1), Owned::text("t", "k", "at", at, 1)]
    };
    owner.merge(&write(7, "2024-01-02T00:00:00Z"));
    owner.merge(&write(5, "2024-01-01T00:00:00Z"));
    owner.merge(&write(7, "2024-01-02T00:00:00Z"));
    assert_eq!(
        (owner.rows("TABLE t"), owner.db_version()),
        (vec!["k|7|2024-01-02 00:00:00+00".into()], 1)
    );
}

#[test]
fn an_unknown_schema_is_refused_with_ours_in_the_detail() {
    let (_, mut owner) = notes();
    let payload = payload_of(&new_note("a", "x", "y"), 12345);
    let error = owner.apply_fails(&payload, "55000");
    assert!(
        error.message().contains("schema hash is unknown") && error.message().contains("12345")
    );
    assert!(error.detail().unwrap().contains("notes(id text key, owner text, body text)"));
    assert_eq!(owner.run("SELECT cloudsync_set('skip_schema_hash_check', '1')").apply(&payload), 2);
}

#[test]
fn version_one_zstd_the_alias_and_the_view_all_merge() {
    let setup = "CREATE TABLE t (id text PRIMARY KEY, x float8); SELECT cloudsync_init('t');";
    let ((_, mut source), (_, mut peer)) = (Db::with(setup), Db::with(setup));
    source.run("INSERT INTO t VALUES ('zstd', 1.5)");
    Download::new("compression => 'zstd'").copy(&mut source, &mut peer);

    let big_endian = f64::from_bits(2.5f64.to_bits().swap_bytes());
    let mut old =
        hex::decode("434c535901000800000000000009000000010000000000000000000000000000").unwrap();
    Owned::write("t", "old", "x", Value::Float(big_endian), 1).borrow().encode(&mut old);
    assert_eq!(peer.int(&format!("cloudsync_payload_decode('\\x{}')", hex::encode(old))), 1);

    let insert = "INSERT INTO cloudsync_changes VALUES ('t', cloudsync_pk_encode('view'), 'x', cloudsync_encode_value(3.5), 1, 1, cloudsync_uuid_blob(cloudsync_uuid()::text), 1, 0)";
    assert_eq!(peer.client.execute(insert, &[]).unwrap(), 1);
    assert_eq!(peer.rows("TABLE t ORDER BY x"), ["zstd|1.5", "old|2.5", "view|3.5"]);
    peer.fails(&insert.replace("'t'", "NULL"), "22023");
    peer.fails(&insert.replace("'t'", "'absent'"), "42P01");
    peer.run(
        &insert
            .replace("'x', cloudsync_encode_value(3.5), 1", "NULL, NULL, 2")
            .replace("1, 0)", "2, 0)"),
    );
    assert_eq!(peer.int("SELECT count(*) FROM t"), 2);
}

#[test]
fn a_time_out_undoes_the_whole_apply() {
    let (_, mut owner) = notes();
    owner.run(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(600); RETURN new; END $$;
         CREATE TRIGGER stall BEFORE INSERT ON notes FOR EACH ROW WHEN (new.id = 'k99') EXECUTE FUNCTION stall()",
    );
    let payload = owner
        .payload(&(0..100).flat_map(|n| new_note(&format!("k{n}"), "x", "y")).collect::<Vec<_>>());
    owner.run("SET statement_timeout = 300").apply_fails(&payload, "57014");
    assert_eq!((owner.run("RESET ALL").rows("TABLE notes").len(), owner.clocks(0).len()), (0, 0));
}

#[test]
fn a_unique_value_is_freed_before_it_is_taken() {
    let setup = "CREATE TABLE t (id text PRIMARY KEY, name text, email text UNIQUE); SELECT cloudsync_init('t')";
    let ((_, mut source), (_, mut peer), mut download) =
        (Db::with(setup), Db::with(setup), Download::new(""));
    for edits in [
        "INSERT INTO t VALUES ('a', '', 'a@'), ('b', '', 'b@'), ('c', '', 'c@')",
        "UPDATE t SET name = 'first' WHERE id = 'a'; DELETE FROM t WHERE id = 'b'; UPDATE t SET email = 'b@' WHERE id = 'a'",
        "UPDATE t SET email = 'new@' WHERE id = 'a'; UPDATE t SET email = 'b@' WHERE id = 'c'; UPDATE t SET name = 'last' WHERE id = 'a'",
    ] {
        download.copy(source.run(edits), &mut peer);
        assert_eq!(peer.rows("TABLE t ORDER BY 1"), source.rows("TABLE t ORDER BY 1"));
    }
}

#[test]
fn known_rows_among_many_new_ones_merge_as_they_should() {
    let (_, mut owner) = notes();
    owner.run("INSERT INTO notes VALUES ('k100', 'z', 'a'), ('k200', 'z', 'a'); DELETE FROM notes WHERE id = 'k200'");
    for last in [150, 300] {
        owner.merge(
            &(last - 150..last)
                .flat_map(|n| new_note(&format!("k{n}"), "m", "m"))
                .collect::<Vec<_>>(),
        );
    }
    assert_eq!(owner.rows("SELECT * FROM notes WHERE id IN ('k100', 'k200')"), ["k100|z|m"]);
    assert_eq!(owner.int("SELECT count(*) FROM notes"), 299);
}

#[test]
fn a_foreign_key_that_is_not_enforced_refuses_no_value() {
    if !cloudsync_pg_test::fixtures::is_at_least(18) {
        return cloudsync_pg_test::fixtures::skip("NOT ENFORCED needs PostgreSQL 18");
    }
    let tables = "CREATE TABLE p (id varchar(3) PRIMARY KEY); CREATE TABLE c (id text PRIMARY KEY, p text REFERENCES p NOT ENFORCED);
                  SELECT cloudsync_init('p'), cloudsync_init('c')";
    let (_, mut source) = Db::with(tables);
    source.run("INSERT INTO p VALUES ('x'); INSERT INTO c VALUES ('c', 'too long')");
    cloudsync_pg_test::fixtures::assert_downloads_whole(&mut source, tables, "TABLE c");
}
