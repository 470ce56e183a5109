const SEQ_BITS: u32 = 30;

/// A change's place in the log. It packs `db_version` above `seq`, as devices do, so that the
/// log's index has one small key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub i64);

impl Position {
    /// Devices refuse any higher `db_version`.
    pub const MAX_VERSION: i64 = (1 << 33) - 1;
    /// Devices before 1.1.4 cut a version to 32 bits.
    pub const MAX_VERSION_OF_OLD_DEVICES: i64 = i32::MAX as i64;
    pub const MAX_SEQ: i64 = (1 << SEQ_BITS) - 1;

    /// Both numbers are clamped to their ranges.
    pub fn new(version: i64, seq: i64) -> Self {
        Self(version.clamp(0, Self::MAX_VERSION) << SEQ_BITS | seq.clamp(0, Self::MAX_SEQ))
    }

    pub fn start_of(version: i64) -> Self {
        Self::new(version, 0)
    }

    pub fn end_of(version: i64) -> Self {
        Self::new(version, Self::MAX_SEQ)
    }

    pub fn version(self) -> i64 {
        self.0 >> SEQ_BITS
    }

    pub fn seq(self) -> i64 {
        self.0 & Self::MAX_SEQ
    }

    pub fn plus(self, changes: usize) -> Self {
        Self(self.0.saturating_add(changes as i64))
    }
}

/// A change's place among one device's own changes, packed in the same way. Such a position says nothing
/// about the server's log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DevicePosition(pub i64);

impl DevicePosition {
    pub fn of(change: &cloudsync_wire::Change) -> Self {
        Self(Position::new(change.db_version, change.seq).0)
    }

    /// A device's first version holds only its greeting.
    pub fn is_past_greeting(self) -> bool {
        Position(self.0).version() > 1
    }
}

/// Why a device sends a change again. Its script says so in the change's `seq`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resent {
    /// It is the device's own write, which the server may have lost.
    Own,
    /// It only makes the row of such a write whole. Anybody may have written it.
    Filler,
}

impl Resent {
    /// No transaction has so many changes. From here on, the odd numbers are the fillers'.
    pub const FIRST_SEQ: i64 = 1 << (SEQ_BITS - 1);

    #[inline]
    pub fn of(change: &cloudsync_wire::Change) -> Option<Self> {
        let kind = if change.seq % 2 == 0 { Self::Own } else { Self::Filler };
        (change.seq >= Self::FIRST_SEQ).then_some(kind)
    }
}
