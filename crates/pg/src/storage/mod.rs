//! Rows on their pages: scans, writes, snapshots and transactions. No privilege or policy is checked here.

pub mod btree;
pub mod deadlock;
pub mod heap;
pub mod index_list;
pub mod lock;
pub mod row;
pub mod scan;
pub mod snapshot;
pub mod xact;
