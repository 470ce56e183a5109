//! Compiles the `WHEN` clause of a trigger, and evaluates it on any row of the trigger's table,
//! without firing the trigger. `when_clause` stores such a clause.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid};

use crate::catalogs::relation::Relation;
use crate::runtime::call::Call;
use crate::runtime::memory::MemoryContext;
use crate::storage::row::Row;
use crate::{compat, in_context};

/// A compiled clause. It runs with the rights of whoever evaluates it.
pub struct Condition<'a> {
    state: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
    /// The row type of the table that it was compiled for.
    row_type: Oid,
    memory: PhantomData<&'a ()>,
}

impl<'a> Condition<'a> {
    /// Returns `None` if the relation has no such trigger, or the trigger has no `WHEN` clause.
    pub fn of_trigger(
        relation: &Relation,
        trigger: &CStr,
        memory: &'a MemoryContext,
    ) -> Option<Self> {
        // SAFETY: the result borrows `memory`.
        memory.enter(|| unsafe { Self::compile(relation, trigger) })
    }

    /// # Safety
    /// The current memory context lasts for `'a`.
    unsafe fn compile(relation: &Relation, trigger: &CStr) -> Option<Self> {
        // SAFETY: the text is parsed before anything reads a catalog.
        let stored = unsafe { relation.trigger(trigger) }?.tgqual;
        if stored.is_null() {
            return None;
        }
        let new_row = pg_sys::PRS2_NEW_VARNO as i32;
        // SAFETY: the text is a stored expression without subqueries, so it needs no plan around
        // it.
        unsafe {
            let clause = pg_sys::stringToNode(stored).cast();
            let clause = compat::expand_virtual_columns(clause, relation.raw(), new_row);
            let planned = pg_sys::expression_planner(clause.cast());
            Some(Self {
                state: pg_sys::ExecInitQual(pg_sys::make_ands_implicit(planned), null_mut()),
                context: pg_sys::CreateStandaloneExprContext(),
                row_type: relation.class().reltype,
                memory: PhantomData,
            })
        }
    }

    /// Whether the clause is true of the row. NULL counts as false. It panics for a row of another
    /// table, or of another partition, whose columns may lie elsewhere.
    pub fn holds(&self, row: Row) -> bool {
        // SAFETY: the clause's variables are read from the scan tuple, which is a row of its table.
        unsafe {
            let row_type = (*(*row.slot()).tts_tupleDescriptor).tdtypeid;
            assert_eq!(row_type, self.row_type, "the row is of the condition's table");
            pg_sys::MemoryContextReset((*self.context).ecxt_per_tuple_memory);
            (*self.context).ecxt_scantuple = row.slot();
            in_context((*self.context).ecxt_per_query_memory, || {
                pg_sys::ExecQual(self.state, self.context)
            })
        }
    }
}

impl Call {
    /// Like [`Condition::of_trigger`], but compiled only once for all the rows that a statement
    /// passes to this trigger function. So every call must name the same relation and trigger.
    pub fn condition_of_trigger(
        &self,
        relation: &Relation,
        trigger: &CStr,
    ) -> Option<&Condition<'_>> {
        // SAFETY: it is compiled in the statement's memory, and is only lent for this call.
        let compile = || unsafe { Condition::<'static>::compile(relation, trigger) };
        self.statement_state(compile).as_ref()
    }
}
