//! Reads all of a heap table, in the order of its pages.

use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, ScanDirection};

use crate::catalogs::relation::Relation;
use crate::runtime::resource_scope::ResourceScope;
use crate::storage::row::{Row, Slot};
use crate::storage::snapshot::{ScanSnapshot, Snapshot};

pub struct TableScan<'a> {
    scan: pg_sys::TableScanDesc,
    slot: Slot,
    /// This is the snapshot for [`ScanSnapshot::Latest`], which the scan keeps a pointer to.
    _own_snapshot: Option<Snapshot>,
    scope: ResourceScope,
    borrows: PhantomData<&'a ()>,
}

impl<'a> TableScan<'a> {
    pub fn new(table: &'a Relation, view: ScanSnapshot<'a>) -> Self {
        assert!(!matches!(view, ScanSnapshot::LatestOrPending), "that view is for index scans");
        let slot = Slot::new(table, view.shows_prunable_rows());
        let own_snapshot =
            matches!(view, ScanSnapshot::Latest).then(Snapshot::latest_with_own_writes);
        let snapshot = match &own_snapshot {
            Some(snapshot) => ScanSnapshot::Of(snapshot).pointer(),
            None => view.pointer(),
        };
        let may_use_ring_buffer = true;
        // A scan that joined another backend's would not start at the first page.
        let may_join_other_scans = false;
        // SAFETY: the table and the snapshot outlive the scan, which has no keys.
        let scan = unsafe {
            pg_sys::table_beginscan_strat(
                table.raw(),
                snapshot,
                0,
                null_mut(),
                may_use_ring_buffer,
                may_join_other_scans,
            )
        };
        Self {
            scan,
            slot,
            _own_snapshot: own_snapshot,
            scope: ResourceScope::current(),
            borrows: PhantomData,
        }
    }

    pub fn next_row(&mut self) -> Option<Row<'_>> {
        crate::check_for_interrupts();
        let slot = self.slot.for_filling();
        let direction = ScanDirection::ForwardScanDirection;
        // SAFETY: the scan shares the slot's scope. The slot is read only if it was filled.
        unsafe {
            let has_row = pg_sys::table_scan_getnextslot(self.scan, direction, slot);
            if has_row { Some(self.slot.filled_row()) } else { None }
        }
    }
}

impl Drop for TableScan<'_> {
    fn drop(&mut self) {
        // SAFETY: ends what `new` began.
        self.scope.release(|| unsafe { pg_sys::table_endscan(self.scan) });
    }
}
