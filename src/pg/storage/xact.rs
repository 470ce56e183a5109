//! Transactions, short locks and the write-ahead log.

use std::cell::Cell;
use std::ffi::c_void;

use pgrx::pg_sys;
pub use pgrx::pg_sys::TransactionId;

use crate::error::Result;
use crate::pg::catalogs::relation::Relation;
use crate::pg::missing;
use crate::pg::runtime::report::entry_point;

/// The top transaction's id, which never wraps around, or zero if it has written nothing.
#[inline]
pub fn top_id() -> u64 {
    // SAFETY: reads transaction state.
    unsafe { pg_sys::GetTopFullTransactionIdIfAny().value }
}

/// Differs between any two subtransactions of transactions that have written.
#[inline]
pub fn level() -> (u64, u32) {
    // SAFETY: reads transaction state.
    (top_id(), unsafe { pg_sys::GetCurrentSubTransactionId() })
}

/// The id of the current subtransaction, assigned now if it has none.
pub fn assign_id() -> TransactionId {
    // SAFETY: raises an error where none can be assigned.
    unsafe { pg_sys::GetCurrentTransactionId() }
}

/// This transaction, or one of its subtransactions that has not been rolled back.
#[inline]
pub fn is_own(transaction: TransactionId) -> bool {
    // SAFETY: reads transaction state.
    unsafe { pg_sys::TransactionIdIsCurrentTransactionId(transaction) }
}

/// Prepared transactions count as running. A commit stays so until every new snapshot sees it.
pub fn is_running(transaction: TransactionId) -> bool {
    // SAFETY: takes any id that is still on a page.
    pg_sys::TransactionIdIsNormal(transaction)
        && unsafe { pg_sys::TransactionIdIsInProgress(transaction) }
}

/// A transaction that a crash ended has neither committed nor aborted.
pub fn did_abort(transaction: TransactionId) -> bool {
    // SAFETY: takes any id that is still on a page.
    unsafe { pg_sys::TransactionIdDidAbort(transaction) }
}

/// Waits until another transaction has ended.
pub fn wait_for(transaction: TransactionId) {
    assert!(!is_own(transaction));
    let (no_relation, no_row) = (std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: with no operation to report, it reads neither pointer.
    unsafe {
        pg_sys::XactLockTableWait(transaction, no_relation, no_row, pg_sys::XLTW_Oper::XLTW_None)
    };
}

/// Lets later snapshots of this transaction see what it has written so far.
pub fn next_command() {
    // SAFETY: a plain transaction call.
    unsafe { pg_sys::CommandCounterIncrement() };
}

/// Runs `work` once, just before this backend next commits or prepares a transaction, which its
/// error aborts. It replaces any work that is still waiting.
pub fn before_next_commit(work: fn() -> Result<()>) {
    thread_local! {
        static WORK: Cell<Option<fn() -> Result<()>>> = const { Cell::new(None) };
        static IS_REGISTERED: Cell<bool> = const { Cell::new(false) };
    }
    /// # Safety
    /// Only PostgreSQL calls it.
    unsafe extern "C-unwind" fn on_event(event: pg_sys::XactEvent::Type, _: *mut c_void) {
        use pg_sys::XactEvent::{XACT_EVENT_PRE_COMMIT, XACT_EVENT_PRE_PREPARE};
        if matches!(event, XACT_EVENT_PRE_COMMIT | XACT_EVENT_PRE_PREPARE)
            && let Some(work) = WORK.take()
        {
            // SAFETY: this frame has no destructors, and these two events may raise an error.
            unsafe { entry_point(work) };
        }
    }
    if !IS_REGISTERED.get() {
        // SAFETY: the library is never unloaded.
        unsafe { pg_sys::RegisterXactCallback(Some(on_event), std::ptr::null_mut()) };
        IS_REGISTERED.set(true);
    }
    WORK.set(Some(work));
}

/// REPEATABLE READ or SERIALIZABLE.
pub fn keeps_one_snapshot() -> bool {
    // SAFETY: reads a variable.
    unsafe { pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32 }
}

/// Whether this process applies a logical replication subscription.
pub fn is_subscription_worker() -> bool {
    // SAFETY: reads a variable.
    unsafe { pg_sys::IsLogicalWorker() }
}

pub fn on_standby() -> bool {
    // SAFETY: reads shared state.
    unsafe { pg_sys::RecoveryInProgress() }
}

pub fn forbid_if_read_only(what: &std::ffi::CStr) {
    // SAFETY: only puts the C string in its message.
    unsafe { pg_sys::PreventCommandIfReadOnly(what.as_ptr()) };
}

/// Seconds since 1970.
pub fn now() -> i64 {
    // SAFETY: plain conversions.
    unsafe { pg_sys::timestamptz_to_time_t(pg_sys::GetCurrentTimestamp()) }
}

/// Makes durable every commit that is visible by now, also those of `synchronous_commit = off`.
pub fn flush_wal() {
    // A standby replays only what the primary has flushed.
    if on_standby() {
        return;
    }
    const SHORT_HEADER: u64 = size_of::<pg_sys::XLogPageHeaderData>().next_multiple_of(8) as u64;
    const LONG_HEADER: u64 = size_of::<pg_sys::XLogLongPageHeaderData>().next_multiple_of(8) as u64;
    // SAFETY: not in recovery, and the position is the end of a record.
    unsafe {
        // On a new page the insert position lies past the page's header, which is not written yet.
        let next = pg_sys::GetXLogInsertRecPtr();
        let header = match next {
            _ if next % pg_sys::wal_segment_size as u64 == LONG_HEADER => LONG_HEADER,
            _ if next % u64::from(pg_sys::XLOG_BLCKSZ) == SHORT_HEADER => SHORT_HEADER,
            _ => 0,
        };
        pg_sys::XLogFlush(next - header);
    }
}

/// Tells whether this backend has waited for a lock.
pub struct LockWaits {
    last_began: i64,
}

impl LockWaits {
    pub fn from_now() -> Self {
        // Every wait for a lock starts this timer, whose starting time stays until the next.
        // SAFETY: reads a variable.
        let last_began = unsafe { missing::get_timeout_start_time(missing::DEADLOCK_TIMEOUT) };
        Self { last_began }
    }

    /// Whether there has been a wait since the last time that this was asked.
    pub fn any_new(&mut self) -> bool {
        std::mem::replace(self, Self::from_now()).last_began != self.last_began
    }
}

/// The relations of this database that this backend has locked. It reads the shared lock table.
pub fn locked_relations() -> Vec<pg_sys::Oid> {
    // SAFETY: the copy has `nelements` entries, and lives in the arena.
    crate::pg::runtime::memory::Arena::new().enter(|| unsafe {
        let all = &*pg_sys::GetLockStatusData();
        let is_ours = |lock: &&pg_sys::LockInstanceData| {
            lock.pid == pg_sys::MyProcPid
                && lock.locktag.locktag_type == pg_sys::LockTagType::LOCKTAG_RELATION as u8
                && lock.locktag.locktag_field1 == pg_sys::MyDatabaseId.to_u32()
        };
        let locks = std::slice::from_raw_parts(all.locks, all.nelements as usize);
        locks.iter().filter(is_ours).map(|lock| lock.locktag.locktag_field2.into()).collect()
    })
}

/// An exclusive lock on a number, private to one table. No SQL function can take it.
pub struct NumberLock(pg_sys::LOCKTAG);

const EXCLUSIVE: pg_sys::LOCKMODE = pg_sys::ExclusiveLock as pg_sys::LOCKMODE;

impl NumberLock {
    /// `pg_locks` shows it as an object whose class is the table, as it would a catalog's row.
    fn tag(table: &Relation, number: u32) -> pg_sys::LOCKTAG {
        pg_sys::LOCKTAG {
            // SAFETY: reads a variable.
            locktag_field1: unsafe { pg_sys::MyDatabaseId }.to_u32(),
            locktag_field2: table.id().to_u32(),
            locktag_field3: number,
            locktag_field4: 0,
            locktag_type: pg_sys::LockTagType::LOCKTAG_OBJECT as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        }
    }

    pub fn take(table: &Relation, number: u32) -> Self {
        let tag = Self::tag(table, number);
        // SAFETY: takes a lock for the transaction, and waits for it.
        unsafe { pg_sys::LockAcquire(&tag, EXCLUSIVE, false, false) };
        Self(tag)
    }

    /// `None` if another transaction holds it.
    pub fn try_take(table: &Relation, number: u32) -> Option<Self> {
        let tag = Self::tag(table, number);
        // SAFETY: takes a lock for the transaction, unless that would mean waiting.
        let result = unsafe { pg_sys::LockAcquire(&tag, EXCLUSIVE, false, true) };
        (result != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL).then(|| Self(tag))
    }

    pub fn keep_until_transaction_ends(self) {
        std::mem::forget(self);
    }
}

impl Drop for NumberLock {
    fn drop(&mut self) {
        // SAFETY: releases what was taken.
        crate::pg::release(|| unsafe { _ = pg_sys::LockRelease(&self.0, EXCLUSIVE, false) });
    }
}
