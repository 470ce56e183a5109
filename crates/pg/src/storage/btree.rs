//! Reads the upper pages of a B-tree, which tell how its keys are spread without a scan of them.
//!
//! No lock is held from one page to the next, so a page may have been split, deleted or reused when
//! it is read. The result is then less even, which is all that it promises to be. The layout is
//! that of `access/nbtree.h`, which pgrx does not bind, and has not changed since PostgreSQL 12.

use pgrx::pg_sys;

use crate::catalogs::relation::Relation;

const META_PAGE: u32 = 0;
/// Of a level that has more pages in the range, only the level above is read.
const MAX_PAGES_PER_LEVEL: usize = 64;

// Offsets into a page.
const LINE_POINTERS_END: usize = 12;
const SPECIAL_SPACE: usize = 16;
const CONTENTS: usize = 24;
const ROOT: usize = CONTENTS + 8;
const ROOT_LEVEL: usize = CONTENTS + 12;

// Offsets into its special space, and the flags there of a page that is on its way out.
const NEXT_PAGE: usize = 4;
const LEVEL: usize = 8;
const FLAGS: usize = 12;
const DELETED_OR_HALF_DEAD: u16 = 1 << 2 | 1 << 4;

/// The bits of an upper page's tuple that count its columns. Those that tell no pages apart are cut.
const COLUMN_COUNT: u16 = 0x0fff;

/// A copy of a page. Reading it checks every bound.
struct Page(Vec<u8>);

/// A page of the level below, and the columns of the lowest key that it can have. On level 0 it is an entry.
struct Child {
    page: u32,
    columns: [Option<i64>; 2],
}

impl Page {
    fn read(index: &Relation, number: u32) -> Self {
        let mut copy = vec![0; pg_sys::BLCKSZ as usize];
        // SAFETY: the buffer is pinned and locked while its page is copied. A B-tree never shrinks,
        // so each page that another has named is there.
        unsafe {
            let buffer = pg_sys::ReadBuffer(index.raw(), number);
            pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as _);
            let page = pg_sys::BufferGetPage(buffer).cast::<u8>();
            page.copy_to_nonoverlapping(copy.as_mut_ptr(), copy.len());
            pg_sys::UnlockReleaseBuffer(buffer);
        }
        Self(copy)
    }

    fn bytes<const LEN: usize>(&self, offset: usize) -> Option<[u8; LEN]> {
        self.0.get(offset..)?.first_chunk().copied()
    }

    fn u16(&self, offset: usize) -> Option<u16> {
        self.bytes(offset).map(u16::from_ne_bytes)
    }

    fn u32(&self, offset: usize) -> Option<u32> {
        self.bytes(offset).map(u32::from_ne_bytes)
    }

    /// In the order of their keys. `None` unless it is a live page of that level.
    fn children(&self, level: u32) -> Option<impl Iterator<Item = Child>> {
        let special = usize::from(self.u16(SPECIAL_SPACE)?);
        if special == 0
            || self.u32(special + LEVEL)? != level
            || self.u16(special + FLAGS)? & DELETED_OR_HALF_DEAD != 0
        {
            return None;
        }
        // Each page but the last of its level starts with its upper bound.
        let bounds = usize::from(self.u32(special + NEXT_PAGE)? != 0);
        let pointers = (CONTENTS..usize::from(self.u16(LINE_POINTERS_END)?)).step_by(4);
        Some(pointers.skip(bounds).filter_map(move |pointer| self.child_at(pointer, level)))
    }

    fn is_last_of_its_level(&self) -> bool {
        self.u16(SPECIAL_SPACE).and_then(|special| self.u32(usize::from(special) + NEXT_PAGE))
            == Some(0)
    }

    fn child_at(&self, line_pointer: usize, level: u32) -> Option<Child> {
        // SAFETY: any four bytes are a line pointer.
        let pointer: pg_sys::ItemIdData = unsafe { std::mem::transmute(self.u32(line_pointer)?) };
        let tuple = pointer.lp_off() as usize;
        let page = u32::from(self.u16(tuple)?) << 16 | u32::from(self.u16(tuple + 2)?);
        let count = if level == 0 { 1 } else { usize::from(self.u16(tuple + 4)? & COLUMN_COUNT) };
        let column =
            |n| self.bytes(tuple + 8 + 8 * n).filter(|_| n < count).map(i64::from_ne_bytes);
        Some(Child { page, columns: [column(0), column(1)] })
    }
}

/// The values of an index's last column at which its pages start, in ascending order. The index has
/// one `bigint` column, or two if `first_column` picks a value of the first. None is ever NULL.
pub fn page_boundaries(index: &Relation, first_column: Option<i64>) -> Vec<i64> {
    let meta = Page::read(index, META_PAGE);
    let mut pages = Vec::from_iter(meta.u32(ROOT));
    let mut boundaries = Vec::new();
    // Level 0 holds the entries.
    for level in (1..=meta.u32(ROOT_LEVEL).unwrap_or(0)).rev() {
        if pages.len() > MAX_PAGES_PER_LEVEL {
            break;
        }
        for number in std::mem::take(&mut pages) {
            let page = Page::read(index, number);
            let mut starts_before = None;
            for Child { page, columns: [first, second] } in
                page.children(level).into_iter().flatten()
            {
                let boundary = match first_column {
                    None => first,
                    Some(wanted) if first > Some(wanted) => break,
                    Some(wanted) => second.filter(|_| first == Some(wanted)),
                };
                match boundary {
                    Some(boundary) => {
                        boundaries.push(boundary);
                        pages.push(page);
                    }
                    None => starts_before = Some(page),
                }
            }
            pages.extend(starts_before);
        }
    }
    boundaries.sort_unstable();
    boundaries
}

/// About how many entries are below `key`, in an index with one `bigint` column that is never NULL. It counts
/// all pages but the last as being as full as ascending keys leave them.
pub fn estimate_rank(index: &Relation, key: i64) -> f64 {
    const ENTRIES_PER_PAGE: f64 = 366.0;
    const CHILDREN_PER_PAGE: f64 = 285.0;
    let meta = Page::read(index, META_PAGE);
    let mut number = meta.u32(ROOT).filter(|&root| root != META_PAGE);
    let (mut rank, mut entries_below) = (0.0, 0.0);
    for level in (0..=meta.u32(ROOT_LEVEL).unwrap_or(0)).rev() {
        let Some(page) = number.map(|number| Page::read(index, number)) else { break };
        let children = Vec::from_iter(page.children(level).into_iter().flatten());
        entries_below = match (page.is_last_of_its_level(), level) {
            (true, 0) => 1.0,
            (true, _) => ENTRIES_PER_PAGE * CHILDREN_PER_PAGE.powi(level as i32 - 1),
            (false, _) => entries_below / children.len().max(1) as f64,
        };
        let lower = children.partition_point(|child| child.columns[0] < Some(key));
        let passed = if level == 0 { lower } else { lower.saturating_sub(1) };
        rank += passed as f64 * entries_below;
        number = children.get(passed).map(|child| child.page);
    }
    rank
}
