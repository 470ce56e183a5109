//! Writing the extension's own tables, and locking rows, through the heap access method.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, IndexUniqueCheck, Oid, TM_Result};

use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::compat;
use crate::pg::runtime::call::SplitRow;
use crate::pg::storage::row::{Slot, Tid};
use crate::pg::storage::snapshot::View;
use crate::pg::values::field::Field;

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

/// A row to change, as a scan saw it.
#[derive(Debug, Clone, Copy)]
pub struct Found {
    tid: Tid,
    /// The command of this transaction that wrote it, if one did.
    own_command: Option<pg_sys::CommandId>,
}

impl crate::pg::storage::row::Row<'_> {
    pub fn found(self) -> Found {
        let header = self.header().expect("a scan leaves its row on the page");
        // SAFETY: a command id is read only from this transaction's own tuple.
        let own_command = crate::pg::storage::xact::is_own(self.inserter()).then(|| unsafe {
            pg_sys::HeapTupleHeaderGetCmin(std::ptr::from_ref(header).cast_mut())
        });
        Found { tid: self.tid(), own_command }
    }
}

impl Found {
    /// A command cannot change its own rows, so this starts the next command if it must.
    fn command_to_change(self) -> pg_sys::CommandId {
        // SAFETY: plain transaction calls.
        unsafe {
            if self.own_command.is_some_and(|command| command >= pg_sys::GetCurrentCommandId(true))
            {
                pg_sys::CommandCounterIncrement();
            }
            pg_sys::GetCurrentCommandId(true)
        }
    }
}

/// Writes a table with plain B-tree indexes. No trigger or constraint runs.
pub struct Writer {
    table: Relation,
    indexes: Vec<Relation>,
}

impl Writer {
    /// `indexes` are all that [`Relation::indexes`] calls ready, the one for [`insert_new`](Self::insert_new) first.
    #[inline]
    pub fn new(table: Relation, indexes: &[Oid], lock: Lock) -> Self {
        // SAFETY: raises an error in a read-only transaction, on a standby and in parallel mode.
        unsafe {
            pg_sys::PreventCommandIfReadOnly(c"a change to sync metadata".as_ptr());
            pg_sys::PreventCommandIfParallelMode(c"a change to sync metadata".as_ptr());
        }
        assert!(table.is_heap_table());
        Self { table, indexes: indexes.iter().map(|&index| Relation::open(index, lock)).collect() }
    }

    /// Forms a tuple for `write`, and frees it afterwards.
    #[inline]
    fn with_tuple<R>(
        &self,
        row: &[Field],
        write: impl FnOnce(pg_sys::HeapTuple, &SplitRow) -> R,
    ) -> R {
        // SAFETY: the row is checked against the descriptor.
        unsafe {
            let descriptor = self.table.data().rd_att;
            let mut row = SplitRow::new(descriptor, row);
            let tuple = pg_sys::heap_form_tuple(
                descriptor,
                row.values.as_mut_ptr(),
                row.nulls.as_mut_ptr(),
            );
            let result = write(tuple, &row);
            pg_sys::heap_freetuple(tuple);
            result
        }
    }

    /// Returns false if `check` asked for it and the key may be taken.
    ///
    /// # Safety
    /// `values` are those of the tuple at `tid`.
    #[inline]
    unsafe fn index(
        &self,
        index: &Relation,
        values: &SplitRow,
        mut tid: pg_sys::ItemPointerData,
        check: IndexUniqueCheck::Type,
    ) -> bool {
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
                false,
                null_mut(),
            )
        }
    }

    /// For a row whose key the caller knows to be free.
    pub fn insert(&self, row: &[Field]) {
        // SAFETY: inserts a formed tuple, and then its index entries.
        self.with_tuple(row, |tuple, values| unsafe {
            pg_sys::simple_heap_insert(self.table.raw(), tuple);
            for index in &self.indexes {
                self.index(index, values, (*tuple).t_self, IndexUniqueCheck::UNIQUE_CHECK_NO);
            }
        });
    }

    /// Inserts a row unless its key in the first index is taken, even uncommitted. It never waits.
    /// If the index has the key, `is_taken` decides, knowing where the new row is.
    #[inline]
    pub fn insert_new(
        &self,
        row: &[Field],
        is_taken: impl FnOnce(Tid) -> bool,
    ) -> Result<(), Conflict> {
        // SAFETY: as for `insert`. A tuple that its own transaction deletes needs no index entries.
        self.with_tuple(row, |tuple, values| unsafe {
            let command = pg_sys::GetCurrentCommandId(true);
            pg_sys::heap_insert(self.table.raw(), tuple, command, 0, null_mut());
            let tid = (*tuple).t_self;
            if !self.index(&self.indexes[0], values, tid, IndexUniqueCheck::UNIQUE_CHECK_PARTIAL)
                && is_taken(Tid::from_pointer(tid))
            {
                self.delete(
                    Found { tid: Tid::from_pointer(tid), own_command: Some(command) },
                    Wait::No,
                )?;
                return Err(Conflict);
            }
            for index in &self.indexes[1..] {
                self.index(index, values, tid, IndexUniqueCheck::UNIQUE_CHECK_NO);
            }
            Ok(())
        })
    }

    pub fn delete(&self, found: Found, wait: Wait) -> Result<(), Conflict> {
        let (command, mut failure) = (found.command_to_change(), Default::default());
        // SAFETY: the tuple is still on its page: the caller's snapshot keeps VACUUM from it.
        let result = unsafe {
            pg_sys::heap_delete(
                self.table.raw(),
                &mut found.tid.pointer(),
                command,
                null_mut(),
                wait == Wait::Yes,
                &mut failure,
                false,
            )
        };
        if result == TM_Result::TM_Ok { Ok(()) } else { Err(Conflict) }
    }

    pub fn update(&self, found: Found, row: &[Field]) -> Result<(), Conflict> {
        let command = found.command_to_change();
        // SAFETY: as for `delete` and `insert`.
        self.with_tuple(row, |tuple, values| unsafe {
            let old = &mut found.tid.pointer();
            if compat::update_tuple(self.table.raw(), old, tuple, command) != TM_Result::TM_Ok {
                return Err(Conflict);
            }
            if u32::from((*(*tuple).t_data).t_infomask2) & pg_sys::HEAP_ONLY_TUPLE == 0 {
                for index in &self.indexes {
                    self.index(index, values, (*tuple).t_self, IndexUniqueCheck::UNIQUE_CHECK_NO);
                }
            }
            Ok(())
        })
    }
}

/// Locks a row of any heap table as an update of it would, waiting for other writers. It is a
/// conflict if one of them changed the row.
pub fn lock_row(table: &Relation, found: Found) -> Result<(), Conflict> {
    let (mut slot, command, mut failure) =
        (Slot::new(table), found.command_to_change(), Default::default());
    let (mode, wait) =
        (pg_sys::LockTupleMode::LockTupleNoKeyExclusive, pg_sys::LockWaitPolicy::LockWaitBlock);
    // SAFETY: as for `Writer::delete`.
    let result = unsafe {
        pg_sys::table_tuple_lock(
            table.raw(),
            &mut found.tid.pointer(),
            View::Latest.pointer(),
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
