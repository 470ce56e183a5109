use std::cmp::Ordering;

use crate::WireError;

// The low three bits of a tag. The high five count the bytes of the number that follows.
const NEGATIVE_INTEGER: u8 = 0;
const INTEGER: u8 = 1;
const FLOAT: u8 = 2;
const TEXT: u8 = 3;
const BLOB: u8 = 4;
const NULL: u8 = 5;
const SMALLEST_INTEGER: u8 = 6;
const NEGATIVE_FLOAT: u8 = 7;

/// One of SQLite's five storage classes. Text is bytes: devices do not promise valid UTF-8.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Float(f64),
    Text(&'a [u8]),
    Blob(&'a [u8]),
}

/// The fewest bytes, at least one, that hold `number`.
pub(crate) fn width(number: u64) -> usize {
    (number | 1).ilog2() as usize / 8 + 1
}

#[inline(always)]
fn put_number(out: &mut Vec<u8>, kind: u8, number: u64) {
    if let Ok(small) = u8::try_from(number) {
        out.extend_from_slice(&[8 + kind, small]);
    } else {
        // A copy of fixed size and a truncation beat a copy of variable size.
        let width = width(number);
        let end = out.len() + 1 + width;
        out.push(8 * width as u8 + kind);
        out.extend_from_slice(&(number << (64 - 8 * width)).to_be_bytes());
        out.truncate(end);
    }
}

impl<'a> Value<'a> {
    // Most callers know the class, and only once it is inlined does the match fold away.
    #[inline(always)]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let content = self.encode_header(out);
        if !content.is_empty() {
            cloudsync_host::append(out, content);
        }
    }

    /// Writes all but the content of a text or a blob, which it returns.
    #[inline(always)]
    pub fn encode_header(&self, out: &mut Vec<u8>) -> &'a [u8] {
        // A tag and a number, which is briefly written at its full width.
        cloudsync_host::reserve(out, 9);
        match *self {
            Value::Null => out.push(NULL),
            Value::Integer(i64::MIN) => out.push(SMALLEST_INTEGER),
            Value::Integer(n) if n < 0 => put_number(out, NEGATIVE_INTEGER, n.unsigned_abs()),
            Value::Integer(n) => put_number(out, INTEGER, n.unsigned_abs()),
            Value::Float(x) => {
                let (tag, magnitude) = if x < 0.0 { (NEGATIVE_FLOAT, -x) } else { (FLOAT, x) };
                out.push(tag);
                out.extend_from_slice(&magnitude.to_le_bytes());
            }
            Value::Text(bytes) => {
                put_number(out, TEXT, bytes.len() as u64);
                return bytes;
            }
            Value::Blob(bytes) => {
                put_number(out, BLOB, bytes.len() as u64);
                return bytes;
            }
        }
        &[]
    }

    #[inline(always)]
    pub fn encoded_len(&self) -> usize {
        match *self {
            Value::Null | Value::Integer(i64::MIN) => 1,
            Value::Integer(n) => 1 + width(n.unsigned_abs()),
            Value::Float(_) => 9,
            Value::Text(bytes) | Value::Blob(bytes) => 1 + width(bytes.len() as u64) + bytes.len(),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = cloudsync_host::with_capacity(self.encoded_len() + 8);
        self.encode(&mut out);
        out
    }

    /// Reads `bytes` as exactly one value.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, WireError> {
        let mut reader = Reader::new(bytes);
        let value = reader.value()?;
        if reader.rest().is_empty() { Ok(value) } else { Err(WireError::BadField("col_value")) }
    }

    /// The order in which every peer breaks a tie between two writes of equal version.
    pub fn tie_order(&self, other: &Value) -> Ordering {
        fn before_nul(text: &[u8]) -> &[u8] {
            text.split(|&byte| byte == 0).next().unwrap_or_default()
        }
        match (self, other) {
            (Value::Integer(a), Value::Integer(b)) => a.cmp(b),
            (Value::Float(a), Value::Float(b)) => a.partial_cmp(b).unwrap_or(Ordering::Equal),
            (Value::Text(a), Value::Text(b)) => before_nul(a).cmp(before_nul(b)),
            (Value::Blob(a), Value::Blob(b)) => a.cmp(b),
            _ => self.class_rank().cmp(&other.class_rank()),
        }
    }

    fn class_rank(&self) -> u8 {
        match self {
            Value::Null => 0,
            Value::Blob(_) => 1,
            Value::Text(_) => 2,
            Value::Float(_) => 3,
            Value::Integer(_) => 4,
        }
    }
}

/// Reads values that stand back to back.
#[derive(Debug, Clone)]
pub struct Reader<'a> {
    rest: &'a [u8],
    big_endian_floats: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, big_endian_floats: false }
    }

    /// Version 1 payloads, from sqlite-sync 0.8, hold their floats in the other byte order.
    pub fn for_payload_version(bytes: &'a [u8], version: u8) -> Self {
        Self { rest: bytes, big_endian_floats: version == 1 }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    // Most callers expect one class, and only once it is inlined do the others fold away.
    #[inline(always)]
    pub fn value(&mut self) -> Result<Value<'a>, WireError> {
        let tag = self.take(1)?[0];
        Ok(match (tag & 7, tag >> 3) {
            (NULL, 0) => Value::Null,
            (SMALLEST_INTEGER, 0) => Value::Integer(i64::MIN),
            (FLOAT, 0) => Value::Float(self.float()?),
            (NEGATIVE_FLOAT, 0) => Value::Float(-self.float()?),
            (INTEGER, width @ 1..=8) => Value::Integer(self.magnitude(width)?),
            (NEGATIVE_INTEGER, width @ 1..=8) => Value::Integer(-self.magnitude(width)?),
            (TEXT, width @ 1..=8) => Value::Text(self.sized(width)?),
            (BLOB, width @ 1..=8) => Value::Blob(self.sized(width)?),
            _ => return Err(WireError::BadTag(tag)),
        })
    }

    #[inline(always)]
    fn take(&mut self, len: usize) -> Result<&'a [u8], WireError> {
        self.rest.split_off(..len).ok_or(WireError::Truncated)
    }

    #[inline(always)]
    fn unsigned(&mut self, width: u8) -> Result<u64, WireError> {
        Ok(self.take(width.into())?.iter().fold(0, |n, &byte| n << 8 | u64::from(byte)))
    }

    #[inline(always)]
    fn magnitude(&mut self, width: u8) -> Result<i64, WireError> {
        self.unsigned(width)?.try_into().map_err(|_| WireError::IntegerOverflow)
    }

    #[inline(always)]
    fn sized(&mut self, width: u8) -> Result<&'a [u8], WireError> {
        let len = self.unsigned(width)?.try_into().map_err(|_| WireError::Truncated)?;
        self.take(len)
    }

    fn float(&mut self) -> Result<f64, WireError> {
        let bits = self.unsigned(8)?;
        Ok(f64::from_bits(if self.big_endian_floats { bits } else { bits.swap_bytes() }))
    }
}
