//! Sends a row again, for someone who has come to see it through another table.

use crate::error::Result;
use crate::log::Log;
use crate::pg::field::Field;
use crate::pg::memory::Arena;
use crate::pg::relation::Lock;
use crate::pg::snapshot::View;
use crate::table::names;
use crate::table::{Layout, RowFinder};

/// Moves all of a row's changes to this transaction's version. Returns whether there is such a row.
pub fn resend(name: &str, key: &[Field]) -> Result<bool> {
    let (table, _) = names::lock_synced(name, Lock::Write)?;
    let (mut log, arena) = (Log::open()?, Arena::new());
    let parts = Layout::of_synced(&table)?.key_from_arguments(key, &arena)?;
    let mut finder = RowFinder::new(&table, Lock::Write, View::Latest)?;
    loop {
        let Ok(found) = finder.lock_by_key(&parts) else { continue };
        let Some(found) = found else { return Ok(false) };
        let (key, hint) = (found.layout.key_of(found.row, &arena), found.layout.hint(found.row));
        log.change(&key.log_key, Some(hint), false, |history| {
            history.resend();
            Ok(())
        })?;
        return Ok(true);
    }
}
