//! Downloads in windows.

use std::time::Duration;

use cloudsync_crdt::Position;
use cloudsync_error::{Error, Result};
use cloudsync_pg::Call;
use cloudsync_pg::deadlock::giving_way;
use cloudsync_window::{Limits, ResumeCursor, StopReason, limit};
use cloudsync_wire::payload::Compression;

use super::download::{address, since, until};
use super::export::sql_functions;
use crate::catalog::Catalog;
use crate::diagnose::slow_call::log_if_slow;
use crate::download::serve::window::{self, Request, Start};
use crate::download::{self, Chunk, ReadContext};
use crate::guc;
use crate::typed::function::Rows;
use crate::typed::records;

sql_functions!(
    cloudsync_payload_chunks => payload_chunks,
    cloudsync_window_end => window_end,
    cloudsync_wait => wait,
);

records! {
    read struct ChunksArguments<'a> {
        since_db_version: Option<i64>,
        filter_site_id: Option<&'a [u8]>,
        until_db_version: Option<i64>,
        exclude_filter_site_id: Option<bool>,
        resume_db_version: Option<i64>,
        resume_seq: Option<i64>,
        resume_frag_offset: Option<i64>,
        max_window_bytes: Option<i64>,
        resume_window_bytes: Option<i64>,
        max_window_rows: Option<i64>,
        resume_window_rows: Option<i64>,
        max_window_ms: Option<i64>,
        max_chunks: Option<i64>,
        compression: Option<&'a str>,
        schema_hash: Option<i64>,
        previous_as_of: Option<i64>,
    }

    write struct ChunkRow<'a> {
        payload: &'a [u8],
        chunk_index: u64,
        payload_size: u64,
        rows: u64,
        db_version_min: i64,
        db_version_max: i64,
        watermark_db_version: i64,
        next_db_version: i64,
        next_seq: i64,
        next_frag_offset: u64,
        is_final: bool,
        window_capped: bool,
        window_bytes: u64,
        window_rows: u64,
        stop_reason: Option<&'a str>,
        as_of_db_version: i64,
        remaining_rows: Option<u64>,
    }

    read struct WindowEndArguments {
        since_db_version: Option<i64>,
        max_rows: Option<i64>,
    }

    read struct WaitArguments {
        since_db_version: Option<i64>,
        timeout_ms: i64,
    }
}

fn malformed_cursor(why: &str) -> Error {
    Error::bad_argument(
        format!("the cursor is malformed: {why}"),
        "Pass next_db_version, next_seq and next_frag_offset of the previous chunk, as they are.",
    )
}

/// What the window's earlier calls have spent. `name` is that of the argument.
fn spent(amount: Option<i64>, name: &str) -> Result<u64> {
    u64::try_from(amount.unwrap_or(0)).map_err(|_| {
        Error::bad_argument(format!("{name} is negative"), "Pass what the previous chunk reported.")
    })
}

impl ChunksArguments<'_> {
    fn start(&self, catalog: &Catalog) -> Result<Start> {
        let seq = self.resume_seq.unwrap_or(0);
        let offset = self.resume_frag_offset.unwrap_or(0);
        let Some(version) = self.resume_db_version else {
            if seq != 0 || offset != 0 {
                return Err(malformed_cursor("resume_db_version is NULL"));
            }
            let checkpoint = self.since_db_version.unwrap_or_else(|| catalog.send_db_version());
            return Ok(Start::After(since(Some(checkpoint))));
        };
        let position = Position::new(version, seq);
        if position.version() != version || position.seq() != seq {
            return Err(malformed_cursor("its position is out of range"));
        }
        if until(self.until_db_version).is_some_and(|until| version > until) {
            return Err(malformed_cursor("it is past until_db_version"));
        }
        let offset = usize::try_from(offset)
            .map_err(|_| malformed_cursor("resume_frag_offset is negative"))?;
        Ok(Start::At(ResumeCursor::unpack(position, offset)))
    }

    fn limits(&self, catalog: &Catalog) -> Result<Limits> {
        let bytes = limit(self.max_window_bytes);
        // A caller that limits only bytes was written for sqlite-sync, which knows no other limit.
        let is_protected = bytes.is_some() || self.exclude_filter_site_id == Some(true);
        Ok(Limits {
            rows: limit(self.max_window_rows),
            default_rows: guc::default_window_rows()
                .filter(|_| is_protected && self.max_window_rows.is_none()),
            ceiling: catalog.window_rows_ceiling(),
            bytes,
            time: limit(self.max_window_ms).map(Duration::from_millis),
            chunks: limit(self.max_chunks),
            resume_rows: spent(self.resume_window_rows, "resume_window_rows")?,
            resume_bytes: spent(self.resume_window_bytes, "resume_window_bytes")?,
        })
    }

    fn compression(&self) -> Result<Compression> {
        let name = self.compression.unwrap_or("lz4");
        Compression::from_name(name).ok_or_else(|| {
            Error::bad_argument(format!("unknown compression \"{name}\""), "Use lz4, zstd or none.")
        })
    }
}

fn chunk_row<'a>(chunk: &Chunk<'a>) -> ChunkRow<'a> {
    ChunkRow {
        payload: chunk.payload,
        chunk_index: chunk.index,
        payload_size: chunk.payload.len() as u64,
        rows: chunk.rows.into(),
        db_version_min: chunk.versions.lowest,
        db_version_max: chunk.versions.highest,
        watermark_db_version: chunk.watermark,
        next_db_version: chunk.next.position.version(),
        next_seq: chunk.next.position.seq(),
        next_frag_offset: chunk.next.frag_offset() as u64,
        is_final: chunk.is_final,
        window_capped: chunk.is_final && chunk.stop_reason != Some(StopReason::Drained),
        window_bytes: chunk.window_bytes,
        window_rows: chunk.window_rows,
        stop_reason: chunk.stop_reason.map(StopReason::name),
        as_of_db_version: chunk.as_of,
        remaining_rows: chunk.remaining,
    }
}

fn payload_chunks<'a>(
    call: &'a Call,
    arguments: ChunksArguments,
) -> Result<Rows<'a, ChunkRow<'a>>> {
    let mut rows = Rows::<ChunkRow>::start(call);
    giving_way(|| {
        let mut context = ReadContext::of_committed()?;
        let catalog = &context.catalog.clone();
        let request = Request {
            start: arguments.start(catalog)?,
            until: until(arguments.until_db_version),
            previous_as_of: since(arguments.previous_as_of),
            recipient: address(
                &mut context,
                arguments.filter_site_id,
                arguments.exclude_filter_site_id,
                arguments.schema_hash,
            )?,
            limits: arguments.limits(catalog)?,
            compression: arguments.compression()?,
        };
        let mut output = |chunk: &Chunk| rows.push(chunk_row(chunk));
        log_if_slow("payload_chunks", || window::serve(&mut context, &request, &mut output))
    })?;
    Ok(rows)
}

fn window_end(_: &Call, arguments: WindowEndArguments) -> Result<i64> {
    giving_way(|| {
        download::window_end(since(arguments.since_db_version), limit(arguments.max_rows))
    })
}

fn wait(_: &Call, arguments: WaitArguments) -> Result<i64> {
    let timeout = u64::try_from(arguments.timeout_ms).map_err(|_| {
        Error::bad_argument("timeout_ms is negative", "Pass how long to wait, or 0 not to wait.")
    })?;
    download::wait(since(arguments.since_db_version), Duration::from_millis(timeout))
}
