//! Memory contexts whose allocations the borrow checker can follow.

use std::cell::Cell;
use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use pgrx::pg_sys;

use super::resource_scope::ResourceScope;
use crate::in_context;

/// Makes a context that is deleted when its parent is reset or deleted.
///
/// # Safety
/// `parent` is a live context.
pub(crate) unsafe fn child_of(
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
pub(crate) fn lasting_context(name: &'static CStr) -> pg_sys::MemoryContext {
    // SAFETY: the top context is never deleted.
    unsafe { child_of(pg_sys::TopMemoryContext, name) }
}

/// A memory context for the present scope. What is allocated in it borrows from it.
pub struct MemoryContext {
    /// This is null until the context is first entered, which most never are.
    context: Cell<pg_sys::MemoryContext>,
    scope: ResourceScope,
}

impl Default for MemoryContext {
    fn default() -> Self {
        Self::new()
    }
}

impl MemoryContext {
    #[inline]
    pub fn new() -> Self {
        Self { context: Cell::new(null_mut()), scope: ResourceScope::current() }
    }

    /// The current context, which belongs to whoever called the entry point.
    ///
    /// # Safety
    /// The current context outlasts the present scope. The result is neither reset nor dropped.
    pub(crate) unsafe fn of_caller() -> ManuallyDrop<Self> {
        let memory = ManuallyDrop::new(Self::new());
        // SAFETY: reads a variable.
        memory.context.set(unsafe { pg_sys::CurrentMemoryContext });
        memory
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
    pub(crate) fn enter<R>(&self, allocate: impl FnOnce() -> R) -> R {
        self.scope.assert_open();
        if self.context.get().is_null() {
            self.create();
        }
        // SAFETY: the context lives as long as `self` and its scope do.
        unsafe { in_context(self.context.get(), allocate) }
    }

    /// The parent is the scope's context. The current one could be another of ours, which may be
    /// reset or dropped first.
    #[inline(never)]
    fn create(&self) {
        // SAFETY: the context of an open scope is live.
        self.context.set(unsafe { child_of(self.scope.memory(), c"cloudsync") });
        self.scope.count_lender(1);
    }
}

impl Drop for MemoryContext {
    #[inline]
    fn drop(&mut self) {
        if !self.context.get().is_null() {
            self.scope.count_lender(-1);
            // SAFETY: every borrow has ended, and the context is not the current one.
            self.scope.release(|| unsafe { pg_sys::MemoryContextDelete(self.context.get()) });
        }
    }
}

/// Moves `value` to the heap, and drops it when `context` is reset or deleted. That may happen
/// during an abort, so its destructor must not call PostgreSQL.
///
/// # Safety
/// `context` is a live context.
pub(crate) unsafe fn tie_to_context<T>(context: pg_sys::MemoryContext, value: T) -> *mut T {
    pgrx::PgMemoryContexts::For(context).leak_and_drop_on_delete(value)
}
