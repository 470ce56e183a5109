//! Every test that needs real connections, a cluster of its own or a device.

mod access;
mod adoption;
mod defaults;
mod devices;
mod docs;
mod download;
mod healing;
mod old_schemas;
mod operations;
mod pruning;
mod refusals;
mod scopes;
mod tables;
mod upload;
mod values;
