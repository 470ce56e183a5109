//! Cheap estimates of the size of a row's data. A toasted value counts as its pointer.

use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};

use pgrx::pg_sys::{self, TupleTableSlot};

use crate::compat::attributes;
use crate::missing;

/// A row on its way from one plan node to the next.
#[derive(Clone, Copy)]
pub struct PassingRow<'a> {
    slot: NonNull<TupleTableSlot>,
    row: PhantomData<&'a ()>,
}

impl PassingRow<'_> {
    /// Returns `None` for a null or empty slot, by which a node says that it has no more rows.
    ///
    /// # Safety
    /// `slot` is null, or a slot whose content stays valid during the result's lifetime.
    #[inline]
    pub(super) unsafe fn in_slot(slot: *mut TupleTableSlot) -> Option<Self> {
        let slot = NonNull::new(slot)?;
        // SAFETY: the caller's promise.
        let flags = unsafe { (*slot.as_ptr()).tts_flags };
        if u32::from(flags) & pg_sys::TTS_FLAG_EMPTY != 0 {
            return None;
        }
        Some(Self { slot, row: PhantomData })
    }

    /// The bytes of all its values.
    #[inline]
    pub fn size(self) -> u64 {
        // SAFETY: a tuple has its header. A slot without a tuple has all of its values filled in.
        unsafe {
            if let Some(tuple) = self.tuple().as_ref() {
                let header = (*tuple.t_data).t_hoff;
                return tuple.t_len.saturating_sub(header.into()).into();
            }
            self.sum_of(0..(*self.slot.as_ptr()).tts_nvalid as usize)
        }
    }

    /// The bytes of these columns, counted from 0. A column that the row lacks counts as nothing.
    #[inline]
    pub fn size_of_columns(self, columns: &[usize]) -> u64 {
        self.sum_of(columns.iter().copied())
    }

    /// The tuple that the slot holds, or null if it holds only separate values.
    #[inline]
    fn tuple(self) -> pg_sys::HeapTuple {
        let slot = self.slot.as_ptr();
        // SAFETY: the slot is cast by its kind.
        unsafe {
            let kind = (*slot).tts_ops;
            if kind == &raw const pg_sys::TTSOpsBufferHeapTuple
                || kind == &raw const pg_sys::TTSOpsHeapTuple
            {
                return (*slot.cast::<pg_sys::HeapTupleTableSlot>()).tuple;
            }
            if kind == &raw const pg_sys::TTSOpsMinimalTuple {
                let slot = slot.cast::<pg_sys::MinimalTupleTableSlot>();
                if !(*slot).mintuple.is_null() {
                    return (*slot).tuple;
                }
            }
        }
        null_mut()
    }

    #[inline]
    fn sum_of(self, columns: impl Iterator<Item = usize>) -> u64 {
        let slot = self.slot.as_ptr();
        let mut size = 0;
        // SAFETY: a value is read only once the slot has been filled that far. Filling needs no
        // guard: it raises an error only for a column that the row lacks, or for a virtual slot,
        // which is always full.
        unsafe {
            let attributes = attributes((*slot).tts_tupleDescriptor);
            for column in columns {
                let Some(attribute) = attributes.get(column) else { continue };
                if column >= (*slot).tts_nvalid as usize {
                    missing::slot_getsomeattrs_int(slot, column as i32 + 1);
                }
                if *(*slot).tts_isnull.add(column) {
                    continue;
                }
                size += match attribute.attlen {
                    -1 => {
                        pgrx::varsize_any((*(*slot).tts_values.add(column)).cast_mut_ptr()) as u64
                    }
                    length => length.max(0) as u64,
                };
            }
        }
        size
    }
}
