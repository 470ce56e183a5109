//! Turns notices on and off.

use cloudsync_error::Result;

use crate::catalog::{CatalogChange, Kind, notices, settings};

/// Stores the setting `notices`, and adds their table to the database's own schema or takes it out.
pub fn set(value: Option<&str>) -> Result<()> {
    let is_on = settings::is_on(value);
    // Storing the setting takes its lock, so the catalog is read after it.
    CatalogChange::begin()?.set(settings::NOTICES, value)?;
    let mut change = CatalogChange::begin()?;
    let known = change.catalog.notices_table();
    if known.is_in_schema() != is_on {
        let kind = if is_on { Kind::Notices } else { Kind::OptionalNotices };
        change.put_table(notices::definition(known.id, kind))?;
    }
    Ok(())
}
