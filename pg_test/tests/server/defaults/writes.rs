//! What plain SQL accepts from a role, its device can write too.

use cloudsync_pg_test::Phone;
use cloudsync_pg_test::fixtures::plain_app::{app, assert_all_have};

const ROWS: &str = "SELECT id, v FROM t ORDER BY id";
const TABLE: &str = "CREATE TABLE t (id text PRIMARY KEY, v text)";

#[test]
fn a_column_that_is_left_out_takes_its_default_and_an_explicit_null_stays() {
    let (_, _, mut alice, mut bob) = app(
        "CREATE TABLE t (id text PRIMARY KEY, v text DEFAULT current_user, w text);
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (true) WITH CHECK (v IS NOT NULL OR id <> 'left out')",
    );
    alice.write("INSERT INTO t (id) VALUES ('left out'), ('then cleared'); INSERT INTO t (id, v) VALUES ('null', NULL)");
    alice.write("BEGIN; INSERT INTO t (id) VALUES ('then set'); UPDATE t SET v = 'set' WHERE id = 'then set'; COMMIT");
    assert_eq!(
        alice.device.rows(ROWS),
        ["left out|NULL", "null|NULL", "then cleared|NULL", "then set|set"]
    );
    alice.run_loop().write("UPDATE t SET v = NULL WHERE id = 'then cleared'");
    assert_all_have(
        [&mut alice, &mut bob],
        ROWS,
        &["left out|alice", "null|NULL", "then cleared|NULL", "then set|set"],
    );
    bob.write("REPLACE INTO t (id, w) VALUES ('then set', 'again')");
    assert_all_have(
        [&mut bob, &mut alice],
        "SELECT v, w FROM t WHERE id = 'then set'",
        &["bob|again"],
    );
}

/// With and without policies, which hide a row in much the same way as a trigger skips it.
const POLICIES: [&str; 2] =
    ["", "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (true)"];

fn with_trigger(event: &str, body: &str, more: &str) -> String {
    format!(
        "{TABLE}; ALTER TABLE t ADD gone boolean; INSERT INTO t VALUES ('a', 'first'); {more};
         CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;
         CREATE TRIGGER f BEFORE {event} ON t FOR EACH ROW EXECUTE FUNCTION f()"
    )
}

const SOFT_DELETE: &str = "UPDATE t SET gone = true WHERE id = OLD.id; RETURN NULL";

#[test]
fn a_soft_delete_comes_back_and_beats_no_other_devices_edit() {
    for policies in POLICIES {
        let (_, _, mut alice, mut bob) = app(&with_trigger("DELETE", SOFT_DELETE, policies));
        bob.write("UPDATE t SET v = 'edited'");
        alice.write("DELETE FROM t");
        assert_all_have([&mut alice, &mut bob], "SELECT id, v FROM t WHERE gone", &["a|edited"]);
    }
}

#[test]
fn a_delete_that_a_policy_forbids_is_refused_although_a_trigger_could_skip_it() {
    let policies =
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t FOR SELECT USING (true)";
    let (_, mut owner, mut alice, _) = app(&with_trigger("DELETE", SOFT_DELETE, policies));
    assert_eq!(alice.write("DELETE FROM t").run_loop().assert_holds(&["t"]).refused(), ["a|42501"]);
    assert_eq!(owner.rows("TABLE t"), ["a|first|NULL"]);
}

#[test]
fn a_write_that_a_trigger_skips_leaves_the_device_with_what_the_table_has() {
    let skip =
        "IF NEW.v = 'skip' THEN INSERT INTO audit VALUES (NEW.id); RETURN NULL; END IF; RETURN NEW";
    for policies in POLICIES {
        let more = format!("CREATE TABLE audit (id text); {policies}");
        let (_, mut owner, mut alice, mut bob) =
            app(&with_trigger("INSERT OR UPDATE", skip, &more));
        alice.write("UPDATE t SET v = 'skip'; INSERT INTO t (id, v) SELECT value, iif(value = 7, 'skip', 'v') FROM json_each('[6, 7, 8]')");
        assert_all_have([&mut alice, &mut bob], ROWS, &["6|v", "8|v", "a|first"]);
        assert_eq!(owner.rows("TABLE audit ORDER BY id"), ["7", "a"]);
    }
}

#[test]
fn a_redundant_update_is_no_refusal() {
    let suppress = "CREATE TRIGGER z BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()";
    for policies in POLICIES {
        let (_, _, mut alice, mut bob) =
            app(&format!("{TABLE}; INSERT INTO t VALUES ('a', 'first'); {suppress}; {policies}"));
        alice.write("UPDATE t SET v = 'other'; UPDATE t SET v = 'first'");
        assert_all_have([&mut alice, &mut bob], ROWS, &["a|first"]);
    }
}

#[test]
fn a_row_is_replaced_by_a_role_that_could_delete_and_insert_it() {
    let no_update_policy = "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY s ON t FOR SELECT USING (true);
        CREATE POLICY i ON t FOR INSERT WITH CHECK (true); CREATE POLICY d ON t FOR DELETE USING (true)";
    for (obstacle, children_left) in [
        (no_update_policy, 0),
        ("REVOKE UPDATE ON t FROM alice", 0),
        ("REVOKE UPDATE ON t FROM alice; GRANT UPDATE (v) ON t TO alice", 1),
        ("ALTER TABLE t ALTER n SET NOT NULL, ALTER n ADD GENERATED ALWAYS AS IDENTITY", 1),
    ] {
        for write in [
            "REPLACE INTO t VALUES ('a', 'again', 7)",
            "DELETE FROM t; INSERT INTO t VALUES ('a', 'again', 7)",
        ] {
            let (_, mut owner, mut alice, mut bob) = app(&format!(
                "{TABLE}; ALTER TABLE t ADD n int; INSERT INTO t VALUES ('a', 'first', 7); {obstacle};
                 CREATE TABLE child (id text REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES ('a')"
            ));
            assert_all_have([alice.write(write), &mut bob], "SELECT * FROM t", &["a|again|7"]);
            assert_eq!(owner.int("SELECT count(*) FROM child"), children_left, "{obstacle}");
        }
    }
}

#[test]
fn an_update_is_never_taken_for_a_delete_and_an_insert() {
    let (_, _, mut alice, _) = app(&format!(
        "{TABLE}; INSERT INTO t VALUES ('a', 'first'); REVOKE UPDATE ON t FROM alice"
    ));
    assert_eq!(
        alice.write("UPDATE t SET v = 'edited'").run_loop().assert_holds(&["t"]).refused(),
        ["a|42501"]
    );
}

#[test]
fn an_insert_over_a_delete_that_its_device_has_not_received_takes_effect() {
    for edit in ["SELECT 1", "UPDATE t SET v = 'new'"] {
        let (_, mut owner, mut alice, mut bob) = app(TABLE);
        owner.run("INSERT INTO t VALUES ('a', 'old')").run("DELETE FROM t");
        bob.run_loop();
        let first = if edit == "SELECT 1" { "new" } else { "draft" };
        alice.write(&format!("INSERT INTO t VALUES ('a', '{first}')")).write(edit);
        assert_all_have([&mut alice, &mut bob], ROWS, &["a|new"]);
    }
}

#[test]
fn what_the_device_writes_before_it_hears_of_the_new_life_survives() {
    for (write, expected) in [
        ("UPDATE t SET v = 'edited'", &["a|edited"][..]),
        ("DELETE FROM t", &[]),
        ("REPLACE INTO t VALUES ('a', 'again')", &["a|again"]),
    ] {
        for misses_the_download in [false, true] {
            let (_, mut owner, mut alice, mut bob) = app(TABLE);
            owner.run("INSERT INTO t VALUES ('a', 'old')").run("DELETE FROM t");
            alice.write("INSERT INTO t VALUES ('a', 'new')");
            alice.device.serve_request(&mut alice.server);
            if misses_the_download {
                alice.device.lose_response();
            }
            alice.write(write).run_loop();
            assert_all_have([&mut alice, &mut bob], ROWS, expected);
        }
    }
}

#[test]
fn neither_a_repeated_insert_nor_an_update_brings_a_deleted_row_back() {
    let (_, mut owner, mut alice, mut bob) = app(TABLE);
    let insert = alice.write("INSERT INTO t VALUES ('a', 'first')").device.take_upload().unwrap();
    assert_all_have([&mut alice, &mut bob], ROWS, &["a|first"]);
    owner.run("DELETE FROM t");
    alice.server.apply(&insert);
    assert_all_have(
        [alice.write("UPDATE t SET v = 'hers'"), bob.write("UPDATE t SET v = 'his'")],
        ROWS,
        &[],
    );
}

#[test]
fn a_swap_of_unique_values_names_its_remedy_and_that_works() {
    let swap = "UPDATE t SET v = iif(v = 'x', 'y', 'x')";
    let (_, mut owner, mut alice, mut bob) = app(&format!(
        "{TABLE}; ALTER TABLE t ADD CONSTRAINT u UNIQUE (v); INSERT INTO t VALUES ('a', 'x'), ('b', 'y')"
    ));
    let reports = alice.write(swap).run_loop().device.rows(
        "SELECT sqlstate, message LIKE '%DEFERRABLE%' FROM cloudsync_refused WHERE col = 'v'",
    );
    assert_eq!(reports, ["23505|1"; 2]);
    owner.run("ALTER TABLE t DROP CONSTRAINT u, ADD UNIQUE (v) DEFERRABLE");
    assert_all_have(
        [alice.write("DELETE FROM cloudsync_refused").write(swap), &mut bob],
        ROWS,
        &["a|y", "b|x"],
    );
}

#[test]
fn edits_go_on_after_the_server_has_deleted_the_row_that_was_edited_last() {
    let (_, mut owner, mut alice, mut bob) = app(TABLE);
    alice.write("INSERT INTO t VALUES ('a', '')");
    for _ in 0..5 {
        alice.write("UPDATE t SET v = v || 'x'");
    }
    alice.run_loop().run_loop();
    owner.run("DELETE FROM t");
    alice.run_loop().write("INSERT INTO t VALUES ('b', 'next')");
    assert_all_have([&mut alice, &mut bob], ROWS, &["b|next"]);
}

#[test]
fn a_new_life_keeps_no_value_of_the_old_one_on_other_devices() {
    for (default, expected) in
        [("current_user", "a|alice"), ("nullif(current_user, 'alice')", "a|NULL")]
    {
        let table = format!(
            "CREATE TABLE t (id text PRIMARY KEY, v text DEFAULT {default}); INSERT INTO t VALUES ('a', 'zoe')"
        );
        for is_delete_synced in [false, true] {
            let (_, _, mut alice, mut bob) = app(&table);
            alice.write("DELETE FROM t");
            if is_delete_synced {
                alice.run_loop();
            }
            alice.write("INSERT INTO t (id) VALUES ('a')");
            assert_all_have([&mut alice, &mut bob], ROWS, &[expected]);
        }
    }
}

#[test]
fn nor_in_a_column_that_its_writer_does_not_have() {
    for (default, expected) in [("'default'", "default"), ("NULL", "NULL")] {
        let (db, mut owner, mut alice, _) =
            app(&format!("{TABLE}; INSERT INTO t VALUES ('a', 'first')"));
        owner
            .run(&format!("ALTER TABLE t ADD w text DEFAULT {default}"))
            .run("UPDATE t SET w = 'zoe'");
        let mut bob = Phone::of_example(db.connect("bob"));
        alice.run_loop().write("DELETE FROM t").run_loop();
        alice.write("INSERT INTO t VALUES ('a', 'again')").run_loop();
        assert_eq!(owner.rows("SELECT w FROM t"), [expected]);
        bob.run_loop().assert_holds(&["t"]);
    }
}

#[test]
fn an_upsert_keeps_the_value_of_a_column_that_it_has_left_out() {
    let (_, _, mut alice, mut bob) = app(
        "CREATE TABLE t (id text PRIMARY KEY, v text DEFAULT current_user, w text); INSERT INTO t VALUES ('a', 'zoe')",
    );
    alice.write(
        "INSERT INTO t (id, w) VALUES ('a', 'new') ON CONFLICT DO UPDATE SET w = excluded.w, v = coalesce(excluded.v, v)",
    );
    assert_all_have([&mut alice, &mut bob], "SELECT * FROM t", &["a|zoe|new"]);
}

#[test]
fn a_column_can_be_left_out_after_it_has_become_a_block_column() {
    let (_, mut owner, mut alice, mut bob) =
        app("CREATE TABLE t (id text PRIMARY KEY, v text DEFAULT current_user)");
    owner.run("SELECT cloudsync_set_column('t', 'v', 'algo', 'block')");
    for phone in [&mut alice, &mut bob] {
        phone.migrate();
    }
    alice.write("INSERT INTO t (id) VALUES ('a')");
    assert_eq!(alice.device.rows(ROWS), ["a|NULL"]);
    alice.run_loop().assert_holds(&["t"]);
    bob.run_loop().assert_holds(&["t"]);
    assert_eq!(owner.rows("SELECT coalesce(v, 'alice') FROM t"), ["alice"]);
}

#[test]
fn a_restored_phone_that_holds_an_older_delete_gets_the_row_that_it_has_inserted_since() {
    let (db, mut owner, ..) = app(TABLE);
    let mut alice = Phone::of_example(db.connect("alice"));
    let empty = alice.device.back_up();
    owner.run("INSERT INTO t VALUES ('a', 'first')").run("DELETE FROM t");
    let with_tombstone = alice.run_loop().device.back_up();
    owner.run("INSERT INTO t VALUES ('a', 'second')").run("DELETE FROM t");
    alice.restore(&empty).write("INSERT INTO t VALUES ('a', 'mine')").run_loop();
    assert_eq!(owner.rows(ROWS), ["a|mine"]);
    assert_eq!(alice.restore(&with_tombstone).run_loop().device.rows(ROWS), ["a|mine"]);
}
