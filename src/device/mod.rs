//! What a device must run: SQLite statements that are generated from the catalog.

pub mod schema;
