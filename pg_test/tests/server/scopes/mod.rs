//! Downloads that pass over other people's history.

mod bounds;
mod buckets;
mod declarations;
mod maintenance;
mod reads;
mod terms;
mod types;
