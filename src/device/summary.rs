//! Lists rejected rows without reading their keys and changes.

use std::ops::RangeInclusive;

use cloudsync_error::Result;
use cloudsync_host as host;
use cloudsync_pg::ScanSnapshot;

use super::identity::RejectionId;
use crate::store::{Private, RefusalRow};

#[derive(Clone, Copy)]
pub struct Summary {
    pub made: i64,
    pub size: u64,
    pub is_refused: bool,
    pub is_waiting: bool,
}

/// Those whose `id`, or the id that they await, is in that range.
pub fn summaries(
    column: &str,
    ids: RangeInclusive<RejectionId>,
) -> Result<Vec<(RejectionId, Summary)>> {
    let bounds = [&ids.start().0[..], &ids.end().0];
    let mut rows = Private::Refusals.read()?.between(ScanSnapshot::Latest, column, bounds);
    let mut summaries = Vec::new();
    while let Some((row, _)) = rows.next_as::<RefusalRow>()? {
        let is_refused = row.sqlstate.is_some() && !row.is_overwritten;
        let is_waiting = row.sqlstate.is_none() && row.awaits.is_some();
        let summary = Summary { made: row.made, size: row.size, is_refused, is_waiting };
        host::push(&mut summaries, (RejectionId::from_stored(row.id)?, summary));
    }
    Ok(summaries)
}
