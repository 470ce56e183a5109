//! What a device must run: SQLite statements that are generated from the catalog.
//!
//! - `schema` declares the bare tables.
//! - `setup` writes the whole script for a new device, with the `defaults` that SQLite can compute.

mod clock;
mod defaults;
mod functions;
mod literal;
pub mod schema;
pub mod setup;
