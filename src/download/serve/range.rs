//! Reads that cannot carry a watermark, and so serve all of a range or refuse.

use cloudsync_crdt::Position;
use cloudsync_error::{Cause, Result};
use cloudsync_window::{Accountant, Limit};
use cloudsync_wire::Change;

use crate::catalog::settings::CEILING;
use crate::download::context::{OwnWrites, ReadContext};
use crate::download::judge::access_path;
use crate::download::judge::delivery::{Delivery, serve_notice};
use crate::download::judge::reader::Reader;
use crate::download::replay::segments::Segments;
use crate::download::replay::{Arrival, Replay};
use crate::download::scan::bucket_merge::Role;
use crate::download::scan::entries::{AccessPath, Entries, Next, Span, Unread};
use crate::download::scan::lookahead::{count_changes, guess_changes};
use crate::download::{Halt, Recipient, Tally};
use crate::log::{Stepping, own_versions};

pub struct Range {
    /// Names the caller in a budget error.
    pub operator: &'static str,
    pub from: Position,
    pub until: i64,
    pub recipient: Recipient,
    pub max_scan_rows: Option<u64>,
}

impl ReadContext {
    /// Passes on the range's visible changes, in order: the settled ones, then the transaction's own
    /// if this source shows them. A range over budget is refused before any row is judged.
    pub fn serve_range(
        &mut self,
        range: &Range,
        mut serve: impl FnMut(&Change) -> Result<()>,
    ) -> Result<Tally> {
        let mut tally = Tally::default();
        let mut spans = self.spans_of(range);
        if spans.is_empty() {
            return Ok(tally);
        }
        let whole = self.budget_of(range);
        self.read(range.recipient, |reader| {
            let budget = ScanBudget { spent: tally.scanned, ..whole };
            let mut path = budget.path_within(reader, &spans)?;
            tally.scanned += path.probes;
            for span in &mut spans {
                serve_span(reader, &path, span, &budget, &mut tally, &mut serve)?;
                path = AccessPath::plain(reader.log_snapshot);
            }
            Ok(tally)
        })
    }

    pub fn budget_of(&self, range: &Range) -> ScanBudget {
        let limits =
            [(range.max_scan_rows, "max_scan_rows"), (self.catalog.window_rows_ceiling(), CEILING)];
        ScanBudget { operator: range.operator, limit: Limit::lowest(limits), spent: 0 }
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
#[derive(Clone, Copy)]
pub struct ScanBudget {
    operator: &'static str,
    limit: Option<Limit>,
    /// By earlier runs, which a migration has overtaken.
    spent: u64,
}

impl ScanBudget {
    /// For a range that has been counted ahead, and which a cursor may go through more than once.
    pub const UNLIMITED: Self = Self { operator: "", limit: None, spent: 0 };

    fn room_after(&self, scanned: u64) -> u64 {
        self.limit.map_or(u64::MAX, |limit| limit.value.saturating_sub(scanned))
    }

    /// For what a note brings, which cannot be counted ahead. Only a single payload has much of it.
    fn charge(&self, scanned: &mut u64, changes: u64) -> Result<()> {
        *scanned += changes;
        Ok(Accountant::new(self.operator, self.limit, None).charge(*scanned, 0)?)
    }

    /// The route for the first span, if all of them fit. The others are the transaction's own.
    pub fn path_within<'s>(
        &self,
        reader: &mut Reader<'s>,
        spans: &[Span],
    ) -> Result<AccessPath<'s>, Halt> {
        let mut path = access_path::path(reader, spans[0], self.room_after(self.spent))?;
        if path.buckets.is_some() {
            match self.check(&path, spans) {
                // Its probes may be all that it lacks, and a scope must never cause a refusal.
                Err(error) if error.cause() == Cause::OverBudget => {
                    path = AccessPath::plain(path.snapshot);
                }
                outcome => return Ok(outcome.map(|()| path)?),
            }
        }
        self.check(&path, spans)?;
        Ok(path)
    }

    fn check(&self, first_path: &AccessPath, spans: &[Span]) -> Result<()> {
        let Some(limit) = self.limit else { return Ok(()) };
        let mut accountant = Accountant::new(self.operator, Some(limit), None);
        let mut charged = self.spent + first_path.probes;
        accountant.charge(charged, 0)?;
        let mut path = first_path.clone();
        for &span in spans {
            let changes = count_changes(&path, span, limit.value - charged + 1)?;
            accountant.charge(changes, 0)?;
            charged += changes;
            path = AccessPath::plain(path.snapshot);
        }
        Ok(())
    }
}

/// Moves the span's start past each change that is done, so that a renewed read goes on from there.
fn serve_span(
    reader: &mut Reader,
    path: &AccessPath,
    span: &mut Span,
    budget: &ScanBudget,
    tally: &mut Tally,
    serve: &mut impl FnMut(&Change) -> Result<()>,
) -> Result<(), Halt> {
    let mut entries = Entries::new(path, *span, Stepping::Plain, Role::Reading)?;
    let serve = &mut |change: &Change| {
        tally.emitted += 1;
        tally.bytes += change.encoded_len() as u64;
        serve(change)
    };
    let scanned = &mut tally.scanned;
    let mut served_from = span.from;
    // A replay that has begun goes on, even if its entry is no longer on the reader's route.
    if let Some(segments) = Segments::around(span.from.version(), reader)?
        && span.from > segments.start()
    {
        replay(&segments, *span, &mut served_from, reader, budget, scanned, serve)?;
        span.from = segments.end();
    }
    loop {
        let unread = match entries.pull()? {
            Next::Entry(unread) => unread,
            Next::Dead(_) => continue,
            Next::End => break,
        };
        if unread.is_control_entry()
            && let Some(segments) = Segments::of(&unread.stored, reader)?
        {
            replay(&segments, *span, &mut served_from, reader, budget, scanned, serve)?;
        }
        serve_entry(&unread, reader, path, span, budget, scanned, serve)?;
    }
    // The entry of a recheck comes after its stretches, and so can be past the end of the span.
    if let Some(segments) = Segments::around(span.until, reader)? {
        replay(&segments, *span, &mut served_from, reader, budget, scanned, serve)?;
    }
    Ok(())
}

/// `rest` is what is left of the span, which starts with this entry.
#[inline]
pub fn serve_entry(
    unread: &Unread,
    reader: &mut Reader,
    path: &AccessPath,
    rest: &mut Span,
    budget: &ScanBudget,
    scanned: &mut u64,
    serve: &mut impl FnMut(&Change) -> Result<()>,
) -> Result<(), Halt> {
    let span = *rest;
    let ahead = || guess_changes(path, span, u64::MAX);
    if unread.is_control_entry()
        && let Some(delivery) = Delivery::of(unread, reader, &ahead)?
    {
        budget.charge(scanned, delivery.items_from(0).len() as u64)?;
        for item in delivery.items_from(0) {
            delivery.serve(item, reader, &mut *serve)?;
        }
    } else {
        let mut changes = reader.open(unread, &ahead)?;
        if changes.are_all_hidden() {
            *scanned += unread.changes;
        } else {
            while let Some(pending) = changes.pull()? {
                changes.serve(&pending, &mut *serve)?;
                *scanned += 1;
                rest.from = pending.position().plus(1);
            }
        }
    }
    rest.from = unread.end();
    Ok(())
}

/// Serves those of a recheck's stretches that are in the span. A read that is renewed meanwhile
/// serves them again, which does a device no harm.
fn replay(
    segments: &Segments,
    span: Span,
    served_from: &mut Position,
    reader: &mut Reader,
    budget: &ScanBudget,
    scanned: &mut u64,
    serve: &mut impl FnMut(&Change) -> Result<()>,
) -> Result<(), Halt> {
    if span.from >= segments.end() {
        return Ok(());
    }
    // All of a stretch goes out at its version's first position, so a start after that is past it.
    let inner = segments.start_of(span.from.version() + i64::from(span.from.seq() > 0));
    let arrival = Arrival { inner, served_from: *served_from, budget: budget.room_after(*scanned) };
    let Some(replay) = Replay::of(segments, arrival, reader)? else { return Ok(()) };
    budget.charge(scanned, replay.path.probes + u64::from(replay.notice.is_some()))?;
    if let Some(key) = &replay.notice {
        serve_notice(key, segments.start(), reader, &mut *serve)?;
    }
    if replay.withdraws {
        *served_from = segments.end();
    }
    if replay.is_empty() {
        return Ok(());
    }
    let end = replay.end.min(segments.start_of(span.until + 1));
    let ahead = || guess_changes(&replay.path, replay.span(), u64::MAX);
    let mut entries = Entries::new(&replay.path, replay.span(), Stepping::Plain, Role::Reading)?;
    loop {
        let unread = match entries.pull()? {
            Next::Entry(unread) if unread.first_change()? < end => unread,
            Next::Dead(_) => continue,
            _ => return Ok(()),
        };
        budget.charge(scanned, unread.changes)?;
        let mut changes = replay.open(&unread, reader, &ahead)?;
        while let Some(pending) = changes.pull()? {
            let db_version = segments.version_of(pending.position()).min(span.until);
            changes.serve(&pending, |change| serve(&Change { db_version, seq: 0, ..*change }))?;
        }
    }
}
