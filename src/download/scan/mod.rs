//! Finds the log's entries in position order. Nothing here looks at a user's table.

pub mod backward;
pub mod bucket_merge;
pub mod entries;
pub mod lookahead;
