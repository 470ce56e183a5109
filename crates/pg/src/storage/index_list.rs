//! The indexes that a writer must maintain, each locked only by a row that belongs in it.

use std::cell::Cell;

use pgrx::pg_sys::{self, Oid};

use crate::catalogs::index::Covers;
use crate::catalogs::relation::{Lock, Relation};
use crate::storage::xact;

/// `REINDEX CONCURRENTLY` doubles a table's indexes for a while.
pub const MAX_INDEXES: usize = 16;

/// Keep it for as long as the table's indexes stay the same, since it spares all but the first
/// writer of a subtransaction locking and checking them.
pub struct IndexList {
    table: Oid,
    indexes: Vec<(Oid, Covers)>,
    /// The subtransaction that was last found to hold the table's lock.
    checked_in: Cell<Option<(u64, u32)>>,
    /// A bit for each index that this subtransaction has locked and checked.
    checked: Cell<u32>,
}

impl IndexList {
    /// `indexes` are all that [`Relation::indexes`] calls ready. The first is the one in which a
    /// writer looks for a key that is taken, and must cover all rows.
    pub fn new(table: &Relation, indexes: Vec<(Oid, Covers)>) -> Self {
        assert!(indexes.len() <= MAX_INDEXES);
        assert!(indexes.first().is_none_or(|&(_, covers)| covers == Covers::All));
        Self { table: table.id(), indexes, checked_in: Cell::new(None), checked: Cell::new(0) }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.indexes.len()
    }

    /// Whether a row with these NULLs belongs in the index.
    #[inline]
    pub(super) fn covers(&self, number: usize, nulls: &[bool]) -> bool {
        match self.indexes[number].1 {
            Covers::All => true,
            Covers::WhereNull(column) => nulls[column as usize - 1],
            Covers::WhereNotNull(column) => !nulls[column as usize - 1],
        }
    }

    /// It panics unless this is the list's table, and is locked for writing.
    #[inline]
    pub(super) fn check_lock(&self, table: &Relation) {
        assert!(table.id() == self.table, "the indexes are of another table");
        let level = xact::level();
        if self.checked_in.get() != Some(level) {
            assert!(
                table.is_locked_at_least(Lock::RowExclusive),
                "the table is not locked for writing"
            );
            // Until the transaction has an id, its level does not tell it from a later one.
            self.checked_in.set((xact::top_xid() != 0).then_some(level));
            self.checked.set(0);
        }
    }

    #[inline]
    pub(super) fn open(&self, number: usize, table: &Relation) -> Relation {
        self.check_lock(table);
        let (id, _) = self.indexes[number];
        if self.checked.get() & 1 << number != 0 {
            // SAFETY: this subtransaction has locked it, and keeps its locks until it ends.
            return unsafe { Relation::from_raw(pg_sys::relation_open(id, Lock::NoLock as i32)) };
        }
        let index = Relation::open(id, Lock::RowExclusive);
        assert!(index.is_bare_btree(), "the index is not a plain B-tree");
        // SAFETY: a B-tree has its pg_index row.
        let definition = unsafe { &*index.data().rd_index };
        assert!(definition.indrelid == self.table, "the index is of another table");
        self.checked.set(self.checked.get() | 1 << number);
        index
    }
}
