//! Values too large for a chunk, sent in pieces as version 3 payloads.

use crate::fnv::{Fnv, PRIME};
use crate::payload::{HEADER_LEN, MAX_BODY_LEN};
use crate::value::width;
use crate::{Change, Value, WireError};

const PREFIX: &str = "__cloudsync_frag_v1__:";

/// A change must leave this much of a chunk unused, or go as fragments.
const CHUNK_MARGIN: usize = 16_384;

pub fn is_oversized(encoded_len: usize, chunk_size: usize) -> bool {
    encoded_len + HEADER_LEN + CHUNK_MARGIN > chunk_size
}

/// Ties the pieces of one value together, and to the change that they belong to.
fn value_id(change: &Change, sum: u64, total: u64) -> u128 {
    let &Change { table, key, column, site, .. } = change;
    let [col_version, db_version, cl, seq] =
        [change.col_version, change.db_version, change.cl, change.seq].map(i64::cast_unsigned);
    // The id is two hashes of the same fields. Their order is fixed by what devices compute.
    let mut high = Fnv::new();
    for bytes in [table, b"\x1f", key, b"\x1f", column, b"\x1f", site] {
        high = high.bytes(bytes);
    }
    for number in [col_version, db_version, cl, seq, sum, total] {
        high = high.number(number);
    }
    let mut low = Fnv(PRIME).number(total).number(sum);
    for bytes in [site, column, key, table] {
        low = low.bytes(bytes);
    }
    for number in [seq, cl, db_version, col_version] {
        low = low.number(number);
    }
    u128::from(high.0) << 64 | u128::from(low.0)
}

/// Cuts one change into fragments that each fill a chunk.
pub struct Splitter<'a> {
    change: Change<'a>,
    encoded: Vec<u8>,
    id: u128,
    sum: u64,
    piece_len: usize,
    count: usize,
}

impl<'a> Splitter<'a> {
    pub fn new(change: Change<'a>, chunk_size: usize) -> Result<Self, WireError> {
        let encoded = change.value.to_bytes();
        let sum = Fnv::new().bytes(&encoded).0;
        let id = value_id(&change, sum, encoded.len() as u64);
        let mut splitter = Self { change, encoded, id, sum, piece_len: 0, count: 1 };
        // The count's digits lengthen the name, which shortens the pieces, which raises the count.
        loop {
            let name = splitter.name(splitter.count - 1);
            let others = Change { column: &name, value: Value::Null, ..change }.encoded_len() - 1;
            let room = chunk_size.saturating_sub(HEADER_LEN + others);
            let piece_len = room.saturating_sub(1 + width(room as u64));
            if piece_len == 0 {
                return Err(WireError::NoRoomForFragment);
            }
            if piece_len == splitter.piece_len {
                return Ok(splitter);
            }
            splitter.piece_len = piece_len;
            splitter.count = splitter.encoded.len().div_ceil(piece_len);
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Where piece `index` starts in the encoded value.
    pub fn offset_of(&self, index: usize) -> usize {
        index * self.piece_len
    }

    /// The piece that starts at `offset`, if one does.
    pub fn index_at(&self, offset: usize) -> Option<usize> {
        (offset.is_multiple_of(self.piece_len) && offset < self.encoded.len())
            .then(|| offset / self.piece_len)
    }

    pub fn with_fragment<R>(&self, index: usize, use_it: impl FnOnce(&Change) -> R) -> R {
        let rest = &self.encoded[self.offset_of(index)..];
        let value = Value::Blob(&rest[..rest.len().min(self.piece_len)]);
        use_it(&Change { column: &self.name(index), value, ..self.change })
    }

    fn name(&self, index: usize) -> Vec<u8> {
        let Self { id, sum, count, .. } = self;
        let total = self.encoded.len();
        let start = format!("{PREFIX}{id:032x}:{sum:016x}:{index}:{count}:{total}:");
        [start.as_bytes(), self.change.column].concat()
    }
}

/// A received piece whose id matches its fields.
#[derive(Debug)]
pub struct Fragment<'a> {
    pub id: u128,
    pub index: u32,
    pub count: u32,
    /// The length of the whole encoded value.
    pub total: usize,
    pub piece: &'a [u8],
    /// The original change, with NULL in place of its value.
    pub change: Change<'a>,
    sum: u64,
}

impl<'a> Fragment<'a> {
    pub fn parse(row: &Change<'a>) -> Result<Self, WireError> {
        use WireError::BadFragment;
        let bad_name = || BadFragment("its name is not well formed");
        let name = row.column.strip_prefix(PREFIX.as_bytes()).ok_or_else(bad_name)?;
        let mut fields = name.splitn(6, |&byte| byte == b':');
        let mut number = |radix| {
            let digits = str::from_utf8(fields.next()?).ok().filter(|d| !d.starts_with('+'))?;
            u128::from_str_radix(digits, radix).ok()
        };
        let [Some(id), Some(sum), Some(index), Some(count), Some(total)] =
            [16, 16, 10, 10, 10].map(&mut number)
        else {
            return Err(bad_name());
        };
        let column = fields.next().filter(|column| !column.is_empty()).ok_or_else(bad_name)?;
        let sum = u64::try_from(sum).map_err(|_| bad_name())?;
        let total = u64::try_from(total).map_err(|_| bad_name())?;
        if total > MAX_BODY_LEN as u64 {
            return Err(WireError::TooLarge { size: total, limit: MAX_BODY_LEN as u64 });
        }
        let Value::Blob(piece) = row.value else { return Err(BadFragment("it is not a blob")) };
        if index >= count
            || piece.is_empty()
            || count - 1 > total.saturating_sub(piece.len() as u64).into()
            || piece.len() as u64 > total
        {
            return Err(BadFragment("its index, count and lengths disagree"));
        }
        let change = Change { column, value: Value::Null, ..*row };
        if id != value_id(&change, sum, total) {
            return Err(BadFragment("its id does not match its fields"));
        }
        Ok(Self {
            id,
            index: index as u32,
            count: count as u32,
            total: total as usize,
            piece,
            change,
            sum,
        })
    }

    /// The original change, given all of its value's pieces joined in order.
    pub fn reassemble<'w>(&self, whole: &'w [u8]) -> Result<Change<'w>, WireError>
    where
        'a: 'w,
    {
        if whole.len() != self.total || Fnv::new().bytes(whole).0 != self.sum {
            return Err(WireError::BadFragment("the joined pieces do not match their checksum"));
        }
        Ok(Change { value: Value::decode(whole)?, ..self.change })
    }
}
