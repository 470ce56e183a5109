//! Synthetic clocks stand above what their device has counted to, and must not beat its next write.
//!
//! Sometimes the server has to raise a clock without anybody having written: its value must reach
//! peers that hold another under the old number. A device that has not downloaded yet still counts
//! on from that old number, so its next write would lose to a clock that only represents what
//! came before it. Such a clock therefore remembers whom it gives way to.

use crate::{Author, Clock, History, Name, is_alive};

/// Which writes beat a clock although their versions are not above its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Yields {
    /// The writer's later ones. Other devices' writes are compared with the clock as usual.
    ToWriter,
    /// Any device's with a version above that of the write.
    ToLaterWrites,
    /// Those, and another device's with the same version and a greater value.
    ToLaterWritesAndTies,
}

/// The write that a synthetic clock represents.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GivesWay {
    pub writer: Author,
    /// The highest version of the writer's that the clock has accounted for.
    pub above: i64,
    pub yields: Yields,
}

impl GivesWay {
    pub(crate) fn to_any_device(above: i64) -> Self {
        Self { writer: None, above, yields: Yields::ToLaterWrites }
    }

    pub(crate) fn is_of(&self, author: Author) -> bool {
        author.is_some() && self.writer == author
    }
}

impl Clock {
    /// A clock of this database's, one above `version`.
    pub(crate) fn synthetic(version: i64, gives_way: GivesWay) -> Self {
        Self { gives_way: Some(Box::new(gives_way)), ..Self::new(version + 1, None) }
    }
}

/// What an upload holds for one life of a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sent {
    SentinelAlone,
    SomeColumns,
    EveryColumn { highest_version: i64 },
}

impl History {
    /// Whether the row's causal length is one that its devices may not have counted to.
    pub fn has_synthetic_cl(&self) -> bool {
        self.clock(&Name::Sentinel).is_some_and(|clock| clock.gives_way.is_some())
            || self.has_adopted_write()
    }

    /// Whether a column still has the clock that adoption gave to a write of sqlite-sync's server. That
    /// write went out under another spelling, and so brought the row back to a device that had deleted
    /// it, whether or not the server had heard of the delete.
    fn has_adopted_write(&self) -> bool {
        let is_adopted = |clock: &Clock| {
            clock.gives_way.as_ref().is_some_and(|it| **it == GivesWay::to_any_device(it.above))
        };
        self.clocks_from(&Name::Column(0)).any(|(_, clock)| is_adopted(clock))
    }

    /// The causal length that a device means by `cl`. It differs only if the device has not counted a
    /// delete or an insert: an unproven delete, or a write of sqlite-sync's server under another
    /// spelling of the key.
    pub fn life_meant(&self, cl: i64, sent: Sent, author: Author) -> i64 {
        if let Some(delete) = self.unproven_delete() {
            let would_have_won = is_alive(cl) && (delete.above..self.cl).contains(&cl);
            return if would_have_won && !delete.is_of(author) { self.cl + 1 } else { cl };
        }
        if let Some(delete) = self.skipped_delete() {
            let means_this_life = (delete.above..self.cl).contains(&cl) && !delete.is_of(author);
            return if means_this_life { self.cl + i64::from(!is_alive(cl)) } else { cl };
        }
        // An insert would have columns, and a delete would have none. So the device has held the row
        // under an even length, from which it has counted on.
        let is_out_of_step = is_alive(cl) == (sent == Sent::SentinelAlone);
        if cl > self.cl && is_out_of_step && self.has_adopted_write() {
            return cl + 1;
        }
        let sentinel = self.clock(&Name::Sentinel);
        let Some(gives_way) = sentinel.and_then(|clock| clock.gives_way.as_deref()) else {
            return cl;
        };
        if gives_way.yields == Yields::ToWriter {
            if !gives_way.is_of(author) {
                return cl;
            }
            // It has updated the row under an even length, to which its delete adds one.
            let follows_update = is_alive(cl) && cl == self.cl && cl == gives_way.above + 1;
            if follows_update && sent == Sent::SentinelAlone {
                return cl + 1;
            }
            let is_behind = (gives_way.above..self.cl).contains(&cl);
            return if is_behind { self.life_meant_again(cl, sent, gives_way.above) } else { cl };
        }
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

    /// For a device whose length `last_cl` has been translated already, and that still counts on
    /// from it.
    fn life_meant_again(&self, cl: i64, sent: Sent, last_cl: i64) -> i64 {
        if cl == last_cl && sent == Sent::SentinelAlone {
            return cl;
        }
        let has_row = cl == last_cl || is_alive(cl);
        if has_row == is_alive(self.cl) { self.cl } else { self.cl + 1 }
    }

    fn skipped_delete(&self) -> Option<GivesWay> {
        let gives_way = self.clock(&Name::Sentinel)?.gives_way.as_deref().copied();
        gives_way.filter(|it| is_alive(self.cl) && it.yields == Yields::ToLaterWritesAndTies)
    }

    /// Brings the row back to a device whose delete, with that causal length, a trigger has skipped. That takes
    /// a new life, but for all other devices the row's present one goes on.
    pub fn outlive_delete(&mut self, deleter: Author, cl: i64) {
        let above = self.skipped_delete().map_or(self.cl, |it| it.above);
        let gives_way = GivesWay { writer: deleter, above, yields: Yields::ToLaterWritesAndTies };
        self.set(Name::Sentinel, Clock::synthetic(cl, gives_way));
        // A device is not always sent its own changes.
        let as_ours = |(name, clock): (&Name, &Clock)| {
            (name.clone(), Clock { author: None, ..clock.clone() })
        };
        for (name, clock) in
            cloudsync_host::collect(self.clocks_from(&Name::Column(0)).map(as_ours))
        {
            self.set(name, clock);
        }
    }

    /// The causal length that `writer` has sent, if the present one is what it has meant by that.
    pub fn life_as_sent_by(&self, writer: Author) -> Option<i64> {
        let gives_way = self.clock(&Name::Sentinel)?.gives_way.as_deref()?;
        (gives_way.yields == Yields::ToWriter && gives_way.is_of(writer)).then_some(gives_way.above)
    }

    /// Notes that the life or delete just accepted is what `writer` meant by the length `cl`.
    pub fn note_life_meant(&mut self, writer: Author, cl: i64) {
        let gives_way = GivesWay { writer, above: cl, yields: Yields::ToWriter };
        self.set_gives_way(&Name::Sentinel, gives_way);
    }
}
