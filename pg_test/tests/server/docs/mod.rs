//! The manual and the examples, as they are written.

mod examples;
mod reference;
mod tutorial;
