//! What a recheck brings one device: a way through the older log that meets all of its rows, and the
//! notices by which the device gives up those that it is not sent.
//!
//! - `recheck` finds rechecks in the log.
//! - `rows` says which rows one is about, and `notices` tells the device.

mod notices;
pub mod recheck;
mod rows;

use std::collections::BTreeSet;
use std::ops::Range;

use cloudsync_crdt::{DevicePosition, LogKey, Position, is_alive};
use cloudsync_error::{Result, required};
use cloudsync_window::{Meter, Segments, SourcePosition, StopReason};

use self::recheck::FoundRecheck;
use self::rows::{Doubts, RecheckedRows, Removal, Sent};
use super::judge::access_path;
use super::judge::changes::Changes;
use super::judge::delivery::{Delivery, numbers_of_notices};
use super::judge::freshness::Halt;
use super::judge::reader::{ChangesAhead, Reader};
use super::judge::recipient::Recipient;
use super::scan::bucket_merge::ScopeBucket;
use super::scan::entries::{AccessPath, Span, Unread};
use super::scan::lookahead::{count_changes, excess};
use crate::device::notice::{Content, Notice};
use crate::device::record::Differences;
use crate::device::state;
use crate::log;

pub struct Replay<'r, 's> {
    pub segments: &'r Segments,
    /// Where this call has come in.
    pub arrival: SourcePosition,
    /// The keys of the notices that are still due before its changes.
    pub notices: Vec<Vec<u8>>,
    pub path: AccessPath<'s>,
    /// The part of the older log that is left. It may be empty.
    pub sources: Range<SourcePosition>,
    rows: RecheckedRows,
    /// In a reset, the acknowledged position by which its notices spare a row's clocks.
    renews_up_to: Option<DevicePosition>,
}

impl RecheckedRows {
    fn buckets_within(&self, budget: u64) -> Option<Vec<ScopeBucket>> {
        self.buckets
            .as_ref()
            .filter(|it| it.len() as u64 <= access_path::most_probes(budget))
            .map(|it| it.iter().copied().collect())
    }
}

/// Where the pages start that the replay of these differences will go through, in no order.
pub fn boundaries_for(
    differences: &Differences,
    batch: i64,
    budget: u64,
    reader: &mut Reader,
) -> Result<Vec<Position>, Halt> {
    let rows =
        reader.unless_it_waits(|reader| RecheckedRows::of_batch(differences, batch, reader))?;
    let mut boundaries = Vec::new();
    let buckets = match rows.buckets_within(budget) {
        Some(buckets) => buckets,
        None => {
            let tables = BTreeSet::from_iter(rows.tables.keys().copied());
            let span = Span::of_versions(1, Position::MAX_VERSION);
            let Some((buckets, _)) =
                access_path::buckets_to_read(reader, span, budget, rows.reach, Some(&tables))?
            else {
                return Ok(log::split_points_of_log()?);
            };
            boundaries = log::split_points_of_unbucketed()?;
            buckets
        }
    };
    for (scope, bucket) in buckets {
        boundaries.extend(log::split_points_of_bucket(scope, bucket)?);
    }
    Ok(boundaries)
}

/// What the entry of a recheck brings, once its replay is over.
pub fn last_notices(recheck: &FoundRecheck, reader: &mut Reader) -> Result<Option<Delivery>, Halt> {
    let position = recheck.segments.end();
    // A device that has not seen it begin passes over them.
    let Some(rows) = reader.unless_it_waits(|reader| RecheckedRows::of(recheck, false, reader))?
    else {
        return Ok(None);
    };
    Ok(Delivery::of_notices(rows.last_notices(position, reader)?, position))
}

impl<'r, 's> Replay<'r, 's> {
    /// `None` if the recheck is not for this reader. From `served_from` on, the call has already served
    /// all that the user may see. `budget` is the one that probes take their share of.
    pub fn of(
        recheck: &'r FoundRecheck,
        mut arrival: SourcePosition,
        served_from: Position,
        budget: u64,
        reader: &mut Reader<'s>,
    ) -> Result<Option<Self>, Halt> {
        let segments = &recheck.segments;
        let has_begun = arrival > SourcePosition::NOTICE;
        let rows =
            reader.unless_it_waits(|reader| RecheckedRows::of(recheck, has_begun, reader))?;
        let Some(rows) = rows.filter(|rows| !rows.tables.is_empty()) else { return Ok(None) };

        let first_change = Position::start_of(1);
        let mut notices = Vec::new();
        if arrival.0 < first_change {
            notices = rows.first_notices(segments.start(), reader)?;
            let numbers = numbers_of_notices(&notices);
            let reached = Some(arrival.0.seq() as usize)
                .filter(|it| (numbers.start..=numbers.end).contains(it));
            let next = reached.unwrap_or(numbers.start);
            notices.drain(..next - numbers.start);
            arrival = SourcePosition(Position(next as i64));
        }
        let mut end =
            Some(rows.sources.end).filter(|&end| end > Position(0)).unwrap_or(segments.start());
        if !rows.has_doubts() {
            end = end.min(served_from);
        }
        let start = arrival.max(SourcePosition(rows.sources.start.max(first_change)));
        let path = AccessPath::plain(reader.log_snapshot);
        let mut renews_up_to = None;
        if let (Some(_), Recipient::WithNotices { device, notices }) =
            (rows.reset, reader.recipient)
        {
            let snapshot = reader.log_snapshot;
            renews_up_to =
                Some(state::acknowledged_as_of(device, notices, segments.start(), snapshot)?);
        }
        let sources = start..SourcePosition(end);
        let mut replay = Self { segments, arrival, notices, path, sources, rows, renews_up_to };
        if !replay.sources.is_empty() {
            let span = replay.span_from(arrival);
            replay.path = match replay.rows.buckets_within(budget) {
                Some(buckets) => AccessPath {
                    takes_unbucketed: false,
                    ..AccessPath::by_buckets(reader.log_snapshot, &buckets, span, budget)?
                },
                None => {
                    let tables = BTreeSet::from_iter(replay.rows.tables.keys().copied());
                    access_path::choose_for(reader, span, budget, replay.rows.reach, Some(&tables))?
                }
            };
        }
        Ok(Some(replay))
    }

    /// Whether the device may lose rows by it that a later replay must bring back.
    pub fn withdraws(&self) -> bool {
        self.rows.has_doubts()
    }

    /// The older log from there on. It may reach a little past the replay's end.
    pub fn span_from(&self, from: SourcePosition) -> Span {
        let SourcePosition(Position(end)) = self.sources.end;
        Span { from: from.max(self.sources.start).0, until: Position(end - 1).version() }
    }

    /// Why a window that has room for so many changes cannot take the rest of the segment from `from` on.
    pub fn measure(
        &self,
        from: SourcePosition,
        room: u64,
        meter: &Meter,
    ) -> Result<Option<StopReason>> {
        let end = self.sources.end.min(self.segments.first_in(self.segments.version_of(from) + 1));
        let mut count = Some(0);
        if !self.sources.is_empty() {
            count = count_changes(&self.path, self.span_from(from), end.0, room + 1, meter)?;
        }
        let set_up =
            if from == self.arrival { self.path.probes + self.notices.len() as u64 } else { 0 };
        Ok(excess(count.map(|count| count + set_up), room))
    }

    /// Judges an entry of the older log. Those that it is not about count as hidden. If the device is to
    /// keep the entry's row, the key of the notice that says so comes too.
    pub fn open<'a>(
        &self,
        unread: &'a Unread,
        reader: &'a mut Reader,
        ahead: ChangesAhead,
    ) -> Result<(Changes<'a>, Option<Vec<u8>>), Halt> {
        let entry = &unread.stored.entry;
        let id = LogKey::split(unread.stored.log_key)?.0;
        let is_needless = self.rows.is_of_access
            && match self.rows.removal {
                Removal::Never => !reader.recipient.include(entry.author),
                // Withdrawing all rows so has also taken the device's own deletes.
                Removal::BeforeReplay => false,
                Removal::AfterReplay(_) => !is_alive(entry.cl),
            };
        let Some(table) = self.rows.tables.get(&id).filter(|_| !is_needless) else {
            return Ok((Changes::new(unread, None), None));
        };
        let name = required(reader.name_of(id))?;
        let first = required(entry.clocks().next())??.position;
        // An earlier call has had the device keep this row, and has not sent all of its arguments.
        let is_half_kept =
            matches!((&table.doubts, self.rows.removal), (Doubts::All, Removal::AfterReplay(_)))
                && first <= self.arrival.0;
        let mut changes =
            reader.open_of_any_author(unread, self.segments.start(), is_half_kept, ahead)?;
        let Some((found, key, batch)) = changes.row() else { return Ok((changes, None)) };
        if !table.doubts.include(found) {
            let is_sent = match table.sent {
                Sent::AllUpTo(last) => batch <= last,
                Sent::OfBatch(own) => batch == own,
            };
            return Ok((if is_sent { changes } else { changes.hidden() }, None));
        }
        let mut keep = None;
        if let Removal::AfterReplay(recheck) = self.rows.removal
            && first >= unread.from
        {
            let position = Position::start_of(self.segments.version_of(SourcePosition(first)));
            let notice = match self.renews_up_to {
                Some(acknowledged) => Notice {
                    position,
                    acknowledged,
                    content: Content::Renew { table: name, key, recheck },
                },
                None => Notice::at(position, Content::Keep { table: name, key, recheck }),
            };
            keep = Some(notice.key()?);
            changes.note_served();
        }
        Ok((changes, keep))
    }
}
