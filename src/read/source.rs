//! The snapshot and catalog that a call reads under, renewed when a migration has overtaken them.

use std::rc::Rc;

use super::reader::{Reader, Served};
use super::{Halt, Sites};
use crate::cache;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::log::{self, watermark};
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::storage::xact;

const MAX_RENEWALS: usize = 16;

/// Whether a call serves what its own transaction has written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum OwnWrites {
    Shown,
    Hidden,
}

pub struct Source {
    pub catalog: Rc<Catalog>,
    /// The settled version as of the first snapshot. A renewal leaves it, so the call's range stays.
    pub settled: i64,
    pub(super) own_writes: OwnWrites,
    snapshot: Snapshot,
}

impl Source {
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
            if xact::keeps_one_snapshot() {
                return Err(log::rewritten());
            }
            snapshot = Snapshot::next();
        }
        Ok(Self { settled: watermark::settled(&snapshot)?, snapshot, catalog, own_writes })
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
        Err(Error::wrong_state(
            format!("db_version {version} is above this database's newest, {newest}"),
            "After a restore or failover, the database's owner must raise the counter above every \
             device's checkpoint with cloudsync_db_version_next(n).",
        ))
    }

    /// Lends the snapshot for the log and for table rows.
    pub(super) fn with_log_snapshot<R>(&self, read: impl FnOnce(&Snapshot) -> R) -> R {
        let has_written = xact::top_id() != 0;
        if self.own_writes == OwnWrites::Hidden && has_written {
            read(&self.snapshot.without_own_writes())
        } else {
            read(&self.snapshot)
        }
    }

    /// Runs `read` until no migration overtakes it. Each run must go on from where the last was halted.
    pub(super) fn read<R>(
        &mut self,
        sites: Sites,
        mut read: impl FnMut(&mut Reader) -> Result<R, Halt>,
    ) -> Result<R> {
        let mut served = Served::default();
        for _ in 0..MAX_RENEWALS {
            let outcome = self.with_log_snapshot(|log_snapshot| {
                let mut reader =
                    Reader::new(&self.catalog, log_snapshot, &self.snapshot, sites, &mut served);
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
                Err(Halt::Overtaken) if xact::keeps_one_snapshot() => break,
                Err(Halt::Overtaken) => {}
            }
            let hash_before = self.catalog.schema_hash;
            cache::clear_all();
            self.snapshot = Snapshot::next();
            self.catalog = Catalog::current()?;
            // One call cannot serve changes under two schemas.
            if served.any_change && self.catalog.schema_hash != hash_before {
                break;
            }
        }
        Err(Error::retry("a table was altered or rewritten after this read's snapshot was taken"))
    }
}
