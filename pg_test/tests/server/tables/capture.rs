//! What local writes record.

use cloudsync_pg_test::Db;
use cloudsync_pg_test::fixtures::{NOTES, NOTHING, assert_downloads_whole, notes};

#[test]
fn a_row_steps_through_its_lives() {
    let (_, mut owner) = notes();
    let mut step = |sql: &str| owner.run(sql).clocks(0);
    assert_eq!(step("INSERT INTO notes VALUES ('a', 'x', NULL)"), ["a.owner:1/1", "a.body:1/1"]);
    assert_eq!(step("UPDATE notes SET owner = 'y'"), ["a.body:1/1", "a.owner:3/1"]);
    assert_eq!(step("UPDATE notes SET owner = 'y', body = NULL"), ["a.body:1/1", "a.owner:3/1"]);
    assert_eq!(step("DELETE FROM notes"), ["a.RIP:2/2"]);
    assert_eq!(step("INSERT INTO notes VALUES ('a')"), ["a.RIP:3/3", "a.owner:1/3", "a.body:1/3"]);
    assert_eq!(
        step("UPDATE notes SET id = 'b', body = 'z'"),
        ["a.RIP:4/4", "b.owner:1/1", "b.RIP:1/1", "b.body:3/1"]
    );
}

#[test]
fn copy_upsert_and_merge_are_recorded() {
    let (_, mut owner) = notes();
    let mut copy = owner.client.copy_in("COPY notes FROM STDIN").unwrap();
    std::io::Write::write_all(&mut copy, b"a\tx\t1\nb\tx\t1\nc\tx\t1\n").unwrap();
    copy.finish().unwrap();
    assert_eq!(owner.clocks(0).len(), 6);
    owner.run("INSERT INTO notes VALUES ('a', 'x', '2'), ('d', 'x', '2') ON CONFLICT (id) DO UPDATE SET body = excluded.body");
    assert_eq!(owner.clocks(1), ["a.body:3/1", "d.owner:1/1", "d.body:1/1"]);
    owner.run(
        "MERGE INTO notes USING (VALUES ('b'), ('c'), ('e')) s (id) ON notes.id = s.id
         WHEN MATCHED AND s.id = 'b' THEN DELETE WHEN MATCHED THEN UPDATE SET owner = 'y'
         WHEN NOT MATCHED THEN INSERT VALUES (s.id)",
    );
    let mut merged = owner.clocks(2);
    merged.sort();
    assert_eq!(merged, ["b.RIP:2/2", "c.owner:3/1", "e.body:1/1", "e.owner:1/1"]);
}

#[test]
fn a_transaction_takes_one_version_and_a_rollback_none() {
    let (_, mut owner) = notes();
    owner.run("BEGIN; INSERT INTO notes VALUES ('gone'); ROLLBACK");
    owner.run("BEGIN; INSERT INTO notes VALUES ('a'); INSERT INTO notes VALUES ('b'); UPDATE notes SET body = 'x' WHERE id = 'a'");
    assert_eq!((owner.db_version(), owner.int("cloudsync_db_version_next()")), (0, 1));
    let positions = "SELECT db_version, seq FROM cloudsync_changes";
    assert_eq!(owner.rows(positions), ["1|0", "1|2", "1|3", "1|4"]);
    assert_eq!(owner.run("COMMIT").db_version(), 1);
}

#[test]
fn init_spreads_existing_rows_over_small_versions_and_can_be_repeated() {
    let (_, mut owner) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY, a int, b int, g int GENERATED ALWAYS AS (a + b) STORED);
         INSERT INTO t SELECT n, n, n FROM generate_series(1, 2400) n",
    );
    assert_eq!(owner.site(), [0; 16]);
    owner.fails("SELECT cloudsync_db_version()", "55000");
    let site: Vec<u8> = owner.one("SELECT cloudsync_init('t')");
    let sizes = "SELECT count(*) FROM cloudsync_changes GROUP BY db_version ORDER BY db_version";
    assert_eq!(owner.rows(sizes), ["1000", "1000", "1000", "1000", "800"]);
    assert_eq!(
        owner.rows("SELECT DISTINCT col_name FROM cloudsync_changes ORDER BY 1"),
        ["a", "b"]
    );
    assert_eq!(owner.one::<Vec<u8>>("SELECT cloudsync_init('public.t')"), site);
    assert_eq!((owner.db_version(), owner.site().to_vec()), (5, site));
}

#[test]
fn init_refuses_what_cannot_be_synced_and_says_why() {
    let (_, mut owner) = notes();
    for (ddl, flags, sqlstate, cause) in [
        ("TABLE t (a text)", 15, "42P16", "no primary key"),
        ("TABLE t (id int PRIMARY KEY)", 1, "42P16", "single integer"),
        ("TABLE t (a text, b text, PRIMARY KEY (b, a))", 8, "42P16", "out of their order"),
        ("TABLE t (id text PRIMARY KEY, a text, \"A\" text)", 15, "42P16", "could not tell"),
        ("UNLOGGED TABLE t (id text PRIMARY KEY)", 15, "42P16", "unlogged"),
        ("VIEW t AS SELECT 1", 15, "42809", "not an ordinary table"),
    ] {
        owner.run(&format!("BEGIN; CREATE {ddl}; SAVEPOINT s"));
        let others = if flags == 15 { 15 } else { 15 - flags };
        let error = owner.fails(&format!("SELECT cloudsync_init('t', NULL, {others})"), sqlstate);
        assert!(error.message().contains(cause) && error.hint().is_some(), "{error}");
        if flags != 15 {
            assert!(
                owner
                    .run(&format!("ROLLBACK TO s; SELECT cloudsync_init('t', 'cls', {flags})"))
                    .one::<bool>("SELECT cloudsync_is_enabled('t')")
            );
        }
        owner.run("ROLLBACK");
    }
    owner.fails("SELECT cloudsync_init('absent')", "42P01");
    owner.fails("SELECT cloudsync_init(NULL)", "22023");
    owner.fails("SELECT cloudsync_init('notes', 'nonsense')", "22023");
    owner.fails("SELECT cloudsync_init('notes', 'gos')", "55000");
    for algorithm in ["dws", "AddWinsSet"] {
        let error = owner.fails(&format!("SELECT cloudsync_init('notes', '{algorithm}')"), "0A000");
        assert!(error.message().contains("not yet supported"));
    }
    owner.fails("CREATE SCHEMA s; CREATE TABLE s.\"NOTES\" (id text PRIMARY KEY); SELECT cloudsync_init('s.\"NOTES\"')", "42710");
}

#[test]
fn disabling_lasts_for_one_connection() {
    let (db, mut owner) = notes();
    owner.run(
        "BEGIN; SELECT cloudsync_disable('notes'); ROLLBACK; INSERT INTO notes VALUES ('quiet')",
    );
    assert!(!owner.one::<bool>("SELECT cloudsync_is_enabled('notes')"));
    db.owner().run("INSERT INTO notes VALUES ('loud')");
    assert_eq!(owner.clocks(0), ["loud.owner:1/1", "loud.body:1/1"]);
    // A row that peers have never seen goes out whole.
    owner.run("SELECT cloudsync_enable('notes'); UPDATE notes SET body = 'x' WHERE id = 'quiet'");
    assert_eq!(owner.clocks(1), ["quiet.owner:1/1", "quiet.body:1/1"]);
}

#[test]
fn cleanup_forgets_one_table_and_keeps_the_counter() {
    let (db, mut owner) = notes();
    owner.run("CREATE TABLE tags (id text PRIMARY KEY); SELECT cloudsync_init('tags'); INSERT INTO tags VALUES ('t')");
    let (mut other, site) = (db.owner(), owner.site());
    other.run("INSERT INTO notes VALUES ('a')");
    owner.run("SELECT cloudsync_cleanup('notes'), cloudsync_cleanup('absent')");
    other.run("INSERT INTO notes VALUES ('b')");
    assert_eq!(owner.clocks(0), ["t.RIP:1/1"]);
    assert_eq!(owner.int("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'notes'::regclass"), 0);
    owner.run("SELECT cloudsync_cleanup('tags')");
    assert_eq!(db.superuser().int("SELECT count(*) FROM cloudsync_private.log"), 0);
    assert_eq!(owner.clocks(0), NOTHING);
    owner.run("SELECT cloudsync_init('notes')");
    assert_eq!((owner.clocks(2).len(), owner.site()), (6, site));
}

#[test]
fn triggers_that_fire_first_and_rewrite_the_row_lose_nothing() {
    let (_, mut owner) = notes();
    owner.run(
        "CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF TG_OP = 'DELETE' AND old.body = 'phoenix' THEN INSERT INTO notes VALUES (old.id, 'x', 'reborn');
             ELSIF new.body = 'mayfly' THEN DELETE FROM notes WHERE id = new.id;
             ELSIF new.body = 'draft' THEN UPDATE notes SET body = 'final' WHERE id = new.id;
             END IF;
             RETURN NULL;
         END $$;
         CREATE TRIGGER a_first AFTER INSERT OR UPDATE OR DELETE ON notes FOR EACH ROW EXECUTE FUNCTION meddle();
         INSERT INTO notes VALUES ('a', 'x', 'phoenix'), ('b', 'x', 'mayfly'), ('c', 'x', 'draft'), ('d', 'x', '')",
    );
    owner.run("DELETE FROM notes WHERE id = 'a'; UPDATE notes SET body = 'mayfly' WHERE id = 'd'");
    assert_eq!(owner.rows("SELECT id, body FROM notes ORDER BY 1"), ["a|reborn", "c|final"]);
    assert_downloads_whole(&mut owner, NOTES, "SELECT * FROM notes ORDER BY 1");
    assert_eq!(
        owner.rows(
            "SELECT cloudsync_pk_decode(pk, 1) FROM cloudsync_changes WHERE cl % 2 = 0 ORDER BY 1"
        ),
        ["b", "d"]
    );
}

#[test]
fn keys_that_shift_under_a_deferrable_constraint_lose_nothing() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v text); SELECT cloudsync_init('t', 'cls', 1);";
    let (_, mut owner) = Db::with(setup);
    owner.run("INSERT INTO t SELECT n, 'row ' || n FROM generate_series(1, 5) n; UPDATE t SET id = id + 1");
    assert_downloads_whole(&mut owner, setup, "SELECT * FROM t ORDER BY 1");
}

#[test]
fn a_key_too_long_for_an_index_entry_of_ours_syncs() {
    let (_, mut owner) = notes();
    owner.run("INSERT INTO notes VALUES (repeat('k', 20000) || 1, 'x', 'one'), (repeat('k', 20000) || 2, 'x', 'two')");
    owner.run("UPDATE notes SET body = body || '!'");
    owner.run("VACUUM FULL notes");
    assert_downloads_whole(&mut owner, NOTES, "SELECT md5(id), body FROM notes ORDER BY 1");
}

#[test]
fn a_grow_only_table_refuses_to_change_and_takes_the_last_arrival() {
    use cloudsync_pg_test::Owned;
    let (_, mut owner) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY, v text); SELECT cloudsync_init('t', 'GrowOnlySet'); INSERT INTO t VALUES ('a', 'z')",
    );
    for sql in ["UPDATE t SET v = 'x'", "DELETE FROM t", "TRUNCATE t"] {
        owner.fails(sql, "P0001");
    }
    owner.merge(&[Owned::text("t", "a", "v", "high", 9)]);
    owner.merge(&[Owned::text("t", "a", "v", "low", 1)]);
    assert_eq!(
        (owner.rows("TABLE t"), owner.clocks(0)),
        (vec!["a|low".into()], vec!["a.v:1/1".into()])
    );
    owner.merge_fails(&[Owned::sentinel("t", "a", 2)], "0A000");
    owner.run("SELECT cloudsync_disable('t'); DELETE FROM t");
}

#[test]
fn reindexing_the_log_concurrently_loses_no_entry() {
    let (db, mut owner) = notes();
    owner.run("BEGIN; INSERT INTO notes VALUES ('first')");
    let done = std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            db.superuser().run("REINDEX SCHEMA CONCURRENTLY cloudsync_private");
            done.store(true, std::sync::atomic::Ordering::Relaxed);
        });
        db.await_blocked(1);
        owner.run("COMMIT");
        while !done.load(std::sync::atomic::Ordering::Relaxed) {
            owner.run("INSERT INTO notes VALUES (cloudsync_uuid())");
        }
    });
    assert_eq!(owner.clocks(0).len() as i64, 2 * owner.int("SELECT count(*) FROM notes"));
}

#[test]
fn writers_that_both_lost_the_race_for_a_new_key_do_not_block_each_other_for_ever() {
    let (db, mut first) = Db::with(
        "CREATE TABLE t (id text PRIMARY KEY DEFERRABLE INITIALLY DEFERRED); SELECT cloudsync_init('t')",
    );
    first.run("BEGIN; INSERT INTO t VALUES ('k')");
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                _ = db.owner().run(
                    "SET statement_timeout = '20s'; BEGIN; INSERT INTO t VALUES ('k'); ROLLBACK",
                )
            });
        }
        db.await_blocked(2);
        first.run("ROLLBACK");
    });
    assert_eq!(first.clocks(0), NOTHING);
}
