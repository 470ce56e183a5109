//! Picks rows from all over a table, at a cost that does not grow with it.

use cloudsync_crdt::LogKey;

use crate::error::Result;
use crate::pg::memory::Arena;
use crate::pg::relation::{Lock, Relation};
use crate::pg::row::Tid;
use crate::pg::scan::TidFetch;
use crate::pg::snapshot::{Snapshot, View};
use crate::table::Layout;

const MAX_PAGES: u64 = 256;
const MAX_ROWS: usize = 2000;

/// 2^64 divided by the golden ratio. Its multiples are evenly spread, and fall in with no period.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// The keys of hidden rows too. Any number of the first ones are spread over the whole table.
pub fn keys(root: &Relation, snapshot: &Snapshot) -> Result<Vec<LogKey>> {
    let leaves = root.leaves(Lock::Read);
    let sizes: Vec<_> = leaves.iter().map(|leaf| u64::from(leaf.pages())).collect();
    let all_pages: u64 = sizes.iter().sum();
    let count = all_pages.min(MAX_PAGES);
    // Numbered through all the leaves, each from the middle of an equal stretch.
    let mut pages = (0..count).map(|n| (2 * n + 1) * all_pages / (2 * count)).peekable();

    let (mut keys, mut first_page, mut arena) = (Vec::new(), 0, Arena::new());
    for (leaf, size) in leaves.iter().zip(sizes) {
        let (layout, mut rows) =
            (Layout::of_synced(leaf)?, TidFetch::new(leaf, View::Of(snapshot)));
        while let Some(page) = pages.next_if(|&page| page < first_page + size) {
            crate::pg::check_for_interrupts();
            for tid in Tid::all_on_page((page - first_page) as u32) {
                arena.reset();
                // A row that was updated within its page is also found at its earlier places.
                let row = rows.fetch(tid).filter(|row| row.tid() == tid);
                keys.extend(row.map(|row| layout.key_of(row, &arena).log_key));
            }
        }
        first_page += size;
    }
    let mut numbered: Vec<_> = (0u64..).zip(keys).collect();
    numbered.sort_by_key(|(n, _)| n.wrapping_mul(GOLDEN));
    Ok(numbered.into_iter().take(MAX_ROWS).map(|(_, key)| key).collect())
}
