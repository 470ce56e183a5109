//! Merges rows into their histories, and writes the winning values to the tables.
//!
//! `applier` locks each row and loads its history, and `decide` finds the winners. `table_writer` writes
//! them with the SQL of `statements`, and `effects` records what the table has made of them.

pub mod affinity;
pub mod applier;
pub mod column_rules;
pub mod decide;
pub mod effects;
pub mod hold_back;
pub mod materialize;
pub mod statements;
pub mod table_writer;
mod translations;
