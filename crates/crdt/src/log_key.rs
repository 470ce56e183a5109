use sha2::{Digest, Sha256};

/// A synced table's number. It outlives renames, dumps and restores, and is never reused.
pub type TableId = i32;

/// No synced table has it. Notices do, unless an earlier release has given them another.
pub const NO_TABLE: TableId = 0;

/// Longer keys are hashed, since an index entry must fit in a third of a page.
const MAX_INLINE_KEY: usize = 256;

/// Stands where an inline key has its count of parts, which is never zero.
const HASHED: u8 = 0;

/// What an entry that is no row's history is for. In its log key, this stands where a row's key has
/// its count of parts. A move-out is under its table's id, a catch-up or an access replay
/// under [`NO_TABLE`], and the others under the id of notices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ControlKind {
    Refusal = 1,
    /// Also for a key that is respelled, and a life that is renumbered.
    Unseen = 2,
    /// Only release 0.3.0 has logged these.
    Membership = 3,
    Order = 4,
    CatchUp = 5,
    Access = 6,
    MoveOut = 0xff,
}

/// What a row's history is stored under: its table's id, then its key in canonical form.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct LogKey(Vec<u8>);

impl LogKey {
    pub fn new(table: TableId, canonical_key: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(5 + canonical_key.len().min(MAX_INLINE_KEY));
        crate::entry::put_number(&mut bytes, table.cast_unsigned().into());
        if Self::holds_inline(canonical_key) {
            bytes.extend_from_slice(canonical_key);
        } else {
            bytes.push(HASHED);
            bytes.extend_from_slice(&Sha256::digest(canonical_key));
        }
        Self(bytes)
    }

    /// The key of a control entry. Those of one `owner` lie side by side, and one replaces another that has
    /// the same `identity`.
    pub fn of_control_entry(
        table: TableId,
        kind: ControlKind,
        owner: &[u8],
        identity: &[u8],
    ) -> Self {
        Self::new(table, &[&[kind as u8], owner, &Sha256::digest(identity)[..16]].concat())
    }

    /// Bounds, both exclusive, between which lie the keys of an owner's control entries.
    pub fn control_bounds(table: TableId, kind: ControlKind, owner: &[u8]) -> (Self, Self) {
        let start = [&[kind as u8], owner].concat();
        (Self::new(table, &start), Self::new(table, &[&start, &[u8::MAX; 17][..]].concat()))
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }

    /// Whether the key is short enough not to be hashed. A hashed key must be stored in the entries.
    pub fn holds_inline(canonical_key: &[u8]) -> bool {
        canonical_key.len() <= MAX_INLINE_KEY
    }

    /// Bounds, both exclusive, between which lie the keys of the rows of `table` and no others.
    pub fn table_bounds(table: TableId) -> (Self, Self) {
        (Self::new(table, &[]), Self::new(table, &[u8::MAX]))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The table of a stored log key, and the canonical key unless it was hashed.
    #[inline]
    pub fn split(mut bytes: &[u8]) -> Result<(TableId, Option<&[u8]>), crate::CorruptEntry> {
        let table = crate::entry::take_number(&mut bytes)?;
        Ok((table, (bytes.first() != Some(&HASHED)).then_some(bytes)))
    }
}
