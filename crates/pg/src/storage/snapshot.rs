//! Which row versions a scan sees.

use pgrx::pg_sys::{self, Oid, TransactionId};

use crate::catalogs::relation::Relation;
use crate::runtime::resource_scope::ResourceScope;
use crate::storage::row::Row;

/// A registered MVCC snapshot. It can be used until the scope that took it ends.
pub struct Snapshot {
    raw: pg_sys::Snapshot,
    scope: ResourceScope,
}

/// Which row versions a scan returns. The views without a snapshot of the caller's take no
/// predicate locks in an index scan, so they never fail a SERIALIZABLE transaction.
#[derive(Clone, Copy)]
pub enum ScanSnapshot<'a> {
    Of(&'a Snapshot),
    /// What is committed when the scan starts, and all of this transaction's writes. An index scan
    /// starts anew at each `seek`.
    Latest,
    /// Like `Latest`, but it also shows what other transactions have inserted and not rolled back.
    /// It is for index scans only.
    LatestOrPending,
    /// What has not been rolled back or deleted at the moment of each look. A scan can miss a row
    /// that is updated meanwhile, so this is only for rows that are never updated.
    Dirty,
    /// Every version that is still on its page, whatever became of its transaction.
    Everything,
}

thread_local! {
    /// Scans write into a dirty snapshot. Nothing here reads it, so they can share one.
    static DIRTY: pg_sys::Snapshot = Box::into_raw(Box::new(pg_sys::SnapshotData {
        snapshot_type: pg_sys::SnapshotType::SNAPSHOT_DIRTY,
        ..Default::default()
    }));
}

impl ScanSnapshot<'_> {
    pub(super) fn shows_prunable_rows(self) -> bool {
        !matches!(self, ScanSnapshot::Of(_) | ScanSnapshot::Latest)
    }

    /// The snapshot by which to judge one tuple. Judging each tuple as of its own moment is not
    /// enough for a scan: a commit between two looks can hide both versions of an updated row.
    #[inline]
    pub(crate) fn pointer(self) -> pg_sys::Snapshot {
        match self {
            ScanSnapshot::Of(snapshot) => snapshot.raw(),
            ScanSnapshot::Latest => &raw mut pg_sys::SnapshotSelfData,
            ScanSnapshot::Dirty | ScanSnapshot::LatestOrPending => DIRTY.with(|dirty| *dirty),
            ScanSnapshot::Everything => &raw mut pg_sys::SnapshotAnyData,
        }
    }
}

impl Snapshot {
    /// # Safety
    /// `snapshot` is a valid MVCC snapshot.
    unsafe fn register(snapshot: pg_sys::Snapshot) -> Self {
        // SAFETY: the caller's promise.
        Self { scope: ResourceScope::current(), raw: unsafe { pg_sys::RegisterSnapshot(snapshot) } }
    }

    #[inline]
    fn raw(&self) -> pg_sys::Snapshot {
        self.scope.assert_open();
        self.raw
    }

    /// The snapshot of the statement that called the function.
    pub fn of_statement() -> Self {
        // SAFETY: the planner may evaluate a stable function with no active snapshot.
        unsafe {
            if !pg_sys::ActiveSnapshotSet() {
                return Self::next();
            }
            Self::register(pg_sys::GetActiveSnapshot())
        }
    }

    /// The one that a new statement would get. It is a newer one only under READ COMMITTED.
    pub fn next() -> Self {
        // SAFETY: registering copies the static snapshot.
        unsafe { Self::register(pg_sys::GetTransactionSnapshot()) }
    }

    /// The same, but of this transaction's own writes it sees those that `self` sees.
    pub fn next_for_same_command(&self) -> Self {
        // SAFETY: reads the snapshot.
        Self::next().as_of_command(unsafe { (*self.raw()).curcid })
    }

    /// What is committed now, under any isolation level.
    pub fn latest() -> Self {
        // SAFETY: registering copies the static snapshot. Unlike GetLatestSnapshot, this one may be
        // taken in parallel mode, and is always fresh for a relation that has no syscache.
        unsafe { Self::register(pg_sys::GetNonHistoricCatalogSnapshot(Oid::INVALID)) }
    }

    /// Like [`latest`](Self::latest), but it also sees all that this transaction has written or
    /// goes on to write.
    pub(crate) fn latest_with_own_writes() -> Self {
        let snapshot = Self::latest();
        // SAFETY: the registered copy is private, so its command id can be changed.
        unsafe { (*snapshot.raw()).curcid = pg_sys::CommandId::MAX };
        snapshot
    }

    /// This snapshot, as if this transaction had written nothing.
    pub fn without_own_writes(&self) -> Self {
        self.as_of_command(pg_sys::FirstCommandId)
    }

    fn as_of_command(&self, command: pg_sys::CommandId) -> Self {
        // SAFETY: the pushed copy is private, so its command id can be changed.
        unsafe {
            pg_sys::PushCopiedSnapshot(self.raw());
            let copy = Self::register(pg_sys::GetActiveSnapshot());
            pg_sys::PopActiveSnapshot();
            (*copy.raw).curcid = command;
            copy
        }
    }

    /// Makes this the snapshot of the stable functions that `work` calls.
    pub fn activate<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: push and pop are paired; after an error the abort pops.
        unsafe {
            pg_sys::PushActiveSnapshot(self.raw());
            let result = work();
            pg_sys::PopActiveSnapshot();
            result
        }
    }

    /// Whether another transaction was still running, or had not started, when this was taken.
    pub fn precedes_end_of(&self, transaction: TransactionId) -> bool {
        // SAFETY: reads the snapshot. The special ids are older than any.
        pg_sys::TransactionIdIsNormal(transaction)
            && unsafe { pg_sys::XidInMVCCSnapshot(transaction, self.raw()) }
    }

    /// Whether it sees the version of a row that a scan of `table` returned.
    pub fn sees(&self, table: &Relation, row: Row) -> bool {
        assert!(row.header().is_some(), "a scan leaves its row on the page");
        assert!(row.table_id() == table.id(), "the row is of another table");
        // SAFETY: the slot holds a pinned heap tuple of that table.
        unsafe { pg_sys::table_tuple_satisfies_snapshot(table.raw(), row.slot(), self.raw()) }
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        // SAFETY: every constructor registers.
        self.scope.release(|| unsafe { pg_sys::UnregisterSnapshot(self.raw) });
    }
}
