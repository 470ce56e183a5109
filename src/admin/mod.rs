//! What a table's owner, or the database's, does to set sync up and keep it going.

pub mod column_options;
pub mod columns;
pub mod filter;
pub mod lifecycle;
pub mod maintenance;
pub mod notices;
pub mod predecessor;
pub mod prune;
pub mod resend;

use cloudsync_error::{Error, Result};
use cloudsync_pg::acl;

pub fn require_database_owner(action: &str) -> Result<()> {
    if acl::owns_database() {
        return Ok(());
    }
    Err(Error::denied(format!("only the database's owner may {action}"), "Call this as that role."))
}
