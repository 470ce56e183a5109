//! Logs the control data by which downloads follow a user's access to rows.
//!
//! - `images` records the old values of updated and deleted rows.
//! - `catch_up` has tables sent again to devices whose schema has changed.
//! - `recheck` puts a recheck in the log, with the versions that its replay needs.
//! - `buckets` says which buckets rechecks are in, so that a reader meets only its own.

pub mod buckets;
pub mod catch_up;
pub mod images;
pub mod recheck;
