//! What the server keeps for each device, and the notices by which it tells one device something.
//! `docs/uploads.md` describes them from outside.
//!
//! - `identity` says who a device is.
//! - `state` keeps how far each has uploaded, and in which schema.
//! - `greeting` is what a device uploads after a script has given it a schema.
//! - `profile` is what the server has learnt from that.
//! - `record` keeps what the policies have answered for it.
//! - `rejected_rows` keeps the rows of its uploads that were refused, or that wait, and `summary` lists them.
//! - `roster` lists all devices.
//! - `usage` counts what all of one user's devices have made the server store.
//! - `notice` is the form in which the device hears of one.

pub mod greeting;
mod identity;
pub mod notice;
pub mod profile;
pub mod record;
pub mod rejected_rows;
pub mod roster;
pub mod state;
mod summary;
pub mod usage;

pub use self::identity::{DeviceId, RejectionId, User, short_hash};
