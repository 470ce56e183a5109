//! Tells a device with notices where the server has taken its changes to mean another key or another life.
//!
//! Each notice is logged before the row's history is saved, and so reaches the device ahead of the row.

use cloudsync_crdt::{Control, History};
use cloudsync_error::Result;

use crate::device::short_hash;
use crate::log::Log;
use crate::table::RowKey;
use crate::upload::gather::incoming::IncomingRow;
use crate::upload::gather::mode::PartialUpload;
use crate::upload::gather::rows::Upload;

/// The notices of that many spellings of one key can be due at once, and no client can log more.
const SPELLINGS: u8 = u8::MAX;

/// Settles how the key goes out if the history is new, and has the device give up any other spelling. `key` is
/// that of the row which the changes have reached.
#[inline]
pub fn settle_key(
    upload: &Upload,
    row: &IncomingRow,
    key: &RowKey,
    history: &mut History,
    log: &mut Log,
) -> Result<()> {
    let layout = &upload.tables[row.table].1;
    if upload.is_partial() && history.cl() == 0 && *row.spelled != key.canonical {
        key.name_if_new(history, &layout.corrected_key(&row.spelled, &key.canonical)?);
    } else {
        key.name_if_new(history, &row.spelled);
    }
    let Some(partial) = upload.partial() else { return Ok(()) };
    let mut outgoing = history.spelling.as_deref().unwrap_or(&key.canonical);
    let respelled;
    if partial.has_zone_minutes && layout.has_two_spellings() {
        respelled = layout.key_with_zone_minutes(outgoing)?;
        outgoing = &respelled;
    }
    if *row.spelled == *outgoing && !upload.rows[row.index].has_several_spellings {
        return Ok(());
    }
    let mut spellings =
        cloudsync_host::collect(upload.changes_of(row.index).map(|change| change.key));
    spellings.dedup();
    for sent_key in spellings {
        if !layout.is_one_key_on_a_device(sent_key, outgoing)? {
            let control = Control::Respelled { row: key.log_key.as_bytes(), sent_key };
            put(upload, key, (short_hash(sent_key) % u64::from(SPELLINGS)) as u8, &control, log)?;
        }
    }
    Ok(())
}

/// For a row whose life has begun or ended under another causal length than was sent.
pub fn renumber(upload: &Upload, row: &IncomingRow, key: &RowKey, log: &mut Log) -> Result<()> {
    put(
        upload,
        key,
        SPELLINGS,
        &Control::Renumbered { row: key.log_key.as_bytes(), sent_key: &row.spelled },
        log,
    )
}

fn put(upload: &Upload, key: &RowKey, variant: u8, control: &Control, log: &mut Log) -> Result<()> {
    let Some(&PartialUpload { device, notices, .. }) = upload.partial() else { return Ok(()) };
    log.put_control_entry(
        &device.key_of_translation(notices, &key.log_key, variant),
        control,
        device.buckets(notices),
    )
}
