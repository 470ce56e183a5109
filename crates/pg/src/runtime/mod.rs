//! What runs inside a backend: entry points and their callers, errors, scopes, memory and settings.

pub mod activity;
pub mod allocator;
pub mod call;
pub mod ddl;
pub mod memory;
pub mod module;
pub mod report;
pub mod resource_scope;
pub mod settings;
pub mod trigger;
