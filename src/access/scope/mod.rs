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

use cloudsync_pg::scalar::Kind;
use cloudsync_pg::{AttNum, Attribute};

pub use self::confine::{Confinement, Reason, attempt, confine};
pub use self::hasher::ScopeHasher;
pub use self::search::{is_true, max_cost_for};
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

/// Of the columns that a branch chooses rows by, the best first, the one to file those rows under.
/// Many rows share a flag and hardly any a time, so those come last.
pub fn best_to_file_under<'a>(
    columns: impl Iterator<Item = &'a Attribute>,
) -> Option<(&'a Attribute, ScopeHasher)> {
    let with_hashers =
        columns.filter_map(|it| Some((it, ScopeHasher::new(it.type_id, it.collation)?)));
    with_hashers.min_by_key(|(_, hasher)| match hasher.kind() {
        Kind::Bool => 2,
        Kind::Date | Kind::Timestamp | Kind::TimestampTz => 1,
        _ => 0,
    })
}
