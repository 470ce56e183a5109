//! Reads that cannot carry a watermark, and so serve all of a range or refuse.

use cloudsync_crdt::Position;
use cloudsync_window::{Accountant, Limit};
use cloudsync_wire::Change;

use super::entries::{Entries, Next, Span};
use super::lookahead::{count_changes, guess_changes};
use super::reader::Reader;
use super::source::{OwnWrites, Source};
use super::{Halt, Sites, Tally};
use crate::catalog::settings::CEILING;
use crate::error::Result;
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
    /// if this source shows them. A range over budget is refused before any policy runs.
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
        self.check_budget(range, &spans)?;
        self.read(range.sites, |reader| {
            for span in &mut spans {
                serve_span(reader, span, &mut tally, &mut serve)?;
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

    fn check_budget(&self, range: &Range, spans: &[Span]) -> Result<()> {
        let limits =
            [(range.max_scan_rows, "max_scan_rows"), (self.catalog.window_rows_ceiling(), CEILING)];
        let Some(limit) = Limit::lowest(limits) else { return Ok(()) };
        let mut accountant = Accountant::new(range.operator, Some(limit), None);
        let mut room = limit.value;
        for &span in spans {
            let changes =
                self.with_log_snapshot(|snapshot| count_changes(snapshot, span, room + 1))?;
            accountant.charge(changes, 0)?;
            room -= changes;
        }
        Ok(())
    }
}

/// Moves the span's start past each change that is done, so that a renewed read goes on from there.
fn serve_span(
    reader: &mut Reader,
    span: &mut Span,
    tally: &mut Tally,
    serve: &mut impl FnMut(&Change) -> Result<()>,
) -> Result<(), Halt> {
    let snapshot = reader.log_snapshot;
    let mut entries = Entries::new(snapshot, *span, Stepping::Plain)?;
    loop {
        let unread = match entries.pull()? {
            Next::Entry(unread) => unread,
            Next::Dead(_) => continue,
            Next::End => return Ok(()),
        };
        let rest = *span;
        let mut changes = reader.open(&unread, &|| guess_changes(snapshot, rest, u64::MAX))?;
        if changes.are_all_hidden() {
            tally.scanned += unread.changes;
        } else {
            while let Some(pending) = changes.pull()? {
                changes.serve(&pending, |change| {
                    tally.emitted += 1;
                    tally.bytes += change.encoded_len() as u64;
                    serve(change)
                })?;
                tally.scanned += 1;
                span.from = pending.position().plus(1);
            }
        }
        span.from = unread.end();
    }
}
