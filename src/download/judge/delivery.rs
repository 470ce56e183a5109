//! What a control entry about one row brings its reader: a notice, some of the row again, or both.
//!
//! These are a delivery's *items*. All go out at the entry's position, each is charged as one
//! change, and a call can pause between any two.

use std::ops::Range;

use cloudsync_crdt::{Control, History, LogKey, Position, Target, is_alive};
use cloudsync_error::{Result, required};
use cloudsync_host as host;
use cloudsync_pg::MemoryContext;
use cloudsync_wire::{Change, SENTINEL, SiteId, Value};

use super::freshness::Halt;
use super::open_table::Departure;
use super::reader::{ChangesAhead, Reader, Tombstones};
use super::recipient::Recipient;
use crate::catalog::TableDefinition;
use crate::device::notice::{self, Content, Notice};
use crate::device::rejected_rows::{RejectedRow, RejectionState};
use crate::device::{DeviceId, RejectionId, short_hash, state};
use crate::download::scan::entries::Unread;
use crate::log::{CopiedEntry, StoredEntry, for_each_of_key};

/// A notice holds a key or a value. One that did not fit the smallest chunk would stop every download.
pub const MAX_KEY_LEN: usize = 128 << 10;

enum Item {
    Nothing,
    /// The notice's key.
    Notice(Vec<u8>),
    /// An index into the row's entries, and the clock's position.
    Clock(usize, Position),
}

/// The numbers by which a cursor counts these notices. A policy's change can alter such a list between two
/// calls, so the numbers depend on all of it, and a call with a number of another list starts over.
pub fn numbers_of_notices(keys: &[Vec<u8>]) -> Range<usize> {
    // Together they stay below the first position of any version.
    const BITS_OF_COUNT: u32 = 14;
    const BITS_OF_DIGEST: u32 = 15;
    let digest =
        if keys.len() > 1 { short_hash(&keys.concat()) >> (64 - BITS_OF_DIGEST) | 1 } else { 0 };
    let first = (digest as usize) << BITS_OF_COUNT;
    first..first + keys.len()
}

pub struct Delivery {
    position: Position,
    row: LogKey,
    entries: Vec<CopiedEntry>,
    items: Vec<Item>,
    /// That of the first item.
    first_number: usize,
    tombstones: Tombstones,
}

impl Delivery {
    /// For a control entry. `None` if it brings this reader nothing. It evaluates the
    /// policies twice at most.
    #[cold]
    pub fn of(
        unread: &Unread,
        reader: &mut Reader,
        ahead: ChangesAhead,
    ) -> Result<Option<Self>, Halt> {
        let position = unread.stored.entry.position;
        let log_key = unread.stored.log_key;
        let device = match reader.recipient {
            Recipient::WithNotices { device, notices } => Some((device, notices)),
            _ => None,
        };
        match (required(unread.stored.control()?)?, device) {
            (Control::Refusal { .. }, Some((device, notices)))
                if device.is_addressed_by(log_key)? =>
            {
                let id = required(RejectionId::announced_by(log_key, notices)?)?;
                Self::of_rejected_row(id, position, reader)
            }
            (Control::Unseen { row, sent_key, may_differ: true, .. }, Some((device, _)))
                if device.is_addressed_by(log_key)? =>
            {
                Self::of_row(LogKey::from_bytes(row), position, reader)?.replacing(sent_key, reader)
            }
            (Control::Unseen { row, sent_key, .. }, Some((device, _)))
                if device.is_addressed_by(log_key)? =>
            {
                Self::of_row(LogKey::from_bytes(row), position, reader)?
                    .of_stray_row(sent_key, reader)
            }
            (Control::Respelled { row, sent_key }, Some((device, _)))
                if device.is_addressed_by(log_key)? =>
            {
                Ok(Self::of_row(LogKey::from_bytes(row), position, reader)?
                    .withdrawing(sent_key, reader)?)
            }
            (Control::Renumbered { row, sent_key }, Some((device, _)))
                if device.is_addressed_by(log_key)? =>
            {
                Ok(Self::of_row(LogKey::from_bytes(row), position, reader)?
                    .renumbering(sent_key, device, reader)?)
            }
            (Control::MoveOut { row, image, was_deleted }, _) => {
                match reader.judge_image(LogKey::split(row)?.0, image, position.version(), ahead)? {
                    Departure::Hidden => Ok(None),
                    // As for a tombstone, a delete that cannot be judged must not be lost.
                    Departure::Unknown if !was_deleted => Ok(None),
                    // The withdrawal of what it has lost will find that row.
                    Departure::Lost if was_deleted && device.is_some() => Ok(None),
                    _ => Self::of_move_out(row, position, reader),
                }
            }
            _ => Ok(None),
        }
    }

    /// `None` if there is none.
    pub fn of_notices(keys: Vec<Vec<u8>>, position: Position) -> Option<Self> {
        let first_number = numbers_of_notices(&keys).start;
        let items = Vec::from_iter(keys.into_iter().map(Item::Notice));
        let (row, tombstones) = (LogKey::from_bytes(&[]), Tombstones::ByImage);
        (!items.is_empty()).then_some(Self {
            position,
            row,
            entries: Vec::new(),
            items,
            first_number,
            tombstones,
        })
    }

    /// With no items yet.
    fn of_row(row: LogKey, position: Position, reader: &Reader) -> Result<Self> {
        let mut entries = Vec::new();
        let keep = |stored: StoredEntry| host::push(&mut entries, CopiedEntry::of(&stored));
        for_each_of_key(reader.log_snapshot, &row, keep)?;
        Ok(Self {
            position,
            row,
            entries,
            items: Vec::new(),
            first_number: 0,
            tombstones: Tombstones::ByImage,
        })
    }

    fn of_rejected_row(
        id: RejectionId,
        position: Position,
        reader: &mut Reader,
    ) -> Result<Option<Self>, Halt> {
        let rejected = required(RejectedRow::look_up(id, reader.log_snapshot)?)?;
        let mut delivery = Self::of_row(rejected.row, position, reader)?;
        let Some((definition, table)) = delivery.table(reader)? else { return Ok(None) };
        let can_keep = reader.can_keep_rows()?;
        // There is no notice if a later upload has made up for the refusal.
        let (mut keep, mut notice) = (Item::Nothing, Item::Nothing);
        if let RejectionState::Refused { reason, .. } | RejectionState::Overwritten(reason) =
            &rejected.state
        {
            let key = &rejected.sent_key;
            let is_overwritten = matches!(rejected.state, RejectionState::Overwritten(_));
            let last_position = rejected.last_position;
            let content = Content::Refusal { table, key, last_position, reason, is_overwritten };
            notice = delivery.notice(content, key, reader)?;
            if can_keep && delivery.is_live_and_shown(reader)? {
                keep = delivery.notice(Content::Keep { table, key, recheck: 0 }, key, reader)?;
            }
        }
        // A row that its user may still see waits on the device for the server's values.
        delivery.items.extend(can_keep.then_some(keep));
        delivery.items.push(notice);
        delivery.add_clocks(definition, |_| true)?;
        // Without the tombstone that an insert has lost to, a second try would lose again.
        Ok(Some(Self { tombstones: Tombstones::Regardless, ..delivery }))
    }

    /// For a reader who may have the row with its old values.
    fn of_move_out(
        row: &[u8],
        position: Position,
        reader: &mut Reader,
    ) -> Result<Option<Self>, Halt> {
        let delivery = Self::of_row(LogKey::from_bytes(row), position, reader)?;
        if delivery.is_deleted()? {
            return delivery.of_tombstone(reader);
        }
        let (Some(entry), Recipient::WithNotices { .. }) =
            (delivery.entries.first(), reader.recipient)
        else {
            return Ok(None);
        };
        let memory = MemoryContext::new();
        let spelling = entry.borrow(&delivery.row, &memory)?.entry.spelling;
        let (table, canonical) = LogKey::split(row)?;
        let mut key = host::copy(required(spelling.or(canonical))?);
        if let Some((_, layout)) = reader.unless_it_waits(|reader| reader.lock_layout(table))?
            && reader.adds_zone_minutes(&layout)?
        {
            key = layout.key_with_zone_minutes(&key)?;
        }
        delivery.of_stray_row(&key, reader)
    }

    /// For a device that may hold the row under other arguments than it has.
    fn of_stray_row(mut self, key: &[u8], reader: &mut Reader) -> Result<Option<Self>, Halt> {
        let Some((definition, _)) = self.table(reader)? else { return Ok(None) };
        if !self.is_live_and_shown(reader)? {
            return Ok(self.withdrawing(key, reader)?);
        }
        // A later withdrawal finds the row by these values, and may come before the row does.
        let Some((_, layout)) = reader.lock_layout(definition.id)? else { return Ok(None) };
        let is_in_images = |&id: &_| {
            layout
                .column(id)
                .is_some_and(|column| layout.image.numbers().any(|it| it == column.number))
        };
        self.add_clocks(
            definition,
            |target| matches!(target, Target::Column(id) if is_in_images(id)),
        )?;
        Ok(Some(self).filter(|delivery| !delivery.items.is_empty()))
    }

    /// For a device that must give up its own values of the row. It waits there for ours, if it is visible.
    fn replacing(mut self, key: &[u8], reader: &mut Reader) -> Result<Option<Self>, Halt> {
        let Some((definition, table)) = self.table(reader)? else { return Ok(None) };
        if !self.is_live_and_shown(reader)? {
            return Ok(self.withdrawing(key, reader)?);
        }
        if reader.can_keep_rows()? {
            self.items.push(self.notice(Content::Keep { table, key, recheck: 0 }, key, reader)?);
        }
        let Some(mut delivery) = self.withdrawing(key, reader)? else { return Ok(None) };
        delivery.add_clocks(definition, |_| true)?;
        Ok(Some(delivery))
    }

    /// A refusal that is yet to come removes the row itself, once it has copied it.
    fn withdrawing(mut self, key: &[u8], reader: &mut Reader) -> Result<Option<Self>> {
        let Some((_, table)) = self.table(reader)? else { return Ok(None) };
        if reader.has_refusal_from(self.row.as_bytes(), self.position)? {
            return Ok(None);
        }
        self.items.push(self.notice(Content::Withdrawal { table, key }, key, reader)?);
        Ok(Some(self))
    }

    /// It brings nothing once somebody else has ended the life that the device meant.
    fn renumbering(
        mut self,
        key: &[u8],
        device: DeviceId,
        reader: &Reader,
    ) -> Result<Option<Self>> {
        let (mut history, memory) = (History::default(), MemoryContext::new());
        for entry in &self.entries {
            let stored = entry.borrow(&self.row, &memory)?;
            history.load(0, &stored.entry, stored.texts())?;
        }
        let stored = history.cl();
        // An odd difference comes of adoption, which needs no notice.
        let sent =
            history.life_as_sent_by(Some(*device.site())).filter(|sent| (stored - sent) % 2 == 0);
        let Some((sent, (_, table))) = sent.zip(self.table(reader)?) else { return Ok(None) };
        self.items.push(self.notice(
            Content::Renumbering { table, key, sent, stored },
            key,
            reader,
        )?);
        Ok(Some(self))
    }

    /// For a reader who may have had the row, whatever its last image.
    fn of_tombstone(mut self, reader: &mut Reader) -> Result<Option<Self>, Halt> {
        let is_needless = match reader.recipient {
            Recipient::WithNotices { .. } => {
                reader.has_refusal_from(self.row.as_bytes(), self.position)?
            }
            // It comes in its own place. A device must not count on that: it may lose its access first.
            _ => self.is_shown(reader)?,
        };
        if is_needless {
            return Ok(None);
        }
        self.add_clocks(
            required(reader.catalog.table(LogKey::split(self.row.as_bytes())?.0))?,
            |_| true,
        )?;
        Ok(Some(Self { tombstones: Tombstones::Regardless, ..self }))
    }

    /// It comes with its name in the download's schema.
    fn table<'s>(&self, reader: &Reader<'s>) -> Result<Option<(&'s TableDefinition, &'s str)>> {
        let Some(table) = reader.catalog.table(LogKey::split(self.row.as_bytes())?.0) else {
            return Ok(None);
        };
        // A device may have written a table that is no longer synced, or this one's predecessor.
        let successors_name =
            table.is_in_schema().then_some(table.name.as_str()).filter(|_| table.cl_floor > 0);
        Ok(table.name_in(reader.schema.generation).or(successors_name).map(|name| (&**table, name)))
    }

    fn is_deleted(&self) -> Result<bool> {
        let Some(entry) = self.entries.first() else { return Ok(false) };
        Ok(!is_alive(entry.borrow(&self.row, &MemoryContext::new())?.entry.cl))
    }

    fn is_live_and_shown(&self, reader: &mut Reader) -> Result<bool, Halt> {
        Ok(!self.entries.is_empty() && !self.is_deleted()? && self.is_shown(reader)?)
    }

    fn is_shown(&self, reader: &mut Reader) -> Result<bool, Halt> {
        let memory = MemoryContext::new();
        let unread = Unread::whole(self.entries[0].borrow(&self.row, &memory)?);
        Ok(!reader.open_for_delivery(&unread, Tombstones::ByImage)?.are_all_hidden())
    }

    fn notice(&self, content: Content, key: &[u8], reader: &Reader) -> Result<Item> {
        let Recipient::WithNotices { device, .. } = reader.recipient else {
            return Ok(Item::Nothing);
        };
        // It is empty if there was no room to keep it.
        if key.is_empty() || key.len() > MAX_KEY_LEN {
            return Ok(Item::Nothing);
        }
        let acknowledged = state::acknowledged_of(device, reader.log_snapshot)?;
        Ok(Item::Notice(Notice { position: self.position, acknowledged, content }.key()?))
    }

    /// They go in the order of their names, and a dropped column keeps its place. So a write or DDL between
    /// two calls can repeat an item but never skip one.
    fn add_clocks(
        &mut self,
        table: &TableDefinition,
        is_wanted: impl Fn(&Target) -> bool,
    ) -> Result<()> {
        let memory = MemoryContext::new();
        let is_live = !self.entries.is_empty() && !self.is_deleted()?;
        let dropped =
            table.last_versions.keys().filter(|&&id| is_live && table.column(id).is_none());
        let mut clocks = Vec::from_iter(dropped.map(|&id| (Target::Column(id), Item::Nothing)));
        for (index, entry) in self.entries.iter().enumerate() {
            for clock in entry.borrow(&self.row, &memory)?.entry.clocks() {
                let clock = clock?;
                if is_wanted(&clock.target) {
                    host::push(&mut clocks, (clock.target, Item::Clock(index, clock.position)));
                }
            }
        }
        clocks.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        clocks.into_iter().for_each(|(_, item)| host::push(&mut self.items, item));
        Ok(())
    }

    /// The numbers of the items that are due, if earlier calls have come as far as `first`. Should the
    /// row have been hidden or deleted since, the one item that tells of that is due all the same.
    pub fn items_from(&self, first: usize) -> Range<usize> {
        let end = self.first_number + self.items.len();
        match self.items.len() {
            1 => first..first + 1,
            _ if self.first_number == 0 || (self.first_number..=end).contains(&first) => first..end,
            _ => self.first_number..end,
        }
    }

    /// Passes an item's change to `serve`. `None` if it is hidden.
    pub fn serve<R>(
        &self,
        item: usize,
        reader: &mut Reader,
        serve: impl FnOnce(&Change) -> Result<R>,
    ) -> Result<Option<R>, Halt> {
        let (entry, from) = match self.items[(item - self.first_number).min(self.items.len() - 1)] {
            Item::Nothing => return Ok(None),
            Item::Notice(ref key) => {
                return Ok(Some(serve_notice(key, self.position, reader, serve)?));
            }
            Item::Clock(entry, from) => (entry, from),
        };
        let memory = MemoryContext::new();
        let unread =
            Unread { stored: self.entries[entry].borrow(&self.row, &memory)?, from, changes: 1 };
        let mut changes = reader.open_for_delivery(&unread, self.tombstones)?;
        let pending = required(changes.pull()?)?;
        let (db_version, seq) = (self.position.version(), self.position.seq());
        changes.serve(&pending, |change| serve(&Change { db_version, seq, ..*change }))
    }
}

pub fn serve_notice<R>(
    key: &[u8],
    position: Position,
    reader: &mut Reader,
    serve: impl FnOnce(&Change) -> Result<R>,
) -> Result<R> {
    reader.note_served();
    serve(&change_of_notice(key, position, reader.catalog.site()))
}

pub fn change_of_notice<'a>(key: &'a [u8], position: Position, site: &'a SiteId) -> Change<'a> {
    Change {
        table: notice::TABLE.as_bytes(),
        key,
        column: SENTINEL.as_bytes(),
        value: Value::Null,
        col_version: 1,
        db_version: position.version(),
        site,
        cl: 1,
        seq: position.seq(),
    }
}
