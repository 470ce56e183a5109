//! How a table's scopes bear on a row's history.

use cloudsync_crdt::{Filing, History, Shelf, Whereabouts};
use cloudsync_pg::{MemoryContext, Row};

use super::Layout;

impl Layout {
    #[inline]
    pub fn whereabouts(&self, row: Row) -> Whereabouts {
        let mut filing = Filing::default();
        for (shelf, scope) in filing.iter_mut().zip(&self.scopes) {
            let hash = scope.hasher.hash(row.get(scope.number), &MemoryContext::new());
            *shelf = Some(Shelf::new(self.table.id, hash));
        }
        Whereabouts { hint: self.hint(row), filing }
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
