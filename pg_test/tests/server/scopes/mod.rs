//! Downloads that pass over other people's history.

mod bounds;
mod buckets;
mod declarations;
mod reads;
mod terms;
mod types;
