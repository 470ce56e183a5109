//! When versions were taken, so that the log can be pruned by age although its entries hold no time.
//!
//! The first writer of each second adds a row. Older rows are thinned out, which makes some versions
//! look younger than they are, and never older.

use std::cell::Cell;

use cloudsync_error::Result;
use cloudsync_pg::{Compare, MemoryContext, Oid, ScanSnapshot, TypedDatum, Wait, xact};

use crate::store::{Private, PrivateTable, Stored, TimeRow};

/// A version looks younger by at most this share of its age.
const PRECISION: i64 = 32;
/// The rows are thinned out in one second of so many.
const THIN_EVERY: i64 = 61;

/// The last row's second, and whether this transaction has written it.
fn last(table: &PrivateTable, visibility: ScanSnapshot) -> Result<Option<(i64, bool)>> {
    let mut scan = table.scan(visibility, &[("version", Compare::AtLeast)]).backward();
    let Some(row) = scan.seek(&[TypedDatum::from_i64(0)]).next_row() else { return Ok(None) };
    Ok(Some((TimeRow::of(row, &MemoryContext::new())?.second, xact::is_own(row.inserter()))))
}

/// For a version that this transaction has just taken.
#[inline]
pub(super) fn note(version: i64) -> Result<()> {
    thread_local! {
        /// A second that has a committed row in that table.
        static NOTED: Cell<Option<(Oid, i64)>> = const { Cell::new(None) };
    }
    let second = xact::now();
    let this_second = Some((Private::Times.id()?, second));
    if NOTED.get() == this_second {
        return Ok(());
    }
    let table = Private::Times.write()?;
    if let Some((_, is_own)) = last(&table, ScanSnapshot::Latest)?.filter(|it| it.0 == second) {
        NOTED.set(this_second.filter(|_| !is_own));
        return Ok(());
    }
    let earlier_before = last(&table, ScanSnapshot::Dirty)?.map_or(second, |it| it.0) + 1;
    table.writer().insert(TimeRow { version, earlier_before, second }, &MemoryContext::new());
    if second % THIN_EVERY == 0 { thin(&table, second) } else { Ok(()) }
}

/// Deletes each row whose neighbours are close enough for their age. It never waits.
fn thin(table: &PrivateTable, now: i64) -> Result<()> {
    let mut rows =
        table.find(ScanSnapshot::Latest, ("version", Compare::AtLeast), TypedDatum::from_i64(0));
    let (mut last_kept, mut candidate) = (0, None);
    while let Some((TimeRow { earlier_before: time, .. }, row)) = rows.next_as()? {
        match candidate.replace((row.found(), time)) {
            Some((found, _)) if (time - last_kept) * PRECISION < now - time => {
                _ = table.writer().delete(found, Wait::No)
            }
            Some((_, its_time)) => last_kept = its_time,
            None => {}
        }
    }
    Ok(())
}

/// The highest version up to `settled` that is known to be at least that old.
pub fn last_older_than(seconds: i64, settled: i64) -> Result<i64> {
    if seconds == 0 {
        return Ok(settled);
    }
    let before = xact::now().saturating_sub(seconds);
    let table = Private::Times.read()?;
    let mut rows =
        table.find(ScanSnapshot::Latest, ("version", Compare::AtLeast), TypedDatum::from_i64(0));
    let mut old = 0;
    while let Some((row, _)) = rows.next_as::<TimeRow>()? {
        if row.earlier_before > before {
            break;
        }
        old = row.version - 1;
    }
    drop(rows);
    let is_all_old = last(&table, ScanSnapshot::Dirty)?.is_some_and(|(second, _)| second < before);
    Ok(if is_all_old { settled } else { old.min(settled) })
}
