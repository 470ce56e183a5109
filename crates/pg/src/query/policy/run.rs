//! Runs an expression or a query, as the current user, and passes its values on.

use std::ffi::CStr;
use std::ops::ControlFlow;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Node, Oid, Query};

use super::{Dependencies, tree};
use crate::runtime::memory::MemoryContext;
use crate::values::datum::TypedDatum;
use crate::{check_for_interrupts, in_context};

const QUERY_TEXT: &CStr = c"<values of a row-level security policy, by cloudsync>";

/// How the reading of a source has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Whole,
    Stopped,
    /// Nothing was read.
    TooCostly,
    /// There was an error inside a function, which is not for the caller to see.
    Failed,
}

pub(super) type Visit<'v> = &'v mut dyn FnMut(TypedDatum) -> ControlFlow<()>;

/// # Safety
/// `query` is rewritten and refers to no outer query. A snapshot is active.
pub(super) unsafe fn plan(query: *mut Query) -> *mut pg_sys::PlannedStmt {
    // SAFETY: the caller's promise. The planner changes its input, so it gets a copy.
    unsafe {
        let plan = pg_sys::pg_plan_query(tree::copy(query), QUERY_TEXT.as_ptr(), 0, null_mut());
        // The plan is made anew at every call, so compiling it would cost more than it saves.
        (*plan).jitFlags = 0;
        plan
    }
}

pub(super) fn reading_after(last: ControlFlow<()>) -> Reading {
    if last.is_break() { Reading::Stopped } else { Reading::Whole }
}

/// # Safety
/// `expression` has no subquery and reads no column. A snapshot is active.
pub(super) unsafe fn evaluate(
    expression: *mut Node,
    dependencies: &mut Dependencies,
    visit: Visit,
) -> Reading {
    let memory = MemoryContext::new();
    let mut relations = null_mut();
    let mut code = null_mut();
    let mut is_null = false;
    // SAFETY: the caller's promise. The state and the result live in `memory`.
    let datum = memory.enter(|| unsafe {
        let planned =
            pg_sys::expression_planner_with_deps(expression.cast(), &mut relations, &mut code);
        let state = pg_sys::ExecInitExpr(planned, null_mut());
        let context = pg_sys::CreateStandaloneExprContext();
        let datum = pg_sys::ExecEvalExpr(state, context, &mut is_null);
        let is_commit = true;
        pg_sys::FreeExprContext(context, is_commit);
        TypedDatum::new(datum, is_null, pg_sys::exprType(expression))
    });
    dependencies.calls_functions |= !code.is_null();
    reading_after(visit(datum))
}

/// # Safety
/// `plan` has that output column, of that type. A snapshot is active.
pub(super) unsafe fn run(
    plan: *mut pg_sys::PlannedStmt,
    column: usize,
    type_id: Oid,
    visit: Visit,
) -> Reading {
    let memory = MemoryContext::new();
    // SAFETY: these are the steps that SPI would take. Each value is used before the next row is fetched.
    unsafe {
        let running = memory.enter(|| start(plan));
        let per_query = (*(*running).estate).es_query_cxt;
        let mut last = ControlFlow::Continue(());
        while last.is_continue() {
            check_for_interrupts();
            let slot = in_context(per_query, || pg_sys::ExecProcNode((*running).planstate));
            if slot.is_null() || (*slot).tts_flags & pg_sys::TTS_FLAG_EMPTY as u16 != 0 {
                break;
            }
            let mut is_null = false;
            let datum = pg_sys::slot_getattr(slot, column as i32 + 1, &mut is_null);
            last = visit(TypedDatum::new(datum, is_null, type_id));
        }
        pg_sys::ExecutorFinish(running);
        pg_sys::ExecutorEnd(running);
        pg_sys::FreeQueryDesc(running);
        reading_after(last)
    }
}

/// Starts the executor, which checks the current user's privileges.
///
/// # Safety
/// `plan` is that of a `SELECT` without parameters. A snapshot is active.
unsafe fn start(plan: *mut pg_sys::PlannedStmt) -> *mut pg_sys::QueryDesc {
    // SAFETY: the caller's promise.
    unsafe {
        let running = pg_sys::CreateQueryDesc(
            plan,
            QUERY_TEXT.as_ptr(),
            pg_sys::GetActiveSnapshot(),
            null_mut(),
            pg_sys::None_Receiver,
            null_mut(),
            null_mut(),
            0,
        );
        pg_sys::ExecutorStart(running, pg_sys::EXEC_FLAG_SKIP_TRIGGERS as i32);
        running
    }
}

/// # Safety
/// `array` is NULL or an array of that type.
pub(super) unsafe fn visit_elements(
    array: TypedDatum,
    element_type: Oid,
    visit: Visit,
) -> ControlFlow<()> {
    if array.is_null() {
        return ControlFlow::Continue(());
    }
    let memory = MemoryContext::new();
    let slice_dimensions = 0;
    let mut datum = Datum::null();
    let mut is_null = false;
    // SAFETY: the caller's promise. The elements point into the array, which outlasts the loop.
    unsafe {
        let elements = memory.enter(|| {
            let flat = pg_sys::pg_detoast_datum(array.datum().cast_mut_ptr());
            pg_sys::array_create_iterator(flat.cast(), slice_dimensions, null_mut())
        });
        while pg_sys::array_iterate(elements, &mut datum, &mut is_null) {
            check_for_interrupts();
            visit(TypedDatum::new(datum, is_null, element_type))?;
        }
    }
    ControlFlow::Continue(())
}
