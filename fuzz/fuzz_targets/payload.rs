//! Everything that an upload's bytes go through before they reach a table.
#![no_main]

use cloudsync_wire::fragment::Fragment;
use cloudsync_wire::payload::Payload;
use cloudsync_wire::{Change, Reader, key};

fn read(bytes: &[u8]) {
    let Ok(payload) = Payload::parse(bytes) else { return };
    for change in payload.changes().flatten() {
        let mut encoded = Vec::new();
        change.encode(&mut encoded);
        assert_eq!(encoded.len(), change.encoded_len());
        assert_eq!(Change::decode(&mut Reader::new(&encoded)).unwrap().key, change.key);
        _ = (key::decode_from_payload(change.key, payload.version()), key::describe(change.key));
        if let Ok(fragment) = Fragment::parse(&change) {
            _ = fragment.reassemble(fragment.piece);
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read(bytes);
    // No mutation keeps a checksum right, and version 1 has none.
    if bytes.len() > 4 {
        read(&[b"CLSY\x01", &bytes[5..]].concat());
    }
});
