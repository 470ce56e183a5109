//! How a table's scopes bear on a row's history.

use cloudsync_crdt::{Bucket, History, RowBuckets, RowLocation};
use cloudsync_pg::{MemoryContext, Row};

use super::Layout;

impl Layout {
    #[inline]
    pub fn location(&self, row: Row) -> RowLocation {
        let mut row_buckets = RowBuckets::default();
        for (bucket, scope) in row_buckets.iter_mut().zip(&self.scopes) {
            let hash = scope.hasher.hash(row.get(scope.number), &MemoryContext::new());
            *bucket = Some(Bucket::new(self.table.id, hash));
        }
        RowLocation { hint: self.hint(row), row_buckets }
    }

    /// Sends the row whole if a scope column has been written, since it may have new readers then.
    #[inline]
    pub fn resend_if_scope_is_written(&self, history: &mut History) {
        if !self.scopes.is_empty() {
            let columns: Vec<_> = self.table.scopes.iter().map(|scope| scope.column).collect();
            history.resend_if_any_is_unsaved(&columns);
        }
    }
}
