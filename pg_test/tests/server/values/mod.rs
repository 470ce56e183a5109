//! Values on the wire.

mod spellings;
mod types;
mod vectors;
