//! Reads that cannot carry a watermark, and so serve all of a range or refuse.

use cloudsync_crdt::Position;
use cloudsync_window::{Accountant, Limit};
use cloudsync_wire::Change;

use super::delivery::Delivery;
use super::entries::{Entries, Next, Route, Span};
use super::lookahead::{count_changes, guess_changes};
use super::reader::Reader;
use super::scoping;
use super::shelf_merge::Role;
use super::source::{OwnWrites, Source};
use super::{Halt, Sites, Tally};
use crate::catalog::settings::CEILING;
use crate::error::{Result, SqlState};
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
        let limits =
            [(range.max_scan_rows, "max_scan_rows"), (self.catalog.window_rows_ceiling(), CEILING)];
        let limit = Limit::lowest(limits);
        self.read(range.sites, |reader| {
            let budget = Budget { operator: range.operator, limit, spent: tally.scanned };
            let mut route = budget.route_within(reader, &spans)?;
            tally.scanned += route.probes;
            for span in &mut spans {
                serve_span(reader, &route, span, &budget, &mut tally, &mut serve)?;
                route = Route::plain(reader.log_snapshot);
            }
            Ok(tally)
        })
    }

    /// Between the settled version and the transaction's own lie others that may yet commit.
    fn spans_of(&self, range: &Range) -> Vec<Span> {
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
struct Budget {
    operator: &'static str,
    limit: Option<Limit>,
    /// By earlier runs, which a migration has overtaken.
    spent: u64,
}

impl Budget {
    /// The route for the first span, if all of them fit. The others are the transaction's own.
    fn route_within<'s>(&self, reader: &mut Reader<'s>, spans: &[Span]) -> Result<Route<'s>, Halt> {
        let room = self.limit.map_or(u64::MAX, |limit| limit.value.saturating_sub(self.spent));
        let mut route = scoping::route(reader, spans[0], room)?;
        if route.shelves.is_some() {
            match self.check(&route, spans) {
                // Its probes may be all that it lacks, and a scope must never cause a refusal.
                Err(error) if error.is(SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED) => {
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
    loop {
        let unread = match entries.pull()? {
            Next::Entry(unread) => unread,
            Next::Dead(_) => continue,
            Next::End => return Ok(()),
        };
        let mut serve = |change: &Change| {
            tally.emitted += 1;
            tally.bytes += change.encoded_len() as u64;
            serve(change)
        };
        if let Some(delivery) = Delivery::of(&unread, reader)? {
            // A replay cannot be counted ahead, and only a single payload has any.
            tally.scanned += delivery.items() as u64;
            Accountant::new(budget.operator, budget.limit, None).charge(tally.scanned, 0)?;
            for item in 0..delivery.items() {
                delivery.serve(item, reader, &mut serve)?;
            }
            span.from = unread.end();
            continue;
        }
        let rest = *span;
        let mut changes = reader.open(&unread, &|| guess_changes(route, rest, u64::MAX))?;
        if changes.are_all_hidden() {
            tally.scanned += unread.changes;
        } else {
            while let Some(pending) = changes.pull()? {
                changes.serve(&pending, &mut serve)?;
                tally.scanned += 1;
                span.from = pending.position().plus(1);
            }
        }
        span.from = unread.end();
    }
}
