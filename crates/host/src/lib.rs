//! What code that does not link PostgreSQL needs from the process that it runs in: to hear of a
//! cancel, and to fail in an orderly way when memory runs out.
//!
//! Rust aborts the process when an allocation fails, and PostgreSQL then restarts the whole server.
//! The extension's allocator keeps a reserve that covers small allocations until the next
//! [`check_for_interrupts`]. Every allocation that a client can make large goes through this crate.
//! Both hooks report by unwinding. Without them, as in tests, a failure is a panic.

use std::sync::OnceLock;

/// The largest allocation that may be left to the allocator's reserve.
pub const SMALL_ALLOCATION: usize = 256 << 10;

pub struct Hooks {
    pub check_for_interrupts: fn(),
    /// Takes the size of the request.
    pub out_of_memory: fn(usize) -> !,
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();

/// The first hooks that are installed stay.
pub fn install(hooks: Hooks) {
    HOOKS.get_or_init(|| hooks);
}

/// Belongs in every loop whose length a client decides.
#[inline]
pub fn check_for_interrupts() {
    if let Some(hooks) = HOOKS.get() {
        (hooks.check_for_interrupts)();
    }
}

#[cold]
pub fn out_of_memory(bytes: usize) -> ! {
    match HOOKS.get() {
        Some(hooks) => (hooks.out_of_memory)(bytes),
        None => panic!("could not allocate {bytes} bytes"),
    }
}

/// Makes room for `more` items.
#[inline]
pub fn reserve<T>(items: &mut Vec<T>, more: usize) {
    if items.try_reserve(more).is_err() {
        out_of_memory(items.len().saturating_add(more).saturating_mul(size_of::<T>()));
    }
}

#[inline]
pub fn with_capacity<T>(capacity: usize) -> Vec<T> {
    let mut items = Vec::new();
    reserve(&mut items, capacity);
    items
}

#[inline]
pub fn push<T>(items: &mut Vec<T>, item: T) {
    reserve(items, 1);
    items.push(item);
}

#[inline]
pub fn append(buffer: &mut Vec<u8>, bytes: &[u8]) {
    reserve(buffer, bytes.len());
    buffer.extend_from_slice(bytes);
}

#[inline]
pub fn copy(bytes: &[u8]) -> Vec<u8> {
    let mut copy = Vec::new();
    append(&mut copy, bytes);
    copy
}

/// Like `Iterator::collect`, and it answers a cancel.
pub fn collect<T>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut all = with_capacity(items.size_hint().0);
    for item in items {
        check_for_interrupts();
        push(&mut all, item);
    }
    all
}

/// Checks that this much can be allocated, ahead of library code that has no way to fail.
#[inline]
pub fn ensure_room(bytes: usize) {
    if bytes > SMALL_ALLOCATION {
        // An allocation that is never used would be optimised away.
        std::hint::black_box(with_capacity::<u8>(bytes));
    }
}
