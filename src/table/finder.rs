//! Finds a synced table's rows by hint or by key.
//!
//! It fetches by tuple id or scans the primary key's index directly. No planner is involved, so
//! stale statistics can never turn a lookup into a scan of the table.

use std::rc::Rc;

use cloudsync_crdt::Hint;
use cloudsync_error::Result;
use cloudsync_pg::partitions::Router;
use cloudsync_pg::{
    Compare, Conflict, IndexScan, Lock, MemoryContext, Relation, Row, ScanSnapshot, Tid, TidFetch,
    TypedDatum, heap,
};

use super::Layout;

/// Each open scan pins pages, of which a table with many partitions must not hold too many.
const MAX_OPEN_SCANS: usize = 16;

/// With more tables open than this, only the one in use should keep its pages pinned.
pub const MAX_PINNING_TABLES: usize = 8;

/// A row, with the table or partition that holds it.
#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub row: Row<'a>,
    pub layout: &'a Layout,
    pub relation: &'a Relation,
}

/// A relation that holds rows. Its scans are opened when they are first needed.
struct Leaf<'s> {
    by_tid: Option<TidFetch<'s>>,
    by_key: Option<IndexScan<'s>>,
    layout: Rc<Layout>,
    relation: Relation,
}

pub struct RowFinder<'s> {
    /// In the order of their oids.
    leaves: Vec<Leaf<'s>>,
    view: ScanSnapshot<'s>,
    /// `None` unless the table is partitioned and its key is valid. An invalid one may lack a column
    /// by which a lower level is partitioned.
    router: Option<Router>,
    open_scans: usize,
    scratch: Vec<u8>,
}

impl<'s> RowFinder<'s> {
    /// Finds rows as they are now, with this transaction's own writes.
    pub fn of_latest(root: &Relation, lock: Lock) -> Result<Self> {
        Self::new(root, lock, ScanSnapshot::Latest)
    }

    pub fn new(root: &Relation, lock: Lock, view: ScanSnapshot<'s>) -> Result<Self> {
        let mut leaves = Vec::new();
        for relation in root.leaves(lock) {
            let layout = Layout::of_synced(&relation)?;
            leaves.push(Leaf { by_tid: None, by_key: None, layout, relation });
        }
        leaves.sort_by_key(|leaf| leaf.layout.partition());
        let can_route = root.is_partitioned() && root.primary_key().is_some_and(|key| key.is_valid);
        let key = leaves.first().filter(|_| can_route).map(|leaf| &leaf.layout.key);
        let router =
            key.map(|key| Router::new(root, key.iter().map(|it| it.name.clone()).collect()));
        Ok(Self { leaves, view, router, open_scans: 0, scratch: Vec::new() })
    }

    /// Closes every scan, which lets go of the pages that they have pinned.
    pub fn release_pins(&mut self) {
        if self.open_scans == 0 {
            return;
        }
        self.open_scans = 0;
        for leaf in &mut self.leaves {
            leaf.by_tid = None;
            leaf.by_key = None;
        }
    }

    #[inline]
    fn index_of(&self, partition: u32) -> Option<usize> {
        self.leaves.binary_search_by_key(&partition, |leaf| leaf.layout.partition()).ok()
    }

    /// Looks the key up in one leaf, whose index scan then holds the row if there is one.
    #[inline]
    fn seek_in_leaf(&mut self, index: usize, parts: &[TypedDatum]) -> bool {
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
    }

    /// The row with these key values, under the key's own idea of equality.
    pub fn by_key(&mut self, parts: &[TypedDatum]) -> Option<Located<'_>> {
        let mut candidates = 0..self.leaves.len();
        if let Some(router) = &mut self.router {
            let partition = router.leaf_for(parts)?;
            let index = self.index_of(partition.to_u32())?;
            candidates = index..index + 1;
        }
        let index = candidates.find(|&index| self.seek_in_leaf(index, parts))?;
        let Leaf { by_tid, by_key, layout, relation } = &mut self.leaves[index];
        let row = by_key.as_ref()?.current_row()?;
        if let Some(fetch) = by_tid {
            fetch.extend_to(row);
        }
        Some(Located { row, layout, relation })
    }

    /// Finds a row by key and locks it against other writers. Returns `Err` if one of them changed
    /// the row before the lock was granted, and the caller should then look again.
    pub fn lock_by_key(&mut self, parts: &[TypedDatum]) -> Result<Option<Located<'_>>, Conflict> {
        let Some(found) = self.by_key(parts) else { return Ok(None) };
        heap::lock_row(found.relation, found.row.found())?;
        Ok(Some(found))
    }

    /// Fetches the tuple that the hint points to. If it is the right row, returns the index of the
    /// leaf whose `by_tid` now holds it.
    #[inline]
    fn try_hint(
        &mut self,
        hint: Hint,
        log_key: &[u8],
        memory: &MemoryContext,
    ) -> Result<Option<usize>> {
        let Some(index) = self.index_of(hint.partition) else { return Ok(None) };
        if self.open_scans > MAX_OPEN_SCANS {
            self.release_pins();
        }
        let Leaf { by_tid, layout, relation, .. } = &mut self.leaves[index];
        let fetch = by_tid.get_or_insert_with(|| {
            self.open_scans += 1;
            TidFetch::new(relation, self.view)
        });
        let Some(row) = fetch.fetch(Tid { block: hint.block, offset: hint.offset }) else {
            return Ok(None);
        };
        let is_right_row = layout.has_log_key(row, log_key, memory, &mut self.scratch)?;
        Ok(is_right_row.then_some(index))
    }

    /// The row that has this log key. `key_parts` is asked only if the hint fails.
    #[inline]
    pub fn by_log_key<'a>(
        &mut self,
        log_key: &[u8],
        hint: Option<Hint>,
        memory: &'a MemoryContext,
        key_parts: impl FnOnce() -> Result<Option<Vec<TypedDatum<'a>>>>,
    ) -> Result<Option<Located<'_>>> {
        if let Some(hint) = hint
            && let Some(index) = self.try_hint(hint, log_key, memory)?
        {
            let Leaf { by_tid, layout, relation, .. } = &self.leaves[index];
            let row = by_tid.as_ref().and_then(TidFetch::current_row);
            return Ok(row.map(|row| Located { row, layout, relation }));
        }
        let Some(parts) = key_parts()? else { return Ok(None) };
        let Some(found) = self.by_key(&parts) else { return Ok(None) };
        // Under a type such as citext, the index also finds a key that is equal but differs in its
        // bytes. That row has a history of its own.
        let is_right_row = found.layout.has_log_key(found.row, log_key, memory, &mut Vec::new())?;
        Ok(is_right_row.then_some(found))
    }
}
