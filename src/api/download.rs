//! The downloads that carry no watermark: rows, and single payloads.

use cloudsync_crdt::Position;
use cloudsync_window::limit;
use cloudsync_wire::Change;
use cloudsync_wire::payload::{CHANGES_VERSION, Compression, PayloadWriter};

use super::change_row::{ChangeRow, push_change};
use super::site_id;
use crate::catalog::Catalog;
use crate::diagnose::slow_call::log_if_slow;
use crate::error::{Error, Result};
use crate::execution_budget;
use crate::notices::User;
use crate::pg::query::planner_support;
use crate::pg::runtime::call::Call;
use crate::pg::values::field::Field;
use crate::read::pushdown::{self, Places};
use crate::read::range::Range;
use crate::read::{Sites, Source};
use crate::typed::function::{AfterInternal, Rows, sql_functions};
use crate::typed::{Internal, Record, records};

sql_functions!(
    cloudsync_changes_select => changes_select,
    cloudsync_changes_support => changes_support,
    cloudsync_payload_blob_checked => payload_blob_checked,
    cloudsync_payload_encode_transfn => encode_add,
    cloudsync_payload_encode_finalfn => encode_finish,
);

records! {
    read struct SelectArguments<'a> {
        min_db_version: Option<i64>,
        filter_site_id: Option<&'a [u8]>,
        until_db_version: Option<i64>,
        max_scan_rows: Option<i64>,
    }

    read struct BlobArguments<'a> {
        since_db_version: Option<i64>,
        since_seq: Option<i64>,
        filter_site_id: Option<&'a [u8]>,
        exclude_filter_site_id: Option<bool>,
        max_estimated_payload_size: Option<i64>,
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

/// One site's changes, by default this database's own, or all but one site's.
pub(super) fn sites(
    catalog: &Catalog,
    filter_site_id: Option<&[u8]>,
    exclude: Option<bool>,
) -> Result<Sites> {
    let is_excluded = exclude == Some(true);
    let Some(site) = filter_site_id else {
        if is_excluded {
            return Err(Error::bad_argument(
                "exclude_filter_site_id needs a filter_site_id",
                "Pass the site id of the device that is downloading.",
            ));
        }
        return Ok(Sites::Only(None));
    };
    let author = catalog.author(site_id(site, "filter_site_id")?);
    if !is_excluded {
        return Ok(Sites::Only(author));
    }
    Ok(match author.zip(catalog.notices_in(catalog.generation)) {
        Some((site, notices)) => Sites::Device { device: User::current().device(&site), notices },
        None => Sites::Except(author),
    })
}

fn changes_select<'a>(
    call: &'a Call,
    arguments: SelectArguments,
) -> Result<Rows<'a, ChangeRow<'a>>> {
    let mut rows = Rows::start(call);
    let mut source = Source::of_statement()?;
    let range = Range {
        operator: "changes_select",
        from: Position::end_of(since(arguments.min_db_version)).plus(1),
        until: until(arguments.until_db_version).unwrap_or(i64::MAX),
        sites: match arguments.filter_site_id {
            Some(site) => Sites::Only(source.catalog.author(site_id(site, "filter_site_id")?)),
            None => Sites::All,
        },
        max_scan_rows: limit(arguments.max_scan_rows),
    };
    let serve = |change: &Change| {
        push_change(&mut rows, change);
        Ok(())
    };
    log_if_slow(range.operator, || source.serve_range(&range, serve))?;
    Ok(rows)
}

fn changes_support<'a>(call: &'a Call, _: AfterInternal<()>) -> Result<Internal<'a>> {
    if let Some(planned) = call.row_count_request() {
        let places = Places {
            db_version_column: ChangeRow::index_of("db_version"),
            min_argument: SelectArguments::index_of("min_db_version"),
            until_argument: SelectArguments::index_of("until_db_version"),
        };
        pushdown::narrow_range(&planned, places);
    }
    Ok(Internal(planner_support::no_answer()))
}

fn push_within_budget(
    operator: &'static str,
    writer: &mut PayloadWriter,
    change: &Change,
) -> Result<()> {
    let rows = u64::from(writer.rows()) + 1;
    execution_budget::check(operator, rows, writer.size() + change.encoded_len())?;
    Ok(writer.push(change)?)
}

/// NULL if it holds no change.
fn finished_payload(writer: &mut PayloadWriter, catalog: &Catalog) -> Result<Option<Vec<u8>>> {
    if writer.rows() == 0 {
        return Ok(None);
    }
    let payload = writer.finish(CHANGES_VERSION, catalog.schema_hash, Compression::Lz4)?;
    Ok(Some(cloudsync_host::copy(payload)))
}

fn payload_blob_checked(_: &Call, arguments: BlobArguments) -> Result<Option<Vec<u8>>> {
    let mut source = Source::of_committed()?;
    let since = since(arguments.since_db_version);
    source.check_start(since)?;
    let range = Range {
        operator: "payload_blob_checked",
        from: match arguments.since_seq.unwrap_or(0) {
            seq @ 0.. => Position::new(since, seq).plus(1),
            _ => Position::start_of(since),
        },
        until: i64::MAX,
        sites: sites(&source.catalog, arguments.filter_site_id, arguments.exclude_filter_site_id)?,
        max_scan_rows: None,
    };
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
    log_if_slow(range.operator, || source.serve_range(&range, serve))?;
    finished_payload(&mut writer, &source.catalog)
}

fn encode_add<'a>(
    call: &'a Call,
    AfterInternal(row): AfterInternal<ChangeRow>,
) -> Result<Internal<'a>> {
    let change = row.into_change()?;
    let create = || Ok(PayloadWriter::default());
    let add = |writer: &mut PayloadWriter| push_within_budget("payload_encode", writer, &change);
    let added = call.with_aggregate_state(Some(create), add)?;
    Ok(Internal(added.map_or(Field::null(), |(state, ())| state)))
}

fn encode_finish(call: &Call, _: AfterInternal<()>) -> Result<Option<Vec<u8>>> {
    let finish = |writer: &mut PayloadWriter| finished_payload(writer, &*Catalog::current()?);
    let finished = call.with_aggregate_state(None::<fn() -> _>, finish)?;
    Ok(finished.and_then(|(_, payload)| payload))
}
