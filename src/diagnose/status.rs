//! The state of the watermark and of the extension's tables.

use std::time::Duration;

use crate::admin::private_tables;
use crate::error::{Error, Result};
use crate::log::watermark;
use crate::pg::catalogs::acl;
use crate::pg::catalogs::relation::Lock;
use crate::pg::query::spi;
use crate::pg::runtime::activity;
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::storage::xact::{self, TransactionId};
use crate::pg::values::field::Field;
use crate::store::{Private, required};

pub struct Status {
    pub settled: i64,
    pub newest: i64,
    pub holder: Option<Holder>,
    pub staged_fragments: u64,
    pub staged_bytes: u64,
    /// As of the last VACUUM or ANALYZE.
    pub log_entries: Option<f64>,
    pub log_bytes: i64,
    pub replicated_by: Vec<String>,
}

/// The open transaction with the lowest version, which downloads stay below.
pub struct Holder {
    pub version: i64,
    pub transaction: TransactionId,
    /// `None` if it is prepared, or runs on this standby's primary.
    pub pid: Option<i32>,
    /// Its name, if it is prepared.
    pub gid: Option<String>,
    pub age: Option<Duration>,
}

impl Holder {
    fn find() -> Result<Option<Self>> {
        let Some((version, writer)) = watermark::lowest_in_flight()? else { return Ok(None) };
        let transaction = activity::top_of(writer);
        let (pid, age) = activity::process_of(transaction).unzip();
        let mut holder = Self { version, transaction, pid, gid: None, age: age.flatten() };
        spi::for_each_row(
            "SELECT gid, (extract(epoch FROM clock_timestamp() - prepared) * 1e6)::bigint
             FROM pg_prepared_xacts WHERE transaction = $1",
            &[Field::from_xid(transaction)],
            |row, arena| {
                holder.gid = row[0].text(arena).map(str::to_owned);
                holder.age = row[1].i64().map(activity::from_microseconds);
                Ok(())
            },
        )?;
        Ok(Some(holder))
    }
}

impl Status {
    pub fn read() -> Result<Self> {
        if !(acl::owns_database() || acl::may_read_all_statistics()) {
            return Err(Error::denied(
                "only the database's owner and monitoring roles may read its sync status",
                "Call this as the owner, or grant pg_read_all_stats.",
            ));
        }
        let settled = watermark::settled(&Snapshot::of_statement())?;
        // As with cloudsync_db_version, the settled version is safe as a checkpoint.
        xact::flush_wal();
        let (log, mut log_bytes) = (Private::Log.open(Lock::Read)?.table, None);
        let of_log = [Field::from_regclass(log.id())];
        spi::for_each_row("SELECT pg_total_relation_size($1)", &of_log, |row, _| {
            log_bytes = row[0].i64();
            Ok(())
        })?;
        let (staged_fragments, staged_bytes) = crate::apply::staged_in_all()?;
        Ok(Self {
            settled,
            newest: watermark::newest()?,
            holder: Holder::find()?,
            staged_fragments,
            staged_bytes,
            log_entries: log.estimated_rows(),
            log_bytes: required(log_bytes)?,
            replicated_by: private_tables::publications()?,
        })
    }
}
