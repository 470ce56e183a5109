//! What a table's owner, or the database's, does to set sync up and keep it going.

mod altered_types;
pub mod columns;
pub mod ddl;
mod describe;
pub mod filter;
mod guards;
pub mod lifecycle;
pub mod memberships;
pub mod notices;
pub mod predecessor;
pub mod private_tables;
mod refusals;
pub mod resend;
mod reshape;
mod retyping;
mod reused_names;
pub mod scopes;
mod served_as;
pub mod tracking;

use cloudsync_error::{Error, Result};
use cloudsync_pg::acl;

pub use self::guards::Firing;
pub use self::refusals::ALL_FLAGS;

pub fn require_database_owner(action: &str) -> Result<()> {
    if acl::owns_database() {
        return Ok(());
    }
    Err(Error::denied(format!("only the database's owner may {action}"), "Call this as that role."))
}
