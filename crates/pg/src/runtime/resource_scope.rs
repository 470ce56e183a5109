//! Keeps a wrapper from being used after PostgreSQL has taken back what it wraps.
//!
//! PostgreSQL frees memory, and releases pins, locks and references, when a call, a statement or a
//! subtransaction ends. The borrow checker cannot see that. So each call from PostgreSQL and each
//! subtransaction runs as a scope, and a wrapper remembers the scope in which it was made. Using
//! the wrapper compares that scope's number with the present one, and panics if it has ended.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use pgrx::pg_sys;

// Only the backend's one thread uses these. They are not thread-local, because in a shared library
// that would cost a function call for each row.

/// How many scopes this backend has opened. They are numbered from 1.
static OPENED_SO_FAR: AtomicU64 = AtomicU64::new(0);
/// The number of the innermost open scope, or zero if there is none.
static INNERMOST: AtomicU64 = AtomicU64::new(0);
/// The frame of that scope, or null.
static INNERMOST_FRAME: AtomicPtr<Frame> = AtomicPtr::new(null_mut());

/// Set while [`abandon`] runs.
static IS_ABANDONING: AtomicBool = AtomicBool::new(false);

const OUTLIVED: &str = "a resource has outlived its call or subtransaction";

/// An open scope. It lies on the stack of [`run`].
struct Frame {
    number: u64,
    /// The context that was current when the scope was opened, which outlasts it.
    memory: pg_sys::MemoryContext,
    /// How many slots and memory contexts have been made in it and not dropped.
    lenders: Cell<isize>,
    outer_number: u64,
    outer: *mut Frame,
}

impl Drop for Frame {
    #[inline]
    fn drop(&mut self) {
        INNERMOST.store(self.outer_number, Relaxed);
        INNERMOST_FRAME.store(self.outer, Relaxed);
    }
}

/// Runs `work` in a new scope. The wrappers that it makes cannot be used once it has returned.
#[inline]
pub fn run<R>(work: impl FnOnce() -> R) -> R {
    run_as(next_number(), work)
}

/// Panics if a slot or a memory context of the present scope has not been dropped. A row or a datum
/// that borrows from one would outlast its memory, since those do not check their scope.
pub(crate) fn assert_nothing_is_lent() {
    let lenders = ResourceScope::current().with_frame(|frame| frame.lenders.get());
    assert!(lenders == Some(0), "{OUTLIVED}");
}

#[inline]
fn next_number() -> u64 {
    let number = OPENED_SO_FAR.load(Relaxed) + 1;
    OPENED_SO_FAR.store(number, Relaxed);
    number
}

#[inline]
fn run_as<R>(number: u64, work: impl FnOnce() -> R) -> R {
    let frame = Frame {
        number,
        // SAFETY: reads a variable.
        memory: unsafe { pg_sys::CurrentMemoryContext },
        lenders: Cell::new(0),
        outer_number: INNERMOST.load(Relaxed),
        outer: INNERMOST_FRAME.load(Relaxed),
    };
    INNERMOST.store(number, Relaxed);
    INNERMOST_FRAME.store((&raw const frame).cast_mut(), Relaxed);
    work()
}

/// A scope that is entered again and again. A node of a running plan keeps its resources from one
/// call to the next, since the executor makes all those calls under one resource owner.
pub(crate) struct Resumable {
    number: u64,
    memory: pg_sys::MemoryContext,
}

impl Resumable {
    pub fn new(memory: pg_sys::MemoryContext) -> Self {
        Self { number: next_number(), memory }
    }

    /// # Safety
    /// Its memory context has not been reset, and the current resource owner is the same each time.
    pub unsafe fn enter<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: the caller's promise.
        unsafe { crate::in_context(self.memory, || run_as(self.number, work)) }
    }
}

/// Drops wrappers whose resources an abort has taken back, or is about to.
pub(crate) fn abandon<T>(wrappers: T) {
    IS_ABANDONING.store(true, Relaxed);
    drop(wrappers);
    IS_ABANDONING.store(false, Relaxed);
}

/// The scope in which something was made.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ResourceScope(u64);

impl ResourceScope {
    #[inline]
    pub fn current() -> Self {
        let number = INNERMOST.load(Relaxed);
        assert!(number != 0, "PostgreSQL's resources are taken only inside a scope");
        Self(number)
    }

    #[inline]
    fn is_innermost(self) -> bool {
        self.0 == INNERMOST.load(Relaxed)
    }

    /// Panics if the scope has ended.
    #[inline]
    pub fn assert_open(self) {
        if !self.is_innermost() {
            self.memory();
        }
    }

    /// Also panics inside a subtransaction or a call that began in this scope. It is for what takes
    /// or releases a pin, which PostgreSQL would put down to that inner scope's resource owner.
    #[inline]
    pub fn assert_innermost(self) {
        if !self.is_innermost() {
            self.refuse();
        }
    }

    #[cold]
    fn refuse(self) -> ! {
        self.assert_open();
        panic!("a resource is used in a subtransaction or call that does not own it");
    }

    /// A memory context that outlasts the scope. It panics if the scope has ended.
    #[inline(never)]
    pub fn memory(self) -> pg_sys::MemoryContext {
        self.with_frame(|frame| frame.memory).expect(OUTLIVED)
    }

    /// Counts a slot or a memory context that is made (1) or dropped (-1).
    #[inline]
    pub fn count_lender(self, change: isize) {
        self.with_frame(|frame| frame.lenders.set(frame.lenders.get() + change));
    }

    /// `None` if the scope has ended.
    #[inline]
    fn with_frame<R>(self, read: impl FnOnce(&Frame) -> R) -> Option<R> {
        let mut next = INNERMOST_FRAME.load(Relaxed);
        // SAFETY: a frame takes itself off the list before it leaves the stack.
        while let Some(frame) = unsafe { next.as_ref() } {
            if frame.number == self.0 {
                return Some(read(frame));
            }
            next = frame.outer;
        }
        None
    }

    /// Runs a destructor's call into PostgreSQL, unless an error is on its way to do the cleaning
    /// up. A resource must be given back in the scope that took it.
    #[inline]
    pub fn release(self, cleanup: impl FnOnce()) {
        if !std::thread::panicking() && !IS_ABANDONING.load(Relaxed) {
            self.assert_innermost();
            cleanup();
        }
    }
}
