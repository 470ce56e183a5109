//! Downloads that pass over other people's history.

mod bounds;
mod buckets;
mod declarations;
mod functions;
mod maintenance;
mod reads;
mod sync_cost;
mod terms;
mod types;
