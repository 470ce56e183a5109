//! The client's side of `cloudsync_payload_chunks`: cursors within a window, checkpoints between.

use crate::{Conn, Owned, changes_in};

/// The site id of a device that no test has a database for.
pub const OTHER_SITE: [u8; 16] = [0xdd; 16];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chunk {
    pub payload: Vec<u8>,
    pub size: usize,
    pub rows: i64,
    pub versions: (i64, i64),
    pub watermark: i64,
    pub next: (i64, i64, i64),
    pub is_final: bool,
    pub capped: bool,
    pub window_bytes: i64,
    pub window_rows: i64,
    pub stop_reason: Option<String>,
    /// Zero from an earlier release.
    pub as_of: i64,
    pub remaining: Option<i64>,
}

/// A device's progress through the log.
#[derive(Debug, Clone)]
pub struct Download {
    pub site: [u8; 16],
    /// If not, calls leave out the site id, and so have no access record.
    pub names_its_device: bool,
    pub checkpoint: i64,
    /// It is passed unless it is zero, and a call leaves it as it is.
    pub previous_as_of: i64,
    /// More arguments, such as `max_window_rows => 10`.
    pub limits: String,
    /// The last chunk of an unfinished window.
    pub paused_at: Option<Chunk>,
    /// If not, only the chunks' other columns come from the server.
    pub fetches_payloads: bool,
}

impl Download {
    pub fn new(limits: &str) -> Self {
        Self::of([0xee; 16], limits)
    }

    pub fn of(site: [u8; 16], limits: &str) -> Self {
        Self {
            site,
            names_its_device: true,
            checkpoint: 0,
            previous_as_of: 0,
            limits: limits.into(),
            paused_at: None,
            fetches_payloads: true,
        }
    }

    pub fn of_no_device(limits: &str) -> Self {
        Self { names_its_device: false, ..Self::new(limits) }
    }

    pub fn limited_by(mut self, limits: &str) -> Self {
        let all = [&self.limits[..], limits].into_iter().filter(|it| !it.is_empty());
        self.limits = all.collect::<Vec<_>>().join(", ");
        self
    }

    /// The next call.
    pub fn sql(&self) -> String {
        let mut arguments = self.checkpoint.to_string();
        if self.names_its_device {
            arguments +=
                &format!(", '\\x{}', exclude_filter_site_id => true", hex::encode(self.site));
        }
        if let Some(Chunk {
            next: (version, seq, offset),
            watermark,
            window_bytes,
            window_rows,
            ..
        }) = &self.paused_at
        {
            arguments += &format!(
                ", until_db_version => {watermark}, resume_db_version => {version}, resume_seq => {seq}, \
                 resume_frag_offset => {offset}, resume_window_bytes => {window_bytes}, resume_window_rows => {window_rows}"
            );
        }
        if self.previous_as_of > 0 {
            arguments += &format!(", previous_as_of => {}", self.previous_as_of);
        }
        let separator = if self.limits.is_empty() { "" } else { ", " };
        let columns = match self.fetches_payloads {
            true => "*",
            false => {
                "''::bytea AS payload, chunk_index, payload_size, rows, db_version_min, db_version_max, \
                      watermark_db_version, next_db_version, next_seq, next_frag_offset, is_final, \
                      window_capped, window_bytes, window_rows, stop_reason"
            }
        };
        format!(
            "SELECT {columns} FROM cloudsync_payload_chunks({arguments}{separator}{})",
            self.limits
        )
    }

    pub fn try_call(&mut self, conn: &mut Conn) -> Result<Vec<Chunk>, postgres::Error> {
        let to_chunk = |(index, row): (i64, postgres::Row)| {
            let payload: Vec<u8> = row.get("payload");
            let size = row.get::<_, i64>("payload_size") as usize;
            assert!(
                index == row.get::<_, i64>("chunk_index")
                    && (size == payload.len() || !self.fetches_payloads)
            );
            Chunk {
                payload,
                size,
                rows: row.get("rows"),
                versions: (row.get("db_version_min"), row.get("db_version_max")),
                watermark: row.get("watermark_db_version"),
                next: (
                    row.get("next_db_version"),
                    row.get("next_seq"),
                    row.get("next_frag_offset"),
                ),
                is_final: row.get("is_final"),
                capped: row.get("window_capped"),
                window_bytes: row.get("window_bytes"),
                window_rows: row.get("window_rows"),
                stop_reason: row.get("stop_reason"),
                as_of: row.try_get("as_of_db_version").unwrap_or(0),
                remaining: row.try_get("remaining_rows").unwrap_or(None),
            }
        };
        let chunks: Vec<_> =
            (0..).zip(conn.client.query(&self.sql(), &[])?).map(to_chunk).collect();
        self.paused_at = chunks.last().filter(|last| !last.is_final).cloned();
        if let Some(last) = chunks.last().filter(|last| last.is_final) {
            self.checkpoint = last.watermark;
        }
        Ok(chunks)
    }

    #[track_caller]
    pub fn call(&mut self, conn: &mut Conn) -> Vec<Chunk> {
        self.try_call(conn).unwrap()
    }

    /// Calls until nothing is new.
    #[track_caller]
    pub fn drain(&mut self, conn: &mut Conn) -> Vec<Chunk> {
        let mut all = Vec::new();
        loop {
            let chunks = self.call(conn);
            if chunks.is_empty() {
                return all;
            }
            all.extend(chunks);
        }
    }

    #[track_caller]
    pub fn changes(&mut self, conn: &mut Conn) -> Vec<Owned> {
        self.drain(conn).iter().flat_map(|chunk| changes_in(&chunk.payload)).collect()
    }

    /// Applies all that is new in `from` to another PostgreSQL database.
    #[track_caller]
    pub fn copy(&mut self, from: &mut Conn, to: &mut Conn) {
        for chunk in self.drain(from) {
            to.apply(&chunk.payload);
        }
    }
}
