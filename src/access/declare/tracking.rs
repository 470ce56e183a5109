//! Starts and stops tracking access to a table, keeps its images' columns in step with its scopes and
//! policies, and orders rechecks.

use cloudsync_error::{Error, Result, required};
use cloudsync_pg::{Lock, Relation, acl, xact};

use crate::access::control::{images, recheck};
use crate::catalog::{Catalog, CatalogChange, TableDefinition, Tracking};
use crate::log::Log;
use crate::table::names;

pub fn set(name: &str, is_enabled: bool) -> Result<()> {
    let (table, old) = names::lock_synced(name, Lock::ShareRowExclusive)?;
    let mut now = TableDefinition { is_untracked: !is_enabled, ..TableDefinition::clone(&old) };
    now.tracking.take_if(|_| !is_enabled);
    follow_columns(&table, &mut now);
    narrow(&table, &mut now);
    if now == *old {
        return Ok(());
    }
    CatalogChange::begin()?.put_table(now)?;
    if !is_enabled {
        return images::remove(old.id);
    }
    images::revise(&table, None)?;
    // Nothing has followed the rows that have moved or been deleted meanwhile.
    if old.is_untracked && table.has_row_security() && Log::open()?.has_history_of(old.id) {
        recheck::order_once(old.id)?;
    }
    Ok(())
}

/// The names of the columns that the table's SELECT policies read.
fn read_by_policies(table: &Relation) -> Vec<String> {
    let read = table.policy_columns();
    let mut attributes = table.attributes();
    attributes.retain(|attribute| read.contains(&0) || read.contains(&attribute.number));
    attributes.into_iter().map(|attribute| attribute.name).collect()
}

fn scope_columns(definition: &TableDefinition) -> Vec<String> {
    let columns = definition.scopes.iter().filter_map(|scope| definition.column(scope.column));
    columns.map(|column| column.name.clone()).collect()
}

/// Adds to a tracked table's images what they lack, and takes out the columns that are gone.
///
/// A column that policies have ceased to read stays. Migrations change a policy and change it back,
/// and a restore creates them one by one, which must not make every earlier delete public.
pub fn follow_columns(table: &Relation, definition: &mut TableDefinition) {
    if definition.is_untracked {
        return;
    }
    let is_first = definition.tracking.is_none();
    let mut tracking = definition.tracking.take().unwrap_or_default();
    let attributes = table.attributes();
    forget_columns(&mut tracking, |name| attributes.iter().all(|it| it.name != name));
    let read = read_by_policies(table);
    for name in scope_columns(definition).iter().chain(&read) {
        let known = tracking.columns.iter().find(|(_, known)| *known == name).map(|(&id, _)| id);
        let known = known.or_else(|| is_first.then(|| definition.id_in_images(name)));
        let id = known.unwrap_or_else(|| definition.new_column(name).id);
        tracking.columns.insert(id, name.clone());
        if read.contains(name) {
            tracking.read_by_policies.insert(id);
        }
    }
    definition.tracking = Some(tracking);
}

/// Takes out of the images what is neither a scope nor read by a policy.
fn narrow(table: &Relation, definition: &mut TableDefinition) {
    // While row security is off, PostgreSQL shows none of the policies.
    if let Some(tracking) = definition.tracking.as_mut().filter(|_| table.has_row_security()) {
        let read = read_by_policies(table);
        tracking.read_by_policies.retain(|id| read.contains(&tracking.columns[id]));
    }
    forget_former_scopes(definition);
}

/// Takes out of the images what is no scope, and has not been read by a policy.
pub fn forget_former_scopes(definition: &mut TableDefinition) {
    let scopes = scope_columns(definition);
    if let Some(Tracking { columns, read_by_policies }) = &mut definition.tracking {
        columns.retain(|id, name| read_by_policies.contains(id) || scopes.contains(name));
    }
}

/// The values that images have of these columns cease to count.
pub fn forget_columns(tracking: &mut Tracking, is_meant: impl Fn(&str) -> bool) {
    tracking.columns.retain(|_, name| !is_meant(name));
    tracking.read_by_policies.retain(|id| tracking.columns.contains_key(id));
}

/// `None` stands for all tracked tables, and for everybody.
pub fn order_recheck(name: Option<&str>, subject: Option<&str>) -> Result<()> {
    let not_tracked =
        |message: String| Error::wrong_state(message, "Call cloudsync_track_access first.");
    xact::forbid_if_read_only(c"cloudsync_recheck");
    if let Some(name) = name {
        let (_table, definition) = names::lock_synced(name, Lock::RowExclusive)?;
        if !definition.is_tracked() {
            return Err(not_tracked(format!("access to table \"{name}\" is not tracked")));
        }
        return recheck::order(Some(definition.id), subject);
    }
    let catalog = Catalog::current()?;
    if catalog.tracked().next().is_none() {
        return Err(not_tracked("access is not tracked for any table".to_owned()));
    }
    if !acl::owns_database() {
        for table in catalog.tracked() {
            names::require_owner(required(table.relation)?, &table.name)?;
        }
    }
    recheck::order(None, subject)
}
