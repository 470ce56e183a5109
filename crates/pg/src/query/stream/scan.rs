//! The plan node that takes rows from a stream.

use std::ffi::c_int;
use std::ptr::null_mut;

use cloudsync_error::{Error, Result};
use pgrx::pg_sys::{self, CustomScanState, Node, NodeTag, Oid, ScanState, TupleTableSlot};

use super::{Batch, Direction, Pass, RowStream};
use crate::runtime::call::Call;
use crate::runtime::memory::{child_of, tie_to_context};
use crate::runtime::report::entry_point;
use crate::runtime::resource_scope::{self, Resumable};
use crate::{cells, compat, in_context, missing, new_node, pointers};

/// How a plan reads its stream. Its private list has this, and then the columns that it reads.
#[derive(Clone, Copy)]
pub(super) struct Mode {
    pub direction: Direction,
    /// Whether only the first row that passes the conditions is needed.
    pub stops_at_first: bool,
}

impl Mode {
    pub const NUMBERS: usize = 2;

    pub fn to_numbers(self) -> [i32; Self::NUMBERS] {
        [(self.direction == Direction::Backward).into(), self.stops_at_first.into()]
    }

    fn from_numbers(numbers: &[i32]) -> Self {
        let direction = if numbers[0] == 0 { Direction::Forward } else { Direction::Backward };
        Self { direction, stops_at_first: numbers[1] != 0 }
    }
}

#[repr(C)]
struct ScanNode<S> {
    base: CustomScanState,
    state: *mut State<S>,
}

struct State<S> {
    mode: Mode,
    call: *mut pg_sys::SetExprState,
    scope: Resumable,
    may_fetch_backward: bool,
    /// From the first row on.
    stream: Option<S>,
    /// Who asked for the first row. It is kept when the scan starts again, as a held cursor's does at the commit.
    first_user: Option<Oid>,
    pass: Pass,
    batch: Batch,
    /// The batch's row that was returned last.
    row: usize,
    has_stopped: bool,
}

impl<S> Drop for State<S> {
    fn drop(&mut self) {
        // A stream is left here only if the query has failed, and so has never been ended.
        resource_scope::abandon(self.stream.take());
    }
}

pub(super) fn methods<S: RowStream>() -> *const pg_sys::CustomScanMethods {
    &const {
        pg_sys::CustomScanMethods {
            CustomName: S::NAME.as_ptr(),
            CreateCustomScanState: Some(create::<S>),
        }
    }
}

// Only the executor calls the `extern` functions below, with a node that `create` has made. Their frames
// have no destructors, so an error may leave through them.

unsafe extern "C-unwind" fn create<S: RowStream>(_: *mut pg_sys::CustomScan) -> *mut Node {
    // SAFETY: see above. The node starts with PostgreSQL's part.
    unsafe {
        entry_point(|| {
            let node = new_node::<ScanNode<S>>(NodeTag::T_CustomScanState);
            (*node).base.methods = &const {
                pg_sys::CustomExecMethods {
                    CustomName: S::NAME.as_ptr(),
                    BeginCustomScan: Some(begin::<S>),
                    ExecCustomScan: Some(execute::<S>),
                    EndCustomScan: Some(end::<S>),
                    // The next row that is asked for starts a new stream.
                    ReScanCustomScan: Some(end::<S>),
                    MarkPosCustomScan: None,
                    RestrPosCustomScan: None,
                    EstimateDSMCustomScan: None,
                    InitializeDSMCustomScan: None,
                    ReInitializeDSMCustomScan: None,
                    InitializeWorkerCustomScan: None,
                    ShutdownCustomScan: None,
                    ExplainCustomScan: None,
                }
            };
            Ok(node.cast())
        })
    }
}

unsafe extern "C-unwind" fn begin<S: RowStream>(
    node: *mut CustomScanState,
    executor: *mut pg_sys::EState,
    flags: c_int,
) {
    // SAFETY: see above. The plan is as `make_plan` has made it, and the state lasts as long as the query.
    unsafe {
        entry_point(|| {
            let scan = &mut (*node).ss;
            let plan = &*scan.ps.plan.cast::<pg_sys::CustomScan>();
            let numbers: Vec<_> =
                cells(plan.custom_private).iter().map(|it| it.int_value).collect();
            let call = pointers::<pg_sys::Expr>(plan.custom_exprs)[0];
            let is_missing_ok = false;
            let declared =
                compat::attributes(pg_sys::get_expr_result_tupdesc(call.cast(), is_missing_ok));
            let type_if_read = |it: &pg_sys::FormData_pg_attribute| {
                numbers[Mode::NUMBERS..].contains(&it.attnum.into()).then_some(it.atttypid)
            };
            let types: Vec<_> = declared.iter().map(type_if_read).collect();
            let in_slot = compat::attributes((*scan.ss_ScanTupleSlot).tts_tupleDescriptor);
            assert!(
                in_slot.iter().map(|it| &it.atttypid).eq(types.iter().flatten()),
                "the plan is out of date"
            );

            let memory = (*executor).es_query_cxt;
            let state = State::<S> {
                mode: Mode::from_numbers(&numbers),
                // As for a function scan, this checks that the user may execute the function.
                call: pg_sys::ExecInitTableFunctionResult(
                    call,
                    scan.ps.ps_ExprContext,
                    &mut scan.ps,
                ),
                scope: Resumable::new(child_of(memory, c"cloudsync stream")),
                may_fetch_backward: flags & pg_sys::EXEC_FLAG_BACKWARD as c_int != 0,
                stream: None,
                first_user: None,
                pass: Pass::First,
                batch: Batch::new(types),
                row: 0,
                has_stopped: false,
            };
            (*node.cast::<ScanNode<S>>()).state = tie_to_context(memory, state);
            Ok(())
        });
    }
}

unsafe extern "C-unwind" fn execute<S: RowStream>(
    node: *mut CustomScanState,
) -> *mut TupleTableSlot {
    /// When a query rechecks a row that was updated meanwhile, older minor versions of PostgreSQL take a scan
    /// without a table for a foreign join, and ask this for each row.
    unsafe extern "C-unwind" fn recheck<S: RowStream>(
        scan: *mut ScanState,
        _: *mut TupleTableSlot,
    ) -> bool {
        // SAFETY: see above. It is given the scan's own slot, which stays empty if there is no row.
        unsafe { next_row::<S>(scan) };
        true
    }
    // SAFETY: see above.
    unsafe {
        let state = (*node.cast::<ScanNode<S>>()).state;
        if (*state).has_stopped {
            return null_mut();
        }
        (*state).has_stopped = (*state).mode.stops_at_first;
        missing::ExecScan(&raw mut (*node).ss, Some(next_row::<S>), Some(recheck::<S>))
    }
}

/// Most rows are in the batch already. Nothing can fail for those, so they need no entry point.
unsafe extern "C-unwind" fn next_row<S: RowStream>(scan: *mut ScanState) -> *mut TupleTableSlot {
    // SAFETY: see above. The slot is a virtual one that never owns its values, and has the batch's columns.
    // It is emptied before the batch changes.
    unsafe {
        let state = &mut *(*scan.cast::<ScanNode<S>>()).state;
        let slot = &mut *(*scan).ss_ScanTupleSlot;
        empty(slot);
        let fetches_backward =
            (*(*scan).ps.state).es_direction == pg_sys::ScanDirection::BackwardScanDirection;
        let is_forward = fetches_backward == (state.mode.direction == Direction::Backward);
        state.row = state.row.wrapping_add_signed(if is_forward { 1 } else { -1 });
        if state.row >= state.batch.rows() {
            let direction = if is_forward { Direction::Forward } else { Direction::Backward };
            entry_point(|| state.read(direction, (*scan).ps.ps_ExprContext));
            let Some(last) = state.batch.rows().checked_sub(1) else { return slot };
            state.row = if is_forward { 0 } else { last };
        }
        for datum in state.batch.datums(state.row) {
            *slot.tts_values.add(slot.tts_nvalid as usize) = datum;
            *slot.tts_isnull.add(slot.tts_nvalid as usize) = false;
            slot.tts_nvalid += 1;
        }
        slot.tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
        slot
    }
}

/// This is `ExecClearTuple`, for a virtual slot.
///
/// # Safety
/// No error is raised: it only frees what a parent node has had the slot copy.
#[inline]
unsafe fn empty(slot: &mut TupleTableSlot) {
    // SAFETY: every kind of slot has this method.
    unsafe { (*slot.tts_ops).clear.unwrap_unchecked()(slot) }
}

unsafe extern "C-unwind" fn end<S: RowStream>(node: *mut CustomScanState) {
    // SAFETY: see above. The executor ends a node under the resource owner that it has run under.
    unsafe {
        entry_point(|| {
            let state = &mut *(*node.cast::<ScanNode<S>>()).state;
            empty(&mut *(*node).ss.ss_ScanTupleSlot);
            state.batch.clear();
            state.has_stopped = false;
            state.finish_stream();
            Ok(())
        });
    }
}

impl<S: RowStream> State<S> {
    /// # Safety
    /// The executor has called the node, and `context` is the node's.
    #[cold]
    unsafe fn read(
        &mut self,
        direction: Direction,
        context: *mut pg_sys::ExprContext,
    ) -> Result<()> {
        self.batch.clear();
        // SAFETY: the caller's promise.
        unsafe {
            let user = pg_sys::GetUserId();
            if user != *self.first_user.get_or_insert(user) {
                return Err(Error::wrong_state(
                    format!("the role has changed during a scan of {}", S::NAME.to_string_lossy()),
                    "Fetch all of a cursor's rows as the role that fetched the first.",
                ));
            }
            let stream = match &mut self.stream {
                Some(started) => started,
                None => {
                    let arguments = evaluate_arguments(self.call, context);
                    let start = || S::start(&Call::new(arguments), self.mode.direction, self.pass);
                    self.stream.insert(self.scope.enter(start)?)
                }
            };
            self.scope.enter(|| stream.read(direction, &mut self.batch))?;
            // The rest of the query may want to alter the tables that it has open.
            if self.batch.rows() == 0 && !self.may_fetch_backward {
                self.finish_stream();
                self.has_stopped = true;
            }
            Ok(())
        }
    }

    /// # Safety
    /// The executor has called the node.
    unsafe fn finish_stream(&mut self) {
        if let Some(stream) = self.stream.take() {
            // SAFETY: the caller's promise.
            self.pass = unsafe { self.scope.enter(|| stream.finish()) };
        }
    }
}

/// They last until the context's memory for one row is reset.
///
/// # Safety
/// `call` has been initialised for a node that has this context.
unsafe fn evaluate_arguments(
    call: *mut pg_sys::SetExprState,
    context: *mut pg_sys::ExprContext,
) -> pg_sys::FunctionCallInfo {
    // SAFETY: the caller's promise. The call has room for each of its arguments.
    unsafe {
        let info = (*call).fcinfo;
        let values = (*info).args.as_mut_slice((*info).nargs as usize);
        for (expression, value) in
            pointers::<pg_sys::ExprState>((*call).args).into_iter().zip(values)
        {
            value.value = in_context((*context).ecxt_per_tuple_memory, || {
                pg_sys::ExecEvalExpr(expression, context, &mut value.isnull)
            });
        }
        info
    }
}
