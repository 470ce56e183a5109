//! What an operator does.

mod live_upgrade;
mod private_tables;
mod recovery;
mod settings;
mod status;
mod upgrade;
