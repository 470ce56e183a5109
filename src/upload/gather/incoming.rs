//! One row of an upload, decoded for its turn.

use std::borrow::Cow;

use cloudsync_crdt::{Author, History, Name, Sent, is_alive};
use cloudsync_host as host;
use cloudsync_wire::Value;

use crate::table::{Column, Layout, RowKey};

#[derive(Clone)]
pub struct Incoming<'p> {
    pub name: Name,
    pub value: Value<'p>,
    pub version: i64,
    pub author: Author,
}

#[derive(Clone)]
pub struct IncomingRow<'p> {
    /// Index into the upload's rows.
    pub index: usize,
    /// Index into the upload's tables.
    pub table: usize,
    pub key: RowKey,
    /// The key as its first change spells it.
    pub spelled: Cow<'p, [u8]>,
    /// The highest among its changes.
    pub cl: i64,
    /// Those with that causal length. Those of earlier lives would only be undone.
    pub changes: Vec<Incoming<'p>>,
}

impl IncomingRow<'_> {
    /// Of its first change. A device uploads only its own.
    pub fn author(&self) -> Author {
        self.changes.first().and_then(|change| change.author)
    }

    /// The row as its sender means it, which is nearly always as it came. Changes that are moved to
    /// another life become this database's, so that they reach the sender too.
    pub fn as_meant(&self, layout: &Layout, history: &History) -> Cow<'_, Self> {
        if !history.has_synthetic_cl() || self.changes.iter().any(|change| change.author.is_none())
        {
            return Cow::Borrowed(self);
        }
        let columns = || self.changes.iter().filter(|change| change.name != Name::Sentinel);
        let is_sent =
            |column: &Column| columns().any(|change| change.name.column() == Some(column.id));
        let sent = match columns().map(|change| change.version).max() {
            // In a key-only table an insert is a sentinel too, and is all that can follow a delete.
            None if layout.columns.is_empty() && is_alive(self.cl) && !is_alive(history.cl()) => {
                Sent::EveryColumn { highest_version: 1 }
            }
            None => Sent::SentinelAlone,
            Some(highest_version) if layout.columns.iter().all(is_sent) => {
                Sent::EveryColumn { highest_version }
            }
            Some(_) => Sent::SomeColumns,
        };
        let cl = history.life_meant(self.cl, sent, self.author());
        if cl == self.cl {
            return Cow::Borrowed(self);
        }
        let changes = self.changes.iter().map(|change| Incoming { author: None, ..change.clone() });
        let changes = host::collect(changes);
        let (key, spelled) = (self.key.clone(), self.spelled.clone());
        Cow::Owned(Self { key, spelled, cl, changes, ..*self })
    }
}
