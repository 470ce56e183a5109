//! What a download serves, and what it costs.

mod bounds;
mod execution_budget;
mod migrations;
mod ranges;
mod streams;
mod tiling;
mod waiting;
mod watermark;
mod windows;
