//! What tells an operator why a sync is slow, stuck or incomplete. `docs/troubleshooting.md` explains
//! it.

pub mod devices;
pub mod index_advice;
pub mod policy_report;
pub mod refusals;
mod sample;
pub mod slow_call;
pub mod status;
mod sweeps;
