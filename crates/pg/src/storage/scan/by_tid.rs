//! Reads single rows of a heap table by their tuple ids.

use std::ptr::null_mut;

use pgrx::pg_sys;

use crate::catalogs::relation::Relation;
use crate::runtime::resource_scope::ResourceScope;
use crate::storage::row::{Row, Slot, Tid};
use crate::storage::snapshot::ScanSnapshot;

/// Fetches rows by tuple ids that may be stale or made up. A miss does not prove that the row is
/// gone, since it may have moved.
pub struct TidFetch<'s> {
    fetch: *mut pg_sys::IndexFetchTableData,
    /// The table has at least this many pages. Reading past its end would raise an error.
    blocks: u32,
    /// After a miss the slot may still hold an earlier row.
    has_row: bool,
    view: ScanSnapshot<'s>,
    slot: Slot,
    table: Relation,
    scope: ResourceScope,
}

impl<'s> TidFetch<'s> {
    pub fn new(table: &Relation, view: ScanSnapshot<'s>) -> Self {
        let table = table.clone();
        let slot = Slot::new(&table, view.shows_prunable_rows());
        // SAFETY: the slot's constructor has checked that this is a heap table.
        let fetch = unsafe { pg_sys::table_index_fetch_begin(table.raw()) };
        let blocks = table.pages();
        Self { fetch, blocks, has_row: false, view, slot, table, scope: ResourceScope::current() }
    }

    /// Takes note of a row that has been found otherwise, since the table may have grown.
    pub fn extend_to(&mut self, row: Row) {
        assert_eq!(row.table_id(), self.table.id());
        self.blocks = self.blocks.max(row.tid().block + 1);
    }

    /// The visible row there, or the one that it became within its page.
    #[inline]
    pub fn fetch(&mut self, tid: Tid) -> Option<Row<'_>> {
        self.has_row = false;
        if tid.block >= self.blocks || tid.offset == 0 {
            return None;
        }
        let slot = self.slot.for_filling();
        let snapshot = self.view.pointer();
        let mut continues_chain = false;
        // SAFETY: the block exists, and both functions check the offset against its page.
        unsafe {
            // This keeps the page pinned between calls, but starts only at the root of a HOT chain.
            let mut has_row = pg_sys::table_index_fetch_tuple(
                self.fetch,
                &mut tid.pointer(),
                snapshot,
                slot,
                &mut continues_chain,
                null_mut(),
            );
            if !has_row {
                has_row = pg_sys::table_tuple_fetch_row_version(
                    self.table.raw(),
                    &mut tid.pointer(),
                    snapshot,
                    slot,
                );
            }
            self.has_row = has_row;
            if has_row { Some(self.slot.filled_row()) } else { None }
        }
    }

    /// The row that the last fetch returned, if it returned one.
    #[inline]
    pub fn current_row(&self) -> Option<Row<'_>> {
        if self.has_row { self.slot.row() } else { None }
    }
}

impl Drop for TidFetch<'_> {
    fn drop(&mut self) {
        // SAFETY: ends what `new` began.
        self.scope.release(|| unsafe { pg_sys::table_index_fetch_end(self.fetch) });
    }
}
