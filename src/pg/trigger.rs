//! What a trigger was called for.

use pgrx::pg_sys::{self, NodeTag};

use super::call::Call;
use super::relation::Relation;
use super::row::Row;
use crate::error::{Error, Result, SqlState};

pub enum Event<'a> {
    AfterInsert { new: Row<'a> },
    AfterUpdate { old: Row<'a>, new: Row<'a> },
    AfterDelete { old: Row<'a> },
    BeforeTruncate,
    InsteadOfInsert { new: Row<'a> },
    Other,
}

#[derive(Clone, Copy)]
pub enum Timing {
    /// Of an INSERT, UPDATE or DELETE.
    AfterEachRow,
    BeforeTruncate,
}

impl Relation {
    /// Whether it has a trigger of that name that calls `cloudsync_capture` at that time, at once
    /// and on no condition.
    pub fn trigger_captures(&self, name: &std::ffi::CStr, timing: Timing) -> bool {
        use pg_sys::*;
        let kind = match timing {
            Timing::AfterEachRow => {
                TRIGGER_TYPE_ROW | TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE
            }
            Timing::BeforeTruncate => TRIGGER_TYPE_BEFORE | TRIGGER_TYPE_TRUNCATE,
        };
        let is_plain = |it: &&Trigger| {
            it.tgtype as u32 == kind && it.tgqual.is_null() && it.tgnattr == 0 && !it.tgdeferrable
        };
        let Some(function) = self.trigger(name).filter(is_plain).map(|it| it.tgfoid) else {
            return false;
        };
        // SAFETY: catalog lookups. A function of an extension exists, and so has a name.
        super::memory::Arena::new().enter(|| unsafe {
            getExtensionOfObject(ProcedureRelationId, function)
                == get_extension_oid(c"cloudsync".as_ptr(), false)
                && std::ffi::CStr::from_ptr(get_func_name(function)) == c"cloudsync_capture"
        })
    }
}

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

impl<'a> Trigger<'a> {
    pub fn relation(&self) -> std::mem::ManuallyDrop<Relation> {
        // The executor keeps it open, and is the one to close it.
        std::mem::ManuallyDrop::new(Relation(self.data.tg_relation))
    }

    pub fn event(&self) -> Event<'a> {
        use pg_sys::*;
        let event = self.data.tg_event;
        let when = (event & TRIGGER_EVENT_TIMINGMASK, event & TRIGGER_EVENT_ROW != 0);
        // SAFETY: a row trigger has its row in the first slot, and an update's new row in the second.
        let (first, second) =
            unsafe { (Row::in_slot(self.data.tg_trigslot), Row::in_slot(self.data.tg_newslot)) };
        match (when, event & TRIGGER_EVENT_OPMASK) {
            ((TRIGGER_EVENT_AFTER, true), TRIGGER_EVENT_INSERT) => {
                Event::AfterInsert { new: first }
            }
            ((TRIGGER_EVENT_AFTER, true), TRIGGER_EVENT_UPDATE) => {
                Event::AfterUpdate { old: first, new: second }
            }
            ((TRIGGER_EVENT_AFTER, true), TRIGGER_EVENT_DELETE) => {
                Event::AfterDelete { old: first }
            }
            ((TRIGGER_EVENT_BEFORE, false), TRIGGER_EVENT_TRUNCATE) => Event::BeforeTruncate,
            ((TRIGGER_EVENT_INSTEAD, true), TRIGGER_EVENT_INSERT) => {
                Event::InsteadOfInsert { new: first }
            }
            _ => Event::Other,
        }
    }

    pub fn is_named(&self, name: &std::ffi::CStr) -> bool {
        // SAFETY: a trigger's name is a C string.
        unsafe { std::ffi::CStr::from_ptr((*self.data.tg_trigger).tgname) == name }
    }

    /// The result by which a BEFORE trigger lets a write go on, and an INSTEAD OF trigger says that
    /// it has done it.
    pub fn row_as_it_is(&self) -> super::field::Field<'a> {
        let is_update = !self.data.tg_newtuple.is_null();
        let tuple = if is_update { self.data.tg_newtuple } else { self.data.tg_trigtuple };
        // SAFETY: the executor takes the result as a pointer to a tuple.
        unsafe { super::field::Field::new(tuple.into(), false, pg_sys::TRIGGEROID) }
    }
}
