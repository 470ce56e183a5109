//! A notice as it travels: a row of the devices' table `cloudsync_notices`.
//!
//! All of that table's columns are in its key, so one change carries a whole notice, and a trigger
//! reads its parts without parsing anything.

use cloudsync_crdt::{Position, TableId};
use cloudsync_wire::{Value, key};

use super::cases::Why;
use crate::catalog::{ColumnDefinition, Kind, TableDefinition};
use crate::error::Result;

pub const TABLE: &str = "cloudsync_notices";

/// The `kind` of a notice that a row's changes were refused.
pub const REFUSAL: &str = "refusal";

/// Each with its class, in the order of [`Notice::key`].
const COLUMNS: [(&str, &str); 8] = [
    ("position", "integer"),
    ("kind", "text"),
    ("tbl", "text"),
    ("pk", "blob"),
    ("mark", "integer"),
    ("through", "integer"),
    ("sqlstate", "text"),
    ("message", "text"),
];

pub fn definition(id: TableId, kind: Kind) -> TableDefinition {
    let mut table = TableDefinition { id, name: TABLE.to_owned(), kind, ..Default::default() };
    for (name, class) in COLUMNS {
        let column = ColumnDefinition { class: class.to_owned(), ..table.new_column(name) };
        table.key.push(column.id);
        table.columns.push(column);
    }
    table
}

pub struct Notice<'a> {
    /// In the server's log.
    pub position: Position,
    pub table: &'a str,
    /// As the device spells it.
    pub key: &'a [u8],
    /// The server has judged the device's changes up to this position of the device's.
    pub mark: Position,
    /// Those to this row up to here have been refused.
    pub through: Position,
    pub why: &'a Why,
}

impl Notice<'_> {
    pub fn key(&self) -> Result<Vec<u8>> {
        Ok(key::encode(&[
            Value::Integer(self.position.0),
            Value::Text(REFUSAL.as_bytes()),
            Value::Text(self.table.as_bytes()),
            Value::Blob(self.key),
            Value::Integer(self.mark.0),
            Value::Integer(self.through.0),
            Value::Text(self.why.sqlstate.as_bytes()),
            Value::Text(self.why.message.as_bytes()),
        ])?)
    }
}
