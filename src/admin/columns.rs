//! The settings of tables and columns, block mode among them.

use std::collections::BTreeMap;

use cloudsync_error::{Error, Result};
use cloudsync_pg::Lock;

use super::{column_options, filter};
use crate::capture::Backfill;
use crate::catalog::{Algorithm, CatalogChange, TableDefinition};
use crate::ddl::recording;
use crate::table::{Layout, names};

const MAX_DELIMITER_LEN: usize = 255;

/// Sets `key`, or removes it if there is no value.
fn store(settings: &mut BTreeMap<String, String>, key: &str, value: Option<&str>) {
    match value {
        Some(value) => settings.insert(key.to_owned(), value.to_owned()),
        None => settings.remove(key),
    };
}

/// Changes one setting of a table. A NULL key removes all of its free-form settings, and leaves the
/// filter and the algorithm as they are.
pub fn set_table(name: &str, key: Option<&str>, value: Option<&str>) -> Result<()> {
    if key == Some("filter") {
        return filter::set(name, value);
    }
    let (_table, definition) = names::lock_synced(name, Lock::ShareRowExclusive)?;
    let mut definition = TableDefinition::clone(&definition);
    match key {
        Some("algo") => {
            let wanted = value.map(Algorithm::from_name).transpose()?;
            if wanted == Some(definition.algorithm) {
                return Ok(());
            }
            let message =
                format!("the algorithm of table \"{name}\" cannot be changed while it is synced");
            return Err(Error::wrong_state(
                message,
                "Call cloudsync_cleanup, then cloudsync_init.",
            ));
        }
        Some(key) => store(&mut definition.settings, key, value),
        None => definition.settings.clear(),
    }
    CatalogChange::begin()?.put_table(definition)?;
    Ok(())
}

/// Changes one setting of a column in `table`, without storing it. Returns whether the column's
/// text is now cut into blocks differently.
pub fn configure_column(
    table: &mut TableDefinition,
    layout: &Layout,
    name: &str,
    key: &str,
    value: Option<&str>,
) -> Result<bool> {
    let unsuitable = |why: &str| {
        let message = format!("column \"{name}\" of table \"{}\" {why}", layout.table.name);
        Error::bad_argument(message, "Blocks are for synced text columns outside the key.")
    };
    let column = table.columns.iter_mut().find(|column| column.name.eq_ignore_ascii_case(name));
    let column = column.ok_or_else(|| unsuitable("does not exist, or is not synced"))?;
    let before = column.delimiter().map(str::to_owned);
    match (key, value) {
        ("algo", Some(algorithm)) if algorithm.eq_ignore_ascii_case("block") => {
            let index =
                layout.index_of(column.id).ok_or_else(|| unsuitable("is part of the key"))?;
            if !layout.columns[index].codec.is_plain_text() {
                return Err(unsuitable("is not text or varchar"));
            }
            column.is_block = true;
        }
        ("algo", _) if column.is_block => {
            let message = format!("column \"{name}\" cannot leave block mode");
            return Err(Error::unsupported(
                message,
                "Devices go on sending its blocks. Move the text to a new column.",
            ));
        }
        ("delimiter", Some(delimiter)) if delimiter.len() > MAX_DELIMITER_LEN => {
            return Err(Error::bad_argument(
                "the delimiter is too long",
                format!("Keep it within {MAX_DELIMITER_LEN} bytes."),
            ));
        }
        // A device goes back to the default when it reads an empty delimiter from its settings.
        ("delimiter", Some("")) => store(&mut column.settings, key, None),
        _ => store(&mut column.settings, key, value),
    }
    Ok(column.delimiter() != before.as_deref())
}

pub fn set_column(name: &str, column: &str, key: &str, value: Option<&str>) -> Result<()> {
    match key {
        column_options::CLASS => return column_options::set_class(name, column, value),
        column_options::SYNC => return column_options::set_sync(name, column, value),
        _ => {}
    }
    let (table, definition) = names::lock_synced(name, Lock::ShareRowExclusive)?;
    let mut definition = TableDefinition::clone(&definition);
    let is_cut_anew =
        configure_column(&mut definition, &*Layout::of_synced(&table)?, column, key, value)?;
    drop(table);
    let definition = CatalogChange::begin()?.put_table(definition)?;
    if is_cut_anew {
        // This records only the rows whose stored blocks no longer join to their text.
        recording::start_capture(&definition.leaves(), Backfill::Missing)?;
    }
    Ok(())
}
