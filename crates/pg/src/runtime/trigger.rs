//! What a trigger was called for, and how a table's triggers are defined.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;

use cloudsync_error::{Error, Result, SqlState};
use pgrx::pg_sys::{self, NodeTag};

use super::call::Call;
use super::memory::MemoryContext;
use crate::catalogs::relation::Relation;
use crate::storage::row::Row;
use crate::values::datum::TypedDatum;

pub enum Event<'a> {
    AfterInsert { new: Row<'a> },
    AfterUpdate { old: Row<'a>, new: Row<'a> },
    AfterDelete { old: Row<'a> },
    BeforeTruncate,
    InsteadOfInsert { new: Row<'a> },
    Other,
}

/// When a trigger is defined to fire.
#[derive(Clone, Copy)]
pub enum Timing {
    /// `AFTER INSERT OR UPDATE OR DELETE ... FOR EACH ROW`
    AfterEachRow,
    /// `BEFORE TRUNCATE ... FOR EACH STATEMENT`
    BeforeTruncate,
}

impl Timing {
    /// The value of `pg_trigger.tgtype`.
    fn trigger_type(self) -> u32 {
        use pg_sys::*;
        match self {
            Self::AfterEachRow => {
                TRIGGER_TYPE_ROW | TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE
            }
            Self::BeforeTruncate => TRIGGER_TYPE_BEFORE | TRIGGER_TYPE_TRUNCATE,
        }
    }
}

/// A function that belongs to an installed extension, in whichever schema that is.
#[derive(Clone, Copy)]
pub struct ExtensionFunction {
    pub extension: &'static CStr,
    pub name: &'static CStr,
}

impl Relation {
    /// Whether it has a trigger of that name that calls `function` at that time. The trigger must
    /// not be deferrable, and must have neither a `WHEN` clause nor a list of columns.
    pub fn trigger_calls(&self, name: &CStr, timing: Timing, function: ExtensionFunction) -> bool {
        // SAFETY: the trigger is not read after the catalog lookups below have begun.
        let Some(trigger) = (unsafe { self.trigger(name) }) else { return false };
        let is_plain = trigger.tgqual.is_null() && trigger.tgnattr == 0 && !trigger.tgdeferrable;
        if trigger.tgtype as u32 != timing.trigger_type() || !is_plain {
            return false;
        }
        let called = trigger.tgfoid;
        // SAFETY: catalog lookups. A function of an extension exists, and so has a name.
        MemoryContext::new().enter(|| unsafe {
            let missing_ok = false;
            let extension = pg_sys::get_extension_oid(function.extension.as_ptr(), missing_ok);
            pg_sys::getExtensionOfObject(pg_sys::ProcedureRelationId, called) == extension
                && CStr::from_ptr(pg_sys::get_func_name(called)) == function.name
        })
    }
}

/// One firing of a trigger.
pub struct Trigger<'a> {
    data: &'a pg_sys::TriggerData,
}

impl Call {
    pub fn trigger(&self) -> Result<Trigger<'_>> {
        if !self.context_is(NodeTag::T_TriggerData) {
            let message = "this function can only be called as a trigger";
            return Err(Error::new(SqlState::ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED, message));
        }
        // SAFETY: the tag has been checked.
        Ok(Trigger { data: unsafe { &*(*self.info).context.cast() } })
    }
}

/// The relation on which a trigger has fired. The executor keeps it open during the call, and is
/// the one to close it, so it can only be borrowed.
pub struct TriggerRelation<'a> {
    relation: ManuallyDrop<Relation>,
    call: PhantomData<&'a ()>,
}

impl Deref for TriggerRelation<'_> {
    type Target = Relation;

    #[inline]
    fn deref(&self) -> &Relation {
        &self.relation
    }
}

impl<'a> Trigger<'a> {
    pub fn relation(&self) -> TriggerRelation<'a> {
        // SAFETY: the executor keeps it open and locked during the call, and it is not dropped.
        let relation = ManuallyDrop::new(unsafe { Relation::from_raw(self.data.tg_relation) });
        TriggerRelation { relation, call: PhantomData }
    }

    pub fn event(&self) -> Event<'a> {
        use pg_sys::*;
        let timing = self.data.tg_event & TRIGGER_EVENT_TIMINGMASK;
        let operation = self.data.tg_event & TRIGGER_EVENT_OPMASK;
        let is_for_row = self.data.tg_event & TRIGGER_EVENT_ROW != 0;
        if !is_for_row {
            return match (timing, operation) {
                (TRIGGER_EVENT_BEFORE, TRIGGER_EVENT_TRUNCATE) => Event::BeforeTruncate,
                _ => Event::Other,
            };
        }
        // SAFETY: a row trigger has its row in this slot during the call.
        let row = unsafe { Row::in_slot(self.data.tg_trigslot) };
        match (timing, operation) {
            (TRIGGER_EVENT_AFTER, TRIGGER_EVENT_INSERT) => Event::AfterInsert { new: row },
            (TRIGGER_EVENT_AFTER, TRIGGER_EVENT_UPDATE) => {
                // SAFETY: an update also has its new row, in this slot.
                let new = unsafe { Row::in_slot(self.data.tg_newslot) };
                Event::AfterUpdate { old: row, new }
            }
            (TRIGGER_EVENT_AFTER, TRIGGER_EVENT_DELETE) => Event::AfterDelete { old: row },
            (TRIGGER_EVENT_INSTEAD, TRIGGER_EVENT_INSERT) => Event::InsteadOfInsert { new: row },
            _ => Event::Other,
        }
    }

    pub fn is_named(&self, name: &CStr) -> bool {
        // SAFETY: a trigger's name is a C string.
        unsafe { CStr::from_ptr((*self.data.tg_trigger).tgname) == name }
    }

    /// The result by which a BEFORE trigger lets a write go on, and an INSTEAD OF trigger says that
    /// it has done it.
    pub fn row_as_it_is(&self) -> TypedDatum<'a> {
        let is_update = !self.data.tg_newtuple.is_null();
        let tuple = if is_update { self.data.tg_newtuple } else { self.data.tg_trigtuple };
        // SAFETY: the executor takes the result as a pointer to a tuple.
        unsafe { TypedDatum::new(tuple.into(), false, pg_sys::TRIGGEROID) }
    }
}
