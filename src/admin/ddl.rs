//! Follows DDL on synced tables, from event triggers.
//!
//! Whatever the command was, each synced table that it has locked is compared with its stored
//! definition. A table that has not changed costs no further lock, which a parallel restore needs.

use std::rc::Rc;

use cloudsync_crdt::Name;

use super::describe::{self, partitions_of};
use super::{lifecycle, private_tables};
use crate::capture::{Backfill, bulk};
use crate::capture::{FILTER_TRIGGER, ROW_TRIGGER, TRUNCATE_TRIGGER, triggers};
use crate::catalog::{Catalog, CatalogChange, TableDefinition};
use crate::error::{Error, Result, SqlState};
use crate::pg::Oid;
use crate::pg::catalogs::acl;
use crate::pg::catalogs::lookup;
use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::runtime::call::Call;
use crate::pg::runtime::ddl::{Command, is_locked_for_ddl};
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::values::types::type_contains;
use crate::store::{Private, required};
use crate::table::names;
use crate::typed::{Regclass, query, records};

/// Relations, and columns with their names.
type Dropped = Vec<(Oid, Option<String>)>;

fn dropped_objects() -> Result<Dropped> {
    records! {
        read struct Object {
            relation: Regclass,
            column_name: Option<String>,
        }
    }
    let sql = "SELECT objid::regclass AS relation, \
                   CASE WHEN objsubid > 0 THEN address_names[3] END AS column_name \
               FROM pg_event_trigger_dropped_objects() WHERE classid = 'pg_class'::regclass";
    let objects = query::all::<Object>(sql, &[])?;
    Ok(objects.into_iter().map(|object| (object.relation.0, object.column_name)).collect())
}

/// Whether the command that is ending has altered `table`, one that it inherits from, or its type.
/// The name in the command will not do: its `USING` clause may have changed what that name means.
fn is_altered(table: Oid) -> Result<bool> {
    records! {
        read struct Altered {
            relation: Regclass,
        }
    }
    let sql = "SELECT c.oid::regclass AS relation FROM pg_event_trigger_ddl_commands() \
               JOIN pg_class named ON classid = 'pg_class'::regclass AND named.oid = objid \
               JOIN pg_class c ON c.oid = named.oid OR c.reloftype = nullif(named.reltype, 0)";
    let altered = query::all::<Altered>(sql, &[])?;
    Ok(altered.iter().any(|it| lookup::partition_tree(it.relation.0, Lock::Held).contains(&table)))
}

pub fn follow_command(call: &Call, after_drop: bool) -> Result<()> {
    let command = call.ddl_command().ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED,
            "not called as an event trigger",
        )
    })?;
    if !triggers::is_own_ddl() {
        // Commands that span transactions end without a snapshot, which writing and filters need.
        Snapshot::of_statement().activate(|| follow_all(&command, after_drop))?;
    }
    Ok(())
}

fn follow_all(command: &Command, after_drop: bool) -> Result<()> {
    if !after_drop && Private::any_is_locked_for_ddl() {
        private_tables::refuse_new_triggers()?;
    }
    if !after_drop && command.may_publish_tables {
        private_tables::warn_of_publications()?;
    }
    let catalog = Catalog::current()?;
    let dropped =
        (after_drop && catalog.synced().next().is_some()).then(dropped_objects).transpose()?;
    for table in catalog.synced() {
        let root = required(table.relation)?;
        let is_dropped =
            |relation: &Oid| dropped.as_ref().is_some_and(|all| all.contains(&(*relation, None)));
        if is_dropped(&root) {
            lifecycle::retire(&mut CatalogChange::of_table(table.id)?, table)?;
        } else if let Some(enum_type) = command.relabelled_enum {
            check_relabelling(table, enum_type)?;
        } else if table.partitions.iter().any(is_dropped) || is_reached(root) {
            follow(table, command, dropped.as_ref())?;
        }
    }
    Ok(())
}

fn is_reached(root: Oid) -> bool {
    is_locked_for_ddl(root)
        || (lookup::is_partitioned(root)
            && lookup::partition_tree(root, Lock::Held).into_iter().any(is_locked_for_ddl))
}

fn check_relabelling(table: &TableDefinition, enum_type: Oid) -> Result<()> {
    let root = required(table.relation)?;
    let key_types = table.key_columns().filter_map(|part| lookup::column_type(root, &part.name));
    if !key_types.into_iter().any(|type_id| type_contains(type_id, &|part| part == enum_type)) {
        return Ok(());
    }
    Err(Error::unsupported(
        format!("this enum's labels are part of the key of the synced table \"{}\"", table.name),
        "Add the new label, and UPDATE the rows to it.",
    ))
}

/// Keeps the triggers of whichever of the table's relations the command has locked.
fn guard_triggers(table: &TableDefinition, command: &Command, after_drop: bool) -> Result<()> {
    let leaves = table.leaves();
    let filtered =
        table.relation.iter().chain(&table.partitions).filter(|_| table.filter.is_some());
    let filter = filtered.map(|&relation| (relation, FILTER_TRIGGER));
    let capture = leaves.iter().flat_map(|&leaf| [(leaf, ROW_TRIGGER), (leaf, TRUNCATE_TRIGGER)]);
    for (id, trigger) in capture.chain(filter).filter(|&(id, _)| is_locked_for_ddl(id)) {
        let Some(relation) = Relation::try_open(id, Lock::Read) else { continue };
        describe::check_storage(&relation)?;
        // After any other command, a restore has yet to create it.
        let is_gone = (after_drop || command.renamed_trigger.is_some())
            && relation.trigger_always_fires(trigger).is_none();
        if is_gone || command.replaced_trigger.as_deref() == trigger.to_str().ok() {
            return Err(Error::new(
                SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
                format!("synced table \"{}\" needs its trigger {}", table.name, trigger.to_string_lossy()),
            )
            .hint("Call cloudsync_clear_filter to remove a filter, or cloudsync_cleanup to stop syncing."));
        }
    }
    // DISABLE TRIGGER ALL is meant for constraints, and must not lose changes.
    let mut locked = leaves.into_iter().filter(|&leaf| is_locked_for_ddl(leaf));
    locked.try_for_each(|leaf| triggers::install(leaf, false))
}

/// The definition that the table should have now. `None` if a restore has yet to add its key.
fn redescribe(
    old: &TableDefinition,
    command: &Command,
    dropped: Option<&Dropped>,
) -> Result<Option<TableDefinition>> {
    let root = required(old.relation)?;
    let mut known = TableDefinition { partitions: partitions_of(root), ..old.clone() };
    if !is_locked_for_ddl(root) {
        return Ok(Some(known));
    }
    let table = Relation::open(root, Lock::Read);
    if dropped.is_none() && table.primary_key().is_none() {
        return Ok(None);
    }
    // A column may have been dropped and another added under its name.
    known.columns.retain(|column| {
        dropped.is_none_or(|all| !all.contains(&(root, Some(column.name.clone()))))
    });
    if let Some((from, to)) = &command.renamed_column
        && !table.attributes().iter().any(|attribute| attribute.name == *from)
        && let Some(column) = known.columns.iter_mut().find(|column| column.name == *from)
    {
        column.name = to.clone();
    }
    describe::describe(&table, &known).map(Some)
}

/// What a command's retyping of columns means for a table's log, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Retyped {
    Nothing,
    /// Blocks may no longer join to their column's text, or rows may have entered the filter.
    Values,
    KeyCast,
    KeyComputed,
}

fn retyped(table: &TableDefinition, command: &Command) -> Retyped {
    let effect = |(name, is_computed): &(String, bool)| match table.column_named(name.as_bytes()) {
        Some(column) if table.key.contains(&column.id) && *is_computed => Retyped::KeyComputed,
        Some(column) if table.key.contains(&column.id) => Retyped::KeyCast,
        Some(column) if column.is_block => Retyped::Values,
        _ => Retyped::Nothing,
    };
    let refilters = command.recomputes && table.filter.is_some();
    command
        .retyped_columns
        .iter()
        .map(effect)
        .chain(refilters.then_some(Retyped::Values))
        .max()
        .unwrap_or(Retyped::Nothing)
}

fn follow(table: &Rc<TableDefinition>, command: &Command, dropped: Option<&Dropped>) -> Result<()> {
    let root = required(table.relation)?;
    // Once is enough, and a command that drops something fires both event triggers.
    let mut retyped = retyped(table, command);
    if retyped != Retyped::Nothing && (dropped.is_some() || !is_altered(root)?) {
        retyped = Retyped::Nothing;
    }
    guard_triggers(table, command, dropped.is_some())?;
    let now = redescribe(table, command, dropped)?;
    if now.is_some_and(|now| now != **table || retyped != Retyped::Nothing) {
        let mut change = CatalogChange::of_table(table.id)?;
        let old = required(change.catalog.table_of(root).cloned())?;
        if let Some(now) = redescribe(&old, command, dropped)? {
            adjust(&mut change, &old, now, retyped)?;
        }
    }
    Ok(())
}

/// Stores a new definition, and makes the log fit it.
fn adjust(
    change: &mut CatalogChange,
    old: &Rc<TableDefinition>,
    mut now: TableDefinition,
    retyped: Retyped,
) -> Result<()> {
    if now.key != old.key {
        // Nothing links the old histories to the new keys.
        lifecycle::retire(change, old)?;
        (now.id, now.former_names) = (change.reserve_table_id()?, Vec::new());
        return lifecycle::start_capture(&change.put_table(now)?.leaves(), Backfill::New).map(drop);
    }
    let now = change.put_table(now)?;
    let columns_went = old.columns.iter().any(|column| now.column(column.id).is_none());
    let columns_came = now.columns.iter().any(|column| old.column(column.id).is_none());
    if columns_went {
        bulk::retain_clocks(now.id, |name: &Name| {
            name.column().is_none_or(|id| now.column(id).is_some())
        })?;
    }
    let detached: Vec<_> =
        old.partitions.iter().filter(|leaf| !now.partitions.contains(leaf)).collect();
    let root = || required(now.relation).map(|root| Relation::open(root, Lock::Read));
    if retyped >= Retyped::KeyCast {
        bulk::refile(&root()?)?;
    }
    if retyped >= Retyped::KeyCast || !detached.is_empty() {
        bulk::record_vanished(&root()?)?;
    }
    // Triggers that stay on another owner's table do nothing.
    let is_ours =
        |&leaf: &Oid| Relation::try_open(leaf, Lock::Read).is_some() && acl::owns_relation(leaf);
    detached.into_iter().copied().filter(is_ours).for_each(triggers::uninstall);
    let mut leaves = now.leaves();
    if !(columns_came || columns_went || retyped != Retyped::Nothing) {
        leaves.retain(|leaf| now.partitions.contains(leaf) && !old.partitions.contains(leaf));
    }
    let kind = if retyped == Retyped::KeyComputed { Backfill::Rekeyed } else { Backfill::Missing };
    lifecycle::start_capture(&leaves, kind).map(drop)
}

/// Event triggers have normally done all of this. They do not fire in single-user mode, or under
/// `event_triggers = off`.
pub fn commit_alter(name: &str) -> Result<()> {
    let (table, definition) = names::lock_synced(name, Lock::ExcludeWriters)?;
    describe::describe(&table, &definition)?;
    drop(table);
    follow(&definition, &Command::default(), None)
}
