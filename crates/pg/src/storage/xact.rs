//! Transactions and the write-ahead log.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;

use cloudsync_error::Result;
pub use pgrx::pg_sys::TransactionId;
use pgrx::pg_sys::{self, Oid};

pub use super::lock::locked_relations;
use crate::catalogs::lookup;
use crate::catalogs::relation::{Lock, Relation};
use crate::runtime::report::entry_point;

/// The top transaction's id, which never wraps around, or zero if it has written nothing.
#[inline]
pub fn top_xid() -> u64 {
    // SAFETY: reads transaction state.
    unsafe { pg_sys::GetTopFullTransactionIdIfAny().value }
}

/// The top transaction's id and the subtransaction's number. Once the former is not zero, the pair
/// names this subtransaction and no other.
#[inline]
pub fn level() -> (u64, u32) {
    // SAFETY: reads transaction state.
    (top_xid(), unsafe { pg_sys::GetCurrentSubTransactionId() })
}

/// The id of the current subtransaction, assigned now if it has none.
pub fn assign_id() -> TransactionId {
    // SAFETY: raises an error where none can be assigned.
    unsafe { pg_sys::GetCurrentTransactionId() }
}

/// Whether it is this transaction, or one of its subtransactions that has not been rolled back.
#[inline]
pub fn is_own(transaction: TransactionId) -> bool {
    // SAFETY: reads transaction state.
    unsafe { pg_sys::TransactionIdIsCurrentTransactionId(transaction) }
}

/// A prepared transaction counts as running. So does one that has committed, until the moment from
/// which every new snapshot sees it.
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
    let no_relation = std::ptr::null_mut();
    let no_row = std::ptr::null_mut();
    // SAFETY: with no operation to report, it reads neither pointer.
    unsafe {
        pg_sys::XactLockTableWait(transaction, no_relation, no_row, pg_sys::XLTW_Oper::XLTW_None)
    };
}

/// It grows whenever a transaction that has written ends, and when a subtransaction is rolled back. On a
/// standby it grows as those are replayed.
pub fn count_of_ended() -> u64 {
    // SAFETY: the counter is aligned and lasts for ever. A snapshot that is taken after this read takes the
    // lock under which it is written, and so is no older.
    unsafe { crate::compat::completion_count().read_volatile() }
}

/// Sleeps for about that long, or until a signal comes, and answers a cancel.
pub fn sleep(duration: std::time::Duration) {
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    let milliseconds = duration.as_micros().div_ceil(1000).min(i32::MAX as u128) as i64;
    // SAFETY: this is the loop body of pg_sleep.
    unsafe {
        pg_sys::WaitLatch(pg_sys::MyLatch, events as i32, milliseconds, pg_sys::PG_WAIT_EXTENSION);
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
    crate::check_for_interrupts();
}

/// Lets later snapshots of this transaction see what it has written so far.
pub fn command_counter_increment() {
    // SAFETY: a plain transaction call.
    unsafe { pg_sys::CommandCounterIncrement() };
}

/// The tables for which a deferred constraint has a check that has yet to run.
pub fn tables_with_deferred_checks() -> Vec<Oid> {
    if top_xid() == 0 {
        return Vec::new();
    }
    let mut tables = locked_relations();
    tables.sort_unstable_by_key(|id| id.to_u32());
    tables.dedup();
    tables.retain(|&id| {
        lookup::is_users_relation(id)
            && Relation::try_open(id, Lock::NoLock).is_some_and(|it| it.has_deferrable_trigger())
            // SAFETY: only walks this transaction's queue of trigger events.
            && unsafe { pg_sys::AfterTriggerPendingOnRel(id) }
    });
    tables
}

type CommitWork = fn() -> Result<()>;

/// Runs `work` once, just before this backend next commits or prepares a transaction, which its
/// error aborts. It comes after all other work that is waiting by now.
pub fn before_next_commit(work: CommitWork) {
    thread_local! {
        static WORK: RefCell<Vec<CommitWork>> = const { RefCell::new(Vec::new()) };
        static IS_REGISTERED: Cell<bool> = const { Cell::new(false) };
    }
    /// # Safety
    /// Only PostgreSQL calls it.
    unsafe extern "C-unwind" fn on_event(event: pg_sys::XactEvent::Type, _: *mut c_void) {
        use pg_sys::XactEvent::{XACT_EVENT_PRE_COMMIT, XACT_EVENT_PRE_PREPARE};
        if matches!(event, XACT_EVENT_PRE_COMMIT | XACT_EVENT_PRE_PREPARE)
            && WORK.with_borrow(|it| !it.is_empty())
        {
            // SAFETY: this frame has no destructors, and these two events may raise an error.
            unsafe { entry_point(|| WORK.take().into_iter().try_for_each(|work| work())) };
        }
    }
    if !IS_REGISTERED.get() {
        // SAFETY: the library is never unloaded.
        unsafe { pg_sys::RegisterXactCallback(Some(on_event), std::ptr::null_mut()) };
        IS_REGISTERED.set(true);
    }
    WORK.with_borrow_mut(|waiting| {
        waiting.retain(|&other| !std::ptr::fn_addr_eq(other, work));
        waiting.push(work);
    });
}

/// Whether all of this transaction is a DROP TABLE that the client has sent.
pub fn is_one_drop_table() -> bool {
    // SAFETY: reads the backend's state. The portal is null outside a statement.
    unsafe {
        let is_drop = |portal: &pg_sys::PortalData| {
            portal.commandTag == pg_sys::CommandTag::CMDTAG_DROP_TABLE
        };
        top_xid() == 0
            && !pg_sys::IsTransactionBlock()
            && pg_sys::ActivePortal.as_ref().is_some_and(is_drop)
    }
}

/// Whether the isolation level is REPEATABLE READ or SERIALIZABLE.
pub fn isolation_uses_xact_snapshot() -> bool {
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

pub fn is_read_only() -> bool {
    // SAFETY: reads a variable.
    unsafe { pg_sys::XactReadOnly }
}

/// Raises "cannot execute `what` in a read-only transaction" if this is one.
pub fn forbid_if_read_only(what: &std::ffi::CStr) {
    // SAFETY: only puts the C string in its message.
    unsafe { pg_sys::PreventCommandIfReadOnly(what.as_ptr()) };
}

/// Seconds since 1970.
pub fn now() -> i64 {
    // SAFETY: plain conversions.
    unsafe { pg_sys::timestamptz_to_time_t(pg_sys::GetCurrentTimestamp()) }
}

/// Has this transaction's commit wait for the disk, even under `synchronous_commit = off`.
pub fn commit_durably() {
    // SAFETY: sets a variable.
    unsafe { pg_sys::ForceSyncCommit() };
}

/// Tells this run of a primary's database from any other: when the postmaster started, where recovery
/// ended, which differs after a backend's crash, and the database's id.
pub fn identity_of_run() -> [u64; 3] {
    // SAFETY: reads two variables and shared state. The timeline is optional.
    unsafe {
        let recovered_to = pg_sys::GetXLogReplayRecPtr(std::ptr::null_mut());
        [pg_sys::PgStartTime.cast_unsigned(), recovered_to, pg_sys::MyDatabaseId.to_u32().into()]
    }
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
