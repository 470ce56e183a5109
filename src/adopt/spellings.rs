//! Gives each adopted row one history, under the spelling of its key that devices write.
//!
//! sqlite-sync's server wrote every part of a key as text, and devices write numbers as numbers. So
//! a row can have a history under each spelling, or only under the one that no device writes.

use cloudsync_crdt::{Hint, History, ImportedRow, RowIs};
use cloudsync_error::{Result, required};
use cloudsync_pg::{MemoryContext, Relation};
use cloudsync_wire::{Value, key};

use crate::log::{Expect, Log, own_versions};
use crate::table::{Layout, RowKey};

/// The clocks that were stored under one spelling of a row's key.
pub(super) struct Spelled<'a> {
    pub key: &'a [u8],
    pub row: ImportedRow,
}

/// All text, and in lower case where the canonical key is.
fn is_servers_spelling(spelled: &[u8], canonical: &[u8]) -> bool {
    let is_text = |key| {
        key::decode(key).is_ok_and(|parts| parts.iter().all(|part| matches!(part, Value::Text(_))))
    };
    is_text(spelled) && (spelled == canonical || !is_text(canonical))
}

/// For a key that has no history.
pub(super) fn store(
    log: &mut Log,
    key: &RowKey,
    spelled: &[u8],
    row: ImportedRow,
    hint: Option<Hint>,
) {
    for entry in row.into_entries(key.spelling_to_store(spelled), hint) {
        log.import(&key.log_key, &entry);
    }
}

/// Replaces the history that has been stored by its join with that of another spelling. `hint` is
/// `None` if the table has no such row.
pub(super) fn join(
    log: &mut Log,
    key: &RowKey,
    stored: &History,
    new: Spelled,
    hint: Option<Hint>,
) -> Result<()> {
    let stored = Spelled {
        key: stored.spelling.as_deref().unwrap_or(&key.canonical),
        row: ImportedRow::of_history(stored),
    };
    let (devices, server) =
        if is_servers_spelling(stored.key, &key.canonical) { (new, stored) } else { (stored, new) };
    // Where SQLite does not convert the one spelling to the other, it has put the server's writes
    // into a second row.
    let missed_writes = key.as_device_writes(server.key) != devices.key;
    let row_is = if hint.is_some() { RowIs::Present } else { RowIs::Absent };
    let joined = devices.row.join(server.row, row_is);

    log.forget(&key.log_key)?;
    store(log, key, devices.key, joined.row, hint);
    if joined.must_resend || missed_writes {
        own_versions::spread()?;
        log.change(&key.log_key, None, Expect::Anything, |history| {
            history.resend();
            Ok(())
        })?;
    }
    Ok(())
}

/// Respells the rows of a table that only the server has written. Returns how many there were.
pub(super) fn respell_servers_rows(log: &mut Log, root: &Relation) -> Result<u64> {
    let layout = Layout::of_synced(root)?;
    let mut respelled = 0;
    log.for_each_key(layout.table.id, |log, log_key| {
        let stored = log.load(log_key)?.history;
        let Some(spelled) = &stored.spelling else { return Ok(()) };
        let memory = MemoryContext::new();
        let parts = required(layout.try_decode_key(root, spelled, &memory)?)?;
        let key = layout.key_from_parts(parts.into_iter(), &memory);
        let canonical = &key.canonical;
        let is_respelled = key.log_key == *log_key
            && is_servers_spelling(spelled, canonical)
            && key.as_device_writes(spelled) != spelled;
        if !is_respelled {
            return Ok(());
        }
        respelled += 1;
        join(
            log,
            &key,
            &stored,
            Spelled { key: canonical, row: ImportedRow::default() },
            stored.hint(),
        )
    })?;
    Ok(respelled)
}
