//! Changes as rows. Most queries stream them, and the rest call the function itself.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use cloudsync_crdt::Position;
use cloudsync_error::Result;
use cloudsync_pg::deadlock::giving_way;
use cloudsync_pg::stream::{Batch, Direction, Pass, RowStream};
use cloudsync_pg::{Call, Internal, planner_support};
use cloudsync_window::limit;
use cloudsync_wire::Change;

use super::change_row::{ChangeRow, add_to_batch, push_change};
use super::download::{since, until};
use super::export::{require_library_format, sql_functions};
use super::site_id;
use crate::diagnose::slow_call::{log_if_slow, log_if_took_long};
use crate::download::serve::pushdown::{self, VersionColumns};
use crate::download::serve::range::Range;
use crate::download::serve::stream::Stream;
use crate::download::{ReadContext, Recipient};
use crate::typed::function::{AfterInternal, Rows, arguments_of};
use crate::typed::{Record, records};

sql_functions!(
    cloudsync_changes_select => changes_select,
    cloudsync_changes_support => changes_support [in_any_format],
);

const OPERATOR: &str = "changes_select";

records! {
    read struct SelectArguments<'a> {
        min_db_version: Option<i64>,
        filter_site_id: Option<&'a [u8]>,
        until_db_version: Option<i64>,
        max_scan_rows: Option<i64>,
    }
}

impl SelectArguments<'_> {
    fn open(&self) -> Result<(ReadContext, Range)> {
        let context = ReadContext::of_statement()?;
        context.warn_if_pruned(since(self.min_db_version))?;
        let range = Range {
            operator: OPERATOR,
            from: Position::end_of(since(self.min_db_version)).plus(1),
            until: until(self.until_db_version).unwrap_or(i64::MAX),
            recipient: match self.filter_site_id {
                Some(site) => {
                    Recipient::Only(context.catalog.author(site_id(site, "filter_site_id")?))
                }
                None => Recipient::All,
            },
            max_scan_rows: limit(self.max_scan_rows),
        };
        Ok((context, range))
    }
}

fn changes_select<'a>(
    call: &'a Call,
    arguments: SelectArguments,
) -> Result<Rows<'a, ChangeRow<'a>>> {
    let mut rows = Rows::start(call);
    let (mut context, range) = giving_way(|| arguments.open())?;
    let serve = |change: &Change| {
        push_change(&mut rows, change);
        Ok(())
    };
    giving_way(|| log_if_slow(OPERATOR, || context.serve_range(&range, serve)))?;
    Ok(rows)
}

struct Streamed {
    stream: Stream,
    /// Without the time between its batches, which is the query's or the client's.
    elapsed: Duration,
}

impl RowStream for Streamed {
    const NAME: &'static CStr = c"cloudsync_changes_select";

    fn order() -> Vec<usize> {
        ["db_version", "seq"].map(ChangeRow::index_of).to_vec()
    }

    fn start(call: &Call, direction: Direction, pass: Pass) -> Result<Self> {
        require_library_format()?;
        let (mut context, range) = giving_way(|| arguments_of::<SelectArguments>(call)?.open())?;
        match pass {
            Pass::First => {}
            Pass::Repeat => context.keep_snapshot(),
            Pass::Unrepeatable => return Err(ReadContext::stale_snapshot()),
        }
        Ok(Self {
            stream: Stream::new(context, range, direction, add_to_batch),
            elapsed: Duration::ZERO,
        })
    }

    fn read(&mut self, direction: Direction, batch: &mut Batch) -> Result<()> {
        let started = Instant::now();
        giving_way(|| self.stream.read(direction, batch))?;
        self.elapsed += started.elapsed();
        Ok(())
    }

    fn finish(self) -> Pass {
        log_if_took_long(OPERATOR, self.stream.tally(), self.elapsed);
        if self.stream.has_changed_snapshot() { Pass::Unrepeatable } else { Pass::Repeat }
    }
}

fn changes_support<'a>(call: &'a Call, _: AfterInternal<()>) -> Result<Internal<'a>> {
    if let Some(planned) = call.row_count_request() {
        let columns = VersionColumns {
            db_version_column: ChangeRow::index_of("db_version"),
            min_argument: SelectArguments::index_of("min_db_version"),
            until_argument: SelectArguments::index_of("until_db_version"),
        };
        pushdown::narrow_range(&planned, columns);
        planned.offer_stream::<Streamed>();
    }
    Ok(planner_support::no_answer())
}
