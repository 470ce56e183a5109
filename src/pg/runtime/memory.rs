//! Memory contexts whose allocations the borrow checker can follow.

use std::cell::Cell;
use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use pgrx::pg_sys;

use crate::pg::runtime::scope::Scope;

/// Makes a context that is deleted when its parent is reset or deleted.
///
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

/// A memory context for the present scope. What is allocated in it borrows from it.
pub struct Arena {
    /// This is null until the arena is first entered, which most arenas never are.
    context: Cell<pg_sys::MemoryContext>,
    scope: Scope,
}

impl Arena {
    #[inline]
    pub fn new() -> Self {
        Self { context: Cell::new(null_mut()), scope: Scope::current() }
    }

    /// The current context, which belongs to whoever called the entry point.
    ///
    /// # Safety
    /// The current context outlasts the present scope. The result is neither reset nor dropped.
    pub(in crate::pg) unsafe fn of_caller() -> ManuallyDrop<Self> {
        let arena = ManuallyDrop::new(Self::new());
        // SAFETY: reads a variable.
        arena.context.set(unsafe { pg_sys::CurrentMemoryContext });
        arena
    }

    /// Frees all that has been allocated in it.
    #[inline]
    pub fn reset(&mut self) {
        let context = self.context.get();
        if context.is_null() {
            return;
        }
        self.scope.assert_open();
        // SAFETY: the context lasts as long as the scope, and the exclusive borrow shows that
        // nothing allocated here is still in use.
        unsafe {
            if !(*context).isReset {
                pg_sys::MemoryContextReset(context);
            }
        }
    }

    /// Runs `allocate` with this as the current context. PostgreSQL puts the state of a scan or a
    /// plan in the current context too, so `allocate` is never a closure from outside `pg`.
    #[inline]
    pub(in crate::pg) fn enter<R>(&self, allocate: impl FnOnce() -> R) -> R {
        self.scope.assert_open();
        if self.context.get().is_null() {
            self.create();
        }
        // SAFETY: the context lives as long as `self` and its scope do.
        unsafe { in_context(self.context.get(), allocate) }
    }

    /// The parent is the scope's context. The current one could be another arena's, which may be
    /// reset or dropped first.
    #[inline(never)]
    fn create(&self) {
        // SAFETY: the context of an open scope is live.
        self.context.set(unsafe { child_of(self.scope.memory(), c"cloudsync") });
        self.scope.count_lender(1);
    }
}

impl Drop for Arena {
    #[inline]
    fn drop(&mut self) {
        if !self.context.get().is_null() {
            self.scope.count_lender(-1);
            // SAFETY: every borrow has ended, and the context is not the current one.
            self.scope.release(|| unsafe { pg_sys::MemoryContextDelete(self.context.get()) });
        }
    }
}

/// Runs `allocate` with `context` as the current one, and switches back even after an error.
///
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
