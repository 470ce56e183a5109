//! Follows DDL on synced tables, from event triggers.
//!
//! Whatever the command was, each synced table that it has locked is compared with its stored
//! definition. A table that has not changed costs no further lock, which a parallel restore needs.

pub mod altered_types;
pub mod describe;
pub mod eligibility;
pub mod guards;
pub mod private_tables;
pub mod recording;
pub mod reshape;
pub mod retyping;
pub mod reused_names;
pub mod succession;

use std::rc::Rc;

use cloudsync_error::{Error, Result, SqlState, required};
use cloudsync_pg::ddl::{Command, is_locked_for_ddl};
use cloudsync_pg::{Call, Lock, Oid, Relation, Snapshot, TypedDatum, attribute_changes, lookup};

use self::altered_types::AlteredTypes;
use self::describe::partitions_of;
pub use self::guards::Firing;
use self::reshape::Retyped;
use crate::access::declare::tracking;
use crate::capture::dropped::Event;
use crate::capture::rewrite::Rewrite;
use crate::capture::{self, buckets, triggers};
use crate::catalog::{Catalog, CatalogChange, TableDefinition};
use crate::store::Private;
use crate::table::names;
use crate::typed::{Regclass, query, records};

/// What a command has dropped: each a relation, with a column's name if only that column went.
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

/// The relations that the command which is ending has altered, with their heirs and typed tables.
/// The name in the command will not do: its `USING` clause may have changed what that name means.
fn altered_relations() -> Result<Vec<Oid>> {
    let sql = "SELECT c.oid::regclass AS relation FROM pg_event_trigger_ddl_commands() \
               JOIN pg_class named ON classid = 'pg_class'::regclass AND named.oid = objid \
               JOIN pg_class c ON c.oid = named.oid OR c.reloftype = nullif(named.reltype, 0)";
    Ok(query::relations(sql, &[])?.into_iter().flat_map(lookup::partition_tree_unlocked).collect())
}

/// The row types that have gained or lost attributes. A column can have any relation's row type.
fn reshaped_row_types(command: &Command, dropped: Option<&Dropped>) -> Result<Vec<Oid>> {
    let mut relations = Vec::new();
    if let Some(dropped) = dropped {
        let columns = dropped.iter().filter(|(_, column)| column.is_some());
        relations.extend(columns.map(|&(relation, _)| relation));
    } else if command.may_add_attributes {
        relations = altered_relations()?;
        relations.retain(|&relation| attribute_changes::has_gained_attributes(relation));
    }
    // Hardly any table's row type is in use, and asking spares a look at every synced column.
    let uses = "SELECT 'used' AS text FROM pg_type t JOIN pg_depend \
                    ON refclassid = 'pg_type'::regclass AND refobjid IN (t.oid, t.typarray) \
                WHERE t.oid = $1 AND deptype = 'n' LIMIT 1";
    let mut row_types = Vec::new();
    for row_type in relations.into_iter().filter_map(attribute_changes::row_type) {
        if !query::texts(uses, &[TypedDatum::from_oid(row_type)])?.is_empty() {
            row_types.push(row_type);
        }
    }
    Ok(row_types)
}

fn command_of(call: &Call) -> Result<Command> {
    let violation = SqlState::ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED;
    call.ddl_command().ok_or_else(|| Error::new(violation, "not called as an event trigger"))
}

pub fn prepare_for_drop(call: &Call) -> Result<()> {
    let command = command_of(call)?;
    Snapshot::of_statement().activate(|| succession::before_drop(&command))
}

pub fn follow_command(call: &Call, firing: Firing) -> Result<()> {
    let command = command_of(call)?;
    if triggers::is_own_ddl() {
        return Ok(());
    }
    // A command that spans transactions, such as CREATE INDEX CONCURRENTLY, ends without a
    // snapshot. Writing the log and evaluating filters both need one.
    Snapshot::of_statement().activate(|| {
        follow_all(&command, firing)?;
        if firing == Firing::AfterDrop {
            return Ok(());
        }
        if command.renames_table {
            altered_relations()?
                .into_iter()
                .for_each(|id| capture::dropped::note(Event::Renamed(id)));
        }
        succession::after_command()
    })
}

fn follow_all(command: &Command, firing: Firing) -> Result<()> {
    if firing == Firing::AfterCommand {
        if Private::any_is_locked_for_ddl() {
            private_tables::refuse_new_triggers()?;
        }
        if command.may_publish_tables {
            private_tables::warn_of_publications()?;
        }
    }
    let catalog = Catalog::current()?;
    if catalog.synced().next().is_none() && catalog.memberships().next().is_none() {
        return Ok(());
    }
    if let Some(relabelling) = &command.relabelling {
        return AlteredTypes::Enum(relabelling).follow();
    }
    let dropped = (firing == Firing::AfterDrop).then(dropped_objects).transpose()?;
    let is_dropped =
        |relation: &Oid| dropped.as_ref().is_some_and(|all| all.contains(&(*relation, None)));
    for membership in catalog.memberships() {
        if is_dropped(&membership.relation) {
            CatalogChange::of_access()?.remove_membership(membership.id)?;
        } else if is_locked_for_ddl(membership.relation) && lookup::exists(membership.relation) {
            guards::keep_membership(membership, command, firing)?;
        }
    }
    for table in catalog.synced() {
        let root = required(table.relation)?;
        if is_dropped(&root) {
            recording::retire(&mut CatalogChange::of_table(table.id)?, table)?;
        } else if table.partitions.iter().any(is_dropped) || is_reached(root) {
            follow(table, command, dropped.as_ref())?;
        }
    }
    let row_types = reshaped_row_types(command, dropped.as_ref())?;
    if !row_types.is_empty() {
        AlteredTypes::Composites(&row_types).follow()?;
    }
    Ok(())
}

/// Whether this transaction holds a DDL lock on the table or on any of its partitions.
fn is_reached(root: Oid) -> bool {
    is_locked_for_ddl(root)
        || (lookup::is_partitioned(root)
            && lookup::partition_tree_unlocked(root).into_iter().any(is_locked_for_ddl))
}

/// The definition that the table should have now. `None` if a restore has yet to add its key.
fn redescribe(
    old: &TableDefinition,
    command: &Command,
    dropped: Option<&Dropped>,
    retypes: bool,
) -> Result<Option<TableDefinition>> {
    let root = required(old.relation)?;
    let mut known = TableDefinition { partitions: partitions_of(root), ..old.clone() };
    if !is_locked_for_ddl(root) {
        return Ok(Some(known));
    }
    let table = Relation::open(root, Lock::AccessShare);
    if dropped.is_none() && table.primary_key().is_none() {
        return Ok(None);
    }
    // A dropped column is forgotten by name first, or one that the same command has added under
    // that name would inherit its id.
    if let Some(dropped) = dropped {
        // Only a command that drops something can have replaced the key.
        eligibility::check_key_is_valid(&table)?;
        for columns in [&mut known.columns, &mut known.server_only] {
            columns.retain(|column| !dropped.contains(&(root, Some(column.name.clone()))));
        }
    }
    let is_there =
        |name: &String| table.attributes().iter().any(|attribute| attribute.name == *name);
    if let Some((from, to)) = command.renamed_column.as_ref().filter(|(from, _)| !is_there(from)) {
        let columns = known.columns.iter_mut().chain(&mut known.server_only).map(|it| &mut it.name);
        let in_images = known.tracking.iter_mut().flat_map(|images| images.columns.values_mut());
        columns.chain(in_images).filter(|name| *name == from).for_each(|name| name.clone_from(to));
    }
    if let Some(images) = &mut known.tracking {
        tracking::forget_columns(images, |name| {
            dropped.is_some_and(|all| all.contains(&(root, Some(name.to_owned()))))
                || (retypes && retyping::changes_values_of(command, &table, name))
        });
    }
    describe::describe(&table, &known).map(Some)
}

/// Brings one table's definition and log up to date with the command.
fn follow(table: &Rc<TableDefinition>, command: &Command, dropped: Option<&Dropped>) -> Result<()> {
    let root = required(table.relation)?;
    let firing = if dropped.is_some() { Firing::AfterDrop } else { Firing::AfterCommand };
    // A command that drops something fires both event triggers, and only one should retype.
    let retypes = firing == Firing::AfterCommand
        && (command.recomputes || !command.retyped_columns.is_empty())
        && altered_relations()?.contains(&root);
    let retyped = if retypes { Retyped::by(command, table) } else { Retyped::Nothing };
    guards::keep_triggers(table, command, firing)?;
    let Some(now) = redescribe(table, command, dropped, retypes)? else { return Ok(()) };
    let mut rewrite = Rewrite::default();
    if retypes {
        rewrite = retyping::rewrite_by(command, &now, &Relation::open(root, Lock::AccessShare));
    }
    if now == **table && retyped == Retyped::Nothing && rewrite.is_empty() {
        return Ok(());
    }

    if now.name != table.name {
        capture::dropped::note(Event::LostName(table.id, table.name.clone()));
    }

    // The stored definition may have changed before its lock was granted, so it is read again.
    let mut change = CatalogChange::of_table(table.id)?;
    let old = required(change.catalog.table_of(root).cloned())?;
    if let Some(mut now) = redescribe(&old, command, dropped, retypes)? {
        let adds_columns = firing == Firing::AfterCommand && !command.added_columns.is_empty();
        if adds_columns && altered_relations()?.contains(&root) {
            describe::mark_empty_columns(&mut now, &old, command)?;
        }
        reshape::adjust(&mut change, &old, now, retyped, rewrite)?;
    }
    Ok(())
}

/// Follows whatever DDL has been run on a table. Event triggers have normally done so already, but
/// they do not fire in single-user mode or under `event_triggers = off`.
pub fn commit_alter(name: &str) -> Result<()> {
    let (table, definition) = names::lock_synced(name, Lock::ShareRowExclusive)?;
    describe::describe(&table, &definition)?;
    let root = table.id();
    drop(table);
    follow(&definition, &Command::default(), None)?;
    if !definition.scopes.is_empty() {
        // Nothing tells whether their values have been rewritten.
        buckets::assign_to_table(&Relation::open(root, Lock::NoLock))?;
    }
    Ok(())
}
