//! Follows how much one operator holds, from the rows that go into it and from its own state.
//!
//! This code runs for every row of a watched operator, so it neither allocates nor reads a catalog.

use std::cell::Cell;

use cloudsync_error::Result;
use cloudsync_pg::executor::aggregate::Aggregation;
use cloudsync_pg::executor::row_size::PassingRow;
use cloudsync_pg::executor::state::{HashTables, Sort, TupleStore, Window};
use cloudsync_pg::executor::tap::Watcher;
use cloudsync_pg::settings;
use cloudsync_window::Accountant;

use super::aggregate::Growth;
use super::limits::{Budget, ROW_OVERHEAD};

/// The bytes that a sort spends on a row beyond our estimate of that row.
const SORT_OVERHEAD: u64 = 40;

/// How an operator keeps its input.
pub(super) enum Holds<'q> {
    /// It keeps all of it, until the input starts again.
    Everything,
    /// It keeps all of it, or only the first N rows if it is a top-N sort. An incremental sort has
    /// let its rows go whenever `released` is set.
    Sorted { sort: Sort<'q>, released: &'q Cell<bool> },
    /// This gauge counts nothing. It sets another gauge's flag at each row.
    Signal(&'q Cell<bool>),
    /// It keeps what has gone into a tuple store, which a rescan may empty.
    Store(TupleStore<'q>),
    /// It keeps the rows of the current window partition.
    Partition(Window<'q>),
    /// It keeps one row for each entry of its hash tables.
    Distinct(HashTables<'q>),
    /// A hash aggregate keeps these columns of one row for each group. This gauge sets `refilled`
    /// when the input ends.
    Groups { aggregation: Aggregation<'q>, columns: &'q [usize], refilled: &'q Cell<bool> },
    /// This gauge is on a hash aggregate's output, because the groups that were spilled to disk
    /// show only as they come out. It starts to count anew whenever `refilled` is set.
    GroupsOut { aggregation: Aggregation<'q>, refilled: &'q Cell<bool> },
    /// An aggregate keeps these columns of each row in its state.
    Growing { growth: Growth<'q>, columns: &'q [usize] },
}

/// A row that the operator has been given. Whether it was kept, or merged into a row that is, shows
/// only once the operator has taken it, so it is charged when the operator asks for the next.
#[derive(Clone, Copy)]
enum Pending {
    Nothing,
    /// It was measured as it passed.
    Bytes(u64),
    /// It is measured only if it was kept, which most rows are not. This needs a feed that is read
    /// to its end, since only there does the tap show a row a second time.
    Unmeasured,
}

pub(super) struct Gauge<'q> {
    holds: Holds<'q>,
    accountant: Accountant,
    /// Rows are not measured unless there is a limit on bytes.
    counts_bytes: bool,
    rows: u64,
    bytes: u64,
    pending: Pending,
    /// A top-N sort that has spilled to disk before it held N rows keeps them all.
    outgrew_bound: bool,
}

impl Watcher for Gauge<'_> {
    #[inline]
    fn before_fetch(&mut self, previous: Option<PassingRow>) -> Result<()> {
        let pending = std::mem::replace(&mut self.pending, Pending::Nothing);
        if matches!(pending, Pending::Nothing) {
            return Ok(());
        }
        // Most rows of a hash aggregate join a group that exists, and so change nothing.
        if let Holds::Groups { aggregation, .. } = self.holds
            && aggregation.groups_in_memory() == self.rows
            && !aggregation.is_spilling()
        {
            return Ok(());
        }
        self.settle(pending, previous)
    }

    #[inline]
    fn on_row(&mut self, row: PassingRow) -> Result<()> {
        match self.holds {
            Holds::Everything => {}
            Holds::Sorted { sort, released } => {
                if released.take() {
                    self.start_anew();
                }
                if let Some(bound) = sort.bound() {
                    return self.charge_top_n(row, bound);
                }
            }
            Holds::Store(store) => self.shrink_to(store.rows()),
            Holds::GroupsOut { aggregation, refilled } => {
                if !aggregation.has_spilled() {
                    return Ok(());
                }
                if refilled.take() {
                    self.start_anew();
                }
            }
            Holds::Signal(flag) => {
                flag.set(true);
                return Ok(());
            }
            Holds::Groups { aggregation, .. } if aggregation.only_hashes() => {
                self.pending = Pending::Unmeasured;
                return Ok(());
            }
            Holds::Distinct(_) => {
                self.pending = Pending::Unmeasured;
                return Ok(());
            }
            Holds::Groups { .. } | Holds::Partition(_) | Holds::Growing { .. } => {
                self.pending = Pending::Bytes(self.size_of(row));
                return Ok(());
            }
        }
        self.charge(row)
    }

    #[inline]
    fn on_end(&mut self) {
        self.start_anew();
        if let Holds::Groups { refilled, .. } = self.holds {
            refilled.set(true);
        }
    }
}

impl<'q> Gauge<'q> {
    pub fn new(operator: &'static str, holds: Holds<'q>, budget: Budget) -> Self {
        Self {
            holds,
            accountant: budget.accountant(operator),
            counts_bytes: budget.bytes.is_some(),
            rows: 0,
            bytes: 0,
            pending: Pending::Nothing,
            outgrew_bound: false,
        }
    }

    fn start_anew(&mut self) {
        self.rows = 0;
        self.bytes = 0;
        self.outgrew_bound = false;
    }

    /// Follows a tuple store that holds fewer rows than have passed. A rescan empties it, and the
    /// rest of a data-modifying CTE is run without being stored.
    #[inline]
    fn shrink_to(&mut self, stored: u64) {
        if stored < self.rows {
            self.bytes = self.bytes / self.rows * stored;
            self.rows = stored;
        }
    }

    /// What it would cost the operator to keep the row, or zero if bytes are not counted.
    #[inline]
    fn size_of(&self, row: PassingRow) -> u64 {
        if !self.counts_bytes {
            return 0;
        }
        let data = match self.holds {
            Holds::Groups { columns, .. } | Holds::Growing { columns, .. } => {
                row.size_of_columns(columns)
            }
            _ => row.size(),
        };
        ROW_OVERHEAD + data
    }

    /// Charges a row that the operator is about to keep.
    #[inline]
    fn charge(&mut self, row: PassingRow) -> Result<()> {
        self.rows += 1;
        if self.counts_bytes {
            self.bytes += ROW_OVERHEAD + row.size();
        }
        Ok(self.accountant.check(self.rows, self.bytes)?)
    }

    /// Charges a row that goes into a sort which needs only its first `bound` rows.
    #[inline]
    fn charge_top_n(&mut self, row: PassingRow, bound: u64) -> Result<()> {
        self.rows += 1;
        // The first rows are measured in any case, to tell whether they fit in `work_mem`.
        if self.counts_bytes || self.rows <= bound {
            self.bytes += ROW_OVERHEAD + row.size();
        }
        if self.rows == bound {
            self.outgrew_bound = self.bytes + self.rows * SORT_OVERHEAD > settings::work_mem();
        }
        if self.rows <= bound || self.outgrew_bound {
            return Ok(self.accountant.check(self.rows, self.bytes)?);
        }
        // Which rows the sort keeps is not known, so each counts as an average one.
        Ok(self.accountant.check(bound, self.bytes / self.rows * bound)?)
    }

    /// Charges the pending row, now that the operator's state shows what became of it.
    #[inline(never)]
    fn settle(&mut self, pending: Pending, previous: Option<PassingRow>) -> Result<()> {
        let mut spilled_bytes = 0;
        let rows = match (&mut self.holds, pending) {
            (Holds::Growing { growth, .. }, Pending::Bytes(size)) => {
                growth.add(size);
                let bytes = if self.counts_bytes { growth.bytes() } else { 0 };
                return Ok(self.accountant.check(growth.rows(), bytes)?);
            }
            (Holds::Groups { aggregation, .. }, _) => {
                spilled_bytes = aggregation.spilled_bytes();
                aggregation.groups_in_memory()
            }
            (Holds::Partition(window), _) => window.rows_in_partition(),
            (Holds::Distinct(tables), _) => tables.entries(),
            _ => return Ok(()),
        };
        let starts_partition = rows == 1 && matches!(self.holds, Holds::Partition(_));
        if rows < self.rows || starts_partition {
            self.start_anew();
        }
        if rows > self.rows {
            let size = match (pending, previous) {
                (Pending::Bytes(size), _) => size,
                (Pending::Unmeasured, Some(row)) => self.size_of(row),
                _ => 0,
            };
            self.bytes += (rows - self.rows) * size;
            self.rows = rows;
        }
        Ok(self.accountant.check(self.rows, self.bytes + spilled_bytes)?)
    }
}
