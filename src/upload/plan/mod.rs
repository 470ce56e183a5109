//! Decides which of an upload's rows may be tried, and in which order.

pub mod admission;
pub mod order;
pub mod parents;
