//! Rows on their way to the executor, packed so that none needs an allocation of its own.

use cloudsync_host as host;
use pgrx::pg_sys::{self, Datum, Oid};

use crate::runtime::memory::MemoryContext;
use crate::values::encoding;

/// After a larger value, the memory is given back.
const MAX_KEPT_BYTES: usize = 1 << 20;
const MAX_VALUE_SIZE: usize = (1 << 30) - 1;

/// A row is added by giving each of the function's columns in turn. Giving one of another type panics.
#[derive(Default)]
pub struct Batch {
    /// The type of each of the function's columns, or `None` if the query does not read it.
    types: Vec<Option<Oid>>,
    /// For each column that is read, whether its cells point into `bytes`.
    is_varlena: Vec<bool>,
    next_column: usize,
    rows: usize,
    cells: Vec<u64>,
    bytes: Vec<u8>,
    /// For the start of one value at a time. Callers never get at `bytes`, which holds the headers.
    scratch: Vec<u8>,
}

impl Batch {
    pub(super) fn new(types: Vec<Option<Oid>>) -> Self {
        let is_varlena = types.iter().flatten().map(|&it| it != pg_sys::INT8OID).collect();
        Self { types, is_varlena, ..Self::default() }
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Moves on by one column, and returns whether the query reads it.
    #[inline(always)]
    fn wants(&mut self, given: Oid) -> bool {
        let declared = self.types[self.next_column];
        self.next_column += 1;
        assert!(declared.is_none_or(|declared| declared == given), "the column has another type");
        declared.is_some()
    }

    #[inline(always)]
    pub fn bigint(&mut self, value: i64) {
        if self.wants(pg_sys::INT8OID) {
            host::push(&mut self.cells, value.cast_unsigned());
        }
    }

    #[inline(always)]
    pub fn bytea(&mut self, bytes: &[u8]) {
        self.bytea_in_parts(|_| bytes);
    }

    /// `write` appends the start of the value and returns its rest. It is not called for a column that
    /// the query does not read.
    #[inline(always)]
    pub fn bytea_in_parts<'b>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> &'b [u8]) {
        if self.wants(pg_sys::BYTEAOID) {
            let rest = write(&mut self.scratch);
            self.varlena(rest);
        }
    }

    /// `utf8` must hold no NUL.
    #[inline(always)]
    pub fn text(&mut self, utf8: &[u8]) {
        if !self.wants(pg_sys::TEXTOID) {
            return;
        }
        match utf8.is_ascii() {
            true => self.varlena(utf8),
            false => self.varlena(encoding::to_server(
                &String::from_utf8_lossy(utf8),
                &MemoryContext::new(),
            )),
        }
    }

    /// Adds a value of what `scratch` holds, and then `rest`.
    #[inline(always)]
    fn varlena(&mut self, rest: &[u8]) {
        let start = self.bytes.len().next_multiple_of(pg_sys::VARHDRSZ);
        host::append(&mut self.bytes, &[0; 2 * pg_sys::VARHDRSZ]);
        self.bytes.truncate(start + pg_sys::VARHDRSZ);
        if !self.scratch.is_empty() {
            host::append(&mut self.bytes, &self.scratch);
            self.scratch.clear();
        }
        host::append(&mut self.bytes, rest);
        let value = &mut self.bytes[start..];
        if value.len() > MAX_VALUE_SIZE {
            host::out_of_memory(value.len());
        }
        let header = value.as_mut_ptr().cast::<u32>();
        assert!(header.is_aligned());
        // SAFETY: the header has its room and its alignment, and can hold the size.
        unsafe { pgrx::set_varsize_4b(header.cast(), value.len() as i32) };
        host::push(&mut self.cells, start as u64);
    }

    #[inline(always)]
    pub fn end_row(&mut self) {
        assert!(std::mem::take(&mut self.next_column) == self.types.len(), "a column is missing");
        self.rows += 1;
    }

    /// Keeps no more than that many rows.
    pub fn truncate(&mut self, rows: usize) {
        self.rows = self.rows.min(rows);
        self.next_column = 0;
        self.cells.truncate(self.rows * self.is_varlena.len());
    }

    /// Reverses the order of the rows from that one on.
    pub fn reverse_from(&mut self, row: usize) {
        let width = self.is_varlena.len();
        let cells = &mut self.cells[row * width..self.rows * width];
        cells.reverse();
        cells.chunks_exact_mut(width.max(1)).for_each(<[u64]>::reverse);
    }

    pub(super) fn clear(&mut self) {
        self.truncate(0);
        self.bytes.clear();
        self.bytes.shrink_to(MAX_KEPT_BYTES);
    }

    /// The columns that the query reads of a row. They last until the batch is changed.
    #[inline]
    pub(super) fn datums(&self, row: usize) -> impl Iterator<Item = Datum> {
        let cells = self.cells.iter().skip(row * self.is_varlena.len());
        cells.zip(&self.is_varlena).map(|(&cell, &is_varlena)| match is_varlena {
            true => Datum::from(self.bytes.as_ptr().wrapping_add(cell as usize)),
            false => Datum::from(cell),
        })
    }
}
