//! Heavyweight locks: those that this backend holds or has waited for, and locks on numbers.

use std::time::Duration;

use pgrx::pg_sys::{self, Oid};

use crate::catalogs::relation::Relation;
use crate::missing;
use crate::runtime::memory::MemoryContext;
use crate::runtime::resource_scope::ResourceScope;

/// Tells whether this backend has waited for a lock.
pub struct LockWaits {
    last_began: i64,
}

impl LockWaits {
    pub fn from_now() -> Self {
        // Every wait for a lock starts this timer, whose starting time stays until the next wait.
        // SAFETY: reads a variable.
        let last_began = unsafe { missing::get_timeout_start_time(missing::DEADLOCK_TIMEOUT) };
        Self { last_began }
    }

    /// Whether there has been a wait since the last time that this was asked.
    pub fn any_new(&mut self) -> bool {
        let before = self.last_began;
        *self = Self::from_now();
        self.last_began != before
    }
}

/// The relations of this database that this backend has locked. It reads the shared lock table.
pub fn locked_relations() -> Vec<Oid> {
    let mut relations = Vec::new();
    // SAFETY: the copy has `nelements` entries, and lives in `memory`.
    MemoryContext::new().enter(|| unsafe {
        let all = &*pg_sys::GetLockStatusData();
        for lock in std::slice::from_raw_parts(all.locks, all.nelements as usize) {
            let tag = &lock.locktag;
            if lock.pid == pg_sys::MyProcPid
                && tag.locktag_type == pg_sys::LockTagType::LOCKTAG_RELATION as u8
                && tag.locktag_field1 == pg_sys::MyDatabaseId.to_u32()
            {
                relations.push(tag.locktag_field2.into());
            }
        }
    });
    relations
}

/// An exclusive lock on a number, private to one table. No SQL function can take it.
pub struct NumberLock {
    tag: pg_sys::LOCKTAG,
    scope: ResourceScope,
}

const EXCLUSIVE: pg_sys::LOCKMODE = pg_sys::ExclusiveLock as pg_sys::LOCKMODE;
/// The lock belongs to the transaction, so an abort releases it.
const IS_FOR_SESSION: bool = false;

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

    /// Waits for any other transaction that holds the lock.
    pub fn take(table: &Relation, number: u32) -> Self {
        let tag = Self::tag(table, number);
        let dont_wait = false;
        // SAFETY: the tag is whole.
        unsafe { pg_sys::LockAcquire(&tag, EXCLUSIVE, IS_FOR_SESSION, dont_wait) };
        Self { tag, scope: ResourceScope::current() }
    }

    /// The same, for a lock that many want and that each holds only for a moment.
    ///
    /// PostgreSQL hands a lock to the first in its queue, who is asleep. Once one holder has lost its
    /// processor, all who come later would queue too, and the queue would never empty. So this tries
    /// again after ever longer naps. It queues only behind a holder who takes a tenth of a second, so
    /// that a deadlock is still found.
    pub fn take_briefly(table: &Relation, number: u32) -> Self {
        /// About as long as a holder needs who is running on another processor.
        const TRIES_BEFORE_NAP: usize = 20;
        const NAPS: u32 = 20;
        const FIRST_NAP: Duration = Duration::from_micros(100);
        const LONGEST_NAP: Duration = Duration::from_millis(8);
        for naps_taken in 0..NAPS {
            if let Some(lock) = (0..TRIES_BEFORE_NAP).find_map(|_| Self::try_take(table, number)) {
                return lock;
            }
            // A wait on the latch cannot be shorter than a millisecond.
            std::thread::sleep((FIRST_NAP * 2u32.pow(naps_taken)).min(LONGEST_NAP));
            crate::check_for_interrupts();
        }
        Self::take(table, number)
    }

    /// Returns `None` if another transaction holds the lock.
    pub fn try_take(table: &Relation, number: u32) -> Option<Self> {
        let tag = Self::tag(table, number);
        let dont_wait = true;
        // SAFETY: the tag is whole.
        let result = unsafe { pg_sys::LockAcquire(&tag, EXCLUSIVE, IS_FOR_SESSION, dont_wait) };
        if result == pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL {
            return None;
        }
        Some(Self { tag, scope: ResourceScope::current() })
    }

    /// A rollback of the subtransaction that took the lock still releases it.
    pub fn keep_until_transaction_ends(self) {
        self.scope.assert_open();
        std::mem::forget(self);
    }
}

impl Drop for NumberLock {
    fn drop(&mut self) {
        // SAFETY: releases what was taken.
        self.scope.release(|| unsafe {
            pg_sys::LockRelease(&self.tag, EXCLUSIVE, IS_FOR_SESSION);
        });
    }
}
