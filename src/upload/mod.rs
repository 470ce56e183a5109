//! Merges what devices upload, with the caller's rights. [`apply_once`] takes changes through the stages:
//!
//! 1. `gather` resolves their names and keys, and groups them by row.
//! 2. `plan` checks the rows against their user's limits, and orders them.
//! 3. `driver` has `write` merge and write them, and returns those that are rejected.
//! 4. `refusals` stores those for a device with notices. Any other upload is all or nothing.
//!
//! An upload is optimistic. It decides on the histories that it reads, and finds out when it writes
//! them whether another transaction got in between. The driver then rolls back and tries again.

mod driver;
mod error_context;
mod gather;
mod origin;
mod plan;
mod refusals;
mod sender;
mod write;

use cloudsync_error::{Error, Result};
use cloudsync_pg::{report, xact};
use cloudsync_wire::Change;
use cloudsync_wire::payload::{CHANGES_VERSION, Envelope, FRAGMENTS_VERSION};

use self::error_context::{ErrorContext, may_be_about_a_row};
use self::gather::fragments;
pub use self::gather::fragments::{Piece, import_piece, remove_staged_before, staged_in_all};
use self::gather::mode::{KeyCasts, Mode};
use self::gather::received::Received;
use self::origin::Origin;
use self::plan::{admission, order};
use self::refusals::requeue::{self, Requeued};
use self::refusals::{DeviceWithNotices, LockedDevice};
use self::sender::Sender;
pub use self::write::materialize::materialize;
use crate::catalog::{Catalog, settings};
use crate::log::own_versions;
use crate::{device_script, execution_budget};

/// Bounds the memory that gathering a payload's rows takes.
const MAX_CHANGES: u32 = 10_000_000;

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
        apply_from_device(&catalog, Received::Changes(&changes), sender, is_first_write)?;
        for (fragment, _) in completed.iter().filter(|(_, whole)| whole.is_none()) {
            if fragments::may_be_staged(fragment, sender)? {
                return Err(Error::retry("the role's privileges have changed during its upload"));
            }
        }
        return Ok(changes.len() as u32);
    }
    let origin = apply_from_device(&catalog, Received::Payload(&payload), sender, is_first_write)?;
    if let Some((db_version, seq)) = origin.last_position {
        settings::note_applied(db_version, seq)?;
    }
    Ok(payload.rows())
}

/// Applies the changes, and records how far their device has come.
fn apply_from_device(
    catalog: &Catalog,
    received: Received,
    sender: Sender,
    is_first_write: bool,
) -> Result<Origin> {
    let device = DeviceWithNotices::sender_of(catalog, received, sender)?;
    let origin = apply(received, sender, device.as_ref())?;
    if device.is_none() {
        origin.record_if_needed(sender, is_first_write)?;
    }
    Ok(origin)
}

/// Applies a single change, which names its table and column as they are named now.
pub fn apply_change(change: Change) -> Result<()> {
    Catalog::initialised()?;
    apply(Received::Changes(&[change]), Sender::CURRENT, None).map(drop)
}

/// Catching the error of a key's cast is costly, so a partial upload does that only once one has failed.
fn apply(received: Received, sender: Sender, device: Option<&DeviceWithNotices>) -> Result<Origin> {
    let mut key_casts = KeyCasts::Unguarded;
    loop {
        let mut context = ErrorContext::default();
        let may_guard = device.is_some() && key_casts == KeyCasts::Unguarded;
        match report::subtransaction(|| {
            apply_once(received, sender, device, key_casts, &mut context)
        }) {
            Err(error) if may_guard && error.cause().depends_on_the_row() => {
                key_casts = KeyCasts::Guarded
            }
            Err(error) if may_be_about_a_row(&error) => return Err(context.explain(error)),
            outcome => return outcome,
        }
    }
}

fn apply_once(
    received: Received,
    sender: Sender,
    device: Option<&DeviceWithNotices>,
    key_casts: KeyCasts,
    context: &mut ErrorContext,
) -> Result<Origin> {
    let mut locked = device.map(LockedDevice::lock).transpose()?;
    let mode = match &locked {
        Some(locked) => locked.mode(&*Catalog::cached()?),
        None => Mode::AllOrNothing,
    };
    let mut arrived = gather::gather(received, sender, mode, key_casts, context)?;
    let unsynced = std::mem::take(&mut arrived.unsynced);
    let mut origin = arrived.origin.clone();

    let mut requeued = Requeued::default();
    if let Some(locked) = &locked {
        requeued = requeue::earlier_changes(&arrived, locked)?;
    }
    let earlier_payloads = requeued.payloads()?;
    let joined;
    let mut upload = arrived;
    if !earlier_payloads.is_empty() {
        joined = requeued.join(&earlier_payloads, &upload)?;
        upload = gather::gather(Received::Changes(&joined), sender, mode, key_casts, context)?;
    }

    upload.unsynced = unsynced;
    upload.retried.clone_from(&requeued.replaced);

    let unknown_deletes = admission::admit(&mut upload, context)?;
    let rows = order::parents_first(&upload, context)?;
    upload.forget_keys();

    let logged_before = own_versions::next_position();
    let outcome = driver::write_rows(&upload, &rows, context)?;
    upload.check_floors()?;
    origin.has_had_effect = own_versions::next_position() != logged_before;

    if let Some(locked) = &mut locked {
        locked.record_rejections(&upload, outcome, &requeued, context)?;
    }
    unknown_deletes.charge()?;
    if let Some(locked) = locked {
        origin.to_withdraw = unknown_deletes.dropped_in;
        locked.finish(&origin, sender)?;
    }
    gather::warn_of_skipped(&upload.unsynced.skipped);
    Ok(origin)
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
