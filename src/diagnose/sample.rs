//! Picks rows from all over a table, at a cost that does not grow with it.

use cloudsync_crdt::LogKey;
use cloudsync_error::Result;
use cloudsync_pg::{Lock, MemoryContext, Relation, ScanSnapshot, Snapshot, Tid, TidFetch};

use crate::table::Layout;

const MAX_PAGES: u64 = 256;
const MAX_ROWS: usize = 2000;

/// 2^64 divided by the golden ratio. Its multiples are evenly spread over `u64`, and do not fall in
/// step with any period that a table's rows may have.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// Returns the keys of a sample of rows, whether or not the policies hide them. A caller that runs
/// out of time may stop anywhere: the keys before that point are still spread over the whole table.
pub fn keys(root: &Relation, snapshot: &Snapshot) -> Result<Vec<LogKey>> {
    let leaves = root.leaves(Lock::AccessShare);
    let sizes: Vec<u64> = leaves.iter().map(|leaf| u64::from(leaf.pages())).collect();
    // Pages are numbered through all the leaves, as if those were one table.
    let mut pages = spread_pages(sizes.iter().sum()).peekable();

    let mut keys = Vec::new();
    let mut first_page = 0;
    let mut memory = MemoryContext::new();
    for (leaf, size) in leaves.iter().zip(sizes) {
        let layout = Layout::of_synced(leaf)?;
        let mut rows = TidFetch::new(leaf, ScanSnapshot::Of(snapshot));
        while let Some(page) = pages.next_if(|&page| page < first_page + size) {
            cloudsync_pg::check_for_interrupts();
            for tid in Tid::all_on_page((page - first_page) as u32) {
                memory.reset();
                let Some(row) = rows.fetch(tid) else { continue };
                // A row that was updated within its page is also found at its earlier places, and
                // must count only once.
                if row.tid() == tid {
                    keys.push(layout.key_of(row, &memory).log_key);
                }
            }
        }
        first_page += size;
    }
    Ok(shuffled_sample(keys))
}

/// Cuts the pages into equal runs, and returns the one in the middle of each.
fn spread_pages(all_pages: u64) -> impl Iterator<Item = u64> {
    let segments = all_pages.min(MAX_PAGES);
    (0..segments).map(move |segment| (2 * segment + 1) * all_pages / (2 * segments))
}

/// The shuffle is the same every time, so that two reports on the same rows can be compared.
fn shuffled_sample(keys: Vec<LogKey>) -> Vec<LogKey> {
    let mut numbered: Vec<(u64, LogKey)> = (0..).zip(keys).collect();
    numbered.sort_by_key(|(number, _)| number.wrapping_mul(GOLDEN));
    numbered.truncate(MAX_ROWS);
    numbered.into_iter().map(|(_, key)| key).collect()
}
