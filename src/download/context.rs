//! The snapshot and catalog that a call reads under, which are renewed when a migration makes them stale.

use std::rc::Rc;

use cloudsync_error::{Error, Result};
use cloudsync_pg::{Snapshot, report, xact};

use super::compare::Conclusion;
use super::judge::freshness::Halt;
use super::judge::reader::{Reader, Served};
use super::judge::recipient::Recipient;
use crate::cache;
use crate::catalog::{Catalog, Schema};
use crate::device::state::Seen;
use crate::device::{DeviceId, state};
use crate::log::pruned::Pruned;
use crate::log::{self, watermark};

const MAX_RENEWALS: usize = 16;

/// Whether a call serves what its own transaction has written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OwnWrites {
    Shown,
    Hidden,
}

pub struct ReadContext {
    pub catalog: Rc<Catalog>,
    /// The settled version as of the first snapshot. A renewal leaves it, so the call's range stays.
    pub settled: i64,
    /// The one that its changes are served in.
    pub schema: Schema,
    /// `None` if that is whichever is the present one.
    wanted_hash: Option<u64>,
    pub own_writes: OwnWrites,
    pub snapshot: Snapshot,
    renewals: usize,
}

pub fn above_counter(version: i64, newest: i64) -> Error {
    Error::wrong_state(
        format!("db_version {version} is above this database's newest, {newest}"),
        format!(
            "If the database has been restored and that is a true checkpoint, its owner must run \
             SELECT cloudsync_db_version_next({version})."
        ),
    )
}

impl ReadContext {
    /// Sees what the calling statement sees, its transaction's own changes included.
    pub fn of_statement() -> Result<Self> {
        Self::new(Snapshot::of_statement(), Catalog::current()?, OwnWrites::Shown)
    }

    /// Sees what others have committed. An entry that this transaction has replaced still counts,
    /// since a rollback would bring it back below the watermark.
    pub fn of_committed() -> Result<Self> {
        Self::new(Snapshot::next(), Catalog::initialised()?, OwnWrites::Hidden)
    }

    fn new(mut snapshot: Snapshot, catalog: Rc<Catalog>, own_writes: OwnWrites) -> Result<Self> {
        // The log stays locked from here on, so one new snapshot is enough.
        if log::lock_and_find_rewrite(&snapshot)? {
            if xact::isolation_uses_xact_snapshot() {
                return Err(log::rewritten());
            }
            snapshot = Snapshot::next();
        }
        let settled = watermark::settled(&snapshot)?;
        let schema = catalog.present_schema();
        Ok(Self { catalog, settled, schema, wanted_hash: None, own_writes, snapshot, renewals: 0 })
    }

    /// With no hash, it takes that of the device's latest upload, if that may be served. A snapshot
    /// that sees a new hash also sees the catch-up that came with it.
    pub fn choose_schema(&mut self, hash: Option<u64>, device: Option<DeviceId>) -> Result<()> {
        self.wanted_hash = hash;
        if let (None, Some(device)) = (hash, device) {
            let catalog = &self.catalog;
            let may_be_served = |Seen { schema_hash, profile, .. }: &Seen| {
                catalog.own_hash_behind(*schema_hash) == Some(catalog.schema_hash)
                    || catalog.serves_old_schemas(profile.is_from_script(*schema_hash, catalog))
            };
            let seen = self.with_log_snapshot(|snapshot| state::look_up(device, snapshot))?;
            self.wanted_hash = seen.filter(may_be_served).map(|seen| seen.schema_hash);
        }
        self.resolve_schema()
    }

    fn resolve_schema(&mut self) -> Result<()> {
        let hash = self.wanted_hash.unwrap_or(self.catalog.schema_hash);
        self.schema = self.catalog.schema_to_serve(hash)?;
        Ok(())
    }

    /// Refuses to start after `version` if this server has not come that far.
    pub fn check_start(&self, version: i64) -> Result<()> {
        if version <= self.settled {
            return Ok(());
        }
        if xact::on_standby() {
            let message = format!("this standby has not caught up with db_version {version}");
            return Err(Error::retry(message).hint("Retry later, or ask the primary."));
        }
        let newest = watermark::newest()?;
        if version <= newest {
            return Ok(());
        }
        Err(above_counter(version, newest))
    }

    /// The same, unless the reader is a device that this server can heal. Any other reader is warned if
    /// deletes after its `checkpoint` have been pruned, since nothing tells whether it has held those rows.
    pub fn check_reader(&self, recipient: Recipient, checkpoint: i64, version: i64) -> Result<()> {
        let is_device = recipient.device().is_some();
        if !is_device || xact::on_standby() {
            self.check_start(version)?;
        }
        if is_device { Ok(()) } else { self.warn_if_pruned(checkpoint) }
    }

    pub fn warn_if_pruned(&self, checkpoint: i64) -> Result<()> {
        if (1..self.settled).contains(&checkpoint) {
            let pruned = Pruned::as_seen_by(&self.snapshot)?.version;
            if checkpoint < pruned {
                report::warn(&Error::wrong_state(
                    format!("deletes up to db_version {pruned} have been pruned"),
                    "Unless this read has started from 0 since then, it misses some. Start again from 0.",
                ));
            }
        }
        Ok(())
    }

    /// Lends the snapshot for the log and for table rows.
    pub fn with_log_snapshot<R>(&self, read: impl FnOnce(&Snapshot) -> R) -> R {
        let has_written = xact::top_xid() != 0;
        if self.own_writes == OwnWrites::Hidden && has_written {
            read(&self.snapshot.without_own_writes())
        } else {
            read(&self.snapshot)
        }
    }

    /// Runs `read` until its snapshot does not go stale. Each run must go on from where the last was halted.
    pub fn read<R>(
        &mut self,
        recipient: Recipient,
        read: impl FnMut(&mut Reader) -> Result<R, Halt>,
    ) -> Result<R> {
        self.read_with(recipient, &mut Served::default(), read)
    }

    /// The same for a reader that may be a device. It saves what `read` concludes about the device's access,
    /// and returns whether that leaves more to download.
    pub fn read_and_compare<R>(
        &mut self,
        recipient: Recipient,
        read: impl FnMut(&mut Reader) -> Result<(R, Conclusion), Halt>,
    ) -> Result<(R, bool)> {
        let mut served = Served::default();
        let (result, conclusion) = self.read_with(recipient, &mut served, read)?;
        let has_more = conclusion.has_more;
        if let Some(findings) = served.findings {
            self.snapshot.activate(|| conclusion.save(findings, &self.catalog))?;
        }
        Ok((result, has_more))
    }

    fn read_with<R>(
        &mut self,
        recipient: Recipient,
        served: &mut Served,
        mut read: impl FnMut(&mut Reader) -> Result<R, Halt>,
    ) -> Result<R> {
        loop {
            let outcome = self.with_log_snapshot(|log_snapshot| {
                let mut reader = Reader::new(
                    &self.catalog,
                    self.schema,
                    log_snapshot,
                    &self.snapshot,
                    recipient,
                    served,
                );
                let outcome = self.snapshot.activate(|| read(&mut reader));
                reader.freshness.check_at_end()?;
                outcome
            });
            match outcome {
                Ok(result) => {
                    // A crash must not undo what a device has checkpointed past.
                    xact::flush_wal();
                    return Ok(result);
                }
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::StaleSnapshot) => self.renew(served)?,
            }
        }
    }

    /// Takes a new snapshot after a migration has made the last one stale, if the call can go on under one.
    pub fn renew(&mut self, served: &Served) -> Result<()> {
        self.renewals += 1;
        if xact::isolation_uses_xact_snapshot() || self.renewals >= MAX_RENEWALS {
            return Err(Self::stale_snapshot());
        }
        let hash_before = self.catalog.schema_hash;
        cache::clear_all();
        // A query that has had rows must not go on to read what it has written since.
        self.snapshot = match served.any_change {
            true => self.snapshot.next_for_same_command(),
            false => Snapshot::next(),
        };
        self.catalog = Catalog::current()?;
        // One call cannot serve changes under two schemas.
        if served.any_change && self.catalog.schema_hash != hash_before {
            return Err(Self::stale_snapshot());
        }
        self.resolve_schema()
    }

    /// Has a read fail where it would go on under a new snapshot.
    pub fn keep_snapshot(&mut self) {
        self.renewals = MAX_RENEWALS;
    }

    pub fn stale_snapshot() -> Error {
        Error::retry("a table was altered or rewritten after this read's snapshot was taken")
    }
}
