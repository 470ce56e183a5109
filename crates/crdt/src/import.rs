//! Takes over a history that another system recorded.

use std::collections::BTreeMap;

use crate::history::MAX_CLOCKS_PER_ENTRY;
use crate::{Clock, Entry, GivesWay, Hint, History, Name, NewEntry, Position, is_alive};

/// A row's clocks, each at a position that no other change has.
#[derive(Debug, Default)]
pub struct ImportedRow {
    pub clocks: Vec<(Position, Name, Clock)>,
}

impl ImportedRow {
    pub fn cl(&self) -> i64 {
        let sentinel = self.clocks.iter().find(|(_, name, _)| *name == Name::Sentinel);
        sentinel.map_or(1, |(.., clock)| clock.version.max(1))
    }

    /// Drops what a deleted row cannot have, and returns how many clocks that was.
    pub fn drop_columns_if_deleted(&mut self) -> usize {
        let (before, is_deleted) = (self.clocks.len(), !is_alive(self.cl()));
        self.clocks.retain(|(_, name, _)| !is_deleted || *name == Name::Sentinel);
        before - self.clocks.len()
    }

    /// Packs it with every position kept. Only neighbours share an entry, so no entries interleave.
    pub fn into_entries(mut self, spelling: Option<&[u8]>, hint: Option<Hint>) -> Vec<NewEntry> {
        self.clocks.sort_by_key(|(position, ..)| *position);
        let cl = self.cl();
        let runs = self.clocks.chunk_by(|a, b| {
            a.0.plus(1) == b.0 && a.0.version() == b.0.version() && a.2.author == b.2.author
        });
        let pack = |(slot, run): (i32, &[(Position, Name, Clock)])| {
            let position = run[run.len() - 1].0;
            let mut header = Entry::header(position, cl, spelling);
            (header.author, header.hint) = (run[0].2.author.as_ref(), hint);
            let clocks = run.iter().map(|(position, name, clock)| (*position, name, clock));
            NewEntry { slot, position, packed: header.pack(clocks, |_| false) }
        };
        (0..).zip(runs.flat_map(|run| run.chunks(MAX_CLOCKS_PER_ENTRY))).map(pack).collect()
    }

    /// The clocks of a history that has just been loaded.
    pub fn of_history(history: &History) -> Self {
        let placed = |(name, clock): (&Name, &Clock)| {
            Some((history.position_of(name)?, name.clone(), clock.clone()))
        };
        Self { clocks: history.clocks_from(&Name::Sentinel).filter_map(placed).collect() }
    }

    fn find(&self, name: &Name) -> Option<(Position, &Clock)> {
        self.clocks
            .iter()
            .find(|(_, it, _)| it == name)
            .map(|(position, _, clock)| (*position, clock))
    }

    /// Joins two histories of one row. This is the one that devices count their writes on from, and
    /// may be empty. `other` has the writes that sqlite-sync's server made under its own spelling of
    /// the key, which devices count apart. The two were never compared.
    ///
    /// The later write of a column holds its value. It gets a clock that reaches devices which are
    /// behind, and that loses to the next write of a device which is not. Positions stay, so that the
    /// latter is not sent anything that could overwrite such a write.
    pub fn join(self, other: Self, row: RowIs) -> Joined {
        let own_cl = if self.clocks.is_empty() { 0 } else { self.cl() };
        let is_own_deleted = own_cl > 0 && !is_alive(own_cl);
        let own_delete =
            self.find(&Name::Sentinel).map(|(position, _)| position).filter(|_| is_own_deleted);
        let other_delete = other
            .find(&Name::Sentinel)
            .map(|(position, _)| position)
            .filter(|_| !is_alive(other.cl()));
        match (row, own_delete, other_delete) {
            (RowIs::Present, Some(position), None) => other.into_life_after(own_cl, position),
            (RowIs::Absent, _, Some(position)) if own_delete < Some(position) => {
                self.into_delete(own_cl, position)
            }
            (_, None, None) => self.with_columns_of(other),
            _ => Joined { row: self, must_resend: false },
        }
    }

    /// The server inserted the row again after a device's delete, whose sentinel was at `position`.
    fn into_life_after(self, deleted_cl: i64, position: Position) -> Joined {
        let sentinel = Clock::synthetic(deleted_cl, GivesWay::to_any_device(0));
        let row = Self { clocks: vec![(position, Name::Sentinel, sentinel)] };
        // Devices hold the row as deleted, and only the new sentinel mends that.
        Joined { must_resend: true, ..row.with_columns_of(self) }
    }

    /// The server deleted the row, at `position`.
    fn into_delete(self, own_cl: i64, position: Position) -> Joined {
        let columns = self.clocks.iter().filter(|(_, name, _)| *name != Name::Sentinel);
        let above = columns.map(|(.., clock)| clock.version).max().unwrap_or(0);
        let last_life = own_cl | 1;
        let sentinel = Clock::synthetic(last_life, GivesWay::to_any_device(above));
        Joined {
            row: Self { clocks: vec![(position, Name::Sentinel, sentinel)] },
            must_resend: false,
        }
    }

    fn with_columns_of(self, other: Self) -> Joined {
        let is_only_history = self.clocks.is_empty();
        let mut must_resend = false;
        let mut joined: BTreeMap<_, _> = self
            .clocks
            .into_iter()
            .map(|(position, name, clock)| (name, (position, clock)))
            .collect();
        for (position, name, theirs) in other.clocks {
            let own = joined.get(&name);
            if own.is_some_and(|(own_position, _)| *own_position > position) {
                continue;
            }
            let own_version = own.map(|(_, clock)| clock.version);
            let clock = match (&name, own_version) {
                (Name::Sentinel, _) if is_only_history => Clock::new(1, theirs.author),
                (Name::Sentinel, _) => continue,
                (Name::Column(_), None) => {
                    let gives_way = Some(Box::new(GivesWay::to_any_device(0)));
                    Clock { gives_way, ..Clock::new(0, theirs.author) }
                }
                (Name::Column(_), Some(above)) => {
                    Clock::synthetic(above, GivesWay::to_any_device(above))
                }
                (Name::Block(..), _) => {
                    // A device edits only the blocks that it has under its own spelling.
                    must_resend = true;
                    block_above(theirs, own_version)
                }
            };
            joined.insert(name, (position, clock));
        }
        let clocks =
            joined.into_iter().map(|(name, (position, clock))| (position, name, clock)).collect();
        Joined { row: Self { clocks }, must_resend }
    }
}

/// Raises a block's clock above another's by twos, since its parity says whether it is there.
fn block_above(mut block: Clock, other_version: Option<i64>) -> Clock {
    if let Some(other_version) = other_version.filter(|&other| other >= block.version) {
        block.version += (other_version - block.version) / 2 * 2 + 2;
        block.author = None;
    }
    block
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowIs {
    Present,
    Absent,
}

#[derive(Debug)]
pub struct Joined {
    pub row: ImportedRow,
    /// Devices that have downloaded all of it before still need it again.
    pub must_resend: bool,
}
