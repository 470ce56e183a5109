//! The SQL functions. Each describes its arguments and result, and calls the module that does the
//! work. `sql/functions.sql` declares them.
//!
//! One that has nothing to report returns `()`, which SQL sees as true.

mod change_row;
mod changes;
mod diagnose;
mod download;
mod export;
mod identity;
mod tables;
mod triggers;
mod upload;
mod values;
mod window;

use cloudsync_error::{Error, Result};
use cloudsync_wire::SiteId;

#[cfg(any(test, feature = "pg_test"))]
pub fn signatures() -> Vec<crate::typed::function::Signature> {
    let files = [
        changes::signatures,
        diagnose::signatures,
        download::signatures,
        identity::signatures,
        tables::signatures,
        triggers::signatures,
        upload::signatures,
        values::signatures,
        window::signatures,
    ];
    files.into_iter().flat_map(|signatures| signatures()).collect()
}

/// `name` is that of the argument.
fn site_id<'a>(bytes: &'a [u8], name: &str) -> Result<&'a SiteId> {
    bytes.try_into().map_err(|_| {
        Error::bad_argument(
            format!("{name} must have 16 bytes, and has {}", bytes.len()),
            "Pass the device's cloudsync_siteid(). cloudsync_uuid_blob reads its text form.",
        )
    })
}
