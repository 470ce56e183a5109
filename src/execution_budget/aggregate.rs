//! Counts what an aggregate holds whose state grows with its input.

use cloudsync_pg::executor::aggregate::{AggregateCall, Aggregation, StateMemory};

/// How the names start of the built-in aggregates that keep every input. Apart from `range_agg`,
/// the other built-in ones have states of a fixed size.
const COLLECTORS: [&str; 5] = ["array_agg", "string_agg", "xmlagg", "json_", "jsonb_"];

/// How an aggregate keeps its input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Keeps {
    /// `DISTINCT`, `ORDER BY` and `WITHIN GROUP` sort all of their input, unless it comes in order.
    Sorted,
    /// Every input becomes part of its state.
    Collected,
    /// A user's aggregate may or may not grow, so only its memory is measured.
    Unknown,
}

impl Keeps {
    /// Returns `None` for an aggregate whose state has a fixed size.
    pub fn of(call: AggregateCall) -> Option<Self> {
        if call.sorts_its_input() {
            return Some(Self::Sorted);
        }
        match call.built_in_name() {
            Some(name) if is_collector(&name) => Some(Self::Collected),
            Some(_) => None,
            None if call.has_state_of_fixed_size() => None,
            None => Some(Self::Unknown),
        }
    }
}

fn is_collector(name: &str) -> bool {
    name == "range_agg" || COLLECTORS.iter().any(|start| name.starts_with(start))
}

/// What one such aggregate holds: for its current group, or for all groups if they are hashed.
pub(super) struct Growth<'q> {
    keeps: Keeps,
    memory: StateMemory<'q>,
    rows: u64,
    bytes: u64,
}

impl<'q> Growth<'q> {
    pub fn new(aggregation: Aggregation<'q>, keeps: Keeps) -> Self {
        // An aggregate that sorts its input is never computed for hashed groups.
        let memory = if aggregation.hashes_groups() && keeps != Keeps::Sorted {
            aggregation.memory_of_hashed_groups()
        } else {
            aggregation.memory_of_current_group()
        };
        Self { keeps, memory, rows: 0, bytes: 0 }
    }

    /// Counts a row of `size` bytes that the aggregate has taken.
    #[inline]
    pub fn add(&mut self, size: u64) {
        if self.memory.was_reset() {
            self.rows = 0;
            self.bytes = 0;
        }
        if self.keeps != Keeps::Unknown {
            self.rows += 1;
            self.bytes += size;
        }
    }

    #[inline]
    pub fn rows(&self) -> u64 {
        self.rows
    }

    #[inline]
    pub fn bytes(&self) -> u64 {
        if self.keeps == Keeps::Sorted {
            return self.bytes;
        }
        // An argument may be computed, and far larger than the row that it came from, so the memory
        // counts too. Buffers grow by doubling, so at least half of it is in use.
        self.bytes.max(self.memory.grown_by() / 2)
    }
}
