//! Control data is what an entry says beside its clocks: who is to hear of a delete, or what one reader must be
//! told because its access may have changed.
//!
//! It is stored as a kind, a number, two strings with their lengths, and for a recheck the points at which its
//! segments are split. An image is each column's id, and then its value as on the wire.

use cloudsync_host as host;
use cloudsync_wire::{Reader, Value};

use crate::entry::{CorruptEntry, put_number, take_number, take_sized};
use crate::position::DevicePosition;
use crate::{ColumnId, Position, TableId};

/// Some of the values that a row had, each with its column's number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Image<'a>(pub &'a [u8]);

pub type ImageValues<'a> = Vec<(ColumnId, Value<'a>)>;

impl<'a> Image<'a> {
    pub const EMPTY: Self = Self(&[]);

    pub fn pack<'v>(values: impl IntoIterator<Item = (ColumnId, Value<'v>)>) -> Vec<u8> {
        let mut out = Vec::with_capacity(128);
        for (column, value) in values {
            Self::push(&mut out, column, value);
        }
        out
    }

    #[inline]
    pub fn push(packed: &mut Vec<u8>, column: ColumnId, value: Value) {
        host::reserve(packed, value.encoded_len() + 8);
        put_number(packed, column.into());
        value.encode(packed);
    }

    pub fn values(self) -> Result<ImageValues<'a>, CorruptEntry> {
        let mut bytes = self.0;
        let mut values = Vec::new();
        while !bytes.is_empty() {
            let column = take_number(&mut bytes)?;
            let mut reader = Reader::new(bytes);
            values.push((column, reader.value().map_err(|_| CorruptEntry)?));
            bytes = reader.rest();
        }
        Ok(values)
    }
}

/// Each `row` is a log key. Each `acknowledged` is the device's before the upload that caused it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Control<'a> {
    /// On a tombstone, which is for those whose policies pass the image.
    Deleted(Image<'a>),
    /// On the tombstone of a row that this database never had, which is for nobody.
    NeverHad,
    /// The row has ceased to have this image.
    MoveOut {
        row: &'a [u8],
        image: Image<'a>,
        was_deleted: bool,
    },
    /// One device's changes to a row were refused.
    Refusal {
        acknowledged: DevicePosition,
    },
    /// One device has uploaded changes to a row that it may not see, or has with other scope values.
    Unseen {
        acknowledged: DevicePosition,
        row: &'a [u8],
        sent_key: &'a [u8],
        /// The row was hidden and nothing has won, so the device may hold other values under the same clocks.
        may_differ: bool,
    },
    /// One device has spelled a row's key otherwise than it goes out, and must give up its own spelling.
    Respelled {
        row: &'a [u8],
        sent_key: &'a [u8],
    },
    /// One device has counted a row's lives otherwise than the server has.
    Renumbered {
        row: &'a [u8],
        sent_key: &'a [u8],
    },
    Recheck(Recheck<'a>),
    /// Release 0.3.0 has logged it for a write to a membership. It is for nobody.
    OfMembership,
}

/// Has some readers go through a part of the older log again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Recheck<'a> {
    pub reason: RecheckReason<'a>,
    /// They cut the older log into segments, in ascending order. Each segment has a version of its
    /// own, and the entry's version is the next after those.
    pub split_points: Vec<Position>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecheckReason<'a> {
    /// A download has found that the policies answer otherwise than one device's record had it.
    Access(AccessReplay<'a>),
    /// An owner has asked for it. `None` stands for all tracked tables, and for everybody.
    Order { table: Option<TableId>, subject: Option<&'a [u8]> },
    /// One device, or every device, may have passed over changes that its schema had no place for.
    CatchUp { device: Option<&'a [u8]>, tables: TableList<'a>, withdraws: bool },
}

/// One part of the replay for a batch of differences. A long one takes several, so that no request
/// takes many versions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AccessReplay<'a> {
    pub device: &'a [u8],
    pub batch: i64,
    /// Where in the older log it starts. That is zero for the first part.
    pub from: Position,
    /// Where the next part will start, if there is one.
    pub rest: Option<Position>,
}

/// Tables' ids, of four bytes each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TableList<'a>(pub &'a [u8]);

impl TableList<'_> {
    pub fn pack(tables: impl IntoIterator<Item = TableId>) -> Vec<u8> {
        tables.into_iter().flat_map(TableId::to_be_bytes).collect()
    }

    pub fn contains(self, table: TableId) -> bool {
        self.0.as_chunks().0.contains(&table.to_be_bytes())
    }
}

impl Recheck<'_> {
    pub const MAX_SEGMENTS: usize = 512;

    /// The version of its first segment, if its entry is at `position`.
    pub fn first_version(&self, position: Position) -> i64 {
        position.version() - self.split_points.len() as i64 - 1
    }
}

// The first byte of control data.
const DELETED: u8 = 1;
const NEVER_HAD: u8 = 2;
const MOVE_OUT: u8 = 3;
const MOVE_OUT_BY_DELETE: u8 = 4;
const MEMBERSHIP_DELETE: u8 = 5;
const REFUSAL: u8 = 6;
const UNSEEN: u8 = 7;
const JOINING: u8 = 8;
const LEAVING: u8 = 9;
const ORDER_FOR_ALL: u8 = 10;
const ORDER_FOR_ONE: u8 = 11;
const CATCH_UP: u8 = 12;
const RESPELLED: u8 = 13;
const RENUMBERED: u8 = 14;
const ACCESS: u8 = 15;
const UNSEEN_AND_UNWRITTEN: u8 = 16;

/// All control data has the same form: its kind, a number, two strings, and then any split points.
fn packed(kind: u8, number: i64, first: &[u8], second: &[u8]) -> Vec<u8> {
    let mut out = host::with_capacity(32 + first.len() + second.len());
    out.push(kind);
    put_number(&mut out, number.cast_unsigned());
    for string in [first, second] {
        put_number(&mut out, string.len() as u64);
        out.extend_from_slice(string);
    }
    out
}

impl RecheckReason<'_> {
    pub fn pack(self) -> Vec<u8> {
        match self {
            Self::Access(AccessReplay { device, batch, from, rest }) => {
                let bounds = [from, rest.unwrap_or_default()].map(|it| it.0.to_be_bytes());
                packed(ACCESS, batch, device, bounds.as_flattened())
            }
            Self::Order { table, subject } => {
                let kind = if subject.is_some() { ORDER_FOR_ONE } else { ORDER_FOR_ALL };
                packed(kind, table.unwrap_or(0).into(), subject.unwrap_or_default(), &[])
            }
            Self::CatchUp { device, tables, withdraws } => {
                packed(CATCH_UP, withdraws.into(), device.unwrap_or_default(), tables.0)
            }
        }
    }
}

impl<'a> Control<'a> {
    pub fn pack(&self) -> Vec<u8> {
        match *self {
            Self::Deleted(image) => packed(DELETED, 0, image.0, &[]),
            Self::NeverHad => packed(NEVER_HAD, 0, &[], &[]),
            Self::MoveOut { row, image, was_deleted } => {
                packed(if was_deleted { MOVE_OUT_BY_DELETE } else { MOVE_OUT }, 0, image.0, row)
            }
            Self::OfMembership => packed(MEMBERSHIP_DELETE, 0, &[], &[]),
            Self::Refusal { acknowledged } => packed(REFUSAL, acknowledged.0, &[], &[]),
            Self::Unseen { acknowledged, row, sent_key, may_differ } => packed(
                if may_differ { UNSEEN_AND_UNWRITTEN } else { UNSEEN },
                acknowledged.0,
                sent_key,
                row,
            ),
            Self::Respelled { row, sent_key } => packed(RESPELLED, 0, sent_key, row),
            Self::Renumbered { row, sent_key } => packed(RENUMBERED, 0, sent_key, row),
            Self::Recheck(Recheck { reason, ref split_points }) => {
                let mut out = reason.pack();
                let mut previous = 0;
                for &Position(split_point) in split_points {
                    put_number(&mut out, (split_point - previous).cast_unsigned());
                    previous = split_point;
                }
                out
            }
        }
    }

    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, CorruptEntry> {
        let bytes = &mut bytes;
        let kind = *bytes.split_off_first().ok_or(CorruptEntry)?;
        let number: i64 = take_number(bytes)?;
        let first = take_sized(bytes)?;
        let row = take_sized(bytes)?;
        let image = Image(first);
        let id = || i32::try_from(number).map_err(|_| CorruptEntry);
        let reason = match kind {
            DELETED => return Ok(Self::Deleted(image)),
            NEVER_HAD => return Ok(Self::NeverHad),
            MOVE_OUT | MOVE_OUT_BY_DELETE => {
                return Ok(Self::MoveOut { row, image, was_deleted: kind != MOVE_OUT });
            }
            MEMBERSHIP_DELETE | JOINING | LEAVING => return Ok(Self::OfMembership),
            REFUSAL => return Ok(Self::Refusal { acknowledged: DevicePosition(number) }),
            UNSEEN | UNSEEN_AND_UNWRITTEN => {
                return Ok(Self::Unseen {
                    acknowledged: DevicePosition(number),
                    row,
                    sent_key: first,
                    may_differ: kind != UNSEEN,
                });
            }
            RESPELLED => return Ok(Self::Respelled { row, sent_key: first }),
            RENUMBERED => return Ok(Self::Renumbered { row, sent_key: first }),
            ACCESS => {
                let ([from, rest], []) = row.as_chunks() else { return Err(CorruptEntry) };
                let [from, rest] = [from, rest].map(|&it| Position(i64::from_be_bytes(it)));
                let rest = Some(rest).filter(|&rest| rest > from);
                RecheckReason::Access(AccessReplay { device: first, batch: number, from, rest })
            }
            ORDER_FOR_ALL | ORDER_FOR_ONE => RecheckReason::Order {
                table: Some(id()?).filter(|&table| table != 0),
                subject: (kind == ORDER_FOR_ONE).then_some(first),
            },
            CATCH_UP => RecheckReason::CatchUp {
                device: Some(first).filter(|device| !device.is_empty()),
                tables: TableList(row),
                withdraws: number != 0,
            },
            _ => return Err(CorruptEntry),
        };
        let mut split_points = Vec::new();
        let mut split_point = 0_i64;
        while !bytes.is_empty() {
            split_point = split_point.checked_add(take_number(bytes)?).ok_or(CorruptEntry)?;
            split_points.push(Position(split_point));
        }
        Ok(Self::Recheck(Recheck { reason, split_points }))
    }

    /// The old values that it holds, if any.
    pub fn image_mut(&mut self) -> Option<&mut Image<'a>> {
        match self {
            Self::Deleted(image) | Self::MoveOut { image, .. } => Some(image),
            _ => None,
        }
    }
}
