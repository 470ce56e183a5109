//! A notice as it travels: a row of the devices' table `cloudsync_notices`.
//!
//! All of that table's columns are in its key, so one change carries a whole notice, and a trigger
//! reads its parts without parsing anything.

use cloudsync_crdt::{DevicePosition, Position, correcting_site};
use cloudsync_error::Result;
use cloudsync_wire::{Value, key, pack};

use super::rejected_rows::RefusalReason;
use super::short_hash;
use crate::catalog::TableDefinition;
pub use crate::catalog::notices::{COLUMNS, TABLE};

// The `kind` of each [`Content`].
pub const REFUSAL: &str = "refusal";
pub const OVERWRITTEN_REFUSAL: &str = "overwritten refusal";
pub const RENUMBERING: &str = "renumbering";
pub const WITHDRAWAL: &str = "withdrawal";
pub const WITHDRAWALS: &str = "withdrawals";
pub const RECHECK_BEGINS: &str = "recheck begins";
pub const KEEP: &str = "keep";
/// Withdrawals that spare the rows which a recheck has kept.
pub const UNKEPT: &str = "unkept";
/// A [`KEEP`] in a reset: the row stays, but gives up its clocks for those that follow.
pub const RENEW: &str = "renew";
pub const RESEND: &str = "resend";
pub const RESET: &str = "reset";
pub const RETRY: &str = "retry";
pub const PACK: &str = "pack";
pub const DENIAL: &str = "denial";
pub const RECHECK_ENDS: &str = "recheck ends";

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
    /// The rows that have all the `values`, which are for the first selectors in turn, and those that any
    /// further selector picks. With a recheck's number, not those that it has kept.
    Withdrawals {
        selectors: &'a [Selector<'a>],
        values: &'a [Value<'a>],
        recheck: Option<i64>,
    },
    RecheckBegins(i64),
    /// The row stays, at the end of that recheck or through the refusal at this position.
    Keep {
        table: &'a str,
        key: &'a [u8],
        recheck: i64,
    },
    /// The user may no longer read the columns that these selectors compare.
    Denial {
        selectors: &'a [Selector<'a>],
        recheck: i64,
    },
    RecheckEnds(i64),
    Renew {
        table: &'a str,
        key: &'a [u8],
        recheck: i64,
    },
    /// The device is to upload again the whole of each row that it has written after the acknowledged
    /// position, and before that one. With none, the rows with unsent edits are among those.
    Resend(Option<DevicePosition>),
    /// The same, also for its writes whose corrections came after the version `intact`. It is to forget the deletes
    /// and the notices that it has received.
    Reset {
        intact: i64,
    },
    /// The device is to upload a greeting, with which the server tries its refused rows again.
    Retry,
    /// Some of a table's rows, [packed](cloudsync_wire::pack). It belongs at position zero, where it neither
    /// waits for another notice nor keeps one from taking effect.
    Pack {
        table: &'a str,
        columns: &'a PackedColumns,
        rows: &'a [u8],
        count: usize,
    },
}

/// The names of the columns that a table's packs have, in lower case and sorted. A pack states them, and a
/// device unpacks only one that has those of its script.
pub struct PackedColumns {
    pub names: Vec<String>,
    pub as_json: String,
}

impl PackedColumns {
    /// `None` for a table whose rows are never packed.
    pub fn of(table: &TableDefinition) -> Option<Self> {
        let mut names =
            Vec::from_iter(table.other_columns().map(|it| it.name.to_ascii_lowercase()));
        names.sort_unstable();
        let as_json = serde_json::to_string(&names).expect("they are strings");
        (!table.has_blocks() && names.len() <= pack::MAX_COLUMNS).then_some(Self { names, as_json })
    }
}

/// Picks some of a table's rows. A device has a statement for each that its schema allows, so its
/// script need not change with the policies.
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
    /// That of a token and the space after it.
    pub const WIDTH: usize = 34;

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

impl<'a> Notice<'a> {
    /// For content that removes no row, and so needs no acknowledged position.
    pub fn at(position: Position, content: Content<'a>) -> Self {
        Self { position, acknowledged: DevicePosition(0), content }
    }

    pub fn key(&self) -> Result<Vec<u8>> {
        let (mut list, mut values_as_key) = (String::new(), key::encode(&[Value::Integer(0)])?);
        if let Content::Withdrawals { selectors, .. } | Content::Denial { selectors, .. } =
            self.content
        {
            list = Vec::from_iter(selectors.iter().map(|selector| selector.token())).join(" ");
        }
        if let Content::Withdrawals { values, .. } = self.content {
            values_as_key = key::encode(values)?;
        }
        if let Content::Reset { intact } = self.content {
            values_as_key = key::encode(&[Value::Blob(&correcting_site(intact))])?;
        }
        let listing = |kind, through| (kind, &list[..], &values_as_key[..], through);
        let (kind, table, key, through) = match self.content {
            Content::Refusal { table, key, last_position, is_overwritten, .. } => (
                if is_overwritten { OVERWRITTEN_REFUSAL } else { REFUSAL },
                table,
                key,
                last_position.0,
            ),
            Content::Renumbering { table, key, sent, stored } => {
                (RENUMBERING, table, key, sent << CL_BITS | stored)
            }
            Content::Withdrawal { table, key } => (WITHDRAWAL, table, key, 0),
            Content::Keep { table, key, recheck } => (KEEP, table, key, recheck),
            Content::Renew { table, key, recheck } => (RENEW, table, key, recheck),
            Content::Resend(before) => listing(RESEND, before.map_or(0, |it| it.0)),
            Content::Reset { .. } => listing(RESET, 0),
            Content::Retry => listing(RETRY, 0),
            Content::Pack { table, rows, count, .. } => (PACK, table, rows, count as i64),
            Content::Withdrawals { recheck: None, .. } => listing(WITHDRAWALS, 0),
            Content::Withdrawals { recheck: Some(recheck), .. } => listing(UNKEPT, recheck),
            Content::RecheckBegins(recheck) => listing(RECHECK_BEGINS, recheck),
            Content::Denial { recheck, .. } => listing(DENIAL, recheck),
            Content::RecheckEnds(recheck) => listing(RECHECK_ENDS, recheck),
        };
        let (sqlstate, message) = match self.content {
            Content::Refusal { reason, .. } => (&reason.sqlstate[..], &reason.message[..]),
            Content::Pack { columns, .. } => ("", &columns.as_json[..]),
            _ => ("", ""),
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
