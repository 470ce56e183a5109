//! Status and reports.

use std::collections::BTreeMap;

use cloudsync_error::{Error, Result};
use cloudsync_pg::{Call, Oid, Snapshot};

use super::export::sql_functions;
use crate::access::membership;
use crate::capture::exempt;
use crate::catalog::{Catalog, ColumnDefinition};
use crate::device::state;
use crate::diagnose::devices::{self, ListedDevice};
use crate::diagnose::index_advice;
use crate::diagnose::policy_report::Report;
use crate::diagnose::refusals::{self, Refusal};
use crate::diagnose::status::{self, Status};
use crate::table::names;
use crate::typed::function::Rows;
use crate::typed::{Regclass, records};

sql_functions!(
    cloudsync_status => status,
    cloudsync_list_tables => list_tables,
    cloudsync_list_memberships => list_memberships,
    cloudsync_list_schemas => list_schemas,
    cloudsync_list_refusals => list_refusals,
    cloudsync_list_devices => list_devices,
    cloudsync_policy_report => policy_report,
);

records! {
    write struct RefusalRow<'a> {
        made: i64,
        site_id: &'a [u8],
        role_name: &'a str,
        subject: Option<&'a str>,
        tbl: &'a str,
        pk: Option<&'a [u8]>,
        sqlstate: &'a str,
        message: &'a str,
        payload: Option<&'a [u8]>,
    }

    write struct TableRow<'a> {
        table_name: &'a str,
        relation: Option<Regclass>,
        algorithm: &'a str,
        init_flags: i32,
        key_columns: Vec<String>,
        other_columns: Vec<String>,
        block_columns: Vec<String>,
        filter: Option<&'a str>,
        partitions: Vec<Oid>,
        enabled: bool,
        scopes_as_json: String,
        tracked: bool,
    }

    write struct MembershipRow<'a> {
        relation: Regclass,
        column_name: Option<String>,
        scope: &'a str,
        columns: Option<Vec<String>>,
        policy: String,
    }

    write struct SchemaRow {
        hash: i64,
        is_current: bool,
        can_be_served: bool,
        reason: Option<String>,
        devices: u64,
        last_upload: Option<i64>,
        setup_hash: i64,
    }

    read struct ReportArguments<'a> {
        table_name: Option<&'a str>,
        job_seconds: Option<f64>,
    }

    write struct ReportRow<'a> {
        table_name: &'a str,
        sampled_rows: u64,
        visible_share: Option<f64>,
        setup_ms: Option<f64>,
        us_per_check: Option<f64>,
        us_per_change: Option<f64>,
        max_window_rows: Option<i64>,
        sequential_scans: Vec<String>,
        index_advice: Vec<String>,
        missing_to_download: Vec<String>,
        missing_to_upload: Vec<String>,
        error: Option<String>,
        confined: Option<bool>,
        scope_values: Option<u64>,
        scope_advice: Option<String>,
        undeclared_tables: Vec<String>,
    }
}

fn status(call: &Call, (): ()) -> Result<Rows<'_, Status>> {
    let status = Status::read()?;
    let mut rows = Rows::start(call);
    rows.push(status);
    Ok(rows)
}

fn list_refusals(call: &Call, (): ()) -> Result<Rows<'_, RefusalRow<'_>>> {
    let mut rows = Rows::<RefusalRow>::start(call);
    refusals::for_each(|Refusal { rejected, reason, user, table_name }| {
        rows.push(RefusalRow {
            made: rejected.made,
            site_id: rejected.id.device().site(),
            role_name: &user.role,
            subject: user.subject.as_deref(),
            tbl: table_name,
            pk: Some(&rejected.sent_key[..]).filter(|key| !key.is_empty()),
            sqlstate: &reason.sqlstate,
            message: &reason.message,
            payload: rejected.changes.as_deref(),
        });
    })?;
    Ok(rows)
}

fn list_devices(call: &Call, (): ()) -> Result<Rows<'_, ListedDevice>> {
    let mut rows = Rows::start(call);
    devices::for_each(|device| rows.push(device))?;
    Ok(rows)
}

fn names_of<'a>(columns: impl Iterator<Item = &'a ColumnDefinition>) -> Vec<String> {
    columns.map(|column| column.name.clone()).collect()
}

fn list_tables(call: &Call, (): ()) -> Result<Rows<'_, TableRow<'_>>> {
    let mut rows = Rows::<TableRow>::start(call);
    for table in Catalog::current()?.synced() {
        let scope_names: BTreeMap<_, _> = (table.columns.iter())
            .filter_map(|column| Some((&column.name, &table.scope_on(column.id)?.name)))
            .collect();
        rows.push(TableRow {
            table_name: &table.name,
            relation: table.relation.map(Regclass),
            algorithm: table.algorithm.name(),
            init_flags: table.flags,
            key_columns: names_of(table.key_columns()),
            other_columns: names_of(table.other_columns()),
            block_columns: names_of(table.other_columns().filter(|column| column.is_block)),
            filter: table.filter.as_deref(),
            partitions: table.partitions.clone(),
            enabled: !exempt::is_disabled(table),
            scopes_as_json: serde_json::to_string(&scope_names).expect("the keys are strings"),
            tracked: table.is_tracked(),
        });
    }
    Ok(rows)
}

fn list_memberships(call: &Call, (): ()) -> Result<Rows<'_, MembershipRow<'_>>> {
    let mut rows = Rows::<MembershipRow>::start(call);
    for membership in Catalog::current()?.memberships() {
        let mut listed = membership::listed_columns(membership).into_iter();
        rows.push(MembershipRow {
            relation: Regclass(membership.relation),
            column_name: listed.next(),
            scope: &membership.scope,
            columns: (!membership.watches_all_columns).then(|| listed.collect()),
            policy: membership.policy_name(),
        });
    }
    Ok(rows)
}

fn list_schemas(call: &Call, (): ()) -> Result<Rows<'_, SchemaRow>> {
    status::require_monitor()?;
    let catalog = Catalog::current()?;
    let counts = state::count_by_hash(&Snapshot::of_statement(), &catalog)?;
    let mut rows = Rows::<SchemaRow>::start(call);
    for hash in catalog
        .hashes()
        .into_iter()
        .filter(|&it| catalog.is_initialised() && catalog.own_hash_behind(it).is_none())
    {
        cloudsync_pg::check_for_interrupts();
        let reason = catalog.servable(hash).err();
        let count = counts.get(&hash).copied().unwrap_or_default();
        rows.push(SchemaRow {
            hash: hash.cast_signed(),
            is_current: hash == catalog.schema_hash,
            can_be_served: reason.is_none(),
            reason,
            devices: count.devices,
            last_upload: count.last_upload,
            setup_hash: catalog.setup_hash_of(hash).cast_signed(),
        });
    }
    Ok(rows)
}

const MILLISECOND: f64 = 1e-3;
const MICROSECOND: f64 = 1e-6;

/// To three decimals.
fn in_unit(seconds: Option<f64>, unit: f64) -> Option<f64> {
    seconds.map(|seconds| (seconds / unit * 1e3).round() / 1e3)
}

fn policy_report<'a>(
    call: &'a Call,
    arguments: ReportArguments,
) -> Result<Rows<'a, ReportRow<'a>>> {
    if index_advice::is_observing() {
        let message = "cloudsync_policy_report cannot be called by a policy that it is measuring";
        return Err(Error::unsupported(message, "Take the call out of the policy."));
    }
    let Some(job_seconds) =
        arguments.job_seconds.filter(|&seconds| seconds > 0.0 && seconds.is_finite())
    else {
        return Err(Error::bad_argument(
            "job_seconds is not a positive number",
            "Pass the time that one call of cloudsync_payload_chunks may take.",
        ));
    };
    let catalog = Catalog::current()?;
    let tables = match arguments.table_name {
        Some(name) => {
            vec![names::find_synced(&catalog, name).ok_or_else(|| names::not_synced(name))?]
        }
        None => catalog.synced().cloned().collect(),
    };
    let mut rows = Rows::<ReportRow>::start(call);
    for table in tables {
        let report = Report::of(&table);
        rows.push(ReportRow {
            table_name: &table.name,
            sampled_rows: report.probe.rows,
            visible_share: report.visible_share(),
            setup_ms: in_unit(report.seconds_per_call(), MILLISECOND),
            us_per_check: in_unit(report.seconds_per_check(), MICROSECOND),
            us_per_change: in_unit(report.seconds_per_change(), MICROSECOND),
            max_window_rows: report.max_window_rows(job_seconds),
            sequential_scans: report.scanned_tables,
            index_advice: report.index_advice,
            missing_to_download: report.missing_to_download,
            missing_to_upload: report.missing_to_upload,
            error: report.error,
            confined: report.confined,
            scope_values: report.scope_values,
            scope_advice: report.scope_advice,
            undeclared_tables: Vec::new(),
        });
    }
    Ok(rows)
}
