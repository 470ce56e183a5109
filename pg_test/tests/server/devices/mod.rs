//! The real device, its script and its loop.

mod blocks;
mod convergence;
mod packs;
mod payloads;
mod setup;
mod sync_loop;
