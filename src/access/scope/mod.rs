//! Scopes: columns by whose values the log buckets its entries, so that a reader can pass over the
//! rows that its policies could never let through. `docs/scopes.md` explains them.
//!
//! - `hasher` gives equal values one hash.
//! - `confine` computes a set of hashes that has that of every row which the current user may see.
//! - `search` is how: it walks the policies' terms.
//! - `advice` says what would confine policies that are not.

pub mod advice;
mod confine;
mod hasher;
mod search;

use cloudsync_pg::{AttNum, Attribute};

pub use self::confine::{Confinement, Reason, confine};
pub use self::hasher::ScopeHasher;
use crate::catalog::{ScopeDefinition, Slot};

/// A scope, joined to its column in one relation.
#[derive(Debug)]
pub struct ScopeColumn {
    pub slot: Slot,
    pub number: AttNum,
    pub hasher: ScopeHasher,
}

impl ScopeColumn {
    /// Returns `None` if the column's type is unsuitable.
    pub fn bind(scope: &ScopeDefinition, attribute: &Attribute) -> Option<Self> {
        let hasher = ScopeHasher::new(attribute.type_id, attribute.collation)?;
        Some(Self {
            slot: scope.slot,
            number: attribute.number,
            hasher: hasher.checked_against(scope),
        })
    }
}
