//! Times a download's work on chosen rows, and throws its output away.

use std::time::{Duration, Instant};

use cloudsync_crdt::{LogKey, TableId, is_alive};
use cloudsync_error::Result;
use cloudsync_wire::payload::{CHANGES_VERSION, Compression, PayloadWriter};

use super::context::ReadContext;
use super::judge::freshness::Halt;
use super::judge::reader::Reader;
use super::judge::recipient::Recipient;
use super::scan::entries::Unread;
use crate::log::for_each_of_key;

#[derive(Debug, Default)]
pub struct Probe {
    /// Those with a history. A row that the table's filter has always kept out has none.
    pub rows: u64,
    pub visible_rows: u64,
    /// One for each log entry.
    pub checks: u64,
    pub changes: u64,
    pub visible_changes: u64,
    /// To find and check the rows, and to encode and compress the visible changes.
    pub checking: Duration,
    pub encoding: Duration,
    /// To plan the policies, and for the subqueries that run once. It is not part of the above.
    pub setup: Duration,
    keys: usize,
    slowest_check: Duration,
}

impl Probe {
    /// Does for an entry what a large window would, and returns whether it is visible.
    fn download(
        &mut self,
        reader: &mut Reader,
        unread: &Unread,
        writer: &mut PayloadWriter,
    ) -> Result<bool, Halt> {
        const CHUNK_SIZE: usize = 64 << 10;
        let started = Instant::now();
        let mut changes = reader.open(unread, &|| None)?;
        let check = started.elapsed();
        self.checks += 1;
        self.changes += unread.changes;
        self.checking += check;
        self.slowest_check = self.slowest_check.max(check);

        if changes.are_all_hidden() {
            return Ok(false);
        }
        while let Some(pending) = changes.pull()? {
            changes.serve(&pending, |change| Ok(writer.push(change)?))?;
            if writer.size() >= CHUNK_SIZE {
                writer.finish(CHANGES_VERSION, 0, Compression::Lz4)?;
                writer.clear();
            }
        }
        self.visible_changes += unread.changes;
        self.encoding += started.elapsed() - check;
        Ok(true)
    }

    /// The slowest check is likely to have paid for the setup, and does not count.
    fn is_over(&self, limit: Duration) -> bool {
        self.checking + self.encoding - self.slowest_check >= limit
    }

    /// Goes through the keys until they or the time run out.
    fn pass(reader: &mut Reader, keys: &[LogKey], limit: Duration) -> Result<Self, Halt> {
        let mut probe = Self::default();
        let mut writer = PayloadWriter::default();
        for key in keys {
            if probe.is_over(limit) {
                break;
            }
            // It stays `None` if the row has no live entry.
            let mut is_visible = Ok(None);
            for_each_of_key(reader.log_snapshot, key, |stored| {
                if is_visible.is_ok() && is_alive(stored.entry.cl) && !probe.is_over(limit) {
                    is_visible =
                        probe.download(reader, &Unread::whole(stored), &mut writer).map(Some);
                }
            })?;
            let is_visible = is_visible?;
            probe.keys += 1;
            probe.rows += u64::from(is_visible.is_some());
            probe.visible_rows += u64::from(is_visible == Some(true));
        }
        Ok(probe)
    }
}

impl ReadContext {
    /// Has the policies of one table run on these keys, for about that long at most.
    pub fn exercise(&mut self, table: TableId, keys: &[LogKey], limit: Duration) -> Result<()> {
        self.read(Recipient::All, |reader| {
            reader.keep_quiet_about(table);
            Probe::pass(reader, keys, limit).map(drop)
        })
    }

    /// The same twice. Any row may be the first to need a subquery, so only the second pass is free of
    /// the setup.
    pub fn probe(&mut self, table: TableId, keys: &[LogKey], limit: Duration) -> Result<Probe> {
        self.read(Recipient::All, |reader| {
            reader.keep_quiet_about(table);
            let first = Probe::pass(reader, keys, limit)?;
            let second = Probe::pass(reader, &keys[..first.keys], limit)?;
            let without_setup =
                second.checking.mul_f64(first.checks as f64 / second.checks.max(1) as f64);
            Ok(Probe { setup: first.checking.saturating_sub(without_setup), ..second })
        })
    }
}
