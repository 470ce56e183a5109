//! Text columns that merge line by line.

use cloudsync_pg_test::fixtures::{NOTES, NOTHING, OWN_ROWS_ONLY, assert_downloads_whole, notes};
use cloudsync_pg_test::{Conn, Db, Download, Owned};

const BLOCKS: &str = "SELECT cloudsync_set_column('notes', 'body', 'algo', 'block');";

fn block_notes() -> (Db, Conn) {
    Db::with(&format!("{NOTES} {BLOCKS}"))
}

#[track_caller]
fn assert_peer_matches(conn: &mut Conn, more_setup: &str) {
    assert_downloads_whole(
        conn,
        &format!("{NOTES} {BLOCKS} {more_setup}"),
        "TABLE notes ORDER BY 1",
    );
}

#[test]
fn edits_to_different_lines_both_survive() {
    let ((_, mut a), (_, mut b)) = (block_notes(), block_notes());
    Download::new("")
        .copy(a.run("INSERT INTO notes VALUES ('n', 'x', E'one\\ntwo\\nthree')"), &mut b);
    a.run("UPDATE notes SET body = replace(body, 'one', 'ONE')");
    b.run("UPDATE notes SET body = replace(body, 'three', E'THREE\\nfour')");
    Download::new("").copy(&mut a, &mut b);
    Download::new("").copy(&mut b, &mut a);
    for peer in [&mut a, &mut b] {
        assert_eq!(peer.rows("SELECT body FROM notes"), ["ONE\ntwo\nTHREE\nfour"]);
    }
}

#[test]
fn concurrent_line_edits_on_three_databases_converge() {
    let mut rows_compared = 0;
    for seed in 0..4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut peers = [(); 3].map(|()| block_notes().1);
        let sites = [0, 1, 2].map(|n| peers[n].site());
        let mut downloads =
            [(); 3].map(|()| sites.map(|site| Download::of(site, "max_window_rows => 5")));
        let mut sync = |peers: &mut [Conn; 3], from: usize, to: usize| {
            if let Ok([source, target]) = peers.get_disjoint_mut([from, to]) {
                downloads[from][to].copy(source, target);
            }
        };
        for step in 0..150 {
            let (at, id) = (rng.usize(..3), rng.u32(..2));
            let body =
                peers[at].rows(&format!("SELECT body FROM notes WHERE id = '{id}'")).concat();
            let mut lines: Vec<_> = body.lines().map(str::to_owned).collect();
            let line = rng.usize(..=lines.len());
            let removed = line..(line + rng.usize(..2)).min(lines.len());
            lines.splice(removed, (0..rng.usize(..3)).map(|n| format!("line {}", (step + n) % 7)));
            let text =
                if rng.u32(..20) == 0 { "NULL".into() } else { format!("'{}'", lines.join("\n")) };
            match rng.u32(..30) {
                0 => _ = peers[at].run(&format!("DELETE FROM notes WHERE id = '{id}'")),
                1..12 => sync(&mut peers, at, rng.usize(..3)),
                _ => _ = peers[at].run(&format!("INSERT INTO notes VALUES ('{id}', 'x', {text}) ON CONFLICT (id) DO UPDATE SET body = excluded.body")),
            }
        }
        [(1, 0), (2, 0), (0, 1), (0, 2)]
            .into_iter()
            .for_each(|(from, to)| sync(&mut peers, from, to));
        let [a, b, c] = peers.each_mut().map(|peer| peer.rows("TABLE notes ORDER BY 1"));
        rows_compared += a.len();
        assert!(a == b && a == c, "seed {seed}: {a:?} {b:?} {c:?}");
        assert_peer_matches(&mut peers[0], "");
    }
    assert!(rows_compared > 3);
}

#[test]
fn null_empty_text_and_key_changes_arrive_as_they_are() {
    let (_, mut owner) = block_notes();
    owner.run("INSERT INTO notes VALUES ('null', 'x', NULL), ('empty', 'x', ''), ('cleared', 'x', 'a'), ('old', 'x', E'a\\n\\nb\\n')");
    owner.run("UPDATE notes SET body = NULL WHERE id = 'cleared'; UPDATE notes SET id = 'new' WHERE id = 'old'");
    assert_peer_matches(&mut owner, "ALTER TABLE notes ALTER body SET DEFAULT 'default'");
}

#[test]
fn existing_text_is_cut_up_and_follows_a_new_delimiter() {
    let (_, mut owner) = notes();
    owner.run("INSERT INTO notes VALUES ('a', 'x', E'one\\ntwo. three'), ('b', 'x', 'whole'), ('c', 'x', NULL)").run(BLOCKS);
    assert_eq!(owner.clocks(1), ["a.body#a0:1/1", "a.body#a1:1/1", "b.body#a0:1/1"]);
    let delimiter = "SELECT cloudsync_set_column('notes', 'body', 'delimiter', '. ')";
    assert!(owner.run(delimiter).clocks(2).iter().all(|clock| clock.starts_with("a.")));
    assert_peer_matches(&mut owner, delimiter);
    owner
        .run("ALTER TABLE notes RENAME body TO text")
        .run("UPDATE notes SET text = 'whole. more' WHERE id = 'b'");
    assert_eq!(owner.clocks(3), ["b.text#a1:1/1"]);
}

#[test]
fn blocks_obey_policies_and_spend_the_budget() {
    let (db, mut owner) = block_notes();
    owner.run(OWN_ROWS_ONLY).run("INSERT INTO notes SELECT 'n', 'bob', string_agg(n::text, E'\\n') FROM generate_series(1, 499) n");
    for (role, visible) in [("alice", 0), ("bob", 100)] {
        let chunks = Download::new("max_window_rows => 100").drain(&mut db.connect(role));
        assert_eq!(
            chunks.iter().map(|chunk| (chunk.rows, chunk.window_rows)).collect::<Vec<_>>(),
            [1, 2, 3, 4, 5].map(|n| (visible, n * 100))
        );
    }
    db.connect("alice")
        .merge_fails(&[Owned::text("notes", "n", "body\x1fa0V", "mine", 1)], "42501");
    // Replacing every line at once must not make positions grow with their number.
    owner.run("UPDATE notes SET body = replace(body, E'\\n', E'!\\n')");
    assert!(owner.int("SELECT max(length(col_name)) FROM cloudsync_changes") < 20);
    assert_peer_matches(&mut owner, "");
}

#[test]
fn materialize_rebuilds_a_column_unrecorded() {
    let (db, mut owner) = block_notes();
    owner.run(OWN_ROWS_ONLY).run("INSERT INTO notes VALUES ('n', 'bob', E'a\\nb')");
    owner.run("SELECT cloudsync_disable('notes'); UPDATE notes SET body = 'stray'");
    let materialize = "SELECT cloudsync_text_materialize('notes', 'body', 'n')";
    db.connect("alice").run(materialize);
    assert_eq!(owner.rows("SELECT body FROM notes"), ["stray"]);
    assert_eq!(db.connect("bob").run(materialize).rows("SELECT body FROM notes"), ["a\nb"]);
    assert_eq!(owner.clocks(1), NOTHING);
    for arguments in [
        "'absent', 'body', 'n'",
        "'notes', 'owner', 'n'",
        "'notes', 'body', 'n', 'n'",
        "'notes', 'body', NULL",
    ] {
        owner.fails(&format!("SELECT cloudsync_text_materialize({arguments})"), "22023");
    }
}

#[test]
fn unsuitable_columns_and_positions_are_refused() {
    let (_, mut owner) = block_notes();
    owner.run("ALTER TABLE notes ADD n int");
    for column in ["id", "n", "absent"] {
        owner.fails(
            &format!("SELECT cloudsync_set_column('notes', '{column}', 'algo', 'block')"),
            "22023",
        );
    }
    owner.fails("SELECT cloudsync_set_column('absent', 'body', 'algo', 'block')", "55000");
    owner.fails("ALTER TABLE notes ALTER body TYPE int USING 0", "42P16");
    for position in ["", "a", "a00", "a!", "A00000000000000000000000000"] {
        owner.merge_fails(
            &[Owned::text("notes", "n", &format!("body\x1f{position}"), "x", 1)],
            "22P03",
        );
    }
}

#[test]
fn a_block_columns_default_gets_no_clock() {
    let (_, mut owner) = block_notes();
    owner
        .run("ALTER TABLE notes ALTER body SET DEFAULT ''")
        .merge(&[Owned::text("notes", "n", "owner", "x", 1)]);
    assert_eq!(owner.clocks(0), ["n.owner:1/1"]);
}
