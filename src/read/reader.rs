//! Finds the row of each log entry, and asks whether the current user may see it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use cloudsync_crdt::{LogKey, TableId, is_alive};

use super::changes::{Changes, Visible};
use super::entries::Unread;
use super::freshness::Freshness;
use super::{Halt, Sites};
use crate::catalog::{Catalog, Kind};
use crate::error::{Error, Result};
use crate::log::{LogScan, Scanned};
use crate::notices::cases::Case;
use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::runtime::memory::Arena;
use crate::pg::runtime::report;
use crate::pg::storage::snapshot::{Snapshot, View};
use crate::store::required;
use crate::table::{Layout, MAX_PINNING_TABLES, RowFinder, Visibility};

/// What a call must remember when it goes on under a new snapshot.
#[derive(Default)]
pub(super) struct Served {
    pub warned_about: BTreeSet<TableId>,
    pub any_change: bool,
}

/// Guesses how many more changes the call will read. `None` stands for very many.
pub(super) type ChangesAhead<'a> = &'a dyn Fn() -> Option<u64>;

struct OpenTable<'s> {
    visibility: Visibility,
    finder: RowFinder<'s>,
    layout: Rc<Layout>,
}

pub(super) struct Reader<'s> {
    pub catalog: &'s Catalog,
    /// For the log and for the rows that its entries are about.
    pub log_snapshot: &'s Snapshot,
    /// For what the policies read. It may also see the transaction's own writes.
    pub policy_snapshot: &'s Snapshot,
    pub freshness: Freshness<'s>,
    pub sites: Sites,
    /// Whether the device has any cases, once that has been looked up.
    has_cases: Option<bool>,
    served: &'s mut Served,
    /// Those whose entries have been met. `None` for one that the user may not read.
    tables: BTreeMap<TableId, Option<OpenTable<'s>>>,
    last_table: TableId,
    key_arena: Arena,
    value_arena: Arena,
}

impl<'s> Reader<'s> {
    pub fn new(
        catalog: &'s Catalog,
        log_snapshot: &'s Snapshot,
        policy_snapshot: &'s Snapshot,
        sites: Sites,
        served: &'s mut Served,
    ) -> Self {
        Self {
            catalog,
            log_snapshot,
            policy_snapshot,
            freshness: Freshness::new(policy_snapshot),
            sites,
            has_cases: None,
            served,
            tables: BTreeMap::new(),
            last_table: 0,
            key_arena: Arena::new(),
            value_arena: Arena::new(),
        }
    }

    /// Judges an entry. That evaluates policies on one row at most.
    #[inline]
    pub fn open<'a>(
        &'a mut self,
        unread: &'a Unread,
        ahead: ChangesAhead,
    ) -> Result<Changes<'a>, Halt> {
        if !is_alive(unread.stored.entry.cl) && self.comes_with_a_later_notice(unread)? {
            return Ok(Changes::new(unread, None));
        }
        Ok(Changes::new(unread, self.judge(unread, ahead)?))
    }

    pub fn open_to_replay<'a>(&'a mut self, unread: &'a Unread) -> Result<Changes<'a>, Halt> {
        Ok(Changes::new(unread, self.judge(unread, &|| Some(1))?))
    }

    pub fn note_served(&mut self) {
        self.served.any_change = true;
    }

    /// A tombstone must not delete a refused insert before its notice has had the row copied.
    fn comes_with_a_later_notice(&mut self, tombstone: &Unread) -> Result<bool> {
        let Sites::Device { device, notices } = self.sites else { return Ok(false) };
        if self.has_cases.is_none() {
            self.has_cases = Some(Case::any_of(device, self.log_snapshot)?);
        }
        if self.has_cases == Some(false) {
            return Ok(false);
        }
        let case = device.case(&LogKey::from_bytes(tombstone.stored.log_key));
        let mut scan = LogScan::of_key(self.log_snapshot, &case.log_key(notices))?;
        loop {
            match scan.step()? {
                Scanned::Entry(notice) => return Ok(notice.entry.position >= tombstone.end()),
                Scanned::Dead(_) => {}
                Scanned::End => return Ok(false),
            }
        }
    }

    /// `None` if all of the entry is hidden.
    #[inline]
    fn judge<'a>(
        &'a mut self,
        unread: &'a Unread,
        ahead: ChangesAhead,
    ) -> Result<Option<Visible<'a>>, Halt> {
        let entry = &unread.stored.entry;
        let log_key = unread.stored.log_key;
        if !self.sites.include(entry.author) {
            return Ok(None);
        }
        let (id, canonical) = LogKey::split(log_key)?;
        if id != self.last_table {
            self.turn_to_table(id, ahead)?;
        }
        let Some(Some(OpenTable { visibility, finder, layout })) = self.tables.get_mut(&id) else {
            return Ok(None);
        };
        let key = required(entry.spelling.or(canonical))?;
        let mut row = None;
        if is_alive(entry.cl) {
            self.key_arena.reset();
            let parts = || layout.decode_key(canonical.unwrap_or(key), &self.key_arena).map(Some);
            row = finder.by_log_key(log_key, entry.hint, &self.key_arena, parts)?;
            if !row.is_some_and(|row| visibility.shows(row)) {
                return Ok(None);
            }
        }
        Ok(Some(Visible {
            table: layout.table.name.as_bytes(),
            key,
            site: self.sites.shown_as(entry.author).unwrap_or(self.catalog.site()),
            row,
            may_read: &visibility.columns,
            arena: &mut self.value_arena,
            any_served: &mut self.served.any_change,
        }))
    }

    fn turn_to_table(&mut self, id: TableId, ahead: ChangesAhead) -> Result<(), Halt> {
        if self.tables.len() > MAX_PINNING_TABLES
            && let Some(Some(last)) = self.tables.get_mut(&self.last_table)
        {
            last.finder.release_pins();
        }
        if !self.tables.contains_key(&id) {
            self.freshness.check_waits_in_functions()?;
            let table = self.open_table(id, ahead);
            // Whatever came of it, the wait is not a function's, and a new snapshot will see its cause.
            if self.freshness.has_waited() {
                return Err(Halt::Overtaken);
            }
            self.tables.insert(id, table?);
        }
        self.last_table = id;
        Ok(())
    }

    /// Locks a table and plans its policies. `None` if the user may read nothing of it.
    #[cold]
    fn open_table(
        &mut self,
        id: TableId,
        ahead: ChangesAhead,
    ) -> Result<Option<OpenTable<'s>>, Halt> {
        let Some(root) = self.lock_root(id)? else { return Ok(None) };
        let leaves = root.leaves(Lock::Read);
        // A detached partition's rows would seem hidden, and the detach may yet be rolled back.
        let has_other_partitions = || {
            Ok::<_, Error>(root.is_partitioned() && Catalog::is_newer_than(id, self.log_snapshot)?)
        };
        if self.is_catalog_stale()?
            || has_other_partitions()?
            || leaves.iter().any(|leaf| self.log_snapshot.predates_rewrite_of(leaf))
        {
            return Err(Halt::Overtaken);
        }

        let layout = Layout::of_synced(&root)?;
        let expected_rows = || match ahead() {
            Some(changes) => changes as f64,
            None => Visibility::rows_in_large_window(&leaves),
        };
        let visibility = Visibility::of(&root, &layout, self.policy_snapshot, expected_rows);
        let policies = visibility.as_ref().and_then(|visibility| visibility.policies.as_ref());
        if self.freshness.is_too_old_for(&root, policies.map(|check| check.dependencies())) {
            return Err(Halt::Overtaken);
        }
        self.warn_of_missing_privileges(&layout, visibility.as_ref());
        let Some(visibility) = visibility else { return Ok(None) };
        let finder = RowFinder::new(&root, Lock::Read, View::Of(self.log_snapshot))?;
        Ok(Some(OpenTable { visibility, finder, layout }))
    }

    /// `None` for the table of notices, and for one that was dropped behind the catalog's back.
    pub fn lock_root(&mut self, id: TableId) -> Result<Option<Relation>, Halt> {
        // A table's entries go with it, so a snapshot that still has them is older than the catalog.
        let table = self.catalog.table(id).ok_or(Halt::Overtaken)?;
        if table.kind != Kind::Table {
            return Ok(None);
        }
        let relation = table.relation.ok_or(Halt::Overtaken)?;
        if let Some(root) = Relation::try_open(relation, Lock::Read) {
            return Ok(Some(root));
        }
        if self.is_catalog_stale()? {
            return Err(Halt::Overtaken);
        }
        let message =
            format!("synced table \"{}\" was dropped while event triggers were off", table.name);
        self.warn_once(id, &Error::wrong_state(message, "Call cloudsync_cleanup for it."));
        Ok(None)
    }

    pub fn is_catalog_stale(&self) -> Result<bool> {
        Ok(Catalog::cached()?.generation != self.catalog.generation)
    }

    /// For a caller that reports missing privileges itself.
    pub fn keep_quiet_about(&mut self, table: TableId) {
        self.served.warned_about.insert(table);
    }

    pub fn warn_of_missing_privileges(&mut self, layout: &Layout, visibility: Option<&Visibility>) {
        let mut hidden = format!("table \"{}\"", layout.table.name);
        if let Some(visibility) = visibility {
            let mut denied = Vec::new();
            for (column, &may_read) in layout.columns.iter().zip(&visibility.columns) {
                if !may_read {
                    denied.push(format!("\"{}\"", column.name));
                }
            }
            if denied.is_empty() {
                return;
            }
            hidden = format!("column {} of {hidden}", denied.join(", "));
        }
        let message = format!("changes to {hidden} are hidden: permission denied");
        self.warn_once(layout.table.id, &Error::denied(message, "Grant SELECT to this role."));
    }

    fn warn_once(&mut self, table: TableId, warning: &Error) {
        if self.served.warned_about.insert(table) {
            report::warn(warning);
        }
    }
}
