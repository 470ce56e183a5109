//! When a device last brought back a write that the server had lost.
//!
//! Devices heal a server in any order, so one may send a row before another has sent its parent, or the
//! membership that allows it. Such a row is refused, and tried again once more has come back.

use cloudsync_error::Result;
use cloudsync_pg::{Compare, MemoryContext, ScanSnapshot, TypedDatum, Wait};

use crate::store::{HealedRow, Private};

/// For a version of this transaction's. It never waits for another upload.
pub fn note(version: i64) -> Result<()> {
    let table = Private::Healed.write()?;
    let mut rows =
        table.find(ScanSnapshot::Latest, ("version", Compare::AtLeast), TypedDatum::from_i64(0));
    while let Some((noted, row)) = rows.next_as::<HealedRow>()? {
        if noted.version >= version {
            return Ok(());
        }
        _ = table.writer().delete(row.found(), Wait::No);
    }
    table.writer().insert(HealedRow { version }, &MemoryContext::new());
    Ok(())
}

/// Whether a try at the `settled` version may find more than one at `tried_at` did.
pub fn has_grown(tried_at: i64, settled: i64) -> Result<bool> {
    let from = TypedDatum::from_i64(tried_at + 1);
    let mut rows =
        Private::Healed.read()?.find(ScanSnapshot::Latest, ("version", Compare::AtLeast), from);
    Ok(settled > tried_at && rows.next_row().is_some())
}
