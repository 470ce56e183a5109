//! What an owner declares: scopes, tracking and memberships.

pub mod memberships;
pub mod scopes;
pub mod tracking;

use cloudsync_error::{Error, Result};

use crate::catalog::Catalog;

/// `what` is the subject of the error's sentence.
fn require_notices(catalog: &Catalog, what: &str) -> Result<()> {
    if catalog.sets_up_notices() {
        return Ok(());
    }
    Err(Error::wrong_state(
        format!("{what} needs notices, which are off"),
        "Call cloudsync_set('notices', NULL) first.",
    ))
}
