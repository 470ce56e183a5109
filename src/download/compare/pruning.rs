//! Has a device rechecked if pruning has removed something that it had yet to hear of.

use cloudsync_error::{Error, Result, required};

use crate::download::judge::findings::Start;
use crate::download::judge::reader::Reader;
use crate::log::pruned::Pruned;

/// For a call from `checkpoint` that has something to serve.
pub(super) fn examine(reader: &mut Reader, checkpoint: i64, settled: i64) -> Result<()> {
    let (catalog, snapshot) = (reader.catalog, reader.log_snapshot);
    let pruned = Pruned::as_seen_by(snapshot)?;
    let findings = required(reader.findings())?;
    let state = &mut findings.record.state;
    if checkpoint == 0 && !findings.has_notices && pruned.version > state.born {
        // It says that it holds nothing.
        state.born = settled;
    }
    // Its next window must not pass for that of a device that has been away.
    findings.record.is_needed |=
        matches!(findings.start, Start::Empty { .. }) && pruned.version > 0;
    let state = &findings.record.state;
    if checkpoint >= pruned.version || state.born >= pruned.version && !state.had_own_rows {
        return Ok(());
    }
    if !findings.has_notices {
        return Err(Error::wrong_state(
            "deletes that this device has yet to download have been pruned, and it has no notices to be rechecked by",
            "Let the device upload its changes. Then run the script of cloudsync_device_migration on it, or set it \
             up anew in a new file.",
        ));
    }
    findings.record.is_needed = true;
    catalog.synced().try_for_each(|table| findings.doubt_all_of(table.id, snapshot))
}
