//! Reads that cannot carry a watermark, and so serve all of a range or refuse.

use cloudsync_crdt::Position;
use cloudsync_window::{Accountant, Limit};
use cloudsync_wire::Change;

use super::lookahead::{changes_from, count_changes, expected_checks};
use super::{Sites, Source, Tally};
use crate::catalog::settings::CEILING;
use crate::error::Result;
use crate::log::{LogScan, Scanned, Stepping, own_versions};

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
        let own = if self.shows_own_writes { own_versions::all() } else { Vec::new() };
        let own = own.into_iter().map(|(first, last)| (Position::start_of(first), last));
        let spans = [(range.from, self.settled)].into_iter().chain(own);
        let spans = spans.map(|(from, until)| (from.max(range.from), until.min(range.until)));
        let mut spans: Vec<_> = spans.filter(|&(from, until)| from.version() <= until).collect();
        let mut tally = Tally::default();
        if spans.is_empty() {
            return Ok(tally);
        }

        let budget = Limit::lowest([
            (range.max_scan_rows, "max_scan_rows"),
            (self.catalog.window_rows_ceiling(), CEILING),
        ]);
        if let Some(Limit { value: limit, .. }) = budget {
            let (mut accountant, mut counted) = (Accountant::new(range.operator, budget, None), 0);
            for &(from, until) in &spans {
                let changes = self.with_log_snapshot(|snapshot| {
                    count_changes(snapshot, from, until, limit - counted + 1)
                })?;
                accountant.charge(changes, 0)?;
                counted += changes;
            }
        }

        self.read(range.sites, |reader| {
            let snapshot = reader.log_snapshot;
            for (next, until) in &mut spans {
                let mut scan = LogScan::new(snapshot, *next, *until, Stepping::Plain)?;
                loop {
                    let stored = match scan.step()? {
                        Scanned::Entry(stored) => stored,
                        Scanned::Dead(_) => continue,
                        Scanned::End => break,
                    };
                    let from = *next;
                    if let Some(mut visible) = reader
                        .open(&stored, &|| expected_checks(snapshot, from, *until, u64::MAX))?
                    {
                        for clock in stored.entry.clocks() {
                            let clock = clock?;
                            if clock.position < from {
                                visible.skip(&clock)?;
                            } else {
                                visible.with_change(&clock, |change| {
                                    tally.emitted += 1;
                                    tally.bytes += change.encoded_len() as u64;
                                    serve(change)
                                })?;
                                *next = clock.position.plus(1);
                            }
                        }
                    }
                    tally.scanned += changes_from(&stored.entry, range.from)?;
                    *next = stored.entry.position.plus(1);
                }
            }
            Ok(tally)
        })
    }
}
