//! Real servers and real devices, for the tests, the benchmark and the demo.

mod changes;
mod cluster;
mod connection;
mod device;
mod download;
pub mod fixtures;
pub mod going_back;
pub mod patroni;
mod phone;
mod pooler;
mod sync_loop;

pub use changes::{Owned, changes_in, payload_of};
pub use cluster::{Cluster, Db};
pub use connection::Conn;
pub use device::{Backup, Device};
pub use download::{Chunk, Download, OTHER_SITE};
pub use phone::Phone;
pub use pooler::Pooler;
pub use sync_loop::Request;

/// A path in the checkout.
pub fn project_file(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}
