//! Taking over from sqlite-sync's extension.

mod keys;
mod tenants;
