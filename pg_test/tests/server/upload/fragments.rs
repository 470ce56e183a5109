//! Values that arrive in pieces.

use cloudsync_pg_test::fixtures::{NOTES, NOTHING, notes};
use cloudsync_pg_test::{Db, Download};

/// The three payloads that give note `id` a body of 600,000 characters.
fn pieces(id: &str) -> Vec<Vec<u8>> {
    let (_, mut source) = Db::with(NOTES);
    source.run(&format!(
        "SELECT cloudsync_set('payload_max_chunk_size', '262144');
         INSERT INTO notes SELECT '{id}', 'x', string_agg(md5(n::text), '') FROM generate_series(1, 18750) n"
    ));
    Download::new("")
        .drain(&mut source)
        .into_iter()
        .map(|chunk| chunk.payload)
        .filter(|payload| payload[4] == 3)
        .collect()
}

const BODY: &str = "SELECT id, length(body), right(body, 32) = md5('18750') FROM notes";
const STAGED: &str = "SELECT count(*) FROM cloudsync_private.fragments";

#[test]
fn pieces_come_in_any_order_twice_and_over_any_connection() {
    let ((db, mut owner), pieces) = (notes(), pieces("a"));
    assert_eq!([2, 0, 2].map(|n| db.connect("alice").apply(&pieces[n])), [0, 0, 0]);
    assert_eq!((owner.rows(BODY).len(), db.superuser().int(STAGED)), (0, 2));
    assert_eq!(
        db.connect("alice")
            .run("BEGIN ISOLATION LEVEL REPEATABLE READ")
            .run("SAVEPOINT s")
            .apply(&pieces[1]),
        1
    );
    // That transaction was never committed.
    assert_eq!(db.connect("alice").apply(&pieces[1]), 1);
    assert_eq!((owner.rows(BODY), db.superuser().int(STAGED)), (vec!["a|600000|t".into()], 0));
}

#[test]
fn the_last_two_pieces_do_not_pass_each_other() {
    let ((db, mut owner), pieces) = (notes(), pieces("a"));
    owner.apply(&pieces[0]);
    assert_eq!(owner.run("BEGIN").apply(&pieces[1]), 0);
    std::thread::scope(|scope| {
        let last = scope.spawn(|| db.owner().apply(&pieces[2]));
        db.await_blocked(1);
        owner.run("COMMIT");
        assert_eq!(last.join().unwrap(), 1);
    });
    assert_eq!(owner.rows(BODY), ["a|600000|t"]);
}

#[test]
fn one_role_cannot_complete_or_spoil_anothers_value() {
    let ((db, mut owner), pieces) = (notes(), pieces("a"));
    let (mut alice, mut bob) = (db.connect("alice"), db.connect("bob"));
    assert_eq!(
        [alice.apply(&pieces[0]), alice.apply(&pieces[1]), bob.apply(&pieces[2])],
        [0, 0, 0]
    );
    assert_eq!(owner.rows(BODY), NOTHING);
    assert_eq!(alice.apply(&pieces[2]), 1);
    owner.run("REVOKE ALL ON notes FROM bob");
    bob.apply_fails(&pieces[0], "42501");
}

#[test]
fn a_value_cut_anew_replaces_its_old_pieces() {
    let (_, mut source) = notes();
    source.run("INSERT INTO notes SELECT 'a', 'x', string_agg(md5(n::text), '') FROM generate_series(1, 18750) n");
    let mut cut = |size| {
        Download::new("")
            .drain(source.run(&format!("SELECT cloudsync_set('payload_max_chunk_size', '{size}')")))
    };
    let (thirds, halves, (_, mut owner)) = (cut(1), cut(400_000), notes());
    assert_eq!(
        [&thirds[1], &halves[2], &halves[1]].map(|chunk| owner.apply(&chunk.payload)),
        [0, 0, 1]
    );
}

#[test]
fn staged_bytes_are_capped_and_idle_values_expire() {
    let ((db, mut owner), a, b) = (notes(), pieces("a"), pieces("b"));
    owner.run("SELECT cloudsync_set('max_staged_bytes', '600000')");
    assert_eq!([owner.apply(&a[0]), owner.apply(&a[1]), owner.apply(&a[1])], [0, 0, 0]);
    assert!(owner.apply_fails(&b[0], "54000").hint().unwrap().contains("max_staged_bytes"));
    let age = |parts| {
        format!(
            "UPDATE cloudsync_private.fragments SET received = received - 86500 WHERE part IN ({parts})"
        )
    };
    db.superuser().run(&age("0"));
    owner.apply_fails(&b[0], "54000");
    db.superuser().run(&age("1"));
    assert_eq!([owner.apply(&b[0]), owner.apply(&a[2])], [0, 0]);
    assert_eq!(db.superuser().int(STAGED), 2);
}

#[test]
fn a_device_that_cannot_read_fragments_gets_a_large_value_whole() {
    let (db, mut owner) = Db::with(cloudsync_pg_test::fixtures::NOTES);
    let mut phone = cloudsync_pg_test::Phone::known_to(&db, "alice");
    owner.run("INSERT INTO notes VALUES ('a', 'x', 'before'), ('b', 'x', repeat('0123456789', 530000)), ('c', 'x', 'after')");
    phone.device.download.limits = "max_chunks => 1".into();
    let sizes: Vec<_> =
        phone.device.download.clone().drain(&mut phone.server).iter().map(|it| it.rows).collect();
    assert_eq!(sizes, [3, 1, 2], "the large value has a chunk to itself");
    let lengths = "SELECT id, length(body) FROM notes ORDER BY 1";
    assert_eq!(phone.download().device.rows(lengths), ["a|6", "b|5300000", "c|5"]);

    // The same device, if its greeting had come from a later release.
    let script: String = owner.one("SELECT cloudsync_device_setup()");
    let mut newer =
        cloudsync_pg_test::Device::new(&script.replace("cloudsync_version()", "'1.1.4'"));
    newer.push(&mut phone.server);
    let chunks = newer.download.drain(&mut phone.server);
    assert!(chunks.len() == 4 && chunks.iter().all(|chunk| chunk.size <= 5 << 20));
}
