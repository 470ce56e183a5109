//! Partitioned tables sync as their root.

use cloudsync_pg_test::fixtures::legacy::legacy_tenant;
use cloudsync_pg_test::fixtures::{NOTHING, assert_fails};
use cloudsync_pg_test::{Conn, Db, Download, Owned};
use cloudsync_wire::{Value, key};

const PLAIN: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v text); SELECT cloudsync_init('t', 'cls', 1);";

const PARTITIONED: &str = "
    CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (30) PARTITION BY RANGE (id);
    CREATE TABLE teens (v text, gone int, id int NOT NULL);
    ALTER TABLE teens DROP gone;
    ALTER TABLE high ATTACH PARTITION teens FOR VALUES FROM (10) TO (20);
    INSERT INTO t VALUES (1, 'one'), (2, 'two'), (11, 'eleven');
    SELECT cloudsync_init('t', 'cls', 1);";

/// Runs each statement, and checks that a peer that follows along stays equal.
#[track_caller]
fn assert_followed(source: &mut Conn, statements: &[&str]) {
    let ((_, mut peer), mut download) = (Db::with(PLAIN), Download::new("max_window_rows => 2"));
    for sql in statements {
        download.copy(source.run(sql), &mut peer);
        assert_eq!(peer.rows("TABLE t ORDER BY 1"), source.rows("TABLE t ORDER BY 1"), "{sql}");
    }
}

#[test]
fn rows_move_and_partitions_are_written_directly() {
    let statements = [
        "SELECT",
        "UPDATE t SET id = 12 WHERE id = 2",
        "INSERT INTO teens VALUES ('thirteen', 13); UPDATE high SET v = 'x' WHERE id = 11; DELETE FROM low",
        "INSERT INTO t VALUES (3, 'three'); TRUNCATE teens",
        "INSERT INTO t VALUES (14, 'fourteen'); TRUNCATE t",
    ];
    assert_followed(&mut Db::with(PARTITIONED).1, &statements);
}

#[test]
fn partitions_are_created_attached_detached_and_dropped() {
    let (_, mut owner) = Db::with(PARTITIONED);
    let statements = [
        "CREATE TABLE twenties PARTITION OF high FOR VALUES FROM (20) TO (30); INSERT INTO t VALUES (21, 'x')",
        "CREATE TABLE late AS SELECT 31 AS id, 'filled' AS v; ALTER TABLE late ALTER id SET NOT NULL; ALTER TABLE t ATTACH PARTITION late FOR VALUES FROM (30) TO (40)",
        "ALTER TABLE t DETACH PARTITION high",
        "UPDATE teens SET v = 'while away'; INSERT INTO twenties VALUES (22, 'new')",
        "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (30)",
        "DROP TABLE teens",
        "ALTER TABLE t DETACH PARTITION late CONCURRENTLY",
        "DROP TABLE high",
        "DROP TABLE low",
    ];
    assert_followed(&mut owner, &statements);
    assert_eq!(owner.int("SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'cloudsync%' AND tgrelid = 'late'::regclass"), 0);
    assert_eq!(owner.run("DROP TABLE t").clocks(0), NOTHING);
}

#[test]
fn uploads_are_routed_and_ddl_reaches_every_partition() {
    let ((_, mut source), (_, mut owner)) = (Db::with(PLAIN), Db::with(PARTITIONED));
    let mut download = Download::new("");
    download.copy(
        source.run(
            "INSERT INTO t VALUES (1, 'z'), (11, 'z'), (12, 'new'); DELETE FROM t WHERE id = 1",
        ),
        &mut owner,
    );
    assert_eq!(
        owner.rows("SELECT tableoid::regclass, * FROM t ORDER BY id"),
        ["low|2|two", "teens|11|z", "teens|12|new"]
    );
    owner.apply_fails(
        &download.call(source.run("INSERT INTO t VALUES (99, 'nowhere')"))[0].payload,
        "23514",
    );
    assert_eq!(
        owner.run("ALTER TABLE t ADD extra int DEFAULT 0").clocks(2),
        ["2.extra:1/1", "11.extra:1/1", "12.extra:1/1"]
    );
    owner.run("SELECT cloudsync_set_filter('t', $$ v <> 'out' $$); CREATE TABLE rest PARTITION OF t DEFAULT");
    assert_eq!(
        owner.run("INSERT INTO t VALUES (13, 'out'), (40, 'out'), (41, 'in')").clocks(3),
        ["41.v:1/1", "41.extra:1/1"]
    );
    owner.fails("SELECT cloudsync_init('low', 'cls', 1)", "42P16");
    owner.fails(
        "CREATE UNLOGGED TABLE risky PARTITION OF high FOR VALUES FROM (20) TO (30)",
        "42P16",
    );
}

#[test]
fn a_partitions_rows_follow_the_roots_policies_and_grants() {
    let (db, mut owner) = Db::with(PARTITIONED);
    owner.run("GRANT SELECT ON t TO alice; GRANT SELECT ON teens TO bob; ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (v LIKE '%e%')");
    assert_eq!(db.connect("alice").clocks(0), ["1.v:1/1", "11.v:1/1"]);
    assert_eq!(db.connect("bob").clocks(0), NOTHING);
}

#[test]
fn a_transaction_that_has_detached_a_partition_cannot_serve_a_window() {
    let (_, mut owner) = Db::with(PARTITIONED);
    owner.run("BEGIN; ALTER TABLE t DETACH PARTITION low").fails(&Download::new("").sql(), "40001");
}

#[test]
fn a_row_is_found_by_its_key_in_the_one_partition_that_can_hold_it() {
    let (db, mut owner) = Db::with(
        "CREATE DOMAIN region AS varchar(9);
         CREATE TABLE t (n int, region region, id uuid, v int, PRIMARY KEY (n, region, id)) PARTITION BY LIST (region);
         CREATE TABLE north PARTITION OF t FOR VALUES IN ('n', 'ne') PARTITION BY RANGE (n, id);
         CREATE TABLE low PARTITION OF north FOR VALUES FROM (MINVALUE, MINVALUE) TO (20, MINVALUE);
         CREATE TABLE high PARTITION OF north FOR VALUES FROM (40, MINVALUE) TO (MAXVALUE, MAXVALUE);
         CREATE TABLE between_them PARTITION OF north DEFAULT;
         CREATE TABLE empty PARTITION OF t FOR VALUES IN ('none') PARTITION BY HASH (id);
         CREATE TABLE rest (v int, id uuid NOT NULL, region region NOT NULL, n int NOT NULL) PARTITION BY HASH (id, n);
         ALTER TABLE t ATTACH PARTITION rest DEFAULT;
         DO $$ BEGIN FOR n IN 0..59 LOOP
             EXECUTE format('CREATE TABLE rest_%s PARTITION OF rest FOR VALUES WITH (MODULUS 60, REMAINDER %1$s)', n);
         END LOOP; END $$;
         SELECT cloudsync_init('t');
         INSERT INTO t SELECT n, region, gen_random_uuid(), 1 FROM generate_series(1, 50) n, unnest('{n, ne, a, s}'::text[]) region",
    );
    // A restore leaves no row where its entry expects it.
    let mut copy = cloudsync_pg_test::fixtures::scopes::restored(&db).owner();
    let probes = "SELECT sum(pg_stat_get_xact_numscans(indexrelid)) FROM pg_index JOIN pg_partition_tree('t') ON relid = indrelid";
    let mut changes = copy.run("BEGIN").changes();
    assert_eq!((changes.len(), copy.int(probes)), (200, 200));

    changes.iter_mut().for_each(|change| {
        *change =
            Owned { key: change.key.clone(), ..Owned::write("t", "", "v", Value::Integer(2), 3) };
    });
    owner.merge(&changes);
    assert_eq!(owner.rows("SELECT v, count(*) FROM t GROUP BY v"), ["2|200"]);
    let uuid = Value::Text(b"0190a1b2-c3d4-7e5f-8a9b-0c1d2e3f4a5b");
    changes[0].key = key::encode(&[Value::Integer(1), Value::Text(b"none"), uuid]).unwrap();
    owner.merge_fails(&changes[..1], "23514");
}

/// The lower level is partitioned by a column that the key will lack.
const TWO_LEVELS: &str = "
    CREATE TABLE t (id text NOT NULL, v text) PARTITION BY LIST (id);
    CREATE TABLE middle PARTITION OF t DEFAULT PARTITION BY LIST (v);
    CREATE TABLE leaf PARTITION OF middle (PRIMARY KEY (id)) DEFAULT;
    INSERT INTO t VALUES ('a', 'x');";

const INVALID_KEY: &str = "ALTER TABLE ONLY t ADD PRIMARY KEY (id);";

#[test]
fn an_invalid_primary_key_is_refused() {
    let (_, mut owner) = Db::with(&format!("{TWO_LEVELS} {INVALID_KEY}"));
    assert_fails(&mut owner, "SELECT cloudsync_init('t', 'cls', 15)", "42P16", "is invalid");

    let (_, mut owner) = legacy_tenant(&format!(
        "{TWO_LEVELS} {INVALID_KEY} CREATE TABLE t_cloudsync (LIKE tasks_cloudsync INCLUDING ALL);
         INSERT INTO cloudsync_table_settings VALUES ('t', '*', 'algo', 'CausalLengthSet')"
    ));
    assert_fails(&mut owner, "SELECT cloudsync_adopt()", "42P16", "is invalid");

    let (_, mut owner) = Db::with(PARTITIONED);
    let replace = "ALTER TABLE ONLY t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id)";
    assert_fails(&mut owner, replace, "42P16", "is invalid");
}

#[test]
fn a_key_is_accepted_once_its_partitions_indexes_are_attached() {
    let (_, mut owner) = Db::with(&format!(
        "CREATE TABLE t (id text NOT NULL, v text) PARTITION BY LIST (id);
         CREATE TABLE leaf PARTITION OF t (PRIMARY KEY (id)) DEFAULT; {INVALID_KEY}"
    ));
    owner.fails("SELECT cloudsync_init('t')", "42P16");
    owner.run("ALTER INDEX t_pkey ATTACH PARTITION leaf_pkey; SELECT cloudsync_init('t')");
}

#[test]
fn a_table_that_is_synced_under_an_invalid_key_already_can_be_read() {
    let (db, mut owner) = Db::with(&format!("{TWO_LEVELS} {INVALID_KEY}"));
    let mark = |is_valid| {
        format!("UPDATE pg_index SET indisvalid = {is_valid} WHERE indexrelid = 't_pkey'::regclass")
    };
    // Earlier releases did not look.
    db.superuser().run(&mark(true));
    owner.run("SELECT cloudsync_init('t')");
    db.superuser().run(&mark(false));
    owner.run("ALTER TABLE t ADD w text; UPDATE t SET w = 'y'");
    // Rows are then found by their keys.
    owner.run("VACUUM FULL t");
    assert_eq!(db.owner().clocks(0), ["a.v:1/1", "a.w:1/1"]);
}
