//! Reads that cannot carry a watermark, and so serve all of a range or refuse.

use std::collections::VecDeque;

use cloudsync_crdt::Position;
use cloudsync_error::{Cause, Error, Result, required};
use cloudsync_window::{Accountant, Limit, Limits, Meter, ResumeCursor, StopReason};
use cloudsync_wire::Change;

use super::Tally;
use crate::catalog::settings::CEILING;
use crate::download::compare::healing::{self, Claim, Course, LogWork};
use crate::download::compare::{self, Drained};
use crate::download::context::{OwnWrites, ReadContext};
use crate::download::cursor::{Consumer, EntryCursor, Flow, Serving};
use crate::download::judge::access_path;
use crate::download::judge::freshness::Halt;
use crate::download::judge::reader::Reader;
use crate::download::judge::recipient::Recipient;
use crate::download::scan::entries::{AccessPath, Span};
use crate::download::scan::lookahead::count_changes;
use crate::log::own_versions;

pub struct Range {
    /// Names the caller in a budget error.
    pub operator: &'static str,
    pub from: Position,
    pub until: i64,
    pub recipient: Recipient,
    pub max_scan_rows: Option<u64>,
}

fn needs_windows() -> Error {
    healing::has_seen_lost_history("Download with cloudsync_payload_chunks, which heals it.")
}

impl ReadContext {
    /// Passes on the range's visible changes, in order: the settled ones, then the transaction's own
    /// if this context shows them. A range over budget is refused before any row is judged.
    pub fn serve_range(
        &mut self,
        range: &Range,
        serve: impl FnMut(&Change) -> Result<()>,
    ) -> Result<Tally> {
        let mut spans = VecDeque::from(self.spans_of(range));
        if spans.is_empty() && range.recipient.device().is_none() {
            return Ok(Tally::default());
        }
        let settled = self.settled;
        let first = spans.front().copied().unwrap_or(Span { from: range.from, until: settled });
        let budget = self.budget_of(range);
        let mut whole = WholeRange::new(budget, serve);
        let mut cursor = EntryCursor::new(&mut whole, first);
        let checkpoint = range.from.version() - i64::from(range.from.seq() == 0);
        let (claim, mut work) =
            (Claim { checkpoint, as_of: checkpoint, is_resumed: false }, LogWork::default());
        self.read_and_compare(range.recipient, |reader| {
            compare::begin(reader, claim, cursor.rest().from, settled, &mut work)?;
            let mut notice = None;
            match healing::course(reader, claim, settled, &work)? {
                Course::Wait | Course::SkipTo(_) => return Err(needs_windows().into()),
                Course::Notice(key) if checkpoint < settled => {
                    cursor.add_notice(notice.insert(key), reader)?
                }
                _ => {}
            }
            if let Some(first) = spans.front_mut() {
                *first = cursor.rest();
                let meter = &mut cursor.consumer.meter;
                let mut path =
                    budget.path_within(reader, spans.make_contiguous(), meter.charged())?;
                meter.charge_probes(path.probes);
                loop {
                    cursor.serve_all(path, reader)?;
                    spans.pop_front();
                    let Some(&span) = spans.front() else { break };
                    cursor.move_to(span);
                    path = AccessPath::plain(reader.log_snapshot);
                }
            }
            if let Some(key) = notice {
                // The last row is the caller's next checkpoint. A device takes one notice once.
                cursor.move_to(Span { from: Position::end_of(settled), until: settled });
                cursor.add_notice(&key, reader)?;
            }
            let drained = Drained { watermark: settled, settled };
            let conclusion = compare::conclude(reader, &mut cursor.consumer.meter, Some(drained))?;
            Ok(((), conclusion.with(std::mem::take(&mut work))))
        })?;
        Ok(whole.tally())
    }

    pub fn budget_of(&self, range: &Range) -> ScanBudget {
        let limits =
            [(range.max_scan_rows, "max_scan_rows"), (self.catalog.window_rows_ceiling(), CEILING)];
        ScanBudget { operator: range.operator, limit: Limit::lowest(limits) }
    }

    /// Between the settled version and the transaction's own lie others that may yet commit.
    pub fn spans_of(&self, range: &Range) -> Vec<Span> {
        let mut spans = vec![Span { from: range.from, until: self.settled }];
        if self.own_writes == OwnWrites::Shown {
            for versions in own_versions::all() {
                spans.push(Span::of_versions(*versions.start(), *versions.end()));
            }
        }
        for span in &mut spans {
            span.from = span.from.max(range.from);
            span.until = span.until.min(range.until);
        }
        spans.retain(|span| !span.is_empty());
        spans
    }
}

/// What a range may scan.
#[derive(Clone, Copy, Default)]
pub struct ScanBudget {
    operator: &'static str,
    limit: Option<Limit>,
}

impl ScanBudget {
    /// The path for the first span, if all of them fit. The others are the transaction's own. `spent` is
    /// what the call has scanned under earlier snapshots.
    pub fn path_within<'s>(
        &self,
        reader: &mut Reader<'s>,
        spans: &[Span],
        spent: u64,
    ) -> Result<AccessPath<'s>, Halt> {
        let room = self.limit.map_or(u64::MAX, |limit| limit.value.saturating_sub(spent));
        let mut path = access_path::choose(reader, spans[0], room)?;
        if path.buckets.is_some() {
            match self.check(&path, spans, spent) {
                // Its probes may be all that it lacks, and a scope must never cause a refusal.
                Err(error) if error.cause() == Cause::OverBudget => {
                    path = AccessPath::plain(path.snapshot);
                }
                outcome => return Ok(outcome.map(|()| path)?),
            }
        }
        self.check(&path, spans, spent)?;
        Ok(path)
    }

    fn check(&self, first_path: &AccessPath, spans: &[Span], spent: u64) -> Result<()> {
        let Some(limit) = self.limit else { return Ok(()) };
        let untimed = Meter::start(Limits::default());
        let mut charged = spent + first_path.probes;
        let plain = AccessPath::plain(first_path.snapshot);
        for (index, &span) in spans.iter().enumerate() {
            let path = if index == 0 { first_path } else { &plain };
            let enough = (limit.value + 1).saturating_sub(charged);
            charged += required(count_changes(path, span, span.end(), enough, &untimed)?)?;
        }
        Ok(Accountant::new(self.operator, Some(limit), None).check(charged, 0)?)
    }
}

/// Takes all of a range that has been counted ahead, and passes its changes to `output`.
pub struct WholeRange<O> {
    pub meter: Meter,
    pub output: O,
    budget: Accountant,
    emitted: u64,
    bytes: u64,
}

pub trait Output {
    fn push(&mut self, change: &Change) -> Result<()>;
}

impl<F: FnMut(&Change) -> Result<()>> Output for F {
    #[inline]
    fn push(&mut self, change: &Change) -> Result<()> {
        self(change)
    }
}

impl<O> WholeRange<O> {
    pub fn new(ScanBudget { operator, limit }: ScanBudget, output: O) -> Self {
        // A default budget bounds the probes, and never pauses a call.
        let meter =
            Meter::start(Limits { default_rows: limit.map(|it| it.value), ..Limits::default() });
        Self { meter, output, budget: Accountant::new(operator, limit, None), emitted: 0, bytes: 0 }
    }

    pub fn tally(&self) -> Tally {
        let Self { emitted, bytes, .. } = *self;
        Tally { charged: self.meter.charged(), emitted, bytes, ..Tally::default() }
    }
}

impl<O: Output> Consumer for WholeRange<O> {
    fn meter(&mut self) -> &mut Meter {
        &mut self.meter
    }

    #[inline]
    fn reason_to_pause(&mut self, serving: Serving) -> Result<Option<StopReason>> {
        if serving == Serving::Brought {
            self.budget.check(self.meter.charged() + 1, 0)?;
        }
        Ok(None)
    }

    #[inline]
    fn take(&mut self, change: &Change, _: ResumeCursor, _: Serving) -> Result<Flow> {
        self.emitted += 1;
        self.bytes += change.encoded_len() as u64;
        self.output.push(change).map(|()| Flow::Continue)
    }
}
