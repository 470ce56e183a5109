//! What a recheck brings one device: perhaps a notice that withdraws rows, and then a way through the
//! older log that meets all of those rows.

pub mod rows;
pub mod segments;

use cloudsync_crdt::{LogKey, Position, TableId};

use self::rows::RecheckedRows;
use self::segments::{NOTICE, Segments};
use super::Halt;
use super::judge::access_path;
use super::judge::changes::Changes;
use super::judge::reader::{ChangesAhead, Reader};
use super::scan::entries::{AccessPath, Span, Unread};

/// Where a call comes to a recheck.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub inner: Position,
    /// From here on, the call has already served all that the user may see.
    pub served_from: Position,
    /// For probes.
    pub budget: u64,
}

pub struct Replay<'s> {
    /// The notice's key, if one is due.
    pub notice: Option<Vec<u8>>,
    pub path: AccessPath<'s>,
    /// The inner positions that are left.
    pub from: Position,
    pub end: Position,
    pub withdraws: bool,
    tables: Vec<TableId>,
}

impl<'s> Replay<'s> {
    /// `None` if the recheck is not for this reader.
    pub fn of(
        segments: &Segments,
        arrival: Arrival,
        reader: &mut Reader<'s>,
    ) -> Result<Option<Self>, Halt> {
        // What a notice has withdrawn must come back, even if the user has ceased to be meant since.
        let has_begun = arrival.inner > NOTICE;
        reader.freshness.check_waits_in_functions()?;
        let rows = RecheckedRows::of(segments, has_begun, reader);
        if reader.freshness.has_waited() {
            return Err(Halt::StaleSnapshot);
        }
        let Some(rows) = rows? else { return Ok(None) };

        let notice = if rows.withdraws && !has_begun {
            rows.notice(segments.start(), reader)?
        } else {
            None
        };
        let mut end = segments.start();
        if !rows.withdraws {
            end = end.min(arrival.served_from);
        }
        let from = arrival.inner.max(Position::start_of(1));
        let mut replay = Self {
            notice,
            path: AccessPath::plain(reader.log_snapshot),
            from,
            end,
            withdraws: rows.withdraws,
            tables: rows.tables,
        };
        if from < end {
            replay.path = match rows.buckets {
                Some(buckets) => {
                    AccessPath::only(reader.log_snapshot, &buckets, replay.span(), arrival.budget)?
                }
                None => access_path::path(reader, replay.span(), arrival.budget)?,
            };
        }
        Ok(Some(replay))
    }

    /// It may reach a little past the end.
    pub fn span(&self) -> Span {
        Span { from: self.from, until: Position(self.end.0 - 1).version() }
    }

    pub fn is_empty(&self) -> bool {
        self.from >= self.end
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
        reader.open_of_any_author(unread, ahead)
    }
}
