//! The state of the watermark and of the extension's tables.

use std::time::Duration;

use cloudsync_crdt::Position;
use cloudsync_error::{Error, Result, required};
use cloudsync_pg::{Snapshot, TransactionId, TypedDatum, acl, activity, xact};

use super::refusals::KeptForDevices;
use crate::admin::maintenance;
use crate::catalog::Catalog;
use crate::ddl::private_tables;
use crate::execution_budget::{self, Budget};
use crate::log::{epochs, watermark};
use crate::store::Private;
use crate::typed::{Time, query, records};
use crate::upload::{self};

/// The open transaction with the lowest version, which downloads stay below.
struct Holder {
    version: i64,
    transaction: TransactionId,
    /// `None` if it is prepared, or runs on this standby's primary.
    pid: Option<i32>,
    /// Its name, if it is prepared.
    gid: Option<String>,
    age: Option<Duration>,
}

records! {
    write pub struct Status {
        settled_version: i64,
        newest_version: i64,
        holder_version: Option<i64>,
        holder_xid: Option<TransactionId>,
        holder_pid: Option<i32>,
        holder_gid: Option<String>,
        holder_age: Option<Duration>,
        versions_left: i64,
        versions_left_on_old_devices: i64,
        budget_enforced: bool,
        preloaded: bool,
        budget_rows: Option<u64>,
        budget_bytes: Option<u64>,
        staged_fragments: u64,
        staged_bytes: u64,
        /// As of the last VACUUM or ANALYZE.
        log_entries: Option<i64>,
        log_bytes: i64,
        replicated_by: Vec<String>,
        devices: u64,
        refusals: u64,
        waiting_rows: u64,
        refused_bytes: u64,
        tables_to_maintain: Vec<String>,
        went_back_at: Option<Time>,
    }

    read struct Prepared {
        gid: String,
        age_in_microseconds: i64,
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
        let mut log_size = query::column("bytes", sql, &[TypedDatum::from_regclass(log.id())])?;
        let (newest, holder, budget) = (watermark::newest()?, Holder::find()?, Budget::current());
        let (staged, kept) = (upload::staged_in_all()?, KeptForDevices::count()?);
        let mut tables_to_maintain = Vec::new();
        for table in Catalog::current()?.synced() {
            if maintenance::has_work(table)? {
                tables_to_maintain.push(table.name.clone());
            }
        }
        Ok(Self {
            tables_to_maintain,
            went_back_at: epochs::last_going_back(&Snapshot::of_statement())?.map(Time),
            settled_version: settled,
            newest_version: newest,
            holder_version: holder.as_ref().map(|holder| holder.version),
            holder_xid: holder.as_ref().map(|holder| holder.transaction),
            holder_pid: holder.as_ref().and_then(|holder| holder.pid),
            holder_age: holder.as_ref().and_then(|holder| holder.age),
            holder_gid: holder.and_then(|holder| holder.gid),
            versions_left: Position::MAX_VERSION - newest,
            versions_left_on_old_devices: Position::MAX_VERSION_OF_OLD_DEVICES - newest,
            budget_enforced: budget.is_set() && execution_budget::is_preloaded(),
            preloaded: execution_budget::is_preloaded(),
            budget_rows: budget.rows.map(|limit| limit.value),
            budget_bytes: budget.bytes.map(|limit| limit.value),
            staged_fragments: staged.pieces,
            staged_bytes: staged.bytes,
            log_entries: log.estimated_rows().map(|entries| entries as i64),
            log_bytes: required(log_size.pop())?,
            replicated_by: private_tables::publications()?,
            devices: kept.devices,
            refusals: kept.refusals,
            waiting_rows: kept.waiting_rows,
            refused_bytes: kept.bytes,
        })
    }
}
