//! Clocks that stand above what their device has counted to, and must not beat its next write.
//!
//! Sometimes the server has to raise a clock without anybody having written: its value must reach
//! peers that hold another under the old number. A device that has not downloaded yet still counts
//! on from that old number, so its next write would lose to a clock that only stands in for what
//! came before it. Such a clock therefore remembers whom it gives way to.

use cloudsync_wire::SiteId;

use crate::{Author, Clock, History, Name, is_alive};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GivesWay {
    /// `None` for any device.
    pub to: Option<SiteId>,
    /// The highest column version of that device's that the clock has accounted for.
    pub above: i64,
}

impl GivesWay {
    pub(crate) fn is_for(&self, author: Author) -> bool {
        author.is_some() && (self.to.is_none() || self.to == author)
    }
}

impl Clock {
    /// A clock of this database's, one above `version`.
    pub(crate) fn standing_in(version: i64, gives_way: GivesWay) -> Self {
        Self { gives_way: Some(Box::new(gives_way)), ..Self::new(version + 1, None) }
    }
}

/// What an upload holds for one life of a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sent {
    /// In a table that has other columns than its key.
    SentinelAlone,
    SomeColumns,
    EveryColumn {
        highest_version: i64,
    },
}

impl History {
    /// Whether the row's causal length is one that its devices may not have counted to.
    pub fn life_stands_in(&self) -> bool {
        self.clock(&Name::Sentinel).is_some_and(|clock| clock.gives_way.is_some())
    }

    /// The causal length that a device means by `cl`. It differs only for a row that sqlite-sync's
    /// server deleted or inserted under another spelling of its key, which the device did not count.
    pub fn life_meant(&self, cl: i64, sent: Sent) -> i64 {
        let sentinel = self.clock(&Name::Sentinel);
        let Some(gives_way) = sentinel.and_then(|clock| clock.gives_way.as_deref()) else {
            return cl;
        };
        let is_one_behind = cl == self.cl - 1;
        match sent {
            // The device holds the row under an even length. Before 1.2 its delete adds just one.
            Sent::SentinelAlone if is_alive(self.cl) && cl == self.cl => self.cl + 1,
            Sent::SentinelAlone => cl,
            _ if is_alive(self.cl) && is_one_behind => self.cl,
            // The device has lost the row and kept its clocks, so its insert starts no new life.
            Sent::EveryColumn { highest_version }
                if is_one_behind && highest_version > gives_way.above =>
            {
                self.cl + 1
            }
            _ => cl,
        }
    }
}
