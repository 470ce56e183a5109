//! Reading changes.

use std::time::Duration;

use cloudsync_crdt::Position;
use cloudsync_window::{Limits, StopReason, limit};
use cloudsync_wire::Change;
use cloudsync_wire::payload::{CHANGES_VERSION, Compression, PayloadWriter};

use super::{change_from_row, change_to_row, site_id};
use crate::catalog::Catalog;
use crate::diagnose::slow_call::log_if_slow;
use crate::error::{Error, Result};
use crate::pg::query::planner_support;
use crate::pg::runtime::call::{Call, sql_function};
use crate::pg::runtime::memory::Arena;
use crate::pg::values::field::Field;
use crate::read::range::Range;
use crate::read::window::{self, Request, Start};
use crate::read::{self, Chunk, Cursor, Sites, Source};
use crate::{execution_budget, guc};

sql_function!(
    cloudsync_changes_select => changes_select,
    cloudsync_changes_support => changes_support,
    cloudsync_payload_chunks => payload_chunks,
    cloudsync_window_end => window_end,
    cloudsync_payload_blob_checked => payload_blob_checked,
    cloudsync_payload_encode_transfn => encode_add,
    cloudsync_payload_encode_finalfn => encode_finish,
);

fn changes_support(call: &Call) -> Result<Field<'_>> {
    if let Some(planned) = call.row_count_request() {
        read::pushdown::narrow_range(&planned);
    }
    Ok(planner_support::no_answer())
}

/// An exclusive start. Nothing has version 0, so anything lower means the same.
fn since(version: Option<i64>) -> i64 {
    version.unwrap_or(0).max(0)
}

fn until(version: Option<i64>) -> Option<i64> {
    version.filter(|&version| version > 0)
}

/// One site's changes, by default this database's own, or all but one site's.
fn sites(
    call: &Call,
    catalog: &Catalog,
    site_argument: usize,
    exclude_argument: usize,
) -> Result<Sites> {
    let site = call.bytes(site_argument).map(|site| site_id(site, "filter_site_id")).transpose()?;
    match (
        site.map(|site| catalog.author(site)),
        call.arg(exclude_argument).bool().unwrap_or(false),
    ) {
        (author, false) => Ok(Sites::Only(author.flatten())),
        (Some(author), true) => Ok(Sites::Except(author)),
        (None, true) => Err(Error::bad_argument(
            "exclude_filter_site_id needs a filter_site_id",
            "Pass the site id of the device that is downloading.",
        )),
    }
}

fn changes_select(call: &Call) -> Result<Field<'_>> {
    let (mut rows, mut source, mut arena) = (call.rows(), Source::of_statement()?, Arena::new());
    let site = call.bytes(1).map(|site| site_id(site, "filter_site_id")).transpose()?;
    let since = since(call.i64(0));
    let range = Range {
        operator: "changes_select",
        from: Position::end_of(since).plus(1),
        until: until(call.i64(2)).unwrap_or(i64::MAX),
        sites: site.map_or(Sites::All, |site| Sites::Only(source.catalog.author(site))),
        max_scan_rows: limit(call.i64(3)),
    };
    let serve = |change: &Change| {
        arena.reset();
        rows.push(change_to_row(change, &arena));
        Ok(())
    };
    log_if_slow(range.operator, || source.serve_range(&range, serve))?;
    Ok(Field::null())
}

fn cursor(call: &Call, until: Option<i64>) -> Result<Option<Cursor>> {
    let malformed = |why: &str| {
        Error::bad_argument(
            format!("the cursor is malformed: {why}"),
            "Pass next_db_version, next_seq and next_frag_offset of the previous chunk, as they are.",
        )
    };
    let (seq, offset) = (call.i64(5).unwrap_or(0), call.i64(6).unwrap_or(0));
    let Some(version) = call.i64(4) else {
        return if (seq, offset) == (0, 0) {
            Ok(None)
        } else {
            Err(malformed("resume_db_version is NULL"))
        };
    };
    let position = Position::new(version, seq);
    match usize::try_from(offset) {
        _ if (position.version(), position.seq()) != (version, seq) => {
            Err(malformed("its position is out of range"))
        }
        _ if until.is_some_and(|until| version > until) => {
            Err(malformed("it is past until_db_version"))
        }
        Ok(offset) => Ok(Some(Cursor { position, offset })),
        Err(_) => Err(malformed("resume_frag_offset is negative")),
    }
}

fn limits(call: &Call, catalog: &Catalog) -> Result<Limits> {
    let spent = |index, name| {
        u64::try_from(call.i64(index).unwrap_or(0)).map_err(|_| {
            Error::bad_argument(
                format!("{name} is negative"),
                "Pass what the previous chunk reported.",
            )
        })
    };
    let (bytes, rows) = (limit(call.i64(7)), call.i64(9));
    Ok(Limits {
        rows: limit(rows),
        default_rows: guc::default_window_rows().filter(|_| bytes.is_some() && rows.is_none()),
        ceiling: catalog.window_rows_ceiling(),
        bytes,
        time: limit(call.i64(11)).map(Duration::from_millis),
        chunks: limit(call.i64(12)),
        resume_rows: spent(10, "resume_window_rows")?,
        resume_bytes: spent(8, "resume_window_bytes")?,
    })
}

fn chunk_to_row<'a>(chunk: &Chunk, arena: &'a Arena) -> [Field<'a>; 15] {
    [
        Field::from_bytes(chunk.payload, arena),
        Field::from_count(chunk.index),
        Field::from_count(chunk.payload.len()),
        Field::from_count(chunk.rows),
        Field::from_i64(chunk.versions.lowest),
        Field::from_i64(chunk.versions.highest),
        Field::from_i64(chunk.watermark),
        Field::from_i64(chunk.next.position.version()),
        Field::from_i64(chunk.next.position.seq()),
        Field::from_count(chunk.next.offset),
        Field::from_bool(chunk.is_final),
        Field::from_bool(chunk.is_final && chunk.stop_reason != Some(StopReason::Drained)),
        Field::from_count(chunk.window_bytes),
        Field::from_count(chunk.window_rows),
        Field::from_optional_text(chunk.stop_reason.map(StopReason::name), arena),
    ]
}

fn payload_chunks(call: &Call) -> Result<Field<'_>> {
    let (mut rows, mut source, mut arena) = (call.rows(), Source::of_committed()?, Arena::new());
    let (catalog, until, compression) =
        (&source.catalog, until(call.i64(2)), call.text(13).unwrap_or("lz4"));
    let after = || Start::After(since(call.i64(0).or_else(|| Some(catalog.send_db_version()))));
    let request = Request {
        start: cursor(call, until)?.map_or_else(after, Start::At),
        until,
        sites: sites(call, catalog, 1, 3)?,
        limits: limits(call, catalog)?,
        compression: Compression::from_name(compression).ok_or_else(|| {
            Error::bad_argument(
                format!("unknown compression \"{compression}\""),
                "Use lz4, zstd or none.",
            )
        })?,
    };
    let mut output = |chunk: &Chunk| {
        rows.push(chunk_to_row(chunk, &arena));
        arena.reset();
    };
    log_if_slow("payload_chunks", || window::serve(&mut source, &request, &mut output))?;
    Ok(Field::null())
}

fn window_end(call: &Call) -> Result<Field<'_>> {
    read::window_end(since(call.i64(0)), limit(call.i64(1))).map(Field::from_i64)
}

fn push_within_budget(
    operator: &'static str,
    writer: &mut PayloadWriter,
    change: &Change,
) -> Result<()> {
    execution_budget::check(
        operator,
        u64::from(writer.rows()) + 1,
        writer.size() + change.encoded_len(),
    )?;
    Ok(writer.push(change)?)
}

fn payload_field<'a>(
    writer: &mut PayloadWriter,
    catalog: &Catalog,
    arena: &'a Arena,
) -> Result<Field<'a>> {
    if writer.rows() == 0 {
        return Ok(Field::null());
    }
    Ok(Field::from_bytes(
        writer.finish(CHANGES_VERSION, catalog.schema_hash, Compression::Lz4)?,
        arena,
    ))
}

fn payload_blob_checked(call: &Call) -> Result<Field<'_>> {
    let (mut source, mut writer) = (Source::of_committed()?, PayloadWriter::default());
    let (since, max_size) = (since(call.i64(0)), limit(call.i64(4)).unwrap_or(u64::MAX));
    source.check_start(since)?;
    let range = Range {
        operator: "payload_blob_checked",
        from: match call.i64(1).unwrap_or(0) {
            seq @ 0.. => Position::new(since, seq).plus(1),
            _ => Position::start_of(since),
        },
        until: i64::MAX,
        sites: sites(call, &source.catalog, 2, 3)?,
        max_scan_rows: None,
    };
    let serve = |change: &Change| {
        if (writer.size() + change.encoded_len()) as u64 > max_size {
            let message = format!(
                "the payload would be larger than max_estimated_payload_size, {max_size} bytes"
            );
            return Err(Error::over_limit(
                message,
                "Download in windows, with cloudsync_payload_chunks.",
            ));
        }
        push_within_budget(range.operator, &mut writer, change)
    };
    log_if_slow(range.operator, || source.serve_range(&range, serve))?;
    payload_field(&mut writer, &source.catalog, call.arena())
}

fn encode_add(call: &Call) -> Result<Field<'_>> {
    let change = change_from_row(std::array::from_fn(|index| call.arg(index + 1)), call.arena())?;
    let added = call.with_aggregate_state(Some(|| Ok(PayloadWriter::default())), |writer| {
        push_within_budget("payload_encode", writer, &change)
    })?;
    Ok(added.map_or(Field::null(), |(state, ())| state))
}

fn encode_finish(call: &Call) -> Result<Field<'_>> {
    let finish =
        |writer: &mut PayloadWriter| payload_field(writer, &*Catalog::current()?, call.arena());
    Ok(call
        .with_aggregate_state(None::<fn() -> _>, finish)?
        .map_or(Field::null(), |(_, payload)| payload))
}
