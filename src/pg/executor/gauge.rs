//! Follows how much one operator holds, from the rows that go into it and from its own state.

use std::cell::Cell;
use std::rc::Rc;

use cloudsync_window::{Accountant, BudgetExceeded};
use pgrx::pg_sys::{self, TupleTableSlot};

use super::aggregate::Growth;
use super::row_size;
use crate::budget::Budget;
use crate::pg::missing;

/// What a sort spends on a row beyond our estimate of it.
const SORT_OVERHEAD: u64 = 40;

/// How an operator keeps its input. Each pointer is to the operator's own state.
pub(super) enum Holds {
    /// All of it, until the input starts again.
    Everything,
    /// The same, but no more than its bound if it has one. An incremental sort starts anew
    /// whenever the flag is set.
    Sorted {
        bounded: *const bool,
        bound: *const i64,
        released: Rc<Cell<bool>>,
    },
    /// Holds nothing, and sets another gauge's flag at each row.
    Signal(Rc<Cell<bool>>),
    /// All that has gone into a tuple store, which a rescan may empty.
    Store(*const *mut pg_sys::Tuplestorestate),
    /// On a hash aggregate's output: groups that were spilled show only as they come out.
    GroupsOut(*const pg_sys::AggState, Rc<Cell<bool>>),
    /// The rows of the current window partition.
    Partition(*const i64),
    /// One row for each entry of these hash tables.
    Distinct([*const pg_sys::TupleHashTable; 2]),
    /// One row for each group, of these columns. It sets the flag when its input ends.
    Groups(*const pg_sys::AggState, Vec<usize>, Rc<Cell<bool>>),
    Growing(Growth),
}

/// A row that the operator has been given, and may or may not have kept.
#[derive(Clone, Copy)]
enum Pending {
    Nothing,
    Bytes(u64),
    /// Measured only if it was kept. This is for operators that read their input to its end: a
    /// rescan after an early stop would free the row.
    InSlot(*mut TupleTableSlot),
}

pub(super) struct Gauge {
    holds: Holds,
    accountant: Accountant,
    counts_bytes: bool,
    rows: u64,
    bytes: u64,
    pending: Pending,
    /// A top-N sort that has spilled before it held N rows keeps them all.
    outgrew_bound: bool,
}

impl Gauge {
    pub fn new(operator: &'static str, holds: Holds, budget: Budget) -> Self {
        let (accountant, counts_bytes) = (budget.accountant(operator), budget.bytes.is_some());
        Self {
            holds,
            accountant,
            counts_bytes,
            rows: 0,
            bytes: 0,
            pending: Pending::Nothing,
            outgrew_bound: false,
        }
    }

    fn start_anew(&mut self) {
        (self.rows, self.bytes, self.outgrew_bound) = (0, 0, false);
    }

    /// # Safety
    /// The slot holds a row.
    unsafe fn size_of(&self, row: *mut TupleTableSlot) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.holds {
                _ if !self.counts_bytes => 0,
                Holds::Groups(_, columns, _) => row_size::of_columns(row, columns.iter().copied()),
                _ => row_size::of_row(row),
            }
        }
    }

    /// Whether a row is kept, or was merged into one that is, shows only once the operator has
    /// taken it. Such operators are charged when they ask for the next.
    ///
    /// # Safety
    /// The operator's query is running.
    #[inline]
    pub unsafe fn before_fetch(&mut self) -> Result<(), BudgetExceeded> {
        match (std::mem::replace(&mut self.pending, Pending::Nothing), &self.holds) {
            (Pending::Nothing, _) => Ok(()),
            (_, &Holds::Groups(state, ..))
                // SAFETY: the pointer is to the operator's state.
                if unsafe {
                    (*state).hash_ngroups_current == self.rows && !(*state).hash_spill_mode
                } =>
            {
                Ok(())
            }
            // SAFETY: the caller's promise.
            (pending, _) => unsafe { self.settle(pending) },
        }
    }

    /// # Safety
    /// The query has not ended, and its input has not been fetched from since.
    #[inline(never)]
    unsafe fn settle(&mut self, pending: Pending) -> Result<(), BudgetExceeded> {
        // SAFETY: the pointers are into the operator's state, and a pending slot is not yet refilled.
        unsafe {
            let entries = |table: *const pg_sys::TupleHashTable| {
                table
                    .as_ref()
                    .and_then(|table| table.as_ref())
                    .map_or(0, |table| u64::from((*table.hashtab).members))
            };
            let (rows, spilled) = match (&mut self.holds, pending) {
                (Holds::Growing(growth), Pending::Bytes(size)) => {
                    let (rows, bytes) = growth.add(size, self.counts_bytes);
                    return self.accountant.check(rows, bytes);
                }
                (&mut Holds::Groups(state, ..), _) => {
                    let blocks = (*state)
                        .hash_tapeset
                        .as_mut()
                        .map_or(0, |tapes| missing::LogicalTapeSetBlocks(tapes));
                    ((*state).hash_ngroups_current, blocks as u64 * u64::from(pg_sys::BLCKSZ))
                }
                (Holds::Partition(spooled), _) => (**spooled as u64, 0),
                (Holds::Distinct(tables), _) => (tables.iter().copied().map(entries).sum(), 0),
                _ => return Ok(()),
            };
            if rows < self.rows || (rows == 1 && matches!(self.holds, Holds::Partition(_))) {
                self.start_anew();
            }
            self.bytes += match pending {
                Pending::InSlot(row) if rows > self.rows => (rows - self.rows) * self.size_of(row),
                Pending::Bytes(size) => (rows - self.rows) * size,
                _ => 0,
            };
            self.rows = rows;
            self.accountant.check(rows, self.bytes + spilled)
        }
    }

    /// Charges a row that the operator is about to keep. `None` is the end of its input.
    ///
    /// # Safety
    /// The operator's query is running, and the slot holds a row.
    #[inline]
    pub unsafe fn after_fetch(
        &mut self,
        row: Option<*mut TupleTableSlot>,
    ) -> Result<(), BudgetExceeded> {
        let Some(row) = row else {
            self.start_anew();
            if let Holds::Groups(.., refilled) = &self.holds {
                refilled.set(true);
            }
            return Ok(());
        };
        // SAFETY: the pointers are into the operator's state.
        unsafe {
            self.pending = match &self.holds {
                &Holds::Groups(state, ..)
                    if (*state).aggstrategy == pg_sys::AggStrategy::AGG_HASHED =>
                {
                    Pending::InSlot(row)
                }
                Holds::Distinct(_) => Pending::InSlot(row),
                Holds::Groups(..) | Holds::Partition(_) => Pending::Bytes(self.size_of(row)),
                Holds::Growing(growth) => {
                    growth.measure(row, self.counts_bytes).map_or(Pending::Nothing, Pending::Bytes)
                }
                _ => return self.charge(row),
            };
        }
        Ok(())
    }

    /// # Safety
    /// As for [`after_fetch`](Self::after_fetch).
    #[inline]
    unsafe fn charge(&mut self, row: *mut TupleTableSlot) -> Result<(), BudgetExceeded> {
        // SAFETY: as for `after_fetch`.
        unsafe {
            let (starts_anew, bound) = match self.holds {
                Holds::Sorted { bounded, bound, ref released } => {
                    (released.take(), (*bounded).then(|| *bound as u64))
                }
                Holds::Signal(ref passed) => {
                    passed.set(true);
                    return Ok(());
                }
                Holds::Store(store) => {
                    // The rest of a data-modifying CTE is run without being stored.
                    let stored = (*store)
                        .as_mut()
                        .map_or(0, |store| missing::tuplestore_tuple_count(store) as u64);
                    if stored < self.rows {
                        (self.rows, self.bytes) = (stored, self.bytes / self.rows * stored);
                    }
                    (false, None)
                }
                Holds::GroupsOut(state, ref refilled) if (*state).hash_ever_spilled => {
                    (refilled.take(), None)
                }
                Holds::GroupsOut(..) => return Ok(()),
                _ => (false, None),
            };
            if starts_anew {
                self.start_anew();
            }
            self.rows += 1;
            if self.counts_bytes || bound.is_some_and(|bound| self.rows <= bound) {
                self.bytes += row_size::of_row(row);
            }
            if bound == Some(self.rows) {
                self.outgrew_bound =
                    self.bytes + self.rows * SORT_OVERHEAD > pg_sys::work_mem as u64 * 1024;
            }
            match bound.filter(|&bound| self.rows > bound && !self.outgrew_bound) {
                // Which rows a top-N sort keeps is not known, so each counts as an average one.
                Some(bound) => self.accountant.check(bound, self.bytes / self.rows * bound),
                None => self.accountant.check(self.rows, self.bytes),
            }
        }
    }
}
