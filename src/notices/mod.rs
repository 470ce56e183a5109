//! What the server keeps for each device, and the notices by which it tells one device something.
//! `docs/refusals.md` describes them from outside.
//!
//! - `identity` says who a device is.
//! - `devices` keeps how far each has uploaded.
//! - `cases` keeps the rows of its uploads that were refused, or that wait.
//! - `notice` is the form in which the device hears of one.

pub mod cases;
pub mod devices;
mod identity;
pub mod notice;

pub use identity::{CaseId, DeviceId, User};
