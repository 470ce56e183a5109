//! What a device must run: SQLite statements that are generated from the catalog.
//!
//! - `schema` declares the bare tables.
//! - `setup` writes the whole script for a new device, with the `defaults` that SQLite can compute.
//! - `notices` adds the triggers that undo what the server has refused.

mod clock;
mod defaults;
mod functions;
mod literal;
mod notices;
pub mod schema;
pub mod setup;
