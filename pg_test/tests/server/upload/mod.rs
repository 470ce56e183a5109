//! What an upload writes.

mod bad_payloads;
mod concurrency;
mod corrections;
mod fragments;
mod memory;
mod order;
mod planted_clocks;
mod security;
mod writes;
