//! Takes over a history that another system recorded.

use crate::history::MAX_CLOCKS_PER_ENTRY;
use crate::{Clock, Entry, Hint, History, Name, NewEntry, Position, is_alive};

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
            NewEntry { slot, position, packed: header.pack(clocks) }
        };
        (0..).zip(runs.flat_map(|run| run.chunks(MAX_CLOCKS_PER_ENTRY))).map(pack).collect()
    }

    /// Folds it into the history of the same row under another spelling, and sends the result again.
    /// The two were never compared, so the later write holds the value and must outrank the other.
    pub fn fold_into(self, history: &mut History, row_exists: bool) {
        let mut cl = self.cl().max(history.cl());
        if is_alive(cl) && !row_exists && !(is_alive(self.cl()) && is_alive(history.cl())) {
            cl += 1;
        }
        for (position, name, clock) in self.clocks {
            let (mut later, earlier_version) = match history.clock(&name) {
                Some(other) if history.position_of(&name) > Some(position) => {
                    (other.clone(), clock.version)
                }
                other => (clock, other.map_or(-1, |other| other.version)),
            };
            if later.version <= earlier_version {
                // By twos, since a block's parity says whether it is there.
                later.version += (earlier_version - later.version) / 2 * 2 + 2;
                later.author = None;
            }
            if name != Name::Sentinel {
                history.set(name, later);
            }
        }
        if cl > 1 || history.cl() == 0 {
            history.set(Name::Sentinel, Clock::new(cl, None));
        }
        history.retain(|name| is_alive(cl) || *name == Name::Sentinel);
        history.resend();
    }
}
