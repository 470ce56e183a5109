//! A table's scopes and images, as they are derived from its policies, and what an owner declares besides.

pub mod memberships;
pub mod scopes;
pub mod tracking;
