//! Memory contexts whose allocations the borrow checker can follow.

use std::ffi::CStr;

use pgrx::pg_sys;

/// # Safety
/// `parent` is a live context.
pub(super) unsafe fn child_of(
    parent: pg_sys::MemoryContext,
    name: &'static CStr,
) -> pg_sys::MemoryContext {
    // SAFETY: the name is static, and the sizes are PostgreSQL's defaults.
    unsafe {
        pg_sys::AllocSetContextCreateInternal(
            parent,
            name.as_ptr(),
            pg_sys::ALLOCSET_DEFAULT_MINSIZE as usize,
            pg_sys::ALLOCSET_DEFAULT_INITSIZE as usize,
            pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize,
        )
    }
}

/// A context that lasts as long as the backend.
pub(super) fn lasting_context(name: &'static CStr) -> pg_sys::MemoryContext {
    // SAFETY: the top context is never deleted.
    unsafe { child_of(pg_sys::TopMemoryContext, name) }
}

/// A context below the current one. What is allocated in it borrows from it.
pub struct Arena(pg_sys::MemoryContext);

impl Arena {
    pub fn new() -> Self {
        // SAFETY: the parent lasts until the entry point returns, and no arena is kept longer.
        Self(unsafe { child_of(pg_sys::CurrentMemoryContext, c"cloudsync") })
    }

    /// The current context, which belongs to whoever called the entry point.
    pub(super) fn of_caller() -> std::mem::ManuallyDrop<Self> {
        // SAFETY: reads a variable.
        std::mem::ManuallyDrop::new(Self(unsafe { pg_sys::CurrentMemoryContext }))
    }

    #[inline]
    pub fn reset(&mut self) {
        // SAFETY: the exclusive borrow shows that nothing allocated here is still in use.
        unsafe {
            if !(*self.0).isReset {
                pg_sys::MemoryContextReset(self.0);
            }
        }
    }

    /// Runs `allocate` with this as the current context.
    #[inline]
    pub(super) fn enter<R>(&self, allocate: impl FnOnce() -> R) -> R {
        // SAFETY: the context lives as long as `self`.
        unsafe { in_context(self.0, allocate) }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: every borrow has ended, and the context is not the current one.
        super::release(|| unsafe { pg_sys::MemoryContextDelete(self.0) });
    }
}

/// # Safety
/// `context` stays valid until `allocate` returns.
#[inline]
pub(super) unsafe fn in_context<R>(
    context: pg_sys::MemoryContext,
    allocate: impl FnOnce() -> R,
) -> R {
    struct SwitchBack(pg_sys::MemoryContext);
    impl Drop for SwitchBack {
        fn drop(&mut self) {
            // SAFETY: this was the current context further up the stack.
            unsafe { pg_sys::CurrentMemoryContext = self.0 };
        }
    }
    // SAFETY: the caller's promise.
    let _back = SwitchBack(unsafe { (&raw mut pg_sys::CurrentMemoryContext).replace(context) });
    allocate()
}

/// Moves `value` to the heap, and drops it when `context` is reset or deleted. That may happen
/// during an abort, so its destructor must not call PostgreSQL.
///
/// # Safety
/// `context` is a live context.
pub(super) unsafe fn tie_to_context<T>(context: pg_sys::MemoryContext, value: T) -> *mut T {
    unsafe extern "C-unwind" fn drop_value<T>(value: *mut std::ffi::c_void) {
        // SAFETY: the pointer came from the box below, and a callback runs once.
        drop(unsafe { Box::from_raw(value.cast::<T>()) });
    }
    // SAFETY: the callback's record lives in the context that calls it.
    unsafe {
        let size = size_of::<pg_sys::MemoryContextCallback>();
        let callback =
            pg_sys::MemoryContextAllocZero(context, size).cast::<pg_sys::MemoryContextCallback>();
        let value = Box::into_raw(Box::new(value));
        (*callback).func = Some(drop_value::<T>);
        (*callback).arg = value.cast();
        pg_sys::MemoryContextRegisterResetCallback(context, callback);
        value
    }
}
