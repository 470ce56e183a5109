//! Decides what the current user gets of an entry.
//!
//! - `reader` finds an entry's row and asks the policies about it, and `changes` makes a change of each
//!   of its clocks, under the `names` of the download's schema.
//! - `open_table` is what it keeps for each table, and judges deletes and move-outs.
//! - `delivery` makes a notice or a row's changes of a control entry.
//! - `findings` compares each verdict with the device's access record.
//! - `access_path` asks the policies which buckets of the log can hold anything for the user.
//! - `freshness` makes sure that all of this goes by the definitions that held for the snapshot.

pub mod access_path;
pub mod changes;
pub mod delivery;
pub mod findings;
pub mod freshness;
pub mod names;
pub mod open_table;
pub mod reader;
pub mod recipient;
