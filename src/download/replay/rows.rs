//! The rows that a recheck is about for one device: which are sent again, which are in doubt, and where
//! the log has them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use cloudsync_crdt::{
    AccessReplay, ColumnId, DevicePosition, Image, Position, RecheckReason, TableId,
};
use cloudsync_error::{Result, required};
use cloudsync_pg::types::{DATEOID, TIMESTAMPOID, TIMESTAMPTZOID};
use cloudsync_pg::{MemoryContext, ScanSnapshot};
use cloudsync_wire::Value;

use super::recheck::FoundRecheck;
use crate::device::record::Healing;
use crate::device::record::{Differences, Loss, TableDifferences};
use crate::device::{DeviceId, User};
use crate::download::judge::access_path::Reach;
use crate::download::judge::freshness::Halt;
use crate::download::judge::reader::Reader;
use crate::download::judge::recipient::Recipient;
use crate::download::scan::bucket_merge::ScopeBucket;
use crate::table::{Layout, Located};

/// How a device is rid of the rows in doubt that its user no longer sees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    /// It has no notices.
    Never,
    /// It withdraws them all, and the replay brings back the others.
    BeforeReplay,
    /// It keeps those that the replay names, and then withdraws the others. The number tells this
    /// recheck from any other.
    AfterReplay(i64),
}

/// Which of a table's rows the device may have to give up.
pub enum Doubts {
    All,
    /// For each list of columns, the rows that have one of these values in them, packed as images.
    Under(BTreeMap<Vec<ColumnId>, BTreeSet<Vec<u8>>>),
}

/// Which of its other rows are sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sent {
    /// Those that no later replay brings.
    AllUpTo(i64),
    /// Those that this batch brings, and no earlier one has.
    OfBatch(i64),
}

pub struct RecheckedTable {
    pub doubts: Doubts,
    pub sent: Sent,
    pub denied_columns: Vec<ColumnId>,
}

pub struct RecheckedRows {
    /// Those that the device has.
    pub tables: BTreeMap<TableId, RecheckedTable>,
    pub removal: Removal,
    /// `None` if they can be anywhere within `reach`.
    pub buckets: Option<BTreeSet<ScopeBucket>>,
    pub reach: Reach,
    /// Whether the device has all the deletes and own changes that it needs.
    pub is_of_access: bool,
    /// The device's mark and the last version that has survived, if this is its reset. Its clocks are then in doubt too.
    pub reset: Option<(DevicePosition, i64)>,
    /// The part of the older log that this entry replays. An end of zero stands for the entry's own place.
    pub sources: Range<Position>,
}

impl Doubts {
    fn none() -> Self {
        Self::Under(BTreeMap::new())
    }

    pub fn are_none(&self) -> bool {
        matches!(self, Self::Under(selectors) if selectors.is_empty())
    }

    pub fn include(&self, Located { row, layout, .. }: Located) -> bool {
        let Self::Under(selectors) = self else { return true };
        selectors.iter().any(|(columns, values)| {
            let memory = MemoryContext::new();
            let value_in = |&id: &ColumnId| Some((id, layout.plain_value(row, id, &memory)?));
            // A device takes a column without a clock for one that has yet to arrive, and gives the row up.
            let may_lack = |id: &ColumnId| {
                may_lack_clock(layout, *id) && value_in(id).is_some_and(|it| it.1 == Value::Null)
            };
            values.contains(&Image::pack(columns.iter().filter_map(value_in)))
                || columns.iter().any(may_lack)
        })
    }
}

impl RecheckedRows {
    /// `None` if the recheck is not for this reader.
    pub fn of(
        recheck: &FoundRecheck,
        has_begun: bool,
        reader: &mut Reader,
    ) -> Result<Option<Self>, Halt> {
        let catalog = reader.catalog;
        let is_own = |device| Some(device) == reader.recipient.device().map(DeviceId::as_bytes);
        let reason = recheck.reason()?;
        if let RecheckReason::Access(AccessReplay { device, batch, from, rest }) = reason {
            if !is_own(device) {
                return Ok(None);
            }
            let snapshot = ScanSnapshot::Of(reader.policy_snapshot);
            let Some((differences, _)) =
                required(reader.findings())?.record.batch(batch, snapshot)?
            else {
                return Ok(None);
            };
            let rows = Self::of_batch(&differences, batch, reader)?;
            return Ok(Some(Self { sources: from..rest.unwrap_or_default(), ..rows }));
        }
        let (tables, removal, reach): (Vec<_>, _, _) = match reason {
            RecheckReason::Order { table, subject } => {
                // What a notice has withdrawn must come back, even if the token has another role since.
                if !has_begun
                    && subject
                        .is_some_and(|it| User::current().names().all(|name| name.as_bytes() != it))
                {
                    return Ok(None);
                }
                let tables = catalog.tracked().filter(|it| table.is_none_or(|id| id == it.id));
                (
                    tables.map(|it| it.id).collect(),
                    removal_for(reader, recheck.segments.first_version)?,
                    Reach::Visible,
                )
            }
            RecheckReason::CatchUp { device, tables, withdraws } if device.is_none_or(is_own) => {
                // No lock on these tables has brought the news of what the hash means now.
                if !catalog.is_as_seen_by(reader.log_snapshot)? {
                    return Err(Halt::StaleSnapshot);
                }
                // The device must give up its clocks too.
                let withdraws =
                    withdraws && matches!(reader.recipient, Recipient::WithNotices { .. });
                let ids = catalog.all_tables().map(|it| it.id).filter(|&id| tables.contains(id));
                (
                    ids.collect(),
                    if withdraws { Removal::BeforeReplay } else { Removal::Never },
                    Reach::Recorded,
                )
            }
            _ => return Ok(None),
        };
        let findings = required(reader.findings())?;
        if !findings.record.state.digests.is_empty()
            && recheck.segments.end().version() <= findings.record.state.born
        {
            return Ok(None);
        }
        let sent = Sent::AllUpTo(findings.record.state.last_batch);
        let mut rows = Self::empty(removal, reach);
        for id in tables.into_iter().filter(|&id| reader.name_of(id).is_some()) {
            let doubts = if removal == Removal::Never { Doubts::none() } else { Doubts::All };
            rows.tables.insert(id, RecheckedTable { doubts, sent, denied_columns: Vec::new() });
        }
        Ok(Some(rows))
    }

    fn empty(removal: Removal, reach: Reach) -> Self {
        let sources = Position(0)..Position(0);
        Self {
            tables: BTreeMap::new(),
            removal,
            buckets: None,
            reach,
            is_of_access: false,
            reset: None,
            sources,
        }
    }

    pub fn of_batch(
        differences: &Differences,
        batch: i64,
        reader: &mut Reader,
    ) -> Result<Self, Halt> {
        let removal = removal_for(reader, -batch)?;
        let Healing { reset, intact, .. } = required(reader.findings())?.record.state.healing;
        let mut rows = Self {
            buckets: Some(BTreeSet::new()),
            is_of_access: true,
            reset: reset.filter(|it| it.batch == batch).map(|it| (DevicePosition(it.mark), intact)),
            ..Self::empty(removal, Reach::Recorded)
        };
        for (&id, differences) in &differences.0 {
            if reader.name_of(id).is_some()
                && let Some((_, layout)) = reader.lock_layout(id)?
            {
                let questions = reader.questions_of(id)?;
                // The record may have other questions by now, under which this replay would not find its rows.
                let last_whole = &required(reader.findings())?.record.state.last_whole;
                if rows.reset.is_none() && last_whole.get(&id).is_some_and(|&later| later > batch) {
                    continue;
                }
                let denied_columns =
                    questions.as_ref().map(|it| it.denied_columns.clone()).unwrap_or_default();
                let generation = reader.schema.generation;
                let can_compare = |column| {
                    questions.as_ref().is_none_or(|it| it.may_read_key)
                        && !denied_columns.contains(&column)
                        && layout.table.column_in(column, generation).is_some()
                };
                let doubts = rows.add(&layout, differences, can_compare)?;
                // Without questions, no answer tells which rows have been held back for this batch.
                let is_whole = differences.is_whole || questions.is_none();
                let sent = if is_whole { Sent::AllUpTo(batch) } else { Sent::OfBatch(batch) };
                if differences.is_whole
                    || differences.has_other_gains
                    || !differences.gains.is_empty()
                    || !doubts.are_none()
                {
                    let denied_columns =
                        if differences.is_whole { denied_columns } else { Vec::new() };
                    rows.tables.insert(id, RecheckedTable { doubts, sent, denied_columns });
                }
            }
        }
        // The log is filed by the scopes that the snapshot sees.
        if !reader.catalog.is_as_seen_by(reader.log_snapshot)? {
            rows.buckets = None;
        }
        Ok(rows)
    }

    /// Adds the buckets that have the rows of a table's differences, and returns which are in doubt.
    fn add(
        &mut self,
        layout: &Layout,
        differences: &TableDifferences,
        can_compare: impl Fn(ColumnId) -> bool,
    ) -> Result<Doubts> {
        let mut anchors = Vec::from_iter(differences.gains.iter().copied().map(Some));
        if differences.is_whole || differences.has_other_gains {
            anchors.push(None);
        }
        let mut doubts = Doubts::none();
        if self.removal != Removal::Never {
            if differences.is_whole {
                doubts = Doubts::All;
            }
            for loss in &differences.losses {
                let values = self.selector_of(loss, layout, &can_compare)?;
                let columns = Vec::from_iter(values.iter().map(|(column, _)| *column));
                let has_all_rows = !columns.iter().any(|&column| may_lack_clock(layout, column));
                anchors.push(
                    loss.anchor.filter(|(column, _)| has_all_rows && columns.contains(column)),
                );
                match &mut doubts {
                    Doubts::Under(selectors) if !columns.is_empty() => {
                        selectors.entry(columns).or_default().insert(Image::pack(values));
                    }
                    _ => doubts = Doubts::All,
                }
            }
        }
        for anchor in anchors {
            match (
                anchor.and_then(|(column, hash)| layout.buckets_under(column, hash)),
                &mut self.buckets,
            ) {
                (Some(own), Some(buckets)) => buckets.extend(own),
                _ => self.buckets = None,
            }
        }
        Ok(doubts)
    }

    /// What the device can compare of a lost answer's arguments, the anchor first.
    fn selector_of<'l>(
        &self,
        loss: &'l Loss,
        layout: &Layout,
        can_compare: impl Fn(ColumnId) -> bool,
    ) -> Result<Vec<(ColumnId, Value<'l>)>> {
        let mut values = Image(&loss.selector).values()?;
        values.retain(|&(column, _)| can_compare(column) && layout.column(column).is_some());
        values.sort_by_key(|&(column, _)| loss.anchor.is_none_or(|anchor| anchor.0 != column));
        if self.removal == Removal::BeforeReplay {
            // The script of release 0.3.0 compares one value, and its device spells times in another way.
            let is_time = |id| {
                layout.column(id).is_some_and(|it| {
                    matches!(it.codec.base_type(), DATEOID | TIMESTAMPOID | TIMESTAMPTZOID)
                })
            };
            values.retain(|&(column, value)| value != Value::Null && !is_time(column));
            values.truncate(1);
        }
        Ok(values)
    }

    pub fn has_doubts(&self) -> bool {
        self.tables.values().any(|table| !table.doubts.are_none())
    }
}

fn may_lack_clock(layout: &Layout, column: ColumnId) -> bool {
    layout.column(column).is_some_and(|column| column.may_lack_clock)
}

fn removal_for(reader: &Reader, number: i64) -> Result<Removal> {
    Ok(match reader.recipient {
        Recipient::WithNotices { .. } if reader.can_keep_rows()? => Removal::AfterReplay(number),
        Recipient::WithNotices { .. } => Removal::BeforeReplay,
        _ => Removal::Never,
    })
}
