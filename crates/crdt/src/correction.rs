//! Brings a device into line when the database holds another value than the device has written.
//!
//! A cast, a default or a trigger can change a value on its way in. The result has to replace what
//! the device holds, so it goes out under a clock of this database's. That synthetic clock only represents
//! the device's write, and gives way to the device's next.

use cloudsync_wire::SiteId;

use crate::{Author, Clock, ColumnId, GivesWay, History, Name, PackedClock, Yields};

const CORRECTION_PREFIX: [u8; 8] = *b"\xffcorrect";

/// The author under which a device gets the corrections of its own writes that are logged at that version. By it
/// the device can still find those writes if the server loses them. Later versions sort higher.
pub fn correcting_site(version: i64) -> SiteId {
    (u128::from(u64::from_be_bytes(CORRECTION_PREFIX)) << 64 | u128::from(version.cast_unsigned()))
        .to_be_bytes()
}

pub fn is_correcting_site(site: &SiteId) -> bool {
    site.starts_with(&CORRECTION_PREFIX)
}

impl PackedClock<'_> {
    /// Whether it represents a write of that site's to this very column.
    #[inline]
    pub fn corrects(&self, site: &SiteId) -> bool {
        self.gives_way().is_some_and(|it| it.yields != Yields::ToWriter && it.is_of(Some(*site)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CorrectedBy {
    /// The column's type has respelled or rounded the value, which is still the one written.
    Type,
    /// A trigger or a default has put another in its place.
    Table,
}

/// What it takes to replace the value that peers hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    /// The stored value wins the tie everywhere. An edit that the device has made meanwhile then
    /// stays ahead of it.
    SameVersion,
    HigherVersion,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Correction {
    pub by: CorrectedBy,
    pub needs: Needs,
}

impl Clock {
    /// The site whose write this clock is, or represents.
    pub fn writer(&self) -> Author {
        self.gives_way.as_ref().and_then(|gives_way| gives_way.writer).or(self.author)
    }
}

impl History {
    /// Corrects the write to a column that has just been accepted.
    pub(crate) fn correct(&mut self, column: ColumnId, correction: Correction) {
        let name = Name::Column(column);
        let Some(accepted) = self.clock(&name) else { return };
        // A trigger's result says nothing of which of two writes was the greater.
        let yields = match correction.by {
            CorrectedBy::Type => Yields::ToLaterWritesAndTies,
            CorrectedBy::Table => Yields::ToLaterWrites,
        };
        if let Some(write) = accepted.gives_way.as_deref() {
            // It has been raised above the write already.
            return self.set_gives_way(&name, GivesWay { yields, ..*write });
        }
        let write = GivesWay { writer: accepted.author, above: accepted.version, yields };
        let mut clock = Clock::synthetic(accepted.version, write);
        if correction.needs == Needs::SameVersion {
            clock.version = accepted.version;
        }
        self.set(name, clock);
    }

    /// Sends a column's value again under a higher version, for a peer that would decide a tie
    /// otherwise than this database has.
    pub fn restate(&mut self, column: ColumnId) {
        self.restate_above(column, 0);
    }

    /// The same for a peer whose clock may be as high as `version`. Later writes need not beat that.
    pub fn restate_above(&mut self, column: ColumnId, version: i64) {
        let name = Name::Column(column);
        let Some(held) = self.clock(&name) else { return };
        let write = match held.gives_way.as_deref() {
            Some(&write) => write,
            None => GivesWay {
                writer: held.author,
                above: held.version,
                yields: Yields::ToLaterWritesAndTies,
            },
        };
        let raised = Clock::synthetic(held.version.max(version), write);
        let clock = Clock { withheld: held.withheld, ..raised };
        self.set(name, clock);
    }

    /// Records a write that a trigger or cascade has made because of an upload. To its sender it is
    /// in the past, so that device's next write to the column wins.
    pub(crate) fn record_column_for(&mut self, column: ColumnId, uploader: Author) {
        let name = Name::Column(column);
        let above = self.clock(&name).map_or(0, |clock| match clock.gives_way.as_deref() {
            Some(write) if write.is_of(uploader) => write.above,
            _ => clock.version,
        });
        self.record_column(column);
        self.set_gives_way(&name, GivesWay { writer: uploader, above, yields: Yields::ToWriter });
    }
}
