//! Devices that have not followed a migration yet.

mod access;
mod oracle;
mod scripts;
mod serving;
