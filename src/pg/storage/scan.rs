//! Reading heap tables by index, by tuple id or in full. No planner is involved and no privilege
//! or policy is checked: callers answer for what they let out.

use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid, ScanDirection};

use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::compat::{self, attributes};
use crate::pg::missing;
use crate::pg::runtime::memory::Arena;
use crate::pg::storage::row::{Row, Slot, Tid};
use crate::pg::storage::snapshot::{Snapshot, View};
use crate::pg::storage::xact;
use crate::pg::values::field::Field;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compare {
    Below = pg_sys::BTLessStrategyNumber as isize,
    AtMost = pg_sys::BTLessEqualStrategyNumber as isize,
    Equal = pg_sys::BTEqualStrategyNumber as isize,
    AtLeast = pg_sys::BTGreaterEqualStrategyNumber as isize,
    Above = pg_sys::BTGreaterStrategyNumber as isize,
}

/// A step of an index scan.
pub enum Step<'a> {
    Row(Row<'a>),
    /// The index entry leads to no visible row. It carries the entry's first column, if the scan
    /// was asked to [`report_skipped`](IndexScan::report_skipped).
    Skipped(Option<i64>),
    End,
}

/// How an index scan serves [`View::Latest`] and [`View::LatestOrPending`].
///
/// The scan itself returns every tuple that VACUUM could not remove, and each is then judged by a
/// snapshot from the start of the scan. Handing that snapshot to the scan would take predicate
/// locks, and SERIALIZABLE writers of unrelated rows would fail each other.
struct AsOfSeek {
    /// The scan keeps a pointer to it.
    not_vacuumable: Box<pg_sys::SnapshotData>,
    snapshot: Option<Snapshot>,
    includes_pending: bool,
}

impl AsOfSeek {
    fn for_view(view: View, table: &Relation) -> Option<Self> {
        if !matches!(view, View::Latest | View::LatestOrPending) {
            return None;
        }
        let not_vacuumable = Box::new(pg_sys::SnapshotData {
            snapshot_type: pg_sys::SnapshotType::SNAPSHOT_NON_VACUUMABLE,
            // SAFETY: it returns a pointer to a static, as InitNonVacuumableSnapshot expects.
            vistest: unsafe { pg_sys::GlobalVisTestFor(table.0) },
            ..Default::default()
        });
        let includes_pending = matches!(view, View::LatestOrPending);
        Some(Self { not_vacuumable, snapshot: None, includes_pending })
    }

    #[inline]
    fn shows(&self, table: &Relation, row: Row) -> bool {
        let snapshot = self.snapshot.as_ref().expect("a scan returns rows only after a seek");
        let is_pending =
            || !xact::is_own(row.inserter()) && snapshot.precedes_end_of(row.inserter());
        snapshot.sees(table, row) || (self.includes_pending && is_pending())
    }
}

/// A B-tree scan whose conditions keep their shape, and take new values at each `seek`.
pub struct IndexScan<'s> {
    scan: pg_sys::IndexScanDesc,
    keys: Vec<pg_sys::ScanKeyData>,
    /// Owns copies of the values sought, which the scan reads until the next `seek`.
    sought: Arena,
    checked_types: Vec<Oid>,
    direction: ScanDirection::Type,
    ended: bool,
    slot: Slot,
    index: Relation,
    table: Relation,
    as_of_seek: Option<AsOfSeek>,
    snapshot: PhantomData<&'s ()>,
}

impl<'s> IndexScan<'s> {
    /// Each condition names a column of the index, from 0.
    pub fn new(
        table: &Relation,
        index: Oid,
        view: View<'s>,
        conditions: &[(usize, Compare)],
    ) -> Self {
        let (table, index) = (table.clone(), Relation::open(index, Lock::Read));
        let slot = Slot::new(&table);
        assert!(index.is_btree());
        let mut as_of_seek = AsOfSeek::for_view(view, &table);
        let snapshot = match &mut as_of_seek {
            Some(as_of_seek) => &raw mut *as_of_seek.not_vacuumable,
            None => view.pointer(),
        };
        // SAFETY: the index is a B-tree on the table, and its arrays cover its key columns.
        unsafe {
            let data = index.data();
            assert_eq!((*data.rd_index).indrelid, table.id());
            let key = |&(column, compare): &(usize, Compare)| {
                assert!(column < (*data.rd_index).indnkeyatts as usize);
                let (family, class_type) =
                    (*data.rd_opfamily.add(column), *data.rd_opcintype.add(column));
                let operator =
                    pg_sys::get_opfamily_member(family, class_type, class_type, compare as i16);
                let (collation, function) =
                    (*data.rd_indcollation.add(column), pg_sys::get_opcode(operator));
                let mut key = pg_sys::ScanKeyData::default();
                let (number, unset) = (column as i16 + 1, pg_sys::Datum::null());
                pg_sys::ScanKeyEntryInitialize(
                    &mut key,
                    0,
                    number,
                    compare as u16,
                    Oid::INVALID,
                    collation,
                    function,
                    unset,
                );
                key
            };
            let keys: Vec<_> = conditions.iter().map(key).collect();
            Self {
                scan: compat::begin_index_scan(table.0, index.0, snapshot, keys.len() as i32),
                checked_types: keys
                    .iter()
                    .map(|key| *data.rd_opcintype.add(key.sk_attno as usize - 1))
                    .collect(),
                keys,
                sought: Arena::new(),
                direction: ScanDirection::ForwardScanDirection,
                ended: true,
                slot,
                index,
                table,
                as_of_seek,
                snapshot: PhantomData,
            }
        }
    }

    pub fn backward(mut self) -> Self {
        self.direction = ScanDirection::BackwardScanDirection;
        self
    }

    /// For an index that starts with a `bigint`. Call it before the first `seek`.
    pub fn report_skipped(self) -> Self {
        // SAFETY: sets a flag that B-trees support.
        unsafe {
            assert_eq!(attributes(self.index.data().rd_att)[0].atttypid, pg_sys::INT8OID);
            (*self.scan).xs_want_itup = true;
        }
        self
    }

    /// Also steps on the entries that an earlier scan has marked dead. The index would otherwise pass
    /// any number of them within one step.
    pub fn stop_at_every_entry(self) -> Self {
        // SAFETY: sets a flag that B-trees support, as a scan on a standby does.
        unsafe { (*self.scan).ignore_killed_tuples = false };
        self
    }

    /// Starts over, with one value for each condition.
    pub fn seek(&mut self, values: &[Field]) -> &mut Self {
        assert_eq!(values.len(), self.keys.len());
        self.sought.reset();
        self.ended = false;
        if let Some(as_of_seek) = &mut self.as_of_seek {
            as_of_seek.snapshot = Some(Snapshot::latest_with_own_writes());
        }
        // SAFETY: each value is of a type that its operator takes, and is copied if by reference.
        unsafe {
            for ((key, checked), value) in
                self.keys.iter_mut().zip(&mut self.checked_types).zip(values)
            {
                assert!(!value.is_null, "keys are never NULL");
                if value.type_id != *checked {
                    let wanted = *self.index.data().rd_opcintype.add(key.sk_attno as usize - 1);
                    assert!(
                        pg_sys::IsBinaryCoercible(value.type_id, wanted),
                        "the value has the index's type"
                    );
                    *checked = value.type_id;
                }
                key.sk_argument = value.copy_to(&self.sought).datum;
            }
            pg_sys::index_rescan(
                self.scan,
                self.keys.as_mut_ptr(),
                self.keys.len() as i32,
                null_mut(),
                0,
            );
        }
        self
    }

    #[inline]
    pub fn step(&mut self) -> Step<'_> {
        crate::pg::check_for_interrupts();
        // SAFETY: the loop body of index_getnext_slot. A B-tree scan that has ended would restart.
        unsafe {
            let (scan, slot, direction) = (self.scan, self.slot.0, self.direction);
            let next = || {
                let is_on_entry = (*scan).xs_heap_continue
                    || !missing::index_getnext_tid(scan, direction).is_null();
                is_on_entry.then(|| missing::index_fetch_heap(scan, slot))
            };
            let is_visible =
                if self.ended { None } else { pg_sys::ffi::pg_guard_ffi_boundary(next) };
            self.ended = is_visible.is_none();
            let is_shown =
                |as_of_seek: &AsOfSeek| as_of_seek.shows(&self.table, Row::in_slot(slot));
            match is_visible {
                Some(true) if self.as_of_seek.as_ref().is_none_or(is_shown) => {
                    Step::Row(Row::in_slot(slot))
                }
                Some(_) => Step::Skipped(self.first_column()),
                None => Step::End,
            }
        }
    }

    #[inline]
    pub fn next_row(&mut self) -> Option<Row<'_>> {
        loop {
            match self.step() {
                Step::Row(_) => return self.slot.row(),
                Step::Skipped(_) => {}
                Step::End => return None,
            }
        }
    }

    /// The first column of the next index entry, whether or not its row is visible. The scan must
    /// [`report_skipped`](Self::report_skipped).
    #[inline]
    pub fn next_key(&mut self) -> Option<i64> {
        crate::pg::check_for_interrupts();
        // SAFETY: a B-tree scan that has ended would restart.
        unsafe {
            self.ended =
                self.ended || pg_sys::index_getnext_tid(self.scan, self.direction).is_null();
            if self.ended { None } else { self.first_column() }
        }
    }

    /// # Safety
    /// The scan is on an index entry.
    #[inline]
    unsafe fn first_column(&self) -> Option<i64> {
        // SAFETY: `report_skipped` has checked that the entry starts with a bigint. With no NULLs,
        // that follows the entry's header, aligned.
        unsafe {
            let entry = (*self.scan).xs_want_itup.then(|| (*self.scan).xs_itup)?;
            (u32::from((*entry).t_info) & pg_sys::INDEX_NULL_MASK == 0)
                .then(|| entry.add(1).cast::<i64>().read())
        }
    }

    /// The row that the last step returned, if it returned one.
    pub fn current_row(&self) -> Option<Row<'_>> {
        self.slot.row()
    }
}

impl Drop for IndexScan<'_> {
    fn drop(&mut self) {
        // SAFETY: ends the scan before its slot and relations go.
        crate::pg::release(|| unsafe { pg_sys::index_endscan(self.scan) });
    }
}

pub struct TableScan<'a> {
    scan: pg_sys::TableScanDesc,
    slot: Slot,
    /// That of [`View::Latest`], which the scan keeps a pointer to.
    _own_snapshot: Option<Snapshot>,
    borrows: PhantomData<&'a ()>,
}

impl<'a> TableScan<'a> {
    pub fn new(table: &'a Relation, view: View<'a>) -> Self {
        assert!(!matches!(view, View::LatestOrPending), "that view is for index scans");
        let slot = Slot::new(table);
        let own_snapshot = matches!(view, View::Latest).then(Snapshot::latest_with_own_writes);
        let snapshot = own_snapshot.as_ref().map_or(view, View::Of).pointer();
        // SAFETY: the table and snapshot outlive the scan. It starts at the first page.
        let scan =
            unsafe { pg_sys::table_beginscan_strat(table.0, snapshot, 0, null_mut(), true, false) };
        Self { scan, slot, _own_snapshot: own_snapshot, borrows: PhantomData }
    }

    pub fn next_row(&mut self) -> Option<Row<'_>> {
        crate::pg::check_for_interrupts();
        // SAFETY: the slot is read only if it was filled.
        unsafe {
            pg_sys::table_scan_getnextslot(
                self.scan,
                ScanDirection::ForwardScanDirection,
                self.slot.0,
            )
            .then(|| Row::in_slot(self.slot.0))
        }
    }
}

impl Drop for TableScan<'_> {
    fn drop(&mut self) {
        // SAFETY: ends what `new` began.
        crate::pg::release(|| unsafe { pg_sys::table_endscan(self.scan) });
    }
}

/// Fetches rows by tuple ids that may be stale or made up. A miss proves nothing.
pub struct TidFetch<'s> {
    fetch: *mut pg_sys::IndexFetchTableData,
    blocks: u32,
    view: View<'s>,
    slot: Slot,
    table: Relation,
}

impl<'s> TidFetch<'s> {
    pub fn new(table: &Relation, view: View<'s>) -> Self {
        let (table, slot) = (table.clone(), Slot::new(table));
        // SAFETY: the slot's constructor has checked that this is a heap table.
        let fetch = unsafe { pg_sys::table_index_fetch_begin(table.0) };
        Self { fetch, blocks: table.pages(), view, slot, table }
    }

    /// Takes note of a row that has been found otherwise, since the table may have grown.
    pub fn extend_to(&mut self, row: Row) {
        // SAFETY: reads the slot.
        assert_eq!(unsafe { (*row.slot).tts_tableOid }, self.table.id());
        self.blocks = self.blocks.max(row.tid().block + 1);
    }

    /// The visible row there, or the one that it became within its page.
    #[inline]
    pub fn fetch(&mut self, tid: Tid) -> Option<Row<'_>> {
        if tid.block >= self.blocks || tid.offset == 0 {
            return None;
        }
        let (snapshot, slot) = (self.view.pointer(), self.slot.0);
        // SAFETY: the block exists, and both functions check the offset against its page. The first
        // keeps the page pinned between calls, but starts only at the root of a HOT chain.
        unsafe {
            let found = pg_sys::table_index_fetch_tuple(
                self.fetch,
                &mut tid.pointer(),
                snapshot,
                slot,
                &mut false,
                null_mut(),
            ) || pg_sys::table_tuple_fetch_row_version(
                self.table.0,
                &mut tid.pointer(),
                snapshot,
                slot,
            );
            found.then(|| Row::in_slot(slot))
        }
    }

    /// The row that the last fetch returned, if it returned one.
    #[inline]
    pub fn current_row(&self) -> Option<Row<'_>> {
        self.slot.row()
    }
}

impl Drop for TidFetch<'_> {
    fn drop(&mut self) {
        // SAFETY: ends what `new` began.
        crate::pg::release(|| unsafe { pg_sys::table_index_fetch_end(self.fetch) });
    }
}
