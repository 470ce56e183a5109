//! Table rows in tuple slots.

use std::marker::PhantomData;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid, TransactionId};

use crate::catalogs::relation::{AttNum, Relation};
use crate::compat::attributes;
use crate::missing;
use crate::runtime::memory::MemoryContext;
use crate::runtime::resource_scope::ResourceScope;
use crate::values::datum::TypedDatum;

/// A tuple's place in its relation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid {
    pub block: u32,
    pub offset: u16,
}

impl Tid {
    /// Every place that a row can have on a page.
    pub fn all_on_page(block: u32) -> impl Iterator<Item = Self> {
        let smallest_row =
            size_of::<pg_sys::HeapTupleHeaderData>() + size_of::<pg_sys::ItemIdData>();
        (1..=(pg_sys::BLCKSZ as usize / smallest_row) as u16)
            .map(move |offset| Self { block, offset })
    }

    #[inline]
    pub(crate) fn from_pointer(pointer: pg_sys::ItemPointerData) -> Self {
        let (block, offset) = pgrx::itemptr::item_pointer_get_both(pointer);
        Self { block, offset }
    }

    #[inline]
    pub(crate) fn pointer(self) -> pg_sys::ItemPointerData {
        let mut pointer = Default::default();
        pgrx::itemptr::item_pointer_set_all(&mut pointer, self.block, self.offset);
        pointer
    }

    pub fn to_datum(self, memory: &MemoryContext) -> TypedDatum<'_> {
        // SAFETY: this is the C struct of that type.
        unsafe { TypedDatum::fixed(self.pointer(), pg_sys::TIDOID, memory) }
    }
}

/// Holds one row of a heap table, and the pin on its page.
pub(crate) struct Slot {
    raw: *mut pg_sys::TupleTableSlot,
    may_be_pruned: bool,
    scope: ResourceScope,
}

impl Slot {
    /// `may_be_pruned` says whether the snapshot that fills it also returns dead or uncommitted rows.
    pub fn new(table: &Relation, may_be_pruned: bool) -> Self {
        assert!(table.is_heap_table(), "only heap tables are scanned");
        // SAFETY: the slot keeps its own reference to the descriptor.
        let raw = unsafe { pg_sys::table_slot_create(table.raw(), std::ptr::null_mut()) };
        let scope = ResourceScope::current();
        scope.count_lender(1);
        Self { raw, may_be_pruned, scope }
    }

    /// The slot, for PostgreSQL to fill. That pins a page, which only the slot's own scope may do.
    #[inline]
    pub fn for_filling(&mut self) -> *mut pg_sys::TupleTableSlot {
        self.scope.assert_innermost();
        self.raw
    }

    /// Returns `None` if the slot is empty.
    #[inline]
    pub fn row(&self) -> Option<Row<'_>> {
        self.scope.assert_open();
        // SAFETY: the slot lasts as long as its scope, and refilling it takes it by `&mut`.
        unsafe {
            let is_empty = u32::from((*self.raw).tts_flags) & pg_sys::TTS_FLAG_EMPTY != 0;
            if is_empty { None } else { Some(self.filled_row()) }
        }
    }

    /// # Safety
    /// It has just been filled, and is not filled again during `'a`.
    #[inline]
    pub unsafe fn filled_row<'a>(&self) -> Row<'a> {
        Row { slot: self.raw, may_be_pruned: self.may_be_pruned, tuple: PhantomData }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.scope.count_lender(-1);
        // SAFETY: drops what `new` made.
        self.scope.release(|| unsafe { pg_sys::ExecDropSingleTupleTableSlot(self.raw) });
    }
}

/// One version of a row, borrowed from the scan or the trigger call that holds it.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    slot: *mut pg_sys::TupleTableSlot,
    /// Whether its place on the page can go to another row once the scan has moved on.
    pub(super) may_be_pruned: bool,
    tuple: PhantomData<&'a ()>,
}

impl<'a> Row<'a> {
    /// # Safety
    /// `slot` holds the same tuple during `'a`.
    #[inline]
    pub(crate) unsafe fn in_slot(slot: *mut pg_sys::TupleTableSlot) -> Self {
        Self { slot, may_be_pruned: false, tuple: PhantomData }
    }

    #[inline]
    pub(crate) fn slot(self) -> *mut pg_sys::TupleTableSlot {
        self.slot
    }

    /// The table, or the partition, that the row was read from.
    #[inline]
    pub(crate) fn table_id(self) -> Oid {
        // SAFETY: reads the slot.
        unsafe { (*self.slot).tts_tableOid }
    }

    #[inline]
    fn attribute(self, column: AttNum) -> &'a pg_sys::FormData_pg_attribute {
        // SAFETY: the slot keeps its descriptor.
        unsafe { &attributes((*self.slot).tts_tupleDescriptor)[column as usize - 1] }
    }

    /// It panics if the row has no such column. System columns cannot be read.
    #[inline(always)]
    pub fn get(self, column: AttNum) -> TypedDatum<'a> {
        let type_id = self.attribute(column).atttypid;
        let index = column as usize - 1;
        // SAFETY: the column exists, and the slot's arrays are filled that far before they are read.
        unsafe {
            if (*self.slot).tts_nvalid < column {
                self.fill(column);
            }
            TypedDatum::new(
                *(*self.slot).tts_values.add(index),
                *(*self.slot).tts_isnull.add(index),
                type_id,
            )
        }
    }

    /// How many columns its table has, dropped ones included.
    #[inline]
    pub fn width(self) -> AttNum {
        // SAFETY: the slot keeps its descriptor.
        unsafe { (*(*self.slot).tts_tupleDescriptor).natts as AttNum }
    }

    /// # Safety
    /// The column exists, and the slot is not yet filled that far.
    #[inline(never)]
    unsafe fn fill(self, column: AttNum) {
        // SAFETY: the caller's promise.
        unsafe { pg_sys::slot_getsomeattrs_int(self.slot, column.into()) }
    }

    #[inline]
    pub fn tid(self) -> Tid {
        // SAFETY: reads the slot.
        Tid::from_pointer(unsafe { (*self.slot).tts_tid })
    }

    /// Whether `column` has the same stored value in another row of the same relation.
    pub fn same_value(self, other: Row, column: AttNum) -> bool {
        let a = self.get(column);
        let b = other.get(column);
        if a.is_null() || b.is_null() {
            return a.is_null() == b.is_null();
        }
        assert_eq!(a.type_id(), b.type_id());
        let by_value = self.attribute(column).attbyval;
        let length = self.attribute(column).attlen.into();
        // SAFETY: both are values of the attribute's type. The first test spares detoasting a value
        // that an update left alone.
        unsafe {
            pg_guard_ffi_boundary(|| {
                missing::datumIsEqual(a.datum(), b.datum(), by_value, length)
                    || missing::datum_image_eq(a.datum(), b.datum(), by_value, length)
            })
        }
    }

    /// The header of the tuple on its page, unless the slot holds a copy.
    pub(crate) fn header(self) -> Option<&'a pg_sys::HeapTupleHeaderData> {
        // SAFETY: the slot's type is checked, and its pin keeps the tuple in place.
        unsafe {
            let in_buffer = (*self.slot).tts_ops == &raw const pg_sys::TTSOpsBufferHeapTuple;
            let slot = self.slot.cast::<pg_sys::BufferHeapTupleTableSlot>();
            if !in_buffer || (*slot).buffer == 0 {
                return None;
            }
            Some(&*(*(*slot).base.tuple).t_data)
        }
    }

    /// Whether no transaction has updated, deleted or locked this version of the row.
    #[inline]
    pub fn is_untouched(self) -> bool {
        self.header()
            .is_some_and(|header| u32::from(header.t_infomask) & pg_sys::HEAP_XMAX_INVALID != 0)
    }

    /// The transaction that wrote a row read by a scan.
    pub fn inserter(self) -> TransactionId {
        let header = self.header().expect("a scan leaves its row on the page");
        if u32::from(header.t_infomask) & pg_sys::HEAP_XMIN_FROZEN == pg_sys::HEAP_XMIN_FROZEN {
            return pg_sys::FrozenTransactionId;
        }
        self.raw_inserter()
    }

    /// Whether its inserter has. Ask only once that is not running, or new snapshots may not see the row.
    pub fn has_committed(self) -> bool {
        // SAFETY: the scan's pin keeps VACUUM from freezing the row, and so from truncating its id's status.
        unsafe { pg_sys::TransactionIdDidCommit(self.inserter()) }
    }

    /// Like [`inserter`](Self::inserter), but it gives the original id even once the row is frozen.
    pub(crate) fn raw_inserter(self) -> TransactionId {
        let header = self.header().expect("a scan leaves its row on the page");
        // SAFETY: a tuple on a page has transaction fields.
        unsafe { header.t_choice.t_heap.t_xmin }
    }

    /// Whether the transaction that wrote the row also deleted it.
    pub fn is_withdrawn(self) -> bool {
        let Some(header) = self.header() else { return false };
        // SAFETY: a tuple on a page has transaction fields.
        let fields = unsafe { header.t_choice.t_heap };
        !self.is_untouched() && fields.t_xmax == fields.t_xmin
    }
}
