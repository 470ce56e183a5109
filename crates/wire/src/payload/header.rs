use super::{FRAGMENTS_VERSION, HEADER_LEN};
use crate::fnv::Fnv;
use crate::{Change, WireError};

const SIGNATURE: &[u8; 4] = b"CLSY";

/// The sqlite-sync release whose format we write. Readers ignore it.
const FORMAT_RELEASE: [u8; 3] = [1, 2, 2];

#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    pub version: u8,
    /// Zero when the body is not compressed.
    pub expanded_len: u32,
    pub rows: u32,
    pub schema_hash: u64,
}

fn checksum(body: &[u8]) -> [u8; 6] {
    let [_, _, low @ ..] = Fnv::new().bytes(body).0.to_be_bytes();
    low
}

impl Header {
    /// Fills the room that `payload` has left before its body.
    pub fn write(&self, payload: &mut [u8]) {
        let (header, body) = payload.split_at_mut(HEADER_LEN);
        header[..4].copy_from_slice(SIGNATURE);
        header[4] = self.version;
        header[5..8].copy_from_slice(&FORMAT_RELEASE);
        header[8..12].copy_from_slice(&self.expanded_len.to_be_bytes());
        header[12..14].copy_from_slice(&Change::FIELDS.to_be_bytes());
        header[14..18].copy_from_slice(&self.rows.to_be_bytes());
        header[18..26].copy_from_slice(&self.schema_hash.to_be_bytes());
        header[26..].copy_from_slice(&checksum(body));
    }

    pub fn read(payload: &[u8]) -> Result<Self, WireError> {
        let (header, body) =
            payload.split_at_checked(HEADER_LEN).ok_or(WireError::NoHeader(payload.len()))?;
        let number = |from, to| header[from..to].iter().fold(0, |n, &b: &u8| n << 8 | u64::from(b));
        let version = header[4];
        let fields = number(12, 14) as u16;
        if !header.starts_with(SIGNATURE) {
            Err(WireError::BadSignature)
        } else if !(1..=FRAGMENTS_VERSION).contains(&version) {
            Err(WireError::BadVersion(version))
        } else if fields != Change::FIELDS {
            Err(WireError::BadFieldCount(fields))
        } else if version > 1 && header[26..] != checksum(body) {
            Err(WireError::BadChecksum)
        } else {
            Ok(Self {
                version,
                expanded_len: number(8, 12) as u32,
                rows: number(14, 18) as u32,
                schema_hash: number(18, 26),
            })
        }
    }
}
