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
    /// Whether it is sent only to make a row whole that its device sends again.
    pub is_filler: bool,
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
    /// Whether a device with notices has inserted the row, and no earlier upload has done so for it.
    pub is_new_insert: bool,
    /// Whether its sender can be told of a refusal.
    pub is_partial: bool,
    /// If the row is sent again, the version of the log after which the server may have lost it.
    pub resent_since: Option<i64>,
    /// Its table's, above which a new life must start.
    pub floor: i64,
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
        let cl = self.life_meant(layout, history);
        if cl == self.cl || self.changes.iter().any(|change| change.author.is_none()) {
            return Cow::Borrowed(self);
        }
        let changes = self.changes.iter().map(|change| Incoming { author: None, ..change.clone() });
        let (key, spelled, changes) =
            (self.key.clone(), self.spelled.clone(), host::collect(changes));
        Cow::Owned(Self { key, spelled, cl, changes, ..*self })
    }

    /// Whether its changes are to a row of an earlier table that had this one's name.
    pub fn is_of_earlier_table(&self, layout: &Layout, history: &History) -> bool {
        self.cl < layout.table.cl_floor && layout.table.cl_floor < history.cl()
    }

    fn life_meant(&self, layout: &Layout, history: &History) -> i64 {
        let cl = self.life_meant_by_history(layout, history);
        let begins_life = is_alive(cl) && cl > history.cl() && !is_alive(history.cl());
        if begins_life { cl.max(self.floor + 1) } else { cl }
    }

    fn life_meant_by_history(&self, layout: &Layout, history: &History) -> i64 {
        let mut cl = self.cl;
        // An insert that is sent again came before whatever has ended the row's life since the loss.
        let is_outlived =
            self.resent_since.is_some_and(|it| history.is_later_than(&Name::Sentinel, it));
        if is_outlived && !is_alive(history.cl()) {
            return cl;
        }
        if history.has_synthetic_cl() {
            cl = history.life_meant(cl, self.sent(layout, history), self.author());
        }
        // An edit that cannot be reported must not be lost to the new table's clocks.
        let takes_over = || {
            !self.is_partial && self.is_of_earlier_table(layout, history) && is_alive(history.cl())
        };
        if cl >= history.cl() || !(self.is_new_insert && !is_outlived || takes_over()) {
            return cl;
        }
        // The device has not received all of the key's deletes.
        history.cl() + i64::from(is_alive(cl) != is_alive(history.cl()))
    }

    fn sent(&self, layout: &Layout, history: &History) -> Sent {
        let columns = || self.changes.iter().filter(|change| change.name != Name::Sentinel);
        let is_sent =
            |column: &Column| columns().any(|change| change.name.column() == Some(column.id));
        match columns().map(|change| change.version).max() {
            // In a key-only table an insert is a sentinel too, and is all that can follow a delete.
            None if layout.columns.is_empty() && is_alive(self.cl) && !is_alive(history.cl()) => {
                Sent::EveryColumn { highest_version: 1 }
            }
            None => Sent::SentinelAlone,
            Some(highest_version) if layout.columns.iter().all(is_sent) => {
                Sent::EveryColumn { highest_version }
            }
            Some(_) => Sent::SomeColumns,
        }
    }
}
