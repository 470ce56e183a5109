//! One call of a window: reads the log until the range or a limit ends it. `docs/windows.md` has
//! the contract.

use cloudsync_crdt::Position;
use cloudsync_error::{Error, Result};
use cloudsync_window::{Ending, Limits, Meter, ResumeCursor, StopReason};
use cloudsync_wire::Change;
use cloudsync_wire::payload::Compression;

use super::Tally;
use super::chunker::{Chunk, Chunker, bad_offset, free_spare_buffers};
use crate::download::compare::{self, Drained};
use crate::download::context::ReadContext;
use crate::download::cursor::{Consumer, EntryCursor, Flow, Serving};
use crate::download::judge::access_path;
use crate::download::judge::recipient::Recipient;
use crate::download::scan::entries::Span;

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
    pub recipient: Recipient,
    pub limits: Limits,
    pub compression: Compression,
}

pub fn serve(
    context: &mut ReadContext,
    request: &Request,
    output: &mut dyn FnMut(&Chunk),
) -> Result<Tally> {
    let until = request.until.map_or(context.settled, |until| until.min(context.settled));
    let mut resumed_at = None;
    let from = match request.start {
        Start::After(since) => {
            context.check_start(since)?;
            if since >= until && (request.recipient.device().is_none() || until < context.settled) {
                free_spare_buffers();
                return Ok(Tally::default());
            }
            Position::start_of(since + 1)
        }
        Start::At(cursor) => {
            context.check_start(cursor.position.version())?;
            if cursor.position.version() > until {
                return Err(Error::retry("the cursor is newer than this transaction's snapshot"));
            }
            resumed_at = Some(cursor);
            cursor.position
        }
    };
    let meter = Meter::start(request.limits);
    let mut chunker =
        Chunker::new(meter, context.catalog.chunk_size(), request.compression, until, output);
    let mut cursor = EntryCursor::new(&mut chunker, Span { from, until });
    cursor.may_end_in_a_replay = until < context.settled;
    if let Some(at) = resumed_at {
        cursor.resume(at);
    }
    let settled = context.settled;
    // A caller that has chosen an earlier end is not asking to be brought up to date.
    let compares = resumed_at.is_some() || until == settled;
    let has_nothing_new = cursor.rest().is_empty();
    let (mut ending, has_more) = context.read_and_compare(request.recipient, |reader| {
        cursor.consumer.schema_hash = reader.schema.hash;
        compare::begin(reader, cursor.rest().from, settled)?;
        let mut ending =
            Ending::Final { watermark: until.max(from.version() - 1), reason: StopReason::Drained };
        if !has_nothing_new {
            cursor.consumer.makes_fragments =
                reader.profile()?.is_none_or(|it| it.reads_fragments());
            let path = access_path::choose(
                reader,
                cursor.rest(),
                cursor.consumer.meter.budget_for_probes(),
            )?;
            cursor.consumer.meter.charge_probes(path.probes);
            ending = cursor.serve_all(path, reader)?;
        }
        let is_drained = compares && ending.reason() == StopReason::Drained;
        let drained = is_drained.then_some(Drained { watermark: until, settled });
        Ok((ending, compare::conclude(reader, &mut cursor.consumer.meter, drained)?))
    })?;
    if let Ending::Final { reason, .. } = &mut ending
        && has_more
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
}
