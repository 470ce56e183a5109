//! The snapshot and catalog that a call reads under, renewed when DDL has overtaken them.

use std::collections::BTreeSet;
use std::rc::Rc;

use cloudsync_crdt::TableId;

use super::Sites;
use super::reader::{Halt, Reader};
use crate::cache;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::log::{self, watermark};
use crate::pg::snapshot::Snapshot;
use crate::pg::xact;

const MAX_RENEWALS: usize = 16;

pub struct Source {
    pub catalog: Rc<Catalog>,
    snapshot: Snapshot,
    pub settled: i64,
    pub(super) shows_own_writes: bool,
}

/// What a call must remember across snapshots.
#[derive(Default)]
pub(super) struct Served {
    pub warned_about: BTreeSet<TableId>,
    pub any_change: bool,
}

impl Source {
    /// Sees what the calling statement sees, its transaction's own changes included.
    pub fn of_statement() -> Result<Self> {
        Self::new(Snapshot::of_statement(), Catalog::current()?, true)
    }

    /// Sees what others have committed. An entry that this transaction has replaced still counts,
    /// since a rollback would bring it back below the watermark.
    pub fn of_committed() -> Result<Self> {
        Self::new(Snapshot::next(), Catalog::initialised()?, false)
    }

    fn new(mut snapshot: Snapshot, catalog: Rc<Catalog>, shows_own_writes: bool) -> Result<Self> {
        // The log stays locked from here on, so one new snapshot is enough.
        if log::lock_and_find_rewrite(&snapshot)? {
            if xact::keeps_one_snapshot() {
                return Err(log::rewritten());
            }
            snapshot = Snapshot::next();
        }
        Ok(Self { settled: watermark::settled(&snapshot)?, snapshot, catalog, shows_own_writes })
    }

    /// Refuses to start after `version` if this server has not come that far.
    pub fn check_start(&self, version: i64) -> Result<()> {
        if version <= self.settled {
            Ok(())
        } else if xact::on_standby() {
            Err(Error::retry(format!("this standby has not caught up with db_version {version}"))
                .hint("Retry later, or ask the primary."))
        } else if let newest = watermark::newest()?
            && version > newest
        {
            Err(Error::wrong_state(
                format!("db_version {version} is above this database's newest, {newest}"),
                "After a restore or failover, the database's owner must raise the counter above every \
                 device's checkpoint with cloudsync_db_version_next(n).",
            ))
        } else {
            Ok(())
        }
    }

    /// The snapshot for the log and for table rows.
    pub(super) fn with_log_snapshot<R>(&self, read: impl FnOnce(&Snapshot) -> R) -> R {
        if self.shows_own_writes || xact::top_id() == 0 {
            read(&self.snapshot)
        } else {
            read(&self.snapshot.without_own_writes())
        }
    }

    /// Runs `read` until it is not overtaken. It must go on from where it was halted.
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
            cache::clear_all();
            let hash = self.catalog.schema_hash;
            (self.snapshot, self.catalog) = (Snapshot::next(), Catalog::current()?);
            if served.any_change && self.catalog.schema_hash != hash {
                break;
            }
        }
        Err(Error::retry("a table was altered or rewritten after this read's snapshot was taken"))
    }
}
