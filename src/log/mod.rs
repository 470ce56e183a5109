//! The change log of all synced tables, and the versions that order it.

mod buckets;
mod control;
pub mod epochs;
pub mod healed;
mod history;
pub mod own_versions;
pub mod pruned;
mod scan;
pub mod times;
pub mod watermark;

use cloudsync_crdt::{Control, Entry, LogKey, MAX_SCOPES, Position};
use cloudsync_error::{Error, Result};
use cloudsync_pg::{MemoryContext, Row, Snapshot};

pub use self::buckets::{
    BackwardScan, BucketList, BucketScan, EntryFetch, EntryPointer, estimate_ranks, find_in_bucket,
    split_points_of_bucket, split_points_of_log, split_points_of_unbucketed,
};
pub use self::history::{Expect, Log, RowLog};
pub use self::scan::{
    LogScan, Part, Scanned, Stepping, for_each_of_key, has_any_between, visit_between,
};
use crate::store::{LogRow, Private, Stored};
use crate::typed::{LazyBytes, Record};

/// Locks the log and its versions for reading. Returns whether either has been rewritten since the
/// snapshot was taken, which would then see rows that it should not, or miss some that it should.
pub fn lock_and_find_rewrite(snapshot: &Snapshot) -> Result<bool> {
    let versions = Private::Versions.read()?;
    let log = Private::Log.read()?;
    Ok(snapshot.predates_rewrite_of(&versions.table) || snapshot.predates_rewrite_of(&log.table))
}

pub fn rewritten() -> Error {
    Error::retry("the change log was rewritten after this snapshot was taken")
}

/// A row of the log.
pub struct StoredEntry<'a> {
    pub entry: Entry<'a>,
    pub log_key: &'a [u8],
    slot: i32,
    packed: &'a [u8],
    texts: Option<LazyBytes<'a>>,
    memory: &'a MemoryContext,
}

impl<'a> StoredEntry<'a> {
    #[inline]
    fn read(row: Row<'a>, memory: &'a MemoryContext) -> Result<Self> {
        // Only a writer needs to know the entry's buckets.
        const COLUMNS_BEFORE_SCOPES: usize = LogRow::COLUMNS.len() - MAX_SCOPES;
        Self::new(LogRow::of_first(COLUMNS_BEFORE_SCOPES, row, memory)?, memory)
    }

    #[inline]
    fn new(row: LogRow<'a>, memory: &'a MemoryContext) -> Result<Self> {
        let LogRow { last_position, slot, key, clocks, texts, .. } = row;
        let entry = Entry::parse(Position(last_position), clocks)?;
        Ok(Self { entry, log_key: key, slot, packed: clocks, texts, memory })
    }

    #[inline]
    pub fn control(&self) -> Result<Option<Control<'a>>> {
        Ok(self.entry.control.map(Control::parse).transpose()?)
    }

    /// Its blocks' texts, which may have to be detoasted.
    #[inline]
    pub fn texts(&self) -> &'a [u8] {
        self.texts.map_or(&[], |texts| texts.get(self.memory))
    }
}

/// An entry that outlasts its scan.
pub struct CopiedEntry {
    position: Position,
    slot: i32,
    packed: Vec<u8>,
    texts: Vec<u8>,
}

impl CopiedEntry {
    pub fn of(stored: &StoredEntry) -> Self {
        Self {
            position: stored.entry.position,
            slot: stored.slot,
            packed: cloudsync_host::copy(stored.packed),
            texts: cloudsync_host::copy(stored.texts()),
        }
    }

    pub fn borrow<'a>(
        &'a self,
        log_key: &'a LogKey,
        memory: &'a MemoryContext,
    ) -> Result<StoredEntry<'a>> {
        Ok(StoredEntry {
            entry: Entry::parse(self.position, &self.packed)?,
            log_key: log_key.as_bytes(),
            slot: self.slot,
            packed: &self.packed,
            texts: Some(LazyBytes::New(&self.texts)),
            memory,
        })
    }
}
