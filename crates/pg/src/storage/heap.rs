//! Writes tables and locks rows, directly through the heap access method.

use std::cell::OnceCell;
use std::ffi::CStr;
use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::pg_sys::{self, Datum, IndexUniqueCheck, Oid, TM_Result};

use crate::catalogs::relation::Relation;
use crate::compat;
use crate::runtime::call::SplitRow;
use crate::runtime::resource_scope::ResourceScope;
use crate::storage::index_list::{IndexList, MAX_INDEXES};
use crate::storage::row::{Slot, Tid};
use crate::storage::snapshot::ScanSnapshot;
use crate::storage::xact;
use crate::values::datum::TypedDatum;

const MAX_INDEX_COLUMNS: usize = 4;

/// Another transaction got to the row or key first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Conflict;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Yes,
    /// A row that another transaction is changing counts as a conflict.
    No,
}

/// A row to change, as a scan saw it. It can be used only with its own table, and only until its
/// scope ends, after which VACUUM may give its place to another row.
#[derive(Debug, Clone, Copy)]
pub struct Found {
    table: Oid,
    tid: Tid,
    scope: ResourceScope,
    /// The command of this transaction that wrote it, if one did.
    own_command: Option<pg_sys::CommandId>,
}

impl crate::storage::row::Row<'_> {
    /// It panics for the row of a scan that also returns dead or uncommitted rows.
    pub fn found(self) -> Found {
        assert!(!self.may_be_pruned, "no snapshot keeps the row from being pruned");
        let header = self.header().expect("a scan leaves its row on the page");
        // SAFETY: a command id is read only from this transaction's own tuple.
        let own_command = xact::is_own(self.inserter()).then(|| unsafe {
            pg_sys::HeapTupleHeaderGetCmin(std::ptr::from_ref(header).cast_mut())
        });
        Found {
            table: self.table_id(),
            tid: self.tid(),
            scope: ResourceScope::current(),
            own_command,
        }
    }
}

impl Found {
    /// The command under which to change the row. A command cannot change its own rows, so this
    /// starts the next one if it must. It panics unless the row is of that table.
    fn command_to_change(self, table: &Relation) -> pg_sys::CommandId {
        self.scope.assert_open();
        assert!(self.table == table.id(), "the row is of another table");
        if self.own_command.is_some_and(|command| command >= writing_command()) {
            xact::command_counter_increment();
        }
        writing_command()
    }
}

/// The current command, which is marked as one that has written.
#[inline]
fn writing_command() -> pg_sys::CommandId {
    let is_used = true;
    // SAFETY: a plain transaction call.
    unsafe { pg_sys::GetCurrentCommandId(is_used) }
}

/// Writes a table with plain B-tree indexes. No trigger or constraint runs.
///
/// A row may have more columns than the table, if those are NULL. That lets a library go on writing
/// a table to which an update of the extension has yet to add them.
pub struct Writer {
    table: Relation,
    list: Rc<IndexList>,
    /// Each is opened by the first row that belongs in it.
    indexes: [OnceCell<Relation>; MAX_INDEXES],
}

impl Writer {
    /// A write panics unless the table is locked for writing, and the indexes are plain B-trees on
    /// it. Where nothing may be written, PostgreSQL's error says "cannot execute `what`".
    #[inline]
    pub fn new(table: Relation, list: Rc<IndexList>, what: &CStr) -> Self {
        // SAFETY: these only raise an error, in a read-only transaction or in parallel mode.
        unsafe {
            pg_sys::PreventCommandIfReadOnly(what.as_ptr());
            pg_sys::PreventCommandIfParallelMode(what.as_ptr());
        }
        assert!(table.is_heap_table());
        list.check_lock(&table);
        Self { table, list, indexes: Default::default() }
    }

    /// Forms a tuple for `write`, and frees it afterwards.
    #[inline]
    fn with_tuple<R>(
        &self,
        row: &[TypedDatum],
        write: impl FnOnce(pg_sys::HeapTuple, &SplitRow) -> R,
    ) -> R {
        // SAFETY: the row is checked against the descriptor.
        unsafe {
            let descriptor = self.table.data().rd_att;
            let in_use = row.iter().rposition(|datum| !datum.is_null()).map_or(0, |last| last + 1);
            let columns = ((*descriptor).natts as usize).clamp(in_use, row.len());
            let mut row = SplitRow::new(descriptor, &row[..columns]);
            let tuple = pg_sys::heap_form_tuple(
                descriptor,
                row.values.as_mut_ptr(),
                row.nulls.as_mut_ptr(),
            );
            cut_to_columns(tuple, in_use);
            let result = write(tuple, &row);
            pg_sys::heap_freetuple(tuple);
            result
        }
    }

    /// Enters a tuple in the indexes from the one at `first` on.
    ///
    /// # Safety
    /// `values` are those of the tuple at `tid`.
    #[inline]
    unsafe fn index_from(&self, first: usize, values: &SplitRow, tid: pg_sys::ItemPointerData) {
        for number in first..self.list.len() {
            if self.list.covers(number, &values.nulls) {
                // SAFETY: the caller's promise.
                unsafe { self.index(number, values, tid, IndexUniqueCheck::UNIQUE_CHECK_NO) };
            }
        }
    }

    /// Returns false if `check` asked for it and the key may be taken.
    ///
    /// # Safety
    /// `values` are those of the tuple at `tid`.
    #[inline]
    unsafe fn index(
        &self,
        number: usize,
        values: &SplitRow,
        mut tid: pg_sys::ItemPointerData,
        check: IndexUniqueCheck::Type,
    ) -> bool {
        let index = self.indexes[number].get_or_init(|| self.list.open(number, &self.table));
        let is_unchanged_by_update = false;
        // SAFETY: the index has plain columns of this table. B-trees do not read the IndexInfo.
        unsafe {
            let definition = &*index.data().rd_index;
            let columns = definition.indkey.values.as_slice(definition.indnatts as usize);
            let mut key = [Datum::null(); MAX_INDEX_COLUMNS];
            let mut nulls = [false; MAX_INDEX_COLUMNS];
            for (part, &column) in columns.iter().enumerate() {
                key[part] = values.values[column as usize - 1];
                nulls[part] = values.nulls[column as usize - 1];
            }
            pg_sys::index_insert(
                index.raw(),
                key.as_mut_ptr(),
                nulls.as_mut_ptr(),
                &mut tid,
                self.table.raw(),
                check,
                is_unchanged_by_update,
                null_mut(),
            )
        }
    }

    /// Inserts a row whose key the caller knows to be free.
    pub fn insert(&self, row: &[TypedDatum]) {
        // SAFETY: inserts a formed tuple, and then its index entries.
        self.with_tuple(row, |tuple, values| unsafe {
            pg_sys::simple_heap_insert(self.table.raw(), tuple);
            self.index_from(0, values, (*tuple).t_self);
        });
    }

    /// Inserts a row unless its key in the first index is taken, even uncommitted. It never waits.
    /// If the index has the key, `is_taken` decides, knowing where the new row is.
    #[inline]
    pub fn insert_new(
        &self,
        row: &[TypedDatum],
        is_taken: impl FnOnce(Tid) -> bool,
    ) -> Result<(), Conflict> {
        // SAFETY: as for `insert`. A tuple that its own transaction deletes needs no index entries.
        self.with_tuple(row, |tuple, values| unsafe {
            let command = writing_command();
            pg_sys::heap_insert(self.table.raw(), tuple, command, 0, null_mut());
            let tid = (*tuple).t_self;
            if !self.index(0, values, tid, IndexUniqueCheck::UNIQUE_CHECK_PARTIAL)
                && is_taken(Tid::from_pointer(tid))
            {
                self.delete(
                    Found {
                        table: self.table.id(),
                        tid: Tid::from_pointer(tid),
                        scope: ResourceScope::current(),
                        own_command: Some(command),
                    },
                    Wait::No,
                )?;
                return Err(Conflict);
            }
            self.index_from(1, values, tid);
            Ok(())
        })
    }

    pub fn delete(&self, found: Found, wait: Wait) -> Result<(), Conflict> {
        let command = found.command_to_change(&self.table);
        let mut failure = Default::default();
        let changes_partition = false;
        // SAFETY: the tuple is still on its page: the caller's snapshot keeps VACUUM from it.
        let result = unsafe {
            pg_sys::heap_delete(
                self.table.raw(),
                &mut found.tid.pointer(),
                command,
                null_mut(),
                wait == Wait::Yes,
                &mut failure,
                changes_partition,
            )
        };
        if result == TM_Result::TM_Ok { Ok(()) } else { Err(Conflict) }
    }

    pub fn update(&self, found: Found, row: &[TypedDatum]) -> Result<(), Conflict> {
        let command = found.command_to_change(&self.table);
        // SAFETY: as for `delete` and `insert`.
        self.with_tuple(row, |tuple, values| unsafe {
            let old = &mut found.tid.pointer();
            if compat::update_tuple(self.table.raw(), old, tuple, command) != TM_Result::TM_Ok {
                return Err(Conflict);
            }
            if u32::from((*(*tuple).t_data).t_infomask2) & pg_sys::HEAP_ONLY_TUPLE == 0 {
                self.index_from(0, values, (*tuple).t_self);
            }
            Ok(())
        })
    }
}

/// Leaves out the columns after the first `columns`, as if the row were older than they are. That
/// shortens the bitmap of NULLs, which from its ninth bit on costs eight bytes of header.
///
/// # Safety
/// `tuple` has just been formed, and its later columns are NULL.
#[inline]
unsafe fn cut_to_columns(tuple: pg_sys::HeapTuple, columns: usize) {
    let bitmap = std::mem::offset_of!(pg_sys::HeapTupleHeaderData, t_bits);
    let short = (bitmap + columns.div_ceil(8)).next_multiple_of(pg_sys::MAXIMUM_ALIGNOF as usize);
    // SAFETY: the data moves within the tuple's own allocation, and keeps its alignment.
    unsafe {
        let header = (*tuple).t_data;
        let long = usize::from((*header).t_hoff);
        if short < long {
            let bytes = header.cast::<u8>();
            bytes.add(short).copy_from(bytes.add(long), (*tuple).t_len as usize - long);
            (*tuple).t_len -= (long - short) as u32;
            (*header).t_hoff = short as u8;
            (*header).t_infomask2 &= !(pg_sys::HEAP_NATTS_MASK as u16);
            (*header).t_infomask2 |= columns as u16;
        }
    }
}

/// Locks a row of any heap table as an update of it would, waiting for other writers. It is a
/// conflict if one of them changed the row.
pub fn lock_row(table: &Relation, found: Found) -> Result<(), Conflict> {
    let mut slot = Slot::new(table, ScanSnapshot::Latest.shows_prunable_rows());
    let command = found.command_to_change(table);
    let mode = pg_sys::LockTupleMode::LockTupleNoKeyExclusive;
    let wait = pg_sys::LockWaitPolicy::LockWaitBlock;
    let mut failure = Default::default();
    // SAFETY: as for `Writer::delete`.
    let result = unsafe {
        pg_sys::table_tuple_lock(
            table.raw(),
            &mut found.tid.pointer(),
            ScanSnapshot::Latest.pointer(),
            slot.for_filling(),
            command,
            mode,
            wait,
            0,
            &mut failure,
        )
    };
    if result == TM_Result::TM_Ok { Ok(()) } else { Err(Conflict) }
}
