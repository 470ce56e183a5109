//! Errors on their way into and out of Rust.
//!
//! pgrx keeps only part of an error that it turns into a panic: it drops the context and the
//! constraint's name, and replaces a SQLSTATE that it does not know. So each entry point keeps a
//! copy of the errors raised below it, and it is the copy that goes on to the client.

use std::any::Any;
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;

use cloudsync_error::{Cause, Error, Report, Result, SqlState};
use pgrx::pg_sys::panic::{CaughtError, pgrx_extern_c_guard};
use pgrx::pg_sys::{self, ErrorData};

use super::memory::{child_of, lasting_context};
use super::resource_scope;
use crate::values::encoding;
use crate::{in_context, missing};

thread_local! {
    static LAST_ERROR: Cell<*mut ErrorData> = const { Cell::new(null_mut()) };
    /// The two contexts are used in turn, because an error that is thrown again keeps pointers into
    /// the copy that it came from.
    static LAST_ERROR_MEMORY: Cell<[pg_sys::MemoryContext; 2]> = Cell::new([c"cloudsync last error"; 2].map(lasting_context));
    /// How many entry points are on the stack.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// An error can quote a value of any size, and both pgrx and this module copy its texts.
const MAX_TEXT_LEN: usize = 64 << 10;

/// The start of one of an error's texts, if it is too long to copy freely.
///
/// # Safety
/// `text` is null or a C string in the database's encoding.
unsafe fn cut_short(text: *const c_char) -> Option<CString> {
    // SAFETY: the caller's promise. The cut falls between two characters.
    unsafe {
        let bytes = CStr::from_ptr(text.as_ref()?).to_bytes();
        if bytes.len() <= MAX_TEXT_LEN {
            return None;
        }
        let kept = pg_sys::pg_mbcliplen(text, MAX_TEXT_LEN as i32, MAX_TEXT_LEN as i32 - 8);
        CString::new([&bytes[..kept as usize], b"..."].concat()).ok()
    }
}

/// Cuts the texts of the error that is being raised, and of its copy.
///
/// # Safety
/// An error is current, and `copy` is a copy of it.
unsafe fn cut_texts_short(copy: &mut ErrorData) {
    type Replace = unsafe extern "C-unwind" fn(*const c_char, ...) -> std::ffi::c_int;
    let texts: [(*mut c_char, Option<Replace>); 4] = [
        (copy.message, Some(missing::errmsg_internal)),
        (copy.detail, Some(missing::errdetail_internal)),
        (copy.hint, Some(missing::errhint)),
        (copy.context, None),
    ];
    for (text, replace) in texts {
        // SAFETY: the caller's promise. The shorter text fits where the longer one is.
        unsafe {
            let Some(short) = cut_short(text) else { continue };
            text.copy_from_nonoverlapping(short.as_ptr(), short.count_bytes() + 1);
            if let Some(replace) = replace {
                pg_sys::ffi::pg_guard_ffi_boundary(|| replace(c"%s".as_ptr(), text));
            }
        }
    }
}

/// An error context callback that adds no context.
///
/// # Safety
/// Only PostgreSQL calls it.
unsafe extern "C-unwind" fn keep_copy(depth: *mut c_void) {
    // SAFETY: PostgreSQL calls this while an error is current, as both calls require.
    unsafe {
        pgrx_extern_c_guard(|| {
            if depth.addr() == DEPTH.get() && pg_sys::geterrcode() != 0 {
                let [memory, previous] = LAST_ERROR_MEMORY.get();
                LAST_ERROR_MEMORY.set([previous, memory]);
                LAST_ERROR.set(null_mut());
                pg_sys::MemoryContextReset(memory);
                let copy = in_context(memory, || pg_sys::CopyErrorData());
                cut_texts_short(&mut *copy);
                LAST_ERROR.set(copy);
            }
        });
    }
}

/// The whole of the PostgreSQL error that caused `panic`, if one did. It lasts until the next report.
fn original(panic: &(dyn Any + Send)) -> Option<*mut ErrorData> {
    let CaughtError::PostgresError(caught) = panic.downcast_ref()? else { return None };
    // SAFETY: the copy is cleared before its memory is reset.
    let copy = unsafe { LAST_ERROR.get().as_mut() };
    // An error that PL/pgSQL throws again runs no callbacks, so the copy may be of another one.
    if let Some(copy) = copy
        && !copy.message.is_null()
        // SAFETY: the message is a C string.
        && unsafe { CStr::from_ptr(copy.message) }.to_string_lossy() == caught.message()
    {
        return Some(copy);
    }
    let mut error = Error::new(SqlState::unpack(caught.sql_error_code() as i32), caught.message());
    error.0.detail = caught.detail().map(str::to_owned);
    error.0.hint = caught.hint().map(str::to_owned);
    Some(to_error_data(pg_sys::PGERROR, &error))
}

/// The fields that say where an error arose, in the order of [`Report::origin`].
fn origin_fields(data: &mut ErrorData) -> [&mut *mut c_char; 6] {
    let ErrorData {
        context,
        schema_name,
        table_name,
        column_name,
        datatype_name,
        constraint_name,
        ..
    } = data;
    [context, schema_name, table_name, column_name, datatype_name, constraint_name]
}

fn to_error_data(level: u32, error: &Error) -> *mut ErrorData {
    let copy = |text: Option<&CStr>| {
        // SAFETY: pstrdup copies a C string.
        text.map_or(null_mut(), |text| unsafe { pg_sys::pstrdup(text.as_ptr()) })
    };
    let convert =
        |text: &str| encoding::message(&text[..text.floor_char_boundary(2 * MAX_TEXT_LEN)]);
    let message = |text: Option<&str>| copy(text.map(convert).as_deref());
    let mut data = ErrorData {
        elevel: level as i32,
        sqlerrcode: error.0.sqlstate.pack(),
        message: message(Some(&error.0.message)),
        detail: message(error.0.detail.as_deref()),
        hint: message(error.0.hint.as_deref()),
        filename: c"cloudsync".as_ptr(),
        ..Default::default()
    };
    for (field, text) in origin_fields(&mut data).into_iter().zip(&error.0.origin) {
        *field = copy(text.as_deref());
    }
    // SAFETY: the allocation has the size of what is written to it.
    unsafe {
        let allocated = pg_sys::palloc(size_of::<ErrorData>()).cast::<ErrorData>();
        allocated.write(data);
        allocated
    }
}

/// An error whose texts are still in the database's encoding. Converting them can itself raise an
/// error, so that has to wait until the failed subtransaction has been rolled back.
struct CopiedError {
    sqlstate: SqlState,
    cause: Cause,
    message: Option<CString>,
    detail: Option<CString>,
    hint: Option<CString>,
    origin: [Option<CString>; 6],
}

impl CopiedError {
    /// Copies an error without calling PostgreSQL.
    ///
    /// # Safety
    /// `data` came from [`original`], with no report since.
    unsafe fn of(data: *mut ErrorData) -> Self {
        // SAFETY: each of its strings is null or a C string.
        unsafe {
            let copy = |text: *mut c_char| {
                if text.is_null() { None } else { Some(CString::from(CStr::from_ptr(text))) }
            };
            // Only the routine tells these from a missing privilege, whatever the language of messages.
            let by_policy_or_trigger = [c"ExecWithCheckOptions", c"exec_stmt_raise"];
            let routine = copy((*data).funcname.cast_mut()).unwrap_or_default();
            let sqlstate = SqlState::unpack((*data).sqlerrcode);
            let lacks_grant = sqlstate == SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE
                && !by_policy_or_trigger.contains(&routine.as_c_str());
            Self {
                sqlstate,
                cause: if lacks_grant { Cause::MissingGrant } else { sqlstate.cause() },
                message: copy((*data).message),
                detail: copy((*data).detail),
                hint: copy((*data).hint),
                origin: origin_fields(&mut *data).map(|field| copy(*field)),
            }
        }
    }

    fn into_error(self) -> Error {
        // SAFETY: the text is a C string.
        let convert = |text: CString| unsafe { encoding::string(text.as_ptr()) };
        Error(Box::new(Report {
            sqlstate: self.sqlstate,
            cause: self.cause,
            message: self.message.map(convert).unwrap_or_default(),
            detail: self.detail.map(convert),
            hint: self.hint.map(convert),
            origin: self.origin,
        }))
    }
}

/// Runs the body of a function that PostgreSQL calls, as a [`resource_scope`] of its own, and raises its
/// error.
///
/// # Safety
/// PostgreSQL called the caller, whose frame has no destructors: an error leaves by `longjmp`.
#[inline]
pub unsafe fn entry_point<R: Copy>(body: impl FnOnce() -> Result<R>) -> R {
    // SAFETY: the callback is unlinked before its frame ends, and every Rust frame but the
    // caller's has ended when the error is thrown.
    unsafe {
        let outcome = pgrx_extern_c_guard(|| {
            // The callback must not have to make its context while memory is short.
            LAST_ERROR_MEMORY.with(|_| ());
            let depth = DEPTH.get() + 1;
            let mut callback = pg_sys::ErrorContextCallback {
                previous: pg_sys::error_context_stack,
                callback: Some(keep_copy),
                arg: std::ptr::without_provenance_mut(depth),
            };
            pg_sys::error_context_stack = &mut callback;
            DEPTH.set(depth);
            let outcome = catch_unwind(AssertUnwindSafe(|| resource_scope::run(body)));
            DEPTH.set(depth - 1);
            pg_sys::error_context_stack = callback.previous;
            match outcome {
                Ok(result) => result.map_err(|error| to_error_data(pg_sys::PGERROR, &error)),
                Err(panic) => match original(&*panic) {
                    Some(error) => Err(error),
                    None => resume_unwind(panic),
                },
            }
        });
        outcome.unwrap_or_else(|error| {
            missing::ThrowErrorData(error);
            unreachable!("an ERROR does not return")
        })
    }
}

fn report(level: u32, error: &Error) {
    let memory = crate::runtime::memory::MemoryContext::new();
    // SAFETY: the data is whole, and PostgreSQL copies what it keeps of it.
    memory.enter(|| unsafe { pg_sys::ThrowErrorData(to_error_data(level, error)) });
}

/// For code that has no way to return an error.
pub(crate) fn raise(error: Error) -> ! {
    report(pg_sys::PGERROR, &error);
    unreachable!("an ERROR does not return")
}

pub fn warn(warning: &Error) {
    report(pg_sys::WARNING, warning);
}

pub fn advise(message: String, hint: &str) {
    let notice = Error::new(SqlState::ERRCODE_SUCCESSFUL_COMPLETION, message);
    report(pg_sys::NOTICE, &notice.hint(hint));
}

pub fn notice(message: String) {
    report(pg_sys::NOTICE, &Error::new(SqlState::ERRCODE_SUCCESSFUL_COMPLETION, message));
}

/// Writes one line to the server's log, without the statement or its context.
pub fn log(line: &str) {
    let line = encoding::message(line);
    // SAFETY: the calls of `ereport`, with a C string for the format's one place.
    unsafe {
        pg_sys::ffi::pg_guard_ffi_boundary(|| {
            if missing::errstart(pg_sys::LOG as i32, std::ptr::null()) {
                missing::errmsg_internal(c"%s".as_ptr(), line.as_ptr());
                pg_sys::errhidestmt(true);
                pg_sys::errhidecontext(true);
                missing::errfinish(c"cloudsync".as_ptr(), 0, std::ptr::null());
            }
        });
    }
}

/// Before PostgreSQL 17, none can start during a parallel operation.
pub fn can_start_subtransaction() -> bool {
    // SAFETY: reads transaction state.
    unsafe { !pg_sys::IsInParallelMode() }
}

/// Runs `work` in a subtransaction, and undoes it if it fails or PostgreSQL raises an error.
/// A cancel or time-out is never returned: it goes on up the stack.
///
/// `work` is a [`resource_scope`] of its own. So what it opens cannot be used afterwards, and it cannot step
/// a scan that it borrows, whose pins a rollback would release.
pub fn subtransaction<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    subtransaction_kept_if(work, |_| true)
}

/// Learns what comes of `work`, and undoes it either way.
pub fn trial<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    subtransaction_kept_if(work, |_| false)
}

/// A [`subtransaction`] that is also undone if its result is not wanted.
pub fn subtransaction_kept_if<T>(
    work: impl FnOnce() -> Result<T>,
    is_wanted: fn(&T) -> bool,
) -> Result<T> {
    // SAFETY: this is the sequence of PL/pgSQL's exception blocks, which restores the caller's
    // memory context and resource owner on both paths. What `work` allocates ends with its scope.
    unsafe {
        let context = pg_sys::CurrentMemoryContext;
        let owner = pg_sys::CurrentResourceOwner;
        // Destructors free nothing while an error unwinds, and an upload can meet one for each row.
        let own_memory = child_of(context, c"cloudsync subtransaction");
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = own_memory;
        let run = || {
            let outcome = catch_unwind(AssertUnwindSafe(work));
            resource_scope::assert_nothing_is_lent();
            outcome
        };
        let outcome = match catch_unwind(AssertUnwindSafe(|| resource_scope::run(run))).flatten() {
            Ok(result) => WorkResult::Returned(result),
            // The error is copied now, because the rollback may report something in its place.
            Err(panic) => match original(&*panic) {
                Some(data) if (*data).sqlerrcode != SqlState::ERRCODE_QUERY_CANCELED.pack() => {
                    WorkResult::Raised(CopiedError::of(data))
                }
                _ => WorkResult::Interrupted(panic),
            },
        };
        if matches!(&outcome, WorkResult::Returned(Ok(result)) if is_wanted(result)) {
            pg_sys::ReleaseCurrentSubTransaction();
        } else {
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
        }
        pg_sys::CurrentMemoryContext = context;
        pg_sys::CurrentResourceOwner = owner;
        pg_sys::MemoryContextDelete(own_memory);
        match outcome {
            WorkResult::Returned(result) => result,
            WorkResult::Raised(error) => Err(error.into_error()),
            WorkResult::Interrupted(panic) => resume_unwind(panic),
        }
    }
}

/// How the work of a subtransaction has ended.
enum WorkResult<T> {
    Returned(Result<T>),
    /// PostgreSQL raised an error that the caller may handle.
    Raised(CopiedError),
    /// A cancel, a time-out or a panic of Rust's own must go on up the stack.
    Interrupted(Box<dyn Any + Send>),
}
