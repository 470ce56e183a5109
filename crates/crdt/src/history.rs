//! A row's clocks in memory, and the log writes that store what happened to them.

use std::collections::BTreeMap;

use cloudsync_host as host;

use crate::entry::{CorruptEntry, Entry, Hint, Packed, Target};
use crate::{Author, BlockPosition, GivesWay, Position};

/// A column's number within its table, from 1. It outlives renames, dumps and restores, and is
/// never reused.
pub type ColumnId = u32;

/// Keeps an entry, and so the least that a window must read, small.
pub(crate) const MAX_CLOCKS_PER_ENTRY: usize = 128;

/// What a clock is about. The sentinel stands for the row itself, and its version is the row's
/// causal length.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Sentinel,
    Column(ColumnId),
    Block(ColumnId, BlockPosition),
}

impl Name {
    pub fn column(&self) -> Option<ColumnId> {
        match self {
            Name::Sentinel => None,
            Name::Column(column) | Name::Block(column, _) => Some(*column),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Clock {
    pub version: i64,
    pub author: Author,
    /// A live block's text, or what a tombstone keeps of its row.
    pub text: Vec<u8>,
    /// The value was written while the row was outside its table's filter, and is not served.
    pub withheld: bool,
    pub gives_way: Option<Box<GivesWay>>,
}

impl Clock {
    pub fn new(version: i64, author: Author) -> Self {
        Self { version, author, text: Vec::new(), withheld: false, gives_way: None }
    }
}

/// Sorts in the order in which clocks go out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ClockState {
    /// In the loaded entry of that index.
    Stored(usize, Position),
    /// The nth clock that waits for a new position.
    Unsaved(usize),
}

/// A clock, with where it is stored or waits to be.
struct ClockWithState<'a> {
    state: ClockState,
    name: &'a Name,
    clock: &'a Clock,
}

#[derive(Debug, Clone)]
struct LoadedEntry {
    slot: i32,
    position: Position,
    cl: i64,
    changes: usize,
    hint: Option<Hint>,
    must_rewrite: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct NewEntry {
    /// Numbers a row's entries. Every history has a slot 0, so two writers that start one meet in
    /// the log's unique index.
    pub slot: i32,
    pub position: Position,
    pub packed: Packed,
}

impl NewEntry {
    /// All the history of a row that this database has just created, for the common table: one with
    /// no blocks, whose columns [fit one entry](Self::can_hold). It spares building a [`History`].
    #[inline]
    pub fn of_new_row(
        columns: impl ExactSizeIterator<Item = ColumnId> + Clone,
        first: Position,
        hint: Hint,
    ) -> Self {
        let position = first.plus(columns.len() - 1);
        let clock = Clock::new(1, None);
        let mut header = Entry::header(position, 1, None);
        header.hint = Some(hint);
        let clocks =
            columns.enumerate().map(|(n, column)| (first.plus(n), Name::Column(column), &clock));
        Self { slot: 0, position, packed: header.pack(clocks, |_| false) }
    }

    pub fn can_hold(clocks: usize) -> bool {
        (1..=MAX_CLOCKS_PER_ENTRY).contains(&clocks)
    }
}

/// The writes that bring the log up to date.
#[derive(Debug, Default)]
pub struct SavePlan {
    /// Entries to rewrite or remove, each by its number in the order of loading.
    pub replace: Vec<(usize, Option<NewEntry>)>,
    pub add: Vec<NewEntry>,
}

#[derive(Debug, Clone, Default)]
pub struct History {
    pub(crate) cl: i64,
    /// The key as it is sent to devices, if the log key does not hold exactly that.
    pub spelling: Option<Vec<u8>>,
    /// A packed [`Control`](crate::Control), which each of its entries carries.
    pub control: Option<Vec<u8>>,
    clocks: BTreeMap<Name, (Clock, ClockState)>,
    stored: Vec<LoadedEntry>,
    unsaved: usize,
}

impl History {
    /// Adds one of the row's stored entries.
    pub fn load(&mut self, slot: i32, entry: &Entry, mut texts: &[u8]) -> Result<(), CorruptEntry> {
        let &Entry { position, cl, changes, hint, .. } = entry;
        let index = self.stored.len();
        let stored = LoadedEntry { slot, position, cl, changes, hint, must_rewrite: false };
        host::push(&mut self.stored, stored);
        self.spelling = entry.spelling.map(host::copy);
        // Only the latest life of the row counts.
        if cl < self.cl {
            return Ok(());
        } else if cl > self.cl {
            self.cl = cl;
            self.clocks.clear();
        }
        self.control = entry.control.map(host::copy);
        for packed in entry.clocks() {
            host::check_for_interrupts();
            let packed = packed?;
            let mut clock = Clock::new(packed.version, entry.author.copied());
            clock.withheld = packed.withheld;
            clock.gives_way = packed.gives_way().map(Box::new);
            let name = match packed.target {
                Target::Sentinel => {
                    if changes == 1 && !texts.is_empty() {
                        clock.text = host::copy(Entry::take_text(&mut texts)?);
                    }
                    Name::Sentinel
                }
                Target::Column(column) | Target::WholeText(column) => Name::Column(column),
                Target::Block(column, at) => {
                    clock.text = host::copy(Entry::take_text(&mut texts)?);
                    Name::Block(column, BlockPosition::parse(at).ok_or(CorruptEntry)?)
                }
            };
            self.clocks.insert(name, (clock, ClockState::Stored(index, packed.position)));
        }
        Ok(())
    }

    /// The causal length: zero for an unknown row, odd for a live one, even for a deleted one.
    pub fn cl(&self) -> i64 {
        self.cl
    }

    /// Where the row was at its last recorded write.
    pub fn hint(&self) -> Option<Hint> {
        self.stored.iter().max_by_key(|entry| entry.position)?.hint
    }

    pub fn clock(&self, name: &Name) -> Option<&Clock> {
        self.clocks.get(name).map(|(clock, _)| clock)
    }

    /// `None` for a clock that is not saved yet.
    pub(crate) fn position_of(&self, name: &Name) -> Option<Position> {
        match self.clocks.get(name)? {
            (_, ClockState::Stored(_, position)) => Some(*position),
            (_, ClockState::Unsaved(_)) => None,
        }
    }

    /// Whether that clock has been logged after that version of the log.
    pub fn is_later_than(&self, name: &Name, version: i64) -> bool {
        self.clock(name).is_some() && self.position_of(name).is_none_or(|it| it.version() > version)
    }

    /// Every clock from `first` on, in the order of names.
    pub fn clocks_from(&self, first: &Name) -> impl Iterator<Item = (&Name, &Clock)> + use<'_> {
        self.clocks.range(first..).map(|(name, (clock, _))| (name, clock))
    }

    /// Replaces a clock, and gives it the next position.
    pub fn set(&mut self, name: Name, clock: Clock) {
        self.cl = if name == Name::Sentinel { clock.version } else { self.cl.max(1) };
        self.clocks.insert(name, (clock, ClockState::Unsaved(self.unsaved)));
        self.unsaved += 1;
    }

    /// Amends a clock that has just been set, and keeps its place among the others.
    pub(crate) fn set_gives_way(&mut self, name: &Name, gives_way: GivesWay) {
        if let Some((clock, ClockState::Unsaved(_))) = self.clocks.get_mut(name) {
            clock.gives_way = Some(Box::new(gives_way));
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Name) -> bool) {
        self.clocks.retain(|name, _| keep(name));
    }

    /// Gives every clock a new position, sentinel first, with its version and author unchanged.
    pub fn resend(&mut self) {
        self.resend_those(|_| true);
    }

    /// Resends the row if one of `columns` is about to go out, with those ahead of the others.
    pub fn resend_if_any_is_unsaved(&mut self, columns: &[ColumnId]) {
        let is_listed = |name: &Name| name.column().is_some_and(|id| columns.contains(&id));
        let mut unsaved =
            self.clocks.iter().filter(|(_, (_, state))| matches!(state, ClockState::Unsaved(_)));
        // A new history has nothing to send again.
        if !self.stored.is_empty() && unsaved.any(|(name, _)| is_listed(name)) {
            self.resend_those(|name| *name == Name::Sentinel || is_listed(name));
            self.resend_those(|name| *name != Name::Sentinel && !is_listed(name));
        }
    }

    pub(crate) fn resend_blocks(&mut self) {
        self.resend_those(|name| matches!(name, Name::Block(..)));
    }

    fn resend_those(&mut self, chosen: impl Fn(&Name) -> bool) {
        for (_, (_, state)) in self.clocks.iter_mut().filter(|(name, _)| chosen(name)) {
            *state = ClockState::Unsaved(self.unsaved);
            self.unsaved += 1;
        }
    }

    /// Stops serving these clocks until they are next written.
    pub fn withhold(&mut self, names: impl Iterator<Item = Name>) {
        for name in names {
            let Some((clock, state)) = self.clocks.get_mut(&name) else { continue };
            if !clock.withheld {
                clock.withheld = true;
                if let ClockState::Stored(index, _) = *state {
                    self.stored[index].must_rewrite = true;
                }
            }
        }
    }

    /// Those of the entries that it was loaded from.
    pub fn positions(&self) -> impl Iterator<Item = Position> {
        self.stored.iter().map(|entry| entry.position)
    }

    /// Repeats what has happened to `other`, an older copy of this history, wherever no later write has come since.
    pub fn take_unsaved_of(&mut self, other: &History) {
        let mut unsaved = host::collect(
            other.clocks.iter().filter(|(_, (_, state))| matches!(state, ClockState::Unsaved(_))),
        );
        unsaved.sort_unstable_by_key(|(_, (_, state))| *state);
        let cl = self.cl;
        if cl == 0 {
            self.spelling.clone_from(&other.spelling);
        }
        for (name, (clock, _)) in unsaved.into_iter().filter(|_| other.cl >= cl) {
            if other.cl > cl || self.clock(name).is_none_or(|it| it.version <= clock.version) {
                self.set(name.clone(), clock.clone());
            }
        }
    }

    pub fn has_unsaved(&self) -> bool {
        self.unsaved > 0
    }

    pub fn withholds_any(&self) -> bool {
        self.clocks.values().any(|(clock, _)| clock.withheld)
    }

    /// Makes the next save touch every stored entry, and so collide with any concurrent save.
    pub fn claim(&mut self) {
        for entry in &mut self.stored {
            entry.must_rewrite = true;
        }
    }

    /// Plans the save. `reserve` hands out that many consecutive positions and returns the first.
    pub fn plan<E>(
        &self,
        hint: Option<Hint>,
        mut reserve: impl FnMut(usize) -> Result<Position, E>,
    ) -> Result<SavePlan, E> {
        let clocks = self.clocks.iter().map(|(name, (clock, state))| ClockWithState {
            state: *state,
            name,
            clock,
        });
        let mut clocks = host::collect(clocks);
        clocks.sort_unstable_by_key(|it| it.state);
        let stored_count = clocks.partition_point(|it| matches!(it.state, ClockState::Stored(..)));
        let (kept, unsaved) = clocks.split_at(stored_count);
        let hint = hint.or_else(|| self.hint()).filter(|_| crate::is_alive(self.cl));

        let mut plan = SavePlan::default();
        let mut slots = self.plan_stored(kept, unsaved, hint, &mut plan);

        // Unsaved clocks go into new entries, each with one author, in the lowest free slots.
        slots.sort_unstable();
        let mut free_slots = (0..).filter(|slot| slots.binary_search(slot).is_err());
        let by_author = unsaved.chunk_by(|a, b| a.clock.author == b.clock.author);
        for run in by_author.flat_map(|run| run.chunks(MAX_CLOCKS_PER_ENTRY)) {
            let first = reserve(run.len())?;
            let slot = free_slots.next().expect("the range of slots is endless");
            let entry = self.pack_entry(slot, first.plus(run.len() - 1), first, run, hint);
            host::push(&mut plan.add, entry);
        }
        Ok(plan)
    }

    /// Plans the removal of each stored entry that keeps no clock, and the rewriting of each that
    /// has changed. Returns the slots that stay in use.
    fn plan_stored(
        &self,
        mut kept: &[ClockWithState],
        unsaved: &[ClockWithState],
        hint: Option<Hint>,
        plan: &mut SavePlan,
    ) -> Vec<i32> {
        host::reserve(&mut plan.replace, self.stored.len());
        let mut slots = host::with_capacity(self.stored.len());
        // Every history needs a slot 0. If no other entry keeps or takes it, the first kept one does.
        let mut first_slot_free =
            unsaved.is_empty() && !kept.iter().any(|it| self.slot_of(it.state) == Some(0));
        for (index, stored) in self.stored.iter().enumerate() {
            let next_entry = ClockState::Stored(index + 1, Position(0));
            let count = kept.partition_point(|it| it.state < next_entry);
            let own = kept.split_off(..count).unwrap_or_default();
            if own.is_empty() {
                plan.replace.push((index, None));
                continue;
            }
            let slot = if first_slot_free { 0 } else { stored.slot };
            first_slot_free = false;
            slots.push(slot);
            let has_changed =
                stored.slot != slot || stored.changes != count || stored.cl != self.cl;
            if stored.must_rewrite || has_changed {
                let entry = self.pack_entry(slot, stored.position, stored.position, own, hint);
                plan.replace.push((index, Some(entry)));
            }
        }
        slots
    }

    /// Packs one author's clocks as the entry at `position`. Unsaved ones are numbered from `first`.
    fn pack_entry(
        &self,
        slot: i32,
        position: Position,
        first: Position,
        clocks: &[ClockWithState],
        hint: Option<Hint>,
    ) -> NewEntry {
        host::check_for_interrupts();
        let mut header = Entry::header(position, self.cl, self.spelling.as_deref());
        header.author = clocks[0].clock.author.as_ref();
        header.hint = hint;
        header.control = self.control.as_deref();
        let positioned = clocks.iter().enumerate().map(
            |(n, &ClockWithState { state, name, clock })| match state {
                ClockState::Stored(_, position) => (position, name, clock),
                ClockState::Unsaved(_) => (first.plus(n), name, clock),
            },
        );
        // Blocks sort last.
        let has_any_blocks = matches!(self.clocks.last_key_value(), Some((Name::Block(..), _)));
        let packed = header.pack(positioned, |column| has_any_blocks && self.has_blocks(column));
        NewEntry { slot, position, packed }
    }

    fn slot_of(&self, state: ClockState) -> Option<i32> {
        match state {
            ClockState::Stored(index, _) => Some(self.stored[index].slot),
            ClockState::Unsaved(_) => None,
        }
    }
}
