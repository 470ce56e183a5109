//! Merges what devices upload, with the caller's rights, all or nothing.
//!
//! An apply is optimistic. It decides on the histories that it reads, and finds out when it writes
//! them whether another transaction got in between. It then rolls back and tries again.

mod applier;
mod decide;
mod focus;
mod fragments;
mod gather;
mod materialize;
mod order;
mod statements;
mod target;
mod upload;

use std::collections::BTreeSet;

use cloudsync_wire::Change;
use cloudsync_wire::payload::{CHANGES_VERSION, Envelope, FRAGMENTS_VERSION};
pub use fragments::{Piece, Usage, import_piece, staged_in_all};
pub use materialize::materialize;

use self::applier::Mode;
use self::focus::{Focus, Phase};
use self::upload::Received;
use crate::catalog::{Catalog, Generation, settings};
use crate::device;
use crate::error::{Error, Result, SqlState};
use crate::execution_budget;
use crate::pg::runtime::report;
use crate::pg::storage::xact;

/// Bounds the memory that gathering a payload's rows takes.
const MAX_CHANGES: u32 = 10_000_000;

/// Each lost race means that another transaction has committed, so few are ever needed.
const MAX_ATTEMPTS: usize = 100;
const MAX_DEADLOCKS: usize = 3;

/// Where changes came from.
#[derive(Clone, Copy)]
struct Sender {
    /// That of its schema, if its hash is known.
    generation: Option<Generation>,
    payload_version: u8,
}

impl Sender {
    /// One that names tables and columns as they are named now.
    const CURRENT: Self = Self { generation: None, payload_version: CHANGES_VERSION };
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
    let catalog = Catalog::initialised()?;
    let payload = envelope.expand()?;
    let sender = Sender {
        generation: catalog.generation_of(payload.schema_hash()),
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
            changes.push(fragment.reassemble(whole)?);
        }
        merge(Received::Changes(&changes), sender)?;
        return Ok(changes.len() as u32);
    }
    if let Some((db_version, seq)) = merge(Received::Payload(&payload), sender)? {
        settings::note_applied(db_version, seq)?;
    }
    Ok(payload.rows())
}

pub fn apply_change(change: Change) -> Result<()> {
    Catalog::initialised()?;
    merge(Received::Changes(&[change]), Sender::CURRENT).map(drop)
}

fn unknown_schema(catalog: &Catalog, hash: u64) -> Error {
    Error::wrong_state(
        format!("cannot apply the payload: its schema hash is unknown ({hash})"),
        "Give the device the tables of cloudsync_device_schema(), or migrate this database first.",
    )
    .detail(format!(
        "This database has hash {}, of: {}",
        catalog.schema_hash,
        device::schema::summary(catalog)
    ))
}

/// Returns the sender's position of the last change.
fn merge(received: Received, sender: Sender) -> Result<Option<(i64, i64)>> {
    let attempt = |mode: Mode, focus: &mut Focus, skipped: &mut BTreeSet<String>| {
        report::subtransaction(|| {
            let upload = gather::gather(received, sender, focus, skipped)?;
            applier::apply(&upload, mode, focus)?;
            // It is run only to learn which row an error is about, and must leave nothing behind.
            if mode == Mode::Diagnose {
                Err(Error::retry("no row failed"))
            } else {
                Ok(upload.last_position)
            }
        })
    };
    let (mut mode, mut attempts, mut deadlocks) = (Mode::Batched, 0, 0);
    loop {
        attempts += 1;
        let (mut focus, mut skipped) = (Focus::default(), BTreeSet::new());
        let error = match attempt(mode, &mut focus, &mut skipped) {
            Ok(last_position) => {
                for what in skipped {
                    let message =
                        format!("changes to {what} were skipped, since it is no longer synced");
                    report::warn(&Error::wrong_state(
                        message,
                        "Migrate the device to cloudsync_device_schema().",
                    ));
                }
                return Ok(last_position);
            }
            Err(error) => error,
        };
        if attempts == MAX_ATTEMPTS {
            return Err(focus.explain(error));
        } else if error.is(SqlState::ERRCODE_T_R_DEADLOCK_DETECTED) && deadlocks < MAX_DEADLOCKS {
            // The rollback has released the rows that the other transaction was waiting for.
            deadlocks += 1;
        } else if focus.phase == Phase::LostRace
            || (mode == Mode::RowByRow && focus.lost_race_to_insert(&error)?)
        {
            mode = Mode::RowByRow;
        } else if !may_be_about_a_row(&error) {
            return Err(error);
        } else if mode == Mode::Batched && focus.phase == Phase::Inserting {
            mode = Mode::RowByRow;
        } else if focus.phase == Phase::AfterTriggers {
            let again = attempt(Mode::Diagnose, &mut focus, &mut skipped).err();
            return Err(match again {
                Some(again) if again.0.message == error.0.message => focus.explain(again),
                _ => error.during("cannot apply the changes"),
            });
        } else {
            return Err(focus.explain(error));
        }
    }
}

/// Not a time-out, a serialization failure, or a lack of resources, which no second look explains.
fn may_be_about_a_row(error: &Error) -> bool {
    !([b"40", b"53", b"57", b"58"].iter().any(|class| error.is_in_class(class))
        || error.is(SqlState::ERRCODE_LOCK_NOT_AVAILABLE))
}
