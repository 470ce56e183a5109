//! Finds a synced table's rows by hint or by key, at a cost that no statistic can change.

use std::rc::Rc;

use cloudsync_crdt::Hint;

use super::Layout;
use crate::error::Result;
use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::runtime::memory::Arena;
use crate::pg::storage::heap::{self, Conflict};
use crate::pg::storage::row::{Row, Tid};
use crate::pg::storage::scan::{Compare, IndexScan, TidFetch};
use crate::pg::storage::snapshot::View;
use crate::pg::values::field::Field;

/// Each open scan pins pages, of which a table with many partitions must not hold too many.
const MAX_OPEN_SCANS: usize = 16;

/// With more tables open than this, only the one in use should keep its pages pinned.
pub const MAX_PINNING_TABLES: usize = 8;

#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub row: Row<'a>,
    pub layout: &'a Layout,
    pub relation: &'a Relation,
}

struct Leaf<'s> {
    by_tid: Option<TidFetch<'s>>,
    by_key: Option<IndexScan<'s>>,
    layout: Rc<Layout>,
    relation: Relation,
}

pub struct RowFinder<'s> {
    /// In the order of their oids.
    leaves: Vec<Leaf<'s>>,
    view: View<'s>,
    /// Where the last row was found by key, and so where the next most likely is.
    likely_leaf: usize,
    open_scans: usize,
    scratch: Vec<u8>,
}

impl<'s> RowFinder<'s> {
    pub fn new(root: &Relation, lock: Lock, view: View<'s>) -> Result<Self> {
        let leaf = |relation| {
            Ok(Leaf { by_tid: None, by_key: None, layout: Layout::of_synced(&relation)?, relation })
        };
        let mut leaves = root.leaves(lock).into_iter().map(leaf).collect::<Result<Vec<_>>>()?;
        leaves.sort_by_key(|leaf| leaf.layout.partition());
        Ok(Self { leaves, view, likely_leaf: 0, open_scans: 0, scratch: Vec::new() })
    }

    pub fn release_pins(&mut self) {
        if std::mem::take(&mut self.open_scans) > 0 {
            self.leaves.iter_mut().for_each(|leaf| (leaf.by_tid, leaf.by_key) = (None, None));
        }
    }

    /// The row with these key values, under the key's own idea of equality.
    pub fn by_key(&mut self, parts: &[Field]) -> Option<Located<'_>> {
        // Trying each partition's index spares evaluating partition bounds, which can raise errors.
        self.likely_leaf =
            (self.likely_leaf..self.leaves.len()).chain(0..self.likely_leaf).find(|&index| {
                if self.open_scans > MAX_OPEN_SCANS {
                    self.release_pins();
                }
                let Leaf { by_key, layout, relation, .. } = &mut self.leaves[index];
                let scan = by_key.get_or_insert_with(|| {
                    self.open_scans += 1;
                    let equal: Vec<_> =
                        (0..layout.key.len()).map(|column| (column, Compare::Equal)).collect();
                    IndexScan::new(relation, layout.key_index, self.view, &equal)
                });
                scan.seek(parts).next_row().is_some()
            })?;
        let Leaf { by_tid, by_key, layout, relation } = &mut self.leaves[self.likely_leaf];
        let row = by_key.as_ref()?.current_row()?;
        by_tid.iter_mut().for_each(|fetch| fetch.extend_to(row));
        Some(Located { row, layout, relation })
    }

    /// The same, locked against other writers. `Err` if one of them has changed the row since it
    /// was found, which calls for another look.
    pub fn lock_by_key(&mut self, parts: &[Field]) -> Result<Option<Located<'_>>, Conflict> {
        self.by_key(parts)
            .map(|found| heap::lock_row(found.relation, found.row.found()).map(|()| found))
            .transpose()
    }

    /// The index of the leaf whose scan by tuple id now holds the row.
    #[inline]
    fn try_hint(&mut self, hint: Hint, log_key: &[u8], arena: &Arena) -> Result<Option<usize>> {
        let Ok(index) =
            self.leaves.binary_search_by_key(&hint.partition, |leaf| leaf.layout.partition())
        else {
            return Ok(None);
        };
        if self.open_scans > MAX_OPEN_SCANS {
            self.release_pins();
        }
        let Leaf { by_tid, layout, relation, .. } = &mut self.leaves[index];
        let fetch = by_tid.get_or_insert_with(|| {
            self.open_scans += 1;
            TidFetch::new(relation, self.view)
        });
        Ok(match fetch.fetch(Tid { block: hint.block, offset: hint.offset }) {
            Some(row) => {
                layout.is_filed_under(row, log_key, arena, &mut self.scratch)?.then_some(index)
            }
            None => None,
        })
    }

    /// The row whose history is filed under `log_key`. `key_parts` is asked only if the hint fails.
    #[inline]
    pub fn by_log_key<'a>(
        &mut self,
        log_key: &[u8],
        hint: Option<Hint>,
        arena: &'a Arena,
        key_parts: impl FnOnce() -> Result<Option<Vec<Field<'a>>>>,
    ) -> Result<Option<Located<'_>>> {
        if let Some(hint) = hint
            && let Some(index) = self.try_hint(hint, log_key, arena)?
        {
            let Leaf { by_tid, layout, relation, .. } = &self.leaves[index];
            return Ok(by_tid.as_ref().and_then(TidFetch::current_row).map(|row| Located {
                row,
                layout,
                relation,
            }));
        }
        let Some(found) = key_parts()?.and_then(|parts| self.by_key(&parts)) else {
            return Ok(None);
        };
        // An equal key that is stored in another form, as citext allows, has a history of its own.
        Ok(found
            .layout
            .is_filed_under(found.row, log_key, arena, &mut Vec::new())?
            .then_some(found))
    }
}
