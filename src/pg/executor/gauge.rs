//! Follows how much one operator holds, from the rows that go into it and from its own state.

use std::cell::Cell;
use std::rc::Rc;

use cloudsync_window::{Accountant, BudgetExceeded};
use pgrx::pg_sys::{self, TupleTableSlot};

use super::aggregate::Growth;
use super::row_size;
use crate::budget::Budget;
use crate::pg::missing;

/// How an operator keeps its input. Each pointer is to the operator's own state.
pub(super) enum Holds {
    /// All of it, until the input starts again.
    Everything,
    /// The same, but no more than its bound if it has one.
    Sorted {
        bounded: *const bool,
        bound: *const i64,
    },
    /// The same for each batch of an incremental sort.
    Batch(*const pg_sys::IncrementalSortState, Rc<Cell<bool>>),
    /// Holds nothing, and tells another gauge that a row has passed, after which that one starts anew.
    Signal(Rc<Cell<bool>>),
    /// All that has gone into a tuple store, which a rescan may empty.
    Store(*const *mut pg_sys::Tuplestorestate),
    /// The rows of the current window partition.
    Partition(*const i64),
    /// One row for each entry of these hash tables.
    Distinct([*const pg_sys::TupleHashTable; 2]),
    /// One row for each group, of these columns. It sets the flag when its input ends.
    Groups(*const pg_sys::AggState, Vec<usize>, Rc<Cell<bool>>),
    /// On a hash aggregate's output: groups that were spilled show only as they come out.
    GroupsOut(*const pg_sys::AggState, Rc<Cell<bool>>),
    Growing(Growth),
}

pub(super) struct Gauge {
    holds: Holds,
    accountant: Accountant,
    counts_bytes: bool,
    rows: u64,
    bytes: u64,
    /// The last row, which stays in its slot until the next is fetched.
    last: Option<*mut TupleTableSlot>,
}

impl Gauge {
    pub fn new(operator: &'static str, holds: Holds, budget: Budget) -> Self {
        let (accountant, counts_bytes) = (budget.accountant(operator), budget.bytes.is_some());
        Self { holds, accountant, counts_bytes, rows: 0, bytes: 0, last: None }
    }

    /// Whether a row is kept, or was merged into one that is, shows only once the operator has
    /// taken it. Such operators are charged when they ask for the next.
    ///
    /// # Safety
    /// The operator's query is running.
    #[inline]
    pub unsafe fn before_fetch(&mut self) -> Result<(), BudgetExceeded> {
        let Some(last) = self.last.take() else { return Ok(()) };
        // SAFETY: the pointers are into the operator's state, and the slot has not been refilled.
        unsafe {
            let entries = |table: *const pg_sys::TupleHashTable| {
                table
                    .as_ref()
                    .and_then(|table| table.as_ref())
                    .map_or(0, |table| u64::from((*table.hashtab).members))
            };
            if let Holds::Growing(growth) = &mut self.holds {
                let (rows, bytes) = growth.take(last, self.counts_bytes);
                return self.accountant.check(rows, bytes);
            }
            let (rows, columns) = match &self.holds {
                Holds::Groups(state, columns, _) => ((**state).hash_ngroups_current, Some(columns)),
                Holds::Partition(spooled) => (**spooled as u64, None),
                Holds::Distinct(tables) => (tables.iter().copied().map(entries).sum(), None),
                _ => return Ok(()),
            };
            let spilled = match self.holds {
                Holds::Groups(state, ..) if (*state).hash_spill_mode && self.counts_bytes => {
                    missing::LogicalTapeSetBlocks((*state).hash_tapeset) as u64
                        * u64::from(pg_sys::BLCKSZ)
                }
                _ if rows == self.rows && !matches!(self.holds, Holds::Partition(_)) => {
                    return Ok(());
                }
                _ => 0,
            };
            if rows < self.rows || (rows == 1 && matches!(self.holds, Holds::Partition(_))) {
                (self.rows, self.bytes) = (0, 0);
            }
            if self.counts_bytes {
                let size = columns.map_or_else(
                    || row_size::of_row(last),
                    |columns| row_size::of_columns(last, columns.iter().copied()),
                );
                self.bytes += (rows - self.rows) * size;
            }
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
            (self.rows, self.bytes) = (0, 0);
            if let Holds::Groups(.., refilled) = &self.holds {
                refilled.set(true);
            }
            return Ok(());
        };
        // SAFETY: the pointers are into the operator's state.
        unsafe {
            let (mut most, mut starts_anew) = (u64::MAX, false);
            match self.holds {
                Holds::Everything => {}
                Holds::Sorted { bounded, bound } if *bounded => most = *bound as u64,
                Holds::Sorted { .. } => {}
                Holds::Batch(state, ref released) => {
                    starts_anew = released.take();
                    if (*state).bounded {
                        most = (*state).bound as u64;
                    }
                }
                Holds::Signal(ref passed) => {
                    passed.set(true);
                    return Ok(());
                }
                Holds::Store(store) => {
                    starts_anew = (*store).is_null() || missing::tuplestore_tuple_count(*store) == 0
                }
                Holds::GroupsOut(state, ref refilled) if (*state).hash_ever_spilled => {
                    starts_anew = refilled.take()
                }
                Holds::GroupsOut(..) => return Ok(()),
                _ => {
                    self.last = Some(row);
                    return Ok(());
                }
            }
            if starts_anew {
                (self.rows, self.bytes) = (0, 0);
            }
            self.rows += 1;
            if self.counts_bytes {
                self.bytes += row_size::of_row(row);
            }
            match self.rows > most {
                // Which rows a top-N sort keeps is not known, so each counts as an average one.
                true => self.accountant.check(most, self.bytes / self.rows * most),
                false => self.accountant.check(self.rows, self.bytes),
            }
        }
    }
}
