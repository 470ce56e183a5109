//! What a backend remembers between calls, and forgets when PostgreSQL says that it has changed.
//!
//! Each module that remembers something keeps a [`Cache`] of its own.

use std::cell::RefCell;

use cloudsync_error::Result;
use cloudsync_pg::Oid;
use cloudsync_pg::invalidation::{self, InvalMessage, Listener};

pub trait Contents: Default {
    /// Drops whatever depends on a relation that has changed.
    fn forget(&mut self, relation: Oid);
}

#[derive(Default)]
pub struct Cache<C> {
    state: RefCell<(C, Listener)>,
}

impl<C: Contents> Cache<C> {
    /// Returns what `read` finds, or else builds it and has `remember` keep it.
    #[inline]
    pub fn get_or_build<T: Clone>(
        &self,
        read: impl FnOnce(&C) -> Option<T>,
        build: impl FnOnce() -> Result<T>,
        remember: impl FnOnce(&mut C, T),
    ) -> Result<T> {
        let listener_before = {
            let (contents, listener) = &mut *self.state.borrow_mut();
            while let Some(message) = listener.next_message() {
                match message {
                    InvalMessage::Relation(relation) => contents.forget(relation),
                    InvalMessage::Everything => *contents = C::default(),
                }
            }
            if let Some(cached) = read(contents) {
                return Ok(cached);
            }
            *listener
        };
        let built = build()?;
        let (contents, listener) = &mut *self.state.borrow_mut();
        // If building it has used this cache too, a message about it may have been used up already.
        if *listener == listener_before {
            remember(contents, built.clone());
        }
        Ok(built)
    }
}

/// Empties every cache of this backend.
pub fn clear_all() {
    invalidation::notify_self(InvalMessage::Everything);
}
