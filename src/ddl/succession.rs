//! Lets a copy take the place of a synced table that the same transaction drops.
//!
//! Before the drop, each row is recorded as deleted, with digests of its values. The copy then gets the table's
//! definition, and its rows [return](crate::capture) to their histories. If no copy comes, those go at the commit.

use std::rc::Rc;

use cloudsync_error::{Error, Result, SqlState, required};
use cloudsync_pg::ddl::Command;
use cloudsync_pg::{Lock, Oid, Relation, Snapshot, acl, lookup, report, xact};

use super::reshape::{self, Retyped};
use super::{describe, eligibility, recording};
use crate::capture::dropped::{self, Event};
use crate::capture::rewrite::Rewrite;
use crate::capture::triggers::{self, WrittenBy};
use crate::capture::{Backfill, bulk};
use crate::catalog::{Algorithm, Catalog, CatalogChange, TableDefinition};
use crate::store::Private;
use crate::table::Layout;

/// At the start of a DROP TABLE.
pub fn before_drop(command: &Command) -> Result<()> {
    if xact::is_one_drop_table() {
        return Ok(());
    }
    for &root in &command.tables_to_drop {
        // The command itself refuses a caller who may not drop the table, and that caller gets no lock here.
        if Catalog::current()?.table_of(root).is_none() || !acl::owns_relation(root) {
            continue;
        }
        let Some(relation) = Relation::try_open(root, Lock::AccessExclusive) else { continue };
        let leaves = relation.leaves(Lock::AccessExclusive);
        let Some(table) = Catalog::current()?.table_of(root).cloned() else { continue };
        // One that is out of step with its definition must still be possible to drop.
        if leaves.iter().all(|leaf| Layout::of(leaf).is_ok()) {
            leaves.iter().try_for_each(|leaf| bulk::record_parting(leaf, &table, true))?;
            dropped::note(Event::Dropped(table, lookup::schema_name_of(root)));
            xact::before_next_commit(forget_histories);
        }
    }
    Ok(())
}

/// Those that no copy has followed yet, each with the name of its schema.
fn without_successor() -> Result<Vec<(Rc<TableDefinition>, Option<String>)>> {
    let catalog = Catalog::current()?;
    let mut tables = Vec::new();
    // A table can be replaced twice.
    for event in dropped::events().into_iter().rev() {
        if let Event::Dropped(table, schema) = event
            && catalog.table(table.id).is_some_and(|now| now.relation.is_none())
            && !tables.iter().any(|(known, _): &(Rc<TableDefinition>, _)| known.id == table.id)
        {
            tables.push((table, schema));
        }
    }
    Ok(tables)
}

/// The dropped table that has had this one's name and schema in this transaction.
fn predecessor_of(relation: &Relation) -> Result<Option<Rc<TableDefinition>>> {
    let (events, name) = (dropped::events(), relation.name());
    let has_lost_it = |id| {
        events
            .iter()
            .any(|it| matches!(it, Event::LostName(of, lost) if *of == id && *lost == name))
    };
    let schema = lookup::schema_name_of(relation.id());
    let mut tables = without_successor()?.into_iter();
    Ok(tables
        .find(|(it, its_schema)| *its_schema == schema && (it.name == name || has_lost_it(it.id)))
        .map(|it| it.0))
}

fn has_same_key(relation: &Relation, table: &TableDefinition) -> bool {
    let attributes = relation.attributes();
    let name_of = |number| attributes.iter().find(|it| it.number == number).map(|it| &it.name);
    let names = table.key_columns().map(|part| Some(&part.name));
    relation
        .primary_key()
        .is_some_and(|key| key.is_valid && key.columns.into_iter().map(name_of).eq(names))
}

/// Whether a table that is not synced is fit to take a dropped one's place. `algorithm` is the one that it must
/// have, if any.
pub fn may_follow(relation: &Relation, algorithm: Option<Algorithm>) -> Result<bool> {
    Ok(predecessor_of(relation)?.is_some_and(|table| {
        algorithm.is_none_or(|it| it == table.algorithm)
            && has_same_key(relation, &table)
            && eligibility::check_shape(relation, &table).is_ok()
    }))
}

/// The tables that have been renamed in this transaction, and are not synced.
fn renamed_tables() -> Result<Vec<Oid>> {
    let catalog = Catalog::current()?;
    let renamed = dropped::events().into_iter().filter_map(|event| match event {
        Event::Renamed(id) => {
            Some(id).filter(|&id| lookup::exists(id) && catalog.table_of(id).is_none())
        }
        _ => None,
    });
    Ok(renamed.collect())
}

/// At the end of any command, since a copy can get its name before the drop, and its key after that.
pub fn after_command() -> Result<()> {
    let catalog = Catalog::current()?;
    for event in dropped::events() {
        // Another event trigger may have made the command's name mean another table.
        if let Event::Dropped(table, _) = event
            && let Some(now) = catalog.table(table.id).filter(|now| now.relation == table.relation)
        {
            recording::start_capture(&now.leaves(), Backfill::Missing)?;
        }
    }
    if without_successor()?.is_empty() {
        return Ok(());
    }
    for id in renamed_tables()? {
        if may_follow(&Relation::open(id, Lock::AccessShare), None)? {
            take_over(id)?;
        }
    }
    Ok(())
}

/// For a table that [may follow](may_follow) another.
pub fn take_over(id: Oid) -> Result<()> {
    let relation = Relation::open(id, Lock::AccessExclusive);
    relation.leaves(Lock::AccessExclusive);
    let dropped = required(predecessor_of(&relation)?)?;
    let mut change = CatalogChange::of_table(dropped.id)?;
    let retired = required(change.catalog.table(dropped.id))?.clone();
    let before = TableDefinition {
        relation: Some(id),
        partitions: describe::partitions_of(id),
        former_names: retired.former_names.clone(),
        ..TableDefinition::clone(&dropped)
    };
    let now = describe::describe(&relation, &before)?;
    // ALTER TABLE refuses a table that this backend still has open. The lock stays.
    drop(relation);
    triggers::set_filter(id, now.filter.as_deref(), WrittenBy::Unknown)?;
    let leaves = now.leaves();
    reshape::adjust(&mut change, &Rc::new(before), now, Retyped::Nothing, Rewrite::default())?;
    recording::start_capture(&leaves, Backfill::Missing).map(drop)
}

fn forget_histories() -> Result<()> {
    // The drop may have been rolled back, or the extension dropped as well.
    if dropped::events().is_empty() || !Private::Tables.exists() {
        return Ok(());
    }
    // The transaction's statements have ended, and with them their snapshots.
    Snapshot::latest().activate(|| {
        for id in renamed_tables()? {
            if let Some(table) = predecessor_of(&Relation::open(id, Lock::AccessShare))? {
                let message = format!(
                    "the table that has taken the place of \"{}\" is not synced",
                    table.name
                );
                let hint =
                    "It needs the same primary key to take over. Call cloudsync_init for it.";
                report::warn(&Error::new(SqlState::ERRCODE_WARNING, message).hint(hint));
            }
        }
        without_successor()?.iter().try_for_each(|(table, _)| bulk::forget_table(table.id))
    })
}
