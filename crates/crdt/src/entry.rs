//! The stored form of a log entry: the clocks that one write by one author left on one row.
//!
//! Numbers are in LEB128. An entry starts with its flags, its causal length and its count of clocks. If flagged,
//! the hint, the author, the key as its creator spelled it, and control data follow. Then each clock has its column
//! id with flags, its version, its distance before the entry's last position, a block's position, and if flagged
//! whom it gives way to.

use std::borrow::Borrow;

use cloudsync_error::Error;
use cloudsync_wire::SiteId;

use crate::history::MAX_CLOCKS_PER_ENTRY;
use crate::{Clock, ColumnId, GivesWay, Name, Position, Yields};

const HAS_AUTHOR: u8 = 1;
const HAS_SPELLING: u8 = 2;
const HAS_HINT: u8 = 4;
const HAS_PARTITION: u8 = 8;
/// Each clock says whom it gives way to, if anybody.
const HAS_SYNTHETIC_CLOCKS: u8 = 16;
const HAS_CONTROL: u8 = 32;
/// The other bits are zero in this format, and are left to mark later ones.
const KNOWN_FLAGS: u8 = 63;

// The low bits of a clock's first number. The rest is the column id, or zero for the sentinel.
const IS_BLOCK: u64 = 1;
const IS_WITHHELD: u64 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a log entry is corrupt, or was written by a later release")]
pub struct CorruptEntry;

impl From<CorruptEntry> for Error {
    fn from(error: CorruptEntry) -> Self {
        Self::corrupt(error.to_string())
    }
}

/// Where the row was when the entry was written. It may be stale, so it is always verified.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hint {
    /// The oid of the row's partition; zero if the table is not partitioned.
    pub partition: u32,
    pub block: u32,
    pub offset: u16,
}

#[inline]
pub(crate) fn put_number(out: &mut Vec<u8>, number: u64) {
    leb128::write::unsigned(out, number).expect("writing to a Vec cannot fail");
}

#[inline(always)]
pub(crate) fn take_number<T: TryFrom<u64>>(bytes: &mut &[u8]) -> Result<T, CorruptEntry> {
    let number = match bytes.split_first() {
        // Nearly every number is one byte.
        Some((&small @ ..0x80, rest)) => {
            *bytes = rest;
            small.into()
        }
        _ => leb128::read::unsigned(bytes).map_err(|_| CorruptEntry)?,
    };
    number.try_into().map_err(|_| CorruptEntry)
}

fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    // This also makes room for the numbers that follow. Writing those cannot report a lack of
    // memory, so it must never be what grows a large buffer.
    cloudsync_host::reserve(out, bytes.len() + 64 * MAX_CLOCKS_PER_ENTRY);
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub(crate) fn take_sized<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], CorruptEntry> {
    let len = take_number(bytes)?;
    bytes.split_off(..len).ok_or(CorruptEntry)
}

/// An entry ready to store. Block texts stand apart, so that a scan need not detoast them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Packed {
    pub clocks: Vec<u8>,
    pub texts: Vec<u8>,
}

/// A stored entry, read without copying.
#[derive(Debug, Clone, Copy)]
pub struct Entry<'a> {
    /// That of the last change that the entry has ever held, so that a scan from any of its
    /// changes finds it.
    pub position: Position,
    pub cl: i64,
    pub changes: usize,
    pub author: Option<&'a SiteId>,
    /// The key as it is sent to devices, if the log key does not hold exactly that.
    pub spelling: Option<&'a [u8]>,
    pub hint: Option<Hint>,
    /// A packed [`Control`](crate::Control).
    pub control: Option<&'a [u8]>,
    has_synthetic_clocks: bool,
    clocks: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target<'a> {
    Sentinel,
    Column(ColumnId),
    /// The column's clock, where it has blocks too. It is stored as a block without a position.
    WholeText(ColumnId),
    Block(ColumnId, &'a [u8]),
}

#[derive(Debug, Clone, Copy)]
pub struct PackedClock<'a> {
    pub position: Position,
    pub target: Target<'a>,
    pub version: i64,
    pub withheld: bool,
    /// As [`put_gives_way`] packs it.
    gives_way: u64,
    gives_way_to: Option<&'a SiteId>,
}

impl PackedClock<'_> {
    pub(crate) fn gives_way(&self) -> Option<GivesWay> {
        let yields = match self.gives_way >> 1 & 3 {
            0 => return None,
            1 => Yields::ToWriter,
            2 => Yields::ToLaterWrites,
            _ => Yields::ToLaterWritesAndTies,
        };
        let above = (self.gives_way >> 3).cast_signed();
        Some(GivesWay { writer: self.gives_way_to.copied(), above, yields })
    }
}

fn take_site<'a>(bytes: &mut &'a [u8]) -> Result<&'a SiteId, CorruptEntry> {
    let (site, rest) = bytes.split_first_chunk().ok_or(CorruptEntry)?;
    *bytes = rest;
    Ok(site)
}

/// A number whose low bit says that the writer's site id follows. The next two bits say to whom the
/// clock yields, and are zero if to nobody. The others are the version of the write.
fn put_gives_way(out: &mut Vec<u8>, gives_way: Option<&GivesWay>) {
    let Some(GivesWay { writer, above, yields }) = gives_way else { return put_number(out, 0) };
    let yields = match yields {
        Yields::ToWriter => 1,
        Yields::ToLaterWrites => 2,
        Yields::ToLaterWritesAndTies => 3,
    };
    put_number(out, above.cast_unsigned() << 3 | yields << 1 | u64::from(writer.is_some()));
    out.extend(writer.iter().flatten());
}

/// The clocks of an entry that have yet to be read.
pub struct Clocks<'a> {
    bytes: &'a [u8],
    remaining: usize,
    last_position: Position,
    has_synthetic_clocks: bool,
}

impl<'a> Clocks<'a> {
    #[inline]
    fn take(&mut self) -> Result<PackedClock<'a>, CorruptEntry> {
        let bytes = &mut self.bytes;
        let name: u64 = take_number(bytes)?;
        let version = take_number(bytes)?;
        let distance_from_last: u32 = take_number(bytes)?;
        let column = ColumnId::try_from(name >> 2).map_err(|_| CorruptEntry)?;
        let target = if column == 0 {
            Target::Sentinel
        } else if name & IS_BLOCK != 0 {
            match take_sized(bytes)? {
                [] => Target::WholeText(column),
                position => Target::Block(column, position),
            }
        } else {
            Target::Column(column)
        };
        let gives_way: u64 = if self.has_synthetic_clocks { take_number(bytes)? } else { 0 };
        Ok(PackedClock {
            position: Position(self.last_position.0 - i64::from(distance_from_last)),
            target,
            version,
            withheld: name & IS_WITHHELD != 0,
            gives_way,
            gives_way_to: if gives_way & 1 != 0 { Some(take_site(bytes)?) } else { None },
        })
    }
}

impl<'a> Iterator for Clocks<'a> {
    type Item = Result<PackedClock<'a>, CorruptEntry>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        Some(self.take())
    }
}

impl<'a> Entry<'a> {
    /// The fixed part of a new entry, for [`pack`](Self::pack).
    pub(crate) fn header(position: Position, cl: i64, spelling: Option<&'a [u8]>) -> Self {
        Self {
            position,
            cl,
            changes: 0,
            author: None,
            spelling,
            hint: None,
            control: None,
            has_synthetic_clocks: false,
            clocks: &[],
        }
    }

    #[inline]
    pub fn parse(position: Position, mut bytes: &'a [u8]) -> Result<Self, CorruptEntry> {
        let bytes = &mut bytes;
        let flags =
            *bytes.split_off_first().filter(|&f| f & !KNOWN_FLAGS == 0).ok_or(CorruptEntry)?;
        let mut entry = Self::header(position, take_number(bytes)?, None);
        entry.changes = take_number(bytes)?;
        if flags & HAS_HINT != 0 {
            let block = take_number(bytes)?;
            let offset = take_number(bytes)?;
            let partition = if flags & HAS_PARTITION != 0 { take_number(bytes)? } else { 0 };
            entry.hint = Some(Hint { partition, block, offset });
        }
        if flags & HAS_AUTHOR != 0 {
            entry.author = Some(take_site(bytes)?);
        }
        if flags & HAS_SPELLING != 0 {
            entry.spelling = Some(take_sized(bytes)?);
        }
        if flags & HAS_CONTROL != 0 {
            entry.control = Some(take_sized(bytes)?);
        }
        entry.has_synthetic_clocks = flags & HAS_SYNTHETIC_CLOCKS != 0;
        entry.clocks = bytes;
        Ok(entry)
    }

    /// The lowest position that a change can have in an entry that is at `position` or later.
    pub fn earliest_change_if_at(position: Position) -> Position {
        Position::new(position.version(), position.seq() + 1 - MAX_CLOCKS_PER_ENTRY as i64)
    }

    /// The clocks, in position order.
    #[inline]
    pub fn clocks(&self) -> Clocks<'a> {
        Clocks {
            bytes: self.clocks,
            remaining: self.changes,
            last_position: self.position,
            has_synthetic_clocks: self.has_synthetic_clocks,
        }
    }

    /// Takes the next block's text off an entry's texts, which hold one per block clock. A tombstone
    /// that is alone in its entry can have one too.
    pub fn take_text<'t>(texts: &mut &'t [u8]) -> Result<&'t [u8], CorruptEntry> {
        take_sized(texts)
    }

    #[inline]
    pub(crate) fn pack<'c>(
        &self,
        clocks: impl ExactSizeIterator<Item = (Position, impl Borrow<Name>, &'c Clock)> + Clone,
        has_blocks: impl Fn(ColumnId) -> bool,
    ) -> Packed {
        let flag = |present: bool, flag: u8| if present { flag } else { 0 };
        let partition = self.hint.map_or(0, |hint| hint.partition);
        let mut out = Vec::with_capacity(32 + 4 * clocks.len());
        let mut texts = Vec::new();
        let is_alone = clocks.len() == 1;
        let has_synthetic_clocks = clocks.clone().any(|(.., clock)| clock.gives_way.is_some());
        out.push(
            flag(self.author.is_some(), HAS_AUTHOR)
                | flag(self.spelling.is_some(), HAS_SPELLING)
                | flag(self.hint.is_some(), HAS_HINT)
                | flag(partition != 0, HAS_PARTITION)
                | flag(has_synthetic_clocks, HAS_SYNTHETIC_CLOCKS)
                | flag(self.control.is_some(), HAS_CONTROL),
        );
        put_number(&mut out, self.cl.cast_unsigned());
        put_number(&mut out, clocks.len() as u64);
        if let Some(hint) = self.hint {
            put_number(&mut out, hint.block.into());
            put_number(&mut out, hint.offset.into());
        }
        if partition != 0 {
            put_number(&mut out, partition.into());
        }
        if let Some(author) = self.author {
            out.extend_from_slice(author);
        }
        if let Some(spelling) = self.spelling {
            put_sized(&mut out, spelling);
        }
        if let Some(control) = self.control {
            put_sized(&mut out, control);
        }
        for (position, name, clock) in clocks {
            let name = name.borrow();
            let column = u64::from(name.column().unwrap_or(0));
            let is_whole_text = matches!(*name, Name::Column(column) if has_blocks(column));
            let block = if is_whole_text || matches!(name, Name::Block(..)) { IS_BLOCK } else { 0 };
            let withheld = if clock.withheld { IS_WITHHELD } else { 0 };
            put_number(&mut out, column << 2 | block | withheld);
            put_number(&mut out, clock.version.cast_unsigned());
            put_number(&mut out, (self.position.0 - position.0).cast_unsigned());
            if let Name::Block(_, at) = name {
                put_sized(&mut out, at.as_bytes());
                put_sized(&mut texts, &clock.text);
            } else if is_whole_text {
                put_sized(&mut out, &[]);
            } else if is_alone && !clock.text.is_empty() {
                // A tombstone's text. Beside other clocks it could not be told from a block's.
                // It is short, so it does without the room that `put_sized` makes.
                put_number(&mut texts, clock.text.len() as u64);
                texts.extend_from_slice(&clock.text);
            }
            if has_synthetic_clocks {
                put_gives_way(&mut out, clock.gives_way.as_deref());
            }
        }
        Packed { clocks: out, texts }
    }
}
