//! The state of the watermark and of the extension's tables.

use std::time::Duration;

use cloudsync_error::{Error, Result, required};
use cloudsync_pg::{Snapshot, TransactionId, TypedDatum, acl, activity, xact};

use super::refusals::KeptForDevices;
use crate::ddl::private_tables;
use crate::log::watermark;
use crate::store::Private;
use crate::typed::{query, records};
use crate::upload::{self, StagedSize};

pub struct Status {
    pub settled: i64,
    pub newest: i64,
    pub holder: Option<Holder>,
    pub staged: StagedSize,
    /// As of the last VACUUM or ANALYZE.
    pub log_entries: Option<f64>,
    pub log_bytes: i64,
    pub replicated_by: Vec<String>,
    pub kept: KeptForDevices,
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

records! {
    read struct Prepared {
        gid: String,
        age_in_microseconds: i64,
    }

    read struct Size {
        bytes: i64,
    }
}

impl Holder {
    fn find() -> Result<Option<Self>> {
        let Some(lowest) = watermark::lowest_in_flight()? else { return Ok(None) };
        let transaction = activity::top_of(lowest.writer);
        let mut holder =
            Self { version: lowest.version, transaction, pid: None, gid: None, age: None };
        if let Some((pid, age)) = activity::process_of(transaction) {
            holder.pid = Some(pid);
            holder.age = age;
        }
        let sql = "SELECT gid, (extract(epoch FROM clock_timestamp() - prepared) * 1e6)::bigint AS age_in_microseconds
                   FROM pg_prepared_xacts WHERE transaction = $1";
        if let Some(prepared) =
            query::all::<Prepared>(sql, &[TypedDatum::from_xid(transaction)])?.pop()
        {
            holder.gid = Some(prepared.gid);
            holder.age = Some(activity::from_microseconds(prepared.age_in_microseconds));
        }
        Ok(Some(holder))
    }
}

pub fn require_monitor() -> Result<()> {
    if acl::owns_database() || acl::may_read_all_statistics() {
        return Ok(());
    }
    Err(Error::denied(
        "only the database's owner and monitoring roles may read its sync status",
        "Call this as the owner, or grant pg_read_all_stats.",
    ))
}

impl Status {
    pub fn read() -> Result<Self> {
        require_monitor()?;
        let settled = watermark::settled(&Snapshot::of_statement())?;
        // As with cloudsync_db_version, the settled version is safe as a checkpoint.
        xact::flush_wal();
        let log = Private::Log.read()?.table;
        let sql = "SELECT pg_total_relation_size($1) AS bytes";
        let log_size =
            required(query::all::<Size>(sql, &[TypedDatum::from_regclass(log.id())])?.pop())?;
        Ok(Self {
            settled,
            newest: watermark::newest()?,
            holder: Holder::find()?,
            staged: upload::staged_in_all()?,
            log_entries: log.estimated_rows(),
            log_bytes: log_size.bytes,
            replicated_by: private_tables::publications()?,
            kept: KeptForDevices::count()?,
        })
    }
}
