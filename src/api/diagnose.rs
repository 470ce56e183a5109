//! Status and reports.

use cloudsync_crdt::Position;

use crate::capture::exempt;
use crate::catalog::Catalog;
use crate::diagnose::index_advice;
use crate::diagnose::policy_report::Report;
use crate::diagnose::status::Status;
use crate::error::{Error, Result};
use crate::execution_budget::{self, Budget};
use crate::pg::runtime::call::{Call, sql_function};
use crate::pg::values::field::Field;
use crate::table::names;

sql_function!(
    cloudsync_status => status,
    cloudsync_list_tables => list_tables,
    cloudsync_policy_report => policy_report,
);

fn optional<'a, T>(value: Option<T>, to_field: impl FnOnce(T) -> Field<'a>) -> Field<'a> {
    value.map_or(Field::null(), to_field)
}

fn status(call: &Call) -> Result<Field<'_>> {
    let (status, limits, arena) = (Status::read()?, Budget::current(), call.arena());
    let holder = status.holder.as_ref();
    call.rows().push([
        Field::from_i64(status.settled),
        Field::from_i64(status.newest),
        optional(holder, |holder| Field::from_i64(holder.version)),
        optional(holder, |holder| Field::from_xid(holder.transaction)),
        optional(holder.and_then(|holder| holder.pid), Field::from_i32),
        Field::from_optional_text(holder.and_then(|holder| holder.gid.as_deref()), arena),
        optional(holder.and_then(|holder| holder.age), |age| Field::from_duration(age, arena)),
        Field::from_i64(Position::MAX_VERSION - status.newest),
        Field::from_i64(Position::MAX_VERSION_OF_OLD_DEVICES - status.newest),
        Field::from_bool(limits.is_set() && execution_budget::is_preloaded()),
        Field::from_bool(execution_budget::is_preloaded()),
        optional(limits.rows, |limit| Field::from_count(limit.value)),
        optional(limits.bytes, |limit| Field::from_count(limit.value)),
        Field::from_count(status.staged_fragments),
        Field::from_count(status.staged_bytes),
        optional(status.log_entries, |entries| Field::from_i64(entries as i64)),
        Field::from_i64(status.log_bytes),
        Field::from_texts(&status.replicated_by, arena),
    ]);
    Ok(Field::null())
}

fn list_tables(call: &Call) -> Result<Field<'_>> {
    let (mut rows, arena) = (call.rows(), call.arena());
    for table in Catalog::current()?.synced() {
        let blocks = table.other_columns().filter(|column| column.is_block);
        rows.push([
            Field::from_text(&table.name, arena),
            optional(table.relation, Field::from_regclass),
            Field::from_text(table.algorithm.name(), arena),
            Field::from_i32(table.flags),
            Field::from_texts(table.key_columns().map(|column| &column.name), arena),
            Field::from_texts(table.other_columns().map(|column| &column.name), arena),
            Field::from_texts(blocks.map(|column| &column.name), arena),
            Field::from_optional_text(table.filter.as_deref(), arena),
            Field::from_regclasses(&table.partitions, arena),
            Field::from_bool(!exempt::is_disabled(table)),
        ]);
    }
    Ok(Field::null())
}

/// To three decimals.
fn in_unit<'a>(seconds: Option<f64>, unit: f64) -> Field<'a> {
    optional(seconds, |seconds| Field::from_f64((seconds / unit * 1e3).round() / 1e3))
}

fn policy_report(call: &Call) -> Result<Field<'_>> {
    if index_advice::is_observing() {
        let message = "cloudsync_policy_report cannot be called by a policy that it is measuring";
        return Err(Error::unsupported(message, "Take the call out of the policy."));
    }
    let (mut rows, catalog, arena) = (call.rows(), Catalog::current()?, call.arena());
    let job_seconds = call.arg(1).f64().filter(|&seconds| seconds > 0.0 && seconds.is_finite());
    let job_seconds = job_seconds.ok_or_else(|| {
        Error::bad_argument(
            "job_seconds is not a positive number",
            "Pass the time that one call of cloudsync_payload_chunks may take.",
        )
    })?;
    let tables = match call.text(0) {
        Some(name) => {
            vec![names::find_synced(&catalog, name).ok_or_else(|| names::not_synced(name))?]
        }
        None => catalog.synced().cloned().collect(),
    };
    for table in tables {
        let report = Report::of(&table);
        rows.push([
            Field::from_text(&table.name, arena),
            Field::from_count(report.probe.rows),
            optional(report.visible_share(), Field::from_f64),
            in_unit(report.seconds_per_call(), 1e-3),
            in_unit(report.seconds_per_check(), 1e-6),
            in_unit(report.seconds_per_change(), 1e-6),
            optional(report.max_window_rows(job_seconds), Field::from_i64),
            Field::from_texts(&report.scanned_tables, arena),
            Field::from_texts(&report.index_advice, arena),
            Field::from_texts(&report.missing_to_download, arena),
            Field::from_texts(&report.missing_to_upload, arena),
            Field::from_optional_text(report.error.as_deref(), arena),
        ]);
    }
    Ok(Field::null())
}
