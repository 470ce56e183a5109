//! What becomes of changes that the server cannot take.

mod cuts;
mod deferred;
mod limits;
mod notices;
mod oracle;
mod order;
