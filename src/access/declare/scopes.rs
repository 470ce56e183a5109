//! Derives, sets and clears a table's scopes, and keeps them in step with its columns.

use cloudsync_crdt::MAX_SCOPES;
use cloudsync_error::{Error, Result, SqlState, required};
use cloudsync_pg::{Attribute, Lock, Relation, lookup};

use super::{memberships, tracking};
use crate::access::scope::{ScopeHasher, best_to_file_under};
use crate::capture::buckets;
use crate::catalog::{
    Catalog, CatalogChange, ColumnDefinition, ScopeDefinition, Slot, TableDefinition,
};
use crate::table::{Layout, names};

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
    let slot = match definition.scope_on(column.id) {
        Some(scope) => scope.slot,
        None => free_slot(&definition, |scope| scope.is_derived).ok_or_else(|| {
            Error::over_limit(
                format!("table \"{}\" has {MAX_SCOPES} scopes already", definition.name),
                "Call cloudsync_clear_scope for one of them first.",
            )
        })?,
    };
    let name = scope_name.unwrap_or(&column.name).to_owned();
    let scope = ScopeDefinition { name, is_derived: false, ..derived(slot, column, &hasher) };

    for membership in Catalog::current()?.memberships().filter(|it| it.scope == scope.name) {
        memberships::require_say_over(membership.relation, &scope.name)?;
    }
    let mut changed = TableDefinition::clone(&definition);
    put(&mut changed, scope);
    store(&table, &definition, changed)
}

fn derived(slot: Slot, column: &ColumnDefinition, hasher: &ScopeHasher) -> ScopeDefinition {
    ScopeDefinition {
        slot,
        column: column.id,
        name: column.name.clone(),
        form: hasher.form_name().to_owned(),
        fingerprint: hasher.fingerprint().map(str::to_owned),
        is_derived: true,
    }
}

fn put(table: &mut TableDefinition, scope: ScopeDefinition) {
    table.scopes.retain(|other| other.slot != scope.slot);
    table.scopes.push(scope);
    table.scopes.sort_by_key(|scope| scope.slot);
}

/// Gives each branch of the table's policies a scope, as far as there is room. One that no policy needs
/// any more stays until its slot is wanted, since a migration often drops a policy only to make it anew.
pub fn derive(table: &Relation, definition: &mut TableDefinition) {
    let attributes = table.attributes();
    let mut wanted = Vec::new();
    for numbers in table.choosing_columns() {
        let columns = numbers.iter().filter_map(|&it| attributes.iter().find(|a| a.number == it));
        let synced = |name: &str| definition.columns.iter().find(|column| column.name == name);
        if let Some((attribute, hasher)) =
            best_to_file_under(columns.filter(|it| synced(&it.name).is_some()))
        {
            wanted.extend(synced(&attribute.name).map(|column| (column.clone(), hasher)));
        }
    }
    for (column, hasher) in &wanted {
        let is_needless = |scope: &ScopeDefinition| {
            scope.is_derived && wanted.iter().all(|it| it.0.id != scope.column)
        };
        if definition.scope_on(column.id).is_none()
            && let Some(slot) = free_slot(definition, is_needless)
        {
            put(definition, derived(slot, column, hasher));
            definition.is_unfiled = true;
        }
    }
}

/// Has the scopes whose fingerprints no longer hold filed anew.
pub fn renew(table: &Relation, definition: &mut TableDefinition) -> Result<()> {
    for (scope, bound) in definition.scopes.iter_mut().zip(&Layout::of_synced(table)?.scopes) {
        if bound.hasher.is_outdated() {
            scope.form = bound.hasher.form_name().to_owned();
            scope.fingerprint = bound.hasher.fingerprint().map(str::to_owned);
            definition.is_unfiled = true;
        }
    }
    Ok(())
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
    now.is_unfiled = false;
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
        let hasher = hasher_of(table, &attribute);
        if hasher.is_err() && scope.is_derived {
            continue;
        }
        let hasher = hasher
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

/// One that is empty, or else the last whose scope may be replaced.
fn free_slot(
    table: &TableDefinition,
    gives_way: impl Fn(&ScopeDefinition) -> bool,
) -> Option<Slot> {
    let is_empty = |slot: &Slot| table.scopes.iter().all(|scope| scope.slot != *slot);
    let taken = || table.scopes.iter().rev().find(|scope| gives_way(scope)).map(|scope| scope.slot);
    (0..MAX_SCOPES as Slot).find(is_empty).or_else(taken)
}
