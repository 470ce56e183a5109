//! Rust's allocator inside a backend, where running out of memory must be an ordinary error.
//!
//! An allocator may not unwind, and Rust aborts if it fails. So it keeps some memory in reserve. When
//! a small request fails it gives up a block of the reserve and tries again. The next check for
//! interrupts takes the block back, or raises the error. `cloudsync_host` handles large requests.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use pgrx::PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY;

/// A block is never written, so it takes address space and no physical memory.
const BLOCK: Layout = Layout::new::<[u8; 8 * cloudsync_host::SMALL_ALLOCATION]>();

/// They are given up from the first on. The later ones are for raising the error and unwinding.
static RESERVE: [AtomicPtr<u8>; 3] = [const { AtomicPtr::new(null_mut()) }; 3];

struct WithReserve;

#[global_allocator]
static ALLOCATOR: WithReserve = WithReserve;

#[inline]
fn allocate(size: usize, request: impl Fn() -> *mut u8) -> *mut u8 {
    let memory = request();
    if memory.is_null() && size <= BLOCK.size() { allocate_from_reserve(&request) } else { memory }
}

#[cold]
fn allocate_from_reserve(request: &dyn Fn() -> *mut u8) -> *mut u8 {
    for block in &RESERVE {
        let block = block.swap(null_mut(), Relaxed);
        if block.is_null() {
            continue;
        }
        // SAFETY: `refill` allocated it with this layout, and it has just left the reserve.
        unsafe { System.dealloc(block, BLOCK) };
        let memory = request();
        if !memory.is_null() {
            return memory;
        }
    }
    null_mut()
}

// SAFETY: every call goes to the system's allocator as it came. A request that fails changes nothing,
// so it can be repeated.
unsafe impl GlobalAlloc for WithReserve {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        allocate(layout.size(), || unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        allocate(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        allocate(size, || unsafe { System.realloc(memory, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Raises an error unless the reserve is whole, or can be made so.
#[inline]
pub(crate) fn check_reserve() {
    if RESERVE[0].load(Relaxed).is_null() {
        refill();
    }
}

#[cold]
fn refill() {
    for block in RESERVE.iter().rev().filter(|block| block.load(Relaxed).is_null()) {
        // SAFETY: the layout's size is not zero.
        let memory = unsafe { System.alloc(BLOCK) };
        if memory.is_null() {
            out_of_memory(BLOCK.size());
        }
        block.store(memory, Relaxed);
    }
}

#[cold]
pub fn out_of_memory(bytes: usize) -> ! {
    pgrx::ereport!(
        ERROR,
        ERRCODE_OUT_OF_MEMORY,
        "out of memory",
        format!("Failed on request of size {bytes}.")
    );
}
