use std::borrow::Cow;
use std::io::Read;

use super::header::Header;
use super::{HEADER_LEN, MAX_BODY_LEN, MAX_CHUNK_LEN};
use crate::{Change, Reader, WireError};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// No LZ4 block expands further.
const MAX_RATIO: usize = 255;

fn check_size(size: u64, limit: usize) -> Result<usize, WireError> {
    let limit = limit.min(MAX_BODY_LEN) as u64;
    if size > limit { Err(WireError::TooLarge { size, limit }) } else { Ok(size as usize) }
}

/// Takes a payload out of its zstd frame.
fn unwrap_zstd(frame: &[u8]) -> Result<Vec<u8>, WireError> {
    let corrupt = || WireError::BadCompression("zstd");
    // Any chunk of ours passes, however well it compresses.
    let limit = frame.len().saturating_mul(MAX_RATIO).clamp(MAX_CHUNK_LEN, MAX_BODY_LEN);
    let mut out = Vec::new();
    if let Some(declared) = zstd::zstd_safe::get_frame_content_size(frame).map_err(|_| corrupt())? {
        cloudsync_host::reserve(&mut out, check_size(declared, limit)?);
    }
    let mut decoder = zstd::stream::read::Decoder::with_buffer(frame).map_err(|_| corrupt())?;
    let mut piece = vec![0; zstd::zstd_safe::BLOCKSIZE_MAX as usize];
    loop {
        cloudsync_host::check_for_interrupts();
        let len = decoder.read(&mut piece).map_err(|error| {
            // The library reports its errors as text alone.
            if error.to_string().contains("Allocation error") {
                cloudsync_host::out_of_memory(limit);
            }
            corrupt()
        })?;
        if len == 0 {
            break;
        }
        check_size((out.len() + len) as u64, limit)?;
        cloudsync_host::append(&mut out, &piece[..len]);
    }
    Ok(out)
}

/// A payload whose header, checksum and sizes hold, and whose LZ4 body is not yet expanded.
pub struct Envelope<'a> {
    header: Header,
    bytes: Cow<'a, [u8]>,
}

impl<'a> Envelope<'a> {
    /// How much [`open`](Self::open) will unwrap, if this is a zstd frame that says.
    pub fn declared_zstd_len(bytes: &[u8]) -> Option<usize> {
        zstd::zstd_safe::get_frame_content_size(bytes)
            .ok()??
            .min(MAX_BODY_LEN as u64)
            .try_into()
            .ok()
    }

    pub fn open(bytes: &'a [u8]) -> Result<Self, WireError> {
        let bytes = if bytes.starts_with(&ZSTD_MAGIC) {
            Cow::Owned(unwrap_zstd(bytes)?)
        } else {
            Cow::Borrowed(bytes)
        };
        let envelope = Self { header: Header::read(&bytes)?, bytes };
        let declared = envelope.header.rows;
        let bytes = envelope.body_len();
        let sent = envelope.bytes.len() - HEADER_LEN;
        check_size(bytes as u64, sent.saturating_mul(MAX_RATIO).saturating_add(64))?;
        if declared as usize > bytes / Change::MIN_ENCODED_LEN {
            return Err(WireError::BadRowCount { declared, bytes });
        }
        Ok(envelope)
    }

    pub fn rows(&self) -> u32 {
        self.header.rows
    }

    /// The body's length once expanded.
    pub fn body_len(&self) -> usize {
        match self.header.expanded_len {
            0 => self.bytes.len() - HEADER_LEN,
            len => len as usize,
        }
    }

    pub fn expand(self) -> Result<Payload<'a>, WireError> {
        let Self { header, bytes } = self;
        if header.expanded_len == 0 {
            return Ok(Payload { header, bytes, body_start: HEADER_LEN });
        }
        let len = header.expanded_len as usize;
        let mut body = cloudsync_host::with_capacity(len);
        body.resize(len, 0);
        match lz4_flex::block::decompress_into(&bytes[HEADER_LEN..], &mut body) {
            Ok(got) if got == len => Ok(Payload { header, bytes: body.into(), body_start: 0 }),
            _ => Err(WireError::BadCompression("LZ4")),
        }
    }
}

/// An expanded payload.
pub struct Payload<'a> {
    header: Header,
    bytes: Cow<'a, [u8]>,
    body_start: usize,
}

impl<'a> Payload<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, WireError> {
        Envelope::open(bytes)?.expand()
    }

    pub fn version(&self) -> u8 {
        self.header.version
    }

    pub fn rows(&self) -> u32 {
        self.header.rows
    }

    pub fn schema_hash(&self) -> u64 {
        self.header.schema_hash
    }

    pub fn body(&self) -> &[u8] {
        &self.bytes[self.body_start..]
    }

    /// The change that starts at this offset in the body.
    pub fn change_at(&self, offset: usize) -> Result<Change<'_>, WireError> {
        Change::decode(&mut self.reader_at(offset)?)
    }

    /// Only its key.
    pub fn key_at(&self, offset: usize) -> Result<&[u8], WireError> {
        Change::decode_table_and_key(&mut self.reader_at(offset)?).map(|[_, key]| key)
    }

    fn reader_at(&self, offset: usize) -> Result<Reader<'_>, WireError> {
        let rest = self.body().get(offset..).ok_or(WireError::Truncated)?;
        Ok(Reader::for_payload_version(rest, self.header.version))
    }

    pub fn changes(&self) -> Changes<'_> {
        let reader = Reader::for_payload_version(self.body(), self.header.version);
        Changes { reader, body_len: self.body().len(), declared: self.header.rows, read: 0 }
    }
}

/// A payload's changes in order. An error is the last item.
pub struct Changes<'a> {
    reader: Reader<'a>,
    body_len: usize,
    declared: u32,
    read: u32,
}

impl Changes<'_> {
    /// Where in the body the next change starts.
    pub fn offset(&self) -> usize {
        self.body_len - self.reader.rest().len()
    }
}

impl<'a> Iterator for Changes<'a> {
    type Item = Result<Change<'a>, WireError>;

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some((self.declared - self.read) as usize + 1))
    }

    fn next(&mut self) -> Option<Self::Item> {
        let change = if self.read < self.declared {
            self.read += 1;
            Change::decode(&mut self.reader)
        } else {
            // The checksum does not cover the count, and a low one would drop changes unseen.
            // Other trailing bytes are ignored, as devices ignore them.
            Change::decode(&mut self.reader).ok()?;
            Err(WireError::UncountedRows(self.declared))
        };
        if change.is_err() {
            // Nothing after an error can be trusted, so the iteration ends here.
            self.read = self.declared;
            self.reader = Reader::new(&[]);
        }
        Some(change)
    }
}
