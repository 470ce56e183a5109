//! What an answer that came from policies depends on, besides their own table.

use pgrx::pg_sys::{self, Oid};

use crate::pointers;

#[derive(Debug, Clone, Default)]
pub struct Dependencies {
    /// The tables and views that the policies read, apart from those inside functions. They are
    /// locked.
    pub relations: Vec<Oid>,
    /// The users' functions that the policies name.
    pub functions: Vec<Oid>,
    /// Whether the policies run users' code, which may read any table.
    pub calls_functions: bool,
}

impl Dependencies {
    pub(super) fn on_functions(functions: Vec<Oid>) -> Self {
        Self { relations: Vec::new(), calls_functions: !functions.is_empty(), functions }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.relations.extend(&other.relations);
        self.functions.extend(&other.functions);
        self.calls_functions |= other.calls_functions;
    }

    /// # Safety
    /// The planner made `plan`.
    pub(super) unsafe fn add_plan(&mut self, plan: &pg_sys::PlannedStmt) {
        // The plan's `relationOids` would not do, because it also has every regclass constant.
        // SAFETY: the list holds range table entries.
        unsafe {
            for entry in pointers::<pg_sys::RangeTblEntry>(plan.rtable) {
                if (*entry).relid != Oid::INVALID {
                    self.relations.push((*entry).relid);
                }
            }
        }
        // The plan lists the functions and domains that it depends on.
        self.calls_functions |= !plan.invalItems.is_null();
    }
}
