//! Datums, their types, and their forms as text.

pub(super) mod encoding;
pub mod field;
pub mod format;
pub mod scalar;
pub mod text;
pub mod types;
