//! Single payloads, which carry no watermark, and what all downloads make of their arguments.

use cloudsync_crdt::Position;
use cloudsync_error::{Error, Result};
use cloudsync_pg::deadlock::giving_way;
use cloudsync_pg::{Call, Internal};
use cloudsync_window::limit;
use cloudsync_wire::Change;
use cloudsync_wire::payload::{CHANGES_VERSION, Compression, PayloadWriter};

use super::change_row::ChangeRow;
use super::export::sql_functions;
use super::site_id;
use crate::catalog::Catalog;
use crate::device::state;
use crate::diagnose::slow_call::log_if_slow;
use crate::download::serve::range::Range;
use crate::download::{ReadContext, Recipient};
use crate::execution_budget;
use crate::typed::function::AfterInternal;
use crate::typed::{PlacedBytes, records};

sql_functions!(
    cloudsync_payload_blob_checked => blob_checked,
    cloudsync_payload_encode_transfn => encode_add [in_any_format],
    cloudsync_payload_encode_finalfn => encode_finish,
);

records! {
    read struct BlobArguments<'a> {
        since_db_version: Option<i64>,
        since_seq: Option<i64>,
        filter_site_id: Option<&'a [u8]>,
        exclude_filter_site_id: Option<bool>,
        max_estimated_payload_size: Option<i64>,
        schema_hash: Option<i64>,
    }
}

/// An exclusive start. Nothing has version 0, so anything lower means the same.
pub(super) fn since(version: Option<i64>) -> i64 {
    version.unwrap_or(0).max(0)
}

/// An inclusive end. Zero or less means none.
pub(super) fn until(version: Option<i64>) -> Option<i64> {
    version.filter(|&version| version > 0)
}

/// Chooses the download's schema, and returns whose changes it is to serve: one site's, by default this
/// database's own, or all but one site's.
pub(super) fn address(
    context: &mut ReadContext,
    filter_site_id: Option<&[u8]>,
    exclude: Option<bool>,
    schema_hash: Option<i64>,
) -> Result<Recipient> {
    let is_excluded = exclude == Some(true);
    if is_excluded && filter_site_id.is_none() {
        return Err(Error::bad_argument(
            "exclude_filter_site_id needs a filter_site_id",
            "Pass the site id of the device that is downloading.",
        ));
    }
    let site = filter_site_id.map(|site| site_id(site, "filter_site_id")).transpose()?;
    let author = site.and_then(|site| context.catalog.author(site));
    let device = author.filter(|_| is_excluded).map(|site| state::identify(&site)).transpose()?;
    context.choose_schema(schema_hash.map(i64::cast_unsigned), device)?;
    Ok(match (device, context.catalog.notices_for(context.schema.hash)) {
        (Some(device), Some(notices)) => Recipient::WithNotices { device, notices },
        (Some(device), None) => Recipient::PlainDevice(device),
        (None, _) if is_excluded => Recipient::Except(author),
        (None, _) => Recipient::Only(author),
    })
}

fn push_within_budget(
    operator: &'static str,
    writer: &mut PayloadWriter,
    change: &Change,
) -> Result<()> {
    if execution_budget::Budget::current().is_set() {
        let rows = u64::from(writer.rows()) + 1;
        execution_budget::check(operator, rows, writer.size() + change.encoded_len())?;
    }
    Ok(writer.push(change)?)
}

/// NULL if it holds no change.
fn finished_payload<'a>(
    call: &'a Call,
    writer: &mut PayloadWriter,
    schema_hash: u64,
) -> Result<Option<PlacedBytes<'a>>> {
    if writer.rows() == 0 {
        return Ok(None);
    }
    let payload = writer.finish(CHANGES_VERSION, schema_hash, Compression::Lz4)?;
    Ok(Some(PlacedBytes::new(payload, call.memory())))
}

fn blob_checked<'a>(call: &'a Call, blob: BlobArguments) -> Result<Option<PlacedBytes<'a>>> {
    giving_way(|| one_payload(call, blob))
}

fn one_payload<'a>(call: &'a Call, arguments: BlobArguments) -> Result<Option<PlacedBytes<'a>>> {
    let mut context = ReadContext::of_committed()?;
    let since = since(arguments.since_db_version);
    let range = Range {
        operator: "payload_blob_checked",
        from: match arguments.since_seq.unwrap_or(0) {
            seq @ 0.. => Position::new(since, seq).plus(1),
            _ => Position::start_of(since),
        },
        until: i64::MAX,
        recipient: address(
            &mut context,
            arguments.filter_site_id,
            arguments.exclude_filter_site_id,
            arguments.schema_hash,
        )?,
        max_scan_rows: None,
    };
    context.check_reader(range.recipient, since, since)?;
    let max_size = limit(arguments.max_estimated_payload_size).unwrap_or(u64::MAX);
    let mut writer = PayloadWriter::default();
    let serve = |change: &Change| {
        if (writer.size() + change.encoded_len()) as u64 > max_size {
            return Err(Error::over_limit(
                format!(
                    "the payload would be larger than max_estimated_payload_size, {max_size} bytes"
                ),
                "Download in windows, with cloudsync_payload_chunks.",
            ));
        }
        push_within_budget(range.operator, &mut writer, change)
    };
    log_if_slow(range.operator, || context.serve_range(&range, serve))?;
    finished_payload(call, &mut writer, context.schema.hash)
}

fn encode_add<'a>(
    call: &'a Call,
    AfterInternal(row): AfterInternal<ChangeRow>,
) -> Result<Option<Internal<'a>>> {
    let change = row.into_change()?;
    let create = || Ok(PayloadWriter::default());
    let add = |writer: &mut PayloadWriter| push_within_budget("payload_encode", writer, &change);
    let added = call.with_aggregate_state(Some(create), add)?;
    Ok(added.map(|(state, ())| state))
}

fn encode_finish(call: &Call, _: AfterInternal<()>) -> Result<Option<PlacedBytes<'_>>> {
    let finish = |writer: &mut PayloadWriter| {
        finished_payload(call, writer, Catalog::current()?.schema_hash)
    };
    let finished = call.with_aggregate_state(None::<fn() -> _>, finish)?;
    Ok(finished.and_then(|(_, payload)| payload))
}
