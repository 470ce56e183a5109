//! Turns notices on and off.

use cloudsync_error::{Error, Result, SqlState};

use crate::catalog::{CatalogChange, Kind, notices, settings};

/// Stores the setting `notices`, and adds their table to the database's own schema or takes it out.
pub fn set(value: Option<&str>) -> Result<()> {
    let is_on = settings::is_on(value);
    // Storing the setting takes its lock, so the catalog is read after it.
    CatalogChange::begin()?.set(settings::NOTICES, value)?;
    let mut change = CatalogChange::begin()?;
    if value.is_some() && !is_on && change.catalog.tracks_any_access() {
        let message =
            "notices cannot be turned off while access is tracked or memberships are declared";
        return Err(Error::new(SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, message)
            .hint("Undo cloudsync_track_access and cloudsync_set_membership first."));
    }
    let known = change.catalog.notices_table();
    if known.is_in_schema() != is_on {
        let kind = if is_on { Kind::Notices } else { Kind::OptionalNotices };
        change.put_table(notices::definition(known.id, kind))?;
    }
    Ok(())
}
