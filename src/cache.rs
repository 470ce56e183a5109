//! What a backend remembers between calls, and forgets when PostgreSQL says that it has changed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::catalog::Catalog;
use crate::error::Result;
use crate::pg::Oid;
use crate::pg::invalidation::{self, Changed};
use crate::store::{Indexes, Private};
use crate::table::Layout;

#[derive(Default)]
pub struct Cache {
    pub private_tables: [Option<Oid>; Private::COUNT],
    pub private_indexes: [Option<Rc<Indexes>>; Private::COUNT],
    pub catalog: Option<Rc<Catalog>>,
    /// By relation. `None` for one that is not synced.
    pub layouts: BTreeMap<u32, Option<Rc<Layout>>>,
    /// Counts the times that anything was forgotten, or might have been.
    epoch: u64,
}

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

impl Cache {
    #[inline]
    fn refresh(&mut self) {
        match invalidation::take() {
            Changed::Nothing => {}
            Changed::All => self.clear(),
            Changed::These(relations) => relations.into_iter().for_each(|id| self.forget(id)),
        }
    }

    fn clear(&mut self) {
        *self = Self { epoch: self.epoch + 1, ..Self::default() };
    }

    fn forget(&mut self, relation: Oid) {
        self.epoch += 1;
        match self.private_tables.iter().position(|&id| id == Some(relation)) {
            // Every change to the catalog is announced on this table.
            Some(index) if index == Private::Tables as usize => self.clear(),
            Some(index) => (self.private_tables[index], self.private_indexes[index]) = (None, None),
            None => self.layouts.retain(|&id, layout| {
                id != relation.to_u32()
                    && layout.as_ref().is_some_and(|l| l.table.relation != Some(relation))
            }),
        }
    }
}

/// Returns what `read` finds, or else builds it and has `write` remember it.
#[inline]
pub fn get_or_build<T: Clone>(
    read: impl FnOnce(&Cache) -> Option<T>,
    build: impl FnOnce() -> Result<T>,
    write: impl FnOnce(&mut Cache, T),
) -> Result<T> {
    let (cached, epoch) = CACHE.with_borrow_mut(|cache| {
        cache.refresh();
        (read(cache), cache.epoch)
    });
    if let Some(cached) = cached {
        return Ok(cached);
    }
    let built = build()?;
    CACHE.with_borrow_mut(|cache| {
        // A notice that was used up while it was being built may have been about it.
        if cache.epoch == epoch {
            write(cache, built.clone());
        }
    });
    Ok(built)
}

pub fn clear() {
    CACHE.with_borrow_mut(Cache::clear);
}
