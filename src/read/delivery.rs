//! What a notice's entry brings its device: the notice, and then a replay of the row.
//!
//! These are a delivery's *items*. All go out at the entry's position, each is charged as one
//! change, and a call can pause between any two.

use cloudsync_crdt::{LogKey, Position};
use cloudsync_wire::{Change, SENTINEL, Value};

use super::entries::Unread;
use super::reader::Reader;
use super::{Halt, Sites};
use crate::error::Result;
use crate::log::{CopiedEntry, LogScan, Scanned};
use crate::notices::cases::{Case, State};
use crate::notices::notice::{self, Notice};
use crate::notices::{CaseId, devices};
use crate::pg::runtime::memory::Arena;
use crate::store::required;

/// A notice holds its row's key. One that did not fit the smallest chunk would stop every download.
const MAX_KEY_LEN: usize = 128 << 10;

pub(super) struct Delivery {
    pub position: Position,
    /// The notice's key. `None` if a later upload has made up for the refusal.
    notice: Option<Vec<u8>>,
    row: LogKey,
    entries: Vec<CopiedEntry>,
    /// Each of the row's clocks, as an index into `entries` and its position. They are in the order
    /// of their names, so a write between two calls can repeat an item but never skip one.
    clocks: Vec<(usize, Position)>,
}

impl Delivery {
    /// `None` unless the entry is a notice for the device that is downloading.
    #[inline]
    pub fn of(unread: &Unread, reader: &Reader) -> Result<Option<Self>> {
        let Sites::Device { device, notices } = reader.sites else { return Ok(None) };
        match CaseId::announced_by(unread.stored.log_key, notices)? {
            Some(id) if id.device() == device => Self::of_case(id, unread, reader),
            _ => Ok(None),
        }
    }

    #[cold]
    fn of_case(id: CaseId, unread: &Unread, reader: &Reader) -> Result<Option<Self>> {
        let snapshot = reader.log_snapshot;
        let case = required(Case::look_up(id, snapshot)?)?;
        let (table, _) = LogKey::split(case.row.as_bytes())?;
        let Some(table) = reader.catalog.table(table).filter(|table| table.is_in_schema()) else {
            return Ok(None);
        };
        let position = unread.stored.entry.position;
        let mut notice = None;
        if let State::Refused { why, .. } = &case.state
            && case.sent_key.len() <= MAX_KEY_LEN
        {
            let mark = required(devices::look_up(id.device(), snapshot)?)?.mark;
            let key = &case.sent_key;
            let through = case.through;
            notice = Some(Notice { position, table: &table.name, key, mark, through, why }.key()?);
        }

        let mut entries = Vec::new();
        let mut scan = LogScan::of_key(snapshot, &case.row)?;
        loop {
            match scan.step()? {
                Scanned::Entry(stored) => {
                    cloudsync_host::push(&mut entries, CopiedEntry::of(&stored))
                }
                Scanned::Dead(_) => {}
                Scanned::End => break,
            }
        }
        let clocks = clocks_by_name(&entries, &case.row)?;
        Ok(Some(Self { position, notice, row: case.row, entries, clocks }))
    }

    pub fn items(&self) -> usize {
        1 + self.clocks.len()
    }

    /// Passes an item's change to `serve`. `None` if it is hidden.
    pub fn serve<R>(
        &self,
        item: usize,
        reader: &mut Reader,
        serve: impl FnOnce(&Change) -> Result<R>,
    ) -> Result<Option<R>, Halt> {
        let db_version = self.position.version();
        let seq = self.position.seq();
        let Some(clock) = item.checked_sub(1) else {
            let Some(key) = &self.notice else { return Ok(None) };
            reader.note_served();
            return Ok(Some(serve(&Change {
                table: notice::TABLE.as_bytes(),
                key,
                column: SENTINEL.as_bytes(),
                value: Value::Null,
                col_version: 1,
                db_version,
                site: reader.catalog.site(),
                cl: 1,
                seq,
            })?));
        };
        let (entry, from) = self.clocks[clock];
        let arena = Arena::new();
        let unread =
            Unread { stored: self.entries[entry].borrow(&self.row, &arena)?, from, changes: 1 };
        let mut changes = reader.open_to_replay(&unread)?;
        let pending = required(changes.pull()?)?;
        changes.serve(&pending, |change| serve(&Change { db_version, seq, ..*change }))
    }
}

fn clocks_by_name(entries: &[CopiedEntry], row: &LogKey) -> Result<Vec<(usize, Position)>> {
    let arena = Arena::new();
    let mut clocks = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        for clock in entry.borrow(row, &arena)?.entry.clocks() {
            let clock = clock?;
            cloudsync_host::push(&mut clocks, (clock.target, index, clock.position));
        }
    }
    clocks.sort_unstable();
    Ok(cloudsync_host::collect(clocks.into_iter().map(|(_, index, position)| (index, position))))
}
