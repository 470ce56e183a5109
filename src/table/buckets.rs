//! How a table's scopes bear on a row's history.

use cloudsync_crdt::{Bucket, ColumnId, History, RowBuckets, RowLocation};
use cloudsync_pg::{AttNum, MemoryContext, Row, TypedDatum};

use super::Layout;
use crate::access::scope::{ScopeColumn, ScopeHasher};
use crate::catalog::Slot;

impl Layout {
    #[inline]
    pub fn location(&self, row: Row) -> RowLocation {
        let mut buckets = RowBuckets::default();
        for (bucket, scope) in buckets.iter_mut().zip(&self.scopes) {
            let hash = scope.hasher.hash(row.get(scope.number), &MemoryContext::new());
            *bucket = Some(Bucket::new(self.table.id, hash));
        }
        RowLocation { hint: self.hint(row), buckets }
    }

    /// Sends the row whole if a scope column has been written, since it may have new readers then.
    #[inline]
    pub fn resend_if_scope_is_written(&self, history: &mut History) {
        if !self.scopes.is_empty() {
            let columns: Vec<_> = self.table.scopes.iter().map(|scope| scope.column).collect();
            history.resend_if_any_is_unsaved(&columns);
        }
    }

    /// The buckets of an image with these values. `None` if it lacks a column that policies read,
    /// so that nobody can tell whom it is for.
    pub fn buckets_of_image<'a>(
        &self,
        value_of: impl Fn(AttNum) -> Option<TypedDatum<'a>>,
    ) -> Option<RowBuckets> {
        if self.policy_columns.iter().any(|&number| value_of(number).is_none()) {
            return None;
        }
        let mut buckets = RowBuckets::default();
        for (bucket, scope) in buckets.iter_mut().zip(&self.scopes) {
            let hash =
                value_of(scope.number).map(|value| scope.hasher.hash(value, &MemoryContext::new()));
            *bucket = Some(Bucket::new(self.table.id, hash.unwrap_or(ScopeHasher::UNKNOWN)));
        }
        Some(buckets)
    }

    /// The image of a tracked table's row, and its buckets.
    pub fn image_of(&self, row: Row, memory: &MemoryContext) -> (Vec<u8>, Option<RowBuckets>) {
        let value_of =
            |number| self.image.numbers().any(|it| it == number).then(|| row.get(number));
        (self.image.pack(row, memory), self.buckets_of_image(value_of))
    }

    /// The buckets that have every entry whose row has a value with that hash in the column, each with its
    /// scope's place. `None` if the log is not filed by that column.
    pub fn buckets_under(&self, column: ColumnId, hash: u64) -> Option<Vec<(usize, Bucket)>> {
        let place = self.table.scopes.iter().position(|scope| scope.column == column)?;
        let hasher = &self.filed_scopes().get(place)?.hasher;
        let hashes = [Some(hash), hasher.fingerprint().map(|_| ScopeHasher::UNKNOWN)];
        let buckets =
            hashes.into_iter().flatten().map(|it| (place, Bucket::new(self.table.id, it)));
        (!hasher.is_outdated()).then(|| buckets.collect())
    }

    /// The buckets of the hashes in these slots, each with its scope's place.
    pub fn buckets_of_values(&self, values: Vec<(Slot, u64)>) -> Vec<(usize, Bucket)> {
        let bucket = |(slot, hash)| {
            let place = self.scopes.iter().position(|scope| scope.slot == slot);
            (place.expect("the values are of these scopes"), Bucket::new(self.table.id, hash))
        };
        values.into_iter().map(bucket).collect()
    }

    /// The scopes that readers can go by.
    pub fn filed_scopes(&self) -> &[ScopeColumn] {
        if self.table.is_unfiled { &[] } else { &self.scopes }
    }

    /// The buckets of a tombstone that is for nobody.
    pub fn buckets_for_nobody(&self) -> RowBuckets {
        let mut buckets = RowBuckets::default();
        for bucket in &mut buckets[..self.scopes.len()] {
            *bucket = Some(Bucket::new(self.table.id, ScopeHasher::NOBODY));
        }
        buckets
    }
}
