//! Sends a row again, for someone who has come to see it through another table.

use cloudsync_crdt::transition::{Cause, Effect, Readers, Transition};
use cloudsync_error::Result;
use cloudsync_pg::{Conflict, Lock, MemoryContext, TypedDatum};

use crate::capture::describe::Describer;
use crate::log::{Expect, Log};
use crate::table::{Layout, Located, RowFinder, names};

/// Moves all of a row's changes to this transaction's version. Returns whether there is such a row.
pub fn resend(name: &str, key: &[TypedDatum]) -> Result<bool> {
    let (table, _) = names::lock_synced(name, Lock::RowExclusive)?;
    let mut log = Log::open()?;
    let memory = MemoryContext::new();
    let parts = Layout::of_synced(&table)?.key_from_arguments(key, &memory)?;
    let mut finder = RowFinder::of_latest(&table, Lock::RowExclusive)?;
    let Located { row, layout, .. } = loop {
        match finder.lock_by_key(&parts) {
            Ok(Some(found)) => break found,
            Ok(None) => return Ok(false),
            Err(Conflict) => {}
        }
    };
    // The filter is not evaluated, so clocks that it has withheld stay withheld.
    let rows = Describer { layout, filter: None };
    let new = rows.new_row(row, Readers::MayDiffer, |_, _| Effect::None, &memory)?;
    let transition = Transition { cause: Cause::Resend, old: None, new: Some(new), spelling: None };
    let log_key = layout.key_of(row, &memory).log_key;
    log.change(&log_key, Some(layout.location(row)), Expect::Anything, |history| {
        rows.apply(&transition, history)
    })?;
    Ok(true)
}
