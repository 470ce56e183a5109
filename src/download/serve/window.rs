//! One call of a window: reads the log until the range or a limit ends it. `docs/downloads.md` has
//! the contract.

use std::ops::Range;

use cloudsync_crdt::Position;
use cloudsync_error::{Error, Result};
use cloudsync_pg::ScanSnapshot;
use cloudsync_window::{Ending, Limits, Meter, ResumeCursor, Segments, SourcePosition, StopReason};
use cloudsync_wire::Change;
use cloudsync_wire::payload::Compression;

use super::Tally;
use super::chunker::{Chunk, Chunker, bad_offset, free_spare_buffers};
use super::estimate::Stretch;
use super::packs::Packer;
use crate::catalog::Catalog;
use crate::download::compare::healing::{self, Claim, Course, LogWork};
use crate::download::compare::{self, Drained};
use crate::download::context::ReadContext;
use crate::download::cursor::{Consumer, EntryCursor, Flow, Serving};
use crate::download::judge::access_path;
use crate::download::judge::freshness::Halt;
use crate::download::judge::reader::Reader;
use crate::download::judge::recipient::Recipient;
use crate::download::scan::entries::Span;
use crate::log::watermark;

#[derive(Debug, Clone, Copy)]
pub enum Start {
    /// A new window, after a checkpoint.
    After(i64),
    /// The window of an earlier call.
    At(ResumeCursor),
}

pub struct Request {
    pub start: Start,
    pub until: Option<i64>,
    /// The `as_of` of the last chunk that the device has applied, or zero.
    pub previous_as_of: i64,
    pub recipient: Recipient,
    pub limits: Limits,
    pub compression: Compression,
}

pub fn serve(
    context: &mut ReadContext,
    request: &Request,
    output: &mut dyn FnMut(&Chunk),
) -> Result<Tally> {
    let settled = context.settled;
    let until = request.until.map_or(settled, |until| until.min(settled));
    let (resumed_at, from, reached) = match request.start {
        Start::After(since) => (None, Position::start_of(since.saturating_add(1)), since),
        Start::At(cursor) => (Some(cursor), cursor.position, cursor.position.version()),
    };
    let checkpoint = reached - i64::from(resumed_at.is_some());
    context.check_reader(request.recipient, checkpoint, reached)?;
    let is_device = request.recipient.device().is_some();
    if resumed_at.is_none() && checkpoint >= until && (!is_device || until < settled) {
        context.check_start(checkpoint)?;
        free_spare_buffers();
        return Ok(Tally::default());
    }
    let claim = Claim {
        checkpoint,
        as_of: request.previous_as_of.max(reached),
        is_resumed: resumed_at.is_some(),
    };
    let meter = Meter::start(request.limits);
    let mut chunker = Chunker::new(
        meter,
        context.catalog.chunk_size(),
        request.compression,
        Span { from, until },
        output,
    );
    let mut cursor = EntryCursor::new(&mut chunker, Span { from, until });
    cursor.may_end_in_a_replay = until < settled;
    if let Some(at) = resumed_at {
        cursor.resume(at);
    }
    let (mut work, mut has_nothing_new) = (LogWork::default(), None);
    let (mut ending, has_more) = context.read_and_compare(request.recipient, |reader| {
        cursor.consumer.schema_hash = reader.schema.hash;
        compare::begin(reader, claim, cursor.rest().from, settled, &mut work)?;
        let mut course = Course::Usual;
        if cursor.consumer.emitted == 0 {
            course = healing::course(reader, claim, settled, &work)?;
        }
        let waits = matches!(course, Course::Wait);
        match course {
            Course::SkipTo(version) => cursor.move_to(Span::of_versions(version, until)),
            Course::Usual if resumed_at.is_some() && reached > until => {
                return Err(
                    Error::retry("the cursor is newer than this transaction's snapshot").into()
                );
            }
            _ => {}
        }
        let is_empty = *has_nothing_new.get_or_insert(waits || cursor.rest().is_empty());
        let mut ending = Ending::Final { watermark: checkpoint, reason: StopReason::Drained };
        if !is_empty {
            cursor.consumer.as_of = watermark::newest_of(ScanSnapshot::Of(reader.log_snapshot))?;
            ending = walk(&mut cursor, course, reader)?;
        }
        // A caller that has chosen an earlier end is not asking to be brought up to date.
        let compares = resumed_at.is_some() || until == settled || waits;
        let is_drained = compares && ending.reason() == StopReason::Drained;
        let drained = is_drained.then_some(Drained { watermark: until, settled });
        let conclusion = compare::conclude(reader, &mut cursor.consumer.meter, drained)?;
        let chunker = &mut cursor.consumer;
        chunker.changes_to_replay = conclusion.estimate_replay(reader.catalog);
        if is_empty {
            chunker.as_of = request.previous_as_of;
        } else if !is_drained && reader.findings().is_some_and(|it| it.record.answers.are_changed())
        {
            // What the walk has passed over rests on answers that a restore could lose with no version.
            chunker.as_of += 1;
        }
        Ok((ending, conclusion.with(std::mem::take(&mut work))))
    })?;
    let has_nothing_new = has_nothing_new == Some(true);
    if let Ending::Final { reason, .. } = &mut ending
        && has_more
        && *reason == StopReason::Drained
    {
        *reason = StopReason::Access;
    }

    // As in sqlite-sync, a peer that finds nothing of its own to upload gets no chunk at all.
    let is_empty_upload = matches!(request.recipient, Recipient::Only(_))
        && resumed_at.is_none()
        && chunker.emitted == 0;
    if ending.reason() != StopReason::Drained || !(is_empty_upload || has_nothing_new) {
        chunker.finish(ending)?;
    }
    Ok(Tally {
        charged: chunker.meter.charged(),
        emitted: chunker.emitted,
        bytes: chunker.meter.bytes(),
        stop_reason: ending.reason(),
    })
}

fn walk(
    cursor: &mut EntryCursor<Chunker>,
    course: Course,
    reader: &mut Reader,
) -> Result<Ending, Halt> {
    let profile = reader.profile()?;
    cursor.consumer.makes_fragments = profile.as_ref().is_none_or(|it| it.reads_fragments());
    cursor.consumer.packer = None;
    if profile.is_some_and(|it| it.takes_packs) && may_be_packed(reader) {
        let born = reader.findings().map_or(0, |it| it.record.state.born);
        let is_first_sync = cursor.rest().from.version() <= born.max(1);
        cursor.consumer.packer = Some(Packer::new(Catalog::cached()?, is_first_sync));
    }
    let path =
        access_path::choose(reader, cursor.rest(), cursor.consumer.meter.budget_for_probes())?;
    cursor.consumer.meter.charge_probes(path.probes);
    if let Course::Notice(key) = course {
        cursor.add_notice(&key, reader)?;
    }
    cursor.serve_all(path, reader)
}

/// A pack has the present names, and is a notice.
fn may_be_packed(reader: &Reader) -> bool {
    let (catalog, hash) = (reader.catalog, reader.schema.hash);
    matches!(reader.recipient, Recipient::WithNotices { .. })
        && catalog.own_hash_behind(hash).unwrap_or(hash) == catalog.schema_hash
        && catalog.sends_packs()
}

impl Consumer for Chunker<'_> {
    fn meter(&mut self) -> &mut Meter {
        &mut self.meter
    }

    #[inline]
    fn reason_to_pause(&mut self, _: Serving) -> Result<Option<StopReason>> {
        Ok(self.meter.pause())
    }

    fn reason_to_end(
        &mut self,
        measure: impl FnOnce(u64, &Meter) -> Result<Option<StopReason>>,
    ) -> Result<Option<StopReason>> {
        match (self.meter.cap(self.open_bytes()), self.meter.window_room()) {
            // A window's first version is always begun.
            _ if self.meter.window_rows() == 0 => Ok(None),
            (None, Some(room)) => measure(room, &self.meter),
            (reason, _) => Ok(reason),
        }
    }

    #[inline]
    fn take(&mut self, change: &Change, at: ResumeCursor, serving: Serving) -> Result<Flow> {
        match serving {
            Serving::InPlace if at.item != 0 => Err(bad_offset(at)),
            Serving::InPlace => self.add(change, at),
            Serving::Brought => self.add_replayed(change, at),
        }
    }

    fn enter_replay(&mut self, segments: &Segments, sources: Range<SourcePosition>) {
        self.stretch = Stretch::of_replay(segments, sources, self.meter.charged());
        self.packer.iter_mut().for_each(|packer| packer.is_in_bulk = true);
    }

    fn leave_replay(&mut self, at: Position) {
        self.stretch = Stretch::of_log(at, self.meter.charged());
    }
}
