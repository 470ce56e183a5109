//! Where a window would end, for a caller that reads its changes as rows.

use cloudsync_error::Result;
use cloudsync_pg::xact;

use crate::download::ReadContext;
use crate::download::scan::entries::{AccessPath, Span};
use crate::download::scan::lookahead::{Ahead, Counted, Lookahead};
use crate::log::Stepping;

/// The watermark of a window that starts after `since` with a scan budget of `max_rows`.
pub fn window_end(since: i64, max_rows: Option<u64>) -> Result<i64> {
    let context = ReadContext::of_committed()?;
    context.check_start(since)?;
    xact::flush_wal();
    match cloudsync_window::tighter(max_rows, context.catalog.window_rows_ceiling()) {
        Some(budget) if since < context.settled => context.with_log_snapshot(|snapshot| {
            last_that_fits(&AccessPath::plain(snapshot), since, context.settled, budget)
        }),
        _ => Ok(context.settled.max(since)),
    }
}

fn last_that_fits(path: &AccessPath, since: i64, settled: i64, mut room: u64) -> Result<i64> {
    let after = |version: i64| {
        Lookahead::new(path, Span::of_versions(version + 1, settled), Stepping::Plain)
    };
    let mut lookahead = after(since)?;
    let mut last_taken = None;
    loop {
        match lookahead.next_version(room, || false)? {
            Ahead::Fits(Counted { version, changes }) => {
                last_taken = Some(version);
                room -= changes;
            }
            Ahead::TooLarge { version } => {
                if let Some(last_taken) = last_taken {
                    return Ok(last_taken);
                }
                // The first version is taken whatever its size, and leaves no room for another.
                last_taken = Some(version);
                room = 0;
                lookahead = after(version)?;
            }
            Ahead::End | Ahead::OutOfTime => return Ok(settled),
        }
    }
}
