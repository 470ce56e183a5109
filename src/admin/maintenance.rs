//! Files the history that DDL or an upgrade has left as it was, in batches and beside other writers.

use std::collections::VecDeque;

use cloudsync_crdt::{LogKey, TableId, is_alive};
use cloudsync_error::{Cause, Result, required};
use cloudsync_pg::deadlock::giving_way;
use cloudsync_pg::{Lock, MemoryContext, Relation, Snapshot, acl, lookup, report, xact};

use crate::access::control::images;
use crate::access::declare::{scopes, tracking};
use crate::capture::bulk::encoded_key;
use crate::catalog::{Catalog, CatalogChange, TableDefinition};
use crate::log::Log;
use crate::table::{Layout, RowFinder};

/// The definition with the scopes that its policies need now.
fn derived(root: &Relation, table: &TableDefinition) -> Result<TableDefinition> {
    let mut now = table.clone();
    scopes::renew(root, &mut now)?;
    scopes::derive(root, &mut now);
    tracking::follow_columns(root, &mut now);
    Ok(now)
}

/// It locks only a table that may have work, so that monitoring seldom waits behind DDL.
pub fn has_work(table: &TableDefinition) -> Result<bool> {
    let relation = required(table.relation)?;
    let may_have = table.scopes.iter().any(|scope| scope.fingerprint.is_some())
        || table.tracking.is_none() && lookup::has_row_security(relation);
    match may_have.then(|| Relation::try_open(relation, Lock::AccessShare)).flatten() {
        Some(root) => Ok(derived(&root, &Layout::of_synced(&root)?.table)?.is_unfiled),
        None => Ok(table.is_unfiled),
    }
}

/// One table's filing. It starts over if DDL changes what there is to file under.
struct Pass {
    definition: TableDefinition,
    /// The keys that are left, between exclusive bounds.
    ranges: VecDeque<(LogKey, LogKey)>,
}

/// It holds nothing of PostgreSQL's, and so outlasts transactions.
pub struct Maintenance {
    tables: VecDeque<TableId>,
    pass: Option<Pass>,
}

impl Maintenance {
    /// For the caller's own tables, or for all if the caller owns the database.
    pub fn plan() -> Result<Self> {
        xact::forbid_if_read_only(c"cloudsync_maintain()");
        let mut tables = VecDeque::new();
        for table in Catalog::current()?.synced() {
            let relation = required(table.relation)?;
            let may =
                lookup::exists(relation) && (acl::owns_database() || acl::owns_relation(relation));
            if may && has_work(table)? {
                tables.push_back(table.id);
            }
        }
        Ok(Self { tables, pass: None })
    }

    /// Does as much as one transaction should. Returns whether there may be more.
    pub fn step(&mut self) -> Result<bool> {
        let Some(&id) = self.tables.front() else { return Ok(false) };
        // In a deadlock it is this batch that is undone, and tried again.
        let attempt = || Snapshot::latest().activate(|| self.step_in(id));
        match giving_way(|| report::subtransaction(attempt)) {
            Ok(false) => (self.pass, _) = (None, self.tables.pop_front()),
            Err(error) if error.cause() != Cause::LostRace => return Err(error),
            _ => {}
        }
        Ok(true)
    }

    /// Returns whether the table has more to do.
    fn step_in(&mut self, id: TableId) -> Result<bool> {
        let relation = Catalog::current()?.table(id).and_then(|table| table.relation);
        let Some(root) = relation.and_then(|it| Relation::try_open(it, Lock::RowExclusive)) else {
            return Ok(false);
        };
        let Some(layout) = Layout::of(&root)? else { return Ok(false) };
        let table = &*layout.table;
        let Some(pass) = self.pass.as_mut().filter(|pass| pass.definition == *table) else {
            if derived(&root, table)? == *table {
                let ranges = [LogKey::table_bounds(id), images::move_outs_of(id)].into();
                self.pass = Some(Pass { definition: table.clone(), ranges });
                return Ok(table.is_unfiled);
            }
            // No writer may go on under the old scopes.
            root.leaves(Lock::ShareRowExclusive);
            Relation::open(root.id(), Lock::ShareRowExclusive);
            let mut change = CatalogChange::of_table(id)?;
            change.put_table(derived(&root, &Layout::of_synced(&root)?.table)?)?;
            return Ok(true);
        };
        let Some((after, end)) = pass.ranges.front_mut() else {
            let mut change = CatalogChange::of_table(id)?;
            if **required(change.catalog.table(id))? == *table {
                change.put_table(TableDefinition { is_unfiled: false, ..table.clone() })?;
            }
            return Ok(true);
        };
        let mut keys = Log::open()?.keys_between(after, end)?;
        root.as_owner(|| file(&root, &layout, &keys))?;
        match keys.pop() {
            Some(last) => *after = last,
            None => _ = pass.ranges.pop_front(),
        }
        Ok(true)
    }
}

/// No row is locked. A writer that gets in between moves the history itself, and so is met in the log.
fn file(root: &Relation, layout: &Layout, keys: &[LogKey]) -> Result<()> {
    let mut log = Log::open()?;
    let mut finder = RowFinder::of_latest(root, Lock::RowExclusive)?;
    let mut memory = MemoryContext::new();
    for key in keys {
        loop {
            memory.reset();
            let mut row_log = log.load(key)?;
            let history = &row_log.history;
            if !is_alive(history.cl()) || history.control.is_some() {
                images::revise_at(layout, &mut log, key, None)?;
                break;
            }
            let parts = || layout.decode_key(encoded_key(key, history)?, &memory).map(Some);
            let found = finder.by_log_key(key.as_bytes(), history.hint(), &memory, parts)?;
            let location = found.map(|found| found.layout.location(found.row));
            if log.save(key, &mut row_log, location)?.is_ok() {
                break;
            }
        }
    }
    Ok(())
}
