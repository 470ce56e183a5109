//! Cheap estimates of what holding a row costs. A toasted value counts as its pointer.

use pgrx::pg_sys::{self, TupleTableSlot};

use crate::budget::ROW_OVERHEAD;
use crate::pg::relation::attributes;

/// The size of those of `columns`, counted from 0, that have been read from the slot's row.
///
/// # Safety
/// `slot` holds a row.
#[inline]
pub(super) unsafe fn of_columns(
    slot: *mut TupleTableSlot,
    columns: impl Iterator<Item = usize>,
) -> u64 {
    // SAFETY: the first `tts_nvalid` values are valid, and of their attributes' types.
    unsafe {
        let (attributes, valid) =
            (attributes((*slot).tts_tupleDescriptor), (*slot).tts_nvalid as usize);
        let size = |column: usize| match attributes.get(column).map(|attribute| attribute.attlen) {
            _ if column >= valid || *(*slot).tts_isnull.add(column) => 0,
            Some(-1) => pgrx::varsize_any((*(*slot).tts_values.add(column)).cast_mut_ptr()) as u64,
            length => length.unwrap_or(0).max(0) as u64,
        };
        ROW_OVERHEAD + columns.map(size).sum::<u64>()
    }
}

/// # Safety
/// `slot` holds a row.
#[inline]
pub(super) unsafe fn of_row(slot: *mut TupleTableSlot) -> u64 {
    // SAFETY: the slot is cast by its kind. One without a tuple has all of its values.
    unsafe {
        let kind = (*slot).tts_ops;
        let tuple = if kind == &raw const pg_sys::TTSOpsBufferHeapTuple
            || kind == &raw const pg_sys::TTSOpsHeapTuple
        {
            (*slot.cast::<pg_sys::HeapTupleTableSlot>()).tuple
        } else if kind == &raw const pg_sys::TTSOpsMinimalTuple
            && !(*slot.cast::<pg_sys::MinimalTupleTableSlot>()).mintuple.is_null()
        {
            (*slot.cast::<pg_sys::MinimalTupleTableSlot>()).tuple
        } else {
            std::ptr::null_mut()
        };
        match tuple.as_ref() {
            Some(tuple) => {
                ROW_OVERHEAD + u64::from(tuple.t_len.saturating_sub((*tuple.t_data).t_hoff.into()))
            }
            None => of_columns(slot, 0..(*slot).tts_nvalid as usize),
        }
    }
}
