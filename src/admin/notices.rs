//! Turns notices on and off.

use cloudsync_error::{Error, Result, SqlState};

use crate::catalog::{CatalogChange, Kind, settings};
use crate::device::notice;

/// Stores the setting `notices`, and adds their table to the devices' schema or takes it out.
pub fn set(value: Option<&str>) -> Result<()> {
    let is_on = settings::is_on(value);
    // Storing the setting takes its lock, so the catalog is read after it.
    CatalogChange::begin()?.set(settings::NOTICES, value)?;
    let mut change = CatalogChange::begin()?;
    let known = change.catalog.notices_table().cloned();
    if known.as_ref().is_some_and(|table| table.is_in_schema()) == is_on {
        return Ok(());
    }
    if !is_on && change.catalog.tracks_any_access() {
        let message =
            "notices cannot be turned off while access is tracked or memberships are declared";
        return Err(Error::new(SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, message)
            .hint("Undo cloudsync_track_access and cloudsync_set_membership first."));
    }
    let id = match known {
        Some(table) => table.id,
        None => change.reserve_table_id()?,
    };
    let kind = if is_on { Kind::Notices } else { Kind::FormerNotices };
    change.put_table(notice::definition(id, kind))?;
    Ok(())
}
