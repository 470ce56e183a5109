//! Functions that SQL calls: their arguments and results. `sql/` declares them.

use std::any::Any;
use std::cell::RefCell;

use cloudsync_error::{Error, Result};
use pgrx::pg_sys::{self, Datum};

use super::memory::{MemoryContext, tie_to_context};
use super::report::entry_point;
use crate::in_context;
use crate::values::datum::TypedDatum;

/// Exports each `fn(&Call) -> Result<TypedDatum>` under the symbol that its SQL declaration names.
#[macro_export]
macro_rules! export_function {
    ($($symbol:ident => $body:expr),+ $(,)?) => {$(
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $symbol(info: pgrx::pg_sys::FunctionCallInfo) -> pgrx::pg_sys::Datum {
                // SAFETY: only PostgreSQL's function manager calls this symbol.
                unsafe { $crate::call::run(info, $body) }
            }

            #[unsafe(export_name = concat!("pg_finfo_", stringify!($symbol)))]
            extern "C" fn calling_convention() -> &'static pgrx::pg_sys::Pg_finfo_record {
                &pgrx::pg_sys::Pg_finfo_record { api_version: 1 }
            }
        };
    )+};
}

/// # Safety
/// `info` is what the function manager passed to the caller, whose frame has no destructors.
#[inline]
pub unsafe fn run(
    info: pg_sys::FunctionCallInfo,
    body: impl FnOnce(&Call) -> Result<TypedDatum<'_>>,
) -> Datum {
    // SAFETY: the caller's promise. The result is in the caller's memory context, which outlives
    // the call, or in an argument.
    unsafe {
        entry_point(|| {
            crate::runtime::allocator::check_reserve();
            let call = Call::new(info);
            let result = body(&call)?;
            call.check_result(result);
            // A trigger's result is a pointer to no row, which is not SQL's NULL.
            (*info).isnull = result.is_null() && !call.is_trigger();
            Ok(result.datum())
        })
    }
}

pub struct Call {
    pub(crate) info: pg_sys::FunctionCallInfo,
    memory: std::mem::ManuallyDrop<MemoryContext>,
    /// The expressions of its arguments, if it has an expression. They last as long as `info`.
    argument_nodes: *const [pg_sys::ListCell],
}

impl Call {
    /// # Safety
    /// `info` has its arguments. They and the current memory context outlast the result.
    #[inline]
    pub(crate) unsafe fn new(info: pg_sys::FunctionCallInfo) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let mut call = Self { info, memory: MemoryContext::of_caller(), argument_nodes: &[] };
            if let Some(expression) = call.expression() {
                call.argument_nodes = crate::cells(expression.args);
            }
            call
        }
    }

    /// The caller's memory, where a result belongs.
    pub fn memory(&self) -> &MemoryContext {
        &self.memory
    }

    pub(crate) fn context_is(&self, tag: pg_sys::NodeTag) -> bool {
        // SAFETY: the context is null or a node.
        unsafe { pgrx::is_a((*self.info).context, tag) }
    }

    /// PostgreSQL takes a result to be of the function's declared type, without looking.
    #[inline]
    fn check_result(&self, result: TypedDatum) {
        if result.is_null() {
            return;
        }
        let declared = if self.is_trigger() {
            pg_sys::TRIGGEROID
        } else {
            // SAFETY: it reads the call's expression. For a call that has none, such as the
            // planner's of a support function, it returns the invalid oid.
            let ask = || unsafe { pg_sys::get_fn_expr_rettype((*self.info).flinfo) };
            self.expression().map_or_else(ask, |call| call.funcresulttype)
        };
        let fits = declared == result.type_id() || declared == pg_sys::InvalidOid;
        assert!(fits, "the result is not of the function's type");
    }

    #[inline]
    fn expression(&self) -> Option<&pg_sys::FuncExpr> {
        // SAFETY: the expression is null or a node, which is cast by its tag.
        unsafe {
            let node = (*self.info).flinfo.as_ref()?.fn_expr;
            pgrx::is_a(node, pg_sys::NodeTag::T_FuncExpr).then(|| &*node.cast())
        }
    }

    /// An aggregate's arguments stand in its expression as parameters. Reading their types from there
    /// spares each of its rows a call into PostgreSQL for each argument.
    #[inline(always)]
    fn type_of_argument(&self, index: usize) -> pg_sys::Oid {
        // SAFETY: the list holds expressions, and one is cast by its tag.
        unsafe {
            match (&*self.argument_nodes).get(index).map(|cell| cell.ptr_value) {
                Some(node) if pgrx::is_a(node.cast(), pg_sys::NodeTag::T_Param) => {
                    (*node.cast::<pg_sys::Param>()).paramtype
                }
                _ => self.ask_for_type_of_argument(index),
            }
        }
    }

    #[inline(never)]
    fn ask_for_type_of_argument(&self, index: usize) -> pg_sys::Oid {
        // SAFETY: it reads the call's expression, and returns the invalid oid if there is none.
        unsafe { pg_sys::get_fn_expr_argtype((*self.info).flinfo, index as i32) }
    }

    fn is_trigger(&self) -> bool {
        self.context_is(pg_sys::NodeTag::T_TriggerData)
    }

    /// An argument that this signature of the function lacks reads as NULL.
    #[inline(always)]
    pub fn arg(&self, index: usize) -> TypedDatum<'_> {
        // SAFETY: there are `nargs` arguments, of the types in the call's expression.
        unsafe {
            match (*self.info).args.as_slice((*self.info).nargs as usize).get(index) {
                Some(arg) => TypedDatum::new(arg.value, arg.isnull, self.type_of_argument(index)),
                None => TypedDatum::null(),
            }
        }
    }

    /// The arguments of a `VARIADIC "any"` parameter, with an array passed as `VARIADIC` spread.
    pub fn variadic(&self, first: usize) -> Vec<TypedDatum<'_>> {
        let mut values = std::ptr::null_mut();
        let mut types = std::ptr::null_mut();
        let mut nulls = std::ptr::null_mut();
        let reads_unknown_as_text = true;
        // SAFETY: it fills three arrays of the length that it returns, or returns -1. Any value that it
        // makes is in the call's memory.
        self.memory.enter(|| unsafe {
            let count = pg_sys::extract_variadic_args(
                self.info,
                first as i32,
                reads_unknown_as_text,
                &mut values,
                &mut types,
                &mut nulls,
            );
            (0..count.max(0) as usize)
                .map(|n| TypedDatum::new(*values.add(n), *nulls.add(n), *types.add(n)))
                .collect()
        })
    }

    /// Starts the result of a set-returning function. PostgreSQL spills it to disk past `work_mem`.
    pub fn rows(&self) -> ResultRows<'_> {
        // SAFETY: it raises an error unless `resultinfo` is a ReturnSetInfo, which it then fills.
        unsafe {
            pg_sys::InitMaterializedSRF(self.info, 0);
            ResultRows(&*(*self.info).resultinfo.cast())
        }
    }

    /// The state of an aggregate, which is the first argument of its functions. With `create`, the
    /// first row makes it. A transition function returns the pointer.
    pub fn with_aggregate_state<T: Any, R>(
        &self,
        create: Option<impl FnOnce() -> Result<T>>,
        use_it: impl FnOnce(&mut T) -> Result<R>,
    ) -> Result<Option<(Internal<'_>, R)>> {
        // SAFETY: only a superuser can define an aggregate whose state is `internal`, and ours pair
        // their functions, so a state that is not NULL is the box made below.
        unsafe {
            let mut memory = std::ptr::null_mut();
            if pg_sys::AggCheckCallContext(self.info, &mut memory)
                != pg_sys::AGG_CONTEXT_AGGREGATE as i32
            {
                return Err(Error::unsupported(
                    "this aggregate cannot be used as a window function",
                    "Use it with GROUP BY instead of OVER.",
                ));
            }
            let state: *mut RefCell<Box<dyn Any>> = match (self.arg(0), create) {
                (state, _) if !state.is_null() => {
                    let is_state =
                        state.type_id() == pg_sys::INTERNALOID && !state.datum().is_null();
                    assert!(is_state, "the argument is no aggregate's state");
                    state.datum().cast_mut_ptr()
                }
                (_, Some(create)) => {
                    tie_to_context(memory, RefCell::new(Box::new(create()?) as Box<dyn Any>))
                }
                (_, None) => return Ok(None),
            };
            let result = use_it(
                (*state).borrow_mut().downcast_mut().expect("the state has its aggregate's type"),
            )?;
            Ok(Some((Internal(TypedDatum::new(state.into(), false, pg_sys::INTERNALOID)), result)))
        }
    }

    /// A value that lasts as long as the statement keeps this function, such as a trigger's through
    /// one statement. Its destructor must not call PostgreSQL.
    pub(crate) fn statement_state<T: Any>(&self, create: impl FnOnce() -> T) -> &T {
        // SAFETY: only this function sets `fn_extra`, to a box that lives as long as `flinfo`.
        unsafe {
            let function = (*self.info).flinfo;
            if (*function).fn_extra.is_null() {
                let state: Box<dyn Any> = Box::new(in_context((*function).fn_mcxt, create));
                (*function).fn_extra = tie_to_context((*function).fn_mcxt, state).cast();
            }
            (*(*function).fn_extra.cast::<Box<dyn Any>>())
                .downcast_ref()
                .expect("one type per function")
        }
    }
}

/// A pointer of type `internal`, which only these wrappers can make.
pub struct Internal<'a>(pub(crate) TypedDatum<'a>);

impl<'a> From<Internal<'a>> for TypedDatum<'a> {
    fn from(pointer: Internal<'a>) -> Self {
        pointer.0
    }
}

pub struct ResultRows<'a>(&'a pg_sys::ReturnSetInfo);

impl ResultRows<'_> {
    #[inline]
    pub fn push(&mut self, row: &[TypedDatum]) {
        // SAFETY: the row has the descriptor's types, and the store copies it.
        unsafe {
            let mut row = SplitRow::new(self.0.setDesc, row);
            pg_sys::tuplestore_putvalues(
                self.0.setResult,
                self.0.setDesc,
                row.values.as_mut_ptr(),
                row.nulls.as_mut_ptr(),
            );
        }
    }
}

/// The most columns that a row which the library makes may have.
const MAX_COLUMNS: usize = 32;

/// A row as PostgreSQL takes it.
pub(crate) struct SplitRow {
    pub values: [Datum; MAX_COLUMNS],
    pub nulls: [bool; MAX_COLUMNS],
}

impl SplitRow {
    /// Checks that the row fits `descriptor`.
    ///
    /// # Safety
    /// `descriptor` is valid.
    #[inline]
    pub unsafe fn new(descriptor: pg_sys::TupleDesc, row: &[TypedDatum]) -> Self {
        // SAFETY: the caller's promise.
        let attributes = unsafe { crate::compat::attributes(descriptor) };
        assert_eq!(
            attributes.len(),
            row.len(),
            "the library does not match the extension's SQL objects"
        );
        let mut split = Self { values: [Datum::null(); MAX_COLUMNS], nulls: [true; MAX_COLUMNS] };
        for (index, (datum, attribute)) in row.iter().zip(attributes).enumerate() {
            if let Some(datum) = datum.expect_type(attribute.atttypid) {
                split.values[index] = datum;
                split.nulls[index] = false;
            }
        }
        split
    }
}
