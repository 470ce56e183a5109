//! Makes this backend the one that a deadlock aborts.
//!
//! PostgreSQL looks for a deadlock once in each wait, after `deadlock_timeout`, and aborts whoever finds
//! it. One who has waited for longer than that never looks again, so the other loses. Here a backend
//! looks as soon as it waits, in case it has closed a cycle, and then again and again, in case another
//! has. That covers every lock, also those that a policy's function takes.

use std::cell::OnceCell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use cloudsync_error::SqlState;
use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use crate::missing;

/// How often it looks in the time that another backend waits before its own look.
const LOOKS_PER_TIMEOUT: c_int = 10;

/// What [`giving_way`] has changed, to be put back.
struct Saved {
    deadlock_timeout: c_int,
    log_lock_waits: bool,
    error_context: *mut pg_sys::ErrorContextCallback,
    /// `None` if an outer call has started it.
    timer: Option<c_int>,
}

impl Drop for Saved {
    fn drop(&mut self) {
        // SAFETY: writes variables, and stops a registered timer, which cannot fail.
        unsafe {
            pg_sys::DeadlockTimeout = self.deadlock_timeout;
            pg_sys::log_lock_waits = self.log_lock_waits;
            pg_sys::error_context_stack = self.error_context;
            if let Some(timer) = self.timer {
                let keeps_indicator = false;
                missing::disable_timeout(timer, keeps_indicator);
            }
        }
    }
}

/// Starts the timer that has a wait for a lock look again. `None` if it is running already.
fn start_timer(interval_ms: c_int) -> Option<c_int> {
    thread_local! {
        static TIMER: OnceCell<c_int> = const { OnceCell::new() };
    }
    // SAFETY: the handler is that of PostgreSQL's own timer. It sets the latch, and a flag that only a
    // wait for a lock reads, which clears it first.
    unsafe {
        let register =
            || missing::RegisterTimeout(missing::ANY_USER_TIMEOUT, missing::CheckDeadLockAlert);
        let timer = TIMER.with(|timer| *timer.get_or_init(|| pg_guard_ffi_boundary(register)));
        if missing::get_timeout_active(timer) {
            return None;
        }
        let first = pg_sys::GetCurrentTimestamp() + i64::from(interval_ms) * 1000;
        pg_guard_ffi_boundary(|| missing::enable_timeout_every(timer, first, interval_ms));
        Some(timer)
    }
}

/// An error context callback. The error goes on as it is in all else, so the abort cleans up as usual.
///
/// # Safety
/// Only PostgreSQL calls it.
unsafe extern "C-unwind" fn report_as_retry(_: *mut c_void) {
    // SAFETY: an error is current, the hint has no format, and this frame has no destructors.
    unsafe {
        if missing::geterrcode() == SqlState::ERRCODE_T_R_DEADLOCK_DETECTED.pack() {
            missing::errcode(SqlState::ERRCODE_T_R_SERIALIZATION_FAILURE.pack());
            missing::errhint(c"This read has given way. Retry in a new transaction.".as_ptr());
        }
    }
}

/// Runs `work`, which fails with `40001` if one of its waits is part of a deadlock.
pub fn giving_way<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: reads and writes variables. The callback is unlinked before it leaves the stack.
    unsafe {
        let mut callback = pg_sys::ErrorContextCallback {
            previous: pg_sys::error_context_stack,
            callback: Some(report_as_retry),
            arg: null_mut(),
        };
        let _saved = Saved {
            deadlock_timeout: pg_sys::DeadlockTimeout,
            log_lock_waits: pg_sys::log_lock_waits,
            error_context: callback.previous,
            timer: start_timer((pg_sys::DeadlockTimeout / LOOKS_PER_TIMEOUT).max(1)),
        };
        // The least that the setting allows: a parallel worker inherits it, and checks it.
        pg_sys::DeadlockTimeout = 1;
        // It would write a line for each look.
        pg_sys::log_lock_waits = false;
        pg_sys::error_context_stack = &raw mut callback;
        work()
    }
}
