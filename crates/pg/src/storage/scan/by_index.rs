//! Reads a heap table through a B-tree index. No planner is involved, and no privilege or policy is
//! checked, so callers answer for what they let out.

use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid, ScanDirection};

use crate::catalogs::relation::{Lock, Relation};
use crate::compat::{self, attributes};
use crate::missing;
use crate::runtime::memory::MemoryContext;
use crate::runtime::resource_scope::ResourceScope;
use crate::storage::row::{Row, Slot, Tid};
use crate::storage::snapshot::{ScanSnapshot, Snapshot};
use crate::storage::xact;
use crate::values::datum::TypedDatum;

/// How an index column must compare with the value that is sought.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compare {
    Below = pg_sys::BTLessStrategyNumber as isize,
    AtMost = pg_sys::BTLessEqualStrategyNumber as isize,
    Equal = pg_sys::BTEqualStrategyNumber as isize,
    AtLeast = pg_sys::BTGreaterEqualStrategyNumber as isize,
    Above = pg_sys::BTGreaterStrategyNumber as isize,
}

/// A step of an index scan.
pub enum ScanStep<'a> {
    Row(Row<'a>),
    /// The index entry leads to no visible row. It carries the entry's last column, if the scan was
    /// asked to [`report_keys`](IndexScan::report_keys).
    Skipped(Option<i64>),
    End,
}

/// An entry of an index on one or two `bigint`s, whose row may not be visible.
#[derive(Debug, Clone, Copy)]
pub struct IndexEntry {
    pub first_column: i64,
    pub last_column: i64,
    pub tid: Tid,
}

/// How an index scan serves [`ScanSnapshot::Latest`] and [`ScanSnapshot::LatestOrPending`].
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
    fn for_snapshot(view: ScanSnapshot, table: &Relation) -> Option<Self> {
        if !matches!(view, ScanSnapshot::Latest | ScanSnapshot::LatestOrPending) {
            return None;
        }
        let not_vacuumable = Box::new(pg_sys::SnapshotData {
            snapshot_type: pg_sys::SnapshotType::SNAPSHOT_NON_VACUUMABLE,
            // SAFETY: it returns a pointer to a static, as InitNonVacuumableSnapshot expects.
            vistest: unsafe { pg_sys::GlobalVisTestFor(table.raw()) },
            ..Default::default()
        });
        let includes_pending = matches!(view, ScanSnapshot::LatestOrPending);
        Some(Self { not_vacuumable, snapshot: None, includes_pending })
    }

    #[inline]
    fn shows(&self, table: &Relation, row: Row) -> bool {
        let snapshot = self.snapshot.as_ref().expect("a scan returns rows only after a seek");
        if snapshot.sees(table, row) {
            return true;
        }
        self.includes_pending
            && !xact::is_own(row.inserter())
            && snapshot.precedes_end_of(row.inserter())
    }
}

/// Where an index scan stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ScanState {
    BeforeFirstSeek,
    /// The slot holds the row that the last step returned.
    OnRow,
    /// On an index entry whose row has not been fetched.
    OnEntry,
    /// The slot is empty, or holds a row that is stale or that the snapshot does not show.
    BetweenRows,
    /// PostgreSQL must not be asked for more, because a B-tree scan that has ended would restart.
    Ended,
}

/// A B-tree scan whose conditions keep their shape, and take new values at each `seek`.
pub struct IndexScan<'s> {
    scan: pg_sys::IndexScanDesc,
    keys: Vec<pg_sys::ScanKeyData>,
    /// This owns copies of the values sought, which the scan reads until the next `seek`.
    sought: MemoryContext,
    /// For each key, the last type that was found to fit it. That spares most seeks a lookup.
    checked_types: Vec<Oid>,
    direction: ScanDirection::Type,
    /// How many columns an index entry has, or zero unless the scan reads them.
    reported_columns: usize,
    state: ScanState,
    slot: Slot,
    index: Relation,
    table: Relation,
    as_of_seek: Option<AsOfSeek>,
    scope: ResourceScope,
    snapshot: PhantomData<&'s ()>,
}

/// A scan key that has no value yet. `column` counts from 0.
fn scan_key(index: &Relation, column: usize, compare: Compare) -> pg_sys::ScanKeyData {
    let key_column = index.btree_column(column);
    let mut key = pg_sys::ScanKeyData::default();
    let flags = 0;
    let subtype = Oid::INVALID;
    // SAFETY: the operator is the index's own for that strategy.
    unsafe {
        pg_sys::ScanKeyEntryInitialize(
            &mut key,
            flags,
            column as i16 + 1,
            compare as u16,
            subtype,
            key_column.collation,
            pg_sys::get_opcode(key_column.operator(compare as i16)),
            pg_sys::Datum::null(),
        );
    }
    key
}

impl<'s> IndexScan<'s> {
    /// Each condition names a column of the index, counted from 0. It panics unless the index is a
    /// B-tree on that table.
    pub fn new(
        table: &Relation,
        index: Oid,
        view: ScanSnapshot<'s>,
        conditions: &[(usize, Compare)],
    ) -> Self {
        let table = table.clone();
        let index = Relation::open(index, Lock::AccessShare);
        let slot = Slot::new(&table, view.shows_prunable_rows());
        assert!(index.is_btree());
        // SAFETY: a B-tree has its pg_index row.
        assert_eq!(unsafe { (*index.data().rd_index).indrelid }, table.id());
        let mut as_of_seek = AsOfSeek::for_snapshot(view, &table);
        let snapshot = match &mut as_of_seek {
            Some(as_of_seek) => &raw mut *as_of_seek.not_vacuumable,
            None => view.pointer(),
        };
        let mut keys = Vec::with_capacity(conditions.len());
        let mut checked_types = Vec::with_capacity(conditions.len());
        for &(column, compare) in conditions {
            keys.push(scan_key(&index, column, compare));
            checked_types.push(index.btree_column(column).class_type);
        }
        let key_count = keys.len() as i32;
        // SAFETY: the index is on the table. The scan owns both, and owns or borrows the snapshot.
        let scan =
            unsafe { compat::begin_index_scan(table.raw(), index.raw(), snapshot, key_count) };
        Self {
            scan,
            keys,
            sought: MemoryContext::new(),
            checked_types,
            direction: ScanDirection::ForwardScanDirection,
            reported_columns: 0,
            state: ScanState::BeforeFirstSeek,
            slot,
            index,
            table,
            as_of_seek,
            scope: ResourceScope::current(),
            snapshot: PhantomData,
        }
    }

    pub fn backward(mut self) -> Self {
        self.direction = ScanDirection::BackwardScanDirection;
        self
    }

    /// Lets the scan read its index entries. It panics unless their columns are all `bigint`, and
    /// also after a `seek`, which is when a B-tree makes room for the entries that it returns.
    pub fn report_keys(mut self) -> Self {
        assert!(self.state == ScanState::BeforeFirstSeek, "the scan has already begun");
        // SAFETY: this sets a flag that B-trees support. The index shares the scan's scope.
        unsafe {
            let columns = attributes(self.index.data().rd_att);
            assert!(columns.iter().all(|column| column.atttypid == pg_sys::INT8OID));
            self.reported_columns = columns.len();
            (*self.scan).xs_want_itup = true;
        }
        self
    }

    /// Also steps on the entries that an earlier scan has marked dead. The index would otherwise
    /// pass any number of them within one step.
    pub fn stop_at_every_entry(self) -> Self {
        self.scope.assert_open();
        // SAFETY: this sets a flag that B-trees support, as a scan on a standby does.
        unsafe { (*self.scan).ignore_killed_tuples = false };
        self
    }

    /// Starts over, with one value for each condition.
    pub fn seek(&mut self, values: &[TypedDatum]) -> &mut Self {
        self.scope.assert_innermost();
        assert_eq!(values.len(), self.keys.len());
        // If this fails halfway, the scan must not go on with the values that are freed here.
        self.state = ScanState::Ended;
        self.sought.reset();
        if let Some(as_of_seek) = &mut self.as_of_seek {
            as_of_seek.snapshot = Some(Snapshot::latest_with_own_writes());
        }
        for (number, value) in values.iter().enumerate() {
            let key = &mut self.keys[number];
            assert!(!value.is_null(), "keys are never NULL");
            if value.type_id() != self.checked_types[number] {
                let wanted = self.index.btree_column(key.sk_attno as usize - 1).class_type;
                // SAFETY: a catalog lookup.
                let fits = unsafe { pg_sys::IsBinaryCoercible(value.type_id(), wanted) };
                assert!(fits, "the value has the index's type");
                self.checked_types[number] = value.type_id();
            }
            key.sk_argument = value.copy_to(&self.sought).datum();
        }
        let key_count = self.keys.len() as i32;
        // SAFETY: each value is of a type that its operator takes, and lasts until the next seek.
        unsafe {
            pg_sys::index_rescan(self.scan, self.keys.as_mut_ptr(), key_count, null_mut(), 0)
        };
        self.state = ScanState::BetweenRows;
        self
    }

    #[inline]
    fn is_running(&self) -> bool {
        matches!(self.state, ScanState::OnRow | ScanState::OnEntry | ScanState::BetweenRows)
    }

    /// Moves to the next index entry, or to the next version of the present entry's row. After
    /// [`next_entry`](Self::next_entry) it fetches the row of that entry instead.
    #[inline]
    pub fn step(&mut self) -> ScanStep<'_> {
        crate::check_for_interrupts();
        if !self.is_running() {
            return ScanStep::End;
        }
        let awaits_fetch = self.state == ScanState::OnEntry;
        self.state = ScanState::BetweenRows;
        let slot = self.slot.for_filling();
        let scan = self.scan;
        let direction = self.direction;
        // SAFETY: this is the loop body of index_getnext_slot. The slot is read only if that has
        // filled it.
        unsafe {
            let fetched = pg_sys::ffi::pg_guard_ffi_boundary(|| {
                let is_on_entry = awaits_fetch
                    || (*scan).xs_heap_continue
                    || !missing::index_getnext_tid(scan, direction).is_null();
                if is_on_entry { Some(missing::index_fetch_heap(scan, slot)) } else { None }
            });
            let Some(has_row) = fetched else {
                self.state = ScanState::Ended;
                return ScanStep::End;
            };
            if has_row {
                let row = self.slot.filled_row();
                let is_shown = match &self.as_of_seek {
                    Some(as_of_seek) => as_of_seek.shows(&self.table, row),
                    None => true,
                };
                if is_shown {
                    self.state = ScanState::OnRow;
                    return ScanStep::Row(row);
                }
            }
            ScanStep::Skipped(self.entry().map(|entry| entry.last_column))
        }
    }

    #[inline]
    pub fn next_row(&mut self) -> Option<Row<'_>> {
        loop {
            match self.step() {
                ScanStep::Row(_) => return self.slot.row(),
                ScanStep::Skipped(_) => {}
                ScanStep::End => return None,
            }
        }
    }

    /// Reads only the index. The scan must [`report_keys`](Self::report_keys), and have a snapshot
    /// that sees at most one version of a row.
    #[inline]
    pub fn next_entry(&mut self) -> Option<IndexEntry> {
        crate::check_for_interrupts();
        if !self.is_running() {
            return None;
        }
        self.scope.assert_innermost();
        self.state = ScanState::Ended;
        // SAFETY: the scan is running, and is on an entry unless the result is null.
        unsafe {
            if pg_sys::index_getnext_tid(self.scan, self.direction).is_null() {
                return None;
            }
            self.state = ScanState::OnEntry;
            self.entry()
        }
    }

    /// # Safety
    /// The scan is on an index entry.
    #[inline]
    unsafe fn entry(&self) -> Option<IndexEntry> {
        let last = self.reported_columns.checked_sub(1)?;
        // SAFETY: `report_keys` has checked that the entry holds bigints. If it has no NULLs, they
        // follow its header, aligned.
        unsafe {
            let entry = (*self.scan).xs_itup;
            if u32::from((*entry).t_info) & pg_sys::INDEX_NULL_MASK != 0 {
                return None;
            }
            let columns = entry.add(1).cast::<i64>();
            Some(IndexEntry {
                first_column: columns.read(),
                last_column: columns.add(last).read(),
                tid: Tid::from_pointer((*self.scan).xs_heaptid),
            })
        }
    }

    /// The row that the last step returned, if it returned one and there has been no `seek` since.
    pub fn current_row(&self) -> Option<Row<'_>> {
        if self.state == ScanState::OnRow { self.slot.row() } else { None }
    }
}

impl Drop for IndexScan<'_> {
    fn drop(&mut self) {
        // SAFETY: ends the scan before its slot and relations go.
        self.scope.release(|| unsafe { pg_sys::index_endscan(self.scan) });
    }
}
