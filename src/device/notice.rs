//! A notice as it travels: a row of the devices' table `cloudsync_notices`.
//!
//! All of that table's columns are in its key, so one change carries a whole notice, and a trigger
//! reads its parts without parsing anything.

use cloudsync_crdt::{DevicePosition, Position};
use cloudsync_error::Result;
use cloudsync_wire::{Value, key};

use super::rejected_rows::RefusalReason;
use super::short_hash;
pub use crate::catalog::notices::{COLUMNS, TABLE};

// The `kind` of each [`Content`].
pub const REFUSAL: &str = "refusal";
pub const OVERWRITTEN_REFUSAL: &str = "overwritten refusal";
pub const RENUMBERING: &str = "renumbering";
pub const WITHDRAWAL: &str = "withdrawal";
pub const WITHDRAWALS: &str = "withdrawals";

/// A renumbering has its two causal lengths side by side in `through`.
pub const CL_BITS: u32 = 31;

pub struct Notice<'a> {
    /// In the server's log.
    pub position: Position,
    /// The server has judged the device's changes up to this position of the device's.
    pub acknowledged: DevicePosition,
    pub content: Content<'a>,
}

/// Each `key` is a row's, as the device spells it.
pub enum Content<'a> {
    /// The device's changes to the row have been refused, up to `last_position`.
    Refusal {
        table: &'a str,
        key: &'a [u8],
        last_position: DevicePosition,
        reason: &'a RefusalReason,
        /// If so, only a device that still holds the last of those changes acts on it.
        is_overwritten: bool,
    },
    /// The causal length that the device has `sent` is `stored` as another.
    Renumbering {
        table: &'a str,
        key: &'a [u8],
        sent: i64,
        stored: i64,
    },
    Withdrawal {
        table: &'a str,
        key: &'a [u8],
    },
    /// All rows that any of the selectors picks. `value` is for those that compare a column.
    Withdrawals {
        selectors: &'a [Selector<'a>],
        value: Value<'a>,
    },
}

/// Picks some of a table's rows. A device has a statement for each that its schema allows, so its
/// script need not change with the scopes, the memberships or what is tracked.
#[derive(Clone, Copy)]
pub enum Selector<'a> {
    All {
        table: &'a str,
    },
    WithValue {
        table: &'a str,
        column: &'a str,
    },
    /// Those of which that column has yet to arrive.
    Lacking {
        table: &'a str,
        column: &'a str,
    },
}

impl Selector<'_> {
    /// What stands for it in a notice. A name could be part of another, and this cannot.
    pub fn token(self) -> String {
        let (kind, table, column) = match self {
            Self::All { table } => ('*', table, ""),
            Self::WithValue { table, column } => ('=', table, column),
            Self::Lacking { table, column } => ('?', table, column),
        };
        format!("{}{kind}{}", token_of(table), token_of(column))
    }
}

/// That of a table starts the tokens of all its selectors.
pub fn token_of(name: &str) -> String {
    format!("{:016x}", short_hash(name.to_ascii_lowercase().as_bytes()))
}

impl Notice<'_> {
    pub fn key(&self) -> Result<Vec<u8>> {
        let tokens: Vec<_>;
        let list;
        let value_as_key;
        let (kind, table, key) = match self.content {
            Content::Refusal { table, key, is_overwritten: false, .. } => (REFUSAL, table, key),
            Content::Refusal { table, key, .. } => (OVERWRITTEN_REFUSAL, table, key),
            Content::Renumbering { table, key, .. } => (RENUMBERING, table, key),
            Content::Withdrawal { table, key } => (WITHDRAWAL, table, key),
            Content::Withdrawals { selectors, value } => {
                tokens = selectors.iter().map(|selector| selector.token()).collect();
                list = tokens.join(" ");
                value_as_key = key::encode(&[value])?;
                (WITHDRAWALS, &list[..], &value_as_key[..])
            }
        };
        let (through, sqlstate, message) = match self.content {
            Content::Refusal { last_position, reason, .. } => {
                (last_position.0, &reason.sqlstate[..], &reason.message[..])
            }
            Content::Renumbering { sent, stored, .. } => (sent << CL_BITS | stored, "", ""),
            _ => (0, "", ""),
        };
        Ok(key::encode(&[
            Value::Integer(self.position.0),
            Value::Text(kind.as_bytes()),
            Value::Text(table.as_bytes()),
            Value::Blob(key),
            Value::Integer(self.acknowledged.0),
            Value::Integer(through),
            Value::Text(sqlstate.as_bytes()),
            Value::Text(message.as_bytes()),
        ])?)
    }
}
