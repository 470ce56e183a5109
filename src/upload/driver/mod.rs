//! Driver.

pub mod attempts;
pub mod blame;
pub mod deferred;
pub mod races;
pub mod sift;
pub mod stepwise;
