//! Turns notices on and off.

use crate::catalog::{CatalogChange, Kind, settings};
use crate::error::{Error, Result};
use crate::notices::notice;
use crate::store::Private;

/// Stores the setting `notices`, and adds their table to the devices' schema or takes it out.
pub fn set(value: Option<&str>) -> Result<()> {
    let is_on = match value.map(str::to_ascii_lowercase).as_deref() {
        Some("on") => true,
        Some("off") | None => false,
        Some(other) => {
            let message = format!("\"{other}\" is not a value for the setting notices");
            return Err(Error::bad_argument(message, "Pass 'on' or 'off'."));
        }
    };
    // Storing the setting takes its lock, so the catalog is read after it.
    CatalogChange::begin()?.set(settings::NOTICES, value)?;
    let mut change = CatalogChange::begin()?;
    let known = change.catalog.notices_table().cloned();
    if known.as_ref().is_some_and(|table| table.is_in_schema()) == is_on {
        return Ok(());
    }
    if is_on {
        check_can_turn_on()?;
    }
    let id = match known {
        Some(table) => table.id,
        None => change.reserve_table_id()?,
    };
    let kind = if is_on { Kind::Notices(change.catalog.generation) } else { Kind::FormerNotices };
    change.put_table(notice::definition(id, kind))?;
    Ok(())
}

fn check_can_turn_on() -> Result<()> {
    if !Private::Refusals.exists() {
        return Err(Error::wrong_state(
            "notices need version 0.3.0 of the extension's tables",
            "Run ALTER EXTENSION cloudsync UPDATE.",
        ));
    }
    Ok(())
}
