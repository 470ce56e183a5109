//! Where `cloudsync_payload_chunks` ends a window or pauses, and what it reports.

use cloudsync_pg_test::fixtures::{WALK_ALL_NOTES, add_notes, notes, private_notes};
use cloudsync_pg_test::{Chunk, Download, changes_in};

/// For each call's last chunk: watermark if final, changes scanned by the window, and stop reason.
fn endings(chunks: &[Chunk]) -> Vec<(Option<i64>, i64, &str)> {
    let last_of_calls =
        chunks.iter().filter_map(|chunk| Some((chunk, chunk.stop_reason.as_deref()?)));
    last_of_calls
        .map(|(chunk, reason)| {
            (chunk.is_final.then_some(chunk.watermark), chunk.window_rows, reason)
        })
        .collect()
}

#[test]
fn windows_end_at_the_same_versions_for_every_role() {
    let (db, mut owner) = private_notes();
    owner.run(WALK_ALL_NOTES);
    [2, 3, 1, 12, 5, 1].into_iter().for_each(|rows| add_notes(&mut owner, "alice", rows));
    let expected = [
        (Some(2), 10, "rows"),
        (Some(3), 2, "rows"),
        (None, 10, "rows"),
        (None, 20, "rows"),
        (Some(4), 24, "rows"),
        (Some(5), 10, "rows"),
        (Some(6), 2, "drained"),
    ];
    for (role, visible) in [("alice", 48), ("bob", 0)] {
        let chunks = Download::new("max_window_rows => 10").drain(&mut db.connect(role));
        assert_eq!(endings(&chunks), expected);
        assert_eq!(chunks.iter().map(|chunk| chunk.rows).sum::<i64>(), visible);
    }
    let ends = "SELECT cloudsync_window_end(since, 10) FROM unnest(ARRAY[0, 2, 3, 4, 5, 6]) since";
    assert_eq!(db.connect("bob").rows(ends), ["2", "3", "4", "5", "6", "6"]);
}

#[test]
fn an_empty_window_is_a_valid_payload_and_advances() {
    let (db, mut owner) = private_notes();
    owner.run(WALK_ALL_NOTES);
    (0..2).for_each(|_| add_notes(&mut owner, "alice", 5));
    let chunks = Download::new("max_window_rows => 10").call(&mut db.connect("bob"));
    let [
        Chunk {
            payload,
            rows: 0,
            versions: (0, 0),
            watermark: 1,
            next: (1, 0, 0),
            is_final: true,
            capped: true,
            window_bytes: 32,
            ..
        },
    ] = &chunks[..]
    else {
        panic!("{chunks:?}")
    };
    assert_eq!((payload.len(), hex::encode(&payload[26..])), (32, "9ce484222325".into()));
}

#[test]
fn no_row_comes_back_only_for_nothing_new_or_an_empty_uncapped_upload() {
    let (_, mut owner) = notes();
    (0..2).for_each(|_| add_notes(&mut owner, "x", 1));
    let mut count = |arguments: &str| {
        owner.int(&format!("SELECT count(*) FROM cloudsync_payload_chunks({arguments})"))
    };
    let stranger = "filter_site_id => decode(repeat('ab', 16), 'hex')";
    assert_eq!(count("2"), 0);
    assert_eq!(count("1, until_db_version => 1"), 0);
    assert_eq!(count(&format!("0, {stranger}")), 0);
    assert_eq!(count(&format!("0, {stranger}, max_window_rows => 2")), 1);
    assert_eq!(count(&format!("{stranger}, resume_db_version => 2, resume_seq => 9")), 1);
    assert_eq!(count("0, cloudsync_siteid(), NULL, true"), 1);
    assert_eq!(count(""), 1);
    owner.run("SELECT cloudsync_set('send_dbversion', '1')");
    assert_eq!(owner.rows("SELECT db_version_min, rows FROM cloudsync_payload_chunks()"), ["2|2"]);
}

#[test]
fn the_byte_limit_ends_a_window_at_the_next_version() {
    let (_, mut owner) = notes();
    (0..4).for_each(|_| add_notes(&mut owner, "x", 3));
    let first =
        Download::new("max_window_bytes => 1, compression => 'none'").call(&mut owner).remove(0);
    assert_eq!((first.watermark, first.window_bytes), (1, first.payload.len() as i64));
    for (limit, expected) in [(first.window_bytes, 1), (first.window_bytes + 1, 2)] {
        let chunks = Download::new(&format!("max_window_bytes => {limit}")).call(&mut owner);
        assert_eq!(endings(&chunks), [(Some(expected), expected * 6, "bytes")]);
    }
}

#[test]
fn the_default_budget_caps_but_never_pauses() {
    let (_, mut owner) = notes();
    [20, 2, 2, 2].into_iter().for_each(|rows| add_notes(&mut owner, "x", rows));
    owner.run("SET cloudsync.default_window_rows = 8");
    let chunks = Download::new("max_window_bytes => 1000000").drain(&mut owner);
    assert_eq!(
        endings(&chunks),
        [(Some(1), 40, "rows"), (Some(3), 8, "rows"), (Some(4), 4, "drained")]
    );
    for unbounded in ["max_window_rows => 0", "max_window_bytes => 1000000, max_window_rows => 0"] {
        assert_eq!(
            endings(&Download::new(unbounded).drain(&mut owner)),
            [(Some(4), 52, "drained")]
        );
    }
}

#[test]
fn the_ceiling_binds_every_call_whatever_its_arguments() {
    let (db, mut owner) = notes();
    [5, 1].into_iter().for_each(|rows| add_notes(&mut owner, "x", rows));
    let mut alice = db.connect("alice");
    assert_eq!(alice.clocks(0).len(), 12);
    owner.run("SELECT cloudsync_set('window_rows_ceiling', '6')");
    for limits in ["", "max_window_rows => 1000", "max_window_bytes => 1000000"] {
        let chunks = Download::new(limits).drain(&mut alice);
        assert_eq!(
            endings(&chunks),
            [(None, 6, "rows"), (Some(1), 10, "rows"), (Some(2), 2, "drained")]
        );
    }
    for sql in
        ["TABLE cloudsync_changes", "SELECT cloudsync_payload_blob_checked(0, 0, NULL, false, 0)"]
    {
        assert!(alice.fails(sql, "53400").hint().unwrap().contains("window_rows_ceiling"));
    }
    assert_eq!(alice.clocks(1).len(), 2);
}

#[test]
fn the_time_limit_caps_between_versions_and_pauses_inside_one() {
    let (db, mut owner) = notes();
    owner.run("ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY slow ON notes USING (pg_sleep(0.01) IS NOT NULL)");
    [1, 3].into_iter().for_each(|rows| add_notes(&mut owner, "x", rows));
    let chunks = Download::new("max_window_ms => 1").drain(&mut db.connect("alice"));
    // Every check overruns the limit, so each call gets through its one change.
    let expected: Vec<_> = [(None, 1, "time"), (Some(1), 2, "time")]
        .into_iter()
        .chain((1..6).map(|n| (None, n, "time")))
        .chain([(Some(2), 6, "drained")])
        .collect();
    assert_eq!(endings(&chunks), expected);
}

#[test]
fn paging_reproduces_each_chunk_byte_for_byte() {
    let (_, mut owner) = notes();
    owner.run("SELECT cloudsync_set('payload_max_chunk_size', '1')");
    (0..3).for_each(|_| add_notes(&mut owner, "x", 2000));
    owner.run(
        "INSERT INTO notes VALUES ('big', 'x', repeat('0123456789', 60000)), ('after', 'x', 'y')",
    );
    let whole = Download::new("compression => 'none'").drain(&mut owner);
    assert_eq!(
        whole.iter().map(|chunk| chunk.payload[4]).collect::<Vec<_>>(),
        [2, 2, 2, 2, 3, 3, 3, 2]
    );
    assert!(whole.iter().all(|chunk| chunk.payload.len() <= 262_144));
    assert_eq!(
        whole[7].window_bytes as usize,
        whole.iter().map(|chunk| chunk.payload.len()).sum::<usize>()
    );
    let paged = Download::new("compression => 'none', max_chunks => 1").drain(&mut owner);
    assert_eq!(paged.len(), whole.len());
    for (paged, whole) in paged.into_iter().zip(whole) {
        assert_eq!(
            paged.stop_reason.as_deref(),
            Some(if whole.is_final { "drained" } else { "chunks" })
        );
        assert!(
            Chunk { stop_reason: whole.stop_reason.clone(), remaining: whole.remaining, ..paged }
                == whole
        );
    }
}

#[test]
fn a_cursor_whose_change_is_overwritten_resumes_at_the_next_from_its_first_byte() {
    let (_, mut owner) = notes();
    owner.run("SELECT cloudsync_set('payload_max_chunk_size', '1')");
    owner.run("INSERT INTO notes VALUES ('a', repeat('x', 600000), repeat('y', 600000))");
    let mut download = Download::new("max_chunks => 1");
    let (_, _, offset) = download.call(&mut owner)[0].next;
    assert!(offset > 0);
    let crooked = download.sql().replace(&format!("offset => {offset}"), "offset => 7");
    owner.fails(&crooked, "22023").hint().unwrap();
    owner.run("UPDATE notes SET owner = 'short'");
    let name = &changes_in(&download.call(&mut owner)[0].payload)[0].column;
    assert!(name.ends_with(":0:3:600004:body"), "{name}");
}

#[test]
fn every_compression_holds_the_same_changes() {
    let (_, mut owner) = notes();
    add_notes(&mut owner, "x", 200);
    let [none, lz4, zstd] = ["none", "lz4", "ZSTD"].map(|name| {
        Download::new(&format!("compression => '{name}'")).call(&mut owner).remove(0).payload
    });
    assert_eq!(changes_in(&lz4), owner.changes());
    assert_eq!(zstd::decode_all(&zstd[..]).unwrap(), none);
    assert_eq!(changes_in(&none), owner.changes());
    assert!(lz4.len() < none.len() / 2 && zstd.len() < lz4.len());
}

#[test]
fn bad_arguments_get_a_sqlstate_and_a_hint() {
    let (_, mut owner) = notes();
    add_notes(&mut owner, "x", 1);
    for (arguments, sqlstate) in [
        ("0, '\\x0102'", "22023"),
        ("0, NULL, NULL, true", "22023"),
        ("compression => 'gzip'", "22023"),
        ("resume_seq => 1", "22023"),
        ("resume_db_version => -1", "22023"),
        ("resume_db_version => 1, resume_seq => -1", "22023"),
        ("resume_db_version => 1, resume_seq => 2000000000", "22023"),
        ("resume_db_version => 1, resume_frag_offset => -1", "22023"),
        ("resume_db_version => 1, resume_frag_offset => 5", "22023"),
        ("resume_db_version => 2, until_db_version => 1", "22023"),
        ("resume_window_rows => -1", "22023"),
        ("2", "55000"),
        ("9223372036854775807", "55000"),
        ("resume_db_version => 2", "55000"),
    ] {
        assert!(
            owner
                .fails(&format!("SELECT * FROM cloudsync_payload_chunks({arguments})"), sqlstate)
                .hint()
                .is_some()
        );
    }
    let most = i64::MAX;
    let extremes = format!(
        "-5, NULL, {most}, false, NULL, NULL, NULL, {most}, 0, {most}, {most}, {most}, {most}"
    );
    assert_eq!(
        owner.rows(&format!("SELECT rows, is_final FROM cloudsync_payload_chunks({extremes})")),
        ["2|t"]
    );
}

#[test]
fn long_loops_answer_a_cancel() {
    let (db, mut owner) = notes();
    add_notes(&mut owner, "x", 30_000);
    owner.run("CREATE TABLE copy (LIKE notes INCLUDING ALL); INSERT INTO copy TABLE notes");
    let mut superuser = db.superuser();
    let pages = "pg_stat_get_xact_blocks_fetched('cloudsync_private.log_unfiled'::regclass)";
    for call in [
        "count(*) FROM cloudsync_payload_chunks(0, NULL, NULL, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, {})",
        "count(*) FROM cloudsync_changes_select(0, {}::bytea)",
        "cloudsync_window_end({}::bigint, 1000000)",
        "cloudsync_init('copy', {})",
    ] {
        // The argument sends the cancel, just as the call starts. Pages show how far it then got.
        let call = call.replace("{}", "nullif(pg_cancel_backend(pg_backend_pid())::text, 'true')");
        superuser.run("BEGIN");
        let before = superuser.int(pages);
        superuser.run("SAVEPOINT s").fails(&format!("SELECT {call}"), "57014");
        assert!(superuser.run("ROLLBACK TO s").int(pages) - before < 10, "{call}");
        superuser.run("ROLLBACK");
    }
}

#[test]
fn a_version_counts_only_the_changes_that_are_left_of_it() {
    let (_, mut owner) = notes();
    [1, 50, 2].into_iter().for_each(|rows| add_notes(&mut owner, &rows.to_string(), rows));
    owner.run("DELETE FROM notes WHERE owner = '50' AND id < (SELECT max(id) FROM notes WHERE owner = '50')");
    assert_eq!(
        endings(&Download::new("max_window_rows => 8").call(&mut owner)),
        [(Some(3), 8, "rows")]
    );
}
