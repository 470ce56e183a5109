//! The format's worked examples, and seeded round trips.

use cloudsync_wire::fragment::{Fragment, Splitter};
use cloudsync_wire::payload::{Compression, Payload, PayloadWriter};
use cloudsync_wire::schema_hash::{Column, schema_hash};
use cloudsync_wire::{Change, Value, key};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SITE: [u8; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

fn title(value: Value) -> Change {
    Change {
        table: b"notes",
        key: b"\x01\x0b\x01a",
        column: b"title",
        value,
        col_version: 2,
        db_version: 3,
        site: &SITE,
        cl: 1,
        seq: 4,
    }
}

#[test]
fn a_payload_has_the_bytes_that_sqlite_sync_writes() {
    let columns = [("id", "text", true), ("title", "text", false), ("n", "integer", false)];
    let hash = schema_hash([(
        "Notes",
        columns.map(|(name, class, is_key)| Column { name, class, is_key }).into(),
    )]);
    let mut writer = PayloadWriter::default();
    writer
        .push(&Change { col_version: 1, db_version: 1, seq: 0, ..title(Value::Text(b"hi")) })
        .unwrap();
    assert_eq!(
        hex::encode_upper(&writer.finish(2, hash, Compression::None).unwrap()[8..]),
        "00000000000900000001E791916244DCEB2A15D1480E1233\
         0B056E6F7465730C04010B01610B057469746C650B026869090109010C10000102030405060708090A0B0C0D0E0F09010900"
    );
}

#[test]
fn fragments_have_the_names_and_sizes_that_sqlite_sync_gives_them() {
    Splitter::new(title(Value::Text(b"hello")), 262_144).unwrap().with_fragment(0, |fragment| {
        assert_eq!(
            fragment.column,
            b"__cloudsync_frag_v1__:fe824c17558a95880c28efb11db552a3:713f5644e9eae433:0:1:7:title"
        );
        assert!(Fragment::parse(&Change { seq: 5, ..*fragment }).is_err());
    });
    let text = vec![b'x'; 600_000];
    let splitter = Splitter::new(title(Value::Text(&text)), 262_144).unwrap();
    let sizes = (0..splitter.count())
        .map(|n| splitter.with_fragment(n, |row| Fragment::parse(row).unwrap().piece.len()));
    assert_eq!(sizes.collect::<Vec<_>>(), [261_979, 261_979, 76_046]);
}

#[test]
fn ties_go_by_class_and_then_by_value() {
    use Value::*;
    let ascending = [
        Null,
        Blob(b"z"),
        Blob(b"zz"),
        Text(b"B"),
        Text(b"a"),
        Float(-1.0),
        Float(1000.0),
        Integer(-1),
        Integer(0),
    ];
    assert!(ascending.is_sorted_by(|a, b| a.tie_order(b).is_lt() && b.tie_order(a).is_gt()));
    assert!(
        Text(b"a\0z").tie_order(&Text(b"a")).is_eq()
            && Float(f64::NAN).tie_order(&Float(1.0)).is_eq()
    );
}

/// The bytes of any value.
fn encoded_value() -> impl Strategy<Value = Vec<u8>> {
    let bytes = || prop::collection::vec(0..4u8, 0..400);
    prop_oneof![
        Just(Value::Null.to_bytes()),
        (any::<i64>(), 0..64).prop_map(|(n, shift)| Value::Integer(n >> shift).to_bytes()),
        any::<f64>().prop_map(|x| Value::Float(x).to_bytes()),
        bytes().prop_map(|text| Value::Text(&text).to_bytes()),
        bytes().prop_map(|blob| Value::Blob(&blob).to_bytes()),
    ]
}

fn payload_of(values: &[Vec<u8>], version: u8, compression: Compression) -> Vec<u8> {
    let mut writer = PayloadWriter::default();
    values.iter().for_each(|value| writer.push(&title(Value::decode(value).unwrap())).unwrap());
    writer.finish(version, 7, compression).unwrap().to_vec()
}

fn compression() -> impl Strategy<Value = Compression> {
    prop::sample::select(vec![Compression::None, Compression::Lz4, Compression::Zstd])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn values_and_keys_round_trip(encoded in encoded_value()) {
        let value = Value::decode(&encoded).unwrap();
        prop_assert_eq!((value.to_bytes(), value.encoded_len()), (encoded.clone(), encoded.len()));
        let key = key::encode(&[value, value]).unwrap();
        prop_assert_eq!(key::decode(&key).ok(), (value != Value::Null).then(|| vec![value, value]));
    }

    #[test]
    fn payloads_round_trip_and_no_prefix_of_one_is_accepted(
        values in prop::collection::vec(encoded_value(), 0..20), compression in compression(), cut in any::<prop::sample::Index>(),
    ) {
        let bytes = payload_of(&values, 2, compression);
        let read: Vec<_> = Payload::parse(&bytes).unwrap().changes().map(|change| change.unwrap().value.to_bytes()).collect();
        prop_assert_eq!(read, values);
        prop_assert!(Payload::parse(&bytes[..cut.index(bytes.len())]).is_err());
    }

    /// Version 1 has no checksum, so the damage reaches the decompressor and the rows.
    #[test]
    fn a_damaged_payload_gives_an_error_or_the_count_that_it_declares(
        values in prop::collection::vec(encoded_value(), 1..5), compression in compression(), damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut bytes = payload_of(&values, 1, compression);
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(payload) = Payload::parse(&bytes) && let Ok(changes) = payload.changes().collect::<Result<Vec<_>, _>>() {
            prop_assert_eq!(changes.len(), payload.rows() as usize);
        }
    }

    #[test]
    fn fragments_fit_their_chunk_and_reassemble(len in 1..5000usize, chunk_size in 220..2000usize) {
        let blob: Vec<_> = (0..len).map(|n| n as u8).collect();
        let (change, mut whole) = (title(Value::Blob(&blob)), Vec::new());
        let splitter = Splitter::new(change, chunk_size).unwrap();
        for index in 0..splitter.count() {
            splitter.with_fragment(index, |row| {
                let fragment = Fragment::parse(row).unwrap();
                whole.extend_from_slice(fragment.piece);
                assert!(row.encoded_len() + 32 <= chunk_size);
                assert_eq!(fragment.reassemble(&whole).ok(), (index + 1 == splitter.count()).then_some(change));
            });
        }
    }
}
