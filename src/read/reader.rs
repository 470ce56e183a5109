//! Turns log entries into the changes that the current user may see.

use std::collections::BTreeMap;
use std::rc::Rc;

use cloudsync_crdt::{Entry, LogKey, PackedClock, TableId, Target, is_alive};
use cloudsync_wire::{BLOCK_SEPARATOR, Change, SENTINEL, SiteId, Value};

use super::Sites;
use super::freshness::Freshness;
use super::source::Served;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::log::StoredEntry;
use crate::pg::memory::Arena;
use crate::pg::relation::{Lock, Relation};
use crate::pg::report;
use crate::pg::snapshot::{Snapshot, View};
use crate::store::required;
use crate::table::{Layout, Located, MAX_PINNING_TABLES, RowFinder, Visibility};

pub enum Halt {
    /// DDL has committed since the snapshot was taken, which would make changes seem hidden.
    Overtaken,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

struct OpenTable<'s> {
    visibility: Visibility,
    finder: RowFinder<'s>,
    layout: Rc<Layout>,
}

pub struct Reader<'s> {
    pub catalog: &'s Catalog,
    pub log_snapshot: &'s Snapshot,
    policy_snapshot: &'s Snapshot,
    sites: Sites,
    served: &'s mut Served,
    /// `None` for one that the user may not read.
    tables: BTreeMap<TableId, Option<OpenTable<'s>>>,
    last_table: TableId,
    pub(super) freshness: Freshness<'s>,
    key_arena: Arena,
    value_arena: Arena,
}

impl<'s> Reader<'s> {
    pub(super) fn new(
        catalog: &'s Catalog,
        log_snapshot: &'s Snapshot,
        policy_snapshot: &'s Snapshot,
        sites: Sites,
        served: &'s mut Served,
    ) -> Self {
        let (tables, key_arena, value_arena) = (BTreeMap::new(), Arena::new(), Arena::new());
        Self {
            catalog,
            log_snapshot,
            policy_snapshot,
            sites,
            served,
            tables,
            last_table: 0,
            freshness: Freshness::new(policy_snapshot),
            key_arena,
            value_arena,
        }
    }

    /// For a caller that reports missing privileges itself.
    pub(super) fn keep_quiet_about(&mut self, table: TableId) -> &mut Self {
        self.served.warned_about.insert(table);
        self
    }

    fn warn_once(&mut self, table: TableId, warning: &Error) {
        if self.served.warned_about.insert(table) {
            report::warn(warning);
        }
    }

    fn warn_of_denial(&mut self, table: TableId, what: String) {
        let message = format!("changes to {what} are hidden: permission denied");
        self.warn_once(table, &Error::denied(message, "Grant SELECT to this role."));
    }

    fn is_catalog_stale(&self) -> Result<bool> {
        Ok(Catalog::cached()?.generation != self.catalog.generation)
    }

    #[cold]
    fn open_table(
        &mut self,
        id: TableId,
        entries_ahead: &dyn Fn() -> Option<u64>,
    ) -> Result<Option<OpenTable<'s>>, Halt> {
        self.freshness.check_waits_in_functions()?;
        let table = self.lock_and_plan(id, entries_ahead);
        // Whatever came of it, the wait is not a function's, and a new snapshot will see its cause.
        if self.freshness.has_waited() {
            return Err(Halt::Overtaken);
        }
        table
    }

    fn lock_and_plan(
        &mut self,
        id: TableId,
        entries_ahead: &dyn Fn() -> Option<u64>,
    ) -> Result<Option<OpenTable<'s>>, Halt> {
        // A table's entries go with it, so a snapshot that still has them is older than the catalog.
        let table = self.catalog.table(id).ok_or(Halt::Overtaken)?;
        let Some(root) = Relation::try_open(table.relation.ok_or(Halt::Overtaken)?, Lock::Read)
        else {
            if self.is_catalog_stale()? {
                return Err(Halt::Overtaken);
            }
            let message = format!(
                "synced table \"{}\" was dropped while event triggers were off",
                table.name
            );
            self.warn_once(id, &Error::wrong_state(message, "Call cloudsync_cleanup for it."));
            return Ok(None);
        };
        let leaves = root.leaves(Lock::Read);
        if self.is_catalog_stale()?
            // A detached partition's rows would seem hidden, and the detach may yet be rolled back.
            || (root.is_partitioned() && Catalog::is_newer_than(id, self.log_snapshot)?)
            || leaves.iter().any(|leaf| self.log_snapshot.predates_rewrite_of(leaf))
        {
            return Err(Halt::Overtaken);
        }
        let layout = Layout::of_synced(&root)?;
        let expected_rows = || {
            entries_ahead()
                .map_or_else(|| Visibility::rows_in_large_window(&leaves), |entries| entries as f64)
        };
        let visibility = Visibility::of(&root, &layout, self.policy_snapshot, expected_rows);
        let policies = visibility.as_ref().and_then(|visibility| visibility.policies.as_ref());
        if self.freshness.is_too_old_for(&root, policies) {
            return Err(Halt::Overtaken);
        }
        let Some(visibility) = visibility else {
            self.warn_of_denial(id, format!("table \"{}\"", layout.table.name));
            return Ok(None);
        };
        let denied =
            layout.columns.iter().zip(&visibility.columns).filter(|(_, may_read)| !**may_read);
        let denied: Vec<_> = denied.map(|(column, _)| format!("\"{}\"", column.name)).collect();
        if !denied.is_empty() {
            self.warn_of_denial(
                id,
                format!("column {} of table \"{}\"", denied.join(", "), layout.table.name),
            );
        }
        let finder = RowFinder::new(&root, Lock::Read, View::Of(self.log_snapshot))?;
        Ok(Some(OpenTable { visibility, finder, layout }))
    }

    /// `None` if all of the entry is hidden. It evaluates policies on one row at most.
    /// `entries_ahead` is how many more the call may read, or `None` for very many.
    #[inline]
    pub fn open<'a>(
        &'a mut self,
        stored: &'a StoredEntry,
        entries_ahead: &dyn Fn() -> Option<u64>,
    ) -> Result<Option<Visible<'a>>, Halt> {
        let entry = &stored.entry;
        if !self.sites.include(entry.author) {
            return Ok(None);
        }
        let (id, canonical) = LogKey::split(stored.log_key)?;
        if id != self.last_table {
            if self.tables.len() > MAX_PINNING_TABLES
                && let Some(Some(last)) = self.tables.get_mut(&self.last_table)
            {
                last.finder.release_pins();
            }
            if !self.tables.contains_key(&id) {
                let table = self.open_table(id, entries_ahead)?;
                self.tables.insert(id, table);
            }
            self.last_table = id;
        }
        let Some(Some(OpenTable { visibility, finder, layout })) = self.tables.get_mut(&id) else {
            return Ok(None);
        };
        let key = required(entry.spelling.or(canonical))?;
        let mut row = None;
        if is_alive(entry.cl) {
            self.key_arena.reset();
            let parts = || layout.decode_key(canonical.unwrap_or(key), &self.key_arena).map(Some);
            row = finder.by_log_key(stored.log_key, entry.hint, &self.key_arena, parts)?;
            if !row.is_some_and(|row| visibility.shows(row)) {
                return Ok(None);
            }
        }
        Ok(Some(Visible {
            entry,
            key,
            site: entry.author.unwrap_or(self.catalog.site()),
            table: layout.table.name.as_bytes(),
            row,
            may_read: &visibility.columns,
            texts: stored.texts(),
            arena: &mut self.value_arena,
            any_served: &mut self.served.any_change,
        }))
    }
}

/// An entry whose row the user may see.
pub struct Visible<'a> {
    entry: &'a Entry<'a>,
    key: &'a [u8],
    site: &'a SiteId,
    table: &'a [u8],
    /// `None` for a delete.
    row: Option<Located<'a>>,
    may_read: &'a [bool],
    texts: &'a [u8],
    arena: &'a mut Arena,
    any_served: &'a mut bool,
}

impl Visible<'_> {
    /// Passes over a clock. Every clock must go here or to `with_change`, in order.
    pub fn skip(&mut self, clock: &PackedClock) -> Result<()> {
        if let Target::Block(..) = clock.target {
            Entry::take_text(&mut self.texts)?;
        }
        Ok(())
    }

    /// Passes on the clock's change, unless its column is hidden.
    #[inline]
    pub fn with_change<R>(
        &mut self,
        clock: &PackedClock,
        serve: impl FnOnce(&Change) -> Result<R>,
    ) -> Result<Option<R>, Halt> {
        self.arena.reset();
        let block_name;
        let (column, value) = match (clock.target, self.row) {
            (Target::Sentinel, _) => (SENTINEL.as_bytes(), Value::Null),
            (_, None) => return Ok(None),
            (Target::Column(id) | Target::Block(id, _), Some(Located { row, layout, .. })) => {
                let index = layout.index_of(id).ok_or(Halt::Overtaken)?;
                if clock.withheld || !self.may_read[index] {
                    self.skip(clock)?;
                    return Ok(None);
                }
                let column = &layout.columns[index];
                if let Target::Block(_, position) = clock.target {
                    let text = Entry::take_text(&mut self.texts)?;
                    block_name = [&column.wire_name, &[BLOCK_SEPARATOR][..], position].concat();
                    (
                        block_name.as_slice(),
                        if is_alive(clock.version) { Value::Text(text) } else { Value::Null },
                    )
                } else {
                    (
                        column.wire_name.as_slice(),
                        column.codec.encode(row.get(column.number), self.arena),
                    )
                }
            }
        };
        *self.any_served = true;
        let (db_version, seq) = (clock.position.version(), clock.position.seq());
        let Self { table, key, site, .. } = *self;
        Ok(Some(serve(&Change {
            table,
            key,
            column,
            value,
            col_version: clock.version,
            db_version,
            site,
            cl: self.entry.cl,
            seq,
        })?))
    }
}
