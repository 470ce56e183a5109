//! What the system catalogs say: relations, indexes, operators and privileges, and when they change.

pub mod acl;
pub mod attribute_changes;
pub mod defaults;
mod definitions;
pub mod index;
pub mod index_definition;
pub mod invalidation;
pub mod lookup;
pub mod operator;
pub mod partitions;
pub mod relation;
