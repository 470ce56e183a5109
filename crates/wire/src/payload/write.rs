use super::header::Header;
use super::{HEADER_LEN, MAX_BODY_LEN};
use crate::{Change, Reader, WireError};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    /// What devices read.
    Lz4,
    /// One standard frame around a whole uncompressed payload.
    Zstd,
}

impl Compression {
    pub fn from_name(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "none" => Some(Self::None),
            "lz4" => Some(Self::Lz4),
            "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// Gathers changes into payloads. Its buffers are reused from one payload to the next.
pub struct PayloadWriter {
    /// Room for the header, then the body.
    plain: Vec<u8>,
    compressed: Vec<u8>,
    rows: u32,
}

impl Default for PayloadWriter {
    fn default() -> Self {
        Self { plain: vec![0; HEADER_LEN], compressed: Vec::new(), rows: 0 }
    }
}

impl PayloadWriter {
    pub fn rows(&self) -> u32 {
        self.rows
    }

    /// The payload's size before compression, header included.
    pub fn size(&self) -> usize {
        self.plain.len()
    }

    #[inline]
    pub fn push(&mut self, change: &Change) -> Result<(), WireError> {
        let before = self.plain.len();
        change.encode(&mut self.plain);
        let size = self.plain.len() - HEADER_LEN;
        if size > MAX_BODY_LEN {
            self.plain.truncate(before);
            return Err(WireError::TooLarge { size: size as u64, limit: MAX_BODY_LEN as u64 });
        }
        self.rows += 1;
        Ok(())
    }

    /// Those pushed since the last [`clear`](Self::clear).
    pub fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        let mut reader = Reader::new(&self.plain[HEADER_LEN..]);
        (0..self.rows).map(move |_| Change::decode(&mut reader).expect("it has been encoded here"))
    }

    pub fn clear(&mut self) {
        self.plain.truncate(HEADER_LEN);
        self.rows = 0;
    }

    /// The payload of the changes pushed since the last [`clear`](Self::clear).
    pub fn finish(
        &mut self,
        version: u8,
        schema_hash: u64,
        compression: Compression,
    ) -> Result<&[u8], WireError> {
        let mut header = Header { version, expanded_len: 0, rows: self.rows, schema_hash };
        if compression == Compression::Lz4 {
            let body = &self.plain[HEADER_LEN..];
            let bound = lz4_flex::block::get_maximum_output_size(body.len());
            let out = at_least(&mut self.compressed, HEADER_LEN + bound);
            let len = lz4_flex::block::compress_into(body, &mut out[HEADER_LEN..])
                .map_err(|_| WireError::BadCompression("LZ4"))?;
            if len <= body.len() {
                header.expanded_len = body.len() as u32;
                let payload = &mut self.compressed[..HEADER_LEN + len];
                header.write(payload);
                return Ok(payload);
            }
        }
        header.write(&mut self.plain);
        if compression != Compression::Zstd {
            return Ok(&self.plain);
        }
        let out = at_least(&mut self.compressed, zstd::zstd_safe::compress_bound(self.plain.len()));
        let len = zstd::bulk::compress_to_buffer(&self.plain, out, zstd::DEFAULT_COMPRESSION_LEVEL)
            // The buffer is large enough for any input, so only zstd's own memory can have run out.
            .unwrap_or_else(|_| cloudsync_host::out_of_memory(self.plain.len()));
        Ok(&out[..len])
    }
}

/// A compressor asks for room for its worst case. Memory that is zeroed by the system costs nothing
/// until it is written, and most of this never is.
fn at_least(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.len() < len {
        // The next payload may be a little larger.
        let len = len + len / 16;
        *buffer = Vec::new();
        cloudsync_host::ensure_room(len);
        *buffer = vec![0; len];
    }
    buffer
}
