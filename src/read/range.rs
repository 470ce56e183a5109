//! Reads that cannot carry a watermark, and so serve all of a range or refuse.

use cloudsync_crdt::Position;
use cloudsync_error::{Cause, Result};
use cloudsync_window::{Accountant, Limit};
use cloudsync_wire::Change;

use super::delivery::{Delivery, serve_notice};
use super::entries::{Entries, Next, Route, Span, Unread};
use super::lookahead::{count_changes, guess_changes};
use super::reader::Reader;
use super::rechecks::Stretches;
use super::replay::{Arrival, Replay};
use super::shelf_merge::Role;
use super::source::{OwnWrites, Source};
use super::{Halt, Sites, Tally, scoping};
use crate::catalog::settings::CEILING;
use crate::log::{Stepping, own_versions};

pub struct Range {
    /// Names the caller in a budget error.
    pub operator: &'static str,
    pub from: Position,
    pub until: i64,
    pub sites: Sites,
    pub max_scan_rows: Option<u64>,
}

impl Source {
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
        self.read(range.sites, |reader| {
            let budget = Budget { spent: tally.scanned, ..whole };
            let mut route = budget.route_within(reader, &spans)?;
            tally.scanned += route.probes;
            for span in &mut spans {
                serve_span(reader, &route, span, &budget, &mut tally, &mut serve)?;
                route = Route::plain(reader.log_snapshot);
            }
            Ok(tally)
        })
    }

    pub(super) fn budget_of(&self, range: &Range) -> Budget {
        let limits =
            [(range.max_scan_rows, "max_scan_rows"), (self.catalog.window_rows_ceiling(), CEILING)];
        Budget { operator: range.operator, limit: Limit::lowest(limits), spent: 0 }
    }

    /// Between the settled version and the transaction's own lie others that may yet commit.
    pub(super) fn spans_of(&self, range: &Range) -> Vec<Span> {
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
pub(super) struct Budget {
    operator: &'static str,
    limit: Option<Limit>,
    /// By earlier runs, which a migration has overtaken.
    spent: u64,
}

impl Budget {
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
    pub fn route_within<'s>(
        &self,
        reader: &mut Reader<'s>,
        spans: &[Span],
    ) -> Result<Route<'s>, Halt> {
        let mut route = scoping::route(reader, spans[0], self.room_after(self.spent))?;
        if route.shelves.is_some() {
            match self.check(&route, spans) {
                // Its probes may be all that it lacks, and a scope must never cause a refusal.
                Err(error) if error.cause() == Cause::OverBudget => {
                    route = Route::plain(route.snapshot);
                }
                outcome => return Ok(outcome.map(|()| route)?),
            }
        }
        self.check(&route, spans)?;
        Ok(route)
    }

    fn check(&self, first_route: &Route, spans: &[Span]) -> Result<()> {
        let Some(limit) = self.limit else { return Ok(()) };
        let mut accountant = Accountant::new(self.operator, Some(limit), None);
        let mut charged = self.spent + first_route.probes;
        accountant.charge(charged, 0)?;
        let mut route = first_route.clone();
        for &span in spans {
            let changes = count_changes(&route, span, limit.value - charged + 1)?;
            accountant.charge(changes, 0)?;
            charged += changes;
            route = Route::plain(route.snapshot);
        }
        Ok(())
    }
}

/// Moves the span's start past each change that is done, so that a renewed read goes on from there.
fn serve_span(
    reader: &mut Reader,
    route: &Route,
    span: &mut Span,
    budget: &Budget,
    tally: &mut Tally,
    serve: &mut impl FnMut(&Change) -> Result<()>,
) -> Result<(), Halt> {
    let mut entries = Entries::new(route, *span, Stepping::Plain, Role::Reading)?;
    let serve = &mut |change: &Change| {
        tally.emitted += 1;
        tally.bytes += change.encoded_len() as u64;
        serve(change)
    };
    let scanned = &mut tally.scanned;
    let mut served_from = span.from;
    // A replay that has begun goes on, even if its entry is no longer on the reader's route.
    if let Some(stretches) = Stretches::around(span.from.version(), reader)?
        && span.from > stretches.start()
    {
        replay(&stretches, *span, &mut served_from, reader, budget, scanned, serve)?;
        span.from = stretches.end();
    }
    loop {
        let unread = match entries.pull()? {
            Next::Entry(unread) => unread,
            Next::Dead(_) => continue,
            Next::End => break,
        };
        if unread.is_only_a_note()
            && let Some(stretches) = Stretches::of(&unread.stored, reader)?
        {
            replay(&stretches, *span, &mut served_from, reader, budget, scanned, serve)?;
        }
        serve_entry(&unread, reader, route, span, budget, scanned, serve)?;
    }
    // The entry of a recheck comes after its stretches, and so can be past the end of the span.
    if let Some(stretches) = Stretches::around(span.until, reader)? {
        replay(&stretches, *span, &mut served_from, reader, budget, scanned, serve)?;
    }
    Ok(())
}

/// `rest` is what is left of the span, which starts with this entry.
#[inline]
pub(super) fn serve_entry(
    unread: &Unread,
    reader: &mut Reader,
    route: &Route,
    rest: &mut Span,
    budget: &Budget,
    scanned: &mut u64,
    serve: &mut impl FnMut(&Change) -> Result<()>,
) -> Result<(), Halt> {
    let span = *rest;
    let ahead = || guess_changes(route, span, u64::MAX);
    if unread.is_only_a_note()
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
    stretches: &Stretches,
    span: Span,
    served_from: &mut Position,
    reader: &mut Reader,
    budget: &Budget,
    scanned: &mut u64,
    serve: &mut impl FnMut(&Change) -> Result<()>,
) -> Result<(), Halt> {
    if span.from >= stretches.end() {
        return Ok(());
    }
    // All of a stretch goes out at its version's first position, so a start after that is past it.
    let inner = stretches.start_of(span.from.version() + i64::from(span.from.seq() > 0));
    let arrival = Arrival { inner, served_from: *served_from, budget: budget.room_after(*scanned) };
    let Some(replay) = Replay::of(stretches, arrival, reader)? else { return Ok(()) };
    budget.charge(scanned, replay.route.probes + u64::from(replay.notice.is_some()))?;
    if let Some(key) = &replay.notice {
        serve_notice(key, stretches.start(), reader, &mut *serve)?;
    }
    if replay.withdraws {
        *served_from = stretches.end();
    }
    if replay.is_empty() {
        return Ok(());
    }
    let end = replay.end.min(stretches.start_of(span.until + 1));
    let ahead = || guess_changes(&replay.route, replay.span(), u64::MAX);
    let mut entries = Entries::new(&replay.route, replay.span(), Stepping::Plain, Role::Reading)?;
    loop {
        let unread = match entries.pull()? {
            Next::Entry(unread) if unread.first_change()? < end => unread,
            Next::Dead(_) => continue,
            _ => return Ok(()),
        };
        budget.charge(scanned, unread.changes)?;
        let mut changes = replay.open(&unread, reader, &ahead)?;
        while let Some(pending) = changes.pull()? {
            let db_version = stretches.version_of(pending.position()).min(span.until);
            changes.serve(&pending, |change| serve(&Change { db_version, seq: 0, ..*change }))?;
        }
    }
}
