//! Merges what devices upload, with the caller's rights. `attempts` takes an upload all or nothing.
//! For a device with notices, `lenient` takes what it can and keeps the rest as refused.
//!
//! An apply is optimistic. It decides on the histories that it reads, and finds out when it writes
//! them whether another transaction got in between. It then rolls back and tries again.

mod driver;
mod error_context;
mod gather;
mod origin;
mod plan;
mod refusals;
mod write;

use cloudsync_error::{Error, Result};
use cloudsync_pg::xact;
use cloudsync_wire::Change;
use cloudsync_wire::payload::{CHANGES_VERSION, Envelope, FRAGMENTS_VERSION};

use self::driver::attempts;
use self::gather::fragments;
pub use self::gather::fragments::{Piece, StagedSize, import_piece, staged_in_all};
use self::gather::rows::Received;
use self::origin::Origin;
pub use self::write::materialize::materialize;
use crate::catalog::{Catalog, Generation, settings};
use crate::{device_script, execution_budget};

/// Bounds the memory that gathering a payload's rows takes.
const MAX_CHANGES: u32 = 10_000_000;

/// Where changes came from.
#[derive(Clone, Copy)]
pub struct Sender {
    /// The generation of the catalog that had the sender's schema hash, if any had.
    generation: Option<Generation>,
    schema_hash: u64,
    payload_version: u8,
}

impl Sender {
    /// A sender that calls tables and columns by their present names.
    const CURRENT: Self =
        Self { generation: None, schema_hash: 0, payload_version: CHANGES_VERSION };
}

/// Returns how many changes the payload held, or for fragments, how many values they completed.
pub fn apply_payload(bytes: &[u8]) -> Result<u32> {
    xact::forbid_if_read_only(c"cloudsync_payload_apply()");
    execution_budget::check("payload_apply", 0, Envelope::declared_zstd_len(bytes).unwrap_or(0))?;
    let envelope = Envelope::open(bytes)?;
    execution_budget::check("payload_apply", envelope.rows().into(), envelope.body_len())?;
    if envelope.rows() > MAX_CHANGES {
        let message = format!("the payload holds more than {MAX_CHANGES} changes");
        return Err(Error::over_limit(message, "Send the changes as several smaller payloads."));
    }
    let is_first_write = xact::top_xid() == 0;
    let catalog = Catalog::initialised()?;
    let payload = envelope.expand()?;
    let sender = Sender {
        generation: catalog.generation_of(payload.schema_hash()),
        schema_hash: payload.schema_hash(),
        payload_version: payload.version(),
    };
    if sender.payload_version == CHANGES_VERSION
        && sender.generation.is_none()
        && !catalog.skips_hash_check()
    {
        return Err(unknown_schema(&catalog, payload.schema_hash()));
    }
    if sender.payload_version == FRAGMENTS_VERSION {
        let completed = fragments::stage(&catalog, payload.changes(), sender)?;
        let mut changes = cloudsync_host::with_capacity(completed.len());
        for (fragment, whole) in &completed {
            changes.push(match whole {
                Some(whole) => fragment.reassemble(whole)?,
                None => fragment.change,
            });
        }
        merge(&catalog, Received::Changes(&changes), sender, is_first_write)?;
        for (fragment, _) in completed.iter().filter(|(_, whole)| whole.is_none()) {
            if fragments::may_be_staged(fragment, sender)? {
                return Err(Error::retry("the role's privileges have changed during its upload"));
            }
        }
        return Ok(changes.len() as u32);
    }
    let origin = merge(&catalog, Received::Payload(&payload), sender, is_first_write)?;
    if let Some((db_version, seq)) = origin.last_position {
        settings::note_applied(db_version, seq)?;
    }
    Ok(payload.rows())
}

fn merge(
    catalog: &Catalog,
    received: Received,
    sender: Sender,
    is_first_write: bool,
) -> Result<Origin> {
    if let Some(device) = refusals::Device::behind(catalog, received, sender)? {
        refusals::merge(received, sender, &device)?;
        return Ok(device.origin);
    }
    let origin = attempts::merge(received, sender)?;
    origin.record_if_needed(sender, is_first_write)?;
    Ok(origin)
}

/// Applies a single change, which names its table and column as they are named now.
pub fn apply_change(change: Change) -> Result<()> {
    Catalog::initialised()?;
    attempts::merge(Received::Changes(&[change]), Sender::CURRENT).map(drop)
}

fn unknown_schema(catalog: &Catalog, hash: u64) -> Error {
    Error::wrong_state(
        format!("cannot apply the payload: its schema hash is unknown ({hash})"),
        "Give the device the tables of cloudsync_device_schema(), or migrate this database first.",
    )
    .detail(format!(
        "This database has hash {}, of: {}",
        catalog.schema_hash,
        device_script::schema::summary(catalog)
    ))
}
