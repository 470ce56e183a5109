//! Opens the extension's own tables, which `sql/storage.sql` creates.

use std::cell::Cell;
use std::rc::Rc;

use crate::cache::{self, Cache};
use crate::error::{Error, Result};
use crate::pg::Oid;
use crate::pg::catalogs::index::Index;
use crate::pg::catalogs::lookup;
use crate::pg::catalogs::relation::{AttNum, Lock, Relation};
use crate::pg::runtime::ddl::is_locked_for_ddl;
use crate::pg::storage::heap::Writer;
use crate::pg::storage::scan::{Compare, IndexScan};
use crate::pg::storage::snapshot::View;
use crate::pg::storage::xact;

const SCHEMA: &str = "cloudsync_private";

const NAMES: [&str; Private::COUNT] =
    ["site", "settings", "tables", "schemas", "versions", "log", "fragments"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Private {
    Site,
    Settings,
    Tables,
    Schemas,
    Versions,
    Log,
    Fragments,
}

/// A private table's indexes. There is an extra one to write during `REINDEX CONCURRENTLY`.
pub struct Indexes {
    /// With the one that finds duplicates first.
    to_write: Vec<Oid>,
    /// By first column.
    to_read: Vec<(AttNum, Oid)>,
    /// Where they were last locked for writing, which spares each row of a statement locking them.
    locked_in: Cell<(u64, u32)>,
}

#[derive(Default)]
struct Known {
    tables: [Option<Oid>; Private::COUNT],
    indexes: [Option<Rc<Indexes>>; Private::COUNT],
}

impl cache::Contents for Known {
    fn forget(&mut self, relation: Oid) {
        if let Some(at) = self.tables.iter().position(|&id| id == Some(relation)) {
            self.tables[at] = None;
            self.indexes[at] = None;
        }
    }
}

thread_local! {
    static KNOWN: Cache<Known> = Cache::default();
}

impl Private {
    pub const COUNT: usize = Self::Fragments as usize + 1;

    fn name(self) -> &'static str {
        NAMES[self as usize]
    }

    pub fn any_is_locked_for_ddl() -> bool {
        let Some(schema) = lookup::schema_id(SCHEMA) else { return false };
        NAMES
            .iter()
            .filter_map(|name| lookup::relation_id(Some(schema), name))
            .any(is_locked_for_ddl)
    }

    fn damaged(self, how: &str) -> Error {
        Error::corrupt(format!("table {SCHEMA}.{} {how}", self.name()))
    }

    fn find(self) -> Result<Oid> {
        let id = lookup::schema_id(SCHEMA)
            .and_then(|schema| lookup::relation_id(Some(schema), self.name()));
        let table = id.and_then(|id| Relation::try_open(id, Lock::Read));
        // Anyone could make a schema of this name if ours had been renamed.
        let table = table.filter(|table| table.is_heap_table() && table.is_owned_by_superuser());
        table
            .map(|table| table.id())
            .ok_or_else(|| self.damaged("is missing, or no superuser owns it"))
    }

    /// The columns of each index, with the one that finds duplicates first.
    fn index_columns(self) -> &'static [&'static [AttNum]] {
        match self {
            Self::Log => &[&[3, 2], &[1]],
            Self::Fragments => &[&[1, 2, 3]],
            _ => &[&[1]],
        }
    }

    /// A scan of any other index could miss rows, and the writer could not maintain it.
    fn find_indexes(self, table: &Relation) -> Result<Rc<Indexes>> {
        let (expected, mut indexes) = (self.index_columns(), table.indexes());
        let place = |index: &Index| expected.iter().position(|columns| *columns == index.columns);
        indexes.retain(|index| index.is_ready);
        for index in &indexes {
            let open = Relation::open(index.id, Lock::Read);
            if !(index.is_plain
                && index.is_unique
                && open.is_bare_btree()
                && place(index).is_some())
            {
                let how = format!(
                    "has the index \"{}\", which the extension cannot maintain",
                    open.name()
                );
                return Err(self.damaged(&how));
            }
        }
        indexes.sort_by_key(|index| (!index.is_valid, place(index), index.id.to_u32()));
        let valid = indexes.iter().filter(|index| index.is_valid);
        if !expected.iter().all(|columns| valid.clone().any(|index| index.columns == *columns)) {
            return Err(self.damaged("has lost an index"));
        }
        Ok(Rc::new(Indexes {
            locked_in: Cell::default(),
            to_read: valid.map(|index| (index.columns[0], index.id)).collect(),
            to_write: indexes.iter().map(|index| index.id).collect(),
        }))
    }

    #[inline]
    pub fn open(self, lock: Lock) -> Result<PrivateTable> {
        let at = self as usize;
        let id = KNOWN.with(|known| {
            known.get_or_build(|c| c.tables[at], || self.find(), |c, id| c.tables[at] = Some(id))
        })?;
        let table = Relation::open(id, lock);
        if lock == Lock::Write
            && let Some(trigger) = table.after_row_trigger()
        {
            return Err(
                self.damaged(&format!("has the trigger \"{trigger}\", which would never fire"))
            );
        }
        let indexes = KNOWN.with(|known| {
            known.get_or_build(
                |cache| cache.indexes[at].clone(),
                || self.find_indexes(&table),
                |cache, indexes| (cache.tables[at], cache.indexes[at]) = (Some(id), Some(indexes)),
            )
        })?;
        Ok(PrivateTable { which: self, table, indexes })
    }
}

pub struct PrivateTable {
    which: Private,
    pub table: Relation,
    indexes: Rc<Indexes>,
}

impl PrivateTable {
    /// Scans the index that starts with `column`.
    pub fn scan<'s>(
        &self,
        column: AttNum,
        view: View<'s>,
        conditions: &[(usize, Compare)],
    ) -> Result<IndexScan<'s>> {
        let index = self.indexes.to_read.iter().find(|(first, _)| *first == column);
        let (_, index) = index.ok_or_else(|| self.which.damaged("has lost an index"))?;
        Ok(IndexScan::new(&self.table, *index, view, conditions))
    }

    /// The table must have been opened with a lock that allows writing.
    #[inline]
    pub fn writer<const N: usize>(&self) -> Writer<N> {
        let level = xact::level();
        let is_locked = level.0 != 0 && self.indexes.locked_in.get() == level;
        let writer = Writer::new(
            self.table.clone(),
            &self.indexes.to_write,
            if is_locked { Lock::Held } else { Lock::Write },
        );
        self.indexes.locked_in.set(level);
        writer
    }
}

/// A column that `sql/storage.sql` declares NOT NULL.
#[inline]
pub fn required<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::corrupt("sync metadata holds an unexpected NULL"))
}
