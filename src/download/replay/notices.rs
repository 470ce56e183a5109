//! The notices that come before and after a replay, and rid a device of the rows in doubt.

use cloudsync_crdt::{Control, Image, LogKey, Position};
use cloudsync_error::{Result, required};

use super::rows::{Doubts, RecheckedRows, Removal};
use crate::device::notice::{Content, Notice, Selector};
use crate::device::rejected_rows::{RejectedRow, RejectionState};
use crate::device::{RejectionId, state};
use crate::download::judge::reader::Reader;
use crate::download::judge::recipient::Recipient;
use crate::log;

/// Bounds what the end of a recheck looks up, uncharged.
const MAX_REFUSALS_AHEAD: usize = 1000;

impl RecheckedRows {
    /// The keys of those that go out first, at that position.
    pub fn first_notices(&self, position: Position, reader: &Reader) -> Result<Vec<Vec<u8>>> {
        if self.sources.start > Position(0) || !self.has_doubts() {
            return Ok(Vec::new());
        }
        match self.removal {
            Removal::Never => Ok(Vec::new()),
            // Each has a position of its own, so that the device drops the one before.
            Removal::BeforeReplay => self.withdrawals(None, |number| position.plus(number), reader),
            Removal::AfterReplay(recheck) => {
                let reset = self.reset.map(|(acknowledged, intact)| Notice {
                    position,
                    acknowledged,
                    content: Content::Reset { intact },
                });
                let begins = Notice::at(position, Content::RecheckBegins(recheck));
                reset.into_iter().chain([begins]).map(|notice| notice.key()).collect()
            }
        }
    }

    /// The keys of those that go out at the recheck's own entry.
    pub fn last_notices(&self, position: Position, reader: &Reader) -> Result<Vec<Vec<u8>>> {
        let Removal::AfterReplay(recheck) = self.removal else { return Ok(Vec::new()) };
        if self.sources.end > Position(0) || !self.has_doubts() {
            return Ok(Vec::new());
        }
        let mut keys = self.keeps_for_refusals(recheck, position, reader)?;
        if let Some((acknowledged, _)) = self.reset {
            // A row that has been edited since the reset began has kept its lost clocks.
            keys.push(Notice { position, acknowledged, content: Content::Resend(None) }.key()?);
        }
        keys.extend(self.withdrawals(Some(recheck), |_| position, reader)?);
        for (&id, rechecked) in &self.tables {
            let definition = required(reader.catalog.table(id))?;
            let table = required(reader.name_of(id))?;
            let held = rechecked
                .denied_columns
                .iter()
                .filter_map(|&it| definition.column_in(it, reader.schema.generation));
            let selectors = &Vec::from_iter(
                held.map(|column| Selector::WithValue { table, column: column.name }),
            );
            if !selectors.is_empty() {
                let acknowledged = state::acknowledged_of(
                    *required(reader.recipient.device())?,
                    reader.log_snapshot,
                )?;
                keys.push(
                    Notice {
                        position,
                        acknowledged,
                        content: Content::Denial { selectors, recheck },
                    }
                    .key()?,
                );
            }
        }
        keys.push(Notice::at(position, Content::RecheckEnds(recheck)).key()?);
        Ok(keys)
    }

    /// A refused row must stay until its notice has had it copied. The acknowledged position sees to that,
    /// but not for a device that is back from a backup, whose new edits lie below it.
    fn keeps_for_refusals(
        &self,
        recheck: i64,
        position: Position,
        reader: &Reader,
    ) -> Result<Vec<Vec<u8>>> {
        let Recipient::WithNotices { device, notices } = reader.recipient else {
            return Ok(Vec::new());
        };
        let snapshot = reader.log_snapshot;
        let acknowledged = state::acknowledged_as_of(device, notices, position, snapshot)?;
        let mut ahead = Vec::new();
        log::find_in_bucket(
            snapshot,
            0,
            device.bucket(notices),
            position..=Position(i64::MAX),
            |stored| {
                if matches!(stored.control()?, Some(Control::Refusal { .. }))
                    && device.is_addressed_by(stored.log_key)?
                {
                    ahead.extend(RejectionId::announced_by(stored.log_key, notices)?);
                }
                Ok((ahead.len() >= MAX_REFUSALS_AHEAD).then_some(()))
            },
        )?;
        // At the withdrawals' own position, they would keep those from deleting at once.
        let position = Position::start_of(position.version() - 1);
        let mut keys = Vec::new();
        for id in ahead {
            let rejected = required(RejectedRow::look_up(id, snapshot)?)?;
            let table = LogKey::split(rejected.row.as_bytes())?.0;
            if matches!(rejected.state, RejectionState::Refused { .. })
                && rejected.last_position <= acknowledged
                && self.tables.contains_key(&table)
            {
                let (table, key) = (required(reader.name_of(table))?, &rejected.sent_key[..]);
                keys.push(Notice::at(position, Content::Keep { table, key, recheck }).key()?);
            }
        }
        Ok(keys)
    }

    fn withdrawals(
        &self,
        recheck: Option<i64>,
        position_of: impl Fn(usize) -> Position,
        reader: &Reader,
    ) -> Result<Vec<Vec<u8>>> {
        let Recipient::WithNotices { device, notices } = reader.recipient else {
            return Ok(Vec::new());
        };
        let acknowledged =
            state::acknowledged_as_of(device, notices, position_of(0), reader.log_snapshot)?;
        let mut keys = Vec::new();
        let mut add = |selectors: &[Selector], values: &[_]| {
            let content = Content::Withdrawals { selectors, values, recheck };
            Notice { position: position_of(keys.len()), acknowledged, content }
                .key()
                .map(|key| keys.push(key))
        };
        let mut whole = Vec::new();
        for (&id, rechecked) in &self.tables {
            let definition = required(reader.catalog.table(id))?;
            let table = required(reader.name_of(id))?;
            let Doubts::Under(by_columns) = &rechecked.doubts else {
                whole.push(Selector::All { table });
                continue;
            };
            for (columns, all_values) in by_columns {
                let name_of = |&id| {
                    required(definition.column_in(id, reader.schema.generation))
                        .map(|it| (id, it.name))
                };
                let names = columns.iter().map(name_of).collect::<Result<Vec<_>>>()?;
                let mut selectors = Vec::from_iter(
                    names.iter().map(|&(_, column)| Selector::WithValue { table, column }),
                );
                // A row that lacks one of them may have these values. If it has not, the rest of it is yet to
                // come, and so is all that it loses here.
                let outside_key = names.iter().filter(|(id, _)| !definition.key.contains(id));
                selectors
                    .extend(outside_key.map(|&(_, column)| Selector::Lacking { table, column }));
                for values in all_values {
                    add(
                        &selectors,
                        &Vec::from_iter(Image(values).values()?.into_iter().map(|it| it.1)),
                    )?;
                    selectors.truncate(names.len());
                }
            }
        }
        if !whole.is_empty() {
            add(&whole, &[cloudsync_wire::Value::Integer(0)])?;
        }
        Ok(keys)
    }
}
