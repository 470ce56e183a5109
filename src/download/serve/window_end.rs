//! Where a window would end, for a caller that reads its changes as rows.

use cloudsync_error::Result;
use cloudsync_pg::xact;

use crate::download::ReadContext;
use crate::download::scan::bucket_merge::Role;
use crate::download::scan::entries::{AccessPath, Entries, Next, Span};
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

fn last_that_fits(path: &AccessPath, since: i64, settled: i64, budget: u64) -> Result<i64> {
    let after = |version: i64| {
        Entries::new(
            path,
            Span::of_versions(version + 1, settled),
            Stepping::Plain,
            Role::LookingAhead,
        )
    };
    let mut entries = after(since)?;
    let (mut finished, mut begun, mut count) = (None, None, 0);
    loop {
        let (version, changes) = match entries.pull()? {
            Next::Entry(unread) => (unread.version(), unread.changes),
            Next::Dead(_) => continue,
            Next::End => return Ok(settled),
        };
        if begun != Some(version) {
            finished = begun.replace(version);
        }
        count += changes;
        match finished {
            _ if count <= budget => {}
            Some(finished) => return Ok(finished),
            // The first version is taken whatever its size, and leaves no room for another.
            None => entries = after(version)?,
        }
    }
}
