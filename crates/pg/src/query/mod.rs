//! Statements and expressions: running them, and looking into their trees and plans.

pub mod condition;
pub mod executor;
pub mod expression;
pub mod planner_support;
pub mod policy;
pub mod spi;
pub mod stream;
pub mod when_clause;
