//! What a recheck brings one device: perhaps a notice that withdraws rows, and then a way through the
//! older log that meets all of those rows.

pub mod recheck;
mod rows;

use std::ops::Range;

use cloudsync_crdt::{LogKey, Position, TableId};
use cloudsync_error::Result;
use cloudsync_window::{Meter, Segments, SourcePosition, StopReason};

use self::recheck::FoundRecheck;
use self::rows::RecheckedRows;
use super::judge::access_path;
use super::judge::changes::Changes;
use super::judge::freshness::Halt;
use super::judge::reader::{ChangesAhead, Reader};
use super::scan::entries::{AccessPath, Span, Unread};
use super::scan::lookahead::{count_changes, excess};

pub struct Replay<'r, 's> {
    pub segments: &'r Segments,
    /// Where this call has come in.
    pub arrival: SourcePosition,
    /// The notice's key, if one is due.
    pub notice: Option<Vec<u8>>,
    pub path: AccessPath<'s>,
    /// The part of the older log that is left. It may be empty.
    pub sources: Range<SourcePosition>,
    pub withdraws: bool,
    tables: Vec<TableId>,
}

impl<'r, 's> Replay<'r, 's> {
    /// `None` if it has not begun, and the recheck is not for this reader. From `served_from` on, the call has already served
    /// all that the user may see. `budget` is the one that probes take their share of.
    pub fn of(
        recheck: &'r FoundRecheck,
        arrival: SourcePosition,
        served_from: Position,
        budget: u64,
        reader: &mut Reader<'s>,
    ) -> Result<Option<Self>, Halt> {
        let segments = &recheck.segments;
        // What a notice has withdrawn must come back, even if the user has ceased to be meant since.
        let has_begun = arrival > SourcePosition::NOTICE;
        let rows =
            reader.unless_it_waits(|reader| RecheckedRows::of(recheck, has_begun, reader))?;
        let Some(rows) = rows else { return Ok(None) };

        let notice = if rows.withdraws && !has_begun {
            rows.notice(segments.start(), reader)?
        } else {
            None
        };
        let end = if rows.withdraws { segments.start() } else { segments.start().min(served_from) };
        let mut replay = Self {
            segments,
            arrival,
            notice,
            path: AccessPath::plain(reader.log_snapshot),
            sources: arrival.max(SourcePosition(Position::start_of(1)))..SourcePosition(end),
            withdraws: rows.withdraws,
            tables: rows.tables,
        };
        if !replay.sources.is_empty() {
            let span = replay.span_from(arrival);
            replay.path = match rows.buckets {
                Some(buckets) => AccessPath {
                    takes_unbucketed: false,
                    ..AccessPath::by_buckets(reader.log_snapshot, &buckets, span, budget)?
                },
                None => access_path::choose(reader, span, budget)?,
            };
        }
        Ok(Some(replay))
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
        let set_up = if from == self.arrival {
            self.path.probes + u64::from(self.notice.is_some())
        } else {
            0
        };
        Ok(excess(count.map(|count| count + set_up), room))
    }

    /// Judges an entry of the older log. Those of other tables count as hidden.
    pub fn open<'a>(
        &self,
        unread: &'a Unread,
        reader: &'a mut Reader,
        ahead: ChangesAhead,
    ) -> Result<Changes<'a>, Halt> {
        if !self.tables.contains(&LogKey::split(unread.stored.log_key)?.0) {
            return Ok(Changes::new(unread, None));
        }
        reader.open_of_any_author(unread, self.segments.start(), ahead)
    }
}
