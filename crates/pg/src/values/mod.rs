//! Datums, their types, and their forms as text.

pub mod datum;
pub(super) mod encoding;
pub mod format;
pub mod scalar;
pub mod text;
pub mod types;
