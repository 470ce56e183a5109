//! Times a download's work on chosen rows, and throws its output away.

use std::time::{Duration, Instant};

use cloudsync_crdt::{LogKey, TableId, is_alive};
use cloudsync_wire::payload::{CHANGES_VERSION, Compression, PayloadWriter};

use super::reader::{Halt, Reader};
use super::{Sites, Source};
use crate::error::Result;
use crate::log::{LogScan, Scanned, StoredEntry};

#[derive(Debug, Default)]
pub struct Probe {
    pub rows: u64,
    pub visible_rows: u64,
    pub changes: u64,
    /// For the first row: planning the policies, and running the subqueries that are run once.
    pub setup: Duration,
    /// For the changes, apart from that.
    pub time: Duration,
}

/// Does for an entry what a large window would, and returns whether it is visible.
fn download(
    reader: &mut Reader,
    stored: &StoredEntry,
    writer: &mut PayloadWriter,
) -> Result<bool, Halt> {
    const CHUNK_SIZE: usize = 64 << 10;
    let Some(mut visible) = reader.open(stored, &|| None)? else { return Ok(false) };
    for clock in stored.entry.clocks() {
        visible.with_change(&clock?, |change| Ok(writer.push(change)?))?;
        if writer.size() >= CHUNK_SIZE {
            writer.finish(CHANGES_VERSION, 0, Compression::Lz4)?;
            writer.clear();
        }
    }
    Ok(true)
}

impl Source {
    /// Goes through keys of one table until they or the time run out.
    pub fn probe(&mut self, table: TableId, keys: &[LogKey], limit: Duration) -> Result<Probe> {
        self.read(Sites::All, |reader| {
            reader.keep_quiet_about(table);
            let (mut probe, mut writer) = (Probe::default(), PayloadWriter::default());
            for key in keys {
                let (mut log, mut is_visible) = (LogScan::of_key(reader.log_snapshot, key)?, None);
                while probe.time < limit {
                    let stored = match log.step()? {
                        Scanned::Entry(stored) if is_alive(stored.entry.cl) => stored,
                        Scanned::End => break,
                        _ => continue,
                    };
                    if probe.changes == 0 {
                        let started = Instant::now();
                        reader.open(&stored, &|| None)?;
                        probe.setup = started.elapsed();
                    }
                    let started = Instant::now();
                    is_visible = Some(download(reader, &stored, &mut writer)?);
                    probe.time += started.elapsed();
                    probe.changes += stored.entry.changes as u64;
                }
                // A row that the table's filter has always kept out has no history.
                probe.rows += u64::from(is_visible.is_some());
                probe.visible_rows += u64::from(is_visible == Some(true));
            }
            Ok(probe)
        })
    }
}
