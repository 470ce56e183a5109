//! Cheap estimates of what holding a row costs. A toasted value counts as its pointer.

use pgrx::pg_sys::{self, TupleTableSlot};

use crate::budget::ROW_OVERHEAD;
use crate::pg::compat::attributes;
use crate::pg::missing;

/// The size of `columns`, counted from 0.
///
/// # Safety
/// `slot` holds a row. The caller's frames have no destructors.
#[inline]
pub(super) unsafe fn of_columns(
    slot: *mut TupleTableSlot,
    columns: impl Iterator<Item = usize>,
) -> u64 {
    // SAFETY: a value is read only once the slot has been filled that far.
    unsafe {
        let attributes = attributes((*slot).tts_tupleDescriptor);
        let is_null = |column: usize| {
            if column >= (*slot).tts_nvalid as usize {
                missing::slot_getsomeattrs_int(slot, column as i32 + 1);
            }
            *(*slot).tts_isnull.add(column)
        };
        let size = |column: usize| match attributes.get(column).map(|attribute| attribute.attlen) {
            Some(_) if is_null(column) => 0,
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
