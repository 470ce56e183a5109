//! The column settings that change what devices are sent: `class` and `sync`.
//!
//! Both are kept in fields of their own. Earlier releases stored any setting and ignored it, so an
//! entry of that name among a column's free-form settings means nothing.

use cloudsync_error::{Error, Result, SqlState, required};
use cloudsync_pg::{Attribute, Lock, Relation, lookup, report};

use crate::capture::rewrite::{Affected, Rewrite};
use crate::catalog::{CatalogChange, ColumnDefinition, TableDefinition};
use crate::codec::Codec;
use crate::ddl::reshape::{self, Retyped};
use crate::ddl::{describe, eligibility};
use crate::table::names;

pub const CLASS: &str = "class";
pub const SYNC: &str = "sync";

/// Sends a column's numbers as their digits or its arrays as JSON, or with no class, as its type has it.
pub fn set_class(table_name: &str, column_name: &str, class: Option<&str>) -> Result<()> {
    let [is_text, is_json] =
        ["text", "json"].map(|name| class.is_some_and(|it| it.eq_ignore_ascii_case(name)));
    if let Some(class) = class.filter(|_| !is_text && !is_json) {
        let message = format!("a column cannot be given the class \"{class}\"");
        return Err(Error::bad_argument(
            message,
            "Pass 'text', 'json', or NULL for its type's own class.",
        ));
    }
    let (table, old) = names::lock_synced(table_name, Lock::AccessExclusive)?;
    let attribute = find_attribute(&table, column_name)?;
    let codec = Codec::new(attribute.type_id, attribute.type_modifier);
    let is_in_key = old.key_columns().any(|part| part.name == attribute.name);
    if is_json && (!codec.is_array() || is_in_key) {
        return Err(unsuitable(
            &table,
            column_name,
            "cannot be sent as JSON",
            "The class json is for arrays outside the key.",
        ));
    }
    if is_text && !codec.is_number() && codec.class() != "text" {
        let type_name = lookup::type_name(attribute.type_id);
        let why = format!("cannot be sent as text, since it has the type {type_name}");
        let hint = "The class text is for numbers. A device holds this type exactly as it is.";
        return Err(unsuitable(&table, column_name, &why, hint));
    }

    let mut wanted = TableDefinition::clone(&old);
    let mut all = wanted.columns.iter_mut().chain(&mut wanted.server_only);
    let column = all.find(|column| column.name == attribute.name).ok_or_else(|| {
        unsuitable(&table, column_name, "is not synced", "Generated columns stay on the server.")
    })?;
    let was_sent_as = (column.is_sent_as_text, column.is_sent_as_json);
    column.is_sent_as_text = is_text && codec.is_number();
    column.is_sent_as_json = is_json;
    column.settings.remove(CLASS);

    let mut retyped = Retyped::Nothing;
    let mut rewrite = Rewrite::default();
    if (column.is_sent_as_text, column.is_sent_as_json) != was_sent_as {
        if old.key.contains(&column.id) {
            retyped = Retyped::KeyCast;
        } else if old.column(column.id).is_some() {
            // Devices hold what the other class has made of the values.
            rewrite.columns.push((column.id, Affected::NotNull));
        }
    }
    store(table, &wanted, retyped, rewrite)
}

/// Keeps a column on the server with `off`, and syncs it again with `on` or no value.
pub fn set_sync(table_name: &str, column_name: &str, value: Option<&str>) -> Result<()> {
    let is_off = match value.map(str::to_ascii_lowercase).as_deref() {
        Some("off") => true,
        Some("on") | None => false,
        Some(other) => {
            let message = format!("\"{other}\" is not a value for a column's setting sync");
            return Err(Error::bad_argument(message, "Pass 'on' or 'off'."));
        }
    };
    let (table, old) = names::lock_synced(table_name, Lock::AccessExclusive)?;
    let attribute = find_attribute(&table, column_name)?;
    let mut wanted = TableDefinition::clone(&old);
    let synced = take(&mut wanted.columns, &attribute.name);
    let known = synced.or_else(|| take(&mut wanted.server_only, &attribute.name));
    // A generated column is not known. Its setting counts once it is made a plain one.
    let mut column = known.unwrap_or_else(|| wanted.new_column(&attribute.name));
    column.settings.remove(SYNC);
    if is_off {
        check_may_stay_on_server(&table, &old, &attribute)?;
        wanted.server_only.push(column);
    } else {
        wanted.columns.push(column);
    }
    store(table, &wanted, Retyped::Nothing, Rewrite::default())
}

fn take(columns: &mut Vec<ColumnDefinition>, name: &str) -> Option<ColumnDefinition> {
    let index = columns.iter().position(|column| column.name == name)?;
    Some(columns.remove(index))
}

fn check_may_stay_on_server(
    table: &Relation,
    definition: &TableDefinition,
    attribute: &Attribute,
) -> Result<()> {
    let name = &attribute.name;
    let Some(column) = definition.columns.iter().find(|column| column.name == *name) else {
        return Ok(());
    };
    if definition.key.contains(&column.id) {
        let hint = "Devices know a row by its key. Choose a column outside it.";
        return Err(unsuitable(table, name, "is part of the key, and must be synced", hint));
    }
    if definition.scope_on(column.id).is_some_and(|scope| !scope.is_derived) {
        let hint = "Call cloudsync_clear_scope for it first.";
        return Err(unsuitable(table, name, "is a scope, and must be synced", hint));
    }
    if column.is_block {
        return Err(Error::unsupported(
            format!("block column \"{name}\" must stay synced"),
            "Devices would keep its blocks. Move the text to a new column.",
        ));
    }
    // This is no error, since a trigger may fill the column, or devices may only ever update.
    if eligibility::needs_a_value(table, attribute) {
        let message = format!(
            "devices cannot insert into table \"{}\" unless a trigger fills column \"{name}\", \
             which is NOT NULL and has no default",
            table.name()
        );
        let hint = "Give the column a default, or drop its NOT NULL.";
        report::warn(&Error::new(SqlState::ERRCODE_WARNING, message).hint(hint));
    }
    Ok(())
}

fn find_attribute(table: &Relation, name: &str) -> Result<Attribute> {
    let hint = "Pass the column's name without quotes.";
    names::find_column(table, name).ok_or_else(|| unsuitable(table, name, "does not exist", hint))
}

fn unsuitable(table: &Relation, column: &str, why: &str, hint: &str) -> Error {
    Error::bad_argument(format!("column \"{column}\" of table \"{}\" {why}", table.name()), hint)
}

/// Makes `wanted` the table's definition, and its log fit that, as after DDL.
fn store(
    table: Relation,
    wanted: &TableDefinition,
    retyped: Retyped,
    rewrite: Rewrite,
) -> Result<()> {
    let now = describe::describe(&table, wanted)?;
    drop(table);
    let mut change = CatalogChange::of_table(now.id)?;
    let old = required(change.catalog.table(now.id).cloned())?;
    if now == *old {
        return Ok(());
    }
    reshape::adjust(&mut change, &old, now, retyped, rewrite)
}
