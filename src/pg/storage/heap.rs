//! Writes tables and locks rows, directly through the heap access method.

use std::cell::Cell;
use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, IndexUniqueCheck, Oid, TM_Result};

use crate::pg::catalogs::index::Index;
use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::compat;
use crate::pg::runtime::call::SplitRow;
use crate::pg::runtime::scope::Scope;
use crate::pg::storage::row::{Slot, Tid};
use crate::pg::storage::snapshot::View;
use crate::pg::storage::xact;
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

/// A row to change, as a scan saw it. It can be used only with its own table, and only until its
/// scope ends, after which VACUUM may give its place to another row.
#[derive(Debug, Clone, Copy)]
pub struct Found {
    table: Oid,
    tid: Tid,
    scope: Scope,
    /// The command of this transaction that wrote it, if one did.
    own_command: Option<pg_sys::CommandId>,
}

impl crate::pg::storage::row::Row<'_> {
    pub fn found(self) -> Found {
        let header = self.header().expect("a scan leaves its row on the page");
        // SAFETY: a command id is read only from this transaction's own tuple.
        let own_command = xact::is_own(self.inserter()).then(|| unsafe {
            pg_sys::HeapTupleHeaderGetCmin(std::ptr::from_ref(header).cast_mut())
        });
        Found { table: self.table_id(), tid: self.tid(), scope: Scope::current(), own_command }
    }
}

impl Found {
    /// The command under which to change the row. A command cannot change its own rows, so this
    /// starts the next one if it must. It panics unless the row is of that table.
    fn command_to_change(self, table: &Relation) -> pg_sys::CommandId {
        self.scope.assert_open();
        assert!(self.table == table.id(), "the row is of another table");
        if self.own_command.is_some_and(|command| command >= writing_command()) {
            xact::next_command();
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

/// The indexes that a [`Writer`] maintains. Keep it for as long as the table's indexes stay the
/// same, since it spares all but the first writer of a subtransaction locking and checking them.
pub struct IndexList {
    ids: Vec<Oid>,
    last_check: Cell<Option<Check>>,
}

/// For which table, and in which subtransaction, a list of indexes has been locked and checked.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Check {
    table: Oid,
    level: (u64, u32),
}

impl IndexList {
    /// `ids` are all the indexes that [`Relation::indexes`] calls ready. The first is the one in
    /// which [`Writer::insert_new`] looks for the key.
    pub fn new(ids: Vec<Oid>) -> Self {
        Self { ids, last_check: Cell::new(None) }
    }

    #[inline]
    fn open(&self, table: &Relation) -> Vec<Relation> {
        let check = Check { table: table.id(), level: xact::level() };
        if self.last_check.get() == Some(check) {
            // SAFETY: this subtransaction has locked them, and keeps its locks until it ends.
            let reopen = |&id: &Oid| unsafe {
                Relation::from_raw(pg_sys::relation_open(id, Lock::Held as i32))
            };
            return self.ids.iter().map(reopen).collect();
        }
        let indexes = self.lock_and_check(table);
        // Until the transaction has an id, its level does not tell it from a later one.
        if xact::top_id() != 0 {
            self.last_check.set(Some(check));
        }
        indexes
    }

    #[inline(never)]
    fn lock_and_check(&self, table: &Relation) -> Vec<Relation> {
        assert!(table.is_locked_at_least(Lock::Write), "the table is not locked for writing");
        let mut indexes = Vec::with_capacity(self.ids.len());
        for &id in &self.ids {
            let index = Relation::open(id, Lock::Write);
            let is_plain = Index::look_up(id).is_some_and(|index| index.is_plain);
            assert!(is_plain && index.is_bare_btree(), "the index is not a plain B-tree");
            // SAFETY: a B-tree has its pg_index row.
            let definition = unsafe { &*index.data().rd_index };
            assert!(definition.indrelid == table.id(), "the index is of another table");
            indexes.push(index);
        }
        indexes
    }
}

/// Writes a table with plain B-tree indexes. No trigger or constraint runs.
pub struct Writer {
    table: Relation,
    indexes: Vec<Relation>,
}

impl Writer {
    /// It panics unless the table is locked for writing, and the indexes are plain B-trees on it.
    /// Where nothing may be written, PostgreSQL's error says "cannot execute `what`".
    #[inline]
    pub fn new(table: Relation, indexes: &IndexList, what: &CStr) -> Self {
        // SAFETY: these only raise an error, in a read-only transaction or in parallel mode.
        unsafe {
            pg_sys::PreventCommandIfReadOnly(what.as_ptr());
            pg_sys::PreventCommandIfParallelMode(what.as_ptr());
        }
        assert!(table.is_heap_table());
        let indexes = indexes.open(&table);
        Self { table, indexes }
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
            let command = writing_command();
            pg_sys::heap_insert(self.table.raw(), tuple, command, 0, null_mut());
            let tid = (*tuple).t_self;
            if !self.index(&self.indexes[0], values, tid, IndexUniqueCheck::UNIQUE_CHECK_PARTIAL)
                && is_taken(Tid::from_pointer(tid))
            {
                self.delete(
                    Found {
                        table: self.table.id(),
                        tid: Tid::from_pointer(tid),
                        scope: Scope::current(),
                        own_command: Some(command),
                    },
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

    pub fn update(&self, found: Found, row: &[Field]) -> Result<(), Conflict> {
        let command = found.command_to_change(&self.table);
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
    let mut slot = Slot::new(table);
    let command = found.command_to_change(table);
    let mode = pg_sys::LockTupleMode::LockTupleNoKeyExclusive;
    let wait = pg_sys::LockWaitPolicy::LockWaitBlock;
    let mut failure = Default::default();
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
