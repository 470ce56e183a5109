//! Sets and clears a table's scopes, and keeps them in step with its columns.

use cloudsync_crdt::MAX_SCOPES;
use cloudsync_error::{Error, Result, SqlState, required};
use cloudsync_pg::{Attribute, Lock, Relation, lookup};

use super::{memberships, tracking};
use crate::access::scope::ScopeHasher;
use crate::capture::buckets;
use crate::catalog::{Catalog, CatalogChange, ScopeDefinition, Slot, TableDefinition};
use crate::log::watermark;
use crate::table::names;

/// Makes a column a scope. One that is a scope already keeps its slot, and gets the name and a new
/// fingerprint.
pub fn set(table_name: &str, column_name: &str, scope_name: Option<&str>) -> Result<()> {
    let (table, definition) = names::lock_synced(table_name, Lock::ShareRowExclusive)?;
    let attribute = names::require_column(&table, column_name)?;
    if scope_name == Some("") {
        let hint = "Leave it out to name the scope after its column.";
        return Err(Error::bad_argument("the scope's name is empty", hint));
    }
    if attribute.is_generated {
        let hint = "Generated columns are not synced. Use an ordinary column.";
        return Err(cannot_be_scope(&table, &attribute, "it is generated").hint(hint));
    }
    if definition.server_only_column(&attribute.name).is_some() {
        let hint = "Turn its setting sync on, or use another column.";
        return Err(cannot_be_scope(&table, &attribute, "it stays on the server").hint(hint));
    }
    let hasher = hasher_of(&table, &attribute).map_err(|error| {
        error.hint("Use a column of integers, numeric, text, uuid, boolean, an enum, a date or time, or bytea.")
    })?;
    let column = definition.column_named(attribute.name.as_bytes()).ok_or_else(|| {
        let message = format!("column \"{}\" is not synced yet", attribute.name);
        Error::wrong_state(message, "Call cloudsync_commit_alter for the table.")
    })?;
    let (slot, since) = match definition.scope_on(column.id) {
        Some(scope) => (scope.slot, scope.since),
        None => (free_slot(&definition)?, watermark::newest()?),
    };
    let scope = ScopeDefinition {
        slot,
        column: column.id,
        name: scope_name.unwrap_or(&column.name).to_owned(),
        form: hasher.form_name().to_owned(),
        fingerprint: hasher.fingerprint().map(str::to_owned),
        since,
    };

    let catalog = Catalog::current()?;
    let opening: Vec<_> = catalog.memberships().filter(|it| it.scope == scope.name).collect();
    for membership in &opening {
        memberships::require_say_over(membership.relation, &scope.name)?;
    }
    let was_so_named = definition.scope_on(column.id).is_some_and(|it| it.name == scope.name);
    if definition.is_tracked() && !opening.is_empty() && !was_so_named {
        memberships::advise_of_earlier_writes(&format!(
            "the memberships of scope \"{}\"",
            scope.name
        ))?;
    }

    let mut changed = TableDefinition::clone(&definition);
    changed.scopes.retain(|other| other.slot != slot);
    changed.scopes.push(scope);
    changed.scopes.sort_by_key(|scope| scope.slot);
    store(&table, &definition, changed)
}

/// It does nothing for a column that is no scope.
pub fn clear(table_name: &str, column_name: &str) -> Result<()> {
    let (table, definition) = names::lock_synced(table_name, Lock::ShareRowExclusive)?;
    let attribute = names::require_column(&table, column_name)?;
    let column = definition.column_named(attribute.name.as_bytes());
    let Some(scope) = column.and_then(|column| definition.scope_on(column.id)) else {
        return Ok(());
    };
    let mut changed = TableDefinition::clone(&definition);
    changed.scopes.retain(|other| other.slot != scope.slot);
    store(&table, &definition, changed)
}

fn store(table: &Relation, old: &TableDefinition, mut now: TableDefinition) -> Result<()> {
    tracking::follow_columns(table, &mut now);
    tracking::forget_former_scopes(&mut now);
    let mut change = CatalogChange::begin()?;
    let now = change.put_table(now)?;
    memberships::check_scopes_of(&change.catalog, old)?;
    memberships::check_scopes_of(&change.catalog, &now)?;
    buckets::assign_to_table(table)
}

/// Fits the scopes of a definition to its columns, which are those that the table has now.
pub fn follow_columns(table: &Relation, definition: &mut TableDefinition) -> Result<()> {
    for mut scope in std::mem::take(&mut definition.scopes) {
        let Some(column) = definition.column(scope.column) else { continue };
        let attribute = required(names::find_column(table, &column.name))?;
        let hasher = hasher_of(table, &attribute)
            .map_err(|error| error.hint("Call cloudsync_clear_scope for the column first."))?;
        // A fingerprint is otherwise kept, since it tells how the history was hashed.
        if scope.form != hasher.form_name() {
            scope.form = hasher.form_name().to_owned();
            scope.fingerprint = hasher.fingerprint().map(str::to_owned);
        }
        definition.scopes.push(scope);
    }
    Ok(())
}

fn cannot_be_scope(table: &Relation, attribute: &Attribute, why: &str) -> Error {
    let message = format!(
        "column \"{}\" of table \"{}\" cannot be a scope: {why}",
        attribute.name,
        table.name()
    );
    Error::new(SqlState::ERRCODE_FEATURE_NOT_SUPPORTED, message)
}

fn hasher_of(table: &Relation, attribute: &Attribute) -> Result<ScopeHasher> {
    ScopeHasher::new(attribute.type_id, attribute.collation).ok_or_else(|| {
        let why = format!("type {} is not suitable", lookup::type_name(attribute.type_id));
        cannot_be_scope(table, attribute, &why)
    })
}

fn free_slot(table: &TableDefinition) -> Result<Slot> {
    for slot in 0..MAX_SCOPES as Slot {
        if table.scopes.iter().all(|scope| scope.slot != slot) {
            return Ok(slot);
        }
    }
    Err(Error::over_limit(
        format!("table \"{}\" has {MAX_SCOPES} scopes already", table.name),
        "Call cloudsync_clear_scope for one of them first.",
    ))
}
