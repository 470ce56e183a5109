//! Damaged input is refused at once, and changes nothing.

use cloudsync_pg_test::Owned;
use cloudsync_pg_test::fixtures::{NOTHING, new_note, notes};

#[test]
fn damaged_and_oversized_payloads_are_refused() {
    let (_, mut owner) = notes();
    let good =
        owner.payload(&[new_note("a", "x", &"y".repeat(500)), new_note("b", "x", "y")].concat());
    let patched =
        |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    let bomb = vec![0; 40 << 20];
    for (what, payload, sqlstate) in [
        ("no header", good[..31].to_vec(), "22023"),
        ("truncated", good[..good.len() - 1].to_vec(), "22P03"),
        ("signature", patched(0, b"X"), "22P03"),
        ("version", patched(4, &[4]), "22P03"),
        ("changes passed off as fragments", patched(4, &[3]), "22P03"),
        ("huge expanded size", patched(8, &[0xff; 4]), "54000"),
        ("wrong expanded size", patched(8, &2000u32.to_be_bytes()), "22P03"),
        ("field count", patched(12, &[0, 8]), "22P03"),
        ("huge row count", patched(14, &[0xff; 4]), "22P03"),
        ("high row count", patched(14, &5u32.to_be_bytes()), "22P03"),
        ("low row count", patched(14, &3u32.to_be_bytes()), "22P03"),
        ("body", patched(40, &[0xff]), "22P03"),
        ("declared bomb", zstd::bulk::compress(&bomb, 1).unwrap(), "54000"),
        ("undeclared bomb", zstd::encode_all(&bomb[..], 1).unwrap(), "54000"),
        ("broken frame", zstd::encode_all(&good[..], 1).unwrap()[..40].to_vec(), "22P03"),
    ] {
        assert!(owner.apply_fails(&payload, sqlstate).hint().is_some(), "{what}");
    }
    owner.fails("SELECT cloudsync_payload_apply(NULL)", "22023");
    assert_eq!(owner.clocks(0), NOTHING);
    assert_eq!(owner.apply(&good), 4);
}

#[test]
fn malformed_changes_are_refused() {
    let (_, mut owner) = notes();
    let good = Owned::text("notes", "a", "body", "x", 1);
    for (change, sqlstate) in [
        (Owned { key: vec![], ..good.clone() }, "22P03"),
        (Owned { key: vec![1, 5], ..good.clone() }, "22P03"),
        (Owned { key: vec![2, 9, 1, 9, 2], ..good.clone() }, "22023"),
        (Owned { col_version: -1, ..good.clone() }, "22P03"),
        (Owned { cl: i64::MAX, ..good.clone() }, "22P03"),
        (Owned { column: "id".into(), ..good.clone() }, "42703"),
        (Owned { column: "nul\0".into(), ..good.clone() }, "42703"),
        (Owned { column: "body\x1fa0".into(), ..good.clone() }, "55000"),
        (Owned { table: "\0".repeat(1000), ..good.clone() }, "42P01"),
    ] {
        owner.merge_fails(&[good.clone(), change], sqlstate);
    }
    assert_eq!(owner.clocks(0), NOTHING);
}

#[test]
fn no_mutation_of_a_payload_gets_an_internal_error() {
    let (_, mut owner) = notes();
    owner.run("SELECT cloudsync_set_column('notes', 'body', 'algo', 'block')");
    // Version 1 has no checksum, so every mutation reaches the merge.
    let mut good =
        hex::decode("434c535901000800000000000009000000030000000000000000000000000000").unwrap();
    let changes = [
        Owned::text("notes", "a", "owner", "x", 1),
        Owned::text("notes", "a", "body\x1fa0V", "y", 1),
        Owned::sentinel("notes", "b", 2),
    ];
    changes.iter().for_each(|change| change.borrow().encode(&mut good));
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(7), 0);
    for _ in 0..1500 {
        let mut payload = good.clone();
        for limit in [16, 255].into_iter().take(rng.usize(1..3)) {
            payload[rng.usize(32..good.len())] = rng.u8(..limit);
        }
        match owner.try_apply(&payload) {
            Ok(_) => accepted += 1,
            Err(error) => assert!(
                error.code().is_some_and(|code| !code.code().starts_with("XX")),
                "{error:?}"
            ),
        }
    }
    assert!(accepted > 100 && !owner.changes().is_empty());
}
