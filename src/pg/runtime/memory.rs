//! Memory contexts whose allocations the borrow checker can follow.

use std::cell::Cell;
use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use pgrx::pg_sys;

/// # Safety
/// `parent` is a live context.
pub(in crate::pg) unsafe fn child_of(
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
pub(in crate::pg) fn lasting_context(name: &'static CStr) -> pg_sys::MemoryContext {
    // SAFETY: the top context is never deleted.
    unsafe { child_of(pg_sys::TopMemoryContext, name) }
}

/// A context below the current one. What is allocated in it borrows from it.
pub struct Arena {
    /// Null until it is first entered, which most arenas never are.
    context: Cell<pg_sys::MemoryContext>,
    parent: pg_sys::MemoryContext,
}

impl Arena {
    #[inline]
    pub fn new() -> Self {
        // SAFETY: reads a variable.
        Self { context: Cell::new(null_mut()), parent: unsafe { pg_sys::CurrentMemoryContext } }
    }

    /// The current context, which belongs to whoever called the entry point.
    pub(in crate::pg) fn of_caller() -> ManuallyDrop<Self> {
        let arena = ManuallyDrop::new(Self::new());
        arena.context.set(arena.parent);
        arena
    }

    #[inline]
    pub fn reset(&mut self) {
        // SAFETY: the exclusive borrow shows that nothing allocated here is still in use.
        unsafe {
            if self.context.get().as_ref().is_some_and(|context| !context.isReset) {
                pg_sys::MemoryContextReset(self.context.get());
            }
        }
    }

    /// Runs `allocate` with this as the current context.
    #[inline]
    pub(in crate::pg) fn enter<R>(&self, allocate: impl FnOnce() -> R) -> R {
        if self.context.get().is_null() {
            self.create();
        }
        // SAFETY: the context lives as long as `self`.
        unsafe { in_context(self.context.get(), allocate) }
    }

    #[inline(never)]
    fn create(&self) {
        // SAFETY: the parent lasts until the entry point returns, and no arena is kept longer.
        self.context.set(unsafe { child_of(self.parent, c"cloudsync") });
    }
}

impl Drop for Arena {
    #[inline]
    fn drop(&mut self) {
        if !self.context.get().is_null() {
            // SAFETY: every borrow has ended, and the context is not the current one.
            crate::pg::release(|| unsafe { pg_sys::MemoryContextDelete(self.context.get()) });
        }
    }
}

/// # Safety
/// `context` stays valid until `allocate` returns.
#[inline]
pub(in crate::pg) unsafe fn in_context<R>(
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
pub(in crate::pg) unsafe fn tie_to_context<T>(context: pg_sys::MemoryContext, value: T) -> *mut T {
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
